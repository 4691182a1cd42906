//! Building MemorySSA, and keeping it equal to a fresh build.
//!
//! Every edit comes down to three events: an access appears, an access disappears, or the edges
//! into a block change. The first two are handled within their block at once. What crosses blocks
//! is queued, so that a batch of edits is paid for once, and [`MemorySsa::settle`] finishes it:
//!
//! 1. Blocks that became reachable are scanned. Cloning needs nothing more, however much the clone
//!    was simplified before it was wired in, and a fresh build is the case where all blocks are new.
//! 2. New states flow forwards until a def or a phi stops them. Any join whose state is in doubt
//!    gets a phi, so no join changes twice.
//! 3. Each phi that is new or whose inputs changed is tested, and replaced if it is not needed.
//!    Only a replaced phi can make another one unnecessary, so the work ends there.
//!
//! Phis are only added in step 2 and only removed in step 3, so none is removed and made again.
//! Nothing here uses dominators or recursion.

use super::{MemorySsa, Role, State};
use crate::cfg::{Change, Graph, PhiGraph, PhiSolver};
use crate::ir::{self, Effect, Effects};
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Function, Inst};

/// Work that edits have left for [`MemorySsa::settle`].
#[derive(Default)]
pub(super) struct Pending {
    unscanned: Vec<Block>,
    /// Blocks whose predecessors may leave other states than before.
    doubtful: VecDeque<Block>,
    /// Blocks whose phi may not be needed.
    suspects: VecDeque<Block>,
    renaming: Vec<Block>,
    solver: PhiSolver<State>,
    updates: u32,
}

impl MemorySsa {
    /// Builds the form for the reachable blocks.
    pub(crate) fn build(&mut self, func: &Function, graph: &Graph, effects: &Effects) {
        self.builds += 1;
        self.insts.clear();
        self.insts.resize(func.dfg.num_insts());
        self.blocks.clear();
        self.blocks.resize(func.dfg.num_blocks());
        self.history.inserted_defs.clear();
        self.pending.doubtful.clear();
        self.pending.unscanned.clear();
        self.pending.unscanned.extend(graph.rpo());
        self.settle(func, graph, effects);
    }

    /// Takes note of what an edit did to the control-flow graph.
    pub(crate) fn block_changed(&mut self, change: Change) {
        match change {
            Change::Reached(block) => self.pending.unscanned.push(block),
            Change::Lost(block) => self.blocks[block].entry = None,
            Change::Rewired(block) => self.doubt(block),
        }
    }

    /// Takes note of `inst`, which has just been put into the layout.
    pub(crate) fn inst_inserted(
        &mut self,
        func: &Function,
        graph: &Graph,
        effects: &Effects,
        inst: Inst,
    ) {
        let (block, role) = (ir::block_of(func, inst), role_of(func, effects, inst));
        if role == Role::None || self.blocks[block].entry.is_none() {
            self.insts[inst].role = Role::None;
            return;
        }
        let mut earlier = core::iter::successors(func.layout.prev_inst(inst), |&inst| {
            func.layout.prev_inst(inst)
        });
        let previous = earlier.find(|&inst| self.insts[inst].role != Role::None);
        let (previous_def, next) = match previous.map(|inst| (inst, self.insts[inst])) {
            None => (None.into(), self.blocks[block].first),
            Some((def, node)) if node.role == Role::Def => (def.into(), node.next),
            Some((_, node)) => (node.previous_def, node.next),
        };
        let node = &mut self.insts[inst];
        (node.role, node.previous_def) = (role, previous_def);
        self.link(block, previous, Some(inst));
        self.link(block, Some(inst), next.expand());
        if role == Role::Def {
            self.history.inserted_defs.push(inst);
            self.insts[inst].inserted_at = self.history.inserted_defs.len() as u32;
            self.set_previous_def(graph, block, next.expand(), Some(inst));
        }
    }

    /// Takes note of `inst`, which is about to leave the layout.
    pub(crate) fn inst_removed(&mut self, func: &Function, graph: &Graph, inst: Inst) {
        let node = core::mem::take(&mut self.insts[inst]);
        let block = ir::block_of(func, inst);
        if node.role == Role::None || self.blocks[block].entry.is_none() {
            return;
        }
        self.link(block, node.previous.expand(), node.next.expand());
        if node.role == Role::Def {
            self.set_previous_def(graph, block, node.next.expand(), node.previous_def.expand());
        }
    }

    /// Takes note that the instructions from `first` on are about to leave their block.
    pub(crate) fn tail_removed(&mut self, func: &Function, graph: &Graph, first: Inst) {
        let block = ir::block_of(func, first);
        let mut tail = core::iter::successors(Some(first), |&inst| func.layout.next_inst(inst));
        let listed = tail.find(|&inst| self.insts[inst].role != Role::None);
        let Some(listed) = listed.filter(|_| self.blocks[block].entry.is_some()) else {
            return;
        };
        let node = self.insts[listed];
        self.link(block, node.previous.expand(), None);
        if self.blocks[block].last_def != node.previous_def {
            self.blocks[block].last_def = node.previous_def;
            self.doubt_succs(graph, block);
        }
    }

    /// Makes two instructions neighbours in the access list of `block`. `None` is an end of it.
    fn link(&mut self, block: Block, previous: Option<Inst>, next: Option<Inst>) {
        match previous {
            Some(previous) => self.insts[previous].next = next.into(),
            None => self.blocks[block].first = next.into(),
        }
        match next {
            Some(next) => self.insts[next].previous = previous.into(),
            None => self.blocks[block].last = previous.into(),
        }
    }

