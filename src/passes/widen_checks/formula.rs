//! A check as a formula over comparisons, split into its form and its constant offsets.

use crate::context::Context;
use crate::ir::{self, Base, Comparison, Linear};
use crate::loops::Guard;
use crate::ranges::{Claim, possible_ones};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Opcode, Value};
use smallvec::SmallVec;

/// The most connectives and comparisons in a check.
const MAX_TOKENS: usize = 32;

/// An offset beyond this is no field or neighbouring element.
const MAX_OFFSET: i64 = 1 << 16;

/// Part of a formula in prefix notation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Token {
    And,
    Or,
    /// A comparison that all checks of this form share.
    Fixed(Claim),
    /// A "less", without the offsets of its sides.
    Ordered(Claim),
}

/// What checks must share for one test to stand for them all.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Form(SmallVec<[Token; 1]>);

/// The least and the greatest offset.
type Span = (i64, i64);

/// The offsets of each side of each [`Token::Ordered`].
#[derive(Clone, Default)]
pub(super) struct Offsets(SmallVec<[[Span; 2]; 1]>);

impl Offsets {
    pub fn include(&mut self, other: &Self) {
        let sides = self.0.iter_mut().flatten().zip(other.0.iter().flatten());
        for (ours, theirs) in sides {
            *ours = (ours.0.min(theirs.0), ours.1.max(theirs.1));
        }
    }
}

/// The formula that holds exactly if `condition` is non-zero (if `holds`) or zero.
pub(super) fn parse(cx: &mut Context, condition: Value, holds: bool) -> Option<(Form, Offsets)> {
    let (mut form, mut offsets) = (Form::default(), Offsets::default());
    let mut work = SmallVec::<[(Value, bool); 4]>::from_slice(&[(condition, holds)]);
    while let Some((condition, holds)) = work.pop() {
        if form.0.len() == MAX_TOKENS {
            return None;
        }
        let comparison = Comparison::of(cx.func(), condition, holds);
        let is_flag = comparison.rhs.is_none() && !comparison.is_ordering();
        let claim = Claim::of(cx, comparison)?;
        if let Some((opcode @ (Opcode::Band | Opcode::Bor), parts)) =
            ir::binary(cx.func(), comparison.lhs)
            && is_flag
            && parts.iter().all(|&part| possible_ones(cx, part) <= 1)
        {
            let is_set = comparison.cc == IntCC::NotEqual;
            let needs_both = is_set == (opcode == Opcode::Band);
            form.0.push(if needs_both { Token::And } else { Token::Or });
            work.extend(parts.into_iter().rev().map(|part| (part, is_set)));
            continue;
        }
        let claim = match claim.cc.unsigned() {
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual => claim.swapped(),
            _ => claim,
        };
        if can_widen(claim) {
            let [lhs, rhs] = [claim.lhs, claim.rhs].map(|side| Linear { offset: 0, ..side });
            form.0.push(Token::Ordered(Claim { lhs, rhs, ..claim }));
            offsets
                .0
                .push([claim.lhs, claim.rhs].map(|side| (side.offset, side.offset)));
        } else {
            form.0.push(Token::Fixed(claim));
        }
    }
    Some((form, offsets))
}

fn can_widen(claim: Claim) -> bool {
    let is_small = |side: Linear| match side.as_constant() {
        Some(bits) => (0..MAX_OFFSET).contains(&bits),
        None => (-MAX_OFFSET..MAX_OFFSET).contains(&side.offset),
    };
    !matches!(claim.cc, IntCC::Equal | IntCC::NotEqual)
        && is_small(claim.lhs)
        && is_small(claim.rhs)
        // A test that a sum does not wrap holds throughout a range that does not.
        && (claim.lhs.base != claim.rhs.base || claim.lhs.offset < claim.rhs.offset)
}

impl Form {
    /// About how many slots a check of this form takes.
    pub fn slots(&self) -> f32 {
        1.5 * self.0.len() as f32 + 1.0
    }

