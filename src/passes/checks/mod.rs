//! Removes tests whose outcome follows from the tests that dominate them.
//!
//! ```text
//! trapnz (i + 8 > len)                      trapnz (i + 8 > len)
//! trapnz (i + 4 > len)              =>
//! ```
//!
//! Passing a conditional trap, or taking one edge of a branch, establishes a fact for the blocks
//! below. Facts only ever remove a branch or a trap. No value is rewritten, so what feeds a Spectre
//! guard is still computed. Range checks that need a run-time bound are versioning's task.

mod facts;

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use crate::remark::Transform;
use cranelift_codegen::ir::Opcode;
use facts::{Claim, Facts};

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    let mut facts = Facts::new(&structure);
    let mut folds = Vec::new();
    for block in cx.dominator_preorder() {
        facts.enter(cx, block);
        if let Some(edge) = cx.graph().sole_pred(block)
            && let Some(test) = Test::of(cx.func(), ir::terminator(cx.func(), edge.from))
            && let Some(claim) = Claim::of(
                cx,
                Comparison::of(cx.func(), test.condition, edge.index == 0),
            )
        {
            facts.assume(claim);
        }
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            if ir::opcode(cx.func(), inst) == Opcode::BrTable {
                let selector = cx.number(cx.func().dfg.inst_args(inst)[0]).as_constant();
                folds.extend(selector.map(|selector| {
                    Edge::new(
                        block,
                        ir::table_edge(selector, cx.graph().succs(block).len()),
                    )
                }));
            }
            let Some(test) = Test::of(cx.func(), inst) else {
                continue;
            };
            let comparison =
                Comparison::of(cx.func(), test.condition, test.survives_if.unwrap_or(true));
            let Some(claim) = Claim::of(cx, comparison) else {
                continue;
            };
            match (test.survives_if, facts.decide(cx, claim)) {
                (None, Some(taken)) => folds.push(Edge::new(block, (!taken).into())),
                (None, None) => {}
                (Some(_), Some(true)) if cx.attempt(Transform::RemoveCheck, None, Some(inst)) => {
                    cx.remove_inst(inst)
                }
                (Some(_), _) => facts.assume(claim),
            }
        }
    }
    for edge in folds {
        if cx.graph().is_reachable(edge.from)
            && cx.attempt(
                Transform::RemoveCheck,
                None,
                Some(ir::terminator(cx.func(), edge.from)),
            )
        {
            cx.fold_branch(edge);
        }
    }
}