    /// Makes `def` the previous def of the list from `next` on, up to the next def.
    fn set_previous_def(
        &mut self,
        graph: &Graph,
        block: Block,
        mut next: Option<Inst>,
        def: Option<Inst>,
    ) {
        while let Some(inst) = next {
            let node = &mut self.insts[inst];
            node.previous_def = def.into();
            if node.role == Role::Def {
                return;
            }
            next = node.next.expand();
        }
        self.blocks[block].last_def = def.into();
        self.doubt_succs(graph, block);
    }

    fn doubt(&mut self, block: Block) {
        if !core::mem::replace(&mut self.blocks[block].queued, true) {
            self.pending.doubtful.push_back(block);
        }
    }

    fn doubt_succs(&mut self, graph: &Graph, block: Block) {
        for &succ in graph.succs(block) {
            self.doubt(succ);
        }
    }

    /// Finishes all queued work.
    #[inline]
    pub(crate) fn settle(&mut self, func: &Function, graph: &Graph, effects: &Effects) {
        if !self.pending.unscanned.is_empty() || !self.pending.doubtful.is_empty() {
            self.pending.updates += 1;
            self.scan_new_blocks(func, graph, effects);
            self.propagate(graph);
            self.remove_unneeded_phis(graph);
        }
    }

    fn scan_new_blocks(&mut self, func: &Function, graph: &Graph, effects: &Effects) {
        let mut unscanned = core::mem::take(&mut self.pending.unscanned);
        for block in unscanned.drain(..) {
            if !graph.is_reachable(block) || self.blocks[block].entry.is_some() {
                continue;
            }
            let (mut last, mut last_def) = (None, None);
            for inst in func.layout.block_insts(block) {
                let (role, node) = (role_of(func, effects, inst), &mut self.insts[inst]);
                (node.role, node.previous_def) = (role, last_def.into());
                if role != Role::None {
                    self.link(block, last.replace(inst), Some(inst));
                }
                if role == Role::Def {
                    last_def = Some(inst);
                }
            }
            self.link(block, last, None);
            let entry = match graph.sole_pred(block) {
                _ if func.layout.entry_block() == Some(block) => State::LiveOnEntry,
                Some(edge) if self.blocks[edge.from].entry.is_some() => {
                    self.state_on_exit(edge.from)
                }
                _ => {
                    self.pending.suspects.push_back(block);
                    State::Phi(block)
                }
            };
            let node = &mut self.blocks[block];
            (node.entry, node.last_def) = (Some(entry), last_def.into());
        }
        self.pending.unscanned = unscanned;
    }

    fn propagate(&mut self, graph: &Graph) {
        while let Some(block) = self.pending.doubtful.pop_front() {
            self.blocks[block].queued = false;
            let Some(old) = self.blocks[block].entry else {
                continue;
            };
            if old == State::Phi(block) {
                self.pending.suspects.push_back(block);
            } else if self.incoming(graph, block).any(|(_, state)| state != old) {
                let new = match graph.sole_pred(block) {
                    // A stale state can come round a cycle and name this very block.
                    Some(edge) if self.state_on_exit(edge.from) != State::Phi(block) => {
                        self.state_on_exit(edge.from)
                    }
                    _ => {
                        self.pending.suspects.push_back(block);
                        self.history.phi_changes += 1;
                        State::Phi(block)
                    }
                };
                self.blocks[block].entry = Some(new);
                if self.blocks[block].last_def.is_none() {
                    self.doubt_succs(graph, block);
                }
            }
        }
    }

    fn remove_unneeded_phis(&mut self, graph: &Graph) {
        let mut solver = core::mem::take(&mut self.pending.solver);
        while let Some(block) = self.pending.suspects.pop_front() {
            let phis = Phis { ssa: self, graph };
            if !self.has_phi(block) || phis.is_source(State::Phi(block)) {
                continue;
            }
            match solver.redundancy(&phis, State::Phi(block)) {
                None => self.blocks[block].needed_in = self.pending.updates,
                Some((state, redundant)) => self.replace_phis(graph, redundant, state),
            }
        }
        self.pending.solver = solver;
    }

    fn replace_phis(&mut self, graph: &Graph, phis: &[State], with: State) {
        self.history.phi_changes += 1;
        for &phi in phis {
            if let State::Phi(block) = phi {
                self.blocks[block].entry = Some(with);
                self.pending.renaming.push(block);
            }
        }
        while let Some(block) = self.pending.renaming.pop() {
            if self.blocks[block].last_def.is_some() {
                continue;
            }
            for &succ in graph.succs(block) {
                if self.has_phi(succ) {
                    self.pending.suspects.push_back(succ);
                } else if self.blocks[succ].entry.replace(with) != Some(with) {
                    self.pending.renaming.push(succ);
                }
            }
        }
    }
}

pub(super) fn role_of(func: &Function, effects: &Effects, inst: Inst) -> Role {
    if Effects::is_pure(func, inst) {
        return Role::None;
    }
    match effects.of(func, inst) {
        effect if effect.writes() => Role::Def,
        effect if effect.reads() => Role::Use,
        Effect::Branch => Role::None,
        _ => Role::Other,
    }
}

struct Phis<'a> {
    ssa: &'a MemorySsa,
    graph: &'a Graph,
}

impl PhiGraph for Phis<'_> {
    type Node = State;

    fn is_source(&self, state: State) -> bool {
        match state {
            State::Phi(block) => self.ssa.blocks[block].needed_in == self.ssa.pending.updates,
            State::LiveOnEntry | State::Def(_) => true,
        }
    }

    fn inputs(&self, phi: State) -> impl Iterator<Item = State> {
        let State::Phi(block) = phi else {
            unreachable!("only phis have inputs")
        };
        self.ssa.incoming(self.graph, block).map(|(_, state)| state)
    }
}
