//! Orders the destinations of branches for the passes that Cranelift runs after us.
//!
//! Cranelift visits the last successor of a block first, both when it lays out code and when it
//! hoists pure instructions. Once it has visited a loop's exit it forgets the loop, and hoists
//! nothing from the rest. So every exit is made the first destination of its branch.

use super::release;
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use cranelift_codegen::ir::Opcode;

pub(crate) fn run(cx: &mut Context) {
    if !release::FORGETS_LOOPS_AT_EXITS {
        return;
    }
    let structure = cx.structure();
    for block in structure.rpo() {
        let func = cx.func();
        let (Some(lp), Some(test)) = (
            structure.loop_of(block).filter(|_| !cx.skips(block)),
            Test::of(func, ir::terminator(func, block)),
        ) else {
            continue;
        };
        let [taken, other] = [0, 1].map(|index| cx.graph().succs(block)[index]);
        let rest_of_trip = structure.contains(lp, taken) && taken != structure.header(lp);
        // The negation of a float comparison takes more instructions.
        let tested = ir::defining_inst(func, Comparison::of(func, test.condition, true).lhs);
        if rest_of_trip
            && !structure.contains(lp, other)
            && tested.is_none_or(|inst| ir::opcode(func, inst) != Opcode::Fcmp)
        {
            cx.invert_branch(block);
        }
    }
}
