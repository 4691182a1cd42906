//! Inlining, and the other work across calls, through each way in.

use clif_opt::testing::dice::{Dice, seeded_bytes};
use clif_opt::testing::fuzz::{BatchTrial, Plan};
use clif_opt::text::SourceFile;
use clif_opt::{
    Callee, Definition, Hint, Inference, Optimizer, OptimizingModule, Options, Pipeline, Report,
    Transform,
};
use cranelift_codegen::ir::{Function, SourceLoc};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::{Context, settings};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    DataDescription, FuncId, Linkage, Module, ModuleError, default_libcall_names,
};
use std::collections::BTreeSet;

/// A caller, then its callee.
const PAIR: &str = "
function u0:0(i64) -> i64 {
    fn0 = colocated u0:1(i64) -> i64
block0(v0: i64):
@0007 v1 = call fn0(v0)
    return v1
}

function u0:1(i64) -> i64 {
block0(v0: i64):
    v1 = imul v0, v0
    return v1
}";

fn isa() -> OwnedTargetIsa {
    let flags = settings::Flags::new(settings::builder());
    cranelift_native::builder().unwrap().finish(flags).unwrap()
}

fn jit() -> OptimizingModule<JITModule> {
    let builder = JITBuilder::with_isa(isa(), default_libcall_names());
    OptimizingModule::new(JITModule::new(builder))
}

/// Declares the functions of `source` as `f0`, `f1` and so on, with the host's convention.
fn declare(module: &mut impl Module, source: &str) -> Vec<(FuncId, Context)> {
    let convention = module.isa().default_call_conv();
    let functions = cranelift_reader::parse_functions(source).unwrap();
    let declare = |(index, mut func): (usize, Function)| {
        func.signature.call_conv = convention;
        (func.dfg.signatures.values_mut()).for_each(|it| it.call_conv = convention);
        let id = module.declare_function(&format!("f{index}"), Linkage::Local, &func.signature);
        (id.unwrap(), Context::for_function(func))
    };
    functions.into_iter().enumerate().map(declare).collect()
}

fn call(module: &mut JITModule, id: FuncId, argument: i64) -> i64 {
    module.finalize_definitions().unwrap();
    // SAFETY: every function of these tests has this signature.
    let function: extern "C" fn(i64) -> i64 =
        unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    function(argument)
}

fn run_batch(functions: &mut [Function], options: Options, inference: Inference) -> Vec<Report> {
    let mut batch: Vec<_> = functions.iter_mut().map(Definition::new).collect();
    let mut optimizer = Optimizer::new(options);
    optimizer.run_batch(&mut batch, &*isa(), inference).unwrap()
}

#[test]
fn generated_batches_behave_the_same() {
    let mut applied = BTreeSet::new();
    for (seeds, plan) in [
        (0..120, Plan::default_pipeline()),
        (120..160, Plan::random_passes()),
    ] {
        for seed in seeds {
            let trial = BatchTrial::draw(&mut Dice::new(&seeded_bytes(seed)), &plan);
            let (_, remarks) =
                (trial.run()).unwrap_or_else(|it| panic!("{it}\n{}", trial.filetest));
            applied
                .extend((remarks.iter().filter(|it| it.declined.is_none())).map(|it| it.transform));
        }
    }
    use Transform::{Devirtualize, Inline, InlineEarlyReturn, PropagateConstant};
    for transform in [Inline, InlineEarlyReturn, Devirtualize, PropagateConstant] {
        assert!(applied.contains(&transform), "{transform:?} never fired");
    }
}

#[test]
fn the_report_lists_inlined_calls_unless_inlining_is_off() {
    let inlined = |pipeline, inference| {
        let mut options = Options::default();
        options.pipeline = pipeline;
        let mut functions = cranelift_reader::parse_functions(PAIR).unwrap();
        let calls = run_batch(&mut functions, options, inference)
            .swap_remove(0)
            .inlined;
        let name = Callee::defined_by(&functions[1]);
        (calls.iter().map(|it| (it.callee == name, it.srcloc))).collect::<Vec<_>>()
    };
    let (all, on) = (Pipeline::default, Inference::default());
    assert_eq!(inlined(all(), on), [(true, SourceLoc::new(7))]);
    assert_eq!(inlined(all(), Inference::Off), []);
    assert_eq!(inlined(all().without("inline").unwrap(), on), []);
    assert_eq!(inlined(Pipeline::quick(), on), []);
}

#[test]
fn a_function_without_a_name_is_not_taken_for_the_first() {
    assert_eq!(Definition::new(&mut Function::new()).name, None);
}

/// A chain of local functions, each of which calls the next `calls` times.
fn chain(length: usize, calls: usize) -> SourceFile {
    let link = |at: usize| {
        let linkage = if at == 0 { "export" } else { "local" };
        let body = (1..=calls).map(|n| format!("v{} = call fn0(v{n})\n", n + 1));
        format!(
            "function %f{at}(i64) -> i64 {{\n; linkage: {linkage}\n; inline: always
             fn0 = %f{}(i64) -> i64 ; the last is an import
             block0(v0: i64):\nv1 = load.i64 v0\n{}return v{}\n}}\n",
            at + 1,
            body.collect::<String>(),
            calls + 1,
        )
    };
    SourceFile::parse("chain", &(0..length).map(link).collect::<String>()).unwrap()
}

