//! Plain counted loops, whose few parts interact in ways that a crowded loop would hide.

use super::builder::Builder;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Type, Value};

impl Builder<'_, '_> {
    /// Sets one cell, and then sums in it and in another, which may be shared where it is not.
    pub fn tallies(&mut self) {
        let [mut first, mut second] = [self.draw_place(), self.draw_place()];
        (first.index, second.index) = (None, None);
        let start = self.invariant(I64);
        self.store(&first, start);
        let (zero, count) = (self.constant(I64, 0, 0), self.constant(I64, 33, 40));
        self.race(I64, [zero, count], [1, 0], IntCC::UnsignedLessThan, |it| {
            for place in [first, second] {
                let old = it.load(&place);
                let old = it.convert(old, I64);
                let new = it.b.ins().iadd_imm_s(old, 1);
                it.store(&place, new);
            }
        });
    }

    /// Two bytes that step by so much that they may wrap before they meet.
    pub fn narrow_counters(&mut self) {
        let starts = [self.invariant(I8), self.invariant(I8)];
        // With an odd difference, they are equal sooner or later.
        let steps = [1, 0].map(|odd| 2 * self.dice.range(-64, 63) + odd);
        let cc = self.dice.pick(&[
            IntCC::UnsignedLessThan,
            IntCC::UnsignedGreaterThan,
            IntCC::SignedLessThan,
            IntCC::SignedGreaterThan,
        ]);
        let last = self.race(I8, starts, steps, cc, |_| ());
        self.absorb(last);
    }

    /// Runs `body` while `cc` holds between two counters, and returns the last value of the first.
    fn race(
        &mut self,
        ty: Type,
        starts: [Value; 2],
        steps: [i64; 2],
        cc: IntCC,
        body: impl FnOnce(&mut Self),
    ) -> Value {
        let counters = starts.map(|start| {
            let counter = self.b.declare_var(ty);
            self.b.def_var(counter, start);
            counter
        });
        let (top, after) = (self.b.create_block(), self.b.create_block());
        self.b.ins().jump(top, &[]);
        self.b.switch_to_block(top);
        body(self);
        let [lhs, rhs] = [0, 1].map(|side| {
            let old = self.b.use_var(counters[side]);
            let new = self.b.ins().iadd_imm_s(old, steps[side]);
            self.b.def_var(counters[side], new);
            new
        });
        self.branch((cc, lhs, rhs), top, after);
        self.b.seal_block(top);
        self.enter(after);
        lhs
    }
}
