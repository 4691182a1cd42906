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

use crate::cfg::{Edge, Loop, Structure};
use crate::context::Context;
use crate::ir;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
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
    for lp in structure.loops() {
        let header = structure.header(lp);
        if !is_dispatch(cx, header) {
            continue;
        }
        let latches = arms(cx, &structure, lp, header);
        let is_empty = |block| ir::first_inst(cx.func(), block) == ir::terminator(cx.func(), block);
        let shared = match latches[..] {
            [latch] if is_empty(latch.from) => Some(latch.from),
            _ => None,
        };
        let arms = shared.map_or(latches, |latch| arms(cx, &structure, lp, latch));
        if arms.len() < MIN_ARMS {
            continue;
        }
        let branch = Some(ir::terminator(cx.func(), header));
        let entries = arms.len() * cx.graph().succs(header).len();
        if entries > MAX_ENTRIES || !cx.can_copy(&[header], arms.len()) {
            cx.decline(
                Transform::CopyDispatch,
                Some(header),
                branch,
                Reason::Budget,
            );
        } else if cx.attempt(Transform::CopyDispatch, Some(header), branch) {
            shared.into_iter().for_each(|latch| cx.bypass(latch));
            for arm in arms {
                let copy = cx.copy_blocks(&[header]);
                cx.redirect(arm, copy.block(header));
                copies.push(copy);
            }
        }
    }
    cx.reconcile_everywhere(&copies);
}

/// Whether `header` does little but load a selector and branch on it.
fn is_dispatch(cx: &Context, header: Block) -> bool {
    let func = cx.func();
    let insts = || func.layout.block_insts(header);
    ir::opcode(func, ir::terminator(func, header)) == Opcode::BrTable
        && !cx.skips(header)
        && !cx.graph().succs(header).contains(&header)
        && insts().nth(MAX_SIZE).is_none()
        && !insts().any(|inst| ir::opcode(func, inst).is_call())
        && insts().any(|inst| cx.access(inst).is_some())
}

/// The hot jumps to `block` from within `lp`.
fn arms(cx: &Context, structure: &Structure, lp: Loop, block: Block) -> Vec<Edge> {
    let is_arm = |&Edge { from, .. }: &Edge| {
        structure.contains(lp, from) && cx.ends_in_jump(from) && !cx.is_cold(from)
    };
    cx.graph().preds(block).filter(is_arm).collect()
}
