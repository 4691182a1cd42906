//! Marks the blocks that can only lead to cold code, or only be reached from it.
//!
//! ```text
//! block1:                                   block1 cold:
//!     call format(v0)                           call format(v0)
//!     jump block2                   =>          jump block2
//! block2: call panic(); trap                block2: call panic(); trap
//! ```
//!
//! Cranelift puts cold blocks last, but takes only those that are marked or end in a trap for cold.
//! The cost model and the inliner go by the mark too. A loop is never marked for what precedes or
//! follows it, since a program may do all its work there. The pass is two sweeps over the edges.

use crate::context::Context;
use crate::remark::Transform;
use cranelift_codegen::ir::Block;

pub(crate) fn run(cx: &mut Context) {
    if !cx.func().layout.blocks().any(|block| cx.is_cold(block)) {
        return;
    }
    let order = cx.graph().rpo();
    for &block in &order[1..] {
        if cx.graph().preds(block).all(|edge| cx.is_cold(edge.from)) {
            mark(cx, block);
        }
    }
    for &block in order[1..].iter().rev() {
        let succs = cx.graph().succs(block);
        if !succs.is_empty() && succs.iter().all(|&succ| cx.is_cold(succ)) {
            mark(cx, block);
        }
    }
}

fn mark(cx: &mut Context, block: Block) {
    if !cx.is_cold(block) && cx.attempt(Transform::MarkCold, None, None) {
        cx.set_cold(block);
        cx.edits += 1;
    }
}
