//! Finds which loads would be invariant if stores kept clear of them, and what that takes to test.
//!
//! The search is optimistic. It assumes that every load of an invariant address is invariant, and
//! bounds the stores on that assumption. A load that a store certainly hits, or that an unbounded
//! store may hit, is struck off, and the search starts again without it.

use super::clusters::{Cluster, Site, cluster, conflict, is_same_array};
use super::counters::Counter;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::cost::STORE_TO_LOAD;
use crate::ir::{self, Access, Effect};
use crate::loops::{Body, CountedExit, Invariance, Loop, LoopMemory, Recurrence, ScalarEvolution};
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// How often the search starts again.
const MAX_ROUNDS: usize = 8;
/// A store that may land anywhere in so many bytes would often fail the test.
const MAX_SLACK: i64 = 1 << 20;
/// How many exits the iterations are counted by.
const MAX_EXITS: usize = 3;

/// So many bytes from an address, over all iterations.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub address: Recurrence,
    pub size: i64,
    /// One of the accesses to them.
    pub access: Inst,
}

/// What the fast loop may assume about memory.
#[derive(Default)]
pub(super) struct Cells {
    /// Each instruction that the fast loop drops, and the one whose earlier result it takes.
    pub reused: Vec<(Inst, Inst)>,
    /// Whether one of those loads memory that may go stale.
    pub reuses_shared: bool,
    pub counters: Vec<Counter>,
    /// Each parameter of the header that is passed a reused value, with that value. A bound is one
    /// once rotation has the latch load it. The test requires that the two were equal from the start.
    pub settled: Vec<[Value; 2]>,
    /// Extents that must not overlap.
    pub apart: Vec<[Extent; 2]>,
    /// The group of each access. Only stores of its own group overlap an access of a group but zero.
    pub groups: Vec<(Inst, u16)>,
    /// The slots per iteration that the tests save.
    pub saving: f32,
    /// A store that kept a load in the loop because it could not be bounded.
    pub unbounded: Option<Inst>,
}

/// The cells and the scalar evolution of the fast loop, if the iteration ahead of the test passes `via`.
pub(super) fn find(
    cx: &mut Context,
    lp: &Loop,
    via: Block,
) -> Option<(Cells, Rc<ScalarEvolution>)> {
    let (body, memory) = (lp.body(), lp.memory(cx));
    let passed = body.spine_through(cx, via);
    // What has run comes first, so that its twins in other arms can take its results.
    let has_run = |inst| passed.contains(&ir::block_of(cx.func(), inst));
    let mut insts: Vec<_> = body
        .insts(cx.func())
        .map(|inst| (inst, has_run(inst)))
        .collect();
    insts.sort_by_key(|&(_, has_run)| !has_run);
    let mut search = Search {
        lp,
        body: &body,
        passed: &passed,
        insts: &insts,
        memory: &memory,
        varying: FxHashSet::default(),
        hopeless: FxHashSet::default(),
        unbounded: None,
    };
    // A mispredicted test must not hand a Spectre guard a stale bound, even after the loop.
    if !cx.guards.is_empty() || memory.calls.iter().any(|&call| cx.effect(call).writes()) {
        (search.hopeless).extend(memory.accesses.iter().map(|(access, _)| access.inst));
    }
    (0..MAX_ROUNDS).find_map(|_| search.attempt(cx))
}

/// The counted exits that the loop is expected to leave by.
pub(super) fn bounding_exits(
    cx: &mut Context,
    evolution: &ScalarEvolution,
) -> SmallVec<[CountedExit; 2]> {
    let mut exits = evolution.counted_exits(cx);
    exits.retain(|exit| !cx.is_cold(exit.edge.target(cx.func())));
    // One that is merely unlikely to be taken must not send the loop to its fallback.
    let mut is_first = true;
    exits.retain(|exit| core::mem::take(&mut is_first) || exit.always_ends());
    exits.truncate(MAX_EXITS);
    exits
}

struct Search<'a, 'n> {
    lp: &'a Loop<'n>,
    body: &'a Body,
    /// The blocks that the iteration ahead of the test is certain to have run.
    passed: &'a FxHashSet<Block>,
    /// Each instruction, and whether it is in one of those.
    insts: &'a [(Inst, bool)],
    memory: &'a LoopMemory,
    /// Loads that a store certainly hits.
    varying: FxHashSet<Inst>,
    /// Loads for which no test will do.
    hopeless: FxHashSet<Inst>,
    unbounded: Option<Inst>,
}

