//! A JIT for a small language, which times its programs with and without the optimiser.
//!
//! `cargo run --example jit [FILE]...`
//!
//! All that the optimiser needs is in [`compare`]. The rest is an ordinary front end, which emits
//! each load and each bounds check where the program asks for it.

mod compiler;
mod expression;
mod lexer;

use anyhow::{Context, Result, ensure};
use clif_opt::{Inference, OptimizingModule, Options};
use compiler::compile;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, default_libcall_names};
use std::time::{Duration, Instant};
use std::{env, fs, mem};

const PROGRAMS: [(&str, &str); 4] = [
    ("n-body", include_str!("programs/n-body.toy")),
    ("matrix", include_str!("programs/matrix.toy")),
    ("accessors", include_str!("programs/accessors.toy")),
    ("sieve", include_str!("programs/sieve.toy")),
];

fn main() -> Result<()> {
    println!("program      stock  optimised  speed-up  result");
    if env::args().len() == 1 {
        return PROGRAMS
            .iter()
            .try_for_each(|(name, source)| compare(name, source));
    }
    env::args().skip(1).try_for_each(|path| {
        let source = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        compare(&path, &source)
    })
}

fn compare(name: &str, source: &str) -> Result<()> {
    let mut stock = new_module()?;
    let main = compile(&mut stock, name, source)?;
    let (expected, stock_time) = run(&mut stock, main)?;

    // `OptimizingModule::new(module)` would do. Our regions have the same numbers in every
    // function, and saying so lets the optimiser learn which fields a callee leaves alone.
    let mut optimized =
        OptimizingModule::with_options(new_module()?, Options::default(), Inference::WithRegions);
    let main = compile(&mut optimized, name, source)?;
    let (result, time) = run(&mut optimized, main)?;

    ensure!(result == expected, "{name} gave {result}, not {expected}");
    let speed_up = stock_time.div_duration_f64(time);
    println!("{name:8} {stock_time:9.1?} {time:10.1?} {speed_up:9.2}  {result}");
    Ok(())
}

fn new_module() -> Result<JITModule> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    Ok(JITModule::new(builder))
}

/// The result of `main`, and the best time of several runs.
fn run(module: &mut JITModule, main: FuncId) -> Result<(i64, Duration)> {
    module.finalize_definitions()?;
    // SAFETY: `compile` has checked the signature, and `module` outlives the calls.
    let main: extern "C" fn() -> i64 =
        unsafe { mem::transmute(module.get_finalized_function(main)) };
    let runs = (0..9).map(|_| {
        let start = Instant::now();
        (main(), start.elapsed())
    });
    runs.min_by_key(|&(_, time)| time).context("no run")
}

#[test]
fn programs_agree() -> Result<()> {
    PROGRAMS
        .iter()
        .try_for_each(|(name, source)| compare(name, source))
}

#[test]
fn accessors_are_inlined() -> Result<()> {
    let mut module = OptimizingModule::new(new_module()?);
    let main = compile(
        &mut module,
        "accessors",
        include_str!("programs/accessors.toy"),
    )?;
    let report = module.report_of(main).context("`main` is defined")?;
    ensure!(report.inlined.len() == 8, "{:?}", report.inlined);
    Ok(())
}
