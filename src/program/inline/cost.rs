//! Whether inlining a call pays.
//!
//! Each callee is profiled once: its size, and how much of that goes away if certain arguments are
//! constants or point into the caller's frame. A call's *cost* is what remains, less the call itself.
//! It is inlined if that is below a threshold, which rises with the call's frequency.
//!
//! Sizes are in machine instructions, roughly.

use super::body::{Body, all_insts};
use super::{Hint, Traits};
use crate::cfg::Structure;
use crate::ir::{self, Access, Effects};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

/// The thresholds for a call that is cold, that runs about once per activation, and that is in a loop.
const COLD: i32 = 0;
const PLAIN: i32 = 30;
const HOT: i32 = 100;

/// What a hint multiplies the threshold by.
const HINTED: i32 = 2;

/// The largest callee that is moved into its only caller. The time of the register allocator grows
/// faster than the function.
const MAX_MOVED: i32 = 3000;

/// What a call costs besides its arguments: the transfer, the frame, and the registers that it clobbers.
const CALL: i32 = 5;

/// What it is worth to learn the target of an indirect call, or a divisor.
const KNOWN_TARGET: i32 = 40;
const KNOWN_DIVISOR: i32 = 10;

/// A set of parameters, by position. The last bit stands for everything else.
type Inputs = u32;
const OTHER: Inputs = 1 << 31;

fn input(position: usize) -> Inputs {
    1 << position.min(31)
}

/// How many instructions a function may have, and still be worth profiling.
pub(super) fn max_length(traits: Traits) -> usize {
    match traits {
        _ if traits.hint == Hint::Always || traits.callers == Some(1) => 2 * MAX_MOVED as usize,
        _ => 4 * (HOT * HINTED) as usize,
    }
}

/// The size of a callee, and what arguments would take off it.
pub(super) struct Profile {
    pub size: i32,
    pub has_loop: bool,
    pub calls: usize,
    /// What is saved if all of a set of parameters are constant.
    if_constant: SmallVec<[(Inputs, i32); 4]>,
    /// What is saved if a parameter points into a slot.
    if_slot: SmallVec<[(Inputs, i32); 4]>,
}

fn credit(savings: &mut SmallVec<[(Inputs, i32); 4]>, inputs: Inputs, amount: i32) {
    const MAX_SETS: usize = 16;
    if inputs == 0 || inputs & OTHER != 0 {
        return;
    }
    match savings.iter().position(|entry| entry.0 == inputs) {
        Some(index) => savings[index].1 += amount,
        None if savings.len() < MAX_SETS => savings.push((inputs, amount)),
        None => {}
    }
}

impl Profile {
    /// Profiles a dense copy.
    pub(super) fn of(func: &Function) -> Self {
        let mut profile = Self {
            size: 0,
            has_loop: false,
            calls: 0,
            if_constant: SmallVec::new(),
            if_slot: SmallVec::new(),
        };
        let entry = func.layout.entry_block().expect("it has a body");
        let mut inputs = SecondaryMap::<Value, Inputs>::with_default(OTHER);
        // The parameter that a value is an offset from.
        let mut bases = SecondaryMap::<Value, Inputs>::new();
        for (position, &param) in func.dfg.block_params(entry).iter().enumerate() {
            (inputs[param], bases[param]) = (input(position), input(position));
        }
        let mut sizes = SecondaryMap::<Block, i32>::new();
        let mut branches = Vec::new();
        for inst in all_insts(func) {
            let (block, size) = (ir::block_of(func, inst), size_of(func, inst));
            sizes[block] += size;
            profile.size += size;
            profile.calls += usize::from(ir::opcode(func, inst).is_call());
            let args = func.dfg.inst_args(inst);
            let all = args.iter().fold(0, |all, &arg| all | inputs[arg]);
            let saved = &mut profile.if_constant;
            match ir::opcode(func, inst) {
                Opcode::Brif | Opcode::BrTable => branches.push((block, all)),
                Opcode::Trapz | Opcode::Trapnz => credit(saved, all, size),
                Opcode::CallIndirect => credit(saved, inputs[args[0]], KNOWN_TARGET),
                Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem => {
                    credit(saved, inputs[args[1]], KNOWN_DIVISOR)
                }
                opcode if Effects::is_pure(func, inst) => {
                    credit(saved, all, size);
                    for &result in func.dfg.inst_results(inst) {
                        inputs[result] = all;
                        if opcode == Opcode::Iadd && inputs[args[1]] == 0 {
                            bases[result] = bases[args[0]];
                        }
                    }
                }
                _ => {
                    if let Some(access) = Access::of(func, inst) {
                        credit(&mut profile.if_slot, bases[access.pointer], size);
                    }
                }
            }
            if ir::opcode(func, inst).is_branch() {
                profile.has_loop |= func.block_successors(block).any(|succ| succ <= block);
            }
        }
        branches.retain(|&(_, inputs)| inputs & OTHER == 0);
        if !branches.is_empty() {
            profile.credit_dead_arms(func, &branches, sizes);
        }
        profile
    }

