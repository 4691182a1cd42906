//! Vectorises straight-line code (superword-level parallelism, SLP).
//!
//! ```text
//! v2 = load.f64 v0       v3 = load.f64 v0+8             v8 = load.f64x2 v0
//! v4 = fmul v2, v9       v5 = fmul v3, v9        =>     v7 = fmul v8, (splat v9)
//! store v4, v1           store v5, v1+8                 store v7, v1
//! ```
//!
//! Stores of one block to adjacent addresses are the seeds. What they store is widened side by
//! side for as long as the operations are alike, and from there on is gathered from scalars.
//!
//! Adjacent loads become one where the first of them is, and the stores where the last is, if
//! [`motion`] allows that. Stores that may fault stay apart, and each takes its lane.
//!
//! Each store is tried a bounded number of times, with a tree of bounded size.

mod motion;
mod tree;

use super::{flags_agree, graph::is_lane};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost::vector::{VECTOR_BYTES, VectorUnit};
use crate::ir::{self, Access, Base, Linear};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Value};
use tree::Tree;

/// The most bytes and stores that are tried together.
const MAX_BYTES: usize = 4 * VECTOR_BYTES;
const MAX_STORES: usize = 16;

/// What is known about the whole function, which is found once there is a seed.
struct Survey {
    unit: VectorUnit,
    uses: SecondaryMap<Value, u32>,
    /// The offset, size and instruction of each scalar store from each base, by offset.
    stores: FxHashMap<Base, Vec<(i64, u32, Inst)>>,
}

pub(crate) fn run(cx: &mut Context) {
    let mut runs = Vec::new();
    let mut stores = FxHashMap::<Base, Vec<_>>::default();
    for block in cx.func().layout.blocks().collect::<Vec<_>>() {
        if cx.graph().is_reachable(block) && !cx.skips(block) && !cx.is_cold(block) {
            find_runs(cx, block, &mut runs, &mut stores);
        }
    }
    runs.retain(|run| !is_carried(cx, run[0]));
    let Some(unit) = runs.first().and_then(|_| VectorUnit::of(cx.isa())) else {
        return;
    };
    let (func, mut uses) = (cx.func(), SecondaryMap::new());
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        ir::for_each_operand(func, inst, |value| uses[value] += 1);
    }
    stores.values_mut().for_each(|all| all.sort_unstable());
    let mut survey = Survey { unit, uses, stores };
    for run in runs {
        let size = cx.access(run[0]).map_or(1, |store| store.size() as usize);
        for whole in run.chunks(MAX_STORES.min(MAX_BYTES / size)) {
            if !try_pack(cx, &mut survey, whole) && whole.len() * size > VECTOR_BYTES {
                for part in whole.chunks(VECTOR_BYTES / size) {
                    try_pack(cx, &mut survey, part);
                }
            }
        }
    }
}

/// Adds the runs of adjacent stores in `block`, each by address.
fn find_runs(
    cx: &mut Context,
    block: Block,
    runs: &mut Vec<Vec<Inst>>,
    all: &mut FxHashMap<Base, Vec<(i64, u32, Inst)>>,
) {
    // Stores are not merged across a call, nor with the later stores to the same addresses.
    let mut stores = Vec::<(u32, u32, Linear, Access)>::new();
    let (mut stretch, mut repeats) = (0, FxHashMap::<Linear, u32>::default());
    let mut next = cx.func().layout.first_inst(block);
    while let Some(inst) = next {
        next = cx.func().layout.next_inst(inst);
        let opcode = ir::opcode(cx.func(), inst);
        stretch += u32::from(opcode.is_call());
        let Some(store) = opcode.can_store().then(|| cx.access(inst)).flatten() else {
            continue;
        };
        if is_lane(cx.func().dfg.value_type(store.value)) && cx.can_replace(&store) {
            let address = cx.address(&store);
            all.entry(address.base)
                .or_default()
                .push((address.offset, store.size(), inst));
            let round = repeats.entry(address).or_default();
            stores.push((
                stretch,
                core::mem::replace(round, *round + 1),
                address,
                store,
            ));
        }
    }
    stores.sort_by_key(|it| (it.0, it.1, it.2));
    let follows = |a: &(u32, u32, Linear, Access), b: &(u32, u32, Linear, Access)| {
        (a.0, a.1, a.2.plus(a.3.size().into(), ir::WORD), a.3.size()) == (b.0, b.1, b.2, b.3.size())
            && flags_agree(&a.3, &b.3)
    };
    let found = stores.chunk_by(follows).filter(|run| run.len() > 1);
    runs.extend(found.map(|run| run.iter().map(|it| it.3.inst).collect()));
}

/// Whether `store` updates an integer that the next iteration loads again. Processors forward a word
/// in a cycle or so, and a vector only in about ten.
fn is_carried(cx: &mut Context, store: Inst) -> bool {
    let store = cx.access(store).expect("a run is of stores");
    let structure = cx.structure();
    let func = cx.func();
    let Some(lp) = structure.loop_of(ir::block_of(func, store.inst)) else {
        return false;
    };
    let operands = ir::defining_inst(func, store.value).map(|it| func.dfg.inst_args(it));
    let sources = operands.unwrap_or_default().iter();
    let loads: Vec<_> =
        (sources.filter_map(|&it| cx.access(ir::defining_inst(func, it)?))).collect();
    let address = cx.address(&store);
    store.ty.is_int()
        && loads.iter().any(|load| cx.address(load) == address)
        && (cx.tables.aliases.numbering.leaves(address.base).iter())
            .filter_map(|&leaf| ir::defining_block(cx.func(), leaf))
            .all(|home| !structure.contains(lp, home))
}

fn try_pack(cx: &mut Context, survey: &mut Survey, stores: &[Inst]) -> bool {
    let Some(stores) = stores
        .iter()
        .map(|&inst| cx.access(inst))
        .collect::<Option<Vec<_>>>()
    else {
        return false;
    };
    let Some(tree) = (stores.len() > 1)
        .then(|| Tree::plan(cx, survey, stores))
        .flatten()
    else {
        return false;
    };
    let is_allowed =
        cx.can_grow(tree.size()) && cx.attempt(Transform::VectorizeStores, None, Some(tree.seed()));
    if is_allowed {
        tree.apply(cx, survey);
    }
    is_allowed
}
