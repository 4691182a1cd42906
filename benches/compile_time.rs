//! What the optimiser costs: its time against `Context::compile`'s, and the growth of the code.
//!
//! `cargo bench --bench compile_time -- [FILE or DIRECTORY]...`
//!
//! Times are CPU time, summed over the functions of each argument, in the best of three rounds.
//! Cranelift's verifier is off, as it is in production.

use anyhow::Result;
use clif_opt::testing::files::find_clif;
use clif_opt::testing::target::TargetChoice;
use clif_opt::text::SourceFile;
use clif_opt::{Optimizer, Options};
use cpu_time::ThreadTime;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

const ROUNDS: usize = 3;

/// The functions of the files at `path`, each with its target.
fn read(path: &PathBuf) -> Result<Vec<(Function, OwnedTargetIsa)>> {
    let mut functions = Vec::new();
    for path in find_clif(std::slice::from_ref(path))? {
        let file = SourceFile::read(path)?;
        let mut target = TargetChoice::default().for_compiling(&file.header);
        target.flags.push("enable_verifier=false".to_owned());
        let isa = file.isa(&target)?;
        functions.extend(file.functions.into_iter().map(|f| (f.func, isa.clone())));
    }
    Ok(functions)
}

/// What compiling some functions took and gave.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Compiled {
    time: Duration,
    bytes: usize,
}

fn compile(functions: &[(Function, OwnedTargetIsa)]) -> Result<Compiled> {
    let mut total = Compiled::default();
    let mut context = Context::new();
    for (func, isa) in functions {
        context.clear();
        context.func = func.clone();
        let clock = ThreadTime::now();
        let code = context.compile(&**isa, &mut ControlPlane::default());
        total.time += clock.elapsed();
        total.bytes += code.map_err(|error| error.inner)?.code_buffer().len();
    }
    Ok(total)
}

/// What optimising some functions took, in all and for the slowest.
fn optimize(
    functions: &mut [(Function, OwnedTargetIsa)],
) -> Result<(Duration, (Duration, String))> {
    let mut optimizer = Optimizer::new(Options::default());
    let (mut total, mut slowest) = (Duration::ZERO, (Duration::ZERO, String::new()));
    for (func, isa) in functions {
        // As in `compile`, and in a JIT, the function has just been built.
        *func = func.clone();
        let clock = ThreadTime::now();
        optimizer.run(func, &**isa)?;
        let time = clock.elapsed();
        total += time;
        slowest = slowest.max((time, func.name.to_string()));
    }
    Ok((total, slowest))
}

fn print_row(path: PathBuf) -> Result<()> {
    // Each stage sees all the functions before the next starts. Compiling one twice in a row would
    // flatter the second time, with warm caches and a trained branch predictor.
    let input = read(&path)?;
    let (mut stock, mut optimizing, mut optimized) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let mut functions = input.clone();
        stock.push(compile(&functions)?);
        optimizing.push(optimize(&mut functions)?);
        optimized.push(compile(&functions)?);
    }
    let [stock, optimized] =
        [stock, optimized].map(|all| all.into_iter().min().unwrap_or_default());
    let (optimizing, slowest) = optimizing.into_iter().min().unwrap_or_default();
    println!(
        "| {} | {} ms | {} ms | {:.2} | {:.2} | {:+.1}% | {} ({:.0?}) |",
        path.file_stem().unwrap_or_default().display(),
        stock.time.as_millis(),
        optimizing.as_millis(),
        optimizing.div_duration_f64(stock.time),
        (optimizing + optimized.time).div_duration_f64(stock.time),
        100.0 * (optimized.bytes as f64 / stock.bytes as f64 - 1.0),
        slowest.1,
        slowest.0,
    );
    Ok(())
}

fn main() -> Result<()> {
    // Cargo adds `--bench`.
    let paths = env::args().skip(1).filter(|arg| !arg.starts_with("--"));
    let mut paths: Vec<_> = paths.map(PathBuf::from).collect();
    if paths.is_empty() {
        paths.push("benches/kernels".into());
    }
    println!(
        "| Input | Stock compile | Optimiser | Optimiser / stock | Both / stock | Code size \
         | Slowest function |\n|---|--:|--:|--:|--:|--:|---|"
    );
    paths.into_iter().try_for_each(print_row)
}
