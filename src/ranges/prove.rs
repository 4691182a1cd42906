//! Proving orderings that bounds alone do not show, by Fourier-Motzkin elimination.
//!
//! The goal is an inequality between exact integers. Each step takes one of its words and a *lemma*
//! that limits it on the side that the goal needs, and so trades it for the words of the lemma. The
//! proof is done when the ranges of those that are left suffice.
//!
//! One rule covers all wrapping: offsets, sums, truncation, and signed against unsigned. A word `x`
//! that is congruent to an exact sum `s` differs from it by a multiple of the type's size. So
//! `x >= s` unless `s` is above the type's range, and `x <= s` unless `s` is below it. That proviso
//! is a goal of its own.

use super::facts::Scope;
use super::inequality::{MAX_FACTOR, Reading, Sum};
use super::{Claim, Interval, Query};
use crate::ir::{self, Atom, Linear};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Type};
use smallvec::SmallVec;

/// The most lemmas that one chain of reasoning uses.
const MAX_STEPS: u8 = 4;

/// That `sum` is at least 0, provided that the other two hold.
struct Lemma {
    sum: Sum,
    no_wrap: Option<Sum>,
    premise: Option<Claim>,
}

impl From<Sum> for Lemma {
    fn from(sum: Sum) -> Self {
        Self {
            sum,
            no_wrap: None,
            premise: None,
        }
    }
}

/// The lemma `sign * (word - exact) >= 0`, for a word that is congruent to `exact`.
fn congruence(word: Reading, sign: i64, exact: &Sum) -> Option<Lemma> {
    // The word is within its range, so it is enough that `exact` is less than one turn beyond that.
    let turn = 1 << word.ty.bits();
    let limit = match sign {
        1 => word.range.min + turn - 1,
        _ => turn - 1 - word.range.max,
    };
    let no_wrap = Sum::constant(limit).combined(1, exact, -sign)?;
    Some(Lemma {
        sum: (Sum::default().with(word, sign)).combined(1, exact, -sign)?,
        no_wrap: match no_wrap.is_evident() {
            Some(true) => None,
            Some(false) => return None,
            None => Some(no_wrap),
        },
        premise: None,
    })
}

/// The integer `from` plus the constant that makes it congruent to `word`, which has the same base.
fn shifted(from: Reading, word: Reading) -> Sum {
    let delta = word.number.offset.wrapping_sub(from.number.offset);
    Sum::constant(ir::sign_extend(delta, word.ty).into()).with(from, 1)
}

impl Query<'_, '_> {
    /// Whether the ordering `claim` can be shown.
    pub(super) fn holds(&mut self, scope: Scope, claim: Claim) -> bool {
        let goal = self.goal(scope, claim);
        match goal.is_evident() {
            Some(outcome) => outcome,
            None => self.prove(scope, &goal, MAX_STEPS) || self.holds_by_induction(claim),
        }
    }

    /// Whether the ordering `claim` can be shown from the facts in `scope`.
    pub(super) fn follows(&mut self, scope: Scope, claim: Claim) -> bool {
        let goal = self.goal(scope, claim);
        self.prove(scope, &goal, MAX_STEPS)
    }

    fn goal(&mut self, scope: Scope, claim: Claim) -> Sum {
        let (sign, margin) = claim.ordering().expect("the claim is an ordering");
        let [lhs, rhs] =
            [claim.lhs, claim.rhs].map(|side| self.read(scope, side, claim.ty, claim.is_signed()));
        Sum::constant(-margin).with(lhs, sign).with(rhs, -sign)
    }

    fn read(&mut self, scope: Scope, number: Linear, ty: Type, signed: bool) -> Reading {
        Reading::new(number, ty, signed, self.bounds(scope, number, ty))
    }

    fn prove(&mut self, scope: Scope, goal: &Sum, steps: u8) -> bool {
        if let Some(outcome) = goal.is_evident() {
            return outcome;
        }
        if steps == 0 || !self.spend() {
            return false;
        }
        let mut open = Vec::new();
        let mut lemmas = Vec::new();
        for &(word, factor) in &goal.terms {
            self.lemmas(scope, goal, word, factor.signum(), &mut lemmas);
            for lemma in lemmas.drain(..) {
                let Some(rest) = goal.eliminate(&word, &lemma.sum) else {
                    continue;
                };
                match rest.is_evident() {
                    Some(true) if self.discharge(scope, &lemma, steps) => return true,
                    None if steps > 1 => open.push((rest, lemma)),
                    _ => {}
                }
            }
        }
        open.sort_by_key(|(rest, _)| rest.terms.len());
        open.iter().any(|(rest, lemma)| {
            self.prove(scope, rest, steps - 1) && self.discharge(scope, lemma, steps)
        }) || (goal.terms.iter()).any(|term| self.prove_by_cases(scope, goal, *term, steps - 1))
    }

