//! Hides values from Cranelift's e-graph, so that they are computed once, where we put them.

use super::{is_float, opaque};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost::Pressure;
use crate::ir::{self, Test};
use crate::loops::{Body, Loop};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// A use that fewer iterations run does not deserve a register.
const MIN_FREQUENCY: f32 = 0.2;

/// The comparison that the branch at the end of `block` tests, if `block` makes it.
fn comparison(cx: &Context, block: Block) -> Option<Inst> {
    let func = cx.func();
    let inst = ir::defining_inst(func, Test::of(func, ir::terminator(func, block))?.condition)?;
    (ir::opcode(func, inst) == Opcode::Icmp && ir::block_of(func, inst) == block).then_some(inst)
}

/// Whether the e-graph may take the integer `value` apart again.
fn is_recomputed(cx: &Context, value: Value) -> bool {
    use Opcode::*;
    ir::is_word(cx.func().dfg.value_type(value))
        && matches!(
            ir::binary(cx.func(), value),
            Some((Iadd | Isub | Band | Bor | Bxor, _))
        )
}

/// Pins the next value of each counter that the code after the loop uses, or that is compared with
/// a constant. Cranelift would derive those from the old value, which then outlives the new one's
/// birth, and the back edge needs a move and a jump.
pub(super) fn counters(cx: &mut Context, lp: &mut Loop) {
    let (body, func) = (lp.body(), cx.func());
    let (latch, test) = (body.latch(), ir::terminator(func, body.latch()));
    let is_step = |(&param, next): (&Value, Value)| match ir::binary(func, next)? {
        (Opcode::Iadd | Opcode::Isub, [from, by]) if from == param => {
            let is_wide = matches!(func.dfg.value_type(next).bits(), 32 | 64);
            ir::constant(func, by).and(is_wide.then_some(next))
        }
        _ => None,
    };
    let params = func.dfg.block_params(body.header).iter();
    let nexts: Vec<_> = params
        .zip(body.back_edge.values(func))
        .filter_map(is_step)
        .collect();
    if nexts.is_empty() || body.exit_of(cx, latch).is_none() {
        return;
    }
    let (structure, mut later) = (lp.structure(), lp.uses_beyond(cx));
    later.retain(|&(user, _)| {
        let block = ir::block_of(cx.func(), user);
        structure.dominators.is_reachable(block)
            && structure.dominators.is_reachable(latch)
            && structure.dominates(latch, block)
    });
    let compare = comparison(cx, latch);
    for next in nexts {
        let func = cx.func();
        let tested = compare.map_or(test, |it| it);
        let operands = ir::arguments(func, tested);
        let meets_constant = operands.contains(&next)
            && operands
                .iter()
                .all(|&it| it == next || ir::constant(func, it).is_some());
        let mut uses: Vec<_> = later.iter().copied().filter(|it| it.1 == next).collect();
        if uses.is_empty() && !meets_constant
            || !cx.attempt(Transform::Pin, Some(body.header), None)
        {
            continue;
        }
        let before = if operands.contains(&next) {
            tested
        } else {
            test
        };
        let own = cx.insert(before, |at| opaque(at, next));
        uses.extend([(before, next), (test, next)]);
        cx.rewrite_uses(&uses, |_, _, _| own);
    }
}

/// Pins the bounds and the float constants that Cranelift would compute again in each iteration.
pub(super) fn invariants(cx: &mut Context, lp: &mut Loop) {
    let (body, invariance, func) = (lp.body(), lp.invariance(cx), cx.func());
    let mut pins = Vec::new();
    let compares = body
        .exits
        .iter()
        .filter_map(|exit| comparison(cx, exit.from));
    for compare in compares.filter(|&it| !invariance.is_redundant(func, it)) {
        let operands = ir::arguments(func, compare).into_iter();
        let bounds = operands.filter(|&it| invariance.contains(func, it) && is_recomputed(cx, it));
        pins.extend(bounds.map(|bound| (compare, bound)));
    }
    for inst in body
        .insts(func)
        .filter(|&it| !invariance.is_redundant(func, it))
    {
        let operands = ir::arguments(func, inst).into_iter();
        let floats =
            operands.filter(|&it| is_float(func.dfg.value_type(it)) && ir::is_constant(func, it));
        pins.extend(floats.map(|constant| (inst, constant)));
    }
    pins.retain(|&(user, _)| lp.frequency(cx, user) >= MIN_FREQUENCY);

    // A bound replaces its operand in a register, but a constant needs one more.
    let (mut pressure, mut admitted) = (None::<Pressure>, FxHashMap::default());
    pins.retain(|&(_, value)| {
        let ty = cx.func().dfg.value_type(value);
        !is_float(ty)
            || *(admitted.entry(cx.number(value)))
                .or_insert_with(|| pressure.get_or_insert_with(|| lp.pressure(cx)).reserve(ty))
    });
    if !pins.is_empty() && cx.attempt(Transform::Pin, Some(body.header), None) {
        pin_ahead(cx, &body, &pins);
    }
}

fn pin_ahead(cx: &mut Context, body: &Body, pins: &[(Inst, Value)]) {
    let mut pinned = FxHashMap::default();
    cx.rewrite_uses(pins, |cx, value, _| {
        let key = (cx.number(value), cx.func().dfg.value_type(value));
        *pinned.entry(key).or_insert_with(|| {
            cx.hoist_value(body, value);
            cx.append(body.preheader, |at| opaque(at, value))
        })
    });
}
