//! How integers change from one trip to the next.
//!
//! ```text
//! header(i):                      ; step 1
//!     v1 = imul i, 4              ; step 4
//!     v2 = uextend.i64 v1         ; step 4, provided that v1 does not wrap
//!     v3 = uload8.i64 ...         ; no step, but at most 255
//!     v4 = iadd v2, v3            ; step 4, plus up to 255
//! ```
//!
//! Steps hold modulo the width of the type, as CLIF's arithmetic does. An extension keeps the step
//! only while its operand does not wrap, which is for the client to prove or to test.

use super::{Body, Invariance};
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value, ValueDef};
use rustc_hash::FxHashMap;

/// With steps below this and under 2^31 trips, distances cannot overflow an `i64`.
const MAX_STEP: i64 = 1 << 28;

/// The largest constant factor of a [`Step::Scaled`].
const MAX_FACTOR: i64 = 1 << 10;

const MAX_SLACK: i64 = 1 << 48;

/// How deep to look for the increments of one variable.
const MAX_DEPTH: u32 = 12;

/// How much a value grows per trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// By at least the first constant and at most the second.
    Between(i64, i64),
    /// By an invariant value times a positive constant.
    Scaled(Value, i64),
}

impl Step {
    /// The step of an invariant value.
    pub const NONE: Self = Self::Between(0, 0);

    /// The step, if it is always the same constant.
    pub fn exact(self) -> Option<i64> {
        match self {
            Self::Between(least, most) if least == most => Some(least),
            _ => None,
        }
    }

    fn between(least: i64, most: i64) -> Option<Self> {
        (least > -MAX_STEP && most < MAX_STEP).then_some(Self::Between(least, most))
    }

    fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (step, Self::NONE) | (Self::NONE, step) => Some(step),
            // Steps that cancel would pass for an invariant, which no client tests for wrapping.
            (Self::Between(a, b), Self::Between(c, d)) => {
                Self::between(a + c, b + d).filter(|&sum| sum != Self::NONE)
            }
            _ => None,
        }
    }

    fn times(self, by: i64) -> Option<Self> {
        match self {
            Self::Between(least, most) => {
                let (a, b) = (least.checked_mul(by)?, most.checked_mul(by)?);
                Self::between(a.min(b), a.max(b))
            }
            Self::Scaled(value, factor) => Self::scaled(value, factor.checked_mul(by)?),
        }
    }

    fn scaled(value: Value, factor: i64) -> Option<Self> {
        (1..=MAX_FACTOR)
            .contains(&factor)
            .then_some(Self::Scaled(value, factor))
    }
}

/// On trip `k` a value is its *anchor*, plus `k` steps, plus anything from zero to `slack`.
///
/// The anchor is its value on the first trip, with each merely bounded part taken as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evolution {
    /// The growth per trip.
    pub step: Step,
    /// The most that parts known only to be small can add.
    pub slack: i64,
    /// Whether the value is itself such a part.
    pub is_bounded_only: bool,
}

impl Evolution {
    /// The evolution of an invariant value.
    pub const INVARIANT: Self = Self::stepping(Step::NONE);

    const fn stepping(step: Step) -> Self {
        Self {
            step,
            slack: 0,
            is_bounded_only: false,
        }
    }

    fn new(step: Step, slack: i64) -> Option<Self> {
        (0..MAX_SLACK).contains(&slack).then_some(Self {
            slack,
            ..Self::stepping(step)
        })
    }

    fn times(self, by: i64) -> Option<Self> {
        Self::new(self.step.times(by)?, self.slack.checked_mul(by)?)
    }

    /// The step, if it is a constant and all there is to the value.
    pub fn exact_step(self) -> Option<i64> {
        self.step.exact().filter(|_| self.slack == 0)
    }
}

/// An exit that bounds the number of trips: the loop goes on while `value cc bound`.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// The block on the spine that ends in the test.
    pub block: Block,
    /// The value that counts.
    pub value: Value,
    /// Its step, which leads towards the bound: a constant other than zero, or scaled.
    pub step: Step,
    /// An ordering, or `NotEqual`.
    pub cc: IntCC,
    /// The invariant bound, or `None` for zero.
    pub bound: Option<Value>,
}

