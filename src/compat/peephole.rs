//! Rewrites single instructions that Cranelift lowers badly. Its rewrite rules do not look into
//! loads and stores, and know nothing of which bits are set.
//!
//! | Written | Becomes | Saves |
//! |---|---|---|
//! | An extension of a byte or half-word load | An extending load | A second `movzx` |
//! | A mask of a load that extends with zeros | The load | An `and` |
//! | `sextend` of what is not negative | `uextend` | A `movsxd`, often |
//! | `isub x, k`, on x86-64, where `x` stays live | `iadd x, -k` | A copy, since this is one `lea` |
//! | A store of a float's bits | A store of the float | A move between register files |
//! | A shift of an `i128` by a constant | Shifts of its halves | The general sequence, with its three `cmov`s |
//!
//! The pass is one sweep, and a second that counts uses if some `isub` depends on that.

use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Effects, Widening};
use crate::ranges::possible_ones;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value, types};

pub(crate) fn run(cx: &mut Context) {
    let (has_lea, edits) = (cx.isa().name() == "x64", cx.edits);
    let mut blocks = cx.graph().rpo();
    blocks.retain(|&block| !cx.skips(block) && !cx.is_cold(block));
    let mut subtractions = Vec::new();
    for &block in &blocks {
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            match cx.func().dfg.insts[inst] {
                InstructionData::Unary {
                    opcode: opcode @ (Opcode::Uextend | Opcode::Sextend),
                    arg,
                } => extend(cx, inst, opcode, arg),
                InstructionData::Binary {
                    opcode: opcode @ (Opcode::Band | Opcode::Isub),
                    args: [operand, constant],
                } => match (opcode, ir::constant(cx.func(), constant)) {
                    (Opcode::Band, Some(mask)) => unmask(cx, inst, operand, mask),
                    (_, Some(amount @ 1..=0x7fff_ffff)) if has_lea => {
                        subtractions.push((inst, operand, amount))
                    }
                    _ => {}
                },
                InstructionData::Binary {
                    opcode: opcode @ (Opcode::Ishl | Opcode::Ushr | Opcode::Sshr),
                    args,
                } => shift_halves(cx, inst, opcode, args),
                InstructionData::Store {
                    opcode: Opcode::Store,
                    args,
                    ..
                } => store_float(cx, inst, args),
                _ => {}
            }
        }
    }
    add_negated(cx, subtractions);
    if cx.edits != edits {
        cx.forget_numbers();
    }
}

fn defining_load(cx: &Context, value: Value) -> Option<Access> {
    cx.access(ir::defining_inst(cx.func(), value)?)
}

fn unmask(cx: &mut Context, inst: Inst, operand: Value, mask: i64) {
    let keeps_all = defining_load(cx, operand).is_some_and(|load| {
        load.widening == Widening::Unsigned && mask.trailing_ones() >= load.ty.bits()
    });
    if keeps_all && cx.attempt(Transform::Peephole, None, Some(inst)) {
        cx.replace_inst(inst, &[operand]);
    }
}

fn shift_halves(cx: &mut Context, inst: Inst, opcode: Opcode, [value, amount]: [Value; 2]) {
    if cx.func().dfg.value_type(value) != types::I128 {
        return;
    }
    // The amount may be an `i128` too, of which only the low bits count.
    let amount = match ir::defining_inst(cx.func(), amount).map(|it| cx.func().dfg.insts[it]) {
        Some(InstructionData::Unary {
            opcode: Opcode::Uextend | Opcode::Sextend,
            arg,
        })
        | Some(InstructionData::Binary {
            opcode: Opcode::Iconcat,
            args: [arg, _],
        }) => arg,
        _ => amount,
    };
    let Some(amount @ 1..) = ir::constant(cx.func(), amount).map(|it| it & 127) else {
        return;
    };
    if !cx.attempt(Transform::Peephole, None, Some(inst)) {
        return;
    }
    let shifted = cx.insert(inst, |at| {
        let (low, high) = at.ins().isplit(value);
        // Bits move from the `giver` half into the `taker`.
        let (giver, taker, onward, backward) = match opcode {
            Opcode::Ishl => (low, high, Opcode::Ishl, Opcode::Ushr),
            _ => (high, low, Opcode::Ushr, Opcode::Ishl),
        };
        let mut shift = |opcode, half, by| {
            let by = at.ins().iconst(types::I64, by);
            let (inst, dfg) = at.ins().Binary(opcode, types::I64, half, by);
            dfg.first_result(inst)
        };
        let (given, taken) = if amount < 64 {
            let given = shift(opcode, giver, amount);
            let (kept, carried) = (
                shift(onward, taker, amount),
                shift(backward, giver, 64 - amount),
            );
            (given, at.ins().bor(kept, carried))
        } else {
            let taken = if amount == 64 {
                giver
            } else {
                shift(opcode, giver, amount - 64)
            };
            match opcode {
                Opcode::Sshr => (shift(opcode, giver, 63), taken),
                _ => (at.ins().iconst(types::I64, 0), taken),
            }
        };
        match opcode {
            Opcode::Ishl => at.ins().iconcat(given, taken),
            _ => at.ins().iconcat(taken, given),
        }
    });
    cx.replace_inst(inst, &[shifted]);
}

