//! Tries advice before it is given: applies it to a copy of the file, and optimises that.
//!
//! A function's fate depends on its callees and callers, so each round optimises the whole file. To
//! need few rounds, it tries one piece of advice for every function at once, as long as none edits
//! code that another's function is made of.

use super::advice::{self, Advice, Change};
use super::findings::{Explanation, Finding, Subject, Topic, Verdict};
use super::program::Program;
use super::{Run, Setup, propose};
use anyhow::Result;
use clif_opt::text::SourceFile;
use cranelift_codegen::ir::Inst;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The most changes in one piece of advice, and the most pieces that are tried for one finding.
const MAX_CHANGES: usize = 3;
const MAX_TRIES: usize = 10;

/// How many rounds are planned, and run in parallel, before their outcomes are read.
const WAVE: usize = 4;

type Changes = Vec<Change>;

/// What was left of a function's findings after some changes.
#[derive(Default)]
struct Outcome {
    left: FxHashMap<Subject, Finding>,
    /// The chains of calls that were inlined, unless the function was not optimised at all.
    frames: FxHashSet<Vec<Inst>>,
    has_done_anything: bool,
}

impl Outcome {
    fn of(run: &Run, program: &Program, index: usize) -> Self {
        let (trace, explanation) = (run.trace(program, index), run.explain(program, index));
        let frames = (0..trace.lineage.frames.len() as u32)
            .map(Some)
            .chain([None]);
        let frames = frames.filter(|_| explanation.inlined_into.is_none());
        let left = explanation
            .findings()
            .filter(|it| it.verdict != Verdict::Done);
        Self {
            left: left.map(|it| (it.subject.clone(), it.clone())).collect(),
            frames: frames
                .map(|it| trace.calls(it).map(|call| call.entity).collect())
                .collect(),
            has_done_anything: explanation.findings().any(|it| it.verdict == Verdict::Done),
        }
    }

    fn frees(&self, subject: &Subject) -> bool {
        !self.left.contains_key(subject)
            && self.frames.contains(&subject.calls)
            && (subject.topic != Topic::Function || self.has_done_anything)
    }
}

/// What is known about the advice for one finding.
enum Progress<'a> {
    Found(Changes),
    Untried(Changes),
    /// Nothing frees it. If some changes lead to another obstacle, the last such.
    Stuck(Option<(Changes, &'a Finding)>),
}

/// The outcomes for one function, in the order in which they were tried.
#[derive(Default)]
struct Record(Vec<(Changes, Outcome)>);

impl Record {
    /// Searches breadth first. A change that lifts one obstacle is kept while the next is tried.
    fn progress(&self, finding: &Finding) -> Progress<'_> {
        let cause = |it: &Finding| {
            (
                it.obstacle,
                it.blocker.as_ref().map(|it| (it.function, it.inst)),
            )
        };
        let first = finding
            .candidates
            .iter()
            .map(|it| (vec![it.clone()], cause(finding)));
        let (mut queue, mut deepest): (VecDeque<_>, _) = (first.collect(), None);
        for _ in 0..MAX_TRIES {
            let Some((changes, before)) = queue.pop_front() else {
                break;
            };
            let Some((_, outcome)) = self.0.iter().find(|tried| tried.0 == changes) else {
                return Progress::Untried(changes);
            };
            if outcome.frees(&finding.subject) {
                return Progress::Found(changes);
            }
            let Some(left) = outcome
                .left
                .get(&finding.subject)
                .filter(|it| cause(it) != before)
            else {
                continue;
            };
            // The regions of a second change would be numbered as if the first had been made.
            let repeats = |next: &Change| {
                (changes.iter()).any(|it| {
                    it == next || matches!((it, next), (Change::Regions(..), Change::Regions(..)))
                })
            };
            let more = left
                .candidates
                .iter()
                .filter(|it| changes.len() < MAX_CHANGES && !repeats(it));
            queue.extend(
                more.map(|next| ([&changes, std::slice::from_ref(next)].concat(), cause(left))),
            );
            deepest = deepest.or(Some((changes, left)));
        }
        Progress::Stuck(deepest)
    }
}

