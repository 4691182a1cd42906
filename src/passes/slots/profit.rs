//! Decides which pieces are better off in memory.

use super::pieces::Pieces;
use super::survey::{Kind, Span, Survey};
use super::values::{Node, Values};
use crate::cfg::{Loop, Structure};
use crate::context::Context;
use crate::cost::{self, Frequencies, RegisterClass};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use core::ops::Range;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::StackSlot;

/// How much more often than its spills and reloads a piece must be accessed.
const MARGIN: f32 = 1.25;

/// How many spills and reloads a piece may get for each of its accesses, however cold they are.
const SPILLS_PER_ACCESS: f32 = 4.0;

/// The bytes that one move copies from memory to memory.
const MOVE: f32 = 16.0;

/// Sums over the sites that touch one piece.
#[derive(Clone, Copy, Default)]
struct Traffic {
    /// How often it is read and written, and at how many sites.
    reads: f64,
    writes: f64,
    read_sites: f64,
    write_sites: f64,
    /// How often it is written in loops.
    loop_writes: f64,
    /// How often opaque sites make it go to memory or come back, and how many there are.
    spills: f64,
    spill_sites: f64,
    /// How many loads and stores span it and the next piece.
    ties: f64,
}

pub(super) struct Profit {
    traffic: Vec<Traffic>,
    /// For each slot, the first reason why a piece of it stays in memory.
    pub refusals: SecondaryMap<StackSlot, Option<Refusal>>,
}

impl Profit {
    /// Rules out the pieces that would be spilled or copied more than they are used.
    pub(super) fn assess(cx: &Context, survey: &Survey, pieces: &mut Pieces) -> Self {
        let mut this = Self {
            traffic: measure(survey, pieces),
            refusals: SecondaryMap::new(),
        };
        let mut culprits = SecondaryMap::<StackSlot, Option<Refusal>>::new();
        for site in survey.sites.iter().rev() {
            if let (Kind::Opaque(reason, _), Some(span)) = (site.kind, site.read) {
                culprits[span.slot] = Some(reason.because_of(site.inst));
            }
        }
        for (slot, usage) in survey.slots.iter() {
            this.refusals[slot] = usage.obstacle.map(Refusal::from).or(culprits[slot]);
        }
        let mut next = 0;
        while next < pieces.all.len() {
            let group = this.group(next);
            let sum = |of: fn(&Traffic) -> f64| {
                this.traffic[group.clone()].iter().map(of).sum::<f64>() as f32
            };
            // A spill would need the region of the access that it replaces.
            let stays = sum(|it| it.spill_sites) > 0.0
                && (survey.slots[pieces.all[next].slot].mixes_regions
                    || sum(|it| it.read_sites) == 0.0
                    || sum(|it| it.reads + it.writes) <= MARGIN * sum(|it| it.spills)
                    || sum(|it| it.spill_sites)
                        > SPILLS_PER_ACCESS * sum(|it| it.read_sites + it.write_sites));
            next = group.end;
            pieces.all[group]
                .iter_mut()
                .for_each(|piece| piece.is_promoted = !stays);
        }
        this.keep_bulk_copies(cx, survey, pieces);
        this
    }

    /// The pieces that loads and stores tie to the one at `index`. They share one fate.
    pub(super) fn group(&self, index: usize) -> Range<usize> {
        let is_tied = |traffic: &&Traffic| traffic.ties > 0.0;
        let before = self.traffic[..index].iter().rev().take_while(is_tied);
        index - before.count()..index + 1 + self.traffic[index..].iter().take_while(is_tied).count()
    }

    /// How often the piece at `index` is accessed.
    pub(super) fn weight(&self, index: usize) -> f32 {
        (self.traffic[index].reads + self.traffic[index].writes) as f32
    }

    /// How many sites access the piece at `index`.
    pub(super) fn sites(&self, index: usize) -> usize {
        (self.traffic[index].read_sites + self.traffic[index].write_sites) as usize
    }

    /// Leaves the piece at `index` in memory, with its group.
    pub(super) fn keep(&mut self, pieces: &mut Pieces, index: usize, reason: Reason) {
        if pieces.all[index].is_promoted {
            self.refusals[pieces.all[index].slot] = Some(reason.into());
            (pieces.all[self.group(index)].iter_mut()).for_each(|piece| piece.is_promoted = false);
        }
    }

