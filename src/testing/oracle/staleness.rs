//! Judges a run that does not end by what a second thread would see of it, and could do to it.
//!
//! The optimiser may keep shared memory in registers for a limited number of iterations. So:
//!
//! - **Loads.** A second thread writes each word that the reference keeps reading, in turn. If that
//!   ends the reference, then the subject must read the word often enough, and must end too.
//! - **Stores.** A byte that the reference changes for good must soon be stored by the subject, and
//!   one that it keeps changing must be stored often enough.
//!
//! An iteration is a backward branch. The subject's may each stand for several of the reference's,
//! which errs in its favour.

use super::machine::ForeignStore;
use super::trace::{Access, AccessKind, Ending, Trace};
use super::{Difference, HEAP, Image, Input, PAGE, PATIENCE, READ_ONLY};
use std::collections::{BTreeMap, BTreeSet};

/// How many words the second thread tries.
const MAX_WORDS: usize = 6;

/// A byte that takes this many values is not one that unrolling could show to be restored.
const RESTLESS: usize = 33;

/// Judges `subject` under a staleness `limit`, given that `reference` left `expected` on `input`.
pub fn compare(
    reference: &Image,
    expected: &Trace,
    subject: &Image,
    input: &Input,
    limit: u32,
) -> Result<(), Difference> {
    let is_exclusive = reference.promises().params.iter().any(|it| it.no_alias);
    let is_long_enough = expected.is_cut_short && expected.iterations > 2 * limit;
    if !is_long_enough || is_exclusive || input.signal.is_some() {
        return Ok(());
    }
    let actual = subject.run(input, expected.steps);
    let judge = Judge {
        reference,
        subject,
        actual: &actual,
        input,
        limit,
    };
    if !actual.is_cut_short || judge.against(expected).is_ok() {
        return Ok(());
    }
    // The subject may only have got further, to where the reference does something else.
    let longer = reference.run(input, expected.steps * PATIENCE);
    match longer.is_cut_short && reference.undefined_behaviour(expected, input).is_none() {
        true => judge.against(&longer),
        false => Ok(()),
    }
}

struct Judge<'a> {
    reference: &'a Image<'a>,
    subject: &'a Image<'a>,
    actual: &'a Trace,
    input: &'a Input,
    limit: u32,
}

fn is_store(access: &Access) -> bool {
    matches!(access.kind, AccessKind::Store { .. })
}

/// The iterations in which `trace` loads, or stores, the byte at `address`.
fn visits(trace: &Trace, address: u64, stores: bool) -> impl Iterator<Item = u32> {
    let accesses = trace.accesses.iter().filter(move |access| {
        is_store(access) == stores && address.wrapping_sub(access.address) < access.len.into()
    });
    accesses.map(|access| access.iteration)
}

/// The most iterations from `start` to `end` that pass without one of `visits`.
fn longest_gap(start: u32, visits: impl Iterator<Item = u32>, end: u32) -> u32 {
    let (mut last, mut longest) = (start, 0);
    for visit in visits.chain([end]).filter(|&visit| visit >= start) {
        (last, longest) = (visit, longest.max(visit - last));
    }
    longest
}

