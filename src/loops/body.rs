//! One loop in canonical form.
//!
//! ```text
//! preheader --> header --> ... --> latch --+
//!                 ^                        |
//!                 +------------------------+
//! ```
//!
//! The preheader ends in the only jump into the loop, and the latch has the only edge back.

use super::Invariance;
use crate::cfg::Edge;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::cost::{self, Pressure};
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

/// A loop with more levels of loops than this inside it is left alone, which keeps the cost of
/// looking at each loop's whole body linear.
pub const MAX_HEIGHT: u32 = 24;

/// Names a loop by its header, which outlives edits to it and to other loops.
#[derive(Clone, Copy, Debug)]
pub struct LoopEntry {
    pub(super) header: Block,
    /// How many levels of loops lie inside it.
    pub height: u32,
}

/// The blocks of a loop, found afresh at a cost that follows its size.
#[derive(Clone)]
pub struct Body {
    /// The block that ends by entering the loop.
    pub preheader: Block,
    /// The block at which each iteration starts.
    pub header: Block,
    /// The edge that starts the next iteration.
    pub back_edge: Edge,
    /// The blocks in reverse postorder, with those of inner loops.
    pub blocks: Vec<Block>,
    /// The edges that leave.
    pub exits: Vec<Edge>,
    positions: FxHashMap<Block, usize>,
    spine: Vec<bool>,
}

impl Body {
    /// The block that ends each iteration.
    pub fn latch(&self) -> Block {
        self.back_edge.from
    }

    /// The edge that enters the loop.
    pub fn entry_edge(&self) -> Edge {
        Edge::new(self.preheader, 0)
    }

    /// Whether `block` is in the loop.
    #[inline]
    pub fn contains(&self, block: Block) -> bool {
        self.positions.contains_key(&block)
    }

    /// The index of `block` in [`Self::blocks`].
    #[inline]
    pub fn position(&self, block: Block) -> Option<usize> {
        self.positions.get(&block).copied()
    }

    /// Whether `value` is defined in the loop.
    #[inline]
    pub fn defines(&self, func: &Function, value: Value) -> bool {
        ir::defining_block(func, value).is_some_and(|block| self.contains(block))
    }

    /// Whether every complete iteration runs `block`. Such blocks form the *spine*.
    pub fn is_on_spine(&self, block: Block) -> bool {
        self.position(block)
            .is_some_and(|position| self.spine[position])
    }

    /// Whether every complete iteration runs `inst`.
    pub fn always_runs(&self, func: &Function, inst: Inst) -> bool {
        self.is_on_spine(ir::block_of(func, inst))
    }

    /// Whether `a` comes before `b` in reverse postorder.
    pub(crate) fn precedes(&self, func: &Function, a: Inst, b: Inst) -> bool {
        let [first, second] = [a, b].map(|inst| self.position(ir::block_of(func, inst)));
        first
            .cmp(&second)
            .then_with(|| func.layout.pp_cmp(a, b))
            .is_lt()
    }

    /// The instructions, in reverse postorder.
    pub fn insts<'a>(&'a self, func: &'a Function) -> impl DoubleEndedIterator<Item = Inst> + 'a {
        ir::insts_of(func, &self.blocks)
    }

    /// The registers that the loop has to spare.
    pub(crate) fn pressure(&self, cx: &mut Context, invariance: &Invariance) -> Pressure {
        Pressure::of(cx, &self.blocks, |cx, value| {
            invariance.contains(cx.func(), value)
        })
    }

    /// How many instructions there are.
    pub fn size(&self, func: &Function) -> usize {
        self.insts(func).count()
    }

    /// The share of the iterations that run each block.
    pub(crate) fn frequencies(&self, cx: &Context) -> Vec<f32> {
        let mut shares = vec![0f32; self.blocks.len()];
        for (position, &block) in self.blocks.iter().enumerate() {
            shares[position] = if self.spine[position] {
                1.0
            } else {
                shares[position].min(1.0)
            };
            for (succ, share) in cost::branch_shares(cx, block, |succ| !self.contains(succ)) {
                if let Some(later) = self.position(succ).filter(|&it| it > position) {
                    shares[later] += shares[position] * share;
                }
            }
        }
        shares
    }

