//! Runs several iterations of a small counted loop for each test of its bound.
//!
//! ```text
//!                                           if n - i is large:
//!                                               do a[i] = ...; ...; a[i + 3] = ... while (i += 4) != end
//! do a[i] = ... while ++i < n       =>      do a[i] = ... while ++i < n
//! ```
//!
//! The copies run as many whole rounds as leave at least one iteration, so their tests would all
//! pass. The original loop runs the rest, and is the only way out by that test. Two loops end
//! unpredictably twice where one did once, so a short run goes to the original alone.
//!
//! The copies also share their address arithmetic: each uses the first one's pointers, at a constant
//! offset. Where an address extends a narrow index, the guard tests that the index does not wrap.

pub(crate) mod fully;
mod plan;

use crate::cfg::Edge;
use crate::context::Context;
use crate::edit::{self, BlockCopy};
use crate::lineage::{Requirement, Role};
use crate::loops::{Body, Guard, Loop};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use plan::Plan;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let Some(plan) = plan::make(cx, lp) else {
        return;
    };
    let evolution = lp.evolution(cx);
    let Some(mut body) = lp.begin_copy(cx, Transform::UnrollLoop, None, &plan.gain) else {
        return;
    };
    let copies = chain_copies(cx, &body, &plan);
    let (entry, args) = (body.entry_edge(), body.entry_edge().args(cx.func()));
    let (top, rest) = (copies[0].block(body.header), cx.add_reentry(&mut body));
    cx.redirect(entry, top);
    cx.set_role(&body.blocks, Role::Remainder);
    cx.note_guard(body.header, Requirement::Iterations(plan.min_iterations));

    let start = cx.arg(entry, plan.position).expect("a jump passes values");
    let mut guard = Guard::new(cx, entry.from, rest, &args).about(evolution, &body, entry);
    let last = guard.count(&plan.exit, plan.min_iterations);
    guard.assume(plan.assumptions);
    let end = guard.emit(|at| {
        let mask = edit::integer(at, crate::ir::WORD, -(plan.factor as i64));
        let (iterations, ty) = (at.ins().band(last, mask), at.func.dfg.value_type(start));
        let (iterations, step) = (
            edit::from_bits(at, iterations, 0, ty),
            edit::integer(at, ty, plan.step),
        );
        let travelled = at.ins().imul(iterations, step);
        at.ins().iadd(start, travelled)
    });

    // Should the variable come round to `end` early, the original loop merely has more to do.
    let back_edge: Edge = copies[plan.factor - 1].edge(body.back_edge);
    let (onward, next) = (back_edge.args(cx.func()), cx.arg(back_edge, plan.position));
    let next = next.expect("a latch that counts ends in no `try_call`");
    let again = cx.append(back_edge.from, |at| {
        at.ins().icmp(IntCC::NotEqual, next, end)
    });
    cx.set_terminator(back_edge.from, |at| {
        at.ins().brif(again, top, &onward, rest, &onward)
    });
}

/// Copies the body once for each iteration of a round, with each latch but the last leading straight on.
fn chain_copies(cx: &mut Context, body: &Body, plan: &Plan) -> Vec<BlockCopy> {
    let copies: Vec<_> = (0..plan.factor)
        .map(|_| cx.copy_blocks(&body.blocks))
        .collect();
    cx.tables.block_marks[copies[0].block(body.header)].fallback = true;
    copies
        .iter()
        .for_each(|copy| cx.set_role(copy.blocks(), Role::Unrolled));
    for (number, pair) in (1..).zip(copies.windows(2)) {
        let args = pair[0].edge(body.back_edge).args(cx.func());
        cx.set_jump(
            pair[0].block(body.latch()),
            pair[1].block(body.header),
            &args,
        );
        for &(access, step) in &plan.strides {
            let pointer = copies[0].value(access.pointer);
            cx.set_address(
                pair[1].inst(access.inst),
                pointer,
                access.offset + number * step,
            );
        }
    }
    copies
}
