//! Boils a function's remarks down to what became of each instruction, loop by loop.
//!
//! Passes run in rounds, and also remark on the copies that they make, so most remarks are out of
//! date or about a slow path. Only those that agree with the output are kept.

use super::advice;
use super::fate::Fates;
use clif_opt::cfg::Loop;
use clif_opt::text::{SourceFunction, inst_text};
use clif_opt::{Reason, Refusal, Remark, Report, Transform};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Inst};
use std::collections::BTreeMap;

/// The findings about one function.
pub struct Explanation<'a> {
    /// The position of the function in its file.
    pub index: usize,
    /// The function as it was given.
    pub function: &'a SourceFunction,
    pub report: &'a Report,
    /// One for each loop, in the order of the file, after one for the code outside loops if need be.
    pub groups: Vec<Group>,
}

/// The findings about one loop.
pub struct Group {
    pub header: Option<Block>,
    /// The line of the header, or of the function.
    pub line: usize,
    pub findings: Vec<Finding>,
}

/// What became of one instruction, or of a whole loop.
pub struct Finding {
    pub subject: Option<Place>,
    /// Whether it was rewritten, as opposed to left as it was.
    pub applied: bool,
    /// The pass and the rewrite, if a remark names them.
    pub decision: Option<(&'static str, Transform)>,
    pub reason: Option<Reason>,
    pub blocker: Option<Place>,
    /// The change in the front end that would allow the rewrite.
    pub help: Option<String>,
}

/// An instruction of the input.
pub struct Place {
    pub inst: Inst,
    pub line: usize,
    pub text: String,
}

/// The remarks within one loop, by the instruction that they are about.
type BySubject = BTreeMap<Option<Inst>, Vec<Remark>>;

impl<'a> Explanation<'a> {
    pub fn new(
        index: usize,
        function: &'a SourceFunction,
        output: &Function,
        report: &'a Report,
    ) -> Self {
        let fates = Fates::new(&function.func, output);
        let mut groups = Vec::new();
        for (position, subjects) in sort_by_loop(function, &fates, &report.remarks) {
            let lp = position.map(Loop::new);
            let judge = Judge {
                function,
                fates: &fates,
                lp,
            };
            let findings: Vec<_> = match judge.futile_version(&subjects) {
                Some(finding) => vec![finding],
                None => (subjects.into_iter())
                    .flat_map(|(inst, remarks)| judge.findings(inst, remarks))
                    .collect(),
            };
            let header = lp.map(|lp| fates.loops.header(lp));
            if header.is_some() || !findings.is_empty() {
                let line = header.and_then(|block| function.line_of(block));
                groups.push(Group {
                    header,
                    line: line.unwrap_or(function.line),
                    findings,
                });
            }
        }
        groups.sort_by_key(|group| group.line);
        Self {
            index,
            function,
            report,
            groups,
        }
    }
}

/// Every loop and every access in a loop has an entry, even if no remark is about it.
fn sort_by_loop(
    function: &SourceFunction,
    fates: &Fates,
    remarks: &[Remark],
) -> BTreeMap<Option<usize>, BySubject> {
    let func = &function.func;
    let mut sorted: BTreeMap<_, BySubject> = BTreeMap::new();
    for block in func.layout.blocks() {
        if let Some(lp) = fates.loops.loop_of(block) {
            let accesses = func
                .layout
                .block_insts(block)
                .filter(|&inst| is_access(func, inst));
            let subjects = sorted.entry(Some(lp.index())).or_default();
            subjects.extend(accesses.map(|inst| (Some(inst), Vec::new())));
        }
    }
    let is_given = |inst: Inst| func.layout.inst_block(inst).is_some();
    for remark in remarks
        .iter()
        .filter(|r| !r.is_copy && r.inst.is_none_or(is_given))
    {
        let named = remark.header.and_then(|block| fates.loops.loop_of(block));
        let lp = named.or_else(|| fates.loop_of(remark.inst?));
        let subjects = sorted.entry(lp.map(EntityRef::index)).or_default();
        subjects.entry(remark.inst).or_default().push(*remark);
    }
    sorted
}

fn is_access(func: &Function, inst: Inst) -> bool {
    let opcode = func.dfg.insts[inst].opcode();
    opcode.can_load() || opcode.can_store()
}

/// Weighs the remarks within one loop.
struct Judge<'a> {
    function: &'a SourceFunction,
    fates: &'a Fates<'a>,
    lp: Option<Loop>,
}

