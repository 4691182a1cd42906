//! Live-range splitting: copies values at the edges of a loop, with instructions that remain.

use super::{MIN_FREQUENCY, is_float, opaque};
use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::{Gain, STORE_TO_LOAD};
use crate::edit;
use crate::ir::{self, Base};
use crate::loops::Loop;
use crate::remark::Transform;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{BlockArg, InstBuilder, Value};
use rustc_hash::FxHashMap;

/// A loop with more exits keeps its floats as they are, since each exit would need its own copies.
const MAX_EXITS: usize = 4;

/// Copies the floats that enter and leave a loop. No float register survives a call on x86-64.
pub(super) fn floats(cx: &mut Context, lp: &mut Loop) {
    let body = lp.body();
    let gain = Gain {
        per_iteration: STORE_TO_LOAD,
        ..Gain::default()
    };
    if !cx.func().dfg.block_param_types(body.header).any(is_float)
        || body.exits.len() > MAX_EXITS
        || !lp.may_span_call(cx)
        || lp
            .begin_copy(cx, Transform::SplitRange, None, &gain)
            .is_none()
    {
        return;
    }
    copy_floats(cx, body.entry_edge());
    for &exit in &body.exits {
        let func = cx.func();
        let is_call = ir::opcode(func, ir::terminator(func, exit.from)).is_call();
        if !is_call
            && exit
                .values(func)
                .any(|it| is_float(func.dfg.value_type(it)))
        {
            let landing = cx.split_edge(exit);
            copy_floats(cx, Edge::new(landing, 0));
        }
    }
}

fn copy_floats(cx: &mut Context, jump: Edge) {
    let mut args = jump.args(cx.func());
    for arg in &mut args {
        if let Some(value) = arg
            .as_value()
            .filter(|&it| is_float(cx.func().dfg.value_type(it)))
        {
            *arg = BlockArg::Value(cx.append(jump.from, |at| opaque(at, value)));
        }
    }
    cx.set_args(jump, &args);
}

/// Copies the integers that a loop only reads.
pub(super) fn invariants(cx: &mut Context, lp: &mut Loop) {
    let (body, invariance, func) = (lp.body(), lp.invariance(cx), cx.func());
    // The copies must be earned back, and a loop of one block is dense enough as it is.
    if cx.tables.block_marks[body.header].min_iterations == 0
        || body.blocks.len() == 1
        || lp.is_auxiliary(cx)
    {
        return;
    }
    let mut uses = Vec::new();
    for inst in body
        .insts(func)
        .filter(|&it| !invariance.is_redundant(func, it))
    {
        if lp.frequency(cx, inst) >= MIN_FREQUENCY {
            let is_wanted = |&it: &Value| {
                invariance.contains(func, it)
                    && ir::is_word(func.dfg.value_type(it))
                    && !ir::is_constant(func, it)
            };
            uses.extend(
                ir::arguments(func, inst)
                    .into_iter()
                    .filter(is_wanted)
                    .map(|it| (inst, it)),
            );
        }
    }
    uses.retain(|&(_, value)| {
        let number = cx.number(value);
        !cx.tables.aliases.numbering.leaves(number.base).is_empty()
    });
    if uses.is_empty()
        || lp.pressure(cx).spare(I64) < 2
        || !cx.attempt(Transform::SplitRange, Some(body.header), None)
    {
        return;
    }
    let zero = cx.append(body.preheader, |at| {
        let zero = edit::integer(at, I64, 0);
        opaque(at, zero)
    });
    // Values a constant apart share a copy, and so still a register.
    let mut copies = FxHashMap::<Base, (Value, i64)>::default();
    cx.rewrite_uses(&uses, |cx, value, _| {
        let (number, ty) = (cx.number(value), cx.func().dfg.value_type(value));
        let &mut (copy, offset) = copies.entry(number.base).or_insert_with(|| {
            cx.hoist_value(&body, value);
            let copy = cx.append(body.preheader, |at| {
                let zero = edit::from_bits(at, zero, 0, ty);
                let sum = at.ins().iadd(value, zero);
                opaque(at, sum)
            });
            (copy, number.offset)
        });
        cx.append(body.preheader, |at| {
            edit::add_constant(at, copy, number.offset.wrapping_sub(offset))
        })
    });
}
