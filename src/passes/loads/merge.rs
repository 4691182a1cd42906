//! Replaces a load with a block parameter, where each path to it has the value at hand.
//!
//! ```text
//! left:  store v1, v0; jump join            left:  store v1, v0; jump join(v1)
//! right: jump join                  =>      right: v2 = load v0; jump join(v2)
//! join:  v3 = load v0                       join(v3):
//! ```
//!
//! The search goes back from join to join, translating the address through block parameters, so it
//! also finds that `a[i - 1]` is what the previous iteration stored to `a[i]`. A block that is
//! reached under two addresses ends it. Each search has a fixed budget.
//!
//! Edges into the load's own block that lack the value get the load: one edge, or a few cold ones.
//! Nothing observable may precede it in the block, so it faults, if at all, as it did; and no path
//! runs more loads than before. If the load lies behind a branch of the join, the cold edges are
//! first given a copy of the join, so that they meet the hot path again at the load.

use super::available::{Available, Known};
use crate::alias::Location;
use crate::cfg::Edge;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::cost::Pressure;
use crate::edit::{self, Variable};
use crate::ir::{self, Access, Effect, Effects};
use crate::loops::Nest;
use crate::memssa::State;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Value, ValueDef};
use smallvec::SmallVec;

/// How many blocks and edges one search may pass.
const MAX_STEPS: usize = 48;

/// How many cold edges may get a copy of one load.
const MAX_COPIES: usize = 4;

/// How many instructions may precede a load that moves to an edge.
const MAX_OVERTAKEN: usize = 64;

/// How deep an address computation may be, to be repeated on an edge.
const MAX_ADDRESS_DEPTH: u32 = 6;

/// The size of the largest join that is copied for its cold edges.
const MAX_JOIN_SIZE: usize = 12;

type Edges = SmallVec<[Edge; 2]>;

/// The bytes lie `offset` bytes into what `access` has, at the end of `block`.
#[derive(Clone, Copy)]
struct Source {
    block: Block,
    access: Access,
    offset: u32,
}

struct Merge {
    load: Access,
    /// The nearest join above it.
    join: Block,
    sources: Vec<Source>,
    /// The edges into the join that lack the value.
    missing: Edges,
    /// The header of the loop round which the value is carried.
    carried_by: Option<Block>,
}

pub(crate) fn run(cx: &mut Context) {
    let mut merges = plan(cx);
    let edits = cx.edits;
    split_cold_paths(cx, &merges);
    let mut pressures = loop_pressures(cx, &merges);
    if cx.edits != edits {
        merges = plan(cx);
    }
    merges.retain(|merge| {
        merge.missing.is_empty() || merge.join == ir::block_of(cx.func(), merge.load.inst)
    });
    let mut landings = FxHashMap::default();
    for merge in &merges {
        let (header, inst) = (merge.carried_by, Some(merge.load.inst));
        let transform = header.map_or(Transform::MergeLoad, |_| Transform::CarryLoad);
        let mut reserve = |header| {
            pressures
                .get_mut(&header)
                .is_some_and(|it| it.reserve(merge.load.ty))
        };
        if !header.is_none_or(&mut reserve) {
            cx.decline(transform, header, inst, Reason::Pressure);
        } else if cx.attempt(transform, header, inst) {
            apply(cx, merge, &mut landings);
        }
    }
}

/// The registers of each loop that would carry a value. This may give loops preheaders and latches.
fn loop_pressures(cx: &mut Context, merges: &[Merge]) -> FxHashMap<Block, Pressure> {
    let headers: FxHashSet<_> = merges.iter().filter_map(|merge| merge.carried_by).collect();
    let mut pressures = FxHashMap::default();
    if !headers.is_empty() {
        let mut nest = Nest::new(cx);
        while let Some(lp) = nest.next(cx) {
            if headers.contains(&lp.header()) {
                pressures.insert(lp.header(), lp.pressure(cx));
            }
        }
    }
    pressures
}

