//! Decides an invariant test once, ahead of the loop.
//!
//! ```text
//! header:                                   brif v0, header_a, header_b
//!     brif v0, a, b                 =>      header_a: ...a...; jump header_a
//!     ...; jump header                      header_b: ...b...; jump header_b
//! ```
//!
//! *Trivial* unswitching needs no copy: the test is an exit, and nothing happens before it. *Full*
//! unswitching copies the loop for each outcome of a `brif`, a `br_table`, a conditional trap, a
//! `select`, or the invariant operand of a `band` or `bor` that one of them tests.
//!
//! The condition is pure, so evaluating it early is harmless, and each copy runs exactly what the
//! original would have. Conditions are chosen by what they save per trip, against the size of the
//! loop and the function's budget. Cold code saves nothing.

use crate::cfg::Edge;
use crate::context::Context;
use crate::edit::{self, BlockCopy};
use crate::ir::{self, Comparison, Linear, Test};
use crate::loops::{Body, Invariance};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    Block, BlockArg, Inst, InstBuilder, JumpTableData, Opcode, Value, ValueDef,
};
use std::collections::VecDeque;

/// How many instructions may be copied for each point of gain.
const SIZE_PER_GAIN: usize = 20;

/// The most distinct destinations of a `br_table` that is unswitched.
const MAX_ARMS: usize = 8;

/// How often one run unswitches what began as one loop. Each time costs a look at its whole body,
/// and the budget for copying does not limit exits.
const MAX_DEPTH: usize = 16;

/// An instruction that depends on an invariant condition.
#[derive(Clone, Copy)]
struct Use {
    inst: Inst,
    /// The invariant value.
    condition: Value,
    /// For a test of a `band` or `bor`: its opcode, and its other operand.
    partial: Option<(Opcode, Value)>,
    gain: usize,
}

enum Plan {
    Trivial(Edge),
    /// Each use, and whether its condition is non-zero when the first one's is.
    TwoWay(Vec<(Use, bool)>),
    /// A `br_table`, with one edge for each distinct destination.
    Table(Use, Vec<Edge>),
}

pub(crate) fn run(cx: &mut Context) {
    if !cx.may_speculate() {
        return;
    }
    let mut bodies = cx.copyable_loops();
    bodies.retain(|body| plan(cx, body).is_some());
    cx.close_loops(&bodies);
    // Breadth first, so that all outcomes of a test get their share of the budget.
    let mut queue = VecDeque::from_iter(bodies.into_iter().map(|body| (body, 0)));
    while let Some((mut body, depth)) = queue.pop_front() {
        let mut scopes = Vec::new();
        let (header, blocks) = (Some(body.header), body.blocks.clone());
        match plan(cx, &body) {
            Some(_) if depth == MAX_DEPTH => {
                cx.decline(Transform::UnswitchTrivial, header, None, Reason::Budget);
                continue;
            }
            Some(Plan::Trivial(exit))
                if cx.attempt(
                    Transform::UnswitchTrivial,
                    header,
                    Some(ir::terminator(cx.func(), exit.from)),
                ) =>
            {
                take_exit_early(cx, &mut body, exit);
            }
            Some(Plan::TwoWay(uses))
                if cx.attempt(Transform::UnswitchFull, header, Some(uses[0].0.inst)) =>
            {
                scopes.push(split_two_ways(cx, &mut body, &uses));
            }
            Some(Plan::Table(table, arms))
                if cx.attempt(Transform::UnswitchFull, header, Some(table.inst)) =>
            {
                scopes = split_table(cx, &body, &table, &arms);
            }
            _ => continue,
        }
        // Folding may have left some blocks outside the loop whose values they use.
        scopes.extend(
            cx.ends_in_jump(body.preheader)
                .then_some((body.preheader, blocks)),
        );
        for (preheader, scope) in scopes {
            if let Some(body) = cx.body_after(preheader) {
                cx.close_loop_within(&body, &scope);
                queue.push_back((body, depth + 1));
            }
        }
    }
}

