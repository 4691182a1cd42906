//! A differential oracle that is exact about traps.
//!
//! An [`Image`] interprets a function on an [`Input`] and records a [`Trace`]. [`compare`] runs a
//! reference and a subject, and demands
//!
//! - the same ending: results, or trap code and source location, or neither stopping;
//! - the same observable calls and barriers in the same order;
//! - the same bytes in the memory that the ending and each of those events may see;
//! - no store that the reference did not make, and no load where the reference had not shown the
//!   memory to be addressable;
//! - the same accesses to volatile regions, and as many loads of the [`Signal`].
//!
//! Where neither stops, [`compare_staleness`] adds a second thread.
//!
//! A run whose reference has undefined behaviour proves nothing, and gets [`Verdict::Unknown`].

mod access;
mod bytes;
mod calls;
mod difference;
mod image;
mod input;
mod invented;
mod machine;
mod memory;
mod observed;
mod registers;
mod staleness;
mod trace;
mod undefined;
mod vouched;

#[cfg(test)]
mod tests;

pub use difference::Difference;
pub use image::{Effects, Image};
pub use input::{HEAP, Input, PAGE, READ_ONLY, Signal, UNMAPPED};
pub use memory::is_stack_address;
pub use staleness::compare as compare_staleness;
pub use trace::{Ending, Event, Fault, Trace};

/// What one input shows.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// The subject behaves as the reference does.
    Same,
    /// It does not.
    Different(Difference),
    /// The reference is undefined or cannot be interpreted, for this reason.
    Unknown(String),
}

/// How many times as many steps the subject gets at first.
const SLOWDOWN: u64 = 4;

/// How many times as many either side gets before it counts as endless where the other ends. One
/// access can become a few instructions for each of its 16 bytes.
const PATIENCE: u64 = 64;

/// Judges `subject` on `input`, against the trace that `reference` left on it.
pub fn compare(reference: &Image, expected: &Trace, subject: &Image, input: &Input) -> Verdict {
    if let Ending::Undefined(why) | Ending::Unsupported(why) = &expected.ending {
        return Verdict::Unknown(why.clone());
    }
    let fuel = match expected.is_cut_short {
        true => expected.steps,
        false => (expected.steps + 1000) * SLOWDOWN,
    };
    let mut actual = subject.run(input, fuel);
    if actual.is_cut_short && !expected.is_cut_short {
        actual = subject.run(input, fuel * PATIENCE);
    }
    if expected.is_cut_short && actual.ending != Ending::OutOfFuel {
        // The subject may only be quicker.
        let longer = reference.run(input, fuel * PATIENCE);
        return judge(reference, &longer, &actual, input);
    }
    judge(reference, expected, &actual, input)
}

fn judge(reference: &Image, expected: &Trace, actual: &Trace, input: &Input) -> Verdict {
    let promises = reference.promises();
    let compare = |readable: &[_]| {
        observed::compare(expected, actual, promises)?;
        invented::compare(expected, actual, readable, promises)
    };
    // Most runs agree, so the costly searches for an excuse wait until one does not.
    let mut readable = vouched::by_promises(input, promises);
    if compare(&readable).is_ok() {
        return Verdict::Same;
    }
    let movable = vouched::by_movable_loads(&reference.functions, input);
    readable.extend(movable.iter().flatten());
    let Err(difference) = compare(&readable) else {
        return Verdict::Same;
    };
    let may_be_speculation = matches!(difference, Difference::InventedLoad { .. })
        || matches!(actual.last_fault(), Some(Fault::Load))
            && matches!(actual.ending, Ending::Undefined(_));
    match reference.undefined_behaviour(expected, input) {
        Some(why) => Verdict::Unknown(why),
        None if may_be_speculation && movable.contains(&None) => {
            Verdict::Unknown("a `can_move` load may have a bad address".to_owned())
        }
        None => Verdict::Different(difference),
    }
}
