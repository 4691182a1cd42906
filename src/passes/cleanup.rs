//! Tidies up after the front end and the other passes.
//!
//! It folds constant branches, turns a branch to a bare trap into `trapz` or `trapnz`, removes
//! block parameters that always take one value, merges and bypasses trivial blocks, and removes
//! dead code. Cranelift does some of this later; doing it now lets the other passes see more.

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, InstBuilder, InstructionData, Opcode, Value};

/// The most branch arguments that bypassing a join may write.
const MAX_COPIED_ARGS: usize = 512;

/// All of the above.
pub(crate) fn run(cx: &mut Context) {
    simplify(cx);
    cx.remove_dead_code();
}

/// All but the removal of dead code, which only costs time until something has been changed.
pub(crate) fn simplify(cx: &mut Context) {
    let mut order = cx.graph().rpo();
    for &block in &order {
        if cx.graph().is_reachable(block) {
            simplify_branch(cx, block);
        }
    }
    cx.delete_dead_blocks();
    order.retain(|&block| cx.graph().is_reachable(block));
    cx.remove_redundant_params_of(&order);
    for &block in &order {
        if cx.graph().is_reachable(block) {
            while can_merge(cx, block) {
                cx.merge_with_successor(block);
            }
        }
    }
    // Backwards, so that each edge of a chain of empty blocks is redirected once.
    let (mut passed, mut headers) = (EntitySet::new(), EntitySet::new());
    for &block in order.iter().rev() {
        if cx.graph().is_reachable(block) {
            headers.extend(
                cx.graph()
                    .succs(block)
                    .iter()
                    .copied()
                    .filter(|&succ| !passed.contains(succ)),
            );
            passed.insert(block);
            // A preheader stays, since the loop passes would only put it back.
            let is_preheader = |&succ: &Block| headers.contains(succ) && passed.contains(succ);
            if !cx.graph().succs(block).iter().any(is_preheader) {
                let is_latch = cx
                    .graph()
                    .succs(block)
                    .iter()
                    .any(|&it| !passed.contains(it));
                bypass_if_empty(cx, block, is_latch);
            }
        }
    }
    cx.delete_dead_blocks();
}

fn simplify_branch(cx: &mut Context, block: Block) {
    let func = cx.func();
    let branch = ir::terminator(func, block);
    let succs = cx.graph().succs(block);
    let (opcode, arg) = match func.dfg.insts[branch] {
        InstructionData::Brif { opcode, arg, .. }
        | InstructionData::BranchTable { opcode, arg, .. } => (opcode, arg),
        _ => return,
    };
    let first = Edge::new(block, 0);
    let all_alike = || {
        cx.graph()
            .edges(block)
            .all(|(edge, to)| to == succs[0] && edge.args(func) == first.args(func))
    };
    match (ir::constant(func, arg), opcode) {
        (Some(selector), Opcode::BrTable) => {
            cx.fold_branch(Edge::new(block, ir::table_edge(selector, succs.len())))
        }
        (Some(condition), _) => cx.fold_branch(Edge::new(block, (condition == 0).into())),
        _ if succs.first() == succs.last() && all_alike() => cx.fold_branch(first),
        (None, Opcode::Brif) => branch_to_trap(cx, block, arg),
        _ => {}
    }
}

fn branch_to_trap(cx: &mut Context, block: Block, condition: Value) {
    let func = cx.func();
    let found = cx.graph().edges(block).find_map(|(edge, to)| {
        let trap = ir::first_inst(func, to);
        match func.dfg.insts[trap] {
            InstructionData::Trap { code, .. } => Some((edge.index == 0, trap, code)),
            _ => None,
        }
    });
    if let Some((traps_if, trap, code)) = found {
        let check = cx.append(block, |at| match traps_if {
            true => at.ins().trapnz(condition, code),
            false => at.ins().trapz(condition, code),
        });
        cx.inherit(ir::terminator(cx.func(), block), check);
        cx.inherit_location(trap, check);
        cx.fold_branch(Edge::new(block, traps_if.into()));
    }
}

fn can_merge(cx: &Context, block: Block) -> bool {
    let layout = &cx.func().layout;
    match *cx.graph().succs(block) {
        // The entry cannot take over a cold mark.
        [succ] if layout.is_cold(succ) && layout.entry_block() == Some(block) => false,
        [succ] => cx.graph().all_preds(succ).len() == 1 && cx.ends_in_jump(block),
        _ => false,
    }
}

/// Sends the edges into `block`, which is no preheader, to where it jumps.
fn bypass_if_empty(cx: &mut Context, block: Block, is_latch: bool) {
    let func = cx.func();
    if ir::opcode(func, ir::first_inst(func, block)) != Opcode::Jump {
        return;
    }
    let target = cx.graph().succs(block)[0];
    if target == block || func.layout.is_cold(block) && !cx.is_cold(target) {
        return;
    }
    let (args, preds) = (Edge::new(block, 0).args(func), cx.graph().all_preds(block));
    // If the target has another way in, the jump is the only use of the parameters.
    let may_use_params = is_latch || cx.graph().sole_pred(target).is_some();
    if func.dfg.num_block_params(block) > 0 && may_use_params
        || preds.len() > 1 && preds.len() * args.len() > MAX_COPIED_ARGS
    {
        return;
    }
    cx.bypass(block);
}
