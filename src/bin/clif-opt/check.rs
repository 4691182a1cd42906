//! `clif-opt check`.

use crate::common::Settings;
use crate::output::{self, counted};
use anyhow::{Result, ensure};
use clif_opt::testing::check::{Effort, Finding, check};
use clif_opt::testing::files;
use clif_opt::text::SourceFile;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Interpret functions before and after optimising, and compare all that they do
#[derive(clap::Args)]
pub struct Args {
    /// Files, folders of .clif files, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// How many inputs to generate for each function, besides its `; run:` and `; input:` lines
    #[arg(long, value_name = "N", default_value_t = 256)]
    inputs: usize,

    /// How many instructions a `; run:` or `; input:` line may execute
    #[arg(long, value_name = "STEPS", default_value_t = 5_000_000)]
    fuel: u64,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.settings.options()?;
    let effort = Effort {
        attempts: args.inputs,
        fuel: args.fuel,
    };
    let check_file = |path: &Path| -> Result<Vec<(String, Finding)>> {
        let file = SourceFile::read(path)?;
        let findings = check(&file, &*args.settings.isa(&file)?, &options, effort)?;
        let names = file
            .functions
            .iter()
            .map(|function| format!("{}:{}: {}", file.name, function.line, function.func.name));
        Ok(names.zip(findings).collect())
    };

    let mut report = String::new();
    let (mut functions, mut agreed, mut failed) = (0, 0, 0);
    for result in output::for_each_file(&files::find_clif(&args.paths)?, check_file) {
        if let Err(error) = &result {
            writeln!(report, "FAIL {error:#}")?;
            failed += 1;
        }
        for (name, finding) in result.into_iter().flatten() {
            for unknown in &finding.unknown {
                writeln!(report, "skip {unknown}")?;
            }
            for failure in &finding.failures {
                writeln!(report, "FAIL {failure}")?;
            }
            if finding.agreed == 0 && finding.failures.is_empty() && !finding.is_local {
                writeln!(
                    report,
                    "skip {name}: no input gives a verdict; add an `; input:` line"
                )?;
            }
            functions += usize::from(finding.agreed > 0);
            agreed += finding.agreed;
            failed += finding.failures.len();
        }
    }
    let (runs, functions) = (counted(agreed, "run"), counted(functions, "function"));
    writeln!(report, "{runs} of {functions} agreed, {failed} failed")?;
    output::print(report)?;
    ensure!(failed == 0, "{}", counted(failed, "failure"));
    ensure!(agreed > 0, "nothing was compared");
    Ok(())
}
