//! Loop peeling: runs the first iteration ahead of the loop, so that invariant work that cannot move
//! is done there.
//!
//! ```text
//! header:                                   store v1, v2
//!     store v1, v2                          trapz v0, user1
//!     trapz v0, user1               =>      header:
//!                                               store v1, v2
//! ```
//!
//! The check cannot rise above the store, but once it has passed it passes for good. Nothing moves,
//! so traps stay exact. A peeled iteration also shows which cells can be read and written, which
//! lets promotion work where every access may trap.
//!
//! Where the work lies in a block that not every iteration runs, a copy of the loop *warms up*: it
//! runs until an iteration has passed that block, and only then hands over.

use crate::context::Context;
use crate::cost::{self, Gain, Pressure};
use crate::ir::{self, Access, Effect, Test};
use crate::loops::{Body, Invariance, Loop, Staleness};
use crate::remark::{Reason, Transform};
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, Opcode};

enum Plan {
    /// Peel one iteration, and reuse its results for these instructions.
    Peel(Vec<Inst>, Staleness),
    /// Run a copy until an iteration has passed this block.
    WarmUp(Block),
}

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let Some((plan, gain)) = plan(cx, lp) else {
        return;
    };
    let Some(mut body) = lp.begin_copy(cx, Transform::PeelLoop, None, &gain) else {
        return;
    };
    match plan {
        Plan::Peel(invariants, staleness) => {
            let strips = staleness.open(cx, &mut body);
            let first = cx.peel(&mut body);
            for inst in invariants {
                cx.reuse(&body, inst, first.inst(inst));
            }
            strips
                .into_iter()
                .for_each(|it| it.close(cx, body.preheader));
        }
        Plan::WarmUp(block) => drop(lp.peel_through(cx, &mut body, block)),
    }
}

/// Whether anything in the loop is invariant, but has not left it.
fn has_candidate(cx: &mut Context, lp: &Loop) -> bool {
    let (body, invariance) = (lp.body(), lp.invariance(cx));
    let is_clobbered = lp.is_clobbered_throughout(cx);
    let is_candidate = |cx: &Context, inst| match cx.effect(inst) {
        Effect::Load(access) | Effect::Store(access) => {
            !access.is_constant()
                && (!is_clobbered || access.is_read_only())
                && invariance.contains(cx.func(), access.pointer)
        }
        effect => !effect.writes() && invariance.has_invariant_operands(cx.func(), inst),
    };
    let tests = body
        .exits
        .iter()
        .map(|exit| ir::terminator(cx.func(), exit.from));
    let mut tests = tests.filter_map(|inst| Test::of(cx.func(), inst));
    tests.any(|test| invariance.contains(cx.func(), test.condition))
        || lp.effects(cx).iter().any(|&inst| is_candidate(cx, inst))
}

struct Planner<'a, 'n> {
    lp: &'a Loop<'n>,
    body: Rc<Body>,
    invariance: Invariance,
    pressure: Pressure,
    staleness: Option<Result<Staleness, Reason>>,
    /// The slots that an iteration saves once each block has run. The spine counts as the header.
    savings: Vec<f32>,
    invariants: Vec<Inst>,
    reuses_shared: bool,
    can_unswitch: bool,
}

fn plan(cx: &mut Context, lp: &Loop) -> Option<(Plan, Gain)> {
    if !lp.may_peel(cx) || !has_candidate(cx, lp) {
        return None;
    }
    let body = lp.body();
    let mut planner = Planner {
        lp,
        body: body.clone(),
        invariance: lp.invariance(cx).as_ref().clone(),
        pressure: lp.pressure(cx),
        staleness: None,
        savings: vec![0.0; body.blocks.len()],
        invariants: Vec::new(),
        reuses_shared: false,
        can_unswitch: false,
    };
    for inst in body.insts(cx.func()).collect::<Vec<_>>() {
        planner.visit(cx, inst);
    }
    planner.credit_cells(cx);
    planner.choose(cx)
}

