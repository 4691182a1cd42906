//! Planted bugs: the oracle must catch each kind of difference, and allow what is legal.

mod plant;

use super::{HEAP, Signal};
use crate::{ParamPromise, Reach, Regions};
use plant::{Plant, expect};

const STORE_THEN_CALL: &str = "store region0 v1, v0 / call fn0(v3, v3) / return v1";
const CALL_THEN_STORE: &str = "call fn0(v3, v3) / store region0 v1, v0 / return v1";

#[test]
fn results_and_traps() {
    expect("expected return 1, got return 2", "return v1", "return v2");
    expect("got trap user2", "trap user1", "trap user2");
    expect("got trap user1 @0002", "@1 trap user1", "@2 trap user1");
    expect(
        "got trap heap_oob",
        "return v1",
        "v5 = load.i64 v3 / return v1",
    );
    expect(
        "got trap heap_oob",
        "return v1",
        "store v3, v0+4092 / return v1",
    );
    expect(
        "got trap int_divz",
        "return v1",
        "v5 = udiv v1, v3 / return v1",
    );
    expect("same", "@1 trapz v3, user1 / return v1", "@1 trap user1");
}

#[test]
fn termination() {
    let spin = "jump block1 / block1: / jump block1";
    expect("expected no end", spin, "return v1");
    expect("got no end", "return v1", spin);
    expect("same", spin, spin);
    expect("at `no end`", &format!("store v1, v0 / {spin}"), spin);
    let slow = "jump block1(v3) / block1(v5: i64): / v6 = iadd v5, v1 / v7 = ushr v6, v2 /
        v8 = ireduce.i8 v7 / v9 = iconst.i8 100 / v10 = icmp eq v8, v9 /
        brif v10, block2, block1(v6) / block2: / return v1";
    expect("same", slow, "return v1");
}

#[test]
fn memory_at_a_return_and_at_a_trap() {
    expect("at `return 1`", "store v1, v0 / return v1", "return v1");
    let (before, after) = ("store v1, v0 / trap user1", "trap user1");
    expect("at `trap user1`", before, after);
    Plant::promising(|promises| promises.traps_are_fatal = true).expect("same", before, after);
    expect("same", "store v1, v4 / trap user1", "trap user1");
    expect(
        "same",
        "store v2, v0 / store v1, v0 / return v1",
        "store v1, v0 / return v1",
    );
}

#[test]
fn calls_and_their_arguments() {
    let call = "call fn0(v1, v1) / return v1";
    expect("got none", call, "return v1");
    expect("to be none", "return v1", call);
    expect(
        "got call %outside(0x1, 0x2)",
        call,
        "call fn0(v1, v2) / return v1",
    );
    Plant::declaring(Reach::Anything, Reach::Nothing).expect("same", call, "return v1");
    expect(
        "same",
        "store v3, v0 / return v1",
        "v5 = iconst.i64 8 / call fn2(v0, v3, v5) / return v1",
    );
}

#[test]
fn a_call_sees_what_its_effects_allow() {
    expect("at `call %outside", STORE_THEN_CALL, CALL_THEN_STORE);
    let reading = |reads| Plant::declaring(reads, Reach::Arguments);
    for (verdict, reads) in [
        ("at `call", Reach::Anything),
        ("at `call", Reach::Regions(vec![0])),
        ("same", Reach::Regions(vec![1])),
        ("same", Reach::Arguments),
        ("same", Reach::Nothing),
    ] {
        reading(reads).expect(verdict, STORE_THEN_CALL, CALL_THEN_STORE);
    }
    let pass = |body: &str| body.replace("fn0(v3", "fn0(v0");
    reading(Reach::Arguments).expect("at `call", &pass(STORE_THEN_CALL), &pass(CALL_THEN_STORE));
}

#[test]
fn slots_are_visible_once_they_escape() {
    let call = "call fn0(v3, v3) / return v1";
    for (verdict, escape) in [
        ("same", ""),
        ("at `call", "call fn0(v4, v3) /"),
        ("at `call", "store v4, v0 /"),
        ("same", "store v4, v0 / store v3, v0 /"),
    ] {
        let after = format!("store v3, v4 / {escape} {call}");
        expect(
            verdict,
            &format!("store v3, v4 / {escape} store v1, v4 / {call}"),
            &after,
        );
    }
}

