//! The edges of a function, and which blocks they make reachable.
//!
//! Cranelift's `ControlFlowGraph` collapses parallel edges and cannot say what is reachable. SSA
//! edits need both, at a cost that follows the edit.
//!
//! Reachability is witnessed by a spanning tree. Deleting an edge outside the tree costs nothing.
//! Deleting a tree edge orphans its target, which looks for a predecessor that still hangs from
//! the entry; if it finds none it is unreachable, and its children are orphaned in turn.

use crate::collections::FxHashMap;
use crate::ir;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem::{replace, take};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Value};
use smallvec::SmallVec;

/// Cranelift finds a branch argument by counting from the first, so an edge that has more than
/// this many keeps a copy of them that can be indexed.
const MAX_COUNTED_ARGS: usize = 16;

/// One destination of one terminator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Edge {
    /// The block that the edge leaves.
    pub from: Block,
    /// Its position among the terminator's destinations.
    pub index: u32,
}

impl Edge {
    /// The `index`th edge out of `from`.
    pub fn new(from: Block, index: usize) -> Self {
        let index = index as u32;
        Self { from, index }
    }

    /// The target and its arguments.
    pub fn call(self, func: &Function) -> BlockCall {
        ir::destinations(func, self.from)[self.index as usize]
    }

    /// The block that the edge enters.
    pub fn target(self, func: &Function) -> Block {
        self.call(func).block(&func.dfg.value_lists)
    }

    /// All the arguments.
    pub fn args(self, func: &Function) -> SmallVec<[BlockArg; 8]> {
        self.call(func).args(&func.dfg.value_lists).collect()
    }

    /// The arguments that are values, with aliases resolved.
    pub fn values(self, func: &Function) -> impl Iterator<Item = Value> {
        let args = self.call(func).args(&func.dfg.value_lists);
        args.filter_map(|arg| Some(func.dfg.resolve_aliases(arg.as_value()?)))
    }

    /// The value passed to parameter `position`, unless a `try_call` produces it on the edge.
    /// This takes time in proportion to `position`, which [`Graph::arg`] does not.
    pub fn arg(self, func: &Function, position: usize) -> Option<Value> {
        let arg = self.call(func).args(&func.dfg.value_lists).nth(position);
        Some(func.dfg.resolve_aliases(arg?.as_value()?))
    }
}

/// What an edit did to a block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// It became reachable. Its parent in the spanning tree is reported first.
    Reached(Block),
    /// It became unreachable.
    Lost(Block),
    /// It gained or lost a reachable predecessor.
    Rewired(Block),
}

#[derive(Clone, Default)]
struct Node {
    preds: SmallVec<[Edge; 2]>,
    succs: SmallVec<[Block; 4]>,
    /// Where each edge out is listed among the predecessors of its target.
    listed_at: SmallVec<[u32; 4]>,
    parent: PackedOption<Block>,
    reachable: bool,
    /// The last deletion during which this block was found to hang from the entry.
    rooted_in: u32,
    /// The last climb that passed this block.
    climbed_in: u32,
}

/// Predecessors, successors and reachability.
#[derive(Default)]
pub struct Graph {
    nodes: SecondaryMap<Block, Node>,
    /// The arguments of the edges that have many. Entries for other edges are stale.
    wide_args: FxHashMap<Edge, Vec<BlockArg>>,
    entry: PackedOption<Block>,
    clock: u32,
    queue: VecDeque<Block>,
    pub(crate) changes: Vec<Change>,
}

impl Graph {
    /// Reads the edges of `func`.
    pub fn compute(&mut self, func: &Function) {
        self.nodes.clear();
        self.nodes.resize(func.dfg.num_blocks());
        self.wide_args = FxHashMap::default();
        self.clock = 0;
        self.entry = func.layout.entry_block().into();
        for from in func.layout.blocks() {
            self.add_edges(func, from);
        }
        if let Some(entry) = self.entry.expand() {
            self.reach(entry, None);
        }
        self.changes.clear();
    }