    /// A copy of more pieces than there are registers takes a move for each, and spills the rest.
    fn keep_bulk_copies(&mut self, cx: &Context, survey: &Survey, pieces: &mut Pieces) {
        let registers = cost::registers(cx, RegisterClass::Integer, false) as usize;
        let mut costs = SecondaryMap::<StackSlot, f32>::new();
        let mut last: Option<(Span, usize)> = None;
        for site in &survey.sites {
            let (Kind::Call(call, size), (Some(span), None) | (None, Some(span))) =
                (site.kind, (site.read, site.written))
            else {
                continue;
            };
            let is_moved = |&index: &usize| {
                pieces.all[index].is_promoted && self.traffic[index].read_sites > 0.0
            };
            let moved = match last {
                Some((same, moved)) if same == span => moved,
                _ => pieces.overlapping(span).filter(is_moved).count(),
            };
            last = Some((span, moved));
            if moved > registers && !call.fills {
                // Its accesses to the pieces were counted as savings, which they are not.
                let extra = 2 * moved + 2 * (moved - registers);
                costs[span.slot] += site.weight * (extra as f32 - 2.0 * size as f32 / MOVE);
            }
        }
        for (slot, &cost) in costs.iter().filter(|(_, cost)| **cost > 0.0) {
            let own = pieces.of_slot(slot);
            let promoted = own.clone().filter(|&index| pieces.all[index].is_promoted);
            if promoted.map(|index| self.weight(index)).sum::<f32>() < cost {
                own.for_each(|index| self.keep(pieces, index, Reason::Unprofitable));
            }
        }
    }

    /// A value that a loop carries without a register is stored on every iteration. Rules out such
    /// pieces if they are written less often than that, and returns whether there were any.
    pub(super) fn relieve_loops(
        &mut self,
        cx: &Context,
        (structure, frequencies): (&Structure, &Frequencies),
        survey: &Survey,
        pieces: &mut Pieces,
        values: &Values,
    ) -> bool {
        /// The share of the iterations below which a piece is written seldom, or a call is cold.
        const SELDOM: f32 = 0.75;
        const COLD: f32 = 0.25;
        let mut carried = Vec::new();
        for (piece, node) in values.live() {
            if let Node::Phi { block, .. } = *node
                && structure.loop_headed_by(block).is_some()
            {
                let class = RegisterClass::of(pieces.all[piece].ty).0;
                carried.push(((block, class as usize), piece));
            }
        }
        if carried.is_empty() {
            return false;
        }
        let mut calls = SecondaryMap::<Loop, f32>::new();
        for &block in &survey.calls {
            if let Some(lp) = structure.loop_of(block) {
                calls[lp] += frequencies.block(block);
            }
        }
        carried.sort_by(|a, b| {
            a.0.cmp(&b.0)
                .then(self.weight(b.1).total_cmp(&self.weight(a.1)))
        });
        let mut changed = false;
        for same in carried.chunk_by(|a, b| a.0 == b.0) {
            let (header, class) = same[0].0;
            let (lp, iterations) = (
                structure.loop_of(header).expect("it heads one"),
                frequencies.block(header),
            );
            let registers =
                cost::registers(cx, RegisterClass::ALL[class], calls[lp] > COLD * iterations);
            for &(_, piece) in same.iter().skip(registers as usize) {
                if (self.traffic[piece].loop_writes as f32) < SELDOM * iterations {
                    self.keep(pieces, piece, Reason::Pressure);
                    changed = true;
                }
            }
        }
        changed
    }
}

/// Each site adds to a run of pieces, so only the two ends of the run are marked at first.
fn measure(survey: &Survey, pieces: &Pieces) -> Vec<Traffic> {
    let mut steps = vec![Traffic::default(); pieces.all.len() + 1];
    for site in &survey.sites {
        for (span, is_write) in [(site.read, false), (site.written, true)] {
            let Some(run) = span
                .map(|span| pieces.overlapping(span))
                .filter(|run| !run.is_empty())
            else {
                continue;
            };
            for (index, sign) in [(run.start, 1.0), (run.end, -1.0)] {
                let step = &mut steps[index];
                let (weight, sites) = match site.kind {
                    Kind::Opaque(..) => (&mut step.spills, &mut step.spill_sites),
                    _ if is_write => (&mut step.writes, &mut step.write_sites),
                    _ => (&mut step.reads, &mut step.read_sites),
                };
                *weight += sign * f64::from(site.weight);
                *sites += sign;
                if is_write && site.may_repeat {
                    step.loop_writes += sign * f64::from(site.weight);
                }
            }
            if matches!(site.kind, Kind::Load { .. } | Kind::Store { .. }) {
                steps[run.start].ties += 1.0;
                steps[run.end - 1].ties -= 1.0;
            }
        }
    }
    for index in 1..steps.len() {
        let (before, own) = (steps[index - 1], &mut steps[index]);
        own.reads += before.reads;
        own.writes += before.writes;
        own.read_sites += before.read_sites;
        own.write_sites += before.write_sites;
        own.loop_writes += before.loop_writes;
        own.spills += before.spills;
        own.spill_sites += before.spill_sites;
        own.ties += before.ties;
    }
    steps
}
