//! One run of the optimiser over one function.
//!
//! A run has two halves. [`Session::simplify`] leaves a valid function, as yet unshielded, that
//! callers may inline. [`Session::complete`] runs the loop passes and the shield. In between, a
//! batch may [suspend](Session::suspend) the run until it knows whether the function is still called.
//!
//! If a pass overdraws the budget, the run goes back to its last checkpoint and on without that pass.
//! One is taken on the input, and after each step that other functions rely on.

mod visit;

use super::table::{Pass, Paths, Run, Scope};
use super::triage;
use super::{Error, InlinedCall, Options, Report};
use super::{quick, spectre};
use crate::budget::{self, Budget};
use crate::clock;
use crate::collections::FxHashMap;
use crate::compat::movable::Movable;
use crate::compat::shield;
use crate::context::{BlockMarks, Context, InstMarks, Log, Tables};
use crate::ir::{self, Effects};
use crate::loops::polls;
use crate::promises::{CallEffects, Callee, DataObject, Promises, Symbol};
use crate::remark::{Reason, Transform};
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::print_errors::pretty_verifier_error;
use cranelift_codegen::verify_function;
use smallvec::SmallVec;

/// The most iterations for which an access to shared memory may be skipped.
const STALENESS_LIMIT: u32 = 1 << 20;
/// How many passes may overdraw a function before it is left as it was at the checkpoint.
const MAX_OVERDRAFTS: usize = 3;

/// All that a run reads but the function.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub isa: &'a dyn TargetIsa,
    pub options: &'a Options,
    pub promises: &'a Promises,
    pub callees: &'a FxHashMap<Callee, CallEffects>,
    pub objects: &'a FxHashMap<Symbol, DataObject>,
}

impl Setup<'_> {
    /// Has `model` classify the instructions of `func`.
    pub(crate) fn describe(&self, func: &Function, model: &mut Effects) {
        model.reset(func, self.callees, &self.promises.volatile);
        model.declare_indirect(func, &self.promises.indirect_calls);
        model.find_objects(func, self.objects);
    }

    fn look_up_names(&self, func: &Function, tables: &mut Tables) {
        self.describe(func, &mut tables.aliases.effects);
    }
}

/// The passes `inline` and `ipcp`, which know the other functions of a batch.
pub(crate) trait Inliner {
    /// Whether the function is likely to move into its only caller, and be simplified again there.
    fn expects_to_move(&self) -> bool;

    /// Whether either pass may find work in `func`.
    fn has_work(&mut self, func: &Function) -> bool;

    /// Brings in the constants that other functions and data supply.
    fn propagate_constants(&mut self, cx: &mut Context);

    /// Chooses the calls to inline, and returns whether there are any. It edits nothing.
    fn choose(&mut self, cx: &mut Context) -> bool;

    /// Inlines the chosen calls, and lists them in `inlined`. The analyses are left stale.
    fn inline(&mut self, cx: &mut Context, inlined: &mut Vec<InlinedCall>);
}

pub(crate) struct Session<'a> {
    pub cx: Context<'a>,
    setup: Setup<'a>,
    report: Report,
    progress: Progress,
    /// The `can_move` loads, once the function has been prepared.
    movable: Option<Movable>,
    checkpoint: Option<(Function, State)>,
    /// The passes that have overdrawn the budget.
    overdrafts: Vec<&'static Pass>,
}