    fn discharge(&mut self, scope: Scope, lemma: &Lemma, steps: u8) -> bool {
        let no_wrap = lemma.no_wrap.as_ref();
        no_wrap.is_none_or(|goal| self.prove(scope, goal, steps - 1))
            && lemma.premise.is_none_or(|premise| {
                let goal = self.goal(scope, premise);
                self.prove(scope, &goal, (steps - 1).min(2)) || self.holds_by_induction(premise)
            })
    }

    /// Lists lemmas that limit `word` from below (if `sign` is 1) or from above (if it is -1).
    fn lemmas(&mut self, scope: Scope, goal: &Sum, word: Reading, sign: i64, to: &mut Vec<Lemma>) {
        let base = word.number.base;
        for &(other, factor) in &goal.terms {
            if other.number.base == base && factor.signum() != sign {
                to.extend(congruence(word, sign, &shifted(other, word)));
            }
        }
        let mut facts: SmallVec<[Claim; 8]> = self.ranges.facts.about(scope, base).collect();
        let atom = self.numbering().atom(base).cloned();
        if let Some(Atom::Leaf(leaf)) = atom
            && let Some(summary) = self.ranges.summaries.get(&leaf)
        {
            facts.extend(summary.monotone.into_iter().flatten());
        }
        // What a comparison with a constant says is in the word's range already.
        for fact in facts
            .into_iter()
            .filter(|it| it.rhs.as_constant().is_none())
        {
            to.extend(self.lemma_of_fact(scope, word, sign, fact));
        }
        match atom.filter(|_| word.number.offset == 0) {
            Some(atom) => self.lemmas_of_atom(scope, word, sign, atom, to),
            None => to.extend(self.lemma_of_sum(scope, word, sign)),
        }
    }

    fn lemma_of_fact(
        &mut self,
        scope: Scope,
        word: Reading,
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
        let known = Sum::constant(-margin).with(lhs, sign).with(rhs, -sign);
        let link = match lhs.is(&word) {
            true => Sum::default().into(),
            false => congruence(word, sign, &shifted(lhs, word))?,
        };
        Some(Lemma {
            sum: link.sum.combined(1, &known, 1)?,
            premise,
            ..link
        })
    }

    fn lemma_of_sum(&mut self, scope: Scope, word: Reading, sign: i64) -> Option<Lemma> {
        let parts: SmallVec<[_; 4]> = self.numbering().parts(word.number.base).collect();
        let mut exact = Sum::constant(word.number.offset.into());
        for (part, scale) in parts {
            if scale.unsigned_abs() > MAX_FACTOR as u64 {
                return None;
            }
            let bounds = self.bounds(scope, part, word.ty);
            let signed = word.signed || bounds.is_tighter_signed();
            exact = exact.with(Reading::new(part, word.ty, signed, bounds), scale);
        }
        congruence(word, sign, &exact)
    }

