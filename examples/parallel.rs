//! Optimises and compiles functions on several threads, with one `Optimizer` for each.
//!
//! Optimisers share nothing. What one has learnt about a callee is passed on by declaring it.

use anyhow::{Context as _, Result, anyhow};
use clif_opt::{Callee, Inference, Optimizer, Options};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{Context, settings};
use rayon::prelude::*;

const HELPER: &str = "
function %square(i64) -> i64 {
block0(v0: i64):
    v1 = imul v0, v0
    return v1
}";

/// Adds the square of `*v0` to `v0[field]`, `v1` times.
fn caller(field: u32) -> String {
    let offset = 8 * field;
    format!(
        "function %add_to_{field}(i64, i64) {{
             fn0 = colocated %square(i64) -> i64
         block0(v0: i64, v1: i64):
             jump block1(v1)
         block1(v2: i64):
             v3 = load.i64 v0
             v4 = call fn0(v3)
             v5 = load.i64 v0+{offset}
             v6 = iadd v5, v4
             store v6, v0+{offset}
             v7 = iconst.i64 1
             v8 = isub v2, v7
             brif v8, block1(v8), block2
         block2:
             return
         }}"
    )
}

fn compile_all(
    helper: &Function,
    functions: Vec<Function>,
    isa: &dyn TargetIsa,
) -> Result<Vec<Vec<u8>>> {
    let name = Callee::defined_by(helper);
    let mut first = Optimizer::new(Options::default());
    first.learn(name.clone(), helper, isa, Inference::default());
    let effects = first.effects_of(&name).context("the helper is opaque")?;

    // Rayon calls this once for each run of functions that a thread takes on.
    let new_optimizer = || {
        let mut optimizer = Optimizer::new(Options::default());
        optimizer.declare(name.clone(), effects.clone());
        optimizer
    };
    let compile = |optimizer: &mut Optimizer, func| {
        let mut context = Context::for_function(func);
        optimizer.run(&mut context.func, isa)?;
        let code = context.compile(isa, &mut ControlPlane::default());
        Ok(code.map_err(|error| error.inner)?.code_buffer().to_vec())
    };
    functions
        .into_par_iter()
        .map_init(new_optimizer, compile)
        .collect()
}

fn compile_sample() -> Result<Vec<Vec<u8>>> {
    let isa = cranelift_native::builder().map_err(|message| anyhow!(message))?;
    let isa = isa.finish(settings::Flags::new(settings::builder()))?;
    let helper = cranelift_reader::parse_functions(HELPER)?;
    let callers = cranelift_reader::parse_functions(&(1..=100).map(caller).collect::<String>())?;
    compile_all(&helper[0], callers, &*isa)
}

fn main() -> Result<()> {
    let code = compile_sample()?;
    println!("{} functions, {} bytes", code.len(), code.concat().len());
    Ok(())
}

#[test]
fn code_does_not_depend_on_the_number_of_threads() -> Result<()> {
    let with_threads = |count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build()?;
        pool.install(compile_sample)
    };
    assert_eq!(with_threads(1)?, with_threads(8)?);
    Ok(())
}
