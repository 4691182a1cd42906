//! Which values are the same in every iteration.

use super::Body;
use crate::context::Context;
use crate::ir::{self, Effects, ValueSet};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Inst, Value};
use smallvec::SmallVec;

/// The values that are pure functions of values from outside one loop.
///
/// Cranelift places pure instructions itself, so they stay in the loop until something that is
/// being hoisted needs them. A plan may [assume](Self::assume) more in a clone.
#[derive(Clone)]
pub(crate) struct Invariance {
    varying: ValueSet,
    /// How many values there were. Nothing is known about later ones.
    known: usize,
}

impl Invariance {
    pub(crate) fn of(func: &Function, body: &Body) -> Self {
        let mut this = Self {
            varying: ValueSet::default(),
            known: func.dfg.num_values(),
        };
        for &block in &body.blocks {
            this.varying.insert_all(func.dfg.block_params(block));
            for inst in func.layout.block_insts(block) {
                if !this.is_redundant(func, inst) {
                    this.varying.insert_all(func.dfg.inst_results(inst));
                }
            }
        }
        this
    }

    /// Passes assumptions on through `inst`; instructions must come in reverse postorder. Returns
    /// whether it is movable.
    #[inline]
    pub(crate) fn propagate(&mut self, func: &Function, inst: Inst) -> bool {
        let is_movable = Effects::is_movable(func, inst);
        if is_movable && self.has_invariant_operands(func, inst) {
            self.assume(func, inst);
        }
        is_movable
    }

    /// Counts the results of `inst` as invariant, as they will be after some transform.
    pub(crate) fn assume(&mut self, func: &Function, inst: Inst) {
        for &result in func.dfg.inst_results(inst) {
            self.varying.remove(result);
        }
    }

    pub(crate) fn assume_value(&mut self, value: Value) {
        self.varying.remove(value);
    }

    #[inline]
    pub(crate) fn contains(&self, func: &Function, value: Value) -> bool {
        let value = func.dfg.resolve_aliases(value);
        value.index() < self.known && !self.varying.contains(value)
    }

    /// Whether Cranelift computes `inst` ahead of the loop.
    #[inline]
    pub(crate) fn is_redundant(&self, func: &Function, inst: Inst) -> bool {
        Effects::is_movable(func, inst) && self.has_invariant_operands(func, inst)
    }

    /// Whether the operands of `inst`, other than branch arguments, are invariant.
    #[inline]
    pub(crate) fn has_invariant_operands(&self, func: &Function, inst: Inst) -> bool {
        (func.dfg.inst_args(inst).iter()).all(|&arg| self.contains(func, arg))
    }
}

impl Context<'_> {
    /// Moves the pure instructions that compute the invariant `value` to the preheader.
    pub(crate) fn hoist_value(&mut self, body: &Body, value: Value) {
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

    /// Moves `inst`, whose operands are invariant, to the preheader.
    pub(crate) fn hoist(&mut self, body: &Body, inst: Inst) {
        for arg in ir::arguments(self.func, inst) {
            self.hoist_value(body, arg);
        }
        self.move_to_end(inst, body.preheader);
    }

    /// Moves the invariant pure instructions of `blocks` to the preheader. Copying them instead
    /// would hide their values behind block parameters.
    pub(crate) fn hoist_pure(&mut self, body: &Body, blocks: &[Block]) {
        for &block in blocks {
            let mut next = self.func.layout.first_inst(block);
            while let Some(inst) = next {
                next = self.func.layout.next_inst(inst);
                let mut args = self.func.dfg.inst_args(inst).iter();
                if Effects::is_movable(self.func, inst)
                    && !args.any(|&arg| body.defines(self.func, arg))
                {
                    self.move_to_end(inst, body.preheader);
                }
            }
        }
    }
}
