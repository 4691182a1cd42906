//! The edits that copy blocks.

use super::editor::{Editor, choose, is_foldable};
use super::values::entry_params;
use crate::cfg::Edge;
use crate::edit::BlockCopy;
use crate::ir;
use crate::loops::Body;
use cranelift_codegen::ir::Block;

/// Copies of copies grow exponentially, so no more than this is copied at once.
const MAX_BLOCKS_COPIED: usize = 10;

impl Editor<'_, '_, '_> {
    /// A loop, which is given a preheader and one back edge.
    pub fn body(&mut self) -> Option<Body> {
        let entry = choose(self.dice, self.cx.loops())?;
        let body = self.cx.body(entry)?;
        (body.blocks.len() <= MAX_BLOCKS_COPIED).then_some(body)
    }

    pub fn peel(&mut self) -> Option<()> {
        let mut body = self.body()?;
        self.cx.close_loops([&body]);
        let trip = self.cx.peel(&mut body);
        self.simplify(&trip);
        Some(())
    }

    pub fn copy_closed_loop(&mut self) -> Option<()> {
        let mut body = self.body()?;
        self.cx.close_loops([&body]);
        let condition = entry_params(self.cx.func())[0];
        for _ in 0..self.dice.range(1, 3) {
            let (copy, preheader) = self.cx.copy_loop(&body);
            self.simplify(&copy);
            (self.cx).guard_loop(&mut body, condition, true, preheader, &[]);
        }
        Some(())
    }

    pub fn copy_loop_with_exits(&mut self) -> Option<()> {
        let mut body = self.body()?;
        let exits: Vec<Block> = (body.exits.iter().map(|e| e.target(self.cx.func()))).collect();
        let mut blocks = self.cx.graph().rpo();
        blocks.retain(|&block| body.contains(block) || exits.contains(&block));
        let copies: Vec<_> = (0..self.dice.range(1, 2))
            .map(|_| self.cx.copy_blocks(&blocks))
            .collect();
        let condition = entry_params(self.cx.func())[0];
        for copy in &copies {
            self.simplify(copy);
            let (header, args) = (body.header, body.entry_edge().args(self.cx.func()));
            (self.cx).guard_loop(&mut body, condition, false, copy.block(header), &args);
        }
        self.cx.reconcile_everywhere(&copies);
        Some(())
    }

    pub fn copy_into_predecessor(&mut self) -> Option<()> {
        let edge = self.edge(|cx, edge| {
            cx.graph().is_reachable(edge.from) && edge.target(cx.func()) != edge.from
        })?;
        let block = edge.target(self.cx.func());
        let copy = self.cx.copy_blocks(&[block]);
        let twin = copy.block(block);
        self.simplify(&copy);
        self.cx.redirect(edge, twin);
        self.cx.reconcile_everywhere(&[copy]);
        if self.cx.ends_in_jump(edge.from) && self.cx.graph().all_preds(twin) == [edge] {
            self.cx.merge_with_successor(edge.from);
        }
        Some(())
    }

    /// Removes some stores and decides some branches, and may have the updater catch up.
    fn simplify(&mut self, copy: &BlockCopy) {
        for inst in ir::insts_of(self.cx.func(), copy.blocks()).collect::<Vec<_>>() {
            let block = ir::block_of(self.cx.func(), inst);
            if self.cx.access(inst).is_some_and(|access| access.is_store) {
                if self.dice.chance(40) {
                    self.cx.remove_inst(inst);
                }
            } else if inst == ir::terminator(self.cx.func(), block)
                && is_foldable(self.cx, block)
                && self.dice.chance(25)
            {
                let index = self.dice.index(self.cx.graph().succs(block).len());
                self.cx.fold_branch(Edge::new(block, index));
            }
        }
        if self.dice.chance(30) {
            self.cx.memory();
        }
    }
}
