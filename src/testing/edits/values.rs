//! Keeps values in SSA form while edges come and go at random.

use crate::cfg::Structure;
use crate::{Context, ir};
use cranelift_codegen::ir::{Block, Function, Inst, Value};

/// The selector, then two pointers.
pub fn entry_params(func: &Function) -> &[Value] {
    (func.dfg).block_params(func.layout.entry_block().expect("the function has a body"))
}

/// The parameters of `block` that are pointers.
pub fn pointers(func: &Function, block: Block) -> impl Iterator<Item = Value> {
    let selector = entry_params(func)[0];
    let params = func.dfg.block_params(block).iter().copied();
    params.filter(move |&param| param != selector)
}

/// The pointers that an instruction ahead of `before` may use, the nearest last.
pub fn available(cx: &mut Context, before: Inst) -> Vec<Value> {
    let (structure, func) = (cx.structure(), cx.func());
    let home = ir::block_of(func, before);
    let mut blocks: Vec<_> =
        std::iter::successors(Some(home), |&block| structure.dominators.idom(block)).collect();
    let mut pool = Vec::new();
    if !cx.graph().is_reachable(home) {
        pool.extend(&entry_params(func)[1..]);
    }
    while let Some(block) = blocks.pop() {
        pool.extend(pointers(func, block));
        let insts = func.layout.block_insts(block).take_while(|&i| i != before);
        pool.extend(insts.flat_map(|inst| func.dfg.inst_results(inst)));
    }
    pool
}

/// Replaces each operand whose definition does not dominate it with a parameter of the function.
/// Gives a reachable instruction that needed this.
pub fn restore_dominance(cx: &mut Context) -> Option<Inst> {
    let (structure, func) = (cx.structure(), cx.func());
    let (fallback, mut broken) = (entry_params(func)[1], Vec::new());
    for inst in (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block)) {
        ir::for_each_operand(func, inst, |value| {
            if !dominates(func, &structure, value, inst) {
                broken.push((inst, value));
            }
        });
    }
    for &(inst, lost) in &broken {
        cx.map_operands(inst, |value| if value == lost { fallback } else { value });
    }
    let mut insts = broken.into_iter().map(|(inst, _)| inst);
    insts.find(|&inst| cx.graph().is_reachable(ir::block_of(cx.func(), inst)))
}

/// An unreachable block may use only its own values and the function's parameters.
fn dominates(func: &Function, structure: &Structure, value: Value, user: Inst) -> bool {
    let block = ir::block_of(func, user);
    let is_reachable = |block| structure.dominators.is_reachable(block);
    match ir::defining_block(func, value) {
        _ if entry_params(func).contains(&value) => true,
        Some(home) if home == block => {
            ir::defining_inst(func, value).is_none_or(|def| func.layout.pp_cmp(def, user).is_lt())
        }
        Some(home) => is_reachable(home) && is_reachable(block) && structure.dominates(home, block),
        None => false,
    }
}
