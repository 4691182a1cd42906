//! Replaces a load with a block parameter, where each path to it has the value at hand.
//!
//! ```text
//! left:  store v1, v0; jump join            left:  store v1, v0; jump join(v1)
//! right: jump join                  =>      right: v2 = load v0; jump join(v2)
//! join:  v3 = load v0                       join(v3):
//! ```
//!
//! The search runs backwards from the load, translating its address through block parameters, so
//! it also finds that `a[i - 1]` is what the previous trip stored to `a[i]`. A block that is reached
//! under two addresses ends it.
//!
//! If one edge into the load's own block lacks the value, the load moves onto that edge. Nothing
//! observable may precede it in the block, so it faults, if at all, as it did; and no path runs more
//! loads than before. Each search has a fixed budget.

mod census;

pub(crate) use census::Census;

use crate::alias::{Alias, Location};
use crate::cfg::{Edge, Structure};
use crate::context::Context;
use crate::edit::{self, Variable};
use crate::ir::{self, Access, Effect, Effects};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{Block, Inst, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// How many instructions one search may pass.
const MAX_STEPS: usize = 512;

/// How many each load adds to the budget that the searches share.
const STEPS_PER_LOAD: usize = 48;

/// How deep an address computation may be, to be repeated on an edge.
const MAX_ADDRESS_DEPTH: u32 = 6;

/// The bytes lie `offset` bytes into what `access` leaves at the end of `block`.
#[derive(Clone, Copy)]
struct Source {
    block: Block,
    access: Access,
    offset: u32,
}

struct Merge {
    load: Access,
    sources: Vec<Source>,
    /// The edge that gets a copy of the load.
    missing: Option<Edge>,
    /// The header of the loop round which the value is carried.
    carried_by: Option<Block>,
}

pub(crate) fn run(cx: &mut Context) {
    let mut blocks = cx.graph().rpo();
    blocks.retain(|&block| !cx.skips(block));
    let census = Census::of(cx, &blocks);
    let is_wanted = |cx: &mut Context, load: &Access| {
        cx.can_replace(load)
            && !cx.is_cold(ir::block_of(cx.func(), load.inst))
            && census.has_partner(cx, load)
    };
    let loads: Vec<_> = census.loads().filter(|load| is_wanted(cx, load)).collect();
    if loads.is_empty() {
        return;
    }

    // Finding a body may reroute back edges, so it must precede the searches that name them.
    let loops = cx.loops().into_iter();
    let bodies: Vec<_> = loops.filter_map(|entry| cx.body(entry)).collect();
    let structure = cx.structure();
    let mut merges = Vec::new();
    let mut budget = 4 * MAX_STEPS + STEPS_PER_LOAD * census.loads().count();
    for (done, load) in (1..).zip(&loads) {
        // What is kept back lets the later loads have their share.
        let steps = (budget - STEPS_PER_LOAD * (loads.len() - done)).min(MAX_STEPS);
        let mut search = Search::new(&structure, load, steps);
        merges.extend(search.run(cx));
        budget -= steps - search.steps_left;
    }

    let mut pressures = FxHashMap::default();
    let carriers: FxHashSet<_> = merges.iter().filter_map(|merge| merge.carried_by).collect();
    for body in bodies.iter().filter(|body| carriers.contains(&body.header)) {
        pressures.insert(
            body.header,
            body.pressure(cx, &crate::loops::Invariance::of(cx.func(), body)),
        );
    }
    let mut landings = FxHashMap::default();
    for merge in &merges {
        let (header, inst) = (merge.carried_by, Some(merge.load.inst));
        let transform = header.map_or(Transform::MergeLoad, |_| Transform::CarryLoad);
        if header.is_some_and(|header| {
            !pressures
                .get_mut(&header)
                .is_some_and(|pressure| pressure.reserve(merge.load.ty))
        }) {
            cx.decline(transform, header, inst, Reason::Pressure);
        } else if cx.attempt(transform, header, inst) {
            apply(cx, merge, &mut landings);
        }
    }
}

struct Search<'a> {
    structure: &'a Structure,
    load: &'a Access,
    steps_left: usize,
    /// The name of the bytes at the end of each block that has been entered from below.
    visited: Vec<(Block, Location)>,
    sources: Vec<Source>,
    carried_by: Option<Block>,
}

impl<'a> Search<'a> {
    fn new(structure: &'a Structure, load: &'a Access, steps_left: usize) -> Self {
        Self {
            structure,
            load,
            steps_left,
            visited: Vec::new(),
            sources: Vec::new(),
            carried_by: None,
        }
    }

    fn run(&mut self, cx: &mut Context) -> Option<Merge> {
        let (load, location) = (*self.load, cx.location(self.load));
        let home = ir::block_of(cx.func(), load.inst);
        // An access in the load's own block is the forwarding pass's business.
        if self
            .scan(cx, cx.func().layout.prev_inst(load.inst), &location)?
            .is_some()
        {
            return None;
        }
        self.enter_header(cx, home, location)?;
        let edges: SmallVec<[Edge; 4]> = cx.graph().preds(home).take(MAX_STEPS).collect();
        let mut missing = None;
        for &edge in &edges {
            let (visited, sources) = (self.visited.len(), self.sources.len());
            if self.follow(cx, edge, location).is_none() {
                self.visited.truncate(visited);
                self.sources.truncate(sources);
                if missing.replace(edge).is_some() || !can_move_to(cx, &load, edge) {
                    return None;
                }
            }
        }
        let (sources, carried_by) = (std::mem::take(&mut self.sources), self.carried_by);
        (!sources.is_empty()).then_some(Merge {
            load,
            sources,
            missing,
            carried_by,
        })
    }

