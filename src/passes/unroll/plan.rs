//! Decides which loops to unroll, and which of their addresses the copies can share.

use crate::context::Context;
use crate::cost::{self, Gain, MISPREDICTION};
use crate::ir::{self, Access, Effect};
use crate::loops::{Assumptions, CountedExit, Loop, REQUIREMENT_COST};
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::ir::Inst;

/// The most slots that a round may take. The test of a longer one is too small a share to matter.
const MAX_ROUND: f32 = 56.0;
/// The most instructions of any kind in a loop that is unrolled.
const MAX_SIZE: usize = 160;
/// The most indices that are tested for wrapping.
const MAX_ASSUMPTIONS: usize = 8;
/// A larger step might not fit an access's offset.
const MAX_STRIDE: i64 = 1 << 20;
/// The least share of its time that a loop must save.
const MIN_SAVING: f32 = 0.1;

pub(super) struct Plan {
    pub exit: CountedExit,
    /// A parameter of the header that moves by `step`, with which the rounds are counted.
    pub position: usize,
    pub step: i64,
    pub factor: usize,
    pub min_iterations: u32,
    /// The accesses that move by a constant in each iteration, on `assumptions`.
    pub strides: Vec<(Access, i32)>,
    pub assumptions: Assumptions,
    pub gain: Gain,
}

pub(super) fn make(cx: &mut Context, lp: &Loop) -> Option<Plan> {
    if !has_shape(cx, lp) {
        return None;
    }
    let (body, evolution) = (lp.body(), lp.evolution(cx));
    let exit = *lp.counted_exits(cx).first()?;
    if exit.block() != body.latch() || exit.speed.as_constant().is_none() {
        return None;
    }
    let (position, step) = round_counter(cx, lp, &exit)?;
    let (work, overhead) = slots(cx, lp);
    let factor = [4, 2]
        .into_iter()
        .find(|&factor| work * factor as f32 <= MAX_ROUND)?;
    let (strides, assumptions) = strides(cx, lp, factor);

    // Where each iteration waits for the one before it, the overhead runs in the meantime.
    let waiting = cost::carried_latency(cx, &body.blocks, body.back_edge) * cost::SLOTS_PER_CYCLE;
    let before = (work + overhead).max(waiting);
    let gain = Gain {
        per_iteration: before - (work + overhead / factor as f32).max(waiting),
        entry_cost: MISPREDICTION + REQUIREMENT_COST * (2 + assumptions.len()) as f32,
        growth: (work * factor as f32) as usize,
    };
    let (least, most) = evolution
        .iteration_bounds(cx, &exit)
        .unwrap_or((0, u64::MAX));
    // A count that never changes is predicted.
    let wanted = if least == most { 0 } else { gain.break_even() };
    let min_iterations = wanted.max(2 * factor as u32);
    if gain.per_iteration < MIN_SAVING * before || most <= min_iterations.into() {
        lp.decline(cx, Transform::UnrollLoop, None, Reason::Unprofitable);
        return None;
    }
    Some(Plan {
        exit,
        position,
        step,
        factor,
        min_iterations,
        strides,
        assumptions,
        gain,
    })
}

fn has_shape(cx: &mut Context, lp: &Loop) -> bool {
    let body = lp.body();
    let is_plain = |cx: &Context, inst: Inst| {
        !cx.is_poll(inst) && !matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier)
    };
    // Each copy of a branch that depends on the data would have to be predicted on its own.
    body.blocks.iter().all(|&block| body.is_on_spine(block))
        && (body.exits.iter())
            .all(|exit| exit.from == body.latch() || cx.is_cold(exit.target(cx.func())))
        && body.size(cx.func()) <= MAX_SIZE
        && lp.effects(cx).iter().all(|&inst| is_plain(cx, inst))
        && body.is_acyclic(cx)
}

/// The position and the step of the parameter that `exit` tests.
fn round_counter(cx: &mut Context, lp: &Loop, exit: &CountedExit) -> Option<(usize, i64)> {
    let leaves = cx.tables.aliases.numbering.leaves(exit.counter.start.base);
    let mut params = cx
        .func()
        .dfg
        .block_params(lp.header())
        .iter()
        .copied()
        .enumerate();
    let (position, param) = params.find(|(_, param)| leaves.contains(param))?;
    let recurrence = lp.evolution(cx).of(cx, param)?;
    let step = recurrence.constant_step().filter(|&step| step != 0)?;
    (recurrence.ty.bits() >= 32).then_some((position, step))
}

/// The slots of one iteration that each copy repeats, and those that a round needs only once.
fn slots(cx: &mut Context, lp: &Loop) -> (f32, f32) {
    let (body, evolution, invariance) = (lp.body(), lp.evolution(cx), lp.invariance(cx));
    let test = ir::terminator(cx.func(), body.latch());
    // Besides its own slots, a taken branch ends the fetching for its cycle.
    let (mut work, mut overhead) = (0.0, cost::SLOTS_PER_CYCLE / 2.0);
    for inst in body.insts(cx.func()).collect::<Vec<_>>() {
        let slots = cost::slots(cx.func(), inst);
        match () {
            _ if invariance.is_redundant(cx.func(), inst) => {}
            // Most such arithmetic is folded into addressing modes anyway.
            _ if evolution.is_counting(cx, inst) => overhead += slots / 2.0,
            _ if inst == test => overhead += slots,
            _ => work += slots,
        }
    }
    (work, overhead)
}

fn strides(cx: &mut Context, lp: &Loop, factor: usize) -> (Vec<(Access, i32)>, Assumptions) {
    let (evolution, mut strides, mut assumptions) =
        (lp.evolution(cx), Vec::new(), Assumptions::default());
    for &inst in lp.effects(cx).iter() {
        let Some(access) = cx
            .access(inst)
            .filter(|it| i64::from(it.offset).abs() < 1 << 30)
        else {
            continue;
        };
        if let Some(address) = evolution.of_address(cx, &access)
            && let Some(stride) = address.constant_step()
            && (1..MAX_STRIDE).contains(&stride.abs())
            && assumptions.union(address.assumptions).len() <= MAX_ASSUMPTIONS
            && cx.may_extend_reach(&access, stride * (factor as i64 - 1))
        {
            assumptions = assumptions.union(address.assumptions);
            strides.push((access, stride as i32));
        }
    }
    (strides, assumptions)
}
