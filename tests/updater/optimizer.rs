//! What the optimiser promises about whole runs.

use clif_opt::testing::dice::{Dice, seeded_bytes};
use clif_opt::testing::files::find_clif;
use clif_opt::testing::generator::generate;
use clif_opt::testing::target::x86_64;
use clif_opt::text::SourceFile;
use clif_opt::{Optimizer, Options};
use cranelift_codegen::ir::Function;
use std::thread;

fn kernels() -> Vec<Function> {
    let paths = find_clif(&["benches/kernels".into()]).unwrap();
    let files = paths.iter().map(|path| SourceFile::read(path).unwrap());
    let functions = files.flat_map(|file| file.functions);
    functions.map(|function| function.func).collect()
}

fn optimized(optimizer: &mut Optimizer, func: &Function) -> String {
    let mut func = func.clone();
    optimizer.run(&mut func, &*x86_64()).unwrap();
    func.to_string()
}

#[test]
fn memory_ssa_is_built_once_for_the_whole_pipeline() {
    // Verifying asks for MemorySSA after each pass that edits, so every later edit updates it.
    for verify in [false, true] {
        let mut optimizer = Optimizer::new(Options::default());
        optimizer.options_mut().verify = verify;
        for mut func in kernels() {
            let report = optimizer.run(&mut func, &*x86_64()).unwrap();
            let least = usize::from(verify && report.transforms > 0);
            let builds = report.memory_ssa_builds;
            assert!((least..=1).contains(&builds), "{}: {builds}", func.name);
        }
    }
}

#[test]
fn a_second_build_of_memory_ssa_is_counted() {
    // Inlining replaces the function wholesale, between a forwarding before it and one after.
    let text = "function %get(i64) -> i64 {
        block0(v0: i64):
            v1 = load.i64 v0
            return v1
        }
        function %f(i64) -> i64 {
            fn0 = %get(i64) -> i64
        block0(v0: i64):
            store v0, v0
            v1 = load.i64 v0
            v2 = call fn0(v1)
            return v2
        }";
    let mut options = Options::default();
    options.pipeline = "forward,inline,forward".parse().unwrap();
    let mut file = SourceFile::parse("test.clif", text).unwrap();
    let reports = file.optimize(&*x86_64(), &options).unwrap();
    assert_eq!(reports[1].memory_ssa_builds, 2);
}

#[test]
fn output_depends_on_neither_the_thread_nor_earlier_runs() {
    let mut functions = kernels();
    functions
        .extend((0..40).flat_map(|seed| generate(&mut Dice::new(&seeded_bytes(seed))).functions));
    let fresh = |func| optimized(&mut Optimizer::new(Options::default()), func);
    let expected: Vec<_> = functions.iter().map(fresh).collect();

    let mut optimizer = Optimizer::new(Options::default());
    for (func, expected) in functions.iter().zip(&expected) {
        assert_eq!(&optimized(&mut optimizer, func), expected);
    }
    // This compiles only because an optimiser is `Send`.
    let backwards = thread::spawn(move || {
        for (func, expected) in functions.iter().zip(&expected).rev() {
            assert_eq!(&optimized(&mut optimizer, func), expected);
        }
    });
    backwards.join().unwrap();
}
