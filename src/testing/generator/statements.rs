//! The kinds of statement, and those that are a few accesses in a row.

use super::builder::Builder;
use super::layout::{Area, MAX_NEST, Param, header};
use super::places::{Base, Place};
use crate::testing::dice::Dice;
use cranelift_codegen::ir::types::{F64, I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, DebugTag, InstBuilder, Opcode};

pub type Statement = fn(&mut Builder);

/// For each kind: the percentage of programs that use it, and its weight in those.
const KINDS: &[(i64, i64, Statement)] = &[
    (100, 8, |builder| builder.read()),
    (90, 7, |builder| builder.write()),
    (85, 9, |builder| builder.update()),
    (20, 5, |builder| builder.write_invariant()),
    (20, 4, |builder| builder.overwrite()),
    (30, 6, |builder| builder.update_if()),
    (12, 8, |builder| builder.refill()),
    (16, 16, |builder| builder.scatter()),
    (15, 4, |builder| builder.select()),
    (35, 6, |builder| builder.check()),
    (40, 6, |builder| builder.if_else()),
    (12, 5, |builder| builder.correlated_branches()),
    (12, 5, |builder| builder.switch()),
    (12, 8, |builder| builder.integers()),
    (25, 4, |builder| builder.leave()),
    (30, 3, |builder| builder.inner_loop()),
    (5, 3, |builder| builder.irreducible_cycle()),
    (5, 3, |builder| builder.unreachable_block()),
    (8, 5, |builder| builder.use_optional()),
    (22, 6, |builder| builder.call()),
    (18, 7, |builder| builder.cold_call()),
    (6, 5, |builder| builder.try_call()),
    (6, 4, |builder| builder.barrier()),
    (15, 5, |builder| builder.copy()),
    (15, 4, |builder| builder.repoint()),
    (12, 4, |builder| builder.change_field()),
    (10, 6, |builder| builder.separated_accesses()),
    (4, 6, |builder| builder.guarded_movable_load()),
    (3, 8, |builder| builder.selected_movable_load()),
    (2, 6, |builder| builder.two_symbols()),
    (7, 8, |builder| builder.wait()),
    (4, 3, |builder| builder.tallies()),
    (3, 3, |builder| builder.narrow_counters()),
    (3, 4, |builder| builder.wide_shift()),
    (12, 6, |builder| builder.use_a_later_release()),
];

pub fn draw_repertoire(dice: &mut Dice) -> Vec<(i64, Statement)> {
    let used = KINDS.iter().filter(|(percent, ..)| dice.chance(*percent));
    used.map(|&(_, weight, statement)| (weight, statement))
        .collect()
}

impl Builder<'_, '_> {
    /// Emits from `low` to `high` statements, which are plain ones once the budget is spent.
    pub fn statements(&mut self, low: i64, high: i64) {
        for emitted in 0..self.dice.range(low, high) {
            self.budget -= 1;
            if self.budget >= 0 {
                self.dice.weighted(&self.repertoire)(self);
            } else if emitted < low {
                self.update();
            }
        }
    }

    fn read(&mut self) {
        let place = self.any_place();
        let value = self.load(&place);
        self.absorb(value);
    }

    fn write(&mut self) {
        let (place, ty) = (self.any_place(), self.dice.pick(&[I64, I32]));
        let value = self.integer(ty);
        self.store(&place, value);
    }

    fn write_invariant(&mut self) {
        let (place, value) = (self.any_place(), self.invariant(I64));
        self.store(&place, value);
    }

    fn update(&mut self) {
        let place = self.any_place();
        let old = self.load(&place);
        let new = if self.dice.chance(5) {
            old
        } else {
            self.combine(old)
        };
        self.store(&place, new);
    }

    fn update_if(&mut self) {
        let condition = self.condition();
        let action = self.dice.pick(&[Self::update, Self::update, Self::write]);
        self.when(condition, false, action);
    }

    /// A branch on a cell that one of its arms writes, as in lazy initialisation.
    fn refill(&mut self) {
        let cell = Place {
            base: Base::Cells,
            offset: self.dice.pick(&[32, 40, 48]),
            ty: I64,
            index: None,
        };
        let (state, mask) = (self.load(&cell), self.dice.range(1, 3));
        let is_empty = self.b.ins().band_imm_u(state, mask);
        self.when(is_empty, false, |builder| {
            builder.statements(0, 1);
            let state = builder.integer(I64);
            builder.store(&cell, state);
        });
    }

