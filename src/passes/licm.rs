//! Hoists loads, stores, checks and calls that do the same on every trip.
//!
//! ```text
//! header:                                   preheader:
//!     v2 = load.i64 v0+8                        v2 = load.i64 v0+8
//!     trapz v2, user1               =>          trapz v2, user1
//!     ...                                   header:
//! ```
//!
//! An instruction leaves if its operands are invariant, nothing in the loop writes what it reads,
//! and running it early shows nothing new. For that it must come first on the first trip (see
//! [`FirstTrip`]), or be a load that cannot fault in the preheader. Loops are taken from the inside
//! out, so an instruction rises through a whole nest. Pure instructions are Cranelift's to place,
//! and move only along with something that needs them.
//!
//! One sweep per loop, with one query of the loop's summary per candidate.

use crate::alias::Location;
use crate::cfg::Structure;
use crate::context::Context;
use crate::ir::{self, Access, Effect, ValueSet};
use crate::loops::{Addressable, Body, FirstTrip, Invariance, LoopMemory, Pressure};
use crate::remark::{Reason, Refusal, Transform};
use cranelift_codegen::ir::{Block, Inst, MemFlagsData};
use rustc_hash::FxHashSet;

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    let mut speculated = ValueSet::default();
    for entry in cx.loops() {
        if let Some(body) = cx.body(entry) {
            Hoister {
                structure: &structure,
                body: &body,
                invariance: Invariance::default(),
                first_trip: FirstTrip::default(),
                barrier: None,
                memory: None,
                addressable: None,
                pressure: None,
                rare: None,
                speculated: &mut speculated,
            }
            .sweep(cx);
        }
    }
    // The values may also be used beyond their loops' exits.
    if !speculated.is_empty() {
        for inst in ir::insts_of(cx.func(), &cx.graph().rpo()).collect::<Vec<_>>() {
            spread_speculation(cx, &mut speculated, inst);
        }
    }
}

/// `can_move` promises safety wherever the operands exist, which was not in the preheader.
fn spread_speculation(cx: &mut Context, speculated: &mut ValueSet, inst: Inst) {
    if !speculated.is_empty() && speculated.contains_any(&ir::arguments(cx.func(), inst)) {
        speculated.insert_all(cx.func().dfg.inst_results(inst));
        if let Some(load) = cx.access(inst).filter(Access::is_speculatable) {
            cx.set_flags(inst, load.speculative_flags());
        }
    }
}

struct Hoister<'a> {
    structure: &'a Structure,
    body: &'a Body,
    invariance: Invariance,
    first_trip: FirstTrip,
    barrier: Option<Option<Inst>>,
    memory: Option<LoopMemory>,
    addressable: Option<Addressable>,
    pressure: Option<Pressure>,
    rare: Option<FxHashSet<Block>>,
    /// Values that now exist on paths where they did not, and may be garbage there.
    speculated: &'a mut ValueSet,
}

