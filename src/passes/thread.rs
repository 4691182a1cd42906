//! Jump threading: sends a path past a branch whose outcome it has already decided.
//!
//! ```text
//! some: jump join(1, v1)                    some: jump body(v1)
//! none: jump join(0, v2)            =>      none: jump exit
//! join(v3, v4): brif v3, body, exit
//! ```
//!
//! This is what is left of an `Option`, or of a short-circuit condition, once its slot is in
//! registers. The path gets its own copy of the small block, so it runs what it ran before. Loop
//! headers are left alone, since bypassing one would make its loop irreducible.

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use crate::remark::Transform;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Opcode, Value, ValueDef};

/// The most instructions that one threaded edge copies.
const MAX_BLOCK_SIZE: usize = 12;

/// How many masks and negations of a flag are seen through.
const MAX_DEPTH: u32 = 3;

pub(crate) fn run(cx: &mut Context) {
    let mut passed = EntitySet::new();
    let mut threads = Vec::new();
    for block in cx.graph().rpo() {
        let mut preds = cx.graph().preds(block);
        if !cx.skips(block)
            && cx.func().dfg.num_block_params(block) > 0
            && preds.all(|edge| passed.contains(edge.from))
        {
            threads.extend(
                cx.graph()
                    .preds(block)
                    .filter_map(|edge| Some((edge, outcome(cx, edge, block)?))),
            );
        }
        passed.insert(block);
    }
    let mut copies = Vec::new();
    // Later blocks first: an edge out of a block is redirected before that block is copied.
    for (edge, onward) in threads.into_iter().rev() {
        let block = onward.from;
        let size = cx
            .func()
            .layout
            .block_insts(block)
            .take(MAX_BLOCK_SIZE + 1)
            .count();
        let branch = ir::terminator(cx.func(), block);
        if size <= MAX_BLOCK_SIZE
            && cx.can_grow(size)
            && cx.attempt(Transform::ThreadJump, None, Some(branch))
        {
            let copy = cx.copy_blocks(&[block]);
            cx.fold_branch(copy.edge(onward));
            cx.redirect(edge, copy.block(block));
            copies.push(copy);
        }
    }
    cx.reconcile_everywhere(&copies);
}

/// The edge by which `block` is left when it is entered by `edge`.
fn outcome(cx: &Context, edge: Edge, block: Block) -> Option<Edge> {
    let func = cx.func();
    let comparison = Comparison::of(
        func,
        Test::of(func, ir::terminator(func, block))?.condition,
        true,
    );
    let on_edge = |value| constant_on(func, edge, value, MAX_DEPTH);
    let taken = comparison.holds_for(
        on_edge(comparison.lhs)?,
        comparison.rhs.map_or(Some(0), on_edge)?,
    );
    Some(Edge::new(block, (!taken).into()))
}

/// The constant that `value` is when its block has been entered by `edge`.
fn constant_on(func: &Function, edge: Edge, value: Value, depth: u32) -> Option<i64> {
    let operand = |value| constant_on(func, edge, value, depth.checked_sub(1)?);
    match (func.dfg.value_def(value), ir::binary(func, value)) {
        (ValueDef::Param(owner, position), _) if owner == edge.target(func) => {
            ir::constant(func, edge.arg(func, position)?)
        }
        (_, Some((Opcode::Band, [a, b]))) => Some(operand(a)? & operand(b)?),
        (_, Some((Opcode::Bxor, [a, b]))) => Some(operand(a)? ^ operand(b)?),
        _ => ir::constant(func, value),
    }
}
