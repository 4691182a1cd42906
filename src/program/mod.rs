//! Work across functions: the call graph, effect inference, and the ways in for a whole program.

pub(crate) mod batch;
pub(crate) mod infer;
#[cfg(feature = "module")]
pub(crate) mod module;
