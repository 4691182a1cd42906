//! One generated program, the way it is optimised, and the report if that goes wrong.

use super::hardware::swaps_bytes;
use super::print::program_text;
use crate::cfg::Structure;
use crate::compat::release::testing::HAS_LICM_SETTING;
use crate::testing::dice::Dice;
use crate::testing::oracle::Difference;
use crate::testing::program::{Evidence, Failure, Program, Rewrite};
use crate::testing::target::TargetChoice;
use crate::testing::{generator, native, shrink};
use crate::text::{Header, Target, catch_panic, remark_text};
use crate::{Callee, Inference, Optimizer, Options, Pass, Remark};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use std::fmt::Write;
use std::mem::discriminant;
use std::slice;
use std::sync::LazyLock;

/// Several times the steps of the longest generated run that ends.
const FUEL: u64 = 12_000;

/// The machines to optimise for, with their weights. They differ in their registers and vector
/// instructions, and in whether speculation is allowed.
static MACHINES: LazyLock<[(i64, Machine); 4]> = LazyLock::new(|| {
    [
        (6, "x86_64", "enable_licm=true"),
        (7, "x86_64", "haswell"),
        (6, "aarch64", "enable_licm=true"),
        (1, "x86_64", "enable_licm=false"),
    ]
    .map(|(weight, triple, flag)| {
        let mut target = Header::default().target_for(triple.parse().expect("a valid triple"));
        let is_missing = flag.starts_with("enable_licm") && !HAS_LICM_SETTING;
        let flag = if is_missing { "opt_level=speed" } else { flag };
        // `Options::verify` decides how much is verified.
        target.flags = vec![flag.to_owned(), "enable_verifier=false".to_owned()];
        let isa = target.isa().expect("both back ends are built in");
        (weight, Machine { target, isa })
    })
});

struct Machine {
    target: Target,
    isa: OwnedTargetIsa,
}

impl Machine {
    fn can_run(&self) -> bool {
        let (triple, mut header) = (self.target.triple.clone(), Header::default());
        header.targets.push(self.target.clone());
        let choice = TargetChoice {
            triple: Some(triple),
            flags: Vec::new(),
        };
        native::check_available(&self.target.triple).is_ok() && choice.for_running(&header).is_ok()
    }
}

/// How to optimise generated programs.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The passes, as `--passes` takes them, or `None` for a random list each time.
    pub passes: Option<String>,
    /// Whether to run the verifiers after every pass.
    pub verify: bool,
    /// Whether to run the machine code too, next to protected pages.
    pub native: bool,
}

impl Plan {
    /// The default pipeline, verified.
    pub fn default_pipeline() -> Self {
        Self {
            passes: Some("default".to_owned()),
            verify: true,
            native: false,
        }
    }

    /// Random passes in a random order, verified.
    pub fn random_passes() -> Self {
        Self {
            passes: None,
            verify: true,
            native: false,
        }
    }
}

/// A program, and everything that decides how its first function is optimised.
#[derive(Clone)]
pub struct Trial {
    /// The program.
    pub program: Program,
    passes: Vec<String>,
    machine: &'static Machine,
    verify: bool,
    native: bool,
    /// Whether to take the result through Cranelift's back end.
    lowers: bool,
    /// A limit so low that short loops run in strips, and that the oracle can judge.
    staleness_limit: Option<u32>,
    bisect_limit: Option<usize>,
}

