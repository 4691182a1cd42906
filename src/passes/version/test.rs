//! Builds the test that the fast loop is entered by.

use super::checks::{Bound, Condition};
use super::plan::Plan;
use crate::context::Context;
use crate::edit::{self, BlockCopy};
use crate::ir;
use crate::lineage::Requirement;
use crate::loops::{Body, Guard};
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Value};

/// Has the test cover the peeled iteration `first`.
pub(super) fn start_from(guard: &mut Guard, body: &Body, plan: &Plan, first: &BlockCopy) {
    let dfg = &guard.cx.func().dfg;
    let loads = plan
        .cells
        .counters
        .iter()
        .map(|counter| &counter.first.value);
    let starts = dfg.block_params(body.header).iter().chain(loads);
    for value in starts.copied().collect::<Vec<_>>() {
        guard.rename(value, first.value(value));
    }
    for &[param, next] in &plan.cells.settled {
        guard.require(IntCC::Equal, first.value(param), next);
    }
}

pub(super) fn build(guard: &mut Guard, body: &Body, plan: &Plan) {
    let lasts: Vec<_> = plan
        .exits
        .iter()
        .map(|exit| guard.last_iteration(exit))
        .collect();
    if let Some(last) = earliest(guard, &lasts) {
        guard.require_count(&plan.exits, last, plan.min_iterations);
    }

    // What follows an exit does not run in the iteration that takes it.
    let func = guard.cx.func();
    let exits_before = |inst: Inst| {
        let position = body.position(ir::block_of(func, inst));
        let exits = plan.exits.iter();
        exits
            .filter(|exit| body.position(exit.block()) < position)
            .count()
    };
    let stores = body
        .insts(func)
        .filter(|&inst| ir::opcode(func, inst).can_store());
    let stores_stage = stores.map(exits_before).min().unwrap_or(0);
    let stages: Vec<_> = plan
        .checks
        .iter()
        .map(|check| exits_before(check.inst))
        .collect();

    let mut lasts = lasts;
    for stage in 0..=stages.iter().copied().fold(stores_stage, usize::max) {
        if stage > 0 {
            // The exits are listed from the latch upwards. The count is at least one.
            let passed = lasts.len() - stage;
            lasts[passed] = guard.emit(|at| edit::add_constant(at, lasts[passed], -1));
            let last = earliest(guard, &lasts).expect("there is an exit");
            guard.narrow_horizon(last);
        }
        for [cell, other] in plan.cells.apart.iter().filter(|_| stage == stores_stage) {
            let [cell, other] = [cell, other].map(|it| guard.span(&it.address, it.size));
            guard.require_apart(cell, other);
        }
        for (check, _) in plan
            .checks
            .iter()
            .zip(&stages)
            .filter(|pair| *pair.1 == stage)
        {
            require(guard, &check.condition);
        }
    }
}

/// Tells `explain` what the test requires.
pub(super) fn describe(cx: &mut Context, header: Block, plan: &Plan) {
    let count = (plan.min_iterations > 0).then_some(Requirement::Iterations(plan.min_iterations));
    let pairs = plan
        .cells
        .apart
        .iter()
        .map(|[a, b]| Requirement::Apart(a.access, b.access));
    let checks = plan
        .checks
        .iter()
        .map(|check| Requirement::Passes(check.inst));
    for requirement in count.into_iter().chain(pairs).chain(checks) {
        cx.note_guard(header, requirement);
    }
}

fn earliest(guard: &mut Guard, lasts: &[Value]) -> Option<Value> {
    guard.emit(|at| lasts.iter().copied().reduce(|a, b| at.ins().umin(a, b)))
}

fn require(guard: &mut Guard, condition: &Condition) {
    match condition {
        Condition::All(parts) => parts.iter().for_each(|part| require(guard, part)),
        Condition::Any(_) => {
            let holds = evaluate(guard, condition);
            guard.require_flag(holds, true);
        }
        Condition::Bound(bound) => {
            let [lhs, rhs] = deciding_ends(guard, bound);
            guard.require(bound.cc, lhs, rhs);
        }
    }
}

fn evaluate(guard: &mut Guard, condition: &Condition) -> Value {
    match condition {
        Condition::All(parts) | Condition::Any(parts) => {
            let [a, b] = parts.each_ref().map(|part| evaluate(guard, part));
            guard.emit(|at| match condition {
                Condition::All(_) => at.ins().band(a, b),
                _ => at.ins().bor(a, b),
            })
        }
        Condition::Bound(bound) => {
            let [lhs, rhs] = deciding_ends(guard, bound);
            guard.emit(|at| at.ins().icmp(bound.cc, lhs, rhs))
        }
    }
}

/// The values of the two sides for which the comparison must hold.
fn deciding_ends(guard: &mut Guard, bound: &Bound) -> [Value; 2] {
    let signed = bound.cc != bound.cc.unsigned();
    let [lhs, rhs] = [bound.lhs, bound.rhs].map(|side| guard.range(&side, signed));
    match bound.cc.unsigned() {
        _ if bound.is_in_step => [lhs[0], rhs[0]],
        IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual => [lhs[1], rhs[0]],
        _ => [lhs[0], rhs[1]],
    }
}
