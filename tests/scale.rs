//! Large functions optimise on a small stack, within the growth budget, and with full precision.
//! `benches/scale.rs` measures how long they take.

#![cfg(feature = "testing")]

use clif_opt::cfg::Edge;
use clif_opt::testing::check::{Effort, check};
use clif_opt::testing::shapes::{self, Shape};
use clif_opt::testing::target::x86_64;
use clif_opt::text::SourceFile;
use clif_opt::{Context, Growth, Optimizer, Options, Reason, Remark, Transform, ir};
use cranelift_codegen::ir::{
    AliasRegionData, Block, Function, InstBuilder, MemFlagsData, Value, types,
};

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

/// Checks that the output is at most three times the input, plus a constant.
fn assert_within_budget(mut func: Function, pipeline: &str) -> Vec<Transform> {
    let before = shapes::size(&func);
    let transforms = optimize(&mut func, pipeline, Growth::default());
    let after = shapes::size(&func);
    assert!(
        after <= 3 * before + 4000,
        "{}: {before} to {after}",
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
fn copies_are_charged_for_their_tables_and_arguments() {
    for shape in [shapes::BIG_TABLE, shapes::WIDE_CALL] {
        let [small, large] = [2, 3000].map(|pieces| {
            let mut func = shape.with_pieces(pieces);
            let before = shapes::size(&func);
            optimize(&mut func, "exhaustive", Growth::default());
            shapes::size(&func).saturating_sub(before)
        });
        assert!(small > 10, "{} is worth copying", shape.name);
        assert!(large < 1000, "{} grew by {large}", shape.name);
    }
}

/// Runs `pass` on a function of two blocks, and checks whether it was undone.
fn assert_undone(is_undone: bool, pass: impl FnOnce(&mut Context, Block, Value)) {
    let text = "function %f(i64) {\nblock0(v0: i64):\njump block1\nblock1:\nreturn\n}";
    let input = cranelift_reader::parse_functions(text).unwrap().remove(0);
    let (mut func, mut options) = (input.clone(), Options::default());
    options.remarks = true;
    let mut optimizer = Optimizer::new(options);
    let pass = |cx: &mut Context| pass(cx, Block::from_u32(0), Value::from_u32(0));
    let result = optimizer.edit(&mut func, &*x86_64(), pass).unwrap();
    assert_eq!((result.is_none(), func == input), (is_undone, is_undone));
    let remarks = optimizer.report().remarks.iter().map(Remark::to_string);
    let expected = is_undone.then_some("custom: declined run-pass: budget");
    assert!(remarks.eq(expected));
}

#[test]
fn a_pass_that_overfills_a_block_is_undone() {
    for (count, is_undone) in [(65_535, false), (65_536, true), (70_000, true)] {
        assert_undone(is_undone, |cx, entry, value| {
            for _ in 0..count {
                cx.push_param(Block::from_u32(1), types::I64);
                cx.push_arg(Edge::new(entry, 0), value);
            }
        });
    }
}

#[test]
fn a_pass_that_overfills_the_table_of_flags_is_undone() {
    for (count, is_undone) in [(1000, false), (70_000, true)] {
        assert_undone(is_undone, |cx, entry, value| {
            let loaded = cx.append(entry, |at| {
                at.ins().load(types::I8, MemFlagsData::new(), value, 0)
            });
            let load = ir::defining_inst(cx.func(), loaded).unwrap();
            for user_id in 0..count {
                let region = cx.append(entry, |at| {
                    let description = "".into();
                    (at.func.dfg.alias_regions).insert(AliasRegionData {
                        user_id,
                        description,
                    })
                });
                cx.set_flags(load, MemFlagsData::new().with_alias_region(Some(region)));
            }
        });
    }
}

/// More values leave the loop than one block can take as parameters.
#[test]
fn seventy_thousand_values_leave_a_loop() {
    let mut file = SourceFile::parse("live_out", &shapes::LIVE_OUT.text(70_000)).unwrap();
    let func = &mut file.functions[0].func;
    let growth = Growth {
        instructions: 1_000_000,
        percent: 0,
    };
    optimize(func, "loop-form,peel,version", growth);
    assert!(
        func.layout
            .blocks()
            .all(|block| func.dfg.num_block_params(block) <= 65_535)
    );
    file.verify(&*x86_64()).unwrap();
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
            .flat_map(|mut func| {
                let before = shapes::size(&func);
                let transforms = optimize(&mut func, pipeline, Growth::default());
                assert!(shapes::size(&func) <= before + 2 * Growth::default().instructions);
                transforms
            })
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
            .map(|lp| lp.map(|lp| structure.height(lp)))
            .collect();
        // It is loaded again for each strip of the loop.
        assert_eq!((structure.loops().len(), loops), (2, vec![Some(1)]));
    });
}

/// A loop that tests at the bottom, with one load of `pointer`. It has a region, as tuned code has.
/// With `padding` instructions after it, it is a smaller part of its function.
fn long_loop(pointer: &str, padding: usize) -> Function {
    let padding: String = (0..padding)
        .map(|index| format!("v{} = imul v6, v1\n", 10 + index))
        .collect();
    let stores: String = (1..600)
        .map(|field| format!("store notrap v4, v0+{}\n", 8 * field))
        .collect();
    let text = format!(
        "function %fill(i64, i64, i64) -> i64 {{
             region0 = 0 \"heap\"
         block0(v0: i64, v1: i64, v2: i64):
             jump block1(v2)
         block1(v4: i64):
             {stores}
             v5 = load.i64 notrap {pointer}
             v6 = iadd v4, v5
             brif v6, block1(v6), block2
         block2:
             {padding}
             return v6
         }}"
    );
    cranelift_reader::parse_functions(&text).unwrap().remove(0)
}

#[test]
fn triage_keeps_a_large_loop_with_a_load_to_hoist() {
    let transforms = optimize(&mut long_loop("v0", 2000), "default", Growth::default());
    assert!(transforms.contains(&Transform::HoistLoad));
}

#[test]
fn triage_keeps_a_large_loop_with_several_loads_that_a_store_may_hit() {
    let second = "v1\n v7 = load.i64 notrap v1+8\n store notrap v7, v0";
    let remarks = remarks(&mut long_loop(second, 0), "default", Growth::default());
    assert!(remarks.iter().any(|remark| remark.pass == "licm"));
}

#[test]
fn triage_leaves_a_large_loop_that_looks_optimised_untouched() {
    let mut func = long_loop("v1", 2000);
    let before = func.clone();
    assert_eq!(optimize(&mut func, "default", Growth::default()), []);
    assert!(func == before);
}

#[test]
fn triage_says_which_accesses_it_has_skipped() {
    let remarks = remarks(&mut long_loop("v1", 2000), "default", Growth::default());
    let reasons: Vec<_> = remarks
        .iter()
        .map(|remark| remark.declined.map(|refusal| refusal.reason))
        .collect();
    assert_eq!(reasons, [Some(Reason::Skipped); 600]);
}