    /// Whether some path from the entry reaches `block`.
    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.nodes[block].reachable
    }

    /// A predecessor of `block` that is reachable without passing `block`.
    pub(crate) fn reached_from(&self, block: Block) -> Option<Block> {
        let node = &self.nodes[block];
        node.parent.expand().filter(|_| node.reachable)
    }

    /// The edges into `block` from reachable blocks.
    #[inline]
    pub fn preds(&self, block: Block) -> impl DoubleEndedIterator<Item = Edge> + Clone {
        let all = self.all_preds(block).iter().copied();
        all.filter(|edge| self.is_reachable(edge.from))
    }

    /// The edges into `block`, reachable or not.
    #[inline]
    pub fn all_preds(&self, block: Block) -> &[Edge] {
        &self.nodes[block].preds
    }

    /// The edge into `block`, if there is exactly one from a reachable block.
    #[inline]
    pub fn sole_pred(&self, block: Block) -> Option<Edge> {
        let mut preds = self.preds(block);
        preds.next().filter(|_| preds.next().is_none())
    }

    /// The target of each edge out of `block`.
    #[inline]
    pub fn succs(&self, block: Block) -> &[Block] {
        &self.nodes[block].succs
    }

    /// Each edge out of `block`, with its target.
    pub fn edges(&self, block: Block) -> impl Iterator<Item = (Edge, Block)> {
        let succs = self.succs(block).iter().enumerate();
        succs.map(move |(index, &to)| (Edge::new(block, index), to))
    }

    /// The value that `edge` passes to parameter `position`, with aliases resolved, unless a
    /// `try_call` produces it on the edge. This takes constant time.
    #[inline]
    pub fn arg(&self, func: &Function, edge: Edge, position: usize) -> Option<Value> {
        if position < MAX_COUNTED_ARGS {
            return edge.arg(func, position);
        }
        let arg = self.wide_args.get(&edge)?.get(position)?;
        Some(func.dfg.resolve_aliases(arg.as_value()?))
    }

    /// The values that reachable blocks pass to parameter `position` of `block`.
    #[inline]
    pub fn incoming(
        &self,
        func: &Function,
        block: Block,
        position: usize,
    ) -> impl Iterator<Item = Value> {
        (self.preds(block)).filter_map(move |edge| self.arg(func, edge, position))
    }

    /// Catches up with new arguments of `edge`, whose destination is `call`.
    #[inline]
    pub(crate) fn args_changed(&mut self, func: &Function, edge: Edge, call: BlockCall) {
        let args = call.args(&func.dfg.value_lists);
        if args.len() > MAX_COUNTED_ARGS {
            self.wide_args.insert(edge, args.collect());
        }
    }

    /// Catches up with one more argument at the end of `call`, the destination of `edge`.
    pub(crate) fn arg_pushed(&mut self, func: &Function, edge: Edge, call: BlockCall) {
        let mut args = call.args(&func.dfg.value_lists);
        if args.len() <= MAX_COUNTED_ARGS + 1 {
            return self.args_changed(func, edge, call);
        }
        let known = self.wide_args.get_mut(&edge);
        known.expect("the edge was wide").extend(args.next_back());
    }

    /// Catches up with new arguments on any edges out of `block`.
    pub(crate) fn operands_changed(&mut self, func: &Function, block: Block) {
        for (index, &call) in ir::destinations(func, block).iter().enumerate() {
            self.args_changed(func, Edge::new(block, index), call);
        }
    }

    /// Catches up with Cranelift's `resolve_all_aliases`, after which aliases mean nothing.
    pub(crate) fn aliases_resolved(&mut self, func: &Function) {
        if !take(&mut self.wide_args).is_empty() {
            (func.layout.blocks()).for_each(|block| self.operands_changed(func, block));
        }
    }

    /// The immediate dominator of the reachable `block`, if a short search finds it.
    ///
    /// Every dominator lies on the path to `block` in the spanning tree. So search backwards, and
    /// move up that path whenever an edge bypasses the candidate.
    pub(crate) fn nearby_dominator(&self, block: Block) -> Option<Block> {
        const MAX_PATH: usize = 32;
        const MAX_EDGES: usize = 192;
        if let Some(edge) = self.sole_pred(block) {
            return Some(edge.from);
        }
        let ancestors = core::iter::successors(Some(block), |&it| self.nodes[it].parent.expand());
        let path: SmallVec<[Block; 32]> = ancestors.take(MAX_PATH).collect();
        let mut seen: SmallVec<[Block; 32]> = SmallVec::from_slice(&[block]);
        let (mut candidate, mut next, mut edges) = (1, 0, 0);
        while let Some(&at) = seen.get(next) {
            next += 1;
            edges += self.all_preds(at).len();
            if edges > MAX_EDGES || self.entry == at.into() {
                return None;
            }
            for Edge { from, .. } in self.preds(at) {
                match path.iter().position(|&it| it == from) {
                    Some(height) if height > candidate => {
                        seen.extend_from_slice(&path[candidate..height]);
                        candidate = height;
                    }
                    None if !seen.contains(&from) => seen.push(from),
                    _ => {}
                }
            }
        }
        path.get(candidate).copied()
    }

    /// The reachable blocks in reverse postorder.
    pub fn rpo(&self) -> Vec<Block> {
        let mut seen = EntitySet::with_capacity(self.nodes.capacity());
        (self.entry.expand()).map_or_else(Vec::new, |entry| {
            self.rpo_from(entry, |block| seen.insert(block))
        })
    }

    /// The blocks that `start` leads to, in reverse postorder. `enter` is asked about each block
    /// that the search meets, and must accept none twice.
    pub fn rpo_from(&self, start: Block, mut enter: impl FnMut(Block) -> bool) -> Vec<Block> {
        let mut order = Vec::new();
        let mut stack = SmallVec::<[_; 16]>::new();
        if enter(start) {
            stack.push((start, self.succs(start).iter()));
        }
        while let Some((block, succs)) = stack.last_mut() {
            match succs.rfind(|&&succ| enter(succ)) {
                Some(&succ) => stack.push((succ, self.succs(succ).iter())),
                None => {
                    order.push(*block);
                    stack.pop();
                }
            }
        }
        order.reverse();
        order
    }

    /// Catches up with a new or removed terminator of `block`.
    pub(crate) fn refresh(&mut self, func: &Function, block: Block) {
        // New edges go in before old ones come out, so that what both reach is never lost.
        let node = &mut self.nodes[block];
        let (old, listed_at) = (take(&mut node.succs), take(&mut node.listed_at));
        self.add_edges(func, block);
        let new = self.succs(block).len();
        for (index, (&to, &position)) in (new..).zip(old.iter().zip(&listed_at)) {
            self.nodes[to].preds[position as usize] = Edge::new(block, index);
        }
        self.nodes[block].succs.extend_from_slice(&old);
        self.nodes[block].listed_at.extend_from_slice(&listed_at);
        for index in 0..new {
            self.connect(block, self.succs(block)[index]);
        }
        for &to in old.iter().rev() {
            let node = &mut self.nodes[block];
            node.succs.pop();
            let position = node.listed_at.pop().expect("each edge is listed");
            self.disconnect(block, to, position);
        }
    }

    /// Catches up with `edge` now entering `to`.
    pub(crate) fn retarget(&mut self, edge: Edge, to: Block) {
        let (index, position) = (edge.index as usize, self.list(edge, to));
        let node = &mut self.nodes[edge.from];
        let old = replace(&mut node.succs[index], to);
        let old_position = replace(&mut node.listed_at[index], position);
        self.connect(edge.from, to);
        self.disconnect(edge.from, old, old_position);
    }

    fn add_edges(&mut self, func: &Function, from: Block) {
        for (index, call) in ir::destinations(func, from).iter().enumerate() {
            let to = call.block(&func.dfg.value_lists);
            let position = self.list(Edge::new(from, index), to);
            self.args_changed(func, Edge::new(from, index), *call);
            let node = &mut self.nodes[from];
            node.succs.push(to);
            node.listed_at.push(position);
        }
    }

    /// Adds `edge` to the predecessors of `to`, and gives its position among them.
    fn list(&mut self, edge: Edge, to: Block) -> u32 {
        let preds = &mut self.nodes[to].preds;
        preds.push(edge);
        preds.len() as u32 - 1
    }

    fn connect(&mut self, from: Block, to: Block) {
        if self.is_reachable(from) {
            self.reach(to, Some(from));
        }
    }

    fn reach(&mut self, start: Block, parent: Option<Block>) {
        self.visit(start, parent);
        while let Some(block) = self.queue.pop_front() {
            for index in 0..self.succs(block).len() {
                self.visit(self.succs(block)[index], Some(block));
            }
        }
    }

    fn visit(&mut self, block: Block, parent: Option<Block>) {
        let node = &mut self.nodes[block];
        if node.reachable {
            self.changes.push(Change::Rewired(block));
        } else {
            node.reachable = true;
            node.parent = parent.into();
            self.changes.push(Change::Reached(block));
            self.queue.push_back(block);
        }
    }

    /// Drops the edge that is listed at `position` among the predecessors of `to`.
    fn disconnect(&mut self, from: Block, to: Block, position: u32) {
        let preds = &mut self.nodes[to].preds;
        preds.swap_remove(position as usize);
        if let Some(&moved) = preds.get(position as usize) {
            self.nodes[moved.from].listed_at[moved.index as usize] = position;
        }
        if self.is_reachable(from) {
            self.changes.push(Change::Rewired(to));
            if self.nodes[to].parent == from.into() {
                self.adopt(to, from);
            }
        }
    }

    /// Finds a new parent for `first`, or failing that for each block below it. The block
    /// `anchor` is known to be reachable without it.
    fn adopt(&mut self, first: Block, anchor: Block) {
        self.clock += 1;
        let deletion = self.clock;
        let mut anchor = Some(anchor);
        let mut lost = SmallVec::<[Block; 8]>::new();
        self.nodes[first].parent = None.into();
        self.queue.push_back(first);
        while let Some(orphan) = self.queue.pop_front() {
            let mut candidates = (0..self.all_preds(orphan).len()).rev();
            let parent = candidates.find_map(|index| {
                let pred = self.all_preds(orphan)[index].from;
                self.is_rooted(pred, &mut anchor, deletion).then_some(pred)
            });
            self.nodes[orphan].parent = parent.into();
            if parent.is_none() {
                self.nodes[orphan].reachable = false;
                lost.push(orphan);
                for index in 0..self.succs(orphan).len() {
                    let succ = self.succs(orphan)[index];
                    if self.nodes[succ].parent == orphan.into() {
                        self.nodes[succ].parent = None.into();
                        self.queue.push_back(succ);
                    }
                }
            }
        }
        self.changes.extend(lost.iter().copied().map(Change::Lost));
        for &block in &lost {
            let succs = self.nodes[block].succs.iter();
            self.changes.extend(succs.copied().map(Change::Rewired));
        }
        // A predecessor may have been adopted after this block gave up on it.
        for block in lost {
            let pred = self.preds(block).next();
            if let (false, Some(pred)) = (self.is_reachable(block), pred) {
                self.reach(block, Some(pred.from));
            }
        }
    }

    /// Whether `block` hangs from the entry. Climbing from the anchor at the same pace stops the
    /// search where the two paths meet, which is near the edit.
    fn is_rooted(&mut self, mut block: Block, anchor: &mut Option<Block>, deletion: u32) -> bool {
        self.clock += 1;
        loop {
            if self.entry == block.into() || self.nodes[block].rooted_in == deletion {
                return true;
            }
            self.nodes[block].climbed_in = self.clock;
            if let Some(rooted) = *anchor {
                let node = &mut self.nodes[rooted];
                node.rooted_in = deletion;
                *anchor = node.parent.expand();
                if node.climbed_in == self.clock {
                    return true;
                }
            }
            match self.nodes[block].parent.expand() {
                Some(parent) => block = parent,
                None => return false,
            }
        }
    }
}
