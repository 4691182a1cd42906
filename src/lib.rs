//! The memory and loop optimiser for Cranelift IR.
//!
//! An [`Optimizer`] rewrites a function just before Cranelift compiles it. It hoists loads and
//! checks out of loops, keeps memory cells and stack slots in registers, and copies loops to
//! specialise them, while results, traps and the memory seen at a trap stay as they were.
//!
//! ```
//! use cranelift_codegen::{Context, control::ControlPlane, isa::TargetIsa};
//!
//! fn compile(optimizer: &mut clif_opt::Optimizer, ctx: &mut Context, isa: &dyn TargetIsa) {
//!     optimizer.run(&mut ctx.func, isa).expect("only `Options::verify` reports errors");
//!     ctx.compile(isa, &mut ControlPlane::default()).expect("the function is valid");
//! }
//!
//! let optimizer = clif_opt::Optimizer::new(clif_opt::Options::default());
//! ```
//!
//! [`Promises`] and [`CallEffects`] tell it what CLIF cannot say, and [`Remark`]s say what it did.
//! For a pass of your own, [`Optimizer::edit`] lends a [`Context`], which holds the analyses in
//! [`ir`], [`alias`], [`memssa`] and [`loops`] and makes the edits in [`edit`].

#![warn(missing_docs)]
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(feature = "testing"), forbid(unsafe_code))]

#[cfg_attr(not(feature = "std"), macro_use)]
extern crate alloc;

pub mod alias;
mod budget;
pub mod cfg;
mod clock;
mod collections;
mod compat;
mod context;
mod cost;
pub mod edit;
pub mod ir;
pub mod lineage;
pub mod loops;
pub mod memssa;
mod passes;
mod pipeline;
mod program;
mod promises;
mod ranges;
mod remark;

#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "text")]
pub mod text;

pub use context::Context;
pub use pipeline::{Error, Growth, InlinedCall, Optimizer, Options, Pass, Pipeline, Report};
pub use program::batch::{BatchError, Definition};
pub use program::infer::Inference;
pub use program::inline::Hint;
#[cfg(feature = "module")]
pub use program::module::OptimizingModule;
pub use promises::{
    ArgumentUses, CallEffects, Callee, DataObject, ParamPromise, Params, Promises, Reach, Regions,
    Symbol,
};
pub use remark::{Reason, Refusal, Remark, Transform};

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/embedding.md")]
mod embedding_guide {}

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/inlining.md")]
mod inlining_guide {}

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/writing-a-pass.md")]
mod pass_guide {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
