//! Decides, at little cost, how much of the pipeline a function deserves.
//!
//! Code that has been through an optimising compiler has no redundant accesses left, and its loops
//! are already rotated and unrolled. Sweeping it again would cost as much as compiling it. So a
//! sample of each large function is searched for an access that plainly repeats another. If there is
//! none, its innermost loops decide. One that has something to hoist and looks raw earns the function
//! every pass after all. Otherwise only loops with checks are looked at, since those may have been
//! added after that compiler ran.

use crate::alias::region_id;
use crate::cfg::Loop;
use crate::context::Context;
use crate::ir::{self, Effect, Effects, Linear};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Value};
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

/// How many invariant loads of one loop are compared with its stores.
const MAX_INVARIANTS_TRIED: usize = 16;

/// A longer chain of value aliases is resolved before anything else.
const MAX_ALIAS_CHAIN: usize = 64;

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
    if has_long_alias_chain(cx.func()) {
        cx.func.dfg.resolve_all_aliases();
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
        assess_loops(cx, size)
    }
}

/// Resolving all aliases costs more than the rest of triage, so it is done only where following
/// them one by one might cost more still.
fn has_long_alias_chain(func: &Function) -> bool {
    let next = |&value: &Value| {
        // A gap in the numbering is an alias of no value.
        let original = func.dfg.value_alias_dest_for_serialization(value);
        original.filter(|original| original.index() < func.dfg.num_values())
    };
    let mut values = (0..func.dfg.num_values()).map(Value::new);
    values.any(|value| {
        std::iter::successors(Some(value), next)
            .nth(MAX_ALIAS_CHAIN)
            .is_some()
    })
}

fn may_have_cycle(cx: &Context) -> bool {
    let mut passed = EntitySet::new();
    cx.func().layout.blocks().any(|block| {
        passed.insert(block);
        cx.graph()
            .succs(block)
            .iter()
            .any(|&succ| passed.contains(succ))
    })
}

fn assess_loops(cx: &mut Context, size: usize) -> Effort {
    if !may_have_cycle(cx) {
        return Effort::None;
    }
    let mut effort = Effort::None;
    for (header, candidate) in candidates(cx) {
        let first = ir::first_inst(cx.func(), header);
        let is_promising = candidate.has_check || !candidate.invariants.is_empty();
        let is_raw = size <= KERNEL || candidate.tests_at_top;
        if size <= KERNEL / 2
            || is_promising && (is_raw || has_repeat(cx, first) || has_unhoisted(cx, &candidate))
        {
            return Effort::Full;
        }
        if candidate.has_check {
            cx.tables.block_marks[header].promising = true;
            effort = Effort::MarkedLoops;
        }
    }
    effort
}

/// Whether, from `first` on, an access repeats another with nothing between that might change it.
fn has_repeat(cx: &mut Context, first: Inst) -> bool {
    let mut seen = SmallVec::<[(Linear, Option<u32>, bool); 32]>::new();
    let mut next = cx.func().layout.inst_block(first).map(|_| first);
    for _ in 0..WINDOW {
        let is_live = |&inst: &Inst| cx.graph().is_reachable(ir::block_of(cx.func(), inst));
        let Some(inst) = next.filter(is_live) else {
            break;
        };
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

/// Whether an invariant instruction is left that no store of the loop accounts for.
fn has_unhoisted(cx: &mut Context, candidate: &Candidate) -> bool {
    candidate
        .invariants
        .iter()
        .take(MAX_INVARIANTS_TRIED)
        .any(|&inst| {
            let location = cx.access(inst).map(|load| cx.location(&load));
            location.is_none_or(|location| {
                !candidate
                    .stores
                    .iter()
                    .any(|&store| cx.may_write(store, &location))
            })
        })
}

/// An innermost loop with no barrier on a hot path.
#[derive(Clone, Default)]
struct Candidate {
    has_check: bool,
    /// Loads, calls and trapping operations whose operands are invariant.
    invariants: Vec<Inst>,
    stores: Vec<Inst>,
    tests_at_top: bool,
}

/// The candidates, each with its header.
fn candidates(cx: &mut Context) -> Vec<(Block, Candidate)> {
    let structure = cx.structure();
    let (func, graph) = (cx.func(), cx.graph());
    let mut varies_in = SecondaryMap::<Value, PackedOption<Loop>>::new();
    let mut found = SecondaryMap::<Loop, Candidate>::new();
    let mut hopeless = EntitySet::new();
    for block in structure.rpo() {
        let is_open = |&lp: &Loop| structure.height(lp) == 0 && !hopeless.contains(lp);
        let Some(lp) = structure.loop_of(block).filter(is_open) else {
            continue;
        };
        for &param in func.dfg.block_params(block) {
            varies_in[param] = lp.into();
        }
        let leads_to_trap = || {
            graph
                .succs(block)
                .iter()
                .any(|&succ| ir::ends_in_trap(func, succ))
        };
        for inst in func.layout.block_insts(block) {
            let varies = func
                .dfg
                .inst_args(inst)
                .iter()
                .any(|&arg| varies_in[func.dfg.resolve_aliases(arg)] == lp.into());
            let is_movable = Effects::is_movable(func, inst);
            for &result in func
                .dfg
                .inst_results(inst)
                .iter()
                .filter(|_| varies || !is_movable)
            {
                varies_in[result] = lp.into();
            }
            match cx.effect(inst) {
                _ if is_movable || cx.is_cold(block) => {}
                effect if effect.is_barrier() => hopeless.extend([lp]),
                Effect::Store(_) => found[lp].stores.push(inst),
                Effect::Load(_) | Effect::Call(_) | Effect::Check if !varies => {
                    found[lp].invariants.push(inst)
                }
                Effect::Check => found[lp].has_check |= ir::Test::of(func, inst).is_some(),
                Effect::Branch => found[lp].has_check |= leads_to_trap(),
                _ => {}
            }
        }
    }
    let describe = |lp| {
        let header = structure.header(lp);
        let leaves = |block| {
            graph
                .succs(block)
                .iter()
                .any(|&succ| !structure.contains(lp, succ))
        };
        let mut latches = graph
            .preds(header)
            .filter(|edge| structure.contains(lp, edge.from));
        // A latch that does nothing but jump only carries the arguments of a test at the bottom.
        let works = |block| func.layout.block_insts(block).nth(1).is_some();
        found[lp].tests_at_top =
            leaves(header) && latches.all(|edge| !leaves(edge.from) && works(edge.from));
        (header, std::mem::take(&mut found[lp]))
    };
    let open = structure
        .loops()
        .filter(|&lp| structure.height(lp) == 0 && !hopeless.contains(lp));
    open.map(describe).collect()
}
