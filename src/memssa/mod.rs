//! MemorySSA: all of memory as one variable in SSA form.
//!
//! An instruction that may write memory is a *def*, and makes a new [`State`] from the one before
//! it. An instruction that only reads is a *use* of one state. Where different states meet, a
//! *phi* merges them.
//!
//! ```text
//! block0(v0: i64):
//!     store v1, v0            ; def(inst1) = Def(live-on-entry)
//!     jump block1
//! block1:                     ; phi(block1) = Phi(def(inst1), def(inst4))
//!     v2 = load.i32 v0+8      ; Use(phi(block1))
//!     store v2, v0            ; def(inst4) = Def(phi(block1))
//!     brif v2, block1, block2
//! ```
//!
//! The graph says only which state an access sees. Which def really *clobbers* its bytes is a
//! question for the [`Walker`].
//!
//! # Representation
//!
//! A state is named by its instruction or block, so there are no identities to allocate, reuse or
//! renumber. Two tables hold the graph: the state on entry to each block, and for each access the
//! def before it in its block. A phi's inputs are the states at the ends of its predecessors, read
//! off the control-flow graph, so a phi cannot be half filled or disagree with the edges.
//!
//! Each block also has an *access list*, which links its uses and defs in order, so that a client
//! never steps over pure instructions. What may trap or leave the function is on the list as well,
//! since it observes memory without reading it.
//!
//! The form is minimal, with phis at exactly the iterated dominance frontier of the defs, and
//! covers the reachable blocks. After every edit it equals a fresh build; `update.rs` explains how.

mod display;
mod observers;
mod update;
mod verify;
mod walker;

pub use display::annotate;
pub(crate) use observers::{Observers, Written};
pub use verify::verify;
pub use walker::{Query, Walker};

use crate::cfg::{Edge, Graph, Structure};
use crate::collections::FxHashSet;
use crate::ir;
use alloc::vec::Vec;
use core::fmt;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{Block, Function, Inst};

/// A version of all memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    /// Memory as the caller left it.
    LiveOnEntry,
    /// Memory after this instruction.
    Def(Inst),
    /// Memory on entry to this block, whose predecessors leave different states.
    Phi(Block),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LiveOnEntry => write!(f, "live-on-entry"),
            Self::Def(inst) => write!(f, "def({inst})"),
            Self::Phi(block) => write!(f, "phi({block})"),
        }
    }
}

/// A node of the graph that takes a state as input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MemoryAccess {
    /// An instruction that may read memory but not write it.
    Use(Inst),
    /// An instruction that may write memory.
    Def(Inst),
    /// The phi of a block.
    Phi(Block),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Role {
    /// Pure, or a branch. It is on no list.
    #[default]
    None,
    /// It has an effect, but neither reads nor writes memory.
    Other,
    Use,
    Def,
}

#[derive(Clone, Copy, Default)]
struct InstNode {
    role: Role,
    previous_def: PackedOption<Inst>,
    /// Its neighbours in the access list of its block.
    previous: PackedOption<Inst>,
    next: PackedOption<Inst>,
    /// How many defs had been inserted by edits once this one was.
    inserted_at: u32,
}

#[derive(Clone, Copy, Default)]
struct BlockNode {
    /// `None` for an unreachable block.
    entry: Option<State>,
    last_def: PackedOption<Inst>,
    /// The ends of its access list.
    first: PackedOption<Inst>,
    last: PackedOption<Inst>,
    queued: bool,
    /// The last update in which this block's phi was shown to be needed.
    needed_in: u32,
}

/// The MemorySSA form of one function. [`Context`](crate::Context) builds and updates it.
#[derive(Default)]
pub struct MemorySsa {
    insts: SecondaryMap<Inst, InstNode>,
    blocks: SecondaryMap<Block, BlockNode>,
    pending: update::Pending,
    history: History,
    /// How often it has been built from nothing, since this was last taken.
    pub(crate) builds: usize,
}

/// Enough about past edits for the walker to tell which cached answers still hold.
#[derive(Default)]
struct History {
    inserted_defs: Vec<Inst>,
    phi_changes: u32,
}

impl MemorySsa {
    /// The node for `inst`, if it is reachable and touches memory.
    pub fn access(&self, func: &Function, inst: Inst) -> Option<MemoryAccess> {
        self.blocks[func.layout.inst_block(inst)?].entry?;
        self.node(inst)
    }

