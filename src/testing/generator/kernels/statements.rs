//! What an iteration does: stores, updates of variables, exits and checks.

use super::{ARRAYS, Kernel, Shape};
use crate::testing::dice::{Dice, seeded_bytes};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, TrapCode, Value};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Store,
    /// In one arm, or in both.
    ConditionalStore,
    /// Each of these updates the variable that is named, and perhaps the next.
    Reduce(usize),
    Extreme(usize),
    Remember(usize),
    Exit,
    Check,
}

/// The same seed gives the same statement, for any field of a record.
pub(super) struct Statement {
    kind: Kind,
    seed: u64,
}

impl Kernel<'_> {
    /// Draws the statements of the body, and gives their variables initial values.
    pub(super) fn plan_statements(&mut self, dice: &mut Dice) -> Vec<Statement> {
        let is_loop = i64::from(self.style.shape != Shape::Straight);
        let mut statements = Vec::new();
        for index in 0..dice.weighted(&[(6, 1), (3, 2), (1, 3)]) {
            let variable = self.variables.len();
            let kind = match (self.style.shape, index) {
                (Shape::Open, 0) => Kind::Exit,
                _ => dice.weighted(&[
                    (12, Kind::Store),
                    (3, Kind::ConditionalStore),
                    (5 * is_loop, Kind::Reduce(variable)),
                    (2 * is_loop, Kind::Extreme(variable)),
                    (is_loop, Kind::Remember(variable)),
                    (2, Kind::Exit),
                    (1, Kind::Check),
                ]),
            };
            if let Kind::Reduce(_) | Kind::Extreme(_) | Kind::Remember(_) = kind {
                for ty in [self.working_type(1, dice), I32] {
                    let initial = match dice.chance(50) {
                        true => self.convert(self.params[ARRAYS + 1], ty, true),
                        false => self.constant(ty, dice.pick(&[0, -2, 1])),
                    };
                    let variable = self.b.declare_var(ty);
                    self.b.def_var(variable, initial);
                    self.variables.push((variable, ty));
                }
            }
            statements.push(Statement {
                kind,
                seed: dice.word(),
            });
        }
        statements
    }

    pub(super) fn statements(&mut self, statements: &[Statement]) {
        for &Statement { kind, seed } in statements {
            let bytes = seeded_bytes(seed);
            let dice = &mut Dice::new(&bytes);
            match kind {
                Kind::Store => self.record(dice),
                Kind::ConditionalStore => self.conditional_store(dice),
                Kind::Reduce(variable) => self.reduce(variable, dice),
                Kind::Extreme(variable) => self.extreme(variable, dice),
                Kind::Remember(variable) => self.remember(variable, dice),
                Kind::Exit => {
                    let (found, rest) = (self.rarity(dice), self.b.create_block());
                    self.b.ins().brif(found, self.exit, &[], rest, &[]);
                    self.b.switch_to_block(rest);
                }
                Kind::Check => self.check(dice),
            }
        }
    }

    fn target(dice: &mut Dice) -> usize {
        dice.weighted(&[(6, 0), (3, 3), (1, 1)])
    }

    fn store(&mut self, array: usize, element: i64, value: Value) {
        let own = self.style.arrays[array];
        let value = self.convert(value, own.ty, true);
        let (value, (pointer, offset)) = (self.defined(value), self.place(array, element));
        self.locate();
        self.b.ins().store(own.flags, value, pointer, offset);
    }

    /// Stores some or all fields of a record, each at once or after all have been computed.
    fn record(&mut self, dice: &mut Dice) {
        let array = Self::target(dice);
        let (ty, stride) = (
            self.working_type(array, dice),
            self.style.arrays[array].stride.abs(),
        );
        let fields = if dice.chance(15) {
            dice.range(1, stride)
        } else {
            stride
        };
        let (shift, waits, are_alike) = (
            dice.weighted(&[(8, 0), (1, 1), (1, 5)]),
            dice.chance(60),
            dice.chance(85),
        );
        let (seed, depth) = (
            dice.word(),
            if stride > 4 {
                1
            } else {
                dice.weighted(&[(1, 0), (4, 1), (4, 2)])
            },
        );
        let mut waiting = Vec::new();
        for field in 0..fields {
            self.field = field;
            let bytes = seeded_bytes(seed.wrapping_add(if are_alike { 0 } else { field as u64 }));
            waiting.push((field, self.expression(ty, depth, &mut Dice::new(&bytes))));
            if !waits || field + 1 == fields {
                if dice.chance(10) {
                    self.check(dice);
                }
                waiting
                    .drain(..)
                    .for_each(|(field, value)| self.store(array, field + shift, value));
            }
        }
        self.field = 0;
    }

    fn conditional_store(&mut self, dice: &mut Dice) {
        let (array, condition) = (
            Self::target(dice),
            if dice.chance(50) {
                self.rarity(dice)
            } else {
                self.condition(0, dice)
            },
        );
        let [yes, no, join] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(condition, yes, &[], no, &[]);
        let idle = dice.pick(&[yes, no, join]);
        for block in [yes, no] {
            self.b.switch_to_block(block);
            if block != idle {
                let value = self.expression(self.working_type(array, dice), 1, dice);
                self.store(array, 0, value);
            }
            self.b.ins().jump(join, &[]);
        }
        self.b.switch_to_block(join);
    }

    fn reduce(&mut self, index: usize, dice: &mut Dice) {
        let (variable, ty) = self.variables[index];
        let opcode = match ty.is_float() {
            true => dice.pick(&[Fadd, Fadd, Fsub, Fmul, Fmin, Fmax]),
            false => dice.pick(&[
                Iadd, Iadd, Iadd, Iadd, Isub, Bxor, Bor, Band, Imul, Smin, Smax, Umin, Umax,
            ]),
        };
        let (old, term) = (
            self.b.use_var(variable),
            self.expression(ty, dice.pick(&[0, 1, 1, 2]), dice),
        );
        let [a, b] = dice.weighted(&[(5, [old, term]), (1, [term, old])]);
        let mut new = self.binary(opcode, a, b);
        if dice.chance(25) {
            let condition = self.condition(0, dice);
            new = self.pick(condition, [new, old], dice);
        }
        self.b.def_var(variable, new);
        match dice.index(10) {
            // The running value is used, or kept in memory too.
            1 => self.store(0, 0, new),
            2 | 3 if ty.is_int() => {
                self.locate();
                self.b
                    .ins()
                    .store(self.style.arrays[3].flags, new, self.params[3], 0);
            }
            _ => {}
        }
    }

    fn extreme(&mut self, index: usize, dice: &mut Dice) {
        let ((best, ty), (place, _)) = (self.variables[index], self.variables[index + 1]);
        let (old, mut new) = (
            self.b.use_var(best),
            self.element(ty, dice.chance(50), dice),
        );
        if ty.is_float() && dice.chance(20) {
            new = self.b.ins().fabs(new);
        }
        let [a, b] = dice.pick(&[[old, new], [new, old]]);
        let is_better = self.compare(a, b, dice);
        let chosen = self.pick(is_better, dice.pick(&[[new, old], [old, new]]), dice);
        self.b.def_var(best, chosen);
        if dice.chance(30) {
            let (counter, earlier) = (self.b.use_var(self.counter), self.b.use_var(place));
            let counter = self.convert(counter, I32, true);
            let chosen = self.pick(is_better, [counter, earlier], dice);
            self.b.def_var(place, chosen);
        }
    }

    /// Uses a value of the previous iteration.
    fn remember(&mut self, index: usize, dice: &mut Dice) {
        let (variable, ty) = self.variables[index];
        let (old, new) = (self.b.use_var(variable), self.expression(ty, 1, dice));
        let change = self.binary(if ty.is_float() { Fsub } else { Isub }, new, old);
        self.b.def_var(variable, new);
        self.store(Self::target(dice), 0, change);
    }

    /// A test of the data, or of the index against a length.
    fn check(&mut self, dice: &mut Dice) {
        let fails = if dice.chance(50) {
            self.rarity(dice)
        } else {
            let (counter, mask) = (self.b.use_var(self.counter), self.constant(I64, 127));
            let length = self.binary(Band, self.params[ARRAYS + 1], mask);
            let length = self.convert(length, self.style.index.0, false);
            self.b
                .ins()
                .icmp(IntCC::UnsignedGreaterThanOrEqual, counter, length)
        };
        self.locate();
        if dice.chance(50) {
            self.b.ins().trapnz(fails, TrapCode::unwrap_user(1));
            return;
        }
        let [handler, rest] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(fails, handler, &[], rest, &[]);
        self.b.switch_to_block(handler);
        self.b.ins().trap(TrapCode::unwrap_user(2));
        self.b.switch_to_block(rest);
    }

    /// An inner loop over a few rows, which sums into a variable or into memory.
    pub(super) fn column(&mut self, seed: u64) {
        let bytes = seeded_bytes(seed);
        let (dice, (index, _)) = (&mut Dice::new(&bytes), self.style.index);
        let ty = self.working_type(0, dice);
        let (row, sum) = (self.b.declare_var(index), self.b.declare_var(ty));
        let (zero, initial) = (self.constant(index, 0), self.expression(ty, 0, dice));
        self.b.def_var(row, zero);
        self.b.def_var(sum, initial);
        // Up to four rows, and at times a number that changes with the column.
        let source = if dice.chance(5) {
            self.b.use_var(self.counter)
        } else {
            self.params[ARRAYS + 1]
        };
        let (source, mask) = (
            self.convert(source, index, false),
            self.constant(index, dice.pick(&[3, 4, 3])),
        );
        let rows = self.binary(Band, source, mask);
        let target = dice.weighted(&[(6, None), (3, Some(0)), (2, Some(3)), (1, Some(2))]);
        let bytes = seeded_bytes(dice.word());
        self.repeat(row, Some(rows), 1, dice, |this| {
            this.row = Some(this.b.use_var(row));
            let dice = &mut Dice::new(&bytes);
            let (column, factor) = (
                this.load(2, 0),
                this.expression(ty, dice.pick(&[0, 0, 1]), dice),
            );
            let column = this.convert(column, ty, true);
            let term = this.binary(if ty.is_float() { Fmul } else { Imul }, column, factor);
            let old = match target {
                Some(array) => this.load(array, dice.weighted(&[(7, 0), (1, -1)])),
                None => this.b.use_var(sum),
            };
            let old = this.convert(old, ty, true);
            let new = this.binary(if ty.is_float() { Fadd } else { Iadd }, old, term);
            this.b.def_var(sum, new);
            target
                .into_iter()
                .for_each(|array| this.store(array, 0, new));
            this.row = None;
        });
        if target.is_none() || dice.chance(20) {
            let sum = self.b.use_var(sum);
            self.store(0, 0, sum);
        }
    }
}
