//! Decides an invariant test once, ahead of the loop.
//!
//! ```text
//! header:                                   brif v0, header_a, header_b
//!     brif v0, a, b                 =>      header_a: ...a...; jump header_a
//!     ...; jump header                      header_b: ...b...; jump header_b
//! ```
//!
//! *Trivial* unswitching copies no loop: the test is an exit, and nothing happens before it. *Full*
//! unswitching copies the loop for each outcome of a `brif`, a `br_table`, a conditional trap, a
//! `select`, or the invariant operand of a `band` or `bor` that one of them tests.
//!
//! The condition is pure, so evaluating it early is harmless, and each copy runs exactly what the
//! original would have. Conditions are chosen by what they save per iteration, against the size of the
//! loop and the function's budget. Cold code saves nothing. Where only selections are decided, the
//! new branch may be mispredicted, so a short run of the loop keeps them.

use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::{self, Gain, MISPREDICTION};
use crate::edit::{self, BlockCopy};
use crate::ir::{self, Comparison, Linear, Test};
use crate::lineage::{Requirement, Role};
use crate::loops::{Body, CountedExit, Guard, Invariance, Loop};
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Inst, InstBuilder, JumpTableData, Opcode, Value};

/// The most distinct destinations of a `br_table` that is unswitched.
const MAX_ARMS: usize = 8;

/// How often one loop is unswitched. Each time costs a look at its whole body, and the budget for
/// copying does not limit exits.
const MAX_UNSWITCHES: u8 = 16;

/// An instruction that depends on an invariant condition.
#[derive(Clone, Copy)]
struct Use {
    inst: Inst,
    /// The invariant value.
    condition: Value,
    /// For a test of a `band` or `bor`: its opcode, and its other operand.
    partial: Option<(Opcode, Value)>,
    /// The slots per iteration that deciding it saves.
    saving: f32,
}

enum Plan {
    /// An exit, and the blocks that lead to it.
    Trivial(Edge, Vec<Block>),
    /// Each use, and whether its condition is non-zero when the first one's is.
    TwoWay(Vec<(Use, bool)>),
    /// A `br_table`, with one edge for each distinct destination.
    Table(Use, Vec<Edge>),
}

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let Some((plan, mut gain)) = plan(cx, lp).filter(|_| cx.may_speculate()) else {
        return;
    };
    let (transform, inst) = match &plan {
        Plan::Trivial(exit, _) => (
            Transform::UnswitchTrivial,
            ir::terminator(cx.func(), exit.from),
        ),
        Plan::TwoWay(uses) => (Transform::UnswitchFull, uses[0].0.inst),
        Plan::Table(table, _) => (Transform::UnswitchFull, table.inst),
    };
    let gate = match gate(cx, lp, &gain) {
        _ if gain.per_iteration == 0.0 => Err(Reason::Cold),
        _ if cx.tables.block_marks[lp.header()].unswitches == MAX_UNSWITCHES => Err(Reason::Budget),
        gate => gate,
    };
    let gate = match gate {
        Ok(gate) => gate,
        Err(reason) => return lp.decline(cx, transform, Some(inst), reason),
    };
    gain.growth += gate.map_or(0, |_| lp.size(cx));
    let evolution = lp.evolution(cx);
    let Some(mut body) = lp.begin_copy(cx, transform, Some(inst), &gain) else {
        return;
    };
    cx.tables.block_marks[body.header].unswitches += 1;
    if let Some(exit) = gate {
        let (short, fallback) = cx.copy_loop(&body);
        lp.add_fallback(cx, &body, &short);
        let mut guard = Guard::new(cx, body.preheader, fallback, &[]).about(
            evolution,
            &body,
            body.entry_edge(),
        );
        guard.count(&exit, gain.break_even());
        body.preheader = guard.finish();
        cx.note_guard(body.header, Requirement::Iterations(gain.break_even()));
        cx.tables.block_marks[body.header].min_iterations = gain.break_even();
    }
    let copies = match plan {
        Plan::Trivial(exit, path) => {
            take_exit_early(cx, &mut body, exit, &path);
            Vec::new()
        }
        Plan::TwoWay(uses) => vec![split_two_ways(cx, &mut body, &uses)],
        Plan::Table(table, arms) => split_table(cx, &body, &table, &arms),
    };
    lp.add_copy(body.header);
    for copy in &copies {
        cx.set_role(copy.blocks(), Role::Unswitched);
        lp.add_copy(copy.block(body.header));
    }
}

