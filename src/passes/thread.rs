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

/// How many casts, masks and negations of a flag are seen through.
const MAX_DEPTH: u32 = 5;

/// The most edges that one run threads, in all and into one block. Restoring SSA form may cost a
/// search of the function for each.
const MAX_THREADS: usize = 256;
const MAX_THREADS_PER_BLOCK: usize = 32;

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
                    .filter_map(|edge| Some((edge, outcome(cx, edge, block)?)))
                    .take(MAX_THREADS_PER_BLOCK),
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
            && copies.len() < MAX_THREADS
            && cx.can_copy(&[block], 1)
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
    let on_edge = |value| constant_on(func, edge, value, MAX_DEPTH);
    let branch = ir::terminator(func, block);
    if ir::opcode(func, branch) == Opcode::BrTable {
        let selector = on_edge(ir::arguments(func, branch)[0])?;
        let index = ir::table_edge(selector, cx.graph().succs(block).len());
        return Some(Edge::new(block, index));
    }
    let comparison = Comparison::of(func, Test::of(func, branch)?.condition, true);
    let taken = comparison.holds_for(
        on_edge(comparison.lhs)?,
        comparison.rhs.map_or(Some(0), on_edge)?,
    );
    Some(Edge::new(block, (!taken).into()))
}

/// The constant that `value` is when its block has been entered by `edge`.
fn constant_on(func: &Function, edge: Edge, value: Value, depth: u32) -> Option<i64> {
    let operand = |value| constant_on(func, edge, value, depth.checked_sub(1)?);
    let inst = match func.dfg.value_def(value) {
        ValueDef::Param(owner, position) if owner == edge.target(func) => {
            return ir::constant(func, edge.arg(func, position)?);
        }
        definition => definition.inst()?,
    };
    let ty = Some(func.dfg.value_type(value)).filter(|&ty| ir::is_word(ty))?;
    match (ir::opcode(func, inst), &*ir::arguments(func, inst)) {
        (Opcode::Band, &[a, b]) => Some(operand(a)? & operand(b)?),
        (Opcode::Bxor, &[a, b]) => Some(operand(a)? ^ operand(b)?),
        (Opcode::Ireduce | Opcode::Sextend, &[a]) => Some(ir::sign_extend(operand(a)?, ty)),
        (Opcode::Uextend, &[a]) => {
            Some(ir::zero_extend(operand(a)?, func.dfg.value_type(a)) as i64)
        }
        _ => ir::constant(func, value),
    }
}
