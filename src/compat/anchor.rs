//! Keeps long computations next to the loads that feed them.
//!
//! Cranelift leaves loads where they are, but computes a pure value only when an instruction with
//! an effect first needs it. In a long sum of products it therefore loads every operand before it
//! multiplies any, and spills most of them. An *anchor* makes it compute a value where we did:
//!
//! ```text
//! v5 = iadd v3, v4
//! v6, v7 = uadd_overflow v5, v5      ; unused
//! ```
//!
//! The e-graph keeps an instruction with two results in place, together with its operands, and
//! lowering then drops it as unused. So an anchor emits no code. Only blocks of loops in which the
//! waiting loads would outnumber the registers get any.

use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Effects};
use crate::loops::Loop;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Value};
use cranelift_codegen::settings::OptLevel;

/// A value is anchored once this many registers wait for it, or fewer if the loop has none to spare.
const MAX_WAITING: i32 = 4;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    if cx.isa().flags().opt_level() == OptLevel::None {
        return;
    }
    let body = lp.body();
    let mut pressure = None;
    for &block in &body.blocks {
        let func = cx.func();
        let loads = func
            .layout
            .block_insts(block)
            .filter_map(|inst| cx.access(inst));
        let mut loads = loads.filter(|access| !access.is_store && !access.is_constant());
        let Some(load) = loads
            .nth(MAX_WAITING as usize)
            .filter(|_| !cx.is_cold(block))
        else {
            continue;
        };
        drop(loads);
        let unanchored_peak = schedule(func, block, i32::MAX).1;
        if unanchored_peak <= MAX_WAITING {
            continue;
        }
        let pressure = pressure.get_or_insert_with(|| lp.pressure(cx));
        let func = cx.func();
        let spare = pressure.spare_between_calls(func.dfg.value_type(load.value));
        let (anchors, peak) = schedule(func, block, spare.clamp(2, MAX_WAITING));
        // Anchors also stop loads from folding into their users, so they must be needed.
        let is_needed = unanchored_peak > spare.max(peak + 1);
        if is_needed && cx.attempt(Transform::Anchor, Some(body.header), None) {
            anchors
                .into_iter()
                .for_each(|(before, value)| anchor(cx, before, value));
        }
    }
}

/// The anchors that keep each value's waiting registers below `limit`, each with the instruction
/// that it goes ahead of, and the most registers that loaded values then take at once.
fn schedule(func: &Function, block: Block, limit: i32) -> (Vec<(Inst, Value)>, i32) {
    let mut last_uses = FxHashMap::default();
    last_uses.reserve(func.layout.block_insts(block).count());
    for inst in func.layout.block_insts(block) {
        ir::for_each_operand(func, inst, |value| last_uses.extend([(value, inst)]));
    }
    // For each live value, the registers that stay taken until it has been computed and used.
    let mut weights = FxHashMap::<Value, i32>::default();
    let (mut anchors, mut taken, mut peak) = (Vec::new(), 0, 0);
    for inst in func.layout.block_insts(block) {
        let mut waiting = 0;
        ir::for_each_operand(func, inst, |value| {
            if weights.contains_key(&value) && last_uses[&value] == inst {
                waiting += weights.remove(&value).unwrap_or(0);
            }
        });
        taken -= waiting;
        let (&[result], Some(next)) = (func.dfg.inst_results(inst), func.layout.next_inst(inst))
        else {
            continue;
        };
        if !Effects::is_movable(func, inst) {
            waiting = 1;
        } else if waiting >= limit
            && edit::can_extract(func.dfg.value_type(result), ir::WORD)
            && func.dfg.value_type(result).bits() <= 64
        {
            anchors.push((next, result));
            waiting = 1;
        }
        weights.extend((waiting > 0).then_some((result, waiting)));
        taken += waiting;
        peak = peak.max(taken);
    }
    (anchors, peak)
}

fn anchor(cx: &mut Context, before: Inst, value: Value) {
    cx.insert(before, |at| {
        let bits = edit::to_bits(at, value);
        at.ins().uadd_overflow(bits, bits);
    });
}
