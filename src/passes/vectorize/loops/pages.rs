//! Keeps faults exact, by running vectors in strips within which no window leaves its page.
//!
//! Within a page, either every access of one kind faults or none does. That is used in two ways:
//!
//! - **In order.** Only the first read and the first write of each window can fault. If vectors make
//!   those in the scalar order, ahead of every store, and no exit precedes a read, then a vector
//!   faults exactly where its first iteration would, with the same bytes in memory. Only the
//!   iterations of a vector that would straddle two pages are scalar.
//! - **After a touch.** Otherwise a scalar iteration goes first, and the strip stays in the pages
//!   that it has touched, where nothing faults.
//!
//! No strips are needed where nothing can fault, or where no fault can be told from another.

use super::groups::{Cell, Group, Groups};
use super::iteration::Iteration;
use crate::context::Context;
use crate::passes::vectorize::{fault_alike, may_fault};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use cranelift_codegen::ir::Function;
use smallvec::SmallVec;

pub(super) const PAGE: i64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strips {
    None,
    InOrder,
    AfterTouch,
}

impl Strips {
    /// The cheapest way to keep the faults of the scheduled `groups` exact.
    pub fn choose(
        cx: &mut Context,
        iteration: &Iteration,
        groups: &Groups,
    ) -> Result<Self, Refusal> {
        let faults: Vec<_> = iteration
            .streams
            .iter()
            .map(|it| may_fault(cx, &it.access))
            .collect();
        // The last value of such a store is stored after a strip, and must be some iteration's.
        let defers = groups.groups.iter().any(|group| groups.is_deferred(group));
        if !defers
            && !reads_ahead(iteration, groups)
            && are_faults_alike(cx, iteration, groups, &faults)
        {
            return Ok(Self::None);
        }
        if !defers && is_in_order(cx.func(), iteration, groups, &faults) {
            return Ok(Self::InOrder);
        }
        let is_touched = |group: &Group| {
            let touches = |other: &Group| {
                other.window == group.window
                    && other.mask.is_none()
                    && other.is_store >= group.is_store
            };
            // Vectors make a guarded access only where the scalar loop is about to.
            let is_safe =
                group.streams().all(|it| !faults[it]) && iteration.first_departure.is_none();
            is_safe || groups.groups.iter().any(touches) || is_harmless(groups, group)
        };
        match groups.groups.iter().find(|group| !is_touched(group)) {
            Some(group) => {
                Err(Reason::Conditional.because_of(iteration.streams[group.first].access.inst))
            }
            None => Ok(Self::AfterTouch),
        }
    }
}

/// Whether `group` reads what can always be read.
fn is_harmless(groups: &Groups, group: &Group) -> bool {
    !group.is_store && groups.windows[group.window].is_dereferenceable
}

/// Whether vectors load bytes that only their page shows to be readable.
fn reads_ahead(iteration: &Iteration, groups: &Groups) -> bool {
    let mut loads = (groups.groups.iter()).filter(|it| !it.is_store && !is_harmless(groups, it));
    loads.any(|group| iteration.first_departure.is_some() || group.is_speculated())
}

/// Whether it makes no difference which of the accesses that may fault does so first.
fn are_faults_alike(cx: &Context, iteration: &Iteration, groups: &Groups, faults: &[bool]) -> bool {
    let mut faulting = (iteration.streams.iter().zip(faults))
        .filter(|it| *it.1)
        .map(|it| it.0.access);
    let Some(model) = faulting.next() else {
        return true;
    };
    // What cannot fault in its own iteration might, after an earlier one has.
    let is_bounded = |group: &Group| {
        groups.windows[group.window].is_dereferenceable || group.streams().all(|it| faults[it])
    };
    let only_reads_one = groups.windows.len() == 1 && groups.groups.iter().all(|it| !it.is_store);
    (cx.promises().traps_are_fatal || only_reads_one)
        && groups.groups.iter().all(is_bounded)
        && faulting.all(|it| fault_alike(cx.func(), &it, &model))
}

fn is_in_order(func: &Function, iteration: &Iteration, groups: &Groups, faults: &[bool]) -> bool {
    let streams = &iteration.streams;
    let mut scalar: Vec<_> = (groups.groups.iter())
        .flat_map(|group| group.streams().map(move |it| (it, group)))
        .collect();
    scalar.sort_by_key(|it| it.0);
    let vector: Vec<_> = groups
        .groups
        .iter()
        .map(|group| (group.first, group))
        .collect();
    // The same access in two arms: whichever runs, its fault looks the same.
    let are_twins = |a: usize, b: usize| {
        let in_cell = |cell: &Cell| cell.streams.contains(&a) && cell.streams.contains(&b);
        let is_next = b == a + 1 && iteration.first_departure.is_none();
        is_next
            && fault_alike(func, &streams[a].access, &streams[b].access)
            && groups.groups.iter().flat_map(|it| &it.cells).any(in_cell)
    };
    // The streams that may be the first to read or to write a page, unless one follows a store.
    let touches = |order: &[(usize, &Group)]| {
        let mut touches = SmallVec::<[usize; 8]>::new();
        for (index, &(stream, group)) in order.iter().enumerate() {
            let covers = |&(other, earlier): &(usize, &Group)| {
                let precedes = iteration.dominates(streams[other].block, streams[stream].block);
                earlier.window == group.window
                    && earlier.is_store >= group.is_store
                    && (precedes && (earlier.mask.is_none() || !group.is_speculated())
                        || are_twins(other, stream))
            };
            if is_harmless(groups, group) || order[..index].iter().any(covers) {
                continue;
            }
            let follows_store = order[..index].iter().any(|it| it.1.is_store);
            let follows_exit = iteration
                .first_departure
                .is_some_and(|it| it < streams[stream].order);
            if faults[stream] && follows_store
                || !group.is_store && (follows_exit || group.is_speculated())
            {
                return None;
            }
            touches.push(stream);
        }
        Some(touches)
    };
    let firsts = touches(&scalar);
    firsts.is_some() && firsts == touches(&vector)
}