fn plan(cx: &mut Context) -> Vec<Merge> {
    if !cx
        .func()
        .layout
        .blocks()
        .any(|block| cx.graph().all_preds(block).len() > 1)
    {
        return Vec::new();
    }
    let structure = cx.structure();
    let (mut available, mut loads) = (Available::new(cx, &structure), Vec::new());
    for block in cx.dominator_preorder() {
        let (mut next, is_hot) = (cx.memory().first_effect(block), !cx.is_cold(block));
        while let Some(inst) = next {
            next = cx.memory().next_effect(inst);
            let Some(access) = cx
                .access(inst)
                .filter(|it| !it.is_constant() && cx.can_replace(it))
            else {
                continue;
            };
            let location = cx.scoped_location(&access);
            let known = Known {
                access,
                block,
                state: cx.state_after(inst),
                position: available.position(),
                is_written: access.is_store,
            };
            // An access in the load's own block is the forwarding pass's business.
            let is_local = |it: (Known, u32)| it.0.block == block;
            if is_hot
                && !access.is_store
                && !available.nearest(&location, block).is_some_and(is_local)
            {
                loads.push((known, location));
            }
            available.push(known, &location);
        }
        available.end_block(block);
    }
    available.close();
    let mut search = Search {
        available: &available,
        steps_left: 0,
        visited: Vec::new(),
        sources: Vec::new(),
        carried_by: None,
        is_steady: false,
    };
    loads.retain(|(_, location)| has_partner(cx, &available, location));
    loads
        .iter()
        .filter_map(|(load, location)| search.run(cx, load, *location))
        .collect()
}

/// Whether another access touches `location`, by that name or the one that it has in a predecessor
/// of some join.
fn has_partner(cx: &mut Context, available: &Available, location: &Location) -> bool {
    /// How many edges into a join are tried.
    const MAX_EDGES: usize = 4;
    if available.is_touched(location, 2) {
        return true;
    }
    let base = location.address.expect("it is an access").base;
    let leaves = SmallVec::<[Value; 4]>::from_slice(cx.tables.aliases.numbering.leaves(base));
    leaves.into_iter().any(|leaf| {
        let ValueDef::Param(join, _) = cx.func().dfg.value_def(leaf) else {
            return false;
        };
        let edges: SmallVec<[_; MAX_EDGES]> = cx.graph().preds(join).take(MAX_EDGES).collect();
        edges.into_iter().any(|edge| {
            let there = cx.translate(*location, edge);
            there.address != location.address && available.is_touched(&there, 1)
        })
    })
}

/// The name of the bytes at some point of a search.
#[derive(Clone, Copy)]
struct Name {
    location: Location,
    /// Whether that point lies in the previous iteration.
    is_previous: bool,
}

struct Search<'a> {
    available: &'a Available<'a>,
    steps_left: usize,
    /// The name at the end of each block that has been entered from below.
    visited: Vec<(Block, Name)>,
    sources: Vec<Source>,
    /// The loop that has been gone round.
    carried_by: Option<Block>,
    /// Whether its address moves by one constant. Otherwise loads that serve each other might never
    /// read memory again, as where two pointers swap, so only stores may serve.
    is_steady: bool,
}

