//! Replaces an inner loop of a few known trips by that many copies.
//!
//! Its addresses become constants, so that the loop around it can keep them in registers. This only
//! peels, which is always exact; folding the tests and deleting the loop is left to the other passes.

use crate::context::Context;
use crate::ir::{self, Comparison, Effect};
use crate::loops::{Body, Induction, Invariance};
use crate::remark::Transform;
use cranelift_codegen::ir::Value;

const MAX_TRIPS: usize = 16;

/// The most instructions that the copies of one loop may have.
const MAX_UNROLLED_SIZE: usize = 256;

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    let is_nested = |body: &Body| {
        structure
            .loop_of(body.header)
            .is_some_and(|lp| structure.parent(lp).is_some())
    };
    let bodies = cx.copyable_loops().into_iter().filter(is_nested);
    let plans: Vec<_> = bodies
        .filter_map(|body| Some((trips(cx, &body)?, body)))
        .collect();
    cx.close_loops(plans.iter().map(|plan| &plan.1));
    for (trips, mut body) in plans {
        if cx.can_copy(&body.blocks, trips)
            && cx.attempt(Transform::UnrollFully, Some(body.header), None)
        {
            cx.hoist_pure(&body, &body.blocks);
            for _ in 0..trips {
                cx.peel(&mut body);
            }
        }
    }
}

fn trips(cx: &mut Context, body: &Body) -> Option<usize> {
    let (func, size) = (cx.func(), body.size(cx.func()));
    let starts_constant = body
        .entry_edge()
        .values(func)
        .any(|value| ir::constant(func, value).is_some());
    let calls = |inst| matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier);
    if !starts_constant
        || 2 * size > MAX_UNROLLED_SIZE
        || body.insts(func).any(calls)
        || !body.is_acyclic(cx)
    {
        return None;
    }
    let invariance = Invariance::of(func, body);
    let counter = Induction::of(cx, body, &invariance, &[]).counter(cx)?;
    let (step, ty) = (counter.step.exact()?, func.dfg.value_type(counter.value));
    let params: Vec<Value> = func.dfg.block_params(body.header).to_vec();
    let number = cx.number(counter.value);
    let position = params
        .iter()
        .position(|&param| cx.number(param).base == number.base)?;
    let first = cx
        .number(cx.arg(body.entry_edge(), position)?)
        .plus(number.offset, ty);
    let bound = counter
        .bound
        .map_or(Some(0), |bound| cx.number(bound).as_constant())?;
    first.as_constant()?;
    let goes_on = Comparison {
        cc: counter.cc,
        lhs: counter.value,
        rhs: counter.bound,
    };
    let last = (0..MAX_TRIPS)
        .find(|&trip| !goes_on.holds_for(first.plus(trip as i64 * step, ty).offset, bound))?;
    Some(last + 1).filter(|trips| trips * size <= MAX_UNROLLED_SIZE)
}
