//! Where the quick level spends its time.
//!
//! Any pass that sweeps every function costs a good part of what Cranelift does. So this level takes
//! only the small functions that have loops, and gives the loop passes only those that make no calls,
//! since it inlines none and little moves across one.

use super::triage;
use crate::context::Context;
use crate::ir;

const MAX_INSTS: usize = 400;

/// Whether the function gets the first stage.
pub(super) fn takes(cx: &Context) -> bool {
    cx.func().dfg.num_insts() <= MAX_INSTS && triage::may_have_cycle(cx)
}

/// Whether it gets the others too.
pub(super) fn completes(cx: &Context) -> bool {
    let func = cx.func();
    let warm = func.layout.blocks().filter(|&block| !cx.is_cold(block));
    let mut insts = warm.flat_map(|block| func.layout.block_insts(block));
    !insts.any(|inst| ir::opcode(func, inst).is_call())
}
