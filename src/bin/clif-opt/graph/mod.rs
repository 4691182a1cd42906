//! A function's control flow, loops and MemorySSA, gathered for drawing.

pub mod dot;
mod gather;
mod layout;
pub mod svg;

use clif_opt::memssa::State;
use cranelift_codegen::ir::{Block, Inst};

/// Everything that a drawing shows.
pub struct Graph {
    /// The function's name.
    pub name: String,
    /// The reachable blocks, each after its dominators. Those of a loop are together, its header first.
    pub nodes: Vec<Node>,
    /// The loops, each after the loop around it.
    pub loops: Vec<Loop>,
}

pub struct Node {
    pub block: Block,
    pub successors: Vec<Block>,
    /// The position in [`Graph::loops`] of the smallest loop around it.
    pub innermost: Option<usize>,
    /// Its phi, or live-on-entry, and then its accesses.
    pub rows: Vec<Row>,
}

pub struct Loop {
    pub header: Block,
    pub parent: Option<usize>,
    /// One for an outermost loop.
    pub depth: u32,
    /// Its blocks, as positions in [`Graph::nodes`].
    pub nodes: std::ops::Range<usize>,
}

/// One node of MemorySSA.
pub struct Row {
    pub key: Key,
    pub text: String,
    pub is_use: bool,
    /// The states that it takes.
    pub inputs: Vec<Key>,
    /// The nearest state that may have changed the bytes that it accesses.
    pub clobber: Option<Key>,
}

/// Names a [`Row`]. It displays as an identifier.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Entry,
    Phi(Block),
    Access(Inst),
}

impl From<State> for Key {
    fn from(state: State) -> Self {
        match state {
            State::LiveOnEntry => Self::Entry,
            State::Phi(block) => Self::Phi(block),
            State::Def(inst) => Self::Access(inst),
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Entry => f.write_str("entry"),
            Self::Phi(block) => block.fmt(f),
            Self::Access(inst) => inst.fmt(f),
        }
    }
}

impl Graph {
    /// The loops around `node`, from the inside out.
    pub fn loops_around(&self, node: &Node) -> impl Iterator<Item = usize> {
        std::iter::successors(node.innermost, |&inner| self.loops[inner].parent)
    }

    /// Whether the edge from `node` to `target` starts another iteration of a loop.
    pub fn is_back_edge(&self, node: &Node, target: Block) -> bool {
        let mut loops = self.loops_around(node);
        loops.any(|index| self.loops[index].header == target)
    }

    /// The name of `node`, with a mark if it heads a loop.
    pub fn title(&self, node: &Node) -> String {
        match node.innermost.map(|index| &self.loops[index]) {
            Some(lp) if lp.header == node.block => {
                format!("{} (loop, depth {})", lp.header, lp.depth)
            }
            _ => node.block.to_string(),
        }
    }

    /// How many loops are around `node`.
    pub fn depth(&self, node: &Node) -> u32 {
        node.innermost.map_or(0, |index| self.loops[index].depth)
    }
}
