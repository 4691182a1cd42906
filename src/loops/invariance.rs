//! Which values are the same on every trip.

use super::Body;
use crate::context::Context;
use crate::ir::{self, Effects, ValueSet};
use cranelift_codegen::ir::{Function, Inst, Value};
use smallvec::SmallVec;

/// The values of a loop that are pure functions of values from outside it.
///
/// Cranelift places pure instructions itself, so they stay in the loop until something that is
/// being hoisted needs them.
#[derive(Default)]
pub struct Invariance {
    inside: ValueSet,
}

impl Invariance {
    /// Analyses `body`.
    pub fn of(func: &Function, body: &Body) -> Self {
        let mut invariance = Self::default();
        for inst in body.insts(func) {
            invariance.visit(func, body, inst);
        }
        invariance
    }

    /// Analyses one more instruction; they must come in reverse postorder. Returns whether it is movable.
    #[inline]
    pub fn visit(&mut self, func: &Function, body: &Body, inst: Inst) -> bool {
        let pure = Effects::is_movable(func, inst);
        if pure && self.has_invariant_operands(func, body, inst) {
            self.assume(func, inst);
        }
        pure
    }

    /// Counts the results of `inst` as invariant, as they will be after some transform.
    pub fn assume(&mut self, func: &Function, inst: Inst) {
        self.inside.insert_all(func.dfg.inst_results(inst));
    }

    /// Whether `value` is invariant.
    #[inline]
    pub fn contains(&self, func: &Function, body: &Body, value: Value) -> bool {
        self.inside.contains(value)
            || !body.defines(func, value)
            || func.dfg.value_is_alias(value)
                && self.inside.contains(func.dfg.resolve_aliases(value))
    }

    /// Whether the operands of `inst`, other than branch arguments, are invariant.
    #[inline]
    pub fn has_invariant_operands(&self, func: &Function, body: &Body, inst: Inst) -> bool {
        (func.dfg.inst_args(inst).iter()).all(|&arg| self.contains(func, body, arg))
    }
}

impl Context<'_> {
    /// Moves the pure instructions that compute the invariant `value` to the preheader.
    pub fn hoist_value(&mut self, body: &Body, value: Value) {
        let mut stack = SmallVec::<[Value; 8]>::from_slice(&[value]);
        while let Some(&value) = stack.last() {
            if !body.defines(self.func, value) {
                stack.pop();
                continue;
            }
            let inst = ir::defining_inst(self.func, value).expect("a parameter is not invariant");
            let mut args = self.func.dfg.inst_args(inst).iter();
            match args.find(|&&arg| body.defines(self.func, arg)) {
                Some(&arg) => stack.push(arg),
                None => self.move_to_end(inst, body.preheader),
            }
        }
    }

    /// Computes in the preheader what `value` will be on the first trip. It must be a pure function,
    /// of bounded size, of the header's parameters and of values from outside the loop.
    pub(crate) fn first_trip_value(&mut self, body: &Body, value: Value) -> Value {
        self.compute_on_edge(value, body.entry_edge(), &|block| body.contains(block))
    }

    /// Moves `inst`, whose operands are invariant, to the preheader.
    pub fn hoist(&mut self, body: &Body, inst: Inst) {
        for arg in ir::arguments(self.func, inst) {
            self.hoist_value(body, arg);
        }
        self.move_to_end(inst, body.preheader);
    }

    /// Moves the invariant pure instructions of `blocks` to the preheader. Copying them instead
    /// would hide their values behind block parameters.
    pub(crate) fn hoist_pure(&mut self, body: &Body, blocks: &[cranelift_codegen::ir::Block]) {
        let nothing = Invariance::default();
        for inst in ir::insts_of(self.func, blocks).collect::<Vec<_>>() {
            if Effects::is_movable(self.func, inst)
                && nothing.has_invariant_operands(self.func, body, inst)
            {
                self.move_to_end(inst, body.preheader);
            }
        }
    }
}
