//! Finds which loads would be invariant if stores kept clear of them, and what that takes to test.
//!
//! The search is optimistic. It assumes that every load of an invariant address is invariant, and
//! bounds the stores on that assumption. A load that a store certainly hits, or that an unbounded
//! store may hit, is struck off, and the search starts again without it.

use super::clusters::{Cluster, Extent, Site, cluster, conflict, is_same_array, site};
use crate::context::Context;
use crate::ir::{self, Effect};
use crate::loops::{Body, Evolution, Induction, Invariance, LoopMemory, Pressure, Step};
use cranelift_codegen::ir::{Block, Inst, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How often the search starts again.
const MAX_ROUNDS: usize = 8;

/// A store that may land anywhere in so many bytes would often fail the test, where `guard-stores`
/// would succeed.
const MAX_SLACK: i64 = 1 << 20;

/// What the fast loop may assume about memory.
#[derive(Default)]
pub(super) struct Cells {
    /// What is invariant in the fast loop.
    pub invariance: Invariance,
    /// Each instruction that the fast loop drops, and the one whose earlier result it takes.
    pub reused: Vec<(Inst, Inst)>,
    /// The loads of cells that count up or down.
    pub counters: Vec<(Value, Step)>,
    /// Extents that must not overlap.
    pub apart: Vec<[Extent; 2]>,
    /// The group of each access. Only stores of its own group overlap an access of a group but zero.
    pub groups: Vec<(Inst, u16)>,
    /// About how many instructions per trip the tests save.
    pub gain: usize,
    /// The part of that gain which only a few of the trips see.
    pub rare_gain: usize,
    /// A store that kept a load in the loop because it could not be bounded.
    pub unbounded: Option<Inst>,
}

/// `passed` holds the blocks that the trip ahead of the test is certain to have run.
pub(super) fn find(
    cx: &mut Context,
    body: &Body,
    passed: &FxHashSet<Block>,
    rare: &FxHashSet<Block>,
) -> Option<Cells> {
    let memory = LoopMemory::of(cx, body);
    let mut search = Search {
        body,
        passed,
        rare,
        memory: &memory,
        pressure: body.pressure(cx),
        varying: FxHashSet::default(),
        hopeless: FxHashSet::default(),
        unbounded: None,
    };
    // A mispredicted test must not hand a Spectre guard a stale bound, even after the loop.
    if !cx.guards.is_empty() || memory.calls.iter().any(|&call| cx.effect(call).writes()) {
        search
            .hopeless
            .extend(memory.accesses.iter().map(|(access, _)| access.inst));
    }
    (0..MAX_ROUNDS).find_map(|_| search.attempt(cx))
}

struct Search<'a> {
    body: &'a Body,
    passed: &'a FxHashSet<Block>,
    rare: &'a FxHashSet<Block>,
    memory: &'a LoopMemory,
    pressure: Pressure,
    /// Loads that a store certainly hits.
    varying: FxHashSet<Inst>,
    /// Loads for which no test will do.
    hopeless: FxHashSet<Inst>,
    unbounded: Option<Inst>,
}

