//! Dominators and the loop forest.

use super::forest::Forest;
use alloc::vec::Vec;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};

pub use cranelift_codegen::loop_analysis::Loop;

#[derive(Clone, Copy, Default)]
struct Nesting {
    /// The loop's position in a preorder of the forest.
    first: u32,
    /// How many loops it contains, itself included.
    count: u32,
    /// The position that its next child takes.
    next_child: u32,
    depth: u32,
    height: u32,
}

/// Dominators and natural loops at one moment.
///
/// A pass takes one snapshot and keeps it while it edits. What the snapshot says about parts that
/// the pass has not touched stays true.
pub struct Structure {
    flow: ControlFlowGraph,
    /// The dominator tree.
    pub dominators: DominatorTree,
    forest: Forest,
    nesting: SecondaryMap<Loop, Nesting>,
}

impl Default for Structure {
    fn default() -> Self {
        Self {
            flow: ControlFlowGraph::new(),
            dominators: DominatorTree::new(),
            forest: Forest::default(),
            nesting: SecondaryMap::new(),
        }
    }
}

impl Structure {
    /// Analyses `func`.
    pub fn compute(&mut self, func: &Function) {
        self.flow.compute(func);
        self.dominators.compute(func, &self.flow);
        self.forest.compute(&self.flow, &self.dominators);

        self.nesting.clear();
        for inner in self.forest.loops.keys().rev() {
            self.nesting[inner].count += 1;
            if let Some(outer) = self.parent(inner) {
                let Nesting { count, height, .. } = self.nesting[inner];
                let outer = &mut self.nesting[outer];
                outer.count += count;
                outer.height = outer.height.max(height + 1);
            }
        }
        let mut top_level = Nesting::default();
        for inner in self.forest.loops.keys() {
            let count = self.nesting[inner].count;
            let outer = match self.parent(inner) {
                Some(outer) => &mut self.nesting[outer],
                None => &mut top_level,
            };
            let (first, depth) = (outer.next_child, outer.depth + 1);
            outer.next_child += count;
            let inner = &mut self.nesting[inner];
            (inner.first, inner.next_child, inner.depth) = (first, first + 1, depth);
        }
    }

    /// The reachable blocks, each after its dominators.
    pub fn rpo(&self) -> impl DoubleEndedIterator<Item = Block> + Clone {
        self.dominators.cfg_postorder().iter().rev().copied()
    }

    /// The reachable blocks in a preorder of the dominator tree, so that the blocks that one
    /// dominates follow it without a gap.
    pub fn dominator_preorder(&self) -> Vec<Block> {
        let mut order = Vec::with_capacity(self.dominators.cfg_postorder().len());
        let mut stack: Vec<Block> = self.rpo().take(1).collect();
        while let Some(block) = stack.pop() {
            order.push(block);
            let first = stack.len();
            stack.extend(self.dominators.children(block));
            stack[first..].reverse();
        }
        order
    }

    /// Whether every path to `b` passes `a`. A block dominates itself.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.dominators.block_dominates(a, b)
    }

    /// The loops, each before the loops that contain it.
    pub fn loops(&self) -> impl DoubleEndedIterator<Item = Loop> + ExactSizeIterator + use<> {
        self.forest.loops.keys().rev()
    }

    /// Like [`Self::loops`], with those of one parent in the reverse postorder of their headers.
    pub(crate) fn loops_in_postorder(&self) -> Vec<Loop> {
        let mut loops: Vec<_> = self.loops().collect();
        loops.sort_unstable_by_key(|&lp| {
            let Nesting {
                first,
                count,
                depth,
                ..
            } = self.nesting[lp];
            first + count - depth
        });
        loops
    }

    /// The block through which `lp` is entered.
    pub fn header(&self, lp: Loop) -> Block {
        self.forest.loops[lp].header
    }

    /// The smallest loop around `lp`.
    pub fn parent(&self, lp: Loop) -> Option<Loop> {
        self.forest.loops[lp].parent.expand()
    }

    /// The smallest loop around `block`.
    #[inline]
    pub fn loop_of(&self, block: Block) -> Option<Loop> {
        self.forest.innermost[block].expand()
    }

    /// The loop that `block` is the header of.
    pub fn loop_headed_by(&self, block: Block) -> Option<Loop> {
        self.loop_of(block).filter(|&lp| self.header(lp) == block)
    }

    /// Whether `block` is in `lp`, at any depth.
    #[inline]
    pub fn contains(&self, lp: Loop, block: Block) -> bool {
        let Nesting { first, count, .. } = self.nesting[lp];
        (self.loop_of(block)).is_some_and(|own| self.nesting[own].first.wrapping_sub(first) < count)
    }

    /// How many loops contain the header of `lp`.
    pub fn depth(&self, lp: Loop) -> u32 {
        self.nesting[lp].depth
    }

    /// How many levels of loops lie inside `lp`: zero for an innermost loop.
    pub fn height(&self, lp: Loop) -> u32 {
        self.nesting[lp].height
    }
}
