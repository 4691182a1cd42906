//! Edits to blocks, their parameters and the edges between them.

use crate::budget::{self, MAX_BLOCK_PARAMS};
use crate::cfg::{Change, Edge};
use crate::context::{BlockMarks, Context, Tables};
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, InstructionData, Opcode, TrapCode,
    Type, Value, ValueDef, ValueListPool,
};
use smallvec::SmallVec;

impl Context<'_> {
    /// A new block after `after` in the layout, with parameters of these types. It is unreachable
    /// and empty: give it a terminator, then an edge.
    pub fn new_block(&mut self, after: Block, params: &[Type]) -> Block {
        let block = self.func.dfg.make_block();
        self.func.layout.insert_block_after(block, after);
        for &ty in params {
            self.push_param(block, ty);
        }
        self.tables.maybe_dead.push(block);
        block
    }

    /// Marks `block` as rarely run.
    pub fn set_cold(&mut self, block: Block) {
        if self.func.layout.entry_block() != Some(block) {
            self.func.layout.set_cold(block);
        }
    }

    /// Ends `block` with the one terminator that `build` emits, in place of any that it has. This
    /// adds and deletes any number of edges at once.
    pub fn set_terminator(&mut self, block: Block, build: impl FnOnce(&mut FuncCursor) -> Inst) {
        let last = self.func.layout.last_inst(block);
        let old = last.filter(|&inst| ir::opcode(self.func, inst).is_terminator());
        if let Some(old) = old {
            self.remove_inst(old);
        }
        let kept = self.func.layout.last_inst(block);
        let new = build(&mut FuncCursor::new(self.func).at_bottom(block));
        if let Some(old) = old {
            self.inherit(old, new);
        }
        self.refresh_edges(block);
        let mut next = match kept {
            Some(kept) => self.func.layout.next_inst(kept),
            None => self.func.layout.first_inst(block),
        };
        while let Some(inst) = next {
            self.note_inserted(inst);
            next = self.func.layout.next_inst(inst);
        }
    }

    /// Ends `block` with a jump.
    pub fn set_jump(&mut self, block: Block, to: Block, args: &[BlockArg]) {
        self.set_terminator(block, |at| at.ins().jump(to, args));
    }

    /// Points `edge` at `to`, with the same arguments.
    pub fn redirect(&mut self, edge: Edge, to: Block) {
        let (call, pool) = call_mut(self.func, edge);
        call.set_block(to, pool);
        self.tables.graph.retarget(edge, to);
        self.note_edge_changes();
    }

    /// Replaces the arguments of `edge`.
    pub fn set_args(&mut self, edge: Edge, args: &[BlockArg]) {
        let (call, pool) = call_mut(self.func, edge);
        self.budget.refund(call.len(pool));
        self.budget.charge(args.len());
        *call = BlockCall::new(call.block(pool), args.iter().copied(), pool);
        let call = *call;
        self.tables.graph.args_changed(self.func, edge, call);
        self.edits += 1;
        self.tables.walker.edges_changed(edge.target(self.func));
    }

    /// Replaces the `brif` or `br_table` that `edge` belongs to with a jump along that edge. This
    /// also collapses duplicate edges.
    pub fn fold_branch(&mut self, edge: Edge) {
        self.set_jump(edge.from, edge.target(self.func), &edge.args(self.func));
    }

    /// Swaps the destinations of the `brif` that ends `block`, and negates its condition.
    pub fn invert_branch(&mut self, block: Block) {
        let branch = ir::terminator(self.func, block);
        let InstructionData::Brif {
            arg,
            blocks: [taken, other],
            opcode,
        } = self.func.dfg.insts[branch]
        else {
            panic!("{block} does not end in a brif");
        };
        let claim = ir::Comparison::of(self.func, arg, false);
        let negated = self.insert(branch, |at| {
            let ty = at.func.dfg.value_type(claim.lhs);
            let rhs = claim.rhs.unwrap_or_else(|| super::integer(at, ty, 0));
            at.ins().icmp::<IntCC>(claim.cc, claim.lhs, rhs)
        });
        self.func.dfg.insts[branch] = InstructionData::Brif {
            opcode,
            arg: negated,
            blocks: [other, taken],
        };
        self.refresh_edges(block);
    }

    /// Moves `first` and all that follows it to a new block, to which its old block jumps.
    pub fn split_block(&mut self, first: Inst) -> Block {
        let head = ir::block_of(self.func, first);
        let tail = self.func.dfg.make_block();
        self.note_tail_removed(first);
        self.func.layout.split_block(tail, first);
        if self.func.layout.is_cold(head) {
            self.set_cold(tail);
        }
        self.tables.maybe_dead.push(tail);
        self.refresh_edges(tail);
        self.set_jump(head, tail, &[]);
        tail
    }

    /// Puts a new block on `edge`.
    pub fn split_edge(&mut self, edge: Edge) -> Block {
        self.route_through_new_block(&[edge])
    }

    /// Routes `edges`, which have one target, through a new block. It takes parameters only where
    /// their arguments differ or come from a `try_call`.
    pub fn route_through_new_block(&mut self, edges: &[Edge]) -> Block {
        let target = edges[0].target(self.func);
        let before = self.func.layout.prev_block(target);
        let block = self.new_block(before.expect("the entry is no target"), &[]);
        if self.is_cold(target) || edges.iter().all(|edge| self.func.layout.is_cold(edge.from)) {
            self.set_cold(block);
        }
        let mut passed: Vec<_> = edges.iter().map(|edge| edge.args(self.func)).collect();
        let mut onward = passed[0].clone();
        let mut differs = SmallVec::<[bool; 8]>::new();
        for (position, arg) in onward.iter_mut().enumerate() {
            differs
                .push(arg.as_value().is_none() || passed.iter().any(|args| args[position] != *arg));
            if differs[position] {
                let ty = self
                    .func
                    .dfg
                    .value_type(self.func.dfg.block_params(target)[position]);
                *arg = self.push_param(block, ty).into();
            }
        }
        self.set_jump(block, target, &onward);
        for (&edge, args) in edges.iter().zip(&mut passed).rev() {
            let mut differs = differs.iter();
            args.retain(|_| differs.next() == Some(&true));
            self.set_args(edge, args);
            self.redirect(edge, block);
        }
        block
    }

    /// A block that runs exactly when `edge` is taken: its target, or else a new one.
    pub fn block_after(&mut self, edge: Edge) -> Block {
        let target = edge.target(self.func);
        match self.graph().all_preds(target) {
            [_] => target,
            _ => self.split_edge(edge),
        }
    }

    /// Appends to `block` the block that it jumps to, which must have no other predecessor.
    pub fn merge_with_successor(&mut self, block: Block) {
        let edge = Edge::new(block, 0);
        let succ = edge.target(self.func);
        debug_assert_eq!(self.graph().all_preds(succ), [edge]);
        let args: SmallVec<[_; 8]> = edge
            .args(self.func)
            .iter()
            .map(BlockArg::as_value)
            .collect();
        self.replace_params(succ, |position| Some(args[position]));
        if self.func.layout.is_cold(succ) {
            self.set_cold(block);
        }
        let jump = ir::terminator(self.func, block);
        while let Some(inst) = self.func.layout.first_inst(succ) {
            self.move_before(inst, jump);
        }
        self.remove_inst(jump);
        self.refresh_edges(block);
        self.refresh_edges(succ);
        self.func.layout.remove_block(succ);
    }

    /// Sends the edges into `block` to where it jumps. That jump must be all that it holds, and the
    /// only use of its parameters.
    pub(crate) fn bypass(&mut self, block: Block) {
        let onward = Edge::new(block, 0);
        let (target, args) = (onward.target(self.func), onward.args(self.func));
        for edge in self.graph().all_preds(block).to_vec().into_iter().rev() {
            let (mut args, passed) = (args.clone(), edge.args(self.func));
            for arg in &mut args {
                let definition = arg.as_value().map(|it| self.func.dfg.value_def(it));
                if let Some(ValueDef::Param(owner, position)) = definition
                    && owner == block
                {
                    *arg = passed[position];
                }
            }
            self.set_args(edge, &args);
            self.redirect(edge, target);
        }
    }

    /// Replaces `first` and all that follows it in its block with a trap.
    pub fn cut_with_trap(&mut self, first: Inst, code: TrapCode) {
        let block = ir::block_of(self.func, first);
        self.note_tail_removed(first);
        let tail: Vec<_> =
            core::iter::successors(Some(first), |&i| self.func.layout.next_inst(i)).collect();
        for inst in tail {
            self.budget.refund(budget::weight(self.func, inst));
            self.func.layout.remove_inst(inst);
        }
        self.set_terminator(block, |at| at.ins().trap(code));
        self.inherit(first, ir::terminator(self.func, block));
    }

    /// Turns the `trapz` or `trapnz` `check` into a branch to a new cold block that traps, which
    /// it returns.
    pub fn branch_to_trap(&mut self, check: Inst) -> Block {
        let InstructionData::CondTrap { opcode, arg, code } = self.func.dfg.insts[check] else {
            panic!("{check} is no conditional trap");
        };
        let head = ir::block_of(self.func, check);
        let rest = self.split_block(check);
        let handler = self.new_block(head, &[]);
        self.set_cold(handler);
        self.set_terminator(handler, |at| at.ins().trap(code));
        self.inherit(check, ir::terminator(self.func, handler));
        self.remove_inst(check);
        self.set_terminator(head, |at| match opcode {
            Opcode::Trapnz => at.ins().brif(arg, handler, &[], rest, &[]),
            _ => at.ins().brif(arg, rest, &[], handler, &[]),
        });
        self.inherit(check, ir::terminator(self.func, head));
        handler
    }

    /// Deletes the unreachable blocks.
    pub fn delete_dead_blocks(&mut self) {
        while let Some(block) = self.tables.maybe_dead.pop() {
            if self.func.layout.is_block_inserted(block) && !self.graph().is_reachable(block) {
                while let Some(inst) = self.func.layout.last_inst(block) {
                    self.remove_inst(inst);
                }
                self.refresh_edges(block);
                self.func.layout.remove_block(block);
            }
        }
    }

    /// Appends a parameter to `block`. Each edge into it then needs [`Self::push_arg`].
    pub fn push_param(&mut self, block: Block, ty: Type) -> Value {
        if self.func.dfg.num_block_params(block) >= MAX_BLOCK_PARAMS {
            self.budget.overdraw();
            return self.placeholder(ty);
        }
        self.func.dfg.append_block_param(block, ty)
    }

    /// Appends an argument to `edge`.
    pub fn push_arg(&mut self, edge: Edge, value: Value) {
        let (call, pool) = call_mut(self.func, edge);
        if call.len(pool) >= MAX_BLOCK_PARAMS {
            return self.budget.overdraw();
        }
        call.append_argument(value, pool);
        let call = *call;
        self.tables.graph.arg_pushed(self.func, edge, call);
        self.budget.charge(1);
        self.edits += 1;
    }

    /// Removes some parameters of `block`, with their arguments. `fate` is given each position, and
    /// answers `None` to keep it, `Some(None)` to drop one that is unused, or a value to replace it.
    pub fn replace_params(
        &mut self,
        block: Block,
        fate: impl FnMut(usize) -> Option<Option<Value>>,
    ) {
        let params = SmallVec::<[Value; 8]>::from_slice(self.func.dfg.block_params(block));
        let fates: SmallVec<[_; 8]> = (0..params.len()).map(fate).collect();
        if fates.iter().all(Option::is_none) {
            return;
        }
        for index in 0..self.graph().all_preds(block).len() {
            let edge = self.graph().all_preds(block)[index];
            let (mut args, mut fates) = (edge.args(self.func), fates.iter());
            args.retain(|_| fates.next() == Some(&None));
            self.set_args(edge, &args);
        }
        self.func.dfg.detach_block_params(block);
        for (&param, fate) in params.iter().zip(fates) {
            match fate {
                None => self.func.dfg.attach_block_param(block, param),
                Some(Some(value)) => self.alias(param, value),
                Some(None) => {}
            }
        }
    }

    /// Gives `heir` the marks of `block`.
    pub(crate) fn inherit_block(&mut self, block: Block, heir: Block) {
        let marks = self.tables.block_marks[block];
        self.tables.block_marks[heir] = BlockMarks {
            original: marks.original.expand().unwrap_or(block).into(),
            ..marks
        };
    }

    pub(super) fn refresh_edges(&mut self, block: Block) {
        self.tables.graph.refresh(self.func, block);
        self.note_edge_changes();
    }

    fn note_tail_removed(&mut self, first: Inst) {
        if self.valid.ssa {
            let Tables { ssa, graph, .. } = &mut *self.tables;
            ssa.tail_removed(self.func, graph, first);
        }
    }

    fn note_edge_changes(&mut self) {
        self.edits += 1;
        self.valid.structure = false;
        let tables = &mut *self.tables;
        for change in tables.graph.changes.drain(..) {
            match change {
                Change::Lost(block) => tables.maybe_dead.push(block),
                Change::Reached(block) | Change::Rewired(block) => {
                    tables.walker.edges_changed(block)
                }
            }
            if self.valid.ssa {
                tables.ssa.block_changed(change);
            }
        }
    }
}

pub(super) fn call_mut(func: &mut Function, edge: Edge) -> (&mut BlockCall, &mut ValueListPool) {
    let branch = ir::terminator(func, edge.from);
    let dfg = &mut func.stencil.dfg;
    let calls =
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
    (&mut calls[edge.index as usize], &mut dfg.value_lists)
}
