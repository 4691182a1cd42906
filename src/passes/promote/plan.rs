//! Decides which cells of a loop to promote, and how.

use super::exposure::{Exposure, Outline};
use crate::alias::{Alias, Location};
use crate::collections::FxHashSet;
use crate::context::Context;
use crate::cost::{Gain, Pressure};
use crate::edit;
use crate::ir::{self, Access, Effects};
use crate::loops::{Addressable, Body, Cell, Invariance, Loop, LoopMemory, MustExecute, Staleness};
use crate::memssa::State;
use crate::remark::{Reason, Refusal, Transform};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, MemFlagsData, Type};

/// How many cells of one loop are looked at closely. No target has this many registers.
const MAX_CELLS: usize = 128;

/// The most write-backs that one cell may cost.
const MAX_WRITE_BACKS: usize = 16;

/// How many defs ahead of the loop are searched for the store that filled a cell.
const MAX_DEFS_PASSED: usize = 32;

/// The slots that a register takes on each entry: it is saved, filled and restored.
const REGISTER_COST: f32 = 3.0;

/// What the register holds when the loop is entered.
#[derive(Clone, Copy)]
pub(super) enum Initial {
    /// Every read follows a store.
    Unused,
    /// What this store, ahead of the loop, wrote.
    Stored(Access),
    /// What a load of this access's bytes, with these flags, reads in the preheader.
    Loaded(Access, MemFlagsData),
}

/// What becomes of the stores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stores {
    Keep,
    Sink,
    SinkBehindFlag,
}

pub(super) struct Promotion {
    pub cell: Cell,
    /// The type of the register.
    pub ty: Type,
    pub initial: Initial,
    pub stores: Stores,
    pub seen_by_traps: bool,
    pub goes_stale: bool,
    exposure: Exposure,
}

/// The promotions that have been given leave, and what those that go stale need.
pub(super) fn choose(cx: &mut Context, lp: &Loop) -> (Vec<Promotion>, Staleness) {
    let (body, effects) = (lp.body(), lp.effects(cx));
    let mut stores = effects
        .iter()
        .filter_map(|&inst| cx.access(inst))
        .filter(|it| it.is_store);
    if !stores.any(|store| lp.invariance(cx).contains(cx.func(), store.pointer))
        || lp.is_clobbered_throughout(cx)
    {
        return (Vec::new(), Staleness::Bounded);
    }
    let (invariance, memory) = (lp.invariance(cx), lp.memory(cx));
    let mut planner = Planner {
        lp,
        body: &body,
        invariance: &invariance,
        memory: &memory,
        outline: None,
        pressure: None,
        addressable: None,
        must_execute: MustExecute::default(),
        implicit_trap: None,
        staleness: None,
        has_shared_cell: false,
        strips_pay: false,
        examined: 0,
    };
    let mut promotions = planner.plan_loads(cx);
    // Registers go to the chains from store to load first, and only then to sinking.
    promotions.retain_mut(|promotion| {
        let header = Some(body.header);
        let first = Some(promotion.cell.accesses[0].inst);
        match planner.plan_stores(cx, promotion) {
            Ok(stores) => promotion.stores = stores,
            Err(refusal) => promotion.cell.stores().for_each(|store| {
                cx.decline(Transform::PromoteFull, header, Some(store.inst), refusal)
            }),
        }
        let transform = match promotion.stores {
            Stores::Keep if promotion.cell.loads().next().is_none() => return false,
            Stores::Keep => Transform::PromoteWriteThrough,
            Stores::Sink => Transform::PromoteFull,
            Stores::SinkBehindFlag => Transform::PromoteFlagged,
        };
        cx.attempt(transform, header, first)
    });
    let staleness = planner.staleness.and_then(Result::ok);
    (promotions, staleness.unwrap_or(Staleness::Bounded))
}

struct Planner<'a, 'n> {
    lp: &'a Loop<'n>,
    body: &'a Body,
    invariance: &'a Invariance,
    memory: &'a LoopMemory,
    outline: Option<Outline>,
    pressure: Option<Pressure>,
    addressable: Option<Addressable>,
    must_execute: MustExecute,
    implicit_trap: Option<Option<Inst>>,
    staleness: Option<Result<Staleness, Reason>>,
    has_shared_cell: bool,
    /// Whether some cell has paid for the strips, which the rest then get for nothing.
    strips_pay: bool,
    examined: usize,
}

