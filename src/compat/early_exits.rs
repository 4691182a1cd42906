//! Gives an early exit a block of its own, so that the path that goes on falls through.
//!
//! ```text
//!     jne  rest                                 je   leave
//!     mov  rax, 0                   =>          ...  the rest
//!     jmp  done                             leave:
//! rest:                                         mov  rax, 0
//! ```
//!
//! Cranelift puts the moves for an edge into a join right after the branch, so the other path has
//! to jump over them. A block that is the branch's first destination goes after the other path
//! instead, and costs nothing if it stays empty. The pass is one sweep over the edges.

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Opcode;

/// A join with fewer edges ends an `if`, and either way is as likely.
const MIN_EDGES: usize = 3;

pub(crate) fn run(cx: &mut Context) {
    let mut passed = EntitySet::new();
    let mut exits = Vec::new();
    for block in cx.graph().rpo() {
        passed.insert(block);
        let (func, graph) = (cx.func(), cx.graph());
        let &[taken, other] = graph.succs(block) else {
            continue;
        };
        let index = usize::from(graph.all_preds(taken).len() == 1);
        let [join, rest] = if index == 0 {
            [taken, other]
        } else {
            [other, taken]
        };
        let Some(test) = Test::of(func, ir::terminator(func, block)) else {
            continue;
        };
        // The negation of a float comparison takes more instructions.
        let tested = || ir::defining_inst(func, Comparison::of(func, test.condition, true).lhs);
        if graph.all_preds(join).len() >= MIN_EDGES
            && graph.all_preds(rest).len() == 1
            && func.dfg.num_block_params(join) > 0
            && !passed.contains(join)
            && ![block, join, rest]
                .iter()
                .any(|&it| cx.is_cold(it) || cx.skips(it))
            && (index == 0 || tested().is_none_or(|it| ir::opcode(func, it) != Opcode::Fcmp))
        {
            exits.push(Edge::new(block, index));
        }
    }
    for edge in exits {
        if !cx.attempt(Transform::Peephole, None, None) {
            break;
        }
        cx.split_edge(edge);
        if edge.index == 1 {
            cx.invert_branch(edge.from);
        }
    }
}
