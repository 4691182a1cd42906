//! Boils a function's remarks down to one answer for each access, check, call, slot and loop.
//!
//! Passes run in rounds, and also remark on the copies that they make, so most remarks are out of
//! date or about a slow path. The output says what became of a thing; remarks only say why.

mod insts;

use super::fate::Fates;
use super::findings::{Explanation, Finding, Group, Obstacle, Subject, Topic, Verdict};
use super::program::{InputLoop, Place, Trace, slot_under};
use clif_opt::ir::{self, Access};
use clif_opt::lineage::{Requirement, Role, Source};
use clif_opt::{Reason, Remark, Report, Transform};
use cranelift_codegen::ir::{Function, Inst, InstructionData, StackSlot};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A remark, and its position in the report.
type Said<'a> = (usize, &'a Remark);

pub fn explain(fates: &Fates, report: &Report) -> Explanation {
    let mut judge = Judge {
        trace: fates.loops.trace,
        fates,
        report,
        groups: BTreeMap::new(),
    };
    if !report.is_unused {
        judge.run();
    }
    let ranked = fates.ranked_loops();
    let mut groups: Vec<_> = judge.groups.into_values().collect();
    let positions: FxHashMap<_, _> = groups.iter().map(|it| it.origin).zip(0..).collect();
    for &(lp, _) in &ranked {
        if let Some(&position) = fates
            .loops
            .origin(lp)
            .and_then(|it| positions.get(&Some(it)))
        {
            let copy = (fates.loops.structure.header(lp), fates.loops.purpose(lp));
            let group: &mut Group = &mut groups[position];
            group.copies.push(copy);
        }
    }
    for group in &mut groups {
        (group.findings).sort_by_key(|it| it.place.as_ref().map(|place| place.line));
    }
    groups.sort_by_key(|it| (it.calls.first().map_or(it.line, |call| call.line), it.line));
    Explanation {
        index: fates.loops.trace.index,
        groups,
        inlined_into: report.is_unused.then(Vec::new),
        heat: ranked.first().map_or(0.0, |hottest| hottest.1),
    }
}

struct Judge<'a> {
    trace: Trace<'a>,
    fates: &'a Fates<'a>,
    report: &'a Report,
    groups: BTreeMap<Option<InputLoop>, Group>,
}

impl<'a> Judge<'a> {
    fn run(&mut self) {
        let (trace, loops) = (self.trace, &self.fates.loops);
        let func = trace.program.func(trace.index);
        let own = trace.program.loops(trace.index);
        let own_loops = own.loops().map(|lp| Source::own(own.header(lp)));
        for lp in own_loops.chain(loops.structure.loops().filter_map(|lp| loops.origin(lp))) {
            self.group(Some(lp));
        }

        let mut insts = BTreeMap::<Source<Inst>, Vec<Said>>::new();
        let given = own.rpo().flat_map(|block| func.layout.block_insts(block));
        let survivors = self.fates.copies.keys().copied();
        insts.extend(
            given
                .map(Source::own)
                .chain(survivors)
                .map(|it| (it, Vec::new())),
        );
        let (mut slots, mut whole_loops) = (BTreeMap::new(), BTreeMap::new());
        for said @ (_, remark) in self.report.remarks.iter().enumerate() {
            let source = remark.site.inst.map(|inst| trace.lineage.inst(inst));
            match (remark.transform, source) {
                (Transform::RunPass, _) => self.judge_function(Some(said)),
                (Transform::PromoteSlot, _) => {
                    slots.extend(self.slot_of(remark).map(|it| (it, said)))
                }
                (transform, Some(source))
                    if remark.site.header.is_none() || is_about_inst(transform) =>
                {
                    insts.entry(source).or_default().push(said)
                }
                (transform, _) => {
                    let Some(lp) = self.loop_of(remark).filter(|_| !self.is_marginal(remark))
                    else {
                        continue;
                    };
                    // Having been applied once settles it.
                    let last: &mut Said = whole_loops.entry((lp, transform)).or_insert(said);
                    if last.1.declined.is_some() {
                        *last = said;
                    }
                }
            }
        }
        if self.report.left_alone.is_some() || !ir::is_editable(func) && own.rpo().next().is_some()
        {
            self.judge_function(None);
            if self.report.left_alone != Some(Reason::Skipped) {
                return self.groups.retain(|origin, _| origin.is_none());
            }
        }
        for ((lp, _), said) in whole_loops {
            self.judge_loop(lp, said);
        }
        self.judge_slots(slots);
        for (source, remarks) in insts {
            self.judge_inst(source, &remarks);
        }
    }

