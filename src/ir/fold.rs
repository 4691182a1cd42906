//! Constant folding: the one place where an integer instruction is evaluated.
//!
//! Constants are words, sign-extended from their type.

use super::{is_word, sign_extend, zero_extend};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Type, Value, ValueDef};

/// Whether `lhs cc rhs`.
pub(crate) fn compare(cc: IntCC, lhs: i64, rhs: i64) -> bool {
    // Sign extension keeps the unsigned order too.
    let (left, right) = (lhs as u64, rhs as u64);
    match cc {
        IntCC::Equal => lhs == rhs,
        IntCC::NotEqual => lhs != rhs,
        IntCC::SignedLessThan => lhs < rhs,
        IntCC::SignedLessThanOrEqual => lhs <= rhs,
        IntCC::SignedGreaterThan => lhs > rhs,
        IntCC::SignedGreaterThanOrEqual => lhs >= rhs,
        IntCC::UnsignedLessThan => left < right,
        IntCC::UnsignedLessThanOrEqual => left <= right,
        IntCC::UnsignedGreaterThan => left > right,
        IntCC::UnsignedGreaterThanOrEqual => left >= right,
    }
}

/// The first result, of type `ty`, of the instruction `shape` for these operands, the first of
/// which has type `from`. Gives `None` if it would trap, or is no arithmetic on words.
pub(crate) fn fold(shape: &InstructionData, from: Type, ty: Type, args: &[i64]) -> Option<i64> {
    if !is_word(from) || !is_word(ty) {
        return None;
    }
    let bits = match (shape, args) {
        (&InstructionData::IntCompare { cond, .. }, &[a, b]) => compare(cond, a, b).into(),
        (_, &[a]) => fold_unary(shape.opcode(), from, a)?,
        (_, &[a, b]) => fold_binary(shape.opcode(), ty, a, b)?,
        (_, &[condition, yes, no]) if shape.opcode() == Opcode::Select => match condition {
            0 => no,
            _ => yes,
        },
        _ => return None,
    };
    Some(sign_extend(bits, ty))
}

/// The constant that `value` is, given those that `known` has for some values, going through at most
/// `depth` levels of arithmetic.
pub(crate) fn evaluate(
    func: &Function,
    value: Value,
    depth: u32,
    known: &impl Fn(Value) -> Option<i64>,
) -> Option<i64> {
    let dfg = &func.dfg;
    let value = dfg.resolve_aliases(value);
    let ValueDef::Result(inst, position) = dfg.value_def(value) else {
        return known(value);
    };
    let (shape, ty) = (&dfg.insts[inst], dfg.value_type(value));
    let operand = |arg| evaluate(func, arg, depth.checked_sub(1)?, known);
    match *shape {
        InstructionData::UnaryImm { imm, .. } => Some(sign_extend(imm.bits(), ty)),
        InstructionData::Unary { arg, .. } => {
            fold(shape, dfg.value_type(arg), ty, &[operand(arg)?])
        }
        InstructionData::Binary { args, .. } | InstructionData::IntCompare { args, .. } => {
            let (from, a, b) = (
                dfg.value_type(args[0]),
                operand(args[0])?,
                operand(args[1])?,
            );
            match position {
                0 => fold(shape, from, ty, &[a, b]),
                _ => overflows(shape.opcode(), from, a, b).map(i64::from),
            }
        }
        InstructionData::Ternary {
            opcode: Opcode::Select,
            args: [condition, yes, no],
        } => operand(if operand(condition)? != 0 { yes } else { no }),
        _ => None,
    }
}

