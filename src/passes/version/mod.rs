//! Loop versioning: one test ahead of the loop proves accesses apart and checks in range. The second
//! is also known as range-check elimination.
//!
//! ```text
//! the first iteration
//! if enough iterations remain, and no store can reach the cells, and every check will pass:
//!     the loop without those checks, reusing what the first iteration loaded
//! else:
//!     the loop as it was
//! ```
//!
//! The first iteration runs before the test, so the test cannot trap. Bases and
//! bounds that the loop loads are simply there, as that iteration's values, and the fast loop uses
//! those very values. Where one is loaded only in an arm, the "first" iteration is the first to take
//! that arm. A loop that only has checks to lose needs no such iteration.
//!
//! The argument is an induction over time. Suppose that the cells keep their values, and that no
//! index wraps. Then every store of every iteration, the first included, stays in the range that the
//! test computed, and so misses the cells. The test also checks that no index wraps.
//!
//! What the test has shown becomes an alias fact, which promotion and LICM then use for the cells
//! that the loop stores to, or reads only on some paths.

mod cells;
mod checks;
mod clusters;
mod counters;
mod plan;
mod test;

use crate::context::Context;
use crate::lineage::Role;
use crate::loops::{Guard, Loop};
use crate::remark::Transform;
use alloc::vec::Vec;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    // The test does not model addresses that wrap at 32 bits.
    if !cx.may_speculate() || cx.isa().pointer_bits() < 64 {
        return;
    }
    let plan = match plan::make(cx, lp) {
        Ok(plan) => plan,
        Err(None) => return,
        Err(Some(refusal)) => return lp.decline(cx, Transform::VersionLoop, None, refusal),
    };
    let Some(mut body) = lp.begin_copy(cx, Transform::VersionLoop, None, &plan.gain) else {
        return;
    };
    let strips = plan.staleness.open(cx, &mut body);
    let first = plan.via.map(|via| lp.peel_through(cx, &mut body, via));
    let (slow, fallback) = cx.copy_loop(&body);
    lp.add_fallback(cx, &body, &slow);

    cx.record_scopes(body.header, &body.blocks, &plan.cells.groups);
    if let Some(first) = &first {
        // The test then speaks of these very values. That iteration's other results may rest on a
        // second load, which the overlap that is being tested for has spoilt.
        for &(inst, twin) in &plan.cells.reused {
            cx.reuse(&body, inst, first.inst(twin));
        }
        let is_settled = |value| plan.cells.settled.iter().any(|&[param, _]| param == value);
        let uses = cx.find_uses(body.blocks.iter().copied(), |_, it, _| is_settled(it));
        cx.rewrite_uses(&uses, |_, param, _| first.value(param));
        cx.hoist_pure(&body, &body.blocks);
    }

    let guard = Guard::new(cx, body.preheader, fallback, &[]);
    let mut guard = guard.about(plan.evolution.clone(), &body, body.entry_edge());
    if let Some(first) = &first {
        test::start_from(&mut guard, &body, &plan, first);
    }
    test::build(&mut guard, &body, &plan);
    let counters = plan.cells.counters.iter().zip(first.iter().cycle());
    let counters: Vec<_> = counters
        .map(|(it, first)| (it, it.reload(&mut guard, first)))
        .collect();
    body.preheader = guard.finish();
    cx.set_role(&body.blocks, Role::Fast);
    test::describe(cx, body.header, &plan);

    let marks = &mut cx.tables.block_marks[body.header];
    marks.min_iterations = marks.min_iterations.max(plan.min_iterations);
    marks.peels += u8::from(first.is_none());
    for (counter, initial) in counters {
        counter.carry(cx, &body, initial);
    }
    for check in &plan.checks {
        cx.pass_test(&body, check.inst);
    }
    strips
        .into_iter()
        .for_each(|it| it.close(cx, body.preheader));
}
