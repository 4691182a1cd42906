//! Proving orderings that bounds alone do not show, by Fourier-Motzkin elimination.
//!
//! The goal is an inequality between exact integers. Each step takes one of its words and a *lemma*
//! that limits it on the side that the goal needs, and so trades it for the words of the lemma. The
//! proof is done when the ranges of those that are left suffice.

use super::facts::Scope;
use super::inequality::{Reading, Sum};
use super::lemmas::Lemma;
use super::{Claim, Query};
use crate::ir::{self, Atom, Base, Linear};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Type};
use smallvec::SmallVec;

/// The most lemmas that one chain of reasoning uses.
pub(super) const MAX_STEPS: u8 = 4;

/// What one goal costs, where finding the bounds of a number costs 1.
const GOAL_FUEL: u32 = 6;

/// Some leaves, and perhaps others that share their bits.
pub(super) type LeafSet = u128;

impl Query<'_, '_> {
    /// Whether the ordering `claim` can be shown.
    pub(super) fn holds(&mut self, scope: Scope, claim: Claim) -> bool {
        (self.deduce(scope, claim, MAX_STEPS)).unwrap_or_else(|| self.holds_by_induction(claim))
    }

    /// True if the ordering `claim` follows in `steps` from the facts in `scope`, and false if
    /// bounds refute it.
    pub(super) fn deduce(&mut self, scope: Scope, claim: Claim, steps: u8) -> Option<bool> {
        let (sign, margin) = claim.ordering().expect("the claim is an ordering");
        // The readings of an enclosing proof may be for another point.
        let outer = core::mem::replace(&mut self.first_reading, self.ranges.readings.len());
        let [lhs, rhs] =
            [claim.lhs, claim.rhs].map(|side| self.read(scope, side, claim.ty, claim.is_signed()));
        let goal = (Sum::constant(-margin).with(&lhs, sign)).and_then(|it| it.with(&rhs, -sign));
        let goal = goal.expect("two terms are few");
        let outcome = goal.is_evident(&self.ranges.readings).or_else(|| {
            let relevant = self.relevant_leaves(scope, claim)?;
            let outer = core::mem::replace(&mut self.relevant, relevant);
            let is_proved = self.prove(scope, &goal, steps);
            self.relevant = outer;
            is_proved.then_some(true)
        });
        self.ranges.readings.truncate(self.first_reading);
        self.first_reading = outer;
        outcome
    }

    /// The leaves that a chain from one side of `claim` to the other may pass, unless there can be
    /// no chain. A length that has been compared with many indices leads to few that matter.
    fn relevant_leaves(&self, scope: Scope, claim: Claim) -> Option<LeafSet> {
        let [lhs, rhs] = [claim.lhs.base, claim.rhs.base].map(|base| self.leaf_set(base));
        let mut steps = SmallVec::<[(usize, LeafSet, LeafSet); 16]>::new();
        let mut near = [lhs, rhs];
        for (side, base) in [claim.lhs.base, claim.rhs.base].into_iter().enumerate() {
            let leaves = self.numbering().leaves(base).iter();
            let parts = leaves.map(|&leaf| self.numbering().leaf_base(leaf));
            for base in core::iter::once(base).chain(parts.filter(|&it| it != base)) {
                for fact in self.relations(scope, base) {
                    let step = self.leaf_set(fact.rhs.base);
                    // A counter leads on to its start.
                    let starts = self
                        .monotony(fact.rhs.base)
                        .map(|it| self.leaf_set(it.rhs.base));
                    let reach = starts.fold(step, |all, start| all | start);
                    near[side] |= reach;
                    steps.push((side, step, reach));
                }
            }
        }
        let links = steps.iter().filter(|it| it.2 & near[1 - it.0] != 0);
        // With a constant, the terms of the other side may still limit each other.
        let is_linked =
            near[0] & near[1] != 0 || (lhs == 0 || rhs == 0) && (lhs | rhs).count_ones() > 1;
        is_linked.then(|| links.fold(lhs | rhs, |all, link| all | link.1))
    }

