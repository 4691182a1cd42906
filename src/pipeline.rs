//! The pass table, and the driver that verifies, times, dumps and bisects.

use crate::{CallEffects, Callee, Promises, Remark};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use rustc_hash::FxHashMap;
use std::time::Duration;
use std::{fmt, str::FromStr};

/// One entry of the pass table.
#[derive(Debug)]
pub struct Pass {
    /// The name that `--passes` takes.
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
}

impl Pass {
    /// Every pass.
    pub const ALL: &[Pass] = &[];
}

/// The passes to run, in order. Parses from `default`, `none` or a list such as `rotate,licm`.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    listed: Option<Vec<&'static Pass>>,
}

impl Pipeline {
    /// This pipeline with the named pass switched off.
    pub fn without(mut self, name: &str) -> Result<Self, Error> {
        let pass = find(name)?;
        if let Some(listed) = &mut self.listed {
            listed.retain(|other| other.name != pass.name);
        }
        Ok(self)
    }
}

fn find(name: &str) -> Result<&'static Pass, Error> {
    let pass = Pass::ALL.iter().find(|pass| pass.name == name);
    pass.ok_or_else(|| Error::UnknownPass(name.to_owned()))
}

impl FromStr for Pipeline {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        let listed = match list {
            "default" => None,
            "none" => Some(Vec::new()),
            _ => Some(list.split(',').map(find).collect::<Result<_, _>>()?),
        };
        Ok(Self { listed })
    }
}

/// How an [`Optimizer`] works. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The passes to run.
    pub pipeline: Pipeline,
    /// What holds for every function given to [`Optimizer::run`].
    pub promises: Promises,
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

/// What happened to the last function.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many transforms were applied; the unit of [`Options::bisect_limit`].
    pub transforms: usize,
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
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::UnknownPass(name) = self;
        write!(f, "unknown pass `{name}`")
    }
}

impl std::error::Error for Error {}

/// Optimises functions one after another, reusing its allocations.
pub struct Optimizer {
    options: Options,
    callees: FxHashMap<Callee, CallEffects>,
    report: Report,
}

impl Optimizer {
    /// An optimiser that knows no callee.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            callees: FxHashMap::default(),
            report: Report::default(),
        }
    }

    /// The options for later runs, for instance to promise something about one function.
    pub fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    /// Promises what calls to `callee` may do, for all later runs.
    pub fn declare(&mut self, callee: Callee, effects: CallEffects) {
        self.callees.insert(callee, effects);
    }

    /// Optimises `func` for `isa`.
    pub fn run(&mut self, _func: &mut Function, _isa: &dyn TargetIsa) -> Result<&Report, Error> {
        Ok(&self.report)
    }

    /// The function as CLIF, with MemorySSA in comments.
    pub fn annotate(&mut self, func: &Function, _isa: &dyn TargetIsa) -> String {
        func.to_string()
    }
}