impl Search<'_, '_> {
    fn struck(&self) -> usize {
        self.varying.len() + self.hopeless.len()
    }

    /// The result, unless an assumption had to be struck off.
    fn attempt(&mut self, cx: &mut Context) -> Option<(Cells, Rc<ScalarEvolution>)> {
        let struck = self.struck();
        let (mut cells, sites, invariance) = self.assume_with_params(cx);
        self.strike_stored(cx, &sites, &invariance);
        if self.struck() > struck {
            return None;
        }
        let evolution = Rc::new(ScalarEvolution::new(self.lp.body(), Rc::new(invariance)));
        let has_run =
            |cx: &Context, load: &Access| self.passed.contains(&ir::block_of(cx.func(), load.inst));
        for store in sites.iter().filter(|site| site.access.is_store) {
            if let Some(counter) =
                Counter::find(cx, self.body, &evolution, (store, &sites), has_run)
            {
                cells.reuses_shared |= cx.may_go_stale(&store.location);
                cells.counters.push(counter);
            }
        }
        self.pair(cx, &evolution, &cluster(&sites), &mut cells);
        cells.unbounded = self.unbounded;
        (self.struck() == struck).then_some((cells, evolution))
    }

    /// [`Self::assume`], with as many settled parameters as its own result bears out.
    fn assume_with_params(&self, cx: &mut Context) -> (Cells, Vec<Site>, Invariance) {
        let (plain, func) = (self.lp.invariance(cx), cx.func());
        let params = func.dfg.block_params(self.body.header).iter().enumerate();
        let pairs =
            params.filter_map(|(at, &param)| Some([param, cx.arg(self.body.back_edge, at)?]));
        let mut settled: Vec<_> = pairs
            .filter(|&[_, next]| {
                ir::is_word(func.dfg.value_type(next)) && !plain.contains(func, next)
            })
            .collect();
        let hold = |cx: &Context, invariance: &Invariance, &[_, next]: &[Value; 2]| {
            invariance.contains(cx.func(), next)
        };

        let without = self.assume(cx, Vec::new());
        settled.retain(|pair| hold(cx, &without.2, pair));
        if settled.is_empty() {
            return without;
        }
        // What takes a register now may crowd out a load that the parameters rest on.
        let with = self.assume(cx, settled);
        match with.0.settled.iter().all(|pair| hold(cx, &with.2, pair)) {
            true => with,
            false => without,
        }
    }

    /// Sweeps the body, assuming what it may. Also returns the stores and the loads that need a
    /// test, and what is invariant in the fast loop.
    fn assume(&self, cx: &mut Context, settled: Vec<[Value; 2]>) -> (Cells, Vec<Site>, Invariance) {
        let mut cells = Cells {
            settled,
            ..Cells::default()
        };
        let mut invariance = self.lp.invariance(cx).as_ref().clone();
        let (mut renamed, mut firsts, mut sites) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut pressure = None;
        for &[param, _] in &cells.settled {
            invariance.assume_value(param);
        }
        for &(inst, has_run) in self.insts {
            if invariance.propagate(cx.func(), inst) {
                continue;
            }
            let is_invariant =
                invariance.has_invariant_operands(cx.func(), inst) && !cx.is_poll(inst);
            let twin = match cx.effect(inst) {
                Effect::Store(store) => {
                    sites.push(Site::new(cx, store, &renamed));
                    None
                }
                Effect::Load(load) if is_invariant => {
                    let site = Site::new(cx, load, &renamed);
                    let is_free = cx.tables.aliases.scope(inst).is_none()
                        && (self.memory.writer(cx, inst, &site.location, |_| false)).is_none();
                    let is_cold = cx.is_cold(ir::block_of(cx.func(), inst));
                    if !is_free && (self.hopeless.contains(&inst) || is_cold) {
                        continue;
                    }
                    sites.extend((!is_free).then_some(site));
                    let (opcode, ty) = (
                        ir::opcode(cx.func(), inst),
                        cx.func().dfg.value_type(load.value),
                    );
                    let shape = (site.address, opcode, ty, load.flags);
                    let pressure = pressure.get_or_insert_with(|| self.lp.pressure(cx));
                    match firsts.get(&shape) {
                        _ if self.varying.contains(&inst) => None,
                        Some(&first) => {
                            renamed
                                .push((load.value, cx.number(cx.func().dfg.first_result(first))));
                            Some(first)
                        }
                        None if has_run && pressure.admit(cx, load.value) => {
                            cells.reuses_shared |= cx.may_go_stale(&site.location);
                            Some(*firsts.entry(shape).or_insert(inst))
                        }
                        None => None,
                    }
                }
                Effect::Check if is_invariant && has_run => Some(inst),
                Effect::Branch if is_invariant && has_run => {
                    (self.body.exit_of(cx, ir::block_of(cx.func(), inst))).map(|_| inst)
                }
                _ => None,
            };
            if let Some(twin) = twin {
                invariance.assume(cx.func(), inst);
                cells.reused.push((inst, twin));
            }
        }
        (cells, sites, invariance)
    }