impl Judge<'_> {
    /// If a later pass has seen that the test of a version always fails, only the fallback is left,
    /// of which nothing that the remarks say is true.
    fn futile_version(&self, subjects: &BySubject) -> Option<Finding> {
        let mut applied = subjects.get(&None)?.iter().filter(|r| r.declined.is_none());
        let is_unrolled = applied
            .clone()
            .any(|r| r.transform == Transform::UnrollFully);
        let version = applied.find(|r| r.transform == Transform::VersionLoop)?;
        (!is_unrolled && self.fates.is_gone(self.lp?)).then(|| Finding {
            applied: false,
            reason: Some(Reason::Unprofitable),
            ..self.finding(version)
        })
    }

    fn findings(&self, subject: Option<Inst>, remarks: Vec<Remark>) -> Vec<Finding> {
        let (mut made, mut missed): (Vec<_>, Vec<_>) =
            remarks.into_iter().partition(|r| r.declined.is_none());
        missed.retain(|miss| {
            made.iter().all(|r| r.transform != miss.transform) || takes_away(miss.transform)
        });
        let stays = subject.is_some_and(|inst| self.stays(inst) && !self.fates.is_replaced(inst));
        match subject {
            None => {
                made.append(&mut missed);
                made.reverse();
                made.sort_by_key(|remark| remark.transform);
                made.dedup_by_key(|remark| remark.transform);
            }
            Some(_) if stays => {
                made.retain(|remark| !takes_away(remark.transform));
                made.truncate(1);
                made.extend(missed.into_iter().max_by_key(|miss| self.weight(miss)));
            }
            Some(_) => made = Vec::from_iter(made.pop()),
        }
        match subject {
            Some(inst)
                if made.is_empty() && self.lp.is_some() && is_access(&self.function.func, inst) =>
            {
                vec![self.bare(subject, !stays)]
            }
            _ => made.iter().map(|remark| self.finding(remark)).collect(),
        }
    }

    fn stays(&self, inst: Inst) -> bool {
        self.fates.stays(inst, self.lp)
    }

    /// How well `miss` explains why its instruction stayed. Among equals the latest wins.
    fn weight(&self, miss: &Remark) -> (bool, u8) {
        let fits_output = match miss.declined {
            Some(Refusal {
                reason: Reason::Cold,
                ..
            }) => miss.inst.is_some_and(|inst| self.fates.is_cold(inst)),
            Some(Refusal {
                blocker: Some(blocker),
                ..
            }) => self.stays(blocker),
            _ => true,
        };
        // Each of these is tried only where the one below it would not do.
        let progress = match miss.transform {
            Transform::PromoteFull | Transform::PromoteFlagged => 3,
            Transform::PromoteWriteThrough | Transform::CarryLoad | Transform::MergeLoad => 2,
            Transform::PromoteSlot => 0,
            _ => 1,
        };
        (fits_output, progress)
    }

    fn finding(&self, remark: &Remark) -> Finding {
        let reason = remark.declined.map(|refusal| refusal.reason);
        let blocker = self.place(remark.declined.and_then(|refusal| refusal.blocker));
        let culprit = blocker.as_ref().map(|place| place.inst);
        Finding {
            decision: Some((remark.pass, remark.transform)),
            help: reason.and_then(|r| advice::help(&self.function.func, r, remark.inst, culprit)),
            reason,
            blocker,
            ..self.bare(remark.inst, reason.is_none())
        }
    }

    fn bare(&self, subject: Option<Inst>, applied: bool) -> Finding {
        Finding {
            subject: self.place(subject),
            applied,
            decision: None,
            reason: None,
            blocker: None,
            help: None,
        }
    }

    fn place(&self, inst: Option<Inst>) -> Option<Place> {
        let inst = inst?;
        let line = self.function.line_of(inst)?;
        let text = inst_text(&self.function.func, inst);
        Some(Place { inst, line, text })
    }
}

/// Whether the instruction cannot still be in place once `transform` has been applied to it.
fn takes_away(transform: Transform) -> bool {
    use Transform::*;
    let removals = [ForwardLoad, MergeLoad, CarryLoad, RemoveStore, RemoveCheck];
    let moves = [HoistLoad, HoistStore, HoistCheck, HoistCall];
    removals.contains(&transform) || moves.contains(&transform)
}

impl Finding {
    /// What happened, in a phrase.
    pub fn headline(&self) -> String {
        match (self.applied, self.decision) {
            (true, Some((_, transform))) => format!("done: {}", transform.phrase()),
            (true, None) => "done: no longer in the loop".to_owned(),
            (false, Some(_)) if self.reason == Some(Reason::Varies) => "stays".to_owned(),
            (false, Some((_, transform))) => format!("did not {}", transform.phrase()),
            (false, None) => "stays: no pass considered it".to_owned(),
        }
    }

    /// The reason, unless it is only that the instruction does the loop's real work.
    pub fn obstacle(&self) -> Option<Reason> {
        self.reason.filter(|&reason| reason != Reason::Varies)
    }

    /// The headline with the reason.
    pub fn sentence(&self) -> String {
        match self.reason {
            Some(reason) => format!("{}: {}", self.headline(), reason.phrase()),
            None => self.headline(),
        }
    }
}

impl Group {
    /// Such as `loop at block1`.
    pub fn title(&self) -> String {
        match self.header {
            Some(header) => format!("loop at {header}"),
            None => "outside loops".to_owned(),
        }
    }
}
