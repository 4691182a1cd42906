//! Keeps `can_move` true, whatever the passes do.
//!
//! The flag says that a load is safe wherever its operands exist. That is a fact about the input:
//! forwarding, promotion, hoisting, threading and Cranelift's own passes can each make an operand
//! exist earlier, above the test that guarded it.
//!
//! ```text
//! brif v0, block1, block2                     brif v0, block1, block2
//! block1:                               =>    block1:
//!     v1 = load notrap v9  ; holds v0             v2 = load notrap readonly v0
//!     v2 = load notrap readonly can_move v1
//! ```
//!
//! So no pass is asked to think of it. Before the first one runs, the loads are split in two:
//!
//! - One whose address is a function of the parameters alone is safe throughout the function. It
//!   keeps the flag for as long as its address keeps its number, which is checked after each pass.
//! - Any other spends its promise at once. It leaves the loops that Cranelift would have taken it
//!   out of, and loses the flag.
//!
//! A body that is inlined must lose all its flags, since its parameters exist earlier in the caller.
//! [`Movable::reconsider`] sees to that within a session, and [`ir::pinned_flags`] outside one.
//!
//! Each check costs time in proportion to the number of such loads.

use crate::cfg::Structure;
use crate::collections::FxHashSet;
use crate::context::Context;
use crate::ir::{self, Access, Effects, Linear};
use crate::promises::Regions;
use alloc::vec::Vec;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};

/// The loads that still have the flag.
#[derive(Default)]
pub(crate) struct Movable {
    /// The address and size of each range of bytes that can be read anywhere in the function.
    readable: FxHashSet<(Linear, u32)>,
    /// Each load, as it was when it was last found to read such a range.
    loads: Vec<(Inst, InstructionData)>,
    /// How many of the function's instructions have been looked at.
    scanned: usize,
}

impl Movable {
    /// Settles the promises of the input, which no pass has edited yet.
    pub(crate) fn settle(cx: &mut Context) -> Self {
        let mut this = Self::default();
        let loads = this.new_loads(cx.func());
        pin_inconstant_loads(cx, &loads);
        let mut dependent = Vec::new();
        for load in loads {
            if as_speculatable(cx.func(), load.inst).is_none() {
                continue;
            }
            let address = cx.address(&load);
            let leaves = cx.tables.aliases.numbering.leaves(address.base);
            if leaves.iter().all(|&leaf| is_parameter(cx.func(), leaf)) {
                this.readable.insert((address, load.size()));
                (this.loads).push((load.inst, cx.func().dfg.insts[load.inst]));
            } else {
                dependent.push(load.inst);
            }
        }
        if !dependent.is_empty() && cx.may_speculate() {
            hoist(cx, &dependent);
        }
        dependent.into_iter().for_each(|load| pin(cx, load));
        this
    }

    /// Takes the flag from each load, old or new, that edits have given an address about which the
    /// input promised nothing.
    pub(crate) fn reconsider(&mut self, cx: &mut Context) {
        let mut doubtful: Vec<_> = (self.new_loads(cx.func()).iter())
            .map(|load| load.inst)
            .collect();
        self.loads.retain(|&(inst, checked)| {
            let func = cx.func();
            let is_intact =
                func.dfg.insts[inst] == checked && is_parameter(func, func.dfg.inst_args(inst)[0]);
            if !is_intact {
                doubtful.push(inst);
            }
            is_intact
        });
        // A load that loses the flag takes with it the numbers of the addresses that it feeds.
        loop {
            doubtful.retain(|&inst| as_speculatable(cx.func(), inst).is_some());
            let mut is_false = |inst: &mut Inst| {
                let load = Access::of(cx.func(), *inst).expect("only loads are kept");
                !self.readable.contains(&(cx.address(&load), load.size()))
            };
            let lost: Vec<_> = doubtful.extract_if(.., &mut is_false).collect();
            if lost.is_empty() {
                break;
            }
            lost.into_iter().for_each(|load| pin(cx, load));
        }
        let insts = &cx.func().dfg.insts;
        (self.loads).extend(doubtful.into_iter().map(|inst| (inst, insts[inst])));
    }

    fn new_loads(&mut self, func: &Function) -> Vec<Access> {
        let first = core::mem::replace(&mut self.scanned, func.dfg.num_insts());
        let insts = (first..self.scanned).map(Inst::new);
        insts.filter_map(|it| as_speculatable(func, it)).collect()
    }
}

