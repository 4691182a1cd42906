//! The walk in the other direction: from a def to what may see the bytes that it wrote.
//!
//! The walk follows the def's state down the access lists, through the defs and phis that it flows
//! into, and keeps track of which bytes have yet to be overwritten. Reading them observes them. So
//! does whatever may trap, unwind or wait for another thread, unless they are in a slot that has
//! not escaped by then.
//!
//! Another thread may be waiting for shared bytes, so a cycle observes those too. Round a cycle
//! only an address in a slot keeps its meaning.

use super::Query;
use crate::alias::{AliasAnalysis, Location};
use crate::cfg::Cycles;
use crate::ir::{self, Effect, MemoryCall};
use crate::promises::Promises;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};

/// How many effects and edges each walk may pass. What it leaves is saved for longer walks.
const STEPS_PER_WALK: usize = 32;

/// How many steps are in hand at the start.
const INITIAL_STEPS: usize = 1024;

/// What is known on one path.
#[derive(Clone, Copy, Default, PartialEq)]
struct Path {
    /// The bytes that still hold what the def wrote. A bit may stand for several.
    bytes: u64,
    /// Whether another thread may be able to see them.
    is_shared: bool,
    /// Whether their address may have come to mean other bytes.
    is_stale: bool,
}

/// What one walk is about.
pub(crate) struct Written<'a> {
    pub def: Inst,
    pub location: Location,
    /// No block of a higher rank in reverse postorder can observe the bytes.
    pub horizon: u32,
    pub cycles: &'a Cycles,
    pub promises: &'a Promises,
    pub is_poll: &'a dyn Fn(Inst) -> bool,
}

/// The budget and the scratch space of the walks over one function.
pub(crate) struct Observers {
    steps_left: usize,
    /// The last def whose walk entered each block, and all that it brought there.
    visited: SecondaryMap<Block, (Option<Inst>, Path)>,
    work: Vec<(Block, Option<Inst>, Path)>,
}

impl Default for Observers {
    fn default() -> Self {
        Self {
            steps_left: INITIAL_STEPS,
            visited: SecondaryMap::new(),
            work: Vec::new(),
        }
    }
}

impl Observers {
    /// Whether anything may see what was `written`. Past the budget the answer is yes.
    pub(crate) fn exist(&mut self, query: &mut Query, written: &Written) -> bool {
        self.steps_left += STEPS_PER_WALK;
        self.work.clear();
        self.walk(query, written).is_none()
    }

    fn walk(&mut self, query: &mut Query, written: &Written) -> Option<()> {
        let (func, Written { def, location, .. }) = (query.func, written);
        let is_unshared = written.promises.unshared.contains(location.region);
        let is_fixed = (location.address).is_some_and(|it| query.aliases.slot_offset(it).is_some());
        let first = Path {
            bytes: u64::MAX >> (u64::BITS - units(location)),
            is_shared: !is_unshared && !query.aliases.is_private_at(location.object, *def),
            is_stale: false,
        };
        self.work
            .push((ir::block_of(func, *def), query.ssa.next_effect(*def), first));
        'paths: while let Some((block, mut next, mut path)) = self.work.pop() {
            while let Some(inst) = next {
                self.steps_left = self.steps_left.checked_sub(1)?;
                next = query.ssa.next_effect(inst);
                path.is_shared |=
                    !is_unshared && !query.aliases.is_private_at(location.object, inst);
                path.bytes = pass(func, query.aliases, inst, written, path)?;
                if path.bytes == 0 {
                    continue 'paths;
                }
            }
            for &succ in query.graph.succs(block) {
                self.steps_left = self.steps_left.checked_sub(1)?;
                let is_header = written.cycles.is_header(succ);
                if !written.cycles.may_reach(succ, written.horizon) {
                    continue;
                } else if is_header && path.is_shared {
                    return None;
                }
                let seen = match self.visited[succ] {
                    (Some(walk), seen) if walk == *def => seen,
                    _ => Path::default(),
                };
                let joined = Path {
                    bytes: seen.bytes | path.bytes,
                    is_shared: seen.is_shared | path.is_shared,
                    is_stale: seen.is_stale | path.is_stale | (is_header && !is_fixed),
                };
                if joined != seen {
                    self.visited[succ] = (Some(*def), joined);
                    self.work.push((succ, query.ssa.first_effect(succ), joined));
                }
            }
        }
        Some(())
    }
}

