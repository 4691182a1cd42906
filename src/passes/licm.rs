//! Loop-invariant code motion: hoists loads, stores, checks and calls that do the same every time.
//!
//! ```text
//! header:                                   preheader:
//!     v2 = load.i64 v0+8                        v2 = load.i64 v0+8
//!     trapz v2, user1               =>          trapz v2, user1
//!     ...                                   header:
//! ```
//!
//! An instruction leaves if its operands are invariant, nothing in the loop writes what it reads,
//! and running it early shows nothing new. For that it must come first in the first iteration (see
//! [`MustExecute`]), or be a load that cannot fault in the preheader. An access to shared memory
//! leaves only a loop of bounded [`Staleness`]. Loops are taken from the inside out, so an
//! instruction can rise through a whole nest. Pure instructions are Cranelift's to place, and move
//! only along with something that needs them.
//!
//! One sweep per loop, with one query of the loop's summary per candidate.

use crate::alias::Location;
use crate::context::Context;
use crate::cost::{self, Gain, Pressure};
use crate::ir::{self, Access, Effect};
use crate::loops::{Addressable, Body, Invariance, Loop, MustExecute, Staleness};
use crate::memssa::MemorySsa;
use crate::promises::Regions;
use crate::remark::{Reason, Refusal, Transform};
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, MemFlagsData};

/// A load that runs no more often than this is not worth a register, and a load on every entry.
const RARE: f32 = 0.25;
/// How many calls that read memory are compared with the stores of one loop.
const MAX_READING_CALLS: usize = 16;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let (effects, invariance) = (lp.effects(cx), lp.invariance(cx));
    let is_candidate = |&inst: &Inst| {
        invariance.has_invariant_operands(cx.func(), inst) && transform_of(cx, inst).is_some()
    };
    if !effects.iter().any(is_candidate) && cx.log.remarks.is_none() {
        return;
    }
    let mut plan = Planner::new(lp, invariance.as_ref().clone(), None).sweep(cx);
    if plan.hoists.iter().any(|hoist| hoist.goes_stale) && !plan.pays_for_strips(cx, lp) {
        // What else can leave depends on what stays.
        let refusal = Some(Err(Reason::Stale));
        plan = Planner::new(lp, invariance.as_ref().clone(), refusal).sweep(cx);
    }
    plan.apply(cx, lp);
}

fn transform_of(cx: &Context, inst: Inst) -> Option<Transform> {
    match cx.effect(inst) {
        Effect::Load(load) if !load.is_constant() => Some(Transform::HoistLoad),
        Effect::Store(_) => Some(Transform::HoistStore),
        Effect::Check => Some(Transform::HoistCheck),
        effect @ Effect::Call(_) if !effect.writes() => Some(Transform::HoistCall),
        _ => None,
    }
}

struct Hoist {
    inst: Inst,
    transform: Transform,
    /// The flags of a load that moves to a path where it is only known not to fault.
    flags: Option<MemFlagsData>,
    goes_stale: bool,
}

/// A candidate that stays, with the number of hoists ahead of it.
type Refused = (usize, Transform, Inst, Refusal);

struct Plan {
    hoists: Vec<Hoist>,
    refusals: Vec<Refused>,
    /// What is invariant afterwards.
    invariance: Rc<Invariance>,
    staleness: Staleness,
    /// The slots per iteration that are saved from the first shared access on.
    shared_gain: f32,
}

impl Plan {
    fn pays_for_strips(&mut self, cx: &mut Context, lp: &Loop) -> bool {
        let gain = Gain {
            per_iteration: self.shared_gain,
            ..Gain::default()
        };
        (lp.net_of_strips(cx, &mut self.staleness, self.invariance.clone(), gain)).pays(None)
    }

    fn apply(self, cx: &mut Context, lp: &Loop) {
        let (mut body, mut staleness) = (Body::clone(&lp.body()), Some(self.staleness));
        let mut refusals = self.refusals.into_iter().peekable();
        for position in 0.. {
            while let Some((_, transform, inst, why)) = refusals.next_if(|it| it.0 == position) {
                lp.decline(cx, transform, Some(inst), why);
            }
            let Some(hoist) = self.hoists.get(position) else {
                return;
            };
            if !cx.attempt(hoist.transform, Some(body.header), Some(hoist.inst)) {
                return;
            }
            if let Some(staleness) = staleness.take_if(|_| hoist.goes_stale) {
                staleness.bound(cx, &mut body);
            }
            if let Some(flags) = hoist.flags {
                cx.set_flags(hoist.inst, flags);
            }
            cx.hoist(&body, hoist.inst);
        }
    }
}

struct Planner<'a, 'n> {
    lp: &'a Loop<'n>,
    body: Rc<Body>,
    invariance: Invariance,
    must_execute: MustExecute,
    staleness: Option<Result<Staleness, Reason>>,
    barrier: Option<Option<Inst>>,
    addressable: Option<Addressable>,
    pressure: Option<Pressure>,
    reading_calls: usize,
    hoists: Vec<Hoist>,
}