    #[inline]
    fn node(&self, inst: Inst) -> Option<MemoryAccess> {
        match self.insts[inst].role {
            Role::None | Role::Other => None,
            Role::Use => Some(MemoryAccess::Use(inst)),
            Role::Def => Some(MemoryAccess::Def(inst)),
        }
    }

    /// The uses and defs of the reachable block `block`, in order.
    pub fn accesses(&self, block: Block) -> impl Iterator<Item = MemoryAccess> {
        self.effects(block).filter_map(|inst| self.node(inst))
    }

    /// The access list of the reachable block `block`: its uses and defs, with its checks, its
    /// other calls and its exit. Only pure instructions and branches are left out.
    pub fn effects(&self, block: Block) -> impl Iterator<Item = Inst> {
        core::iter::successors(self.first_effect(block), |&inst| self.next_effect(inst))
    }

    /// The start of the access list of `block`.
    #[inline]
    pub(crate) fn first_effect(&self, block: Block) -> Option<Inst> {
        debug_assert!(self.blocks[block].entry.is_some());
        self.blocks[block].first.expand()
    }

    /// What follows `inst` on its access list.
    #[inline]
    pub(crate) fn next_effect(&self, inst: Inst) -> Option<Inst> {
        self.insts[inst].next.expand()
    }

    /// The state that the use or def `inst` sees.
    #[inline]
    pub fn state_before(&self, func: &Function, inst: Inst) -> State {
        debug_assert!(self.access(func, inst).is_some());
        match self.insts[inst].previous_def.expand() {
            Some(def) => State::Def(def),
            None => self.state_on_entry(ir::block_of(func, inst)),
        }
    }

    /// The state that the use or def `inst` leaves.
    pub fn state_after(&self, func: &Function, inst: Inst) -> State {
        match self.insts[inst].role {
            Role::Def => State::Def(inst),
            _ => self.state_before(func, inst),
        }
    }

    /// The state at the start of the reachable block `block`.
    #[inline]
    pub fn state_on_entry(&self, block: Block) -> State {
        self.blocks[block].entry.expect("the block is reachable")
    }

    /// The state after the terminator of the reachable block `block`.
    #[inline]
    pub fn state_on_exit(&self, block: Block) -> State {
        match self.blocks[block].last_def.expand() {
            Some(def) => State::Def(def),
            None => self.state_on_entry(block),
        }
    }

    /// Whether `block` starts with a phi.
    #[inline]
    pub fn has_phi(&self, block: Block) -> bool {
        self.blocks[block].entry == Some(State::Phi(block))
    }

    /// The state that each edge brings to `block`.
    pub fn incoming(&self, graph: &Graph, block: Block) -> impl Iterator<Item = (Edge, State)> {
        (graph.preds(block)).map(|edge| (edge, self.state_on_exit(edge.from)))
    }

    /// The block in which `state` comes into being.
    pub fn block_of(func: &Function, state: State) -> Block {
        match state {
            State::LiveOnEntry => func.layout.entry_block().expect("the function has a body"),
            State::Def(inst) => ir::block_of(func, inst),
            State::Phi(block) => block,
        }
    }

    /// Whether every path to `b` passes `a`. A state dominates itself.
    pub fn dominates(func: &Function, structure: &Structure, a: State, b: State) -> bool {
        let (first, second) = (Self::block_of(func, a), Self::block_of(func, b));
        match (a, b) {
            _ if first != second => structure.dominates(first, second),
            (State::Def(a), State::Def(b)) => func.layout.pp_cmp(a, b).is_le(),
            (State::Def(_), _) => false,
            _ => true,
        }
    }

    /// Everything that takes `state` as its input. The cost follows the code that the state spans.
    pub fn users(&self, func: &Function, graph: &Graph, state: State) -> Vec<MemoryAccess> {
        let mut users = Vec::new();
        let mut seen = FxHashSet::default();
        let home = Self::block_of(func, state);
        let mut runs = vec![match state {
            State::Def(def) => (home, self.next_effect(def)),
            _ => (home, self.first_effect(home)),
        }];
        'runs: while let Some((block, first)) = runs.pop() {
            for inst in core::iter::successors(first, |&inst| self.next_effect(inst)) {
                users.extend(self.node(inst));
                if self.insts[inst].role == Role::Def {
                    continue 'runs;
                }
            }
            for &succ in graph.succs(block).iter().filter(|&&succ| seen.insert(succ)) {
                if self.has_phi(succ) {
                    users.push(MemoryAccess::Phi(succ));
                } else {
                    runs.push((succ, self.first_effect(succ)));
                }
            }
        }
        users
    }
}
