//! More live values than there are registers, each of which has a home in memory.

use super::builder::Builder;
use super::places::{Base, Place};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;
use cranelift_frontend::Variable;

/// Where the homes start: among the cells, but past most of those that places name.
const FIRST_HOME: i32 = 72;

#[derive(Clone, Copy)]
pub struct Member {
    variable: Variable,
    home: Place,
    varies: bool,
    /// Whether it only adds up the others' sum, and feeds nothing but itself.
    is_total: bool,
}

impl Builder<'_, '_> {
    pub fn gather_crowd(&mut self) {
        let base = self.dice.pick(&[Base::Cells, Base::Exclusive]);
        for number in 0..self.dice.range(16, 30) as i32 {
            let home = Place {
                base,
                offset: FIRST_HOME + 8 * number,
                ty: I64,
                index: None,
            };
            let value = if self.dice.chance(20) {
                self.invariant(I64)
            } else {
                self.load(&home)
            };
            let member = Member {
                variable: self.b.declare_var(I64),
                home,
                varies: self.dice.chance(50),
                is_total: self.dice.chance(60),
            };
            self.b.def_var(member.variable, value);
            self.crowd.push(member);
        }
    }

    /// Uses every member, and changes those that vary.
    pub fn stir_crowd(&mut self) {
        let mut sum = self.b.use_var(self.variables[1].0);
        for member in &self.crowd {
            let value = self.b.use_var(member.variable);
            let next = self.b.ins().iadd(sum, value);
            if member.varies {
                self.b.def_var(member.variable, next);
            }
            if !(member.varies && member.is_total) {
                sum = next;
            }
        }
        self.b.def_var(self.variables[1].0, sum);
    }

    pub fn send_crowd_home(&mut self) {
        for member in std::mem::take(&mut self.crowd) {
            if member.varies {
                let value = self.b.use_var(member.variable);
                self.store(&member.home, value);
            }
        }
    }
}
