//! What a pass did or declined to do, and why.

use crate::lineage::Site;
use core::fmt;
use cranelift_codegen::ir::{Block, Inst};

/// Declares a fieldless enum with a stable name and a phrase for each variant.
macro_rules! described {
    ($(#[$meta:meta])* $enum:ident { $($variant:ident = $name:literal: $phrase:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $(#[doc = $phrase] $variant,)*
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// A stable identifier, for tools and filetests.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// A phrase for people.
            pub fn phrase(self) -> &'static str {
                match self { $(Self::$variant => $phrase,)* }
            }
        }
    };
}

described! {
    /// A kind of rewrite.
    Transform {
        Inline = "inline": "replace a call with the body of its callee",
        InlineEarlyReturn = "inline-early-return": "inline the short ways through a callee, and call it for the rest",
        PropagateConstant = "propagate-constant": "use the constant that all calls pass, or that a callee always returns",
        FoldLoad = "fold-load": "replace a load of read-only data with what is there",
        Devirtualize = "devirtualize": "call a known target directly",
        PromoteSlot = "promote-slot": "keep a stack slot in registers",
        ForwardLoad = "forward-load": "replace a load with a value that is already at hand",
        MergeLoad = "merge-load": "replace a load with a value from each path to it",
        CarryLoad = "carry-load": "replace a load with a value from the previous iteration",
        ExpandCall = "expand-call": "replace a short copy, fill or comparison with loads and stores",
        RemoveCopy = "remove-copy": "use one place for both sides of a copy into a stack slot",
        RemoveStore = "remove-store": "remove a store that nothing observes",
        Simplify = "simplify": "fold constants, and compute each value once",
        RemoveCheck = "remove-check": "remove a test whose outcome is known",
        ThreadJump = "thread-jump": "bypass a branch whose outcome is known on one path",
        WidenChecks = "widen-checks": "replace many checks by one test of their widest range, with a fallback",
        IfConvert = "if-convert": "compute a value instead of branching for it",
        MarkCold = "mark-cold": "mark a block as rarely run",
        CopyDispatch = "copy-dispatch": "copy an interpreter's dispatch into its arms",
        RotateLoop = "rotate-loop": "move the exit test to the bottom of the loop",
        StripMine = "strip-mine": "run the loop in strips, between which shared memory is read and written again",
        FuseStrips = "fuse-strips": "end each strip by the loop's own test",
        PeelLoop = "peel-loop": "run the first iteration ahead of the loop",
        SideExit = "side-exit": "move a rare path out of the loop",
        HoistLoad = "hoist-load": "hoist a load",
        HoistStore = "hoist-store": "hoist a store",
        HoistCheck = "hoist-check": "hoist an operation that may trap",
        HoistCall = "hoist-call": "hoist a call",
        PromoteFull = "promote-full": "keep a location in a register, and store it on leaving",
        PromoteFlagged = "promote-flagged": "keep a location in a register, and store it on leaving if it was written",
        PromoteWriteThrough = "promote-write-through": "keep a location in a register, and keep its stores",
        VersionLoop = "version-loop": "add a faster copy of the loop behind a run-time test",
        UnswitchTrivial = "unswitch-trivial": "take an invariant exit ahead of the loop",
        UnswitchFull = "unswitch-full": "copy the loop for each outcome of an invariant test",
        UnrollFully = "unroll-fully": "replace a short inner loop by copies of its body",
        DeleteLoop = "delete-loop": "skip a loop that does nothing but count",
        MergeCounters = "merge-counters": "derive a counter from another that moves in step",
        WidenCounter = "widen-counter": "count in 64 bits, so that no iteration has to extend the counter",
        UnrollLoop = "unroll-loop": "run several iterations for each test of the bound",
        VectorizeLoop = "vectorize-loop": "run several iterations at once, in the lanes of vectors",
        VectorizeNest = "vectorize-nest": "run several iterations of an outer loop at once, in the lanes of vectors",
        VectorizeStores = "vectorize-stores": "compute adjacent stores in the lanes of a vector",
        Anchor = "anchor": "compute values next to their loads, so that fewer are live at once",
        Pin = "pin": "keep Cranelift from computing a bound or a constant again in each iteration",
        SplitRange = "split-range": "copy the floats that enter and leave a loop, so that calls outside it do not spill them inside",
        Peephole = "peephole": "rewrite an instruction into a cheaper form",
        RunPass = "run-pass": "run this pass on the function",
        Demote = "demote": "read a value from memory instead of spilling it",
    }
}

