//! Whether vectors may access the groups of a loop in their order, and for how many lanes.
//!
//! Suppose that vectors access `x` and then `y`, one of which is a store. That overtakes the scalar
//! `y` of each earlier iteration in the vector, and of the same one if `y` comes first in the body.
//! None of those may overlap `x`. If both move by one step, that excludes a short interval of
//! distances between them, so an array may be its own source, or lie any safe distance away.
//! If a load stays in one place, as the pivot of a row does, vectors stop short of storing there.
//! Otherwise all the bytes that the two ever touch must lie apart.

use super::groups::Groups;
use super::iteration::Stream;
use crate::alias::Alias;
use crate::context::Context;
use crate::ir::{Base, Linear};
use crate::loops::{Guard, Recurrence};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use core::ops::Range;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// The most run-time tests of one loop.
const MAX_TESTS: usize = 12;

/// A vector load waits for the recent stores that it overlaps in part, which costs more than
/// vectors gain. This many iterations later, a store has reached the cache.
const STORE_DELAY: usize = 16;

/// Vectors access the stream `first` ahead of `second`.
#[derive(Clone, Copy)]
struct Pair {
    first: usize,
    second: usize,
}

#[derive(Clone)]
pub(super) struct Test {
    pub claim: Claim,
    /// Two of the streams that it keeps apart.
    pub streams: [usize; 2],
}

#[derive(Clone, PartialEq)]
pub(super) enum Claim {
    /// The second base, less the first, is none of these numbers.
    Distance([Base; 2], Range<i64>),
    /// These windows share no byte.
    Apart([usize; 2]),
}

/// The pairs of streams that may overlap.
pub(super) struct Dependences {
    /// Those whose distance is a constant, and those with one step.
    known: Vec<Pair>,
    parallel: Vec<Pair>,
    apart: Vec<Test>,
    /// Each window that stores, with one that loads from one place, at which its strips must stop.
    pub obstacles: Vec<[usize; 2]>,
}

impl Pair {
    fn test(self, claim: Claim) -> Test {
        let streams = [self.first, self.second];
        Test { claim, streams }
    }

    /// The distances from the first to the second at which the first, `lag` iterations later,
    /// overlaps the second.
    fn overlap(self, streams: &[Stream], lag: i64) -> Range<i64> {
        let (first, second) = (&streams[self.first], &streams[self.second]);
        let travelled = lag * first.step;
        travelled - i64::from(second.access.size()) + 1..travelled + i64::from(first.access.size())
    }

    /// The least lag at which vectors have reordered the two.
    fn least_lag(self) -> i64 {
        i64::from(self.first < self.second)
    }

    fn distance(self, streams: &[Stream]) -> i64 {
        (streams[self.second].start.offset).wrapping_sub(streams[self.first].start.offset)
    }
}

impl Dependences {
    pub fn of(cx: &mut Context, streams: &[Stream], groups: &Groups) -> Self {
        let mut this = Self {
            known: Vec::new(),
            parallel: Vec::new(),
            apart: Vec::new(),
            obstacles: Vec::new(),
        };
        let aliases = cx.aliases();
        for (index, early) in groups.groups.iter().enumerate() {
            for late in groups.groups[index + 1..]
                .iter()
                .filter(|it| it.is_store || early.is_store)
            {
                let pairs = early
                    .streams()
                    .flat_map(|first| late.streams().map(move |second| Pair { first, second }));
                for pair in pairs {
                    let (a, b) = (&streams[pair.first], &streams[pair.second]);
                    let (store, other) = if a.access.is_store { (a, b) } else { (b, a) };
                    let (written, touched) = (store.location.widened(), other.location.widened());
                    if aliases.alias(&written, &touched) == Alias::No
                        || !aliases.store_clobbers(&written, &touched)
                    {
                        continue;
                    }
                    let apart = Claim::Apart([
                        early.window.min(late.window),
                        early.window.max(late.window),
                    ]);
                    match (a.step == b.step, a.start.base == b.start.base) {
                        (true, true) => this.known.push(pair),
                        (true, false) => this.parallel.push(pair),
                        _ if other.step == 0 && !other.access.is_store => {
                            let mut windows = [early.window, late.window];
                            windows.rotate_left(usize::from(late.is_store));
                            if !this.obstacles.contains(&windows) {
                                this.obstacles.push(windows);
                            }
                        }
                        _ if this.apart.iter().any(|test| test.claim == apart) => {}
                        _ => this.apart.push(pair.test(apart)),
                    }
                }
            }
        }
        this
    }

