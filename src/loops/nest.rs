//! The loops of a function as a worklist, and one loop with its cached analyses.
//!
//! A loop is named by its header, which outlives all edits to it and to other loops. Loops are
//! visited from the inside out, and otherwise in reverse postorder. Each is in simplified form
//! throughout its visit: it has a preheader and one back edge.
//!
//! A loop is put into LCSSA form when it is first [copied](Loop::begin_copy), and its copies are then
//! in that form too. That renames only uses beyond the loop, which lie in loops not yet visited, so
//! no plan is spoilt. It also means that one scan of the function finds those uses for all loops.

use super::evolution::{CountedExit, ScalarEvolution};
use super::{Body, Invariance, LoopEntry, LoopMemory};
use crate::cfg::Structure;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost::{Frequencies, Gain, Pressure};
use crate::edit::BlockCopy;
use crate::ir::{self, Effect};
use crate::lineage::Role;
use crate::remark::{Reason, Refusal, Transform};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// How often one loop is peeled or versioned.
const MAX_PEELS: u8 = 3;

/// The loops that are still to be visited.
pub(crate) struct Nest {
    structure: Arc<Structure>,
    pending: alloc::vec::IntoIter<LoopEntry>,
    family: Family,
    frequencies: OnceCell<Frequencies>,
    /// For the header of each innermost loop, the blocks beyond it that use its values.
    uses_beyond: Option<FxHashMap<Block, Vec<Block>>>,
    has_hot_call: OnceCell<bool>,
    visited: EntitySet<Block>,
}

/// One loop of the input, and the copies that have been made of it.
#[derive(Default)]
struct Family {
    header: Option<Block>,
    /// Breadth first, so that all copies get their share of the budget.
    copies: VecDeque<LoopEntry>,
    /// Blocks from this number on were made during the visits to the family.
    first_new_block: usize,
    /// The older blocks that may use the values of a member, once one has been closed.
    scope: Option<Vec<Block>>,
    /// The blocks and exits that the loop had when its visit began.
    original: Vec<Block>,
}

/// The loop that is being visited. Its analyses are computed when first asked for, and describe it
/// as it was when the current pass began.
pub(crate) struct Loop<'n> {
    pub(super) nest: &'n mut Nest,
    body: Rc<Body>,
    height: u32,
    /// The count of edits at which `body` and `cache` hold.
    edits: usize,
    cache: Cache,
}

#[derive(Default)]
struct Cache {
    effects: OnceCell<Rc<[Inst]>>,
    invariance: OnceCell<Rc<Invariance>>,
    memory: OnceCell<Rc<LoopMemory>>,
    evolution: OnceCell<Rc<ScalarEvolution>>,
    counted_exits: OnceCell<SmallVec<[CountedExit; 2]>>,
    pressure: OnceCell<Pressure>,
    frequencies: OnceCell<Vec<f32>>,
}

impl Nest {
    /// The loops of [`Context::loops`].
    pub(crate) fn new(cx: &mut Context) -> Self {
        cx.delete_dead_blocks();
        Self {
            structure: cx.structure(),
            pending: cx.loops().into_iter(),
            family: Family::default(),
            frequencies: OnceCell::new(),
            uses_beyond: None,
            has_hot_call: OnceCell::new(),
            visited: EntitySet::new(),
        }
    }

    /// Leaves out the loops that contain others.
    pub(crate) fn innermost(cx: &mut Context) -> Self {
        let mut nest = Self::new(cx);
        nest.retain(|entry| entry.height == 0);
        nest
    }

    /// Leaves out the outer loops that have a hot barrier, and no load that is immune to one. They
    /// are the largest, and have the least to lose.
    pub(crate) fn promising(cx: &mut Context) -> Self {
        let mut nest = Self::new(cx);
        let structure = nest.structure();
        if !cx.promises().params.is_empty() || structure.loops().all(|lp| structure.height(lp) == 0)
        {
            return nest;
        }
        cx.memory();
        let (mut clobbered, mut immune) = (EntitySet::new(), EntitySet::new());
        for block in structure.rpo().filter(|&block| !cx.is_cold(block)) {
            let Some(lp) = structure.loop_of(block) else {
                continue;
            };
            for inst in cx.tables.ssa.effects(block) {
                match cx.effect(inst) {
                    Effect::Load(load) if load.is_read_only() && !load.is_constant() => {
                        immune.insert(lp)
                    }
                    effect => effect.is_barrier() && clobbered.insert(lp),
                };
            }
        }
        for lp in structure.loops() {
            for set in [&mut clobbered, &mut immune] {
                set.extend(structure.parent(lp).filter(|_| set.contains(lp)));
            }
        }
        nest.retain(|entry| {
            let lp = structure
                .loop_headed_by(entry.header)
                .expect("it heads a loop");
            entry.height == 0 || !clobbered.contains(lp) || immune.contains(lp)
        });
        nest
    }

