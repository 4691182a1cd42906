//! How much one function may take in: code, stack, and entries in Cranelift's tables.
//!
//! The calls that pay are admitted hottest and cheapest first, for as long as they fit.

use super::Hint;
use super::body::Body;
use super::cost::{Estimate, Frequency};
use super::frame::{self, Demand};
use crate::context::Context;
use crate::pipeline::Growth;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use core::cmp::Reverse;
use cranelift_codegen::ir::{Function, Inst, MemFlags};

/// A function that is mostly calls is small, and all that it does is in its callees. So inlining may
/// add this many times the share that [`Growth`] gives to loops.
const SHARE: usize = 10;

/// A callee that must always be inlined is charged this part of its size.
const INSISTED: i32 = 4;

/// How many units of the growth budget ordinary code has for each machine instruction, at most.
const BULK: i32 = 4;

/// Each region can bring a few kinds of memory flags, and `ir::is_editable` accepts three times this.
const MAX_FLAGS: u32 = 4000;

/// A call that is worth inlining.
pub(super) struct Candidate<'a> {
    pub call: Inst,
    pub body: &'a Body,
    pub estimate: Estimate,
    pub frequency: Frequency,
    /// These two are the callee's: see [`Summary`](super::Summary).
    pub level: Option<u32>,
    pub copied: i32,
}

impl Candidate<'_> {
    /// What it takes from the budget. Moving a callee into its only caller is free, but each call in
    /// it gets the handlers and the stack map of this one.
    fn charge(&self, func: &Function) -> i32 {
        let handlers = match func.dfg.insts[self.call].exception_table() {
            Some(table) => func.dfg.exception_tables[table].all_branches(),
            None => &[],
        };
        let handlers = (handlers.iter()).map(|it| 1 + it.len(&func.dfg.value_lists));
        let roots = (func.dfg.user_stack_map_entries(self.call)).map_or(0, <[_]>::len);
        let tables = (handlers.sum::<usize>() + roots).saturating_mul(self.body.shape.calls);
        // Jumps, constants and branch arguments make no code, but take time like everything else.
        let bulk = (self.body.shape.bulk / BULK - self.body.shape.size).max(0);
        let code = match self.body.traits {
            traits if traits.is_moved() => 0,
            traits if traits.hint == Hint::Always => self.estimate.growth.max(0) / INSISTED + bulk,
            _ => self.estimate.growth.max(0) + bulk,
        };
        code.saturating_add(tables.try_into().unwrap_or(i32::MAX))
    }
}

pub(super) struct Allowance {
    /// How much the function may still grow.
    code: i32,
    /// The stack that the function took as it was given, and how much inlining has added.
    own_frame: u32,
    added_frame: u32,
    /// The least stack that one level of a recursion through the function took, if there can be one.
    /// It is known once the first calls have been admitted.
    level: Option<Option<u32>>,
}

impl Allowance {
    pub(super) fn new(func: &Function, growth: Growth) -> Self {
        let share = func.dfg.num_insts().saturating_mul(growth.percent) / 100;
        let code = (growth.instructions).saturating_add(share.saturating_mul(SHARE));
        Self {
            code: code.try_into().unwrap_or(i32::MAX),
            own_frame: frame::of_input(func),
            added_frame: 0,
            level: None,
        }
    }

    pub(super) fn level(&self) -> Option<u32> {
        self.level
            .expect("the function's calls have been looked at")
    }

    /// Those of `candidates` that fit, in their order. `recurs` says whether some other call may
    /// lead back to the function.
    pub(super) fn admit<'a>(
        &mut self,
        cx: &mut Context,
        mut candidates: Vec<Candidate<'a>>,
        recurs: bool,
    ) -> Vec<Candidate<'a>> {
        // A recursion through an inlined callee took that callee's frame as well.
        let through_callees = candidates.iter().filter_map(|it| it.level).min();
        let beyond = if recurs { Some(0) } else { through_callees };
        let mut level = beyond.map(|bytes| self.own_frame.saturating_add(bytes));
        let mut verdicts = self.fit(cx.func(), &candidates, level);
        let mut outcomes = candidates.iter().zip(&verdicts);
        if !recurs && outcomes.any(|(it, verdict)| it.level.is_some() && verdict.is_err()) {
            level = Some(self.own_frame);
            verdicts = self.fit(cx.func(), &candidates, level);
        }
        self.level.get_or_insert(level);

        let (mut verdicts, mut demand) = (verdicts.into_iter(), Demand::default());
        candidates.retain(|candidate| {
            let (call, transform) = match candidate.body.detour {
                Some(_) => (Some(candidate.call), Transform::InlineEarlyReturn),
                None => (Some(candidate.call), Transform::Inline),
            };
            if let Some(Err(reason)) = verdicts.next() {
                cx.decline(transform, None, call, reason);
                return false;
            }
            self.code -= candidate.charge(cx.func());
            demand = demand.and(candidate.body.demand);
            cx.attempt(transform, None, call)
        });
        self.added_frame += demand.bytes();
        candidates
    }

    fn fit(
        &self,
        func: &Function,
        candidates: &[Candidate],
        level: Option<u32>,
    ) -> Vec<Result<(), Reason>> {
        let mut order: Vec<usize> = (0..candidates.len()).collect();
        order.sort_by_key(|&at| {
            (
                Reverse(candidates[at].frequency),
                candidates[at].estimate.cost,
            )
        });
        let stack = frame::allowance(self.own_frame, self.level.unwrap_or(level));
        let stack = stack.saturating_sub(self.added_frame);
        let has_room_for_flags = !(func.dfg.mem_flags).is_valid(MemFlags::from_u32(MAX_FLAGS));
        let (mut code, mut demand, mut regions) = (self.code, Demand::default(), 0);
        let mut verdicts = vec![Ok(()); candidates.len()];
        for index in order {
            let candidate = &candidates[index];
            let (charge, together) = (candidate.charge(func), demand.and(candidate.body.demand));
            let more_regions = regions + candidate.body.func.dfg.alias_regions.len() as u32;
            if charge > code || !has_room_for_flags || more_regions > MAX_FLAGS {
                verdicts[index] = Err(Reason::Budget);
            } else if together.bytes() > stack {
                verdicts[index] = Err(Reason::Stack);
            } else {
                (code, demand, regions) = (code - charge, together, more_regions);
            }
        }
        verdicts
    }
}