#[test]
fn side_tables() {
    let mapped = "store v1, v4 / call fn0(v3, v3), stack_map=[i64 @ ss0+0]";
    let reloaded = format!("{mapped} / v5 = load.i64 v4 / return v5");
    expect("got return 1", &reloaded, &format!("{mapped} / return v1"));
    expect(
        "at `call",
        &reloaded,
        &reloaded.replace("store v1", "store v2"),
    );
    expect(
        "event 0",
        &reloaded,
        &reloaded.replace(", stack_map=[i64 @ ss0+0]", ""),
    );
    expect(
        "event 0",
        "<1> sequence_point / return v1",
        "sequence_point / return v1",
    );
    expect("same", "return v1", "sequence_point / return v1");
}

#[test]
fn barriers() {
    expect(
        "at `fence",
        "store v1, v0 / fence / return v1",
        "fence / store v1, v0 / return v1",
    );
    let second = "atomic_store v2, v0 / return v1";
    expect(
        "event 0",
        &format!("atomic_store v1, v0 / {second}"),
        second,
    );
    let add = "v5 = atomic_rmw.i64 add v0, v2 / v6 = atomic_cas.i64 v0, v2, v1 /";
    expect(
        "expected return 1, got return 2",
        &format!("{add} v7 = load.i64 v0 / return v7"),
        &format!("{add} return v6"),
    );
}

#[test]
fn exceptions() {
    let catch = "try_call fn1(v1, v2), sig0, block1, [tag0: block1, tag1: block2(exn0)] /
        block1: / return v3 / block2(v5: i64): / return v5";
    expect(
        "expected return 2, got throw tag1",
        catch,
        &catch.replace("tag1", "tag7"),
    );
}

#[test]
fn invented_stores() {
    let write_back = "v5 = load.i64 region0 v0 / store region0 v5, v0 / return v5";
    let load = "v5 = load.i64 region0 v0 / return v5";
    expect("invented store", load, write_back);
    expect(
        "invented store",
        "store v1, v0 / return v1",
        "store v2, v0 / store v1, v0 / return v1",
    );
    expect(
        "invented store",
        "istore8 v1, v0 / return v1",
        "store v1, v0 / return v1",
    );
    expect("same", "return v1", "store v1, v4 / return v1");
    let unshared = Plant::promising(|promises| promises.unshared = Regions::Only(vec![0]));
    unshared.expect("same", load, write_back);
}

#[test]
fn invented_loads() {
    let load = "v5 = load.i64 notrap v0+8 / return v1";
    expect("invented load", "return v1", load);
    expect(
        "same",
        "return v1",
        &load.replace("notrap", "notrap can_move"),
    );
    let around = "store v1, v0 / store v1, v0+16 /";
    expect(
        "same",
        &format!("{around} return v1"),
        &format!("{around} {load}"),
    );
    let call = format!("{around} call fn0(v3, v3) /");
    expect(
        "invented load",
        &format!("{call} return v1"),
        &format!("{call} {load}"),
    );
    for (verdict, dereferenceable) in [("invented load", 15), ("same", 16)] {
        let promise = ParamPromise {
            no_alias: false,
            dereferenceable,
        };
        Plant::promising(|promises| promises.params = vec![promise]).expect(
            verdict,
            "return v1",
            load,
        );
    }
}

#[test]
fn false_flags_in_the_subject() {
    expect(
        "faults at 0x0",
        "v5 = load.i64 v3 / return v5",
        "v5 = load.i64 notrap v3 / return v5",
    );
    expect(
        "faults",
        "return v1",
        "v5 = load.i64 notrap v4+1 / return v1",
    );
    expect(
        "misaligned",
        "store v1, v0+1 / return v1",
        "store aligned v1, v0+1 / return v1",
    );
}