impl<'a, 'n> Planner<'a, 'n> {
    fn new(
        lp: &'a Loop<'n>,
        invariance: Invariance,
        staleness: Option<Result<Staleness, Reason>>,
    ) -> Self {
        Self {
            lp,
            body: lp.body(),
            invariance,
            must_execute: MustExecute::default(),
            staleness,
            barrier: None,
            addressable: None,
            pressure: None,
            reading_calls: 0,
            hoists: Vec::new(),
        }
    }

    fn sweep(mut self, cx: &mut Context) -> Plan {
        let (body, structure, before) = (
            self.body.clone(),
            self.lp.structure(),
            self.lp.invariance(cx),
        );
        let (mut refusals, mut shared_gain, mut is_shared) = (Vec::new(), 0.0, false);
        for &block in &body.blocks {
            self.must_execute.enter(cx, &body, block);
            // What an inner loop kept cannot leave this one either.
            let innermost = structure.loop_of(block).map(|lp| structure.header(lp));
            let is_own = self.lp.is_innermost() || innermost.is_none_or(|it| it == body.header);
            let mut next = cx.func().layout.first_inst(block);
            while let Some(inst) = next {
                next = cx.func().layout.next_inst(inst);
                let leaves = if ir::Effects::is_movable(cx.func(), inst) {
                    !self.hoists.is_empty()
                        && self.invariance.propagate(cx.func(), inst)
                        && self.invariance.is_redundant(cx.func(), inst)
                        && !before.is_redundant(cx.func(), inst)
                } else {
                    let leaves = is_own && self.consider(cx, inst, &mut refusals);
                    if !leaves {
                        self.must_execute.pass(cx, &body, inst);
                    }
                    is_shared |= leaves && self.hoists.last().is_some_and(|it| it.goes_stale);
                    leaves
                };
                if leaves && is_shared {
                    shared_gain += self.lp.frequency(cx, inst) * self.saving(cx, inst);
                }
            }
        }
        Plan {
            hoists: self.hoists,
            refusals,
            invariance: Rc::new(self.invariance),
            staleness: self
                .staleness
                .and_then(Result::ok)
                .unwrap_or(Staleness::Bounded),
            shared_gain,
        }
    }

    /// An invariant base or bound also gives the other passes something to work with.
    fn saving(&self, cx: &Context, inst: Inst) -> f32 {
        let load = cx.access(inst).filter(|access| !access.is_store);
        let steers = load
            .zip(self.pressure.as_ref())
            .is_some_and(|(load, it)| it.is_steering(load.value));
        cost::slots(cx.func(), inst) + f32::from(u8::from(steers))
    }

    /// Returns whether `inst` is to be hoisted.
    fn consider(&mut self, cx: &mut Context, inst: Inst, refusals: &mut Vec<Refused>) -> bool {
        let is_invariant = self.invariance.has_invariant_operands(cx.func(), inst);
        if !is_invariant && cx.log.remarks.is_none() {
            return false;
        }
        let Some(transform) = transform_of(cx, inst) else {
            return false;
        };
        let mut hoist = Hoist {
            inst,
            transform,
            flags: None,
            goes_stale: false,
        };
        let verdict = match () {
            _ if !is_invariant => Err(Reason::Varies.into()),
            _ if cx.is_poll(inst) => Err(self.refuse_poll(cx, inst)),
            _ if cx.is_cold(ir::block_of(cx.func(), inst)) => Err(Reason::Cold.into()),
            _ => self.judge(cx, &mut hoist),
        };
        if let Err(refusal) = verdict {
            if cx.log.remarks.is_some() {
                refusals.push((self.hoists.len(), transform, inst, refusal));
            }
            return false;
        }
        if let Some(addressable) = &mut self.addressable {
            addressable.record(cx, inst);
        }
        self.invariance.assume(cx.func(), inst);
        self.hoists.push(hoist);
        true
    }

    fn judge(&mut self, cx: &mut Context, hoist: &mut Hoist) -> Result<(), Refusal> {
        let inst = hoist.inst;
        match cx.effect(inst) {
            Effect::Load(load) => return self.judge_load(cx, &load, hoist),
            Effect::Store(store) => {
                let location = cx.location(&store);
                self.judge_store(cx, &store, &location)?;
                hoist.goes_stale = cx.may_go_stale(&location);
            }
            effect if effect.reads() => {
                self.judge_reading_call(cx, inst)?;
                hoist.goes_stale = cx.promises().unshared != Regions::All;
            }
            // A pure call costs time at worst, and every complete iteration pays for this one.
            effect
                if effect.is_removable()
                    && self.body.always_runs(cx.func(), inst)
                    && cx.may_speculate() =>
            {
                return Ok(());
            }
            _ => {}
        }
        self.must_execute.admits(cx, &self.body, inst)?;
        self.judge_staleness(cx, hoist)
    }

