//! Runs WebAssembly in Wasmtime, with clif-opt on or off.

use clap::{Args, Parser};
use clif_opt::{Options, Pipeline};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use wasm_runner::{Hook, Setup, compare, run_command, run_script};
use wasmtime::error::Context;
use wasmtime::{Module, Result};
use wasmtime_wasi::WasiCtxBuilder;

/// Runs WebAssembly in Wasmtime, with clif-opt on or off
#[derive(Parser)]
enum Command {
    /// Run a WASI command (.wasm or .wat) or a script (.wast)
    Run(Run),
    /// Time WASI commands with the optimiser off and on, and check that they print the same
    Compare {
        #[command(flatten)]
        optimizer: OptimizerArgs,
        /// How often to run each build; its best CPU time counts
        #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
        runs: u32,
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

#[derive(Args)]
struct Run {
    /// Leave the optimiser off
    #[arg(long)]
    off: bool,
    #[command(flatten)]
    optimizer: OptimizerArgs,
    #[command(flatten)]
    setup: Setup,
    /// Write the CLIF that the optimiser receives to this file
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Report a command's CPU time and fuel on standard error
    #[arg(long)]
    stats: bool,
    file: PathBuf,
    /// Arguments for the command
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

#[derive(Args)]
struct OptimizerArgs {
    /// The passes to run, separated by commas
    #[arg(long, default_value = "default")]
    passes: Pipeline,
    /// Run the verifiers after every pass
    #[arg(long)]
    verify: bool,
    /// Stop rewriting each function after this many transforms
    #[arg(long, value_name = "N")]
    bisect_limit: Option<usize>,
}

impl OptimizerArgs {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.pipeline = self.passes.clone();
        options.verify = self.verify;
        options.bisect_limit = self.bisect_limit;
        options
    }
}

impl Run {
    fn run(&self) -> Result<ExitCode> {
        let hook = Hook {
            options: (!self.off).then(|| self.optimizer.options()),
            dump: self.dump.is_some(),
        };
        let (status, seen) = hook.during(|| self.execute());
        if let Some(path) = &self.dump {
            fs::write(path, seen.clif()).with_context(|| cannot("write", path))?;
        }
        status.with_context(|| cannot("run", &self.file))
    }

    fn execute(&self) -> Result<ExitCode> {
        let engine = self.setup.engine()?;
        let name = self.file.display().to_string();
        let bytes = fs::read(&self.file)?;
        if name.ends_with(".wast") {
            run_script(self.setup, &engine, &name, &bytes)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut wasi = WasiCtxBuilder::new();
        wasi.inherit_stdio().arg(name).args(&self.args);
        let exit = run_command(self.setup, &Module::new(&engine, bytes)?, &mut wasi)?;
        if self.stats {
            eprintln!("time: {:.1?}", exit.time);
            if let Some(fuel) = exit.fuel {
                eprintln!("fuel: {fuel}");
            }
        }
        Ok(u8::try_from(exit.status).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Run(run) => run.run(),
        Command::Compare {
            optimizer,
            runs,
            files,
        } => {
            println!("{}", compare::HEADING);
            for file in &files {
                let row = compare::row(file, &optimizer.options(), runs);
                println!("{}", row.with_context(|| cannot("compare", file))?);
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}