#[test]
fn volatile_accesses_and_polls() {
    let once = "v5 = load.i64 region1 v0 / return v5";
    let twice = format!("v6 = load.i64 region1 v0 / {once}");
    expect("same", &twice, once);
    let volatile = Plant::promising(|promises| promises.volatile = Regions::Only(vec![1]));
    volatile.expect("volatile access 1", &twice, once);

    let signal = Some(Signal {
        address: HEAP,
        period: 3,
    });
    let spin = "jump block1 / block1: / POLL brif v5, block2, block1 / block2: / return v1";
    let poll = "v5 = load.i32 v0 /";
    let hoisted = format!("{poll} {}", spin.replace("POLL", ""));
    let plant = Plant {
        signal,
        ..Plant::default()
    };
    plant.expect("got no end", &spin.replace("POLL", poll), &hoisted);
    plant.expect("expected 2 loads of the signal, got 1", &twice, once);
}

#[test]
fn byte_order_and_extension() {
    let returns = |value: i64, body: &str| {
        expect(
            &format!("expected return {value},"),
            &format!("{body} / return v6"),
            "trap user1",
        );
    };
    returns(1 << 56, "store big v1, v0 / v6 = load.i64 little v0");
    returns(
        -256,
        "v5 = iconst.i64 255 / istore16 v5, v0 / v6 = sload16.i64 big v0",
    );
    returns(
        -1,
        "v5 = ineg v1 / store v5, v0 / v7 = sload32x2 v0 / v6 = extractlane v7, 1",
    );
    returns(
        2 << 56,
        "store v2, v0+8 / v5 = load.i64x2 big v0 / v6 = extractlane v5, 1",
    );
    returns(
        1,
        "store v1, v0+4088 / v6 = load.i64 v0+4088 / v7 = load.i128 v0+4088",
    );
}

#[test]
fn an_undefined_reference_proves_nothing() {
    for (why, body) in [
        ("faults", "v5 = load.i64 notrap v3"),
        ("read before it is written", "v5 = load.i64 v4"),
        (
            "two regions",
            "store region0 v1, v0 / store region1 v1, v0+4",
        ),
        (
            "`readonly`",
            "v5 = load.i64 readonly region0 v0 / store v1, v0",
        ),
        ("not modelled", "v5 = get_frame_pointer.i64"),
    ] {
        let verdict = Plant::default().verdict(&format!("{body} / return v1"), "return v2");
        assert!(
            verdict.starts_with("unknown") && verdict.contains(why),
            "{verdict}"
        );
    }
    let initialised = "store region0 v1, v0 / v5 = load.i64 readonly region0 v0";
    expect(
        "got return 0",
        &format!("{initialised} / return v5"),
        &format!("{initialised} / return v3"),
    );
}

#[test]
fn a_false_promise_proves_nothing() {
    let promising = |no_alias, dereferenceable| {
        Plant::promising(|promises| {
            promises.params = vec![ParamPromise {
                no_alias,
                dereferenceable,
            }]
        })
    };
    let stores =
        "v5 = iadd v0, v1 / store v1, v5 / v6 = iconst.i64 0x100000 / store v1, v6+8 / return v1";
    promising(true, 0).expect("unknown: parameter 0 has an alias", stores, "return v2");
    promising(true, 0).expect("got return 2", &stores.replace("+8", "+9"), "return v2");
    promising(false, 0x2001).expect("not dereferenceable", "return v1", "return v2");
}

#[test]
fn symbols_are_told_apart_by_name() {
    let store = |global, offset| {
        format!("v5 = symbol_value.i64 {global} / store v1, v5+{offset} / return v1")
    };
    expect("same", &store("gv0", 8), &store("gv1", 0));
    expect("at `return 1`", &store("gv0", 8), &store("gv2", 8));
}

#[test]
fn a_movable_load_vouches_for_its_bytes_without_running() {
    let skipped = |address: &str| {
        format!(
            "brif v3, block1, block2 / block1: / v6 = load.i64 notrap can_move {address} / return v6 / block2: / return v1"
        )
    };
    let hoisted = |address: &str| format!("v5 = load.i64 notrap {address} / return v1");
    expect("same", &skipped("v0+8"), &hoisted("v0+8"));
    expect("invented load", &skipped("v0+8"), &hoisted("v0+9"));
    expect(
        "unknown: 0x0 is not dereferenceable",
        &skipped("v3"),
        &hoisted("v3"),
    );
    expect(
        "unknown: a `can_move` load",
        &format!("v7 = ishl v3, v1 / {}", skipped("v7")),
        &hoisted("v3"),
    );
}
