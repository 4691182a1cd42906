//! Copying blocks, and restoring SSA form afterwards.

use super::Variable;
use super::blocks::call_mut;
use crate::cfg::{Edge, Ladder};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

/// Up to this many searches across a function cost less than finding its dominators.
const MAX_UNAIDED_SEARCHES: usize = 64;

/// What [`Context::copy_blocks`] made.
#[derive(Default)]
pub struct BlockCopy {
    order: Vec<Block>,
    blocks: FxHashMap<Block, Block>,
    insts: FxHashMap<Inst, Inst>,
    values: FxHashMap<Value, Value>,
}

impl BlockCopy {
    /// The new blocks, in the order of their originals.
    pub fn blocks(&self) -> &[Block] {
        &self.order
    }

    /// The copy of `block`, or `block` if it was not copied.
    pub fn block(&self, block: Block) -> Block {
        *self.blocks.get(&block).unwrap_or(&block)
    }

    /// The copy of `edge`, whose source was copied.
    pub fn edge(&self, edge: Edge) -> Edge {
        let from = self.blocks[&edge.from];
        Edge { from, ..edge }
    }

    /// The copy of `inst`, which was copied.
    pub fn inst(&self, inst: Inst) -> Inst {
        self.insts[&inst]
    }

    /// Leads to the copies in `later` wherever it has copied these copies again.
    pub(crate) fn followed_by(mut self, later: &Self) -> Self {
        self.insts
            .values_mut()
            .for_each(|inst| *inst = *later.insts.get(inst).unwrap_or(inst));
        self.values
            .values_mut()
            .for_each(|value| *value = later.value(*value));
        self
    }

    /// The copy of `value`, or `value` if its definition was not copied.
    pub fn value(&self, value: Value) -> Value {
        *self.values.get(&value).unwrap_or(&value)
    }
}