    /// Whether `block` is entered by an edge that closes a cycle inside one iteration.
    pub fn starts_inner_cycle(&self, cx: &Context, block: Block) -> bool {
        let mut preds = cx.graph().preds(block);
        block != self.header && preds.any(|edge| self.position(edge.from) >= self.position(block))
    }

    /// Whether an iteration runs each block at most once.
    pub fn is_acyclic(&self, cx: &Context) -> bool {
        !self
            .blocks
            .iter()
            .any(|&block| self.starts_inner_cycle(cx, block))
    }

    /// For a `brif` with one edge out of the loop: that edge, and whether the loop goes on when
    /// the condition is non-zero.
    pub fn exit_of(&self, cx: &Context, block: Block) -> Option<(Edge, bool)> {
        let is_brif = ir::opcode(cx.func(), ir::terminator(cx.func(), block)) == Opcode::Brif;
        match *cx.graph().succs(block) {
            [taken, other] if is_brif && self.contains(taken) != self.contains(other) => {
                let stays_if = self.contains(taken);
                Some((Edge::new(block, stays_if.into()), stays_if))
            }
            _ => None,
        }
    }

    /// The blocks that the rest of an iteration may run once it has reached one of `starts`.
    pub fn tail_from(&self, cx: &Context, starts: &[Block]) -> Vec<Block> {
        let mut reached = vec![false; self.blocks.len()];
        let mut work = starts.to_vec();
        while let Some(block) = work.pop() {
            if let Some(position) = self.position(block)
                && !core::mem::replace(&mut reached[position], true)
            {
                work.extend(
                    cx.graph()
                        .succs(block)
                        .iter()
                        .filter(|&&succ| succ != self.header),
                );
            }
        }
        let blocks = self.blocks.iter().zip(reached);
        blocks
            .filter_map(|(&block, reached)| reached.then_some(block))
            .collect()
    }

    /// The blocks that every complete iteration through `via` runs. The body must be acyclic.
    pub fn spine_through(&self, cx: &Context, via: Block) -> FxHashSet<Block> {
        let tail = self.tail_from(cx, &[via]);
        let before = self.bottlenecks(cx, via, |_| true);
        let after = self.bottlenecks(cx, self.latch(), |block| tail.contains(&block));
        let blocks = self.blocks.iter().zip(before.iter().zip(after));
        blocks
            .filter(|(_, (before, after))| **before || *after)
            .map(|(&block, _)| block)
            .collect()
    }

    /// For each block, whether it lies on all paths to `end` from the first block that `within`
    /// accepts. This walks one such path; a block on it counts unless a detour passes it.
    fn bottlenecks(&self, cx: &Context, end: Block, within: impl Fn(Block) -> bool) -> Vec<bool> {
        if self.blocks.len() == 1 {
            return vec![within(end)];
        }
        let position = |block| self.position(block).filter(|_| within(block));
        let earlier_pred = |&at: &usize| {
            let preds = cx.graph().preds(self.blocks[at]);
            preds
                .filter_map(|edge| position(edge.from))
                .find(|&pred| pred < at)
        };
        let path: SmallVec<[usize; 16]> =
            core::iter::successors(position(end), earlier_pred).collect();
        let mut on_path = vec![None; self.blocks.len()];
        for (step, &at) in path.iter().rev().enumerate() {
            on_path[at] = Some(step);
        }
        let mut unavoidable = vec![false; self.blocks.len()];
        let mut furthest = 0;
        let mut work = SmallVec::<[usize; 16]>::new();
        for (step, &at) in path.iter().rev().enumerate() {
            unavoidable[at] = furthest <= step;
            work.push(at);
            while let Some(from) = work.pop() {
                let succs = cx.graph().succs(self.blocks[from]).iter();
                for to in succs.filter_map(|&succ| position(succ)) {
                    match on_path[to] {
                        Some(reached) => furthest = furthest.max(reached),
                        None => {
                            on_path[to] = Some(0);
                            work.push(to);
                        }
                    }
                }
            }
        }
        unavoidable
    }
}