impl Counter {
    /// Whether the counter is certain to reach its bound, since it cannot step over it.
    pub fn always_ends(&self) -> bool {
        let is_inclusive = matches!(
            self.cc.unsigned(),
            IntCC::UnsignedLessThanOrEqual | IntCC::UnsignedGreaterThanOrEqual
        );
        matches!(self.step.exact(), Some(1 | -1)) && !is_inclusive
    }
}

/// The evolutions of the values of one loop, whose trips must be acyclic.
pub struct Induction<'a> {
    body: &'a Body,
    invariance: &'a Invariance,
    known: FxHashMap<Value, Evolution>,
}

impl<'a> Induction<'a> {
    /// Analyses `body`. `seeds` gives the steps of loads that the caller knows to be counters.
    pub fn of(
        cx: &Context,
        body: &'a Body,
        invariance: &'a Invariance,
        seeds: &[(Value, Step)],
    ) -> Self {
        let func = cx.func();
        let known = seeds
            .iter()
            .map(|&(value, step)| (value, Evolution::stepping(step)))
            .collect();
        let mut this = Self {
            body,
            invariance,
            known,
        };
        for (position, &param) in func.dfg.block_params(body.header).iter().enumerate() {
            let next = cx.arg(body.back_edge, position);
            let step = next.and_then(|next| this.increment(cx, next, &|value| value == param));
            this.known
                .extend(step.map(|step| (param, Evolution::stepping(step))));
        }
        for inst in body.insts(func) {
            if let &[result] = func.dfg.inst_results(inst)
                && ir::is_word(func.dfg.value_type(result))
                && this.get(func, result).is_none()
                && let Some(evolution) = this.derive(func, inst).or_else(|| bounded(cx, inst))
            {
                this.known.insert(result, evolution);
            }
        }
        this
    }

    /// How `value` evolves, if that is known.
    pub fn get(&self, func: &Function, value: Value) -> Option<Evolution> {
        match self.invariance.contains(func, self.body, value) {
            true => Some(Evolution::INVARIANT),
            false => self.known.get(&func.dfg.resolve_aliases(value)).copied(),
        }
    }

    /// Whether `value` is not invariant.
    pub fn varies(&self, func: &Function, value: Value) -> bool {
        !self.invariance.contains(func, self.body, value)
    }

    /// The evolution of each value that is not invariant, where it is known.
    pub fn into_evolutions(self) -> FxHashMap<Value, Evolution> {
        self.known
    }

    /// How much `value` exceeds the value that `is_start` accepts, from which one trip computes it.
    pub fn increment(
        &self,
        cx: &Context,
        value: Value,
        is_start: &dyn Fn(Value) -> bool,
    ) -> Option<Step> {
        let is_word = ir::is_word(cx.func().dfg.value_type(value));
        is_word.then(|| self.increment_within(cx, value, is_start, &mut (4 * MAX_DEPTH)))?
    }

    fn increment_within(
        &self,
        cx: &Context,
        value: Value,
        is_start: &dyn Fn(Value) -> bool,
        fuel: &mut u32,
    ) -> Option<Step> {
        let func = cx.func();
        *fuel = fuel.checked_sub(1)?;
        if is_start(value) {
            return Some(Step::NONE);
        }
        if let ValueDef::Param(join, position) = func.dfg.value_def(value) {
            if join == self.body.header || !self.body.contains(join) {
                return None;
            }
            let (mut least, mut most) = (i64::MAX, i64::MIN);
            for edge in cx.graph().preds(join) {
                let Step::Between(low, high) =
                    self.increment_within(cx, cx.arg(edge, position)?, is_start, fuel)?
                else {
                    return None;
                };
                (least, most) = (least.min(low), most.max(high));
            }
            return Some(Step::Between(least, most));
        }
        let (opcode, [a, b]) = ir::binary(func, value)?;
        let amount = |value| match ir::constant(func, value) {
            Some(constant) => Step::between(constant, constant),
            None if self.invariance.contains(func, self.body, value) => Step::scaled(value, 1),
            None => ir::is_boolean(func, value).then_some(Step::Between(0, 1)),
        };
        let (rest, added) = match (opcode, amount(b)) {
            (Opcode::Iadd, Some(added)) => (a, added),
            (Opcode::Iadd, None) => (b, amount(a)?),
            (Opcode::Isub, Some(taken)) => (a, taken.times(-1)?),
            _ => return None,
        };
        self.increment_within(cx, rest, is_start, fuel)?.plus(added)
    }

