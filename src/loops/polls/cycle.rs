//! Which conditions of one cycle matter, and the loads that feed them.

use super::Facts;
use super::steady::Status;
use crate::alias::{Object, region_id};
use crate::cfg::{Loop, Structure};
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::ir::{self, Access, Base, Effect, Effects, Linear, Numbering};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Loop(Loop),
    Tangle(&'a EntitySet<Block>),
}

/// What hangs on a condition, which settles when its steady parts are polls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Decides {
    /// A call, or the value of a poll: always.
    Response,
    /// In a loop with no count, or if they are only compared with constants.
    Exit,
    /// Whether a check runs: in a loop with no count.
    Check,
}

pub(super) struct Cycle<'a> {
    pub cx: &'a Context<'a>,
    pub func: &'a Function,
    pub structure: &'a Structure,
    pub facts: &'a Facts,
    pub scope: Scope<'a>,
    pub blocks: &'a [Block],
    pub numbering: &'a mut Numbering,
    pub latches: SmallVec<[Block; 2]>,
    /// The stores to each address.
    pub stored: BTreeMap<Linear, SmallVec<[Inst; 4]>>,
    /// The values stored to each slot, by the base of their addresses, that have yet to be watched.
    pub in_slots: FxHashMap<Object, FxHashMap<Base, Vec<Value>>>,
    /// The conditions that have been taken apart, each with what it decides.
    pub parted: FxHashSet<(Value, Decides)>,
    pub statuses: FxHashMap<Value, Status>,
    /// The values whose sources are polls.
    pub watched: Vec<Value>,
}

impl<'a> Cycle<'a> {
    pub(super) fn new(
        cx: &'a Context<'a>,
        structure: &'a Structure,
        facts: &'a Facts,
        scope: Scope<'a>,
        blocks: &'a [Block],
        numbering: &'a mut Numbering,
    ) -> Self {
        let mut this = Self {
            cx,
            func: cx.func(),
            structure,
            facts,
            scope,
            blocks,
            numbering,
            latches: SmallVec::new(),
            stored: BTreeMap::new(),
            in_slots: FxHashMap::default(),
            parted: FxHashSet::default(),
            statuses: FxHashMap::default(),
            watched: Vec::new(),
        };
        if let Scope::Loop(lp) = scope {
            let preds = cx.graph().preds(structure.header(lp)).map(|edge| edge.from);
            this.latches = preds.filter(|&pred| this.contains(pred)).collect();
        }
        this
    }

    pub(super) fn contains(&self, block: Block) -> bool {
        match self.scope {
            Scope::Loop(lp) => self.structure.contains(lp, block),
            Scope::Tangle(blocks) => blocks.contains(block),
        }
    }

    pub(super) fn defines(&self, value: Value) -> bool {
        ir::defining_block(self.func, value).is_some_and(|block| self.contains(block))
    }

    fn always_runs(&self, block: Block) -> bool {
        self.latches
            .iter()
            .all(|&latch| self.structure.dominates(block, latch))
    }

    /// A conditional call is the usual response to a poll, whether or not it is marked cold.
    pub(super) fn is_hot(&self, block: Block) -> bool {
        !self.func.layout.is_cold(block)
            && (!self.facts.calling.contains(block) || self.always_runs(block))
    }

    pub(super) fn find_polls(mut self, polls: &mut Vec<Inst>) {
        let mut has_candidates = false;
        for inst in
            ir::insts_of(self.func, self.blocks).filter(|&inst| !Effects::is_pure(self.func, inst))
        {
            let effect = self.cx.effect(inst);
            if let Effect::Store(store) = effect {
                self.record(&store);
            } else if self.may_poll(inst) {
                has_candidates = true;
                let results = self.func.dfg.inst_results(inst);
                if effect.may_trap() && results.iter().all(|&value| self.facts.uses[value] == 0) {
                    polls.push(inst);
                    self.watched.extend(ir::arguments(self.func, inst));
                }
            }
        }
        if has_candidates {
            self.watch_conditions();
            self.collect_sources(polls);
        }
    }

    pub(super) fn object(&self, access: &Access) -> Object {
        self.cx.tables.aliases.object(self.func, access.pointer)
    }

    fn may_poll(&self, inst: Inst) -> bool {
        let aliases = &self.cx.tables.aliases;
        match self.cx.effect(inst) {
            Effect::Load(load) => {
                !load.flags.readonly()
                    && !aliases.is_private(self.object(&load))
                    && !self
                        .cx
                        .promises()
                        .unshared
                        .contains(region_id(self.func, &load))
            }
            effect @ Effect::Call(callee) => callee.may_poll() && effect.reads(),
            _ => false,
        }
    }

