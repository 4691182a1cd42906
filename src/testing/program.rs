//! Functions with their inputs, and the judgement of an optimised version of them.

use super::oracle::{self, Difference, Effects, Image, Input, Verdict};
use crate::Promises;
use crate::text::catch_panic;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::cell::LazyCell;
use std::fmt;

/// Everything that the oracle needs to run unoptimised code.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The functions, which may call each other by name.
    pub functions: Vec<Function>,
    /// What the optimiser is told about callees.
    pub effects: Effects,
    /// What it is promised about the function that the inputs call.
    pub promises: Promises,
    /// The runs to make.
    pub inputs: Vec<Input>,
}

/// Why an optimised program is wrong.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The optimiser failed, or Cranelift did on its output.
    Crash(String),
    /// It behaves differently.
    Miscompile {
        /// The position of the input on which it does.
        input: usize,
        /// Whether that shows only once Cranelift's own passes have run too.
        after_cranelift: bool,
        /// What differs.
        difference: Difference,
    },
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crash(message) => f.write_str(message),
            Self::Miscompile {
                after_cranelift,
                difference,
                ..
            } => {
                let stage = if *after_cranelift {
                    "after Cranelift's own passes, "
                } else {
                    ""
                };
                write!(f, "{stage}{difference}")
            }
        }
    }
}

/// What a program's inputs showed, short of a failure.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// How the unoptimised program ended on each input that gave a verdict.
    pub endings: Vec<oracle::Ending>,
    /// The position of each other input, and why it gave none.
    pub unknown: Vec<(usize, String)>,
}

impl Program {
    /// Links the program, with `replacements` in place of as many of its first functions.
    pub fn link<'a>(&'a self, replacements: &'a [Function]) -> Image<'a> {
        let functions = replacements
            .iter()
            .chain(&self.functions[replacements.len()..]);
        Image::link(functions, &self.effects, &self.promises)
    }

    /// Judges `optimised` as a replacement for the first functions, giving each input `fuel` steps.
    ///
    /// It is judged as it is, and again after [`Context::optimize`] on the inputs where that keeps
    /// the behaviour of the original.
    pub fn judge(
        &self,
        optimised: &[Function],
        isa: &dyn TargetIsa,
        fuel: u64,
    ) -> Result<Evidence, Failure> {
        let stock = LazyCell::new(|| with_cranelift(&self.functions[..optimised.len()], isa));
        let finished = match with_cranelift(optimised, isa) {
            Err(message) if stock.is_ok() => return Err(Failure::Crash(message)),
            finished => finished.ok(),
        };
        let (reference, subject) = (self.link(&[]), self.link(optimised));
        let finished = finished.as_deref().map(|finished| self.link(finished));

        let mut evidence = Evidence::default();
        for (index, input) in self.inputs.iter().enumerate() {
            let expected = reference.run(input, fuel);
            let compare = |image: &Image| oracle::compare(&reference, &expected, image, input);
            let failure = |after_cranelift, difference| Failure::Miscompile {
                input: index,
                after_cranelift,
                difference,
            };
            match compare(&subject) {
                Verdict::Same => evidence.endings.push(expected.ending.clone()),
                Verdict::Different(difference) => return Err(failure(false, difference)),
                Verdict::Unknown(why) => {
                    evidence.unknown.push((index, why));
                    continue;
                }
            }
            if let Some(Verdict::Different(difference)) = finished.as_ref().map(compare)
                && let Ok(stock) = &*stock
                && let Verdict::Same = compare(&self.link(stock))
            {
                return Err(failure(true, difference));
            }
        }
        Ok(evidence)
    }
}

fn with_cranelift(functions: &[Function], isa: &dyn TargetIsa) -> Result<Vec<Function>, String> {
    let optimize = |func: &Function| {
        let mut context = Context::for_function(func.clone());
        match catch_panic(|| context.optimize(isa, &mut ControlPlane::default())) {
            Ok(Ok(())) => Ok(context.func),
            Ok(Err(error)) => Err(format!(
                "Cranelift rejects the optimised {}: {error:?}",
                func.name
            )),
            Err(panic) => Err(format!(
                "Cranelift panics on the optimised {}: {panic}",
                func.name
            )),
        }
    };
    functions.iter().map(optimize).collect()
}
