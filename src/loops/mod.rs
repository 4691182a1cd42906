//! What loop passes share: the nest and its worklist, one loop's shape, summary and scalar evolution,
//! and the ways to guard, copy and strip-mine it.

mod addressable;
mod body;
mod cell;
mod evolution;
mod guard;
mod invariance;
mod memory;
mod must_execute;
mod nest;
pub(crate) mod polls;
mod restructure;
mod sandbox;
mod strips;

pub(crate) use addressable::{Addressable, is_in_slot};
pub(crate) use body::MAX_HEIGHT;
pub use body::{Body, LoopEntry};
pub(crate) use cell::Cell;
pub(crate) use evolution::{Assumptions, CountedExit, Recurrence, ScalarEvolution};
pub(crate) use guard::{Guard, REQUIREMENT_COST};
pub(crate) use invariance::Invariance;
pub(crate) use memory::LoopMemory;
pub(crate) use must_execute::MustExecute;
pub(crate) use nest::{Loop, Nest};
pub(crate) use strips::Staleness;