impl Judge<'_> {
    /// The subject's iterations for `iterations` of the reference's and one stale spell. A strip
    /// has a backward branch of its own, and a loop may be split into several.
    fn allowance(&self, iterations: u32) -> u32 {
        2 * (iterations + self.limit) + 8
    }

    fn is_shared(&self, access: &Access) -> bool {
        (HEAP..READ_ONLY).contains(&access.address)
            && !self.reference.promises().unshared.contains(access.region)
    }

    fn against(&self, expected: &Trace) -> Result<(), Difference> {
        let mut stores = BTreeMap::<u64, Vec<(u32, u8)>>::new();
        for store in expected.accesses.iter().filter(|it| is_store(it)) {
            for (address, byte) in store.bytes() {
                let history = stores.entry(address).or_default();
                history.extend(self.is_shared(store).then_some((store.iteration, byte)));
            }
        }
        let initial = self.input.heap();
        for (&address, history) in stores.range(HEAP..HEAP + PAGE as u64) {
            let initial = initial[(address - HEAP) as usize];
            self.check_stores(expected, address, history, initial)?;
        }

        let is_repeated = |load: &&Access| {
            matches!(
                load.kind,
                AccessKind::Load {
                    readonly: false,
                    ..
                }
            ) && self.is_shared(load)
                && load.len <= 8
                && !expected.activations[load.activation as usize].is_declared_quiet
                && !load.addresses().any(|byte| stores.contains_key(&byte))
        };
        let recent = expected.accesses.iter().rev();
        let recent = recent.take_while(|access| access.iteration >= expected.iterations / 2);
        let mut tried = BTreeSet::new();
        let words = recent
            .filter(is_repeated)
            .filter(|it| tried.insert(it.address));
        (words.take(MAX_WORDS)).try_for_each(|load| self.check_loads(expected, load))
    }

    fn check_stores(
        &self,
        expected: &Trace,
        address: u64,
        history: &[(u32, u8)],
        initial: u8,
    ) -> Result<(), Difference> {
        let stores = || visits(self.actual, address, true);
        let unwritten = |iterations| Difference::Unwritten {
            address,
            iterations,
        };
        let ends = history.iter().skip(1).map(|store| store.0);
        let mut spells = history.iter().zip(ends.chain([expected.iterations]));
        let lasting = spells.find(|&(&(at, byte), end)| byte != initial && end - at > self.limit);
        if let Some((&(at, _), _)) = lasting {
            let first = stores().next().unwrap_or(self.actual.iterations);
            if first > self.allowance(at) {
                return Err(unwritten(first));
            }
        }

        // Each value that the byte has not held of late must reach memory.
        let (mut held, mut renewals) = (BTreeSet::new(), Vec::new());
        for &(at, byte) in history {
            if held.insert(byte) && held.len() == RESTLESS {
                held.clear();
                renewals.push(at);
            }
        }
        if let [first, _, ..] = renewals[..] {
            let wait = longest_gap(first, renewals.into_iter(), expected.iterations);
            let gap = longest_gap(self.allowance(first), stores(), self.actual.iterations);
            if gap > self.allowance(wait) {
                return Err(unwritten(gap));
            }
        }
        Ok(())
    }

    fn check_loads(&self, expected: &Trace, load: &Access) -> Result<(), Difference> {
        let write = |bits, after| ForeignStore {
            address: load.address,
            len: load.len.into(),
            bits,
            after,
        };
        let steps = self.actual.steps;
        // How many iterations the reference takes to end, if it does so whenever the write comes.
        let response = |bits| {
            let mut slowest = 0;
            for after in [steps / 3, steps / 2, steps / 2 + 101] {
                let trace = (self.reference).run_beside(self.input, 2 * steps, write(bits, after));
                let written_in = trace.foreign_store_iteration?;
                if !matches!(trace.ending, Ending::Return(_) | Ending::Trap(..)) {
                    return None;
                }
                slowest = slowest.max(trace.iterations - written_in);
            }
            Some((bits, slowest))
        };
        let values = [load.bits ^ 1, 0, !load.bits].into_iter();
        let Some((bits, response)) = values.filter(|&bits| bits != load.bits).find_map(response)
        else {
            return Ok(());
        };

        let stale = |iterations| Difference::Stale {
            address: load.address,
            iterations,
        };
        // The subject may load only some of the bytes.
        let loads = |trace: &Trace| -> BTreeSet<u32> {
            (load.addresses().flat_map(|byte| visits(trace, byte, false))).collect()
        };
        let wanted = loads(expected);
        let first = *wanted.first().expect("`load` is one of them");
        let wait = longest_gap(first, wanted.into_iter(), expected.iterations);
        let (start, made) = (self.allowance(first), loads(self.actual).into_iter());
        let gap = longest_gap(start, made, self.actual.iterations);
        if gap > self.allowance(wait.max(response)) {
            return Err(stale(gap));
        }
        let trace = (self.subject).run_beside(self.input, steps * PATIENCE, write(bits, steps));
        match trace.ending {
            Ending::OutOfFuel => Err(stale(trace.iterations)),
            _ => Ok(()),
        }
    }
}
