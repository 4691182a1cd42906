//! Removing block parameters that always take the same value.

use crate::cfg::{Graph, PhiGraph, PhiWeb};
use crate::context::Context;
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Value, ValueDef};
use smallvec::SmallVec;

impl Context<'_> {
    /// Replaces each block parameter that only ever takes one value, through any cycle, by that value.
    pub fn remove_redundant_params(&mut self) {
        self.remove_redundant_params_of(&self.graph().rpo());
    }

    /// As [`Self::remove_redundant_params`], given the reachable blocks in reverse postorder.
    pub(crate) fn remove_redundant_params_of(&mut self, order: &[Block]) {
        let mut params = Params {
            func: self.func,
            graph: self.graph(),
            needed: EntitySet::new(),
            replaced: SecondaryMap::new(),
        };
        let mut doubtful = Vec::new();
        for &block in order {
            let own = self.func.dfg.block_params(block);
            if own.is_empty() {
                continue;
            }
            // What a caller or a `try_call` passes is no value of ours.
            let calls = |from| ir::opcode(self.func, ir::terminator(self.func, from)).is_call();
            if block == order[0] || self.graph().preds(block).any(|edge| calls(edge.from)) {
                params.needed.extend(own.iter().copied());
                continue;
            }
            doubtful.extend(own.iter().filter(|&&param| !params.decide_at_once(param)));
        }
        // Backwards, what comes round a loop has mostly been decided by now.
        doubtful.reverse();
        doubtful.retain(|&param| !params.decide_at_once(param));
        if !doubtful.is_empty() {
            let mut web = PhiWeb::default();
            web.solve(&params, &doubtful);
            for (equal, &param) in web.solution().zip(&doubtful) {
                if equal != param {
                    params.replaced[param] = equal.into();
                }
            }
        }
        let replaced = params.replaced;
        if replaced.is_empty() {
            return;
        }
        for &block in order {
            let own = self.func.dfg.block_params(block);
            if own.iter().any(|&param| replaced[param].is_some()) {
                let own = SmallVec::<[Value; 8]>::from_slice(own);
                self.replace_params(block, |position| replaced[own[position]].map(Some));
            }
        }
    }
}

/// Block parameters, with the replacements decided so far.
struct Params<'a> {
    func: &'a Function,
    graph: &'a Graph,
    needed: EntitySet<Value>,
    replaced: SecondaryMap<Value, PackedOption<Value>>,
}

impl Params<'_> {
    /// Decides `param` if its own inputs suffice, and says whether they did.
    fn decide_at_once(&mut self, param: Value) -> bool {
        let mut inputs = self.inputs(param).filter(|&input| input != param);
        let first = inputs.next();
        let second = inputs.find(|&input| Some(input) != first);
        drop(inputs);
        match (first, second) {
            // A replacement that is itself in doubt would start a chain.
            (Some(first), None) if self.is_source(first) => self.replaced[param] = first.into(),
            (Some(a), Some(b)) if self.is_source(a) && self.is_source(b) => {
                self.needed.insert(param);
            }
            _ => return false,
        }
        true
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
        let args = self.graph.incoming(self.func, block, position);
        args.map(|arg| self.replaced[arg].expand().unwrap_or(arg))
    }
}
