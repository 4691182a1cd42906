//! What goes into an optimiser, and what comes out.

use super::{Pass, Pipeline};
use crate::promises::Promises;
use crate::remark::Remark;
use cranelift_codegen::ir::Function;
use std::fmt;
use std::time::Duration;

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
    /// Run Cranelift's verifier and MemorySSA's on the input and after every pass.
    pub verify: bool,
    /// Fill in [`Report::remarks`].
    pub remarks: bool,
    /// Fill in [`Report::timings`].
    pub time_passes: bool,
    /// Fill in [`Report::snapshots`].
    pub snapshots: bool,
    /// Stop rewriting a function after this many transforms.
    pub bisect_limit: Option<usize>,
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
    /// How often MemorySSA was built from nothing: at most once.
    pub memory_ssa_builds: usize,
    /// Each decision, in order.
    pub remarks: Vec<Remark>,
    /// Each pass that ran, with its duration.
    pub timings: Vec<(&'static str, Duration)>,
    /// The function after each pass that changed it.
    pub snapshots: Vec<(&'static str, Function)>,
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

impl std::error::Error for Error {}
