//! Jump threading: sends a path past the branches whose outcome it has already decided.
//!
//! ```text
//! some: jump join(1, v1)                    some: jump body(v1)
//! none: jump join(0, v2)            =>      none: jump exit
//! join(v3, v4): brif v3, body, exit
//! ```
//!
//! This is what is left of an `Option`, or of a short-circuit condition, once its slot is in
//! registers. The edges that take one path share a copy of its small blocks, so each runs what it ran
//! before. A path goes through a loop's header only if it also leaves that loop, since otherwise the
//! loop would become irreducible.
//!
//! A round plans all its paths, copies them, and restores SSA form in one scan of the function.

mod path;

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir;
use crate::remark::Transform;
use alloc::vec::Vec;
use path::{Path, Planner};

/// Threading one branch can decide the next, but a path already follows most such chains.
const MAX_ROUNDS: usize = 4;

/// The most copies that one round makes of one block.
const MAX_PATHS_PER_BLOCK: usize = 32;

pub(crate) fn run(cx: &mut Context) {
    let edits = cx.edits;
    for round in 0..MAX_ROUNDS {
        // The edges that only ranges decide are there from the start.
        let threads = plan(cx, round == 0 && cx.seen_transforms.is_none());
        if !apply(cx, threads) {
            break;
        }
        cx.delete_dead_blocks();
        cx.remove_redundant_params();
    }
    // A copy that only computed its branch's condition is then empty.
    if cx.edits != edits {
        cx.remove_dead_code();
    }
}

/// The paths to copy, each with the edges that take it, later blocks first.
fn plan(cx: &mut Context, uses_ranges: bool) -> Vec<(Path, Vec<Edge>)> {
    let order = cx.graph().rpo();
    let mut planner = Planner::new(cx, &order, uses_ranges);
    let mut threads: Vec<(Path, Vec<Edge>)> = Vec::new();
    for &block in &order {
        if cx.skips(block) || !planner.is_worth_trying(cx, block) {
            continue;
        }
        let first = threads.len();
        for index in 0..cx.graph().all_preds(block).len() {
            let edge = cx.graph().all_preds(block)[index];
            let Some(path) = planner.follow(cx, edge) else {
                continue;
            };
            match threads[first..].iter().position(|it| it.0 == path) {
                Some(known) => threads[first + known].1.push(edge),
                None if threads.len() - first < MAX_PATHS_PER_BLOCK => {
                    threads.push((path, vec![edge]))
                }
                None => {}
            }
        }
    }
    // So an edge out of a block is redirected before that block is copied.
    threads.reverse();
    threads
}

fn apply(cx: &mut Context, threads: Vec<(Path, Vec<Edge>)>) -> bool {
    let mut copies = Vec::new();
    for (mut path, mut edges) in threads {
        path.trim_to_intact(cx);
        let (Some(&first), Some(&last)) = (path.blocks.first(), path.blocks.last()) else {
            continue;
        };
        edges.retain(|edge| edge.target(cx.func()) == first && cx.graph().is_reachable(edge.from));
        let branch = ir::terminator(cx.func(), last);
        if edges.is_empty()
            || !cx.has_room(cx.size_of(&path.blocks))
            || !cx.attempt(Transform::ThreadJump, None, Some(branch))
        {
            continue;
        }
        let copy = cx.copy_blocks(&path.blocks);
        for &edge in &path.exits {
            if cx.graph().succs(edge.from).len() > 1 {
                cx.fold_branch(copy.edge(edge));
            }
        }
        for edge in edges {
            cx.redirect(edge, copy.block(first));
        }
        copies.push(copy);
    }
    cx.reconcile_everywhere(&copies);
    !copies.is_empty()
}