/// Trials that can share one run of the optimiser.
#[derive(Default)]
struct Round {
    trials: Vec<(usize, Changes)>,
    options: Vec<&'static str>,
    edited: BTreeSet<usize>,
    /// The functions whose code the trials look at.
    watched: BTreeSet<usize>,
}

impl Round {
    fn admit(&mut self, index: usize, parts: &BTreeSet<usize>, changes: &Changes) -> bool {
        let options: Vec<_> = changes.iter().filter_map(Change::option).collect();
        let edited: BTreeSet<_> = changes.iter().filter_map(Change::function).collect();
        let clashes = options != self.options
            || !edited.is_disjoint(&self.watched)
            || !edited.is_disjoint(&self.edited)
            || !parts.is_disjoint(&self.edited);
        if clashes && !self.trials.is_empty() {
            return false;
        }
        self.options = options;
        self.edited.extend(edited);
        self.watched.extend(parts);
        self.trials.push((index, changes.clone()));
        true
    }

    /// The new text of each function that the round edits.
    fn texts(&self, program: &Program) -> Vec<(usize, String)> {
        let mut edits = BTreeMap::new();
        for change in self.trials.iter().flat_map(|trial| &trial.1) {
            change.apply(program, &mut edits);
            // Effects hold throughout a file, so under its own name they would help other trials.
            if let &Change::Effects(at, import, _) = change
                && let Some(text) = edits.get_mut(&advice::line_of(program, at, import))
            {
                let name = advice::import_name(program.func(at), import);
                *text = text.replacen(&name, &format!("%on_trial_{at}_{import}"), 1);
            }
        }
        let text = |at: usize| {
            let lines = program.file.functions[at].line..=program.last_line(at);
            let line = |it| {
                edits
                    .get(&it)
                    .map_or(program.lines(it, it).trim_end(), String::as_str)
            };
            lines.flat_map(|it| [line(it), "\n"]).collect()
        };
        self.edited.iter().map(|&at| (at, text(at))).collect()
    }

    fn run(
        &self,
        input: &SourceFile,
        texts: &[(usize, String)],
        setup: &Setup,
    ) -> Result<Vec<Outcome>> {
        let mut file = input.clone();
        for (at, text) in texts {
            // The header decides the default calling convention.
            let text = input.header.text.clone() + text;
            file.functions[*at] = SourceFile::parse(&input.name, &text)?
                .functions
                .swap_remove(0);
        }
        let mut setup = setup.clone();
        setup.options.snapshots = false;
        for change in &self.trials[0].1 {
            match change {
                Change::Exhaustive => setup.options.pipeline = setup.exhaustive.clone(),
                Change::EnableLicm => setup.target.flags.push("enable_licm=true".to_owned()),
                _ => {}
            }
        }
        let (run, program) = (Run::new(&file, &setup)?, Program::new(&file));
        Ok(self
            .trials
            .iter()
            .map(|trial| Outcome::of(&run, &program, trial.0))
            .collect())
    }
}

