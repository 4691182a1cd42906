//! Replaces a load with a value that a dominating load or store has at hand.
//!
//! ```text
//! store v1, v0                              store v1, v0
//! store v2, v0+8                    =>      store v2, v0+8
//! v3 = uload8.i32 v0+1                      v3 = the second byte of v1
//! ```
//!
//! The earlier access must cover the load's bytes, and the load's clobber must not lie below it.
//! Having succeeded once, with no barrier since, the bytes cannot fault either. For the same
//! reason a store that repeats an earlier one loses its trap, and one that writes what is already
//! there is removed.
//!
//! A value is not carried into a loop here, since that takes a register for the whole loop: it is
//! LICM's decision. One sweep, with one walk for each access that has an earlier partner.

use crate::alias::{Alias, Location};
use crate::cfg::Structure;
use crate::context::Context;
use crate::edit;
use crate::ir::{Access, Base};
use crate::memssa::MemorySsa;
use crate::remark::Transform;
use cranelift_codegen::ir::Block;
use rustc_hash::FxHashMap;

/// Accesses are filed by the lines of this many bytes that they touch.
const LINE: i64 = 16;

/// How many of a line's latest accesses are tried.
const MAX_PARTNERS: usize = 16;

#[derive(Clone, Copy)]
struct Record {
    access: Access,
    location: Location,
    block: Block,
    /// The one before it in its line.
    previous: Option<u32>,
}

/// The accesses that dominate the sweep's position, and some that have yet to be dropped.
#[derive(Default)]
struct History {
    records: Vec<Record>,
    latest: FxHashMap<(Base, i64), Option<u32>>,
}

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    merge_polls(cx, &structure);
    let mut history = History::default();
    let expected = cx.func().dfg.num_insts() / 8;
    history.records.reserve(expected);
    history.latest.reserve(expected);
    for block in cx.dominator_preorder() {
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            let Some(access) = cx
                .access(inst)
                .filter(|access| !access.is_constant() && cx.can_replace(access))
            else {
                continue;
            };
            let location = cx.location(&access);
            let later = Record {
                access,
                location,
                block,
                previous: None,
            };
            let partner = history.partner(&structure, &later);
            if !partner.is_some_and(|earlier| simplify(cx, &structure, &earlier, &later)) {
                history.push(later);
            }
        }
    }
}

/// A poll is replaced only where Cranelift would do the same.
fn merge_polls(cx: &mut Context, structure: &Structure) {
    for [poll, earlier] in std::mem::take(&mut cx.repeats) {
        let homes = [poll, earlier].map(|inst| cx.func().layout.inst_block(inst));
        if let [Some(home), Some(earlier_home)] = homes
            && cx.is_poll(poll)
            && structure.loop_of(earlier_home) == structure.loop_of(home)
            && (structure.dominators).dominates(earlier, poll, &cx.func().layout)
            && cx.attempt(Transform::ForwardLoad, None, Some(poll))
        {
            cx.replace_inst(poll, &[cx.func().dfg.first_result(earlier)]);
        }
    }
}

impl History {
    /// The latest dominating access that covers `later`.
    fn partner(&mut self, structure: &Structure, later: &Record) -> Option<Record> {
        let address = later.location.address?;
        let latest = self
            .latest
            .get_mut(&(address.base, address.offset.div_euclid(LINE)))?;
        // In this order of blocks, what does not dominate this one dominates none of the rest.
        while let Some(record) = latest.map(|index| &self.records[index as usize])
            && !structure.dominates(record.block, later.block)
        {
            *latest = record.previous;
        }
        let record = |index: Option<u32>| Some(self.records[index? as usize]);
        let records = std::iter::successors(record(*latest), |later| record(later.previous));
        records.take(MAX_PARTNERS).find(|earlier| {
            earlier.location.offset_of(&later.location).is_some()
                && structure.dominates(earlier.block, later.block)
        })
    }

    fn push(&mut self, record: Record) {
        let Some(address) = record.location.address else {
            return;
        };
        let last = address
            .offset
            .saturating_add(i64::from(record.location.size) - 1);
        for line in address.offset.div_euclid(LINE)..=last.div_euclid(LINE) {
            let previous = self
                .latest
                .insert((address.base, line), Some(self.records.len() as u32));
            self.records.push(Record {
                previous: previous.flatten(),
                ..record
            });
        }
    }
}

/// Returns whether `later` is gone.
fn simplify(cx: &mut Context, structure: &Structure, earlier: &Record, later: &Record) -> bool {
    let (access, inst) = (&later.access, Some(later.access.inst));
    let relation = cx.aliases().alias(&earlier.location, &later.location);
    let enters_loop = structure
        .loop_of(later.block)
        .is_some_and(|lp| !structure.contains(lp, earlier.block));
    if relation == Alias::No || enters_loop && !later.location.readonly {
        return false;
    }
    if !access.is_store {
        let forwards = edit::can_extract(earlier.access.ty, access.ty)
            && is_unchanged(cx, structure, earlier, later)
            && cx.attempt(Transform::ForwardLoad, None, inst);
        if let (true, Some(offset)) = (forwards, earlier.location.offset_of(&later.location)) {
            let value = cx.insert(access.inst, |at| {
                let whole = edit::narrow(at, &earlier.access);
                edit::widen(at, access, whole, offset)
            });
            cx.replace_inst(access.inst, &[value]);
        }
        return forwards;
    }

    let dfg = &cx.func().dfg;
    let repeats =
        relation == Alias::Must && dfg.resolve_aliases(earlier.access.value) == access.value;
    let is_writable = earlier.access.is_store || !access.may_trap();
    if !is_writable
        || !(repeats || access.may_trap())
        || !is_unchanged(cx, structure, earlier, later)
    {
        return false;
    }
    if repeats && cx.attempt(Transform::RemoveStore, None, inst) {
        cx.remove_inst(access.inst);
        return true;
    }
    if access.may_trap() && cx.attempt(Transform::RemoveCheck, None, inst) {
        cx.set_flags(access.inst, access.flags.with_notrap());
    }
    false
}

fn is_unchanged(cx: &mut Context, structure: &Structure, earlier: &Record, later: &Record) -> bool {
    let state = cx.state_before(later.access.inst);
    let known = cx.state_after(earlier.access.inst);
    state == known || {
        let clobber = cx.clobber(state, later.location);
        MemorySsa::dominates(cx.func(), structure, clobber, known)
    }
}
