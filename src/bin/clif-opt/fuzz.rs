//! `clif-opt fuzz`.

use crate::output::{self, counted};
use anyhow::{Result, anyhow, ensure};
use clif_opt::Pipeline;
use clif_opt::testing::dice::{Dice, seeded_bytes};
use clif_opt::testing::edits::EditFuzzer;
use clif_opt::testing::fuzz::{BatchTrial, Plan, Stats, Trial};
use std::path::PathBuf;
use std::{fs, panic};

/// Optimise generated programs and compare their behaviour before and after
#[derive(clap::Args)]
pub struct Args {
    /// The seed of the first program; each next one takes the next seed
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// How many programs to try
    #[arg(long, default_value_t = 10_000)]
    count: usize,

    /// Make random edits to random graphs instead, and compare the analyses with fresh ones
    #[arg(long, conflicts_with_all = [
        "passes", "random_passes", "no_verify", "native", "print", "max_failures", "save",
    ])]
    edits: bool,

    /// Generate batches of functions that call each other, and inline them
    #[arg(long, conflicts_with_all = ["edits", "native", "max_failures", "save"])]
    batches: bool,

    /// The passes to run: `default`, `none`, or a list such as `rotate,licm`
    #[arg(long, value_name = "LIST", default_value = "default")]
    passes: String,

    /// Give each program random passes in a random order
    #[arg(long, conflicts_with = "passes")]
    random_passes: bool,

    /// Skip the verifiers, which take most of the time
    #[arg(long)]
    no_verify: bool,

    /// Also run the machine code, next to unmapped and read-only pages
    #[arg(long)]
    native: bool,

    /// Print the share of programs in which each transform fires
    #[arg(long)]
    stats: bool,

    /// Print each program instead of trying it
    #[arg(long)]
    print: bool,

    /// Stop after this many failures
    #[arg(long, value_name = "N", default_value_t = 1)]
    max_failures: usize,

    /// Write each shrunk failure to this folder instead of printing it
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if args.edits {
        return run_edits(args);
    }
    args.passes.parse::<Pipeline>()?;
    if let Some(folder) = &args.save {
        fs::create_dir_all(folder)?;
    }
    let plan = Plan {
        passes: (!args.random_passes).then(|| args.passes.clone()),
        verify: !args.no_verify,
        native: args.native,
    };
    // Panics are failures to report once, but shrinking repeats each hundreds of times.
    panic::set_hook(Box::new(|_| {}));

    if args.batches {
        return run_batches(args, &plan);
    }

    let bar = output::progress(args.count);
    let mut stats = Stats::default();
    let (mut passed, mut failed) = (0, 0);
    for seed in (args.seed..=u64::MAX).take(args.count) {
        let trial = Trial::draw(&mut Dice::new(&seeded_bytes(seed)), &plan);
        if args.print {
            output::print(format!("; Seed {seed}.\n{}\n", trial.filetest()))?;
            continue;
        }
        match trial.run() {
            Ok((evidence, remarks)) => {
                stats.add(&evidence, &remarks);
                passed += 1;
            }
            Err(failure) => {
                bar.suspend(|| output::note(&format!("FAIL seed {seed}: {}\n", failure.summary())));
                let path = args
                    .save
                    .as_ref()
                    .map(|folder| folder.join(format!("seed-{seed}.clif")));
                output::write(path.as_deref(), trial.explain(failure))?;
                failed += 1;
                if failed >= args.max_failures {
                    break;
                }
            }
        }
        bar.inc(1);
    }
    drop(bar);
    if args.stats {
        output::print(stats.to_string())?;
    }
    if !args.print {
        output::note(&format!(
            "{} passed, {failed} failed\n",
            counted(passed, "program")
        ));
    }
    ensure!(failed == 0, "{}", counted(failed, "failure"));
    Ok(())
}

fn run_batches(args: &Args, plan: &Plan) -> Result<()> {
    let bar = output::progress(args.count);
    let (mut stats, mut runs) = (Stats::default(), 0);
    for seed in (args.seed..=u64::MAX).take(args.count) {
        let trial = BatchTrial::draw(&mut Dice::new(&seeded_bytes(seed)), plan);
        if args.print {
            output::print(format!("; Seed {seed}.\n{}\n", trial.filetest))?;
            continue;
        }
        let (agreed, remarks) = trial.run().or_else(|failure| {
            output::print(BatchTrial::shrink(seeded_bytes(seed), plan).filetest)?;
            Err(anyhow!("seed {seed}: {failure}"))
        })?;
        stats.add(&Default::default(), &remarks);
        runs += agreed;
        bar.inc(1);
    }
    drop(bar);
    if args.stats {
        output::print(stats.to_string())?;
    }
    if !args.print {
        output::note(&format!("{} agreed\n", counted(runs, "run")));
    }
    Ok(())
}

fn run_edits(args: &Args) -> Result<()> {
    let bar = output::progress(args.count);
    let mut fuzzer = EditFuzzer::default();
    for seed in (args.seed..=u64::MAX).take(args.count) {
        let verdict = fuzzer.run(&seeded_bytes(seed));
        verdict.map_err(|failure| anyhow!("seed {seed}: {failure}"))?;
        bar.inc(1);
    }
    drop(bar);
    if args.stats {
        output::print(fuzzer.coverage.to_string())?;
    }
    output::note(&format!("{} passed\n", counted(args.count, "sequence")));
    Ok(())
}
