//! Computes how many iterations the next strip may have.

use super::pages::PAGE;
use crate::edit;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

/// No strip needs to know of anything further away than this.
const FAR: i64 = 1 << 40;

/// Where a window is in the next iteration.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub lowest: Value,
    pub step: i64,
    pub width: i64,
}

/// The limits of a strip. Each is a step, and the bytes that it may travel, perhaps fewer than none.
#[derive(Default)]
pub(super) struct Room(SmallVec<[(i64, Value); 4]>);

impl Room {
    /// Keeps each of `windows` within one page. If `is_touched`, that is its page of the previous
    /// iteration.
    pub fn stay_in_pages(&mut self, at: &mut FuncCursor, windows: &[Position], is_touched: bool) {
        let back = i64::from(is_touched);
        let mut furthest = SmallVec::<[((i64, i64), Value); 2]>::new();
        for &Position {
            lowest,
            step,
            width,
        } in windows
        {
            // How far into its page the window is, seen from the side from which it comes.
            let trailing = if step > 0 {
                edit::add_constant(at, lowest, -back * step)
            } else {
                let highest = edit::add_constant(at, lowest, width - 1 - back * step);
                at.ins().bnot(highest)
            };
            let within = edit::integer(at, I64, PAGE - 1);
            let (shape, offset) = ((step.abs(), width), at.ins().band(trailing, within));
            match furthest.iter_mut().find(|it| it.0 == shape) {
                Some((_, other)) => *other = at.ins().umax(*other, offset),
                None => furthest.push((shape, offset)),
            }
        }
        for ((step, width), offset) in furthest {
            let limit = edit::integer(at, I64, PAGE - width + (1 - back) * step);
            self.0.push((step, at.ins().isub(limit, offset)));
        }
    }

    /// Stops `window` short of `obstacle`, which stands still, unless it has passed that.
    pub fn stay_clear(&mut self, at: &mut FuncCursor, window: Position, obstacle: Position) {
        let (behind, ahead) = match window.step > 0 {
            true => (window, obstacle),
            false => (obstacle, window),
        };
        // The bytes that the two span, less one. Once they have passed each other, this wraps.
        let highest = edit::add_constant(at, ahead.lowest, ahead.width - 1);
        let (span, far) = (
            at.ins().isub(highest, behind.lowest),
            edit::integer(at, I64, FAR),
        );
        let (span, step) = (at.ins().umin(span, far), window.step.abs());
        let bytes = edit::add_constant(at, span, 1 - window.width - obstacle.width + step);
        self.0.push((step, bytes));
    }

    /// How many of the next `count` iterations keep within the limits.
    pub fn length(self, at: &mut FuncCursor, count: Value) -> Value {
        let mut least = None;
        for (step, bytes) in self.0 {
            // A reciprocal that is rounded down can only shorten the strip.
            let (scaled, shift) = match step.count_ones() {
                1 => (bytes, step.ilog2().into()),
                _ => {
                    let reciprocal = edit::integer(at, I64, (1 << 20) / step);
                    (at.ins().imul(bytes, reciprocal), 20)
                }
            };
            let shift = edit::integer(at, I64, shift);
            let iterations = at.ins().sshr(scaled, shift);
            least = Some(least.map_or(iterations, |least| at.ins().smin(least, iterations)));
        }
        least.map_or(count, |least| {
            let zero = edit::integer(at, I64, 0);
            let room = at.ins().smax(least, zero);
            at.ins().umin(count, room)
        })
    }
}
