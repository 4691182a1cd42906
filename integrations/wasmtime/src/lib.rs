//! Wasmtime with clif-opt ahead of Cranelift.

pub mod compare;
mod hook;
mod run;
mod setup;

pub use hook::{Hook, Seen};
pub use run::{run_command, run_script};
pub use setup::{Collector, Setup};