/// Gives each missed finding the advice that frees it, or else what more is known of its obstacle.
/// Returns how many findings there were no rounds left for.
pub fn advise(
    program: &Program,
    baseline: &Run,
    setup: &Setup,
    explanations: &mut [Explanation],
    mut rounds_left: usize,
) -> usize {
    let mut records = FxHashMap::<usize, Record>::default();
    let mut open: Vec<_> = (explanations.iter())
        .flat_map(|it| it.findings().map(|finding| (it.index, finding)))
        .filter(|(_, finding)| !finding.candidates.is_empty())
        .collect();
    open.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
    let parts_of = |index: usize| {
        let trace = baseline.trace(program, index);
        let frames = (0..trace.lineage.frames.len() as u32)
            .map(Some)
            .chain([None]);
        (
            index,
            frames
                .map(|frame| trace.owner(frame))
                .collect::<BTreeSet<_>>(),
        )
    };
    let parts: FxHashMap<_, _> = explanations.iter().map(|it| parts_of(it.index)).collect();

    while rounds_left > 0 && !open.is_empty() {
        let mut rounds: Vec<_> = (0..WAVE.min(rounds_left))
            .map(|_| Round::default())
            .collect();
        let mut planned = FxHashSet::default();
        open.retain(|&(index, finding)| {
            let Progress::Untried(changes) = records.entry(index).or_default().progress(finding)
            else {
                return false;
            };
            if planned.insert((index, changes.clone())) {
                _ = rounds
                    .iter_mut()
                    .any(|round| round.admit(index, &parts[&index], &changes));
            }
            true
        });
        rounds.retain(|round| !round.trials.is_empty());
        rounds_left -= rounds.len();
        let jobs: Vec<_> = rounds
            .iter()
            .map(|round| (round, round.texts(program)))
            .collect();
        let file = program.file;
        let results = jobs
            .par_iter()
            .map(|(round, texts)| round.run(file, texts, setup));
        for (round, outcomes) in rounds.iter().zip(results.collect::<Vec<_>>()) {
            // An edit can fail on text of an unusual form, and is then no advice.
            let mut outcomes = outcomes.unwrap_or_default().into_iter();
            for (index, changes) in &round.trials {
                let outcome = outcomes.next().unwrap_or_default();
                records
                    .entry(*index)
                    .or_default()
                    .0
                    .push((changes.clone(), outcome));
            }
        }
    }

    let conclude_all = |explanation: &mut Explanation| {
        let record = records.remove(&explanation.index).unwrap_or_default();
        let findings = explanation
            .groups
            .iter_mut()
            .flat_map(|it| &mut it.findings);
        let findings = findings.filter(|it| it.is_missed() || !it.candidates.is_empty());
        findings
            .map(|finding| conclude(program, &record, finding))
            .filter(|&it| !it)
            .count()
    };
    explanations.iter_mut().map(conclude_all).sum()
}

/// Writes what `record` shows into `finding`, and returns whether all its advice has been tried.
fn conclude(program: &Program, record: &Record, finding: &mut Finding) -> bool {
    let progress = record.progress(finding);
    // A check may go with the advice for the load of its bound.
    let helpful = record
        .0
        .iter()
        .filter(|tried| tried.1.frees(&finding.subject));
    let changes = match &progress {
        Progress::Found(changes) => Some(changes),
        _ => helpful
            .map(|tried| &tried.0)
            .min_by_key(|changes| changes.len()),
    };
    if let Some(changes) = changes {
        finding.advice = Some(Advice::new(program, changes));
        finding.verdict = Verdict::Missed;
        return true;
    }
    if let Progress::Stuck(Some((changes, left))) = &progress
        && let Some(obstacle) = left.obstacle
    {
        let blocker = left
            .blocker
            .as_ref()
            .and_then(|it| program.place(it.function, it.inst?));
        if changes[..] == [Change::Exhaustive] {
            // Having been skipped is not what keeps it.
            (finding.verdict, finding.transform, finding.obstacle) =
                (left.verdict, left.transform, left.obstacle);
            (finding.blocker, finding.remark) = (blocker, left.remark);
        } else {
            let blocker =
                blocker.map_or(String::new(), |it| format!(", because of {}", it.mention()));
            (finding.notes).push(format!(
                "it would stay even with {}: {}{blocker}",
                changes
                    .iter()
                    .map(Change::name)
                    .collect::<Vec<_>>()
                    .join(" and "),
                obstacle.phrase()
            ));
        }
    }
    let blocker = finding.blocker.as_ref();
    finding
        .notes
        .extend(blocker.and_then(|it| propose::about_call(program, it)));
    !matches!(progress, Progress::Untried(_))
}