    fn group(&mut self, origin: Option<InputLoop>) -> &mut Group {
        let trace = self.trace;
        self.groups.entry(origin).or_insert_with(|| {
            let frame = origin.and_then(|lp| lp.frame);
            let mut calls: Vec<_> = trace
                .calls(frame)
                .filter_map(|it| trace.place(it))
                .collect();
            calls.reverse();
            let loops = trace.program.loops(trace.owner(frame));
            let own = origin.and_then(|lp| loops.loop_of(lp.entity));
            Group {
                origin,
                title: origin.map_or("outside loops".to_owned(), |lp| trace.loop_name(lp)),
                line: origin.map_or(trace.function(None).line, |lp| trace.line_of_loop(lp)),
                calls,
                has_inner_loops: own.is_some_and(|lp| loops.height(lp) > 0),
                is_skipped: false,
                copies: Vec::new(),
                findings: Vec::new(),
            }
        })
    }

    fn subject(&self, frame: Option<u32>, topic: Topic) -> Subject {
        let calls = self.trace.calls(frame).map(|call| call.entity).collect();
        Subject { calls, topic }
    }

    /// The loop of the input that `remark` was made in.
    fn loop_of(&self, remark: &Remark) -> Option<InputLoop> {
        let (header, loops) = (remark.site.header?, &self.fates.loops);
        (self.trace.local_loop(self.trace.lineage.block(header)))
            .or_else(|| loops.origin(loops.structure.loop_of(header)?))
    }

    /// Whether `remark` is about a copy in which little time is spent.
    fn is_marginal(&self, remark: &Remark) -> bool {
        let block = remark.site.block.or(remark.site.header);
        let roles = block.map(|block| self.trace.lineage.roles(block));
        let is_peeled = roles.is_some_and(|it| it.contains(Role::Peeled));
        let is_slow = is_peeled || block.is_some_and(|block| self.fates.loops.is_slow(block));
        // The loop that a transform was applied to may have become its fallback since.
        is_slow && (remark.declined.is_some() || remark.is_copy)
    }

    /// Fills in what `remark` says.
    fn cite(&self, finding: &mut Finding, (position, remark): Said) {
        finding.transform = Some(remark.transform);
        finding.remark = Some((remark.pass, position));
        finding.obstacle = remark.declined.map(|it| Obstacle::Refused(it.reason));
        if let Some(blocker) = remark.site.blocker {
            self.blame(finding, blocker);
        }
    }

    fn blame(&self, finding: &mut Finding, blocker: Inst) {
        let source = self.trace.lineage.inst(blocker);
        let mut candidates = [source].into_iter().chain(self.trace.calls(source.frame));
        finding.blocker = candidates.find_map(|it| self.trace.place(it));
        let survives = self.fates.loops.func.layout.inst_block(blocker).is_some();
        finding.copies[1] = (self.fates.main_copy(source)).or(survives.then_some(blocker));
    }

    fn judge_function(&mut self, said: Option<Said>) {
        let mut finding = Finding::new(self.subject(None, Topic::Function), None, Verdict::Missed);
        finding.obstacle = Some(
            self.report
                .left_alone
                .map_or(Obstacle::Uneditable, Obstacle::Refused),
        );
        finding.weight = self
            .fates
            .copies
            .values()
            .flatten()
            .map(|&it| self.fates.weight(it))
            .sum();
        if let Some(said) = said {
            self.cite(&mut finding, said);
        }
        if self.report.left_alone == Some(Reason::Skipped) {
            // Whether anything was lost shows once it has been tried.
            (finding.verdict, finding.obstacle) = (Verdict::Stays, Some(Obstacle::PassedOver));
        }
        self.group(None).findings.push(finding);
    }

    fn judge_loop(&mut self, lp: InputLoop, said @ (_, remark): Said) {
        let subject = self.subject(lp.frame, Topic::Loop(lp.entity, remark.transform));
        let mut finding = Finding::new(subject, None, verdict(remark));
        self.cite(&mut finding, said);
        if let Some(inst) = remark.site.inst.filter(|_| remark.declined.is_some())
            && finding.blocker.is_none()
        {
            self.blame(&mut finding, inst);
        }
        if remark.declined.is_none() {
            finding.notes = self.guard_tests(lp, remark.pass);
        }
        if remark.transform == Transform::VersionLoop && self.fates.loops.is_stuck(lp) {
            (finding.verdict, finding.obstacle) = (Verdict::Missed, Some(Obstacle::Futile));
        }
        let loops = &self.fates.loops;
        let heirs = loops.heirs(lp).iter().copied();
        let frequencies =
            heirs.map(|it| self.fates.profile.frequencies[loops.structure.header(it)]);
        match frequencies.reduce(|a, b| a + b) {
            Some(frequency) => finding.weight = frequency,
            None if remark.declined.is_some() => return,
            None => {}
        }
        self.group(Some(lp)).findings.push(finding);
    }

