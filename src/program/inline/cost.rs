//! Whether inlining a call pays.
//!
//! The callee is walked with what is known of the call's arguments. What constants fold is free, and
//! so are the arms that they rule out and the accesses that a slot of the caller's will absorb. The
//! call's *cost* is the size of the rest, less the call itself. It is inlined if that is within a
//! threshold, which rises with the call's frequency. The walk stops there, so its time is bounded.
//!
//! Sizes are in machine instructions, roughly.

use super::body::{Body, all_insts};
use super::excerpt::Excerpt;
use super::{Hint, Traits};
use crate::budget;
use crate::ir::{self, Access, Effects};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

/// The thresholds for a call that is cold, that runs about once per activation, and that is in a loop.
const COLD: i32 = 0;
const PLAIN: i32 = 20;
const HOT: i32 = 80;

/// What a hint multiplies the threshold by.
const HINTED: i32 = 3;

/// The largest callee that is moved into its only caller. The time of the register allocator grows
/// faster than the function.
const MAX_MOVED: i32 = 2000;

/// What a call costs besides its arguments: the transfer, the frame, and the registers that it clobbers.
const CALL: i32 = 5;

/// What it is worth to learn the target of an indirect call, or a divisor.
const KNOWN_TARGET: i32 = 40;
const KNOWN_DIVISOR: i32 = 10;

/// What an access to a slot of the caller's is worth besides itself: the caller's matching one, and
/// its share in keeping the slot out of registers.
const ABSORBED: i32 = 3;

/// The most that all these come to.
const MAX_BONUS: i32 = 100;

/// How often a call runs, for each activation of its function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Frequency {
    Cold,
    Plain,
    Hot,
}

/// How many instructions a function may have, and still be worth keeping for its callers.
pub(super) fn max_length(traits: Traits) -> usize {
    let size = match traits.hint {
        Hint::Always => 2 * MAX_MOVED,
        _ if traits.is_moved() => MAX_MOVED,
        Hint::Inline => 2 * HOT * HINTED,
        _ => 3 * HOT,
    };
    2 * size as usize
}

/// The highest cost at which a call to `body` is inlined, if it `may_move` to an only caller.
pub(super) fn threshold(body: &Body, frequency: Frequency, may_move: bool) -> i32 {
    let Traits { hint, callers, .. } = body.traits;
    let base = match frequency {
        _ if hint == Hint::Always => return 2 * MAX_MOVED,
        Frequency::Cold => return COLD,
        _ if may_move && body.traits.is_moved() => return MAX_MOVED,
        Frequency::Plain => PLAIN,
        Frequency::Hot => HOT,
    };
    let base = if hint == Hint::Inline {
        base * HINTED
    } else {
        base
    };
    // If all calls are inlined, the original goes.
    let refund = (body.traits.is_disposable).then(|| body.shape.size / callers.max(2) as i32);
    base + refund.unwrap_or(0).min(base)
}

/// What can be said of a callee without a call.
#[derive(Default)]
pub(super) struct Shape {
    pub size: i32,
    /// Its size as the growth budget counts it.
    pub bulk: i32,
    pub calls: usize,
    /// The blocks that a back edge leads to.
    headers: EntitySet<Block>,
}

impl Shape {
    /// Measures a dense copy.
    pub(super) fn of(func: &Function) -> Self {
        let mut shape = Self::default();
        for inst in all_insts(func) {
            let (block, opcode) = (ir::block_of(func, inst), ir::opcode(func, inst));
            shape.size += weight(func, inst, block);
            shape.bulk = shape.bulk.saturating_add(budget::weight(func, inst) as i32);
            shape.calls += usize::from(opcode.is_call());
            if opcode.is_branch() {
                (shape.headers).extend(func.block_successors(block).filter(|&succ| succ <= block));
            }
        }
        shape
    }

    pub(super) fn has_loop(&self) -> bool {
        !self.headers.is_empty()
    }
}

