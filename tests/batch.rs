//! Inferring effects, optimising batches, and declarations in comments.

#[path = "batch/declarations.rs"]
mod declarations;

use clif_opt::text::SourceFile;
use clif_opt::{
    CallEffects, Callee, Definition, Inference, Optimizer, Options, Promises, Reach, Regions,
};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings;

fn isa() -> OwnedTargetIsa {
    let flags = settings::Flags::new(settings::builder());
    isa::lookup_by_name("x86_64")
        .unwrap()
        .finish(flags)
        .unwrap()
}

fn name(text: &str) -> Callee {
    Callee::Testcase(text.into())
}

/// An optimiser without passes, so that inference sees bodies as they are written here.
fn optimizer() -> Optimizer {
    let mut options = Options::default();
    options.pipeline = "none".parse().unwrap();
    Optimizer::new(options)
}

fn run_batch(optimizer: &mut Optimizer, functions: &mut [Function], inference: Inference) {
    let mut batch: Vec<_> = functions.iter_mut().map(Definition::new).collect();
    let reports = optimizer.run_batch(&mut batch, &*isa(), inference).unwrap();
    assert_eq!(reports.len(), functions.len());
}

fn parse(text: &str) -> Vec<Function> {
    cranelift_reader::parse_functions(text).unwrap()
}

/// Effects in the words of an `; effects:` comment.
fn effects(words: &str) -> CallEffects {
    let text = format!("function %f() {{\n; effects: {words}\nblock0:\nreturn\n}}");
    let file = SourceFile::parse("expected", &text).unwrap();
    file.declarations(&Promises::default()).unwrap().effects[&name("f")].clone()
}

/// Each function of `inferred.clif` is followed by `; infers: nothing` or by its effects.
#[test]
fn effects_are_inferred() {
    let file = SourceFile::parse("inferred.clif", include_str!("batch/inferred.clif")).unwrap();
    let mut functions: Vec<_> = file.funcs().into_iter().cloned().collect();
    let mut optimizer = optimizer();
    optimizer.options_mut().promises.volatile = Regions::Only(vec![99]);
    run_batch(&mut optimizer, &mut functions, Inference::WithRegions);

    for function in &file.functions {
        let comment = function.trailing_comments()[0].body();
        let words = comment.strip_prefix("infers: ").unwrap();
        // No comment can say which arguments are used. A filetest sees to that.
        let stated = |it: CallEffects| (it.reads, it.writes, it.captures, it.may_trap, it.returns);
        let expected = (words != "nothing").then(|| stated(effects(words)));
        let inferred = optimizer.effects_of(&Callee::defined_by(&function.func));
        assert!(inferred.is_none_or(|it| it.inferred));
        let inferred = inferred.cloned().map(stated);
        assert_eq!(inferred, expected, "{}", function.func.name);
    }
}

const GETTER: &str = r#"
function %get(i64) -> i64 {
    region0 = 5 "field"
block0(v0: i64):
    v1 = load.i64 notrap region0 v0
    return v1
}"#;

#[test]
fn regions_are_inferred_only_on_request() {
    for (inference, expected) in [
        (Inference::Off, None),
        (Inference::default(), Some(Reach::Arguments)),
        (Inference::WithRegions, Some(Reach::Regions(vec![5]))),
    ] {
        let mut optimizer = optimizer();
        run_batch(&mut optimizer, &mut parse(GETTER), inference);
        let inferred = optimizer.effects_of(&name("get"));
        assert_eq!(inferred.map(|effects| effects.reads.clone()), expected);
    }
}

#[test]
fn the_pinned_register_is_not_summarised() {
    let text = "function %f() -> i64 {\nblock0:\nv0 = get_pinned_reg.i64\nreturn v0\n}";
    let mut optimizer = optimizer();
    optimizer.learn(name("f"), &parse(text)[0], &*isa(), Inference::default());
    assert_eq!(optimizer.effects_of(&name("f")), None);
}

