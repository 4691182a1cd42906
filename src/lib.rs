//! The memory and loop optimiser for Cranelift IR.

#![warn(missing_docs)]
#![cfg_attr(not(feature = "testing"), forbid(unsafe_code))]

pub mod alias;
mod batch;
pub mod cfg;
mod context;
pub mod edit;
mod infer;
pub mod ir;
pub mod loops;
pub mod memssa;
#[cfg(feature = "module")]
mod module;
mod passes;
mod pipeline;
mod promises;
mod remark;

#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "text")]
pub mod text;

pub use batch::{BatchError, Definition};
pub use context::Context;
pub use infer::Inference;
#[cfg(feature = "module")]
pub use module::OptimizingModule;
pub use pipeline::{Error, Growth, Optimizer, Options, Pass, Pipeline, Report};
pub use promises::{CallEffects, Callee, ParamPromise, Promises, Reach, Regions};
pub use remark::{Reason, Refusal, Remark, Transform};

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding_guide {}

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/writing-a-pass.md")]
mod pass_guide {}