impl Hoister<'_> {
    fn sweep(&mut self, cx: &mut Context) {
        let body = self.body;
        for &block in &body.blocks {
            self.first_trip.enter(cx, body, block);
            // What an inner loop kept cannot leave this one either.
            let innermost = self
                .structure
                .loop_of(block)
                .map(|lp| self.structure.header(lp));
            let is_own = innermost.is_none_or(|header| header == body.header);
            let mut next = cx.func().layout.first_inst(block);
            while let Some(inst) = next {
                next = cx.func().layout.next_inst(inst);
                spread_speculation(cx, self.speculated, inst);
                let is_pure = self.invariance.visit(cx.func(), body, inst);
                if !(is_pure || is_own && self.try_hoist(cx, inst)) {
                    self.first_trip.pass(cx, body, inst);
                }
            }
        }
    }

    fn try_hoist(&mut self, cx: &mut Context, inst: Inst) -> bool {
        let is_invariant = (self.invariance).has_invariant_operands(cx.func(), self.body, inst);
        if !is_invariant && cx.log.remarks.is_none() {
            return false;
        }
        let transform = match cx.effect(inst) {
            Effect::Load(_) => Transform::HoistLoad,
            Effect::Store(_) => Transform::HoistStore,
            Effect::Check => Transform::HoistCheck,
            effect @ Effect::Call(_) if !effect.writes() => Transform::HoistCall,
            _ => return false,
        };
        let header = Some(self.body.header);
        match self.judge(cx, inst, is_invariant) {
            Err(refusal) => cx.decline(transform, header, Some(inst), refusal),
            Ok(flags) if cx.attempt(transform, header, Some(inst)) => {
                if let Some(flags) = flags {
                    cx.set_flags(inst, flags);
                    self.speculated.insert_all(cx.func().dfg.inst_results(inst));
                }
                cx.hoist(self.body, inst);
                return true;
            }
            Ok(_) => {}
        }
        false
    }

    /// Whether `inst` may be hoisted, and with which flags if not its own.
    fn judge(
        &mut self,
        cx: &mut Context,
        inst: Inst,
        is_invariant: bool,
    ) -> Result<Option<MemFlagsData>, Refusal> {
        if cx.is_poll(inst) {
            return Err(Reason::Poll.into());
        }
        if !is_invariant {
            return Err(Reason::Varies.into());
        }
        if cx.is_cold(ir::block_of(cx.func(), inst)) {
            return Err(Reason::Cold.into());
        }
        match cx.effect(inst) {
            Effect::Load(load) => return self.judge_load(cx, &load),
            Effect::Store(store) => self.judge_store(cx, &store)?,
            effect if effect.reads() => self.judge_reading_call(cx, inst)?,
            // A pure call costs time at worst, and every complete trip pays for this one.
            effect
                if effect.is_removable()
                    && self.body.always_runs(cx.func(), inst)
                    && cx.may_speculate() =>
            {
                return Ok(None);
            }
            _ => {}
        }
        self.first_trip.admits(cx, self.body, inst).map(|()| None)
    }

    fn judge_load(
        &mut self,
        cx: &mut Context,
        load: &Access,
    ) -> Result<Option<MemFlagsData>, Refusal> {
        let location = cx.location(load);
        if let Some(writer) = self.writer(cx, load, &location) {
            return Err(Reason::Clobbered.because_of(writer));
        }
        let flags = match self.first_trip.admits(cx, self.body, load.inst) {
            Ok(()) => None,
            Err(_) if !cx.may_speculate() => return Err(Reason::NoSpeculation.into()),
            Err(_) if load.is_speculatable() => None,
            Err(refusal) => {
                let addressable = (self.addressable)
                    .get_or_insert_with(|| Addressable::before(cx, self.structure, self.body));
                if !addressable.can_read(cx, &location) {
                    return Err(refusal);
                }
                Some(load.speculative_flags())
            }
        };
        let pressure = (self.pressure).get_or_insert_with(|| self.body.pressure(cx));
        // Every entry would pay for the load and its register.
        let rare = (self.rare).get_or_insert_with(|| self.body.rare_blocks(cx));
        if rare.contains(&ir::block_of(cx.func(), load.inst)) && !pressure.is_steering(load.value) {
            return Err(Reason::Unprofitable.into());
        }
        match pressure.admit(cx, load.value) {
            true => Ok(flags),
            false => Err(Reason::Pressure.into()),
        }
    }

    fn judge_store(&mut self, cx: &mut Context, store: &Access) -> Result<(), Refusal> {
        let location = cx.location(store);
        if let Some(writer) = self.writer(cx, store, &location) {
            return Err(Reason::Clobbered.because_of(writer));
        }
        let body = self.body;
        let memory = self.memory(cx);
        if let Some(reader) = memory.reader(cx, store.inst, &location, |_| false) {
            return Err(Reason::Read.because_of(reader));
        }
        match memory.must_keep_stores(cx, body) && !cx.is_unshared(&location) {
            true => Err(Reason::Polling.into()),
            false => Ok(()),
        }
    }

    fn judge_reading_call(&mut self, cx: &mut Context, call: Inst) -> Result<(), Refusal> {
        // It may be waiting for another thread, and would have to wait again on each trip.
        if matches!(cx.effect(call), Effect::Call(callee) if !callee.returns) {
            return Err(Reason::Poll.into());
        }
        let memory = self.memory(cx);
        let writing_call = memory
            .calls
            .iter()
            .copied()
            .find(|&other| cx.effect(other).writes());
        let writer = writing_call.or_else(|| {
            let mut stores = memory.accesses.iter().filter(|(access, _)| access.is_store);
            Some(
                stores
                    .find(|(_, location)| cx.may_read(call, location))?
                    .0
                    .inst,
            )
        });
        writer.map_or(Ok(()), |writer| Err(Reason::Clobbered.because_of(writer)))
    }

    fn writer(&mut self, cx: &mut Context, access: &Access, location: &Location) -> Option<Inst> {
        // A state from outside the loop means that the loop has no def at all.
        let state = cx.state_before(access.inst);
        if !self
            .body
            .contains(crate::memssa::MemorySsa::block_of(cx.func(), state))
            && !access.is_store
        {
            return None;
        }
        // A barrier writes nearly everything, which spares most large loops their summary.
        let barrier = *self.barrier.get_or_insert_with(|| self.body.barrier(cx));
        barrier
            .filter(|&barrier| cx.may_write(barrier, location))
            .or_else(|| {
                self.memory(cx)
                    .writer(cx, access.inst, location, |other| other == access.inst)
            })
    }

    fn memory(&mut self, cx: &mut Context) -> &LoopMemory {
        self.memory
            .get_or_insert_with(|| LoopMemory::of(cx, self.body))
    }
}