impl Search<'_> {
    fn run(&mut self, cx: &mut Context, load: &Known, location: Location) -> Option<Merge> {
        (self.steps_left, self.carried_by) = (MAX_STEPS, None);
        self.visited.clear();
        self.sources.clear();
        let name = Name {
            location,
            is_previous: false,
        };
        let join = self.climb(cx, load, (load.block, load.state), name)?;
        let edges: SmallVec<[Edge; 4]> = cx.graph().preds(join).collect();
        let mut missing = Edges::new();
        for &edge in &edges {
            let (visited, sources) = (self.visited.len(), self.sources.len());
            if self.follow(cx, load, edge, name).is_none() {
                self.visited.truncate(visited);
                self.sources.truncate(sources);
                missing.push(edge);
            }
        }
        let is_cold = |edge: &Edge| cx.is_cold(edge.from);
        let are_cold = missing.len() <= MAX_COPIES && missing.iter().all(is_cold);
        // A load on the only hot edge would save nothing.
        let saves = edges.iter().any(|it| !missing.contains(it) && !is_cold(it));
        if !saves
            || !are_cold && (missing.len() > 1 || join != load.block)
            || !missing
                .iter()
                .all(|&edge| can_move_to(cx, &load.access, edge))
        {
            return None;
        }
        Some(Merge {
            load: load.access,
            join,
            sources: self.sources.clone(),
            missing,
            carried_by: self.carried_by,
        })
    }

    /// Finds a source on every path to `edge`, at whose end the bytes have this `name`.
    fn follow(&mut self, cx: &mut Context, load: &Known, edge: Edge, name: Name) -> Option<()> {
        let mut work = SmallVec::<[_; 8]>::from_slice(&[(edge, name)]);
        while let Some((edge, name)) = work.pop() {
            let (block, location) = (edge.from, cx.translate(name.location, edge));
            let cycles = &self.available.cycles;
            let goes_back = cycles.rank(block) >= cycles.rank(edge.target(cx.func()));
            let name = Name {
                location,
                is_previous: name.is_previous || goes_back,
            };
            if !self.visit(block, name)? {
                continue;
            }
            let state = cx.memory().state_on_exit(block);
            let found = self
                .available
                .at_end(&location, block)
                .filter(|(known, _)| {
                    (known.access.is_store || !name.is_previous || self.is_steady)
                        && edit::can_extract(known.access.ty, load.access.ty)
                        && super::may_overlap(cx, &known.access, &load.access)
                        && self.available.holds(cx, known, (block, state), &location)
                });
            match found {
                Some((Known { access, .. }, offset)) => self.sources.push(Source {
                    block,
                    access,
                    offset,
                }),
                // Passing the load's own block from end to end would give it two addresses.
                None if block == load.block => return None,
                None => {
                    let join = self.climb(cx, load, (block, state), name)?;
                    work.extend(cx.graph().preds(join).map(|edge| (edge, name)));
                }
            }
        }
        Some(())
    }

    /// Notes the name of the bytes at the end of `block`, and returns whether the block is new.
    fn visit(&mut self, block: Block, name: Name) -> Option<bool> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let key = |name: &Name| (name.location.address, name.is_previous);
        name.location.address?;
        match self.visited.iter().find(|visit| visit.0 == block) {
            Some(visit) if key(&visit.1) == key(&name) => Some(false),
            Some(_) => None,
            None => {
                self.visited.push((block, name));
                Some(true)
            }
        }
    }

    /// The nearest join at or above `block`, if the bytes are unchanged from there to `state`.
    fn climb(
        &mut self,
        cx: &mut Context,
        load: &Known,
        (mut block, state): (Block, State),
        name: Name,
    ) -> Option<Block> {
        let location = name.location;
        while let Some(edge) = cx.graph().sole_pred(block) {
            block = edge.from;
            if block == load.block || cx.translate(location, edge).address != location.address {
                return None;
            }
            self.visit(block, name)?;
        }
        if !(1..=self.steps_left).contains(&cx.graph().all_preds(block).len()) {
            return None;
        } else if self.available.cycles.is_header(block) {
            self.go_round(cx, load, block, name)?;
        }
        let entry = cx.memory().state_on_entry(block);
        cx.is_unchanged(entry, state, location).then_some(block)
    }

    /// Allows the search past `header` once, if that is the load's own loop and the address moves.
    fn go_round(
        &mut self,
        cx: &mut Context,
        load: &Known,
        header: Block,
        name: Name,
    ) -> Option<()> {
        let Available {
            structure, cycles, ..
        } = self.available;
        let lp = structure.loop_headed_by(header)?;
        if structure.loop_of(load.block) != Some(lp) || name.is_previous {
            return None;
        }
        let (now, mut steps) = (name.location.address?, SmallVec::<[_; 2]>::new());
        let goes_back = |edge: &Edge| cycles.rank(edge.from) >= cycles.rank(header);
        for edge in cx
            .graph()
            .preds(header)
            .filter(goes_back)
            .collect::<Edges>()
        {
            let before = cx.translate(name.location, edge).address;
            if before == Some(now) || !structure.contains(lp, edge.from) {
                return None;
            }
            steps.push(before.filter(|it| it.base == now.base));
        }
        self.is_steady = steps.iter().all(|step| step.is_some() && *step == steps[0]);
        self.carried_by = Some(header);
        Some(())
    }
}

