//! Sinks loads whose results are needed only after the loop.
//!
//! ```text
//! header:                                   header:
//!     v2 = load.i64 notrap v1                   brif v3, header, exit
//!     brif v3, header, exit(v2)     =>      exit:
//!                                               v2 = load.i64 notrap v1
//! ```
//!
//! Only a load that cannot trap may be skipped, and nothing in the loop may write its bytes, or
//! unmap them, before the exit. Each exit gets its own copy; the original is left unused.

use crate::context::Context;
use crate::ir::{self, Access, Effects, ValueSet};
use crate::loops::{Body, LoopMemory};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::Inst;
use rustc_hash::{FxHashMap, FxHashSet};

/// Each exit may take a copy of all that sinks.
const MAX_EXITS: usize = 8;

pub(crate) fn run(cx: &mut Context) {
    let mut plans = Vec::new();
    for body in cx.innermost_loops() {
        let insts = sinkable(cx, &body);
        if !insts.is_empty() {
            plans.push((body, insts));
        }
    }
    cx.close_loops(plans.iter().map(|plan| &plan.0));
    for (body, insts) in &plans {
        sink(cx, body, insts);
    }
    if !plans.is_empty() {
        cx.remove_dead_code();
    }
}

/// The loads to sink and the pure instructions that depend on them, in order.
fn sinkable(cx: &mut Context, body: &Body) -> Vec<Inst> {
    if body.exits.len() > MAX_EXITS
        || !body.is_acyclic(cx)
        || !body
            .insts(cx.func())
            .any(|inst| skippable_load(cx, inst).is_some())
    {
        return Vec::new();
    }
    let mut memory = None;
    let mut needed = ValueSet::default();
    let mut unneeded = Vec::new();
    for inst in body.insts(cx.func()).rev().collect::<Vec<_>>() {
        let sinks = !needed.contains_any(cx.func().dfg.inst_results(inst))
            && match skippable_load(cx, inst) {
                Some(load) => {
                    let memory = memory.get_or_insert_with(|| LoopMemory::of(cx, body));
                    may_sink(cx, body, memory, &load)
                }
                None => Effects::is_movable(cx.func(), inst),
            };
        if sinks {
            unneeded.push(inst);
            continue;
        }
        let func = cx.func();
        needed.insert_all(&ir::arguments(func, inst));
        if ir::opcode(func, inst).is_branch() {
            let inner = cx
                .graph()
                .edges(ir::block_of(func, inst))
                .filter(|&(_, to)| body.contains(to));
            for value in inner.flat_map(|(edge, _)| edge.values(func)) {
                needed.insert(value);
            }
        }
    }

    let func = cx.func();
    let mut sunk = ValueSet::default();
    unneeded.reverse();
    unneeded.retain(|&inst| {
        let sinks =
            !Effects::is_movable(func, inst) || sunk.contains_any(&ir::arguments(func, inst));
        if sinks {
            sunk.insert_all(func.dfg.inst_results(inst));
        }
        sinks
    });
    unneeded
}

/// Cranelift places the load of a constant itself, as it does a pure instruction.
fn skippable_load(cx: &Context, inst: Inst) -> Option<Access> {
    cx.access(inst).filter(|access| {
        !(access.is_store || access.may_trap() || access.is_constant() || cx.is_poll(inst))
    })
}

fn may_sink(cx: &mut Context, body: &Body, memory: &LoopMemory, load: &Access) -> bool {
    let location = cx.location(load);
    let (header, inst) = (Some(body.header), Some(load.inst));
    match memory
        .barrier
        .or_else(|| memory.writer(cx, load.inst, &location, |_| false))
    {
        None => cx.attempt(Transform::SinkLoad, header, inst),
        Some(writer) => {
            cx.decline(
                Transform::SinkLoad,
                header,
                inst,
                Reason::Clobbered.because_of(writer),
            );
            false
        }
    }
}

fn sink(cx: &mut Context, body: &Body, insts: &[Inst]) {
    for &exit in &body.exits {
        let mut wanted: FxHashSet<_> = exit.values(cx.func()).collect();
        let mut chosen = Vec::new();
        for &inst in insts.iter().rev() {
            if cx
                .func()
                .dfg
                .inst_results(inst)
                .iter()
                .any(|result| wanted.contains(result))
            {
                wanted.extend(ir::arguments(cx.func(), inst));
                chosen.push(inst);
            }
        }
        if chosen.is_empty() {
            continue;
        }
        let block = cx.split_edge(exit);
        let jump = ir::terminator(cx.func(), block);
        let mut copies = FxHashMap::default();
        for &inst in chosen.iter().rev() {
            let copy = cx.insert_copy(inst, jump, |value| *copies.get(&value).unwrap_or(&value));
            let [old, new] =
                [inst, copy].map(|inst| cx.func().dfg.inst_results(inst).iter().copied());
            copies.extend(old.zip(new));
        }
        cx.map_operands(jump, |value| *copies.get(&value).unwrap_or(&value));
    }
}
