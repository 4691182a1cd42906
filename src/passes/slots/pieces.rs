//! Cuts the slots into *pieces*, each of which can live in one register.
//!
//! Every end of an access proposes a cut. It is made unless the accesses that it would split run
//! more often than those that it serves: a hash that is read byte by byte after its loop stays one
//! word. Copies do not mind where they are cut, and pass cuts and types from one slot to the other,
//! so that a field is never packed into a word only to be unpacked again.

use super::survey::{Kind, Site, Span, Survey};
use crate::ir;
use alloc::vec::Vec;
use core::ops::Range;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{Function, StackSlot, Type};
use smallvec::SmallVec;

/// The instructions that it takes to write a part of a register, to read one, and to join two.
const INSERT: f32 = 3.0;
const EXTRACT: f32 = 0.5;
const JOIN: f32 = 2.0;

/// How often cuts and types are passed along all the copies, forwards and then backwards.
const MAX_ROUNDS: usize = 3;

/// A slot with this many cuts inherits no more.
const MAX_CUTS: usize = 256;

/// The widest access, in bytes.
const WIDEST: u32 = 16;

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub slot: StackSlot,
    pub start: u32,
    pub end: u32,
    /// An integer may have more bytes than the piece, and then holds anything in the others.
    pub ty: Type,
    pub is_promoted: bool,
}

impl Piece {
    pub(super) fn size(&self) -> u32 {
        self.end - self.start
    }
}

/// The pieces of all slots, in ascending order. Bytes that only opaque sites touch have none.
pub(super) struct Pieces {
    pub all: Vec<Piece>,
    /// Where the pieces of each slot start, and where the last ones end.
    starts: Vec<u32>,
}

/// The loads and stores of some bytes whose value is computed with, or goes to other memory.
#[derive(Clone, Copy)]
struct Field {
    start: u32,
    end: u32,
    ty: Type,
    weight: f32,
}

#[derive(Clone, Default)]
struct Layout {
    /// Both are sorted.
    fields: SmallVec<[Field; 4]>,
    cuts: SmallVec<[u32; 8]>,
    /// The bytes that some site other than an opaque one touches.
    touched: SmallVec<[(u32, u32); 4]>,
}

impl Layout {
    /// What a cut at `offset` would cost the fields that span it.
    fn loss(&self, offset: u32) -> f32 {
        let first = (self.fields).partition_point(|field| field.start + WIDEST <= offset);
        let near = self.fields[first..]
            .iter()
            .take_while(|it| it.start < offset);
        near.filter(|it| it.end > offset)
            .map(|it| JOIN * it.weight)
            .sum()
    }

    /// Returns whether that made a new cut.
    fn offer(&mut self, offset: u32, gain: f32) -> bool {
        match self.cuts.binary_search(&offset) {
            Err(at) if self.cuts.len() < MAX_CUTS && gain >= self.loss(offset) => {
                self.cuts.insert(at, offset);
                true
            }
            _ => false,
        }
    }

    /// The type of a field of exactly these bytes. Integer accesses to a float are copies.
    fn type_of(&self, start: u32, end: u32) -> Option<Type> {
        let first = (self.fields).partition_point(|it| (it.start, it.end) < (start, end));
        let same = self.fields[first..]
            .iter()
            .take_while(|it| (it.start, it.end) == (start, end));
        let best = same.max_by(|a, b| {
            let rank = |field: &Field| field.weight * if field.ty.is_int() { 0.25 } else { 1.0 };
            rank(a).total_cmp(&rank(b))
        });
        best.map(|field| field.ty)
    }
}