/// How far a run has come.
#[derive(Clone, Default)]
struct Progress {
    /// Whether polls have been looked for, and loops with them.
    knows_polls: bool,
    has_loops: bool,
    /// Whether splitting paths could fold a Spectre guard, once that has been asked.
    guards_a_flag: Option<bool>,
    /// Whether triage has found nothing to do, so that the function stays exactly as it is.
    is_passed_over: bool,
    /// Whether the first stage has left out its passes over memory, for the function's caller to run.
    has_left_work: bool,
    /// Each pass that has run, and how many transforms it has seen the outcome of.
    seen: SmallVec<[(&'static str, usize); 24]>,
}

/// What a run knows that cannot be computed from the function.
#[derive(Clone)]
struct State {
    progress: Progress,
    inst_marks: SecondaryMap<Inst, InstMarks>,
    block_marks: SecondaryMap<Block, BlockMarks>,
    log: Log,
    edits: usize,
    repeats: Vec<[Inst; 2]>,
    snapshots: usize,
}

/// A run between its halves.
pub(crate) struct Suspended {
    state: State,
    report: Report,
    overdrafts: Vec<&'static Pass>,
    is_prepared: bool,
}

impl Suspended {
    /// The report on a function that is not worth completing.
    pub(crate) fn abandon(self) -> Report {
        close_report(self.report, self.state.log)
    }
}

fn close_report(report: Report, log: Log) -> Report {
    Report {
        transforms: log.transforms,
        remarks: log.remarks.unwrap_or_default(),
        ..report
    }
}

fn verify(func: &Function, isa: &dyn TargetIsa) -> Result<(), String> {
    verify_function(func, isa).map_err(|errors| pretty_verifier_error(func, None, errors))
}

impl<'a> Session<'a> {
    /// Gives `None` for a function that is left alone.
    pub(crate) fn start(
        func: &'a mut Function,
        setup: Setup<'a>,
        tables: &'a mut Tables,
    ) -> Result<Option<Self>, Error> {
        if setup.options.verify {
            verify(func, setup.isa).map_err(Error::InvalidInput)?;
        }
        Ok(ir::is_editable(func).then(|| Self::new(func, setup, tables)))
    }

    fn new(func: &'a mut Function, setup: Setup<'a>, tables: &'a mut Tables) -> Self {
        setup.look_up_names(func, tables);
        let mut cx = Context::new(func, setup.isa, setup.promises, tables);
        cx.log.remarks = setup.options.remarks.then(Vec::new);
        cx.log.bisect_limit = setup.options.bisect_limit;
        cx.tables.ssa.builds = 0;
        cx.staleness_limit = setup.options.staleness_limit.unwrap_or(STALENESS_LIMIT);
        Self {
            cx,
            setup,
            report: Report::default(),
            progress: Progress::default(),
            movable: None,
            checkpoint: None,
            overdrafts: Vec::new(),
        }
    }

    pub(crate) fn suspend(mut self) -> Suspended {
        self.report.memory_ssa_builds += mem::take(&mut self.cx.tables.ssa.builds);
        Suspended {
            state: self.state(),
            is_prepared: self.checkpoint.is_some(),
            report: self.report,
            overdrafts: self.overdrafts,
        }
    }

    /// Goes on with `func` as it was when `run` was suspended.
    pub(crate) fn resume(
        run: Suspended,
        func: &'a mut Function,
        setup: Setup<'a>,
        tables: &'a mut Tables,
    ) -> Self {
        let mut this = Self::new(func, setup, tables);
        (this.report, this.overdrafts) = (run.report, run.overdrafts);
        this.set_state(run.state);
        if run.is_prepared {
            this.take_checkpoint();
            this.take_stock();
        }
        this
    }

    fn state(&self) -> State {
        State {
            progress: Progress {
                knows_polls: self.progress.knows_polls && self.cx.valid.polls,
                ..self.progress.clone()
            },
            inst_marks: self.cx.tables.inst_marks.clone(),
            block_marks: self.cx.tables.block_marks.clone(),
            log: self.cx.log.clone(),
            edits: self.cx.edits,
            repeats: self.cx.repeats.clone(),
            snapshots: self.report.snapshots.len(),
        }
    }

    fn set_state(&mut self, state: State) {
        let cx = &mut self.cx;
        (cx.tables.inst_marks, cx.tables.block_marks) = (state.inst_marks, state.block_marks);
        (cx.log, cx.edits, cx.repeats) = (state.log, state.edits, state.repeats);
        cx.valid.polls = state.progress.knows_polls;
        self.progress = state.progress;
        self.report.snapshots.truncate(state.snapshots);
        self.report.snapshot_lineages.truncate(state.snapshots);
    }

    fn take_checkpoint(&mut self) {
        self.checkpoint = Some((self.cx.func.clone(), self.state()));
    }

    /// Undoes all since the checkpoint, because the passes with these `names` have overdrawn the budget.
    fn roll_back(&mut self, names: &[&'static str]) {
        let (func, state) = self.checkpoint.clone().expect("the function was prepared");
        *self.cx.func = func;
        self.setup.look_up_names(self.cx.func, self.cx.tables);
        self.cx.restart();
        self.set_state(state);
        self.take_stock();
        for &name in names {
            self.cx.log.pass = name;
            (self.cx).decline(Transform::RunPass, None, None, Reason::Budget);
        }
    }

    fn prepare(&mut self) {
        self.take_checkpoint();
        self.take_stock();
    }

    /// Sets the budget, and brings the function into the form that edits expect, which does not
    /// count as changing it.
    fn take_stock(&mut self) {
        let (cx, growth) = (&mut self.cx, self.setup.options.growth);
        let (edits, size) = (cx.edits, budget::size_of(cx.func, &cx.func.layout));
        let share = size.saturating_mul(growth.percent) / 100;
        cx.budget = Budget::new(size, growth.instructions.saturating_add(share));
        cx.resolve_aliases();
        cx.delete_dead_blocks();
        cx.unshare_tables();
        self.movable = Some(Movable::settle(cx));
        if edits == 0 {
            shield::survey(cx);
        }
        cx.guards = spectre::find_guards(cx.func);
        if edits == 0 && !self.progress.knows_polls && triage::may_have_cycle(cx) {
            cx.repeats = polls::repeats::find(cx);
        }
        cx.edits = edits;
    }

    /// Whether a call may return twice. Such a function is left as it is: control arrives along an
    /// edge that the IR lacks, and what survives in registers and spill slots is a matter of luck
    /// that any edit may change.
    pub(super) fn may_be_reentered(&self) -> bool {
        self.cx.tables.aliases.effects.may_return_twice()
    }

    /// The first half of a run. Without an `inliner`, the `inline` pass does nothing.
    pub(crate) fn simplify(&mut self, mut inliner: Option<&mut dyn Inliner>) -> Result<(), Error> {
        let pipeline = &self.setup.options.pipeline;
        if self.may_be_reentered() && !pipeline.is_empty() {
            self.report.left_alone = Some(Reason::ReturnsTwice);
            return Ok(());
        }
        self.progress.is_passed_over = pipeline.is_empty()
            || pipeline.is_economical
                && !self.timed("triage", |cx| {
                    if pipeline.is_quick {
                        return quick::takes(cx);
                    }
                    triage::assess(cx)
                        || (inliner.as_mut()).is_some_and(|it| it.has_work(cx.func()))
                });
        if self.progress.is_passed_over {
            self.report.left_alone = (!pipeline.is_empty()).then_some(Reason::Skipped);
            return Ok(());
        }
        self.prepare();
        while !self.try_first_stage(&mut inliner)? {}
        Ok(())
    }

    /// The second half of a run.
    pub(crate) fn complete(mut self) -> Result<Report, Error> {
        if mem::take(&mut self.progress.has_left_work) {
            while !self.try_first_stage(&mut None)? {}
        }
        while self.checkpoint.is_some() && !self.try_later_stages()? {
            while !self.try_first_stage(&mut None)? {}
        }
        self.finish()
    }

    /// Returns whether it got through without being rolled back, as the next two do.
    fn try_first_stage(&mut self, inliner: &mut Option<&mut dyn Inliner>) -> Result<bool, Error> {
        let stage = &self.setup.options.pipeline.stages[0];
        for round in 0..stage.max_rounds {
            let mut is_fresh = round == 0;
            for &pass in &stage.passes {
                match (pass.scope, &mut *inliner) {
                    (Scope::Calls, Some(inliner)) => is_fresh |= self.inline(*inliner)?,
                    (Scope::Program, Some(inliner)) if is_fresh => {
                        self.observe(pass.name, |cx| inliner.propagate_constants(cx))?
                    }
                    (Scope::Calls | Scope::Program, _) => {}
                    (Scope::Function, Some(inliner)) if inliner.expects_to_move() => {
                        self.progress.has_left_work = true
                    }
                    _ if is_fresh && !self.try_passes(&[pass], 1)? => return Ok(false),
                    _ => {}
                }
            }
            if !is_fresh {
                break;
            }
        }
        Ok(true)
    }

    fn try_later_stages(&mut self) -> Result<bool, Error> {
        let pipeline = &self.setup.options.pipeline;
        if pipeline.is_quick && !quick::completes(&self.cx) {
            return Ok(true);
        }
        for stage in &pipeline.stages[1..] {
            'rounds: for _ in 0..stage.max_rounds {
                let transforms = self.cx.log.transforms;
                for group in (stage.passes).chunk_by(|a, b| a.visits_loops() && b.visits_loops()) {
                    if !self.try_passes(group, stage.max_rounds)? {
                        return Ok(false);
                    }
                    if stage.max_rounds > 1 && self.cx.log.transforms == transforms {
                        break 'rounds;
                    }
                }
            }
        }
        Ok(true)
    }

    /// Runs one pass, or several that visit loops, up to `rounds` times on each.
    fn try_passes(&mut self, passes: &[&'static Pass], rounds: usize) -> Result<bool, Error> {
        let Some(culprit) = self.run(passes, rounds)? else {
            return Ok(true);
        };
        self.overdrafts.push(culprit);
        self.roll_back(&self.overdrafts.iter().map(|it| it.name).collect::<Vec<_>>());
        Ok(false)
    }

    /// Returns whether any call was inlined.
    fn inline(&mut self, inliner: &mut dyn Inliner) -> Result<bool, Error> {
        self.cx.budget.start_pass();
        if !self.timed("inline", |cx| inliner.choose(cx)) {
            return Ok(false);
        }
        // A load may be a poll because it decides a call that is about to vanish.
        if triage::may_have_cycle(&self.cx) {
            self.find_polls()?;
        }
        self.report.memory_ssa_builds += mem::take(&mut self.cx.tables.ssa.builds);
        let (setup, mut inlined) = (self.setup, mem::take(&mut self.report.inlined));
        self.timed("inline", |cx| {
            inliner.inline(cx, &mut inlined);
            setup.look_up_names(cx.func, cx.tables);
            cx.restart();
            cx.edits += 1;
            // What triage saw of the function no longer says much.
            (cx.tables.block_marks.values_mut()).for_each(|marks| marks.skipped = false);
        });
        self.report.inlined = inlined;
        // The callees' loads may be polls of the caller's loops. Those found so far keep their marks.
        self.progress = Progress::default();
        self.prepare();
        self.record("inline")?;
        Ok(true)
    }

    /// Runs a pass of the embedder's, which only Cranelift's limits bound. If it passes one, the
    /// function stays as it was given.
    pub(super) fn run_custom<R>(
        &mut self,
        pass: impl FnOnce(&mut Context) -> R,
    ) -> Result<Option<R>, Error> {
        self.prepare();
        self.cx.budget.lift_ceiling();
        self.find_polls()?;
        let result = self.observe("custom", pass)?;
        if self.cx.budget.is_overdrawn() {
            self.roll_back(&["custom"]);
            return Ok(None);
        }
        Ok(Some(result))
    }

    /// Whether `pass` is likely to overdraw the budget, as others have.
    fn is_ruled_out(&self, pass: &Pass) -> bool {
        // Loop passes share their edits, so after two the rest would only fail in turn.
        let loop_passes = self.overdrafts.iter().filter(|it| it.scope == Scope::Loops);
        self.overdrafts.len() >= MAX_OVERDRAFTS
            || self.overdrafts.iter().any(|it| it.name == pass.name)
            || pass.scope == Scope::Loops && loop_passes.count() >= 2
    }

    /// Returns the pass that overdrew the budget, if one did.
    fn run(
        &mut self,
        passes: &[&'static Pass],
        rounds: usize,
    ) -> Result<Option<&'static Pass>, Error> {
        let mut passes = SmallVec::<[_; 16]>::from_slice(passes);
        passes.retain(|pass| !self.is_ruled_out(pass));
        let Some(&pass) = passes.last() else {
            return Ok(None);
        };
        if matches!(pass.scope, Scope::Function | Scope::Loops) {
            self.find_polls()?;
        }
        let before = self.cx.log.transforms;
        let last = (self.progress.seen.iter()).position(|entry| entry.0 == pass.name);
        let is_economical = self.setup.options.pipeline.is_economical;
        let seen = (last.filter(|_| is_economical)).map(|last| self.progress.seen[last].1);
        if pass.scope == Scope::Loops && !self.progress.has_loops
            || is_economical && pass.scope == Scope::Leftovers && before == 0
            || seen == Some(before)
        {
            return Ok(None);
        }
        passes.retain(|pass| pass.paths == Paths::Keeps || !self.guards_a_flag());
        self.cx.seen_transforms = seen;
        let culprit = match pass.run {
            _ if passes.is_empty() => None,
            Run::Function(run) => {
                self.observe(pass.name, run)?;
                self.cx.budget.is_overdrawn().then_some(pass)
            }
            _ => self.visit_loops(&passes, rounds)?,
        };
        // A loop pass may find more in its own output. The others finish their work in one go.
        let seen = match pass.scope {
            Scope::Loops => before,
            _ => self.cx.log.transforms,
        };
        match last {
            Some(last) => self.progress.seen[last].1 = seen,
            None => self.progress.seen.push((pass.name, seen)),
        }
        Ok(culprit)
    }

    fn guards_a_flag(&mut self) -> bool {
        *(self.progress.guards_a_flag).get_or_insert_with(|| spectre::tests_a_flag(&mut self.cx))
    }

    fn find_polls(&mut self) -> Result<(), Error> {
        if !self.progress.knows_polls || !self.cx.valid.polls {
            self.progress.has_loops = self.observe("find-polls", |cx| {
                polls::mark(cx);
                cx.structure().loops().len() > 0
            })?;
            self.progress.knows_polls = true;
        }
        Ok(())
    }

    /// Runs `pass` under the name `name`, with whatever checks and records the options ask for.
    fn observe<R>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce(&mut Context) -> R,
    ) -> Result<R, Error> {
        let edits = self.cx.edits;
        let result = self.timed(name, |cx| {
            cx.budget.start_pass();
            pass(cx)
        });
        self.settle(name, edits)?;
        Ok(result)
    }

    /// Tidies up after the pass `name`, before which there had been `edits` edits.
    fn settle(&mut self, name: &'static str, edits: usize) -> Result<(), Error> {
        self.cx.delete_dead_blocks();
        if self.cx.edits == edits || self.cx.budget.is_overdrawn() {
            return Ok(());
        }
        if let Some(movable) = &mut self.movable {
            movable.reconsider(&mut self.cx);
        }
        self.cx.valid.provenance &= !self.cx.tables.aliases.tracks_objects();
        self.record(name)
    }

    fn timed<R>(&mut self, name: &'static str, job: impl FnOnce(&mut Context) -> R) -> R {
        self.cx.log.pass = name;
        let (result, time) = clock::time(self.setup.options.time_passes, || job(&mut self.cx));
        if let Some(time) = time {
            let timings = &mut self.report.timings;
            match timings.iter_mut().find(|entry| entry.0 == name) {
                Some(entry) => entry.1 += time,
                None => timings.push((name, time)),
            }
        }
        result
    }

    /// Keeps and verifies the function as the pass `name` has left it, if the options ask for that.
    fn record(&mut self, name: &'static str) -> Result<(), Error> {
        let (cx, options) = (&mut self.cx, self.setup.options);
        if options.snapshots {
            self.report.snapshots.push((name, cx.func.clone()));
            self.report.snapshot_lineages.push(cx.lineage());
        }
        if !options.verify {
            return Ok(());
        }
        let verdict = verify(cx.func, cx.isa()).and_then(|()| cx.verify_memory());
        let verdict = verdict.and_then(|()| cx.verify_counts());
        verdict.map_err(|message| Error::Broken {
            pass: name,
            message,
        })
    }

    pub(super) fn finish(mut self) -> Result<Report, Error> {
        if !self.progress.is_passed_over {
            self.shield()?;
        }
        self.report.lineage = self.cx.lineage();
        self.report.memory_ssa_builds += mem::take(&mut self.cx.tables.ssa.builds);
        Ok(close_report(self.report, self.cx.log))
    }

    fn shield(&mut self) -> Result<(), Error> {
        if self.cx.edits > 0 {
            self.find_polls()?;
        }
        // What the shield adds is not optional, and in proportion to the function.
        self.cx.budget.lift_ceiling();
        self.observe("shield", shield::run)?;
        if self.cx.edits > 0 {
            self.cx.resolve_aliases();
        }
        Ok(())
    }
}
