//! A few integers that are computed from each other, compared and counted with, near the values at
//! which they wrap. This is what range analysis and the scalar passes reason about.

use super::builder::Builder;
use super::layout::Area;
use crate::ir::zero_extend;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, JumpTableData, Opcode, TrapCode, Type, Value};
use cranelift_frontend::Variable;

struct Integers {
    ty: Type,
    pool: [Variable; 3],
    /// A flag or tag, which is mostly given constants.
    tag: Variable,
    /// A hash of the path taken.
    trail: Variable,
    /// The relations that it tests, which are few so that tests bear on each other.
    relations: [IntCC; 3],
}

impl Builder<'_, '_> {
    /// Plays with some integers, from several starting points.
    pub fn integers(&mut self) {
        let ty = self.dice.pick(&[I8, I8, I16, I32, I64]);
        let it = Integers {
            ty,
            pool: [ty; 3].map(|ty| self.b.declare_var(ty)),
            tag: self.b.declare_var(ty),
            trail: self.b.declare_var(I64),
            relations: [(); 3].map(|()| self.dice.pick(IntCC::all())),
        };
        let seed = self.integer(I64);
        self.b.def_var(it.trail, seed);
        let rounds = if self.loops.is_empty() { 12 } else { 1 };
        self.repeat(rounds, None, |builder| {
            for variable in it.pool.into_iter().chain([it.tag]) {
                let value = builder.near_a_limit(&it);
                builder.b.def_var(variable, value);
            }
            match builder.dice.index(8) {
                0 | 1 => builder.neighbouring_checks(&it),
                2 => builder.interpret(&it),
                _ => builder.steps(&it, 3),
            }
            for variable in it.pool {
                let value = builder.b.use_var(variable);
                builder.leave_trace(&it, value);
            }
        });
        let trail = self.b.use_var(it.trail);
        self.absorb(trail);
    }

    /// Shifts a pair of words as one.
    pub fn wide_shift(&mut self) {
        let (low, high) = (self.integer(I64), self.integer(I64));
        let wide = self.b.ins().iconcat(low, high);
        let amount = self.dice.pick(&[0, 1, 13, 63, 64, 65, 127, 128, 200]);
        let amount = self.b.ins().iconst(I32, amount);
        let shifted = match self.dice.index(3) {
            0 => self.b.ins().ishl(wide, amount),
            1 => self.b.ins().ushr(wide, amount),
            _ => self.b.ins().sshr(wide, amount),
        };
        let (low, high) = self.b.ins().isplit(shifted);
        self.absorb(low);
        self.absorb(high);
    }

    /// Runs `body` up to `times` times, while the test that `goes_on` emits at the bottom holds.
    fn repeat(&mut self, times: i64, goes_on: Option<&Integers>, body: impl FnOnce(&mut Self)) {
        let (fuel, full) = (self.b.declare_var(I32), self.b.ins().iconst(I32, times));
        self.b.def_var(fuel, full);
        let [header, latch, exit] = [(); 3].map(|()| self.b.create_block());
        let top = goes_on.filter(|_| self.dice.chance(50));
        let test = |builder: &mut Self, it: Option<&Integers>, next| {
            match it.map(|it| builder.relation(it)) {
                Some(holds) => builder.b.ins().brif(holds, next, &[], exit, &[]),
                None => builder.b.ins().jump(next, &[]),
            };
        };
        let bottom = goes_on.filter(|_| top.is_none());
        test(self, bottom, header);
        self.b.switch_to_block(header);
        let first = self.b.create_block();
        test(self, top, first);
        self.enter(first);
        body(self);
        let left = self.b.use_var(fuel);
        let left = self.b.ins().iadd_imm_s(left, -1);
        self.b.def_var(fuel, left);
        self.b.ins().brif(left, latch, &[], exit, &[]);
        self.enter(latch);
        test(self, bottom, header);
        self.b.seal_block(header);
        self.enter(exit);
    }

    fn leave_trace(&mut self, it: &Integers, value: Value) {
        let (value, trail) = (self.convert(value, I64), self.b.use_var(it.trail));
        let trail = self.b.ins().imul_imm_s(trail, 0x2545_f491_4f6c_dd1d);
        let trail = self.b.ins().iadd(trail, value);
        self.b.def_var(it.trail, trail);
    }

    /// A value within 4 of zero or of the signed limits, of which no analysis knows that.
    fn near_a_limit(&mut self, it: &Integers) -> Value {
        let salt = self.constant(I64, 1, 99);
        self.leave_trace(it, salt);
        let trail = self.b.use_var(it.trail);
        let bits = self.b.ins().sshr_imm_u(trail, 60);
        let bits = self.convert(bits, it.ty);
        let sign = self.b.ins().ishl_imm_u(bits, i64::from(it.ty.bits() - 1));
        let small = self.b.ins().sshr_imm_u(bits, 1);
        let value = self.b.ins().iadd(sign, small);
        let reversed = self.b.ins().bitrev(value);
        self.b.ins().bitrev(reversed)
    }