    fn watch_conditions(&mut self) {
        let calls = self.deciders(|this, block| this.facts.calling.contains(block));
        let exits = self
            .deciders(|this, block| this.exits(block).any(|to| !ir::ends_in_trap(this.func, to)));
        let traps = self.deciders(|this, block| {
            let mut insts = this.func.layout.block_insts(block);
            !this.always_runs(block)
                && (this.exits(block).next().is_some() || insts.any(|inst| this.is_check(inst)))
        });
        let mut is_counted = None;
        for inst in ir::insts_of(self.func, self.blocks) {
            let block = || ir::block_of(self.func, inst);
            let (decides_call, decides_exit) = match ir::opcode(self.func, inst) {
                Opcode::Trapz | Opcode::Trapnz => (false, true),
                Opcode::Brif | Opcode::BrTable => {
                    let mut exits_to = self.exits(block()).peekable();
                    let decides_exit = exits_to.peek().is_some() || exits.contains(&block());
                    let calls_on_exit = exits_to.any(|to| self.facts.leading_to_call.contains(to));
                    (calls_on_exit || calls.contains(&block()), decides_exit)
                }
                // The callee may be a harmless one until another thread swaps it.
                Opcode::CallIndirect | Opcode::TryCallIndirect => (true, false),
                // The callee may hold the test that ends the loop.
                Opcode::Call if self.is_check(inst) => {
                    let args = ir::arguments(self.func, inst);
                    let only_tests = self.func.dfg.inst_results(inst).is_empty()
                        && args.iter().all(|&arg| self.is_steady(arg));
                    if only_tests || !*is_counted.get_or_insert_with(|| self.is_counted()) {
                        for arg in args {
                            let parts = self.steady_parts(arg, Decides::Response);
                            self.watched.extend(parts);
                        }
                    }
                    continue;
                }
                _ => continue,
            };
            let condition = self
                .func
                .dfg
                .resolve_aliases(self.func.dfg.inst_args(inst)[0]);
            let decides = match (decides_call, decides_exit) {
                _ if self.latches.is_empty() => {
                    self.watched.push(condition);
                    continue;
                }
                (true, _) => Decides::Response,
                (_, true) => Decides::Exit,
                _ if traps.contains(&block()) => Decides::Check,
                _ => continue,
            };
            for part in self.steady_parts(condition, decides) {
                if decides == Decides::Response
                    || decides == Decides::Exit && self.is_only_compared_with_constant(part)
                    || !*is_counted.get_or_insert_with(|| self.is_counted())
                {
                    self.watched.push(part);
                }
            }
        }
    }

    /// Whether `inst` may trap or throw for the sake of its operands.
    fn is_check(&self, inst: Inst) -> bool {
        match self.cx.effect(inst) {
            effect @ Effect::Call(callee) => callee.may_poll() && effect.may_trap(),
            _ => matches!(ir::opcode(self.func, inst), Opcode::Trapz | Opcode::Trapnz),
        }
    }

    pub(super) fn exits(&self, block: Block) -> impl Iterator<Item = Block> {
        let succs = self.cx.graph().succs(block).iter().copied();
        succs.filter(|&succ| !self.contains(succ))
    }

    /// The blocks whose branches may decide whether a block that `is_target` accepts runs.
    fn deciders(&self, is_target: impl Fn(&Self, Block) -> bool) -> FxHashSet<Block> {
        let mut deciders = FxHashSet::default();
        let mut work: Vec<_> = self
            .blocks
            .iter()
            .copied()
            .filter(|&block| is_target(self, block))
            .collect();
        while let Some(block) = work.pop() {
            work.extend(self.above(block).filter(|&pred| deciders.insert(pred)));
        }
        deciders
    }

    /// The predecessors of `block`, unless every iteration runs it whatever they decide.
    fn above(&self, block: Block) -> impl Iterator<Item = Block> {
        let preds = (!self.always_runs(block)).then(|| self.cx.graph().preds(block));
        preds.into_iter().flatten().map(|edge| edge.from)
    }

    /// Marks all that the watched values depend on, through hot and cold paths alike.
    fn collect_sources(&mut self, polls: &mut Vec<Inst>) {
        let (mut seen, mut climbed) = (FxHashSet::default(), FxHashSet::default());
        while let Some(value) = self.watched.pop() {
            if !self.defines(value) || !seen.insert(value) {
                continue;
            }
            let inst = ir::defining_inst(self.func, value);
            polls.extend(inst.filter(|&inst| self.may_poll(inst) && !self.reads_own_store(inst)));
            let assignments = self.assignments(value, false);
            self.watched.extend(self.operands(value));
            self.watch_indexed_stores(value);
            self.watched.extend(assignments.iter().map(|pair| pair.1));

            // Which assignment comes last depends on the branches that lead to them.
            let mut work: Vec<_> = assignments.iter().map(|pair| pair.0).collect();
            if inst.is_some() {
                work = work.iter().flat_map(|&store| self.above(store)).collect();
            } else if assignments.windows(2).all(|two| two[0].1 == two[1].1) {
                continue;
            }
            while let Some(block) = work.pop() {
                if climbed.insert(block) {
                    work.extend(self.above(block));
                    self.watch_branch(block);
                }
            }
        }
    }

    fn watch_branch(&mut self, block: Block) {
        let branch = ir::terminator(self.func, block);
        if matches!(
            ir::opcode(self.func, branch),
            Opcode::Brif | Opcode::BrTable
        ) {
            let parts = self.steady_parts(ir::arguments(self.func, branch)[0], Decides::Response);
            self.watched.extend(parts);
        }
    }
}
