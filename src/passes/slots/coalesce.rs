//! Removes a copy into a slot that has to stay in memory, by using one place for both sides.
//!
//! ```text
//! call fn0(ss0)                             call fn0(ss1+8)
//! call %Memcpy(ss1+8, ss0, 512)     =>
//!
//! call %Memcpy(ss2, table, 256)             v1 = load.i8 table + v0
//! v1 = load.i8 ss2 + v0             =>
//! ```
//!
//! The first builds a result in place (call-slot optimisation). The second reads a constant table
//! where it lies. The slot that goes must never escape, and its address must not be compared with
//! any other.

use super::survey::{Kind, Site, Span, Survey};
use crate::alias::{Object, Offset};
use crate::cfg::Cycles;
use crate::compat::release;
use crate::context::Context;
use crate::edit;
use crate::ir::{Effect, MemoryCall};
use crate::promises::Reach;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    GlobalValue, GlobalValueData, Inst, InstBuilder, InstructionData, StackSlot,
};

/// A copy of up to this many bytes is left to promotion, unless both its sides stay in memory.
const SMALL: u32 = 64;

/// How many sites may be looked at, for each that there is.
const VISITS_PER_SITE: usize = 8;

/// Where the bytes of a slot will be instead.
#[derive(Clone, Copy)]
enum Home {
    Slot(StackSlot, u32),
    Constant(GlobalValue, i64),
}

/// Returns whether it has edited the function, which leaves `survey` out of date.
pub(super) fn run(cx: &mut Context, survey: &Survey, cycles: &Cycles) -> bool {
    let is_copy = |site: &&Site| {
        site.written.is_some() && MemoryCall::of(cx.func(), site.inst).is_some_and(|it| !it.fills)
    };
    let copies: Vec<_> = survey.sites.iter().filter(is_copy).collect();
    if copies.is_empty() {
        return false;
    }
    let mut sites = SecondaryMap::<StackSlot, Vec<&Site>>::new();
    for site in &survey.sites {
        let [read, written] = [site.read, site.written].map(|span| span.map(|it| it.slot));
        for slot in read.into_iter().chain(written.filter(|_| written != read)) {
            sites[slot].push(site);
        }
    }
    let finder = Finder {
        survey,
        cycles,
        sites,
    };
    let (mut homes, mut done) = (
        SecondaryMap::<StackSlot, Option<Home>>::new(),
        EntitySet::new(),
    );
    let (mut visits_left, mut removed) = (VISITS_PER_SITE * survey.sites.len(), Vec::new());
    for copy in copies {
        let call = MemoryCall::of(cx.func(), copy.inst).expect("it is a copy");
        let target = copy.written.expect("it writes a slot");
        let source = cx
            .tables
            .aliases
            .origin(cx.func(), call.source)
            .object
            .slot();
        let both = [Some(target.slot), source].into_iter().flatten();
        let visits: usize = both.clone().map(|slot| finder.sites[slot].len()).sum();
        if !is_exact(cx, &call, target)
            || both.clone().any(|slot| done.contains(slot))
            || visits > visits_left
        {
            continue;
        }
        visits_left -= visits;
        let found = match source {
            Some(source) => finder
                .in_place(cx, copy, &call, source)
                .map(|home| (source, home)),
            None => finder
                .constant(cx, copy, &call)
                .map(|home| (target.slot, home)),
        };
        if let Some((slot, home)) = found
            && cx.attempt(Transform::RemoveCopy, None, Some(copy.inst))
        {
            homes[slot] = Some(home);
            done.extend(both);
            removed.push((copy.inst, call));
            if let Home::Constant(..) = home {
                finder.sites[slot]
                    .iter()
                    .for_each(|site| forget_alignment(cx, site.inst));
            }
        }
    }
    for (inst, call) in &removed {
        edit::remove_memory_call(cx, *inst, call);
    }
    if !removed.is_empty() {
        relocate(cx, &homes);
    }
    !removed.is_empty()
}

/// Whether `call` writes just the bytes of `target`.
fn is_exact(cx: &Context, call: &MemoryCall, target: Span) -> bool {
    let offset = cx.tables.aliases.origin(cx.func(), call.destination).offset;
    i32::try_from(target.start).is_ok_and(|start| offset == Offset::Constant(start))
        && call.size == Some(target.end - target.start)
}

struct Finder<'a> {
    survey: &'a Survey,
    cycles: &'a Cycles,
    sites: SecondaryMap<StackSlot, Vec<&'a Site>>,
}

