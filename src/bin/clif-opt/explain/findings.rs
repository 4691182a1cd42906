//! What `explain` has to say about a function, ready to be printed in any form.

use super::advice::{Advice, Change};
use super::program::{InputLoop, Place};
use clif_opt::{Reason, Transform};
use cranelift_codegen::ir::{Block, Inst, StackSlot};
use std::fmt;

/// The findings about one function.
pub struct Explanation {
    /// The position of the function in its file.
    pub index: usize,
    /// One for each loop, in the order of the file, after one for the code outside loops if need be.
    pub groups: Vec<Group>,
    /// If nothing calls it any more, the functions that it was inlined into.
    pub inlined_into: Option<Vec<usize>>,
    /// What the cost model expects its hottest loop to take.
    pub heat: f32,
}

/// The findings about one loop.
pub struct Group {
    pub origin: Option<InputLoop>,
    /// Such as `loop at block1`.
    pub title: String,
    /// The line of the header, or of the function.
    pub line: usize,
    /// The calls through which the loop was inlined, from the outside in.
    pub calls: Vec<Place>,
    pub has_inner_loops: bool,
    pub is_skipped: bool,
    /// The loops of the output that it has become, the hottest first: each header and its purpose.
    pub copies: Vec<(Block, String)>,
    pub findings: Vec<Finding>,
}

/// What a finding is about, in terms that hold from one run of the optimiser to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    /// The inlined calls that lead to it, from the inside out.
    pub calls: Vec<Inst>,
    pub topic: Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Inst(Inst),
    Slot(StackSlot),
    Loop(Block, Transform),
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It is left as it was, and that is no loss.
    Stays,
    Missed,
}

/// Why something is left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A pass said so.
    Refused(Reason),
    /// The rest are about what no pass takes up.
    Unproven,
    Undefined,
    Indirect,
    Recursive,
    Barrier,
    Needed,
    Futile,
    PassedOver,
    Uneditable,
}

/// What became of one instruction, slot, loop or function.
#[derive(Clone)]
pub struct Finding {
    pub subject: Subject,
    pub place: Option<Place>,
    pub verdict: Verdict,
    pub transform: Option<Transform>,
    /// The pass that decided, and the position of its remark.
    pub remark: Option<(&'static str, usize)>,
    pub obstacle: Option<Obstacle>,
    pub blocker: Option<Place>,
    /// The instructions of the output that stand for the subject and the blocker.
    pub copies: [Option<Inst>; 2],
    /// What the cost model expects the subject still to take.
    pub weight: f32,
    /// Further facts, such as what a guard tests.
    pub notes: Vec<String>,
    /// The changes to the input that might make it go.
    pub candidates: Vec<Change>,
    /// A change to the input that has been seen to make the finding go.
    pub advice: Option<Advice>,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.calls
            .iter()
            .rev()
            .try_for_each(|call| write!(f, "{call}/"))?;
        match self.topic {
            Topic::Inst(inst) => write!(f, "{inst}"),
            Topic::Slot(slot) => write!(f, "{slot}"),
            Topic::Loop(header, transform) => write!(f, "{header}:{}", transform.name()),
            Topic::Function => write!(f, "function"),
        }
    }
}

impl Obstacle {
    /// A stable identifier, and a phrase for people.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Refused(reason) => (reason.name(), reason.phrase()),
            Self::Unproven => (
                "unproven",
                "no earlier test implies it, and no test ahead of a loop covers it",
            ),
            Self::Undefined => (
                "undefined",
                "the callee has no body here that is certain to be the one called",
            ),
            Self::Indirect => ("indirect", "the target of the call is not known"),
            Self::Recursive => ("recursive", "the call is part of a recursion"),
            Self::Barrier => ("barrier", "it orders other accesses, so it is never moved"),
            Self::Needed => ("needed", "no pass found a way to do without it"),
            Self::Futile => (
                "futile",
                "the test ahead of the fast copy always fails, so only the fallback is left",
            ),
            Self::PassedOver => (
                "skipped",
                "triage saw no sign of work in it; `--passes exhaustive` tries it anyway",
            ),
            Self::Uneditable => (
                "uneditable",
                "it uses `get_exception_handler_address`, or too many distinct memory flags",
            ),
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn phrase(self) -> &'static str {
        self.words().1
    }
}