/// How many bytes each bit of a path stands for.
fn grain(location: &Location) -> u32 {
    location.size.div_ceil(u64::BITS).max(1)
}

fn units(location: &Location) -> u32 {
    location.size.div_ceil(grain(location)).max(1)
}

/// The bits for the bytes of `ours` that `theirs` covers `wholly`, or else in part, if the two
/// addresses are a known distance apart.
fn overlap(ours: &Location, theirs: &Location, wholly: bool) -> Option<u64> {
    let (first, second) = (ours.address?, theirs.address?);
    let distance = i32::try_from(second.offset.checked_sub(first.offset)?).ok();
    let distance = i64::from(distance.filter(|_| first.base == second.base)?);
    let clamp = |offset: i64| offset.clamp(0, ours.size.into()) as u32;
    let (start, end, grain) = (
        clamp(distance),
        clamp(distance + i64::from(theirs.size)),
        grain(ours),
    );
    let (low, high) = match wholly {
        true if end < ours.size => (start.div_ceil(grain), end / grain),
        true => (start.div_ceil(grain), units(ours)),
        false => (start / grain, end.div_ceil(grain)),
    };
    let below = |bit: u32| 1u64.checked_shl(bit).map_or(u64::MAX, |bit| bit - 1);
    Some(below(high) & !below(low))
}

/// The bytes that are left on `path` after `inst`, unless it may observe some.
fn pass(
    func: &Function,
    aliases: &mut AliasAnalysis,
    inst: Inst,
    written: &Written,
    path: Path,
) -> Option<u64> {
    let ours = match path.is_stale {
        true => written.location.widened(),
        false => written.location,
    };
    let is_private = aliases.is_private_at(ours.object, inst);
    let is_seen_by_traps = !is_private && !written.promises.traps_are_fatal;
    let is_read = |aliases: &mut AliasAnalysis, theirs: Option<Location>| {
        aliases.may_read(func, inst, &ours)
            && theirs
                .and_then(|it| overlap(&ours, &it, false))
                .is_none_or(|bytes| bytes & path.bytes != 0)
    };
    let left = |theirs: &Location| path.bytes & !overlap(&ours, theirs, true).unwrap_or(0);
    if path.is_shared && (written.is_poll)(inst) {
        return None;
    }
    match aliases.effects.of(func, inst) {
        Effect::Store(store) => {
            let theirs = aliases.location(func, &store);
            // The def shows that its own bytes cannot fault, but no others.
            let is_safe =
                !store.may_trap() || !is_seen_by_traps || ours.offset_of(&theirs).is_some();
            is_safe.then(|| left(&theirs))
        }
        Effect::Load(load) => {
            let theirs = aliases.location(func, &load);
            let is_seen = load.may_trap() && is_seen_by_traps || is_read(aliases, Some(theirs));
            (!is_seen).then_some(path.bytes)
        }
        // The frame is gone once the function returns.
        Effect::Exit
            if ours.object.slot().is_some() && ir::opcode(func, inst) == Opcode::Return =>
        {
            Some(0)
        }
        effect => {
            let may_wait = matches!(effect, Effect::Call(callee) if !callee.returns);
            let is_seen = effect.may_trap() && is_seen_by_traps
                || effect.may_unwind() && !is_private
                || may_wait && path.is_shared;
            // A bad pointer is undefined here, so such a call does not trap.
            let Some(call) = MemoryCall::of(func, inst) else {
                return (!is_seen && !is_read(aliases, None)).then_some(path.bytes);
            };
            let source = (!call.fills).then(|| aliases.span(func, inst, call.source, call.size));
            let destination = aliases.span(func, inst, call.destination, call.size);
            (!is_read(aliases, source)).then(|| left(&destination))
        }
    }
}
