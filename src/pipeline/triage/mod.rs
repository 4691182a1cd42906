//! Decides, at little cost, which parts of a function deserve the passes.
//!
//! Code that has been through an optimising compiler has no redundant accesses left, and its loops
//! are already rotated and unrolled. Sweeping it again would cost as much as compiling it. So triage
//! looks for signs of work, and the larger the function, the plainer they must be.

mod census;
mod loops;
mod repeats;

use crate::context::Context;
use crate::ir;
use crate::remark::{Reason, Transform};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, Function, Value};

/// A function of up to this many instructions is searched in full, and all its loops are kept.
const SMALL: usize = 96;

/// A longer chain of value aliases is resolved before anything else.
const MAX_ALIAS_CHAIN: usize = 64;

/// Among this many values, no chain is long enough to matter.
const FEW_VALUES: usize = 2048;

/// Marks the blocks that passes may skip, and returns whether any others are left.
pub(super) fn assess(cx: &mut Context) -> bool {
    if !cx.func().sized_stack_slots.is_empty() || *cx.promises() != Default::default() {
        return true;
    }
    if has_long_alias_chain(cx.func()) {
        cx.resolve_aliases();
    }
    if cx.func().dfg.num_insts() <= SMALL {
        return may_have_cycle(cx) || repeats::may_exist(cx);
    }
    repeats::are_common(cx) || may_have_cycle(cx) && loops::select(cx)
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
            std::iter::successors(Some(value), next)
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
