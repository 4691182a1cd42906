//! Moves the paths with cold calls out of a loop.
//!
//! ```text
//! header: ...                               again:  (an outer loop)
//!     brif v1, slow, rest                   header: ...
//! slow cold: call fn0; jump rest    =>          brif v1, slow, rest
//! rest:   ...; jump header                  rest:   ...; jump header
//!                                           slow cold: call fn0; (a copy of rest); jump again
//! ```
//!
//! The path finishes its iteration in a copy and enters the loop afresh, so everything that was
//! hoisted or promoted is written back before it and reloaded after it, by the ordinary rules. The
//! transform itself only duplicates blocks, and is always exact.

use crate::collections::FxHashSet;
use crate::context::Context;
use crate::cost::Gain;
use crate::ir::{self, Effect};
use crate::lineage::Role;
use crate::loops::{Body, Loop};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::Block;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let Some((starts, gain)) = plan(cx, lp) else {
        return;
    };
    if let Some(mut body) = lp.begin_copy(cx, Transform::SideExit, None, &gain) {
        let again = cx.add_reentry(&mut body);
        let tail = cx.divert(&body, &starts, again);
        cx.set_role(tail.blocks(), Role::Fallback);
        for &block in tail.blocks() {
            cx.set_cold(block);
            cx.tables.block_marks[block].fallback = true;
        }
    }
}

/// The blocks at which cold paths start, and what the loop gains without them.
fn plan(cx: &mut Context, lp: &Loop) -> Option<(Vec<Block>, Gain)> {
    let (body, effects, func) = (lp.body(), lp.effects(cx), cx.func());
    let is_cold = |block| func.layout.is_cold(block);
    effects.iter().find(|&&inst| {
        is_cold(ir::block_of(func, inst))
            && matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier)
    })?;
    let enters_cold =
        |&block: &Block| is_cold(block) && cx.graph().preds(block).any(|edge| !is_cold(edge.from));
    let starts: Vec<_> = body.blocks.iter().copied().filter(enters_cold).collect();
    let (kept, invariance) = (avoiding(cx, &body, &starts)?, lp.invariance(cx));
    let mut gain = Gain {
        growth: cx.size_of(&body.tail_from(cx, &starts)),
        ..Gain::default()
    };
    for &inst in effects
        .iter()
        .filter(|&&inst| kept.contains(&ir::block_of(func, inst)))
    {
        match cx.effect(inst) {
            effect if effect.is_barrier() => return None,
            Effect::Load(access) | Effect::Store(access)
                if !cx.is_poll(inst)
                    && !access.is_read_only()
                    && invariance.contains(func, access.pointer) =>
            {
                gain.per_iteration += lp.frequency(cx, inst);
            }
            _ => {}
        }
    }
    Some((starts, gain))
}

/// The blocks that an iteration can run without passing one of `starts`, if it can be completed so.
fn avoiding(cx: &Context, body: &Body, starts: &[Block]) -> Option<FxHashSet<Block>> {
    let mut seen: FxHashSet<_> = starts.iter().copied().collect();
    let kept = FxHashSet::from_iter(cx.graph().rpo_from(body.header, |block| {
        body.contains(block) && seen.insert(block)
    }));
    kept.contains(&body.latch()).then_some(kept)
}