    fn retain(&mut self, keep: impl FnMut(&LoopEntry) -> bool) {
        self.pending = Vec::from_iter(self.pending.by_ref().filter(keep)).into_iter();
    }

    fn structure(&self) -> Arc<Structure> {
        self.structure.clone()
    }

    pub(super) fn has_visited(&self, header: Block) -> bool {
        self.visited.contains(header)
    }

    /// The next loop to visit.
    pub(crate) fn next(&mut self, cx: &mut Context) -> Option<Loop<'_>> {
        loop {
            let (entry, is_copy) = match self.family.copies.pop_front() {
                Some(entry) => (entry, true),
                None => (self.pending.next()?, false),
            };
            let first_new_block = cx.func().dfg.num_blocks();
            let Some(body) = cx.body(entry) else { continue };
            if !is_copy {
                let family = &mut self.family;
                (family.first_new_block, family.scope) = (first_new_block, None);
                let landings = body.exits.iter().map(|exit| exit.target(cx.func()));
                family.header = Some(body.header);
                family.original.clear();
                family
                    .original
                    .extend(body.blocks.iter().copied().chain(landings));
            }
            self.visited.insert(body.header);
            return Some(Loop {
                nest: self,
                body: Rc::new(body),
                height: entry.height,
                edits: cx.edits,
                cache: Cache::default(),
            });
        }
    }

    /// All the blocks that may use a value of `body`, which is innermost.
    fn scope_of(&mut self, cx: &Context, body: &Body) -> Vec<Block> {
        let family = &mut self.family;
        let older = family.scope.get_or_insert_with(|| {
            let structure = &self.structure;
            let all = (self.uses_beyond).get_or_insert_with(|| uses_beyond(cx, structure, body));
            let mut scope = all.remove(&body.header).unwrap_or_default();
            scope.append(&mut family.original);
            scope.sort_unstable();
            scope.dedup();
            scope
        });
        let newer = (family.first_new_block..cx.func().dfg.num_blocks()).map(Block::new);
        let older = older
            .iter()
            .filter(|block| block.index() < family.first_new_block);
        older.copied().chain(newer).collect()
    }
}

/// For each innermost loop, the blocks outside it that use its values. `current` may have gained
/// blocks since `structure` was taken; the loops still to come have not.
fn uses_beyond(
    cx: &Context,
    structure: &Structure,
    current: &Body,
) -> FxHashMap<Block, Vec<Block>> {
    let func = cx.func();
    let header_of = |block| match current.contains(block) {
        true => Some(current.header),
        false => (structure
            .loop_of(block)
            .filter(|&lp| structure.height(lp) == 0))
        .map(|lp| structure.header(lp)),
    };
    let mut found = FxHashMap::<Block, Vec<Block>>::default();
    for block in func.layout.blocks() {
        let own = header_of(block);
        let mut record = |value| {
            let home = ir::defining_block(func, value).filter(|&home| home != block);
            if let Some(header) = home.and_then(header_of).filter(|&it| Some(it) != own) {
                let users = found.entry(header).or_default();
                users.extend((users.last() != Some(&block)).then_some(block));
            }
        };
        for inst in func.layout.block_insts(block) {
            ir::for_each_operand(func, inst, &mut record);
        }
    }
    found
}