#[inline]
fn as_speculatable(func: &Function, inst: Inst) -> Option<Access> {
    match func.dfg.insts[inst] {
        InstructionData::Load { flags, .. }
            if func.dfg.mem_flags[flags].can_move() && func.layout.inst_block(inst).is_some() =>
        {
            Access::of(func, inst).filter(Access::is_speculatable)
        }
        _ => None,
    }
}

fn is_parameter(func: &Function, value: Value) -> bool {
    matches!(func.dfg.value_def(value), ValueDef::Param(block, _)
        if func.layout.entry_block() == Some(block))
}

fn pin(cx: &mut Context, inst: Inst) {
    let load = Access::of(cx.func(), inst).expect("only loads have the flag");
    cx.set_flags(inst, ir::pinned_flags(load.flags));
}

/// Whether Cranelift places `inst` as it likes.
fn floats(func: &Function, inst: Inst) -> bool {
    let is_constant = |load: Access| load.flags.readonly();
    (Effects::is_pure(func, inst) && func.dfg.inst_results(inst).len() == 1)
        || (ir::opcode(func, inst) == Opcode::Load
            && as_speculatable(func, inst).is_some_and(is_constant))
}

/// Moves those of `loads` that float out of each loop that defines none of their operands.
fn hoist(cx: &mut Context, loads: &[Inst]) {
    let structure = cx.structure();
    let func = cx.func();
    let is_hoistable = |&load: &Inst| {
        let block = ir::block_of(func, load);
        floats(func, load) && structure.loop_of(block).is_some() && !cx.is_cold(block)
    };
    let mut wanted = EntitySet::new();
    wanted.extend(loads.iter().copied().filter(is_hoistable));
    if wanted.is_empty() {
        return;
    }
    // For each value that floats, the first block in which all that it depends on exists.
    let mut earliest = SecondaryMap::<Value, PackedOption<Block>>::new();
    let order: Vec<_> = structure.rpo().collect();
    let mut moves = Vec::new();
    for inst in ir::insts_of(func, &order).filter(|&inst| floats(func, inst)) {
        let mut floor = order[0];
        for operand in ir::arguments(func, inst) {
            let block = earliest[operand].expand();
            let block = block.or_else(|| ir::defining_block(func, operand));
            floor = (block.filter(|&block| structure.dominates(floor, block))).unwrap_or(floor);
        }
        earliest[func.dfg.first_result(inst)] = floor.into();
        if wanted.contains(inst) {
            let target = ahead_of_loops(&structure, ir::block_of(func, inst), floor);
            moves.extend(target.map(|target| (inst, target)));
        }
    }
    for (load, target) in moves {
        move_with_operands(cx, &structure, load, target);
    }
}

/// The block ahead of the largest loop that contains `block` but not `floor`.
fn ahead_of_loops(structure: &Structure, block: Block, floor: Block) -> Option<Block> {
    let around = core::iter::successors(structure.loop_of(block), |&lp| structure.parent(lp));
    let left = around.take_while(|&lp| !structure.contains(lp, floor));
    structure.dominators.idom(structure.header(left.last()?))
}

fn move_with_operands(cx: &mut Context, structure: &Structure, load: Inst, target: Block) {
    let mut stack = vec![load];
    while let Some(&inst) = stack.last() {
        let func = cx.func();
        let operands = ir::arguments(func, inst).into_iter();
        let late = (operands.filter_map(|operand| ir::defining_inst(func, operand)))
            .find(|&def| !structure.dominates(ir::block_of(func, def), target));
        match late {
            Some(def) => stack.push(def),
            None => {
                cx.move_to_end(inst, target);
                stack.pop();
            }
        }
    }
}

/// A load that claims to be constant is only taken at its word if nothing here stores to its region,
/// and the region is not volatile.
fn pin_inconstant_loads(cx: &mut Context, loads: &[Access]) {
    if !loads.iter().any(Access::is_constant) {
        return;
    }
    let dfg = &cx.func().dfg;
    let mut written = EntitySet::new();
    for inst in (0..dfg.num_insts()).map(Inst::new) {
        if let InstructionData::Store { flags, .. } = dfg.insts[inst] {
            written.extend(dfg.mem_flags[flags].alias_region());
        }
    }
    let has_volatile = cx.promises().volatile != Regions::None;
    for load in loads.iter().filter(|load| load.is_constant()) {
        if load.region().is_some_and(|region| written.contains(region))
            || has_volatile && cx.access(load.inst).is_none()
        {
            cx.set_flags(load.inst, load.speculative_flags());
        }
    }
}
