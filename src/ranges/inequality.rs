//! Linear inequalities over the integers, in which nothing wraps.

use super::{Bounds, Interval};
use crate::ir::Linear;
use cranelift_codegen::ir::Type;
use smallvec::SmallVec;

/// Limits that keep every sum below far within an `i128`.
const MAX_TERMS: usize = 6;
pub(super) const MAX_FACTOR: i64 = 1 << 24;
const MAX_CONSTANT: i128 = 1 << 96;

/// A word, read as an integer. One that cannot be negative is always read as unsigned.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub number: Linear,
    pub ty: Type,
    pub signed: bool,
    pub is_non_negative: bool,
    pub range: Interval,
}

impl Reading {
    pub fn new(number: Linear, ty: Type, signed: bool, bounds: Bounds) -> Self {
        Self {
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

    pub fn is(&self, other: &Self) -> bool {
        self.number == other.number && self.signed == other.signed
    }
}

/// A sum of scaled readings and a constant. As a goal or a lemma it says that the sum is at least 0.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub terms: SmallVec<[(Reading, i64); 3]>,
    pub constant: i128,
}

impl Sum {
    pub fn constant(constant: i128) -> Self {
        let terms = SmallVec::new();
        Self { terms, constant }
    }

    /// This plus `factor * reading`.
    pub fn with(mut self, reading: Reading, factor: i64) -> Self {
        if reading.range.width() == 0 {
            self.constant += reading.range.min * i128::from(factor);
            return self;
        }
        match self.terms.iter().position(|term| term.0.is(&reading)) {
            Some(at) if self.terms[at].1 == -factor => drop(self.terms.remove(at)),
            Some(at) => self.terms[at].1 += factor,
            None => self.terms.push((reading, factor)),
        }
        self
    }

    /// `own * self + factor * other`, unless that is too large.
    pub fn combined(&self, own: i64, other: &Self, factor: i64) -> Option<Self> {
        let constant = self.constant * i128::from(own) + other.constant * i128::from(factor);
        let ours = self.terms.iter().map(|&(it, scale)| (it, scale * own));
        let theirs = other.terms.iter().map(|&(it, scale)| (it, scale * factor));
        let sum = (ours.chain(theirs)).fold(Self::constant(constant), |sum, term| {
            sum.with(term.0, term.1)
        });
        let is_small = sum.terms.len() <= MAX_TERMS
            && sum.constant.abs() <= MAX_CONSTANT
            && sum.terms.iter().all(|term| term.1.abs() <= MAX_FACTOR);
        is_small.then_some(sum)
    }

    /// A sum without `reading` such that, if it and `lemma` are at least 0, then so is this one.
    pub fn eliminate(&self, reading: &Reading, lemma: &Self) -> Option<Self> {
        let factor = |sum: &Self| sum.terms.iter().find(|it| it.0.is(reading)).map(|it| it.1);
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
    pub fn is_evident(&self) -> Option<bool> {
        let (mut least, mut most) = (self.constant, self.constant);
        for &(Reading { range, .. }, factor) in &self.terms {
            let ends = [range.min, range.max].map(|end| end * i128::from(factor));
            least += ends[usize::from(factor < 0)];
            most += ends[usize::from(factor > 0)];
        }
        (least >= 0 || most < 0).then_some(least >= 0)
    }
}
