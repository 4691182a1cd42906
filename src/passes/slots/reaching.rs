//! Which write, or which join, decides what a piece holds at each position.
//!
//! Joins are placed on the iterated dominance frontier of the writes. A definition then holds from
//! its position to the end of what its block dominates, except where another lies within. So one
//! sorted list for each piece answers any query by binary search, and nothing walks the function.

use super::pieces::Pieces;
use super::profit::Profit;
use super::survey::{Kind, Survey};
use crate::cfg::{Cycles, Graph, Structure};
use crate::remark::Reason;
use alloc::vec::Vec;
use core::ops::Range;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub(super) enum Definition {
    /// The site with this index.
    Write(u32),
    Join(Block),
}

/// The blocks and edges.
#[derive(Clone, Copy)]
pub(super) struct Flow<'a> {
    pub graph: &'a Graph,
    pub structure: &'a Structure,
    pub cycles: &'a Cycles,
}

#[derive(Default)]
pub(super) struct Reaching {
    /// Each definition, with the index of its piece.
    pub definitions: Vec<(Definition, u32)>,
    /// From which position on each definition holds; `None` stands for the function's entry.
    segments: Vec<(u32, Option<u32>)>,
    /// The segments of each piece.
    ranges: Vec<Range<u32>>,
}

/// What the sites of one piece have in common.
#[derive(Clone, Default)]
struct Sites {
    writes: SmallVec<[u32; 2]>,
    /// The least and the greatest position at which it is read.
    reads: Option<(u32, u32)>,
    /// The highest rank of a block that reads it.
    last_rank: u32,
    /// Whether some read may see a write of another block.
    is_global: bool,
}

impl Reaching {
    /// Leaves in memory the pieces that `steps` do not suffice for.
    pub(super) fn find(
        flow: Flow,
        survey: &Survey,
        pieces: &mut Pieces,
        profit: &mut Profit,
        mut steps: usize,
    ) -> Self {
        let sites = list_sites(flow.cycles, survey, pieces, profit, &mut steps);
        let mut this = Self::default();
        this.ranges.resize(pieces.all.len(), 0..0);
        let mut order: Vec<_> = (0..sites.len())
            .filter(|&it| sites[it].reads.is_some())
            .collect();
        if order.len() * flow.structure.dominators.cfg_postorder().len() > steps {
            // The steps may run out, so the hottest come first.
            order.sort_by(|&a, &b| profit.weight(b).total_cmp(&profit.weight(a)));
        }
        let (mut placer, mut definitions) = (Placer::default(), Vec::new());
        for piece in order {
            definitions.clear();
            for &write in &sites[piece].writes {
                let site = &survey.sites[write as usize];
                definitions.push((site.position + 1, site.block, Definition::Write(write)));
            }
            match placer.place(flow, survey, &sites[piece], &mut steps) {
                None => profit.keep(pieces, piece, Reason::Budget),
                Some(joins) => {
                    let start =
                        |&join: &Block| (survey.extents[join].start, join, Definition::Join(join));
                    definitions.extend(joins.iter().map(start));
                    if !joins.is_empty() {
                        definitions.sort_by_key(|definition| definition.0);
                    }
                    this.add_piece(survey, piece, &definitions);
                }
            }
        }
        this
    }

    fn add_piece(
        &mut self,
        survey: &Survey,
        piece: usize,
        definitions: &[(u32, Block, Definition)],
    ) {
        let first = self.segments.len() as u32;
        // The definitions that hold here, each with the last position that it dominates.
        let mut open = SmallVec::<[(u32, u32); 8]>::new();
        for next in definitions.iter().map(Some).chain([None]) {
            let position = next.map_or(u32::MAX, |next| next.0);
            while let Some(&(last, _)) = open.last().filter(|top| top.0 < position) {
                open.pop();
                self.segments
                    .push((last + 1, open.last().map(|outer| outer.1)));
            }
            if let Some(&(_, block, definition)) = next {
                let (last, index) = (
                    survey.extents[block].dominated,
                    self.definitions.len() as u32,
                );
                self.definitions.push((definition, piece as u32));
                self.segments.push((position, Some(index)));
                open.push((last, index));
            }
        }
        self.ranges[piece] = first..self.segments.len() as u32;
    }

    /// The index of the definition of `piece` that holds at `position`, unless none has been made.
    #[inline]
    pub(super) fn at(&self, piece: usize, position: u32) -> Option<u32> {
        let Range { start, end } = self.ranges[piece];
        let segments = &self.segments[start as usize..end as usize];
        segments[..segments.partition_point(|it| it.0 <= position)]
            .last()?
            .1
    }
}