fn plan(cx: &mut Context, body: &Body) -> Option<Plan> {
    let invariance = Invariance::of(cx.func(), body);
    let func = cx.func();
    let uses: Vec<_> = body
        .insts(func)
        .filter_map(|inst| invariant_use(cx, body, &invariance, inst))
        .collect();
    let first = uses.first()?.inst;
    if let Some(exit) = trivial_exit(cx, body, &invariance) {
        return Some(Plan::Trivial(exit));
    }

    let size = cx.size_of(&body.blocks);
    let mut groups = rustc_hash::FxHashMap::default();
    let mut plans = Vec::new();
    for site in uses {
        if ir::opcode(cx.func(), site.inst) == Opcode::BrTable {
            plans.extend(distinct_arms(cx, site.inst).map(|arms| Plan::Table(site, arms)));
            continue;
        }
        let (key, sense) = claim(cx, site.condition);
        let index = *groups.entry(key).or_insert_with(|| {
            plans.push(Plan::TwoWay(Vec::new()));
            plans.len() - 1
        });
        if let Plan::TwoWay(group) = &mut plans[index] {
            group.push((site, sense));
        }
    }
    let gain_and_cost = |plan: &Plan| match plan {
        Plan::Trivial(_) => (0, 0),
        Plan::TwoWay(group) => (group.iter().map(|site| site.0.gain).sum(), size),
        Plan::Table(table, arms) => (table.gain * arms.len(), size * arms.len()),
    };
    let best = plans.into_iter().rev().max_by_key(|plan| {
        let (gain, cost) = gain_and_cost(plan);
        (gain * SIZE_PER_GAIN >= cost && cx.can_grow(cost), gain)
    })?;
    let reason = match gain_and_cost(&best) {
        (0, _) => Reason::Cold,
        (gain, cost) if gain * SIZE_PER_GAIN < cost => Reason::Unprofitable,
        (_, cost) if !cx.can_grow(cost) => Reason::Budget,
        _ => return Some(best),
    };
    cx.decline(
        Transform::UnswitchFull,
        Some(body.header),
        Some(first),
        reason,
    );
    None
}

/// A name for what `condition` tests, shared with its negation, and which of the two it is.
fn claim(cx: &mut Context, condition: Value) -> ((IntCC, Linear, Option<Linear>), bool) {
    let Comparison { cc, lhs, rhs } = Comparison::of(cx.func(), condition, true);
    let sense = (cc as u8) < (cc.complement() as u8);
    let cc = if sense { cc } else { cc.complement() };
    ((cc, cx.number(lhs), rhs.map(|rhs| cx.number(rhs))), sense)
}

fn invariant_use(cx: &Context, body: &Body, invariance: &Invariance, inst: Inst) -> Option<Use> {
    let func = cx.func();
    let weight = match ir::opcode(func, inst) {
        // A table takes a clamp, a load and an indirect jump.
        Opcode::BrTable => 8,
        Opcode::Brif => 2,
        Opcode::Trapz | Opcode::Trapnz => 1,
        // What a branch has shown must not simplify the inputs of a Spectre guard, even of one
        // after the loop.
        Opcode::Select
            if cx.guards.is_empty()
                && !invariance.contains(func, body, func.dfg.first_result(inst)) =>
        {
            1
        }
        _ => return None,
    };
    let block = ir::block_of(func, inst);
    let gain = if cx.is_cold(block) {
        0
    } else {
        weight << u8::from(body.is_on_spine(block))
    };
    let tested = ir::arguments(func, inst)[0];
    // A constant is for the clean-up to fold.
    let is_invariant =
        |value| invariance.contains(func, body, value) && !ir::is_constant(func, value);
    if is_invariant(tested) {
        return Some(Use {
            inst,
            condition: tested,
            partial: None,
            gain,
        });
    }
    Test::of(func, inst)?;
    let (opcode, [a, b]) = ir::binary(func, tested)?;
    let (condition, other) = [(a, b), (b, a)]
        .into_iter()
        .find(|pair| is_invariant(pair.0))?;
    // A non-zero operand says nothing about a `band` unless it is known to be one.
    let splits = opcode == Opcode::Bor || opcode == Opcode::Band && ir::is_boolean(func, condition);
    splits.then_some(Use {
        inst,
        condition,
        partial: Some((opcode, other)),
        gain: gain.div_ceil(2),
    })
}

/// An invariant exit that the first trip reaches having done nothing.
fn trivial_exit(cx: &Context, body: &Body, invariance: &Invariance) -> Option<Edge> {
    let func = cx.func();
    let mut block = body.header;
    for _ in &body.blocks {
        let mut insts = func.layout.block_insts(block).rev().skip(1);
        insts
            .all(|inst| cx.effect(inst).is_removable() && !cx.is_poll(inst))
            .then_some(())?;
        if !cx.ends_in_jump(block) {
            break;
        }
        block = cx.graph().succs(block)[0];
    }
    let (exit, _) = body.exit_of(cx, block)?;
    let is_known = |value| {
        invariance.contains(func, body, value)
            || func.dfg.block_params(body.header).contains(&value)
    };
    (invariance.has_invariant_operands(func, body, ir::terminator(func, block))
        && exit.values(func).all(is_known))
    .then_some(exit)
}

fn distinct_arms(cx: &Context, table: Inst) -> Option<Vec<Edge>> {
    let mut arms = Vec::<Edge>::new();
    for (edge, _) in cx.graph().edges(ir::block_of(cx.func(), table)) {
        if !arms.iter().any(|&arm| is_same_arm(cx, arm, edge)) {
            arms.push(edge);
            (arms.len() <= MAX_ARMS).then_some(())?;
        }
    }
    Some(arms)
}

