//! Optimising functions together, so that callers profit from what their callees turn out to do.
//!
//! Callees come first. Each function has calls inlined and is simplified, and leaves its effects and
//! its body to its callers. A local function then waits, since it may lose them all. The loop passes
//! run only on the functions that are still needed.

use super::graph::{self, Reference};
use super::infer;
use super::inline::{Hint, Inliner, Summaries, Summary, Traits};
use crate::context::Tables;
use crate::pipeline::{Session, Setup, Suspended};
use crate::{CallEffects, Callee, Error, Inference, Optimizer, Promises, Report};
use core::{fmt, mem};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, InstBuilder, TrapCode, UserFuncName};
use cranelift_codegen::isa::TargetIsa;

/// One function of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Definition<'a> {
    /// The function, which is optimised in place.
    pub func: &'a mut Function,
    /// The name by which calls are certain to reach it, or `None` if it may be replaced.
    pub name: Option<Callee>,
    /// What holds for it, in place of [`Options::promises`](crate::Options::promises).
    pub promises: Option<Promises>,
    /// Whether only the functions of this batch refer to it. It may then be specialised to their
    /// calls, or [dropped](Report::is_unused).
    pub is_local: bool,
    /// Whether it should be inlined.
    pub hint: Hint,
}

impl<'a> Definition<'a> {
    /// A function that cannot be replaced, and that others call by its `func.name`.
    ///
    /// Cranelift gives the name `u0:0` to each function that has none, so that is taken for no name.
    /// Set [`Self::name`] for the function that is really called so.
    pub fn new(func: &'a mut Function) -> Self {
        Self {
            name: (func.name != UserFuncName::default()).then(|| Callee::defined_by(func)),
            func,
            promises: None,
            is_local: false,
            hint: Hint::None,
        }
    }
}

/// Why a batch was left partly optimised.
#[derive(Clone, Debug)]
pub struct BatchError {
    /// The position in the batch of the function that failed.
    pub index: usize,
    /// The cause.
    pub error: Error,
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "function {} of the batch: {}", self.index, self.error)
    }
}

impl std::error::Error for BatchError {}

/// Runs the work on the function at a position of the batch, and words its failure.
pub(crate) type Supervisor<'a, E> =
    &'a (dyn Fn(usize, &mut dyn FnMut() -> Result<(), Error>) -> Result<(), E> + Sync);

/// What has come of one function so far.
#[derive(Default)]
struct Outcome {
    report: Report,
    rest: Option<Suspended>,
    effects: Option<CallEffects>,
    summary: Option<Summary>,
}

/// One function of a batch, with its place there.
struct Job<'a, 'b> {
    index: usize,
    definition: &'a mut Definition<'b>,
    /// Its name, if calls to that name reach it alone and no declaration speaks for it.
    name: Option<Callee>,
    is_local: bool,
    traits: Traits,
    outcome: Outcome,
}

/// What the work on each function reads.
#[derive(Clone, Copy)]
struct Shared<'a> {
    setup: Setup<'a>,
    summaries: &'a Summaries,
    inference: Inference,
}

impl Optimizer {
    /// Optimises `batch`, callees first. It inlines calls, and [learns](Self::learn) the effects of
    /// each function that has a name of its own. The reports are in the order of `batch`.
    pub fn run_batch(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
    ) -> Result<Vec<Report>, BatchError> {
        let supervise = |index, work: &mut dyn FnMut() -> Result<(), Error>| {
            work().map_err(|error| BatchError { index, error })
        };
        self.extend_program(batch, isa, inference, &mut Summaries::default(), &supervise)
    }

