//! Sets of integers, and the arithmetic of wrapping.

use crate::ir;
use cranelift_codegen::ir::Type;

/// The integers from `min` to `max`, both included. Its arithmetic is exact: nothing wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub min: i128,
    pub max: i128,
}

impl Interval {
    pub fn new(min: i128, max: i128) -> Self {
        debug_assert!(min <= max);
        Self { min, max }
    }

    pub fn exactly(value: i128) -> Self {
        Self::new(value, value)
    }

    /// All that a word of type `ty` can be, read as signed or not.
    pub fn of_type(ty: Type, signed: bool) -> Self {
        let min = -(i128::from(signed) << (ty.bits() - 1));
        Self::new(min, min + (1 << ty.bits()) - 1)
    }

    /// Whether arithmetic with this exact result does not wrap in `ty`.
    pub fn fits(self, ty: Type, signed: bool) -> bool {
        let all = Self::of_type(ty, signed);
        all.min <= self.min && self.max <= all.max
    }

    pub fn width(self) -> i128 {
        self.max.saturating_sub(self.min)
    }

    pub fn negated(self) -> Self {
        Self::new(-self.max, -self.min)
    }

    /// All sums, unless one is beyond an `i128`.
    pub fn plus(self, other: Self) -> Option<Self> {
        let min = self.min.checked_add(other.min)?;
        Some(Self::new(min, self.max.checked_add(other.max)?))
    }

    /// All products, unless one is beyond an `i128`.
    pub fn times(self, other: Self) -> Option<Self> {
        let by = |factor: i128| {
            let (a, b) = (self.min.checked_mul(factor)?, self.max.checked_mul(factor)?);
            Some(Self::new(a.min(b), a.max(b)))
        };
        if other.min == other.max {
            return by(other.min);
        }
        let (low, high) = (by(other.min)?, by(other.max)?);
        Some(Self::new(low.min.min(high.min), low.max.max(high.max)))
    }
}

/// The bit patterns from `0` to `1`, or none if the first is the greater.
type Span = (u64, u64);

const NOTHING: Span = (u64::MAX, 0);

/// What a word may be: one span of patterns with the top bit clear, one with it set, and the bits
/// that may be one. Within a span the signed and the unsigned order agree, so facts in either order
/// combine without loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    halves: [Span; 2],
    ones: u64,
    ty: Type,
}

impl Bounds {
    /// Any word of type `ty`.
    pub fn any(ty: Type) -> Self {
        let ones = ir::zero_extend(-1, ty);
        let halves = [(0, ones / 2), (ones / 2 + 1, ones)];
        Self { halves, ones, ty }
    }

    /// No word at all, as in code that cannot run.
    pub fn none(ty: Type) -> Self {
        let halves = [NOTHING; 2];
        Self {
            halves,
            ones: 0,
            ty,
        }
    }

    pub fn constant(bits: i64, ty: Type) -> Self {
        let ones = ir::zero_extend(bits, ty);
        let mut halves = [NOTHING; 2];
        halves[(ones >> (ty.bits() - 1)) as usize] = (ones, ones);
        Self { halves, ones, ty }
    }

    /// The words to which the integers of `exact` wrap.
    pub fn wrapping(exact: Interval, ty: Type) -> Self {
        let any = Self::any(ty);
        if exact.width() >= any.ones.into() {
            return any;
        }
        let [first, last] = [exact.min, exact.max].map(|end| end as u64 & any.ones);
        let span = |span| {
            any.meet(Self {
                halves: [span; 2],
                ..any
            })
        };
        match first <= last {
            true => span((first, last)),
            false => span((first, any.ones)).join(span((0, last))),
        }
    }

    /// The words from zero to `most`.
    pub fn at_most(most: u64, ty: Type) -> Self {
        Self::wrapping(Interval::new(0, most.into()), ty)
    }

    pub fn is_empty(self) -> bool {
        self.halves == [NOTHING; 2]
    }

    pub fn is_any(self) -> bool {
        self == Self::any(self.ty)
    }

    /// Whether the top bit is clear, so that the word reads the same signed and unsigned.
    pub fn is_non_negative(self) -> bool {
        self.halves[1] == NOTHING
    }

