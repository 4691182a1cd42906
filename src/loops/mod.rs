//! What loop passes share: the shape of one loop, facts about it, and ways to restructure it.

mod addressable;
mod body;
mod cell;
mod first_trip;
mod induction;
mod invariance;
mod memory;
pub(crate) mod polls;
mod restructure;

pub(crate) use crate::cost::Pressure;
pub use addressable::Addressable;
pub(crate) use addressable::is_in_slot;
pub use body::{Body, LoopEntry, MAX_HEIGHT};
pub use cell::Cell;
pub use first_trip::FirstTrip;
pub use induction::{Counter, Evolution, Induction, Step};
pub use invariance::Invariance;
pub use memory::LoopMemory;
