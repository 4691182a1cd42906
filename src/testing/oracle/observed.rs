//! Compares what can be seen from outside: events, the ending, and memory at each.

use super::memory::{Object, UNINITIALISED, frame_address, is_stack_address};
use super::trace::{Ending, Event, ObserverKind, Trace};
use super::{Difference, HEAP, UNMAPPED};
use crate::{Promises, Reach, Regions};
use std::borrow::Cow;
use std::fmt::Display;
use std::rc::Rc;

pub fn compare(expected: &Trace, actual: &Trace, promises: &Promises) -> Result<(), Difference> {
    let describe = |event: Option<&Event>| event.map_or("none".to_owned(), Event::to_string);
    let mismatch = |index| Difference::Event {
        index,
        expected: describe(expected.events.get(index)),
        actual: describe(actual.events.get(index)),
    };
    for (index, (ours, theirs)) in expected.events.iter().zip(&actual.events).enumerate() {
        let has_moved = ours.what != theirs.what;
        if has_moved && !lends_other_slots(ours, theirs) {
            return Err(mismatch(index));
        }
        let sees = |object: &Object, address| sees(ours, object, address, expected, promises);
        match expected.is_seamless || has_moved {
            true => compare_across_frames(ours, theirs, sees)?,
            false => compare_memory(&ours.memory, &theirs.memory, ours, sees)?,
        }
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
    // Only another thread can look at a function that never ends.
    if promises.unshared != Regions::None && expected.ending == Ending::OutOfFuel {
        return Ok(());
    }
    let [ours, theirs] = [expected, actual].map(|trace| match trace.is_seamless {
        true => Cow::Owned(outside_frames(&trace.memory).collect()),
        false => Cow::Borrowed(&trace.memory),
    });
    compare_memory(&ours, &theirs, &expected.ending, |object, _| object.shared)
}

/// Whether the events differ only in where a slot lies that the callee borrows and cannot keep.
fn lends_other_slots(ours: &Event, theirs: &Event) -> bool {
    let is_lent = |arg: u128| {
        let mut slots = ours.memory.iter().filter(|object| !object.shared);
        slots.any(|slot| slot.contains(arg as u64))
    };
    let mut what = theirs.what.clone();
    for (twin, &arg) in what.args.iter_mut().zip(&ours.what.args) {
        if is_lent(arg) && is_stack_address(*twin as u64) {
            *twin = arg;
        }
    }
    what == ours.what
}

/// Compares the heap and the symbols, and those slots that the events are handed.
fn compare_across_frames(
    ours: &Event,
    theirs: &Event,
    sees: impl Fn(&Object, u64) -> bool,
) -> Result<(), Difference> {
    let [expected, actual] =
        [ours, theirs].map(|it| outside_frames(&it.memory).collect::<Vec<_>>());
    compare_memory(&expected, &actual, ours, &sees)?;
    for (&pointer, &twin) in ours.pointers.iter().zip(&theirs.pointers) {
        let slot = |event: &Event, pointer: u64| {
            let mut slots = event.memory.iter().filter(|it| is_stack_address(it.base));
            slots.find(|slot| slot.contains(pointer)).map(disguised)
        };
        let Some(expected) = slot(ours, pointer) else {
            continue;
        };
        let base = expected.base;
        // It may have become a part of a larger slot.
        let actual = slot(theirs, twin).and_then(|slot| {
            let start = (twin - slot.base).checked_sub(pointer - base)?;
            let bytes = slot.bytes[start as usize..].into();
            Some(Object {
                base,
                bytes,
                ..slot
            })
        });
        // A slot that inlined callees share starts with what the last one left.
        let is_written = |object: &Object, address: u64| {
            object.bytes[(address - base) as usize] != UNINITIALISED && sees(object, address)
        };
        compare_memory(&[expected], actual.as_slice(), ours, is_written)?;
    }
    Ok(())
}

fn outside_frames(memory: &[Object]) -> impl Iterator<Item = Object> {
    (memory.iter().filter(|it| !is_stack_address(it.base))).map(disguised)
}

/// `object`, with one and the same address in place of each that leads to a slot.
fn disguised(object: &Object) -> Object {
    let is_address = |word: &[u8; 8]| is_stack_address(u64::from_le_bytes(*word));
    let mut object = object.clone();
    let mut from = 0;
    while let Some(skipped) = object.bytes[from..].array_windows().position(is_address) {
        from += skipped + 8;
        let word = &mut Rc::make_mut(&mut object.bytes)[from - 8..from];
        word.copy_from_slice(&frame_address(0).to_le_bytes());
    }
    object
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
    let is_read = |&(position, _): &(usize, _)| event.effects.read_arguments().contains(position);
    let mut args = args.iter().enumerate().filter(is_read).map(|(_, arg)| arg);
    let is_passed = match is_stack_address(address) {
        true => args.any(|&arg| object.contains(arg)),
        false => reachable && args.any(|arg| (HEAP..UNMAPPED).contains(arg)),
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
