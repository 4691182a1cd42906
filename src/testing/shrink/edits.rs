//! Edits that make a function smaller. Each removes something, so shrinking ends.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, Opcode, Value,
};

/// Edits the function at an instruction, in the numbered way, and tells whether that applied.
pub type Edit = fn(&mut Function, Inst, usize) -> bool;

pub const ALL: [Edit; 6] = [
    take_one_edge,
    remove,
    bypass,
    make_constant,
    drop_block_param,
    merge_blocks,
];

/// How many ways there may be to edit `inst`: none once it is gone.
pub fn choices(func: &Function, inst: Inst) -> usize {
    let operands = func.dfg.inst_values(inst).count();
    func.layout
        .inst_block(inst)
        .map_or(0, |_| operands.max(edges(func, inst).len()).max(2))
}

fn edges(func: &Function, inst: Inst) -> &[BlockCall] {
    func.dfg.insts[inst].branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables)
}

/// Turns a branch into a jump, and removes the blocks that can no longer be reached.
fn take_one_edge(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let Some(&edge) = edges(func, inst).get(choice) else {
        return false;
    };
    let count = func.layout.blocks().count();
    let is_jump = func.dfg.insts[inst].opcode() == Opcode::Jump;
    if !is_jump {
        let target = edge.block(&func.dfg.value_lists);
        // Any value can stand in for the outcome of a `try_call`.
        let spare = func.dfg.inst_args(inst).first().copied();
        let args = edge
            .args(&func.dfg.value_lists)
            .filter_map(|arg| arg.as_value().or(spare));
        let args: Vec<_> = args.map(BlockArg::Value).collect();
        func.replace(inst).jump(target, &args);
    }
    let tree = DominatorTree::with_function(func, &ControlFlowGraph::with_function(func));
    let blocks: Vec<_> = func.layout.blocks().collect();
    for block in blocks
        .into_iter()
        .filter(|&block| !tree.is_reachable(block))
    {
        func.layout.remove_block_and_insts(block);
    }
    !is_jump || func.layout.blocks().count() < count
}

fn is_used(func: &Function, value: Value) -> bool {
    let mut insts = func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| {
        func.dfg
            .inst_values(inst)
            .any(|used| func.dfg.resolve_aliases(used) == value)
    })
}

fn remove(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let is_needed = func.dfg.insts[inst].opcode().is_terminator()
        || func
            .dfg
            .inst_results(inst)
            .iter()
            .any(|&result| is_used(func, result));
    if choice > 0 || is_needed {
        return false;
    }
    func.layout.remove_inst(inst);
    true
}

/// Replaces an instruction by one of its operands.
fn bypass(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let (&[result], Some(&operand)) = (
        func.dfg.inst_results(inst),
        func.dfg.inst_args(inst).get(choice),
    ) else {
        return false;
    };
    func.layout.remove_inst(inst);
    func.dfg.clear_results(inst);
    substitute(func, result, operand)
}

/// Makes the users of `old`, which no longer has a definition, use `new`.
fn substitute(func: &mut Function, old: Value, new: Value) -> bool {
    let fits = func.dfg.value_type(old) == func.dfg.value_type(new);
    if fits {
        func.dfg.change_to_alias(old, new);
        func.dfg.resolve_all_aliases();
    }
    fits
}

fn make_constant(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let &[result] = func.dfg.inst_results(inst) else {
        return false;
    };
    let ty = func.dfg.value_type(result);
    let applies = choice < 2
        && ty.is_int()
        && ty.bits() <= 64
        && func.dfg.insts[inst].opcode() != Opcode::Iconst;
    if applies {
        func.replace(inst).iconst(ty, choice as i64);
    }
    applies
}

/// The block that `inst` jumps to, and the arguments.
fn jump(func: &Function, inst: Inst) -> Option<(Block, Vec<Value>)> {
    let pool = &func.dfg.value_lists;
    let edge = edges(func, inst).first()?;
    let args = edge.args(pool).map(|arg| arg.as_value());
    Some((edge.block(pool), args.collect::<Option<_>>()?))
}

/// Replaces a parameter of the block that `inst` goes to by what `inst` passes for it.
fn drop_block_param(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let Some((block, args)) = jump(func, inst).filter(|(_, args)| choice < args.len()) else {
        return false;
    };
    let param = func.dfg.block_params(block)[choice];
    let branches: Vec<_> = ControlFlowGraph::with_function(func)
        .pred_iter(block)
        .collect();
    let dfg = &mut func.stencil.dfg;
    for branch in branches {
        for edge in dfg.insts[branch.inst]
            .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
        {
            if edge.block(&dfg.value_lists) == block {
                edge.remove(choice, &mut dfg.value_lists);
            }
        }
    }
    dfg.remove_block_param(param);
    param != args[choice] && substitute(func, param, args[choice])
}

/// Appends the block that `inst` jumps to, if nothing else goes there.
fn merge_blocks(func: &mut Function, inst: Inst, choice: usize) -> bool {
    let (Some(from), Some((to, args))) = (func.layout.inst_block(inst), jump(func, inst)) else {
        return false;
    };
    let is_sole_edge = func.dfg.insts[inst].opcode() == Opcode::Jump
        && ControlFlowGraph::with_function(func).pred_iter(to).count() == 1;
    if choice > 0 || from == to || !args.is_empty() || !is_sole_edge {
        return false;
    }
    func.layout.remove_inst(inst);
    while let Some(moved) = func.layout.first_inst(to) {
        func.layout.remove_inst(moved);
        func.layout.append_inst(moved, from);
    }
    func.layout.remove_block(to);
    true
}
