//! Finds the parameters of loop headers that are constant only because a path that would change them
//! is never taken while they are, as in Wegman and Zadeck's conditional constant propagation.
//!
//! It assumes that no edge runs until one is shown to, and looks only at branches and their
//! arguments. All other constants are found by the main sweep.

use crate::cfg::{Edge, Structure};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Test};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Opcode, Value};

/// If the assumptions still change after this many sweeps, all are given up.
const MAX_SWEEPS: usize = 4;

/// How many levels of arithmetic are evaluated.
const MAX_DEPTH: u32 = 5;

pub(super) fn constant_params(cx: &Context, structure: &Structure) -> FxHashMap<Value, i64> {
    let mut headers = structure.loops().map(|lp| structure.header(lp));
    if !headers.any(|header| !cx.skips(header) && has_flag(cx, header)) {
        return FxHashMap::default();
    }
    let func = cx.func();
    let mut reached = EntitySet::new();
    reached.extend(func.layout.entry_block());
    // The parameters of reached blocks that have had one constant so far.
    let mut constants = FxHashMap::<Value, i64>::default();
    for _ in 0..MAX_SWEEPS {
        let (mut passed, mut is_stable) = (EntitySet::new(), true);
        for block in structure.rpo() {
            passed.insert(block);
            if !reached.contains(block) {
                continue;
            }
            let taken = taken_edge(cx, block, &constants);
            let edges = cx.graph().edges(block);
            for (edge, to) in edges.filter(|it| taken.is_none_or(|taken| taken == it.0)) {
                let is_first = reached.insert(to);
                let changed = flow(cx, edge, is_first, &mut constants);
                is_stable &= !((is_first || changed) && passed.contains(to));
            }
        }
        if is_stable {
            return constants;
        }
    }
    FxHashMap::default()
}

/// Whether some parameter of `header` takes only one constant and what other joins pass on.
fn has_flag(cx: &Context, header: Block) -> bool {
    let func = cx.func();
    (0..func.dfg.num_block_params(header)).any(|position| {
        let inputs = || cx.graph().incoming(func, header, position);
        let start = inputs().find_map(|input| ir::constant(func, input));
        start.is_some()
            && inputs()
                .all(|it| ir::defining_inst(func, it).is_none() || ir::constant(func, it) == start)
    })
}

fn evaluate(cx: &Context, value: Value, constants: &FxHashMap<Value, i64>) -> Option<i64> {
    ir::evaluate(cx.func(), value, MAX_DEPTH, &|it| {
        constants.get(&it).copied()
    })
}

fn taken_edge(cx: &Context, block: Block, constants: &FxHashMap<Value, i64>) -> Option<Edge> {
    let (func, branch) = (cx.func(), ir::terminator(cx.func(), block));
    let index = match ir::opcode(func, branch) {
        Opcode::BrTable => {
            let selector = evaluate(cx, func.dfg.inst_args(branch)[0], constants)?;
            ir::table_edge(selector, cx.graph().succs(block).len())
        }
        _ => (evaluate(cx, Test::of(func, branch)?.condition, constants)? == 0).into(),
    };
    Some(Edge::new(block, index))
}

/// Passes the arguments of `edge`, and returns whether a parameter has stopped being constant.
fn flow(cx: &Context, edge: Edge, is_first: bool, constants: &mut FxHashMap<Value, i64>) -> bool {
    let (func, mut changed) = (cx.func(), false);
    for (position, param) in func.dfg.block_params(edge.target(func)).iter().enumerate() {
        let old = constants.get(param).copied();
        if !is_first && old.is_none() {
            continue;
        }
        match (cx.arg(edge, position)).and_then(|arg| evaluate(cx, arg, constants)) {
            Some(bits) if is_first => drop(constants.insert(*param, bits)),
            new if new != old => changed |= constants.remove(param).is_some(),
            _ => {}
        }
    }
    changed
}