    /// What the guards that `pass` has put on `lp` test, in the input's names.
    fn guard_tests(&self, lp: InputLoop, pass: &str) -> Vec<String> {
        let lineage = self.trace.lineage;
        let name = |inst| match self.trace.place(lineage.inst(inst)) {
            Some(place) => place.mention(),
            None => "an access that a pass has added".to_owned(),
        };
        let mut notes = Vec::new();
        for test in lineage.guard_tests.iter().filter(|test| test.pass == pass) {
            let claim = match test.requirement {
                _ if self.trace.local_loop(lineage.block(test.header)) != Some(lp) => continue,
                Requirement::Iterations(count) => {
                    format!("the loop makes at least {count} iterations")
                }
                Requirement::Apart(a, b) => format!("{} never overlaps {}", name(a), name(b)),
                Requirement::Passes(check) => format!("{} always passes", name(check)),
                Requirement::SamePage(access) => format!("{} stays in its page", name(access)),
                Requirement::NoWrap(access) => {
                    format!("the index of {} does not wrap", name(access))
                }
                _ => continue,
            };
            let note = format!("tested at run time: {claim}");
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        notes
    }

    /// The slot that `remark` is about, as the input calls it.
    fn slot_of(&self, remark: &Remark) -> Option<Source<StackSlot>> {
        // Where the address passes through other slots, it is plain only once those are gone.
        let inst = remark.site.inst?;
        let slots = &self.trace.function(None).func.sized_stack_slots;
        if let Some(slot) =
            slot_used_by(self.fates.loops.func, inst).filter(|&it| slots.is_valid(it))
        {
            return Some(Source::own(slot));
        }
        let Source { frame, entity } = self.trace.lineage.inst(inst);
        self.trace.home(Source { frame, entity })?;
        let entity = slot_used_by(&self.trace.function(frame).func, entity)?;
        Some(Source { frame, entity })
    }

    /// Takes the last remark about each slot.
    fn judge_slots(&mut self, slots: BTreeMap<Source<StackSlot>, Said>) {
        let output = self.fates.loops.func;
        let mut weights = FxHashMap::<StackSlot, (f32, bool)>::default();
        for &copy in self.fates.copies.values().flatten() {
            if let Some(slot) =
                Access::of(output, copy).and_then(|it| slot_under(output, it.pointer))
            {
                let (weight, is_in_loop) = weights.entry(slot).or_default();
                *weight += self.fates.weight(copy);
                *is_in_loop |= self.fates.loop_of(copy).is_some();
            }
        }
        for (slot, said @ (_, remark)) in slots {
            let left = remark.site.inst.and_then(|inst| slot_used_by(output, inst));
            let (weight, is_in_loop) = left
                .and_then(|it| weights.get(&it))
                .copied()
                .unwrap_or_default();
            let function = self.trace.function(slot.frame);
            let Some(line) = function.line_of(slot.entity) else {
                continue;
            };
            if slot.frame.is_some() && (remark.declined.is_none() || !is_in_loop) {
                continue;
            }
            let place = Place {
                function: self.trace.owner(slot.frame),
                inst: None,
                line,
                text: format!(
                    "{} = {}",
                    slot.entity, function.func.sized_stack_slots[slot.entity]
                ),
            };
            let subject = self.subject(slot.frame, Topic::Slot(slot.entity));
            let mut finding = Finding::new(subject, Some(place), verdict(remark));
            self.cite(&mut finding, said);
            finding.weight = weight;
            self.group(None).findings.push(finding);
        }
    }
}

/// Whether leaving things as `remark` does is a loss.
fn verdict(remark: &Remark) -> Verdict {
    match remark.declined.map(|refusal| refusal.reason) {
        None => Verdict::Done,
        Some(Reason::Varies | Reason::Cold | Reason::Unprofitable) => Verdict::Stays,
        // Most loops are not of a kind that vectors can run.
        Some(Reason::Scalar | Reason::Irregular | Reason::Carried | Reason::Short) => {
            Verdict::Stays
        }
        Some(Reason::Poll) if remark.transform == Transform::VectorizeLoop => Verdict::Stays,
        Some(_) => Verdict::Missed,
    }
}

/// Whether `transform` moves or removes one access, check or call.
fn is_about_inst(transform: Transform) -> bool {
    let verb = transform.name().split('-').next().unwrap_or_default();
    matches!(
        verb,
        "hoist"
            | "sink"
            | "promote"
            | "forward"
            | "merge"
            | "carry"
            | "remove"
            | "inline"
            | "expand"
            | "combine"
    )
}

/// The slot that `inst` accesses or passes on. It need not be in the layout any more.
fn slot_used_by(func: &Function, inst: Inst) -> Option<StackSlot> {
    match func.dfg.insts[inst] {
        InstructionData::StackAddr { stack_slot, .. } => Some(stack_slot),
        InstructionData::Store {
            args: [_, pointer], ..
        } => slot_under(func, pointer),
        _ => (func.dfg.inst_args(inst).iter()).find_map(|&arg| slot_under(func, arg)),
    }
}