impl Trial {
    /// Draws a trial. The program depends on `dice` alone, whatever the plan.
    pub fn draw(dice: &mut Dice, plan: &Plan) -> Self {
        let machine = dice.weighted(
            &MACHINES
                .each_ref()
                .map(|(weight, machine)| (*weight, machine)),
        );
        let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name).collect();
        let (picks, count) = (
            [(); 10].map(|()| dice.index(256)),
            dice.range(1, 10) as usize,
        );
        let random = picks[..count]
            .iter()
            .filter_map(|pick| names.iter().cycle().nth(*pick));
        let passes = match &plan.passes {
            Some(list) => list.split(',').map(String::from).collect(),
            None => random.map(|&name| name.to_owned()).collect(),
        };
        let mut program = generator::generate(dice);
        // Edits could make a declaration false, or a poll an ordinary load.
        if program.effects.is_empty() && !is_signalled(&program) && dice.chance(15) {
            program = shrink::perturb(program, dice);
        }
        if dice.chance(30) {
            infer_effects(&mut program, &*machine.isa);
        }
        Self {
            program,
            passes,
            machine,
            verify: plan.verify,
            native: plan.native,
            lowers: dice.chance(10),
            staleness_limit: dice.weighted(&[
                (4, None),
                (1, Some(4)),
                (3, Some(16)),
                (2, Some(40)),
            ]),
            bisect_limit: None,
        }
    }

    /// The optimised first function, and the remarks on it.
    pub fn optimize(&self) -> Result<(Function, Vec<Remark>), Failure> {
        let crash = |error: crate::Error| Failure::Crash(error.to_string());
        let mut optimizer = Optimizer::new(Options {
            pipeline: self.pass_list().parse().map_err(crash)?,
            promises: self.program.promises.clone(),
            verify: self.verify,
            remarks: true,
            bisect_limit: self.bisect_limit,
            staleness_limit: self.staleness_limit,
            ..Options::default()
        });
        for (callee, effects) in &self.program.effects {
            optimizer.declare(callee.clone(), effects.clone());
        }
        for (symbol, object) in &self.program.objects {
            optimizer.declare_object(symbol.clone(), Some(*object));
        }
        let mut func = self.program.functions[0].clone();
        let run = || {
            Ok(optimizer
                .run(&mut func, &*self.machine.isa)?
                .remarks
                .clone())
        };
        let remarks = catch_panic(run)
            .map_err(|panic| Failure::Crash(format!("the optimiser panicked: {panic}")))?;
        Ok((func, remarks.map_err(crash)?))
    }

    /// Optimises the program and judges the result.
    pub fn run(&self) -> Result<(Evidence, Vec<Remark>), Failure> {
        let (func, remarks) = self.optimize()?;
        let rewrite = Rewrite::new(
            &self.program.functions,
            slice::from_ref(&func),
            &*self.machine.isa,
        )?
        .with_staleness_limit(self.staleness_limit);
        let judge = |it: &Program| rewrite.judge(&it.effects, &it.promises, &it.inputs, FUEL);
        let evidence = match judge(&self.program) {
            // A load in a loop that can never repeat is no poll, so nothing may change what it reads.
            Err(Failure::Miscompile {
                difference: Difference::Polls { .. },
                ..
            }) if self.has_false_loop() => {
                let mut quiet = self.program.clone();
                quiet
                    .inputs
                    .iter_mut()
                    .for_each(|input| input.signal = None);
                judge(&quiet)
            }
            verdict => verdict,
        }?;
        if self.lowers
            && !swaps_bytes(&self.program.functions[0])
            && let Err(message) = self.lower(&func)
            && self.lower(&self.program.functions[0]).is_ok()
        {
            return Err(Failure::Crash(format!(
                "Cranelift cannot compile the result: {message}"
            )));
        }
        if self.native {
            // Vector code is chosen for one machine, and need not even compile for another.
            let is_vector =
                |it: &Remark| it.declined.is_none() && it.transform.name().starts_with("vectorize");
            let compared = match remarks.iter().any(is_vector) {
                true if self.machine.can_run() => {
                    super::on_machine(&self.program, &func, FUEL, &self.machine.target)
                }
                true => Ok(Default::default()),
                false => super::on_hardware(&self.program, &func, FUEL),
            };
            compared.map_err(|error| Failure::Crash(format!("{error:#}")))?;
        }
        Ok((evidence, remarks))
    }

    fn lower(&self, func: &Function) -> Result<(), String> {
        let mut context = Context::for_function(func.clone());
        catch_panic(
            || match context.compile(&*self.machine.isa, &mut Default::default()) {
                Ok(_) => Ok(()),
                Err(error) => Err(error.inner.to_string()),
            },
        )?
    }

    /// Whether constants alone show that some loop never takes its back edge.
    fn has_false_loop(&self) -> bool {
        let loops = |func: &Function| {
            let mut structure = Structure::default();
            structure.compute(func);
            structure.loops().len()
        };
        let folding = Self {
            passes: ["simplify", "slots", "gvn", "thread", "checks", "simplify"]
                .map(String::from)
                .into(),
            bisect_limit: None,
            ..self.clone()
        };
        (folding.optimize()).is_ok_and(|(func, _)| loops(&func) < loops(&self.program.functions[0]))
    }

    /// Shrinks a trial that ended in `failure`, and returns it as a filetest.
    pub fn explain(mut self, failure: Failure) -> String {
        // With the verifiers on, the pass that breaks something is the one that gets the blame.
        self.verify = true;
        let mut failure = self.run().err().unwrap_or(failure);
        let mut still_fails = |trial: &Self| match trial.run() {
            Err(other) if is_alike(&failure, &other) => {
                failure = other;
                true
            }
            _ => false,
        };
        let with = |program: &Program| Self {
            program: program.clone(),
            ..self.clone()
        };
        self.program = shrink::shrink(self.program.clone(), |program| {
            (!is_signalled(program) || generator::polls_are_intact(&program.functions[0]))
                && still_fails(&with(program))
        });
        for index in (0..self.passes.len()).rev() {
            let mut shorter = self.clone();
            shorter.passes.remove(index);
            if still_fails(&shorter) {
                self = shorter;
            }
        }

        let mut text = format!("; {}\n", failure.summary());
        if let Some(culprit) = self.first_bad_transform() {
            _ = writeln!(text, "; {culprit}");
        }
        text + &self.filetest()
    }

    fn first_bad_transform(&self) -> Option<String> {
        let limited = |limit| Self {
            bisect_limit: Some(limit),
            ..self.clone()
        };
        let limit = (0..1000).find(|&limit| limited(limit).run().is_err())?;
        let remarks = limited(limit)
            .optimize()
            .map_or(Vec::new(), |(_, remarks)| remarks);
        let last = remarks.iter().rfind(|remark| remark.declined.is_none());
        let last =
            last.map(|remark| format!(", at {}", remark_text(&self.program.functions[0], remark)));
        Some(format!(
            "It first fails with --bisect-limit {limit}{}",
            last.unwrap_or_default()
        ))
    }

    fn pass_list(&self) -> String {
        match self.passes.is_empty() {
            true => "none".to_owned(),
            false => self.passes.join(","),
        }
    }

    /// The trial as a file that `clif-opt test` repeats.
    pub fn filetest(&self) -> String {
        let Target { triple, flags } = &self.machine.target;
        let (passes, machine) = (self.pass_list(), triple.architecture);
        let limit =
            (self.staleness_limit).map_or(String::new(), |it| format!(" staleness-limit={it}"));
        let machine = match &flags[0] {
            flag if flag.contains('=') => format!("set {flag}\ntarget {machine}"),
            preset => format!("target {machine} {preset}"),
        };
        let text = format!("test oracle passes={passes}{limit}\n{machine}\n");
        text + &program_text(&self.program)
    }
}

fn is_signalled(program: &Program) -> bool {
    program.inputs.iter().any(|input| input.signal.is_some())
}

/// Replaces the declared effects of the callees with inferred ones.
fn infer_effects(program: &mut Program, isa: &dyn TargetIsa) {
    let mut optimizer = Optimizer::new(Options::default());
    for callee in &program.functions[1..] {
        optimizer.learn(
            Callee::defined_by(callee),
            callee,
            isa,
            Inference::default(),
        );
    }
    program.effects = optimizer.callees().clone();
}

/// Whether shrinking may go from one failure to the other without losing sight of the bug.
fn is_alike(first: &Failure, second: &Failure) -> bool {
    use Failure::*;
    let letters = |message: &str| -> String {
        message
            .chars()
            .filter(char::is_ascii_alphabetic)
            .take(40)
            .collect()
    };
    match (first, second) {
        (Crash(first), Crash(second)) => letters(first) == letters(second),
        (
            Miscompile {
                after_cranelift: late,
                difference,
                ..
            },
            Miscompile {
                after_cranelift: other_late,
                difference: other,
                ..
            },
        ) => late == other_late && discriminant(difference) == discriminant(other),
        _ => false,
    }
}
