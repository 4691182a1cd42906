//! Keeps Cranelift's own alias analysis from undoing our promises.
//!
//! After us, Cranelift merges a load with a dominating access to the same address unless a call, a
//! fence, or a store of the load's own region or of none lies between. Our edits may have copied a
//! load ahead of its loop, or removed the store that kept two loads apart. So a `sequence_point`,
//! which counts as a fence but emits no code, goes ahead of
//!
//! - each poll;
//! - each access without a region that may follow a store with one;
//! - each store that may overwrite the one before it, if that one's trap would be lost, or if it has
//!   no region and lies in another block, where Cranelift overlooks a call on a side path;
//! - each trapping store that may now be seen to write back what was loaded, which Cranelift would
//!   delete together with its trap;
//! - each endless path, which Cranelift overlooks when it asks whether a store is overwritten; and
//! - each volatile access.
//!
//! Cranelift also names the memory state at a join after the block's first instruction. If that is
//! a store in a loop, it takes the store for unobserved by the next trip, and deletes it when the
//! same address is stored to after the loop. So no join is left starting with a store.
//!
//! Lastly, it fuses a branch with a block that only traps, and keeps the branch's source location.
//! So such a branch is given the trap's.
//!
//! This is no optimisation. It runs last, whatever the list of passes.

use crate::alias::{Alias, Object};
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Atom, Base, Effect, Numbering};
use crate::memssa::State;
use crate::promises::Regions;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Opcode, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// A stored value of more operations than this is taken to fold.
const MAX_OPERATIONS: usize = 16;

pub(crate) fn run(cx: &mut Context, has_polls: bool) {
    let mut exposed = Vec::new();
    if cx.promises().volatile != Regions::None {
        let func = cx.func();
        let insts = func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block));
        exposed.extend(insts.filter(|&inst| {
            Access::of(func, inst)
                .is_some_and(|access| cx.tables.aliases.effects.is_volatile(func, &access))
        }));
    }
    if cx.edits > 0 && has_polls {
        find_polls(cx, &mut exposed);
    }
    if cx.edits > 0 {
        find_stores(cx, &mut exposed);
        find_endless_paths(cx, &mut exposed);
        pad_joins(cx);
        locate_trapping_branches(cx);
    }
    fence_all(cx, exposed.drain(..));
    if cx.edits > 0 && cx.func().dfg.alias_regions.len() > 0 {
        find_plain_accesses(cx, &mut exposed);
        fence_all(cx, exposed.into_iter());
    }
}

fn fence_all(cx: &mut Context, insts: impl Iterator<Item = Inst>) {
    for inst in insts {
        let previous = cx.func().layout.prev_inst(inst);
        if previous.is_none_or(|previous| ir::opcode(cx.func(), previous) != Opcode::SequencePoint)
        {
            cx.insert(inst, |at| at.ins().sequence_point());
        }
    }
}

fn pad_joins(cx: &mut Context) {
    let func = cx.func();
    let joins = func
        .layout
        .blocks()
        .filter(|&block| cx.graph().all_preds(block).len() > 1);
    let firsts = joins.map(|block| ir::first_inst(func, block));
    for store in firsts
        .filter(|&inst| ir::opcode(func, inst).can_store())
        .collect::<Vec<_>>()
    {
        cx.insert(store, |at| edit::integer(at, ir::WORD, 0));
    }
}

fn is_fence(cx: &Context, inst: Inst) -> bool {
    match cx.effect(inst) {
        Effect::Call(_) => true,
        Effect::Barrier => {
            Access::of(cx.func(), inst).is_none()
                && ir::opcode(cx.func(), inst) != Opcode::StackSwitch
        }
        _ => false,
    }
}

fn find_polls(cx: &Context, exposed: &mut Vec<Inst>) {
    let marks = cx.tables.inst_marks.iter();
    let polls = marks.filter(|(_, marks)| marks.poll).map(|(inst, _)| inst);
    let is_placed = |&inst: &Inst| cx.func().layout.inst_block(inst).is_some();
    exposed.extend((polls.filter(is_placed)).filter(|&inst| cx.access(inst).is_some()));
}

