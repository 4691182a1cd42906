//! Loops that end only when another thread writes a word, in forms that no rule could list.
//!
//! The oracle finds the word, and plays the other thread.

use super::builder::Builder;
use super::layout::{Area, Param, header};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::Variable;

impl Builder<'_, '_> {
    /// Waits in one mode, since an endless run is costly to judge.
    pub fn wait(&mut self) {
        let (mode, chosen) = (self.param(Param::Mode), self.dice.range(0, 2));
        let is_chosen = self.b.ins().icmp_imm_s(IntCC::Equal, mode, chosen);
        self.when(is_chosen, false, |builder| {
            // Earlier loads, for the loop's to be merged with.
            if builder.dice.chance(40) {
                let words = [header::ZEROS, header::ONES].map(|it| builder.shared_word(it));
                let sum = builder.b.ins().iadd(words[0], words[1]);
                let (variable, _) = builder.variables[0];
                builder.b.def_var(variable, sum);
            }
            let exit = builder.b.create_block();
            builder.wait_in_a_nest(exit);
            builder.enter(exit);
        });
    }

    fn shared_word(&mut self, offset: i32) -> Value {
        let address = self.header_address(Area::Signal, offset);
        self.load_at(I64, address)
    }

    /// An endless loop, perhaps around short ones, the innermost of which tests the word.
    fn wait_in_a_nest(&mut self, exit: Block) {
        let mut levels = Vec::new();
        for level in 0..self.dice.weighted(&[(6, 1), (3, 2), (1, 3)]) {
            let bound = match (level, self.dice.index(3)) {
                (0, 0) => None,
                (0, _) => Some(self.constant(I64, -1, -1)),
                (_, 0) => Some(self.param(Param::Count)),
                _ => Some(self.constant(I64, 2, 30)),
            };
            let (counter, zero) = (self.b.declare_var(I64), self.constant(I64, 0, 0));
            self.b.def_var(counter, zero);
            let top = self.b.create_block();
            self.b.ins().jump(top, &[]);
            self.b.switch_to_block(top);
            levels.push((top, counter, bound));
        }
        self.work_while_waiting();
        let (_, outermost, bound) = levels[0];
        levels[0].2 = self.test_the_word(outermost, exit).or(bound);
        for (top, counter, bound) in levels.into_iter().rev() {
            let count = self.b.use_var(counter);
            let count = self.b.ins().iadd_imm_s(count, 1);
            self.b.def_var(counter, count);
            let after = self.b.create_block();
            match bound {
                Some(bound) => self.branch((IntCC::UnsignedLessThan, count, bound), top, after),
                None => _ = self.b.ins().jump(top, &[]),
            }
            self.b.seal_block(top);
            self.enter(after);
        }
        self.b.ins().jump(exit, &[]);
    }

    fn work_while_waiting(&mut self) {
        match self.dice.index(4) {
            // Progress, which another thread may be watching.
            0 => {
                let cell = self.header_address(Area::Cells, header::CELLS + 80);
                let count = self.load_at(I64, cell);
                let count = self.b.ins().iadd_imm_s(count, 1);
                self.store_at(count, cell);
            }
            1 => {
                let (scratch, value) = (self.scratch(), self.invariant(I64));
                self.store_at(value, scratch);
            }
            _ => self.statements(0, 2),
        }
    }

    /// Goes to `exit` once the word has changed, or gives a bound for `counter` that then drops.
    fn test_the_word(&mut self, counter: Variable, exit: Block) -> Option<Value> {
        use IntCC::*;
        let (zero, count) = (self.constant(I64, 0, 0), self.b.use_var(counter));
        let stops = match self.dice.index(8) {
            0 => return Some(self.shared_word(header::ONES)),
            // A deadline that is no constant.
            1 => {
                let deadline = self.param(Param::Count);
                let deadline = self.b.ins().bor_imm_u(deadline, 1);
                let now = self.shared_word(header::ZEROS);
                (UnsignedGreaterThanOrEqual, now, deadline)
            }
            2 => (UnsignedGreaterThan, count, self.shared_word(header::ONES)),
            // A ticket that only rises.
            3 => {
                let (ticket, _) = self.variables[1];
                let (old, new) = (self.b.use_var(ticket), self.shared_word(header::ZEROS));
                let highest = self.b.ins().umax(old, new);
                self.b.def_var(ticket, highest);
                (Equal, highest, self.constant(I64, -1, -1))
            }
            // A divisor that becomes zero.
            4 => {
                let divisor = self.shared_word(header::ONES);
                let quotient = self.b.ins().udiv(count, divisor);
                self.absorb(quotient);
                return None;
            }
            // A flag that only sets the counter.
            5 => {
                let flag = self.shared_word(header::ZEROS);
                let last = self.constant(I64, -2, -2);
                let count = self.b.ins().select(flag, last, count);
                self.b.def_var(counter, count);
                return None;
            }
            // A callee reads it.
            6 => {
                let context = self.param(Param::Context);
                let word = self.b.ins().iadd_imm_s(context, i64::from(header::ZEROS));
                let callee = self.import("peek");
                let call = self.b.ins().call(callee, &[word, zero]);
                (NotEqual, self.b.inst_results(call)[0], zero)
            }
            _ => {
                let address = self.header_address(Area::Signal, header::ZEROS);
                let flag = self.load_at(I32, address);
                let flag = self.convert(flag, I64);
                let mixed = self.b.ins().iadd(count, flag);
                (NotEqual, mixed, count)
            }
        };
        let stay = self.b.create_block();
        self.branch(stops, exit, stay);
        self.enter(stay);
        None
    }
}
