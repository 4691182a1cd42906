//! Matches the loads of a cycle with its stores, so that a value can be followed through memory.

use super::cycle::{Cycle, Scope};
use crate::alias::Object;
use crate::ir::{Access, Linear};
use cranelift_codegen::ir::{Inst, Value};
use smallvec::SmallVec;

/// Enough stores to one address to find a recurrence, and a bound on the work per load.
const MAX_STORES_PER_ADDRESS: usize = 16;

/// An address of more parts than this is not trusted to be a store's.
const MAX_ADDRESS_PARTS: usize = 48;

const MAX_STORE_SIZE: i64 = 16;

impl Cycle<'_> {
    pub(super) fn record(&mut self, store: &Access) {
        let address = self.numbering.address(self.func, store);
        if let slot @ Object::Slot(_) = self.object(store) {
            let bases = self.in_slots.entry(slot).or_default();
            bases.entry(address.base).or_default().push(store.value);
        }
        let stores = self.stored.entry(address).or_default();
        if stores.len() < MAX_STORES_PER_ADDRESS {
            stores.push(store.inst);
        }
    }

    /// The stores of the cycle that probably write bytes of `load`.
    pub(super) fn stores_near(&mut self, load: &Access) -> SmallVec<[Access; 2]> {
        if self.stored.is_empty() {
            return SmallVec::new();
        }
        let Linear { base, offset } = self.numbering.address(self.func, load);
        let [first, last] = [1 - MAX_STORE_SIZE, i64::from(load.size()) - 1].map(|by| Linear {
            base,
            offset: offset.saturating_add(by),
        });
        let stores = self
            .stored
            .range(first..=last)
            .flat_map(|(address, stores)| {
                let stores = stores
                    .iter()
                    .filter_map(|&store| Access::of(self.func, store));
                stores.filter(move |store| offset - address.offset < store.size().into())
            });
        stores.collect()
    }

    /// Whether `store` writes all of `load` by more than a guess: the cycle does not assign to
    /// the memory that either pointer came from.
    pub(super) fn surely_hits(&mut self, store: &Access, load: &Access) -> bool {
        if store.size() < load.size()
            || self.numbering.address(self.func, store) != self.numbering.address(self.func, load)
        {
            return false;
        }
        let mut work = SmallVec::<[Value; 8]>::from_slice(&[store.pointer, load.pointer]);
        for _ in 0..MAX_ADDRESS_PARTS {
            let Some(value) = work.pop().filter(|_| store.pointer != load.pointer) else {
                return true;
            };
            if let Some(source) = self.load_of(value)
                && !self.stores_near(&source).is_empty()
            {
                return false;
            }
            work.extend(
                self.operands(value)
                    .into_iter()
                    .filter(|&it| self.defines(it)),
            );
        }
        false
    }

    /// Whether every iteration that runs the load `inst` has first stored its bytes, as it does to a
    /// local variable in memory. Such a load only passes on what a poll has read.
    pub(super) fn reads_own_store(&mut self, inst: Inst) -> bool {
        let (Some(load), Scope::Loop(_)) = (self.cx.access(inst), self.scope) else {
            return false;
        };
        let (dominators, layout) = (&self.structure.dominators, &self.func.layout);
        self.stores_near(&load).iter().any(|store| {
            dominators.dominates(store.inst, inst, layout) && self.surely_hits(store, &load)
        })
    }

    /// If `value` is loaded from a slot, watches what is stored there at an unknown distance.
    pub(super) fn watch_indexed_stores(&mut self, value: Value) {
        if let Some(load) = self.load_of(value)
            && let Some(bases) = self
                .in_slots
                .get_mut(&self.cx.tables.aliases.object(self.func, load.pointer))
        {
            let own = self.numbering.address(self.func, &load).base;
            let others = bases.extract_if(|&base, _| base != own);
            self.watched.extend(others.flat_map(|entry| entry.1));
            // The next load would otherwise scan the emptied buckets.
            bases.shrink_to_fit();
        }
    }
}
