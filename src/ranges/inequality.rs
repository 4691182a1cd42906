//! Linear inequalities over the integers, in which nothing wraps.

use super::{Bounds, Interval};
use crate::ir::Linear;
use cranelift_codegen::ir::Type;

/// Limits that keep every sum below far within an `i128`.
const MAX_TERMS: usize = 6;
pub(super) const MAX_FACTOR: i64 = 1 << 24;
const MAX_CONSTANT: i128 = 1 << 96;

/// A word, read as an integer. One that cannot be negative is always read as unsigned.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// Its position among the readings of the proof.
    pub id: u16,
    pub number: Linear,
    pub ty: Type,
    pub signed: bool,
    pub is_non_negative: bool,
    pub range: Interval,
}

impl Reading {
    pub fn new(id: usize, number: Linear, ty: Type, signed: bool, bounds: Bounds) -> Self {
        Self {
            id: id.try_into().expect("fuel bounds the size of a proof"),
            number,
            ty,
            signed: signed && !bounds.is_non_negative(),
            is_non_negative: bounds.is_non_negative(),
            range: bounds.read(signed),
        }
    }

    /// Whether this is the integer that reading the word as `signed` gives.
    pub fn reads_as(&self, signed: bool) -> bool {
        self.is_non_negative || self.signed == signed
    }
}

/// A sum of scaled readings and a constant. As a goal or a lemma it says that the sum is at least 0.
/// Whatever would make it too large gives `None`.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    ids: [u16; MAX_TERMS],
    factors: [i32; MAX_TERMS],
    length: u8,
    constant: i128,
}

impl Sum {
    pub fn constant(constant: i128) -> Self {
        Self {
            constant,
            ..Self::default()
        }
    }

    /// The id of each reading, with its factor.
    pub fn terms(&self) -> impl ExactSizeIterator<Item = (usize, i64)> {
        (0..self.length.into()).map(|at: usize| (self.ids[at].into(), self.factors[at].into()))
    }

    /// This plus `factor * reading`.
    pub fn with(mut self, reading: &Reading, factor: i64) -> Option<Self> {
        if factor.unsigned_abs() > MAX_FACTOR as u64 {
            return None;
        }
        match reading.range.width() {
            0 => self.constant += reading.range.min * i128::from(factor),
            _ => self.add_term(reading.id, factor)?,
        }
        Some(self)
    }

    fn add_term(&mut self, id: u16, factor: i64) -> Option<()> {
        let length = usize::from(self.length);
        let at = self.ids[..length].iter().position(|&it| it == id);
        let factor = factor + at.map_or(0, |at| self.factors[at].into());
        let at = at.unwrap_or(length);
        if factor.abs() > MAX_FACTOR || at == MAX_TERMS {
            return None;
        }
        (self.ids[at], self.factors[at]) = (id, factor as i32);
        self.length += u8::from(at == length);
        if factor == 0 {
            self.length -= 1;
            let last = usize::from(self.length);
            (self.ids[at], self.factors[at]) = (self.ids[last], self.factors[last]);
        }
        Some(())
    }

    /// `own * self + factor * other`.
    pub fn combined(&self, own: i64, other: &Self, factor: i64) -> Option<Self> {
        let constant = self.constant * i128::from(own) + other.constant * i128::from(factor);
        let mut sum = Self::constant(constant);
        for (part, by) in [(self, own), (other, factor)] {
            for (id, scale) in part.terms() {
                sum.add_term(id as u16, scale * by)?;
            }
        }
        (constant.abs() <= MAX_CONSTANT).then_some(sum)
    }

    /// A sum without the reading `id` such that, if it and `lemma` are at least 0, then so is this.
    pub fn eliminate(&self, id: usize, lemma: &Self) -> Option<Self> {
        let factor = |sum: &Self| sum.terms().find(|it| it.0 == id).map(|it| it.1);
        let (ours, theirs) = (factor(self)?, factor(lemma)?);
        if ours.signum() != theirs.signum() {
            return None;
        }
        let mut rest = self.combined(theirs.abs(), lemma, -ours.abs())?;
        // An integer that is above -1 is at least 0.
        rest.constant += i128::from(theirs.abs() - 1);
        Some(rest)
    }

    /// Whether the sum is at least 0, if the ranges of its terms alone decide that.
    pub fn is_evident(&self, readings: &[Reading]) -> Option<bool> {
        let (mut least, mut most) = (self.constant, self.constant);
        for (id, factor) in self.terms() {
            let Interval { min, max } = readings[id].range;
            let (low, high) = if factor < 0 { (max, min) } else { (min, max) };
            least += low * i128::from(factor);
            most += high * i128::from(factor);
        }
        (least >= 0 || most < 0).then_some(least >= 0)
    }
}
