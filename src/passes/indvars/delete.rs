//! Loop deletion: skips a loop that does nothing but count.
//!
//! ```text
//! do p += 8 while p != end          =>      if the count is sound: p = end
//!                                           else: do p += 8 while p != end
//! ```
//!
//! Such loops are what is left of dropping elements that need no dropping. What the loop passes on is
//! computed from the scalar evolution. Whether a loop ends is part of its behaviour, so the original
//! stays for the runs that the guard cannot count.

use crate::context::Context;
use crate::cost::{self, Gain};
use crate::edit;
use crate::ir;
use crate::loops::{Guard, Loop, Recurrence};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::{BlockArg, InstBuilder};

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let (body, effects) = (lp.body(), lp.effects(cx));
    let is_idle = effects
        .iter()
        .all(|&inst| cx.effect(inst).is_removable() && !cx.is_poll(inst));
    if !is_idle || body.exits.len() > 1 || !body.is_acyclic(cx) {
        return;
    }
    let &[exit] = lp.counted_exits(cx) else {
        return;
    };
    let evolution = lp.evolution(cx);
    let mut live_out: Vec<_> = exit.edge.values(cx.func()).collect();
    if live_out
        .iter()
        .any(|&value| body.defines(cx.func(), value) && evolution.of(cx, value).is_none())
    {
        return;
    }
    live_out.extend(lp.uses_beyond(cx).into_iter().map(|(_, value)| value));
    // Closing the loop would have the exit pass the operands of a comparison in its place.
    let is_computable = |cx: &mut Context, value| match evolution.of(cx, value) {
        Some(recurrence) => recurrence.is_affine() && !ir::is_boolean(cx.func(), value),
        None => !body.defines(cx.func(), value),
    };
    if !live_out.into_iter().all(|value| is_computable(cx, value)) {
        return;
    }
    let gain = Gain {
        per_iteration: cost::SLOTS_PER_CYCLE,
        ..Gain::default()
    };
    let Some(mut body) = lp.begin_copy(cx, Transform::DeleteLoop, None, &gain) else {
        return;
    };
    let passed: Vec<_> = exit.edge.values(cx.func()).collect();
    let finals: Vec<Option<Recurrence>> = (passed.iter())
        .map(|&value| {
            body.defines(cx.func(), value)
                .then(|| evolution.of(cx, value))?
        })
        .collect();

    let (entry, args) = (body.entry_edge(), body.entry_edge().args(cx.func()));
    let (original, landing) = (cx.add_reentry(&mut body), exit.edge.target(cx.func()));
    cx.tables.block_marks[body.header].fallback = true;
    let mut guard = Guard::new(cx, entry.from, original, &args).about(evolution, &body, entry);
    let last = guard.count(&exit, 1);
    let results = passed.into_iter().zip(finals).map(|(value, recurrence)| {
        let Some(Recurrence {
            ty,
            start,
            step,
            assumptions,
            ..
        }) = recurrence
        else {
            return BlockArg::Value(value);
        };
        guard.assume(assumptions);
        let [start, step] = [start, step].map(|number| guard.value(number, ty));
        BlockArg::Value(guard.emit(|at| {
            let iterations = edit::from_bits(at, last, 0, ty);
            let travelled = at.ins().imul(iterations, step);
            at.ins().iadd(start, travelled)
        }))
    });
    let results: Vec<_> = results.collect();
    let block = guard.finish();
    cx.set_jump(block, landing, &results);
}
