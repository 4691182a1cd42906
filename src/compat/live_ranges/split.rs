//! Live-range splitting: copies values at the edges of a loop, with instructions that remain.

use super::{is_float, opaque};
use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::{Gain, STORE_TO_LOAD};
use crate::ir;
use crate::loops::Loop;
use crate::remark::Transform;
use cranelift_codegen::ir::BlockArg;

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
