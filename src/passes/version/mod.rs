//! Loop versioning: one test ahead of the loop proves accesses apart and checks in range.
//!
//! ```text
//! first trip
//! if enough trips remain, and no store can reach the cells, and every check will pass:
//!     the loop without those checks, reusing what the first trip loaded
//! else:
//!     the loop as it was
//! ```
//!
//! The first trip runs before the test, so the test loads nothing and cannot trap. Bases and bounds
//! that the loop loads are simply there, as the first trip's values, and the fast loop uses those
//! very values. A loop of a few trips pays for one comparison.
//!
//! The argument is an induction over time. Suppose that the cells keep their values, and that no
//! index wraps. Then every store of every trip, the first included, stays in the range that the
//! test computed, and so misses the cells. The test also checks that no index wraps.
//!
//! Where a base or a bound is loaded only in one arm, the "first" trip is the first to take it.
//!
//! Cells that the loop stores to, or reads only on some paths, are marked with what the test has
//! shown, for promotion and LICM to use.

mod cells;
mod checks;
mod clusters;
mod guard;
pub(crate) mod in_loop;
mod plan;

use crate::context::Context;
use crate::loops::Body;
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::Inst;
use plan::Plan;

pub(crate) fn run(cx: &mut Context) {
    // The test does not model addresses that wrap at 32 bits.
    if !cx.may_speculate() || cx.isa().pointer_bits() < 64 {
        return;
    }
    let mut bodies = cx.copyable_loops();
    bodies.retain(|body| {
        let plan = plan::make(cx, body);
        if let Err(Some(refusal)) = plan {
            cx.decline(Transform::VersionLoop, Some(body.header), None, refusal);
        }
        plan.is_ok()
    });
    cx.close_loops(&bodies);
    for mut body in bodies {
        cx.hoist_pure(&body, &body.blocks);
        // Closing the other loops may have renamed values that the first plan mentioned.
        let Ok(plan) = plan::make(cx, &body) else {
            continue;
        };
        let copies = if plan.via == body.header { 2 } else { 3 };
        if !cx.can_copy(&body.blocks, copies) {
            cx.decline(
                Transform::VersionLoop,
                Some(body.header),
                None,
                Reason::Budget,
            );
        } else if cx.attempt(Transform::VersionLoop, Some(body.header), None) {
            version(cx, &mut body, &plan);
        }
    }
}

fn version(cx: &mut Context, body: &mut Body, plan: &Plan) {
    let trip = cx.peel_through(body, plan.via);
    let (slow, fallback) = cx.copy_loop(body);
    cx.tables.block_marks[slow.block(body.header)].fallback = true;
    guard::build(cx, body, plan, &trip, fallback);

    mark_groups(cx, body, &plan.cells.groups);
    for check in &plan.checks {
        cx.reuse(body, check.inst, trip.inst(check.inst));
    }
    for &(inst, twin) in &plan.cells.reused {
        cx.reuse(body, inst, trip.inst(twin));
    }
}

/// Records that, in `body`, only stores of its own group overlap an access of a group but zero.
fn mark_groups(cx: &mut Context, body: &Body, groups: &[(Inst, u16)]) {
    cx.record_scopes(body.header, &body.blocks, groups);
}