impl Planner<'_, '_> {
    /// Sweeps the body, deciding each cell at its first access. Loads that will be gone by then do
    /// not stand in its way.
    fn plan_loads(&mut self, cx: &mut Context) -> Vec<Promotion> {
        let cells = self.memory.stored_cells(cx, self.invariance);
        self.has_shared_cell = cells.iter().any(|cell| cx.may_go_stale(&cell.location));
        let mut cells = cells.into_iter().peekable();
        let mut promotions = Vec::new();
        let mut gone = FxHashSet::default();
        for &block in &self.body.blocks {
            self.must_execute.enter(cx, self.body, block);
            let mut next = cx.func().layout.first_inst(block);
            while let Some(inst) = next {
                next = cx.func().layout.next_inst(inst);
                if let Some(cell) = cells.next_if(|cell| cell.accesses[0].inst == inst) {
                    match self.plan_cell(cx, &cell) {
                        Ok((ty, initial, exposure)) => {
                            gone.extend(cell.loads().map(|load| load.inst));
                            let seen_by_traps = cx.is_seen_by_traps(&cell.location);
                            promotions.push(Promotion {
                                goes_stale: cx.may_go_stale(&cell.location),
                                cell,
                                ty,
                                initial,
                                stores: Stores::Keep,
                                seen_by_traps,
                                exposure,
                            });
                        }
                        Err(refusal) => cell.accesses.iter().for_each(|access| {
                            cx.decline(
                                Transform::PromoteWriteThrough,
                                Some(self.body.header),
                                Some(access.inst),
                                refusal,
                            );
                        }),
                    }
                }
                if !Effects::is_pure(cx.func(), inst) && !gone.contains(&inst) {
                    self.must_execute.pass(cx, self.body, inst);
                }
            }
        }
        promotions
    }

    fn plan_cell(
        &mut self,
        cx: &mut Context,
        cell: &Cell,
    ) -> Result<(Type, Initial, Exposure), Refusal> {
        if self.examined == MAX_CELLS {
            return Err(Reason::Pressure.into());
        }
        let first = *cell.model();
        let ty = cell.whole().or(cell.loads().next()).unwrap_or(&first).ty;
        if let Some(poll) = cell.accesses.iter().find(|access| cx.is_poll(access.inst)) {
            return Err(Reason::Poll.because_of(poll.inst));
        }
        if let Some(writer) = self
            .memory
            .writer(cx, first.inst, &cell.location, |inst| cell.has(inst))
        {
            return Err(Reason::Clobbered.because_of(writer));
        }
        if let Some(odd) = cell
            .accesses
            .iter()
            .find(|access| !cx.can_replace(access) || !edit::can_extract(ty, access.ty))
        {
            return Err(Reason::Shape.because_of(odd.inst));
        }
        if cell
            .accesses
            .iter()
            .all(|access| cx.is_cold(ir::block_of(cx.func(), access.inst)))
        {
            return Err(Reason::Cold.into());
        }
        self.examined += 1;

        let body = self.body;
        let mut exposure = self.outline(cx).exposure(cx, body, cell);
        // A store to a part leaves the rest as it was.
        exposure.load = cell.whole().copied().or(exposure.load);
        let gain = self.gain(cx, cell);
        if !gain.pays(None) {
            return Err(Reason::Unprofitable.into());
        }
        // Strips cut the whole loop, and so the cells that do not need them too.
        let has_strips = match cx.may_go_stale(&cell.location) {
            true => self.needs_strips(cx, gain)?,
            false => self.has_shared_cell && matches!(self.staleness(cx), Ok(Staleness::Strips(_))),
        };
        // Each strip starts from what memory holds by then.
        let stored = (!has_strips).then(|| self.earlier_store(cx, &cell.location, ty));
        exposure.exit |= has_strips && exposure.back_edge;
        let initial = match (stored.flatten(), exposure.load) {
            (Some(store), _) => Initial::Stored(store),
            (None, None) => Initial::Unused,
            (None, Some(load)) => Initial::Loaded(load, self.initial_flags(cx, cell, &load)?),
        };
        if exposure.load.is_some() && !self.pressure(cx).reserve(ty) {
            return Err(Reason::Pressure.into());
        }
        Ok((ty, initial, exposure))
    }

    /// What `cell` gains, if its stores leave the loop too where nothing plain keeps them in.
    fn gain(&mut self, cx: &mut Context, cell: &Cell) -> Gain {
        let (lp, store) = (
            self.lp,
            cell.stores().next().expect("the cell is stored to"),
        );
        let sinks = (self
            .memory
            .reader(cx, store.inst, &cell.location, |inst| cell.has(inst)))
        .is_none()
            && (!cx.is_seen_by_traps(&cell.location) || self.implicit_trap(cx).is_none());
        let pressure = self.pressure(cx);
        Gain {
            per_iteration: cell.saving(cx, lp, pressure, sinks),
            entry_cost: REGISTER_COST,
            growth: 0,
        }
    }

    fn staleness(&mut self, cx: &mut Context) -> Result<Staleness, Reason> {
        *self.staleness.get_or_insert_with(|| self.lp.staleness(cx))
    }

    /// Whether a shared cell with this gain can stay in a register only if the loop runs in strips.
    fn needs_strips(&mut self, cx: &mut Context, gain: Gain) -> Result<bool, Refusal> {
        let (lp, staleness) = (self.lp, self.staleness(cx)?);
        if staleness != Staleness::Bounded && !self.strips_pay {
            self.strips_pay = lp
                .net_of_strips(cx, &mut { staleness }, lp.invariance(cx), gain)
                .pays(None);
        }
        match staleness {
            Staleness::Bounded => Ok(false),
            Staleness::Strips(_) if self.strips_pay => Ok(true),
            Staleness::Strips(_) => Err(Reason::Stale.into()),
        }
    }

