//! Keeps Cranelift's own passes, which run after ours, from undoing our promises.
//!
//! Some of its rewrites are wrong by our rules. On the input they may be held back by an access
//! that we remove, or miss an equality that we bring to light. So this is the list of all that it
//! does to instructions with effects, when each rewrite is wrong, and what prevents that. The usual
//! means is a `sequence_point`, a fence to Cranelift that emits no code.
//!
//! | Rewrite | Wrong if | Prevented in |
//! |---|---|---|
//! | *Alias analysis* | | |
//! | A load takes the value of a dominating access to the same address, unless a fence or a store of its region lies between | It is a poll or volatile | [`must_stay`] |
//! | | It lies in a cycle that the other access is outside of, so that it never sees another thread's store | [`accesses`] |
//! | | Of it and a store between the two, only one has a region | [`accesses`] |
//! | | It is an `atomic_load` after another that starts a block (0.135) | [`must_stay`] |
//! | | `interrupt_poll` lies between, which is no fence (0.139) | [`must_stay`] |
//! | A store of the value that such a load would take is deleted | It would have faulted; the value is wrong, as above; or the store before it may trap and is later found observed, which fails an assertion | [`accesses`] |
//! | | It is volatile, or an `atomic_store` (to 0.137) | [`must_stay`] |
//! | A store is deleted if the next of its region overwrites it, post-dominates it, and nothing is seen to observe it | The two report faults at different source locations; a path between them never ends (to 0.137), makes a call, or joins another and reads it (0.139); or it is read without its region | [`accesses`] |
//! | The state at the start of a block is named after its first instruction (0.135) | That is a store, whose value then stands for other regions too | [`pad_blocks`] |
//! | *E-graph* | | |
//! | A `readonly notrap can_move` load is merged, hoisted out of loops, and sunk to its first use | An operand exists earlier than in the input, or its region is stored to | [`movable`](super::movable) |
//! | A `readonly` load is merged with a dominating one (from 0.138) | We moved it ahead of the store that initialises it | [`Access::speculative_flags`] |
//! | Other pure instructions are rewritten, merged, hoisted and sunk | The condition of a Spectre guard has become constant | `pipeline::spectre` |
//! | A check is merged with a dominating one, or folded; so is a branch on a constant | Never | |
//! | A branch to a block that only traps becomes a conditional trap | The two have different source locations | [`locations`] |
//! | *Lowering* | | |
//! | A load that has one use, and no effect between it and that use, is folded into its user | It may trap, and so reports the user's source location | [`locations`] |
//! | The same, for a vector that is compared as floats | Without AVX, the address is not aligned | [`alignment`] |
//! | An unused `notrap` load is dropped (from 0.136) | Never | |
//!
//! This is no optimisation. It runs last, whatever the list of passes, in a few sweeps that need
//! only dominators and loops. A function that no pass has changed is Cranelift's to compile as it
//! would have, and gets fences for its volatile regions alone.

mod accesses;
mod alignment;
pub(crate) mod locations;
mod samples;

pub(crate) use locations::survey;

use super::release;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Effect};
use crate::promises::Regions;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, InstBuilder, Opcode};

pub(crate) fn run(cx: &mut Context) {
    if cx.edits > 0 {
        let exposed = accesses::find_exposed(cx);
        fence_all(cx, exposed);
        let exposed = locations::find_exposed(cx);
        fence_all(cx, exposed);
        let exposed = alignment::find_exposed(cx);
        fence_all(cx, exposed);
        locations::locate_trapping_branches(cx);
        if release::NAMES_STATES_BY_FIRST_INST {
            pad_blocks(cx);
        }
    } else if cx.promises().volatile != Regions::None {
        let layout = &cx.func().layout;
        let insts = layout.blocks().flat_map(|block| layout.block_insts(block));
        let exposed = insts.filter(|&inst| is_declared_volatile(cx, inst));
        fence_all(cx, exposed.collect());
    }
}

/// Puts a fence ahead of each of `insts`.
fn fence_all(cx: &mut Context, insts: Vec<Inst>) {
    let is_fence = |cx: &Context, inst| ir::opcode(cx.func(), inst) == Opcode::SequencePoint;
    for inst in insts {
        let previous = cx.func().layout.prev_inst(inst);
        if !is_fence(cx, inst) && !previous.is_some_and(|previous| is_fence(cx, previous)) {
            cx.insert(inst, |at| at.ins().sequence_point());
        }
    }
}

fn is_declared_volatile(cx: &Context, inst: Inst) -> bool {
    let effects = &cx.tables.aliases.effects;
    Access::of(cx.func(), inst).is_some_and(|access| effects.is_volatile(cx.func(), &access))
}

/// Whether `inst`, which has `effect`, needs a fence whatever precedes it.
fn must_stay(cx: &Context, inst: Inst, effect: &Effect) -> bool {
    match (effect, ir::opcode(cx.func(), inst)) {
        (Effect::Load(_), _) => cx.is_poll(inst),
        (_, Opcode::AtomicLoad) => release::NAMES_STATES_BY_FIRST_INST,
        (_, Opcode::AtomicStore) => release::DELETES_ATOMIC_STORES,
        (Effect::Barrier, _) => !release::is_fence(cx.func(), inst),
        _ => false,
    }
}

/// Leaves no store at the start of a block whose state may be named after it. A block with one
/// predecessor is so named too if the analysis visits it twice, which matters only across regions.
fn pad_blocks(cx: &mut Context) {
    let func = cx.func();
    let is_exposed = |&block: &_| {
        let store = Access::of(func, ir::first_inst(func, block)).filter(|it| it.is_store);
        let preds = cx.graph().all_preds(block).len();
        store.is_some_and(|store| preds > 1 || preds == 1 && store.region().is_some())
    };
    let exposed: Vec<_> = func.layout.blocks().filter(is_exposed).collect();
    for block in exposed {
        let store = ir::first_inst(cx.func(), block);
        cx.insert(store, |at| edit::integer(at, ir::WORD, 0));
    }
}
