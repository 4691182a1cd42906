//! Edits that copy all or part of a loop.
//!
//! They need the loop to be *closed*: its values leave it only as branch arguments. Then a copy
//! passes its own values along its own exits, and nothing outside has to change.

use super::Body;
use crate::cfg::Edge;
use crate::context::Context;
use crate::edit::{BlockCopy, Variable};
use crate::ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;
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
        self.close(&self.func.layout.blocks().collect::<Vec<_>>(), |block| {
            owners[block]
        });
    }

    /// Closes `body`, whose values are used nowhere outside `scope`.
    pub fn close_loop_within(&mut self, body: &Body, scope: &[Block]) {
        self.close(scope, |block| body.contains(block).then_some(body));
    }

    fn close<'b>(&mut self, scope: &[Block], loop_of: impl Fn(Block) -> Option<&'b Body>) {
        let owner = |cx: &Self, value| loop_of(ir::defining_block(cx.func, value)?);
        let uses = self.find_uses(scope.iter().copied(), |cx, value, block| {
            owner(cx, value)
                .is_some_and(|body| !loop_of(block).is_some_and(|own| std::ptr::eq(own, body)))
        });
        let ladder = self.ladder_for(&uses, scope);
        let mut variables = FxHashMap::default();
        self.rewrite_uses(&uses, |cx, value, block| {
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

    /// Runs the first trip of the closed loop `body` in a copy, and gives the loop a new preheader.
    pub fn peel(&mut self, body: &mut Body) -> BlockCopy {
        let trip = self.copy_blocks(&body.blocks);
        self.redirect(trip.edge(body.back_edge), body.header);
        self.redirect(body.entry_edge(), trip.block(body.header));
        body.preheader = self.split_edge(trip.edge(body.back_edge));
        self.tables.block_marks[body.header].peels += 1;
        trip
    }

    /// Runs a copy of the closed loop `body` until a trip has passed `via`, and only then the loop.
    /// Returns what that trip did, for the instructions that every such trip runs. The invariant
    /// pure instructions must have been hoisted.
    pub fn peel_through(&mut self, body: &mut Body, via: Block) -> BlockCopy {
        if body.is_on_spine(via) {
            return self.peel(body);
        }
        let (copy, preheader) = self.copy_loop(body);
        let entry = body.entry_edge();
        let handover = self.add_reentry(body);
        self.set_args(entry, &[]);
        self.redirect(entry, preheader);
        let warming = self.body_after(preheader).expect("the copy is a loop");
        let tail = self.divert(&warming, &[copy.block(via)], handover);
        self.tables.block_marks[warming.header].fallback = true;
        self.tables.block_marks[body.header].peels += 1;
        copy.followed_by(&tail)
    }

    /// Removes `inst` in favour of `twin`, which did the same on an earlier trip. A conditional exit
    /// becomes a jump that stays in the loop.
    pub fn reuse(&mut self, body: &Body, inst: Inst, twin: Inst) {
        let block = ir::block_of(self.func, inst);
        match body.exit_of(self, block) {
            Some((_, stays_if)) if ir::terminator(self.func, block) == inst => {
                self.fold_branch(Edge::new(block, (!stays_if).into()))
            }
            _ => self.replace_inst(
                inst,
                &SmallVec::<[Value; 2]>::from_slice(self.func.dfg.inst_results(twin)),
            ),
        }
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
        let (guard, preheader) = (body.preheader, self.split_edge(body.entry_edge()));
        self.set_terminator(guard, |at| match holds {
            true => at.ins().brif(condition, preheader, &[], other, args),
            false => at.ins().brif(condition, other, args, preheader, &[]),
        });
        body.preheader = preheader;
    }

    /// Takes the paths through `starts` out of the closed loop `body`. They finish their trip in a
    /// copy, and then go to `resume`, which takes the header's parameters.
    pub fn divert(&mut self, body: &Body, starts: &[Block], resume: Block) -> BlockCopy {
        let blocks = body.tail_from(self, starts);
        let tail = self.copy_blocks(&blocks);
        self.redirect(tail.edge(body.back_edge), resume);
        for &start in starts {
            for edge in self.graph().all_preds(start).to_vec() {
                self.redirect(edge, tail.block(start));
            }
        }
        self.reconcile(
            std::slice::from_ref(&tail),
            &[&body.blocks, tail.blocks()].concat(),
        );
        tail
    }

    /// Puts a block that takes the header's parameters, and then a new preheader, on the way into
    /// the loop. Jumping to that block enters the loop afresh.
    pub fn add_reentry(&mut self, body: &mut Body) -> Block {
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