    fn edge_constant(&mut self, ty: Type) -> Value {
        let sign = i64::from(self.dice.chance(15)) << (ty.bits() - 1);
        let bits = sign.wrapping_add(self.dice.pick(&[0, 0, 1, 1, -1, 2, -2, 3, 4, -4]));
        self.b.ins().iconst(ty, zero_extend(bits, ty) as i64)
    }

    fn member(&mut self, it: &Integers) -> Value {
        match self.dice.index(10) {
            0 | 1 => self.edge_constant(it.ty),
            2 => self.b.use_var(it.tag),
            _ => self.b.use_var(self.dice.pick(&it.pool)),
        }
    }

    fn expression(&mut self, it: &Integers) -> Value {
        use Opcode::*;
        let (a, ty) = (self.member(it), it.ty);
        let b = match self.dice.chance(50) {
            true => self.edge_constant(ty),
            false => self.member(it),
        };
        let opcodes: &[_] = match self.dice.index(12) {
            0..5 => &[Iadd, Iadd, Isub],
            5 | 6 => &[Band, Bor, Bxor, Imul, Ishl, Ushr, Sshr, Rotl, Rotr],
            7 => &[Umin, Umax, Smin, Smax],
            8 => {
                let divisor = self.constant(ty, 1, 5);
                let opcode = self.dice.pick(&[Udiv, Urem, Sdiv, Srem]);
                let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, divisor);
                return dfg.first_result(inst);
            }
            9 => {
                let condition = self.relation(it);
                return self.b.ins().select(condition, a, b);
            }
            10 => {
                let opcode = self.dice.pick(&[Bnot, Ineg, Clz, Ctz, Popcnt, Bmask]);
                let (inst, dfg) = self.b.ins().Unary(opcode, ty, a);
                return dfg.first_result(inst);
            }
            _ => {
                let (other, flag) = (self.dice.pick(&[I8, I32, I64]), self.relation(it));
                let value = self.dice.pick(&[a, flag]);
                let value = self.convert(value, other);
                return self.convert(value, ty);
            }
        };
        let (inst, dfg) = self.b.ins().Binary(self.dice.pick(opcodes), ty, a, b);
        dfg.first_result(inst)
    }

    fn relation(&mut self, it: &Integers) -> Value {
        use Opcode::*;
        let side = |builder: &mut Self| match builder.dice.chance(25) {
            true => builder.expression(it),
            false => builder.member(it),
        };
        let (a, b) = (side(self), side(self));
        let cc = self.dice.pick(&it.relations);
        let flag = match self.dice.index(14) {
            0 => {
                let adds = [UaddOverflow, SaddOverflow, UsubOverflow, SsubOverflow];
                let opcode = match self.dice.chance(75) {
                    true => self.dice.pick(&adds),
                    false => self.dice.pick(&[UmulOverflow, SmulOverflow]),
                };
                let (inst, dfg) = self.b.ins().Binary(opcode, it.ty, a, b);
                let [sum, flag] = [0, 1].map(|index| dfg.inst_results(inst)[index]);
                self.b.def_var(self.dice.pick(&it.pool), sum);
                flag
            }
            1 => {
                let (tag, expected) = (self.b.use_var(it.tag), self.edge_constant(it.ty));
                self.compare(IntCC::Equal, tag, expected)
            }
            2 if it.ty != I64 => {
                let [a, b] = [a, b].map(|side| self.convert(side, I64));
                let more = self.edge_constant(I64);
                let a = self.b.ins().iadd(a, more);
                self.compare(cc, a, b)
            }
            3 => self.convert(a, I8),
            _ => self.compare(cc, a, b),
        };
        match self.dice.index(24) {
            0 => self.b.ins().bxor_imm_u(flag, 1),
            1 => self.b.ins().band_imm_u(flag, 1),
            2 => self.b.ins().icmp_imm_s(IntCC::Equal, flag, 1),
            kind @ (3 | 4) => {
                let other = self.relation(it);
                let opcode = if kind == 3 { Band } else { Bor };
                let (inst, dfg) = self.b.ins().Binary(opcode, I8, flag, other);
                dfg.first_result(inst)
            }
            5 => {
                let [yes, no] = [(); 2].map(|()| self.edge_constant(I8));
                self.b.ins().select(flag, yes, no)
            }
            _ => flag,
        }
    }

    fn steps(&mut self, it: &Integers, depth: u32) {
        for _ in 0..self.dice.range(1, depth.into()) {
            match self.dice.index(12) {
                0 | 1 => self.assign(it),
                2 | 3 if depth > 1 => self.repeat(4, Some(it), |builder| {
                    builder.steps(it, depth - 1);
                    for _ in 0..builder.dice.range(1, 2) {
                        let (counter, step) =
                            (builder.dice.pick(&it.pool), builder.edge_constant(it.ty));
                        let value = builder.b.use_var(counter);
                        let value = builder.b.ins().iadd(value, step);
                        builder.b.def_var(counter, value);
                    }
                }),
                4 if self.dice.chance(15) => {
                    let holds = self.relation(it);
                    self.b.ins().trapz(holds, TrapCode::unwrap_user(5));
                }
                kind => self.choose(it, depth, if kind == 5 { 4 } else { 2 }),
            }
        }
    }

    /// Checks of one form at several offsets. Most are branches to cold blocks, so that a run goes on.
    fn neighbouring_checks(&mut self, it: &Integers) {
        let sides = [(); 3].map(|()| [self.member(it), self.member(it)]);
        let joins = [(); 2].map(|()| self.dice.pick(&[Opcode::Band, Opcode::Bor]));
        let (parts, moving) = (self.dice.range(1, 3) as usize, self.dice.index(2));
        for _ in 0..16 / parts {
            let mut holds = None;
            for (part, mut sides) in sides.into_iter().enumerate().take(parts) {
                sides[moving] = self
                    .b
                    .ins()
                    .iadd_imm_s(sides[moving], self.dice.range(-1, 2));
                let flag = self.compare(it.relations[part], sides[0], sides[1]);
                holds = Some(holds.map_or(flag, |earlier| {
                    let (inst, dfg) = self.b.ins().Binary(joins[part - 1], I8, earlier, flag);
                    dfg.first_result(inst)
                }));
            }
            let fails = holds.expect("there is a part");
            if self.dice.chance(1) {
                self.b.ins().trapnz(fails, TrapCode::unwrap_user(5));
            }
            self.when(fails, true, |builder| {
                let mark = builder.constant(I64, 1, 99);
                builder.leave_trace(it, mark);
            });
        }
    }

    /// An interpreter's loop, whose few instructions come from two cells.
    fn interpret(&mut self, it: &Integers) {
        let (pc, start) = (self.b.declare_var(I64), self.b.ins().iconst(I64, 0));
        self.b.def_var(pc, start);
        let (cells, flags) = (
            self.cell_address(0),
            self.flags(Some(Area::Cells), self.style.context_traps),
        );
        let [header, exit, arms @ ..] = [(); 6].map(|()| self.b.create_block());
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(header);
        let count = self.b.use_var(pc);
        let offset = self.b.ins().band_imm_u(count, 1);
        let address = self.b.ins().iadd(cells, offset);
        let byte = self.b.ins().uload8(I32, flags, address, 0);
        // From the fifth on, every instruction is out of range.
        let (low, high) = (
            self.b.ins().band_imm_u(byte, 3),
            self.b.ins().ireduce(I32, count),
        );
        let opcode = self.b.ins().bxor(low, high);
        let dfg = &mut self.b.func.dfg;
        let table = JumpTableData::new(
            dfg.block_call(exit, &[]),
            &arms.map(|to| dfg.block_call(to, &[])),
        );
        let table = self.b.create_jump_table(table);
        self.b.ins().br_table(opcode, table);
        for arm in arms {
            self.enter(arm);
            self.assign(it);
            let next = self.b.ins().iadd_imm_s(count, 1);
            self.b.def_var(pc, next);
            self.b.ins().jump(header, &[]);
        }
        self.b.seal_block(header);
        self.enter(exit);
    }

    fn assign(&mut self, it: &Integers) {
        let (variable, value) = match self.dice.chance(40) {
            true => (it.tag, self.edge_constant(it.ty)),
            false => (self.dice.pick(&it.pool), self.expression(it)),
        };
        self.b.def_var(variable, value);
    }

    /// A branch or a switch, whose arms may be empty, assign, or go on testing.
    fn choose(&mut self, it: &Integers, depth: u32, arms: usize) {
        let arms: Vec<_> = (0..arms).map(|_| self.b.create_block()).collect();
        if let [yes, no] = arms[..] {
            let holds = self.relation(it);
            self.b.ins().brif(holds, yes, &[], no, &[]);
        } else {
            let selector = self.member(it);
            let selector = self.convert(selector, I32);
            let dfg = &mut self.b.func.dfg;
            let edges: Vec<_> = arms.iter().map(|&to| dfg.block_call(to, &[])).collect();
            let table = JumpTableData::new(edges[0], &edges[1..]);
            let table = self.b.create_jump_table(table);
            self.b.ins().br_table(selector, table);
        }
        let (join, only_tags) = (self.b.create_block(), self.dice.chance(25));
        for arm in arms {
            self.enter(arm);
            match self.dice.index(5) {
                _ if only_tags => {
                    let tag = self.edge_constant(it.ty);
                    self.b.def_var(it.tag, tag);
                }
                0 => {}
                1 => self.assign(it),
                2 | 3 if depth > 1 => self.steps(it, depth - 1),
                _ => {
                    let mark = self.constant(I64, 1, 99);
                    self.leave_trace(it, mark);
                }
            }
            self.b.ins().jump(join, &[]);
        }
        self.enter(join);
    }
}
