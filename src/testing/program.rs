//! Functions with their inputs, and the judgement of an optimised version of them.

use super::oracle::{self, Difference, Effects, Fault, Image, Input, Verdict};
use crate::text::catch_panic;
use crate::{DataObject, Promises, Symbol};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::cell::OnceCell;
use std::fmt;

/// Everything that the oracle needs to run unoptimised code.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The functions, which may call each other by name.
    pub functions: Vec<Function>,
    /// What the optimiser is told about callees.
    pub effects: Effects,
    /// What it is told about symbols.
    pub objects: Vec<(Symbol, DataObject)>,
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

impl Failure {
    /// The failure in one line, without the function that a verifier prints.
    pub fn summary(&self) -> String {
        let text = self.to_string();
        let headline = text.lines().next().unwrap_or_default();
        let headline = headline
            .split_once(" function %")
            .map_or(headline, |(start, _)| start);
        let cause = text.lines().find_map(|line| line.strip_prefix("; error:"));
        [headline, cause.unwrap_or_default()].concat()
    }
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
    /// Links the program as it is.
    pub fn link(&self) -> Image<'_> {
        Image::link(&self.functions, &self.effects, &self.promises)
    }

    /// Judges `optimised` on the program's inputs, as a [`Rewrite`] of it.
    pub fn judge(
        &self,
        optimised: &[Function],
        isa: &dyn TargetIsa,
        fuel: u64,
    ) -> Result<Evidence, Failure> {
        let rewrite = Rewrite::new(&self.functions, optimised, isa)?;
        rewrite.judge(&self.effects, &self.promises, &self.inputs, fuel)
    }
}

/// Functions before and after optimising.
pub struct Rewrite<'a> {
    original: &'a [Function],
    optimised: &'a [Function],
    isa: &'a dyn TargetIsa,
    /// `optimised` after Cranelift's own passes, unless they fail on the original as well.
    finished: Option<Vec<Function>>,
    /// `original` after them, which is needed only to excuse a difference.
    stock: OnceCell<Option<Vec<Function>>>,
    /// Whether calls may have been inlined, so that the functions are judged as [one](Image::seamless).
    pub is_seamless: bool,
    staleness_limit: Option<u32>,
}

impl<'a> Rewrite<'a> {
    /// Takes `optimised` to replace as many of the first functions of `original`.
    pub fn new(
        original: &'a [Function],
        optimised: &'a [Function],
        isa: &'a dyn TargetIsa,
    ) -> Result<Self, Failure> {
        let mut rewrite = Self {
            original,
            optimised,
            isa,
            finished: None,
            stock: OnceCell::new(),
            is_seamless: false,
            staleness_limit: None,
        };
        match with_cranelift(optimised, isa) {
            Err(message) if rewrite.stock().is_some() => return Err(Failure::Crash(message)),
            finished => rewrite.finished = finished.ok(),
        }
        Ok(rewrite)
    }

    /// Holds endless runs to the staleness limit with which the functions were optimised. Only a
    /// limit well below the fuel can be judged.
    pub fn with_staleness_limit(self, limit: Option<u32>) -> Self {
        Self {
            staleness_limit: limit,
            ..self
        }
    }

    fn stock(&self) -> Option<&[Function]> {
        let replaced = &self.original[..self.optimised.len()];
        self.stock
            .get_or_init(|| with_cranelift(replaced, self.isa).ok())
            .as_deref()
    }

    /// Compares runs of up to `fuel` steps.
    ///
    /// The optimised functions are judged as they are, and again after [`Context::optimize`] on the
    /// inputs where that keeps the behaviour of the original.
    pub fn judge(
        &self,
        effects: &Effects,
        promises: &Promises,
        inputs: &[Input],
        fuel: u64,
    ) -> Result<Evidence, Failure> {
        let link = |first| {
            let rest = &self.original[<[Function]>::len(first)..];
            let image = Image::link(first.iter().chain(rest), effects, promises);
            match self.is_seamless {
                true => image.seamless(&Image::link(self.original, effects, promises)),
                false => image,
            }
        };
        let (reference, subject) = (link(self.original), link(self.optimised));
        let finished = self.finished.as_deref().map(link);

        let mut evidence = Evidence::default();
        for (index, input) in inputs.iter().enumerate() {
            let expected = reference.run(input, fuel);
            let compare = |image: &Image| {
                let verdict = oracle::compare(&reference, &expected, image, input);
                let (Verdict::Same, Some(limit)) = (&verdict, self.staleness_limit) else {
                    return verdict;
                };
                let staleness =
                    oracle::compare_staleness(&reference, &expected, image, input, limit);
                staleness.map_or_else(Verdict::Different, |()| Verdict::Same)
            };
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
            // Cranelift takes whatever it has loaded to be writable, and drops a store of the same
            // bytes wherever it sees that the addresses are equal.
            if expected.last_fault() != Some(Fault::IdleStore)
                && let Some(Verdict::Different(difference)) = finished.as_ref().map(compare)
                && let Some(stock) = self.stock()
                && let Verdict::Same = compare(&link(stock))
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