    /// A branch on constants keeps one of the arms that it dominates.
    fn credit_dead_arms(
        &mut self,
        func: &Function,
        branches: &[(Block, Inputs)],
        mut sizes: SecondaryMap<Block, i32>,
    ) {
        let mut structure = Structure::default();
        structure.compute(func);
        let mut entries = SecondaryMap::<Block, u32>::new();
        for block in structure.rpo().rev() {
            (func.block_successors(block)).for_each(|succ| entries[succ] += 1);
            if let Some(parent) = structure.dominators.idom(block) {
                sizes[parent] += sizes[block];
            }
        }
        for &(block, inputs) in branches {
            let arms = func.block_successors(block).filter(|&it| entries[it] == 1);
            let arms: SmallVec<[i32; 2]> = arms.map(|arm| sizes[arm]).collect();
            let dead = arms.iter().sum::<i32>() - arms.iter().max().map_or(0, |max| max * 3 / 4);
            credit(&mut self.if_constant, inputs, 1 + dead);
        }
    }

    /// By how much inlining `call` makes its function grow.
    pub(super) fn cost(&self, func: &Function, call: Inst) -> i32 {
        let args = func.dfg.inst_variable_args(call);
        let (mut constants, mut slots) = (0, 0);
        for (position, &arg) in args.iter().enumerate() {
            if points_into_slot(func, arg) {
                slots |= input(position);
            } else if ir::is_constant(func, arg) {
                constants |= input(position);
            }
        }
        let saved = |savings: &[(Inputs, i32)], known: Inputs| -> i32 {
            let applicable = savings.iter().filter(|entry| entry.0 & !known == 0);
            applicable.map(|entry| entry.1).sum()
        };
        let saved = saved(&self.if_constant, constants) + saved(&self.if_slot, slots);
        self.size - saved.min(self.size * 3 / 4) - CALL - args.len() as i32
    }
}

fn points_into_slot(func: &Function, value: Value) -> bool {
    let base = match ir::binary(func, value) {
        Some((Opcode::Iadd, [base, _])) => base,
        _ => value,
    };
    ir::defining_inst(func, base).is_some_and(|inst| ir::opcode(func, inst) == Opcode::StackAddr)
}

fn size_of(func: &Function, inst: Inst) -> i32 {
    let args = func.dfg.inst_args(inst);
    match ir::opcode(func, inst) {
        Opcode::Jump | Opcode::Return | Opcode::Trap | Opcode::Ireduce => 0,
        Opcode::BrTable => 4 + ir::destinations(func, ir::block_of(func, inst)).len() as i32 / 4,
        opcode if opcode.is_call() => 2 + args.len() as i32,
        _ if args.is_empty() && Effects::is_pure(func, inst) => 0,
        _ => 1,
    }
}

/// How often a call runs, for each activation of its function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Frequency {
    Cold,
    Plain,
    Hot,
}

/// Whether a call of this `cost` is worth inlining.
pub(super) fn pays(body: &Body, cost: i32, frequency: Frequency) -> bool {
    let Traits { hint, callers } = body.traits;
    let threshold = match frequency {
        _ if hint == Hint::Always => MAX_MOVED,
        Frequency::Cold => COLD,
        _ if callers == Some(1) => MAX_MOVED,
        Frequency::Plain => PLAIN,
        Frequency::Hot => HOT,
    };
    let threshold = match hint {
        Hint::Inline => (threshold * HINTED).min(MAX_MOVED),
        _ => threshold,
    };
    // If all calls are inlined, the original goes.
    let refund = callers.map_or(0, |callers| body.profile.size / callers.max(1) as i32);
    match frequency {
        Frequency::Cold => cost <= threshold,
        _ if callers == Some(1) => cost <= threshold,
        _ => cost - refund <= threshold,
    }
}
