//! Optimising functions together, so that callers profit from what their callees turn out to do.

use crate::{Callee, Error, Inference, Optimizer, Promises, Report};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use rustc_hash::FxHashMap;
use std::{fmt, mem};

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
}

impl<'a> Definition<'a> {
    /// A function that cannot be replaced, and that others call by its `func.name`.
    pub fn new(func: &'a mut Function) -> Self {
        Self {
            name: Some(Callee::defined_by(func)),
            func,
            promises: None,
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

impl Optimizer {
    /// Optimises `batch`, callees first, and [learns](Self::learn) the effects of each function
    /// that has a name of its own. The reports are in the order of `batch`.
    ///
    /// Nothing is learnt about functions that are recursive, or that call one that is.
    pub fn run_batch(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
    ) -> Result<Vec<Report>, BatchError> {
        self.visit_bottom_up(batch, isa, inference, |optimizer, index, func| {
            let report = optimizer.run(func, isa).cloned();
            report.map_err(|error| BatchError { index, error })
        })
    }

    /// [`Self::run_batch`], with `visit` in place of [`Self::run`].
    pub(crate) fn visit_bottom_up<T, E>(
        &mut self,
        batch: &mut [Definition<'_>],
        isa: &dyn TargetIsa,
        inference: Inference,
        mut visit: impl FnMut(&mut Self, usize, &mut Function) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let positions = positions(batch.iter().map(|definition| definition.name.clone()));
        positions.keys().for_each(|name| self.forget(name));

        let mut results = Vec::with_capacity(batch.len());
        for index in callees_first(batch, &positions, |definition| definition.func) {
            let Definition {
                func,
                name,
                promises,
            } = &mut batch[index];
            let shared =
                (promises.clone()).map(|own| mem::replace(&mut self.options_mut().promises, own));
            let result = visit(self, index, func);
            if let Some(name) = name
                && positions[name].is_some()
                && result.is_ok()
            {
                self.learn(name.clone(), func, isa, inference);
            }
            if let Some(shared) = shared {
                self.options_mut().promises = shared;
            }
            results.push((index, result?));
        }
        results.sort_unstable_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// Where each name is defined, or `None` if more than one function claims it.
pub(crate) type Positions = FxHashMap<Callee, Option<usize>>;

pub(crate) fn positions(names: impl Iterator<Item = Option<Callee>>) -> Positions {
    let mut positions = Positions::default();
    for (index, name) in names.enumerate() {
        if let Some(name) = name {
            let entry = positions.entry(name);
            entry.and_modify(|at| *at = None).or_insert(Some(index));
        }
    }
    positions
}

/// The indices of `batch` in a post-order of its call graph.
pub(crate) fn callees_first<T>(
    batch: &[T],
    positions: &Positions,
    func_of: impl Fn(&T) -> &Function,
) -> Vec<usize> {
    enum Step {
        Enter(usize),
        Leave(usize),
    }
    let mut order = Vec::with_capacity(batch.len());
    let mut entered = vec![false; batch.len()];
    let mut stack: Vec<_> = (0..batch.len()).rev().map(Step::Enter).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Enter(index) if mem::replace(&mut entered[index], true) => {}
            Step::Enter(index) => {
                stack.push(Step::Leave(index));
                let func = func_of(&batch[index]);
                let imports = func.dfg.ext_funcs.keys();
                let names = imports.filter_map(|import| Callee::imported_by(func, import));
                let callees = names.filter_map(|name| *positions.get(&name)?);
                stack.extend(callees.map(Step::Enter));
            }
            Step::Leave(index) => order.push(index),
        }
    }
    order
}
