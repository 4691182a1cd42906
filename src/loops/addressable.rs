//! Which bytes are known to be mapped when a loop is entered.

use super::Body;
use crate::alias::Location;
use crate::cfg::Structure;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::ir::{Base, Effects};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst};

/// No page is smaller, so bytes between two mapped ones that are closer than this are mapped.
const PAGE_SIZE: i128 = 4096;

/// How far to look ahead of the loop, besides twice its size, which covers a peeled iteration.
const LOOKBEHIND: usize = 256;

/// How many accesses off one base are remembered.
const MAX_SPANS: usize = 256;

struct Span {
    start: i128,
    end: i128,
    written: bool,
}

/// The accesses that every path to a loop has made since the last barrier.
#[derive(Default)]
pub(crate) struct Addressable {
    spans: FxHashMap<Base, Vec<Span>>,
    steps_left: usize,
}

impl Addressable {
    /// Climbs the dominator tree from the preheader. `structure` may predate split blocks and edges.
    pub fn before(cx: &mut Context, structure: &Structure, body: &Body) -> Self {
        let mut this = Self {
            spans: FxHashMap::default(),
            steps_left: LOOKBEHIND + 2 * body.size(cx.func()),
        };
        this.climb(cx, structure, body);
        this
    }

    fn climb(&mut self, cx: &mut Context, structure: &Structure, body: &Body) -> Option<()> {
        let mut block = body.preheader;
        loop {
            let mut next = cx.func().layout.last_inst(block);
            while let Some(inst) = next {
                next = cx.func().layout.prev_inst(inst);
                self.pass(cx, inst)?;
                self.record(cx, inst);
            }
            block = match cx.graph().sole_pred(block) {
                Some(edge) => edge.from,
                None => {
                    let of_header = structure
                        .dominators
                        .idom(body.header)
                        .filter(|_| block == body.preheader);
                    let idom = structure.dominators.idom(block).or(of_header)?;
                    self.pass_between(cx, idom, block)?;
                    idom
                }
            };
        }
    }

    fn pass(&mut self, cx: &Context, inst: Inst) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        (Effects::is_pure(cx.func(), inst) || !cx.effect(inst).is_barrier()).then_some(())
    }

    fn pass_between(&mut self, cx: &Context, idom: Block, join: Block) -> Option<()> {
        let mut seen = FxHashSet::from_iter([idom, join]);
        let mut work = vec![join];
        while let Some(block) = work.pop() {
            for edge in cx.graph().preds(block) {
                if seen.insert(edge.from) {
                    let mut insts = cx.func().layout.block_insts(edge.from);
                    insts.try_for_each(|inst| self.pass(cx, inst))?;
                    work.push(edge.from);
                }
            }
        }
        Some(())
    }

    /// Takes note of `inst`, which runs ahead of the loop with no barrier since.
    pub fn record(&mut self, cx: &mut Context, inst: Inst) -> Option<()> {
        // A `can_move` load may have been hoisted here, and speaks for its own bytes alone.
        let access = cx.access(inst).filter(|access| !access.is_speculatable())?;
        let address = cx.location(&access).address?;
        let spans = self.spans.entry(address.base).or_default();
        if spans.len() < MAX_SPANS {
            let start = address.offset.into();
            spans.push(Span {
                start,
                end: start + i128::from(access.size()),
                written: access.is_store,
            });
        }
        Some(())
    }

    fn around(&self, location: &Location) -> (&[Span], i128, i128) {
        let address = location.address.expect("the location of an access");
        let spans = self.spans.get(&address.base).map_or(&[][..], Vec::as_slice);
        let start = i128::from(address.offset);
        (spans, start, start + i128::from(location.size))
    }

    /// Whether a load of `location` at the end of the preheader cannot fault.
    pub fn can_read(&self, cx: &mut Context, location: &Location) -> bool {
        let (spans, start, end) = self.around(location);
        let below = spans
            .iter()
            .filter(|span| span.start <= start)
            .map(|span| span.end - 1)
            .max();
        let above = spans
            .iter()
            .filter(|span| span.end >= end)
            .map(|span| span.start)
            .min();
        let between = below
            .zip(above)
            .is_some_and(|(below, above)| above.max(end - 1) - below.min(start) < PAGE_SIZE);
        between || is_in_slot(cx, location) || is_dereferenceable(cx, location)
    }

    /// Whether a store to `location` at the end of the preheader cannot fault.
    pub fn can_write(&self, cx: &mut Context, location: &Location) -> bool {
        let (spans, start, end) = self.around(location);
        spans
            .iter()
            .any(|span| span.written && span.start <= start && end <= span.end)
            || is_in_slot(cx, location)
    }
}

fn fits(offset: i64, location: &Location, size: u32) -> bool {
    (0..=i64::from(size) - i64::from(location.size)).contains(&offset)
}

/// Whether `location` lies wholly within a stack slot, at a constant offset.
pub(crate) fn is_in_slot(cx: &mut Context, location: &Location) -> bool {
    cx.tables.aliases.is_in_slot(cx.func(), location)
}

fn is_dereferenceable(cx: &mut Context, location: &Location) -> bool {
    let (Some(address), Some(entry)) = (location.address, cx.func().layout.entry_block()) else {
        return false;
    };
    cx.promises()
        .params
        .iter()
        .enumerate()
        .any(|(position, promise)| {
            let param = cx.func().dfg.block_params(entry).get(position).copied();
            param.is_some_and(|param| cx.number(param).base == address.base)
                && fits(address.offset, location, promise.dereferenceable)
        })
}
