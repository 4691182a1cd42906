//! Large functions optimise on a small stack, within the growth budget, and with full precision.
//! `benches/scale.rs` measures how long they take.

#![cfg(feature = "testing")]

use clif_opt::testing::check::{Effort, check};
use clif_opt::testing::shapes::{self, Shape};
use clif_opt::testing::target::x86_64;
use clif_opt::text::SourceFile;
use clif_opt::{Growth, Optimizer, Options, Reason, Remark, Transform, ir};
use cranelift_codegen::ir::Function;

/// Triage passes over some shapes, so each is tried without it too.
const PIPELINES: [&str; 2] = ["default", "exhaustive"];

/// Optimises on a small stack.
fn remarks(func: &mut Function, pipeline: &str, growth: Growth) -> Vec<Remark> {
    let mut options = Options::default();
    options.pipeline = pipeline.parse().unwrap();
    (options.remarks, options.growth) = (true, growth);
    let mut optimizer = Optimizer::new(options);
    shapes::on_small_stack(|| optimizer.run(func, &*x86_64()).map(drop).unwrap());
    optimizer.report().remarks.clone()
}

/// The transforms that were applied.
fn optimize(func: &mut Function, pipeline: &str, growth: Growth) -> Vec<Transform> {
    let remarks = remarks(func, pipeline, growth).into_iter();
    let applied = remarks.filter(|remark| remark.declined.is_none());
    applied.map(|remark| remark.transform).collect()
}

/// Compares with a run that may copy nothing, since promotion adds instructions of its own. The
/// last loop to be copied may overdraw the budget by its tests, hence the factor.
fn assert_within_budget(mut func: Function, pipeline: &str) -> Vec<Transform> {
    let growth = Growth::default();
    let budget = growth.instructions + shapes::size(&func) * growth.percent / 100;
    let mut uncopied = func.clone();
    let nothing = Growth {
        instructions: 0,
        percent: 0,
    };
    optimize(&mut uncopied, pipeline, nothing);
    let transforms = optimize(&mut func, pipeline, growth);
    let added = shapes::size(&func).saturating_sub(shapes::size(&uncopied));
    assert!(
        added <= 2 * budget,
        "{} grew by {added} of {budget}",
        func.name
    );
    transforms
}

#[test]
fn every_shape_stays_within_the_stack_and_the_budget() {
    for shape in Shape::ALL {
        for pipeline in PIPELINES {
            assert_within_budget(shape.with_size(5000), pipeline);
        }
    }
}

#[test]
fn every_shape_keeps_its_behaviour() {
    let mut options = Options::default();
    options.verify = true;
    let effort = Effort {
        attempts: 0,
        fuel: 100_000,
    };
    for shape in Shape::ALL {
        let file = SourceFile::parse(shape.name, &shape.text(300)).unwrap();
        for pipeline in PIPELINES {
            options.pipeline = pipeline.parse().unwrap();
            let findings = check(&file, &*x86_64(), &options, effort).unwrap();
            assert_eq!(findings[0].agreed, 1, "{findings:?}");
        }
    }
}

#[test]
fn up_to_twenty_invariant_conditions_stay_within_the_budget() {
    for pipeline in PIPELINES {
        let funcs = (1..=20).map(|count| shapes::INVARIANT_BRANCHES.with_pieces(count));
        let transforms: Vec<_> = funcs
            .flat_map(|func| assert_within_budget(func, pipeline))
            .collect();
        assert!(transforms.contains(&Transform::UnswitchFull));
    }
}

#[test]
fn five_thousand_loops_in_a_row_are_all_optimised() {
    let mut func = shapes::LOOPS_IN_A_ROW.with_pieces(5000);
    let transforms = optimize(&mut func, "default", Growth::default());
    let hoists = transforms.iter().filter(|&&t| t == Transform::HoistCheck);
    assert!(hoists.count() >= 5000);
}

#[test]
fn a_load_is_hoisted_past_five_thousand_unrelated_stores() {
    let mut func = shapes::UNRELATED_STORES.with_pieces(5000);
    optimize(&mut func, "default", Growth::default());
    Optimizer::new(Options::default()).analyze(&func, &*x86_64(), |cx| {
        let (structure, blocks) = (cx.structure(), cx.graph().rpo());
        let accesses = ir::insts_of(cx.func(), &blocks).filter_map(|inst| cx.access(inst));
        let loops: Vec<_> = (accesses.filter(|access| !access.is_store))
            .map(|load| structure.loop_of(ir::block_of(cx.func(), load.inst)))
            .collect();
        assert_eq!((structure.loops().len(), loops), (1, vec![None]));
    });
}

/// A loop that tests at the bottom, too large to get every pass unasked, with one load of `pointer`.
fn long_loop(pointer: &str) -> Function {
    let stores: String = (1..600)
        .map(|field| format!("store notrap v4, v0+{}\n", 8 * field))
        .collect();
    let text = format!(
        "function %fill(i64, i64, i64) -> i64 {{
         block0(v0: i64, v1: i64, v2: i64):
             jump block1(v2)
         block1(v4: i64):
             {stores}
             v5 = load.i64 notrap {pointer}
             v6 = iadd v4, v5
             brif v6, block1(v6), block2
         block2:
             return v6
         }}"
    );
    cranelift_reader::parse_functions(&text).unwrap().remove(0)
}

#[test]
fn triage_keeps_a_large_loop_with_a_load_to_hoist() {
    let transforms = optimize(&mut long_loop("v0"), "default", Growth::default());
    assert!(transforms.contains(&Transform::HoistLoad));
}

#[test]
fn triage_keeps_a_large_loop_with_several_loads_that_a_store_may_hit() {
    let second = "v1\n v7 = load.i64 notrap v1+8\n store notrap v7, v0";
    let remarks = remarks(&mut long_loop(second), "default", Growth::default());
    assert!(remarks.iter().any(|remark| remark.pass == "licm"));
}

#[test]
fn triage_leaves_a_large_loop_that_looks_optimised_untouched() {
    let mut func = long_loop("v1");
    let before = func.clone();
    assert_eq!(optimize(&mut func, "default", Growth::default()), []);
    assert!(func == before);
}

#[test]
fn triage_says_which_accesses_it_has_skipped() {
    let remarks = remarks(&mut long_loop("v1"), "default", Growth::default());
    let reasons: Vec<_> = remarks
        .iter()
        .map(|remark| remark.declined.map(|refusal| refusal.reason))
        .collect();
    assert_eq!(reasons, [Some(Reason::Skipped); 600]);
}