impl Context<'_> {
    /// Copies `blocks`, which must be listed after those of them that dominate them. Edges and
    /// operands within the set lead to the copies; others are shared. Nothing reaches the copy yet.
    pub fn copy_blocks(&mut self, blocks: &[Block]) -> BlockCopy {
        let mut copy = BlockCopy::default();
        let size = ir::insts_of(self.func, blocks).count();
        copy.insts.reserve(size);
        copy.values.reserve(size);
        let mut last = *blocks.last().expect("there is a block to copy");
        for &block in blocks {
            let types: SmallVec<[_; 8]> = self.func.dfg.block_param_types(block).collect();
            last = self.new_block(last, &types);
            if self.func.layout.is_cold(block) {
                self.set_cold(last);
            }
            self.inherit_block(block, last);
            for position in 0..self.func.dfg.num_block_params(last) {
                let [old, new] = [block, last].map(|b| self.func.dfg.block_params(b)[position]);
                self.share_labels(old, new);
                copy.values.insert(old, new);
            }
            copy.blocks.insert(block, last);
            copy.order.push(last);
        }
        for &block in blocks {
            let twin = copy.block(block);
            let mut next = self.func.layout.first_inst(block);
            while let Some(inst) = next {
                next = self.func.layout.next_inst(inst);
                let duplicate = self.duplicate(inst, |value| copy.value(value));
                self.func.layout.append_inst(duplicate, twin);
                let [old, new] =
                    [inst, duplicate].map(|inst| self.func.dfg.inst_results(inst).iter().copied());
                copy.values.extend(old.zip(new));
                copy.insts.insert(inst, duplicate);
                (self.tables.aliases).copy_scope(inst, duplicate, |header| copy.block(header));
            }
            for index in 0..self.graph().succs(block).len() {
                let (call, pool) = call_mut(self.func, Edge::new(twin, index));
                call.set_block(copy.block(call.block(pool)), pool);
            }
            self.refresh_edges(twin);
        }
        self.budget.charge(self.size_of(&copy.order));
        copy
    }

    /// Once `copies` are wired in, makes each use of a copied value take the original or a copy,
    /// whichever ran last. All such uses must lie in `scope`, and no copy may be of another.
    /// Until then a copy may lose stores and edges, but no instruction that has a result.
    pub fn reconcile(&mut self, copies: &[BlockCopy], scope: &[Block]) {
        let mut originals = FxHashMap::default();
        let mut twins = FxHashMap::<Value, SmallVec<[Value; 2]>>::default();
        for (&old, &new) in copies.iter().flat_map(|copy| &copy.values) {
            originals.extend([(old, old), (new, old)]);
            twins.entry(old).or_insert_with(|| smallvec![old]).push(new);
        }
        let uses = self.find_uses(scope.iter().copied(), |cx, value, block| {
            originals.contains_key(&value) && ir::defining_block(cx.func, value) != Some(block)
        });
        let ladder = self.ladder_for(&uses, scope);
        let mut variables = FxHashMap::default();
        self.rewrite_uses(&uses, |cx, value, block| {
            let original = originals[&value];
            let variable = variables.entry(original).or_insert_with(|| {
                let mut variable = Variable::new(cx.func.dfg.value_type(value));
                for &twin in &twins[&original] {
                    variable.define(
                        ir::defining_block(cx.func, twin).expect("it is defined"),
                        twin,
                    );
                }
                variable
            });
            let homes = (twins[&original].iter()).filter_map(|&v| ir::defining_block(cx.func, v));
            let start = ladder
                .as_ref()
                .map_or(block, |it| it.gateway(block, homes, |_| false));
            variable.at_start(cx, start)
        });
    }

    /// Like [`Self::reconcile`], for uses anywhere. This scans the function, so batch the copies.
    pub fn reconcile_everywhere(&mut self, copies: &[BlockCopy]) {
        if !copies.is_empty() {
            self.reconcile(copies, &self.func.layout.blocks().collect::<Vec<_>>());
        }
    }

    /// Computes, at the end of the block that `edge` leaves, what `value` will be beyond it. What
    /// the blocks that `is_beyond` accepts contribute must be pure, and of bounded size.
    pub(crate) fn compute_on_edge(
        &mut self,
        value: Value,
        edge: Edge,
        is_beyond: &dyn Fn(Block) -> bool,
    ) -> Value {
        match self.func.dfg.value_def(value) {
            ValueDef::Param(block, position) if block == edge.target(self.func) => self
                .arg(edge, position)
                .expect("the edge is no `try_call`'s"),
            ValueDef::Result(inst, position) if is_beyond(ir::block_of(self.func, inst)) => {
                let copy = self.copy_to_edge(inst, edge, is_beyond);
                self.func.dfg.inst_results(copy)[position]
            }
            _ => value,
        }
    }

    /// Copies `inst` to the end of the block that `edge` leaves, as [`Self::compute_on_edge`] would.
    pub(crate) fn copy_to_edge(
        &mut self,
        inst: Inst,
        edge: Edge,
        is_beyond: &dyn Fn(Block) -> bool,
    ) -> Inst {
        let args = ir::arguments(self.func, inst).into_iter();
        let args: SmallVec<[_; 4]> = args
            .map(|arg| self.compute_on_edge(arg, edge, is_beyond))
            .collect();
        let mut args = args.into_iter();
        self.insert_copy(inst, ir::terminator(self.func, edge.from), |old| {
            args.next().unwrap_or(old)
        })
    }

    /// The uses in the reachable ones of `blocks` that `wanted` accepts, grouped by instruction.
    pub(crate) fn find_uses(
        &self,
        blocks: impl Iterator<Item = Block>,
        wanted: impl Fn(&Self, Value, Block) -> bool,
    ) -> Vec<(Inst, Value)> {
        let mut uses = Vec::new();
        for block in blocks.filter(|&block| self.graph().is_reachable(block)) {
            for inst in self.func.layout.block_insts(block) {
                ir::for_each_operand(self.func, inst, |value| {
                    if wanted(self, value, block) {
                        uses.push((inst, value));
                    }
                });
            }
        }
        uses
    }

    /// Shortcuts from `uses` back towards their definitions, if searching `scope` block by block
    /// for each of them might take quadratic time.
    pub(crate) fn ladder_for(&mut self, uses: &[(Inst, Value)], scope: &[Block]) -> Option<Ladder> {
        let worst = uses.len() * scope.len();
        (worst > MAX_UNAIDED_SEARCHES * self.func.dfg.num_blocks())
            .then(|| Ladder::new(self.structure()))
    }

    /// Replaces each of `uses` with what `replacement` gives for its value and block.
    pub(crate) fn rewrite_uses(
        &mut self,
        uses: &[(Inst, Value)],
        mut replacement: impl FnMut(&mut Self, Value, Block) -> Value,
    ) {
        let mut changes = FxHashMap::default();
        for group in uses.chunk_by(|a, b| a.0 == b.0) {
            let inst = group[0].0;
            let block = ir::block_of(self.func, inst);
            for &(_, value) in group {
                changes.insert(value, replacement(self, value, block));
            }
            self.rewrite_operands(inst, |value| *changes.get(&value).unwrap_or(&value));
            for (_, value) in group {
                changes.remove(value);
            }
        }
        if !uses.is_empty() {
            self.forget_numbers();
        }
    }
}
