//! The options that all subcommands share.

use crate::output;
use anyhow::Result;
use clif_opt::testing::target::{TargetChoice, parse_triple};
use clif_opt::text::{self, SourceFile, Target, function_text, remark_text};
use clif_opt::{Options, Pass, Pipeline, Report};
use cranelift_codegen::isa::OwnedTargetIsa;
use std::time::Duration;
use target_lexicon::Triple;

/// What to optimise with, and for which machine.
#[derive(clap::Args)]
#[command(next_help_heading = "Optimiser options")]
pub struct Settings {
    /// The passes to run: `default`, `quick`, `exhaustive`, `none`, or a list such as `rotate,licm`
    #[arg(long, value_name = "LIST", default_value = "default")]
    passes: Pipeline,

    /// Optimise as a JIT's lower tier would: short for `--passes quick`
    #[arg(long, conflicts_with = "passes")]
    quick: bool,

    /// Switch these passes off
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    skip: Vec<String>,

    /// Run Cranelift's verifier and MemorySSA's after every pass
    #[arg(long)]
    verify: bool,

    /// The machine, such as `x86_64` or `aarch64` [default: the file's, or the host]
    #[arg(long, value_name = "TRIPLE", value_parser = parse_triple)]
    target: Option<Triple>,

    /// Set a Cranelift flag, such as `opt_level=none` or `has_avx2`
    #[arg(long, value_name = "FLAG[=VALUE]")]
    set: Vec<String>,

    /// Stop rewriting each function after N transforms
    #[arg(long, value_name = "N")]
    bisect_limit: Option<usize>,

    /// Optimise each file on up to N threads; 0 means one for each core
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,

    /// Promise that nothing reads memory after a trap
    #[arg(long)]
    traps_are_fatal: bool,

    /// Let loops add the terms of floating-point sums in any order
    #[arg(long)]
    reorder_float_sums: bool,
}

impl Settings {
    /// The optimiser's options.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        let passes = self.quick.then(Pipeline::quick);
        options.pipeline = self.without_skipped(passes.unwrap_or_else(|| self.passes.clone()))?;
        options.threads = match self.threads {
            0 => std::thread::available_parallelism()?.get(),
            threads => threads,
        };
        options.verify = self.verify;
        options.bisect_limit = self.bisect_limit;
        options.promises.traps_are_fatal = self.traps_are_fatal;
        options.promises.float_sums_may_reorder = self.reorder_float_sums;
        Ok(options)
    }

    /// `pipeline` without the passes that `--skip` names.
    pub fn without_skipped(&self, pipeline: Pipeline) -> Result<Pipeline> {
        let mut skipped = self.skip.iter().map(String::as_str);
        Ok(skipped.try_fold(pipeline, Pipeline::without)?)
    }

    /// What `--target` and `--set` ask for.
    pub fn target(&self) -> TargetChoice {
        TargetChoice {
            triple: self.target.clone(),
            flags: self.set.clone(),
        }
    }

    /// The back end to compile `file` with.
    pub fn isa(&self, file: &SourceFile) -> Result<OwnedTargetIsa, text::Error> {
        file.isa(&self.target().for_compiling(&file.header))
    }
}

/// [`Settings`], and what to show of the optimiser's work.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub settings: Settings,

    /// Print what each pass did and declined to do, as comments
    #[arg(long)]
    remarks: bool,

    /// Print the time that each pass took, to standard error
    #[arg(long)]
    time_passes: bool,

    /// Print the function after each pass that changes it, to standard error
    #[arg(long)]
    print_after_all: bool,
}

impl Common {
    /// Optimises `file` for `target`, and prints what was asked for to standard error.
    pub fn optimize(&self, file: &mut SourceFile, target: &Target) -> Result<()> {
        let remarks = self.optimize_keeping_remarks(file, target)?;
        for (function, remarks) in file.functions.iter().zip(remarks) {
            let name = &function.func.name;
            let lines = remarks.iter().map(|remark| format!("; {name}: {remark}\n"));
            output::note(&lines.collect::<String>());
        }
        Ok(())
    }

    /// Like [`Self::optimize`], but returns the remarks on each function instead of printing them.
    pub fn optimize_keeping_remarks(
        &self,
        file: &mut SourceFile,
        target: &Target,
    ) -> Result<Vec<Vec<String>>> {
        let mut options = self.settings.options()?;
        options.remarks = self.remarks;
        options.time_passes = self.time_passes;
        options.snapshots = self.print_after_all;
        let original = self.remarks.then(|| file.functions.clone());
        let reports = file.optimize(&*file.isa(target)?, &options)?;

        for (pass, func) in reports.iter().flat_map(|report| &report.snapshots) {
            output::note(&format!("; after {pass}\n{}\n", function_text(func)));
        }
        if self.time_passes {
            output::note(&time_table(&file.name, &reports));
        }
        let functions = original.iter().flatten().zip(&reports);
        let remarks = functions.map(|(function, report)| {
            let remarks = report.remarks.iter();
            remarks.map(|r| remark_text(&function.func, r)).collect()
        });
        Ok(remarks.collect())
    }
}

/// The time of each pass over all functions, in the order in which they first ran.
fn time_table(file: &str, reports: &[Report]) -> String {
    let mut rows: Vec<(&str, Duration)> = Vec::new();
    for &(pass, time) in reports.iter().flat_map(|report| &report.timings) {
        match rows.iter_mut().find(|(name, _)| *name == pass) {
            Some((_, sum)) => *sum += time,
            None => rows.push((pass, time)),
        }
    }
    rows.push(("total", rows.iter().map(|&(_, time)| time).sum()));
    let row = |(pass, time): (&str, Duration)| {
        format!("; {:10.3} ms  {pass}\n", time.as_secs_f64() * 1e3)
    };
    format!("; pass times for {file}\n") + &rows.into_iter().map(row).collect::<String>()
}

/// Parses a positive number of seconds.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let positive = duration.filter(|duration| !duration.is_zero());
    positive.ok_or("expected a positive number of seconds")
}

/// The passes, for `--help`.
pub fn pass_list() -> String {
    let width = Pass::ALL.iter().map(|pass| pass.name.len()).max();
    let width = width.unwrap_or_default();
    let row = |pass: &Pass| format!("\n  {:width$}  {}", pass.name, pass.summary);
    "Passes:".to_owned() + &Pass::ALL.iter().map(row).collect::<String>()
}
