//! Decides, at little cost, how much of the pipeline a function deserves.
//!
//! Code that has been through an optimising compiler has no redundant accesses left, and its loops
//! are already rotated and unrolled. Sweeping it again would cost as much as compiling it. So a
//! sample of each large function is searched for an access that plainly repeats another. If there is
//! none, only loops with a check or a load of a fixed address are looked at, since what stopped
//! that compiler there may not stop versioning. Such a loop that looks raw earns the whole function
//! every pass after all.

use crate::alias::region_id;
use crate::cfg::Loop;
use crate::context::Context;
use crate::ir::{self, Effect, Effects, Linear};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// A function of up to this many instructions always gets every pass.
const SMALL: usize = 96;

/// So does one of up to this many if it has a promising loop, or of half as many with any call-free one.
const KERNEL: usize = 512;

/// The sample is a run of `WINDOW` instructions out of every `PERIOD`.
const WINDOW: usize = 64;
const PERIOD: usize = 384;

/// One repeated access is chance; it takes one for every so many windows.
const WINDOWS_PER_REPEAT: usize = 8;

/// How much of the pipeline to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    None,
    /// The loop passes, on the loops that have been marked.
    MarkedLoops,
    Full,
}

pub(super) fn assess(cx: &mut Context) -> Effort {
    let size = cx.func().dfg.num_insts();
    if size <= SMALL
        || !cx.func().sized_stack_slots.is_empty()
        || *cx.promises() != Default::default()
    {
        return Effort::Full;
    }
    let starts = (0..size).step_by(PERIOD);
    let needed = starts.len().div_ceil(WINDOWS_PER_REPEAT);
    if starts
        .filter(|&start| has_repeat(cx, Inst::new(start)))
        .nth(needed - 1)
        .is_some()
    {
        Effort::Full
    } else {
        let headers = promising_loops(cx, size <= KERNEL / 2);
        let is_raw = |cx: &mut Context, &(header, tests_at_top): &(Block, bool)| {
            size <= KERNEL || tests_at_top || has_repeat(cx, ir::first_inst(cx.func(), header))
        };
        if headers.iter().any(|entry| is_raw(cx, entry)) {
            return Effort::Full;
        }
        for &(header, _) in &headers {
            cx.tables.block_marks[header].promising = true;
        }
        if headers.is_empty() {
            Effort::None
        } else {
            Effort::MarkedLoops
        }
    }
}

/// Whether, from `first` on, an access repeats another with nothing between that might change it.
fn has_repeat(cx: &mut Context, first: Inst) -> bool {
    let mut seen = SmallVec::<[(Linear, Option<u32>, bool); 32]>::new();
    let mut next = cx.func().layout.inst_block(first).map(|_| first);
    for _ in 0..WINDOW {
        let Some(inst) = next else { break };
        let layout = &cx.func().layout;
        next = layout.next_inst(inst);
        if next.is_none() {
            let block = ir::block_of(cx.func(), inst);
            let continues =
                |&succ: &Block| cx.graph().sole_pred(succ).is_some() && !cx.is_cold(succ);
            let succ = cx
                .graph()
                .succs(block)
                .iter()
                .copied()
                .take(2)
                .find(continues);
            if succ.is_none() {
                seen.clear();
            }
            next = succ
                .or(layout.next_block(block))
                .and_then(|succ| layout.first_inst(succ));
        }
        match cx.effect(inst) {
            Effect::Load(access) | Effect::Store(access) if !access.is_constant() => {
                let (address, region) = (cx.address(&access), region_id(cx.func(), &access));
                // Every read-modify-write stores to what it has loaded.
                if seen
                    .iter()
                    .any(|&(other, _, stored)| other == address && (stored || !access.is_store))
                {
                    return true;
                }
                if access.is_store {
                    seen.retain(|(other, theirs, _)| {
                        other.base == address.base
                            || region.zip(*theirs).is_some_and(|(a, b)| a != b)
                    });
                }
                seen.push((address, region, access.is_store));
            }
            effect if effect.writes() => seen.clear(),
            _ => {}
        }
    }
    false
}

/// The headers of the innermost loops that have a check, a pure call or a load of a fixed address,
/// and no hot barrier; each with whether the loop has yet to be rotated. If `is_lenient`, having no
/// barrier is enough.
fn promising_loops(cx: &mut Context, is_lenient: bool) -> Vec<(Block, bool)> {
    let structure = cx.structure();
    let func = cx.func();
    let mut varies_in = SecondaryMap::<Value, PackedOption<Loop>>::new();
    let (mut promising, mut hopeless) = (EntitySet::new(), EntitySet::new());
    for block in structure.rpo() {
        let is_open = |&lp: &Loop| structure.height(lp) == 0 && !hopeless.contains(lp);
        let Some(lp) = structure.loop_of(block).filter(is_open) else {
            continue;
        };
        func.dfg
            .block_params(block)
            .iter()
            .for_each(|&param| varies_in[param] = lp.into());
        for inst in func.layout.block_insts(block) {
            let varies = func
                .dfg
                .inst_args(inst)
                .iter()
                .any(|&arg| varies_in[arg] == lp.into());
            let is_movable = Effects::is_movable(func, inst);
            if varies || !is_movable {
                func.dfg
                    .inst_results(inst)
                    .iter()
                    .for_each(|&result| varies_in[result] = lp.into());
            }
            match cx.effect(inst) {
                _ if is_movable || cx.is_cold(block) => {}
                effect if effect.is_barrier() => hopeless.extend([lp]),
                _ if is_lenient => promising.extend([lp]),
                Effect::Load(_) | Effect::Call(_) if !varies => promising.extend([lp]),
                Effect::Check if ir::Test::of(func, inst).is_some() || !varies => {
                    promising.extend([lp])
                }
                Effect::Branch
                    if cx
                        .graph()
                        .succs(block)
                        .iter()
                        .any(|&succ| ir::ends_in_trap(func, succ)) =>
                {
                    promising.extend([lp])
                }
                _ => {}
            }
        }
    }
    let describe = |lp| {
        let header = structure.header(lp);
        let leaves = |block| {
            cx.graph()
                .succs(block)
                .iter()
                .any(|&succ| !structure.contains(lp, succ))
        };
        let mut latches = cx
            .graph()
            .preds(header)
            .filter(|edge| structure.contains(lp, edge.from));
        // A latch that does nothing but jump only carries the arguments of a test at the bottom.
        let works = |block| func.layout.block_insts(block).nth(1).is_some();
        (
            header,
            leaves(header) && latches.all(|edge| !leaves(edge.from) && works(edge.from)),
        )
    };
    promising
        .iter()
        .filter(|&lp| !hopeless.contains(lp))
        .map(describe)
        .collect()
}
