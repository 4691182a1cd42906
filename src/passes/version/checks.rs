//! Finds the checks that a test of their ranges can stand in for.

use crate::context::Context;
use crate::ir::{self, Comparison, Linear, Test};
use crate::loops::{Assumptions, Body, Recurrence, ScalarEvolution};
use crate::ranges::Claim;
use alloc::boxed::Box;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};

/// How many `band`s and `bor`s of one condition are taken apart.
const MAX_CONNECTIVES: u32 = 32;
/// An index that is known only to be below this would fail the test of almost any real array.
const MAX_SLACK: i64 = 1 << 16;

/// A test in the loop, which passes in every iteration if `condition` holds ahead of it.
pub(super) struct Check {
    pub inst: Inst,
    pub condition: Condition,
    /// How many comparisons the test itself makes.
    pub comparisons: usize,
}

pub(super) enum Condition {
    Bound(Bound),
    All(Box<[Condition; 2]>),
    Any(Box<[Condition; 2]>),
}

/// `lhs cc rhs`, at the worst ends of the ranges of its sides.
pub(super) struct Bound {
    pub cc: IntCC,
    pub lhs: Recurrence,
    pub rhs: Recurrence,
    /// Whether the sides move together, so that the first iteration decides.
    pub is_in_step: bool,
}

impl Condition {
    /// How many comparisons it takes, and what they assume.
    pub(super) fn cost(&self) -> (usize, Assumptions) {
        match self {
            Self::Bound(bound) => (1, bound.lhs.assumptions.union(bound.rhs.assumptions)),
            Self::All(parts) | Self::Any(parts) => {
                let [a, b] = parts.each_ref().map(Self::cost);
                (a.0 + b.0, a.1.union(b.1))
            }
        }
    }
}

/// For a branch that leaves for a cold block, whether the loop goes on when its condition is non-zero.
pub(super) fn guarded_exit(cx: &Context, body: &Body, branch: Inst) -> Option<bool> {
    let block = ir::block_of(cx.func(), branch);
    let (exit, stays_if) = body.exit_of(cx, block)?;
    (cx.is_cold(exit.target(cx.func())) && !cx.ends_strip(block)).then_some(stays_if)
}

/// `inst` as a check. Unless the loop `is_counted`, nothing in its condition may move.
pub(super) fn of(
    cx: &mut Context,
    body: &Body,
    evolution: &ScalarEvolution,
    is_counted: bool,
    inst: Inst,
) -> Option<Check> {
    let func = cx.func();
    let test = Test::of(func, inst).filter(|_| !cx.is_cold(ir::block_of(func, inst)))?;
    let passes_if = test.survives_if.or_else(|| guarded_exit(cx, body, inst))?;
    let exit = body
        .exit_of(cx, ir::block_of(func, inst))
        .filter(|_| test.survives_if.is_none());
    let mut search = Search {
        resumes: exit.is_some_and(|(exit, _)| cx.tables.block_marks[exit.target(func)].fallback),
        evolution,
        is_counted,
        connectives: 0,
    };
    Some(Check {
        inst,
        condition: search.sufficient(cx, test.condition, passes_if)?,
        comparisons: search.connectives as usize + 1,
    })
}

struct Search<'a> {
    evolution: &'a ScalarEvolution,
    is_counted: bool,
    /// Whether the loop is entered again after the test fails.
    resumes: bool,
    connectives: u32,
}

impl Search<'_> {
    /// What ensures that `value` is non-zero (if `holds`) or zero (if not) in every iteration.
    fn sufficient(&mut self, cx: &mut Context, value: Value, holds: bool) -> Option<Condition> {
        let comparison = Comparison::of(cx.func(), value, holds);
        let tested = cx.number(comparison.lhs).base;
        let is_compound = self.connectives < MAX_CONNECTIVES
            && comparison.rhs.is_none()
            && !comparison.is_ordering()
            && !self.evolution.is_invariant(cx, tested);
        let flags =
            is_compound.then(|| flags_of(cx.func(), comparison.lhs, &mut { MAX_CONNECTIVES }));
        let Some((opcode, parts)) = flags.flatten() else {
            return self.of_comparison(cx, comparison).map(Condition::Bound);
        };
        self.connectives += 1;
        let holds = comparison.cc == IntCC::NotEqual;
        let [first, second] = parts.map(|part| self.sufficient(cx, part, holds));
        match ((opcode == Opcode::Band) == holds, first, second) {
            (true, first, second) => Some(Condition::All(Box::new([first?, second?]))),
            (false, Some(first), Some(second)) => Some(Condition::Any(Box::new([first, second]))),
            (false, first, second) => first.or(second),
        }
    }

    fn of_comparison(&self, cx: &mut Context, comparison: Comparison) -> Option<Bound> {
        let mut claim = Claim::of(cx, comparison)?;
        if matches!(
            claim.cc,
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual
        ) {
            claim = claim.swapped();
        }
        if matches!(
            claim.cc,
            IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual
        ) {
            claim.lhs = self
                .evolution
                .ceiling(cx, claim.lhs, claim.ty)
                .unwrap_or(claim.lhs);
        }
        let Claim { cc, lhs, rhs, ty } = claim;
        let mut side = |number: Linear| {
            let recurrence = self.evolution.of_number(cx, number, ty)?;
            let is_bounded = self.is_counted || !self.evolution.needs_count(&recurrence);
            (is_bounded && recurrence.slack < MAX_SLACK && recurrence.spread == 0)
                .then_some(recurrence)
        };
        let (lhs, rhs) = (side(lhs)?, side(rhs)?);
        let is_in_step = lhs.is_affine() && rhs.is_affine() && lhs.step == rhs.step;
        let rises =
            |it: &Recurrence| it.moves() && it.step.as_constant().is_none_or(|step| step > 0);
        let cc = match cc {
            _ if is_in_step => cc,
            // A counter that must not meet a limit is expected to stay short of it, unless
            // meeting it only makes room for more.
            IntCC::NotEqual if lhs.moves() != rhs.moves() && !self.resumes => {
                match rises(&lhs) || rhs.moves() && !rises(&rhs) {
                    true => IntCC::UnsignedLessThan,
                    false => IntCC::UnsignedGreaterThan,
                }
            }
            IntCC::Equal | IntCC::NotEqual => return None,
            // Their ranges would overlap, though the two may never meet.
            _ if !lhs.is_invariant() && !rhs.is_invariant() && lhs.moves() == rhs.moves() => {
                return None;
            }
            _ => cc,
        };
        Some(Bound {
            cc,
            lhs,
            rhs,
            is_in_step,
        })
    }
}

/// The opcode and operands of `value`, if it is a `band` or `bor` of values that are zero or one.
fn flags_of(func: &Function, value: Value, budget: &mut u32) -> Option<(Opcode, [Value; 2])> {
    *budget = budget.checked_sub(1)?;
    ir::binary(func, value).filter(|(opcode, parts)| {
        let is_flag =
            |&part: &Value| ir::is_boolean(func, part) || flags_of(func, part, budget).is_some();
        matches!(opcode, Opcode::Band | Opcode::Bor) && parts.iter().all(is_flag)
    })
}
