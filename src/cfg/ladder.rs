//! Climbing the dominator tree in logarithmic time, with Myers's skew-binary jump pointers.

use super::Structure;
use alloc::sync::Arc;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, Default)]
struct Rung {
    /// A dominator, and how many levels up it is.
    leap: PackedOption<Block>,
    length: u32,
}

/// A dominator tree with shortcuts.
pub(crate) struct Ladder {
    structure: Arc<Structure>,
    rungs: SecondaryMap<Block, Rung>,
}

impl Ladder {
    pub(crate) fn new(structure: Arc<Structure>) -> Self {
        let mut rungs = SecondaryMap::<Block, Rung>::new();
        for block in structure.rpo() {
            let idom = structure.dominators.idom(block);
            let first = idom.map_or_else(Rung::default, |idom| rungs[idom]);
            // Two leaps of one length merge into one.
            rungs[block] = match first.leap.map(|landing| rungs[landing]) {
                Some(second) if second.length == first.length => Rung {
                    leap: second.leap,
                    length: 2 * first.length + 1,
                },
                _ => Rung {
                    leap: idom.into(),
                    length: 1,
                },
            };
        }
        Self { structure, rungs }
    }

    /// The highest dominator of `block` that neither dominates one of `avoided` nor is `excluded`,
    /// or else `block`. Every path from one of `avoided` to `block` passes it. The blocks that
    /// `excluded` accepts must hang together, in the dominator tree, from one of `avoided`.
    pub(crate) fn gateway(
        &self,
        mut block: Block,
        avoided: impl Iterator<Item = Block> + Clone,
        excluded: impl Fn(Block) -> bool,
    ) -> Block {
        let dominators = &self.structure.dominators;
        let is_clear = |&above: &Block| {
            let mut reachable = avoided.clone().filter(|&b| dominators.is_reachable(b));
            !excluded(above) && !reachable.any(|b| dominators.block_dominates(above, b))
        };
        while let Some(above) = (self.rungs[block].leap.expand().filter(is_clear))
            .or_else(|| dominators.idom(block).filter(is_clear))
        {
            block = above;
        }
        block
    }
}