impl Context<'_> {
    /// The loops that are not cold, each before those that contain it, and otherwise in reverse
    /// postorder. This edits the function: each loop is given a preheader.
    pub fn loops(&mut self) -> Vec<LoopEntry> {
        self.delete_dead_blocks();
        let structure = self.structure();
        let mut entries = Vec::new();
        let mut wanted = EntitySet::new();
        for lp in structure.loops_in_postorder() {
            let (header, height) = (structure.header(lp), structure.height(lp));
            let marks = self.tables.block_marks[header];
            let is_new = (self.seen_transforms).is_none_or(|seen| marks.changed_at as usize > seen);
            let is_wanted = !marks.skipped && (is_new || wanted.contains(lp));
            wanted.extend(structure.parent(lp).filter(|_| is_wanted));
            if height > MAX_HEIGHT || self.func.layout.is_cold(header) || !is_wanted {
                continue;
            }
            let preds = self.graph().preds(header);
            let entering: SmallVec<[Edge; 2]> = preds
                .filter(|edge| !structure.contains(lp, edge.from))
                .collect();
            if !matches!(*entering, [edge] if self.ends_in_jump(edge.from)) {
                self.route_through_new_block(&entering);
            }
            entries.push(LoopEntry { header, height });
        }
        entries
    }

    /// Whether `block` ends in a `jump`.
    pub fn ends_in_jump(&self, block: Block) -> bool {
        ir::opcode(self.func, ir::terminator(self.func, block)) == Opcode::Jump
    }

    /// The loop that `entry` names, unless it has ceased to be one. It is given one back edge.
    pub fn body(&mut self, entry: LoopEntry) -> Option<Body> {
        // No path reaches a back edge without passing the header first.
        let preheader = self.graph().reached_from(entry.header)?;
        self.ends_in_jump(preheader)
            .then(|| self.body_after(preheader))?
    }

    /// The loop that `preheader` jumps to, if it is the only way into one. It is given one back edge.
    pub fn body_after(&mut self, preheader: Block) -> Option<Body> {
        let header = self.graph().succs(preheader)[0];
        let preds = self.graph().preds(header);
        let back_edges: SmallVec<[Edge; 2]> = preds.filter(|edge| edge.from != preheader).collect();
        let back_edge = match *back_edges {
            [] => return None,
            [edge] => edge,
            _ => Edge::new(self.route_through_new_block(&back_edges), 0),
        };

        const UNORDERED: usize = usize::MAX;
        let graph = self.graph();
        let mut positions = FxHashMap::default();
        positions.reserve(14);
        positions.insert(header, UNORDERED);
        let mut work = SmallVec::<[Block; 16]>::from_slice(&[back_edge.from]);
        while let Some(block) = work.pop() {
            if positions.insert(block, UNORDERED).is_none() {
                work.extend(graph.preds(block).map(|edge| edge.from));
            }
        }
        let blocks = graph.rpo_from(header, |block| {
            (positions.get_mut(&block))
                .is_some_and(|position| core::mem::take(position) == UNORDERED)
        });
        positions.extend(blocks.iter().copied().zip(0..));
        let edges = blocks.iter().flat_map(|&block| graph.edges(block));
        let exits = edges
            .filter(|(_, to)| !positions.contains_key(to))
            .map(|(edge, _)| edge)
            .collect();
        let mut body = Body {
            preheader,
            header,
            back_edge,
            blocks,
            exits,
            positions,
            spine: Vec::new(),
        };
        body.spine = body.bottlenecks(self, body.latch(), |_| true);
        Some(body)
    }

    /// The loops that contain no other and are not cold, in canonical form.
    pub fn innermost_loops(&mut self) -> Vec<Body> {
        let innermost = self.loops().into_iter().filter(|entry| entry.height == 0);
        innermost.filter_map(|entry| self.body(entry)).collect()
    }
}
