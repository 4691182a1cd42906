//! What goes into an optimiser, and what comes out.

use super::{Pass, Pipeline};
use crate::lineage::Lineage;
use crate::promises::{Callee, Promises};
use crate::remark::{Reason, Remark};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;
use cranelift_codegen::ir::{Function, Inst, SourceLoc};

/// How an [`Optimizer`](super::Optimizer) works. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The passes to run.
    pub pipeline: Pipeline,
    /// What holds for every function given to [`Optimizer::run`](super::Optimizer::run).
    pub promises: Promises,
    /// How much copying loops may add to a function.
    pub growth: Growth,
    /// How many threads a batch may use. Zero means one, the caller's. The output is the same.
    /// Without the `std` feature there is only that one.
    pub threads: usize,
    /// Run Cranelift's verifier and MemorySSA's on the input and after every pass.
    pub verify: bool,
    /// Fill in [`Report::remarks`].
    pub remarks: bool,
    /// Fill in [`Report::timings`]. Without the `std` feature they are all zero.
    pub time_passes: bool,
    /// Fill in [`Report::snapshots`].
    pub snapshots: bool,
    /// Stop rewriting a function after this many transforms.
    pub bisect_limit: Option<usize>,
    /// For tests: the most iterations for which a shared access may be skipped, in place of 2^20.
    #[doc(hidden)]
    pub staleness_limit: Option<u32>,
}

/// How much larger than the input peeling, versioning, unswitching and the like may make a function.
/// A branch argument or an entry of a table counts as an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// This many instructions may be added,
    pub instructions: usize,
    /// and this percentage of the function's size on top.
    pub percent: usize,
}

impl Default for Growth {
    fn default() -> Self {
        Self {
            instructions: 1000,
            percent: 10,
        }
    }
}

/// What happened to the last function.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many transforms were applied; the unit of [`Options::bisect_limit`].
    pub transforms: usize,
    /// How often MemorySSA was built from nothing: at most once, unless the function is part of a
    /// batch.
    pub memory_ssa_builds: usize,
    /// The calls that were replaced by their callees' code, which keeps its source locations. What
    /// a callee had inlined in turn is in its own report.
    pub inlined: Vec<InlinedCall>,
    /// Whether the function is [local](crate::Definition::is_local) and nothing refers to it any
    /// more. Its body is then a trap, and need not be compiled.
    pub is_unused: bool,
    /// Each decision, in order.
    pub remarks: Vec<Remark>,
    /// Why no pass ran on the function, if that was decided for it as a whole.
    pub left_alone: Option<Reason>,
    /// Where the code came from. It is recorded along with remarks.
    pub lineage: Lineage,
    /// The same for each of [`Self::snapshots`].
    pub snapshot_lineages: Vec<Lineage>,
    /// Each pass that ran, with the time that it took in all.
    pub timings: Vec<(&'static str, Duration)>,
    /// The function after each pass that changed it.
    pub snapshots: Vec<(&'static str, Function)>,
}

/// A call that is no longer made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InlinedCall {
    /// The function that was called.
    pub callee: Callee,
    /// The call in the function as it was given, or the one whose callee brought it in.
    pub call: Inst,
    /// The source location of the call.
    pub srcloc: SourceLoc,
}

/// Why optimising failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// No pass has this name.
    UnknownPass(String),
    /// With [`Options::verify`]: Cranelift's verifier rejected the input, for these reasons.
    InvalidInput(String),
    /// With [`Options::verify`]: a pass left the function or MemorySSA invalid. This is a bug.
    Broken {
        /// The name of the pass.
        pass: &'static str,
        /// What the verifier found.
        message: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownPass(name) => {
                let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name).collect();
                write!(
                    f,
                    "unknown pass `{name}`; the passes are {}",
                    names.join(", ")
                )
            }
            Self::InvalidInput(message) => write!(f, "invalid input: {message}"),
            Self::Broken { pass, message } => write!(f, "invalid after pass `{pass}`: {message}"),
        }
    }
}

impl core::error::Error for Error {}
