//! Folds the uses of a slot's address that would keep it in the frame after its bytes have left.

use crate::alias::{Object, Offset};
use crate::context::Context;
use crate::ir;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

/// The result of `inst`, if it compares an address in a slot with null or with another in the same
/// slot, or subtracts two such.
#[inline]
pub(super) fn evaluate(cx: &Context, inst: Inst) -> Option<i64> {
    match cx.func().dfg.insts[inst] {
        InstructionData::IntCompare { args, cond, .. } => compare(cx, cond, args),
        InstructionData::Binary {
            opcode: Opcode::Isub,
            args: [a, b],
        } => {
            let (a, b) = (place(cx, a)?, place(cx, b)?);
            (a.0 == b.0).then_some(a.1 - b.1)
        }
        _ => None,
    }
}

fn compare(cx: &Context, cond: IntCC, [a, b]: [Value; 2]) -> Option<i64> {
    let (slot, first) = place(cx, a)?;
    let order = match place(cx, b) {
        Some((other, second)) if other == slot => first.cmp(&second),
        None if ir::constant(cx.func(), b) == Some(0) => core::cmp::Ordering::Greater,
        _ => return None,
    };
    // A slot does not wrap round the address space, but it may straddle the middle.
    let holds = match cond {
        IntCC::Equal => order.is_eq(),
        IntCC::NotEqual => order.is_ne(),
        IntCC::UnsignedLessThan => order.is_lt(),
        IntCC::UnsignedLessThanOrEqual => order.is_le(),
        IntCC::UnsignedGreaterThan => order.is_gt(),
        IntCC::UnsignedGreaterThanOrEqual => order.is_ge(),
        _ => return None,
    };
    Some(holds.into())
}

/// The slot that `value` points into or just past, and how far, if that is constant.
#[inline]
fn place(cx: &Context, value: Value) -> Option<(Object, i64)> {
    let origin = cx.tables.aliases.origin(cx.func(), value);
    let (Object::Slot(slot), Offset::Constant(offset)) = (origin.object, origin.offset) else {
        return None;
    };
    let size = cx.func().sized_stack_slots[slot].size;
    (0..=i64::from(size))
        .contains(&offset.into())
        .then_some((origin.object, offset.into()))
}