    /// Finds a source on every path to `edge`, at whose end the bytes are `location`.
    fn follow(&mut self, cx: &mut Context, edge: Edge, location: Location) -> Option<()> {
        let mut work = SmallVec::<[_; 8]>::from_slice(&[(edge, location)]);
        while let Some((edge, location)) = work.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            let (block, location) = (edge.from, cx.translate(location, edge));
            location.address?;
            match self.visited.iter().find(|visit| visit.0 == block) {
                Some(visit) if visit.1 == location => continue,
                Some(_) => return None,
                None => self.visited.push((block, location)),
            }
            match self.scan(cx, cx.func().layout.last_inst(block), &location)? {
                Some((access, offset)) => self.sources.push(Source {
                    block,
                    access,
                    offset,
                }),
                None => {
                    self.enter_header(cx, block, location)?;
                    cx.graph().preds(block).next()?;
                    work.extend(cx.graph().preds(block).map(|edge| (edge, location)));
                }
            }
        }
        Some(())
    }

    /// Allows the search through `block`, unless the value would sit idle in a register for a whole loop.
    fn enter_header(&mut self, cx: &mut Context, block: Block, location: Location) -> Option<()> {
        let Some(lp) = self.structure.loop_headed_by(block) else {
            return Some(());
        };
        let back_edge = cx
            .graph()
            .preds(block)
            .find(|edge| self.structure.contains(lp, edge.from))?;
        let is_own = self
            .structure
            .loop_of(ir::block_of(cx.func(), self.load.inst))
            == Some(lp);
        self.carried_by = Some(block);
        (is_own && cx.translate(location, back_edge) != location).then_some(())
    }

    /// Searches backwards through one block for an access that has the bytes. Fails at a clobber.
    fn scan(
        &mut self,
        cx: &mut Context,
        from: Option<Inst>,
        location: &Location,
    ) -> Option<Option<(Access, u32)>> {
        let mut next = from;
        while let Some(inst) = next {
            next = cx.func().layout.prev_inst(inst);
            self.steps_left = self.steps_left.checked_sub(1)?;
            if Effects::is_pure(cx.func(), inst) {
                continue;
            }
            if let Some(access) = cx.access(inst).filter(|access| {
                cx.can_replace(access) && edit::can_extract(access.ty, self.load.ty)
            }) {
                let touched = cx.location(&access);
                if let Some(offset) = touched
                    .offset_of(location)
                    .filter(|_| cx.aliases().alias(&touched, location) != Alias::No)
                {
                    return Some(Some((access, offset)));
                }
            }
            // Passing the load's own block from end to end would give the block two addresses.
            if inst == self.load.inst || cx.may_write(inst, location) {
                return None;
            }
        }
        Some(None)
    }
}

fn can_move_to(cx: &Context, load: &Access, edge: Edge) -> bool {
    let func = cx.func();
    let mut earlier = std::iter::successors(func.layout.prev_inst(load.inst), |&inst| {
        func.layout.prev_inst(inst)
    });
    let is_silent = |inst| match cx.effect(inst) {
        Effect::Store(store) => !store.may_trap() && !load.may_trap(),
        effect => effect.is_removable(),
    };
    !ir::opcode(func, ir::terminator(func, edge.from)).is_call()
        && earlier.all(is_silent)
        && is_computable(cx, load.pointer, edge.target(func), MAX_ADDRESS_DEPTH)
}

/// Whether `value` is a pure function of what is known on entry to `block`.
fn is_computable(cx: &Context, value: Value, block: Block, depth: u32) -> bool {
    let func = cx.func();
    match ir::defining_inst(func, value) {
        Some(inst) if func.layout.inst_block(inst) == Some(block) => {
            depth > 0
                && Effects::is_pure(func, inst)
                && ir::arguments(func, inst)
                    .iter()
                    .all(|&arg| is_computable(cx, arg, block, depth - 1))
        }
        _ => true,
    }
}

fn apply(cx: &mut Context, merge: &Merge, landings: &mut FxHashMap<Edge, Block>) {
    let load = &merge.load;
    let mut variable = Variable::new(cx.func().dfg.value_type(load.value));
    for Source {
        block,
        access,
        offset,
    } in &merge.sources
    {
        let value = cx.append(*block, |at| {
            let whole = edit::narrow(at, access);
            edit::widen(at, load, whole, *offset)
        });
        variable.define(*block, value);
    }
    if let Some(edge) = merge.missing {
        let landing = *landings.entry(edge).or_insert_with(|| cx.split_edge(edge));
        let home = ir::block_of(cx.func(), load.inst);
        let copy = cx.copy_to_edge(load.inst, Edge::new(landing, 0), &|block| block == home);
        variable.define(landing, cx.func().dfg.first_result(copy));
    }
    let value = variable.at_start(cx, ir::block_of(cx.func(), load.inst));
    cx.replace_inst(load.inst, &[value]);
}
