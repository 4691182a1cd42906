//! `OptimizingModule` around Cranelift's own modules.

use clif_opt::{CallEffects, Optimizer, OptimizingModule, Options, Reach};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::{CodegenError, Context, settings};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

/// `u0:0` sums `v0[0]` into `v0[1]`, `v1` times, reading it through `u0:1`.
const SOURCE: &str = "
function u0:0(i64, i64) {
    fn0 = colocated u0:1(i64) -> i64
block0(v0: i64, v1: i64):
    jump block1(v1)
block1(v2: i64):
    v3 = call fn0(v0)
    v4 = load.i64 v0+8
    v5 = iadd v4, v3
    store v5, v0+8
    v6 = iconst.i64 1
    v7 = isub v2, v6
    brif v7, block1(v7), block2
block2:
    return
}

function u0:1(i64) -> i64 {
block0(v0: i64):
    v1 = load.i64 notrap v0
    return v1
}";

fn isa() -> OwnedTargetIsa {
    let flags = settings::Flags::new(settings::builder());
    cranelift_native::builder().unwrap().finish(flags).unwrap()
}

fn jit() -> JITModule {
    JITModule::new(JITBuilder::with_isa(isa(), default_libcall_names()))
}

fn object() -> OptimizingModule<ObjectModule> {
    let builder = ObjectBuilder::new(isa(), "test", default_libcall_names()).unwrap();
    OptimizingModule::new(ObjectModule::new(builder))
}

/// Declares the caller and the callee of [`SOURCE`].
fn declare(module: &mut impl Module, linkage: Linkage) -> [(FuncId, Context); 2] {
    let convention = module.isa().default_call_conv();
    let mut functions = cranelift_reader::parse_functions(SOURCE)
        .unwrap()
        .into_iter();
    ["caller", "callee"].map(|name| {
        let mut func: Function = functions.next().unwrap();
        func.signature.call_conv = convention;
        for signature in func.dfg.signatures.values_mut() {
            signature.call_conv = convention;
        }
        let id = module.declare_function(name, linkage, &func.signature);
        (id.unwrap(), Context::for_function(func))
    })
}

#[test]
fn jitted_code_runs() {
    let mut module = OptimizingModule::new(jit());
    let mut functions = declare(&mut module, Linkage::Local);
    module.define_functions(&mut functions).unwrap();
    module.finalize_definitions().unwrap();
    let code = module.get_finalized_function(functions[0].0);
    // SAFETY: this is the function's signature, and it touches two words.
    let caller: extern "C" fn(&mut [i64; 2], i64) = unsafe { std::mem::transmute(code) };
    let mut words = [7, 1];
    caller(&mut words, 100);
    assert_eq!(words, [7, 701]);
}

#[test]
fn the_code_is_that_of_the_optimiser() {
    let code = |context: &Context| context.compiled_code().unwrap().code_buffer().to_vec();
    let mut wrapped = OptimizingModule::new(jit());
    let [(id, mut context), _] = declare(&mut wrapped, Linkage::Local);
    wrapped.define_function(id, &mut context).unwrap();

    let mut plain = jit();
    let [(id, mut by_hand), _] = declare(&mut plain, Linkage::Local);
    let mut optimizer = Optimizer::new(Options::default());
    optimizer.run(&mut by_hand.func, plain.isa()).unwrap();
    plain.define_function(id, &mut by_hand).unwrap();
    assert_eq!(code(&context), code(&by_hand));
}

#[test]
fn effects_are_learnt_only_where_linkage_is_final() {
    for (linkage, is_learnt) in [
        (Linkage::Local, true),
        (Linkage::Hidden, true),
        (Linkage::Export, true),
        (Linkage::Preemptible, false),
    ] {
        let mut module = object();
        let mut functions = declare(&mut module, linkage);
        module.define_functions(&mut functions).unwrap();
        // The caller comes first, and has effects only if the callee's were known by then.
        let writes = module.effects_of(functions[0].0).map(|known| &known.writes);
        assert_eq!(
            writes,
            is_learnt.then_some(&Reach::Arguments),
            "{linkage:?}"
        );
        assert!(!module.into_inner().finish().emit().unwrap().is_empty());
    }
}

#[test]
fn a_function_can_be_declared_replaceable() {
    let mut module = object();
    let mut functions = declare(&mut module, Linkage::Local);
    module.declare_effects(functions[1].0, CallEffects::UNKNOWN);
    module.define_functions(&mut functions).unwrap();
    assert_eq!(module.effects_of(functions[0].0), None);
}

#[test]
fn nothing_is_learnt_from_a_refused_body() {
    let mut module = object();
    let [_, (id, mut context)] = declare(&mut module, Linkage::Local);
    module.define_function_bytes(id, 1, &[0; 4], &[]).unwrap();
    let error = module.define_function(id, &mut context).unwrap_err();
    assert!(matches!(error, ModuleError::DuplicateDefinition(_)));
    assert_eq!(module.effects_of(id), None);
}

#[test]
fn invalid_input_gets_the_verifiers_error() {
    let mut module = object();
    let [(id, mut context), _] = declare(&mut module, Linkage::Local);
    let layout = &mut context.func.layout;
    layout.remove_inst(layout.last_inst(layout.entry_block().unwrap()).unwrap());
    let error = module.define_function(id, &mut context).unwrap_err();
    assert!(matches!(
        error,
        ModuleError::Compilation(CodegenError::Verifier(_))
    ));
}

#[test]
fn the_wrapper_can_change_threads() {
    let module = OptimizingModule::new(jit());
    let name = std::thread::spawn(move || module.isa().name()).join();
    assert_eq!(name.unwrap(), isa().name());
}
