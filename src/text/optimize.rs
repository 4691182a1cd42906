//! Where a file meets the optimiser. Every subcommand and filetest goes through here.

use super::{Error, SourceFile, catch_panic};
use crate::{Optimizer, Options, Report};
use cranelift_codegen::isa::TargetIsa;

impl SourceFile {
    /// Optimises all the functions of this file for `isa`, and returns a report for each.
    pub fn optimize(
        &mut self,
        isa: &dyn TargetIsa,
        options: &Options,
    ) -> Result<Vec<Report>, Error> {
        self.verify(isa)?;
        let mut optimizer = Optimizer::new(options.clone());
        let mut reports = Vec::with_capacity(self.functions.len());
        for function in &mut self.functions {
            let cause = match catch_panic(|| optimizer.run(&mut function.func, isa).cloned()) {
                Ok(Ok(report)) => {
                    reports.push(report);
                    continue;
                }
                Ok(Err(error)) => error.to_string(),
                Err(panic) => format!("the optimiser panicked: {panic}"),
            };
            let message = format!("cannot optimise {}: {cause}", function.func.name);
            return Err(Error::new(&self.name, Some(function.line), message));
        }
        Ok(reports)
    }

    /// Each function as CLIF, with MemorySSA in comments.
    pub fn annotate(&self, isa: &dyn TargetIsa, options: &Options) -> Result<Vec<String>, Error> {
        self.verify(isa)?;
        let mut optimizer = Optimizer::new(options.clone());
        let functions = self.functions.iter();
        Ok(functions
            .map(|function| optimizer.annotate(&function.func, isa))
            .collect())
    }
}
