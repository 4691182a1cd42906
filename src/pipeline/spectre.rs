//! Keeps passes from making the condition of a Spectre guard a constant, which Cranelift would fold.

use crate::context::Context;
use crate::ir::{self, Effects};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Function, Inst, ValueDef};
use rustc_hash::FxHashSet;

pub(super) fn find_guards(func: &Function) -> Vec<Inst> {
    let insts = (0..func.dfg.num_insts()).map(Inst::new);
    let guards = insts.filter(|&inst| ir::is_spectre_guard(func, inst));
    (guards.filter(|&inst| func.layout.inst_block(inst).is_some())).collect()
}

/// Whether the condition of some guard rests on a join to which one path brings a constant. Removing
/// the other paths, or giving this one a copy of its own, would leave only that constant.
pub(super) fn tests_a_flag(cx: &mut Context) -> bool {
    let func = cx.func();
    let conditions = cx.guards.iter().map(|&guard| func.dfg.inst_args(guard)[0]);
    let mut work: Vec<_> = conditions.map(|it| func.dfg.resolve_aliases(it)).collect();
    let (mut seen, mut joins) = (FxHashSet::default(), Vec::new());
    while let Some(value) = work.pop() {
        match func.dfg.value_def(value) {
            _ if !seen.insert(value) => {}
            ValueDef::Param(join, position) if func.layout.is_block_inserted(join) => {
                for input in cx
                    .graph()
                    .preds(join)
                    .filter_map(|edge| edge.arg(func, position))
                {
                    joins.extend(ir::is_constant(func, input).then_some(join));
                    work.push(input);
                }
            }
            ValueDef::Result(inst, _) if Effects::is_pure(func, inst) => {
                work.extend(ir::arguments(func, inst))
            }
            _ => {}
        }
    }
    // The constant that a counter starts from is the index itself, and owes nothing to a branch.
    (joins.into_iter()).any(|join| cx.structure().loop_headed_by(join).is_none())
}
