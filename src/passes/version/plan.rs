//! Decides whether a loop is worth versioning, and lists what the test must show.

use super::cells::{self, Cells};
use super::checks::{self, Check, guarded_exit};
use crate::context::Context;
use crate::ir::{self, Effect};
use crate::loops::{Body, Counter, Evolution, Induction, Invariance};
use crate::remark::{Reason, Refusal};
use cranelift_codegen::ir::{Block, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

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

/// How many arms of one loop are tried as the way for the trip ahead of the test.
const MAX_ARMS: usize = 3;

/// How often one loop is peeled or versioned.
const MAX_PEELS: u8 = 3;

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
    let rare = body.rare_blocks(cx);
    let plain = make_via(cx, body, size, &rare, body.header);
    let is_stuck = match &plain {
        Ok(plan) => plan.cells.unbounded.is_some(),
        Err(refusal) => refusal.is_some_and(|refusal| refusal.reason == Reason::Unbounded),
    };
    // Waiting for an arm that may never run risks what the plain plan gains.
    let plain_gain = plain.as_ref().map_or(0, |plain| plain.gain);
    let needed = if is_stuck { plain_gain } else { 2 * plain_gain };
    let plans = arms(cx, body, &rare, is_stuck).into_iter();
    let plans = plans.filter_map(|via| make_via(cx, body, size, &rare, via).ok());
    let best = plans
        .filter(|plan| plan.gain > needed)
        .reduce(|a, b| if b.gain > a.gain { b } else { a });
    best.map_or(plain, Ok)
}

/// Blocks off the spine that load a base or a bound of their own, as a store or a check may need.
fn arms(
    cx: &Context,
    body: &Body,
    rare: &FxHashSet<Block>,
    is_stuck: bool,
) -> SmallVec<[Block; MAX_ARMS]> {
    let (func, mut invariance) = (cx.func(), None);
    let is_candidate = |&block: &Block| {
        let mut accesses = (func.layout.block_insts(block)).filter_map(|inst| cx.access(inst));
        !body.is_on_spine(block)
            && !cx.is_cold(block)
            && accesses.any(|access| match access.is_store {
                true => is_stuck,
                false => {
                    let invariance = invariance.get_or_insert_with(|| Invariance::of(func, body));
                    !rare.contains(&block)
                        && !access.is_constant()
                        && invariance.contains(func, body, access.pointer)
                }
            })
    };
    let blocks = body.blocks.iter().rev().copied();
    blocks.filter(is_candidate).take(MAX_ARMS).collect()
}

fn make_via(
    cx: &mut Context,
    body: &Body,
    size: usize,
    rare: &FxHashSet<Block>,
    via: Block,
) -> Result<Plan, Option<Refusal>> {
    let passed = body.spine_through(cx, via);
    let cells = cells::find(cx, body, &passed, rare).ok_or(Some(Reason::Budget.into()))?;
    let induction = Induction::of(cx, body, &cells.invariance, &cells.counters);
    let counter = induction.counter(cx);
    let is_reused = |inst| cells.reused.iter().any(|pair| pair.0 == inst);
    let tests = body
        .insts(cx.func())
        .filter(|&inst| counter.is_some() && !is_reused(inst));
    let checks: Vec<_> = tests
        .filter_map(|inst| checks::of(cx, body, &induction, inst))
        .collect();

    let comparisons = |check: &Check| check.condition.comparisons();
    let checked: usize = checks.iter().map(comparisons).sum();
    let (tests, gain) = (
        cells.apart.len() + checked,
        cells.gain + CHECK_GAIN * checked,
    );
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
    let usual_gain = gain.saturating_sub(cells.rare_gain).max(1);
    let min_trips = (3 + TEST_COST * (tests + 1) / usual_gain) as i64;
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