fn list_sites(
    cycles: &Cycles,
    survey: &Survey,
    pieces: &mut Pieces,
    profit: &mut Profit,
    steps: &mut usize,
) -> Vec<Sites> {
    let mut all = vec![Sites::default(); pieces.all.len()];
    let mut is_promoted = SecondaryMap::new();
    for piece in pieces.all.iter().filter(|piece| piece.is_promoted) {
        is_promoted[piece.slot] = true;
    }
    for (site, index) in survey.sites.iter().zip(0..) {
        for (span, is_write) in [(site.read, false), (site.written, true)] {
            let Some(span) = span.filter(|span| is_promoted[span.slot]) else {
                continue;
            };
            let run = pieces.overlapping(span);
            if run.len() > *steps {
                (pieces.of_slot(span.slot)).for_each(|it| profit.keep(pieces, it, Reason::Budget));
                is_promoted[span.slot] = false;
                continue;
            }
            *steps -= run.len();
            for piece in run.filter(|&piece| pieces.all[piece].is_promoted) {
                let (bounds, sites) = (&pieces.all[piece], &mut all[piece]);
                // Writing a part of a piece reads the rest.
                if !is_write || bounds.start < span.start || span.end < bounds.end {
                    let (first, last) = sites.reads.unwrap_or((site.position, site.position));
                    sites.reads = Some((first.min(site.position), last.max(site.position)));
                    sites.last_rank = sites.last_rank.max(cycles.rank(site.block));
                    let latest = sites.writes.last().map(|&it| &survey.sites[it as usize]);
                    sites.is_global |= matches!(site.kind, Kind::Opaque(..))
                        || latest.is_none_or(|write| write.block != site.block);
                }
                if is_write {
                    sites.writes.push(index);
                }
            }
        }
    }
    all
}

type Frontiers = SecondaryMap<Block, SmallVec<[Block; 2]>>;

#[derive(Default)]
struct Placer {
    /// The dominance frontiers, once they are needed. `Err` if they are too large.
    frontiers: Option<Result<Frontiers, ()>>,
    /// The last search that gave each block a join.
    placed_in: SecondaryMap<Block, u32>,
    searches: u32,
    joins: Vec<Block>,
    work: Vec<Block>,
}

impl Placer {
    /// The blocks at which a piece with these sites may need a parameter.
    fn place(
        &mut self,
        flow: Flow,
        survey: &Survey,
        sites: &Sites,
        steps: &mut usize,
    ) -> Option<&[Block]> {
        self.joins.clear();
        let (Some(&first), Some(&last), Some(reads)) =
            (sites.writes.first(), sites.writes.last(), sites.reads)
        else {
            return Some(&[]);
        };
        // A temporary is written ahead of all its other sites, and has no life beyond that write.
        let [first, last] = [first, last].map(|index| &survey.sites[index as usize]);
        let below = first.position + 1..=survey.extents[first.block].dominated;
        let is_temporary = below.contains(&reads.0) && below.contains(&reads.1.max(last.position));
        if !sites.is_global || is_temporary && first.block == last.block {
            return Some(&[]);
        }
        let frontiers = self
            .frontiers
            .get_or_insert_with(|| frontiers(flow, steps).ok_or(()));
        let frontiers = frontiers.as_ref().ok()?;
        self.searches += 1;
        self.work.clear();
        (self.work).extend(
            sites
                .writes
                .iter()
                .map(|&it| survey.sites[it as usize].block),
        );
        self.work.dedup();
        while let Some(block) = self.work.pop() {
            *steps = steps.checked_sub(frontiers[block].len())?;
            for &join in &frontiers[block] {
                if (!is_temporary || below.contains(&survey.extents[join].start))
                    && flow.cycles.may_reach(join, sites.last_rank)
                    && core::mem::replace(&mut self.placed_in[join], self.searches) != self.searches
                {
                    *steps = steps.checked_sub(flow.graph.all_preds(join).len())?;
                    self.joins.push(join);
                    self.work.push(join);
                }
            }
        }
        Some(&self.joins)
    }
}

fn frontiers(flow: Flow, steps: &mut usize) -> Option<Frontiers> {
    let dominators = &flow.structure.dominators;
    let mut frontiers = Frontiers::new();
    for join in flow
        .structure
        .rpo()
        .filter(|&it| flow.graph.all_preds(it).len() > 1)
    {
        for edge in flow.graph.preds(join) {
            for block in core::iter::successors(Some(edge.from), |&block| dominators.idom(block)) {
                if Some(block) == dominators.idom(join) || frontiers[block].last() == Some(&join) {
                    break;
                }
                *steps = steps.checked_sub(1)?;
                frontiers[block].push(join);
            }
        }
    }
    Some(frontiers)
}
