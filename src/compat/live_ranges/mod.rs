//! Gives a hot loop values of its own, which Cranelift then keeps in registers.
//!
//! ```text
//!                                           v5 = opaque(v1)
//! header(v2): ... icmp v3, v1       =>      header(v2): ... icmp v3, v5
//! ```
//!
//! Two things in Cranelift work against a loop:
//!
//! - Its e-graph computes a constant, or a sum with one, again in each block that uses it, and moves
//!   terms across comparisons. So bounds, float constants and the next values of counters are
//!   [pinned](pin).
//! - Its register allocator treats all the values that block parameters join as one. If any of them
//!   is live across a call, they may all go to the stack, also inside a loop that calls nothing. So
//!   the live ranges of floats are [split] at the loop's entry and exits.
//!
//! Both keep every value as it was. The cost is linear in the size of the loop.

mod pin;
mod split;

use crate::context::Context;
use crate::edit;
use crate::ir::{self, Effect};
use crate::loops::Loop;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{F32, F64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cranelift_codegen::settings::OptLevel;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let is_optimized = cx.isa().flags().opt_level() != OptLevel::None;
    if !is_optimized || !cx.may_speculate() || cx.isa().pointer_bits() < 64 || has_hot_call(cx, lp)
    {
        return;
    }
    for step in [pin::counters, split::floats, pin::invariants] {
        step(cx, lp);
        lp.refresh(cx);
    }
}

fn has_hot_call(cx: &mut Context, lp: &Loop) -> bool {
    lp.effects(cx).iter().any(|&inst| {
        matches!(cx.effect(inst), Effect::Call(_)) && !cx.is_cold(ir::block_of(cx.func(), inst))
    })
}

fn is_float(ty: Type) -> bool {
    ty == F32 || ty == F64
}

/// The scalar `value` by another name, through `iconcat` and `isplit`, which emit no code but which
/// no rewrite rule sees through. A float passes through an integer register on the way.
fn opaque(at: &mut FuncCursor, value: Value) -> Value {
    let (ty, bits) = (at.func.dfg.value_type(value), edit::to_bits(at, value));
    let word = edit::extend(at, bits, false);
    let pair = at.ins().iconcat(word, word);
    let (low, _) = at.ins().isplit(pair);
    edit::from_bits(at, low, 0, ty)
}