    pub(super) fn leaf_set(&self, base: Base) -> LeafSet {
        let leaves = self.numbering().leaves(base).iter();
        let set = leaves.fold(0, |set, leaf| set | 1 << (leaf.as_u32() % LeafSet::BITS));
        // The address of a slot has no leaf by which to know it in a sum.
        if set == 0 && base != Base::ZERO {
            LeafSet::MAX
        } else {
            set
        }
    }

    pub(super) fn read(&mut self, scope: Scope, number: Linear, ty: Type, signed: bool) -> Reading {
        let mut own = self.ranges.readings[self.first_reading..].iter();
        if let Some(&known) =
            own.find(|it| it.number == number && it.ty == ty && it.reads_as(signed))
        {
            return known;
        }
        let bounds = self.bounds(scope, number, ty);
        let reading = Reading::new(self.ranges.readings.len(), number, ty, signed, bounds);
        self.ranges.readings.push(reading);
        reading
    }

    fn prove(&mut self, scope: Scope, goal: &Sum, steps: u8) -> bool {
        if let Some(outcome) = goal.is_evident(&self.ranges.readings) {
            return outcome;
        }
        if steps == 0 || !self.spend(GOAL_FUEL) {
            return false;
        }
        let first = self.ranges.lemmas.len();
        let is_proved = self.prove_by_lemmas(scope, goal, steps, first);
        self.ranges.lemmas.truncate(first);
        is_proved || (goal.terms()).any(|term| self.prove_by_cases(scope, goal, term, steps - 1))
    }

    /// Lists lemmas from position `first` on, and tries first those that finish the proof at once.
    fn prove_by_lemmas(&mut self, scope: Scope, goal: &Sum, steps: u8, first: usize) -> bool {
        for (id, factor) in goal.terms() {
            let word = self.ranges.readings[id];
            self.list_lemmas(scope, goal, &word, factor.signum());
        }
        let listed = first..self.ranges.lemmas.len();
        for is_last in [true, false] {
            for index in listed.clone().filter(|_| is_last || steps > 1) {
                let lemma = &self.ranges.lemmas[index];
                let Some(rest) = goal.eliminate(lemma.about.into(), &lemma.sum) else {
                    continue;
                };
                let follows = match rest.is_evident(&self.ranges.readings) {
                    Some(outcome) => is_last && outcome,
                    // A sum that only gets longer leads nowhere.
                    None if is_last || rest.terms().len() > usize::from(steps) + 1 => false,
                    None => self.prove(scope, &rest, steps - 1),
                };
                if follows && self.discharge(scope, self.ranges.lemmas[index], steps) {
                    return true;
                }
            }
        }
        false
    }

    fn discharge(&mut self, scope: Scope, lemma: Lemma, steps: u8) -> bool {
        (lemma.no_wrap).is_none_or(|goal| self.prove(scope, &goal, steps - 1))
            && lemma.premise.is_none_or(|premise| {
                (self.deduce(scope, premise, (steps - 1).min(2)))
                    .unwrap_or_else(|| self.holds_by_induction(premise))
            })
    }

    /// Proves `goal` for each of the two values that a word of it may have been chosen from.
    fn prove_by_cases(
        &mut self,
        scope: Scope,
        goal: &Sum,
        (id, factor): (usize, i64),
        steps: u8,
    ) -> bool {
        let word = self.ranges.readings[id];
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
            let known = self.ranges.readings.len();
            let arm = self.read(scope, arm, word.ty, word.signed);
            let case = goal
                .with(&word, -factor)
                .and_then(|it| it.with(&arm, factor));
            let holds = case.is_some_and(|case| self.prove(scope, &case, steps));
            // What was read in this case may rest on its condition.
            self.ranges.readings.truncate(known);
            holds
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
}
