//! The exits that bound how often a loop repeats.

use super::{Recurrence, ScalarEvolution};
use crate::cfg::Edge;
use crate::context::Context;
use crate::ir::{self, Comparison, Linear, Test};
use crate::ranges::Interval;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Value};
use smallvec::SmallVec;

/// An exit that every iteration passes, and at which the loop goes on while `counter cc bound`.
///
/// Both sides are affine, and they approach each other. Usually the bound stands still.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CountedExit {
    /// The edge that leaves.
    pub edge: Edge,
    /// The value that counts, and its recurrence.
    pub value: Value,
    pub counter: Recurrence,
    /// An ordering, or `NotEqual`.
    pub cc: IntCC,
    pub bound: Recurrence,
    /// Whether the counter comes from below.
    pub ascends: bool,
    /// How much closer each iteration brings the two. If it is a constant, it is positive.
    pub speed: Linear,
}

impl CountedExit {
    /// The block that ends in the test.
    pub(crate) fn block(&self) -> Block {
        self.edge.from
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.cc != self.cc.unsigned()
    }

    /// Whether the loop goes on when the counter equals the bound.
    pub(crate) fn is_inclusive(&self) -> bool {
        matches!(
            self.cc.unsigned(),
            IntCC::UnsignedLessThanOrEqual | IntCC::UnsignedGreaterThanOrEqual
        )
    }

    /// Whether the counter is certain to reach a bound that stands still, as it cannot step over it.
    pub(crate) fn always_ends(&self) -> bool {
        self.speed.as_constant() == Some(1)
            && !self.is_inclusive()
            && self.bound.is_invariant()
            && self.counter.assumptions.is_empty()
    }
}

impl ScalarEvolution {
    /// The counted exits, from the latch upwards, with those that lead to cold code.
    pub(crate) fn counted_exits(&self, cx: &mut Context) -> SmallVec<[CountedExit; 2]> {
        /// A loop with more tests than this is not searched to the end.
        const MAX_EXITS: usize = 8;
        let exits = self.body.exits.iter().rev();
        let on_spine = exits.filter(|exit| self.body.is_on_spine(exit.from));
        (on_spine.take(MAX_EXITS))
            .filter_map(|exit| self.counted_exit(cx, exit.from))
            .collect()
    }

    /// The exit at the end of `block`, which is on the spine, if it is counted.
    pub(crate) fn counted_exit(&self, cx: &mut Context, block: Block) -> Option<CountedExit> {
        let func = cx.func();
        let (edge, stays_if) = self.body.exit_of(cx, block)?;
        let condition = Test::of(func, ir::terminator(func, block))?.condition;
        let Comparison { mut cc, lhs, rhs } = Comparison::of(func, condition, stays_if);
        let mut counter = self.of(cx, lhs).filter(Recurrence::is_affine)?;
        let mut bound = match rhs {
            Some(rhs) => self.of(cx, rhs).filter(Recurrence::is_affine)?,
            None => Recurrence::invariant(Linear::constant(0), counter.ty),
        };
        let mut value = lhs;
        if !counter.moves() {
            (value, counter, cc, bound) = (rhs?, bound, cc.swap_args(), counter);
        }
        let gain = counter
            .add_scaled(cx, &bound, -1)
            .filter(Recurrence::moves)?
            .step;
        let ascends = match cc.unsigned() {
            IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual => true,
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => false,
            IntCC::NotEqual => gain.as_constant().is_none_or(|gain| gain > 0),
            _ => return None,
        };
        // Sides that move apart fast enough would seem to approach, modulo their type.
        if bound.moves() {
            let exact = (counter.step.as_constant()?).checked_sub(bound.step.as_constant()?)?;
            if gain.as_constant() != Some(exact) {
                return None;
            }
        }
        let speed = match gain.as_constant() {
            Some(gain) if (gain > 0) == ascends => Linear::constant(gain.checked_abs()?),
            // A guard requires a step that is known only at run time to be positive.
            None if ascends && !bound.moves() => gain,
            _ => return None,
        };
        Some(CountedExit {
            edge,
            value,
            counter,
            cc,
            bound,
            ascends,
            speed,
        })
    }

    /// How many iterations start if the loop leaves by `exit`, where that is a constant.
    pub(crate) fn constant_iterations(&self, cx: &mut Context, exit: &CountedExit) -> Option<u64> {
        let (counter, bound) = (exit.counter, exit.bound);
        let [first, bound] = [counter, bound].map(|side| self.on_entry(cx, side.start, side.ty));
        // This spares nearly all loops the range analysis.
        if first?.base != bound?.base {
            return None;
        }
        let (least, most) = self.iteration_bounds(cx, exit)?;
        (least == most).then_some(most)
    }

    /// The least and the most iterations that start if the loop leaves by `exit`.
    pub(crate) fn iteration_bounds(
        &self,
        cx: &mut Context,
        exit: &CountedExit,
    ) -> Option<(u64, u64)> {
        let CountedExit { counter, bound, .. } = *exit;
        let (ty, entry) = (counter.ty, self.body.preheader);
        let speed = i128::from(exit.speed.as_constant()?);
        if !counter.assumptions.is_empty() || !bound.is_invariant() {
            return None;
        }
        let first = self.on_entry(cx, counter.start, ty)?;
        let bound = self.on_entry(cx, bound.start, ty)?;
        let (from, to) = if exit.ascends {
            (first, bound)
        } else {
            (bound, first)
        };
        let difference = cx.tables.aliases.numbering.add_scaled(to, from, -1, ty)?;

        let (nearest, furthest) = if exit.cc == IntCC::NotEqual {
            let distance = self.range(cx, entry, difference, ty, false);
            // A longer step reaches the bound only from a multiple of itself.
            if speed > 1 && (distance.min != distance.max || distance.max % speed != 0) {
                return None;
            }
            (distance.min, distance.max)
        } else {
            let signed = exit.is_signed();
            let [from, to] = [from, to].map(|side| self.range(cx, entry, side, ty, signed));
            let all = Interval::of_type(ty, signed);
            let beyond = i128::from(exit.is_inclusive());
            let room = if exit.ascends {
                all.max - to.max
            } else {
                from.min - all.min
            };
            // The step that passes the bound must not wrap round to its near side.
            if room < speed - 1 + beyond {
                return None;
            }
            let mut furthest = (to.max - from.min).max(-1);
            if let Some(distance) = difference.as_constant() {
                furthest = furthest.min(ir::zero_extend(distance, ty).into());
            }
            ((to.min - from.max + beyond).max(0), furthest + beyond)
        };
        let iterations = |distance: i128| u64::try_from((distance + speed - 1) / speed + 1).ok();
        iterations(nearest).zip(iterations(furthest.max(0)))
    }
}
