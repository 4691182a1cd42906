//! Where a file meets the optimiser. Every subcommand and filetest goes through here.

use super::{Error, SourceFile, catch_panic};
use crate::{CallEffects, Callee, Context, Definition, Optimizer, Options, Report};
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
        let run = |optimizer: &mut Optimizer, func: &mut _| optimizer.run(func, isa).cloned();
        self.visit_bottom_up(&mut Optimizer::new(options.clone()), isa, run)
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

    /// The effects that are declared, or can be inferred from the functions as they are now. After
    /// [`Self::optimize`], these are the ones that it relied on.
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
        self.verify(isa)?;
        let declarations = self.declarations(&optimizer.options_mut().promises)?;
        for (callee, effects) in declarations.effects {
            optimizer.declare(callee, effects);
        }
        for (symbol, object) in declarations.objects {
            optimizer.declare_object(symbol, Some(object));
        }
        let functions = self.functions.iter_mut().zip(declarations.promises);
        let mut batch: Vec<_> = functions
            .map(|(function, promises)| Definition {
                promises: Some(promises),
                ..Definition::new(&mut function.func)
            })
            .collect();

        let inference = declarations.inference;
        let results =
            optimizer.visit_bottom_up(&mut batch, isa, inference, |optimizer, at, func| {
                match catch_panic(|| visit(optimizer, func)) {
                    Ok(result) => result.map_err(|error| (at, error.to_string())),
                    Err(panic) => Err((at, format!("the optimiser panicked: {panic}"))),
                }
            });
        results.map_err(|(at, cause)| {
            let function = &self.functions[at];
            let message = format!("cannot optimise {}: {cause}", function.func.name);
            self.error_at(function.line, message)
        })
    }
}
