//! Where the code of an optimised function came from, and what each copy of a loop is for.

use cranelift_codegen::ir::{Block, Inst};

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

impl Requirement {
    pub(crate) fn map(self, map: impl Fn(Inst) -> Inst) -> Self {
        match self {
            Self::Iterations(_) => self,
            Self::Apart(a, b) => Self::Apart(map(a), map(b)),
            Self::Passes(check) => Self::Passes(map(check)),
            Self::SamePage(access) => Self::SamePage(map(access)),
            Self::NoWrap(access) => Self::NoWrap(map(access)),
        }
    }
}

/// A [`Requirement`] of the guard that a pass has put on a loop. Entities are as in a remark.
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
