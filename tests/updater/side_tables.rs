//! What is attached to blocks, instructions and values survives copying.

use crate::{block, edit, first, parse, value};
use clif_opt::cfg::Edge;
use clif_opt::testing::target::x86_64;
use clif_opt::{Optimizer, Options, ir};
use cranelift_codegen::ir::{
    RelSourceLoc, SourceLoc, ValueLabel, ValueLabelAssignments, ValueLabelStart,
};

const DECORATED: &str = "
function %f(i64, i32) system_v {
    ss0 = explicit_slot 8
    sig0 = () system_v
    fn0 = %callee sig0
block0(v0: i64, v1: i32):
    jump block1(v0)
block1(v2: i64):
@0010 v3 = load.i64 v2
    br_table v1, block4, [block2, block3]
block2 cold:
    <ss0, 7> @0020 call fn0(), stack_map=[i64 @ ss0+0]
    jump block3
block3:
    try_call fn0(), sig0, block1(v3), [default: block4]
block4:
    return
}";

#[test]
fn a_copy_has_the_marks_of_its_original() {
    edit(&parse(DECORATED), |cx| {
        let copy = cx.copy_blocks(&[1, 2, 3].map(block));
        let (func, call) = (cx.func(), first(cx, 2));
        let twin = copy.inst(call);
        assert_eq!(func.srcloc(copy.inst(first(cx, 1))), SourceLoc::new(0x10));
        assert_eq!(func.srcloc(twin), SourceLoc::new(0x20));
        assert_eq!(func.debug_tags.get(twin).len(), 2);
        assert_eq!(func.debug_tags.get(twin), func.debug_tags.get(call));
        let [ours, theirs] = [twin, call].map(|i| func.dfg.user_stack_map_entries(i).unwrap());
        assert_eq!(ours, theirs);
        let cold: Vec<_> = (copy.blocks().iter().map(|&b| func.layout.is_cold(b))).collect();
        assert_eq!(cold, [false, true, false]);
    });
}

#[test]
fn copied_results_and_parameters_keep_their_labels() {
    let mut func = parse(DECORATED);
    func.dfg.collect_debug_info();
    for number in [2, 3] {
        let start = ValueLabelStart {
            from: RelSourceLoc::new(0),
            label: ValueLabel::from_u32(number),
        };
        let labels = func.dfg.values_labels.as_mut().unwrap();
        labels.insert(value(number), ValueLabelAssignments::Starts(vec![start]));
    }
    edit(&func, |cx| {
        let copy = cx.copy_blocks(&[1, 2, 3].map(block));
        let labels = cx.func().dfg.values_labels.as_ref().unwrap();
        for original in [2, 3].map(value) {
            assert_eq!(labels.get(&copy.value(original)), Some(&labels[&original]));
        }
    });
}

#[test]
fn a_copy_has_jump_and_exception_tables_of_its_own() {
    edit(&parse(DECORATED), |cx| {
        let copy = cx.copy_blocks(&[1, 2, 3].map(block));
        for exit in [Edge::new(block(1), 0), Edge::new(block(3), 0)] {
            let landing = cx.split_edge(copy.edge(exit));
            assert_eq!(copy.edge(exit).target(cx.func()), landing);
            assert_eq!(exit.target(cx.func()), block(4));
        }
    });
}

#[test]
fn branches_that_share_a_table_are_edited_apart() {
    let mut func = parse(
        "function %f(i32) {
        block0(v0: i32):
            brif v0, block1, block2
        block1:
            br_table v0, block3, [block3]
        block2:
            br_table v0, block3, [block3]
        block3:
            return
        }",
    );
    let [one, other] = [1, 2].map(|number| ir::terminator(&func, block(number)));
    func.dfg.insts[other] = func.dfg.insts[one];
    let split = |cx: &mut clif_opt::Context| {
        cx.split_edge(Edge::new(block(1), 1));
        Edge::new(block(2), 1).target(cx.func())
    };
    let mut optimizer = Optimizer::new(Options::default());
    assert_eq!(optimizer.analyze(&func, &*x86_64(), split), block(3));
    let target = optimizer.edit(&mut func, &*x86_64(), split).unwrap();
    assert_eq!(target, Some(block(3)));
}
