//! How often blocks run, estimated from the shape of the function.
//!
//! A branch picks evenly among its destinations, except that it seldom leaves a loop and hardly ever
//! goes to a cold block. A loop runs [`TYPICAL_ITERATIONS`] times for each entry.

use crate::cfg::Structure;
use crate::context::Context;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// How often a loop is taken to repeat when nothing says otherwise.
pub(crate) const TYPICAL_ITERATIONS: f32 = 8.0;
/// The weight of an edge into cold code, where an ordinary one has 1.
const COLD_WEIGHT: f32 = 1.0 / 256.0;
/// Beyond this, a deeper nest is no hotter.
const MAX_FREQUENCY: f32 = 1e6;

/// Each destination of `block`, with the chance that it is taken. `is_exit` tells which of them lie
/// outside the loop around `block`.
pub(crate) fn branch_shares(
    cx: &Context,
    block: Block,
    is_exit: impl Fn(Block) -> bool + Copy,
) -> impl Iterator<Item = (Block, f32)> {
    let succs = cx.graph().succs(block);
    let weight = move |succ: Block| match succs.len() {
        1 => 1.0,
        _ if cx.is_cold(succ) => COLD_WEIGHT,
        _ if is_exit(succ) => 1.0 / (TYPICAL_ITERATIONS - 1.0),
        _ => 1.0,
    };
    let total: f32 = succs.iter().map(|&succ| weight(succ)).sum();
    succs.iter().map(move |&succ| (succ, weight(succ) / total))
}

/// How often each block runs for each call of the function.
pub(crate) struct Frequencies(pub(super) SecondaryMap<Block, f32>);

impl Frequencies {
    /// One sweep over the edges.
    pub(crate) fn of(cx: &Context, structure: &Structure) -> Self {
        let mut inflow = SecondaryMap::<Block, f32>::new();
        let mut frequencies = SecondaryMap::<Block, f32>::new();
        if let Some(entry) = structure.rpo().next() {
            inflow[entry] = 1.0;
        }
        for block in structure.rpo() {
            let own = structure.loop_of(block);
            let is_header = own.is_some_and(|lp| structure.header(lp) == block);
            let around = own.and_then(|lp| if is_header { structure.parent(lp) } else { own });
            // The exits of a loop are estimated one by one, and may add up to more than entered it.
            let ceiling = around.map_or(1.0, |lp| frequencies[structure.header(lp)]);
            let repeats = if is_header { TYPICAL_ITERATIONS } else { 1.0 };
            frequencies[block] = (inflow[block].min(ceiling) * repeats).min(MAX_FREQUENCY);

            let is_exit = |succ| own.is_some_and(|lp| !structure.contains(lp, succ));
            for (succ, share) in branch_shares(cx, block, is_exit) {
                inflow[succ] += frequencies[block] * share;
            }
        }
        Self(frequencies)
    }

    /// The frequency of `block`; zero if it is newer than the estimate.
    pub(crate) fn block(&self, block: Block) -> f32 {
        self.0[block]
    }
}
