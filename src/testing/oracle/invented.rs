//! Compares the accesses themselves, which a second thread or a device could notice.

use super::Difference;
use super::memory::is_stack_address;
use super::trace::{Access, AccessKind, Ending, Trace};
use super::vouched::Span;
use crate::Promises;
use rustc_hash::FxHashSet;

/// Two accessed bytes closer than this have no unmapped page between them.
const PAGE_SIZE: u64 = 4096;

pub fn compare(
    expected: &Trace,
    actual: &Trace,
    readable: &[Span],
    promises: &Promises,
) -> Result<(), Difference> {
    match expected.ending {
        // Either side may be ahead of the other.
        _ if expected.is_cut_short => return Ok(()),
        // The trap may have overtaken accesses, or they the trap.
        Ending::Trap(..) if promises.traps_are_fatal => return Ok(()),
        _ => {}
    }
    // An invariant trap may overtake the poll of the first iteration, which nothing can notice.
    let overtaken = u32::from(matches!(expected.ending, Ending::Trap(..)));
    if !(actual.signal_loads..=actual.signal_loads + overtaken).contains(&expected.signal_loads) {
        return Err(Difference::Polls {
            expected: expected.signal_loads,
            actual: actual.signal_loads,
        });
    }
    compare_volatile(expected, actual, promises)?;
    check_stores(expected, actual, promises)?;
    check_loads(expected, actual, readable)
}

fn compare_volatile(
    expected: &Trace,
    actual: &Trace,
    promises: &Promises,
) -> Result<(), Difference> {
    let volatile = |trace: &Trace| -> Vec<_> {
        let is_volatile = |access: &&Access| {
            access.is_volatile
                || promises.volatile.contains(access.region) && !is_stack_address(access.address)
        };
        let is_store = |access: &Access| matches!(access.kind, AccessKind::Store { .. });
        let accesses = trace.accesses.iter().filter(is_volatile);
        accesses
            .map(|access| (access.address, access.len, access.bits, is_store(access)))
            .collect()
    };
    let (expected, actual) = (volatile(expected), volatile(actual));
    let index = expected
        .iter()
        .zip(&actual)
        .take_while(|(a, b)| a == b)
        .count();
    match expected == actual {
        true => Ok(()),
        false => Err(Difference::Volatile { index }),
    }
}

/// Shared memory receives only bytes that the reference stored there at the same call depth.
fn check_stores(expected: &Trace, actual: &Trace, promises: &Promises) -> Result<(), Difference> {
    let depth = |trace: &Trace, access: &Access| match trace.is_seamless {
        true => 0,
        false => trace.activations[access.activation as usize].depth,
    };
    let shows_frame = |store: &Access| {
        actual.is_seamless
            && (is_stack_address(store.address) || is_stack_address(store.bits as u64))
    };
    let stores = || {
        let accesses = expected.accesses.iter();
        accesses.filter(|access| matches!(access.kind, AccessKind::Store { .. }))
    };
    let mut in_order = stores();
    let mut stored: Option<FxHashSet<_>> = None;
    for store in &actual.accesses {
        if store.kind != (AccessKind::Store { shared: true })
            || promises.unshared.contains(store.region)
            || shows_frame(store)
        {
            continue;
        }
        // Usually the subject's stores are a subsequence of the reference's, and no set is needed.
        let key =
            |trace, store: &Access| (store.address, store.len, store.bits, depth(trace, store));
        if in_order.any(|original| key(expected, original) == key(actual, store)) {
            continue;
        }
        let stored = stored.get_or_insert_with(|| {
            let bytes =
                |store: &Access| store.bytes().zip(std::iter::repeat(depth(expected, store)));
            stores().flat_map(bytes).collect()
        });
        let depth = depth(actual, store);
        if let Some((address, byte)) = store.bytes().find(|&byte| !stored.contains(&(byte, depth)))
        {
            return Err(Difference::InventedStore { address, byte });
        }
    }
    Ok(())
}

/// Between two calls or barriers, the subject loads only what is `readable` or what the reference
/// touches there, or what lies between such bytes.
fn check_loads(expected: &Trace, actual: &Trace, readable: &[Span]) -> Result<(), Difference> {
    let mut spans = (u32::MAX, Vec::new());
    for load in &actual.accesses {
        if !matches!(
            load.kind,
            AccessKind::Load {
                can_move: false,
                ..
            }
        ) || is_stack_address(load.address)
            || actual.activations[load.activation as usize].quiet
        {
            continue;
        }
        if spans.0 != load.epoch {
            spans = (load.epoch, addressable(expected, load.epoch, readable));
        }
        let (address, end) = (load.address, load.address + u64::from(load.len));
        if !spans
            .1
            .iter()
            .any(|span| span.0 <= address && end <= span.1)
        {
            return Err(Difference::InventedLoad { address });
        }
    }
    Ok(())
}

/// What the accesses of one epoch and `readable` cover, with each gap of under a page closed.
fn addressable(trace: &Trace, epoch: u32, readable: &[Span]) -> Vec<Span> {
    let first = trace
        .accesses
        .partition_point(|access| access.epoch < epoch);
    let accesses = trace.accesses[first..]
        .iter()
        .take_while(|access| access.epoch == epoch);
    let touched = accesses.filter(|access| !is_stack_address(access.address));
    let touched = touched.map(|access| {
        let end = access.address.saturating_add(access.len.into());
        let end = end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(end);
        (access.address / PAGE_SIZE * PAGE_SIZE, end)
    });
    let mut spans: Vec<Span> = Vec::new();
    for (mut start, mut end) in touched.chain(readable.iter().copied()) {
        spans.retain(|&(low, high)| {
            let apart = low.max(start).saturating_sub(high.min(end)) >= PAGE_SIZE;
            if !apart {
                (start, end) = (start.min(low), end.max(high));
            }
            apart
        });
        spans.push((start, end));
    }
    spans
}
