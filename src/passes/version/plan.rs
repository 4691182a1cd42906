//! Decides whether a loop is worth versioning, and lists what the test must show.

use super::cells::{self, Cells};
use crate::context::Context;
use crate::ir::{self, Comparison, Effect, Test};
use crate::loops::{Body, Counter, Evolution, Induction, Step};
use crate::remark::{Reason, Refusal};
use cranelift_codegen::ir::{Block, Inst, Value};
use rustc_hash::FxHashMap;

/// The largest loop that is versioned, which bounds the quadratic parts of the search.
pub(super) const MAX_SIZE: usize = 600;

/// The most comparisons that one test makes.
const MAX_TESTS: usize = 32;

/// How many instructions of the loop each point of gain pays for. Two copies are made.
const SIZE_PER_GAIN: usize = 16;

/// What breaking a chain from a store to the next trip's load is worth, in instructions.
pub(super) const CHAIN_GAIN: usize = 4;

/// What removing a check is worth, in instructions.
const CHECK_GAIN: usize = 2;

/// About how many instructions one comparison of the test takes.
const TEST_COST: usize = 4;

/// How often one loop is peeled or versioned.
const MAX_PEELS: u8 = 3;

/// A test in the loop that passes on every trip if `comparison` holds at both ends of its range.
pub(super) struct Check {
    pub inst: Inst,
    pub comparison: Comparison,
}

pub(super) struct Plan {
    /// The block that the trip ahead of the test must pass.
    pub via: Block,
    pub gain: usize,
    pub cells: Cells,
    pub checks: Vec<Check>,
    /// The exit that bounds the trips.
    pub counter: Option<Counter>,
    /// The fewest trips, after the first, for which the fast loop is entered.
    pub min_trips: i64,
    /// How each integer of the loop evolves.
    pub evolutions: FxHashMap<Value, Evolution>,
}

/// Fails with `None` if the loop has nothing that versioning is for.
pub(super) fn make(cx: &mut Context, body: &Body) -> Result<Plan, Option<Refusal>> {
    let size = body.size(cx.func());
    if !is_promising(cx, body)
        || cx.tables.block_marks[body.header].peels >= MAX_PEELS
        || !body.is_acyclic(cx)
    {
        return Err(None);
    }
    if size > MAX_SIZE {
        return Err(Some(Reason::Budget.into()));
    }
    let plain = make_via(cx, body, size, body.header);
    let is_stuck = match &plain {
        Ok(plan) => plan.cells.unbounded.is_some(),
        Err(refusal) => refusal.is_some_and(|refusal| refusal.reason == Reason::Unbounded),
    };
    // The base of a conditional store may be loaded only on the trips that store.
    let stores = |&&block: &&Block| {
        let mut insts = cx.func().layout.block_insts(block);
        !body.is_on_spine(block)
            && !cx.is_cold(block)
            && insts.any(|inst| matches!(cx.effect(inst), Effect::Store(_)))
    };
    match body.blocks.iter().rfind(stores).filter(|_| is_stuck) {
        Some(&via) => match make_via(cx, body, size, via) {
            Ok(plan) if plan.gain > plain.as_ref().map_or(0, |plain| plain.gain) => Ok(plan),
            _ => plain,
        },
        None => plain,
    }
}

fn make_via(
    cx: &mut Context,
    body: &Body,
    size: usize,
    via: Block,
) -> Result<Plan, Option<Refusal>> {
    let passed = body.spine_through(cx, via);
    let cells = cells::find(cx, body, &passed).ok_or(Some(Reason::Budget.into()))?;
    let induction = Induction::of(cx, body, &cells.invariance, &cells.counters);
    let counter = induction.counter(cx);
    let is_reused = |inst| cells.reused.iter().any(|pair| pair.0 == inst);
    let tests = body
        .insts(cx.func())
        .filter(|&inst| counter.is_some() && !is_reused(inst));
    let checks: Vec<_> = tests
        .filter_map(|inst| range_check(cx, body, &induction, inst))
        .collect();

    let tests = cells.apart.len() + checks.len();
    let gain = cells.gain + CHECK_GAIN * checks.len();
    if gain == 0 || tests == 0 {
        return Err(cells
            .unbounded
            .map(|store| Reason::Unbounded.because_of(store)));
    }
    // Without a trip count, the test must be cheap enough for a loop that ends at once.
    let gain = gain + cells.reused.len() / 2;
    if gain * SIZE_PER_GAIN < size || tests > if counter.is_some() { MAX_TESTS } else { 3 } {
        return Err(Some(Reason::Unprofitable.into()));
    }
    let min_trips = (3 + TEST_COST * (tests + 1) / gain) as i64;
    let evolutions = induction.into_evolutions();
    Ok(Plan {
        via,
        gain,
        cells,
        checks,
        counter,
        min_trips,
        evolutions,
    })
}

/// Whether the loop has a check, or both loads and stores, and no hot call that would dwarf the gain.
fn is_promising(cx: &Context, body: &Body) -> bool {
    let (mut loads, mut stores, mut checks) = (false, false, false);
    for inst in body.insts(cx.func()) {
        match cx.effect(inst) {
            Effect::Load(_) => loads = true,
            Effect::Store(_) => stores = true,
            Effect::Check => checks = true,
            Effect::Branch => checks |= guarded_exit(cx, body, inst).is_some(),
            effect if effect.is_barrier() && !cx.is_cold(ir::block_of(cx.func(), inst)) => {
                return false;
            }
            _ => {}
        }
    }
    checks || loads && stores
}

/// For a branch that leaves for a cold block, whether the loop goes on when its condition is non-zero.
fn guarded_exit(cx: &Context, body: &Body, branch: Inst) -> Option<bool> {
    let (exit, stays_if) = body.exit_of(cx, ir::block_of(cx.func(), branch))?;
    cx.is_cold(exit.target(cx.func())).then_some(stays_if)
}

fn range_check(cx: &Context, body: &Body, induction: &Induction, inst: Inst) -> Option<Check> {
    let func = cx.func();
    let test = Test::of(func, inst).filter(|_| !cx.is_cold(ir::block_of(func, inst)))?;
    let passes_if = test.survives_if.or_else(|| guarded_exit(cx, body, inst))?;
    let comparison = Comparison::of(func, test.condition, passes_if);
    let evolution = |side: Option<Value>| {
        side.map_or(Some(Evolution::INVARIANT), |side| induction.get(func, side))
    };
    let (lhs, rhs) = (evolution(Some(comparison.lhs))?, evolution(comparison.rhs)?);
    // An index known only by its type would fail the test of almost any real array.
    let is_tight = |side: Evolution| {
        side.slack < 1 << 16 && side.step.exact().is_some() || matches!(side.step, Step::Scaled(..))
    };
    let is_monotone = match (lhs == Evolution::INVARIANT, rhs == Evolution::INVARIANT) {
        (true, true) => true,
        (true, false) => comparison.is_ordering() && is_tight(rhs),
        (false, true) => comparison.is_ordering() && is_tight(lhs),
        (false, false) => false,
    };
    (is_monotone && ir::is_word(func.dfg.value_type(comparison.lhs)))
        .then_some(Check { inst, comparison })
}
