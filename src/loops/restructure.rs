//! Edits that copy all or part of a loop.
//!
//! They need the loop to be *closed*, or in LCSSA form: its values leave it only as branch arguments. Then a copy
//! passes its own values along its own exits, and nothing outside has to change.

use super::Body;
use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit::{BlockCopy, Variable};
use crate::ir;
use crate::lineage::Role;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, Opcode, Value};
use smallvec::SmallVec;

impl Context<'_> {
    /// Closes the disjoint loops `bodies`. This scans the function, so close all loops at once.
    pub fn close_loops<'b>(&mut self, bodies: impl IntoIterator<Item = &'b Body>) {
        let mut bodies = bodies.into_iter().peekable();
        if bodies.peek().is_none() {
            return;
        }
        let mut owners = SecondaryMap::<Block, Option<&Body>>::new();
        for body in bodies {
            body.blocks
                .iter()
                .for_each(|&block| owners[block] = Some(body));
        }
        let scope: Vec<_> = self.func.layout.blocks().collect();
        let uses = self.leaving_uses(&scope, |block| owners[block]);
        self.close(&scope, &uses, |block| owners[block]);
    }

    /// The uses in `scope` that keep `body` from being closed.
    pub(crate) fn uses_beyond(&self, body: &Body, scope: &[Block]) -> Vec<(Inst, Value)> {
        self.leaving_uses(scope, |block| body.contains(block).then_some(body))
    }

    /// Closes `body`, given its [`Self::uses_beyond`] in a `scope` that has them all.
    pub(crate) fn close_loop(
        &mut self,
        body: &Body,
        scope: &[Block],
        mut uses: Vec<(Inst, Value)>,
    ) {
        // Passing a comparison on would have each iteration move its flags to a register.
        let mut is_changed = false;
        for &(user, value) in &uses {
            let source = ir::defining_inst(self.func, value);
            if let Some(compare) = source.filter(|&it| ir::opcode(self.func, it) == Opcode::Icmp) {
                let copy = self.insert_copy(compare, user, |operand| operand);
                let own = self.func.dfg.first_result(copy);
                self.map_operands(user, |operand| if operand == value { own } else { operand });
                is_changed = true;
            }
        }
        if is_changed {
            uses = self.uses_beyond(body, scope);
        }
        self.close(scope, &uses, |block| body.contains(block).then_some(body));
    }

    fn leaving_uses<'b>(
        &self,
        scope: &[Block],
        loop_of: impl Fn(Block) -> Option<&'b Body>,
    ) -> Vec<(Inst, Value)> {
        self.find_uses(scope.iter().copied(), |cx, value, block| {
            let owner = ir::defining_block(cx.func, value).and_then(&loop_of);
            owner.is_some_and(|body| !loop_of(block).is_some_and(|own| core::ptr::eq(own, body)))
        })
    }

    fn close<'b>(
        &mut self,
        scope: &[Block],
        uses: &[(Inst, Value)],
        loop_of: impl Fn(Block) -> Option<&'b Body>,
    ) {
        let owner = |cx: &Self, value| loop_of(ir::defining_block(cx.func, value)?);
        let ladder = self.ladder_for(uses, scope);
        let mut variables = FxHashMap::default();
        self.rewrite_uses(uses, |cx, value, block| {
            let (ty, body) = (cx.func.dfg.value_type(value), owner(cx, value));
            let variable = variables.entry(value).or_insert_with(|| Variable::new(ty));
            let is_inside = |block| body.is_some_and(|body| body.contains(block));
            let header = body.iter().map(|body| body.header);
            let start = ladder
                .as_ref()
                .map_or(block, |it| it.gateway(block, header, is_inside));
            variable.at_start_leaving(cx, start, |block| is_inside(block).then_some(value))
        });
    }

    /// Runs the first iteration of the closed loop `body` in a copy, and gives the loop a new preheader.
    pub fn peel(&mut self, body: &mut Body) -> BlockCopy {
        let first = self.copy_blocks(&body.blocks);
        self.redirect(first.edge(body.back_edge), body.header);
        self.redirect(body.entry_edge(), first.block(body.header));
        body.preheader = self.split_edge(first.edge(body.back_edge));
        let marks = &mut self.tables.block_marks[body.header];
        marks.peels = marks.peels.saturating_add(1);
        self.set_role(first.blocks(), Role::Peeled);
        first
    }

    /// Removes `inst` in favour of `twin`, which did the same in an earlier iteration.
    pub(crate) fn reuse(&mut self, body: &Body, inst: Inst, twin: Inst) {
        match ir::Test::of(self.func, inst) {
            Some(_) => self.pass_test(body, inst),
            None => {
                let results = SmallVec::<[Value; 2]>::from(self.func.dfg.inst_results(twin));
                self.replace_inst(inst, &results);
            }
        }
    }

    /// Removes a conditional trap or exit of `body` that is known to let the loop go on.
    pub(crate) fn pass_test(&mut self, body: &Body, test: Inst) {
        if !ir::opcode(self.func, test).is_branch() {
            return self.remove_inst(test);
        }
        let block = ir::block_of(self.func, test);
        let (_, stays_if) = body.exit_of(self, block).expect("the branch is an exit");
        self.fold_branch(Edge::new(block, (!stays_if).into()));
    }

    /// Copies the closed loop `body`, and returns the copy and its preheader, which nothing
    /// reaches yet.
    pub fn copy_loop(&mut self, body: &Body) -> (BlockCopy, Block) {
        let copy = self.copy_blocks(&body.blocks);
        let preheader = self.new_block(body.preheader, &[]);
        let args = body.entry_edge().args(self.func);
        self.set_jump(preheader, copy.block(body.header), &args);
        (copy, preheader)
    }

    /// Has a copy of the closed loop `body` run in its place. Returns the copy, its preheader, and a
    /// block that takes the header's parameters into `body`, which nothing reaches yet.
    pub(crate) fn copy_ahead(&mut self, body: &mut Body) -> (BlockCopy, Block, Block) {
        let (copy, preheader) = self.copy_loop(body);
        let (entry, handover) = (body.entry_edge(), self.add_reentry(body));
        self.set_args(entry, &[]);
        self.redirect(entry, preheader);
        (copy, preheader, handover)
    }

    /// Enters the loop only if `condition` is non-zero (or zero, if not `holds`), and otherwise goes
    /// to `other` with `args`. The loop gets a new preheader.
    pub fn guard_loop(
        &mut self,
        body: &mut Body,
        condition: Value,
        holds: bool,
        other: Block,
        args: &[BlockArg],
    ) {
        body.preheader = self.branch_unless(body.preheader, condition, holds, other, args);
    }

    /// Has `block`, which ends in a `jump`, go to `other` instead unless `condition` is non-zero (or
    /// zero, if not `holds`). Returns the new block that ends in the jump.
    pub(crate) fn branch_unless(
        &mut self,
        block: Block,
        condition: Value,
        holds: bool,
        other: Block,
        args: &[BlockArg],
    ) -> Block {
        let onward = self.split_edge(Edge::new(block, 0));
        self.set_terminator(block, |at| match holds {
            true => at.ins().brif(condition, onward, &[], other, args),
            false => at.ins().brif(condition, other, args, onward, &[]),
        });
        onward
    }

    /// Takes the paths through `starts` out of the closed loop `body`. They finish their iteration in a
    /// copy, and then go to `resume`, which takes the header's parameters.
    pub(crate) fn divert(&mut self, body: &Body, starts: &[Block], resume: Block) -> BlockCopy {
        let blocks = body.tail_from(self, starts);
        let tail = self.copy_blocks(&blocks);
        self.redirect(tail.edge(body.back_edge), resume);
        for &start in starts {
            for edge in self.graph().all_preds(start).to_vec() {
                self.redirect(edge, tail.block(start));
            }
        }
        self.reconcile(
            core::slice::from_ref(&tail),
            &[&body.blocks, tail.blocks()].concat(),
        );
        tail
    }

    /// Puts a block that takes the header's parameters, and then a new preheader, on the way into
    /// the loop. Jumping to that block enters the loop afresh.
    pub(crate) fn add_reentry(&mut self, body: &mut Body) -> Block {
        let types: SmallVec<[_; 8]> = self.func.dfg.block_param_types(body.header).collect();
        let reentry = self.new_block(body.preheader, &types);
        let params = self.func.dfg.block_params(reentry).iter();
        let args: SmallVec<[BlockArg; 8]> = params.map(|&param| param.into()).collect();
        self.set_jump(reentry, body.header, &args);
        self.redirect(body.entry_edge(), reentry);
        self.inherit_block(body.header, reentry);
        body.preheader = self.split_edge(Edge::new(reentry, 0));
        reentry
    }
}
