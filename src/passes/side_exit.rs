//! Moves a path that spoils a loop out of it.
//!
//! ```text
//! header: ...                               again:  (an outer loop)
//!     brif v1, slow, rest                   header: ...
//! slow cold: call fn0; jump rest    =>          brif v1, slow, rest
//! rest:   ...; jump header                  rest:   ...; jump header
//!                                           slow cold: call fn0; (a copy of rest); jump again
//! ```
//!
//! The path finishes its trip in a copy and enters the loop afresh, so everything that was hoisted
//! or promoted is written back before it and reloaded after it, by the ordinary rules. The
//! transform itself only duplicates blocks, and is always exact.
//!
//! It serves two purposes. *Side exits* take cold calls out. *Partial unswitching* takes out the arm
//! of a branch that alone may change the loaded condition, which leaves that condition invariant.

use crate::context::Context;
use crate::ir::{self, Access, Effect, Test};
use crate::loops::{Body, Invariance, LoopMemory};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{Block, Value};
use rustc_hash::FxHashSet;

/// How many instructions may be copied for each invariant access that is set free.
const SIZE_PER_ACCESS: usize = 24;

/// The largest loop that is partially unswitched.
const MAX_PARTIAL_SIZE: usize = 96;

/// Takes cold calls out of loops.
pub(crate) fn cold_calls(cx: &mut Context) {
    divert_all(cx, Transform::SideExit, cold_starts);
}

/// Takes out the arms that write their own conditions.
pub(crate) fn unswitch_partially(cx: &mut Context) {
    divert_all(cx, Transform::UnswitchPartial, writing_arm);
}

fn divert_all(
    cx: &mut Context,
    transform: Transform,
    find: impl Fn(&mut Context, &Body) -> Option<Vec<Block>>,
) {
    let bodies = cx.copyable_loops().into_iter();
    let plans: Vec<_> = bodies
        .filter_map(|body| Some((find(cx, &body)?, body)))
        .collect();
    cx.close_loops(plans.iter().map(|plan| &plan.1));
    for (starts, mut body) in plans {
        if !cx.can_copy(&body.tail_from(cx, &starts), 1) {
            cx.decline(transform, Some(body.header), None, Reason::Budget);
        } else if cx.attempt(transform, Some(body.header), None) {
            cx.hoist_pure(&body, &body.blocks);
            let again = cx.add_reentry(&mut body);
            let tail = cx.divert(&body, &starts, again);
            if transform == Transform::SideExit {
                tail.blocks().iter().for_each(|&block| cx.set_cold(block));
            }
        }
    }
}

/// The blocks that a trip can run without passing one of `starts`, if it can be completed so.
fn avoiding(cx: &Context, body: &Body, starts: &[Block]) -> Option<FxHashSet<Block>> {
    let mut seen: FxHashSet<_> = starts.iter().copied().collect();
    let kept = FxHashSet::from_iter(cx.graph().rpo_from(body.header, |block| {
        body.contains(block) && seen.insert(block)
    }));
    kept.contains(&body.latch()).then_some(kept)
}

fn cold_starts(cx: &mut Context, body: &Body) -> Option<Vec<Block>> {
    let func = cx.func();
    let is_cold = |block| func.layout.is_cold(block);
    let calls = |&block: &Block| {
        func.layout
            .block_insts(block)
            .any(|inst| matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier))
    };
    body.blocks
        .iter()
        .filter(|&&block| is_cold(block))
        .find(|block| calls(block))?;
    let enters_cold =
        |&block: &Block| is_cold(block) && cx.graph().preds(block).any(|edge| !is_cold(edge.from));
    let starts: Vec<_> = body.blocks.iter().copied().filter(enters_cold).collect();
    let kept = avoiding(cx, body, &starts)?;

    let invariance = Invariance::of(func, body);
    let mut freed = 0;
    for inst in body
        .insts(func)
        .filter(|&inst| kept.contains(&ir::block_of(func, inst)))
    {
        match cx.effect(inst) {
            effect if effect.is_barrier() => return None,
            Effect::Load(access) | Effect::Store(access)
                if !cx.is_poll(inst) && !access.is_read_only() =>
            {
                freed += usize::from(invariance.contains(func, body, access.pointer));
            }
            _ => {}
        }
    }
    if freed * SIZE_PER_ACCESS < body.size(func) {
        cx.decline(
            Transform::SideExit,
            Some(body.header),
            None,
            Reason::Unprofitable,
        );
        return None;
    }
    Some(starts)
}

fn writing_arm(cx: &mut Context, body: &Body) -> Option<Vec<Block>> {
    if body.blocks.len() < 2 || body.size(cx.func()) > MAX_PARTIAL_SIZE {
        return None;
    }
    let invariance = Invariance::of(cx.func(), body);
    let mut memory = None;
    for &block in body.blocks.iter().filter(|&&block| body.is_on_spine(block)) {
        let test = Test::of(cx.func(), ir::terminator(cx.func(), block));
        let Some(load) =
            test.and_then(|test| loaded_condition(cx, body, &invariance, test.condition))
        else {
            continue;
        };
        let (memory, location) = (
            memory.get_or_insert_with(|| LoopMemory::of(cx, body)),
            cx.location(&load),
        );
        memory.writer(cx, load.inst, &location, |_| false)?;
        let arms = [0, 1].map(|index| cx.graph().succs(block)[index]);
        for [arm, other] in [arms, [arms[1], arms[0]]] {
            // A trip that takes the other arm must be sure to leave the condition as it is.
            let is_apart = body.contains(arm) && !body.tail_from(cx, &[other]).contains(&arm);
            let Some(kept) = avoiding(cx, body, &[arm]).filter(|_| is_apart) else {
                continue;
            };
            let staying: FxHashSet<_> = body
                .insts(cx.func())
                .filter(|&inst| kept.contains(&ir::block_of(cx.func(), inst)))
                .collect();
            if memory
                .writer(cx, load.inst, &location, |inst| !staying.contains(&inst))
                .is_none()
            {
                return Some(vec![arm]);
            }
        }
    }
    None
}

/// The one load, of an invariant address, that keeps `condition` from being invariant.
fn loaded_condition(
    cx: &Context,
    body: &Body,
    invariance: &Invariance,
    mut condition: Value,
) -> Option<Access> {
    let func = cx.func();
    loop {
        let inst = ir::defining_inst(func, condition).filter(|_| body.defines(func, condition))?;
        let mut varying = ir::arguments(func, inst);
        varying.retain(|&mut arg| !invariance.contains(func, body, arg));
        match (cx.effect(inst), &*varying) {
            (Effect::Load(load), []) if !cx.is_poll(inst) => return Some(load),
            (Effect::Pure, &[arg]) => condition = arg,
            _ => return None,
        }
    }
}
