//! Puts loops into the shapes that the other passes and the back end do best with.
//!
//! Rotation copies the test at the top of a loop into the preheader, so that the original becomes
//! the test at the bottom:
//!
//! ```text
//! header(i): brif i < n, body, exit           guard:      brif 0 < n, body(0), exit
//! body:      ...; jump header(i + 1)    =>    body(i):    ...; brif i + 1 < n, body(i + 1), exit
//! ```
//!
//! An iteration then takes one branch instead of two, and the body is certain to run once the loop is
//! entered, which is what hoisting needs. Every instruction runs as often as before, in the same order.

use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Effect, Effects};
use crate::loops::{Body, Invariance, ScalarEvolution};
use crate::remark::{Reason, Transform};
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::Inst;

/// The most instructions that rotation copies.
const MAX_HEADER_SIZE: usize = 32;

/// Gives each loop a preheader, one latch, and exits that only it leads to.
pub(crate) fn canonicalize(cx: &mut Context) {
    for entry in cx.loops() {
        let Some(body) = cx.body(entry) else { continue };
        let mut exits: Vec<_> = body
            .exits
            .iter()
            .map(|&edge| (edge.target(cx.func()), edge))
            .collect();
        exits.sort_unstable();
        for group in exits.chunk_by(|a, b| a.0 == b.0) {
            if cx.graph().all_preds(group[0].0).len() > group.len() {
                let edges: Vec<Edge> = group.iter().map(|exit| exit.1).collect();
                cx.route_through_new_block(&edges);
            }
        }
    }
}

/// Rotates each loop that tests at the top.
pub(crate) fn rotate(cx: &mut Context) {
    let mut copies = Vec::new();
    for entry in cx.loops() {
        let Some(body) = cx
            .body(entry)
            .filter(|body| tests_at_top(cx, body))
            .map(Rc::new)
        else {
            continue;
        };
        let header = [body.header];
        let size = ir::insts_of(cx.func(), &header).count();
        let calls =
            ir::insts_of(cx.func(), &header).any(|inst| matches!(cx.effect(inst), Effect::Call(_)));
        let params = cx.func().dfg.num_block_params(body.header);
        if size > MAX_HEADER_SIZE || calls || is_ruled_by_call(cx, &body) {
            cx.decline(
                Transform::RotateLoop,
                Some(body.header),
                None,
                Reason::Unprofitable,
            );
        } else if !cx.has_room((size + params) * (1 + body.exits.len())) {
            // Each value of the header may have to be passed along each exit.
            cx.decline(
                Transform::RotateLoop,
                Some(body.header),
                None,
                Reason::Budget,
            );
        } else if cx.attempt(Transform::RotateLoop, Some(body.header), None) {
            cx.hoist_pure(&body, &header);
            recompute_counters(cx, &body);
            let guard = cx.copy_blocks(&header);
            cx.redirect(body.entry_edge(), guard.block(body.header));
            let mut succs = cx.graph().succs(body.header).iter();
            let new_header = *succs
                .find(|&&succ| body.contains(succ))
                .expect("the header stays in the loop");
            cx.inherit_block(body.header, new_header);
            copies.push(guard);
        }
    }
    cx.reconcile_everywhere(&copies);
}

/// Has the rest of the loop compute for itself what the header derives from counters. Passing such
/// values on would take more registers, and hide how they evolve.
fn recompute_counters(cx: &mut Context, body: &Rc<Body>) {
    let is_of_header = |cx: &Context, value, _| {
        let inst =
            ir::defining_inst(cx.func(), value).filter(|&it| Effects::is_pure(cx.func(), it));
        inst.is_some_and(|inst| ir::block_of(cx.func(), inst) == body.header)
    };
    let mut uses = cx.find_uses(body.blocks[1..].iter().copied(), is_of_header);
    if uses.is_empty() || cx.graph().sole_pred(body.blocks[1]).is_none() {
        return;
    }
    let evolution = ScalarEvolution::new(body.clone(), Rc::new(Invariance::of(cx.func(), body)));
    let (first, mut copies) = (
        ir::first_inst(cx.func(), body.blocks[1]),
        FxHashMap::default(),
    );
    let mut insts: Vec<_> = cx.func().layout.block_insts(body.header).collect();
    insts.retain(|&inst| evolution.is_counting(cx, inst));
    for inst in insts {
        let copy = cx.insert_copy(inst, first, |value| *copies.get(&value).unwrap_or(&value));
        copies.insert(
            cx.func().dfg.first_result(inst),
            cx.func().dfg.first_result(copy),
        );
    }
    uses.retain(|(_, value)| copies.contains_key(value));
    cx.rewrite_uses(&uses, |_, value, _| copies[&value]);
}

/// Whether every iteration makes a call that leaves nothing to hoist, and there is no check to remove.
/// Rotation then saves nothing: moves around the call land on the back edge, and need a jump again.
fn is_ruled_by_call(cx: &mut Context, body: &Body) -> bool {
    let writes = |&inst: &Inst| matches!(cx.effect(inst), call @ Effect::Call(_) if call.writes());
    let mut calls = body.insts(cx.func()).filter(writes);
    let Some(call) = calls.find(|&call| body.always_runs(cx.func(), call)) else {
        return false;
    };
    drop(calls);
    let func = cx.func();
    let traps = |exit: &Edge| ir::ends_in_trap(func, exit.target(func));
    let insts: Vec<_> = body.insts(func).collect();
    !body.exits.iter().any(traps)
        && insts.into_iter().all(|inst| match cx.effect(inst) {
            Effect::Check => false,
            Effect::Call(_) => cx.effect(inst).writes(),
            Effect::Load(access) | Effect::Store(access) if !access.is_constant() => {
                let location = cx.location(&access);
                cx.may_write(call, &location)
            }
            _ => true,
        })
}

fn tests_at_top(cx: &Context, body: &Body) -> bool {
    let leaves = |block| {
        (body.exit_of(cx, block).filter(|_| !cx.ends_strip(block)))
            .is_some_and(|(exit, _)| !ir::ends_in_trap(cx.func(), exit.target(cx.func())))
    };
    // A latch may only carry the back edge of a test at the bottom, or count a strip.
    let (latch, mut insts) = (body.latch(), cx.func().layout.block_insts(body.latch()));
    let is_bare = insts.nth(1).is_none() || cx.ends_strip(latch);
    let tests_at_bottom = leaves(latch)
        || is_bare
            && (cx.graph().sole_pred(latch)).is_some_and(|it| body.exit_of(cx, it.from).is_some());
    leaves(body.header) && !tests_at_bottom && !cx.tables.block_marks[body.header].fallback
}
