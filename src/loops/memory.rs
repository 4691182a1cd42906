//! A summary of what one loop does to memory.
//!
//! Asking it about a location costs about the same however many unrelated accesses the loop has,
//! so size alone costs no precision.

use super::Body;
use crate::alias::{Location, LocationSet, Object};
use crate::context::Context;
use crate::ir::{self, Access, Effect};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst};

/// A query gives up, and blames the next call, after ruling out this many.
const MAX_CALLS_CHECKED: usize = 256;

/// The loads, stores, calls and barriers of a loop.
pub(crate) struct LoopMemory {
    header: Block,
    /// Each load and store, in reverse postorder.
    pub accesses: Vec<(Access, Location)>,
    loads: LocationSet,
    stores: LocationSet,
    /// Calls and barriers that touch memory.
    pub calls: Vec<Inst>,
    /// Those of `calls` that may be given the address of a private slot.
    calls_given_slots: Vec<Inst>,
    /// A call or barrier that may unmap memory or synchronise.
    pub barrier: Option<Inst>,
    /// A call that may throw an exception.
    pub thrower: Option<Inst>,
    /// Something that may trap, and is neither an access nor a conditional trap.
    trapper: Option<Inst>,
    /// A poll.
    pub poll: Option<Inst>,
}

impl LoopMemory {
    /// Summarises the loop at `header`, whose access lists hold `effects`.
    pub fn of(cx: &mut Context, header: Block, effects: &[Inst]) -> Self {
        let (mut accesses, mut calls) = (Vec::new(), Vec::new());
        let (mut barrier, mut thrower, mut poll, mut trapper) = (None, None, None, None);
        for &inst in effects {
            poll = poll.or(cx.is_poll(inst).then_some(inst));
            let effect = cx.effect(inst);
            thrower = thrower.or(effect.may_unwind().then_some(inst));
            let is_access = matches!(effect, Effect::Load(_) | Effect::Store(_));
            let has_no_edge = !is_access && ir::Test::of(cx.func(), inst).is_none();
            trapper = trapper.or((effect.may_trap() && has_no_edge).then_some(inst));
            match effect {
                Effect::Load(access) | Effect::Store(access) => accesses.push(access),
                effect if effect.reads() || effect.writes() => {
                    barrier = barrier.or(effect.is_barrier().then_some(inst));
                    calls.push(inst);
                }
                _ => {}
            }
        }
        let accesses: Vec<_> = accesses
            .iter()
            .map(|access| (*access, cx.location(access)))
            .collect();
        cx.aliases();
        let aliases = &cx.tables.aliases;
        let [loads, stores] = [false, true].map(|is_store| {
            let of_kind = accesses
                .iter()
                .filter(|(access, _)| access.is_store == is_store);
            LocationSet::new(
                aliases,
                of_kind.map(|(access, location)| (access.inst, *location)),
            )
        });
        let is_given_slot = |&call: &Inst| {
            let mut args = cx.func().dfg.inst_args(call).iter();
            args.any(|&arg| {
                matches!(
                    aliases.object(cx.func(), arg),
                    Object::Slot(_) | Object::Untraced
                )
            })
        };
        Self {
            header,
            trapper,
            calls_given_slots: calls.iter().copied().filter(is_given_slot).collect(),
            accesses,
            loads,
            stores,
            calls,
            barrier,
            thrower,
            poll,
        }
    }

    /// Something in the loop, other than what `ignore` accepts, that may change the bytes that
    /// `access` touches. Its address must be invariant.
    pub fn writer(
        &self,
        cx: &mut Context,
        access: Inst,
        location: &Location,
        ignore: impl Fn(Inst) -> bool,
    ) -> Option<Inst> {
        let aliases = &cx.tables.aliases;
        let store = self.stores.find(aliases, location, |store, written| {
            !ignore(store)
                && aliases.store_clobbers(written, location)
                && !self.are_tested(cx, access, store)
        });
        match store {
            None if !location.readonly => self.find_call(cx, location, |cx, call| {
                !ignore(call) && cx.may_write(call, location)
            }),
            _ => store,
        }
    }

    /// Something in the loop, other than what `ignore` accepts, that may read the bytes that the
    /// store `access` writes. Its address must be invariant.
    pub fn reader(
        &self,
        cx: &mut Context,
        access: Inst,
        location: &Location,
        ignore: impl Fn(Inst) -> bool,
    ) -> Option<Inst> {
        let load = self.loads.find(&cx.tables.aliases, location, |load, _| {
            !ignore(load) && !self.are_tested(cx, load, access)
        });
        load.or_else(|| {
            self.find_call(cx, location, |cx, call| {
                !ignore(call) && cx.may_read(call, location)
            })
        })
    }

    /// Whether the test that guards this loop has shown that `store` stays clear of `access`.
    fn are_tested(&self, cx: &Context, access: Inst, store: Inst) -> bool {
        cx.tables.aliases.are_apart_in(self.header, access, store)
    }

    fn find_call(
        &self,
        cx: &mut Context,
        location: &Location,
        touches: impl Fn(&mut Context, Inst) -> bool,
    ) -> Option<Inst> {
        let calls = match cx.aliases().is_private(location.object) {
            true => &self.calls_given_slots,
            false => &self.calls,
        };
        let found = calls
            .iter()
            .take(MAX_CALLS_CHECKED)
            .find(|&&call| touches(cx, call));
        found.or(calls.get(MAX_CALLS_CHECKED)).copied()
    }

    /// Something in the loop that may trap with no edge on which memory could first be put right.
    /// An access that `is_safe` accepts is known not to trap.
    pub fn implicit_trap(
        &self,
        cx: &mut Context,
        mut is_safe: impl FnMut(&mut Context, &Access, &Location) -> bool,
    ) -> Option<Inst> {
        self.trapper.or_else(|| {
            let mut risky = self.accesses.iter().filter(|(access, _)| access.may_trap());
            Some(
                risky
                    .find(|(access, location)| !is_safe(cx, access, location))?
                    .0
                    .inst,
            )
        })
    }

    /// Whether stores to shared memory must keep reaching it on every iteration: another thread may be
    /// waiting for them before it stops the loop.
    pub fn must_keep_stores(&self, cx: &Context, body: &Body) -> bool {
        let mut targets = body.exits.iter().map(|exit| exit.target(cx.func()));
        self.poll.is_some() || targets.all(|target| ir::ends_in_trap(cx.func(), target))
    }
}
