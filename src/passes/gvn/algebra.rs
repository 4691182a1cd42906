//! Identities that undo what front ends and SROA wrap values in: masks of flags, casts there and
//! back, and fields packed into a word and taken out again.

use super::conditions;
use crate::context::Context;
use crate::ir;
use crate::ranges::possible_ones;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

/// What an instruction is better written as.
pub(super) enum Rewrite {
    Values(SmallVec<[Value; 2]>),
    Constants(SmallVec<[i64; 2]>),
    Form(InstructionData),
    WithConstant(Opcode, Value, i64),
}

pub(super) fn same(value: Value) -> Option<Rewrite> {
    Some(Rewrite::Values(smallvec![value]))
}

pub(super) fn constant(bits: i64) -> Option<Rewrite> {
    Some(Rewrite::Constants(smallvec![bits]))
}

pub(super) fn commutes(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Imul | Band | Bor | Bxor | Umin | Umax | Smin | Smax
    )
}

/// The results of `inst`, whose form is `form`, if its operands are constants.
pub(super) fn fold(func: &Function, inst: Inst, form: &InstructionData) -> Option<Rewrite> {
    let args = form.arguments(&func.dfg.value_lists);
    let first = ir::constant(func, args[0])?;
    if let (Opcode::Select, &[_, yes, no]) = (form.opcode(), args) {
        return same(if first != 0 { yes } else { no });
    }
    let results = func.dfg.inst_results(inst).iter();
    let constants = results.map(|&result| ir::evaluate(func, result, 1, &|_| None));
    constants.collect::<Option<_>>().map(Rewrite::Constants)
}

/// A simpler way to compute what `inst`, whose form is `form`, does.
pub(super) fn simplify(cx: &Context, inst: Inst, form: &InstructionData) -> Option<Rewrite> {
    let func = cx.func();
    let result = func.dfg.first_result(inst);
    let ty = func.dfg.value_type(result);
    match *form {
        InstructionData::Ternary {
            opcode: Opcode::Select,
            args: [_, yes, no],
        } if yes == no => same(yes),
        InstructionData::Unary {
            opcode: Opcode::Isplit,
            arg,
        } => {
            let (opcode, halves) = ir::binary(func, arg)?;
            (opcode == Opcode::Iconcat).then(|| Rewrite::Values(halves.into()))
        }
        InstructionData::LoadNoOffset { .. } => {
            let middle = ir::defining_inst(func, ir::scalar_bitcast(func, inst)?)?;
            same(ir::scalar_bitcast(func, middle).filter(|&it| func.dfg.value_type(it) == ty)?)
        }
        _ if !ir::is_word(ty) => None,
        InstructionData::Unary { opcode, arg } => cast(cx, opcode, arg, ty),
        InstructionData::IntCompare { cond, args, .. } => {
            conditions::simplify_comparison(func, result, cond, args)
        }
        InstructionData::Binary {
            opcode,
            args: [a, b],
        } if func.dfg.inst_results(inst).len() == 1 && opcode != Opcode::Iconcat => {
            match (ir::constant(func, a), ir::constant(func, b)) {
                (_, Some(bits)) => with_constant(cx, opcode, a, bits, ty),
                (Some(bits), None) if commutes(opcode) => with_constant(cx, opcode, b, bits, ty),
                _ => with_variable(func, opcode, a, b),
            }
        }
        _ => None,
    }
}

fn unary(func: &Function, value: Value) -> Option<(Opcode, Value)> {
    match func.dfg.insts[ir::defining_inst(func, value)?] {
        InstructionData::Unary { opcode, arg } => Some((opcode, func.dfg.resolve_aliases(arg))),
        _ => None,
    }
}

