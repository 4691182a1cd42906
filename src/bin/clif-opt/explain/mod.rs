//! `clif-opt explain`.
//!
//! [`judge`] reads what became of each instruction off the output, and why off the remarks.
//! [`propose`] offers [`advice`] for what was missed, and [`trial`] keeps those that work.

mod advice;
mod fate;
mod findings;
mod json;
mod judge;
mod page;
mod program;
mod propose;
mod text;
mod trial;

use crate::common::Settings;
use crate::output;
use anyhow::{Result, ensure};
use clif_opt::text::{SourceFile, Target};
use clif_opt::{Optimizer, Options, Pipeline, Report, ir};
use cranelift_codegen::isa::OwnedTargetIsa;
use fate::{Fates, Profile};
use findings::Explanation;
use program::{Program, Trace};
use std::cell::OnceCell;
use std::path::PathBuf;

/// Unless told otherwise, trials may optimise about this many lines in all.
const TRIAL_LINES: usize = 1_000_000;
const DEFAULT_TRIALS: [usize; 2] = [4, 200];

/// The most that a function's callers make it count for, and over how many levels of calls.
const MAX_CALL_FREQUENCY: f32 = 512.0;
const CALL_LEVELS: usize = 3;

/// Say what was optimised, what was not, and what would free it
#[derive(clap::Args)]
pub struct Args {
    /// A .clif file, or `-` for standard input
    file: PathBuf,

    /// Explain only this function, such as `%kernel` or `u0:7`
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Print JSON instead of text
    #[arg(long, conflicts_with = "html")]
    json: bool,

    /// Write a page with graphs, the function after each pass, and the machine code
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Optimise the file up to N more times to try advice [default: 4 to 200, by its size]
    #[arg(long, value_name = "N")]
    trials: Option<usize>,

    #[command(flatten)]
    settings: Settings,
}

/// How a file is optimised.
#[derive(Clone)]
struct Setup {
    options: Options,
    target: Target,
    /// What `--passes exhaustive` would make of the pipeline.
    exhaustive: Pipeline,
}

/// One optimisation of a file.
struct Run {
    output: SourceFile,
    reports: Vec<Report>,
    isa: OwnedTargetIsa,
    profiles: Vec<OnceCell<Profile>>,
}

/// All that there is to print.
struct Answers<'a> {
    program: &'a Program<'a>,
    explanations: Vec<Explanation>,
    /// How many findings there were no trials left for.
    untried: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let input = SourceFile::read(&args.file)?;
    let mut setup = Setup {
        options: args.settings.options()?,
        target: args.settings.target().for_compiling(&input.header),
        exhaustive: args.settings.without_skipped("exhaustive".parse()?)?,
    };
    (setup.options.remarks, setup.options.snapshots) = (true, args.html.is_some());
    let chosen = choose(&input, args.function.as_deref())?;
    let (program, run) = (&Program::new(&input), Run::new(&input, &setup)?);

    let mut explanations: Vec<_> = chosen.iter().map(|&it| run.explain(program, it)).collect();
    run.relate(program, &mut explanations);
    let [least, most] = DEFAULT_TRIALS;
    let affordable = (TRIAL_LINES / input.text.lines().count().max(1)).clamp(least, most);
    let rounds = args.trials.unwrap_or(affordable);
    let untried = trial::advise(program, &run, &setup, &mut explanations, rounds);
    let answers = Answers {
        program,
        explanations,
        untried,
    };

    if let Some(path) = &args.html {
        output::write(Some(path), page::render(&answers, &run, &setup)?)
    } else if args.json {
        output::print(json::render(&answers))
    } else {
        output::print(text::render(&answers))
    }
}

impl Run {
    fn new(input: &SourceFile, setup: &Setup) -> Result<Self> {
        let (isa, mut output) = (input.isa(&setup.target)?, input.clone());
        let reports = output.optimize(&*isa, &setup.options)?;
        let profiles = reports.iter().map(|_| OnceCell::new()).collect();
        Ok(Self {
            output,
            reports,
            isa,
            profiles,
        })
    }

    fn trace<'a>(&'a self, program: &'a Program, index: usize) -> Trace<'a> {
        let lineage = &self.reports[index].lineage;
        Trace {
            program,
            index,
            lineage,
        }
    }

