//! Runs the iterations of an outer loop in the lanes of vectors, where its inner loop sums floats or
//! walks down a column.
//!
//! ```text
//! for j:  s = 0                             for j by 4:  s = [0, 0, 0, 0]
//!         for k:  s += a[k] * b[k][j]   =>               for k:  s += a[k] * b[k][j..j+4]
//!         c[j] = s                                       c[j..j+4] = s
//! ```
//!
//! No branch depends on `j` or on memory, so all lanes take one path, and each does what its
//! iteration did, in the same order. Tests ahead of the nest show that no lane touches bytes that
//! another writes.
//!
//! If an access can fault, a scalar iteration goes first. Its rows are at most a page apart, so it
//! touches every page from the first row to the last, and vectors run until a last row would leave
//! its page. The last iteration is always scalar, so no value of a vector leaves the nest.

mod apply;
mod columns;
mod lanes;

use super::iteration;
use crate::context::Context;
use crate::cost::vector::VectorUnit;
use crate::loops::{Body, Loop};
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use columns::Columns;
use lanes::Lanes;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let body = lp.body();
    if lp.is_innermost() || lp.is_auxiliary(cx) || iteration::screen(cx, &body).is_err() {
        return;
    }
    // Most nests are not of this kind, and their inner loops will have remarks of their own.
    let Some(columns) = inner_loop(cx, lp, &body).and_then(|inner| Columns::of(cx, lp, inner))
    else {
        return;
    };
    let Some(unit) = VectorUnit::of(cx.isa()) else {
        return;
    };
    let Some(lanes) = Lanes::of(cx, unit, &body, &columns) else {
        return lp.decline(cx, Transform::VectorizeNest, None, Reason::Scalar);
    };
    if !lanes.pays() {
        lp.decline(cx, Transform::VectorizeNest, None, Reason::Unprofitable);
    } else if !cx.can_grow(3 * lp.size(cx) + lanes.size() + 24 * columns.all.len()) {
        lp.decline(cx, Transform::VectorizeNest, None, Reason::Budget);
    } else if cx.attempt(Transform::VectorizeNest, Some(body.header), None) {
        apply::apply(cx, Body::clone(&body), lp.evolution(cx), &columns, &lanes);
    }
}

/// The one loop in `body`, if it is in simplified form.
fn inner_loop(cx: &mut Context, lp: &Loop, body: &Body) -> Option<Body> {
    let mut headers = body
        .blocks
        .iter()
        .filter(|&&block| body.starts_inner_cycle(cx, block));
    let (Some(&header), None) = (headers.next(), headers.next()) else {
        return None;
    };
    let is_entry = |from| body.position(from) < body.position(header);
    let preds: Vec<_> = cx.graph().preds(header).map(|edge| edge.from).collect();
    let preheader = *preds.iter().find(|&&from| is_entry(from))?;
    let is_natural = lp.structure().loop_headed_by(header).is_some();
    if preds.len() != 2 || !cx.ends_in_jump(preheader) || !is_natural {
        return None;
    }
    cx.body_after(preheader)
}
