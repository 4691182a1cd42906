//! Runs the first trip ahead of the loop, so that invariant work that cannot move is done there.
//!
//! ```text
//! header:                                   store v1, v2
//!     store v1, v2                          trapz v0, user1
//!     trapz v0, user1               =>      header:
//!                                               store v1, v2
//! ```
//!
//! The check cannot rise above the store, but once it has passed it passes for good. Nothing moves,
//! so traps stay exact. A peeled trip also shows which cells can be read and written, which lets
//! promotion work where every access may trap.
//!
//! Where the work lies in a block that not every trip runs, a copy of the loop *warms up*: it runs
//! until a trip has passed that block, and only then hands over.

use crate::context::Context;
use crate::ir::{self, Effect, Test};
use crate::loops::{Body, Invariance, LoopMemory, Pressure};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{Block, Inst, Opcode};
use rustc_hash::FxHashMap;

/// How many instructions may be copied for each one that leaves the loop.
const SIZE_PER_GAIN: usize = 20;

/// What breaking a chain from a store to the next trip's load is worth, in instructions.
const CHAIN_GAIN: usize = 4;

/// How often one loop is peeled or versioned.
const MAX_PEELS: u8 = 3;

enum Plan {
    /// Peel one trip, and reuse its results for these instructions.
    Peel(Vec<Inst>),
    /// Run a copy until a trip has passed this block.
    WarmUp(Block),
}

pub(crate) fn run(cx: &mut Context) {
    let bodies = cx.copyable_loops().into_iter();
    let plans: Vec<_> = bodies
        .filter_map(|body| Some((plan(cx, &body)?, body)))
        .collect();
    cx.close_loops(plans.iter().map(|plan| &plan.1));
    for (plan, mut body) in plans {
        let copies = if matches!(plan, Plan::Peel(_)) { 1 } else { 2 };
        if !cx.can_copy(&body.blocks, copies) {
            cx.decline(Transform::PeelLoop, Some(body.header), None, Reason::Budget);
        } else if cx.attempt(Transform::PeelLoop, Some(body.header), None) {
            match plan {
                Plan::Peel(invariants) => {
                    let trip = cx.peel(&mut body);
                    invariants
                        .iter()
                        .for_each(|&inst| cx.reuse(&body, inst, trip.inst(inst)));
                }
                Plan::WarmUp(block) => {
                    cx.hoist_pure(&body, &body.blocks);
                    cx.peel_through(&mut body, block);
                }
            }
        }
    }
}

fn plan(cx: &mut Context, body: &Body) -> Option<Plan> {
    let mut invariance = Invariance::of(cx.func(), body);
    let is_clobbered = body.is_clobbered_throughout(cx);
    let is_candidate = |inst| match cx.effect(inst) {
        Effect::Load(access) | Effect::Store(access) => {
            !access.is_constant()
                && (!is_clobbered || access.is_read_only())
                && invariance.contains(cx.func(), body, access.pointer)
        }
        Effect::Check | Effect::Call(_) => invariance.has_invariant_operands(cx.func(), body, inst),
        _ => Test::of(cx.func(), inst)
            .is_some_and(|test| invariance.contains(cx.func(), body, test.condition)),
    };
    if cx.tables.block_marks[body.header].peels >= MAX_PEELS
        || !body.insts(cx.func()).any(is_candidate)
    {
        return None;
    }
    let memory = LoopMemory::of(cx, body);
    let mut pressure = body.pressure(cx);
    let mut gains = FxHashMap::<Block, usize>::default();
    let mut invariants = Vec::new();
    let mut can_unswitch = false;
    for inst in body.insts(cx.func()).collect::<Vec<_>>() {
        let block = ir::block_of(cx.func(), inst);
        if invariance.visit(cx.func(), body, inst)
            || cx.is_poll(inst)
            || cx.is_cold(block)
            || !invariance.has_invariant_operands(cx.func(), body, inst)
        {
            continue;
        }
        let on_spine = body.is_on_spine(block);
        let repeats = match cx.effect(inst) {
            Effect::Load(load) => {
                let location = cx.location(&load);
                memory.writer(cx, inst, &location, |_| false).is_none()
                    && pressure.admit(cx, load.value)
            }
            Effect::Branch if on_spine && body.exit_of(cx, block).is_some() => true,
            Effect::Branch => {
                can_unswitch |= ir::opcode(cx.func(), inst) != Opcode::Jump;
                false
            }
            effect @ (Effect::Check | Effect::Call(_)) => {
                on_spine && !effect.reads() && !effect.writes()
            }
            _ => false,
        };
        if repeats && on_spine {
            invariance.assume(cx.func(), inst);
            invariants.push(inst);
        }
        *gains
            .entry(if on_spine { body.header } else { block })
            .or_default() += usize::from(repeats);
    }
    add_cell_gains(cx, body, &memory, &invariance, &mut pressure, &mut gains);

    let size = body.size(cx.func());
    let gain = |block: &Block| gains.get(block).copied().unwrap_or(0);
    let best = *body.blocks.iter().rev().max_by_key(|block| gain(block))?;
    if gain(&body.header) * SIZE_PER_GAIN >= size {
        return Some(Plan::Peel(invariants));
    }
    // Unswitching may put the block on the spine, which makes a plain peel do.
    if gain(&best) * SIZE_PER_GAIN >= 2 * size
        && !can_unswitch
        && memory.barrier.is_none()
        && cx.may_speculate()
    {
        return Some(Plan::WarmUp(best));
    }
    if gain(&best) > 0 {
        cx.decline(
            Transform::PeelLoop,
            Some(body.header),
            None,
            Reason::Unprofitable,
        );
    }
    None
}

/// Credits the cells that promotion could take further once a trip has touched them.
fn add_cell_gains(
    cx: &mut Context,
    body: &Body,
    memory: &LoopMemory,
    invariance: &Invariance,
    pressure: &mut Pressure,
    gains: &mut FxHashMap<Block, usize>,
) {
    let is_fresh = cx.tables.block_marks[body.header].peels == 0;
    let mut can_sink = None;
    for cell in memory.stored_cells(cx, body, invariance) {
        let first = *cell.model();
        let block = ir::block_of(cx.func(), first.inst);
        if cx.is_cold(block)
            || !cell.accesses.iter().all(|access| cx.can_replace(access))
            || memory
                .writer(cx, first.inst, &cell.location, |inst| cell.has(inst))
                .is_some()
        {
            continue;
        }
        let gain = if !first.is_store || cell.whole().is_some() && cell.loads().next().is_some() {
            CHAIN_GAIN
        } else {
            let sinks = is_fresh
                && body.is_on_spine(block)
                && *can_sink.get_or_insert_with(|| {
                    let is_peeled = |cx: &mut Context, access: &ir::Access, _: &_| {
                        body.always_runs(cx.func(), access.inst)
                            && invariance.contains(cx.func(), body, access.pointer)
                    };
                    !memory.must_keep_stores(cx, body)
                        && memory.implicit_trap(cx, body, is_peeled).is_none()
                })
                && memory
                    .reader(cx, first.inst, &cell.location, |inst| cell.has(inst))
                    .is_none();
            sinks.into()
        };
        if gain > 0 && pressure.reserve(first.ty) {
            *gains
                .entry(if body.is_on_spine(block) {
                    body.header
                } else {
                    block
                })
                .or_default() += gain;
        }
    }
}
