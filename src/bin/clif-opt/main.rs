//! The `clif-opt` command.

mod bench;
mod check;
mod common;
mod compile;
mod explain;
mod fuzz;
mod graph;
mod memssa;
mod opt;
mod output;
mod run;
mod test;

use anyhow::{Result, anyhow};
use clap::Parser;
use clif_opt::text::catch_panic;
use std::process::ExitCode;
use std::{env, panic};

/// Optimises memory accesses and loops in Cranelift IR.
#[derive(Parser)]
#[command(name = "clif-opt", version, after_help = common::pass_list())]
enum Command {
    Opt(opt::Args),
    Explain(explain::Args),
    Memssa(memssa::Args),
    Run(run::Args),
    Compile(compile::Args),
    Test(test::Args),
    Bench(bench::Args),
    Check(check::Args),
    Fuzz(fuzz::Args),
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Opt(args) => opt::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Memssa(args) => memssa::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Compile(args) => compile::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Fuzz(args) => fuzz::run(&args),
    }
}

fn main() -> ExitCode {
    quieten_cranelift_panics();
    let result = catch_panic(|| dispatch(Command::parse()));
    match result.unwrap_or_else(|panic| Err(anyhow!("internal error: {panic}"))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}

/// Cranelift's panics on bad input are caught and reported as errors, with a file and a line.
fn quieten_cranelift_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let in_cranelift = info
            .location()
            .is_some_and(|at| at.file().contains("cranelift-"));
        if !in_cranelift || env::var_os("RUST_BACKTRACE").is_some_and(|level| level == "full") {
            report(info);
        }
    }));
}
