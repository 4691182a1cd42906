//! Where the code of an optimised function came from, and what each copy of a loop is for.

use crate::promises::Callee;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst};

/// The history of a function's blocks and instructions, including those that are gone again.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// The inlined calls, at every depth. [`Source::frame`] indexes them.
    pub frames: Vec<Frame>,
    /// What the guards of its loops test.
    pub guard_tests: Vec<GuardTest>,
    /// How many remarks had been made.
    pub remarks: usize,
    pub(crate) insts: SecondaryMap<Inst, Option<Source<Inst>>>,
    pub(crate) blocks: SecondaryMap<Block, (Option<Source<Block>>, Roles)>,
}

impl Lineage {
    /// What `inst` is, or is a copy of. One that a pass has made is its own source.
    pub fn inst(&self, inst: Inst) -> Source<Inst> {
        self.insts[inst].unwrap_or(Source::own(inst))
    }

    /// The same for `block`.
    pub fn block(&self, block: Block) -> Source<Block> {
        self.blocks[block].0.unwrap_or(Source::own(block))
    }

    /// What passes have made `block` for.
    pub fn roles(&self, block: Block) -> Roles {
        self.blocks[block].1
    }
}

/// A block or an instruction of a function as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source<T> {
    /// The inlined call whose callee it belongs to, unless it is the function's own.
    pub frame: Option<u32>,
    /// Its name there.
    pub entity: T,
}

impl<T> Source<T> {
    /// An entity of the function itself.
    pub fn own(entity: T) -> Self {
        Self {
            frame: None,
            entity,
        }
    }

    /// The same entity, once its function has been inlined as the frame `first`. That function's
    /// own frames follow it.
    pub(crate) fn inlined_at(self, first: u32) -> Self {
        let frame = Some(self.frame.map_or(first, |own| first + 1 + own));
        Self { frame, ..self }
    }
}

/// One inlined call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// The function that was called.
    pub callee: Callee,
    /// The call.
    pub call: Source<Inst>,
}

/// What a remark is about, by the names that it had when the remark was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The header of the loop.
    pub header: Option<Block>,
    /// The instruction.
    pub inst: Option<Inst>,
    /// The block that it was in.
    pub block: Option<Block>,
    /// The instruction that stood in the way.
    pub blocker: Option<Inst>,
}

/// What a pass has made some blocks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Tests that choose between a fast copy and its fallback.
    Guard,
    /// The copy that runs where those tests pass.
    Fast,
    /// The copy that runs where they fail, or on a rare path.
    Fallback,
    /// Iterations that run ahead of the loop.
    Peeled,
    /// The copy for one outcome of an invariant test.
    Unswitched,
    /// A loop that runs several iterations at once, in vector lanes.
    Vector,
    /// A loop that runs several iterations for each test of the bound.
    Unrolled,
    /// The loop that runs the iterations that one of those two leaves over.
    Remainder,
    /// A loop that repeats another in strips.
    Strips,
}

impl Role {
    const ALL: [(Self, &str); 9] = [
        (Self::Guard, "guard"),
        (Self::Fast, "fast"),
        (Self::Fallback, "fallback"),
        (Self::Peeled, "peeled"),
        (Self::Unswitched, "unswitched"),
        (Self::Vector, "vector"),
        (Self::Unrolled, "unrolled"),
        (Self::Remainder, "remainder"),
        (Self::Strips, "strips"),
    ];

    /// One word for it.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// A set of [`Role`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(u16);

impl Roles {
    /// Whether `role` is among them.
    pub fn contains(self, role: Role) -> bool {
        self.0 & 1 << role as u16 != 0
    }

    /// Each of them.
    pub fn iter(self) -> impl Iterator<Item = Role> {
        let all = Role::ALL.into_iter().map(|(role, _)| role);
        all.filter(move |&role| self.contains(role))
    }

    pub(crate) fn insert(&mut self, role: Role) {
        self.0 |= 1 << role as u16;
    }
}

/// One thing that a guard tests at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Requirement {
    /// The loop makes at least this many iterations.
    Iterations(u32),
    /// These two accesses touch different bytes.
    Apart(Inst, Inst),
    /// This check, or this branch out of the loop, passes on every iteration.
    Passes(Inst),
    /// This access stays within a page that has been touched.
    SamePage(Inst),
    /// The index under this access does not wrap.
    NoWrap(Inst),
}

/// A [`Requirement`] of the guard that a pass has put on a loop. Entities are as in a [`Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GuardTest {
    /// The name of the pass.
    pub pass: &'static str,
    /// The header of the loop.
    pub header: Block,
    /// What is tested.
    pub requirement: Requirement,
}
