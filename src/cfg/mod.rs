//! Control flow: edges and reachability kept up to date, and snapshots of dominators and loops.

mod cycles;
mod forest;
mod graph;
mod ladder;
mod phi;
mod phi_web;
mod structure;

pub(crate) use cycles::Cycles;
pub(crate) use graph::Change;
pub use graph::{Edge, Graph};
pub(crate) use ladder::Ladder;
pub(crate) use phi::{Holding, PhiGraph, PhiSolver};
pub(crate) use phi_web::PhiWeb;
pub use structure::{Loop, Structure};
