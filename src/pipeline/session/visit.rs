//! Runs neighbouring loop passes together: all of them on one loop, and then on the next.
//!
//! A loop's analyses then serve every pass that changes nothing, and an outer loop is looked at only
//! once those inside it have their final shape.

use super::Session;
use crate::context::Context;
use crate::loops::{Loop, Nest};
use crate::pipeline::Error;
use crate::pipeline::table::{Pass, Run};
use smallvec::SmallVec;

/// After this many changes, the function is verified and recorded only once all loops are done,
/// since each time costs a look at all of it.
const MAX_RECORDS: usize = 64;

impl Session<'_> {
    /// Runs `passes` on each loop, up to `rounds` times while they change it. Returns the pass that
    /// overdrew the budget, if one did.
    pub(super) fn visit_loops(
        &mut self,
        passes: &[&'static Pass],
        rounds: usize,
    ) -> Result<Option<&'static Pass>, Error> {
        let (first_edits, mut records) = (self.cx.edits, 0);
        self.cx.budget.start_pass();
        let wants_outer = passes.iter().any(|it| matches!(it.run, Run::EachLoop(_)));
        let loops = match (wants_outer, self.setup.options.pipeline.is_economical) {
            (true, true) => Nest::promising,
            (true, false) => Nest::new,
            (false, _) => Nest::innermost,
        };
        let mut nest = self.timed("loop-nest", loops);
        let mut last = passes[0];
        while let Some(mut lp) = self.timed("loop-nest", |cx| nest.next(cx)) {
            // How many transforms there had been when each pass last began on this loop.
            let mut seen = SmallVec::<[(&str, usize); 8]>::new();
            let turns = passes.iter().cycle().take(rounds * passes.len());
            for &pass in turns {
                let (edits, now) = (self.cx.edits, (pass.name, self.cx.log.transforms));
                if !applies(&self.cx, pass, &lp) || seen.contains(&now) {
                    continue;
                }
                seen.push(now);
                let is_loop = self.timed(pass.name, |cx| run(cx, pass, &mut lp));
                if self.cx.budget.is_overdrawn() {
                    return Ok(Some(pass));
                }
                if self.cx.edits != edits {
                    (last, records) = (pass, records + 1);
                    if records <= MAX_RECORDS {
                        self.record(pass.name)?;
                    }
                }
                if !is_loop {
                    break;
                }
            }
            self.timed("strips", |cx| lp.finish(cx));
        }
        self.settle(last.name, first_edits)?;
        Ok(self.cx.budget.is_overdrawn().then_some(last))
    }
}

fn applies(cx: &Context, pass: &Pass, lp: &Loop) -> bool {
    match pass.run {
        Run::EachLoop(_) => !lp.is_auxiliary(cx),
        Run::InnerLoop(_) => lp.is_innermost() && !lp.is_auxiliary(cx),
        Run::Lowering(_) => lp.is_innermost(),
        Run::Function(_) => false,
    }
}

/// Returns whether `lp` is still a loop.
fn run(cx: &mut Context, pass: &Pass, lp: &mut Loop) -> bool {
    if let Run::EachLoop(run) | Run::InnerLoop(run) | Run::Lowering(run) = pass.run {
        run(cx, lp);
    }
    cx.delete_dead_blocks();
    cx.budget.is_overdrawn() || lp.refresh(cx)
}