impl Finding {
    pub fn new(subject: Subject, place: Option<Place>, verdict: Verdict) -> Self {
        Self {
            subject,
            place,
            verdict,
            transform: None,
            remark: None,
            obstacle: None,
            blocker: None,
            copies: [None; 2],
            weight: 0.0,
            notes: Vec::new(),
            candidates: Vec::new(),
            advice: None,
        }
    }

    pub fn is_missed(&self) -> bool {
        self.verdict == Verdict::Missed
    }

    /// What happened, in a phrase.
    pub fn headline(&self) -> String {
        let is_inst = matches!(self.subject.topic, Topic::Inst(_));
        match (self.verdict, self.transform) {
            (Verdict::Done, Some(transform)) => format!("done: {}", transform.phrase()),
            (Verdict::Done, None) => "done: no longer in the loop".to_owned(),
            (Verdict::Stays, Some(Transform::Inline)) => "not inlined".to_owned(),
            (Verdict::Stays, _)
                if is_inst && self.obstacle != Some(Obstacle::Refused(Reason::Unprofitable)) =>
            {
                "stays".to_owned()
            }
            (_, Some(Transform::RemoveCheck)) => "did not remove a check".to_owned(),
            (_, Some(transform)) => format!("did not {}", transform.phrase()),
            (_, None) => "left the function as it was".to_owned(),
        }
    }

    /// The headline with the reason.
    pub fn sentence(&self) -> String {
        match self.obstacle {
            Some(obstacle) => format!("{}: {}", self.headline(), obstacle.phrase()),
            None => self.headline(),
        }
    }
}

impl Group {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.findings
            .iter()
            .filter(|it| it.verdict == verdict)
            .count()
    }

    /// What to say of a loop that was skipped, or has no findings about instructions of its own.
    pub fn remark(&self) -> Option<&'static str> {
        if self.is_skipped {
            return Some("triage skipped this loop; `--passes exhaustive` tries it anyway");
        }
        if self.origin.is_none() || self.findings.iter().any(|it| it.place.is_some()) {
            return None;
        }
        Some(match self.has_inner_loops {
            true => "its accesses, checks and calls are listed with the loops inside it",
            false => "it has no accesses, checks or calls",
        })
    }
}

impl Explanation {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.groups.iter().flat_map(|group| &group.findings)
    }
}

/// The missed findings of one function that one change would free, or that share an obstacle.
pub struct Priority<'a> {
    pub function: usize,
    pub group: &'a Group,
    /// The costliest of them.
    pub finding: &'a Finding,
    pub count: usize,
    /// Their part of the expected cost of all that was missed.
    pub share: f32,
}

/// What is most worth fixing, best first. It is empty where there is too little to need a ranking.
pub fn priorities(explanations: &[Explanation]) -> Vec<Priority<'_>> {
    const SHOWN: usize = 10;
    /// How much a finding counts for if no change is known to free it.
    const WITHOUT_ADVICE: f32 = 0.25;
    let (mut all, mut total, mut missed) = (Vec::<Priority>::new(), 0.0, 0);
    for explanation in explanations {
        let mut findings: Vec<_> = (explanation.groups.iter())
            .flat_map(|group| group.findings.iter().map(move |finding| (group, finding)))
            .filter(|(_, finding)| finding.is_missed())
            .collect();
        findings.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
        let mut positions = rustc_hash::FxHashMap::default();
        for (group, finding) in findings {
            let cause = match &finding.advice {
                Some(advice) => Ok(&advice.message),
                None => Err((group.line, finding.obstacle.map(Obstacle::name))),
            };
            let position = *positions.entry(cause).or_insert_with(|| {
                let function = explanation.index;
                all.push(Priority {
                    function,
                    group,
                    finding,
                    count: 0,
                    share: 0.0,
                });
                all.len() - 1
            });
            all[position].count += 1;
            all[position].share += finding.weight;
            (total, missed) = (total + finding.weight, missed + 1);
        }
    }
    let worth = |it: &Priority| match it.finding.advice {
        Some(_) => it.share,
        None => it.share * WITHOUT_ADVICE,
    };
    all.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    all.truncate(if missed > SHOWN { SHOWN } else { 0 });
    all.iter_mut()
        .for_each(|it| it.share /= total.max(f32::MIN_POSITIVE));
    all
}
