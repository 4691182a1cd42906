//! Optimising functions together, so that callers profit from what their callees turn out to do.
//!
//! Callees come first. Each function has calls inlined and is simplified, and leaves its effects and
//! its body to its callers. A local function then waits, since it may lose them all. The loop passes
//! run only on the functions that are still needed.

use super::graph::{self, Reference};
use super::inline::{Hint, Program, Traits};
use super::job::{Job, Shared};
use super::{constants, recursion, threads};
use crate::context::Tables;
use crate::pipeline::Setup;
use crate::{Callee, Error, Inference, Optimizer, Promises, Report};
use alloc::vec::Vec;
use core::{fmt, mem};
use cranelift_codegen::ir::{Function, UserFuncName};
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

impl core::error::Error for BatchError {}

/// Runs the work on the function at a position of the batch, and words its failure.
pub(crate) type Supervisor<'a, E> =
    &'a (dyn Fn(usize, &mut dyn FnMut() -> Result<(), Error>) -> Result<(), E> + Sync);

/// A batch that is being optimised.
struct Run<'a, E> {
    optimizer: &'a mut Optimizer,
    program: &'a mut Program,
    isa: &'a dyn TargetIsa,
    inference: Inference,
    supervise: Supervisor<'a, E>,
    /// What the other threads work with.
    spare_tables: Vec<Tables>,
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
        self.extend_program(batch, isa, inference, &mut Program::default(), &supervise)
    }

    /// [`Self::run_batch`], for functions that may also rely on those of `program`, and join them.
    pub(crate) fn extend_program<E: Send>(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
        program: &mut Program,
        supervise: Supervisor<E>,
    ) -> Result<Vec<Report>, E> {
        let positions = graph::positions(batch.iter().map(|it| it.name.clone()));
        for name in positions.keys() {
            self.forget(name);
            program.summaries.remove(name);
        }
        let crosses_calls = inference != Inference::Off && self.options.pipeline.crosses_calls();
        let mut jobs = Vec::with_capacity(batch.len());
        for (index, definition) in batch.iter_mut().enumerate() {
            let name = definition.name.clone().filter(|it| positions[it].is_some());
            let is_local = crosses_calls && definition.is_local && name.is_some();
            let name =
                name.filter(|it| inference != Inference::Off && !self.callees.contains_key(it));
            jobs.push(Job::new(index, definition, name, is_local));
        }
        let mut run = Run {
            optimizer: self,
            program,
            isa,
            inference,
            supervise,
            spare_tables: Vec::new(),
        };

        let mut references: Vec<_> = (jobs.iter())
            .map(|job| graph::references(job.definition.func, &positions))
            .collect();
        let order = needed(&jobs, &references);
        survey_calls(&mut jobs, &references, &order);
        let waves = graph::waves(&references, &order);
        for cycle in waves.iter().flat_map(|wave| &wave.cycles) {
            // The shield would hide their effects, which are known only once all are simplified.
            (cycle.iter())
                .for_each(|&index| jobs[index].waits |= cycle.len() <= recursion::MAX_CYCLE);
        }
        for wave in waves {
            run.simplify(&mut jobs, wave)?;
        }

        let mut waiting = order;
        if jobs.iter().any(|job| job.is_local) {
            for &index in &waiting {
                references[index] = graph::references(jobs[index].definition.func, &positions);
            }
            waiting = needed(&jobs, &references);
            run.drop_locals(&mut jobs, &waiting);
        }
        waiting.retain(|&index| jobs[index].waits);
        run.work_on(&mut pick(&mut jobs, waiting), Job::complete)?;
        Ok(jobs.into_iter().map(|job| job.report).collect())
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

impl<E: Send> Run<'_, E> {
    fn simplify(&mut self, jobs: &mut [Job], wave: graph::Wave) -> Result<(), E> {
        let mut members = pick(jobs, wave.functions);
        self.work_on(&mut members, Job::simplify)?;
        for job in members {
            let Some(name) = &job.name else { continue };
            (self.optimizer.callees).extend(job.effects.take().map(|it| (name.clone(), it)));
            (self.program.summaries).extend(job.summary.take().map(|it| (name.clone(), it)));
        }
        for cycle in wave.cycles {
            recursion::infer(self.optimizer, &pick(jobs, cycle), self.isa, self.inference);
        }
        Ok(())
    }

    /// Gives up the local functions that are not `needed`. No later batch can call any of them.
    fn drop_locals(&mut self, jobs: &mut [Job], needed: &[usize]) {
        let mut is_needed = vec![false; jobs.len()];
        needed.iter().for_each(|&index| is_needed[index] = true);
        for job in jobs.iter_mut().filter(|job| job.is_local) {
            if let Some(name) = &job.name {
                self.program.summaries.remove(name);
            }
            if !is_needed[job.index] {
                job.abandon();
            }
        }
    }

    /// Does `work` on each of `jobs`, none of which depends on another.
    fn work_on<'a, 'b>(
        &mut self,
        jobs: &mut [&mut Job<'a, 'b>],
        work: fn(&mut Job<'a, 'b>, Shared, &mut Tables) -> Result<(), Error>,
    ) -> Result<(), E> {
        /// Starting a thread takes as long as optimising this many instructions.
        const PER_THREAD: usize = 500;
        let (optimizer, supervise) = (&mut *self.optimizer, self.supervise);
        let shared = Shared {
            setup: Setup {
                isa: self.isa,
                options: &optimizer.options,
                promises: &optimizer.options.promises,
                callees: &optimizer.callees,
                objects: &optimizer.objects,
            },
            program: self.program,
            inference: self.inference,
        };
        let size: usize = (jobs.iter().map(|job| job.definition.func.dfg.num_insts())).sum();
        let threads = (optimizer.options.threads)
            .min(jobs.len())
            .min(size / PER_THREAD);
        let helpers = threads.saturating_sub(1);
        if self.spare_tables.len() < helpers {
            self.spare_tables.resize_with(helpers, Tables::default);
        }
        let spare = &mut self.spare_tables[..helpers];
        threads::try_for_each(jobs, &mut optimizer.tables, spare, |job, tables| {
            supervise(job.index, &mut || work(job, shared, tables))
        })
    }
}

