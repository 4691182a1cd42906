//! One sweep that looks for anything that a pass over the whole function could work on.

use super::accesses::Accesses;
use super::names::{Name, Names};
use crate::cfg::Structure;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Access, Comparison, Effects, MemoryCall};
use crate::ranges::Ranges;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Value, ValueDef, types};

/// In a [tuned](super::is_tuned) function, one sign must go with no more than this many accesses,
/// tests and calls that show none. With so many signs, the rest of the function need not be seen.
const CANDIDATES_PER_SIGN: usize = 16;
const MANY_SIGNS: usize = 12;

enum Finding {
    Nothing,
    /// An access, test or call, and whether a pass could improve it.
    Candidate(bool),
    /// Something that always needs the passes.
    Work,
}

struct Sweep<'a, 'f> {
    cx: &'a mut Context<'f>,
    /// There is none for a function of one block.
    structure: Option<&'a Structure>,
    names: Names,
    accesses: Accesses,
    /// The last block to branch on each comparison.
    compared: FxHashMap<(u32, u32, i32), Block>,
    /// The last instruction with an effect, if it stored a constant and cannot trap.
    constant_store: Option<Name>,
    ranges: Ranges,
    is_tuned: bool,
    candidates: usize,
    signs: usize,
    checks: usize,
}

/// Whether the function shows a sign of work outside what the loop passes do.
pub(super) fn find(cx: &mut Context) -> bool {
    let entry = cx.func().layout.entry_block().expect("there is a body");
    let structure = (!cx.graph().succs(entry).is_empty()).then(|| cx.structure());
    let mut sweep = Sweep {
        names: Names::new(cx.func()),
        accesses: Accesses::new(cx),
        compared: FxHashMap::default(),
        constant_store: None,
        ranges: Ranges::default(),
        is_tuned: super::is_tuned(cx),
        candidates: 0,
        signs: 0,
        checks: 0,
        structure: structure.as_deref(),
        cx,
    };
    let is_enough = match &structure {
        Some(structure) => structure.rpo().any(|block| sweep.block(block)),
        None => sweep.block(entry),
    };
    is_enough || sweep.are_signs_common()
}

