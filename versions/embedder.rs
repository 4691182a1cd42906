//! A host that follows the manual. `versions/check` builds it outside the checkout.

use clif_opt::OptimizingModule;
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Opcode, types::I64};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Compiles and runs `do { sum += *p } while (--n)`, and tells whether the loop still loads.
fn loop_loads(flags: MemFlagsData) -> Result<bool> {
    let jit = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = OptimizingModule::new(JITModule::new(jit));
    let mut context = module.make_context();
    context.func.signature.params = vec![AbiParam::new(I64); 2];
    context.func.signature.returns = vec![AbiParam::new(I64)];
    let id = module.declare_anonymous_function(&context.func.signature)?;

    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let [entry, body, exit] = [(); 3].map(|()| b.create_block());
    let [pointer, count] = [(); 2].map(|()| b.append_block_param(entry, I64));
    let [left, sum] = [(); 2].map(|()| b.append_block_param(body, I64));
    b.switch_to_block(entry);
    let zero = b.ins().iconst(I64, 0);
    b.ins().jump(body, &[count.into(), zero.into()]);
    b.switch_to_block(body);
    let term = b.ins().load(I64, flags, pointer, 0);
    let (sum, left) = (b.ins().iadd(sum, term), b.ins().iadd_imm_s(left, -1));
    b.ins().brif(left, body, &[left.into(), sum.into()], exit, &[]);
    b.switch_to_block(exit);
    b.ins().return_(&[sum]);
    b.seal_all_blocks();
    b.finalize(module.target_config());

    module.define_function(id, &mut context)?;
    module.finalize_definitions()?;
    // SAFETY: this is the function's signature.
    let run: extern "C" fn(&i64, i64) -> i64 =
        unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    assert_eq!(run(&3, 5_000_000), 15_000_000);

    // An innermost loop that loads is a block that branches to itself.
    let func = &context.func;
    let loads = |block| {
        let mut insts = func.layout.block_insts(block);
        insts.any(|inst| func.dfg.insts[inst].opcode() == Opcode::Load)
    };
    let repeats = |block| func.block_successors(block).any(|next| next == block);
    Ok(func.layout.blocks().any(|block| repeats(block) && loads(block)))
}

fn main() -> Result<()> {
    let mut flags = MemFlagsData::new();
    assert!(!loop_loads(flags)?, "the load is still in the loop");
    println!("Cranelift {}: the load left the loop", cranelift_codegen::VERSION);
    if flags.set_by_name("volatile") == Ok(true) {
        assert!(loop_loads(flags)?, "the volatile load has left the loop");
        println!("Cranelift {}: the volatile load stayed", cranelift_codegen::VERSION);
    }
    Ok(())
}
