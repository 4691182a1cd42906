//! Rewrites single instructions that Cranelift lowers badly next to loads and checks.
//!
//! - A mask of a load that has already extended with zeros goes. Cranelift's rewrite rules do not
//!   look into loads.
//! - On x86-64, `isub x, k` becomes `iadd x, -k`. The first takes a copy and a `sub` if `x` stays
//!   live, as a length does; the second takes one `lea`.

use crate::context::Context;
use crate::edit;
use crate::ir::{self, Widening};
use crate::remark::Transform;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value};

pub(crate) fn run(cx: &mut Context) {
    let has_lea = cx.isa().name() == "x64";
    let mut blocks = cx.graph().rpo();
    blocks.retain(|&block| !cx.skips(block) && !cx.is_cold(block));
    for block in blocks {
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            let InstructionData::Binary {
                opcode: opcode @ (Opcode::Band | Opcode::Isub),
                args: [operand, constant],
            } = cx.func().dfg.insts[inst]
            else {
                continue;
            };
            match (opcode, ir::constant(cx.func(), constant)) {
                (Opcode::Band, Some(mask)) => unmask(cx, inst, operand, mask),
                (Opcode::Isub, Some(amount)) if has_lea => add_negated(cx, inst, operand, amount),
                _ => {}
            }
        }
    }
}

fn unmask(cx: &mut Context, inst: Inst, operand: Value, mask: i64) {
    let load = ir::defining_inst(cx.func(), operand).and_then(|inst| cx.access(inst));
    let keeps_all = load.is_some_and(|load| {
        load.widening == Widening::Unsigned && mask.trailing_ones() >= load.ty.bits()
    });
    if keeps_all && cx.attempt(Transform::Peephole, None, Some(inst)) {
        cx.replace_inst(inst, &[operand]);
    }
}

fn add_negated(cx: &mut Context, inst: Inst, operand: Value, amount: i64) {
    let is_loaded = ir::defining_inst(cx.func(), operand).is_some_and(|it| cx.access(it).is_some());
    let may_stay_live = is_loaded || ir::defining_inst(cx.func(), operand).is_none();
    if may_stay_live
        && (1..=i32::MAX.into()).contains(&amount)
        && cx.attempt(Transform::Peephole, None, Some(inst))
    {
        let ty = cx.func().dfg.value_type(operand);
        let sum = cx.insert(inst, |at| {
            let negated = edit::integer(at, ty, -amount);
            at.ins().iadd(operand, negated)
        });
        cx.replace_inst(inst, &[sum]);
    }
}