    fn profile(&self, index: usize) -> &Profile {
        self.profiles[index].get_or_init(|| {
            let (func, mut profile) = (&self.output.functions[index].func, Profile::default());
            Optimizer::new(Options::default()).analyze(func, &*self.isa, |cx| {
                profile.frequencies = cx.block_frequencies();
                for inst in ir::insts_of(func, &cx.graph().rpo()) {
                    profile.costs[inst] = cx.cost(inst);
                }
            });
            profile
        })
    }

    fn fates<'a>(&'a self, program: &'a Program, index: usize) -> Fates<'a> {
        let func = &self.output.functions[index].func;
        Fates::new(self.trace(program, index), func, self.profile(index))
    }

    fn explain(&self, program: &Program, index: usize) -> Explanation {
        let fates = self.fates(program, index);
        let mut explanation = judge::explain(&fates, &self.reports[index]);
        for finding in explanation
            .groups
            .iter_mut()
            .flat_map(|it| &mut it.findings)
        {
            finding.candidates = propose::candidates(&fates, finding);
        }
        explanation
    }

    /// Adds what depends on other functions: where an unused one went, and how often each is called.
    fn relate(&self, program: &Program, explanations: &mut [Explanation]) {
        let (mut calls, mut hosts) = (Vec::new(), vec![Vec::new(); self.reports.len()]);
        for (index, function) in self.output.functions.iter().enumerate() {
            let (func, trace) = (&function.func, self.trace(program, index));
            for block in &func.layout {
                let imports =
                    (func.layout.block_insts(block)).filter_map(|it| program::import_of(func, it));
                let names =
                    imports.filter_map(|import| clif_opt::Callee::imported_by(func, import));
                let callees = names.filter_map(|name| program.definition(&name));
                calls.extend(
                    callees.map(|callee| (index, callee, self.profile(index).frequencies[block])),
                );
            }
            for frame in 0..trace.lineage.frames.len() as u32 {
                hosts[trace.owner(Some(frame))].push(index);
            }
        }
        let mut entries = vec![1.0_f32; self.reports.len()];
        for _ in 0..CALL_LEVELS {
            let known = entries.clone();
            for &(caller, callee, frequency) in calls.iter().filter(|call| call.0 != call.1) {
                entries[callee] = entries[callee]
                    .max(known[caller] * frequency)
                    .min(MAX_CALL_FREQUENCY);
            }
        }
        for explanation in explanations {
            let index = explanation.index;
            explanation.heat *= entries[index];
            let findings = explanation
                .groups
                .iter_mut()
                .flat_map(|it| &mut it.findings);
            findings.for_each(|finding| finding.weight *= entries[index]);
            if let Some(inlined_into) = &mut explanation.inlined_into {
                inlined_into.append(&mut hosts[index]);
                inlined_into.dedup();
            }
        }
    }
}

impl Answers<'_> {
    /// What to say about `explanation` if it has no groups.
    fn nothing_to_say(&self, explanation: &Explanation) -> String {
        const NAMED: usize = 3;
        let name = |&index: &usize| self.program.func(index).name.to_string();
        let own = name(&explanation.index);
        match explanation.inlined_into.as_deref() {
            None => format!("{own} has no loops"),
            Some([]) => format!("{own} is local, and nothing uses it"),
            Some(hosts) => {
                let mut names: Vec<_> = hosts.iter().take(NAMED).map(name).collect();
                names
                    .extend((hosts.len() > NAMED).then(|| format!("{} more", hosts.len() - NAMED)));
                format!("{own} was inlined at every call: see {}", names.join(", "))
            }
        }
    }

    fn untried_note(&self) -> Option<String> {
        let count = output::counted(self.untried, "finding");
        let hint = "choose a `--function`, or allow more `--trials`";
        (self.untried > 0).then(|| format!("not all advice was tried for {count}; {hint}"))
    }
}

/// The positions of the functions called `name`, with or without its `%`; or of all of them.
fn choose(file: &SourceFile, name: Option<&str>) -> Result<Vec<usize>> {
    let bare = |name: &str| name.trim_start_matches('%').to_owned();
    let is_wanted = |&index: &usize| {
        name.is_none_or(|name| bare(name) == bare(&file.functions[index].func.name.to_string()))
    };
    let chosen: Vec<_> = (0..file.functions.len()).filter(is_wanted).collect();
    let which = name.map_or(String::new(), |name| format!(" called {name}"));
    ensure!(
        !chosen.is_empty(),
        file.error(format!("there is no function{which}"))
    );
    Ok(chosen)
}
