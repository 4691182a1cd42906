//! The memory and loop optimiser for Cranelift IR.

#![warn(missing_docs)]
#![cfg_attr(not(feature = "testing"), forbid(unsafe_code))]

pub mod alias;
pub mod cfg;
mod context;
pub mod edit;
pub mod ir;
pub mod loops;
pub mod memssa;
mod passes;
mod pipeline;
mod promises;
mod remark;

#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "text")]
pub mod text;

pub use context::Context;
pub use pipeline::{Error, Growth, Optimizer, Options, Pass, Pipeline, Report};
pub use promises::{CallEffects, Callee, ParamPromise, Promises, Reach, Regions};
pub use remark::{Reason, Refusal, Remark, Transform};