/// Finds where a path gives up all hope of leaving the function.
fn find_endless_paths(cx: &Context, exposed: &mut Vec<Inst>) {
    let (graph, blocks) = (cx.graph(), || cx.func().layout.blocks());
    let mut work: Vec<_> = blocks().filter(|&it| graph.succs(it).is_empty()).collect();
    let mut may_leave = EntitySet::with_capacity(cx.func().dfg.num_blocks());
    while let Some(block) = work.pop() {
        if may_leave.insert(block) {
            work.extend(graph.preds(block).map(|edge| edge.from));
        }
    }
    let is_start = |&block: &Block| {
        !may_leave.contains(block) && graph.preds(block).any(|edge| may_leave.contains(edge.from))
    };
    exposed.extend(
        blocks()
            .filter(is_start)
            .map(|block| ir::first_inst(cx.func(), block)),
    );
}

fn locate_trapping_branches(cx: &mut Context) {
    let func = cx.func();
    let mut branches = Vec::new();
    for block in func
        .layout
        .blocks()
        .filter(|&block| ir::ends_in_trap(func, block))
    {
        let (trap, mut others) = (
            ir::terminator(func, block),
            func.layout.block_insts(block).rev().skip(1),
        );
        if others.all(|inst| cx.effect(inst).is_removable()) {
            let sources = cx
                .graph()
                .preds(block)
                .map(|edge| ir::terminator(func, edge.from));
            branches.extend(
                sources
                    .filter(|&branch| ir::opcode(func, branch) == Opcode::Brif)
                    .map(|branch| (trap, branch)),
            );
        }
    }
    for (trap, branch) in branches {
        cx.inherit(trap, branch);
    }
}

/// Whether Cranelift might wrongly delete the store before `store` as dead.
fn endangers_last_store(cx: &mut Context, store: &Access) -> bool {
    let State::Def(last) = cx.state_before(store.inst) else {
        return false;
    };
    let func = cx.func();
    let is_at_risk = |last: &Access| {
        let moves_trap = store.may_trap() && func.srclocs[last.inst] != func.srclocs[store.inst];
        let is_apart = ir::block_of(func, last.inst) != ir::block_of(func, store.inst);
        last.flags.trap_code() == store.flags.trap_code()
            && (moves_trap || is_apart && store.region().is_none())
    };
    let last = cx.access(last).filter(is_at_risk);
    last.is_some_and(|last| may_coincide(cx, &last, store) && !follows_trap(cx, store, &last))
}

/// Whether Cranelift might see that two accesses have one address. Its rewrite rules fold operands
/// that are opaque to us, but leave the offsets alone.
fn may_coincide(cx: &mut Context, a: &Access, b: &Access) -> bool {
    a.offset == b.offset && a.size() == b.size() && {
        let (a, b) = (cx.location(a), cx.location(b));
        matches!(cx.aliases().alias(&a, &b), Alias::May | Alias::Must)
    }
}

/// Whether `store`'s block has something that may trap since `last`, which keeps that one alive.
fn follows_trap(cx: &Context, store: &Access, last: &Access) -> bool {
    let previous = |&inst: &Inst| cx.func().layout.prev_inst(inst);
    let between = std::iter::successors(previous(&store.inst), previous);
    (between.take_while(|&inst| inst != last.inst)).any(|inst| cx.effect(inst).may_trap())
}

fn find_stores(cx: &mut Context, exposed: &mut Vec<Inst>) {
    let func = cx.func();
    let insts = func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block));
    let stores = insts.filter_map(|inst| Access::of(func, inst));
    for store in stores.filter(|access| access.is_store).collect::<Vec<_>>() {
        if endangers_last_store(cx, &store) || store.may_trap() && may_write_back(cx, &store) {
            exposed.push(store.inst);
        }
    }
}

