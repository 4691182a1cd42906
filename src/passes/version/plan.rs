//! Decides whether a loop is worth versioning, and lists what the test must show.

use super::cells::{self, Cells};
use super::checks::{self, Check, guarded_exit};
use crate::context::Context;
use crate::cost::{self, Gain, MISPREDICTION};
use crate::ir::{self, Effect, Test};
use crate::loops::{Assumptions, CountedExit, Loop, REQUIREMENT_COST, ScalarEvolution, Staleness};
use crate::remark::{Reason, Refusal};
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst};
use smallvec::SmallVec;

/// The largest loop that is versioned, which bounds the quadratic parts of the search.
const MAX_SIZE: usize = 600;
/// The most comparisons that one test makes.
const MAX_TESTS: usize = 48;
/// How many arms of one loop are tried as the way for the iteration ahead of the test.
const MAX_ARMS: usize = 3;
/// An arm that runs no more often than this is not waited for.
const RARE: f32 = 0.25;

/// The iterations within which the test must pay, if the data may end the loop.
const EARLY_END: u64 = 2;

pub(super) struct Plan {
    /// The block that the iteration ahead of the test must pass, if one runs there.
    pub via: Option<Block>,
    pub gain: Gain,
    pub cells: Cells,
    pub checks: Vec<Check>,
    /// The exits that bound the iterations, from the latch upwards.
    pub exits: SmallVec<[CountedExit; 2]>,
    /// The fewest iterations for which the fast loop is entered.
    pub min_iterations: u32,
    /// How integers evolve in the fast loop.
    pub evolution: Rc<ScalarEvolution>,
    pub staleness: Staleness,
}

/// Fails with `None` if the loop has nothing that versioning is for.
pub(super) fn make(cx: &mut Context, lp: &Loop) -> Result<Plan, Option<Refusal>> {
    let body = lp.body();
    if !lp.may_peel(cx) || !is_promising(cx, lp) || !body.is_acyclic(cx) {
        return Err(None);
    }
    if body.size(cx.func()) > MAX_SIZE {
        return Err(Some(Reason::Budget.into()));
    }
    let plain = make_via(cx, lp, body.header);
    let is_stuck = match &plain {
        Ok(plan) => plan.cells.unbounded.is_some(),
        Err(refusal) => refusal.is_some_and(|refusal| refusal.reason == Reason::Unbounded),
    };
    // Waiting for an arm that may never run risks what the plain plan gains.
    let saving = |plan: &Plan| plan.gain.per_iteration;
    let needed = plain.as_ref().map_or(0.0, saving) * if is_stuck { 1.0 } else { 2.0 };
    let plans = arms(cx, lp, is_stuck)
        .into_iter()
        .filter_map(|via| make_via(cx, lp, via).ok());
    let best = plans
        .filter(|plan| saving(plan) > needed)
        .reduce(|a, b| if saving(&b) > saving(&a) { b } else { a });
    best.map_or(plain, Ok)
}

/// Blocks off the spine that load a base or a bound of their own, as a store or a check may need.
fn arms(cx: &mut Context, lp: &Loop, is_stuck: bool) -> SmallVec<[Block; MAX_ARMS]> {
    let (body, effects, invariance) = (lp.body(), lp.effects(cx), lp.invariance(cx));
    let mut arms = SmallVec::new();
    for access in effects.iter().rev().filter_map(|&inst| cx.access(inst)) {
        let block = ir::block_of(cx.func(), access.inst);
        if body.is_on_spine(block) || cx.is_cold(block) || arms.last() == Some(&block) {
            continue;
        }
        let is_wanted = match access.is_store {
            true => is_stuck,
            false => {
                !access.is_constant()
                    && invariance.contains(cx.func(), access.pointer)
                    && lp.frequency(cx, access.inst) > RARE
            }
        };
        arms.extend((is_wanted && arms.len() < MAX_ARMS).then_some(block));
    }
    arms
}

