//! The answer for one access, check or call.

use super::{Judge, Said, is_about_inst, verdict};
use crate::explain::findings::{Finding, Obstacle, Topic, Verdict};
use crate::explain::program::{InputLoop, Kind, import_of};
use clif_opt::lineage::Source;
use clif_opt::{Callee, Reason, Remark, Transform};
use cranelift_codegen::ir::Inst;

impl Judge<'_> {
    pub(super) fn judge_inst(&mut self, source: Source<Inst>, remarks: &[Said]) {
        let Some(kind) = self.trace.kind(source) else {
            return;
        };
        let home = self.trace.loop_of(source);
        if home.is_none() && source.frame.is_some() {
            return;
        }
        let subject = self.subject(source.frame, Topic::Inst(source.entity));
        let mut finding = Finding::new(subject, self.trace.place(source), Verdict::Done);
        let applied = remarks
            .iter()
            .filter(|it| it.1.declined.is_none() && is_about_inst(it.1.transform));
        let applied = applied.max_by_key(|it| !self.is_marginal(it.1)).copied();
        // What is left of a promoted access on a rare path is not the access itself.
        let copy = self.fates.main_copy(source).filter(|&copy| {
            applied.is_none()
                || !self
                    .fates
                    .loops
                    .func
                    .is_effectively_cold(self.fates.block_of(copy))
        });
        finding.copies[0] = copy;
        let all = copy
            .and(self.fates.copies.get(&source))
            .into_iter()
            .flatten();
        let alike = all
            .filter(|&&it| Some(self.fates.loop_of(it)) == copy.map(|it| self.fates.loop_of(it)));
        finding.weight = alike.map(|&it| self.fates.weight(it)).sum();

        let now_in = copy.and_then(|copy| self.fates.loop_of(copy));
        // A copy of an iteration outside a loop that has been unrolled fully has not left anything.
        let is_loop_still = home.is_some_and(|lp| !self.fates.loops.heirs(lp).is_empty());
        let has_moved = now_in != home && (applied.is_some() || is_loop_still);
        let refusal = copy.and_then(|copy| self.best_refusal(kind, copy, now_in, remarks));
        let is_kept = applied.is_some_and(|it| it.1.transform == Transform::PromoteWriteThrough);
        match (copy, refusal) {
            (Some(_), Some(refusal)) if verdict(refusal.1) == Verdict::Missed => {
                finding.verdict = Verdict::Missed;
                self.cite(&mut finding, refusal);
                if let (true, Some(inner), Some(outer)) = (has_moved, home, now_in) {
                    let [inner, outer] = [inner, outer].map(|lp| self.trace.loop_name(lp));
                    finding
                        .notes
                        .push(format!("it has left the {inner}, but not the {outer}"));
                } else if is_kept {
                    finding
                        .notes
                        .push("the loop keeps the value in a register as well".to_owned());
                }
            }
            _ if copy.is_none() || has_moved || is_kept => match applied {
                Some(applied) => self.cite(&mut finding, applied),
                None if kind == Kind::Check => finding.transform = Some(Transform::RemoveCheck),
                None if home.is_none() => return,
                None => {}
            },
            (_, Some(refusal)) if kind != Kind::Check => {
                finding.verdict = Verdict::Stays;
                self.cite(&mut finding, refusal);
            }
            _ if home.is_none() && !matches!(kind, Kind::Check | Kind::Call) => return,
            _ => self.explain_silence(&mut finding, source, kind),
        }
        if kind == Kind::Call && finding.verdict != Verdict::Done {
            self.explain_call(&mut finding, source, remarks);
        }
        // Outside loops, a call of another file's function is not worth a word.
        if home.is_some() || finding.obstacle != Some(Obstacle::Undefined) {
            let group = self.group(home);
            group.is_skipped |=
                home.is_some() && finding.obstacle == Some(Obstacle::Refused(Reason::Skipped));
            group.findings.push(finding);
        }
    }

    /// The remark that best says why `copy` is still in `lp`. Among equals the latest wins.
    fn best_refusal<'r>(
        &self,
        kind: Kind,
        copy: Inst,
        lp: Option<InputLoop>,
        remarks: &[Said<'r>],
    ) -> Option<Said<'r>> {
        let fits = |(_, remark): &Said| {
            let Some(refusal) = remark.declined else {
                return false;
            };
            let blocker = remark.site.blocker.map(|it| self.trace.lineage.inst(it));
            let blocker = blocker.filter(|&it| self.trace.kind(it).is_some());
            (remark.site.inst == Some(copy) || !self.is_marginal(remark))
                && (remark.site.header.is_none() || self.loop_of(remark) == lp)
                && blocker.is_none_or(|it| self.fates.copies.contains_key(&it))
                && (refusal.reason != Reason::Cold
                    || self
                        .fates
                        .loops
                        .func
                        .is_effectively_cold(self.fates.block_of(copy)))
                && (kind != Kind::Call || remark.transform != Transform::Inline)
        };
        // What the loop itself may write would stay even if no other thread could.
        let is = |remark: &Remark, reason| remark.declined.is_some_and(|it| it.reason == reason);
        let is_written = remarks
            .iter()
            .any(|said| fits(said) && is(said.1, Reason::Clobbered));
        remarks
            .iter()
            .copied()
            .filter(fits)
            .max_by_key(|(_, remark)| {
                // Each of these is tried only where the one below it would not do.
                let progress = match remark.transform {
                    Transform::PromoteFull | Transform::PromoteFlagged => 3,
                    Transform::PromoteWriteThrough
                    | Transform::CarryLoad
                    | Transform::MergeLoad => 2,
                    _ => 1,
                };
                (
                    remark.site.inst == Some(copy),
                    !(is_written && is(remark, Reason::Poll)),
                    progress,
                )
            })
    }

    /// Answers for an instruction that has stayed without a remark.
    fn explain_silence(&self, finding: &mut Finding, source: Source<Inst>, kind: Kind) {
        let block = self.trace.home(source).expect("it was given").entity;
        let is_cold = self
            .trace
            .function(source.frame)
            .func
            .is_effectively_cold(block);
        finding.verdict = Verdict::Stays;
        finding.obstacle = Some(match kind {
            _ if is_cold => Obstacle::Refused(Reason::Cold),
            Kind::Barrier => Obstacle::Barrier,
            Kind::Check => {
                (finding.verdict, finding.transform) =
                    (Verdict::Missed, Some(Transform::RemoveCheck));
                match self.report.left_alone {
                    Some(reason) => Obstacle::Refused(reason),
                    None => Obstacle::Unproven,
                }
            }
            _ => Obstacle::Needed,
        });
    }

    /// Says why a call was not inlined, unless there is more to say about why it was not hoisted.
    fn explain_call(&self, finding: &mut Finding, source: Source<Inst>, remarks: &[Said]) {
        let func = &self.trace.function(source.frame).func;
        let import = import_of(func, source.entity);
        let callee = import.and_then(|it| Callee::imported_by(func, it));
        let definition = callee
            .as_ref()
            .and_then(|it| self.trace.program.definition(it));
        if finding.is_missed() && definition.is_none() {
            return;
        }
        let is_repeated = finding.copies[0].is_some_and(|copy| {
            self.fates.loop_of(copy).is_some()
                && !self
                    .fates
                    .loops
                    .func
                    .is_effectively_cold(self.fates.block_of(copy))
        });
        let mut refusals = remarks
            .iter()
            .filter(|it| it.1.transform == Transform::Inline);
        (finding.verdict, finding.transform) = (Verdict::Stays, Some(Transform::Inline));
        (finding.remark, finding.blocker, finding.copies[1]) = (None, None, None);
        finding.obstacle = Some(match (refusals.next_back(), definition) {
            (Some(&said), _) => {
                self.cite(finding, said);
                let is_wanted = finding.obstacle != Some(Obstacle::Refused(Reason::NeverInline));
                if is_repeated && is_wanted {
                    finding.verdict = Verdict::Missed;
                }
                return;
            }
            (None, Some(index)) => match self
                .trace
                .program
                .calls_back(index, self.trace.owner(source.frame))
            {
                true => Obstacle::Recursive,
                // The callee that it came with has the remark.
                false if source.frame.is_some() => Obstacle::Refused(Reason::Unprofitable),
                false => Obstacle::Undefined,
            },
            (None, None) if import.is_some() => Obstacle::Undefined,
            (None, None) => Obstacle::Indirect,
        });
    }
}