impl Pieces {
    /// With `vectors`, long stretches that are only copied go into vector registers.
    pub(super) fn cut(func: &Function, survey: &Survey, vectors: bool) -> Self {
        let slots = func.sized_stack_slots.len();
        let copies: Vec<_> = (survey.sites.iter())
            .filter_map(|site| copied(survey, site))
            .collect();
        let mut layouts = own_layouts(func, survey);
        let mut offsets = SmallVec::<[u32; 16]>::new();
        along_copies(&copies, |from, to, weight| {
            let cuts = &layouts[from.slot].cuts;
            let inner = cuts[cuts.partition_point(|&cut| cut <= from.start)..].iter();
            offsets.extend(
                inner
                    .take_while(|&&cut| cut < from.end)
                    .map(|cut| cut - from.start),
            );
            let offers = offsets.drain(..);
            offers.fold(false, |new, at| {
                layouts[to.slot].offer(to.start + at, JOIN * weight) | new
            })
        });

        let mut this = Self {
            all: Vec::with_capacity(2 * slots),
            starts: Vec::with_capacity(slots + 1),
        };
        let mut is_typed = Vec::with_capacity(2 * slots);
        for slot in (0..slots).map(StackSlot::new) {
            this.starts.push(this.all.len() as u32);
            if survey.slots[slot].obstacle.is_none() {
                this.add_slot(slot, &layouts[slot], vectors, &mut is_typed);
            }
        }
        this.starts.push(this.all.len() as u32);
        if this.all.iter().any(|piece| !piece.ty.is_int()) {
            this.share_types(&copies, &mut is_typed);
        }
        this
    }

    fn add_slot(
        &mut self,
        slot: StackSlot,
        layout: &Layout,
        vectors: bool,
        is_typed: &mut Vec<bool>,
    ) {
        let mut cuts = layout.cuts.iter().copied().peekable();
        for &(mut start, last) in &layout.touched {
            while start < last {
                while cuts.next_if(|&cut| cut <= start).is_some() {}
                let limit = cuts.peek().map_or(last, |&cut| cut.min(last));
                let is_wide = limit - start >= WIDEST
                    && match layout.type_of(start, start + WIDEST) {
                        Some(_) => true,
                        None => vectors && start % 8 == 0 && layout.loss(start + 4) == 0.0,
                    };
                let end = match limit - start {
                    _ if is_wide => start + WIDEST,
                    ..=8 => limit,
                    _ => (start + 8) & !7,
                };
                let own = layout.type_of(start, end);
                let plain = Type::int_with_byte_size((end - start).next_power_of_two() as u16);
                is_typed.push(own.is_some());
                self.all.push(Piece {
                    slot,
                    start,
                    end,
                    ty: own.or(plain.filter(|_| !is_wide)).unwrap_or(I8X16),
                    is_promoted: true,
                });
                start = end;
            }
        }
    }

    /// Gives each piece that is only copied the type of a twin.
    fn share_types(&mut self, copies: &[(Span, Span, f32)], is_typed: &mut [bool]) {
        along_copies(copies, |from, to, _| {
            let mut changed = false;
            for index in self.overlapping(to) {
                let piece = self.all[index];
                if is_typed[index] || piece.start < to.start || piece.end > to.end {
                    continue;
                }
                let start = piece.start - to.start + from.start;
                let span = Span {
                    slot: from.slot,
                    start,
                    end: start + piece.size(),
                };
                let is_twin = |&twin: &usize| {
                    is_typed[twin]
                        && (self.all[twin].start, self.all[twin].end) == (span.start, span.end)
                };
                if let Some(twin) = self.overlapping(span).next().filter(is_twin) {
                    (self.all[index].ty, is_typed[index]) = (self.all[twin].ty, true);
                    changed = true;
                }
            }
            changed
        });
    }

    /// The indices of the pieces of `slot`.
    pub(super) fn of_slot(&self, slot: StackSlot) -> Range<usize> {
        self.starts[slot.index()] as usize..self.starts[slot.index() + 1] as usize
    }