/// Whether Cranelift might see that `store` writes what was loaded from there: a copy whose address
/// may fold to the load's, or a value that may fold to a load of the same address.
fn may_write_back(cx: &mut Context, store: &Access) -> bool {
    let number = cx.number(store.value);
    let numbering = &cx.tables.aliases.numbering;
    let leaves = SmallVec::<[Value; 4]>::from_slice(numbering.leaves(number.base));
    let may_fold = match leaves.len() {
        1 => {
            number.offset == 0
                || numbering
                    .terms(number.base)
                    .any(|term| !matches!(term.0, Atom::Leaf(_)))
        }
        _ => may_lose_an_operand(numbering, number.base),
    };
    may_fold
        && leaves.into_iter().any(|leaf| {
            let load = ir::defining_inst(cx.func(), leaf).and_then(|inst| cx.access(inst));
            load.is_some_and(|load| {
                cx.address(&load) == cx.address(store)
                    || cx.number(leaf) == number && may_coincide(cx, &load, store)
            })
        })
}

/// A rewrite rule can drop an operand only where a constant takes part or a value occurs twice, and
/// never drops a floating-point sum or product. Sparing the rest keeps `a[i] += y` one instruction.
fn may_lose_an_operand(numbering: &Numbering, root: Base) -> bool {
    let (mut work, mut seen) = (vec![root], SmallVec::<[Value; 4]>::new());
    for _ in 0..MAX_OPERATIONS {
        let Some(base) = work.pop() else {
            return false;
        };
        for (atom, _) in numbering.terms(base) {
            match atom {
                Atom::Leaf(leaf) if seen.contains(leaf) => return true,
                Atom::Leaf(leaf) => seen.push(*leaf),
                Atom::Operation { shape, .. }
                    if base == root && is_float_arithmetic(shape.opcode()) => {}
                Atom::Operation { operands, .. } => {
                    if operands.is_empty() || operands.iter().any(|it| it.base == Base::ZERO) {
                        return true;
                    }
                    work.extend(operands.iter().map(|operand| operand.base));
                }
            }
        }
    }
    true
}

fn is_float_arithmetic(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fma)
}

fn find_plain_accesses(cx: &mut Context, exposed: &mut Vec<Inst>) {
    let order = cx.graph().rpo();
    let accesses =
        || ir::insts_of(cx.func(), &order).filter_map(|inst| Access::of(cx.func(), inst));
    let is_plain = |access: &Access| access.region().is_none() && !access.flags.readonly();
    if !accesses().any(|access| is_plain(&access)) {
        return;
    }
    let tagged: Vec<_> = accesses()
        .filter(|access| access.is_store && access.region().is_some())
        .collect();
    if tagged.is_empty() {
        return;
    }
    cx.trace_pointers();
    let aliases = &cx.tables.aliases;
    let written: FxHashSet<Object> = tagged
        .iter()
        .map(|store| aliases.object(cx.func(), store.pointer))
        .collect();
    let mut passed = EntitySet::new();
    let mut leaves_dirty = SecondaryMap::<Block, bool>::new();
    for &block in &order {
        let mut dirty = cx
            .graph()
            .preds(block)
            .any(|edge| leaves_dirty[edge.from] || !passed.contains(edge.from));
        for inst in cx.func().layout.block_insts(block) {
            match Access::of(cx.func(), inst) {
                Some(store) if store.is_store && !is_plain(&store) => dirty = true,
                Some(access) if dirty && is_plain(&access) => {
                    let object = aliases.object(cx.func(), access.pointer);
                    if !aliases.is_isolated(object) || written.contains(&object) {
                        exposed.push(inst);
                        dirty = false;
                    }
                }
                _ => dirty &= !is_fence(cx, inst),
            }
        }
        leaves_dirty[block] = dirty;
        passed.insert(block);
    }
}
