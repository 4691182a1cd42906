//! `Variable` adds block parameters exactly where MemorySSA, which is verified against dominance
//! frontiers, has phis.

use crate::{append_store, block, edit, parse, phis};
use clif_opt::edit::Variable;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;

/// A diamond, an irreducible cycle with a loop inside, and a loop.
const GRAPH: &str = "
function %f(i64) {
block0(v0: i64):
    brif v0, block1, block2
block1:
    jump block2
block2:
    brif v0, block3, block4
block3:
    brif v0, block4, block6
block4:
    brif v0, block5, block3
block5:
    brif v0, block4, block6
block6:
    brif v0, block6, block7
block7:
    return
}";

#[test]
fn every_set_of_definitions_gets_minimal_ssa() {
    let func = parse(GRAPH);
    for set in (1..1 << 7).step_by(2) {
        edit(&func, |cx| {
            let mut variable = Variable::new(I64);
            for number in (0..7).filter(|number| set >> number & 1 == 1) {
                let value = cx.append(block(number), |at| at.ins().iconst(I64, 0));
                variable.define(block(number), value);
                append_store(cx, number, 0);
            }
            for number in (1..8).rev() {
                variable.at_start(cx, block(number));
            }
            let params = |&number: &u32| cx.func().dfg.num_block_params(block(number));
            let joins = (1..8).flat_map(|number| vec![number; params(&number)]);
            assert_eq!(joins.collect::<Vec<_>>(), phis(cx), "for {set:#b}");
        });
    }
}

#[test]
fn a_read_adds_only_the_parameters_that_it_needs() {
    edit(&parse(GRAPH), |cx| {
        let mut variable = Variable::new(I64);
        for number in [0, 1, 2, 6] {
            let value = cx.append(block(number), |at| at.ins().iconst(I64, 0));
            variable.define(block(number), value);
        }
        let read = variable.at_start(cx, block(6));
        let params = (1..8).flat_map(|number| cx.func().dfg.block_params(block(number)));
        assert_eq!(params.collect::<Vec<_>>(), [&read]);
    });
}
