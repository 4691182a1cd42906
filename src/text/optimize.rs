//! Where a file meets the optimiser. Every subcommand and filetest goes through here.

use super::{Error, Linkage, SourceFile, catch_panic};
use crate::{CallEffects, Callee, Context, Definition, Inference, Optimizer, Options, Report};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use rustc_hash::FxHashMap;

impl SourceFile {
    /// Optimises all the functions of this file for `isa`, and returns a report for each.
    ///
    /// They form a [batch](Optimizer::run_batch), under the file's
    /// [declarations](Self::declarations).
    pub fn optimize(
        &mut self,
        isa: &dyn TargetIsa,
        options: &Options,
    ) -> Result<Vec<Report>, Error> {
        self.optimize_with(&mut Optimizer::new(options.clone()), isa)
    }

    /// [`Self::optimize`], after which `optimizer` knows the effects that it relied on.
    pub(crate) fn optimize_with(
        &mut self,
        optimizer: &mut Optimizer,
        isa: &dyn TargetIsa,
    ) -> Result<Vec<Report>, Error> {
        let (mut batch, inference) = self.batch(optimizer, isa)?;
        let supervise =
            |at, work: &mut dyn FnMut() -> Result<(), crate::Error>| supervise(at, work);
        let program = &mut Default::default();
        let reports = optimizer.extend_program(&mut batch, isa, inference, program, &supervise);
        let reports = reports.map_err(|failure| self.blame(failure))?;
        for (function, report) in self.functions.iter_mut().zip(&reports) {
            function.is_unused = report.is_unused;
        }
        Ok(reports)
    }

    /// Each function as CLIF, with MemorySSA in comments.
    pub fn annotate(&self, isa: &dyn TargetIsa, options: &Options) -> Result<Vec<String>, Error> {
        let annotate = |optimizer: &mut Optimizer, func: &mut _| Ok(optimizer.annotate(func, isa));
        (self.clone()).visit_bottom_up(&mut Optimizer::new(options.clone()), isa, annotate)
    }

    /// Puts `query` to the analyses of each function as it stands, through [`Optimizer::analyze`].
    pub fn inspect<T>(
        &self,
        isa: &dyn TargetIsa,
        options: &Options,
        query: impl Fn(&mut Context) -> T,
    ) -> Result<Vec<T>, Error> {
        let analyze =
            |optimizer: &mut Optimizer, func: &mut _| Ok(optimizer.analyze(func, isa, &query));
        (self.clone()).visit_bottom_up(&mut Optimizer::new(options.clone()), isa, analyze)
    }

    /// The effects that are declared, or can be inferred from the functions as they are now.
    pub fn effects(
        &self,
        isa: &dyn TargetIsa,
        options: &Options,
    ) -> Result<FxHashMap<Callee, CallEffects>, Error> {
        let mut optimizer = Optimizer::new(options.clone());
        (self.clone()).visit_bottom_up(&mut optimizer, isa, |_, _| Ok(()))?;
        Ok(optimizer.callees().clone())
    }

    fn visit_bottom_up<T>(
        &mut self,
        optimizer: &mut Optimizer,
        isa: &dyn TargetIsa,
        visit: impl Fn(&mut Optimizer, &mut Function) -> Result<T, crate::Error>,
    ) -> Result<Vec<T>, Error> {
        let (mut batch, inference) = self.batch(optimizer, isa)?;
        let results =
            optimizer.visit_bottom_up(&mut batch, isa, inference, |optimizer, at, func| {
                supervise(at, || visit(optimizer, func))
            });
        results.map_err(|failure| self.blame(failure))
    }

    /// Gives `optimizer` what the file declares, and the functions what it says about each.
    fn batch(
        &mut self,
        optimizer: &mut Optimizer,
        isa: &dyn TargetIsa,
    ) -> Result<(Vec<Definition<'_>>, Inference), Error> {
        self.verify(isa)?;
        let declarations = self.declarations(&optimizer.options_mut().promises)?;
        for (callee, effects) in declarations.effects {
            optimizer.declare(callee, effects);
        }
        for (symbol, object) in declarations.objects {
            optimizer.declare_object(symbol, Some(object));
        }
        let said = (declarations.promises.into_iter())
            .zip(declarations.linkages)
            .zip(declarations.hints);
        let functions = self.functions.iter_mut().zip(said);
        let batch = functions.map(|(function, ((promises, linkage), hint))| {
            function.linkage = linkage;
            Definition {
                name: (linkage != Linkage::Preemptible).then(|| Callee::defined_by(&function.func)),
                promises: Some(promises),
                is_local: linkage == Linkage::Local,
                hint,
                func: &mut function.func,
            }
        });
        Ok((batch.collect(), declarations.inference))
    }

    fn blame(&self, (at, cause): (usize, String)) -> Error {
        let function = &self.functions[at];
        let message = format!("cannot optimise {}: {cause}", function.func.name);
        self.error_at(function.line, message)
    }
}

/// Does `work` on the function at a position, and words its failure or panic.
fn supervise<T>(
    at: usize,
    work: impl FnOnce() -> Result<T, crate::Error>,
) -> Result<T, (usize, String)> {
    match catch_panic(work) {
        Ok(result) => result.map_err(|error| (at, error.to_string())),
        Err(panic) => Err((at, format!("the optimiser panicked: {panic}"))),
    }
}
