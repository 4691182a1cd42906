//! The memory and loop optimiser for Cranelift IR.

#![warn(missing_docs)]
#![cfg_attr(not(feature = "testing"), forbid(unsafe_code))]

mod pipeline;
mod promises;
mod remark;

#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "text")]
pub mod text;

pub use pipeline::{Error, Optimizer, Options, Pass, Pipeline, Report};
pub use promises::{CallEffects, Callee, ParamPromise, Promises, Reach, Regions};
pub use remark::{Reason, Refusal, Remark, Transform};
