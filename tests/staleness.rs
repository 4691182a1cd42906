//! The oracle's second thread tells loops that keep to the staleness limit from those that do not.

use clif_opt::Promises;
use clif_opt::testing::oracle::{Difference, HEAP, Input};
use clif_opt::testing::program::{Failure, Rewrite};
use clif_opt::testing::target::x86_64;
use cranelift_codegen::data_value::DataValue;

const LIMIT: u32 = 16;

/// Counts in `v0+8` while `v0+0` is zero. The flag is loaded afresh every `loads` iterations, and
/// the count stored every `stores`; both are powers of two. `tested` is what the exit tests.
fn waiting_loop(loads: u64, stores: u64, tested: &str) -> String {
    let (load_mask, store_mask) = (loads - 1, stores - 1);
    format!(
        "function %f(i64) {{
        block0(v0: i64):
            v1 = iconst.i64 0
            jump block1(v1, v1)
        block1(v2: i64, v3: i64):
            v4 = iconst.i64 {load_mask}
            v5 = band v2, v4
            brif v5, block3(v3), block2
        block2:
            sequence_point
            v6 = load.i64 v0
            jump block3(v6)
        block3(v7: i64):
            v8 = iconst.i64 {store_mask}
            v9 = band v2, v8
            brif v9, block5, block4
        block4:
            store v2, v0+8
            jump block5
        block5:
            v10 = iconst.i64 1
            v11 = iadd v2, v10
            brif {tested}, block6, block1(v11, v7)
        block6:
            return
        }}"
    )
}

fn difference(subject: &str, promises: &Promises) -> Option<Difference> {
    let [original, optimised] = [&waiting_loop(1, 1, "v7"), subject]
        .map(|text| cranelift_reader::parse_functions(text).unwrap());
    let isa = x86_64();
    let rewrite = Rewrite::new(&original, &optimised, &*isa).unwrap();
    let input = Input {
        args: vec![DataValue::I64(HEAP as i64)],
        ..Input::default()
    };
    let rewrite = rewrite.with_staleness_limit(Some(LIMIT));
    match rewrite.judge(&Default::default(), promises, &[input], 6_000) {
        Ok(_) => None,
        Err(Failure::Miscompile { difference, .. }) => Some(difference),
        Err(crash) => panic!("{crash}"),
    }
}

#[test]
fn strips_within_the_limit_pass() {
    let subject = waiting_loop(LIMIT.into(), LIMIT.into(), "v7");
    assert!(difference(&subject, &Promises::default()).is_none());
}

#[test]
fn a_load_that_stays_stale_is_noticed() {
    // Hoisted for good, reloaded too seldom, and reloaded in vain.
    for (loads, tested) in [(1 << 40, "v7"), (256, "v7"), (1, "v1")] {
        let found = difference(&waiting_loop(loads, 1, tested), &Promises::default());
        let is_stale = matches!(found, Some(Difference::Stale { address: HEAP, .. }));
        assert!(is_stale, "{loads}: {found:?}");
    }
}

#[test]
fn a_store_that_is_held_back_is_noticed() {
    for stores in [1 << 40, 256] {
        let found = difference(&waiting_loop(1, stores, "v7"), &Promises::default());
        let is_unwritten = matches!(found, Some(Difference::Unwritten { .. }));
        assert!(is_unwritten, "{stores}: {found:?}");
    }
}

#[test]
fn unshared_memory_may_stay_stale() {
    let mut promises = Promises::default();
    promises.unshared = clif_opt::Regions::All;
    assert!(difference(&waiting_loop(1 << 40, 1 << 40, "v7"), &promises).is_none());
}