    fn lemmas_of_atom(
        &mut self,
        scope: Scope,
        word: Reading,
        sign: i64,
        atom: Atom,
        to: &mut Vec<Lemma>,
    ) {
        let Some((opcode, from, operands)) = self.operation(atom) else {
            return;
        };
        let signed = match opcode {
            Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce => {
                let signed = opcode == Opcode::Sextend || opcode == Opcode::Ireduce && word.signed;
                let exact = Sum::default().with(self.read(scope, operands[0], from, signed), 1);
                return to.extend(congruence(word, sign, &exact));
            }
            Opcode::Smin | Opcode::Smax | Opcode::Sshr => true,
            Opcode::Umin | Opcode::Umax | Opcode::Band | Opcode::Bor => false,
            Opcode::Ushr | Opcode::Udiv | Opcode::Urem => false,
            _ => return,
        };
        if !word.reads_as(signed) {
            let other = self.read(scope, word.number, word.ty, signed);
            return to.extend(congruence(word, sign, &Sum::default().with(other, 1)));
        }
        let constant = operands[1].as_constant();
        // `sign * (scale * word - operand) + slack >= 0`
        let mut relate = |index: usize, scale: i64, slack: i64| {
            let operand = self.read(scope, operands[index], word.ty, signed);
            let sum = Sum::constant(slack.into()).with(word, sign * scale);
            to.push(sum.with(operand, -sign).into());
        };
        let is_small = |factor: &i64| (1..=MAX_FACTOR).contains(factor);
        let divisor = match opcode {
            Opcode::Udiv => constant,
            _ => constant.map(|by| 1 << (by as u32 % word.ty.bits())),
        };
        match (opcode, sign, divisor.filter(is_small)) {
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
                relate(1, 1, 0);
            }
            // Rounding down takes off no more than the bits that it clears.
            (Opcode::Band, 1, _) if let Some(mask @ ..0) = constant => relate(0, 1, !mask),
            _ => {}
        }
    }

    /// The opcode, first operand's type and operands of the arithmetic on words that `atom` is.
    fn operation(&mut self, atom: Atom) -> Option<(Opcode, Type, SmallVec<[Linear; 2]>)> {
        match atom {
            Atom::Operation {
                shape,
                from,
                operands,
                ..
            } => ir::is_word(from).then(|| (shape.opcode(), from, operands)),
            Atom::Leaf(leaf) => match ir::binary(self.cx.func(), leaf)? {
                (opcode @ (Opcode::Udiv | Opcode::Urem), args) => {
                    let operands = args.iter().map(|&arg| self.cx.number(arg)).collect();
                    Some((opcode, self.cx.func().dfg.value_type(leaf), operands))
                }
                _ => None,
            },
        }
    }

    /// Proves `goal` for each of the two values that `word` may have been chosen from.
    fn prove_by_cases(
        &mut self,
        scope: Scope,
        goal: &Sum,
        (word, factor): (Reading, i64),
        steps: u8,
    ) -> bool {
        let atom = self.numbering().atom(word.number.base);
        let Some(Atom::Operation {
            shape,
            from,
            operands,
            ..
        }) = atom.filter(|_| word.number.offset == 0)
        else {
            return false;
        };
        let (condition, arms) = match (shape.opcode(), operands.as_slice()) {
            (Opcode::Select, &[condition, yes, no]) if ir::is_word(*from) => {
                (Some(self.claim_of_flag(condition, *from)), [yes, no])
            }
            (Opcode::Umin | Opcode::Smin, &[a, b]) if factor > 0 => (None, [a, b]),
            (Opcode::Umax | Opcode::Smax, &[a, b]) if factor < 0 => (None, [a, b]),
            _ => return false,
        };
        let conditions = [condition, condition.map(Claim::negated)];
        arms.into_iter().zip(conditions).all(|(arm, condition)| {
            let scope = condition.map_or(scope, |it| self.ranges.facts.assume(scope, it));
            let arm = self.read(scope, arm, word.ty, word.signed);
            let case = goal.clone().with(word, -factor).with(arm, factor);
            self.prove(scope, &case, steps)
        })
    }

    /// What it means that `flag`, of type `ty`, is not zero.
    fn claim_of_flag(&self, flag: Linear, ty: Type) -> Claim {
        let (cc, lhs, rhs, ty) = match self.numbering().atom(flag.base) {
            Some(Atom::Operation {
                shape: InstructionData::IntCompare { cond, .. },
                from,
                operands,
                ..
            }) if flag.offset == 0 && ir::is_word(*from) => {
                (*cond, operands[0], operands[1], *from)
            }
            _ => (IntCC::NotEqual, flag, Linear::default(), ty),
        };
        Claim { cc, lhs, rhs, ty }
    }

    /// Whether the checked arithmetic with these operands stays within `ty`, going by their bounds.
    pub(super) fn cannot_overflow(
        &mut self,
        scope: Scope,
        opcode: Opcode,
        operands: [Linear; 2],
        ty: Type,
    ) -> bool {
        let (plain, signed) = ir::checked_arithmetic(opcode).expect("it detects overflow");
        let [a, b] = operands.map(|it| self.bounds(scope, it, ty).read(signed));
        let exact: Option<Interval> = match plain {
            Opcode::Iadd => a.plus(b),
            Opcode::Isub => a.plus(b.negated()),
            _ => a.times(b),
        };
        exact.is_some_and(|exact| exact.fits(ty, signed))
    }
}