/// The functions that something outside the batch leads to, callees first.
fn needed(jobs: &[Job], references: &[Vec<Reference>]) -> Vec<usize> {
    let roots = jobs.iter().filter(|job| !job.is_local);
    graph::callees_first(references, roots.map(|job| job.index))
}

/// Tells each function how it is called. The `needed` functions are in postorder.
fn survey_calls(jobs: &mut [Job], references: &[Vec<Reference>], needed: &[usize]) {
    for reference in needed.iter().flat_map(|&index| &references[index]) {
        let Traits {
            callers,
            is_disposable,
            ..
        } = &mut jobs[reference.to].traits;
        *callers += u32::from(reference.call.is_some());
        *is_disposable &= reference.call.is_some();
    }
    // Callers come first, so a parameter is known before it is passed on, unless the call is recursive.
    let mut calls_seen = vec![0; jobs.len()];
    for &index in needed.iter().rev() {
        for &Reference { to, call } in &references[index] {
            let Some(call) = call.filter(|_| jobs[to].traits.is_disposable) else {
                continue;
            };
            let is_certain = |seen: u32| seen == jobs[index].traits.callers;
            let own = jobs[index].arguments.as_deref();
            let own = own.filter(|_| is_certain(calls_seen[index]));
            let [caller, callee] = [index, to].map(|at| &*jobs[at].definition.func);
            let mut passed = constants::arguments_of(caller, call, own.unwrap_or_default(), callee);
            if let Some(agreed) = &jobs[to].arguments {
                passed.retain(|constant| agreed.contains(constant));
            }
            jobs[to].arguments = Some(passed);
            calls_seen[to] += 1;
        }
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
