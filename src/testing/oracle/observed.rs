//! Compares what can be seen from outside: events, the ending, and memory at each.

use super::memory::{Object, is_stack_address};
use super::trace::{Ending, Event, ObserverKind, Trace};
use super::{Difference, HEAP, UNMAPPED};
use crate::{Promises, Reach, Regions};
use std::fmt::Display;

pub fn compare(expected: &Trace, actual: &Trace, promises: &Promises) -> Result<(), Difference> {
    let describe = |event: Option<&Event>| event.map_or("none".to_owned(), Event::to_string);
    let mismatch = |index| Difference::Event {
        index,
        expected: describe(expected.events.get(index)),
        actual: describe(actual.events.get(index)),
    };
    for (index, (ours, theirs)) in expected.events.iter().zip(&actual.events).enumerate() {
        if ours.what != theirs.what {
            return Err(mismatch(index));
        }
        let sees = |object: &Object, address| sees(ours, object, address, expected, promises);
        compare_memory(&ours.memory, &theirs.memory, ours, sees)?;
    }
    if expected.ending != actual.ending {
        return Err(Difference::Ending {
            expected: expected.ending.clone(),
            actual: actual.ending.clone(),
        });
    }
    if expected.is_cut_short {
        return Ok(());
    }
    if expected.events.len() != actual.events.len() {
        return Err(mismatch(expected.events.len().min(actual.events.len())));
    }
    if promises.traps_are_fatal && matches!(expected.ending, Ending::Trap(..)) {
        return Ok(());
    }
    compare_memory(
        &expected.memory,
        &actual.memory,
        &expected.ending,
        |object, _| object.shared,
    )
}

fn compare_memory(
    expected: &[Object],
    actual: &[Object],
    observer: &dyn Display,
    sees: impl Fn(&Object, u64) -> bool,
) -> Result<(), Difference> {
    for object in expected {
        let twin = actual.binary_search_by_key(&object.base, |twin| twin.base);
        let twin = twin.map_or(&[][..], |index| &actual[index].bytes);
        if *object.bytes == *twin {
            continue;
        }
        for (offset, &byte) in object.bytes.iter().enumerate() {
            let address = object.base + offset as u64;
            if twin.get(offset) != Some(&byte) && sees(object, address) {
                return Err(Difference::Memory {
                    observer: format!("`{observer}`"),
                    address,
                    expected: byte,
                    actual: twin.get(offset).copied(),
                });
            }
        }
    }
    Ok(())
}

/// Whether `event` is certainly entitled to read the byte of `object` at `address`.
///
/// Where that depends on how a pointer was derived, the answer is no. A callee with a body still
/// shows up a stale byte, through what it does with it.
fn sees(event: &Event, object: &Object, address: u64, trace: &Trace, promises: &Promises) -> bool {
    let has_exclusive_bytes = promises.params.iter().any(|param| param.no_alias);
    let reachable = object.shared && (is_stack_address(address) || !has_exclusive_bytes);
    if let ObserverKind::Barrier(_) = event.what.kind {
        return reachable && promises.unshared == Regions::None;
    }
    let (args, roots) = event.pointers.split_at(event.what.args.len());
    let mut roots = roots.iter().zip(&event.what.stack_map);
    if roots.any(|(&root, entry)| address.wrapping_sub(root) < entry.ty.bytes().into()) {
        return true;
    }
    if object.shared && event.effects.may_trap && !promises.traps_are_fatal {
        return true;
    }
    let is_passed = match is_stack_address(address) {
        true => args.iter().any(|&arg| object.contains(arg)),
        false => reachable && args.iter().any(|arg| (HEAP..UNMAPPED).contains(arg)),
    };
    match &event.effects.reads {
        Reach::Nothing => false,
        Reach::Arguments => is_passed,
        Reach::Anything => is_passed || reachable,
        Reach::Regions(ids) => {
            let in_reach = |region: Option<u32>| region.is_some_and(|id| ids.contains(&id));
            let mut accesses = trace
                .accesses
                .iter()
                .filter(|access| in_reach(access.region));
            reachable && accesses.any(|access| access.addresses().any(|byte| byte == address))
        }
    }
}