impl Sweep<'_, '_> {
    /// Returns whether the signs so far are enough.
    fn block(&mut self, block: Block) -> bool {
        self.accesses.enter(self.cx, block);
        let mut next = self.cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = self.cx.func().layout.next_inst(inst);
            match self.inst(block, inst) {
                Finding::Nothing => {}
                Finding::Candidate(false) => self.candidates += 1,
                Finding::Candidate(true) if self.is_tuned => {
                    self.signs += 1;
                    if self.signs >= MANY_SIGNS && self.are_signs_common() {
                        return true;
                    }
                }
                Finding::Candidate(true) | Finding::Work => return true,
            }
        }
        self.accesses.leave(block);
        false
    }

    fn are_signs_common(&self) -> bool {
        self.signs > 0 && self.signs * CANDIDATES_PER_SIGN >= self.candidates
    }

    #[inline]
    fn inst(&mut self, block: Block, inst: Inst) -> Finding {
        let func = self.cx.func();
        let data = &func.dfg.insts[inst];
        self.names.define(func, inst, data);
        Finding::Candidate(match *data {
            InstructionData::StackAddr { .. } => return Finding::Work,
            InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend,
                arg,
            } if func.dfg.value_type(arg).bits() <= 16 && self.is_result_of(arg, Opcode::Load) => {
                true
            }
            InstructionData::Load { .. } | InstructionData::Store { .. } => {
                match self.cx.access(inst) {
                    Some(_) if Effects::is_movable(func, inst) => return Finding::Nothing,
                    Some(access) => self.access(block, &access),
                    // A volatile access needs the shield.
                    None => return Finding::Work,
                }
            }
            InstructionData::Binary {
                opcode: Opcode::Ishl | Opcode::Ushr | Opcode::Sshr,
                args: [value, _],
            } if func.dfg.value_type(value) == types::I128 => true,
            InstructionData::Brif { arg, .. } => self.branch(block, arg),
            InstructionData::BranchTable { arg, .. } => self.may_be_constant(block, arg),
            InstructionData::CondTrap { opcode, arg, .. } => {
                let passes = Some(opcode == Opcode::Trapz);
                self.checks += 1;
                // Several may be widened into one.
                !self.is_tuned && self.checks > 1
                    || self.ranges.decide_condition(self.cx, inst, arg, passes) == passes
            }
            InstructionData::IntAddTrap {
                opcode: Opcode::UaddOverflowTrap,
                ..
            } => self.ranges.never_overflows(self.cx, inst),
            _ if Effects::is_pure(func, inst) => return Finding::Nothing,
            _ => {
                let effect = self.cx.effect(inst);
                if effect.writes() {
                    self.accesses.clobber();
                }
                effect.is_removable()
                    || MemoryCall::of(func, inst).is_some_and(|it| it.size.is_some())
            }
        })
    }

    fn is_result_of(&self, value: Value, opcode: Opcode) -> bool {
        let func = self.cx.func();
        ir::defining_inst(func, value).is_some_and(|inst| ir::opcode(func, inst) == opcode)
    }

    fn access(&mut self, block: Block, access: &Access) -> bool {
        let (func, graph) = (self.cx.func(), self.cx.graph());
        let at = |pointer| {
            let Name { base, offset } = self.names.of(func, pointer);
            let offset = offset.wrapping_add(access.offset);
            Name { base, offset }
        };
        let address = at(access.pointer);
        let is_sign = match func.dfg.value_def(access.pointer) {
            _ if access.is_store => {
                let is_constant = !access.may_trap() && self.names.of(func, access.value).base == 0;
                let last =
                    core::mem::replace(&mut self.constant_store, is_constant.then_some(address));
                let is_next_to = |last: Name| {
                    last.base == address.base
                        && last.offset ^ address.offset == access.size() as i32
                };
                is_constant && access.size() < 8 && last.is_some_and(is_next_to)
                    || access.ty.is_int() && self.is_result_of(access.value, Opcode::Bitcast)
            }
            ValueDef::Param(join, position) if join == block && !self.is_header(block) => {
                (graph.incoming(func, join, position)).any(|it| self.accesses.has_seen(at(it)))
            }
            // Such a load leaves even a loop with calls, at which the search for loops does not look.
            _ if access.is_read_only() => self.structure.is_some_and(|structure| {
                let places = structure
                    .loop_of(block)
                    .zip(ir::defining_block(func, access.pointer));
                places.is_some_and(|(lp, home)| !structure.contains(lp, home))
            }),
            _ => false,
        };
        (self.accesses).pass(self.cx, self.structure, block, access, address) || is_sign
    }

    fn is_header(&self, block: Block) -> bool {
        (self.structure).is_some_and(|it| it.loop_headed_by(block).is_some())
    }

    /// Whether `value`, which `block` tests, is a constant, or is one on some edge into `block`.
    fn may_be_constant(&self, block: Block, mut value: Value) -> bool {
        const MAX_CASTS: usize = 4;
        let func = self.cx.func();
        let is_constant = |value| self.names.of(func, value).base == 0;
        for _ in 0..MAX_CASTS {
            value = match func.dfg.value_def(value) {
                _ if is_constant(value) => return true,
                ValueDef::Param(join, position) if join == block && !self.is_header(block) => {
                    return (self.cx.graph().incoming(func, join, position)).any(is_constant);
                }
                ValueDef::Result(inst, _) => match func.dfg.insts[inst] {
                    InstructionData::Unary { arg, .. } => arg,
                    InstructionData::Binary { args: [a, b], .. } if is_constant(b) => a,
                    _ => break,
                },
                _ => break,
            };
        }
        false
    }

    /// Whether the branch that ends `block` may only choose between two values.
    fn is_choice(&self, block: Block) -> bool {
        let (func, graph) = (self.cx.func(), self.cx.graph());
        let past_arm = |&arm: &Block| {
            let mut effects = func
                .layout
                .block_insts(arm)
                .filter(|&it| !Effects::is_pure(func, it));
            let is_arm = graph.sole_pred(arm).is_some() && graph.succs(arm).len() == 1;
            match is_arm && effects.next() == func.layout.last_inst(arm) {
                true => graph.succs(arm)[0],
                false => arm,
            }
        };
        !self.is_tuned && past_arm(&graph.succs(block)[0]) == past_arm(&graph.succs(block)[1])
    }

    fn branch(&mut self, block: Block, condition: Value) -> bool {
        let func = self.cx.func();
        let comparison = Comparison::of(func, condition, true);
        let lhs = self.names.of(func, comparison.lhs);
        let rhs = comparison.rhs.map(|rhs| self.names.of(func, rhs));
        let rhs = rhs.unwrap_or(Name { base: 0, offset: 0 });
        // A flag that is compared with one, or a constant that one path brings.
        let is_flag = comparison.rhs.is_some() && ir::is_boolean(func, comparison.lhs);
        if rhs.base == 0 && (is_flag || self.may_be_constant(block, comparison.lhs))
            || self.is_choice(block)
        {
            return true;
        }
        // A chain of tests for different constants repeats nothing.
        let is_case = rhs.base == 0 && !comparison.is_ordering();
        let key = (
            lhs.base.min(rhs.base),
            lhs.base.max(rhs.base),
            if is_case { rhs.offset } else { 0 },
        );
        let (earlier, succs) = (
            self.compared.insert(key, block),
            self.cx.graph().succs(block),
        );
        let [taken, other] = [0, 1].map(|index| self.cx.is_cold(succs[index]));
        let passes = (taken != other).then_some(other);
        let structure = self.structure.expect("there is a branch");
        let is_check = succs.iter().any(|&succ| ir::ends_in_trap(func, succ));
        (is_check || earlier.is_some_and(|earlier| structure.dominates(earlier, block)))
            && (self
                .ranges
                .decide_condition(self.cx, block, condition, passes))
            .is_some()
    }
}
