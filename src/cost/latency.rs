//! How long one iteration of a loop keeps the next one waiting.

use super::latency;
use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir;
use cranelift_codegen::ir::{Block, Value};

/// How many parameters of one header are followed.
const MAX_CHAINS: usize = 16;

/// The cycles on the longest chain from a parameter of a loop's header to its own next value.
/// `blocks` are the loop's, in reverse postorder.
pub(crate) fn carried_latency(cx: &Context, blocks: &[Block], back_edge: Edge) -> f32 {
    let func = cx.func();
    let mut ready = FxHashMap::<Value, f32>::default();
    let params = func
        .dfg
        .block_params(blocks[0])
        .iter()
        .enumerate()
        .take(MAX_CHAINS);
    let chains = params.filter_map(|(position, &param)| {
        ready.clear();
        ready.insert(param, 0.0);
        for &block in blocks {
            let joined = func
                .dfg
                .block_params(block)
                .iter()
                .enumerate()
                .filter(|_| block != blocks[0]);
            for (position, &param) in joined {
                let args = cx
                    .graph()
                    .preds(block)
                    .filter_map(|edge| cx.arg(edge, position));
                let latest = args
                    .filter_map(|arg| ready.get(&arg).copied())
                    .reduce(f32::max);
                ready.extend(latest.map(|time| (param, time)));
            }
            for inst in func.layout.block_insts(block) {
                let args = ir::arguments(func, inst).into_iter();
                if let Some(time) = args
                    .filter_map(|arg| ready.get(&arg).copied())
                    .reduce(f32::max)
                {
                    let results = func.dfg.inst_results(inst).iter();
                    ready.extend(results.map(|&result| (result, time + latency(func, inst))));
                }
            }
        }
        ready.get(&cx.arg(back_edge, position)?).copied()
    });
    chains.fold(0.0, f32::max)
}
