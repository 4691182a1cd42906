//! Ways in which other compilers' updaters have gone wrong.

use crate::{append_store, block, edit, first, parse, phis, value};
use clif_opt::cfg::Edge;
use clif_opt::ir;
use clif_opt::memssa::{MemoryAccess, State};
use clif_opt::testing::shapes::{self, DEEP_NEST, DIAMONDS, LOOPS_IN_A_ROW};
use cranelift_codegen::ir::InstBuilder;

/// Two versions of an inner loop in an outer one, as unswitching leaves them.
const UNSWITCHED_NEST: &str = "
function %f(i64) {
block0(v0: i64):
    jump block1
block1:
    brif v0, block2, block4
block2:
    brif v0, block3, block6
block3:
    brif v0, block2, block1
block4:
    brif v0, block5, block6
block5:
    brif v0, block4, block1
block6:
    v1 = load.i64 v0
    brif v1, block1, block7
block7:
    return
}";

#[test]
fn a_store_in_a_nest_leaves_no_trivial_phi() {
    edit(&parse(UNSWITCHED_NEST), |cx| {
        let store = append_store(cx, 3, 0);
        assert_eq!(phis(cx), [1, 2, 6]);
        cx.move_to_end(store, block(1));
        assert_eq!(phis(cx), [1]);
        cx.move_to_end(store, block(5));
        assert_eq!(phis(cx), [1, 4, 6]);
        cx.remove_inst(store);
        assert_eq!(phis(cx), []);
    });
}

#[test]
fn an_unreachable_predecessor_gives_a_phi_no_input() {
    let func = parse(
        "function %f(i64) {
        block0(v0: i64):
            brif v0, block1, block3
        block1:
            jump block3
        block2:
            store v0, v0
            jump block3
        block3:
            return
        }",
    );
    edit(&func, |cx| {
        assert_eq!(phis(cx), []);
        let store = append_store(cx, 1, 0);
        cx.copy_blocks(&[block(1), block(2)]);
        let (query, _) = cx.query();
        let inputs = query.ssa.incoming(query.graph, block(3));
        let mut inputs: Vec<_> = inputs.map(|(_, state)| state).collect();
        inputs.sort();
        assert_eq!(inputs, [State::LiveOnEntry, State::Def(store)]);
    });
}

#[test]
fn a_store_sinks_to_exits_that_a_table_repeats() {
    let func = parse(
        "function %f(i64, i32) {
        block0(v0: i64, v1: i32):
            jump block1
        block1:
            brif v1, block2, block5
        block2:
            store v0, v0
            br_table v1, block2, [block3, block4, block3, block5, block4]
        block3:
            brif v1, block1, block5
        block4:
            jump block5
        block5:
            return
        }",
    );
    edit(&func, |cx| {
        let store = first(cx, 2);
        for index in 1..=5 {
            let exit = cx.block_after(Edge::new(block(2), index));
            cx.insert_copy(store, ir::first_inst(cx.func(), exit), |value| value);
            cx.verify_memory().unwrap();
        }
        cx.remove_inst(store);
        assert_eq!(phis(cx), [1, 3, 4, 5]);
    });
}

#[test]
fn users_of_a_store_that_a_copy_loses_stay_within_the_copy() {
    let func = parse(
        "function %f(i64) {
        block0(v0: i64):
            jump block1
        block1:
            store v0, v0
            jump block2
        block2:
            store v0, v0+8
            jump block3
        block3:
            v1 = load.i64 v0
            brif v1, block1, block4
        block4:
            return
        }",
    );
    edit(&func, |cx| {
        let mut body = cx.innermost_loops().remove(0);
        let (copy, preheader) = cx.copy_loop(&body);
        let [kept, lost, load] = [1, 2, 3].map(|number| copy.inst(first(cx, number)));
        cx.remove_inst(lost);
        cx.guard_loop(&mut body, value(0), true, preheader, &[]);
        assert_eq!(cx.state_before(load), State::Def(kept));
    });
}

#[test]
fn a_new_edge_repoints_every_user() {
    let func = parse(
        "function %f(i64) {
        block0(v0: i64):
            brif v0, block1, block2
        block1:
            store v0, v0
            return
        block2:
            v1 = load.i64 v0
            v2 = load.i64 v0
            jump block3
        block3:
            v3 = load.i64 v0
            return
        }",
    );
    edit(&func, |cx| {
        let blocks = [block(2), block(3)];
        let loads = ir::insts_of(cx.func(), &blocks).filter_map(|inst| cx.access(inst));
        let loads: Vec<_> = loads.collect();
        assert!(loads.iter().all(|l| cx.clobber_of(l) == State::LiveOnEntry));
        cx.set_terminator(block(1), |at| at.ins().jump(block(2), &[]));
        let phi = State::Phi(block(2));
        assert!(loads.iter().all(|load| cx.clobber_of(load) == phi));
        let (query, _) = cx.query();
        let uses: Vec<_> = loads.iter().map(|l| MemoryAccess::Use(l.inst)).collect();
        assert_eq!(query.ssa.users(query.func, query.graph, phi), uses);
    });
}

#[test]
fn a_store_that_comes_back_elsewhere_inherits_no_answers() {
    let func = parse(
        "function %f(i64) {
        block0(v0: i64):
            store v0, v0+8
            store v0, v0
            jump block1
        block1:
            v1 = load.i64 v0
            return
        }",
    );
    edit(&func, |cx| {
        let (unrelated, load) = (first(cx, 0), cx.access(first(cx, 1)).unwrap());
        let writer = cx.func().layout.next_inst(unrelated).unwrap();
        let location = cx.location(&load);
        let start = State::Def(unrelated);
        assert_eq!(cx.clobber(start, location), State::LiveOnEntry);
        cx.move_after(unrelated, writer);
        assert_eq!(cx.clobber(start, location), State::Def(writer));
    });
}

#[test]
fn an_update_crosses_thousands_of_joins_on_a_small_stack() {
    for shape in [DIAMONDS, LOOPS_IN_A_ROW, DEEP_NEST] {
        let func = shape.with_pieces(3000);
        let update = || {
            edit(&func, |cx| {
                let blocks = cx.graph().rpo();
                let accesses = ir::insts_of(cx.func(), &blocks).filter_map(|i| cx.access(i));
                for store in accesses.filter(|a| a.is_store).collect::<Vec<_>>() {
                    cx.remove_inst(store.inst);
                }
                assert_eq!(phis(cx), []);
                let (store, last) = (append_store(cx, 0, 0), blocks[blocks.len() - 1]);
                assert_eq!(cx.memory().state_on_entry(last), State::Def(store));
            })
        };
        shapes::on_small_stack(update);
    }
}

#[test]
fn an_unreachable_block_belongs_to_no_loop() {
    let func = parse(
        "function %f(i32) {
        block0(v0: i32):
            jump block1
        block1:
            jump block2
        block2:
            brif v0, block1, block3
        block3:
            jump block4
        block4:
            brif v0, block3, block5
        block5:
            return
        block6:
            brif v0, block2, block4
        }",
    );
    edit(&func, |cx| {
        let structure = cx.structure();
        assert_eq!(structure.loop_of(block(6)), None);
        let parents: Vec<_> = structure.loops().map(|lp| structure.parent(lp)).collect();
        assert_eq!(parents, [None, None]);
    });
}
