//! Which of the walker's answers an edit drops, and which it keeps.

use crate::{append_store, block, edit, first, parse};
use clif_opt::cfg::Edge;
use clif_opt::memssa::{MemorySsa, State};
use clif_opt::testing::edits::naive_clobber;
use clif_opt::testing::shapes::DIAMONDS;
use clif_opt::{Context, ir};
use cranelift_codegen::ir::{AliasRegion, MemFlagsData};

const DIAMOND: &str = r#"
function %f(i64, i64) {
    region0 = 0 "first"
    region1 = 1 "second"
block0(v0: i64, v1: i64):
    store v1, v0+8
    brif v1, block1, block2
block1:
    store region0 v1, v0
    jump block3
block2:
    store v1, v0+16
    jump block3
block3:
    v2 = load.i64 region0 v0
    jump block4
block4:
    v3 = load.i64 v0+8
    return
}"#;

/// The clobber of the load that starts a block, and whether the cache had it.
fn ask(cx: &mut Context, number: u32) -> (State, bool) {
    let load = cx.access(first(cx, number)).unwrap();
    let hits = cx.query().1.hits();
    (cx.clobber_of(&load), cx.query().1.hits() > hits)
}

#[test]
fn deleting_a_store_in_one_arm_improves_only_what_it_blocked() {
    edit(&parse(DIAMOND), |cx| {
        let top = State::Def(first(cx, 0));
        assert_eq!(ask(cx, 3), (State::Phi(block(3)), false));
        assert_eq!(ask(cx, 3), (State::Phi(block(3)), true));
        assert_eq!(ask(cx, 4), (top, false));
        cx.remove_inst(first(cx, 1));
        assert!(cx.memory().has_phi(block(3)));
        assert_eq!(ask(cx, 3), (State::LiveOnEntry, false));
        assert_eq!(ask(cx, 4), (top, true));
    });
}

#[test]
fn inserting_a_store_drops_only_what_it_may_write() {
    edit(&parse(DIAMOND), |cx| {
        let (phi, top) = (ask(cx, 3).0, ask(cx, 4).0);
        append_store(cx, 2, 24);
        assert_eq!([ask(cx, 3), ask(cx, 4)], [(phi, true), (top, true)]);
        append_store(cx, 2, 8);
        assert_eq!([ask(cx, 3), ask(cx, 4)], [(phi, true), (phi, false)]);
    });
}

#[test]
fn an_edit_to_an_edge_drops_only_the_answers_that_cross_it() {
    edit(&parse(DIAMOND), |cx| {
        let (phi, top) = (ask(cx, 3).0, ask(cx, 4).0);
        cx.split_block(ir::terminator(cx.func(), block(4)));
        assert_eq!([ask(cx, 3), ask(cx, 4)], [(phi, true), (top, true)]);
        cx.split_edge(Edge::new(block(3), 0));
        assert_eq!(ask(cx, 3), (phi, true));
        cx.fold_branch(Edge::new(block(0), 1));
        assert_eq!(ask(cx, 3), (State::LiveOnEntry, false));
    });
}

#[test]
fn a_store_that_changes_its_region_blocks_no_longer() {
    edit(&parse(DIAMOND), |cx| {
        assert_eq!(ask(cx, 3).0, State::Phi(block(3)));
        let flags = MemFlagsData::new().with_alias_region(Some(AliasRegion::from_u32(1)));
        cx.set_flags(first(cx, 1), flags);
        assert_eq!(ask(cx, 3).0, State::LiveOnEntry);
    });
}

#[test]
fn an_address_is_followed_through_block_parameters() {
    let func = parse(
        "function %f(i64, i64) {
        block0(v0: i64, v1: i64):
            brif v1, block1, block2
        block1:
            store v1, v0+8
            jump block3(v0)
        block2:
            store v1, v1+8
            jump block3(v1)
        block3(v2: i64):
            v3 = load.i64 v2
            return
        }",
    );
    edit(&func, |cx| {
        assert_eq!(ask(cx, 3).0, State::LiveOnEntry);
        append_store(cx, 1, 0);
        assert_eq!(ask(cx, 3).0, State::Phi(block(3)));
    });
}

#[test]
fn a_walk_that_runs_out_of_steps_stops_below_the_clobber() {
    edit(&DIAMONDS.with_pieces(150), |cx| {
        let blocks = cx.graph().rpo();
        let accesses = ir::insts_of(cx.func(), &blocks).filter_map(|inst| cx.access(inst));
        let mut cut_short = 0;
        for access in accesses.collect::<Vec<_>>() {
            let (start, location) = (cx.state_before(access.inst), cx.location(&access));
            let found = cx.clobber(start, location);
            let (mut query, _) = cx.query();
            let furthest = naive_clobber(&mut query, start, location);
            let dominates = |a, b| MemorySsa::dominates(query.func, query.structure, a, b);
            assert!(dominates(furthest, found) && dominates(found, start));
            cut_short += usize::from(found != furthest);
        }
        assert!(cut_short > 0);
    });
}