    /// Strikes off the loads that a store hits by name.
    fn strike_stored(&mut self, cx: &Context, sites: &[Site], invariance: &Invariance) {
        let stores = || sites.iter().filter(|site| site.access.is_store);
        for load in sites.iter().filter(|site| !site.access.is_store) {
            for store in stores().filter(|store| store.address.base == load.address.base) {
                if store.overlaps(cx, load) {
                    self.varying.insert(load.access.inst);
                }
                // As with `p + 0 * i`. Promotion would not take such a store for one of the cell's.
                if !invariance.contains(cx.func(), store.access.pointer) {
                    self.hopeless.insert(load.access.inst);
                }
            }
        }
    }

    /// Lists the pairs of clusters to test, and strikes off the loads for which there is no test.
    fn pair(
        &mut self,
        cx: &mut Context,
        evolution: &ScalarEvolution,
        clusters: &[Cluster],
        cells: &mut Cells,
    ) {
        let mut is_counted = None;
        for (group, cell) in (1..).zip(clusters) {
            let loads = || cell.members.iter().filter(|site| !site.access.is_store);
            let is_tested = loads().next().is_some();
            let group = if is_tested { group } else { 0 };
            cells
                .groups
                .extend(cell.members.iter().map(|site| (site.access.inst, group)));
            if !is_tested {
                continue;
            }
            let mut extent_of = |cx: &mut Context, cluster: &Cluster| {
                let address = evolution.of_number(cx, cluster.address, ir::WORD)?;
                let is_bounded = !evolution.needs_count(&address)
                    || *is_counted.get_or_insert_with(|| !bounding_exits(cx, evolution).is_empty());
                let (size, access) = (cluster.size, cluster.members[0].access.inst);
                (is_bounded && address.slack < MAX_SLACK).then_some(Extent {
                    address,
                    size,
                    access,
                })
            };
            for other in clusters
                .iter()
                .filter(|other| other.address.base != cell.address.base)
            {
                let Some(store) = conflict(cx, cell, other) else {
                    continue;
                };
                if !evolution.is_invariant(cx, other.address.base) && is_same_array(cx, cell, other)
                {
                    self.hopeless.extend(loads().map(|site| site.access.inst));
                } else if let (Some(ours), Some(theirs)) =
                    (extent_of(cx, cell), extent_of(cx, other))
                {
                    let is_new = !cells.apart.contains(&[theirs, ours]);
                    cells.apart.extend(is_new.then_some([ours, theirs]));
                } else {
                    self.unbounded = Some(store);
                    self.hopeless.extend(loads().map(|site| site.access.inst));
                }
            }
            for load in loads() {
                cells.saving += self.saving(cx, load) * self.lp.frequency(cx, load.access.inst);
            }
        }
    }

    /// What it is worth to show that only its own cell's stores change `load`.
    fn saving(&self, cx: &mut Context, load: &Site) -> f32 {
        let inst = load.access.inst;
        let is_own = |store| {
            let mut accesses = self.memory.accesses.iter();
            accesses.any(|(access, it)| access.inst == store && it.address == load.location.address)
        };
        match self.memory.writer(cx, inst, &load.location, is_own) {
            None => 0.0,
            Some(_) if self.varying.contains(&inst) => STORE_TO_LOAD,
            Some(_) => 1.0,
        }
    }
}
