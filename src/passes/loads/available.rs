//! Which earlier access has the bytes of a location in a register.
//!
//! Accesses are filed in a preorder of the dominator tree, by the base of their address and the
//! line that they touch. Each links to the nearest one of its line that dominates it, so a lookup
//! follows a short chain, and one walk then shows whether a write may lie between.

use crate::alias::Location;
use crate::cfg::{Cycles, Structure};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{Access, Base};
use crate::memssa::State;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// Accesses are filed by the lines of this many bytes that they touch.
const LINE: i64 = 16;

/// How many of a line's dominating accesses are tried.
const MAX_PROBES: usize = 16;

/// Bytes whose value is at hand.
#[derive(Clone, Copy)]
pub(super) struct Known {
    /// What has them. Its instruction may have been replaced by its value.
    pub access: Access,
    pub block: Block,
    /// The state of memory in which they had that value.
    pub state: State,
    /// How many accesses were filed before it.
    pub position: u32,
    /// Whether they have been stored to, and so are writable.
    pub is_written: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    known: u32,
    /// The bytes, counted from the start of the line.
    start: i8,
    end: i8,
    line: u32,
    dominator: Option<u32>,
}

pub(super) struct Available<'a> {
    pub structure: &'a Structure,
    pub cycles: Cycles,
    known: Vec<Known>,
    entries: Vec<Entry>,
    lines: FxHashMap<(Base, i64), u32>,
    /// For each line, the latest entry that may still dominate what is filed next.
    latest: Vec<Option<u32>>,
    /// How many entries there were at the end of each block.
    ends: SecondaryMap<Block, u32>,
    /// The entries by line, once all are filed.
    sorted: Vec<(u32, u32)>,
}

impl<'a> Available<'a> {
    pub(super) fn new(cx: &Context, structure: &'a Structure) -> Self {
        let expected = cx.func().dfg.num_insts() / 8;
        Self {
            structure,
            cycles: Cycles::of(cx.graph(), structure),
            known: Vec::with_capacity(expected),
            entries: Vec::with_capacity(expected),
            lines: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
            latest: Vec::new(),
            ends: SecondaryMap::new(),
            sorted: Vec::new(),
        }
    }

    /// The position that the next access gets.
    pub(super) fn position(&self) -> u32 {
        self.known.len() as u32
    }

    /// Files `known`, which has the bytes of `location`.
    pub(super) fn push(&mut self, known: Known, location: &Location) {
        let Some(address) = location.address else {
            return;
        };
        let (first, size) = (address.offset.div_euclid(LINE), i64::from(location.size));
        let mut start = address.offset.rem_euclid(LINE);
        for number in first..=first + (start + size - 1) / LINE {
            let line = *self.lines.entry((address.base, number)).or_insert_with(|| {
                self.latest.push(None);
                self.latest.len() as u32 - 1
            });
            let dominator = self.dominating(self.latest[line as usize], known.block);
            self.latest[line as usize] = Some(self.entries.len() as u32);
            self.entries.push(Entry {
                known: self.position(),
                start: start as i8,
                end: (start + size) as i8,
                line,
                dominator,
            });
            start -= LINE;
        }
        self.known.push(known);
    }

    /// The first entry of the chain from `next` on that dominates the end of `block`.
    fn dominating(&self, mut next: Option<u32>, block: Block) -> Option<u32> {
        while let Some(entry) = next.map(|index| &self.entries[index as usize])
            && !self
                .structure
                .dominates(self.known[entry.known as usize].block, block)
        {
            next = entry.dominator;
        }
        next
    }

    fn line_of(&self, location: &Location) -> Option<(u32, i8)> {
        let address = location.address?;
        let line = self
            .lines
            .get(&(address.base, address.offset.div_euclid(LINE)))?;
        Some((*line, address.offset.rem_euclid(LINE) as i8))
    }

    /// The first entry of the chain from `first` on that has `size` bytes from `start` on, and how
    /// far into its own they lie.
    fn covering(&self, first: Option<u32>, start: i8, size: u32) -> Option<(Known, u32)> {
        let entry = |index: Option<u32>| Some(&self.entries[index? as usize]);
        let mut chain =
            core::iter::successors(entry(first), |it| entry(it.dominator)).take(MAX_PROBES);
        let found = chain.find(|it| it.start <= start && start + size as i8 <= it.end)?;
        Some((
            self.known[found.known as usize],
            (start - found.start) as u32,
        ))
    }

    /// The nearest access that has all of `location`, among those filed so far that dominate the
    /// next one of `block`.
    pub(super) fn nearest(&mut self, location: &Location, block: Block) -> Option<(Known, u32)> {
        let (line, start) = self.line_of(location)?;
        // In this order of blocks, what does not dominate this one dominates none of the rest.
        let first = self.dominating(self.latest[line as usize], block);
        self.latest[line as usize] = first;
        self.covering(first, start, location.size)
    }

    /// Says that all accesses of `block` have been filed.
    pub(super) fn end_block(&mut self, block: Block) {
        self.ends[block] = self.entries.len() as u32;
    }

    /// Says that all accesses have been filed, after which any block may be asked about.
    pub(super) fn close(&mut self) {
        self.sorted
            .extend(self.entries.iter().map(|entry| entry.line).zip(0..));
        self.sorted.sort_unstable();
    }

    /// Whether at least `count` accesses touch the first byte of `location`.
    pub(super) fn is_touched(&self, location: &Location, count: usize) -> bool {
        self.line_of(location).is_some_and(|(line, start)| {
            let own = &self.sorted[self.sorted.partition_point(|it| it.0 < line)..];
            let own = own
                .iter()
                .take_while(|it| it.0 == line)
                .map(|it| &self.entries[it.1 as usize]);
            let mut hits = own
                .enumerate()
                .filter(|&(seen, it)| seen > MAX_PROBES || (it.start..it.end).contains(&start));
            hits.nth(count - 1).is_some()
        })
    }

    /// The nearest access that has all of `location` and dominates the end of `block`.
    pub(super) fn at_end(&self, location: &Location, block: Block) -> Option<(Known, u32)> {
        let (line, start) = self.line_of(location)?;
        let before = self
            .sorted
            .partition_point(|&it| it < (line, self.ends[block]));
        let last = self.sorted[..before].last().filter(|last| last.0 == line);
        // Whatever dominates `block` and comes earlier also dominates that last one.
        let entry = |index: u32| &self.entries[index as usize];
        let mut chain =
            core::iter::successors(Some(last?.1), |&it| entry(it).dominator).take(MAX_PROBES);
        let first = chain.find(|&it| {
            self.structure
                .dominates(self.known[entry(it).known as usize].block, block)
        });
        self.covering(first, start, location.size)
    }

    /// Whether `location` still holds the value of `known` in `state`, at a point of `block`, and
    /// the value may be kept until there.
    pub(super) fn holds(
        &self,
        cx: &mut Context,
        known: &Known,
        (block, state): (Block, State),
        location: &Location,
    ) -> bool {
        if self.cycles.separate(known.block, block) && !location.readonly {
            // Taking a register for a whole loop is for LICM to weigh.
            let enters = |lp| !self.structure.contains(lp, known.block);
            if !cx.is_unshared(location) || self.structure.loop_of(block).is_some_and(enters) {
                return false;
            }
        }
        cx.is_unchanged(known.state, state, *location)
    }
}