    /// The bits that may be one.
    pub fn ones(self) -> u64 {
        let most = self.read(false).max as u64;
        self.ones & u64::MAX.checked_shr(most.leading_zeros()).unwrap_or(0)
    }

    pub fn as_constant(self) -> Option<i64> {
        let Interval { min, max } = self.read(true);
        (min == max).then_some(min as i64)
    }

    /// The least and the most, read as signed or not.
    pub fn read(self, signed: bool) -> Interval {
        let [low, high] = self.halves;
        let shift = i128::from(signed) << self.ty.bits();
        let exact = |span: Span, shift| (i128::from(span.0) - shift, i128::from(span.1) - shift);
        let (min, max) = match (exact(low, 0), exact(high, shift)) {
            _ if self.is_empty() => (0, 0),
            (low, _) if high == NOTHING => low,
            (_, high) if low == NOTHING => high,
            (low, high) => (low.0.min(high.0), low.1.max(high.1)),
        };
        Interval::new(min, max)
    }

    /// Whether reading it as signed gives the tighter interval.
    pub fn is_tighter_signed(self) -> bool {
        self.read(true).width() < self.read(false).width()
    }

    /// The words in both.
    pub fn meet(self, other: Self) -> Self {
        let ones = self.ones & other.ones;
        let halves = [0, 1].map(|half| {
            let (ours, theirs) = (self.halves[half], other.halves[half]);
            let span = (ours.0.max(theirs.0), ours.1.min(theirs.1).min(ones));
            if span.0 <= span.1 { span } else { NOTHING }
        });
        Self {
            halves,
            ones,
            ..self
        }
    }

    /// The words in either.
    pub fn join(self, other: Self) -> Self {
        let halves = [0, 1].map(|half| {
            let (ours, theirs) = (self.halves[half], other.halves[half]);
            (ours.0.min(theirs.0), ours.1.max(theirs.1))
        });
        Self {
            halves,
            ones: self.ones | other.ones,
            ..self
        }
    }

    /// Those of these words that have no bit outside `ones`.
    pub fn masked(self, ones: u64) -> Self {
        self.meet(Self { ones, ..self })
    }

    /// These words but `bits`, where a span ends in it.
    pub fn without(mut self, bits: i64) -> Self {
        let bits = ir::zero_extend(bits, self.ty);
        for span in self.halves.iter_mut().filter(|span| **span != NOTHING) {
            *span = match (span.0 == bits, span.1 == bits) {
                (true, true) => NOTHING,
                (true, false) => (bits + 1, span.1),
                (false, true) => (span.0, bits - 1),
                (false, false) => *span,
            };
        }
        self
    }

    /// Each of these words plus `delta`.
    pub fn plus(self, delta: i64) -> Self {
        if delta == 0 || self.is_any() {
            return self;
        }
        let spans = self.halves.into_iter().filter(|&span| span != NOTHING);
        let moved = spans.map(|(first, last)| {
            let [min, max] = [first, last].map(|end| i128::from(end) + i128::from(delta));
            Self::wrapping(Interval::new(min, max), self.ty)
        });
        let zeros = (self.ones | delta as u64).trailing_zeros();
        (moved.fold(Self::none(self.ty), Self::join)).masked(u64::MAX << zeros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cranelift_codegen::ir::types::I8;

    fn has(bounds: Bounds, value: i128) -> bool {
        !bounds.meet(Bounds::constant(value as i64, I8)).is_empty()
    }

    #[test]
    fn no_member_is_lost_to_wrapping() {
        for min in (-300..300).step_by(7) {
            for max in (min..min + 280).step_by(11) {
                let bounds = Bounds::wrapping(Interval::new(min, max), I8);
                for value in min..=max {
                    assert!(has(bounds, value) && has(bounds.plus(-77), value - 77));
                    assert!(has(bounds.without(value as i64 + 1), value));
                    let signed = bounds.read(true);
                    assert!((signed.min..=signed.max).contains(&(value as i8).into()));
                }
            }
        }
    }

    #[test]
    fn signed_and_unsigned_limits_combine() {
        let signed = Bounds::wrapping(Interval::new(-100, 20), I8);
        let both = signed.meet(Bounds::at_most(150, I8));
        assert_eq!(both.read(false), Interval::new(0, 20));
    }
}
