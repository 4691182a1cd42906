//! What is known about integers at one point, and what follows from it.
//!
//! A fact relates two numbers. It decides a claim about the same two bases whose offsets differ in
//! the helpful direction, provided that neither side can wrap between the two offsets.

use crate::cfg::Structure;
use crate::context::Context;
use crate::ir::{self, Atom, Base, Comparison, Linear, Test, Widening};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Opcode, Type, Value};
use rustc_hash::FxHashMap;

/// How many of the latest facts about two bases are tried.
const MAX_FACTS_TRIED: usize = 8;

/// `lhs cc rhs`, where `cc` is never a "greater".
#[derive(Clone, Copy)]
pub(super) struct Claim {
    cc: IntCC,
    lhs: Linear,
    rhs: Linear,
    ty: Type,
}

impl Claim {
    pub(super) fn of(cx: &mut Context, Comparison { cc, lhs, rhs }: Comparison) -> Option<Self> {
        let ty = cx.func().dfg.value_type(lhs);
        let (lhs, rhs) = (
            cx.number(lhs),
            rhs.map_or_else(Linear::default, |rhs| cx.number(rhs)),
        );
        ir::is_word(ty).then(|| Self { cc, lhs, rhs, ty }.oriented())
    }

    fn oriented(self) -> Self {
        match self.cc.unsigned() {
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => self.swapped(),
            _ => self,
        }
    }

    fn swapped(self) -> Self {
        Self {
            cc: self.cc.swap_args(),
            lhs: self.rhs,
            rhs: self.lhs,
            ..self
        }
    }

    fn negated(self) -> Self {
        Self {
            cc: self.cc.complement(),
            ..self
        }
        .oriented()
    }

    fn key(&self) -> (Base, Base) {
        (
            self.lhs.base.min(self.rhs.base),
            self.lhs.base.max(self.rhs.base),
        )
    }

    fn is_signed(&self) -> bool {
        self.cc != self.cc.unsigned()
    }

    /// For an ordering, how much less than `rhs` the left side is at least.
    fn margin(&self) -> Option<i128> {
        match self.cc.unsigned() {
            IntCC::UnsignedLessThan => Some(1),
            IntCC::UnsignedLessThanOrEqual => Some(0),
            _ => None,
        }
    }

    fn gap(&self) -> i64 {
        ir::sign_extend(self.rhs.offset.wrapping_sub(self.lhs.offset), self.ty)
    }
}

pub(super) struct Facts<'a> {
    structure: &'a Structure,
    block: Option<Block>,
    known: FxHashMap<(Base, Base), Vec<(Block, Claim)>>,
    /// Header parameters that count up from a constant and stop short of overflow.
    non_negative: EntitySet<Value>,
}

impl<'a> Facts<'a> {
    pub(super) fn new(structure: &'a Structure) -> Self {
        Self {
            structure,
            block: None,
            known: FxHashMap::default(),
            non_negative: EntitySet::new(),
        }
    }

    /// Moves on to `block`, the next in a preorder of the dominator tree.
    pub(super) fn enter(&mut self, cx: &mut Context, block: Block) {
        self.block = Some(block);
        self.non_negative.extend(self.upward_counter(cx, block));
    }

    /// Recognises `header(i): brif i < n, body, exit`, where `i` starts at zero or above and steps by one.
    fn upward_counter(&self, cx: &mut Context, header: Block) -> Option<Value> {
        let lp = self.structure.loop_headed_by(header)?;
        let test = Test::of(cx.func(), ir::terminator(cx.func(), header))?;
        let [taken, other] =
            [0, 1].map(|index| self.structure.contains(lp, cx.graph().succs(header)[index]));
        let counter = match Comparison::of(cx.func(), test.condition, taken) {
            _ if taken == other => return None,
            Comparison {
                cc: IntCC::SignedLessThan,
                lhs,
                ..
            } => lhs,
            Comparison {
                cc: IntCC::SignedGreaterThan,
                rhs,
                ..
            } => rhs?,
            _ => return None,
        };
        let position = cx
            .func()
            .dfg
            .block_params(header)
            .iter()
            .position(|&param| param == counter)?;
        let next = cx
            .number(counter)
            .plus(1, cx.func().dfg.value_type(counter));
        for index in 0..cx.graph().all_preds(header).len() {
            let arg = cx.number(cx.graph().all_preds(header)[index].arg(cx.func(), position)?);
            (arg == next || arg.as_constant()? >= 0).then_some(())?;
        }
        Some(counter)
    }

    pub(super) fn assume(&mut self, claim: Claim) {
        let block = self.block.expect("a block has been entered");
        self.facts_about(&claim).push((block, claim));
    }

