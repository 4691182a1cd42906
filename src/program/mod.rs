//! Work across functions: the call graph, effect inference, inlining, and the ways in for a whole program.

pub(crate) mod batch;
mod graph;
pub(crate) mod infer;
pub(crate) mod inline;
#[cfg(feature = "module")]
pub(crate) mod module;
