//! Runs the iterations of an innermost loop in the lanes of vectors.
//!
//! ```text
//!                               if the loop is long enough, and y does not start just above x:
//! do y[i] += k * x[i]               while iterations are left:
//! while ++i < n           =>            up to the next page:  y[i..i+4] += k * x[i..i+4];  i += 4
//!                                       across its edge:      four scalar iterations
//!                               the original loop, for what remains
//! ```
//!
//! A vector either completes all its iterations or has no effect, so between vectors the state is
//! one that the scalar loop would have reached. Whatever vectors cannot do exactly (an exit, a trap,
//! a store by some lanes only) they notice ahead of their first store, and leave to a scalar loop.
//! [`dependence`] shows that reordering the accesses keeps their values, and [`pages`] that it
//! keeps their faults.
//!
//! The loop's size is bounded, so each takes constant time. It grows by a scalar copy and up to
//! five vector copies.

mod apply;
mod carried;
mod dependence;
mod groups;
mod iteration;
pub(crate) mod outer;
mod pages;
mod plan;
mod room;
mod round;
mod stage;

use crate::context::Context;
use crate::cost::vector::VectorUnit;
use crate::loops::Loop;
use crate::remark::{Reason, Transform};
use plan::Plan;

/// In a function of more than this many instructions, vectors are not worth their code and compile
/// time in a loop whose header is expected to run less often than this in each call.
const SMALL_FUNCTION: usize = 600;
const MIN_RUNS: f32 = 0.25;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    if !lp.is_innermost() || lp.is_auxiliary(cx) {
        return;
    }
    let body = lp.body();
    let plan = iteration::screen(cx, &body).and_then(|()| {
        if lp.runs_per_call(cx) < MIN_RUNS && cx.func().dfg.num_insts() > SMALL_FUNCTION {
            return Err(Reason::Cold.into());
        }
        let unit = VectorUnit::of(cx.isa()).filter(|_| body.is_acyclic(cx));
        let unit = unit.ok_or(Reason::Scalar)?;
        Plan::make(cx, lp, unit)
    });
    match plan {
        Ok(plan) => {
            let evolution = lp.evolution(cx);
            if let Some(body) = lp.begin_copy(cx, Transform::VectorizeLoop, None, &plan.gain) {
                apply::apply(cx, body, evolution, &plan);
            }
        }
        Err(refusal) => lp.decline(cx, Transform::VectorizeLoop, None, refusal),
    }
}
