//! One run of the optimiser over one function.

use super::spectre;
use super::table::{Pass, Scope};
use super::triage;
use super::{Error, Options, Report};
use crate::budget::{self, Budget};
use crate::compat::movable::Movable;
use crate::compat::shield;
use crate::context::{Context, Tables};
use crate::ir;
use crate::loops::polls;
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::print_errors::pretty_verifier_error;
use cranelift_codegen::verify_function;
use smallvec::SmallVec;
use std::time::Instant;

/// How many passes may overdraw a function before it is left as it was given.
const MAX_OVERDRAFTS: usize = 3;

pub(super) struct Session<'a> {
    cx: Context<'a>,
    options: &'a Options,
    report: &'a mut Report,
    /// Whether the function has polls, once they have been looked for.
    has_polls: Option<bool>,
    has_loops: bool,
    /// The `can_move` loads, once the function has been prepared.
    movable: Option<Movable>,
    /// Whether splitting paths could fold a Spectre guard, once that has been asked.
    guards_a_flag: Option<bool>,
    /// Whether triage has found nothing to do, so that the function stays exactly as it is.
    is_passed_over: bool,
    /// Each pass that has run, and how many transforms it has seen the outcome of.
    seen: SmallVec<[(&'static str, usize); 24]>,
    /// The function as it was given, in case a pass overdraws its budget.
    input: Option<Function>,
    /// The passes that have done so.
    overdrafts: Vec<&'a Pass>,
}

pub(super) fn verify_input(
    func: &Function,
    isa: &dyn TargetIsa,
    options: &Options,
) -> Result<(), Error> {
    match options.verify {
        true => verify(func, isa).map_err(Error::InvalidInput),
        false => Ok(()),
    }
}

fn verify(func: &Function, isa: &dyn TargetIsa) -> Result<(), String> {
    verify_function(func, isa).map_err(|errors| pretty_verifier_error(func, None, errors))
}

impl<'a> Session<'a> {
    /// Gives `None` for a function that is left alone.
    pub(super) fn start(
        func: &'a mut Function,
        isa: &'a dyn TargetIsa,
        options: &'a Options,
        tables: &'a mut Tables,
        report: &'a mut Report,
    ) -> Result<Option<Self>, Error> {
        verify_input(func, isa, options)?;
        if !ir::is_editable(func) {
            return Ok(None);
        }
        let mut cx = Context::new(func, isa, &options.promises, tables);
        cx.log.remarks = options.remarks.then(Vec::new);
        cx.log.bisect_limit = options.bisect_limit;
        Ok(Some(Self {
            cx,
            options,
            report,
            has_polls: None,
            has_loops: false,
            movable: None,
            guards_a_flag: None,
            is_passed_over: false,
            seen: SmallVec::new(),
            input: None,
            overdrafts: Vec::new(),
        }))
    }

    /// Brings the function into the form that edits expect, which does not count as changing it.
    fn prepare(&mut self) {
        let cx = &mut self.cx;
        let size = budget::size_of(cx.func, &cx.func.layout);
        let growth = self.options.growth;
        let share = size.saturating_mul(growth.percent) / 100;
        cx.budget = Budget::new(size, growth.instructions.saturating_add(share));
        self.input.get_or_insert_with(|| cx.func.clone());
        cx.resolve_aliases();
        cx.delete_dead_blocks();
        cx.unshare_tables();
        self.movable = Some(Movable::settle(cx));
        shield::survey(cx);
        cx.guards = spectre::find_guards(cx.func);
        if triage::may_have_cycle(cx) {
            cx.repeats = polls::repeats::find(cx);
        }
        cx.edits = 0;
    }

    /// Whether a call may return twice. Such a function is left as it is: control arrives along an
    /// edge that the IR lacks, and what survives in registers and spill slots is a matter of luck
    /// that any edit may change.
    pub(super) fn may_be_reentered(&self) -> bool {
        self.cx.tables.aliases.effects.may_return_twice()
    }

    pub(super) fn run_pipeline(&mut self) -> Result<(), Error> {
        if self.may_be_reentered() {
            return Ok(());
        }
        while let Some(pass) = self.try_pipeline()? {
            self.overdrafts.push(pass);
            self.restore_input();
            for pass in &self.overdrafts {
                self.cx.log.pass = pass.name;
                (self.cx).decline(Transform::RunPass, None, None, Reason::Budget);
            }
        }
        Ok(())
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
            self.restore_input();
            self.prepare();
            self.cx.log.pass = "custom";
            (self.cx).decline(Transform::RunPass, None, None, Reason::Budget);
            return Ok(None);
        }
        Ok(Some(result))
    }

    /// Undoes all that the session has done.
    fn restore_input(&mut self) {
        let input = self.input.as_ref().expect("a copy was kept");
        self.cx.func.clone_from(input);
        self.cx.restart();
        (self.has_polls, self.has_loops, self.guards_a_flag) = (None, false, None);
        self.seen.clear();
        self.report.snapshots.clear();
    }

    /// Whether `pass` is likely to overdraw the budget, as others have.
    fn is_ruled_out(&self, pass: &Pass) -> bool {
        // Loop passes share their edits, so after two the rest would only fail in turn.
        let loop_passes = self.overdrafts.iter().filter(|it| it.scope == Scope::Loops);
        self.overdrafts.len() >= MAX_OVERDRAFTS
            || self.overdrafts.iter().any(|it| it.name == pass.name)
            || pass.scope == Scope::Loops && loop_passes.count() >= 2
    }

    /// Runs the passes, and stops at one that overdraws the budget.
    fn try_pipeline(&mut self) -> Result<Option<&'a Pass>, Error> {
        if self.options.pipeline.is_economical {
            let start = self.options.time_passes.then(Instant::now);
            self.is_passed_over = !triage::assess(&mut self.cx);
            self.report
                .timings
                .extend(start.map(|start| ("triage", start.elapsed())));
        }
        if self.is_passed_over {
            return Ok(None);
        }
        self.prepare();
        for stage in &self.options.pipeline.stages {
            for _ in 0..stage.max_rounds {
                let transforms = self.cx.log.transforms;
                for &pass in &stage.passes {
                    self.run(pass)?;
                    if self.cx.budget.is_overdrawn() {
                        return Ok(Some(pass));
                    }
                }
                if self.cx.log.transforms == transforms {
                    break;
                }
            }
        }
        Ok(None)
    }

    fn run(&mut self, pass: &Pass) -> Result<(), Error> {
        if self.is_ruled_out(pass) {
            return Ok(());
        }
        if matches!(pass.scope, Scope::Function | Scope::Loops) {
            self.find_polls()?;
        }
        let before = self.cx.log.transforms;
        let last = self.seen.iter().position(|entry| entry.0 == pass.name);
        let is_economical = self.options.pipeline.is_economical;
        if pass.scope == Scope::Loops && !self.has_loops
            || is_economical && pass.scope == Scope::Leftovers && before == 0
            || is_economical && last.is_some_and(|last| self.seen[last].1 == before)
            || pass.splits_paths()
                && *(self.guards_a_flag).get_or_insert_with(|| spectre::tests_a_flag(&mut self.cx))
        {
            return Ok(());
        }
        self.cx.seen_transforms = last.filter(|_| is_economical).map(|last| self.seen[last].1);
        self.observe(pass.name, pass.run)?;
        // A loop pass may find more in its own output. The others finish their work in one go.
        let seen = if pass.scope == Scope::Loops {
            before
        } else {
            self.cx.log.transforms
        };
        match last {
            Some(last) => self.seen[last].1 = seen,
            None => self.seen.push((pass.name, seen)),
        }
        Ok(())
    }

    fn find_polls(&mut self) -> Result<(), Error> {
        if self.has_polls.is_none() {
            let (has_polls, has_loops) = self.observe("find-polls", |cx| {
                (polls::mark(cx), cx.structure().loops().len() > 0)
            })?;
            (self.has_polls, self.has_loops) = (Some(has_polls), has_loops);
        }
        Ok(())
    }

    /// Runs `pass` under the name `name`, with whatever checks and records the options ask for.
    fn observe<R>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce(&mut Context) -> R,
    ) -> Result<R, Error> {
        let (cx, options) = (&mut self.cx, self.options);
        let (edits, start) = (cx.edits, options.time_passes.then(Instant::now));
        cx.log.pass = name;
        cx.budget.start_pass();
        let result = pass(cx);
        cx.delete_dead_blocks();
        if let Some(movable) = self.movable.as_mut().filter(|_| cx.edits != edits) {
            movable.reconsider(cx);
        }
        self.report
            .timings
            .extend(start.map(|start| (name, start.elapsed())));
        if cx.edits != edits && !cx.budget.is_overdrawn() {
            cx.valid.provenance &= !cx.tables.aliases.tracks_objects();
            if options.snapshots {
                self.report.snapshots.push((name, cx.func.clone()));
            }
            if options.verify {
                let verdict = verify(cx.func, cx.isa()).and_then(|()| cx.verify_memory());
                let verdict = verdict.and_then(|()| cx.verify_counts());
                verdict.map_err(|message| Error::Broken {
                    pass: name,
                    message,
                })?;
            }
        }
        Ok(result)
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        if !self.is_passed_over {
            self.shield()?;
        }
        self.report.transforms = self.cx.log.transforms;
        self.report.memory_ssa_builds = self.cx.valid.ssa_builds;
        self.report.remarks = self.cx.log.remarks.unwrap_or_default();
        Ok(())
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
