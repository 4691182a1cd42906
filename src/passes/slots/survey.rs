//! Finds each place where the bytes of a slot are read or written while it is still private.

use super::{addresses, choices};
use crate::alias::{Exposure, Location, Object, Offset};
use crate::cfg::{Cycles, Edge, Structure};
use crate::context::Context;
use crate::cost::Frequencies;
use crate::edit;
use crate::ir::{self, Access, Effect, Effects, MemoryCall};
use crate::ranges::Ranges;
use crate::remark::Reason;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AliasRegion, Block, Inst, InstructionData, Opcode, StackSlot, Value};

/// The largest `memcpy` or `memset` that is taken apart.
const MAX_CALL_SIZE: u32 = 256;

/// How many pairs of a slot and a point where some slot escapes are tried, for each instruction.
const ESCAPE_TESTS_PER_INST: usize = 32;

/// Bytes of one slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub slot: StackSlot,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The bytes from `start` to `end`, if they are among these.
    fn part(self, start: i128, end: i128) -> Option<Self> {
        let (start, end) = (u32::try_from(start).ok()?, u32::try_from(end).ok()?);
        (self.start <= start && start <= end && end <= self.end).then_some(Self {
            start,
            end,
            ..self
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Unless it `is_used`, its value is only stored to slots.
    Load { access: Access, is_used: bool },
    /// If it copies the value of a load site, that site is its `source`.
    Store { access: Access, source: Option<u32> },
    /// A `memcpy`, `memmove` or `memset` of this many bytes.
    Call(MemoryCall, u32),
    /// Something that needs the bytes in memory: on this edge, or else at the site's instruction.
    Opaque(Reason, Option<Edge>),
}

#[derive(Clone, Copy)]
pub(super) struct Site {
    pub inst: Inst,
    pub block: Block,
    pub position: u32,
    /// How often it runs.
    pub weight: f32,
    pub may_repeat: bool,
    pub read: Option<Span>,
    pub written: Option<Span>,
    pub kind: Kind,
}

/// Positions count along a preorder of the dominator tree.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub start: u32,
    pub end: u32,
    /// The end of the last block that this one dominates.
    pub dominated: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// Its first load or store, which remarks name.
    pub first: Option<Inst>,
    /// The region of its first site, and whether some other site has another.
    pub region: Option<Option<AliasRegion>>,
    pub mixes_regions: bool,
    /// Why none of it can be promoted.
    pub obstacle: Option<Reason>,
    /// Whether its address may be compared with one that may lie elsewhere.
    pub is_compared: bool,
    is_read: bool,
}

/// A point past which more slots have escaped.
struct Escape {
    site: Site,
    before: Exposure,
    after: Exposure,
}

#[derive(Default)]
pub(super) struct Survey {
    /// In the order of their positions, but for the escapes, which come last.
    pub sites: Vec<Site>,
    pub slots: SecondaryMap<StackSlot, Usage>,
    pub extents: SecondaryMap<Block, Extent>,
    /// Stores to other memory of what a load site yields.
    pub copies_out: Vec<Inst>,
    /// The block of each call that will stay one.
    pub calls: Vec<Block>,
    /// Comparisons and differences of addresses in slots, with their constant results.
    pub constants: Vec<(Inst, i64)>,
    /// Selections and block parameters that choose among addresses in slots.
    pub choices: Vec<Value>,
    escapes: Vec<Escape>,
    /// One more than the site that loads each value.
    loaded_by: SecondaryMap<Value, u32>,
}

/// How an address relates to the slots.
#[derive(Clone, Copy)]
enum Target {
    /// It is in none that is private here.
    Elsewhere,
    Exactly(Span),
    Within(Span),
}

impl Survey {
    /// Pointers must have been traced since the last edit.
    pub(super) fn of(
        cx: &mut Context,
        structure: &Structure,
        cycles: &Cycles,
        frequencies: &Frequencies,
    ) -> Self {
        let mut this = Self::default();
        this.loaded_by.resize(cx.func().dfg.num_values());
        let (order, mut position) = (structure.dominator_preorder(), 0);
        for &block in &order {
            let (weight, [mut exposure, _]) =
                (frequencies.block(block), cx.aliases().exposures(block));
            this.extents[block].start = position;
            let params = cx.func().dfg.block_params(block).iter();
            (this.choices).extend(params.filter(|&&param| choices::is_candidate(cx, param)));
            let mut next = cx.func().layout.first_inst(block);
            while let Some(inst) = next {
                (next, position) = (cx.func().layout.next_inst(inst), position + 1);
                if Effects::is_pure(cx.func(), inst) {
                    this.visit_pure(cx, inst);
                    continue;
                }
                let site = Site {
                    inst,
                    block,
                    position,
                    weight,
                    may_repeat: cycles.may_repeat(block),
                    read: None,
                    written: None,
                    kind: Kind::Opaque(Reason::Escapes, None),
                };
                let after = cx.tables.aliases.exposure(inst);
                this.note_escape(site, core::mem::replace(&mut exposure, after), after);
                this.visit(cx, site);
                for (edge, to) in cx.graph().edges(block).filter(|_| next.is_none()) {
                    let site = Site {
                        weight: weight.min(frequencies.block(to)),
                        kind: Kind::Opaque(Reason::Escapes, Some(edge)),
                        ..site
                    };
                    this.note_escape(site, exposure, cx.tables.aliases.exposures(to)[0]);
                }
            }
            (this.extents[block].end, this.extents[block].dominated) = (position, position);
            position += 1;
        }
        for &block in order.iter().rev() {
            if let Some(idom) = structure.dominators.idom(block) {
                let below = this.extents[block].dominated;
                this.extents[idom].dominated = this.extents[idom].dominated.max(below);
            }
        }
        this.bound_indices(cx);
        this.add_escapes(cx);
        this
    }

    /// Narrows each load or store at a variable offset to the bytes that its index can reach.
    fn bound_indices(&mut self, cx: &mut Context) {
        let (mut ranges, ty) = (Ranges::default(), cx.isa().pointer_type());
        for site in &mut self.sites {
            let (Kind::Opaque(Reason::Indexed, _), Some(all)) = (site.kind, site.read) else {
                continue;
            };
            let Some(access) = cx
                .access(site.inst)
                .filter(|_| self.slots[all.slot].is_read)
            else {
                continue;
            };
            let address = cx.address(&access);
            let Some(index) = cx.tables.aliases.index_into_slot(address) else {
                continue;
            };
            let range = ranges.range(cx, site.inst, index, ty, true);
            if let Some(span) = all.part(range.min, range.max + i128::from(access.size())) {
                (site.read, site.written) = (Some(span), site.written.and(Some(span)));
            }
        }
    }

    fn note_escape(&mut self, site: Site, before: Exposure, after: Exposure) {
        if before != after {
            self.escapes.push(Escape {
                site,
                before,
                after,
            });
        }
    }

    /// Adds a site wherever a slot that is read before it escapes does so.
    fn add_escapes(&mut self, cx: &Context) {
        let mut tests_left = ESCAPE_TESTS_PER_INST * cx.func().dfg.num_insts();
        let aliases = &cx.tables.aliases;
        for (slot, usage) in self.slots.iter_mut() {
            if aliases.is_isolated(Object::Slot(slot)) {
                continue;
            } else if !usage.is_read {
                usage.obstacle = Some(Reason::Escapes);
                continue;
            } else if tests_left < self.escapes.len() {
                usage.obstacle = Some(Reason::Budget);
                continue;
            }
            tests_left -= self.escapes.len();
            let own = (self.escapes.iter()).filter(|it| {
                !aliases.is_exposed(slot, it.before) && aliases.is_exposed(slot, it.after)
            });
            self.sites.extend(own.map(|escape| Site {
                read: Some(whole(cx, slot)),
                ..escape.site
            }));
        }
    }

    #[inline]
    fn note_use(&mut self, value: Value) {
        if let Some(site) = self.loaded_by[value].checked_sub(1)
            && let Kind::Load { is_used, .. } = &mut self.sites[site as usize].kind
        {
            *is_used = true;
        }
    }

    #[inline]
    fn visit_pure(&mut self, cx: &Context, inst: Inst) {
        let (func, data) = (cx.func(), &cx.func().dfg.insts[inst]);
        let args = data.arguments(&func.dfg.value_lists);
        args.iter()
            .for_each(|&arg| self.note_use(func.dfg.resolve_aliases(arg)));
        match data.opcode() {
            Opcode::Select => {
                let choice = func.dfg.first_result(inst);
                self.choices
                    .extend(choices::is_candidate(cx, choice).then_some(choice));
            }
            opcode @ (Opcode::Icmp | Opcode::Isub) => {
                let [a, b] =
                    [0, 1].map(|at| cx.tables.aliases.origin(func, args[at]).object.slot());
                if a.or(b).is_none() {
                    return;
                }
                self.constants
                    .extend(addresses::evaluate(cx, inst).map(|bits| (inst, bits)));
                if opcode == Opcode::Icmp && a != b && ir::constant(func, args[1]) != Some(0) {
                    a.into_iter()
                        .chain(b)
                        .for_each(|slot| self.slots[slot].is_compared = true);
                }
            }
            _ => {}
        }
    }

    fn visit(&mut self, cx: &mut Context, site: Site) {
        if let InstructionData::Load { arg, .. } = cx.func().dfg.insts[site.inst]
            && cx
                .tables
                .aliases
                .origin(cx.func(), arg)
                .object
                .slot()
                .is_none()
        {
            return self.note_use(cx.func().dfg.resolve_aliases(arg));
        }
        let effect = cx.effect(site.inst);
        if let Effect::Load(access) | Effect::Store(access) = effect {
            return self.visit_access(cx, site, access);
        }
        let is_call = matches!(effect, Effect::Call(_));
        ir::for_each_operand(cx.func(), site.inst, |value| self.note_use(value));
        match MemoryCall::of(cx.func(), site.inst) {
            Some(call) => self.visit_memory_call(cx, site, call),
            None if is_call => self.visit_call(cx, site),
            None => {}
        }
    }

    fn visit_access(&mut self, cx: &mut Context, site: Site, access: Access) {
        self.note_use(access.pointer);
        if let Object::Slot(slot) = cx.tables.aliases.origin(cx.func(), access.pointer).object {
            self.slots[slot].first.get_or_insert(access.inst);
        }
        let source = self.loaded_by[access.value].checked_sub(1);
        let fits = access.is_transparent(cx.isa().endianness())
            && edit::has_zero(access.ty)
            && edit::has_zero(cx.func().dfg.value_type(access.value));
        let target = target(
            cx,
            site.inst,
            access.pointer,
            access.offset,
            Some(access.size()),
        );
        let (kind, span) = match target {
            Target::Exactly(span) if fits && access.is_store => {
                let is_copy = |&load: &u32| match self.sites[load as usize].kind {
                    Kind::Load { access: load, .. } => load.size() >= access.size(),
                    _ => unreachable!("only loads define values"),
                };
                let source = source.filter(is_copy);
                (Kind::Store { access, source }, Some(span))
            }
            Target::Exactly(span) if fits => {
                self.loaded_by[access.value] = self.sites.len() as u32 + 1;
                let is_used = false;
                (Kind::Load { access, is_used }, Some(span))
            }
            Target::Exactly(span) => (Kind::Opaque(Reason::Shape, None), Some(span)),
            Target::Within(span) => (Kind::Opaque(Reason::Indexed, None), Some(span)),
            Target::Elsewhere => (site.kind, None),
        };
        if access.is_store
            && !matches!(
                kind,
                Kind::Store {
                    source: Some(_),
                    ..
                }
            )
        {
            self.note_use(access.value);
            if source.is_some() && span.is_none() && fits {
                self.copies_out.push(access.inst);
            }
        }
        let site = Site {
            read: span.filter(|_| !matches!(kind, Kind::Store { .. })),
            written: span.filter(|_| access.is_store),
            kind,
            ..site
        };
        self.add(site, access.region());
    }

    fn visit_memory_call(&mut self, cx: &mut Context, site: Site, call: MemoryCall) {
        let to = target(cx, site.inst, call.destination, 0, call.size);
        let from = match call.fills {
            true => Target::Elsewhere,
            false => target(cx, site.inst, call.source, 0, call.size),
        };
        let is_indexed = [to, from].iter().any(|it| matches!(it, Target::Within(_)));
        let [to, from] = [to, from].map(|target| match target {
            Target::Elsewhere => None,
            Target::Exactly(span) | Target::Within(span) => Some(span),
        });
        match call.size {
            Some(size @ 1..=MAX_CALL_SIZE) if !is_indexed => {
                let site = Site {
                    read: from,
                    written: to,
                    kind: Kind::Call(call, size),
                    ..site
                };
                self.add(site, None);
            }
            _ => {
                self.calls.push(site.block);
                let kind = Kind::Opaque(Reason::Indexed, None);
                for (read, written) in [(from, None), (to, to)] {
                    let site = Site {
                        read,
                        written,
                        kind,
                        ..site
                    };
                    self.add(site, None);
                }
            }
        }
    }

    fn visit_call(&mut self, cx: &mut Context, site: Site) {
        self.calls.push(site.block);
        for arg in ir::arguments(cx.func(), site.inst) {
            let object = cx.tables.aliases.origin(cx.func(), arg).object;
            let Some(slot) = object.slot() else { continue };
            if !cx.tables.aliases.is_private_at(object, site.inst) {
                continue;
            }
            let (bytes, span) = (Location::anywhere_in(object), whole(cx, slot));
            let writes = cx.may_write(site.inst, &bytes);
            if writes || cx.may_read(site.inst, &bytes) {
                self.sites.push(Site {
                    read: Some(span),
                    written: writes.then_some(span),
                    ..site
                });
            } else {
                self.slots[slot].is_compared = true;
            }
        }
    }

    fn add(&mut self, site: Site, region: Option<AliasRegion>) {
        for span in site.read.iter().chain(&site.written) {
            let usage = &mut self.slots[span.slot];
            usage.first.get_or_insert(site.inst);
            usage.mixes_regions |= *usage.region.get_or_insert(region) != region;
        }
        if let (Some(span), Kind::Load { .. } | Kind::Call(..)) = (site.read, site.kind) {
            self.slots[span.slot].is_read = true;
        }
        if site.read.is_some() || site.written.is_some() {
            self.sites.push(site);
        }
    }
}

fn whole(cx: &Context, slot: StackSlot) -> Span {
    Span {
        slot,
        start: 0,
        end: cx.func().sized_stack_slots[slot].size,
    }
}

/// Where the `size` bytes lie that `inst` touches at `pointer + offset`.
fn target(cx: &mut Context, inst: Inst, pointer: Value, offset: i32, size: Option<u32>) -> Target {
    let origin = cx.tables.aliases.origin(cx.func(), pointer);
    let Object::Slot(slot) = origin.object else {
        return Target::Elsewhere;
    };
    if !cx.tables.aliases.is_private_at(origin.object, inst) {
        return Target::Elsewhere;
    }
    let known = match origin.offset {
        Offset::Constant(known) => Some(known.into()),
        _ => {
            let number = cx.number(pointer);
            cx.tables.aliases.slot_offset(number).map(|found| found.1)
        }
    };
    let all = whole(cx, slot);
    let Some(start) = known.map(|known| i128::from(known) + i128::from(offset)) else {
        return Target::Within(all);
    };
    match size {
        Some(size) => all
            .part(start, start + i128::from(size))
            .map_or(Target::Within(all), Target::Exactly),
        None => Target::Within(all.part(start, all.end.into()).unwrap_or(all)),
    }
}
