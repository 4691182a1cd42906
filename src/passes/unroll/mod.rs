//! Runs several trips of a small counted loop for each test of its bound.
//!
//! ```text
//!                                           while n - i > 4: a[i] = ...; ...; a[i + 3] = ...; i += 4
//! do a[i] = ... while ++i < n       =>      do a[i] = ... while ++i < n
//! ```
//!
//! While the counter is more than four steps from its bound, the next four tests would all pass, so
//! the copies leave them out. The original loop runs the rest, and is the only way out by that
//! test. A short loop pays for one comparison.
//!
//! The copies also share their address arithmetic: each uses the first one's pointers, at a constant
//! offset. Where an address extends a narrow index, that holds only if the index does not wrap,
//! which is tested on the way in.

pub(crate) mod fully;
mod plan;

use crate::cfg::Edge;
use crate::context::Context;
use crate::edit::{self, BlockCopy};
use crate::loops::{Body, Counter};
use crate::remark::{Reason, Transform};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};
use plan::{Index, Plan};

pub(crate) fn run(cx: &mut Context) {
    let mut bodies = cx.copyable_loops();
    bodies.retain(|body| plan::make(cx, body).is_some());
    cx.close_loops(&bodies);
    for mut body in bodies {
        cx.hoist_pure(&body, &body.blocks);
        // Closing the other loops may have renamed values that the first plan mentioned.
        let Some(plan) = plan::make(cx, &body) else {
            continue;
        };
        if !cx.can_copy(&body.blocks, plan.factor) {
            cx.decline(
                Transform::UnrollLoop,
                Some(body.header),
                None,
                Reason::Budget,
            );
        } else if cx.attempt(Transform::UnrollLoop, Some(body.header), None) {
            unroll(cx, &mut body, &plan);
        }
    }
}

fn unroll(cx: &mut Context, body: &mut Body, plan: &Plan) {
    let Counter {
        cc, bound, value, ..
    } = plan.counter;
    let ty = cx.func().dfg.value_type(value);
    bound
        .into_iter()
        .for_each(|bound| cx.hoist_value(body, bound));
    let bound = bound.unwrap_or_else(|| cx.append(body.preheader, |at| edit::integer(at, ty, 0)));
    let counter = CounterCode { plan, bound };
    let first = cx.first_trip_value(body, value);
    let indices: Vec<_> = plan
        .indices
        .iter()
        .map(|index| cx.first_trip_value(body, index.value))
        .collect();

    let trips = chain_copies(cx, body, plan);
    let top = trips[0].block(body.header);
    let (mut gate, args) = (body.preheader, body.entry_edge().args(cx.func()));
    let rest = cx.add_reentry(body);
    cx.redirect(Edge::new(gate, 0), top);
    let mut require = |cx: &mut Context, cc: &dyn Fn(&mut FuncCursor) -> Value| {
        let (holds, next) = (cx.append(gate, cc), cx.split_edge(Edge::new(gate, 0)));
        cx.set_terminator(gate, |at| at.ins().brif(holds, next, &[], rest, &args));
        gate = next;
    };
    require(cx, &|at| counter.is_far(at, first));
    if cc != IntCC::NotEqual {
        // A counter that is already past its bound looks far from it.
        require(cx, &|at| at.ins().icmp(cc, first, bound));
    }
    for (index, start) in plan.indices.iter().zip(indices) {
        require(cx, &|at| counter.keeps_in_range(at, first, index, start));
    }
    close_cycle(
        cx,
        &counter,
        trips[plan.factor - 1].edge(body.back_edge),
        top,
        rest,
    );
}

/// Copies the body once for each trip, with each latch but the last leading straight on.
fn chain_copies(cx: &mut Context, body: &Body, plan: &Plan) -> Vec<BlockCopy> {
    let trips: Vec<_> = (0..plan.factor)
        .map(|_| cx.copy_blocks(&body.blocks))
        .collect();
    cx.tables.block_marks[trips[0].block(body.header)].fallback = true;
    for (number, pair) in (1..).zip(trips.windows(2)) {
        let args = pair[0].edge(body.back_edge).args(cx.func());
        cx.set_jump(
            pair[0].block(body.latch()),
            pair[1].block(body.header),
            &args,
        );
        for &(access, step) in &plan.strides {
            let pointer = trips[0].value(access.pointer);
            cx.set_address(
                pair[1].inst(access.inst),
                pointer,
                access.offset + number * step,
            );
        }
    }
    trips
}

fn close_cycle(cx: &mut Context, counter: &CounterCode, last: Edge, top: Block, rest: Block) {
    let onward = last.args(cx.func());
    let again = cx.append(last.from, |at| counter.allows_more(at, &onward));
    cx.set_terminator(last.from, |at| {
        at.ins().brif(again, top, &onward, rest, &onward)
    });
}

/// Emits the tests on the counter.
struct CounterCode<'a> {
    plan: &'a Plan,
    bound: Value,
}

impl CounterCode<'_> {
    fn span(&self) -> i64 {
        self.plan.step * self.plan.factor as i64
    }

    fn distance(&self, at: &mut FuncCursor, counter: Value) -> Value {
        match self.plan.step > 0 {
            true => at.ins().isub(self.bound, counter),
            false => at.ins().isub(counter, self.bound),
        }
    }

    fn is_far(&self, at: &mut FuncCursor, counter: Value) -> Value {
        let distance = self.distance(at, counter);
        let span = edit::integer(at, at.func.dfg.value_type(counter), self.span().abs());
        at.ins()
            .icmp(IntCC::UnsignedGreaterThanOrEqual, distance, span)
    }

    /// Whether the tests of another round would all pass, if it starts with these arguments.
    fn allows_more(&self, at: &mut FuncCursor, args: &[BlockArg]) -> Value {
        let Plan {
            position,
            offset,
            step,
            counter,
            ..
        } = *self.plan;
        let param = args[position]
            .as_value()
            .expect("a latch that counts ends in no `try_call`");
        let next = edit::add_constant(at, param, offset);
        if counter.cc == IntCC::NotEqual {
            return self.is_far(at, next);
        }
        // The bound was found to be at least a span from a value on its near side, so this cannot wrap.
        let limit = edit::add_constant(at, self.bound, -self.span());
        // The round must not take the counter past its bound, where it and the indices may wrap.
        let at_most = match counter.cc == counter.cc.unsigned() {
            true => IntCC::UnsignedLessThanOrEqual,
            false => IntCC::SignedLessThanOrEqual,
        };
        match step > 0 {
            true => at.ins().icmp(at_most, next, limit),
            false => at.ins().icmp(at_most, limit, next),
        }
    }

    /// Whether `index` gets from `start` to the last trip without wrapping.
    fn keeps_in_range(
        &self,
        at: &mut FuncCursor,
        first: Value,
        index: &Index,
        start: Value,
    ) -> Value {
        let ty = at.func.dfg.value_type(start);
        let distance = self.distance(at, first);
        let distance = edit::extend(at, distance, false);
        // Capping the distance keeps the product from overflowing, and still fails the test.
        let cap = edit::integer(at, I64, 1 << 32);
        let distance = if at.func.dfg.value_type(first) == I64 {
            at.ins().umin(distance, cap)
        } else {
            distance
        };
        let (start, rate) = (
            edit::extend(at, start, index.signed),
            edit::integer(at, I64, index.rate),
        );
        let travelled = at.ins().imul(distance, rate);
        let end = at.ins().iadd(start, travelled);
        let wrapped = edit::wrap(at, end, ty, index.signed);
        at.ins().icmp(IntCC::Equal, end, wrapped)
    }
}
