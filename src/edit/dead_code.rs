//! Removing what nothing needs.

use crate::context::Context;
use crate::ir::{self, Effects};
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value, ValueDef};
use smallvec::SmallVec;

impl Context<'_> {
    /// Removes unreachable blocks, and the instructions and block parameters on which no effect
    /// depends. Cranelift would keep an unused `notrap` load, and all that feeds it.
    pub fn remove_dead_code(&mut self) {
        self.delete_dead_blocks();
        let mut removable = Vec::new();
        let live = self.live_values(&mut removable);
        for inst in removable {
            if !self
                .func
                .dfg
                .inst_results(inst)
                .iter()
                .any(|&value| live.contains(value))
            {
                self.remove_inst(inst);
            } else if let &[_, flag] = self.func.dfg.inst_results(inst)
                && !live.contains(flag)
            {
                self.drop_overflow_flag(inst);
            }
        }
        let mut next = self.func.layout.entry_block();
        while let Some(block) = next.and_then(|block| self.func.layout.next_block(block)) {
            next = Some(block);
            let params = self.func.dfg.block_params(block);
            if params.iter().any(|&param| !live.contains(param)) {
                let params = SmallVec::<[Value; 8]>::from_slice(params);
                self.replace_params(block, |position| {
                    (!live.contains(params[position])).then_some(None)
                });
            }
        }
    }

    /// Cranelift neither merges nor rewrites an instruction with two results.
    fn drop_overflow_flag(&mut self, inst: Inst) {
        if let InstructionData::Binary { opcode, args } = self.func.dfg.insts[inst]
            && let Some(opcode) = ir::wrapping_twin(opcode)
        {
            let sum = self.func.dfg.first_result(inst);
            self.rewrite_inst(inst, InstructionData::Binary { opcode, args });
            self.func.dfg.clear_results(inst);
            let ty = self.func.dfg.value_type(sum);
            (self.func.dfg).make_inst_results_reusing(inst, ty, core::iter::once(Some(sum)));
        }
    }

    fn live_values(&self, removable: &mut Vec<Inst>) -> EntitySet<Value> {
        let (func, dfg) = (&*self.func, &self.func.dfg);
        let mut live = EntitySet::with_capacity(dfg.num_values());
        let mut work = Vec::new();
        let mut need = |work: &mut Vec<Value>, value: Value| {
            let value = dfg.resolve_aliases(value);
            if live.insert(value) {
                work.push(value);
            }
        };
        for inst in func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block))
        {
            // Until polls have been found, any load may be one, and any call may be the sign of one.
            let is_optional =
                || self.valid.polls && self.effect(inst).is_removable() && !self.is_poll(inst);
            if Effects::is_pure(func, inst) || is_optional() {
                removable.push(inst);
            } else if matches!(
                ir::opcode(func, inst),
                Opcode::TryCall | Opcode::TryCallIndirect
            ) {
                // What the call passes on an edge must keep its parameter.
                dfg.inst_values(inst)
                    .for_each(|value| need(&mut work, value));
                for &succ in self.graph().succs(ir::block_of(func, inst)) {
                    dfg.block_params(succ)
                        .iter()
                        .for_each(|&param| need(&mut work, param));
                }
            } else {
                dfg.inst_args(inst)
                    .iter()
                    .for_each(|&arg| need(&mut work, arg));
            }
        }
        while let Some(value) = work.pop() {
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => dfg
                    .inst_args(inst)
                    .iter()
                    .for_each(|&arg| need(&mut work, arg)),
                ValueDef::Param(block, position) => {
                    let args = self.graph().incoming(func, block, position);
                    args.for_each(|arg| need(&mut work, arg));
                }
                ValueDef::Union(..) => unreachable!("only the e-graph makes unions"),
            }
        }
        live
    }
}