/// The exit by which to test that the loop runs long enough for `gain`, unless it is known to.
fn gate(cx: &mut Context, lp: &Loop, gain: &Gain) -> Result<Option<CountedExit>, Reason> {
    if gain.entry_cost == 0.0
        || cx.tables.block_marks[lp.header()].min_iterations >= gain.break_even() / 2
    {
        return Ok(None);
    }
    let exits = lp.counted_exits(cx);
    let exit = exits
        .iter()
        .find(|exit| !cx.is_cold(exit.edge.target(cx.func())));
    let exit = *exit.ok_or(Reason::Unprofitable)?;
    match lp.evolution(cx).iteration_bounds(cx, &exit) {
        Some((least, _)) if least >= gain.break_even().into() => Ok(None),
        Some((_, most)) if most <= gain.break_even().into() => Err(Reason::Unprofitable),
        _ => Ok(Some(exit)),
    }
}

/// The test that it saves most to decide, among those that the budget allows if there are any.
fn plan(cx: &mut Context, lp: &Loop) -> Option<(Plan, Gain)> {
    let (body, invariance, func) = (lp.body(), lp.invariance(cx), cx.func());
    let uses: Vec<_> = (body
        .insts(func)
        .filter_map(|inst| invariant_use(cx, lp, &invariance, inst)))
    .collect();
    uses.first()?;
    if let Some((exit, path)) = trivial_exit(cx, &body, &invariance) {
        let plan = Plan::Trivial(exit, path);
        let gain = gain(cx, &plan, 0);
        return Some((plan, gain));
    }

    let mut groups = crate::collections::FxHashMap::default();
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
    let size = lp.size(cx);
    let weighed = plans.into_iter().rev().map(|plan| {
        let gain = gain(cx, &plan, size);
        (plan, gain)
    });
    let rank = |gain: &Gain| {
        (
            gain.is_worth_its_size() && cx.can_grow(gain.growth),
            gain.per_iteration,
        )
    };
    weighed.max_by(|a, b| {
        rank(&a.1)
            .partial_cmp(&rank(&b.1))
            .expect("savings are finite")
    })
}

fn gain(cx: &Context, plan: &Plan, size: usize) -> Gain {
    match plan {
        Plan::Trivial(exit, _) => Gain {
            // What the way out does not need of its copy is dead at once.
            per_iteration: cost::slots(cx.func(), ir::terminator(cx.func(), exit.from)),
            ..Gain::default()
        },
        Plan::TwoWay(group) => {
            // A selection is never mispredicted, but the branch that replaces it may be.
            let is_new_branch =
                (group.iter()).all(|it| ir::opcode(cx.func(), it.0.inst) == Opcode::Select);
            Gain {
                per_iteration: group.iter().map(|site| site.0.saving).sum(),
                entry_cost: if is_new_branch {
                    MISPREDICTION / 2.0
                } else {
                    0.0
                },
                growth: size,
            }
        }
        // Each copy keeps only one arm.
        Plan::Table(table, arms) => Gain {
            per_iteration: table.saving * arms.len() as f32,
            entry_cost: 0.0,
            growth: size * arms.len(),
        },
    }
}