fn store_float(cx: &mut Context, inst: Inst, [value, pointer]: [Value; 2]) {
    let func = cx.func();
    if let Some(source) = ir::defining_inst(func, value).and_then(|it| ir::scalar_bitcast(func, it))
        && matches!(func.dfg.value_type(source), types::F32 | types::F64)
        && cx.access(inst).is_some_and(|store| cx.can_replace(&store))
        && cx.attempt(Transform::Peephole, None, Some(inst))
    {
        // The pointer is another operand, even if it is the same value.
        let mut operands = [source, pointer].into_iter();
        cx.map_operands(inst, |old| operands.next().unwrap_or(old));
    }
}

fn extend(cx: &mut Context, inst: Inst, opcode: Opcode, arg: Value) {
    let func = cx.func();
    let (from, ty) = (
        func.dfg.value_type(arg),
        func.dfg.value_type(func.dfg.first_result(inst)),
    );
    let wide = cx.isa().pointer_type();
    if !ir::is_word(ty) || ty.bits() > wide.bits() {
        return;
    }
    let widening = match opcode {
        Opcode::Uextend => Widening::Unsigned,
        _ => Widening::Signed,
    };
    // Another extension of the same load may have widened it already.
    let source = match ir::defining_inst(func, arg).map(|it| func.dfg.insts[it]) {
        Some(InstructionData::Unary {
            opcode: Opcode::Ireduce,
            arg,
        }) => defining_load(cx, arg).filter(|load| {
            load.widening == widening && load.ty == from && func.dfg.value_type(load.value) == wide
        }),
        _ => defining_load(cx, arg).filter(|load| {
            // Only a plain `load` can be pure.
            let is_plain = load.ty == from && !Effects::is_movable(func, load.inst);
            is_plain && from.bits() <= 16 && !cx.is_poll(load.inst)
        }),
    };
    if let Some(load) = source {
        if cx.attempt(Transform::Peephole, None, Some(inst)) {
            let loaded = match cx.func().dfg.value_type(load.value) == wide {
                true => load.value,
                false => widen(cx, &load, widening),
            };
            let value = cx.insert(inst, |at| match ty == wide {
                true => loaded,
                false => at.ins().ireduce(ty, loaded),
            });
            cx.replace_inst(inst, &[value]);
        }
    } else if opcode == Opcode::Sextend
        && possible_ones(cx, arg) >> (from.bits() - 1) == 0
        && cx.attempt(Transform::Peephole, None, Some(inst))
    {
        let opcode = Opcode::Uextend;
        cx.rewrite_inst(inst, InstructionData::Unary { opcode, arg });
    }
}

/// Has the byte or half-word `load` fill a whole register, and returns that.
fn widen(cx: &mut Context, load: &Access, widening: Widening) -> Value {
    let (
        wide,
        Access {
            flags,
            pointer,
            offset,
            ..
        },
    ) = (cx.isa().pointer_type(), *load);
    let [loaded, narrow] = cx.insert(load.inst, |at| {
        let loaded = match (load.ty == types::I8, widening == Widening::Signed) {
            (true, false) => at.ins().uload8(wide, flags, pointer, offset),
            (true, true) => at.ins().sload8(wide, flags, pointer, offset),
            (false, false) => at.ins().uload16(wide, flags, pointer, offset),
            (false, true) => at.ins().sload16(wide, flags, pointer, offset),
        };
        [loaded, at.ins().ireduce(load.ty, loaded)]
    });
    let heir = ir::defining_inst(cx.func(), loaded).expect("it was just made");
    cx.inherit(load.inst, heir);
    cx.replace_inst(load.inst, &[narrow]);
    loaded
}

/// A computed operand is likely to die at its `isub`. So does a load with no other use, which
/// Cranelift would fold into an `add` after putting the constant in a register.
fn add_negated(cx: &mut Context, mut subtractions: Vec<(Inst, Value, i64)>) {
    let func = cx.func();
    let is_loaded = |value| defining_load(cx, value).is_some();
    let mut uses = SecondaryMap::<Value, u8>::new();
    if subtractions.iter().any(|it| is_loaded(it.1)) {
        for inst in (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block)) {
            ir::for_each_operand(func, inst, |it| uses[it] = uses[it].saturating_add(1));
        }
    }
    subtractions.retain(|&(_, operand, _)| {
        ir::defining_inst(func, operand).is_none()
            || is_loaded(operand) && uses[func.dfg.resolve_aliases(operand)] > 1
    });
    for (inst, operand, amount) in subtractions {
        if cx.attempt(Transform::Peephole, None, Some(inst)) {
            let ty = cx.func().dfg.value_type(operand);
            let args = [
                operand,
                cx.insert(inst, |at| edit::integer(at, ty, -amount)),
            ];
            let opcode = Opcode::Iadd;
            cx.rewrite_inst(inst, InstructionData::Binary { opcode, args });
        }
    }
}
