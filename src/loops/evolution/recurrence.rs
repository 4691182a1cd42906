//! Recurrences, and arithmetic on them.

use crate::context::Context;
use crate::ir::{self, Linear};
use cranelift_codegen::ir::{Opcode, Type};

/// With steps below this and under 2^31 iterations, no distance overflows an `i64`.
pub(crate) const MAX_STEP: i64 = 1 << 28;
const MAX_SLACK: i64 = 1 << 48;

/// In iteration `k` a value is `start + k * step`, plus up to `k * spread + slack`, modulo the width
/// of `ty`, provided that `assumptions` hold.
///
/// A constant step, with or without its spread, is below [`MAX_STEP`] in magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recurrence {
    pub ty: Type,
    /// The value in iteration zero, in terms of the header's parameters, without its slack.
    pub start: Linear,
    /// The least growth per iteration, which is invariant.
    pub step: Linear,
    /// How much more an iteration may add, as a conditional increment does.
    pub spread: i64,
    /// The most that parts known only to be small can add.
    pub slack: i64,
    pub assumptions: Assumptions,
}

/// The condition that `narrow`, read as signed or unsigned, never passes an end of its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NoWrap {
    pub narrow: Recurrence,
    pub signed: bool,
}

/// Some of the [`NoWrap`] conditions of one loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Assumptions(u32);

impl Assumptions {
    pub(super) fn single(index: usize) -> Option<Self> {
        1u32.checked_shl(index as u32).map(Self)
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn indices(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |index| self.0 >> index & 1 == 1)
    }
}

impl Recurrence {
    pub(crate) fn invariant(number: Linear, ty: Type) -> Self {
        Self {
            ty,
            start: number,
            step: Linear::constant(0),
            spread: 0,
            slack: 0,
            assumptions: Assumptions::default(),
        }
    }

    /// A variable that starts at `start`, and grows by `step` and up to `spread` more.
    pub(crate) fn stepping(start: Linear, ty: Type, step: Linear, spread: i64) -> Option<Self> {
        Self {
            step,
            spread,
            ..Self::invariant(start, ty)
        }
        .checked()
    }

    pub(super) fn with_slack(self, slack: i64) -> Option<Self> {
        Self { slack, ..self }.checked()
    }

    /// Whether it gets further from its start the longer the loop runs.
    pub(crate) fn moves(&self) -> bool {
        self.step != Linear::constant(0) || self.spread != 0
    }

    /// Whether it is the same in every iteration, on no assumption.
    pub(crate) fn is_invariant(&self) -> bool {
        !self.moves() && self.slack == 0 && self.assumptions.is_empty()
    }

    /// Whether it is exactly `start + k * step`.
    pub(crate) fn is_affine(&self) -> bool {
        self.spread == 0 && self.slack == 0
    }

    /// The step, if it is a constant and all there is to the value.
    pub(crate) fn constant_step(&self) -> Option<i64> {
        self.step.as_constant().filter(|_| self.is_affine())
    }

    /// `self + scale * other`.
    pub(crate) fn add_scaled(&self, cx: &mut Context, other: &Self, scale: i64) -> Option<Self> {
        let ty = self.ty;
        let (spread, slack) = (
            other.spread.checked_mul(scale)?,
            other.slack.checked_mul(scale)?,
        );
        let numbering = &mut cx.tables.aliases.numbering;
        // A negative scale turns what may be added into what may be taken off.
        Self {
            ty,
            start: (numbering.add_scaled(self.start, other.start, scale, ty)?)
                .plus(slack.min(0), ty),
            step: (numbering.add_scaled(self.step, other.step, scale, ty)?).plus(spread.min(0), ty),
            spread: self.spread.checked_add(spread.checked_abs()?)?,
            slack: self.slack.checked_add(slack.checked_abs()?)?,
            assumptions: self.assumptions.union(other.assumptions),
        }
        .checked()
    }

    /// The product with the invariant `factor`.
    pub(super) fn times(&self, cx: &mut Context, factor: Linear) -> Option<Self> {
        if !self.is_affine() {
            return None;
        }
        let (numbering, ty) = (&mut cx.tables.aliases.numbering, self.ty);
        Self {
            start: numbering.product(self.start, factor, ty)?,
            step: numbering.product(self.step, factor, ty)?,
            ..*self
        }
        .checked()
    }

    /// The result of the extension or reduction `opcode`, if an extension's operand does not wrap.
    pub(super) fn converted(&self, cx: &mut Context, opcode: Opcode, ty: Type) -> Option<Self> {
        let numbering = &mut cx.tables.aliases.numbering;
        // Steps are signed, however the value itself is read.
        let of_step = match opcode {
            Opcode::Ireduce => opcode,
            _ => Opcode::Sextend,
        };
        Self {
            ty,
            start: numbering.conversion(opcode, self.start, self.ty, ty)?,
            step: numbering.conversion(of_step, self.step, self.ty, ty)?,
            ..*self
        }
        .checked()
    }

    fn checked(self) -> Option<Self> {
        let step = self.step.as_constant().unwrap_or(0);
        // Larger steps would be mistaken for steps the other way.
        let limit = MAX_STEP.min((ir::zero_extend(-1, self.ty) >> 1) as i64);
        let fits = step > -limit
            && (0..limit).contains(&self.spread)
            && step < limit - self.spread
            && (0..MAX_SLACK).contains(&self.slack);
        fits.then_some(self)
    }
}
