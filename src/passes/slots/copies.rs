//! Lets two slots that are copied word by word agree on their fields.
//!
//! A slot that is only ever copied would otherwise become integer words, and its floats and tags
//! would be packed and unpacked on every trip of a loop.

use super::survey::{SlotAccess, Survey};
use crate::edit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, StackSlot};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many copies in a row a field is passed along.
const MAX_ROUNDS: usize = 4;

/// A slot with this many fields inherits no more.
const MAX_FIELDS: usize = 128;

/// One access for each start, size and class of register.
type Fields = BTreeMap<(u32, u32, bool), SlotAccess>;

/// For each slot, accesses that stand for the fields which its copies have in other slots.
pub(super) fn fields(func: &Function, survey: &Survey) -> SecondaryMap<StackSlot, Fields> {
    let sites = || {
        let usages = survey.slots.iter().filter(|(_, it)| it.verdict().is_ok());
        let all = usages.flat_map(|(slot, usage)| usage.accesses.iter().map(move |&it| (slot, it)));
        all.filter(|(_, site)| site.access.size() <= 8 && edit::can_extract(site.access.ty, I64))
    };
    let loads: FxHashMap<_, _> = (sites().filter(|(_, site)| !site.access.is_store))
        .map(|(slot, site)| (site.access.value, (slot, site)))
        .collect();
    let copies: Vec<_> = (sites().filter(|(_, site)| site.access.is_store))
        .filter_map(|to| {
            Some((
                *loads.get(&func.dfg.resolve_aliases(to.1.access.value))?,
                to,
            ))
        })
        .filter(|(from, to)| from.1.access.size() == to.1.access.size())
        .collect();

    let mut fields = SecondaryMap::<StackSlot, Fields>::new();
    let key = |site: &SlotAccess| (site.start, site.end(), site.access.ty.is_int());
    for (slot, site) in sites().filter(|_| !copies.is_empty()) {
        fields[slot].insert(key(&site), site);
    }
    for &(from, to) in (0..MAX_ROUNDS).flat_map(|_| &copies) {
        for ((source, whole), (target, twin)) in [(from, to), (to, from)] {
            let within = fields[source].range((whole.start, 0, false)..(whole.end(), 0, false));
            let moved = within
                .map(|(_, &field)| field)
                .filter(|it| it.end() <= whole.end());
            let room = MAX_FIELDS.saturating_sub(fields[target].len());
            for mut field in moved.take(room).collect::<Vec<_>>() {
                field.start = field.start - whole.start + twin.start;
                fields[target].entry(key(&field)).or_insert(field);
            }
        }
    }
    fields
}
