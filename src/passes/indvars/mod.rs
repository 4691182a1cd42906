//! Induction variable simplification: merges counters that move in step, and widens narrow ones.
//!
//! ```text
//! header(i: i32, j: i32):                   header(w: i64):
//!     v1 = sextend.i64 i                        v1 = w
//!     ...                           =>          i = ireduce.i32 w;  j = iadd i, 4
//!     brif ..., header(i + 1, j + 1)            brif ..., header(w + 1)
//! ```
//!
//! Both follow from the scalar evolution, with no run-time test: a counter is widened only where range
//! analysis shows that it cannot wrap. A zero-extended index stays as it is, since it may be all that
//! confines an address. The cost is one sweep of the loop.

pub(crate) mod delete;

use crate::context::Context;
use crate::edit;
use crate::ir::{self, Base, Linear};
use crate::loops::{Body, Loop, Recurrence};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, InstBuilder, Opcode, Type, Value};
use smallvec::SmallVec;

/// How many parameters of one header are looked at.
const MAX_COUNTERS: usize = 16;

/// A parameter of the header that moves by a constant.
#[derive(Clone, Copy)]
struct Counter {
    param: Value,
    ty: Type,
    step: i64,
    /// What the loop is entered with.
    initial: Value,
}

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    if merge(cx, lp) {
        lp.refresh(cx);
    }
    widen(cx, lp);
}

fn counters(cx: &mut Context, lp: &Loop) -> SmallVec<[Counter; 4]> {
    let (body, evolution) = (lp.body(), lp.evolution(cx));
    let count = cx
        .func()
        .dfg
        .num_block_params(body.header)
        .min(MAX_COUNTERS);
    let counter = |position| {
        let param = cx.func().dfg.block_params(body.header)[position];
        let recurrence = evolution.of(cx, param)?;
        Some(Counter {
            param,
            ty: recurrence.ty,
            step: recurrence.constant_step().filter(|&step| step != 0)?,
            initial: cx.arg(body.entry_edge(), position)?,
        })
    };
    (0..count).filter_map(counter).collect()
}

/// Has each counter that stays a constant away from an earlier one derive from that one.
fn merge(cx: &mut Context, lp: &Loop) -> bool {
    let (header, counters, mut merged) = (lp.header(), counters(cx, lp), false);
    let starts: SmallVec<[Linear; 4]> = counters.iter().map(|it| cx.number(it.initial)).collect();
    for (index, counter) in counters.iter().enumerate() {
        let in_step = |&other: &usize| {
            (counters[other].ty, counters[other].step, starts[other].base)
                == (counter.ty, counter.step, starts[index].base)
        };
        if let Some(leader) = (0..index).find(in_step)
            && cx.attempt(Transform::MergeCounters, Some(header), None)
        {
            let distance = starts[index].offset.wrapping_sub(starts[leader].offset);
            let derived = cx.insert(ir::first_inst(cx.func(), header), |at| {
                edit::add_constant(at, counters[leader].param, distance)
            });
            replace_param(cx, lp, counter.param, derived);
            merged = true;
        }
    }
    merged
}

fn replace_param(cx: &mut Context, lp: &Loop, param: Value, with: Value) {
    let position = cx.func().dfg.value_def(param).num();
    cx.replace_params(lp.header(), |it| (it == position).then_some(Some(with)));
}

fn widen(cx: &mut Context, lp: &Loop) {
    let (body, evolution, invariance) = (lp.body(), lp.evolution(cx), lp.invariance(cx));
    let func = cx.func();
    let is_extension = |&inst: &Inst| {
        ir::opcode(func, inst) == Opcode::Sextend
            && func.dfg.value_type(func.dfg.first_result(inst)) == I64
            && !invariance.is_redundant(func, inst)
            && !cx.is_cold(ir::block_of(func, inst))
    };
    let extensions: Vec<_> = body.insts(func).filter(is_extension).collect();
    // A `try_call` has no room for the step after it.
    if extensions.is_empty() || ir::opcode(func, ir::terminator(func, body.latch())).is_call() {
        return;
    }
    let mut plans = SmallVec::<[_; 2]>::new();
    for counter in counters(cx, lp).into_iter().filter(|it| it.ty == I32) {
        let own = cx.number(counter.param).base;
        let mut users = SmallVec::<[(Inst, i64); 4]>::new();
        for &inst in &extensions {
            if let Some(offset) = offset_from(cx, inst, own)
                && (evolution.of(cx, cx.func().dfg.first_result(inst)))
                    .is_some_and(|it| is_certain(&it))
            {
                users.push((inst, offset));
            }
        }
        // Each other offset would need its own proof that the two start that far apart.
        if let Some(&(_, offset)) = users.first() {
            users.retain(|user| user.1 == offset);
            plans.push((counter, offset, users));
        }
    }
    for (counter, offset, users) in plans {
        if cx.attempt(Transform::WidenCounter, Some(body.header), Some(users[0].0)) {
            let wide = add_wide_counter(cx, lp, &body, &counter, offset);
            users
                .iter()
                .for_each(|&(inst, _)| cx.replace_inst(inst, &[wide]));
        }
    }
}

/// By how much the operand of `extension` exceeds the counter with the base `counter`.
fn offset_from(cx: &mut Context, extension: Inst, counter: Base) -> Option<i64> {
    let operand = cx.number(cx.func().dfg.inst_args(extension)[0]);
    (operand.base == counter).then_some(operand.offset)
}

fn is_certain(recurrence: &Recurrence) -> bool {
    recurrence.constant_step().is_some() && recurrence.assumptions.is_empty()
}

/// Replaces `counter` with a parameter that holds `sextend(counter + offset)`, and returns that.
fn add_wide_counter(
    cx: &mut Context,
    lp: &Loop,
    body: &Body,
    counter: &Counter,
    offset: i64,
) -> Value {
    let wide = cx.push_param(body.header, I64);
    let initial = cx.append(body.preheader, |at| {
        let narrow = edit::add_constant(at, counter.initial, offset);
        at.ins().sextend(I64, narrow)
    });
    cx.push_arg(body.entry_edge(), initial);
    let (next, narrow, narrow_next) = cx.insert(ir::first_inst(cx.func(), body.header), |at| {
        let next = edit::add_constant(at, wide, counter.step);
        let [narrow, narrow_next] = [wide, next].map(|value| {
            let low = at.ins().ireduce(I32, value);
            edit::add_constant(at, low, -offset)
        });
        (next, narrow, narrow_next)
    });
    cx.push_arg(body.back_edge, next);
    let position = cx.func().dfg.value_def(counter.param).num();
    let step = (cx.arg(body.back_edge, position)).and_then(|it| ir::defining_inst(cx.func(), it));
    if let Some(step) =
        step.filter(|&it| matches!(ir::opcode(cx.func(), it), Opcode::Iadd | Opcode::Isub))
    {
        cx.replace_inst(step, &[narrow_next]);
    }
    replace_param(cx, lp, counter.param, narrow);
    wide
}