    /// Whether `claim` holds here, if that is known.
    pub(super) fn decide(&mut self, cx: &Context, claim: Claim) -> Option<bool> {
        self.facts_about(&claim);
        let facts = self.known[&claim.key()].iter().rev().take(MAX_FACTS_TRIED);
        let holds = |claim: Claim| {
            self.is_evident(cx, claim)
                || facts
                    .clone()
                    .any(|&(_, fact)| fact.ty == claim.ty && self.implies(cx, fact, claim))
        };
        [true, false]
            .into_iter()
            .find(|&outcome| holds(if outcome { claim } else { claim.negated() }))
    }

    fn facts_about(&mut self, claim: &Claim) -> &mut Vec<(Block, Claim)> {
        let facts = self.known.entry(claim.key()).or_default();
        let is_stale = |fact: &mut (Block, Claim)| {
            !self
                .block
                .is_some_and(|block| self.structure.dominates(fact.0, block))
        };
        while facts.pop_if(is_stale).is_some() {}
        facts
    }

    fn is_evident(&self, cx: &Context, claim: Claim) -> bool {
        let same_base = claim.lhs.base == claim.rhs.base;
        let Some(margin) = claim.margin() else {
            return same_base && (claim.gap() == 0) == (claim.cc == IntCC::Equal);
        };
        let [lhs, rhs] =
            [claim.lhs, claim.rhs].map(|side| self.range(cx, side, claim.ty, claim.is_signed()));
        claim.lhs == claim.rhs && margin == 0
            || lhs
                .zip(rhs)
                .is_some_and(|(lhs, rhs)| lhs.1 + margin <= rhs.0)
    }

    fn implies(&self, cx: &Context, fact: Claim, claim: Claim) -> bool {
        let aligned =
            |fact: Claim| (fact.lhs.base, fact.rhs.base) == (claim.lhs.base, claim.rhs.base);
        let Some(wanted) = claim.margin() else {
            let fact = if aligned(fact) { fact } else { fact.swapped() };
            let same_gap = fact.gap() == claim.gap();
            return match fact.cc {
                IntCC::Equal => same_gap == (claim.cc == IntCC::Equal),
                _ if fact.oriented().margin() == Some(0) => false,
                _ => same_gap && claim.cc == IntCC::NotEqual,
            };
        };
        let Some(margin) = fact.margin().filter(|_| aligned(fact)) else {
            return false;
        };
        let signed = fact.is_signed();
        let is_natural = |side| {
            self.range(cx, side, fact.ty, true)
                .is_some_and(|range| range.0 >= 0)
        };
        // `0 <= a < b` means the same, signed or not.
        if signed != claim.is_signed() && !(signed && is_natural(claim.lhs)) {
            return false;
        }
        let shift = |from: Linear, to: Linear| match from == to {
            true => Some(0),
            false => Some(
                self.range(cx, to, fact.ty, signed)?.0 - self.range(cx, from, fact.ty, signed)?.0,
            ),
        };
        // What is less than something cannot wrap when one is added.
        let lhs_shift = shift(fact.lhs, claim.lhs)
            .or((margin == 1 && fact.lhs.plus(1, fact.ty) == claim.lhs).then_some(1));
        (lhs_shift.zip(shift(fact.rhs, claim.rhs)))
            .is_some_and(|(lhs, rhs)| margin + rhs - lhs >= wanted)
    }

    /// The least and the most that `number` can be, if its sum cannot wrap.
    fn range(&self, cx: &Context, number: Linear, ty: Type, signed: bool) -> Option<(i128, i128)> {
        let top = i128::from(ir::zero_extend(-1, ty) >> u32::from(signed));
        if let (Some(constant), false) = (number.as_constant(), signed) {
            let constant = ir::zero_extend(constant, ty).into();
            return Some((constant, constant));
        }
        let least = i128::from(number.offset);
        let mut most = least;
        for (atom, scale) in cx.tables.aliases.numbering.terms(number.base) {
            most = most.checked_add(
                i128::from(self.atom_bound(cx, atom)?) * i128::from(u32::try_from(scale).ok()?),
            )?;
        }
        (most <= top && (signed || least >= 0)).then_some((least, most))
    }

    /// The most that `atom` can be, read as unsigned.
    fn atom_bound(&self, cx: &Context, atom: &Atom) -> Option<u64> {
        match atom {
            &Atom::Leaf(leaf) if self.non_negative.contains(leaf) => {
                Some(ir::zero_extend(-1, cx.func().dfg.value_type(leaf)) >> 1)
            }
            &Atom::Leaf(leaf) => {
                let load = cx.access(ir::defining_inst(cx.func(), leaf)?)?;
                (load.widening == Widening::Unsigned).then(|| ir::zero_extend(-1, load.ty))
            }
            Atom::Operation {
                shape,
                from,
                operands,
                ..
            } if ir::is_word(*from) => {
                let constant = operands.get(1).and_then(|operand| operand.as_constant());
                match shape.opcode() {
                    Opcode::Icmp => Some(1),
                    opcode => ir::result_bound(opcode, *from, constant),
                }
            }
            Atom::Operation { .. } => None,
        }
    }
}
