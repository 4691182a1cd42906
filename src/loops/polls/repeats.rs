//! Finds the polls that Cranelift alone would merge with an earlier load.
//!
//! A heap bound that each check loads again is a poll in a loop with no count. Kept apart, its
//! loads would also keep those checks apart. The search runs on the untouched input and uses
//! Cranelift's own key, since any edit may remove what held two loads apart.

use crate::context::Context;
use crate::ir::{self, Effect, Effects};
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, ValueDef};
use cranelift_codegen::settings::OptLevel;
use smallvec::SmallVec;

/// How many loads are remembered at one point.
const MAX_AVAILABLE: usize = 8;

type Available = SmallVec<[Inst; 4]>;

/// Each load off a parameter of the function that repeats an earlier one of its iteration, with that one.
pub(crate) fn find(cx: &Context) -> Vec<[Inst; 2]> {
    let mut repeats = Vec::new();
    if cx.isa().flags().opt_level() == OptLevel::None {
        return repeats;
    }
    let func = cx.func();
    // The source of a back edge has not been passed yet, and so offers nothing.
    let mut at_end = SecondaryMap::<Block, Available>::new();
    for block in cx
        .graph()
        .rpo()
        .into_iter()
        .filter(|&block| !cx.skips(block))
    {
        let mut preds = cx.graph().preds(block).map(|edge| &at_end[edge.from]);
        let mut available = preds.next().cloned().unwrap_or_default();
        preds.for_each(|other| available.retain(|load| other.contains(load)));
        let insts = func.layout.block_insts(block);
        for inst in insts.filter(|&inst| !Effects::is_pure(func, inst)) {
            repeats.extend(pass(cx, &mut available, inst).map(|earlier| [inst, earlier]));
        }
        at_end[block] = available;
    }
    repeats
}

/// Moves past `inst`, and returns the load that it repeats.
fn pass(cx: &Context, available: &mut Available, inst: Inst) -> Option<Inst> {
    let func = cx.func();
    match cx.effect(inst) {
        Effect::Load(load) if !load.flags.readonly() => {
            let is_twin = |&earlier: &Inst| {
                func.dfg.insts[earlier] == func.dfg.insts[inst]
                    && func.dfg.ctrl_typevar(earlier) == func.dfg.ctrl_typevar(inst)
            };
            let twin = available.iter().copied().find(is_twin);
            let is_param = matches!(func.dfg.value_def(load.pointer), ValueDef::Param(block, _)
                if func.layout.entry_block() == Some(block));
            if twin.is_none() && is_param && available.len() < MAX_AVAILABLE {
                available.push(inst);
            }
            return twin;
        }
        Effect::Store(store) if store.region().is_some() => available.retain(|&mut load| {
            let region = ir::Access::of(func, load).and_then(|load| load.region());
            region.is_some() && region != store.region()
        }),
        Effect::Store(_) | Effect::Call(_) | Effect::Barrier => available.clear(),
        _ => {}
    }
    None
}
