//! The inequalities that limit a word: from facts, from its operation, and from what it sums.
//!
//! One rule covers all wrapping: offsets, sums, truncation, and signed against unsigned. A word `x`
//! that is congruent to an exact sum `s` differs from it by a multiple of the type's size. So
//! `x >= s` unless `s` is a whole turn above the range of `x`, and `x <= s` unless it is a whole turn
//! below. That proviso is a goal of its own.

use super::facts::Scope;
use super::inequality::{MAX_FACTOR, Reading, Sum};
use super::{Claim, Query};
use crate::ir::{self, Atom, Base, Linear};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Type};
use smallvec::SmallVec;

/// How many facts about one word become lemmas.
const MAX_FACTS: usize = 3;

/// That `sum` is at least 0, provided that `no_wrap` is and `premise` holds.
#[derive(Clone, Copy)]
pub(super) struct Lemma {
    /// The reading that it limits.
    pub about: u16,
    pub sum: Sum,
    pub no_wrap: Option<Sum>,
    pub premise: Option<Claim>,
}

impl Lemma {
    fn plain(word: &Reading, sum: Sum) -> Self {
        Self {
            about: word.id,
            sum,
            no_wrap: None,
            premise: None,
        }
    }
}

/// The integer `from` plus the constant that makes it congruent to `word`, which has the same base.
fn shifted(from: &Reading, word: &Reading) -> Option<Sum> {
    let delta = word.number.offset.wrapping_sub(from.number.offset);
    Sum::constant(ir::sign_extend(delta, word.ty).into()).with(from, 1)
}

impl Query<'_, '_> {
    /// Lists lemmas that limit `word` from below (if `sign` is 1) or from above (if it is -1).
    pub(super) fn list_lemmas(&mut self, scope: Scope, goal: &Sum, word: &Reading, sign: i64) {
        let base = word.number.base;
        for (id, factor) in goal.terms() {
            let other = &self.ranges.readings[id];
            if other.number.base == base && factor.signum() != sign {
                self.list(self.congruence(word, sign, shifted(other, word)));
            }
        }
        let is_relevant = |fact: &Claim| {
            fact.ordering().is_none_or(|it| it.0 == sign)
                && self.leaf_set(fact.rhs.base) & self.relevant != 0
        };
        let facts: SmallVec<[_; 4]> = self
            .relations(scope, base)
            .filter(is_relevant)
            .take(MAX_FACTS)
            .collect();
        for fact in facts {
            let lemma = self.lemma_of_fact(scope, word, sign, fact);
            self.list(lemma);
        }
        if word.number.offset == 0 && self.numbering().atom(base).is_some() {
            self.list_lemmas_of_atom(scope, word, sign);
        } else {
            let exact = self.exact_sum(scope, word);
            self.list(self.congruence(word, sign, exact));
        }
    }

    /// The facts that compare `base` with something other than a constant. What the rest say is in
    /// its bounds already.
    pub(super) fn relations(&self, scope: Scope, base: Base) -> impl Iterator<Item = Claim> {
        let facts = self
            .ranges
            .facts
            .about(scope, base)
            .chain(self.monotony(base));
        facts.filter(|it| it.rhs.base != Base::ZERO)
    }

    /// How `base` compares with its start, if it is a counter that has been summarised.
    pub(super) fn monotony(&self, base: Base) -> impl Iterator<Item = Claim> {
        let summary = match self.numbering().atom(base) {
            Some(Atom::Leaf(leaf)) => self.ranges.summaries.get(leaf),
            _ => None,
        };
        summary.into_iter().flat_map(|it| it.monotone).flatten()
    }

    fn list(&mut self, lemma: Option<Lemma>) {
        self.ranges.lemmas.extend(lemma);
    }

    /// The lemma `sign * (word - exact) >= 0`, for a word that is congruent to `exact`.
    fn congruence(&self, word: &Reading, sign: i64, exact: Option<Sum>) -> Option<Lemma> {
        let (exact, turn) = (exact?, 1 << word.ty.bits());
        let limit = match sign {
            1 => word.range.min + turn - 1,
            _ => turn - 1 - word.range.max,
        };
        let no_wrap = Sum::constant(limit).combined(1, &exact, -sign)?;
        let no_wrap = match no_wrap.is_evident(&self.ranges.readings) {
            Some(true) => None,
            Some(false) => return None,
            None => Some(no_wrap),
        };
        let sum = (Sum::default().with(word, sign)?).combined(1, &exact, -sign)?;
        Some(Lemma {
            no_wrap,
            ..Lemma::plain(word, sum)
        })
    }

