//! Keeps passes from making the condition of a Spectre guard a constant, which Cranelift would fold.

use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::ir::{self, Effects, Linear};
use alloc::vec::Vec;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Function, Inst, Value, ValueDef};

pub(super) fn find_guards(func: &Function) -> Vec<Inst> {
    let insts = (0..func.dfg.num_insts()).map(Inst::new);
    let guards = insts.filter(|&inst| ir::is_spectre_guard(func, inst));
    (guards.filter(|&inst| func.layout.inst_block(inst).is_some())).collect()
}

/// Whether the condition of some guard rests on a join, or on memory, to which one path brings a
/// constant. Removing the other paths, or giving this one a copy of its own, would leave only that.
pub(super) fn tests_a_flag(cx: &mut Context) -> bool {
    let conditions = cx.guards.iter().map(|&it| ir::arguments(cx.func(), it)[0]);
    let mut work: Vec<_> = conditions.collect();
    let (mut seen, mut stored) = (FxHashSet::default(), None);
    while let Some(value) = work.pop() {
        let func = cx.func();
        if !seen.insert(value) || ir::defining_block(func, value).is_none() {
            continue;
        }
        let (inputs, join) = match func.dfg.value_def(value) {
            ValueDef::Param(join, position) => {
                let edges = cx.graph().preds(join);
                (
                    edges.filter_map(|edge| edge.arg(func, position)).collect(),
                    Some(join),
                )
            }
            ValueDef::Result(inst, _)
                if let Some(load) = cx.access(inst).filter(|it| !it.is_constant()) =>
            {
                let stored = stored.get_or_insert_with(|| stored_values(cx));
                (stored.remove(&cx.address(&load)).unwrap_or_default(), None)
            }
            definition => {
                let pure = definition
                    .inst()
                    .filter(|&inst| Effects::is_pure(func, inst));
                work.extend(pure.into_iter().flat_map(|inst| ir::arguments(func, inst)));
                continue;
            }
        };
        let constants = inputs
            .iter()
            .filter(|&&input| is_constant(cx, input))
            .count();
        // The constant that a counter starts from is the index itself, and owes nothing to a branch.
        let is_start = constants == 1
            && join.is_some_and(|join| cx.structure().loop_headed_by(join).is_some());
        if constants > 0 && !is_start {
            return true;
        }
        work.extend(inputs);
    }
    false
}

fn is_constant(cx: &mut Context, value: Value) -> bool {
    let base = cx.number(value).base;
    cx.tables.aliases.numbering.leaves(base).is_empty()
}

fn stored_values(cx: &mut Context) -> FxHashMap<Linear, Vec<Value>> {
    let order = cx.graph().rpo();
    let accesses = ir::insts_of(cx.func(), &order).filter_map(|inst| cx.access(inst));
    let mut stored = FxHashMap::<Linear, Vec<Value>>::default();
    for store in accesses
        .filter(|access| access.is_store)
        .collect::<Vec<_>>()
    {
        stored
            .entry(cx.address(&store))
            .or_default()
            .push(store.value);
    }
    stored
}
