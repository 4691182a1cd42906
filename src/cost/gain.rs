//! What a change to a loop saves, against what it costs on the way in and in size.

use super::TYPICAL_ITERATIONS;

/// How many instructions may be copied for each slot that an iteration saves.
const SIZE_PER_SLOT: f32 = 32.0;

/// The effect of one transform on one loop.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gain {
    /// The slots that an average iteration saves.
    pub per_iteration: f32,
    /// The slots that each entry to the loop pays, for tests and mispredictions.
    pub entry_cost: f32,
    /// How many instructions are copied.
    pub growth: usize,
}

impl Gain {
    /// Whether the saving justifies the code, provided that the loop runs long enough.
    pub(crate) fn is_worth_its_size(&self) -> bool {
        self.per_iteration > 0.0 && self.per_iteration * SIZE_PER_SLOT >= self.growth as f32
    }

    /// How many iterations it takes to earn the entry cost back.
    pub(crate) fn break_even(&self) -> u32 {
        ((self.entry_cost / self.per_iteration) as u32).saturating_add(1)
    }

    /// Whether it pays without a test of the iteration count, which is `iterations` if known.
    pub(crate) fn pays(&self, iterations: Option<u64>) -> bool {
        let iterations = iterations.map_or(TYPICAL_ITERATIONS, |count| count as f32);
        self.is_worth_its_size() && self.per_iteration * iterations >= self.entry_cost
    }
}
