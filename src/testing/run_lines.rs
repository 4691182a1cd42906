//! Checks the `; run:` lines of a file by executing them.

use super::native::{Call, Outcome, Program};
use crate::text::{Comment, Error, SourceFile, Target, catch_panic};
use cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_codegen::ir::UserFuncName;
use cranelift_reader::{Comparison, Invocation, RunCommand, parse_run_command};
use std::time::Duration;

/// A `; run` or `; print` line.
#[derive(Debug)]
pub struct RunLine {
    /// Its line in the file.
    pub line: usize,
    /// The position in the file of the function that it calls.
    pub function: usize,
    /// What it passes and expects.
    pub command: RunCommand,
}

/// What came of executing a file's lines.
#[derive(Debug, Default)]
pub struct RunResults {
    /// How many lines went as expected.
    pub passed: usize,
    /// What each of the others did.
    pub failures: Vec<Error>,
    /// The output of the `; print` lines.
    pub printed: Vec<String>,
}

/// The `; run` and `; print` lines of `file`.
///
/// As in `clif-util`, a line calls the function that it follows, whichever it names. Only after
/// the last function does the name count, so that all the lines can be put there.
pub fn parse(file: &SourceFile) -> Result<Vec<RunLine>, Error> {
    let mut lines = Vec::new();
    for (owner, function) in file.functions.iter().enumerate() {
        for comment in function.comments.iter().filter(|c| c.is_run_command()) {
            let line = parse_line(file, owner, comment);
            let invalid = |cause| file.error_at(comment.line, format!("bad run line: {cause}"));
            lines.push(line.map_err(invalid)?);
        }
    }
    Ok(lines)
}

fn parse_line(file: &SourceFile, owner: usize, comment: &Comment) -> Result<RunLine, String> {
    let name = comment.body().split(['%', '(']).nth(1).map(str::trim);
    let is_last = owner + 1 == file.functions.len();
    let named = name.filter(|_| is_last).map(UserFuncName::testcase);
    let named = named.and_then(|name| file.functions.iter().position(|f| f.func.name == name));

    let signature_of = |function: usize| &file.functions[function].func.signature;
    let parse_for = |function| -> Result<_, String> {
        let parsed = catch_panic(|| parse_run_command(comment.body(), signature_of(function)))?;
        Ok((
            function,
            parsed.map_err(|error| error.message)?.ok_or("no command")?,
        ))
    };
    // Cranelift's own tests have lines that name the wrong function.
    let (function, mut command) =
        parse_for(named.unwrap_or(owner)).or_else(|error| parse_for(owner).map_err(|_| error))?;
    if let (None, RunCommand::Run(_, _, zero)) = (name, &mut command) {
        // The reader compares a bare `; run` with an `i8`, which no wider result ever equals.
        let ty = signature_of(function).returns[0].value_type;
        zero[0] = DataValue::from_integer(0, ty).map_err(|error| error.to_string())?;
    }
    Ok(RunLine {
        line: comment.line,
        function,
        command,
    })
}

/// Compiles `file` as it stands, and executes `lines` on `target`.
pub fn execute(
    file: &SourceFile,
    lines: &[RunLine],
    target: &Target,
    timeout: Duration,
) -> Result<RunResults, Error> {
    let calls: Vec<_> = lines.iter().map(RunLine::call).collect();
    let program = Program::new(&file.funcs(), target).map_err(|error| file.error(error))?;
    let outcomes = program.call_all(&calls, timeout);
    let outcomes = outcomes.map_err(|error| file.error(error))?;

    let mut results = RunResults::default();
    for (line, outcome) in lines.iter().zip(outcomes) {
        let name = &file.functions[line.function].func.name;
        let args: Vec<_> = line
            .invocation()
            .args
            .iter()
            .map(|a| a.to_string())
            .collect();
        let mut story = format!("{name}({}) {outcome}", args.join(", "));
        if line.accepts(&outcome) {
            results.passed += 1;
            if let RunCommand::Print(_) = line.command {
                results.printed.push(story);
            }
        } else {
            story.push_str(&line.expectation());
            results.failures.push(file.error_at(line.line, story));
        }
    }
    Ok(results)
}

impl RunLine {
    /// The call that the line makes.
    pub fn call(&self) -> Call {
        Call {
            function: self.function,
            args: self.invocation().args.clone(),
        }
    }

    fn invocation(&self) -> &Invocation {
        let (RunCommand::Print(invocation) | RunCommand::Run(invocation, ..)) = &self.command;
        invocation
    }

    fn accepts(&self, outcome: &Outcome) -> bool {
        match (&self.command, outcome) {
            (RunCommand::Print(_), Outcome::Returned { .. }) => true,
            (command, Outcome::Returned { values, .. }) => {
                command.run(|_, _| Ok(values.clone())).is_ok()
            }
            _ => false,
        }
    }

    fn expectation(&self) -> String {
        match &self.command {
            RunCommand::Run(_, _, values) if values.is_empty() => String::new(),
            RunCommand::Run(_, Comparison::Equals, values) => {
                format!("; expected {}", DisplayDataValues(values))
            }
            RunCommand::Run(_, Comparison::NotEquals, values) => {
                format!("; expected anything but {}", DisplayDataValues(values))
            }
            RunCommand::Print(_) => String::new(),
        }
    }
}