#[test]
fn a_tree_of_calls_grows_within_the_budget() {
    let mut file = chain(24, 2);
    file.optimize(&*isa(), &Options::default()).unwrap();
    let live = file.functions.iter().filter(|it| !it.is_unused);
    let sizes: Vec<_> = live.map(|it| it.func.dfg.num_insts()).collect();
    assert!(sizes.len() < 24, "no function was dropped");
    assert!(sizes.iter().all(|&size| size < 20_000), "{sizes:?}");
}

#[test]
fn output_does_not_depend_on_threads() {
    let plan = Plan::default_pipeline();
    let batch = |seed| {
        let text = BatchTrial::draw(&mut Dice::new(&seeded_bytes(seed)), &plan).filetest;
        let text = text
            .replace("%f", &format!("%g{seed}_"))
            .replace("u0:", &format!("u{}:", seed + 2));
        text[text.find("function").unwrap()..].to_owned()
    };
    let text = "set preserve_frame_pointers\n".to_owned() + &(0..16).map(batch).collect::<String>();
    let with_threads = |threads| {
        let mut options = Options::default();
        options.threads = threads;
        let mut file = SourceFile::parse("batch", &text).unwrap();
        let target = file.header.target_for("x86_64".parse().unwrap());
        file.optimize(&*target.isa().unwrap(), &options).unwrap();
        file.to_string()
    };
    assert_eq!(with_threads(1), with_threads(4));
}

#[test]
fn a_module_inlines_earlier_callees_unless_told_not_to() {
    for (hint, count) in [(Hint::None, 1), (Hint::Never, 0)] {
        let mut module = jit();
        let mut functions = declare(&mut module, PAIR);
        module.declare_hint(functions[1].0, hint);
        for (id, context) in functions.iter_mut().rev() {
            module.define_function(*id, context).unwrap();
        }
        assert_eq!(
            module.report_of(functions[0].0).unwrap().inlined.len(),
            count
        );
        assert_eq!(call(&mut module, functions[0].0, 7), 49);
    }
}

#[test]
fn a_deferring_module_inlines_later_callees() {
    let mut module = jit().deferring();
    let mut functions = declare(&mut module, PAIR);
    module.declare_internal(functions[1].0);
    for (id, context) in &mut functions {
        module.define_function(*id, context).unwrap();
    }
    module.define_deferred().unwrap();
    assert!(module.report_of(functions[1].0).unwrap().is_unused);
    assert_eq!(call(&mut module, functions[0].0, 7), 49);
}

#[test]
fn a_function_becomes_preemptible_only_until_it_is_relied_on() {
    for is_early in [true, false] {
        let mut module = jit();
        let [mut caller, mut callee] = declare(&mut module, PAIR).try_into().ok().unwrap();
        let signature = callee.1.func.signature.clone();
        module.define_function(callee.0, &mut callee.1).unwrap();
        if is_early {
            (module.declare_function("f1", Linkage::Preemptible, &signature)).unwrap();
        }
        module.define_function(caller.0, &mut caller.1).unwrap();
        assert_eq!(
            module.report_of(caller.0).unwrap().inlined.is_empty(),
            is_early
        );
        let again = module.declare_function("f1", Linkage::Preemptible, &signature);
        assert_eq!(
            matches!(again, Err(ModuleError::IncompatibleDeclaration(_))),
            !is_early
        );
    }
}

#[test]
fn read_only_data_supplies_constants_and_targets() {
    const SOURCE: &str = "
    function u0:0(i64) -> i64 {
        gv0 = symbol colocated u1:0
        sig0 = (i64) -> i64
    block0(v0: i64):
        v1 = symbol_value.i64 gv0
        v2 = load.i64 v1
        v3 = sload16.i64 v1+8
        v4 = iadd v0, v3
        v5 = call_indirect sig0, v2(v4)
        return v5
    }";
    for is_writable in [false, true] {
        let mut module = jit();
        let callee = &PAIR[PAIR.rfind("function").unwrap()..];
        let mut functions = declare(&mut module, &format!("{SOURCE}\n{callee}"));
        let (table, mut data) = (
            module.declare_anonymous_data(is_writable, false),
            DataDescription::new(),
        );
        data.define([[0; 8], (-2i64).to_ne_bytes()].concat().into());
        let entry = module.declare_func_in_data(functions[1].0, &mut data);
        data.write_function_addr(0, entry);
        module.define_data(table.unwrap(), &data).unwrap();
        for (id, context) in functions.iter_mut().rev() {
            module.define_function(*id, context).unwrap();
        }
        assert_eq!(
            functions[0].1.func.to_string().contains("load"),
            is_writable
        );
        assert_eq!(
            module.report_of(functions[0].0).unwrap().inlined.is_empty(),
            is_writable
        );
        assert_eq!(call(&mut module, functions[0].0, 7), 25);
    }
}

#[test]
fn thread_local_storage_is_not_pure() {
    let text = "function %tls() -> i64 {\ngv0 = symbol tls %x\nblock0:\nv0 = tls_value.i64 gv0\nreturn v0\n}";
    let func = &cranelift_reader::parse_functions(text).unwrap()[0];
    let (mut optimizer, name) = (Optimizer::new(Options::default()), Callee::defined_by(func));
    optimizer.learn(name.clone(), func, &*isa(), Inference::default());
    assert_eq!(optimizer.effects_of(&name), None);
}
