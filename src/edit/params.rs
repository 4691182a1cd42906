//! Removing block parameters that always take the same value.

use crate::cfg::{Graph, PhiGraph, PhiSolver};
use crate::context::Context;
use crate::ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

impl Context<'_> {
    /// Replaces each block parameter that only ever takes one value, through any cycle, by that value.
    pub fn remove_redundant_params(&mut self) {
        self.remove_redundant_params_of(&self.graph().rpo());
    }

    /// As [`Self::remove_redundant_params`], given the reachable blocks in reverse postorder.
    pub(crate) fn remove_redundant_params_of(&mut self, order: &[Block]) {
        let (func, graph) = (self.func(), self.graph());
        let mut params = Params {
            func,
            graph,
            needed: EntitySet::new(),
            replaced: FxHashMap::default(),
        };
        // What a caller or a `try_call` passes is no value of ours.
        let try_calls = order
            .iter()
            .filter(|&&block| ir::opcode(func, ir::terminator(func, block)).is_call());
        let landings = try_calls
            .flat_map(|&block| graph.succs(block))
            .chain(order.first());
        params.needed.extend(
            landings
                .flat_map(|&block| func.dfg.block_params(block))
                .copied(),
        );
        let mut solver = PhiSolver::default();
        for &param in order.iter().flat_map(|&block| func.dfg.block_params(block)) {
            if params.is_source(param) || params.replaced.contains_key(&param) {
                continue;
            }
            match solver.redundancy(&params, param) {
                Some((value, redundant)) => params
                    .replaced
                    .extend(redundant.iter().map(|&param| (param, value))),
                None => drop(params.needed.insert(param)),
            }
        }
        let replaced = params.replaced;
        if replaced.is_empty() {
            return;
        }
        for &block in order {
            let own = SmallVec::<[Value; 8]>::from_slice(self.func().dfg.block_params(block));
            self.replace_params(block, |position| {
                replaced.get(&own[position]).map(|&value| Some(value))
            });
        }
    }
}

/// Block parameters, with the replacements decided so far.
struct Params<'a> {
    func: &'a Function,
    graph: &'a Graph,
    needed: EntitySet<Value>,
    replaced: FxHashMap<Value, Value>,
}

impl Params<'_> {
    fn resolve(&self, mut value: Value) -> Value {
        while let Some(&next) = self.replaced.get(&value) {
            value = next;
        }
        value
    }
}

impl PhiGraph for Params<'_> {
    type Node = Value;

    fn is_source(&self, value: Value) -> bool {
        self.needed.contains(value) || ir::defining_inst(self.func, value).is_some()
    }

    fn inputs(&self, param: Value) -> impl Iterator<Item = Value> {
        let ValueDef::Param(block, position) = self.func.dfg.value_def(param) else {
            unreachable!("only parameters have inputs")
        };
        let args = self
            .graph
            .preds(block)
            .filter_map(move |edge| edge.arg(self.func, position));
        args.map(|arg| self.resolve(arg))
    }
}
