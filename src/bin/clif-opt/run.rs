//! `clif-opt run`.

use crate::common::{Common, parse_seconds};
use crate::output::{self, counted};
use anyhow::{Result, ensure};
use clif_opt::testing::run_lines::{self, RunResults};
use clif_opt::testing::{compile, files, native};
use clif_opt::text::{SourceFile, Target};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Optimise files, execute them and check their `; run:` lines
#[derive(clap::Args)]
pub struct Args {
    /// Files, folders of .clif files, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Cut a call off after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    timeout: Duration,

    #[command(flatten)]
    common: Common,
}

enum Verdict {
    Ran(RunResults),
    Skipped(String),
}

pub fn run(args: &Args) -> Result<()> {
    args.common.settings.options()?;
    if let Some(triple) = args.common.settings.target().triple {
        native::check_available(&triple)?;
    }
    let paths = files::find_clif(&args.paths)?;
    let verdicts = output::for_each_file(&paths, |path| run_file(args, path));

    let mut report = String::new();
    let (mut passed, mut failed, mut ran, mut skipped) = (0, 0, 0, 0);
    for (path, verdict) in paths.iter().zip(verdicts) {
        match verdict {
            Ok(Verdict::Ran(results)) => {
                for line in results.printed {
                    writeln!(report, "{line}")?;
                }
                for failure in &results.failures {
                    writeln!(report, "FAIL {failure}")?;
                }
                passed += results.passed;
                failed += results.failures.len();
                ran += 1;
            }
            Ok(Verdict::Skipped(reason)) => {
                writeln!(report, "skip {}: {reason}", path.display())?;
                skipped += 1;
            }
            Err(error) => {
                writeln!(report, "FAIL {error:#}")?;
                failed += 1;
            }
        }
    }
    let (lines, ran) = (counted(passed, "run line"), counted(ran, "file"));
    let skipped = counted(skipped, "file");
    writeln!(
        report,
        "{lines} passed in {ran}, {failed} failed, {skipped} skipped"
    )?;
    output::print(report)?;
    ensure!(failed == 0, "{}", counted(failed, "failure"));
    ensure!(passed > 0, "nothing was run");
    Ok(())
}

fn run_file(args: &Args, path: &Path) -> Result<Verdict> {
    let file = SourceFile::read(path)?;
    let mut target = match args.common.settings.target().for_running(&file.header) {
        Ok(target) => target,
        Err(reason) => return Ok(Verdict::Skipped(reason)),
    };
    let lines = run_lines::parse(&file)?;
    if lines.is_empty() {
        return Ok(Verdict::Skipped("it has no `; run:` lines".to_owned()));
    }
    let attempt = |target: &Target| -> Result<RunResults> {
        let mut file = file.clone();
        args.common.optimize(&mut file, target)?;
        Ok(run_lines::execute(&file, &lines, target, args.timeout)?)
    };
    let error = match attempt(&target) {
        Ok(results) => return Ok(Verdict::Ran(results)),
        Err(error) => error,
    };

    // What stock Cranelift cannot compile either says nothing about the optimiser.
    let Some(refusal) = stock_refusal(&file, &target) else {
        return Err(error);
    };
    // `clif-util` defaults to this level, so a file written for it may work at no other.
    target.flags.insert(0, "opt_level=none".to_owned());
    if stock_refusal(&file, &target).is_none() {
        let mut results = attempt(&target)?;
        let note = format!(
            "note {}: ran at opt_level=none; at speed, {refusal}",
            file.name
        );
        results.printed.push(note);
        return Ok(Verdict::Ran(results));
    }
    let has_test = |name| file.header.tests.iter().any(|test| test.command == name);
    ensure!(has_test("interpret") && !has_test("run"), error);
    Ok(Verdict::Skipped(format!(
        "it is for the interpreter, and {refusal}"
    )))
}

/// Why Cranelift cannot compile `file` as it is written, if it cannot.
fn stock_refusal(file: &SourceFile, target: &Target) -> Option<anyhow::Error> {
    let isa = target.isa().ok()?;
    let mut funcs = file.funcs().into_iter();
    funcs.find_map(|func| compile::compile(func, &*isa).err())
}
