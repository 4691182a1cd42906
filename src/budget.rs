//! The one budget for a function's growth, and the limits that Cranelift sets.
//!
//! The *size* of a function counts its instructions, its branch arguments and the entries of its
//! tables. Every edit keeps that count, so a pass needs none of its own. It only asks:
//!
//! | Mark | Lies at | Past it |
//! |---|---|---|
//! | Target | the input, plus [`Growth`](crate::Growth) | `can_grow` and `can_copy` say no |
//! | Ceiling | twice the input, plus a constant | `has_room` says no, and so does `attempt` to a pass that is adding code |
//! | Limit | three times the input, plus a constant | The function is *overdrawn* |
//!
//! Searches that restore SSA form cost time but may add nothing, so each pass also has a number of
//! steps for them, in proportion to the input, with a ceiling and a limit of the same kind.
//!
//! One transform can overdraw a function, whatever its pass asked beforehand. So can one that fills
//! a table of Cranelift's. Edits then give up the function's meaning, but keep it well formed, so
//! that the pass soon ends. The pipeline restores the input, and starts again without that pass.

use crate::ir;
use cranelift_codegen::ir::{Block, Function, Inst, MemFlags};

/// A parameter's position is stored in 16 bits, and wraps silently in a release build.
pub(crate) const MAX_BLOCK_PARAMS: usize = u16::MAX as usize;

/// Memory flags are 16-bit handles, and Cranelift's builders panic once they run out. The rest
/// are left for the transform that is under way.
const MAX_MEM_FLAGS: u32 = 60_000;

/// A branch argument has 30 bits for its value, and a virtual register 29. Lowering takes several
/// registers for an instruction, so no function is let grow beyond this size.
const MAX_SIZE: usize = 1 << 25;

/// The room that even the smallest function has below its ceiling, and again below its limit.
const SLACK: usize = 2000;

/// The steps that one pass may spend on SSA construction, for each unit of the input's size.
const STEPS_PER_UNIT: usize = 32;

/// How many arguments of a call or return count as part of the instruction.
const FREE_ARGUMENTS: usize = 4;

/// What `inst` adds to the size of a function.
#[inline]
pub(crate) fn weight(func: &Function, inst: Inst) -> usize {
    let (dfg, opcode) = (&func.dfg, ir::opcode(func, inst));
    if !opcode.is_terminator() && !opcode.is_call() {
        return 1;
    }
    let calls = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    let passed: usize = calls.iter().map(|call| call.len(&dfg.value_lists)).sum();
    1 + dfg.inst_args(inst).len().saturating_sub(FREE_ARGUMENTS)
        + calls.len().saturating_sub(2)
        + passed
}

/// What `blocks` add to the size of a function.
pub(crate) fn size_of(func: &Function, blocks: impl IntoIterator<Item = Block>) -> usize {
    let insts = (blocks.into_iter()).flat_map(|block| func.layout.block_insts(block));
    insts.map(|inst| weight(func, inst)).sum()
}

/// A function's size, and how far it may go.
pub(crate) struct Budget {
    size: usize,
    size_before_pass: usize,
    /// The most that one optional copy may add, however much the function has shrunk.
    allowance: usize,
    target: usize,
    ceiling: usize,
    limit: usize,
    steps: usize,
    step_ceiling: usize,
    /// Whether the current pass has been told no. Its later transforms may count on earlier ones.
    is_spent: bool,
    is_overdrawn: bool,
}

impl Default for Budget {
    /// No bounds, for a function whose size has not been counted.
    fn default() -> Self {
        // Far enough from both ends for any edit to be charged or refunded.
        const UNKNOWN: usize = usize::MAX / 8;
        Self {
            size: UNKNOWN,
            size_before_pass: UNKNOWN,
            allowance: 0,
            target: 0,
            ceiling: 2 * UNKNOWN,
            limit: 2 * UNKNOWN,
            steps: 0,
            step_ceiling: UNKNOWN,
            is_spent: false,
            is_overdrawn: false,
        }
    }
}

impl Budget {
    /// The budget for a function of this size, to which optional copies may add `allowance`.
    pub(crate) fn new(size: usize, allowance: usize) -> Self {
        let bounded = |wanted: usize| wanted.min(MAX_SIZE.max(size));
        let allowance = allowance.min(MAX_SIZE);
        let ceiling = bounded(size + size.max(allowance) + SLACK);
        Self {
            size,
            size_before_pass: size,
            allowance,
            target: bounded(size + allowance),
            ceiling,
            limit: ceiling + size + SLACK,
            step_ceiling: STEPS_PER_UNIT * (size + SLACK),
            ..Self::default()
        }
    }

    /// Leaves only the target, and Cranelift's own limits.
    pub(crate) fn lift_ceiling(&mut self) {
        let open = Self::default();
        (self.ceiling, self.limit) = (open.ceiling, open.limit);
        self.step_ceiling = open.step_ceiling;
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn start_pass(&mut self) {
        (self.size_before_pass, self.steps, self.is_spent) = (self.size, 0, false);
    }

    #[inline]
    pub(crate) fn charge(&mut self, units: usize) {
        self.size += units;
        self.is_overdrawn |= self.size > self.limit;
    }

    #[inline]
    pub(crate) fn refund(&mut self, units: usize) {
        self.size -= units;
    }

    #[inline]
    pub(crate) fn charge_steps(&mut self, steps: usize) {
        self.steps += steps;
        self.is_overdrawn |= self.steps > 2 * self.step_ceiling;
    }

    /// Takes note of the memory flags that an edit may have added to `func`.
    #[inline]
    pub(crate) fn check_flags(&mut self, func: &Function) {
        self.is_overdrawn |= (func.dfg.mem_flags).is_valid(MemFlags::from_u32(MAX_MEM_FLAGS));
    }

    pub(crate) fn overdraw(&mut self) {
        self.is_overdrawn = true;
    }

    #[inline]
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.is_overdrawn
    }

    pub(crate) fn can_grow(&self, units: usize) -> bool {
        units <= self.allowance.min(self.target.saturating_sub(self.size))
    }

    pub(crate) fn has_room(&self, units: usize) -> bool {
        units <= self.ceiling.saturating_sub(self.size)
    }

    /// Whether the current pass may begin another transform.
    pub(crate) fn allows_transform(&mut self) -> bool {
        self.is_spent |= self.is_overdrawn
            || self.steps > self.step_ceiling
            || self.size > self.ceiling.max(self.size_before_pass);
        !self.is_spent
    }
}