    /// [`Self::run_batch`], for functions that may also inline those in `summaries`, and join them.
    pub(crate) fn extend_program<E: Send>(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
        summaries: &mut Summaries,
        supervise: Supervisor<E>,
    ) -> Result<Vec<Report>, E> {
        let positions = graph::positions(batch.iter().map(|it| it.name.clone()));
        for name in positions.keys() {
            self.forget(name);
            summaries.remove(name);
        }
        let inlines = inference != Inference::Off && self.options.pipeline.inlines();
        let mut references: Vec<_> = (batch.iter())
            .map(|it| graph::references(it.func, &positions))
            .collect();
        let mut jobs = Vec::with_capacity(batch.len());
        for (index, definition) in batch.iter_mut().enumerate() {
            let name = definition.name.clone().filter(|it| positions[it].is_some());
            jobs.push(Job {
                index,
                is_local: inlines && definition.is_local && name.is_some(),
                name: name.filter(|name| !self.callees.contains_key(name)),
                traits: Traits {
                    hint: definition.hint,
                    callers: None,
                },
                definition,
                outcome: Outcome::default(),
            });
        }

        let order = needed(&jobs, &references);
        count_callers(&mut jobs, &references, &order);
        for wave in graph::waves(&references, &order) {
            let mut wave = pick(&mut jobs, wave);
            self.work_on(
                &mut wave,
                isa,
                inference,
                summaries,
                supervise,
                Job::simplify,
            )?;
            for job in wave {
                let (Some(name), outcome) = (&job.name, &mut job.outcome) else {
                    continue;
                };
                (self.callees).extend(outcome.effects.take().map(|it| (name.clone(), it)));
                summaries.extend(outcome.summary.take().map(|it| (name.clone(), it)));
            }
        }

        if jobs.iter().any(|job| job.is_local) {
            for &index in &order {
                references[index] = graph::references(jobs[index].definition.func, &positions);
            }
            let mut waiting = needed(&jobs, &references);
            waiting.retain(|&index| jobs[index].is_local);
            let mut is_needed = vec![false; jobs.len()];
            waiting.iter().for_each(|&index| is_needed[index] = true);
            for job in jobs.iter_mut().filter(|job| job.is_local) {
                job.name.iter().for_each(|name| _ = summaries.remove(name));
                if !is_needed[job.index] {
                    job.abandon();
                }
            }
            let mut waiting = pick(&mut jobs, waiting);
            self.work_on(
                &mut waiting,
                isa,
                inference,
                summaries,
                supervise,
                Job::complete,
            )?;
        }
        Ok(jobs.into_iter().map(|job| job.outcome.report).collect())
    }

    /// Does `work` on each of `jobs`, none of which depends on another.
    fn work_on<'a, 'b, E: Send>(
        &mut self,
        jobs: &mut [&mut Job<'a, 'b>],
        isa: &dyn TargetIsa,
        inference: Inference,
        summaries: &Summaries,
        supervise: Supervisor<E>,
        work: fn(&mut Job<'a, 'b>, Shared, &mut Tables) -> Result<(), Error>,
    ) -> Result<(), E> {
        let shared = Shared {
            setup: Setup {
                isa,
                options: &self.options,
                promises: &self.options.promises,
                callees: &self.callees,
                objects: &self.objects,
            },
            summaries,
            inference,
        };
        let tables = &mut self.tables;
        (jobs.iter_mut())
            .try_for_each(|job| supervise(job.index, &mut || work(job, shared, tables)))
    }

