//! Block parameters that repeat a value, or each other.

use super::Gvn;
use crate::cfg::Edge;
use crate::ir::{self, Effects};
use core::hash::BuildHasher;
use cranelift_codegen::ir::{Block, InstructionData, Opcode, Value};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

/// What an edge passes to a parameter, in terms that compare between parameters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Input {
    Constant(i64),
    Value(Value),
    /// The parameter itself, plus a constant.
    Step(i64),
}

impl Gvn<'_, '_> {
    pub(super) fn simplify_params(&mut self, block: Block) {
        let (func, graph) = (self.cx.func(), self.cx.graph());
        let params = SmallVec::<[Value; 8]>::from_slice(func.dfg.block_params(block));
        // What a `try_call` passes is no value of ours.
        let calls = |edge: Edge| ir::opcode(func, ir::terminator(func, edge.from)).is_call();
        if params.is_empty() || block == self.entry || graph.preds(block).any(calls) {
            return;
        }
        let mut fates = SmallVec::<[Option<Value>; 8]>::new();
        let mut hashes = SmallVec::<[(u64, usize); 8]>::new();
        for (position, &param) in params.iter().enumerate() {
            fates.push(self.sole_value(block, position, param));
            if fates[position].is_none() && params.len() > 1 {
                let hash = |hash, input| FxBuildHasher.hash_one((hash, input));
                let ty = FxBuildHasher.hash_one(self.cx.func().dfg.value_type(param));
                hashes.push((self.inputs(block, position).fold(ty, hash), position));
            }
        }
        // By induction, two that start equal and take the same steps stay equal.
        hashes.sort_unstable();
        for group in hashes.chunk_by(|a, b| a.0 == b.0) {
            let (first, dfg) = (group[0].1, &self.cx.func().dfg);
            for &(_, other) in &group[1..] {
                if dfg.value_type(params[first]) == dfg.value_type(params[other])
                    && self.inputs(block, first).eq(self.inputs(block, other))
                {
                    fates[other] = Some(params[first]);
                }
            }
        }
        if fates.iter().any(Option::is_some) && self.may_edit() {
            self.cx.replace_params(block, |at| fates[at].map(Some));
        }
    }

    fn inputs(&self, block: Block, position: usize) -> impl Iterator<Item = Input> {
        let func = self.cx.func();
        let param = func.dfg.block_params(block)[position];
        let inputs = self.cx.graph().incoming(func, block, position);
        inputs.map(move |value| match ir::binary(func, value) {
            _ if value == param => Input::Step(0),
            Some((Opcode::Iadd, [a, b]))
                if a == param
                    && let Some(step) = ir::constant(func, b) =>
            {
                Input::Step(step)
            }
            _ => ir::constant(func, value).map_or(Input::Value(value), Input::Constant),
        })
    }

    /// The value that `param` always has, which may have to be computed for it.
    fn sole_value(&mut self, block: Block, position: usize, param: Value) -> Option<Value> {
        let func = self.cx.func();
        let (ty, user) = (func.dfg.value_type(param), ir::first_inst(func, block));
        if let Some(&bits) = self.assumed.get(&param) {
            return self.may_edit().then(|| self.integer(user, ty, bits));
        }
        let inputs = || (self.inputs(block, position)).filter(|&it| it != Input::Step(0));
        let first = inputs().next()?;
        let is_uniform = inputs().all(|input| input == first);
        match first {
            Input::Constant(bits) if is_uniform => {
                self.may_edit().then(|| self.integer(user, ty, bits))
            }
            Input::Value(value) if is_uniform => Some(value),
            // Each arm computes the same thing, as when both step a counter.
            Input::Value(value) if self.structure.loop_headed_by(block).is_none() => {
                let form = self.arithmetic(value)?;
                let mut incoming = self.cx.graph().incoming(func, block, position);
                let is_common = incoming.all(|input| self.arithmetic(input) == Some(form));
                drop(incoming);
                (is_common && self.may_edit()).then(|| self.emit(user, form, ty))
            }
            _ => None,
        }
    }

    /// The form of the plain arithmetic that defines `value`.
    fn arithmetic(&self, value: Value) -> Option<InstructionData> {
        let func = self.cx.func();
        let inst = ir::defining_inst(func, value)?;
        let is_plain = matches!(
            func.dfg.insts[inst],
            InstructionData::Unary { .. } | InstructionData::Binary { .. }
        );
        (is_plain && Effects::is_pure(func, inst) && func.dfg.inst_results(inst).len() == 1)
            .then(|| self.form(inst))
    }
}