#[test]
fn declared_effects_win() {
    let mut optimizer = optimizer();
    optimizer.declare(name("get"), CallEffects::UNKNOWN);
    run_batch(&mut optimizer, &mut parse(GETTER), Inference::default());
    assert_eq!(
        optimizer.effects_of(&name("get")),
        Some(&CallEffects::UNKNOWN)
    );
}

#[test]
fn nothing_is_learnt_about_a_replaceable_function() {
    let mut optimizer = optimizer();
    let mut functions = parse(GETTER);
    let mut definition = Definition::new(&mut functions[0]);
    definition.name = None;
    optimizer
        .run_batch(&mut [definition], &*isa(), Inference::default())
        .unwrap();
    assert_eq!(optimizer.effects_of(&name("get")), None);
}

#[test]
fn nothing_is_known_about_a_name_defined_twice() {
    let mut optimizer = optimizer();
    run_batch(&mut optimizer, &mut parse(GETTER), Inference::default());
    run_batch(
        &mut optimizer,
        &mut parse(&GETTER.repeat(2)),
        Inference::default(),
    );
    assert_eq!(optimizer.effects_of(&name("get")), None);
}

#[test]
fn promises_about_one_function_do_not_outlast_it() {
    let mut optimizer = optimizer();
    let mut functions = parse(GETTER);
    let mut definition = Definition::new(&mut functions[0]);
    definition.promises.insert(Promises::default()).volatile = Regions::All;
    optimizer
        .run_batch(&mut [definition], &*isa(), Inference::default())
        .unwrap();
    assert_eq!(optimizer.effects_of(&name("get")), None);
    assert_eq!(optimizer.options_mut().promises, Promises::default());
}

#[test]
fn effects_climb_a_long_chain_of_calls() {
    const DEPTH: usize = 20_000;
    let link = |i| {
        format!(
            "function %f{i}() {{\nfn0 = %f{}()\nblock0:\ncall fn0()\nreturn\n}}\n",
            i + 1
        )
    };
    let mut text: String = (0..DEPTH).map(link).collect();
    text += &format!("function %f{DEPTH}() {{\nblock0:\nreturn\n}}");
    let mut optimizer = optimizer();
    run_batch(&mut optimizer, &mut parse(&text), Inference::default());
    assert!(optimizer.effects_of(&name("f0")).unwrap().returns);
}

/// Whether the call to `%square`, whose argument is invariant, is still in a loop after optimising.
fn calls_in_a_loop(callee_comment: &str) -> bool {
    let text = format!(
        "function %caller(i64, i64) -> i64 {{
             fn0 = colocated %square(i64) -> i64 {callee_comment}
         block0(v0: i64, v1: i64):
             jump block1(v1, v1)
         block1(v2: i64, v3: i64):
             v4 = call fn0(v0)
             v5 = iadd v3, v4
             v6 = iconst.i64 1
             v7 = isub v2, v6
             brif v7, block1(v7, v5), block2
         block2:
             return v5
         }}
         function %square(i64) -> i64 {{
         block0(v0: i64):
             v1 = imul v0, v0
             return v1
         }}"
    );
    let mut file = SourceFile::parse("calls.clif", &text).unwrap();
    file.optimize(&*isa(), &Options::default()).unwrap();
    let mut context = cranelift_codegen::Context::for_function(file.functions[0].func.clone());
    context.flowgraph();
    context.compute_loop_analysis();
    let func = &context.func;
    let in_loops = func
        .layout
        .blocks()
        .filter(|&block| context.loop_analysis.innermost_loop(block).is_some());
    let mut insts = in_loops.flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| func.dfg.insts[inst].opcode().is_call())
}

#[test]
fn a_file_is_optimised_as_a_batch() {
    assert!(!calls_in_a_loop(""));
    assert!(calls_in_a_loop("; effects: unknown"));
}