described! {
    /// Why a rewrite was declined.
    Reason {
        Varies = "varies": "its address or an operand changes from one iteration to the next",
        Clobbered = "clobbered": "a write in the loop may change these bytes",
        Read = "read": "something else in the loop may read these bytes",
        Observed = "observed": "a trap in the loop would see the store missing or early",
        Unsafe = "unsafe": "it may fault or trap ahead of the loop, where it might not have run",
        Poll = "poll": "another thread may be using it to stop the loop",
        Polling = "polling": "the loop polls or never ends, so other threads must see its stores",
        Stale = "stale": "another thread may be waiting on these bytes, and the loop is not worth running in strips",
        Cold = "cold": "it runs only on a cold path",
        Pressure = "pressure": "the loop has no register to spare",
        Shape = "shape": "it accesses the bytes in a way that a register cannot stand in for",
        Escapes = "escapes": "the slot's address is visible elsewhere",
        Indexed = "indexed": "the slot is accessed at a variable offset, or its address is used as a value",
        Unbounded = "unbounded": "the addresses that a store writes cannot be bounded ahead of the loop",
        Scalar = "scalar": "the target's vectors cannot do it",
        Irregular = "irregular": "its address does not move by a small constant in each iteration",
        Carried = "carried": "it needs the previous iteration's result, and is no reduction",
        Dependence = "dependence": "it writes bytes that a nearby iteration accesses",
        Conditional = "conditional": "only some iterations make this access, so its page may never be touched",
        Short = "short": "the loop has too few iterations",
        Unprofitable = "unprofitable": "it would cost more than it saves",
        Skipped = "skipped": "the loop makes calls or shows no plain sign of work, so no time was spent on it",
        ReturnsTwice = "returns-twice": "a callee may return twice, so the function is left as it is",
        Budget = "budget": "the function has used up its budget",
        NeverInline = "never-inline": "the callee is marked as never to be inlined",
        OwnFrame = "own-frame": "the callee, or the call, depends on having a frame of its own",
        Signature = "signature": "the call's signature differs from the callee's",
        Promises = "promises": "the two functions are under different promises",
        Stack = "stack": "the caller may be recursive, and its frame would grow too much",
        NoSpeculation = "no-speculation": "the `enable_licm` setting is off",
    }
}

/// One decision of one pass. Entities are those of the function as it was given, so a remark
/// about a copy names the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The name of the pass that decided.
    pub pass: &'static str,
    /// The rewrite that it considered.
    pub transform: Transform,
    /// The header of the loop concerned, if any.
    pub header: Option<Block>,
    /// The instruction concerned, if any.
    pub inst: Option<Inst>,
    /// Whether it is about a copy of that code, such as a fallback loop.
    pub is_copy: bool,
    /// Why the rewrite was not made, or `None` if it was.
    pub declined: Option<Refusal>,
    /// The very copy that it is about, which [`Report::lineage`](crate::Report::lineage) traces.
    pub site: Site,
}

/// What stood in the way of a rewrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The rule that forbade it.
    pub reason: Reason,
    /// The instruction that made the rule apply, if one did.
    pub blocker: Option<Inst>,
}

impl Reason {
    /// This reason, caused by `blocker`.
    pub fn because_of(self, blocker: Inst) -> Refusal {
        Refusal {
            reason: self,
            blocker: Some(blocker),
        }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            blocker: None,
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.declined.map_or("applied", |_| "declined");
        write!(f, "{}: {verb} {}", self.pass, self.transform.name())?;
        if let Some(inst) = self.inst {
            write!(f, " at {inst}")?;
        }
        if let Some(header) = self.header {
            write!(f, " in {header}")?;
        }
        if let Some(Refusal { reason, blocker }) = self.declined {
            write!(f, ": {}", reason.name())?;
            if let Some(blocker) = blocker {
                write!(f, " ({blocker})")?;
            }
        }
        Ok(())
    }
}
