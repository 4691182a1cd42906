//! Work across functions: the call graph, effect inference, inlining, and the ways in for a whole program.

pub(crate) mod batch;
mod constants;
mod graph;
pub(crate) mod infer;
pub(crate) mod inline;
mod job;
#[cfg(feature = "module")]
pub(crate) mod module;
mod recursion;
mod threads;
