//! Optimises two functions as a batch, which inlines one into the other.
//!
//! The caller lends its counter to `%bump`, so the counter has to be in memory. Once `%bump` is
//! inlined, no other function sees the slot, and the optimiser can keep it in a register.

use anyhow::{Result, anyhow};
use clif_opt::{Definition, Inference, Optimizer, Options};
use cranelift_codegen::ir::Function;
use cranelift_codegen::settings;

const SOURCE: &str = "
function %bump(i64, i64) {
block0(v0: i64, v1: i64):
    v2 = load.i64 notrap aligned v0
    v3 = iadd v2, v1
    store notrap aligned v3, v0
    return
}

function %triangle(i64) -> i64 {
    ss0 = explicit_slot 8
    fn0 = colocated %bump(i64, i64)

block0(v0: i64):
    v1 = stack_addr.i64 ss0
    v2 = iconst.i64 0
    store notrap aligned v2, v1
    jump block1(v0)

block1(v3: i64):
    call fn0(v1, v3)
    v4 = iconst.i64 1
    v5 = isub v3, v4
    brif v5, block1(v5), block2

block2:
    v6 = load.i64 notrap aligned v1
    return v6
}";

fn inline_and_optimize() -> Result<Function> {
    let isa = cranelift_native::builder().map_err(|message| anyhow!(message))?;
    let isa = isa.finish(settings::Flags::new(settings::builder()))?;
    let mut functions = cranelift_reader::parse_functions(SOURCE)?;

    let mut batch: Vec<_> = functions.iter_mut().map(Definition::new).collect();
    // Nothing else calls `%bump`, so it need not be compiled.
    batch[0].is_local = true;
    let mut optimizer = Optimizer::new(Options::default());
    let reports = optimizer.run_batch(&mut batch, &*isa, Inference::default())?;
    assert!(reports[0].is_unused);
    // `Context::compile` would come next.
    Ok(functions.swap_remove(1))
}

fn main() -> Result<()> {
    print!("{}", inline_and_optimize()?);
    Ok(())
}

#[test]
fn the_counter_leaves_memory() -> Result<()> {
    use cranelift_codegen::data_value::DataValue;
    use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
    use cranelift_interpreter::step::ControlFlow;

    let func = inline_and_optimize()?;
    assert!(func.sized_stack_slots.values().all(|slot| slot.size == 0));
    let state = InterpreterState::default().with_function_store((&func).into());
    let flow = Interpreter::new(state).call_by_name("%triangle", &[DataValue::I64(100)])?;
    assert_eq!(flow, ControlFlow::Return([DataValue::I64(5050)][..].into()));
    Ok(())
}
