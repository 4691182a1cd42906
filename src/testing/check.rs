//! Puts the functions of a file through the oracle.

use super::oracle::{Ending, Image, Input};
use super::program::{Evidence, Failure, Rewrite};
use super::script::{self, Case};
use super::{explore, run_lines};
use crate::text::{Error, Linkage, SourceFile};
use crate::{Optimizer, Options, Remark};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// The staleness limit under which runs that do not end are judged a second time.
const STALENESS_LIMIT: u32 = 16;

/// How much to run.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// How many inputs to generate for each function.
    pub attempts: usize,
    /// How many steps each input that the file gives may take.
    pub fuel: u64,
}

/// What came of one function.
#[derive(Debug, Default)]
pub struct Finding {
    /// Whether it is local, and so was judged only through its callers.
    pub is_local: bool,
    /// The remarks on it, if the options ask for them.
    pub remarks: Vec<Remark>,
    /// On how many inputs the optimised code behaved the same.
    pub agreed: usize,
    /// The inputs from the file that gave no verdict.
    pub unknown: Vec<Error>,
    /// The differences, and the `expect` and `leaves` lines that do not hold.
    pub failures: Vec<Error>,
    has_endless_run: bool,
}

/// Judges each function of `file` on its `; input:` and `; run:` lines, and on generated inputs.
pub fn check(
    file: &SourceFile,
    isa: &dyn TargetIsa,
    options: &Options,
    effort: Effort,
) -> Result<Vec<Finding>, Error> {
    let mut findings = judge(file, isa, options, effort)?;
    // No run is long enough to reach the real limit.
    if options.staleness_limit.is_none() && findings.iter().any(|it| it.has_endless_run) {
        let mut options = options.clone();
        options.staleness_limit = Some(STALENESS_LIMIT);
        for (finding, again) in findings.iter_mut().zip(judge(file, isa, &options, effort)?) {
            if finding.failures.is_empty() {
                finding.failures = again.failures;
            }
        }
    }
    Ok(findings)
}

fn judge(
    file: &SourceFile,
    isa: &dyn TargetIsa,
    options: &Options,
    effort: Effort,
) -> Result<Vec<Finding>, Error> {
    let cases = cases(file)?;
    let mut optimised = file.clone();
    let mut optimizer = Optimizer::new(options.clone());
    let reports = optimised.optimize_with(&mut optimizer, isa)?;
    let effects = optimizer.callees();
    let declarations = file.declarations(&options.promises)?;
    let [original, optimised] = [file, &optimised]
        .map(|file| -> Vec<Function> { file.funcs().into_iter().cloned().collect() });
    let mut rewrite = Rewrite::new(&original, &optimised, isa)
        .map_err(|failure| file.error(failure))?
        .with_staleness_limit(options.staleness_limit);
    rewrite.is_seamless = declarations.linkages.contains(&Linkage::Local)
        || reports.iter().any(|it| !it.inlined.is_empty());

    let mut findings = Vec::new();
    for (entry, function) in file.functions.iter().enumerate() {
        let mut finding = Finding {
            is_local: declarations.linkages[entry] == Linkage::Local,
            remarks: reports[entry].remarks.clone(),
            ..Finding::default()
        };
        // It need only work for the calls that the file makes.
        if finding.is_local {
            findings.push(finding);
            continue;
        }
        let promises = &declarations.promises[entry];
        let image = Image::link(&original, effects, promises);
        let name = &function.func.name;
        let error = |line, message: String| file.error_at(line, format!("{name}: {message}"));

        for case in cases.iter().filter(|case| case.input.entry == entry) {
            let trace = image.run(&case.input, effort.fuel);
            finding.has_endless_run |= trace.ending == Ending::OutOfFuel;
            if let Some(why) = image.undefined_behaviour(&trace, &case.input) {
                finding
                    .unknown
                    .push(error(case.line, format!("no verdict: {why}")));
            } else if let Err(why) = case.accepts(&trace) {
                finding
                    .failures
                    .push(error(case.line, format!("before optimising, {why}")));
            } else {
                match rewrite.judge(
                    effects,
                    promises,
                    std::slice::from_ref(&case.input),
                    effort.fuel,
                ) {
                    Ok(_) if trace.ending == Ending::OutOfFuel && !case.expects_ending() => {
                        let advice = "raise the fuel, or add `; expect: no end`";
                        finding.unknown.push(error(
                            case.line,
                            format!("no end after {} steps; {advice}", effort.fuel),
                        ));
                    }
                    Ok(Evidence { endings, .. }) => finding.agreed += endings.len(),
                    Err(failure) => finding.failures.push(error(case.line, failure.to_string())),
                }
            }
        }

        let inputs = explore::inputs(&image, entry, &function.func.signature, effort.attempts);
        match rewrite.judge(effects, promises, &inputs, explore::FUEL) {
            Ok(Evidence { endings, .. }) => {
                finding.agreed += endings.len();
                finding.has_endless_run |= endings.contains(&Ending::OutOfFuel);
            }
            Err(failure) => {
                let mut message = failure.to_string();
                if let Failure::Miscompile { input, .. } = failure {
                    message += &format!(", on\n{}", script::input_text(&inputs[input]).trim_end());
                }
                finding.failures.push(error(function.line, message));
            }
        }
        findings.push(finding);
    }
    Ok(findings)
}

fn cases(file: &SourceFile) -> Result<Vec<Case>, Error> {
    let mut cases = script::parse(file)?;
    for line in run_lines::parse(file)? {
        let input = Input {
            entry: line.function,
            args: line.call().args,
            ..Input::default()
        };
        cases.push(Case::new(line.line, input));
    }
    Ok(cases)
}