    /// Whether the constant distances allow vectors of `lanes` iterations.
    pub fn allow(&self, streams: &[Stream], lanes: usize) -> Result<(), Refusal> {
        for &pair in &self.known {
            let overlaps =
                |&lag: &i64| pair.overlap(streams, lag).contains(&pair.distance(streams));
            let (first, second) = (streams[pair.first].access, streams[pair.second].access);
            if (pair.least_lag()..lanes as i64).any(|lag| overlaps(&lag)) {
                let store = if second.is_store { second } else { first };
                return Err(Reason::Dependence.because_of(store.inst));
            }
            // How many iterations after a store a load reads it back, in either order of the two.
            let sign = if first.is_store { -1 } else { 1 };
            let mut lags = (1..STORE_DELAY as i64).filter(|lag| lag % lanes as i64 != 0);
            if first.is_store != second.is_store && lags.any(|lag| overlaps(&(sign * lag))) {
                let store = if second.is_store { second } else { first };
                return Err(Reason::Unprofitable.because_of(store.inst));
            }
        }
        Ok(())
    }

    /// What must be tested ahead of vectors of up to `lanes` iterations.
    pub fn tests(&self, streams: &[Stream], lanes: usize) -> Result<Vec<Test>, Refusal> {
        let mut tests = self.apart.clone();
        for &pair in &self.parallel {
            let (first, second) = (&streams[pair.first], &streams[pair.second]);
            let reach = if first.access.is_store {
                lanes
            } else {
                lanes.max(STORE_DELAY)
            };
            let ends = [pair.least_lag(), reach as i64 - 1].map(|lag| pair.overlap(streams, lag));
            let (low, high) = (
                ends[0].start.min(ends[1].start),
                ends[0].end.max(ends[1].end),
            );
            let mut bases = [first.start.base, second.start.base];
            let known = Some(pair.distance(streams)).filter(|it| it.unsigned_abs() < 1 << 48);
            let known = known.ok_or(Reason::Unbounded.because_of(first.access.inst))?;
            let mut excluded = low - known..high - known;
            if bases[0] > bases[1] {
                bases.reverse();
                excluded = 1 - excluded.end..1 - excluded.start;
            }
            let touching = tests.iter_mut().find_map(|test| match &mut test.claim {
                Claim::Distance(own, range) if *own == bases => {
                    (range.start <= excluded.end && excluded.start <= range.end).then_some(range)
                }
                _ => None,
            });
            match touching {
                Some(range) => {
                    *range = range.start.min(excluded.start)..range.end.max(excluded.end)
                }
                None => tests.push(pair.test(Claim::Distance(bases, excluded))),
            }
        }
        match tests.len() + self.obstacles.len() <= MAX_TESTS {
            true => Ok(tests),
            false => Err(Reason::Unprofitable.into()),
        }
    }
}

impl Test {
    pub fn require(&self, guard: &mut Guard, groups: &Groups) {
        match &self.claim {
            Claim::Distance(bases, excluded) => {
                let from = guard.value(Linear::from(bases[0]).plus(excluded.start, I64), I64);
                let to = guard.value(bases[1].into(), I64);
                let beyond = guard.emit(|at| at.ins().isub(to, from));
                let count = guard.constant(excluded.end - excluded.start);
                guard.require(IntCC::UnsignedGreaterThanOrEqual, beyond, count);
            }
            Claim::Apart(windows) => {
                let [a, b] = windows.map(|index| {
                    let window = &groups.windows[index];
                    let address =
                        Recurrence::stepping(window.start, I64, Linear::constant(window.step), 0);
                    guard.span(&address.expect("its step is small"), window.width)
                });
                guard.require_apart(a, b);
            }
        }
    }
}
