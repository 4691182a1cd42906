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
//!   terms across comparisons. So a bound or a float constant is *pinned*: passed through `iconcat`
//!   and `isplit`, which emit no code but which no rewrite rule sees through.
//! - Its register allocator treats all the values that block parameters join as one. If any of them
//!   is live across a call, they may all go to the stack, also inside a loop that calls nothing. So
//!   the live range is *split* at the loop's entry and exits, with a real copy.
//!
//! Both keep every value as it was. The cost is linear in the size of the loop.

use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::{Gain, Pressure, RegisterClass};
use crate::edit;
use crate::ir::{self, Comparison, Effect, Test};
use crate::loops::{Body, Loop};
use crate::remark::Transform;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{F32, F64};
use cranelift_codegen::ir::{BlockArg, Inst, InstBuilder, Opcode, Type, Value};
use cranelift_codegen::settings::OptLevel;
use rustc_hash::FxHashMap;

/// A use that fewer iterations run does not deserve a register.
const MIN_FREQUENCY: f32 = 0.4;
/// A loop with more exits keeps its live ranges, since each exit would need its own copies.
const MAX_EXITS: usize = 4;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let is_optimized = cx.isa().flags().opt_level() != OptLevel::None;
    if !is_optimized || !cx.may_speculate() || cx.isa().pointer_bits() < 64 || has_hot_call(cx, lp)
    {
        return;
    }
    let (body, pins) = (lp.body(), pins(cx, lp));
    let carries_floats = cx.func().dfg.block_param_types(body.header).any(is_float);
    let splits = carries_floats && body.exits.len() <= MAX_EXITS && lp.may_span_call(cx);
    if splits {
        let gain = Gain {
            per_iteration: crate::cost::STORE_TO_LOAD,
            ..Gain::default()
        };
        if lp
            .begin_copy(cx, Transform::SplitRange, None, &gain)
            .is_some()
        {
            split(cx, &body);
        }
    }
    if !pins.is_empty() && cx.attempt(Transform::Pin, Some(body.header), None) {
        pin(cx, &body, &pins);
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

/// The uses of invariants that Cranelift would compute again in each iteration.
fn pins(cx: &mut Context, lp: &Loop) -> Vec<(Inst, Value)> {
    let (body, invariance, func) = (lp.body(), lp.invariance(cx), cx.func());
    let mut pins = Vec::new();
    for exit in &body.exits {
        let test = Test::of(func, ir::terminator(func, exit.from));
        let compare = test.and_then(|test| ir::defining_inst(func, test.condition));
        let Some(compare) = compare.filter(|&it| ir::opcode(func, it) == Opcode::Icmp) else {
            continue;
        };
        if body.contains(ir::block_of(func, compare)) && !invariance.is_redundant(func, compare) {
            let Comparison { lhs, rhs, .. } =
                Comparison::of(func, func.dfg.first_result(compare), true);
            let bounds = [Some(lhs), rhs].into_iter().flatten();
            let bounds =
                bounds.filter(|&it| invariance.contains(func, it) && is_recomputed(cx, it));
            pins.extend(bounds.map(|bound| (compare, bound)));
        }
    }
    for inst in body
        .insts(func)
        .filter(|&it| !invariance.is_redundant(func, it))
    {
        let args = ir::arguments(func, inst).into_iter();
        let floats =
            args.filter(|&it| is_float(func.dfg.value_type(it)) && ir::is_constant(func, it));
        pins.extend(floats.map(|constant| (inst, constant)));
    }
    pins.retain(|&(user, _)| lp.frequency(cx, user) >= MIN_FREQUENCY);

    // A bound replaces its operand in a register, but a constant needs one more.
    let (mut pressure, mut admitted) = (None::<Pressure>, FxHashMap::default());
    pins.retain(|&(_, value)| {
        let ty = cx.func().dfg.value_type(value);
        RegisterClass::of(ty).0 == RegisterClass::Integer
            || *admitted
                .entry(cx.number(value))
                .or_insert_with(|| pressure.get_or_insert_with(|| lp.pressure(cx)).reserve(ty))
    });
    pins
}

/// Whether the e-graph may take the integer `value` apart again.
fn is_recomputed(cx: &Context, value: Value) -> bool {
    use Opcode::*;
    let is_word = ir::is_word(cx.func().dfg.value_type(value));
    is_word
        && matches!(
            ir::binary(cx.func(), value),
            Some((Iadd | Isub | Band | Bor | Bxor, _))
        )
}

fn pin(cx: &mut Context, body: &Body, pins: &[(Inst, Value)]) {
    let mut pinned = FxHashMap::default();
    for &(user, value) in pins {
        let key = (cx.number(value), cx.func().dfg.value_type(value));
        let own = *pinned.entry(key).or_insert_with(|| {
            cx.hoist_value(body, value);
            cx.append(body.preheader, |at| opaque(at, value))
        });
        cx.map_operands(user, |operand| if operand == value { own } else { operand });
    }
}

/// Copies the floats that enter and leave the closed loop `body`.
fn split(cx: &mut Context, body: &Body) {
    copy_floats(cx, body.entry_edge());
    for &exit in &body.exits {
        let is_call = ir::opcode(cx.func(), ir::terminator(cx.func(), exit.from)).is_call();
        if !is_call
            && exit
                .values(cx.func())
                .any(|it| is_float(cx.func().dfg.value_type(it)))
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

/// The scalar `value` by another name. A float passes through an integer register on the way.
fn opaque(at: &mut FuncCursor, value: Value) -> Value {
    let (ty, bits) = (at.func.dfg.value_type(value), edit::to_bits(at, value));
    let word = edit::extend(at, bits, false);
    // A zero in the high half would make this an extension.
    let one = edit::integer(at, ir::WORD, 1);
    let pair = at.ins().iconcat(word, one);
    let (low, _) = at.ins().isplit(pair);
    edit::from_bits(at, low, 0, ty)
}
