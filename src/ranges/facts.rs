//! The facts that hold at a point, because a test on every path to it has established them.
//!
//! A *scope* is a persistent hash table of facts, keyed by the base of their left side. Adding a
//! fact makes a new scope and leaves the old one valid, so each block shares its dominator's facts
//! and a query can move between points at no cost.

use super::claim::tested_connective;
use super::{Claim, Point};
use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Base, Comparison, Linear, Test};
use alloc::vec::Vec;
use core::ops::Range;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Value, types};
use smallvec::{SmallVec, smallvec};

const BUCKETS: usize = 16;

/// How far down its bucket a look-up goes, and how many facts it returns.
const MAX_PROBES: usize = 48;
const MAX_FACTS: usize = 8;

/// How many parts of a condition that is joined by `band` or `bor` become facts.
const MAX_PARTS: usize = 12;

/// How many dominators a query outside a sweep reads, and how many of their instructions.
const MAX_CLIMB: usize = 16;
const MAX_SCANNED: usize = 256;

/// A set of facts.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Scope(u32);

/// Which dominators of a point are read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Reach {
    /// Those below the nearest join, and that join.
    Path,
    #[default]
    Nearby,
    /// All, which wastes nothing if most blocks will be asked about.
    All,
}

#[derive(Clone)]
struct BlockFacts {
    dominator: Option<Block>,
    at_end: Scope,
    /// Where the block's checks are listed.
    checks: Range<u32>,
}

#[derive(Default)]
pub(super) struct Facts {
    /// The latest entry of each bucket, for each scope but the empty one. Both count from one.
    heads: Vec<[u32; BUCKETS]>,
    entries: Vec<(Claim, u32)>,
    blocks: FxHashMap<Block, BlockFacts>,
    /// Each check, with the scope ahead of it.
    checks: Vec<(Inst, Scope)>,
    edges: FxHashMap<Edge, Scope>,
    pub reach: Reach,
}

impl Facts {
    pub fn clear(&mut self) {
        self.heads.clear();
        self.entries.clear();
        self.blocks.clear();
        self.checks.clear();
        self.edges.clear();
    }

    /// The latest facts in `scope` whose left side has the base `base`, newest first.
    pub fn about(&self, scope: Scope, base: Base) -> impl Iterator<Item = Claim> {
        let entry = |id: u32| self.entries.get((id as usize).wrapping_sub(1));
        let heads = self.heads.get((scope.0 as usize).wrapping_sub(1));
        let first = heads.and_then(|heads| entry(heads[base.index() % BUCKETS]));
        let bucket = core::iter::successors(first, move |&&(_, next)| entry(next));
        let facts = bucket.take(MAX_PROBES).map(|&(fact, _)| fact);
        facts.filter(move |it| it.lhs.base == base).take(MAX_FACTS)
    }

    /// `scope` with `fact` added.
    pub fn assume(&mut self, scope: Scope, fact: Claim) -> Scope {
        let heads = self.heads.get((scope.0 as usize).wrapping_sub(1));
        let mut heads = heads.copied().unwrap_or_default();
        for fact in [fact, fact.swapped()] {
            if fact.lhs.base != Base::ZERO {
                let head = &mut heads[fact.lhs.base.index() % BUCKETS];
                self.entries.push((fact, *head));
                *head = self.entries.len() as u32;
            }
        }
        self.heads.push(heads);
        Scope(self.heads.len() as u32)
    }

    /// `scope` with all that follows from `condition` being non-zero (if `holds`) or zero.
    pub fn assume_condition(
        &mut self,
        cx: &mut Context,
        mut scope: Scope,
        condition: Value,
        holds: bool,
    ) -> Scope {
        let mut work: SmallVec<[_; 4]> = smallvec![(condition, holds)];
        for _ in 0..MAX_PARTS {
            let Some((condition, holds)) = work.pop() else {
                break;
            };
            let comparison = Comparison::of(cx.func(), condition, holds);
            if let Some(fact) = Claim::of(cx, comparison) {
                scope = self.assume(scope, fact);
            }
            if let Some((opcode, parts, is_set)) = tested_connective(cx, comparison)
                && is_set == (opcode == Opcode::Band)
            {
                work.extend(parts.map(|part| (part, is_set)));
            }
        }
        scope
    }

