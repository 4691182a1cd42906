//! What a lane computes: arithmetic as C widens it, the idioms of signal and image code, and floats.

use super::{ARRAYS, Array, Kernel};
use crate::testing::dice::Dice;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, TrapCode, Type, Value};

const CONSTANTS: [i64; 16] = [
    1, 0, 2, 3, 7, -1, 10, 32, 100, 127, -128, 128, 255, 256, 32767, -32768,
];

impl Kernel<'_> {
    pub(super) fn constant(&mut self, ty: Type, value: i64) -> Value {
        match ty {
            F32 => self.b.ins().f32const(value as f32),
            F64 => self.b.ins().f64const(value as f64),
            _ => self
                .b
                .ins()
                .iconst(ty, crate::ir::zero_extend(value, ty) as i64),
        }
    }

    pub(super) fn binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, b);
        dfg.first_result(inst)
    }

    fn with(&mut self, opcode: Opcode, a: Value, constant: i64) -> Value {
        let b = self.constant(self.ty(a), constant);
        self.binary(opcode, a, b)
    }

    fn unary(&mut self, opcode: Opcode, ty: Type, a: Value) -> Value {
        let (inst, dfg) = self.b.ins().Unary(opcode, ty, a);
        dfg.first_result(inst)
    }

    /// `value` in another type. Floats saturate.
    pub(super) fn convert(&mut self, value: Value, to: Type, signed: bool) -> Value {
        let from = self.ty(value);
        let opcode = match (from.is_float(), to.is_float(), to.bits() > from.bits()) {
            _ if from == to => return value,
            (true, true, true) => Fpromote,
            (true, true, false) => Fdemote,
            (true, false, _) if to.bits() < 32 => {
                let wide = self.convert(value, I32, signed);
                return self.convert(wide, to, signed);
            }
            (true, false, _) => [FcvtToUintSat, FcvtToSintSat][usize::from(signed)],
            (false, true, _) => [FcvtFromUint, FcvtFromSint][usize::from(signed)],
            (false, false, true) => [Uextend, Sextend][usize::from(signed)],
            (false, false, false) => Ireduce,
        };
        self.unary(opcode, to, value)
    }

    /// `value`, with one NaN for all, as CLIF does not say which one arithmetic yields.
    pub(super) fn defined(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        if !ty.is_float() {
            return value;
        }
        let (is_nan, stand_in) = (
            self.b.ins().fcmp(FloatCC::NotEqual, value, value),
            self.constant(ty, 99),
        );
        self.b.ins().select(is_nan, stand_in, value)
    }

    pub(super) fn bits(&mut self, value: Value) -> Value {
        let (value, ty) = (self.defined(value), self.ty(value));
        match ty.is_float() {
            true => self
                .b
                .ins()
                .bitcast(ty.as_int(), MemFlagsData::new(), value),
            false => value,
        }
    }

    pub(super) fn load(&mut self, array: usize, element: i64) -> Value {
        let ((pointer, offset), array) = (self.place(array, element), self.style.arrays[array]);
        self.locate();
        self.b.ins().load(array.ty, array.flags, pointer, offset)
    }

    /// An element of some array, as a `ty`.
    pub(super) fn element(&mut self, ty: Type, signed: bool, dice: &mut Dice) -> Value {
        let array = dice.weighted(&[(4, 1), (3, 2), (2, 0), (1, 3)]);
        let fields = self.style.arrays[array].stride.abs();
        let element = match dice.index(12) {
            1 => self.field + dice.range(-4, 4),
            2 => (self.field ^ 1) % fields,
            3 => dice.range(0, fields - 1),
            _ => self.field % fields,
        };
        let value = if dice.chance(6) {
            // One element for all iterations, which a store may reach on its way.
            let Array { ty, flags, .. } = self.style.arrays[array];
            self.locate();
            self.b.ins().load(
                ty,
                flags,
                self.params[array],
                dice.range(0, 20) as i32 * ty.bytes() as i32,
            )
        } else {
            self.load(array, element)
        };
        self.convert(value, ty, signed)
    }

    pub(super) fn expression(&mut self, ty: Type, depth: u32, dice: &mut Dice) -> Value {
        let signed = dice.chance(50);
        match dice.index(if depth == 0 { 8 } else { 24 }) {
            0..=4 => self.element(ty, signed, dice),
            5 => self.constant(ty, dice.pick(&CONSTANTS) + self.field * dice.range(0, 1)),
            6 => {
                let narrow =
                    self.convert(self.params[ARRAYS + 1], dice.pick(&[I8, I16, I32]), true);
                self.convert(narrow, ty, signed)
            }
            7 => {
                let counter = self.b.use_var(self.counter);
                self.convert(counter, ty, signed)
            }
            8..=10 => {
                let condition = self.condition(depth - 1, dice);
                self.choice(condition, ty, dice, |this, _, dice| {
                    this.expression(ty, depth - 1, dice)
                })
            }
            11 => {
                let other =
                    self.expression(dice.pick(&[I8, I16, I32, I64, F32, F64]), depth - 1, dice);
                self.convert(other, ty, signed)
            }
            _ if ty.is_float() => self.float_operation(ty, depth - 1, dice),
            12..=16 => self.idiom(ty, signed, dice),
            _ => self.integer_operation(ty, depth - 1, dice),
        }
    }

    /// What `arm` gives for true or for false, by a `select` or by branches.
    pub(super) fn choice(
        &mut self,
        condition: Value,
        ty: Type,
        dice: &mut Dice,
        mut arm: impl FnMut(&mut Self, bool, &mut Dice) -> Value,
    ) -> Value {
        if dice.chance(50) {
            let [a, b] = [true, false].map(|holds| arm(self, holds, dice));
            return self.b.ins().select(condition, a, b);
        }
        let [yes, no, join] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(condition, yes, &[], no, &[]);
        for block in [yes, no] {
            self.b.switch_to_block(block);
            let value = arm(self, block == yes, dice);
            self.b.ins().jump(join, &[value.into()]);
        }
        self.b.switch_to_block(join);
        self.b.append_block_param(join, ty)
    }

    /// `a` or `b`, by `condition`.
    pub(super) fn pick(&mut self, condition: Value, [a, b]: [Value; 2], dice: &mut Dice) -> Value {
        self.choice(
            condition,
            self.ty(a),
            dice,
            |_, holds, _| if holds { a } else { b },
        )
    }

    pub(super) fn compare(&mut self, a: Value, b: Value, dice: &mut Dice) -> Value {
        use FloatCC::*;
        // The rest are not lowered for aarch64.
        let floats = [
            LessThan,
            GreaterThan,
            LessThan,
            GreaterThan,
            LessThanOrEqual,
            GreaterThanOrEqual,
            Equal,
            NotEqual,
            Ordered,
            Unordered,
        ];
        match self.ty(a).is_float() {
            true => self.b.ins().fcmp(dice.pick(&floats), a, b),
            false => self.b.ins().icmp(dice.pick(IntCC::all()), a, b),
        }
    }

    /// The type in which the elements of `array` are computed with.
    pub(super) fn working_type(&self, array: usize, dice: &mut Dice) -> Type {
        match self.style.arrays[array].ty {
            I8 | I16 if dice.chance(70) => I32,
            I32 if dice.chance(10) => I64,
            ty => ty,
        }
    }

    pub(super) fn condition(&mut self, depth: u32, dice: &mut Dice) -> Value {
        let ty = self.working_type(1, dice);
        let a = self.expression(ty, depth, dice);
        let test = |this: &mut Self, dice: &mut Dice| {
            let b = if dice.chance(50) {
                this.constant(ty, dice.pick(&CONSTANTS))
            } else {
                this.expression(ty, 0, dice)
            };
            this.compare(a, b, dice)
        };
        let first = test(self, dice);
        match dice.index(8) {
            1 => {
                let second = test(self, dice);
                self.binary(dice.pick(&[Band, Bor, Bxor]), first, second)
            }
            2 => self.choice(first, I8, dice, |this, holds, dice| {
                if holds { test(this, dice) } else { first }
            }),
            _ => first,
        }
    }

    /// A condition that seldom holds.
    pub(super) fn rarity(&mut self, dice: &mut Dice) -> Value {
        let ty = self.style.arrays[1].ty;
        let a = self.element(ty, true, dice);
        let b = match dice.index(3) {
            0 => self.constant(ty, dice.pick(&[0, 1, 100])),
            1 => self.element(ty, true, dice),
            _ => self.convert(self.params[ARRAYS + 1], ty, true),
        };
        let differs = dice.chance(50);
        match ty.is_float() {
            true => self.b.ins().fcmp(
                if differs {
                    FloatCC::GreaterThan
                } else {
                    FloatCC::Unordered
                },
                a,
                b,
            ),
            false => self.b.ins().icmp(
                if differs {
                    IntCC::NotEqual
                } else {
                    IntCC::Equal
                },
                a,
                b,
            ),
        }
    }

    fn float_operation(&mut self, ty: Type, depth: u32, dice: &mut Dice) -> Value {
        let a = self.expression(ty, depth, dice);
        if dice.chance(20) {
            return self.unary(
                dice.pick(&[Fneg, Fabs, Sqrt, Floor, Ceil, Trunc, Nearest]),
                ty,
                a,
            );
        }
        let b = self.expression(ty, depth, dice);
        let alternating = [Fsub, Fadd][self.field as usize % 2];
        if dice.chance(15) {
            let condition = self.compare(a, b, dice);
            return self.pick(condition, dice.pick(&[[a, b], [b, a]]), dice);
        }
        self.binary(
            dice.pick(&[Fadd, Fmul, Fsub, Fmul, alternating, Fdiv, Fmin, Fmax]),
            a,
            b,
        )
    }

    fn integer_operation(&mut self, ty: Type, depth: u32, dice: &mut Dice) -> Value {
        let a = self.expression(ty, depth, dice);
        match dice.index(16) {
            0..=7 => {
                let b = self.expression(ty, depth, dice);
                self.binary(
                    dice.pick(&[
                        Iadd, Isub, Imul, Band, Bor, Bxor, Iadd, Imul, Smin, Smax, Umin, Umax,
                    ]),
                    a,
                    b,
                )
            }
            8..=10 => self.with(
                dice.pick(&[Ushr, Sshr, Ishl, Ushr, Sshr, Rotl, Rotr]),
                a,
                dice.pick(&[1, 2, 7, 8, 9, 15, 16, 31, 33]),
            ),
            11 => self.binary(dice.pick(&[Ushr, Sshr, Ishl]), a, self.params[ARRAYS + 1]),
            12 => self.unary(
                dice.pick(&[Ineg, Bnot, Iabs, if ty == I8 { Popcnt } else { Bswap }]),
                ty,
                a,
            ),
            13 => self.with(
                dice.pick(&[Udiv, Sdiv, Urem, Srem]),
                a,
                dice.pick(&[2, 3, 7, 8, 10, 127, 255]),
            ),
            14 => {
                let b = self.expression(ty, 0, dice);
                let opcode = dice.pick(&[UaddOverflow, UsubOverflow, SaddOverflow, SsubOverflow]);
                let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, b);
                let (result, overflows) = (dfg.inst_results(inst)[0], dfg.inst_results(inst)[1]);
                if dice.chance(25) {
                    self.locate();
                    self.b.ins().trapnz(overflows, TrapCode::INTEGER_OVERFLOW);
                }
                let limit = self.constant(ty, dice.pick(&[0, -1]));
                self.pick(overflows, [limit, result], dice)
            }
            _ if ty == I32 && dice.chance(50) => {
                let float = self.element(dice.pick(&[F32, F64]), true, dice);
                self.locate();
                self.unary(dice.pick(&[FcvtToSint, FcvtToUint]), ty, float)
            }
            _ => {
                let condition = self.condition(0, dice);
                let flag = self.convert(condition, ty, false);
                self.binary(Iadd, a, flag)
            }
        }
    }

    /// Something that has an instruction of its own, or that only nearly does.
    pub(super) fn idiom(&mut self, ty: Type, signed: bool, dice: &mut Dice) -> Value {
        let a = self.element(ty, signed, dice);
        let b = match dice.index(6) {
            1 => self.constant(ty, dice.pick(&CONSTANTS)),
            other => self.element(ty, signed != (other == 2), dice),
        };
        let slip = dice.weighted(&[(6, 0), (1, 1), (1, -1)]);
        match dice.index(7) {
            0 => {
                let condition = self.compare(a, b, dice);
                let b = if slip == 0 {
                    b
                } else {
                    self.with(Iadd, b, slip)
                };
                self.pick(condition, dice.pick(&[[a, b], [b, a]]), dice)
            }
            1 => {
                let (condition, zero) = (self.compare(a, b, dice), self.constant(ty, 0));
                let [ab, ba] = [self.binary(Isub, a, b), self.binary(Isub, b, a)];
                self.pick(
                    condition,
                    dice.pick(&[[ab, ba], [ba, ab], [ab, zero], [zero, ab]]),
                    dice,
                )
            }
            2 => {
                let (x, limit) = (
                    self.binary(dice.pick(&[Isub, Iadd]), a, b),
                    self.constant(ty, slip),
                );
                let (condition, negated) = (self.compare(x, limit, dice), self.unary(Ineg, ty, x));
                self.pick(condition, dice.pick(&[[negated, x], [x, negated]]), dice)
            }
            3 => {
                let sum = self.binary(Iadd, a, b);
                let rounded = self.with(Iadd, sum, 1 + slip);
                self.with(dice.pick(&[Sshr, Ushr]), rounded, 1)
            }
            4 => self.binary(Imul, a, b),
            _ => {
                let x = self.binary(dice.pick(&[Iadd, Isub, Iadd, Isub, Imul]), a, b);
                let (low, high) =
                    dice.pick(&[(0, 255), (0, 255), (-128, 127), (-32768, 32767), (0, 65535)]);
                let [low, high] = [low, high + slip].map(|it| self.constant(ty, it));
                let (below, above) = (
                    self.b.ins().icmp(IntCC::SignedLessThan, x, low),
                    self.b.ins().icmp(IntCC::SignedGreaterThan, x, high),
                );
                let capped = if dice.chance(85) {
                    self.pick(above, [high, x], dice)
                } else {
                    x
                };
                if dice.chance(70) {
                    self.pick(below, [low, capped], dice)
                } else {
                    capped
                }
            }
        }
    }
}
