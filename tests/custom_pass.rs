//! The pass in `examples/merge_stores.rs` does what it says, and keeps behaviour.

#![cfg(feature = "testing")]

#[expect(dead_code, reason = "its `main` is not called here")]
#[path = "../examples/merge_stores.rs"]
mod example;

use clif_opt::testing::dice::{Dice, seeded_bytes};
use clif_opt::testing::generator::generate;
use clif_opt::testing::program::{Program, Rewrite};
use clif_opt::testing::script;
use clif_opt::testing::target::x86_64;
use clif_opt::text::SourceFile;
use clif_opt::{Optimizer, Options};

/// Runs the pass on the first function, has the oracle judge it, and gives the stores saved.
fn judge(program: &Program) -> usize {
    let mut options = Options::default();
    (options.verify, options.promises) = (true, program.promises.clone());
    let (isa, mut edited) = (x86_64(), program.functions.clone());
    let saved = Optimizer::new(options).edit(&mut edited[0], &*isa, example::merge_stores);
    let rewrite = Rewrite::new(&program.functions, &edited[..1], &*isa).unwrap();
    let verdict = rewrite.judge(&program.effects, &program.promises, &program.inputs, 20_000);
    assert!(verdict.is_ok(), "{}\n{}", program.functions[0], edited[0]);
    saved.unwrap().unwrap_or(0)
}

/// A diamond whose arms store to one cell. `after` follows the second store.
fn diamond(after: &str) -> Program {
    let text = format!(
        "function %f(i64, i64) {{
        block0(v0: i64, v1: i64):
            brif v1, block1, block2
        block1:
            store notrap v1, v0
            jump block3
        block2:
            store notrap v0, v0
            {after}
            jump block3
        block3:
            return
        }}
        ; input: 0x100000, 0
        ; input: 0x100000, 1"
    );
    let file = SourceFile::parse("diamond.clif", &text).unwrap();
    let cases = script::parse(&file).unwrap();
    Program {
        objects: Vec::new(),
        functions: file.funcs().into_iter().cloned().collect(),
        effects: Default::default(),
        promises: Default::default(),
        inputs: cases.into_iter().map(|case| case.input).collect(),
    }
}

#[test]
fn stores_merge_past_an_unrelated_load() {
    assert_eq!(judge(&diamond("v2 = load.i64 notrap v0+8")), 1);
}

#[test]
fn a_store_that_is_observed_stays() {
    for observer in ["trapz v1, user1", "v2 = load.i32 notrap v0+4"] {
        assert_eq!(judge(&diamond(observer)), 0, "{observer}");
    }
}

#[test]
fn generated_programs_keep_their_behaviour() {
    for seed in 0..200 {
        judge(&generate(&mut Dice::new(&seeded_bytes(seed))));
    }
}

#[test]
fn a_load_loses_can_move_when_a_pass_gives_it_another_address() {
    // Under the test the two parameters are equal, but only the first is valid everywhere.
    let text = "function %f(i64, i64) -> i64 {
        block0(v0: i64, v1: i64):
            v2 = load.i64 notrap can_move v0+8
            v3 = icmp eq v0, v1
            brif v3, block1, block2
        block1:
            v4 = load.i64 notrap can_move v0
            return v4
        block2:
            return v2
        }";
    let mut func = cranelift_reader::parse_functions(text).unwrap().remove(0);
    let substitute = |cx: &mut clif_opt::Context| {
        let blocks: Vec<_> = cx.func().layout.blocks().collect();
        let other = cx.func().dfg.block_params(blocks[0])[1];
        cx.map_operands(clif_opt::ir::first_inst(cx.func(), blocks[1]), |_| other);
    };
    let mut optimizer = Optimizer::new(Options::default());
    (optimizer.edit(&mut func, &*x86_64(), substitute)).unwrap();
    let text = func.to_string();
    assert!(text.contains("load.i64 notrap can_move v0+8"), "{text}");
    assert!(text.contains("load.i64 notrap v1"), "{text}");
}
