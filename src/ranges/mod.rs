//! Range analysis: what integers can be at a point, and how they compare.
//!
//! ```text
//! block1(v1):                  ; v1 starts at 0 and rises without wrapping, so v1 >= 0
//!     v2 = icmp slt v1, v0
//!     brif v2, block2, block3
//! block2:                      ; v1 < v0, signed
//!     v3 = icmp ult v1, v0     ; both together: true
//! ```
//!
//! It works on [`Linear`] numbers, and combines four sources:
//!
//! - `facts`: the branches and checks that dominate the point.
//! - `bounds`: the limits and zero bits that operations give their results.
//! - `params`: what holds on every edge into a block, which at a loop header is an induction.
//! - `prove`: chains of `lemmas`, which hold the one argument about wrapping.
//!
//! Every answer is found on demand, within a fixed amount of work, and none needs dominators to be
//! up to date. The leaves of a number that is asked about must dominate the point. In code that
//! cannot run, any answer is right.
//!
//! An answer may rest on a branch, which a processor can mispredict. So it may remove a test, but
//! must not simplify a value that feeds a Spectre guard.

mod bits;
mod bounds;
mod claim;
mod facts;
mod inequality;
mod interval;
mod lemmas;
mod params;
mod prove;

pub(crate) use bits::possible_ones;
pub(crate) use bounds::intrinsic_bounds;
pub(crate) use claim::Claim;
pub(crate) use interval::{Bounds, Interval};

use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Comparison, Linear, Numbering};
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Type, Value};
use facts::{Facts, Reach, Scope};
use inequality::Reading;
use lemmas::Lemma;
use params::Summary;

/// How many bounds and goals one question may work on.
const FUEL: u32 = 96;

/// How many levels of `band` and `bor` in a condition are seen through.
const MAX_CONNECTIVES: u8 = 5;

/// Where a question is asked.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Point {
    /// Just ahead of an instruction.
    Before(Inst),
    /// At the terminator of a block.
    End(Block),
    /// On an edge, once its branch has chosen it.
    On(Edge),
}

impl From<Block> for Point {
    fn from(block: Block) -> Self {
        Self::End(block)
    }
}

impl From<Inst> for Point {
    fn from(inst: Inst) -> Self {
        Self::Before(inst)
    }
}

impl From<Edge> for Point {
    fn from(edge: Edge) -> Self {
        Self::On(edge)
    }
}

/// Answers questions, and remembers its work until the function is next edited. Making one costs
/// nothing, but a client with several questions should keep it.
#[derive(Default)]
pub(crate) struct Ranges {
    facts: Facts,
    /// Each with how many levels of operations it has seen through.
    bounds: FxHashMap<(Scope, Linear), (Bounds, u8)>,
    summaries: FxHashMap<Value, Summary>,
    edits: usize,
    /// The words and lemmas of the proofs that are under way.
    readings: Vec<Reading>,
    lemmas: Vec<Lemma>,
}

impl Ranges {
    /// For a pass that asks about the whole function before it edits. It sees every dominator,
    /// where the default sees only the nearest.
    pub fn for_sweep(cx: &mut Context) -> Self {
        cx.structure();
        let mut ranges = Self::default();
        ranges.facts.reach = Reach::All;
        ranges
    }

    /// For a pass that asks what single paths know. It sees nothing above the nearest join.
    pub fn for_paths() -> Self {
        let mut ranges = Self::default();
        ranges.facts.reach = Reach::Path;
        ranges
    }

    /// Whether `claim` is known to hold at `point`.
    pub fn proves(&mut self, cx: &mut Context, point: impl Into<Point>, claim: Claim) -> bool {
        let (mut query, scope) = self.query(cx, point.into());
        query.proves(scope, claim)
    }

    /// Whether `condition` is non-zero at `point`, if that is known. With `only`, a full search is made
    /// for that outcome and none for the other. Without it, a brief one is made for each.
    pub fn decide_condition(
        &mut self,
        cx: &mut Context,
        point: impl Into<Point>,
        condition: Value,
        only: Option<bool>,
    ) -> Option<bool> {
        let (mut query, scope) = self.query(cx, point.into());
        query.decide_condition(scope, condition, only, MAX_CONNECTIVES)
    }