/// A name for what `condition` tests, shared with its negation, and which of the two it is.
fn claim(cx: &mut Context, condition: Value) -> ((IntCC, Linear, Option<Linear>), bool) {
    let Comparison { cc, lhs, rhs } = Comparison::of(cx.func(), condition, true);
    let sense = (cc as u8) < (cc.complement() as u8);
    let cc = if sense { cc } else { cc.complement() };
    ((cc, cx.number(lhs), rhs.map(|rhs| cx.number(rhs))), sense)
}

fn invariant_use(cx: &Context, lp: &Loop, invariance: &Invariance, inst: Inst) -> Option<Use> {
    let func = cx.func();
    let weight = match ir::opcode(func, inst) {
        Opcode::BrTable | Opcode::Trapz | Opcode::Trapnz => 1.0,
        // The arm that is left joins its neighbours.
        Opcode::Brif => 2.0,
        // What a branch has shown must not simplify the inputs of a Spectre guard, even of one
        // after the loop.
        Opcode::Select if cx.guards.is_empty() && !invariance.is_redundant(func, inst) => 1.0,
        _ => return None,
    };
    let saving = || match cx.is_cold(ir::block_of(func, inst)) {
        true => 0.0,
        false => weight * cost::slots(func, inst) * lp.frequency(cx, inst),
    };
    let tested = ir::arguments(func, inst)[0];
    // A constant is for the clean-up to fold.
    let is_invariant = |value| invariance.contains(func, value) && !ir::is_constant(func, value);
    if is_invariant(tested) {
        return Some(Use {
            inst,
            condition: tested,
            partial: None,
            saving: saving(),
        });
    }
    Test::of(func, inst)?;
    let (opcode, [a, b]) = ir::binary(func, tested)?;
    let (condition, other) = [(a, b), (b, a)]
        .into_iter()
        .find(|pair| is_invariant(pair.0))?;
    // A non-zero operand says nothing about a `band` unless it is known to be one.
    let splits = opcode == Opcode::Bor || opcode == Opcode::Band && ir::is_boolean(func, condition);
    splits.then(|| Use {
        inst,
        condition,
        partial: Some((opcode, other)),
        saving: saving() / 2.0,
    })
}

/// An invariant exit that the first iteration reaches having done nothing, and the path to it.
fn trivial_exit(cx: &Context, body: &Body, invariance: &Invariance) -> Option<(Edge, Vec<Block>)> {
    let (func, mut path) = (cx.func(), Vec::new());
    for &block in &body.blocks {
        let mut insts = func.layout.block_insts(block).rev().skip(1);
        if !insts.all(|inst| cx.effect(inst).is_removable() && !cx.is_poll(inst))
            || cx.graph().preds(block).count() > 1 + usize::from(path.is_empty())
        {
            return None;
        }
        path.push(block);
        if !cx.ends_in_jump(block) {
            let (exit, _) = body.exit_of(cx, block)?;
            let is_invariant = invariance.has_invariant_operands(func, ir::terminator(func, block));
            return is_invariant.then_some((exit, path));
        }
    }
    None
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

fn take_exit_early(cx: &mut Context, body: &mut Body, exit: Edge, path: &[Block]) {
    let condition = ir::arguments(cx.func(), ir::terminator(cx.func(), exit.from))[0];
    let way_out = cx.copy_blocks(path);
    cx.fold_branch(way_out.edge(exit));
    let args = body.entry_edge().args(cx.func());
    cx.guard_loop(
        body,
        condition,
        exit.index == 1,
        way_out.block(body.header),
        &args,
    );
    cx.fold_branch(Edge::new(exit.from, (exit.index == 0).into()));
}

fn split_two_ways(cx: &mut Context, body: &mut Body, uses: &[(Use, bool)]) -> BlockCopy {
    let (first, first_sense) = uses[0];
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
    copy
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

fn split_table(cx: &mut Context, body: &Body, table: &Use, arms: &[Edge]) -> Vec<BlockCopy> {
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
    copies.into_iter().map(|(copy, _)| copy).collect()
}
