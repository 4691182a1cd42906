//! Replaces a loop of a few known iterations by that many copies.
//!
//! Its addresses become constants, so that slots can be split and the loop around it can keep cells
//! in registers. This peels, which is always exact, and drops the test whose outcomes it knows.

use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::{self, Gain};
use crate::ir::{self, Effect};
use crate::loops::Loop;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::Inst;

const MAX_ITERATIONS: u64 = 32;
/// The most that the copies of one loop may add, not counting what becomes constant in them.
const MAX_GROWTH: usize = 256;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let Some((exit, iterations, gain)) = plan(cx, lp) else {
        return;
    };
    let Some(mut body) = lp.begin_copy(cx, Transform::UnrollFully, None, &gain) else {
        return;
    };
    cx.has_unrolled_fully |= iterations > 1;
    let onward = Edge::new(exit.from, (exit.index == 0).into());
    for _ in 1..iterations {
        let copy = cx.peel(&mut body);
        cx.fold_branch(copy.edge(onward));
    }
    cx.fold_branch(exit);
}

/// The exit that the last iteration takes, and how many there are.
fn plan(cx: &mut Context, lp: &Loop) -> Option<(Edge, u64, Gain)> {
    let (body, evolution) = (lp.body(), lp.evolution(cx));
    let exits = lp.counted_exits(cx).iter();
    let counts = exits.filter_map(|it| Some((evolution.constant_iterations(cx, it)?, it.edge)));
    let (iterations, exit) = counts.min().filter(|&(count, _)| count <= MAX_ITERATIONS)?;
    let calls =
        |cx: &Context, &inst: &Inst| matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier);
    if iterations > 1 && lp.effects(cx).iter().any(|inst| calls(cx, inst)) || !body.is_acyclic(cx) {
        return None;
    }
    // The test goes, and so does all arithmetic on counters, into constants and offsets.
    let (mut saved, mut kept) = (
        cost::slots(cx.func(), ir::terminator(cx.func(), exit.from)),
        0,
    );
    let invariance = lp.invariance(cx);
    for inst in body.insts(cx.func()).collect::<Vec<_>>() {
        if invariance.is_redundant(cx.func(), inst) {
            continue;
        }
        match evolution.is_counting(cx, inst) {
            true => saved += cost::slots(cx.func(), inst),
            false => kept += 1,
        }
    }
    let gain = Gain {
        per_iteration: saved,
        entry_cost: 0.0,
        growth: kept * (iterations as usize - 1),
    };
    let fits = gain.growth <= MAX_GROWTH && cx.has_room(lp.size(cx) * iterations as usize);
    fits.then_some((exit, iterations, gain))
}