    /// Calls `visit` on each function of `batch`, callees first, and learns the effects of each.
    #[cfg(feature = "text")]
    pub(crate) fn visit_bottom_up<T, E>(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
        mut visit: impl FnMut(&mut Self, usize, &mut Function) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let positions = graph::positions(batch.iter().map(|it| it.name.clone()));
        let references: Vec<_> = (batch.iter())
            .map(|it| graph::references(it.func, &positions))
            .collect();
        let mut results = Vec::with_capacity(batch.len());
        for index in graph::callees_first(&references, 0..batch.len()) {
            let Definition {
                func,
                name,
                promises,
                ..
            } = &mut batch[index];
            let shared =
                (promises.clone()).map(|own| mem::replace(&mut self.options.promises, own));
            let result = visit(self, index, func);
            if let Some(name) = name.clone().filter(|name| positions[name].is_some()) {
                self.learn(name, func, isa, inference);
            }
            if let Some(shared) = shared {
                self.options.promises = shared;
            }
            results.push((index, result?));
        }
        results.sort_unstable_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

impl Job<'_, '_> {
    fn simplify(&mut self, shared: Shared, tables: &mut Tables) -> Result<(), Error> {
        let Definition { func, promises, .. } = &mut *self.definition;
        let setup = Setup {
            promises: promises.as_ref().unwrap_or(shared.setup.promises),
            ..shared.setup
        };
        let inlines = shared.inference != Inference::Off && setup.options.pipeline.inlines();
        let mut inliner = inlines.then(|| Inliner::new(func, shared.summaries, setup));
        let Some(mut session) = Session::start(func, setup, tables)? else {
            return Ok(());
        };
        session.simplify(inliner.as_mut().map(|it| it as _))?;

        if self.name.is_some() && shared.inference != Inference::Off {
            let (cx, inference) = (&mut session.cx, shared.inference);
            let model = &cx.tables.aliases.effects;
            self.outcome.effects = infer::infer(cx.func(), model, setup.isa, inference);
            let keeps_regions = inference == Inference::WithRegions;
            self.outcome.summary = inliner.map(|it| it.summarize(cx, self.traits, keeps_regions));
        }
        match self.is_local {
            true => self.outcome.rest = Some(session.suspend()),
            false => self.outcome.report = session.complete()?,
        }
        Ok(())
    }

    fn complete(&mut self, shared: Shared, tables: &mut Tables) -> Result<(), Error> {
        let Definition { func, promises, .. } = &mut *self.definition;
        let setup = Setup {
            promises: promises.as_ref().unwrap_or(shared.setup.promises),
            ..shared.setup
        };
        if let Some(rest) = self.outcome.rest.take() {
            self.outcome.report = Session::resume(rest, func, setup, tables).complete()?;
        }
        Ok(())
    }

    /// A function that is half done lacks the shield, so it must never run.
    fn abandon(&mut self) {
        if let Some(rest) = self.outcome.rest.take() {
            self.outcome.report = rest.abandon();
        }
        self.outcome.report.is_unused = true;
        let func = &mut *self.definition.func;
        *func = Function::with_name_signature(mem::take(&mut func.name), func.signature.clone());
        let entry = func.dfg.make_block();
        func.layout.append_block(entry);
        for param in &func.stencil.signature.params {
            func.stencil.dfg.append_block_param(entry, param.value_type);
        }
        let mut cursor = FuncCursor::new(func).at_bottom(entry);
        cursor.ins().trap(TrapCode::unwrap_user(1));
    }
}

/// The functions that something outside the batch leads to, callees first.
fn needed(jobs: &[Job], references: &[Vec<Reference>]) -> Vec<usize> {
    let roots = jobs.iter().filter(|job| !job.is_local);
    graph::callees_first(references, roots.map(|job| job.index))
}

fn count_callers(jobs: &mut [Job], references: &[Vec<Reference>], needed: &[usize]) {
    for job in jobs.iter_mut().filter(|job| job.is_local) {
        job.traits.callers = Some(0);
    }
    for reference in needed.iter().flat_map(|&index| &references[index]) {
        let callers = &mut jobs[reference.to].traits.callers;
        *callers = callers.filter(|_| reference.is_call).map(|count| count + 1);
    }
}

/// The jobs at `positions`, in the order of the batch.
fn pick<T>(mut jobs: &mut [T], mut positions: Vec<usize>) -> Vec<&mut T> {
    positions.sort_unstable();
    let mut passed = 0;
    let take = |position: usize| {
        let (job, rest) = (mem::take(&mut jobs)[position - passed..].split_first_mut())
            .expect("the positions are distinct and in range");
        (jobs, passed) = (rest, position + 1);
        job
    };
    positions.into_iter().map(take).collect()
}
