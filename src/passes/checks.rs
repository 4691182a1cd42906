//! Removes tests whose outcome the range analysis knows.
//!
//! ```text
//! trapnz (i + 8 > len)                      trapnz (i + 8 > len)
//! trapnz (i + 4 > len)              =>
//! ```
//!
//! A test goes only if it is decided by the tests that run before it, so all can go together: by
//! induction over a run, each would have passed. No condition is rewritten, so what feeds a Spectre
//! guard is still computed. Range checks that need a run-time bound are versioning's task.
//!
//! The pass asks one question for each test, and edits when it has all the answers.

use crate::cfg::Edge;
use crate::context::Context;
use crate::ir::{self, Test};
use crate::ranges::Ranges;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, types};

enum Decided {
    /// The branch always takes this edge.
    Branch(Edge),
    /// The conditional trap never fires.
    Trap,
    /// The arithmetic never overflows, or needs no correction for a sign, and so has a plainer form.
    Form(InstructionData),
}

pub(crate) fn run(cx: &mut Context) {
    let mut ranges = Ranges::for_sweep(cx);
    let mut decided = Vec::new();
    let (structure, mut blocks) = (cx.structure(), cx.dominator_preorder());
    blocks.retain(|&block| !cx.is_settled(&structure, block));
    for block in blocks {
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            decided.extend(decide(cx, &mut ranges, block, inst).map(|it| (inst, it)));
        }
    }
    for (inst, decision) in decided {
        let is_live = cx.graph().is_reachable(ir::block_of(cx.func(), inst));
        if !is_live || !cx.attempt(Transform::RemoveCheck, None, Some(inst)) {
            continue;
        }
        match decision {
            Decided::Branch(edge) => cx.fold_branch(edge),
            Decided::Trap => cx.remove_inst(inst),
            Decided::Form(form) => cx.rewrite_inst(inst, form),
        }
    }
}

fn decide(cx: &mut Context, ranges: &mut Ranges, block: Block, inst: Inst) -> Option<Decided> {
    match cx.func().dfg.insts[inst] {
        InstructionData::Brif { arg, .. } => {
            let taken = ranges.decide_condition(cx, block, arg, likely_outcome(cx, block))?;
            Some(Decided::Branch(Edge::new(block, (!taken).into())))
        }
        InstructionData::CondTrap { arg, .. } => {
            let survives_if = Test::of(cx.func(), inst)?.survives_if;
            let outcome = ranges.decide_condition(cx, inst, arg, survives_if);
            (outcome == survives_if).then_some(Decided::Trap)
        }
        InstructionData::IntAddTrap {
            opcode: Opcode::UaddOverflowTrap,
            args,
            ..
        } => {
            let opcode = Opcode::Iadd;
            (ranges.never_overflows(cx, inst))
                .then_some(Decided::Form(InstructionData::Binary { opcode, args }))
        }
        InstructionData::Binary {
            opcode: opcode @ (Opcode::Sdiv | Opcode::Srem),
            args,
        } => {
            // A mispredicted path would get another quotient, which might feed a guard.
            let is_simple = ir::constant(cx.func(), args[1])? > 1 && cx.guards.is_empty();
            let (dividend, ty) = (cx.number(args[0]), cx.func().dfg.value_type(args[0]));
            let opcode = if opcode == Opcode::Sdiv {
                Opcode::Udiv
            } else {
                Opcode::Urem
            };
            (is_simple && ranges.bounds(cx, inst, dividend, ty).is_non_negative())
                .then_some(Decided::Form(InstructionData::Binary { opcode, args }))
        }
        InstructionData::BranchTable { arg, .. } => {
            let selector = cx.number(arg);
            let selector = ranges
                .bounds(cx, block, selector, types::I32)
                .as_constant()?;
            let index = ir::table_edge(selector, cx.graph().succs(block).len());
            Some(Decided::Branch(Edge::new(block, index)))
        }
        _ => None,
    }
}

/// A proof that a cold path is always taken is rare, and would gain nothing.
fn likely_outcome(cx: &Context, block: Block) -> Option<bool> {
    let [taken, other] = [0, 1].map(|index| cx.is_cold(cx.graph().succs(block)[index]));
    (taken != other).then_some(other)
}