fn make_via(cx: &mut Context, lp: &Loop, via: Block) -> Result<Plan, Option<Refusal>> {
    let body = lp.body();
    let (mut cells, evolution) = cells::find(cx, lp, via).ok_or(Some(Reason::Budget.into()))?;
    let is_test = |pair: &(Inst, Inst)| Test::of(cx.func(), pair.0).is_some();
    let peels =
        !cells.apart.is_empty() || !cells.counters.is_empty() || !cells.reused.iter().all(is_test);
    if !peels {
        cells.reused.clear();
    }
    let exits = cells::bounding_exits(cx, &evolution);
    let is_reused = |inst| cells.reused.iter().any(|pair| pair.0 == inst);
    let tests: Vec<_> = (body.insts(cx.func()))
        .filter(|&inst| Test::of(cx.func(), inst).is_some() && !is_reused(inst))
        .collect();
    let checks: Vec<_> = (tests.into_iter())
        .filter_map(|inst| checks::of(cx, &body, &evolution, !exits.is_empty(), inst))
        .collect();

    let (mut tests, mut assumptions, mut saving) =
        (cells.apart.len(), Assumptions::default(), cells.saving);
    for check in &checks {
        let (comparisons, more) = check.condition.cost();
        (tests, assumptions) = (tests + comparisons, assumptions.union(more));
        let slots = cost::slots(cx.func(), check.inst) + 2.0 * check.comparisons as f32 - 1.5;
        saving += slots * lp.frequency(cx, check.inst);
    }
    if saving == 0.0 || tests == 0 {
        return Err(cells
            .unbounded
            .map(|store| Reason::Unbounded.because_of(store)));
    }
    let extents = cells.apart.iter().flatten();
    let assumptions = extents.fold(assumptions, |all, it| all.union(it.address.assumptions));
    let copies = 1 + usize::from(peels) + usize::from(peels && !body.is_on_spine(via));
    let gain = Gain {
        // What is reused is also what addresses and other passes wait for.
        per_iteration: saving + cells.reused.len() as f32 / 2.0,
        entry_cost: REQUIREMENT_COST * (tests + exits.len() + assumptions.len()) as f32,
        growth: copies * lp.size(cx),
    };
    let may_end_early = body.exits.iter().any(|&edge| {
        !cx.is_cold(edge.target(cx.func()))
            && !is_reused(ir::terminator(cx.func(), edge.from))
            && (!body.is_on_spine(edge.from) || evolution.counted_exit(cx, edge.from).is_none())
    });
    // Where the data may end the loop at any time, its count says little. Even a run that never
    // meets the test saves and restores the registers that overlap tests take.
    let costs_registers = !cells.apart.is_empty() && !lp.is_nested(cx);
    if may_end_early && (costs_registers || !gain.pays(Some(EARLY_END))) {
        return Err(Some(Reason::Unprofitable.into()));
    }
    let mut staleness = match cells.reuses_shared {
        true => lp.staleness(cx).map_err(|reason| Some(reason.into()))?,
        false => Staleness::Bounded,
    };
    let gain = lp.net_of_strips(cx, &mut staleness, evolution.invariance(), gain);
    // The test of the count is one more branch that varying counts will upset.
    let is_constant = (exits.iter()).any(|exit| evolution.constant_iterations(cx, exit).is_some());
    let upset = Gain {
        entry_cost: gain.entry_cost + if is_constant { 0.0 } else { MISPREDICTION },
        ..gain
    };
    let min_iterations = upset.break_even().saturating_add(peels.into());
    let is_long_enough = lp
        .max_iterations(cx)
        .is_none_or(|most| most > min_iterations.into());
    if tests > MAX_TESTS || !gain.is_worth_its_size() || !is_long_enough {
        return Err(Some(Reason::Unprofitable.into()));
    }
    Ok(Plan {
        via: peels.then_some(via),
        gain,
        cells,
        checks,
        min_iterations: if exits.is_empty() { 0 } else { min_iterations },
        exits,
        evolution,
        staleness,
    })
}

/// Whether the loop has a check, or a store and an invariant load, and no hot call that would dwarf
/// the gain.
fn is_promising(cx: &mut Context, lp: &Loop) -> bool {
    let (body, effects) = (lp.body(), lp.effects(cx));
    let mut branches = body
        .exits
        .iter()
        .map(|exit| ir::terminator(cx.func(), exit.from));
    let (mut stores, mut checks) = (
        false,
        branches.any(|it| guarded_exit(cx, &body, it).is_some()),
    );
    for &inst in effects.iter() {
        match cx.effect(inst) {
            Effect::Store(_) => stores = true,
            Effect::Check => checks |= Test::of(cx.func(), inst).is_some(),
            effect if effect.is_barrier() && !cx.is_cold(ir::block_of(cx.func(), inst)) => {
                return false;
            }
            _ => {}
        }
    }
    let mut loads = effects
        .iter()
        .filter_map(|&inst| cx.access(inst))
        .filter(|it| !it.is_store);
    checks || stores && loads.any(|load| lp.invariance(cx).contains(cx.func(), load.pointer))
}
