//! Finds the loads through which another thread may stop a loop.
//!
//! Cranelift has no `volatile`, so embedders poll with plain loads, and only their use gives them
//! away. A condition is *steady* if nothing on the loop's hot paths changes it: it depends on no
//! recurrence, through block parameters or through stores that must overlap its loads. Testing
//! such a condition again and again makes sense only if something else may change it.
//!
//! A poll is a load that is not `readonly`, or a call with inferred effects, that
//!
//! - feeds a steady condition that decides whether a returning call runs;
//! - feeds a steady condition of an exit or trap, if no other exit compares a counter with a
//!   bound, or if the value is only compared with a constant;
//! - feeds a steady condition that leads to a check, or a steady argument of a callee that may trap,
//!   if no exit compares a counter with a bound or the call can only be a test; or
//! - may trap, and is unused.
//!
//! A load of bytes that the same iteration has always stored first is a local variable, and no poll.
//!
//! Every doubt is settled in favour of a poll. In a cycle that is irreducible or nested too deep,
//! every condition counts as steady.

mod cycle;
pub(crate) mod repeats;
mod steady;
mod stores;

use super::MAX_HEIGHT;
use crate::cfg::{Loop, Structure};
use crate::context::Context;
use crate::ir;
use crate::promises::Regions;
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Value};
use cycle::{Cycle, Scope};

/// Marks the polls of the function, and returns whether it has any.
pub(crate) fn mark(cx: &mut Context) -> bool {
    cx.valid.polls = true;
    if cx.promises().unshared == Regions::All {
        return false;
    }
    let structure = cx.structure();
    let tangle = tangled_blocks(cx, &structure);
    if tangle.is_empty() && structure.loops().len() == 0 {
        return false;
    }
    cx.aliases();
    let facts = Facts::of(cx, &structure);
    let mut members = SecondaryMap::<Loop, Vec<Block>>::new();
    for block in structure.rpo().filter(|&block| !tangle.contains(block)) {
        for lp in core::iter::successors(structure.loop_of(block), |&lp| structure.parent(lp)) {
            members[lp].push(block);
        }
    }
    let mut numbering = core::mem::take(&mut cx.tables.guessed_numbering);
    numbering.reset();
    numbering.assume_stable_loads();
    let mut polls = Vec::new();
    for (lp, blocks) in members.iter().filter(|(_, blocks)| !blocks.is_empty()) {
        let scope = Scope::Loop(lp);
        Cycle::new(cx, &structure, &facts, scope, blocks, &mut numbering).find_polls(&mut polls);
    }
    if !tangle.is_empty() {
        let (scope, blocks) = (Scope::Tangle(&tangle), tangle.iter().collect::<Vec<_>>());
        Cycle::new(cx, &structure, &facts, scope, &blocks, &mut numbering).find_polls(&mut polls);
    }
    cx.tables.guessed_numbering = numbering;
    for &poll in &polls {
        cx.tables.inst_marks[poll].poll = true;
    }
    // The earlier load may come to stand for both.
    cx.repeats.retain(|&[later, earlier]| {
        let marks = &mut cx.tables.inst_marks;
        marks[earlier].poll |= marks[later].poll;
        marks[later].poll
    });
    !polls.is_empty()
}

/// The blocks that share a cycle with an irreducible edge, or with a nest that is too deep.
fn tangled_blocks(cx: &Context, structure: &Structure) -> EntitySet<Block> {
    let graph = cx.graph();
    let mut passed = EntitySet::with_capacity(cx.func().dfg.num_blocks());
    let mut seeds = Vec::new();
    for block in structure.rpo() {
        passed.insert(block);
        let is_irreducible =
            |&succ: &Block| passed.contains(succ) && !structure.dominates(succ, block);
        if graph.succs(block).iter().any(is_irreducible)
            || (structure.loop_of(block)).is_some_and(|lp| structure.height(lp) > MAX_HEIGHT)
        {
            seeds.push(block);
        }
    }
    let (mut downstream, mut tangle) = (EntitySet::new(), EntitySet::new());
    let mut work = seeds.clone();
    while let Some(block) = work.pop() {
        work.extend(
            graph
                .succs(block)
                .iter()
                .filter(|&&succ| downstream.insert(succ)),
        );
    }
    while let Some(block) = seeds.pop() {
        if downstream.contains(block) && tangle.insert(block) {
            seeds.extend(graph.preds(block).map(|edge| edge.from));
        }
    }
    tangle
}

/// What takes a look at the whole function.
struct Facts {
    /// How often each value is used, up to twice.
    uses: SecondaryMap<Value, u8>,
    /// The blocks with a call that may return.
    calling: EntitySet<Block>,
    /// The blocks that dominate one of those.
    leading_to_call: EntitySet<Block>,
}

impl Facts {
    fn of(cx: &Context, structure: &Structure) -> Self {
        let func = cx.func();
        let mut uses = SecondaryMap::<Value, u8>::new();
        uses.resize(func.dfg.num_values());
        let (mut calling, mut leading_to_call) = (EntitySet::new(), EntitySet::new());
        let mut counted = EntitySet::with_capacity(func.dfg.num_insts());
        for block in structure.rpo().rev() {
            for inst in func.layout.block_insts(block) {
                // Threading runs earlier, and its copies of one instruction are one use.
                let original = cx.tables.inst_marks[inst].original.expand();
                let is_new = counted.insert(original.unwrap_or(inst));
                ir::for_each_operand(func, inst, |value| {
                    uses[value] = (uses[value] + u8::from(is_new)).clamp(1, 2)
                });
                if ir::opcode(func, inst).is_call() && !ir::ends_in_trap(func, block) {
                    calling.insert(block);
                    leading_to_call.insert(block);
                }
            }
            if leading_to_call.contains(block) {
                leading_to_call.extend(structure.dominators.idom(block));
            }
        }
        Self {
            uses,
            calling,
            leading_to_call,
        }
    }
}
