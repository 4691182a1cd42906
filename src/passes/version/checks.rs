//! Finds the checks that a test of their ranges can stand in for.

use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use crate::loops::{Body, Evolution, Induction, Step};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};

/// How many levels of `band` and `bor` are taken apart.
const MAX_DEPTH: u32 = 4;

/// A test in the loop, which passes on every trip if `condition` holds ahead of it.
pub(super) struct Check {
    pub inst: Inst,
    pub condition: Condition,
}

pub(super) enum Condition {
    /// It holds at the worst ends of the ranges of its sides.
    Throughout(Comparison),
    /// It holds on the first trip, and its sides move in step.
    InStep(Comparison),
    All(Box<[Condition; 2]>),
    Any(Box<[Condition; 2]>),
}

impl Condition {
    pub(super) fn comparisons(&self) -> usize {
        match self {
            Self::Throughout(_) | Self::InStep(_) => 1,
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::comparisons).sum(),
        }
    }
}

/// For a branch that leaves for a cold block, whether the loop goes on when its condition is non-zero.
pub(super) fn guarded_exit(cx: &Context, body: &Body, branch: Inst) -> Option<bool> {
    let (exit, stays_if) = body.exit_of(cx, ir::block_of(cx.func(), branch))?;
    cx.is_cold(exit.target(cx.func())).then_some(stays_if)
}

pub(super) fn of(cx: &Context, body: &Body, induction: &Induction, inst: Inst) -> Option<Check> {
    let func = cx.func();
    let test = Test::of(func, inst).filter(|_| !cx.is_cold(ir::block_of(func, inst)))?;
    let passes_if = test.survives_if.or_else(|| guarded_exit(cx, body, inst))?;
    let condition = sufficient(func, induction, test.condition, passes_if, MAX_DEPTH)?;
    Some(Check { inst, condition })
}

/// What ensures that `value` is non-zero (if `holds`) or zero (if not) on every trip.
fn sufficient(
    func: &Function,
    induction: &Induction,
    value: Value,
    holds: bool,
    depth: u32,
) -> Option<Condition> {
    let comparison = Comparison::of(func, value, holds);
    let is_compound = depth > 0
        && comparison.rhs.is_none()
        && !comparison.is_ordering()
        && induction.varies(func, comparison.lhs);
    let Some((opcode, parts)) = flags_of(func, comparison.lhs, depth).filter(|_| is_compound)
    else {
        return of_comparison(func, induction, comparison);
    };
    let holds = comparison.cc == IntCC::NotEqual;
    let [first, second] = parts.map(|part| sufficient(func, induction, part, holds, depth - 1));
    match ((opcode == Opcode::Band) == holds, first, second) {
        (true, first, second) => Some(Condition::All(Box::new([first?, second?]))),
        (false, Some(first), Some(second)) => Some(Condition::Any(Box::new([first, second]))),
        (false, first, second) => first.or(second),
    }
}

/// The opcode and operands of `value`, if it is a `band` or `bor` of values that are zero or one.
fn flags_of(func: &Function, value: Value, depth: u32) -> Option<(Opcode, [Value; 2])> {
    let is_flag = |&part: &Value| {
        ir::is_boolean(func, part) || depth > 0 && flags_of(func, part, depth - 1).is_some()
    };
    ir::binary(func, value).filter(|(opcode, parts)| {
        matches!(opcode, Opcode::Band | Opcode::Bor) && parts.iter().all(is_flag)
    })
}

fn of_comparison(
    func: &Function,
    induction: &Induction,
    comparison: Comparison,
) -> Option<Condition> {
    let evolution = |side: Option<Value>| {
        side.map_or(Some(Evolution::INVARIANT), |side| induction.get(func, side))
    };
    let (lhs, rhs) = (evolution(Some(comparison.lhs))?, evolution(comparison.rhs)?);
    // An index known only by its type would fail the test of almost any real array.
    let is_tight = |side: Evolution| {
        side.slack < 1 << 16 && side.step.exact().is_some() || matches!(side.step, Step::Scaled(..))
    };
    let condition = match (lhs == Evolution::INVARIANT, rhs == Evolution::INVARIANT) {
        (true, true) => Condition::Throughout(comparison),
        (true, false) if comparison.is_ordering() && is_tight(rhs) => {
            Condition::Throughout(comparison)
        }
        (false, true) if comparison.is_ordering() && is_tight(lhs) => {
            Condition::Throughout(comparison)
        }
        (false, false) if lhs.exact_step()? == rhs.exact_step()? => Condition::InStep(comparison),
        _ => return None,
    };
    ir::is_word(func.dfg.value_type(comparison.lhs)).then_some(condition)
}