/// Whether a copy of `load` on an edge into its block, or into the join above, would do the same.
fn can_move_to(cx: &Context, load: &Access, edge: Edge) -> bool {
    let (func, home) = (cx.func(), ir::block_of(cx.func(), load.inst));
    let earlier = core::iter::successors(func.layout.prev_inst(load.inst), |&inst| {
        func.layout.prev_inst(inst)
    });
    let is_silent = |(count, inst)| match cx.effect(inst) {
        _ if count == MAX_OVERTAKEN => false,
        Effect::Store(store) => !store.may_trap() && !load.may_trap(),
        // A load that follows a poll must not be answered before it.
        effect => effect.is_removable() && !cx.is_poll(inst),
    };
    !ir::opcode(func, ir::terminator(func, edge.from)).is_call()
        && earlier.enumerate().all(is_silent)
        && is_computable(cx, load.pointer, home, MAX_ADDRESS_DEPTH)
}

/// Whether `value` is a pure function of what is known on entry to `block`.
fn is_computable(cx: &Context, value: Value, block: Block, depth: u32) -> bool {
    let func = cx.func();
    match ir::defining_inst(func, value) {
        Some(inst) if func.layout.inst_block(inst) == Some(block) => {
            depth > 0
                && Effects::is_pure(func, inst)
                && (ir::arguments(func, inst).iter())
                    .all(|&arg| is_computable(cx, arg, block, depth - 1))
        }
        _ => true,
    }
}

/// Gives the cold edges into a small join a copy of it, where they alone keep a load in one of its
/// successors.
fn split_cold_paths(cx: &mut Context, merges: &[Merge]) {
    let (mut copies, mut done) = (Vec::new(), EntitySet::new());
    for merge in merges
        .iter()
        .filter(|merge| !merge.missing.is_empty() && merge.carried_by.is_none())
    {
        let (join, home) = (merge.join, ir::block_of(cx.func(), merge.load.inst));
        let is_plain = |inst| !ir::opcode(cx.func(), inst).is_call();
        // Paths that are told apart may let Cranelift fold the condition of a Spectre guard.
        if !cx.guards.is_empty()
            || cx.graph().sole_pred(home).map(|edge| edge.from) != Some(join)
            || done.contains(join)
            || !cx.func().layout.block_insts(join).all(is_plain)
            || cx.size_of(&[join]) > MAX_JOIN_SIZE
            || !cx.can_copy(&[join], 1)
            || !cx.attempt(Transform::ThreadJump, None, Some(merge.load.inst))
        {
            continue;
        }
        done.insert(join);
        let copy = cx.copy_blocks(&[join]);
        cx.set_cold(copy.block(join));
        merge
            .missing
            .iter()
            .for_each(|&edge| cx.redirect(edge, copy.block(join)));
        copies.push(copy);
    }
    if !copies.is_empty() {
        let scope = cx.graph().rpo();
        cx.reconcile(&copies, &scope);
        // The hot path alone is left in each join.
        super::forward::run(cx);
    }
}

fn apply(cx: &mut Context, merge: &Merge, landings: &mut FxHashMap<Edge, Block>) {
    let (load, home) = (&merge.load, ir::block_of(cx.func(), merge.load.inst));
    let mut variable = Variable::new(cx.func().dfg.value_type(load.value));
    for source in &merge.sources {
        let value = super::extract(
            cx,
            ir::terminator(cx.func(), source.block),
            &source.access,
            source.offset,
            load,
        );
        variable.define(source.block, value);
    }
    for &edge in &merge.missing {
        let landing = *landings.entry(edge).or_insert_with(|| cx.split_edge(edge));
        let copy = cx.copy_to_edge(load.inst, Edge::new(landing, 0), &|block| block == home);
        variable.define(landing, cx.func().dfg.first_result(copy));
    }
    let value = variable.at_start(cx, home);
    cx.replace_inst(load.inst, &[value]);
}