impl Search<'_> {
    fn has_run(&self, cx: &Context, inst: Inst) -> bool {
        self.passed.contains(&ir::block_of(cx.func(), inst))
    }

    /// The result, unless an assumption had to be struck off.
    fn attempt(&mut self, cx: &mut Context) -> Option<Cells> {
        let mut cells = Cells::default();
        let sites = self.assume(cx, &mut cells);
        let stores: Vec<_> = sites.iter().filter(|site| site.access.is_store).collect();
        let struck = self.varying.len() + self.hopeless.len();
        for load in sites.iter().filter(|site| !site.access.is_store) {
            if stores.iter().any(|store| store.overlaps(load)) {
                self.varying.insert(load.access.inst);
            }
            // As with `p + 0 * i`. Such a store would make the load's cluster pass for an array.
            let only_looks_varying = |store: &&Site| {
                store.address.base == load.address.base
                    && !(cells.invariance).contains(cx.func(), self.body, store.access.pointer)
            };
            if stores.iter().any(only_looks_varying) {
                self.hopeless.insert(load.access.inst);
            }
        }
        if self.varying.len() + self.hopeless.len() > struck {
            return None;
        }

        cells.counters = self.counters(cx, &cells.invariance, &sites);
        let clusters = cluster(cx, self.body, &cells.invariance, &sites);
        let induction = Induction::of(cx, self.body, &cells.invariance, &cells.counters);
        let is_counted = induction.counter(cx).is_some();
        let is_bounded = |cx: &Context, cluster: &Cluster| {
            (induction.get(cx.func(), cluster.extent.pointer)).is_some_and(
                |Evolution { step, slack, .. }| {
                    slack < MAX_SLACK && (is_counted || step == Step::NONE)
                },
            )
        };
        let (mut apart, mut groups, mut gain) = (Vec::new(), Vec::new(), 0);
        for (group, cell) in (1..).zip(&clusters) {
            let loads = || cell.members.iter().filter(|site| !site.access.is_store);
            let is_tested = cell.is_invariant && loads().next().is_some();
            groups.extend(
                cell.members
                    .iter()
                    .map(|site| (site.access.inst, if is_tested { group } else { 0 })),
            );
            for other in clusters
                .iter()
                .filter(|other| is_tested && other.address.base != cell.address.base)
            {
                let Some(store) = conflict(cx, cell, other) else {
                    continue;
                };
                if is_same_array(cx, cell, other) {
                    self.hopeless.extend(loads().map(|site| site.access.inst));
                } else if !is_bounded(cx, other) {
                    self.unbounded = Some(store);
                    self.hopeless.extend(loads().map(|site| site.access.inst));
                } else if !apart.contains(&[other.extent, cell.extent]) {
                    apart.push([cell.extent, other.extent]);
                }
            }
            for load in loads().filter(|_| is_tested) {
                let own = self.gain(cx, load);
                gain += own;
                if self
                    .rare
                    .contains(&ir::block_of(cx.func(), load.access.inst))
                {
                    cells.rare_gain += own;
                }
            }
        }
        (self.varying.len() + self.hopeless.len() == struck).then_some(Cells {
            apart,
            groups,
            gain,
            unbounded: self.unbounded,
            ..cells
        })
    }

    /// Sweeps the body, assuming what it may. Returns the stores, and the loads that need a test.
    fn assume(&self, cx: &mut Context, cells: &mut Cells) -> Vec<Site> {
        let body = self.body;
        let mut pressure = self.pressure.clone();
        let mut renamed = Vec::new();
        let mut firsts = FxHashMap::default();
        let mut sites = Vec::new();
        // What has run comes first, so that its twins in other arms can take its results.
        let mut insts: Vec<_> = body.insts(cx.func()).collect();
        insts.sort_by_key(|&inst| !self.has_run(cx, inst));
        for inst in insts {
            if cells.invariance.visit(cx.func(), body, inst) {
                continue;
            }
            let is_invariant = cells
                .invariance
                .has_invariant_operands(cx.func(), body, inst)
                && !cx.is_poll(inst);
            let has_run = self.has_run(cx, inst);
            let twin = match cx.effect(inst) {
                Effect::Store(store) => {
                    sites.push(site(cx, store, &renamed));
                    None
                }
                Effect::Load(load) if is_invariant => {
                    let site = site(cx, load, &renamed);
                    let is_free = cx.tables.aliases.scope(inst).is_none()
                        && self
                            .memory
                            .writer(cx, inst, &site.location, |_| false)
                            .is_none();
                    if !is_free
                        && (self.hopeless.contains(&inst)
                            || cx.is_cold(ir::block_of(cx.func(), inst)))
                    {
                        continue;
                    }
                    sites.extend((!is_free).then_some(site));
                    let shape = (
                        site.address,
                        ir::opcode(cx.func(), inst),
                        cx.func().dfg.value_type(load.value),
                        load.flags,
                    );
                    match firsts.get(&shape) {
                        _ if self.varying.contains(&inst) => None,
                        Some(&first) => {
                            renamed
                                .push((load.value, cx.number(cx.func().dfg.first_result(first))));
                            Some(first)
                        }
                        None if has_run && pressure.admit(cx, load.value) => {
                            Some(*firsts.entry(shape).or_insert(inst))
                        }
                        None => None,
                    }
                }
                Effect::Check if is_invariant && has_run => Some(inst),
                Effect::Branch if is_invariant && has_run => body
                    .exit_of(cx, ir::block_of(cx.func(), inst))
                    .map(|_| inst),
                _ => None,
            };
            if let Some(twin) = twin {
                cells.invariance.assume(cx.func(), inst);
                cells.reused.push((inst, twin));
            }
        }
        sites
    }

    /// The loads of cells whose only store adds to what the same trip loaded.
    fn counters(
        &self,
        cx: &Context,
        invariance: &Invariance,
        sites: &[Site],
    ) -> Vec<(Value, Step)> {
        let (func, body) = (cx.func(), self.body);
        let mut induction = None;
        let mut counters = Vec::new();
        for store in sites.iter().filter(|site| {
            site.access.is_store && invariance.contains(func, body, site.access.pointer)
        }) {
            let is_plain =
                |site: &Site| site.is_same(store) && site.access.widening == ir::Widening::None;
            let mut others = sites
                .iter()
                .filter(|site| site.overlaps(store) && site.access.inst != store.access.inst);
            let loads = others.clone().map(|site| site.access);
            if !is_plain(store)
                || loads.clone().next().is_none()
                || !others.all(|site| !site.access.is_store && is_plain(site))
            {
                continue;
            }
            let induction =
                induction.get_or_insert_with(|| Induction::of(cx, body, invariance, &[]));
            let step = match induction.increment(cx, store.access.value, &|value| {
                loads.clone().any(|load| load.value == value)
            }) {
                Some(step) if body.always_runs(func, store.access.inst) => step,
                Some(Step::Between(least, most)) => Step::Between(least.min(0), most.max(0)),
                _ => continue,
            };
            counters.extend(
                loads
                    .filter(|load| self.has_run(cx, load.inst))
                    .map(|load| (load.value, step)),
            );
        }
        counters
    }

    /// What it is worth to show that only its own cell's stores change `load`.
    fn gain(&self, cx: &mut Context, load: &Site) -> usize {
        let inst = load.access.inst;
        let is_own = |store| {
            self.memory.accesses.iter().any(|(access, location)| {
                access.inst == store && location.address == load.location.address
            })
        };
        match self.memory.writer(cx, inst, &load.location, is_own) {
            None => 0,
            Some(_) if self.varying.contains(&inst) => super::plan::CHAIN_GAIN,
            Some(_) => 1,
        }
    }
}