fn cast(cx: &Context, opcode: Opcode, arg: Value, ty: Type) -> Option<Rewrite> {
    use Opcode::{Ireduce, Sextend, Uextend};
    let func = cx.func();
    let form = |opcode, arg| Some(Rewrite::Form(InstructionData::Unary { opcode, arg }));
    if opcode == Ireduce
        && let Some(field) = sole_contributor(cx, arg, ir::zero_extend(-1, ty))
    {
        return form(Ireduce, field);
    }
    let (inner, source) = unary(func, arg)?;
    let from = func.dfg.value_type(source);
    match (opcode, inner) {
        (Ireduce, Uextend | Sextend) if from == ty => same(source),
        (Ireduce, Uextend | Sextend) if from.bits() < ty.bits() => form(inner, source),
        (Ireduce, Uextend | Sextend | Ireduce) => form(Ireduce, source),
        (Uextend | Sextend, Uextend) | (Sextend, Sextend) => form(inner, source),
        // An index that is zero-extended from 32 bits may be a sandbox's only protection.
        (Uextend, Ireduce) if from == ty && func.dfg.value_type(arg).bits() < 32 => {
            let lost = possible_ones(cx, source) >> func.dfg.value_type(arg).bits();
            (lost == 0).then(|| same(source))?
        }
        _ => None,
    }
}

/// A simpler value that has the same bits under `mask` as `value`, which packs or masks fields.
fn sole_contributor(cx: &Context, value: Value, mask: u64) -> Option<Value> {
    let (opcode, [a, b]) = ir::binary(cx.func(), value)?;
    match opcode {
        _ if !ir::is_word(cx.func().dfg.value_type(value)) => None,
        Opcode::Bor if possible_ones(cx, b) & mask == 0 => Some(a),
        Opcode::Bor if possible_ones(cx, a) & mask == 0 => Some(b),
        Opcode::Band if !ir::constant(cx.func(), b)? as u64 & mask == 0 => Some(a),
        _ => None,
    }
}

fn with_constant(cx: &Context, opcode: Opcode, a: Value, bits: i64, ty: Type) -> Option<Rewrite> {
    use Opcode::*;
    let (unsigned, shift) = (ir::zero_extend(bits, ty), bits as u32 % ty.bits());
    match (opcode, bits) {
        (Iadd | Isub | Bor | Bxor | Umax, 0) | (Imul | Udiv | Sdiv, 1) | (Band, -1) => same(a),
        (Imul | Band | Umin, 0) | (Bor, -1) => constant(bits),
        (Ishl | Ushr | Sshr | Rotl | Rotr, _) if shift == 0 => same(a),
        // A shift or a mask cannot trap, so it can be numbered, moved and removed.
        (Udiv, _) if unsigned.is_power_of_two() => Some(Rewrite::WithConstant(
            Ushr,
            a,
            unsigned.trailing_zeros().into(),
        )),
        (Urem, _) if unsigned.is_power_of_two() => {
            Some(Rewrite::WithConstant(Band, a, bits.wrapping_sub(1)))
        }
        (Band, _) => match possible_ones(cx, a) {
            ones if ones & unsigned == 0 => constant(0),
            ones if ones & !unsigned == 0 => same(a),
            _ => Some(Rewrite::WithConstant(
                Band,
                sole_contributor(cx, a, unsigned)?,
                bits,
            )),
        },
        (Ushr, _) => {
            let kept = ir::zero_extend(-1 << shift, ty);
            if let Some(field) = sole_contributor(cx, a, kept) {
                return Some(Rewrite::WithConstant(Ushr, field, shift.into()));
            }
            let (Ishl, [field, by]) = ir::binary(cx.func(), a)? else {
                return None;
            };
            let is_undone = ir::constant(cx.func(), by) == Some(shift.into())
                && possible_ones(cx, field) >> (ty.bits() - shift) == 0;
            is_undone.then(|| same(field))?
        }
        _ => None,
    }
}

fn with_variable(func: &Function, opcode: Opcode, a: Value, b: Value) -> Option<Rewrite> {
    use Opcode::*;
    match opcode {
        Isub | Bxor if a == b => constant(0),
        Band | Bor | Umin | Umax | Smin | Smax if a == b => same(a),
        Isub => match ir::binary(func, a)? {
            (Iadd, [start, length] | [length, start]) if start == b => same(length),
            _ => None,
        },
        _ => None,
    }
}