    /// The values that it is computed from.
    pub fn leaves(&self, cx: &Context) -> impl Iterator<Item = Value> {
        let claims = self.0.iter().filter_map(|token| match token {
            Token::Fixed(claim) | Token::Ordered(claim) => Some(claim),
            _ => None,
        });
        let bases = claims.flat_map(|claim| [claim.lhs.base, claim.rhs.base]);
        bases
            .flat_map(|base| cx.tables.aliases.numbering.leaves(base))
            .copied()
    }

    /// Puts a test ahead of the jump that ends `block`, which goes to `fallback` unless the formula
    /// holds for all of `offsets`. Returns the block that then ends in that jump.
    pub fn require(
        &self,
        cx: &mut Context,
        offsets: &Offsets,
        block: Block,
        fallback: Block,
    ) -> Block {
        let mut emitter = Emitter {
            tokens: self.0.iter(),
            offsets: offsets.0.iter(),
            ordered: SmallVec::new(),
        };
        emitter.emit(cx, block, fallback)
    }
}

struct Emitter<'a> {
    tokens: core::slice::Iter<'a, Token>,
    offsets: core::slice::Iter<'a, [Span; 2]>,
    /// Ranges that the tests on the way here have shown not to wrap, each with how it was read.
    ordered: SmallVec<[(Base, Span, bool); 2]>,
}

impl Emitter<'_> {
    fn emit(&mut self, cx: &mut Context, block: Block, fallback: Block) -> Block {
        match *self.tokens.next().expect("the formula is complete") {
            Token::And => {
                let block = self.emit(cx, block, fallback);
                self.emit(cx, block, fallback)
            }
            Token::Or => {
                let join = cx.split_block(ir::terminator(cx.func(), block));
                let (second, known) = (cx.new_block(block, &[]), self.ordered.len());
                cx.set_jump(second, join, &[]);
                for (start, otherwise) in [(block, second), (second, fallback)] {
                    self.emit(cx, start, otherwise);
                    self.ordered.truncate(known);
                }
                join
            }
            Token::Fixed(claim) => require(cx, claim, block, fallback),
            Token::Ordered(claim) => self.emit_widest(cx, claim, block, fallback),
        }
    }

    /// If neither side wraps among its offsets, the greatest left and the least right side decide.
    fn emit_widest(
        &mut self,
        cx: &mut Context,
        claim: Claim,
        mut block: Block,
        fallback: Block,
    ) -> Block {
        let &[left, right] = self.offsets.next().expect("each ordering has offsets");
        let (ty, signed) = (claim.ty, claim.cc != claim.cc.unsigned());
        let is_sum = claim.lhs.base == claim.rhs.base;
        let spans = match is_sum {
            true => [(left.0, right.1); 2],
            false => [left, right],
        };
        for (side, span) in [claim.lhs, claim.rhs].into_iter().zip(spans) {
            let covers = |&(base, (least, most), read): &(Base, Span, bool)| {
                base == side.base && read == signed && least <= span.0 && span.1 <= most
            };
            if span.0 < span.1 && !self.ordered.iter().any(covers) {
                let no_wrap =
                    Claim::at_most(side.plus(span.0, ty), side.plus(span.1, ty), ty, signed);
                block = require(cx, no_wrap, block, fallback);
                self.ordered.push((side.base, span, signed));
            }
        }
        if is_sum {
            return block;
        }
        let (lhs, rhs) = (claim.lhs.plus(left.1, ty), claim.rhs.plus(right.0, ty));
        require(cx, Claim { lhs, rhs, ..claim }, block, fallback)
    }
}

fn require(cx: &mut Context, claim: Claim, block: Block, fallback: Block) -> Block {
    let mut guard = Guard::new(cx, block, fallback, &[]);
    let [lhs, rhs] = [claim.lhs, claim.rhs].map(|side| guard.value(side, claim.ty));
    guard.require(claim.cc, lhs, rhs);
    guard.finish()
}