    fn initial_flags(
        &mut self,
        cx: &mut Context,
        cell: &Cell,
        load: &Access,
    ) -> Result<MemFlagsData, Refusal> {
        let admitted = match load.inst == cell.accesses[0].inst && !load.is_store {
            true => self.must_execute.admits(cx, self.body, load.inst),
            false => Err(Reason::Unsafe.into()),
        };
        // The bytes do change, whatever a `readonly` load of them claims.
        let load = Access {
            flags: load.writable_flags(),
            ..*load
        };
        match admitted {
            Ok(()) => Ok(load.flags),
            Err(_) if !load.is_store && load.is_speculatable() && cx.may_speculate() => {
                Ok(load.flags)
            }
            Err(_) if !cx.may_speculate() => Err(Reason::NoSpeculation.into()),
            Err(_) if self.addressable(cx).can_read(cx, &cell.location) => {
                Ok(load.speculative_flags())
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn plan_stores(&mut self, cx: &mut Context, promotion: &Promotion) -> Result<Stores, Refusal> {
        let (body, memory) = (self.body, self.memory);
        let Promotion {
            cell,
            ty,
            exposure,
            seen_by_traps,
            ..
        } = promotion;
        let store = cell.stores().next().expect("the cell is stored to");
        if let Some(whole) = cell.whole() {
            return Err(Reason::Shape.because_of(whole.inst));
        }
        if let Some(reader) = memory.reader(cx, store.inst, &cell.location, |inst| cell.has(inst)) {
            return Err(Reason::Read.because_of(reader));
        }
        if memory.must_keep_stores(cx, body) && !cx.is_unshared(&cell.location) {
            return Err(Refusal {
                reason: Reason::Polling,
                blocker: memory.poll,
            });
        }
        if let Some(risky) = cell.stores().find(|store| store.may_trap())
            && !self.addressable(cx).can_write(cx, &cell.location)
        {
            return Err(Reason::Unsafe.because_of(risky.inst));
        }
        if let Some(call) = memory.thrower
            && !cx.aliases().is_private(cell.location.object)
        {
            return Err(Reason::Observed.because_of(call));
        }
        let mut write_backs = body.exits.len();
        if *seen_by_traps {
            if let Some(trap) = self.implicit_trap(cx) {
                return Err(Reason::Observed.because_of(trap));
            }
            write_backs += self.outline(cx).traps;
        }

        let starts_written = matches!(promotion.initial, Initial::Stored(_));
        let needs_flag = !starts_written && (exposure.exit || exposure.trap && *seen_by_traps);
        // Setting a flag costs as much as a store, so it must be off the paths that every iteration takes.
        let always_stores = cell
            .stores()
            .any(|store| body.always_runs(cx.func(), store.inst));
        if write_backs > MAX_WRITE_BACKS
            || needs_flag && (always_stores || !edit::can_extract(*ty, ir::WORD))
        {
            return Err(Reason::Unprofitable.into());
        }
        let pressure = self.pressure(cx);
        if exposure.load.is_none() && !pressure.reserve(*ty)
            || needs_flag && !pressure.reserve(ir::WORD)
        {
            return Err(Reason::Pressure.into());
        }
        Ok(if needs_flag {
            Stores::SinkBehindFlag
        } else {
            Stores::Sink
        })
    }

    /// The store, ahead of the loop, that last wrote exactly `location`.
    fn earlier_store(&self, cx: &mut Context, location: &Location, ty: Type) -> Option<Access> {
        let mut state = cx.memory().state_on_exit(self.body.preheader);
        for _ in 0..MAX_DEFS_PASSED {
            let State::Def(def) = state else { break };
            if cx.may_write(def, location) {
                let store = cx
                    .access(def)
                    .filter(|store| cx.can_replace(store) && edit::can_extract(store.ty, ty))?;
                let written = cx.location(&store);
                return (written.region == location.region
                    && cx.aliases().alias(&written, location) == Alias::Must)
                    .then_some(store);
            }
            state = cx.state_before(def);
        }
        None
    }

    fn implicit_trap(&mut self, cx: &mut Context) -> Option<Inst> {
        if self.implicit_trap.is_none() {
            let (memory, invariance) = (self.memory, self.invariance);
            self.implicit_trap = Some(memory.implicit_trap(cx, |cx, access, location| {
                memory.barrier.is_none()
                    && invariance.contains(cx.func(), access.pointer)
                    && match access.is_store {
                        true => self.addressable(cx).can_write(cx, location),
                        false => self.addressable(cx).can_read(cx, location),
                    }
            }));
        }
        self.implicit_trap?
    }

    fn addressable(&mut self, cx: &mut Context) -> &Addressable {
        (self.addressable)
            .get_or_insert_with(|| Addressable::before(cx, &self.lp.structure(), self.body))
    }

    fn outline(&mut self, cx: &Context) -> &Outline {
        (self.outline).get_or_insert_with(|| Outline::of(cx, self.body))
    }

    fn pressure(&mut self, cx: &mut Context) -> &mut Pressure {
        (self.pressure).get_or_insert_with(|| self.lp.pressure(cx))
    }
}
