//! The subtests that need no oracle.

use super::Test;
use crate::Report;
use crate::testing::native::{self, AARCH64, DEFAULT_TIMEOUT};
use crate::testing::target::{TargetChoice, is_host};
use crate::testing::{compile, run_lines};
use crate::text::{Error, SourceFile, SourceFunction, function_text, remark_text};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;
use target_lexicon::Triple;

/// Checks the optimised CLIF, after Cranelift's own passes too with `egraph`, and followed by
/// the remarks with `remarks`.
pub fn optimize(test: &mut Test) -> Result<(), Error> {
    let isa = test.isa()?;
    let (file, reports) = optimized(test, &*isa)?;
    let mut outputs = Vec::new();
    for (index, function) in file.functions.iter().enumerate() {
        let mut context = Context::for_function(function.func.clone());
        if test.has("egraph") {
            let optimized = context.optimize(&*isa, &mut ControlPlane::default());
            optimized.map_err(|error| file.error_at(function.line, error))?;
        }
        let mut output = function_text(&context.func);
        if test.has("remarks") {
            output += &remark_lines(test.file, index, &reports[index]);
        }
        outputs.push(output);
    }
    test.expect(&outputs)
}

/// Checks the remarks alone.
pub fn remarks(test: &mut Test) -> Result<(), Error> {
    let (_, reports) = optimized(test, &*test.isa()?)?;
    let reports = reports.iter().enumerate();
    let outputs = reports.map(|(index, report)| {
        title(&test.file.functions[index]) + &remark_lines(test.file, index, report)
    });
    test.expect(&outputs.collect::<Vec<_>>())
}

/// Checks the MemorySSA of the input.
pub fn memssa(test: &mut Test) -> Result<(), Error> {
    let outputs = test.file.annotate(&*test.isa()?, &test.options)?;
    test.expect(&outputs)
}

/// Checks the disassembly of the optimised code.
pub fn compile(test: &mut Test) -> Result<(), Error> {
    let isa = test.isa()?;
    let (file, _) = optimized(test, &*isa)?;
    let outputs = file.functions.iter().map(|function| {
        let listing = compile::disassemble(&function.func, &*isa);
        Ok(title(function) + &listing.map_err(|e| file.error_at(function.line, e))?)
    });
    let outputs = outputs.collect::<Result<Vec<_>, Error>>()?;
    // Like `clif-util`, accept a file that only shows that its functions compile.
    if test.has_expectations() {
        test.expect(&outputs)?;
    }
    Ok(())
}

/// Executes the `; run:` lines of the optimised code, on the host and on aarch64.
pub fn run(test: &mut Test) -> Result<(), Error> {
    let lines = run_lines::parse(test.file)?;
    if lines.is_empty() {
        return Err(test.file.error_at(test.line.line, "no `; run:` lines"));
    }
    let mut machines = vec![Triple::host()];
    match &test.config.target.triple {
        Some(triple) => machines[0] = triple.clone(),
        None if is_host(&AARCH64) => {}
        None => machines.push(AARCH64),
    }

    let mut reasons = Vec::new();
    for machine in &machines {
        let name = machine.architecture;
        let choice = TargetChoice {
            triple: Some(machine.clone()),
            flags: test.config.target.flags.clone(),
        };
        let target = match choice.for_running(&test.file.header) {
            Ok(target) => target,
            Err(reason) => {
                reasons.push(format!("`test run` on {name}: {reason}"));
                continue;
            }
        };
        if let Err(advice) = native::check_available(machine) {
            test.verdict.skipped.push(advice.to_string());
            continue;
        }
        let (file, _) = optimized(test, &*test.file.isa(&target)?)?;
        for mut failure in run_lines::execute(&file, &lines, &target, DEFAULT_TIMEOUT)?.failures {
            failure.message = format!("on {name}, {}", failure.message);
            test.verdict.failures.push(failure);
        }
    }
    // A file that names its machines has lost nothing if one of them ran.
    if reasons.len() == machines.len() {
        test.verdict.skipped.push(reasons.swap_remove(0));
    }
    Ok(())
}

fn optimized(test: &Test, isa: &dyn TargetIsa) -> Result<(SourceFile, Vec<Report>), Error> {
    let mut file = test.file.clone();
    let reports = file.optimize(isa, &test.options)?;
    Ok((file, reports))
}

fn remark_lines(original: &SourceFile, index: usize, report: &Report) -> String {
    let func = &original.functions[index].func;
    let remarks = report.remarks.iter();
    remarks.map(|r| remark_text(func, r) + "\n").collect()
}

fn title(function: &SourceFunction) -> String {
    format!("function {}:\n", function.func.name)
}