pub(super) fn size_of(func: &Function, inst: Inst) -> i32 {
    let args = func.dfg.inst_args(inst);
    match ir::opcode(func, inst) {
        Opcode::Jump | Opcode::Return | Opcode::Trap | Opcode::Ireduce => 0,
        Opcode::BrTable => 4 + ir::destinations(func, ir::block_of(func, inst)).len() as i32 / 4,
        opcode if opcode.is_call() => 2 + args.len() as i32,
        _ if args.is_empty() && Effects::is_pure(func, inst) => 0,
        _ => 1,
    }
}

/// Cold code takes no room in the caches, so it counts for half.
fn weight(func: &Function, inst: Inst, block: Block) -> i32 {
    let size = size_of(func, inst);
    match size > 1 && func.layout.is_cold(block) {
        true => size / 2,
        false => size,
    }
}

/// What is known of a value of the callee.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Fact {
    /// No edge that is taken has brought a value to this parameter yet.
    #[default]
    Unset,
    Integer(i64),
    Function,
    /// It lies at a constant offset in one of the caller's slots.
    Slot,
    Unknown,
}

impl Fact {
    fn of_argument(func: &Function, value: Value) -> Self {
        let base = match ir::binary(func, value) {
            Some((Opcode::Iadd, [base, offset])) if ir::constant(func, offset).is_some() => base,
            _ => value,
        };
        match ir::defining_inst(func, base).map(|inst| ir::opcode(func, inst)) {
            Some(Opcode::StackAddr) => Self::Slot,
            Some(Opcode::FuncAddr) => Self::Function,
            _ => ir::constant(func, value).map_or(Self::Unknown, Self::Integer),
        }
    }
}

/// What inlining one call comes to.
pub(super) struct Estimate {
    /// By how much the caller grows.
    pub growth: i32,
    /// That, less what the arguments are worth besides.
    pub cost: i32,
    /// The blocks that can run, if that leaves out enough to be worth a copy.
    pub excerpt: Option<Excerpt>,
}

/// Weighs `call` in `caller`, unless its cost is above `threshold`.
pub(super) fn estimate(
    body: &Body,
    caller: &Function,
    call: Inst,
    threshold: i32,
) -> Option<Estimate> {
    let args = caller.dfg.inst_variable_args(call).iter();
    let args: SmallVec<[_; 8]> = args.map(|&arg| Fact::of_argument(caller, arg)).collect();
    let saved = CALL + args.len() as i32;
    let mut walk = Walk {
        func: &body.func,
        facts: SecondaryMap::new(),
        size: 0,
        bonus: 0,
    };
    let mut excerpt = None;
    if args.iter().all(|&fact| fact == Fact::Unknown) {
        walk.size = body.shape.size;
    } else {
        excerpt = walk.run(&body.shape, &args, threshold + saved + MAX_BONUS)?;
    }
    let growth = walk.size - saved;
    let cost = growth - walk.bonus.min(MAX_BONUS);
    (cost <= threshold).then_some(Estimate {
        growth,
        cost,
        excerpt,
    })
}

struct Walk<'a> {
    func: &'a Function,
    facts: SecondaryMap<Value, Fact>,
    size: i32,
    bonus: i32,
}

