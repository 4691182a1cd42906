//! Control flow other than counted loops.

use super::builder::Builder;
use super::layout::{Area, Param};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, JumpTableData, Value};

impl Builder<'_, '_> {
    /// Runs `action` if `condition` holds.
    pub fn when(&mut self, condition: Value, is_cold: bool, action: impl FnOnce(&mut Self)) {
        let (then, join) = (self.b.create_block(), self.b.create_block());
        if is_cold {
            self.b.set_cold_block(then);
        }
        self.b.ins().brif(condition, then, &[], join, &[]);
        self.enter(then);
        action(self);
        self.b.ins().jump(join, &[]);
        self.enter(join);
    }

    /// Fills `arms` with statements and with `tail`, and joins them.
    fn join_arms(&mut self, arms: &[Block], mut tail: impl FnMut(&mut Self, usize)) {
        let join = self.b.create_block();
        for (index, &arm) in arms.iter().enumerate() {
            self.enter(arm);
            self.statements((index == 0).into(), if arms.len() == 2 { 2 } else { 1 });
            tail(self, index);
            self.b.ins().jump(join, &[]);
        }
        self.enter(join);
    }

    fn diamond(&mut self, condition: Value, tail: impl FnMut(&mut Self, usize)) {
        let arms = [self.b.create_block(), self.b.create_block()];
        let first = self.dice.index(2);
        self.b
            .ins()
            .brif(condition, arms[first], &[], arms[1 - first], &[]);
        self.join_arms(&arms, tail);
    }

    pub fn if_else(&mut self) {
        let condition = self.condition();
        self.diamond(condition, |_, _| {});
    }

    /// A branch whose arms decide a later branch, as matching on a fresh `Option` does.
    pub fn correlated_branches(&mut self) {
        let (condition, flag) = (self.condition(), self.b.declare_var(I32));
        self.diamond(condition, |builder, arm| {
            let value = match builder.dice.chance(15) {
                true => builder.integer(I32),
                false => builder.b.ins().iconst(I32, arm as i64),
            };
            builder.b.def_var(flag, value);
        });
        let mut flag = self.b.use_var(flag);
        if self.dice.chance(30) {
            let shifted = self
                .b
                .ins()
                .bxor_imm_u(flag, self.dice.pick(&[0, 0x80, 0x101]));
            let byte = self.b.ins().ireduce(I8, shifted);
            flag = match self.dice.chance(50) {
                true => self.b.ins().uextend(I32, byte),
                false => self.b.ins().sextend(I32, byte),
            };
        }
        match self.dice.index(4) {
            0 => self.switch_on(flag),
            1 => self.diamond(flag, |_, _| {}),
            _ => {
                let is_set = self.b.ins().icmp_imm_s(IntCC::Equal, flag, 1);
                self.diamond(is_set, |_, _| {});
            }
        }
    }

    pub fn switch(&mut self) {
        let subject = self.any_condition().subject;
        let selector = self.subject(subject);
        self.switch_on(selector);
    }

    fn switch_on(&mut self, selector: Value) {
        let arms: Vec<_> = (0..self.dice.range(2, 3))
            .map(|_| self.b.create_block())
            .collect();
        let mut targets = arms.clone();
        targets.push(self.dice.pick(&arms));
        if let (Some(this), true) = (self.loops.last(), self.dice.chance(30)) {
            targets.extend([this.exit; 2]);
        }
        let edges: Vec<_> = targets
            .iter()
            .map(|&to| self.b.func.dfg.block_call(to, &[]))
            .collect();
        let table = self
            .b
            .create_jump_table(JumpTableData::new(edges[0], &edges[1..]));
        self.b.ins().br_table(selector, table);
        self.join_arms(&arms, |_, _| {});
    }

    /// Seldom returns, spins for ever, or leaves or continues any of the enclosing loops.
    pub fn leave(&mut self) {
        let (leave, stay) = (self.b.create_block(), self.b.create_block());
        let target = (!self.loops.is_empty() && !self.dice.chance(25)).then(|| {
            let this = self.dice.pick(&self.loops);
            self.dice
                .pick(&[this.exit, this.exit, this.exit, this.latch])
        });
        let comparison = self.rare_comparison();
        if let (Some(target), true) = (target, self.dice.chance(50)) {
            self.branch(comparison, target, stay);
            return self.enter(stay);
        }
        self.branch(comparison, leave, stay);
        self.enter(leave);
        self.statements(0, 1);
        match target {
            Some(target) => _ = self.b.ins().jump(target, &[]),
            None if self.dice.chance(15) => self.spin(),
            None => self.return_data(),
        }
        self.enter(stay);
    }

    /// Seldom goes to `exit`, for a reason that no iteration changes.
    pub fn leave_if_invariant(&mut self, exit: Block) {
        let (stay, limit) = (self.b.create_block(), self.constant(I32, 2, 4));
        self.branch(
            (
                IntCC::SignedGreaterThanOrEqual,
                self.param(Param::Mode),
                limit,
            ),
            exit,
            stay,
        );
        self.enter(stay);
    }

    fn spin(&mut self) {
        let cycle = self.b.create_block();
        self.b.ins().jump(cycle, &[]);
        self.b.switch_to_block(cycle);
        self.statements(0, 1);
        self.b.ins().jump(cycle, &[]);
    }

    /// A cycle with two entries.
    pub fn irreducible_cycle(&mut self) {
        let (fuel, full) = (self.b.declare_var(I32), self.constant(I32, 1, 4));
        self.b.def_var(fuel, full);
        let [left, right, exit] = [(); 3].map(|()| self.b.create_block());
        let condition = self.condition();
        self.b.ins().brif(condition, left, &[], right, &[]);
        for (block, next) in [(left, right), (right, left)] {
            self.b.switch_to_block(block);
            self.statements(0, 2);
            let remaining = self.b.use_var(fuel);
            let remaining = self.b.ins().iadd_imm_s(remaining, -1);
            self.b.def_var(fuel, remaining);
            self.b.ins().brif(remaining, next, &[], exit, &[]);
        }
        self.enter(exit);
    }

    /// A block without predecessors that jumps into live code.
    pub fn unreachable_block(&mut self) {
        let (dead, join) = (self.b.create_block(), self.b.create_block());
        self.b.ins().jump(join, &[]);
        self.enter(dead);
        self.statements(1, 1);
        self.b.ins().jump(join, &[]);
        self.enter(join);
    }

    /// Uses the optional pointer behind a test for null.
    pub fn use_optional(&mut self) {
        let pointer = self.param(Param::Optional);
        self.when(pointer, false, |builder| {
            let flags = builder.flags(Some(Area::Cells), builder.style.context_traps);
            let value = builder.b.ins().load(I64, flags, pointer, 0);
            builder.absorb(value);
            if builder.dice.chance(60) {
                let (condition, value) = (builder.condition(), builder.combine(value));
                builder.when(condition, false, |builder| {
                    builder.b.ins().store(flags, value, pointer, 0);
                });
            }
        });
    }
}