impl Loop<'_> {
    /// Catches up with the edits since the last call. Returns whether it is still a loop.
    pub(crate) fn refresh(&mut self, cx: &mut Context) -> bool {
        if self.edits != cx.edits {
            let Some(body) = cx.body(self.entry(self.body.header)) else {
                return false;
            };
            (self.body, self.cache, self.edits) = (Rc::new(body), Cache::default(), cx.edits);
        }
        true
    }

    /// Ends the visit.
    pub(crate) fn finish(mut self, cx: &mut Context) {
        let structure = self.structure();
        if self.refresh(cx) {
            self.fuse_strips(cx);
        } else if let Some(own) = structure.loop_headed_by(self.header())
            && let Some(parent) = structure.parent(own)
        {
            // Its blocks are now the parent's own.
            let marks = &mut cx.tables.block_marks[structure.header(parent)];
            marks.changed_at = cx.log.transforms as u32;
        }
    }

    fn entry(&self, header: Block) -> LoopEntry {
        let height = self.height;
        LoopEntry { header, height }
    }

    pub(crate) fn header(&self) -> Block {
        self.body.header
    }

    pub(crate) fn body(&self) -> Rc<Body> {
        self.body.clone()
    }

    /// Dominators and loops as they were before the first visit.
    pub(crate) fn structure(&self) -> Arc<Structure> {
        self.nest.structure()
    }

    /// Whether it contains no other loop, as it must to be copied.
    pub(crate) fn is_innermost(&self) -> bool {
        self.height == 0
    }

    /// Whether it only stands by for a faster loop, or runs another in strips.
    pub(crate) fn is_auxiliary(&self, cx: &Context) -> bool {
        cx.tables.block_marks[self.body.header].fallback
    }

    /// Its loads, stores, checks, calls and barriers, in reverse postorder.
    pub(crate) fn effects(&self, cx: &mut Context) -> Rc<[Inst]> {
        let list = || {
            let memory = cx.memory();
            (self
                .body
                .blocks
                .iter()
                .flat_map(|&block| memory.effects(block)))
            .collect()
        };
        self.cache.effects.get_or_init(list).clone()
    }

    pub(crate) fn invariance(&self, cx: &Context) -> Rc<Invariance> {
        let analyze = || Rc::new(Invariance::of(cx.func(), &self.body));
        self.cache.invariance.get_or_init(analyze).clone()
    }

    pub(crate) fn memory(&self, cx: &mut Context) -> Rc<LoopMemory> {
        let effects = self.effects(cx);
        let summarize = || Rc::new(LoopMemory::of(cx, self.body.header, &effects));
        self.cache.memory.get_or_init(summarize).clone()
    }

    pub(crate) fn evolution(&self, cx: &Context) -> Rc<ScalarEvolution> {
        let analyze = || Rc::new(ScalarEvolution::new(self.body(), self.invariance(cx)));
        self.cache.evolution.get_or_init(analyze).clone()
    }

    /// See [`ScalarEvolution::counted_exits`].
    pub(crate) fn counted_exits(&self, cx: &mut Context) -> &[CountedExit] {
        (self.cache.counted_exits).get_or_init(|| self.evolution(cx).counted_exits(cx))
    }

    /// The registers to spare, for a plan to draw on.
    pub(crate) fn pressure(&self, cx: &mut Context) -> Pressure {
        let estimate = || self.body.pressure(cx, &self.invariance(cx));
        self.cache.pressure.get_or_init(estimate).clone()
    }

    /// How often its header is expected to run in each call, as the function was when first asked.
    pub(crate) fn runs_per_call(&self, cx: &Context) -> f32 {
        let estimate = || Frequencies::of(cx, &self.nest.structure);
        self.nest
            .frequencies
            .get_or_init(estimate)
            .block(self.body.header)
    }

    /// The share of the iterations that run `inst`.
    pub(crate) fn frequency(&self, cx: &Context, inst: Inst) -> f32 {
        let position = self.body.position(ir::block_of(cx.func(), inst));
        let all = (self.cache.frequencies).get_or_init(|| self.body.frequencies(cx));
        all[position.expect("the instruction is in the loop")]
    }

    /// The first call or barrier that may unmap memory or synchronise.
    pub(crate) fn barrier(&self, cx: &mut Context) -> Option<Inst> {
        let effects = self.effects(cx);
        effects.iter().copied().find(|&inst| cx.is_barrier(inst))
    }

    /// Whether it has a barrier, and the function no slot or parameter that one might not reach.
    pub(crate) fn is_clobbered_throughout(&self, cx: &mut Context) -> bool {
        !cx.aliases().tracks_objects() && self.barrier(cx).is_some()
    }

    /// The uses of the values of an innermost loop that lie outside it.
    pub(crate) fn uses_beyond(&mut self, cx: &Context) -> Vec<(Inst, Value)> {
        cx.uses_beyond(&self.body, &self.nest.scope_of(cx, &self.body))
    }

    /// Whether a value that enters or leaves it might live across a call.
    pub(crate) fn may_span_call(&self, cx: &Context) -> bool {
        *self.nest.has_hot_call.get_or_init(|| {
            let func = cx.func();
            let hot = func.layout.blocks().filter(|&block| !cx.is_cold(block));
            let mut insts = hot.flat_map(|block| func.layout.block_insts(block));
            insts.any(|inst| ir::opcode(func, inst).is_call())
        })
    }

    /// Whether it lies in another loop, other than one that only runs it in strips.
    pub(crate) fn is_nested(&self, cx: &Context) -> bool {
        let structure = &self.nest.structure;
        let own = structure.loop_headed_by(self.nest.family.header.expect("it is being visited"));
        let mut outer = core::iter::successors(own, |&lp| structure.parent(lp)).skip(1);
        outer.any(|lp| !cx.tables.block_marks[structure.header(lp)].fallback)
    }

    /// What one copy counts for in the growth budget.
    pub(crate) fn size(&self, cx: &Context) -> usize {
        cx.size_of(&self.body.blocks)
    }

    /// Records why `transform` is not applied to this loop.
    pub(crate) fn decline(
        &self,
        cx: &mut Context,
        transform: Transform,
        inst: Option<Inst>,
        why: impl Into<Refusal>,
    ) {
        cx.decline(transform, Some(self.body.header), inst, why);
    }

    /// The way in for every transform that copies all or part of an innermost loop. If `gain`
    /// justifies the growth and the budget allows it, this records the transform, moves the
    /// invariant pure instructions out, and closes the loop. It returns the body to edit.
    ///
    /// Values and instructions of the loop keep their names, so a plan stays valid.
    pub(crate) fn begin_copy(
        &mut self,
        cx: &mut Context,
        transform: Transform,
        inst: Option<Inst>,
        gain: &Gain,
    ) -> Option<Body> {
        debug_assert!(self.is_innermost());
        if !gain.is_worth_its_size() {
            self.decline(cx, transform, inst, Reason::Unprofitable);
            return None;
        }
        if !cx.can_grow(gain.growth) {
            self.decline(cx, transform, inst, Reason::Budget);
            return None;
        }
        let body = Body::clone(&self.body);
        cx.hoist_pure(&body, &body.blocks);
        let scope = self.nest.scope_of(cx, &body);
        let uses = cx.uses_beyond(&body, &scope);
        let mut live_out: Vec<_> = uses.iter().map(|&(_, value)| value).collect();
        live_out.sort_unstable();
        live_out.dedup();
        // Each copy has exits of its own, which pass all those values, and its own arguments and tables.
        let insts = body.insts(cx.func()).count();
        let baggage = cx.size_of(&body.blocks) - insts + live_out.len() * body.exits.len();
        let copies = 1 + gain.growth.div_ceil(insts);
        if !cx.can_grow(gain.growth + copies * baggage) {
            self.decline(cx, transform, inst, Reason::Budget);
            return None;
        }
        if !cx.attempt(transform, Some(body.header), inst) {
            return None;
        }
        cx.close_loop(&body, &scope, uses);
        Some(body)
    }

    /// Has the copy with this header visited too, after this loop.
    pub(crate) fn add_copy(&mut self, header: Block) {
        let entry = self.entry(header);
        self.nest.family.copies.push_back(entry);
    }

    /// Like [`Self::add_copy`], for a copy that is seldom run, and on which no pass should spend time.
    pub(crate) fn add_fallback(&mut self, cx: &mut Context, body: &Body, copy: &BlockCopy) {
        cx.tables.block_marks[copy.block(body.header)].fallback = true;
        cx.set_role(copy.blocks(), Role::Fallback);
        self.add_copy(copy.block(body.header));
    }

    /// Whether it has not been peeled or versioned too often.
    pub(crate) fn may_peel(&self, cx: &Context) -> bool {
        cx.tables.block_marks[self.body.header].peels < MAX_PEELS
    }

    /// Runs a copy of the closed loop `body` until an iteration has passed `via`, and only then the
    /// loop. Returns what that iteration did, for the instructions that every such one runs.
    pub(crate) fn peel_through(
        &mut self,
        cx: &mut Context,
        body: &mut Body,
        via: Block,
    ) -> BlockCopy {
        if body.is_on_spine(via) {
            return cx.peel(body);
        }
        let (copy, preheader, handover) = cx.copy_ahead(body);
        let warming = cx.body_after(preheader).expect("the copy is a loop");
        let tail = cx.divert(&warming, &[copy.block(via)], handover);
        self.add_fallback(cx, body, &copy);
        cx.tables.block_marks[body.header].peels += 1;
        copy.followed_by(&tail)
    }
}