    fn derive(&self, func: &Function, inst: Inst) -> Option<Evolution> {
        let args = ir::arguments(func, inst);
        let of = |position: usize| self.get(func, args[position]);
        let sum =
            |a: Evolution, b: Evolution| Evolution::new(a.step.plus(b.step)?, a.slack + b.slack);
        let product = |varying: usize, other: usize| match ir::constant(func, args[other]) {
            Some(by) => of(varying)?.times(by),
            None if of(other)? == Evolution::INVARIANT => {
                Step::scaled(args[other], of(varying)?.exact_step()?).map(Evolution::stepping)
            }
            None => None,
        };
        match ir::opcode(func, inst) {
            Opcode::Iadd | Opcode::UaddOverflowTrap => sum(of(0)?, of(1)?),
            Opcode::Isub => sum(of(0)?, of(1)?.times(-1)?),
            Opcode::Imul => product(0, 1).or_else(|| product(1, 0)),
            Opcode::Ishl => {
                let shift =
                    ir::constant(func, args[1])? as u32 % func.dfg.value_type(args[0]).bits();
                of(0)?.times(1 << shift)
            }
            Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce
                if ir::is_word(func.dfg.value_type(args[0])) =>
            {
                of(0)?.times(1)
            }
            _ => None,
        }
    }

    /// The exit that bounds the trips, by preference the one at the latch.
    pub fn counter(&self, cx: &Context) -> Option<Counter> {
        let spine = self
            .body
            .blocks
            .iter()
            .rev()
            .filter(|&&block| self.body.is_on_spine(block));
        let mut counters = spine.filter_map(|&block| self.counter_at(cx, block));
        counters.next()
    }

    fn counter_at(&self, cx: &Context, block: Block) -> Option<Counter> {
        let func = cx.func();
        let (exit, stays_if) = self.body.exit_of(cx, block)?;
        if cx.is_cold(exit.target(func)) {
            return None;
        }
        let condition = Test::of(func, ir::terminator(func, block))?.condition;
        let Comparison { cc, lhs, rhs } = Comparison::of(func, condition, stays_if);
        let step_of = |value: Option<Value>| match value.map(|value| self.get(func, value)) {
            None => Some(Step::NONE),
            Some(Some(Evolution {
                step: step @ Step::Scaled(..),
                slack: 0,
                ..
            })) => Some(step),
            Some(evolution) => evolution?
                .exact_step()
                .map(|step| Step::Between(step, step)),
        };
        let (value, step, cc, bound) = match (step_of(Some(lhs))?, step_of(rhs)?) {
            (Step::NONE, Step::NONE) => return None,
            (step, Step::NONE) => (lhs, step, cc, rhs),
            (Step::NONE, step) => (rhs?, step, cc.swap_args(), Some(lhs)),
            _ => return None,
        };
        let ascends = step.exact().is_none_or(|step| step > 0);
        let approaches = match cc.unsigned() {
            IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual => ascends,
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => !ascends,
            cc => cc == IntCC::NotEqual,
        };
        approaches.then_some(Counter {
            block,
            value,
            step,
            cc,
            bound,
        })
    }
}

/// The evolution of a result that is small whatever the operands are.
fn bounded(cx: &Context, inst: Inst) -> Option<Evolution> {
    let result = cx.func().dfg.first_result(inst);
    if !ir::is_word(cx.func().dfg.value_type(result)) {
        return None;
    }
    let bounds = Some(crate::ranges::intrinsic_bounds(cx, result)).filter(|it| !it.is_any())?;
    let most = bounds.read(false).max;
    let evolution = Evolution::new(Step::NONE, most.try_into().ok().filter(|&most| most > 0)?)?;
    Some(Evolution {
        is_bounded_only: true,
        ..evolution
    })
}
