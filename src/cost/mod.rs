//! The cost model, which every transform asks whether it pays.
//!
//! Costs are in *slots*: the share of the processor that one simple instruction takes. A cycle has
//! [`SLOTS_PER_CYCLE`] of them, which is how latencies and mispredictions compare with instruction
//! counts. The figures describe the machine code that Cranelift emits, on a recent out-of-order
//! core of either target.

mod frequency;
mod gain;
mod latency;
mod pressure;
mod target;
pub(crate) mod vector;

use crate::context::Context;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst};

pub(crate) use frequency::{Frequencies, TYPICAL_ITERATIONS, branch_shares};
pub(crate) use gain::Gain;
pub(crate) use latency::carried_latency;
pub(crate) use pressure::Pressure;
pub(crate) use target::{
    MISPREDICTION, RegisterClass, SLOTS_PER_CYCLE, STORE_TO_LOAD, has_vector_moves, latency,
    registers, reload, slots,
};

impl Context<'_> {
    /// How often the cost model expects each block to run, for each call of the function.
    pub fn block_frequencies(&mut self) -> SecondaryMap<Block, f32> {
        let structure = self.structure();
        Frequencies::of(self, &structure).0
    }

    /// What the cost model charges for running `inst` once. A simple instruction costs 1.
    pub fn cost(&self, inst: Inst) -> f32 {
        slots(self.func(), inst)
    }
}
