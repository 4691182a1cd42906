//! The natural loops of the reachable blocks.
//!
//! Cranelift's `LoopAnalysis` follows edges back into unreachable blocks, and may never finish if
//! one of those leads into two loops. Edits leave such blocks behind all the time.

use super::Loop;
use alloc::vec::Vec;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Block;

pub(super) struct LoopNode {
    pub header: Block,
    pub parent: PackedOption<Loop>,
    /// A loop around this one, or itself if none has been found. It shortens searches.
    outer: Loop,
}

/// Each loop is numbered after its parent.
#[derive(Default)]
pub(super) struct Forest {
    pub loops: PrimaryMap<Loop, LoopNode>,
    pub innermost: SecondaryMap<Block, PackedOption<Loop>>,
    work: Vec<Block>,
}

impl Forest {
    pub fn compute(&mut self, flow: &ControlFlowGraph, dominators: &DominatorTree) {
        let preds = |block| {
            let all = flow.pred_iter(block).map(|pred| pred.block);
            all.filter(|&pred| dominators.is_reachable(pred))
        };
        let latches =
            |header| preds(header).filter(move |&p| dominators.block_dominates(header, p));
        self.loops.clear();
        self.innermost.clear();
        for &header in dominators.cfg_rpo() {
            if latches(header).next().is_some() {
                let (parent, outer) = (None.into(), self.loops.next_key());
                self.innermost[header] = outer.into();
                self.loops.push(LoopNode {
                    header,
                    parent,
                    outer,
                });
            }
        }
        // Inner loops come first, so a search that meets one goes straight on from its header.
        for lp in self.loops.keys().rev() {
            self.work.extend(latches(self.loops[lp].header));
            while let Some(block) = self.work.pop() {
                match self.innermost[block].map(|own| self.outermost(own)) {
                    None => {
                        self.innermost[block] = lp.into();
                        self.work.extend(preds(block));
                    }
                    Some(inner) if inner != lp => {
                        let inner = &mut self.loops[inner];
                        (inner.parent, inner.outer) = (lp.into(), lp);
                        self.work.extend(preds(inner.header));
                    }
                    Some(_) => {}
                }
            }
        }
    }

    /// The largest loop around `lp` that has been found so far.
    fn outermost(&mut self, mut lp: Loop) -> Loop {
        while self.loops[lp].outer != lp {
            self.loops[lp].outer = self.loops[self.loops[lp].outer].outer;
            lp = self.loops[lp].outer;
        }
        lp
    }
}