    /// Whether `condition`, which the target of `edge` tests, is non-zero when that block is entered
    /// by `edge`. This tries single facts and bounds, and no chains.
    pub fn decide_on_entry(
        &mut self,
        cx: &mut Context,
        edge: Edge,
        condition: Value,
    ) -> Option<bool> {
        let claim = Claim::of(cx, Comparison::of(cx.func(), condition, true))?;
        let mut query = self.open(cx);
        let claim = query.ahead_of(claim, edge)?;
        let scope = query.scope(edge.into());
        query.decide_directly(scope, claim)
    }

    /// Whether the checked arithmetic `inst` is known not to overflow.
    pub fn never_overflows(&mut self, cx: &mut Context, inst: Inst) -> bool {
        let (mut query, scope) = self.query(cx, inst.into());
        query.never_overflows(scope, inst)
    }

    /// What the word `number` of type `ty` can be at `point`.
    pub fn bounds(
        &mut self,
        cx: &mut Context,
        point: impl Into<Point>,
        number: Linear,
        ty: Type,
    ) -> Bounds {
        let (mut query, scope) = self.query(cx, point.into());
        query.bounds(scope, number, ty)
    }

    /// The least and the most that `number` can be at `point`, read as signed or not.
    pub fn range(
        &mut self,
        cx: &mut Context,
        point: impl Into<Point>,
        number: Linear,
        ty: Type,
        signed: bool,
    ) -> Interval {
        self.bounds(cx, point, number, ty).read(signed)
    }

    fn query<'a, 'f>(
        &'a mut self,
        cx: &'a mut Context<'f>,
        point: Point,
    ) -> (Query<'a, 'f>, Scope) {
        let mut query = self.open(cx);
        let scope = query.scope(point);
        (query, scope)
    }

    fn open<'a, 'f>(&'a mut self, cx: &'a mut Context<'f>) -> Query<'a, 'f> {
        if core::mem::replace(&mut self.edits, cx.edits) != cx.edits {
            self.facts.clear();
            self.bounds.clear();
            self.summaries.clear();
        }
        Query {
            cx,
            ranges: self,
            fuel: FUEL,
            open_summaries: 0,
            open_inductions: 0,
            first_reading: 0,
            relevant: 0,
        }
    }
}

/// One question being answered.
struct Query<'a, 'f> {
    cx: &'a mut Context<'f>,
    ranges: &'a mut Ranges,
    fuel: u32,
    open_summaries: u8,
    open_inductions: u8,
    /// Where the readings of the innermost proof start.
    first_reading: usize,
    /// The leaves whose facts that proof may use.
    relevant: prove::LeafSet,
}

impl Query<'_, '_> {
    fn numbering(&self) -> &Numbering {
        &self.cx.tables.aliases.numbering
    }

    fn scope(&mut self, point: Point) -> Scope {
        self.ranges.facts.at(self.cx, point)
    }

    /// Takes some fuel, if there is that much.
    fn spend(&mut self, fuel: u32) -> bool {
        self.fuel = self.fuel.saturating_sub(fuel);
        self.fuel > 0
    }

    /// Most branches go both ways, so this searches only if both sides have been compared before.
    fn decide_briefly(&mut self, scope: Scope, claim: Claim) -> Option<bool> {
        let outcome = self.decide_directly(scope, claim);
        let is_related = |side: Linear| {
            let mut facts = self.ranges.facts.about(scope, side.base);
            facts.any(|fact| fact.rhs.as_constant().is_none() && fact.cc != IntCC::NotEqual)
        };
        if outcome.is_some() || !is_related(claim.lhs) || !is_related(claim.rhs) {
            return outcome;
        }
        [true, false].into_iter().find(|&outcome| {
            let claim = if outcome { claim } else { claim.negated() };
            match claim.ordering() {
                Some(_) => self.deduce(scope, claim, 2) == Some(true),
                None => self.search(scope, claim),
            }
        })
    }

    fn proves(&mut self, scope: Scope, claim: Claim) -> bool {
        (self.decide_directly(scope, claim)).unwrap_or_else(|| self.search(scope, claim))
    }

