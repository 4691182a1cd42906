//! What can run ahead of a loop because nothing observable precedes it on the first iteration.
//!
//! "Runs whenever the loop is entered" is not enough: a trap that overtook a store would leave
//! other bytes in memory, and one that overtook another trap would report the wrong one.

use super::Body;
use crate::context::Context;
use crate::ir::{self, Effect};
use crate::remark::{Reason, Refusal};
use cranelift_codegen::ir::{Block, Inst};

/// Follows a sweep over the body in reverse postorder, remembering what has stayed behind.
#[derive(Default)]
pub(crate) struct MustExecute {
    /// The first thing that may stop the iteration: a trap, a call, an exit or an inner cycle.
    stop: Option<Inst>,
    /// The first change that a trap would show.
    change: Option<Inst>,
    /// The first store that an exception would show, even if traps are fatal.
    store: Option<Inst>,
}

impl MustExecute {
    /// Moves on to `block`.
    pub fn enter(&mut self, cx: &Context, body: &Body, block: Block) {
        if self.stop.is_none() && body.starts_inner_cycle(cx, block) {
            self.stop = Some(ir::terminator(cx.func(), block));
        }
    }

    /// Moves past `inst`, which stays in the loop.
    pub fn pass(&mut self, cx: &mut Context, body: &Body, inst: Inst) {
        if self.stop.is_some() {
            return;
        }
        let (stops, changes) = match cx.effect(inst) {
            Effect::Branch => {
                let succs = cx.graph().succs(ir::block_of(cx.func(), inst));
                (!succs.iter().all(|&succ| body.contains(succ)), false)
            }
            Effect::Store(store) if !store.may_trap() => {
                let location = cx.location(&store);
                if !cx.aliases().is_private(location.object) {
                    self.store.get_or_insert(inst);
                }
                (false, cx.is_seen_by_traps(&location))
            }
            Effect::Register => (false, true),
            effect => (effect.may_trap() || effect.is_barrier(), effect.writes()),
        };
        self.stop = stops.then_some(inst);
        self.change = self.change.or(changes.then_some(inst));
    }

    /// Whether the first iteration is certain to get to `inst`, the next instruction.
    pub fn reaches(&self, cx: &Context, body: &Body, inst: Inst) -> Result<(), Refusal> {
        match self.stop {
            Some(stop) => Err(Reason::Unsafe.because_of(stop)),
            None if body.always_runs(cx.func(), inst) => Ok(()),
            None => Err(Reason::Unsafe.into()),
        }
    }

    /// Whether `inst`, the next instruction, would do the same at the end of the preheader, as far
    /// as traps and faults go.
    pub fn admits(&self, cx: &Context, body: &Body, inst: Inst) -> Result<(), Refusal> {
        self.reaches(cx, body, inst)?;
        let effect = cx.effect(inst);
        let overtaken = (self.change.filter(|_| effect.may_trap()))
            .or(self.store.filter(|_| effect.may_unwind()));
        overtaken.map_or(Ok(()), |change| Err(Reason::Unsafe.because_of(change)))
    }
}