    /// Sums in a cell, and stores at an index that no test ahead of the loop can bound.
    fn scatter(&mut self) {
        let ty = self.dice.pick(&[F64, F64, F64, I64]);
        let cell = Place {
            base: Base::Cells,
            offset: self.dice.pick(&[0, 8, 56]),
            ty,
            index: None,
        };
        let address = self.address(&cell);
        let sum = self.load_at(ty, address);
        let sum = self.combine(sum);
        self.store_at(sum, address);
        let ty = self.dice.pick(&[I64, I32]);
        let base = Base::Array(self.dice.index(2));
        let mut address = self.address(&Place {
            base,
            offset: 0,
            ty,
            index: None,
        });
        let key = self.induction_variable();
        let key = self.convert(key, I64);
        let hash = self.b.ins().imul(key, key);
        let offset = self.b.ins().band_imm_u(hash, 0x78);
        let offset = self.b.ins().bxor_imm_u(offset, 0x18);
        address.base = self.b.ins().iadd(address.base, offset);
        let value = self.integer(ty);
        self.store_at(value, address);
    }

    /// Two stores to one place, and perhaps something between that sees the first.
    fn overwrite(&mut self) {
        let place = self.any_place();
        let first = self.data(place.ty);
        self.store(&place, first);
        self.statements(0, 1);
        let second = self.invariant(I64);
        self.store(&place, second);
    }

    fn select(&mut self) {
        let (condition, yes, no) = (self.condition(), self.integer(I64), self.integer(I64));
        let chosen = self.b.ins().select(condition, yes, no);
        self.absorb(chosen);
    }

    fn inner_loop(&mut self) {
        if self.loops.len() < MAX_NEST {
            self.any_loop();
        }
    }

    fn barrier(&mut self) {
        let offset = self.dice.pick(&[0, 8, 48]);
        let cell = self.cell_address(offset);
        let flags = self.flags(Some(Area::Cells), self.style.context_traps);
        let (ty, op) = (
            self.dice.pick(&[I64, I32]),
            self.dice.pick(AtomicRmwOp::all()),
        );
        let value = self.integer(ty);
        let inst = match self.dice.index(7) {
            0 => self.b.ins().fence(),
            1 => self.b.ins().atomic_store(flags, value, cell),
            2 => self.b.ins().sequence_point(),
            kind => {
                let expected = self.invariant(ty);
                let result = match kind {
                    3 => self.b.ins().atomic_load(ty, flags, cell),
                    4 => self.b.ins().atomic_cas(flags, cell, expected, value),
                    _ => self.b.ins().atomic_rmw(ty, flags, op, cell, value),
                };
                return self.absorb(result);
            }
        };
        if self.b.func.dfg.insts[inst].opcode() == Opcode::SequencePoint {
            let slot = self.slots.first().copied().map(DebugTag::StackSlot);
            self.b
                .func
                .debug_tags
                .set(inst, slot.into_iter().chain([DebugTag::User(1)]));
        }
    }

    /// Makes a pointer point elsewhere, so that one name stands for several addresses.
    fn repoint(&mut self) {
        match self.dice.index(5) {
            0 => self.hold_a_slot(),
            1 => self.publish_a_slot(),
            2 => {
                let offset = self.dice.pick(&[0, 16, 48]);
                let cell = self.cell_address(offset);
                self.b.def_var(self.roamers[0], cell);
            }
            _ => {
                let [first, second] = self.roamers.map(|roamer| self.b.use_var(roamer));
                self.b.def_var(self.roamers[0], second);
                self.b.def_var(self.roamers[1], first);
            }
        }
    }

    /// Gives a base, a bound or a mode another valid value, now or under a condition.
    fn change_field(&mut self) {
        if self.style.frozen {
            return;
        }
        let condition = self.condition();
        let change = |builder: &mut Self| {
            let offset = builder.dice.pick(&[
                header::MODES,
                header::LENGTHS,
                header::COUNT,
                header::POINTERS,
            ]);
            let value = match offset {
                header::POINTERS => {
                    let array = builder.param(Param::First);
                    builder.b.ins().iadd_imm_s(array, 8)
                }
                header::MODES => builder.constant(I64, 0, 3),
                _ => builder.constant(I64, 4, 12),
            };
            let address = builder.header_address(Area::Fields, offset);
            builder.store_at(value, address);
        };
        match self.dice.chance(30) {
            true => change(self),
            false => self.when(condition, false, change),
        }
    }
}
