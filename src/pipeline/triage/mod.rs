//! Decides, at little cost, which parts of a function deserve the passes.
//!
//! Code that has been through an optimising compiler has no redundant accesses left, and its loops
//! are already rotated and unrolled. Running every pass on it would cost as much as compiling it. So
//! one sweep over the whole function looks for what the passes need. If it finds nothing, only the
//! loops that have work of their own are kept.

mod accesses;
mod loops;
mod names;
mod signs;

use crate::context::Context;
use crate::ir;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, Function, Value};

/// A longer chain of value aliases is resolved before anything else.
const MAX_ALIAS_CHAIN: usize = 64;

/// Among this many values, no chain is long enough to matter.
const FEW_VALUES: usize = 2048;

/// Marks the blocks that passes may skip, and returns whether any others are left.
pub(super) fn assess(cx: &mut Context) -> bool {
    if has_long_alias_chain(cx.func()) {
        cx.resolve_aliases();
    }
    signs::find(cx) || may_have_cycle(cx) && loops::select(cx)
}

/// Whether the function is taken to have been optimised before, as Wasm has. A front end that marks
/// alias regions is also one whose plain repeats Cranelift removes by itself.
fn is_tuned(cx: &Context) -> bool {
    cx.func().dfg.alias_regions.len() > 0
}

/// Resolving all aliases costs more than the rest of triage, so it is done only where following
/// them one by one might cost more still.
fn has_long_alias_chain(func: &Function) -> bool {
    let next = |&value: &Value| {
        // A gap in the numbering is an alias of no value.
        let original = func.dfg.value_alias_dest_for_serialization(value);
        original.filter(|original| original.index() < func.dfg.num_values())
    };
    let mut values = (0..func.dfg.num_values()).map(Value::new);
    values.len() > FEW_VALUES
        && values.any(|value| {
            core::iter::successors(Some(value), next)
                .nth(MAX_ALIAS_CHAIN)
                .is_some()
        })
}

pub(super) fn may_have_cycle(cx: &Context) -> bool {
    let mut passed = EntitySet::with_capacity(cx.func().dfg.num_blocks());
    cx.func().layout.blocks().any(|block| {
        passed.insert(block);
        cx.graph()
            .succs(block)
            .iter()
            .any(|&succ| passed.contains(succ))
    })
}

/// Tells a reader of the remarks why no pass will speak of the accesses in the loop block `block`.
fn explain_skip(cx: &mut Context, block: Block) {
    if cx.log.remarks.is_none() {
        return;
    }
    cx.log.pass = "triage";
    let accesses: Vec<_> = ir::insts_of(cx.func(), &[block])
        .filter_map(|inst| cx.access(inst))
        .collect();
    for access in accesses {
        let transform = match access.is_store {
            true => Transform::HoistStore,
            false => Transform::HoistLoad,
        };
        cx.decline(transform, None, Some(access.inst), Reason::Skipped);
    }
}
