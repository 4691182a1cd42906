//! Conditions, and the several spellings of one branch or check.

use super::builder::Builder;
use super::layout::{Param, header};
use super::places::Place;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, TrapCode, Value};

/// A recipe for a condition, which is emitted afresh at each use.
#[derive(Clone, Copy)]
pub struct Condition {
    pub subject: Subject,
    test: Test,
}

#[derive(Clone, Copy)]
pub enum Subject {
    Mode,
    LoadedMode(i32),
    /// Something that the loop may write, so that the condition is invariant on some paths only.
    Memory(Place),
    Counter,
    Data,
}

#[derive(Clone, Copy)]
enum Test {
    Compare(IntCC, i64),
    /// True values are not just 1, which matters under `band`.
    Mask(i64),
}

impl Builder<'_, '_> {
    pub fn draw_condition(&mut self) -> Condition {
        let (field, place) = (
            header::MODES + self.dice.pick(&[0, 8]),
            self.dice.pick(&self.places),
        );
        let subject = self.dice.weighted(&[
            (6, Subject::Mode),
            (4, Subject::LoadedMode(field)),
            (4, Subject::Memory(place)),
            (3, Subject::Counter),
            (2, Subject::Data),
        ]);
        let test = match self.dice.chance(35) {
            true => Test::Mask(self.dice.range(1, 3)),
            false => Test::Compare(self.dice.pick(IntCC::all()), self.dice.range(0, 3)),
        };
        Condition { subject, test }
    }

    /// The `i32` that a condition tests.
    pub fn subject(&mut self, subject: Subject) -> Value {
        let value = match subject {
            Subject::Mode => self.param(Param::Mode),
            Subject::LoadedMode(offset) => self.field(I32, offset),
            Subject::Memory(place) => self.load(&place),
            Subject::Counter => self.induction_variable(),
            Subject::Data => self.b.use_var(self.variables[2].0),
        };
        self.convert(value, I32)
    }

    /// Usually one of the program's conditions, so that earlier tests imply later ones.
    pub fn any_condition(&mut self) -> Condition {
        match self.dice.chance(30) {
            true => self.draw_condition(),
            false => self.dice.pick(&self.conditions),
        }
    }

    fn simple_condition(&mut self) -> Value {
        let condition = self.any_condition();
        let subject = self.subject(condition.subject);
        match condition.test {
            Test::Compare(cc, constant) => self.b.ins().icmp_imm_s(cc, subject, constant),
            Test::Mask(mask) => self.b.ins().band_imm_u(subject, mask),
        }
    }

    /// A condition that goes either way.
    pub fn condition(&mut self) -> Value {
        let first = self.simple_condition();
        if !self.dice.chance(20) {
            return first;
        }
        let second = self.simple_condition();
        let second = self.convert(second, self.type_of(first));
        match self.dice.chance(50) {
            true => self.b.ins().band(first, second),
            false => self.b.ins().bor(first, second),
        }
    }

    /// A comparison that seldom holds, so that most runs get past a trap or an exit.
    pub fn rare_comparison(&mut self) -> (IntCC, Value, Value) {
        use IntCC::*;
        let subject = self.any_condition().subject;
        let cc = self
            .dice
            .pick(&[Equal, UnsignedGreaterThanOrEqual, SignedGreaterThan]);
        let (cc, low, high) = match subject {
            Subject::Mode | Subject::LoadedMode(_) => (cc, 3, 4),
            Subject::Counter => (cc, 6, 14),
            Subject::Memory(_) | Subject::Data => (Equal, 1, 7),
        };
        (cc, self.subject(subject), self.constant(I32, low, high))
    }

    /// Compares, with the operands in either order.
    pub fn compare(&mut self, cc: IntCC, left: Value, right: Value) -> Value {
        match self.dice.chance(25) {
            true => self.b.ins().icmp(cc.swap_args(), right, left),
            false => self.b.ins().icmp(cc, left, right),
        }
    }

    /// Branches on a comparison, with either polarity.
    pub fn branch(&mut self, (cc, left, right): (IntCC, Value, Value), yes: Block, no: Block) {
        let (cc, yes, no) = match self.dice.chance(40) {
            true => (cc.complement(), no, yes),
            false => (cc, yes, no),
        };
        let condition = self.compare(cc, left, right);
        self.b.ins().brif(condition, yes, &[], no, &[]);
    }

    /// Traps unless the comparison holds.
    pub fn require(&mut self, cc: IntCC, left: Value, right: Value) {
        let code = TrapCode::unwrap_user(self.dice.range(1, 3) as u8);
        match self.dice.index(3) {
            0 => {
                let fails = self.compare(cc.complement(), left, right);
                self.b.ins().trapnz(fails, code);
            }
            1 => {
                let holds = self.compare(cc, left, right);
                self.b.ins().trapz(holds, code);
            }
            _ => {
                let (pass, fail) = (self.b.create_block(), self.b.create_block());
                self.branch((cc, left, right), pass, fail);
                self.enter(fail);
                // Cranelift fuses the branch with the trap only once this is gone.
                if self.dice.chance(20) {
                    let scratch = self.scratch();
                    self.store_at(left, scratch);
                }
                self.b.ins().trap(code);
                self.enter(pass);
            }
        }
    }

    /// Something that may trap and touches no memory.
    pub fn check(&mut self) {
        let ty = self.dice.pick(&[I32, I64]);
        let result = match self.dice.index(10) {
            0..5 => {
                let (cc, left, right) = self.rare_comparison();
                return self.require(cc.complement(), left, right);
            }
            5 => {
                let (cc, left, right) = self.rare_comparison();
                let (rare, common) = (self.compare(cc, left, right), self.simple_condition());
                let rare = self.convert(rare, self.type_of(common));
                let both = self.b.ins().band(rare, common);
                self.b.ins().trapnz(both, TrapCode::unwrap_user(4));
                return;
            }
            6 => {
                let (left, right) = (self.integer(ty), self.invariant(ty));
                self.b
                    .ins()
                    .uadd_overflow_trap(left, right, TrapCode::INTEGER_OVERFLOW)
            }
            kind => {
                let (_, left, right) = self.rare_comparison();
                let divisor = self.b.ins().isub(left, right);
                let (dividend, divisor) = (self.integer(ty), self.convert(divisor, ty));
                match kind {
                    7 => self.b.ins().udiv(dividend, divisor),
                    8 => self.b.ins().sdiv(dividend, divisor),
                    _ => self.b.ins().urem(dividend, divisor),
                }
            }
        };
        self.absorb(result);
    }
}