    /// The indices of the pieces that share a byte with `span`.
    #[inline]
    pub(super) fn overlapping(&self, span: Span) -> Range<usize> {
        let own = self.of_slot(span.slot);
        let pieces = &self.all[own.clone()];
        let first = pieces.partition_point(|piece| piece.end <= span.start);
        let count = pieces[first..].partition_point(|piece| piece.start < span.end);
        own.start + first..own.start + first + count
    }

    /// Whether a piece within `span` is promoted.
    #[inline]
    pub(super) fn any_promoted(&self, span: Option<Span>) -> bool {
        span.is_some_and(|span| {
            self.all[self.overlapping(span)]
                .iter()
                .any(|it| it.is_promoted)
        })
    }
}

/// The source and the destination of `site`, and its weight, if it copies between slots.
fn copied(survey: &Survey, site: &Site) -> Option<(Span, Span, f32)> {
    let to = site.written?;
    let from = match site.kind {
        Kind::Call(..) => site.read?,
        Kind::Store { source, .. } => survey.sites[source? as usize].read?,
        _ => return None,
    };
    let end = from.start + (to.end - to.start);
    Some((Span { end, ..from }, to, site.weight))
}

/// Calls `pass` with the two sides of each copy until it changes nothing. Against the direction of
/// a copy the weight is zero, since taking a register apart costs little.
fn along_copies(copies: &[(Span, Span, f32)], mut pass: impl FnMut(Span, Span, f32) -> bool) {
    for _ in 0..MAX_ROUNDS {
        let mut changed = false;
        for &(from, to, weight) in copies {
            changed |= pass(from, to, weight);
        }
        for &(from, to, _) in copies.iter().rev() {
            changed |= pass(to, from, 0.0);
        }
        if !changed {
            return;
        }
    }
}

/// What each slot's own sites make of it.
fn own_layouts(func: &Function, survey: &Survey) -> SecondaryMap<StackSlot, Layout> {
    let mut layouts = SecondaryMap::<StackSlot, Layout>::new();
    layouts.resize(func.sized_stack_slots.len());
    let mut ends = Vec::with_capacity(2 * survey.sites.len());
    for site in &survey.sites {
        let sides = [(site.read, EXTRACT), (site.written, INSERT)];
        for (span, cost) in sides
            .into_iter()
            .filter_map(|(span, cost)| Some((span?, cost)))
        {
            let Span { slot, start, end } = span;
            let (layout, weight) = (&mut layouts[slot], site.weight);
            ends.extend([start, end].map(|offset| ((slot, offset), cost * weight)));
            match site.kind {
                Kind::Opaque(..) => continue,
                Kind::Load {
                    access,
                    is_used: true,
                }
                | Kind::Store {
                    access,
                    source: None,
                } => {
                    // A constant is as cheap in pieces.
                    let is_free = ir::constant(func, access.value).is_some();
                    layout.fields.push(Field {
                        start,
                        end,
                        ty: access.ty,
                        weight: if is_free { 0.0 } else { weight },
                    })
                }
                _ => {}
            }
            if layout.touched.last() != Some(&(start, end)) {
                layout.touched.push((start, end));
            }
        }
    }
    for layout in layouts.values_mut() {
        let key = |field: &Field| {
            (
                field.start,
                field.end,
                field.ty.lane_bits(),
                field.ty.lane_type().is_int(),
            )
        };
        layout.fields.sort_unstable_by_key(key);
        layout.fields.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            kept.weight += if is_same { next.weight } else { 0.0 };
            is_same
        });
        layout.touched.sort_unstable();
        layout.touched.dedup_by(|next, kept| {
            let overlaps = next.0 < kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
    }
    ends.sort_unstable_by_key(|end| end.0);
    for same in ends.chunk_by(|a, b| a.0 == b.0) {
        let (slot, offset) = same[0].0;
        if same.iter().map(|end| end.1).sum::<f32>() >= layouts[slot].loss(offset) {
            layouts[slot].cuts.push(offset);
        }
    }
    layouts
}
