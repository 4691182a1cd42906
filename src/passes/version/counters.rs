//! Counters that live in memory, such as the length of a vector that the loop pushes to.
//!
//! The test bounds addresses and checks by such a counter. Another thread must not be able to take it
//! out of those bounds afterwards, so the fast loop never loads it: it carries the value on from one
//! load, which the test has vetted.

use super::clusters::Site;
use crate::context::Context;
use crate::edit::{self, BlockCopy, Variable};
use crate::ir::{self, Access, Linear, Widening};
use crate::loops::{Body, Guard, Recurrence, ScalarEvolution};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

/// A cell whose only store adds to what the same iteration loaded.
pub(super) struct Counter {
    /// A load that comes before the store, and that the iteration ahead of the test has run.
    pub first: Access,
    loads: SmallVec<[Access; 4]>,
    store: Access,
    recurrence: Recurrence,
}

impl Counter {
    /// The counter that `store` writes, if there is one. `evolution` is told of it.
    pub(super) fn find(
        cx: &mut Context,
        body: &Body,
        evolution: &ScalarEvolution,
        (store, sites): (&Site, &[Site]),
        has_run: impl Fn(&Context, &Access) -> bool,
    ) -> Option<Self> {
        let is_plain = |site: &Site| {
            site.is_same(store)
                && site.access.widening == Widening::None
                && cx.can_replace(&site.access)
        };
        let is_other =
            |site: &&Site| site.access.inst != store.access.inst && site.overlaps(cx, store);
        let mut others = sites.iter().filter(is_other);
        let loads: SmallVec<[Access; 4]> = others.clone().map(|site| site.access).collect();
        if !evolution.is_invariant(cx, store.address.base)
            || !is_plain(store)
            || !others.all(|site| !site.access.is_store && is_plain(site))
        {
            return None;
        }
        let store = store.access;
        let early: SmallVec<[Access; 4]> = (loads
            .iter()
            .copied()
            .filter(|load| body.precedes(cx.func(), load.inst, store.inst)))
        .collect();
        let first = *early.iter().find(|load| has_run(cx, load))?;

        let is_start = |value| early.iter().any(|load| load.value == value);
        let (mut step, mut spread) = evolution.increment(cx, store.value, &is_start)?;
        let always_counts = body.always_runs(cx.func(), store.inst);
        if !always_counts {
            let least = step.as_constant()?;
            let most = least.checked_add(spread)?.max(0);
            (step, spread) = (
                Linear::constant(least.min(0)),
                most.checked_sub(least.min(0))?,
            );
        }
        let recurrence = Recurrence::stepping(cx.number(first.value), first.ty, step, spread)?;
        if !cx.tables.aliases.numbering.is_expandable(step.base) {
            return None;
        }
        for load in &early {
            evolution.seed(cx, load.value, recurrence);
        }
        if let Some(stored) = evolution.of(cx, store.value).filter(|_| always_counts) {
            let late = loads.iter().filter(|load| !is_start(load.value));
            late.for_each(|load| evolution.seed(cx, load.value, stored));
        }
        Some(Self {
            first,
            loads,
            store,
            recurrence,
        })
    }

    /// Loads the counter after the iteration `peeled`, and requires that it has moved as expected.
    pub(super) fn reload(&self, guard: &mut Guard, peeled: &BlockCopy) -> Value {
        let Recurrence {
            ty, step, spread, ..
        } = self.recurrence;
        let (pointer, before) = (
            peeled.value(self.first.pointer),
            peeled.value(self.first.value),
        );
        // That iteration has loaded these bytes, and nothing in the loop unmaps memory.
        let flags = Access {
            flags: self.first.writable_flags(),
            ..self.first
        }
        .speculative_flags();
        let step = guard.value(step, ty);
        let (now, surplus, spread) = guard.emit(|at| {
            let now = at.ins().load(ty, flags, pointer, self.first.offset);
            let least = at.ins().iadd(before, step);
            (
                now,
                at.ins().isub(now, least),
                edit::integer(at, ty, spread),
            )
        });
        guard.require(IntCC::UnsignedLessThanOrEqual, surplus, spread);
        now
    }

    /// Has `body` carry the counter in a register, from `initial` on. The store stays.
    pub(super) fn carry(&self, cx: &mut Context, body: &Body, initial: Value) {
        let (store, home) = (&self.store, ir::block_of(cx.func(), self.store.inst));
        let mut variable = Variable::new(store.ty);
        variable.define(body.preheader, initial);
        variable.define(home, store.value);
        for load in &self.loads {
            let block = ir::block_of(cx.func(), load.inst);
            let value = match block == home && body.precedes(cx.func(), store.inst, load.inst) {
                true => store.value,
                false => variable.at_start(cx, block),
            };
            cx.replace_inst(load.inst, &[value]);
        }
    }
}