fn fold_unary(opcode: Opcode, from: Type, a: i64) -> Option<i64> {
    let (unsigned, spare) = (zero_extend(a, from), 64 - from.bits());
    Some(match opcode {
        Opcode::Uextend => unsigned as i64,
        Opcode::Sextend | Opcode::Ireduce => a,
        Opcode::Ineg => a.wrapping_neg(),
        Opcode::Iabs => a.wrapping_abs(),
        Opcode::Bnot => !a,
        Opcode::Bmask => -i64::from(a != 0),
        Opcode::Popcnt => unsigned.count_ones().into(),
        Opcode::Clz => (unsigned.leading_zeros() - spare).into(),
        Opcode::Ctz => unsigned.trailing_zeros().min(from.bits()).into(),
        Opcode::Bswap => a.swap_bytes() >> spare,
        Opcode::Bitrev => a.reverse_bits() >> spare,
        _ => return None,
    })
}

fn fold_binary(opcode: Opcode, ty: Type, a: i64, b: i64) -> Option<i64> {
    let (left, right) = (zero_extend(a, ty), zero_extend(b, ty));
    let shift = b as u32 % ty.bits();
    let rotate_left = |by: u32| (left << by | left >> ((ty.bits() - by) % ty.bits())) as i64;
    Some(match wrapping_twin(opcode).unwrap_or(opcode) {
        _ if opcode == Opcode::UaddOverflowTrap && overflows(opcode, ty, a, b)? => return None,
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Imul => a.wrapping_mul(b),
        Opcode::Umulhi => ((u128::from(left) * u128::from(right)) >> ty.bits()) as i64,
        Opcode::Smulhi => ((i128::from(a) * i128::from(b)) >> ty.bits()) as i64,
        Opcode::Udiv => left.checked_div(right)? as i64,
        Opcode::Urem => left.checked_rem(right)? as i64,
        Opcode::Sdiv => a.checked_div(b).filter(|&it| it == sign_extend(it, ty))?,
        Opcode::Srem if b != -1 => a.checked_rem(b)?,
        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Ishl => a << shift,
        Opcode::Ushr => (left >> shift) as i64,
        Opcode::Sshr => a >> shift,
        Opcode::Rotl => rotate_left(shift),
        Opcode::Rotr => rotate_left((ty.bits() - shift) % ty.bits()),
        Opcode::Umin => left.min(right) as i64,
        Opcode::Umax => left.max(right) as i64,
        Opcode::Smin => a.min(b),
        Opcode::Smax => a.max(b),
        _ => return None,
    })
}

/// If `opcode` detects overflow: the plain opcode that gives its first result, and whether it reads
/// its operands as signed.
pub(crate) fn checked_arithmetic(opcode: Opcode) -> Option<(Opcode, bool)> {
    Some(match opcode {
        Opcode::UaddOverflow | Opcode::UaddOverflowTrap => (Opcode::Iadd, false),
        Opcode::SaddOverflow => (Opcode::Iadd, true),
        Opcode::UsubOverflow => (Opcode::Isub, false),
        Opcode::SsubOverflow => (Opcode::Isub, true),
        Opcode::UmulOverflow => (Opcode::Imul, false),
        Opcode::SmulOverflow => (Opcode::Imul, true),
        _ => return None,
    })
}

/// The plain opcode that gives the first result of `opcode`, if that detects overflow.
pub(crate) fn wrapping_twin(opcode: Opcode) -> Option<Opcode> {
    checked_arithmetic(opcode).map(|(plain, _)| plain)
}

/// Whether `opcode`, if it detects overflow, does so for these words of type `ty`.
fn overflows(opcode: Opcode, ty: Type, a: i64, b: i64) -> Option<bool> {
    let (plain, signed) = checked_arithmetic(opcode)?;
    let read = |bits: i64| match signed {
        true => i128::from(sign_extend(bits, ty)),
        false => i128::from(zero_extend(bits, ty)),
    };
    let exact = match plain {
        Opcode::Iadd => Some(read(a) + read(b)),
        Opcode::Isub => Some(read(a) - read(b)),
        _ => read(a).checked_mul(read(b)),
    };
    Some(exact.is_none_or(|exact| exact != read(exact as i64)))
}