    /// The facts at `point`.
    pub fn at(&mut self, cx: &mut Context, point: Point) -> Scope {
        match point {
            Point::End(block) => self.block(cx, block).at_end,
            Point::Before(inst) => {
                let facts = self.block(cx, ir::block_of(cx.func(), inst));
                let checks = &self.checks[facts.checks.start as usize..facts.checks.end as usize];
                let layout = &cx.func().layout;
                let passed = checks.partition_point(|it| layout.pp_cmp(it.0, inst).is_lt());
                checks.get(passed).map_or(facts.at_end, |next| next.1)
            }
            Point::On(edge) => {
                let scope = self.block(cx, edge.from).at_end;
                self.along(cx, scope, edge)
            }
        }
    }

    /// Whether `above` is known to dominate `block`, which has been asked about.
    pub fn dominates(&self, cx: &Context, above: Block, block: Block) -> bool {
        if cx.valid.structure {
            return cx.tables.structure.dominates(above, block);
        }
        let dominators = core::iter::successors(Some(block), |it| self.blocks.get(it)?.dominator);
        cx.func().layout.entry_block() == Some(above)
            || dominators.take(4 * MAX_CLIMB).any(|it| it == above)
    }

    fn block(&mut self, cx: &mut Context, block: Block) -> BlockFacts {
        if let Some(known) = self.blocks.get(&block) {
            return known.clone();
        }
        let mut chain = SmallVec::<[Block; 16]>::new();
        let (mut above, mut scanned) = (Some(block), 0);
        while let Some(block) = above.filter(|it| !self.blocks.contains_key(it)) {
            chain.push(block);
            if self.reach != Reach::All {
                scanned += cx.func().layout.block_insts(block).count();
            }
            above = match self.reach {
                Reach::All => immediate_dominator(cx, block),
                _ if chain.len() >= MAX_CLIMB || scanned >= MAX_SCANNED => None,
                Reach::Nearby => immediate_dominator(cx, block),
                Reach::Path => cx.graph().sole_pred(block).map(|edge| edge.from),
            };
        }
        let mut scope = above.map_or_else(Scope::default, |it| self.blocks[&it].at_end);
        for &block in chain.iter().rev() {
            if let Some(edge) = cx.graph().sole_pred(block).filter(|_| above.is_some()) {
                scope = self.along(cx, scope, edge);
            }
            let first = self.checks.len() as u32;
            scope = self.pass_checks(cx, scope, block);
            let facts = BlockFacts {
                dominator: above.replace(block),
                at_end: scope,
                checks: first..self.checks.len() as u32,
            };
            self.blocks.insert(block, facts);
        }
        self.blocks[&block].clone()
    }

    fn pass_checks(&mut self, cx: &mut Context, mut scope: Scope, block: Block) -> Scope {
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            let after = match cx.func().dfg.insts[inst] {
                InstructionData::CondTrap { opcode, arg, .. } => {
                    self.assume_condition(cx, scope, arg, opcode == Opcode::Trapz)
                }
                InstructionData::IntAddTrap {
                    opcode: Opcode::UaddOverflowTrap,
                    ..
                } => match Claim::no_overflow(cx, inst) {
                    Some(fact) => self.assume(scope, fact),
                    None => continue,
                },
                _ => continue,
            };
            self.checks.push((inst, scope));
            scope = after;
        }
        scope
    }

    /// `scope`, which holds at the start of `edge`, with what taking that edge shows.
    fn along(&mut self, cx: &mut Context, scope: Scope, edge: Edge) -> Scope {
        let edges = cx.graph().succs(edge.from).len();
        if edges < 2 {
            return scope;
        }
        if let Some(&known) = self.edges.get(&edge) {
            return known;
        }
        let branch = ir::terminator(cx.func(), edge.from);
        let scope = match (Test::of(cx.func(), branch), cx.func().dfg.insts[branch]) {
            (Some(test), _) => self.assume_condition(cx, scope, test.condition, edge.index == 0),
            (_, InstructionData::BranchTable { arg, .. }) => {
                let (cc, index) = match edge.index {
                    0 => (IntCC::UnsignedGreaterThanOrEqual, edges as i64 - 1),
                    entry => (IntCC::Equal, i64::from(entry) - 1),
                };
                let (lhs, rhs, ty) = (cx.number(arg), Linear::constant(index), types::I32);
                self.assume(scope, Claim { cc, lhs, rhs, ty })
            }
            _ => scope,
        };
        self.edges.insert(edge, scope);
        scope
    }
}

/// A snapshot is trusted only while no edge has changed.
fn immediate_dominator(cx: &Context, block: Block) -> Option<Block> {
    match cx.valid.structure {
        _ if !cx.graph().is_reachable(block) => None,
        true => cx.tables.structure.dominators.idom(block),
        false => cx.graph().nearby_dominator(block),
    }
}