    /// Decides `claim` by one fact about the same words, or by their bounds.
    fn decide_directly(&mut self, scope: Scope, claim: Claim) -> Option<bool> {
        let is_equality = claim.ordering().is_none();
        if claim.lhs == claim.rhs || is_equality && claim.lhs.base == claim.rhs.base {
            return Some(ir::compare(claim.cc, 0, claim.gap()));
        }
        let claim = match claim.lhs.as_constant() {
            Some(_) => claim.swapped(),
            None => claim,
        };
        let facts = self.ranges.facts.about(scope, claim.lhs.base);
        for fact in facts.filter(|fact| fact.rhs.base == claim.rhs.base) {
            let same_gap = fact.gap() == claim.gap();
            let are_equal = match fact.ordering() {
                _ if fact == claim => return Some(true),
                _ if fact == claim.negated() => return Some(false),
                _ if !is_equality => continue,
                None if fact.cc == IntCC::Equal => same_gap,
                None | Some((_, 1)) if same_gap => false,
                _ => continue,
            };
            return Some(are_equal == (claim.cc == IntCC::Equal));
        }
        let [lhs, rhs] = [claim.lhs, claim.rhs].map(|side| self.bounds(scope, side, claim.ty));
        bounds::compare(claim.cc, lhs, rhs)
    }

    fn search(&mut self, scope: Scope, claim: Claim) -> bool {
        match claim.cc {
            IntCC::Equal => false,
            // Words differ if one is less. Only an ordering that mentions one of them can show that.
            IntCC::NotEqual => [claim, claim.swapped()].into_iter().any(|claim| {
                let mut facts = self.ranges.facts.about(scope, claim.lhs.base);
                let order =
                    facts.find(|it| it.ordering().is_some() && it.rhs.as_constant().is_none());
                drop(facts);
                order.is_some_and(|order| {
                    let cc = order.cc.without_equal();
                    self.deduce(scope, Claim { cc, ..claim }, 2) == Some(true)
                })
            }),
            _ => self.holds(scope, claim),
        }
    }

    fn decide_condition(
        &mut self,
        scope: Scope,
        condition: Value,
        only: Option<bool>,
        depth: u8,
    ) -> Option<bool> {
        let comparison = Comparison::of(self.cx.func(), condition, true);
        if let Some((inst, overflows)) = claim::tested_overflow(self.cx, comparison)
            && self.never_overflows(scope, inst)
        {
            return Some(!overflows);
        }
        let claim = Claim::of(self.cx, comparison)?;
        let connective = claim::tested_connective(self.cx, comparison).filter(|_| depth > 0);
        let Some((opcode, parts, is_set)) = connective else {
            return match only {
                None => self.decide_briefly(scope, claim),
                Some(true) => self.proves(scope, claim).then_some(true),
                Some(false) => self.proves(scope, claim.negated()).then_some(false),
            };
        };
        if let Some(outcome) = self.decide_directly(scope, claim) {
            return Some(outcome);
        }
        // One part that is set decides a `bor`, and one that is clear a `band`.
        let (decisive, only) = (opcode == Opcode::Bor, only.map(|only| only == is_set));
        let first = self.decide_condition(scope, parts[0], only, depth - 1);
        if first.is_none() && only == Some(!decisive) {
            return None;
        }
        let outcome = match first {
            Some(first) if first == decisive => first,
            _ => match (
                first,
                self.decide_condition(scope, parts[1], only, depth - 1)?,
            ) {
                (_, second) if second == decisive => second,
                // Two words that are not zero may still have no bit in common.
                (Some(_), second) if decisive || self.are_flags(scope, parts) => second,
                _ => return None,
            },
        };
        Some(outcome == is_set)
    }

    fn are_flags(&mut self, scope: Scope, values: [Value; 2]) -> bool {
        values.into_iter().all(|value| {
            let (number, ty) = (self.cx.number(value), self.cx.func().dfg.value_type(value));
            self.bounds(scope, number, ty).ones() <= 1
        })
    }

    fn never_overflows(&mut self, scope: Scope, inst: Inst) -> bool {
        let args = ir::arguments(self.cx.func(), inst);
        let ty = self.cx.func().dfg.value_type(args[0]);
        if !ir::is_word(ty) {
            return false;
        }
        let opcode = ir::opcode(self.cx.func(), inst);
        let (plain, signed) = ir::checked_arithmetic(opcode).expect("it detects overflow");
        let operands = [args[0], args[1]].map(|arg| self.cx.number(arg));
        let [a, b] = operands.map(|it| self.bounds(scope, it, ty).read(signed));
        let exact = match plain {
            Opcode::Iadd => a.plus(b),
            Opcode::Isub => a.plus(b.negated()),
            _ => a.times(b),
        };
        exact.is_some_and(|exact| exact.fits(ty, signed))
            || Claim::no_overflow(self.cx, inst).is_some_and(|claim| self.proves(scope, claim))
    }
}
