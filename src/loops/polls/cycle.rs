//! Which conditions of one cycle matter, and the loads that feed them.

use super::Facts;
use super::steady::Status;
use crate::alias::region_id;
use crate::cfg::{Loop, Structure};
use crate::context::Context;
use crate::ir::{self, Access, Effect, Effects, Linear, Numbering};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// Enough stores to one address to find a recurrence, and a bound on the work per load.
const MAX_STORES_PER_ADDRESS: usize = 16;

/// An address of more parts than this is not trusted to be a store's.
const MAX_ADDRESS_PARTS: usize = 48;

const MAX_STORE_SIZE: i64 = 16;

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Loop(Loop),
    Tangle(&'a EntitySet<Block>),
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
                let address = self.numbering.address(self.func, &store);
                let stores = self.stored.entry(address).or_default();
                if stores.len() < MAX_STORES_PER_ADDRESS {
                    stores.push(inst);
                }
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

    fn may_poll(&self, inst: Inst) -> bool {
        let aliases = &self.cx.tables.aliases;
        match self.cx.effect(inst) {
            Effect::Load(load) => {
                !load.flags.readonly()
                    && !aliases.is_private(aliases.object(self.func, load.pointer))
                    && !self
                        .cx
                        .promises()
                        .unshared
                        .contains(region_id(self.func, &load))
            }
            effect @ Effect::Call(callee) => callee.inferred && effect.reads(),
            _ => false,
        }
    }

    /// The stores of the cycle that probably write bytes of `load`.
    pub(super) fn stores_near(&mut self, load: &Access) -> SmallVec<[Access; 2]> {
        if self.stored.is_empty() {
            return SmallVec::new();
        }
        let Linear { base, offset } = self.numbering.address(self.func, load);
        let [first, last] = [1 - MAX_STORE_SIZE, i64::from(load.size()) - 1].map(|by| Linear {
            base,
            offset: offset.saturating_add(by),
        });
        let stores = self
            .stored
            .range(first..=last)
            .flat_map(|(address, stores)| {
                let stores = stores
                    .iter()
                    .filter_map(|&store| Access::of(self.func, store));
                stores.filter(move |store| offset - address.offset < store.size().into())
            });
        stores.collect()
    }

    /// Whether `store` has the address of `load` by more than a guess: the cycle does not assign to
    /// the memory that either pointer came from.
    pub(super) fn surely_hits(&mut self, store: &Access, load: &Access) -> bool {
        if self.numbering.address(self.func, store) != self.numbering.address(self.func, load) {
            return false;
        }
        let mut work = SmallVec::<[Value; 8]>::from_slice(&[store.pointer, load.pointer]);
        for _ in 0..MAX_ADDRESS_PARTS {
            let Some(value) = work.pop().filter(|_| store.pointer != load.pointer) else {
                return true;
            };
            if let Some(source) = self.load_of(value)
                && !self.stores_near(&source).is_empty()
            {
                return false;
            }
            work.extend(
                self.operands(value)
                    .into_iter()
                    .filter(|&it| self.defines(it)),
            );
        }
        false
    }

    /// Whether every trip that runs the load `inst` has first stored its bytes, as it does to a
    /// local variable in memory. Such a load only passes on what a poll has read.
    fn reads_own_store(&mut self, inst: Inst) -> bool {
        let (Some(load), Scope::Loop(_)) = (self.cx.access(inst), self.scope) else {
            return false;
        };
        let (dominators, layout) = (&self.structure.dominators, &self.func.layout);
        self.stores_near(&load).iter().any(|store| {
            store.size() >= load.size()
                && dominators.dominates(store.inst, inst, layout)
                && self.surely_hits(store, &load)
        })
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
                            let parts = self.steady_parts(arg);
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
            if self.latches.is_empty() {
                self.watched.push(condition);
            } else if decides_call || decides_exit || traps.contains(&block()) {
                for part in self.steady_parts(condition) {
                    if decides_call
                        || decides_exit && self.is_only_compared_with_constant(part)
                        || !*is_counted.get_or_insert_with(|| self.is_counted())
                    {
                        self.watched.push(part);
                    }
                }
            }
        }
    }

    /// Whether `inst` may trap or throw for the sake of its operands.
    fn is_check(&self, inst: Inst) -> bool {
        match self.cx.effect(inst) {
            effect @ Effect::Call(callee) => callee.inferred && effect.may_trap(),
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

    /// The predecessors of `block`, unless every trip runs it whatever they decide.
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
            let parts = self.steady_parts(ir::arguments(self.func, branch)[0]);
            self.watched.extend(parts);
        }
    }
}