    fn judge_staleness(&mut self, cx: &mut Context, hoist: &Hoist) -> Result<(), Refusal> {
        if hoist.goes_stale {
            (*self.staleness.get_or_insert_with(|| self.lp.staleness(cx)))?;
        }
        Ok(())
    }

    fn judge_load(
        &mut self,
        cx: &mut Context,
        load: &Access,
        hoist: &mut Hoist,
    ) -> Result<(), Refusal> {
        let location = cx.location(load);
        if let Some(writer) = self.writer(cx, load, &location) {
            return Err(Reason::Clobbered.because_of(writer));
        }
        hoist.goes_stale = cx.may_go_stale(&location);
        self.judge_staleness(cx, hoist)?;
        match self.must_execute.admits(cx, &self.body, load.inst) {
            Ok(()) => {}
            Err(_) if !cx.may_speculate() => return Err(Reason::NoSpeculation.into()),
            Err(_) if load.is_speculatable() => {}
            Err(_) if self.is_dereferenceable(cx, &location) => {
                hoist.flags = Some(load.speculative_flags());
            }
            Err(refusal) => return Err(refusal),
        }
        let pressure = self
            .pressure
            .get_or_insert_with(|| match self.hoists.is_empty() {
                true => self.lp.pressure(cx),
                false => self.body.pressure(cx, &self.invariance),
            });
        if self.lp.frequency(cx, load.inst) <= RARE && !pressure.is_steering(load.value) {
            return Err(Reason::Unprofitable.into());
        }
        match pressure.admit(cx, load.value) {
            true => Ok(()),
            false => Err(Reason::Pressure.into()),
        }
    }

    fn is_dereferenceable(&mut self, cx: &mut Context, location: &Location) -> bool {
        let addressable = self.addressable.get_or_insert_with(|| {
            let mut addressable = Addressable::before(cx, &self.lp.structure(), &self.body);
            for hoist in &self.hoists {
                addressable.record(cx, hoist.inst);
            }
            addressable
        });
        addressable.can_read(cx, location)
    }

    fn judge_store(
        &mut self,
        cx: &mut Context,
        store: &Access,
        location: &Location,
    ) -> Result<(), Refusal> {
        if let Some(writer) = self.writer(cx, store, location) {
            return Err(Reason::Clobbered.because_of(writer));
        }
        let memory = self.lp.memory(cx);
        if let Some(reader) = memory.reader(cx, store.inst, location, |_| false) {
            return Err(Reason::Read.because_of(reader));
        }
        match memory.must_keep_stores(cx, &self.body) && !cx.is_unshared(location) {
            true => Err(Reason::Polling.into()),
            false => Ok(()),
        }
    }

    /// A load that the loop itself may change would stay even if no other thread were waiting on it.
    fn refuse_poll(&mut self, cx: &mut Context, poll: Inst) -> Refusal {
        let writer = cx.access(poll).and_then(|load| {
            let location = cx.location(&load);
            self.writer(cx, &load, &location)
        });
        writer.map_or(Reason::Poll.into(), |it| Reason::Clobbered.because_of(it))
    }

    fn judge_reading_call(&mut self, cx: &mut Context, call: Inst) -> Result<(), Refusal> {
        // It may be waiting for another thread, and would have to wait again in each iteration.
        if matches!(cx.effect(call), Effect::Call(callee) if !callee.returns) {
            return Err(Reason::Poll.into());
        }
        self.reading_calls += 1;
        if self.reading_calls > MAX_READING_CALLS {
            return Err(Reason::Budget.into());
        }
        let memory = self.lp.memory(cx);
        let writing_call = memory
            .calls
            .iter()
            .find(|&&other| cx.effect(other).writes());
        let writer = writing_call.copied().or_else(|| {
            let mut stores = memory.accesses.iter().filter(|(access, _)| access.is_store);
            let (store, _) = stores.find(|(_, location)| cx.may_read(call, location))?;
            Some(store.inst)
        });
        writer.map_or(Ok(()), |writer| Err(Reason::Clobbered.because_of(writer)))
    }

    fn writer(&mut self, cx: &mut Context, access: &Access, location: &Location) -> Option<Inst> {
        // A state from outside the loop means that the loop has no def at all.
        let state = cx.state_before(access.inst);
        if !access.is_store && !self.body.contains(MemorySsa::block_of(cx.func(), state)) {
            return None;
        }
        // A barrier writes nearly everything, which spares most large loops their summary.
        let barrier = *self.barrier.get_or_insert_with(|| self.lp.barrier(cx));
        (barrier.filter(|&barrier| cx.may_write(barrier, location))).or_else(|| {
            let memory = self.lp.memory(cx);
            memory.writer(cx, access.inst, location, |other| other == access.inst)
        })
    }
}
