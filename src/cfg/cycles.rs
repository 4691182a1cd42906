//! Where the cycles of a function lie, natural or not.

use super::{Graph, Structure};
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, Default)]
struct Node {
    /// The position in reverse postorder, from one.
    rank: u32,
    /// No path from here leads to a block of a lower rank.
    floor: u32,
    in_cycle: bool,
    is_header: bool,
    /// The highest dominator from which no path gets here through a header.
    stretch: PackedOption<Block>,
}

/// A snapshot, found in two sweeps over the edges. Every cycle has an edge that goes back in
/// reverse postorder, and the target of such an edge is a *header*.
#[derive(Default)]
pub(crate) struct Cycles {
    nodes: SecondaryMap<Block, Node>,
}

impl Cycles {
    pub(crate) fn of(graph: &Graph, structure: &Structure) -> Self {
        let mut nodes = SecondaryMap::<Block, Node>::new();
        for (block, rank) in structure.rpo().zip(1..) {
            let mut stretches = graph.preds(block).map(|edge| nodes[edge.from].stretch);
            let is_header = stretches.clone().any(|stretch| stretch.is_none());
            let first = stretches.next().filter(|_| !is_header);
            let shared = first.filter(|&first| stretches.all(|other| other == first));
            nodes[block] = Node {
                rank,
                is_header,
                stretch: shared.unwrap_or(block.into()),
                ..Node::default()
            };
        }
        // Each edge back spans an interval of ranks, and overlapping intervals count as one.
        let (mut floor, mut open) = (u32::MAX, Vec::new());
        for block in structure.rpo().rev() {
            let targets = graph.succs(block).iter().map(|&succ| nodes[succ].rank);
            floor = targets.fold(floor, u32::min);
            let rank = nodes[block].rank;
            nodes[block].in_cycle = floor <= rank;
            open.push(block);
            if floor >= rank {
                open.drain(..).for_each(|block| nodes[block].floor = rank);
                floor = u32::MAX;
            }
        }
        Self { nodes }
    }

    /// The position of `block` in reverse postorder.
    #[inline]
    pub(crate) fn rank(&self, block: Block) -> u32 {
        self.nodes[block].rank
    }

    /// Whether a path from `block` may lead to a block of this rank or a lower one.
    #[inline]
    pub(crate) fn may_reach(&self, block: Block, rank: u32) -> bool {
        self.nodes[block].floor <= rank
    }

    /// False only if no cycle passes through `block`.
    #[inline]
    pub(crate) fn may_repeat(&self, block: Block) -> bool {
        self.nodes[block].in_cycle
    }

    #[inline]
    pub(crate) fn is_header(&self, block: Block) -> bool {
        self.nodes[block].is_header
    }

    /// Whether a path from the end of `dominator` to `block` may enter a cycle, or go round one,
    /// without passing `dominator` again.
    #[inline]
    pub(crate) fn separate(&self, dominator: Block, block: Block) -> bool {
        self.nodes[dominator].stretch != self.nodes[block].stretch
    }
}
