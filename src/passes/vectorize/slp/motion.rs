//! Whether the accesses of one block can be made at once.
//!
//! None may pass an access that it depends on. Nor may the move show in a trap: accesses that can
//! fault are merged only if their faults look alike, and pass only faults that look the same, with
//! no store between that a trap would see.

use crate::alias::Location;
use crate::context::Context;
use crate::ir::{Access, Effect};
use crate::passes::vectorize::{fault_alike, may_fault};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Function, Inst};

/// The most instructions that an access is moved past.
const MAX_DISTANCE: usize = 192;

pub(super) fn first(func: &Function, accesses: &[Access]) -> Access {
    let first = accesses
        .iter()
        .min_by(|a, b| func.layout.pp_cmp(a.inst, b.inst));
    *first.expect("there are accesses")
}

pub(super) fn last(func: &Function, accesses: &[Access]) -> Access {
    let last = accesses
        .iter()
        .max_by(|a, b| func.layout.pp_cmp(a.inst, b.inst));
    *last.expect("there are accesses")
}

/// Whether `members`, all loads or all stores, can be made where the first load or last store is.
pub(super) fn can_merge(cx: &mut Context, members: &[Access]) -> bool {
    let (func, is_store) = (cx.func(), members[0].is_store);
    let (first, last) = (first(func, members), last(func, members));
    let insts = core::iter::successors(Some(first.inst), |&inst| func.layout.next_inst(inst));
    let mut between: Vec<_> = insts
        .take_while(|&inst| inst != last.inst)
        .take(MAX_DISTANCE)
        .collect();
    if between.len() == MAX_DISTANCE {
        return false;
    }
    between.push(last.inst);
    let faults = members
        .iter()
        .filter(|member| may_fault(cx, member))
        .count();
    let are_alike =
        faults == members.len() && members.iter().all(|it| fault_alike(cx.func(), it, &first));
    if faults > 0 && !(are_alike && (!is_store || cx.promises().traps_are_fatal)) {
        return false;
    }
    // Going against the motion, the members met so far are those that pass each instruction.
    if !is_store {
        between.reverse();
    }
    let mut passing = Vec::new();
    between
        .into_iter()
        .all(|inst| match members.iter().find(|it| it.inst == inst) {
            Some(member) => {
                passing.push(cx.location(member));
                true
            }
            None => can_pass(cx, &first, faults > 0, &passing, inst),
        })
}

/// Whether accesses like `model` to `locations` can pass `inst`.
fn can_pass(
    cx: &mut Context,
    model: &Access,
    faults: bool,
    locations: &[Location],
    inst: Inst,
) -> bool {
    let other = match cx.effect(inst) {
        Effect::Pure => return true,
        Effect::Load(other) | Effect::Store(other) if !cx.is_poll(inst) => other,
        // A check may be what makes a later load safe.
        Effect::Check => {
            return model.is_store
                && !faults
                && !locations.iter().any(|it| cx.is_seen_by_traps(it));
        }
        _ => return false,
    };
    let depends = |it: &Location| cx.may_write(inst, it) || model.is_store && cx.may_read(inst, it);
    if locations.iter().any(depends) {
        return false;
    }
    let (other_faults, touched) = (may_fault(cx, &other), cx.location(&other));
    let shows_other = faults && other.is_store && cx.is_seen_by_traps(&touched);
    let shows_own =
        other_faults && model.is_store && locations.iter().any(|it| cx.is_seen_by_traps(it));
    // An access without a trap code is known to be safe only if those before it have not faulted.
    let is_exposed = match model.is_store {
        true => faults && !other.may_trap(),
        false => other_faults && !model.may_trap(),
    };
    let changes_trap = faults && other_faults && !fault_alike(cx.func(), model, &other);
    !(shows_other || shows_own || is_exposed || changes_trap)
}