impl Finder<'_> {
    /// Whether `slot` can be anywhere, as long as all its sites go along.
    fn can_move(&self, cx: &Context, slot: StackSlot, size: Option<u32>) -> bool {
        let usage = &self.survey.slots[slot];
        size == Some(cx.func().sized_stack_slots[slot].size)
            && cx.tables.aliases.is_isolated(Object::Slot(slot))
            && !usage.is_compared
    }

    /// Whether `slot` has a site other than `copy` that keeps it in memory.
    fn stays(&self, cx: &Context, slot: StackSlot, copy: &Site) -> bool {
        let is_opaque =
            |site: &&Site| site.inst != copy.inst && matches!(site.kind, Kind::Opaque(..));
        self.sites[slot].iter().any(is_opaque) || !cx.tables.aliases.is_isolated(Object::Slot(slot))
    }

    /// The read-only object of which `copy` makes the only thing that its slot ever holds.
    fn constant(&self, cx: &mut Context, copy: &Site, call: &MemoryCall) -> Option<Home> {
        let slot = copy.written?.slot;
        // A callee might rely on the alignment of the slot, or compare its address with the table's.
        let only_reads = |site: &&Site| {
            let is_ours =
                cx.access(site.inst).is_some() || MemoryCall::of(cx.func(), site.inst).is_some();
            site.inst == copy.inst || site.written.is_none_or(|it| it.slot != slot) && is_ours
        };
        if !self.can_move(cx, slot, call.size) || !self.sites[slot].iter().all(only_reads) {
            return None;
        }
        let address = cx.number(call.source);
        let found = cx.tables.aliases.within_object(address, call.size?)?;
        let first = cx.tables.aliases.effects.object(found.id)?;
        let is_thread_local = matches!(
            cx.func().global_values[found.id],
            GlobalValueData::Symbol { tls: true, .. }
        );
        (found.object.readonly && !is_thread_local)
            .then_some(Home::Constant(found.id, found.offset - first.offset))
    }

    /// The bytes that `copy` writes, if all of `source` can live there from the start.
    fn in_place(
        &self,
        cx: &Context,
        copy: &Site,
        call: &MemoryCall,
        source: StackSlot,
    ) -> Option<Home> {
        let (target, aliases) = (copy.written?, &cx.tables.aliases);
        let callees = |slot| {
            let calls = self.sites[slot].iter().map(|site| site.inst);
            let calls = calls.filter(|&inst| MemoryCall::of(cx.func(), inst).is_none());
            calls.filter_map(|inst| match cx.effect(inst) {
                Effect::Call(effects) => Some(effects),
                _ => None,
            })
        };
        // Cranelift aligns every slot to a word, on which a callee may rely.
        let least = match callees(source).next() {
            Some(_) => cx.isa().pointer_bytes().ilog2() as u8,
            None => 0,
        };
        let [from, to] = [source, target.slot]
            .map(|slot| cx.func().sized_stack_slots[slot].align_shift.max(least));
        // The copy may be all that lets the two slots be accessed under different regions.
        let may_change_region = callees(source).chain(callees(target.slot)).any(|it| {
            let reaches = [&it.reads, &it.writes];
            cx.keeps_regions || reaches.iter().any(|it| matches!(it, Reach::Regions(_)))
        });
        let usage = &self.survey.slots[source];
        if source == target.slot
            || aliases.origin(cx.func(), call.source).offset != Offset::Constant(0)
            || !self.can_move(cx, source, call.size)
            || self.survey.slots[target.slot].is_compared
            || usage.mixes_regions
            || may_change_region
            || from > to
            || target.start.trailing_zeros() < from.into()
            || call.size? <= SMALL
                && !(self.stays(cx, source, copy) && self.stays(cx, target.slot, copy))
        {
            return None;
        }
        let others = |slot| {
            self.sites[slot]
                .iter()
                .filter(|site| site.inst != copy.inst)
        };
        let overlaps = |span: Option<Span>| {
            span.is_some_and(|it| {
                it.slot == target.slot && it.start < target.end && target.start < it.end
            })
        };
        // Whatever sees the target has then passed the copy since the source was last written.
        let below = copy.position + 1..=self.survey.extents[copy.block].dominated;
        let is_after = |site: &&Site| below.contains(&site.position);
        let is_before = |site: &&Site| {
            (self.cycles.rank(site.block), site.position)
                < (self.cycles.rank(copy.block), copy.position)
                && aliases.is_private_at(Object::Slot(target.slot), site.inst)
        };
        let mut users =
            others(target.slot).filter(|site| overlaps(site.read) || overlaps(site.written));
        if !users.all(is_after) || !others(source).all(is_before) {
            return None;
        }
        // In a loop, the source must not count on what it held in the last iteration.
        let first = others(source).next()?;
        let size = cx.func().sized_stack_slots[source].size;
        let fills = first
            .written
            .is_some_and(|it| (it.slot, it.end - it.start) == (source, size))
            && first.read.is_none_or(|it| it.slot != source)
            && !matches!(first.kind, Kind::Opaque(..));
        let reach = first.position..=self.survey.extents[first.block].dominated;
        let starts_afresh = fills
            && self.sites[source]
                .iter()
                .all(|site| reach.contains(&site.position))
            && !self.cycles.separate(first.block, copy.block);
        let is_constant = aliases.is_isolated(Object::Slot(target.slot))
            && !others(target.slot).any(|site| overlaps(site.written));
        (!copy.may_repeat || starts_afresh || is_constant)
            .then_some(Home::Slot(target.slot, target.start))
    }
}

fn forget_alignment(cx: &mut Context, inst: Inst) {
    if let Some(load) = cx.access(inst).filter(|it| it.flags.aligned()) {
        cx.set_flags(inst, release::switch(load.flags, |it| it.aligned = false));
    }
}

/// Replaces the address of each slot that has a new home.
fn relocate(cx: &mut Context, homes: &SecondaryMap<StackSlot, Option<Home>>) {
    let (func, ty) = (cx.func(), cx.isa().pointer_type());
    let insts = func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block));
    let addresses = insts.filter_map(|inst| match func.dfg.insts[inst] {
        InstructionData::StackAddr {
            stack_slot, offset, ..
        } => Some((inst, homes[stack_slot]?, i64::from(offset))),
        _ => None,
    });
    for (inst, home, offset) in addresses.collect::<Vec<_>>() {
        let address = cx.insert(inst, |at| {
            let (base, start) = match home {
                Home::Slot(slot, start) => (at.ins().stack_addr(ty, slot, 0), start.into()),
                Home::Constant(global, start) => (at.ins().symbol_value(ty, global), start),
            };
            edit::add_constant(at, base, start + offset)
        });
        cx.replace_inst(inst, &[address]);
    }
    cx.forget_numbers();
    cx.forget_pointers();
}