fn is_same_arm(cx: &Context, a: Edge, b: Edge) -> bool {
    a.target(cx.func()) == b.target(cx.func()) && a.args(cx.func()) == b.args(cx.func())
}

fn take_exit_early(cx: &mut Context, body: &mut Body, exit: Edge) {
    let condition = ir::arguments(cx.func(), ir::terminator(cx.func(), exit.from))[0];
    cx.hoist_value(body, condition);
    let mut args = Vec::<BlockArg>::new();
    for value in exit.values(cx.func()).collect::<Vec<_>>() {
        args.push(match cx.func().dfg.value_def(value) {
            ValueDef::Param(block, position) if block == body.header => {
                body.entry_edge().args(cx.func())[position]
            }
            _ => {
                cx.hoist_value(body, value);
                value.into()
            }
        });
    }
    cx.guard_loop(
        body,
        condition,
        exit.index == 1,
        exit.target(cx.func()),
        &args,
    );
    cx.fold_branch(Edge::new(exit.from, (exit.index == 0).into()));
}

/// Returns the preheader and the blocks of the copy.
fn split_two_ways(cx: &mut Context, body: &mut Body, uses: &[(Use, bool)]) -> (Block, Vec<Block>) {
    let (first, first_sense) = uses[0];
    cx.hoist_value(body, first.condition);
    let (copy, preheader) = cx.copy_loop(body);
    cx.guard_loop(body, first.condition, true, preheader, &[]);
    // Backwards, so that cutting a block short spares the uses still to come.
    for &(site, sense) in uses.iter().rev() {
        let partial = site
            .partial
            .map(|(opcode, other)| (opcode, copy.value(other)));
        decide(
            cx,
            Use {
                inst: copy.inst(site.inst),
                partial,
                ..site
            },
            sense != first_sense,
        );
    }
    for &(site, sense) in uses.iter().rev() {
        decide(cx, site, sense == first_sense);
    }
    (preheader, copy.blocks().to_vec())
}

/// Simplifies `site`, given whether its condition is non-zero.
fn decide(cx: &mut Context, site: Use, non_zero: bool) {
    let Use { inst, partial, .. } = site;
    if let Some((opcode, other)) =
        partial.filter(|&(opcode, _)| (opcode == Opcode::Band) == non_zero)
    {
        let rest = match opcode == Opcode::Bor || ir::is_boolean(cx.func(), other) {
            true => other,
            false => cx.insert(inst, |at| {
                let one = edit::integer(at, at.func.dfg.value_type(other), 1);
                at.ins().band(other, one)
            }),
        };
        let mut first = Some(rest);
        return cx.map_operands(inst, |operand| first.take().unwrap_or(operand));
    }
    match Test::of(cx.func(), inst).map(|test| test.survives_if) {
        None => cx.replace_inst(
            inst,
            &[ir::arguments(cx.func(), inst)[if non_zero { 1 } else { 2 }]],
        ),
        Some(None) => cx.fold_branch(Edge::new(ir::block_of(cx.func(), inst), (!non_zero).into())),
        Some(Some(survives_if)) if survives_if == non_zero => cx.remove_inst(inst),
        Some(Some(_)) => cx.cut_with_trap(
            inst,
            cx.func().dfg.insts[inst].trap_code().expect("it is a trap"),
        ),
    }
}

/// Returns the preheader and the blocks of each copy.
fn split_table(
    cx: &mut Context,
    body: &Body,
    table: &Use,
    arms: &[Edge],
) -> Vec<(Block, Vec<Block>)> {
    cx.hoist_value(body, table.condition);
    let copies: Vec<(BlockCopy, Block)> = arms.iter().map(|_| cx.copy_loop(body)).collect();
    for (&arm, (copy, _)) in arms.iter().zip(&copies) {
        cx.fold_branch(copy.edge(arm));
    }
    let edges = cx.graph().edges(arms[0].from);
    let arm_of = |edge| {
        arms.iter()
            .position(|&arm| is_same_arm(cx, arm, edge))
            .expect("each edge has its arm")
    };
    let targets: Vec<_> = edges.map(|(edge, _)| copies[arm_of(edge)].1).collect();
    cx.set_terminator(body.preheader, |at| {
        let calls: Vec<_> = targets
            .iter()
            .map(|&target| at.func.dfg.block_call(target, &[]))
            .collect();
        let jump_table = at
            .func
            .create_jump_table(JumpTableData::new(calls[0], &calls[1..]));
        at.ins().br_table(table.condition, jump_table)
    });
    copies
        .iter()
        .map(|(copy, preheader)| (*preheader, copy.blocks().to_vec()))
        .collect()
}
