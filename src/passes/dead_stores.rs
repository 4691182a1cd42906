//! Removes stores that nothing can observe.
//!
//! A store is dead if every path from it overwrites its bytes before anything reads them or may
//! trap. For a private slot, traps do not count, and leaving the function is as good as
//! overwriting. Shared memory is never followed round a cycle: the cycle might not end, and the
//! address would name other bytes on the next trip.
//!
//! A store that may trap stays, since its trap is an effect of its own. Each search has a budget.

use crate::alias::Location;
use crate::context::Context;
use crate::ir::{self, Access, Effect, Effects};
use crate::remark::Transform;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst};
use smallvec::SmallVec;

/// How many effects and edges each search may pass. What it leaves is saved for longer searches.
const STEPS_PER_STORE: usize = 32;

/// How many steps are in hand at the start.
const INITIAL_STEPS: usize = 1024;

pub(crate) fn run(cx: &mut Context) {
    let order = cx.graph().rpo();
    let blocks = order.iter().filter(|&&block| !cx.skips(block));
    let stores: Vec<_> = blocks
        .flat_map(|&block| cx.func().layout.block_insts(block))
        .filter(|&inst| ir::opcode(cx.func(), inst).can_store())
        .filter_map(|inst| cx.access(inst))
        .collect();
    let mut search = Search {
        ranks: SecondaryMap::new(),
        visited_by: SecondaryMap::new(),
        steps_left: INITIAL_STEPS,
    };
    for (rank, &block) in order.iter().enumerate() {
        search.ranks[block] = rank;
    }
    for store in stores {
        search.steps_left += STEPS_PER_STORE;
        if !store.may_trap()
            && search.is_dead(cx, &store) == Some(true)
            && cx.attempt(Transform::RemoveStore, None, Some(store.inst))
        {
            cx.remove_inst(store.inst);
        }
    }
}

struct Search {
    /// Each block's position in reverse postorder.
    ranks: SecondaryMap<Block, usize>,
    visited_by: SecondaryMap<Block, Option<Inst>>,
    steps_left: usize,
}

impl Search {
    /// `None` if the budget runs out.
    fn is_dead(&mut self, cx: &mut Context, store: &Access) -> Option<bool> {
        let location = cx.location(store);
        let is_private = cx.aliases().is_private(location.object);
        let is_fixed = location
            .address
            .and_then(|address| cx.aliases().slot_offset(address))
            .is_some();
        let location = if is_private && !is_fixed {
            location.widened()
        } else {
            location
        };
        let home = ir::block_of(cx.func(), store.inst);
        let mut work =
            SmallVec::<[_; 8]>::from_slice(&[(home, cx.func().layout.next_inst(store.inst))]);
        'blocks: while let Some((block, mut next)) = work.pop() {
            while let Some(inst) = next {
                next = cx.func().layout.next_inst(inst);
                if !Effects::is_pure(cx.func(), inst) {
                    self.steps_left = self.steps_left.checked_sub(1)?;
                    if overwrites(cx, inst, &location) {
                        continue 'blocks;
                    } else if observes(cx, inst, &location) {
                        return Some(false);
                    }
                }
            }
            for &succ in cx.graph().succs(block) {
                self.steps_left = self.steps_left.checked_sub(1)?;
                if !is_private && self.ranks[succ] <= self.ranks[block] {
                    return Some(false);
                } else if self.visited_by[succ].replace(store.inst) != Some(store.inst) {
                    work.push((succ, cx.func().layout.first_inst(succ)));
                }
            }
        }
        Some(true)
    }
}

fn overwrites(cx: &mut Context, inst: Inst, location: &Location) -> bool {
    let Effect::Store(store) = cx.effect(inst) else {
        return false;
    };
    let written = cx.location(&store);
    // The dead store shows that its own bytes cannot fault, but no others.
    written.offset_of(location).is_some()
        && (!store.may_trap() || written.size == location.size || !cx.is_seen_by_traps(location))
}

fn observes(cx: &mut Context, inst: Inst, location: &Location) -> bool {
    let effect = cx.effect(inst);
    // Another thread may wait for the store while a callee, or a poll, waits for that thread.
    let may_wait = matches!(effect, Effect::Call(callee) if !callee.returns) || cx.is_poll(inst);
    let (may_trap, may_unwind) = (effect.may_trap(), effect.may_unwind());
    may_trap && cx.is_seen_by_traps(location)
        || may_unwind && !cx.aliases().is_private(location.object)
        || may_wait && !cx.is_unshared(location)
        || cx.may_read(inst, location)
}