    fn lemma_of_fact(
        &mut self,
        scope: Scope,
        word: &Reading,
        sign: i64,
        fact: Claim,
    ) -> Option<Lemma> {
        let (signed, margin, premise) = match fact.ordering() {
            Some((its_sign, _)) if its_sign != sign => return None,
            Some((_, margin)) => (fact.is_signed(), margin, None),
            None if fact.cc == IntCC::Equal => (word.signed, 0, None),
            // Of two words that differ, the one that is no greater is less.
            None => {
                let order = if sign == 1 { fact.swapped() } else { fact };
                let premise = Claim::at_most(order.lhs, order.rhs, fact.ty, word.signed);
                (word.signed, 1, Some(premise))
            }
        };
        let [lhs, rhs] = [fact.lhs, fact.rhs].map(|side| self.read(scope, side, fact.ty, signed));
        let known = Sum::constant(-margin).with(&lhs, sign)?.with(&rhs, -sign)?;
        let link = match lhs.id == word.id {
            true => Lemma::plain(word, Sum::default()),
            false => self.congruence(word, sign, shifted(&lhs, word))?,
        };
        Some(Lemma {
            sum: link.sum.combined(1, &known, 1)?,
            premise,
            ..link
        })
    }

    /// The sum that `word` is, as if nothing wrapped.
    fn exact_sum(&mut self, scope: Scope, word: &Reading) -> Option<Sum> {
        let parts: SmallVec<[_; 4]> = self.numbering().parts(word.number.base).collect();
        let mut exact = Sum::constant(word.number.offset.into());
        for (part, scale) in parts {
            let signed = word.signed || self.bounds(scope, part, word.ty).is_tighter_signed();
            exact = exact.with(&self.read(scope, part, word.ty, signed), scale)?;
        }
        Some(exact)
    }

    fn list_lemmas_of_atom(&mut self, scope: Scope, word: &Reading, sign: i64) {
        let Some((opcode, from, operands)) = self.operation(word.number.base) else {
            return;
        };
        let signed = match opcode {
            Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce => {
                let signed = opcode == Opcode::Sextend || opcode == Opcode::Ireduce && word.signed;
                let exact = Sum::default().with(&self.read(scope, operands[0], from, signed), 1);
                return self.list(self.congruence(word, sign, exact));
            }
            Opcode::Smin | Opcode::Smax | Opcode::Sshr => true,
            Opcode::Umin | Opcode::Umax | Opcode::Band | Opcode::Bor => false,
            Opcode::Ushr | Opcode::Udiv | Opcode::Urem => false,
            _ => return,
        };
        if !word.reads_as(signed) {
            let exact = Sum::default().with(&self.read(scope, word.number, word.ty, signed), 1);
            return self.list(self.congruence(word, sign, exact));
        }
        let constant = operands[1].as_constant();
        // `sign * (scale * word - operand) + slack >= 0`
        let mut relate = |index: usize, scale: i64, slack: i64| {
            let operand = self.read(scope, operands[index], word.ty, signed);
            let sum = Sum::constant(slack.into()).with(word, sign * scale);
            let sum = sum.and_then(|sum| sum.with(&operand, -sign));
            self.list(sum.map(|sum| Lemma::plain(word, sum)));
        };
        let divisor = match opcode {
            Opcode::Udiv => constant,
            _ => constant.map(|by| 1 << (by as u32 % word.ty.bits())),
        };
        match (
            opcode,
            sign,
            divisor.filter(|it| (1..=MAX_FACTOR).contains(it)),
        ) {
            (Opcode::Ushr | Opcode::Sshr | Opcode::Udiv, _, Some(divisor)) => {
                relate(0, divisor, if sign == 1 { divisor - 1 } else { 0 })
            }
            (Opcode::Ushr | Opcode::Udiv, -1, None) => relate(0, 1, 0),
            (Opcode::Urem, -1, _) => {
                relate(1, 1, -1);
                relate(0, 1, 0);
            }
            (Opcode::Umin | Opcode::Smin | Opcode::Band, -1, _)
            | (Opcode::Umax | Opcode::Smax | Opcode::Bor, 1, _) => {
                relate(0, 1, 0);
                if constant.is_none() {
                    relate(1, 1, 0);
                }
            }
            // Rounding down takes off no more than the bits that it clears.
            (Opcode::Band, 1, _) if let Some(mask @ ..0) = constant => relate(0, 1, !mask),
            _ => {}
        }
    }

    /// The opcode, first operand's type and first two operands of the arithmetic that `base` is.
    fn operation(&mut self, base: Base) -> Option<(Opcode, Type, [Linear; 2])> {
        match *self.numbering().atom(base)? {
            Atom::Operation {
                shape,
                from,
                ref operands,
                ..
            } => {
                let operands = [0, 1].map(|at| operands.get(at).copied().unwrap_or_default());
                ir::is_word(from).then(|| (shape.opcode(), from, operands))
            }
            Atom::Leaf(leaf) => match ir::binary(self.cx.func(), leaf)? {
                (opcode @ (Opcode::Udiv | Opcode::Urem), args) => {
                    let ty = self.cx.func().dfg.value_type(leaf);
                    Some((opcode, ty, args.map(|arg| self.cx.number(arg))))
                }
                _ => None,
            },
        }
    }
}