impl Planner<'_, '_> {
    fn visit(&mut self, cx: &mut Context, inst: Inst) {
        let block = ir::block_of(cx.func(), inst);
        if self.invariance.propagate(cx.func(), inst)
            || !self.invariance.has_invariant_operands(cx.func(), inst)
            || cx.is_poll(inst)
            || cx.is_cold(block)
        {
            return;
        }
        let on_spine = self.body.is_on_spine(block);
        let repeats = match cx.effect(inst) {
            Effect::Load(load) => {
                let (location, memory) = (cx.location(&load), self.lp.memory(cx));
                let is_shared = cx.may_go_stale(&location);
                let repeats = memory.writer(cx, inst, &location, |_| false).is_none()
                    && (!is_shared || self.staleness(cx).is_ok())
                    && self.pressure.admit(cx, load.value);
                self.reuses_shared |= repeats && on_spine && is_shared;
                repeats
            }
            Effect::Branch if on_spine && self.body.exit_of(cx, block).is_some() => true,
            Effect::Branch => {
                self.can_unswitch |= ir::opcode(cx.func(), inst) != Opcode::Jump;
                false
            }
            effect @ (Effect::Check | Effect::Call(_)) => {
                on_spine && !effect.reads() && !effect.writes()
            }
            _ => false,
        };
        if repeats {
            self.credit(
                cx,
                inst,
                cost::slots(cx.func(), inst) * self.lp.frequency(cx, inst),
            );
        }
        if repeats && on_spine {
            self.invariance.assume(cx.func(), inst);
            self.invariants.push(inst);
        }
    }

    fn staleness(&mut self, cx: &mut Context) -> Result<Staleness, Reason> {
        *self.staleness.get_or_insert_with(|| self.lp.staleness(cx))
    }

    fn credit(&mut self, cx: &Context, inst: Inst, slots: f32) {
        let block = ir::block_of(cx.func(), inst);
        let position = self
            .body
            .position(block)
            .filter(|_| !self.body.is_on_spine(block));
        self.savings[position.unwrap_or(0)] += slots;
    }

    /// Credits the cells that promotion could take further once an iteration has touched them.
    fn credit_cells(&mut self, cx: &mut Context) {
        let (body, memory) = (self.body.clone(), self.lp.memory(cx));
        let is_fresh = cx.tables.block_marks[body.header].peels == 0;
        let mut can_sink = None;
        for cell in memory.stored_cells(cx, &self.invariance) {
            let first = *cell.model();
            let (block, is_own) = (ir::block_of(cx.func(), first.inst), |inst| cell.has(inst));
            if cx.is_cold(block)
                || !cell.accesses.iter().all(|access| cx.can_replace(access))
                || memory
                    .writer(cx, first.inst, &cell.location, is_own)
                    .is_some()
                || cx.may_go_stale(&cell.location) && self.staleness(cx).is_err()
            {
                continue;
            }
            let is_peeled = |cx: &mut Context, access: &Access, _: &_| {
                body.always_runs(cx.func(), access.inst)
                    && self.invariance.contains(cx.func(), access.pointer)
            };
            let sinks = is_fresh
                && body.is_on_spine(block)
                && *can_sink.get_or_insert_with(|| {
                    !memory.must_keep_stores(cx, &body)
                        && memory.implicit_trap(cx, is_peeled).is_none()
                })
                && memory
                    .reader(cx, first.inst, &cell.location, is_own)
                    .is_none();
            // Promotion needs no help with a cell whose loads follow a store, and whose stores stay.
            let starts_with_load = !first.is_store || cell.whole().is_some();
            let saving = cell.saving(cx, self.lp, &self.pressure, sinks);
            if (starts_with_load || sinks) && saving > 0.0 && self.pressure.reserve(first.ty) {
                self.credit(cx, first.inst, saving);
            }
        }
    }

    fn choose(mut self, cx: &mut Context) -> Option<(Plan, Gain)> {
        let (lp, size) = (self.lp, self.lp.size(cx));
        let best = (0..self.savings.len())
            .max_by(|&a, &b| self.savings[a].total_cmp(&self.savings[b]).then(b.cmp(&a)))?;
        if self.savings[best] == 0.0 {
            return None;
        }
        // Whichever pass then moves a shared access needs strips.
        let mut needed = self
            .staleness
            .and_then(Result::ok)
            .unwrap_or(Staleness::Bounded);
        let invariance = Rc::new(self.invariance);
        let mut gain_of = |position: usize, copies: usize| {
            let gain = Gain {
                per_iteration: self.savings[position],
                entry_cost: 0.0,
                growth: copies * size,
            };
            lp.net_of_strips(cx, &mut needed, invariance.clone(), gain)
        };
        let (plain, warmed) = (gain_of(0, 1), gain_of(best, 2));
        if plain.pays(None) {
            let staleness = if self.reuses_shared {
                needed
            } else {
                Staleness::Bounded
            };
            return Some((
                Plan::Peel(core::mem::take(&mut self.invariants), staleness),
                plain,
            ));
        }
        // Unswitching may put the block on the spine, which makes a plain peel do.
        if warmed.pays(None) && !self.can_unswitch && lp.barrier(cx).is_none() && cx.may_speculate()
        {
            return Some((Plan::WarmUp(self.body.blocks[best]), warmed));
        }
        lp.decline(cx, Transform::PeelLoop, None, Reason::Unprofitable);
        None
    }
}
