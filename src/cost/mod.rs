//! The cost model, which every transform asks whether it pays.
//!
//! Costs are in *slots*: the share of the processor that one simple instruction takes. A cycle has
//! [`SLOTS_PER_CYCLE`] of them, which is how latencies and mispredictions compare with instruction
//! counts. The figures describe the machine code that Cranelift emits, on a recent out-of-order
//! core of either target.

mod frequency;
mod gain;
mod pressure;
mod target;

pub(crate) use frequency::{Frequencies, TYPICAL_ITERATIONS, branch_shares};
pub(crate) use gain::Gain;
pub(crate) use pressure::Pressure;
pub(crate) use target::{
    CALL, MISPREDICTION, RegisterClass, SLOTS_PER_CYCLE, STORE_TO_LOAD, has_vector_moves, latency,
    registers, slots,
};