impl Walk<'_> {
    /// Gives `None` once the size has passed `limit`.
    fn run(&mut self, shape: &Shape, args: &[Fact], limit: i32) -> Option<Option<Excerpt>> {
        /// A copy takes less time than the passes would spend on this many dead blocks.
        const MIN_DEAD_BLOCKS: usize = 3;
        let func = self.func;
        let entry = func.layout.entry_block().expect("it has a body");
        for (&param, &fact) in func.dfg.block_params(entry).iter().zip(args) {
            self.facts[param] = fact;
        }
        let (mut excerpt, mut reached) = (Excerpt::default(), EntitySet::new());
        reached.insert(entry);
        for block in func.layout.blocks() {
            if !reached.contains(block) {
                continue;
            }
            excerpt.blocks.push(block);
            if shape.headers.contains(block) {
                (func.dfg.block_params(block).iter())
                    .for_each(|&it| self.facts[it] = Fact::Unknown);
            }
            for inst in func.layout.block_insts(block) {
                if !self.is_free(inst) {
                    self.size += weight(func, inst, block);
                }
            }
            if self.size > limit {
                return None;
            }
            let taken = self.taken_edge(block);
            excerpt.taken.extend(taken.map(|index| (block, index)));
            for (index, edge) in ir::destinations(func, block).iter().enumerate() {
                let target = edge.block(&func.dfg.value_lists);
                if taken.is_some_and(|taken| taken != index) {
                    continue;
                }
                // An irreducible cycle may be entered at a block that has been passed over.
                if reached.insert(target) && target < block {
                    self.size = shape.size;
                    return Some(None);
                }
                let params = func.dfg.block_params(target);
                for (&param, arg) in params.iter().zip(edge.args(&func.dfg.value_lists)) {
                    let passed = arg.as_value().map_or(Fact::Unknown, |arg| self.facts[arg]);
                    self.facts[param] = match self.facts[param] {
                        Fact::Unset => passed,
                        same if same == passed => same,
                        _ => Fact::Unknown,
                    };
                }
            }
        }
        let dead = func.dfg.num_blocks() - excerpt.blocks.len();
        Some((dead >= MIN_DEAD_BLOCKS).then_some(excerpt))
    }

    fn taken_edge(&self, block: Block) -> Option<usize> {
        let edges = ir::destinations(self.func, block).len();
        let (InstructionData::Brif { opcode, arg, .. }
        | InstructionData::BranchTable { opcode, arg, .. }) =
            self.func.dfg.insts[ir::terminator(self.func, block)]
        else {
            return None;
        };
        match (self.facts[arg], opcode) {
            (Fact::Integer(selector), Opcode::BrTable) => Some(ir::table_edge(selector, edges)),
            (Fact::Integer(condition), _) => Some(usize::from(condition == 0)),
            _ => None,
        }
    }

    /// Learns the results of `inst`, and returns whether it will go away.
    fn is_free(&mut self, inst: Inst) -> bool {
        let (func, data) = (self.func, &self.func.dfg.insts[inst]);
        let (args, results) = (func.dfg.inst_args(inst), func.dfg.inst_results(inst));
        let facts: SmallVec<[_; 4]> = args.iter().map(|&arg| self.facts[arg]).collect();
        let fact = match (data.opcode(), &facts[..], results) {
            (Opcode::Iconst, _, &[result]) => Fact::of_argument(func, result),
            (Opcode::Iadd, [Fact::Slot, Fact::Integer(_)], _) => Fact::Slot,
            (_, [_, ..], &[result]) if Effects::is_pure(func, inst) => {
                let integers = facts.iter().map(|&fact| match fact {
                    Fact::Integer(bits) => Some(bits),
                    _ => None,
                });
                let [from, ty] = [args[0], result].map(|value| func.dfg.value_type(value));
                let integers = integers.collect::<Option<SmallVec<[_; 4]>>>();
                // A guard must reach Cranelift as it is.
                let integers = integers.filter(|_| !ir::is_spectre_guard(func, inst));
                let folded = integers.and_then(|integers| ir::fold(data, from, ty, &integers));
                folded.map_or(Fact::Unknown, Fact::Integer)
            }
            _ => Fact::Unknown,
        };
        results.iter().for_each(|&it| self.facts[it] = fact);
        match (data.opcode(), &facts[..]) {
            (
                Opcode::Brif | Opcode::BrTable | Opcode::Trapz | Opcode::Trapnz,
                [Fact::Integer(_)],
            ) => {
                return true;
            }
            (Opcode::CallIndirect, [Fact::Function, ..]) => self.bonus += KNOWN_TARGET,
            (Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem, [_, Fact::Integer(_)])
                if ir::constant(func, args[1]).is_none() =>
            {
                self.bonus += KNOWN_DIVISOR
            }
            _ => {}
        }
        let is_absorbed =
            Access::of(func, inst).is_some_and(|it| self.facts[it.pointer] == Fact::Slot);
        self.bonus += i32::from(is_absorbed) * ABSORBED;
        is_absorbed || fact != Fact::Unknown
    }
}
