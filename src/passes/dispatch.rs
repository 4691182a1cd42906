//! Copies an interpreter's dispatch into its arms, so that each jumps straight to the next.
//!
//! ```text
//! dispatch(pc): op = load pc                add: ...
//!     br_table op, [add, sub]       =>           op = load pc
//! add: ...; jump dispatch(pc + 1)                br_table op, [add, sub]
//! ```
//!
//! That saves a taken jump for each instruction that is interpreted, and gives each arm's indirect
//! jump a history of its own. Each path runs what it ran before. The loop becomes irreducible, so
//! this comes after the loop passes.
//!
//! Cranelift gives every entry of every copy a block for its moves, so the cost is the product of
//! arms and entries. Only small tables are worth that.

use crate::cfg::{Edge, Structure};
use crate::context::Context;
use crate::ir;
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{Block, Opcode};

/// The most instructions in a dispatch, and the most table entries in all its copies.
const MAX_SIZE: usize = 12;
const MAX_ENTRIES: usize = 600;

/// With fewer arms than this, it is a `switch` in a loop rather than an interpreter.
const MIN_ARMS: usize = 4;

pub(crate) fn run(cx: &mut Context) {
    if cx.func().dfg.jump_tables.is_empty() {
        return;
    }
    let structure = cx.structure();
    let mut copies = Vec::new();
    for header in structure.loops().map(|lp| structure.header(lp)) {
        let Some(arms) = arms(cx, &structure, header) else {
            continue;
        };
        let branch = ir::terminator(cx.func(), header);
        if arms.len() * cx.graph().succs(header).len() > MAX_ENTRIES
            || !cx.can_copy(&[header], arms.len())
        {
            cx.decline(
                Transform::CopyDispatch,
                Some(header),
                Some(branch),
                Reason::Budget,
            );
        } else if cx.attempt(Transform::CopyDispatch, Some(header), Some(branch)) {
            for arm in arms {
                let copy = cx.copy_blocks(&[header]);
                cx.redirect(arm, copy.block(header));
                copies.push(copy);
            }
        }
    }
    cx.reconcile_everywhere(&copies);
}

/// The jumps back to `header`, if it does little but load a selector and branch on it.
fn arms(cx: &Context, structure: &Structure, header: Block) -> Option<Vec<Edge>> {
    let (func, lp) = (cx.func(), structure.loop_headed_by(header)?);
    let insts = || func.layout.block_insts(header);
    if ir::opcode(func, ir::terminator(func, header)) != Opcode::BrTable
        || cx.skips(header)
        || cx.graph().succs(header).contains(&header)
        || insts().nth(MAX_SIZE).is_some()
        || insts().any(|inst| ir::opcode(func, inst).is_call())
        || !insts().any(|inst| cx.access(inst).is_some())
    {
        return None;
    }
    let is_arm = |it: &Edge| {
        structure.contains(lp, it.from) && cx.ends_in_jump(it.from) && !cx.is_cold(it.from)
    };
    Some(cx.graph().preds(header).filter(is_arm).collect())
        .filter(|arms: &Vec<_>| arms.len() >= MIN_ARMS)
}
