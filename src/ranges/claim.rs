//! Comparisons of numbers, and the ones that a condition stands for.

use super::Interval;
use crate::context::Context;
use crate::ir::{self, Comparison, Linear};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, ValueDef};

/// The claim `lhs cc rhs`, about words of type `ty`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub cc: IntCC,
    pub lhs: Linear,
    pub rhs: Linear,
    pub ty: Type,
}

impl Claim {
    /// `comparison`, if it is between words. A test of an overflow flag becomes a comparison of the
    /// operands where one is equivalent.
    pub fn of(cx: &mut Context, comparison: Comparison) -> Option<Self> {
        if let Some((inst, overflows)) = tested_overflow(cx, comparison)
            && let Some(claim) = Self::no_overflow(cx, inst)
        {
            return Some(if overflows { claim.negated() } else { claim });
        }
        let Comparison { cc, lhs, rhs } = comparison;
        let ty = cx.func().dfg.value_type(lhs);
        ir::is_word(ty).then(|| Self {
            cc,
            lhs: cx.number(lhs),
            rhs: rhs.map_or_else(Linear::default, |rhs| cx.number(rhs)),
            ty,
        })
    }

    /// What holds exactly if the checked arithmetic `inst` does not overflow.
    pub fn no_overflow(cx: &mut Context, inst: Inst) -> Option<Self> {
        let (plain, signed) = ir::checked_arithmetic(ir::opcode(cx.func(), inst))?;
        let (args, result) = (
            ir::arguments(cx.func(), inst),
            cx.func().dfg.first_result(inst),
        );
        let ty = cx.func().dfg.value_type(result);
        if !ir::is_word(ty) {
            return None;
        }
        let (mut a, mut b) = (cx.number(args[0]), cx.number(args[1]));
        if plain != Opcode::Isub && a.as_constant().is_some() {
            (a, b) = (b, a);
        }
        let all = Interval::of_type(ty, signed);
        let constant = b.as_constant().map(|bits| match signed {
            true => i128::from(bits),
            false => ir::zero_extend(bits, ty).into(),
        });
        let limit = |bits: i128| Linear::default().plus(bits as i64, ty);
        let (lhs, rhs) = match (plain, constant) {
            (Opcode::Iadd | Opcode::Isub, Some(amount)) => {
                match if plain == Opcode::Isub {
                    -amount
                } else {
                    amount
                } {
                    added @ 0.. => (a, limit(all.max - added)),
                    added => (limit(all.min - added), a),
                }
            }
            _ if signed => return None,
            (Opcode::Iadd, _) => (a, cx.number(result)),
            (Opcode::Isub, _) => (b, a),
            (_, factor) => (a, limit(all.max / factor?.max(1))),
        };
        Some(Self::at_most(lhs, rhs, ty, signed))
    }

    /// `lhs <= rhs`.
    pub fn at_most(lhs: Linear, rhs: Linear, ty: Type, signed: bool) -> Self {
        let cc = match signed {
            true => IntCC::SignedLessThanOrEqual,
            false => IntCC::UnsignedLessThanOrEqual,
        };
        Self { cc, lhs, rhs, ty }
    }

    /// The opposite claim.
    pub fn negated(self) -> Self {
        let cc = self.cc.complement();
        Self { cc, ..self }
    }

    /// The same claim, written the other way round.
    pub fn swapped(self) -> Self {
        Self {
            cc: self.cc.swap_args(),
            lhs: self.rhs,
            rhs: self.lhs,
            ty: self.ty,
        }
    }

    pub(super) fn is_signed(self) -> bool {
        self.cc != self.cc.unsigned()
    }

    /// For an ordering, the `sign` and `margin` with which it says `sign * (lhs - rhs) >= margin`.
    pub(super) fn ordering(self) -> Option<(i64, i128)> {
        match self.cc.unsigned() {
            IntCC::UnsignedGreaterThan => Some((1, 1)),
            IntCC::UnsignedGreaterThanOrEqual => Some((1, 0)),
            IntCC::UnsignedLessThan => Some((-1, 1)),
            IntCC::UnsignedLessThanOrEqual => Some((-1, 0)),
            _ => None,
        }
    }

    /// The constant part of `rhs - lhs`.
    pub(super) fn gap(self) -> i64 {
        ir::sign_extend(self.rhs.offset.wrapping_sub(self.lhs.offset), self.ty)
    }
}

/// The value that `comparison` tests against zero, and whether it says that it is not zero.
fn tested_flag(comparison: Comparison) -> Option<(Value, bool)> {
    let is_test = comparison.rhs.is_none() && !comparison.is_ordering();
    is_test.then_some((comparison.lhs, comparison.cc == IntCC::NotEqual))
}

/// The checked arithmetic whose flag `comparison` tests, and whether it says that it is set.
pub(super) fn tested_overflow(cx: &Context, comparison: Comparison) -> Option<(Inst, bool)> {
    let (flag, is_set) = tested_flag(comparison)?;
    let ValueDef::Result(inst, 1) = cx.func().dfg.value_def(flag) else {
        return None;
    };
    ir::checked_arithmetic(ir::opcode(cx.func(), inst)).map(|_| (inst, is_set))
}

/// The `band` or `bor` that `comparison` tests, its operands, and whether it says that the result
/// is not zero.
pub(super) fn tested_connective(
    cx: &Context,
    comparison: Comparison,
) -> Option<(Opcode, [Value; 2], bool)> {
    let (flag, is_set) = tested_flag(comparison)?;
    let (opcode, parts) = ir::binary(cx.func(), flag)?;
    matches!(opcode, Opcode::Band | Opcode::Bor).then_some((opcode, parts, is_set))
}
