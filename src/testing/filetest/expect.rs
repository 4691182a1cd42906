//! Compares a subtest's output with the comments of each function.

use super::{PRECISE, Test};
use crate::text::{Comment, Error, SourceFunction};
use filecheck::{Checker, CheckerBuilder, NO_VARIABLES};
use similar::TextDiff;

impl Test<'_> {
    /// Checks the output for each function, exactly with `precise-output`, or else by filecheck.
    /// Each output must start with `function` and the function's name.
    pub fn expect(&mut self, outputs: &[String]) -> Result<(), Error> {
        if !self.has_expectations() {
            let message = "nothing is checked: add `; check:` lines or `precise-output`";
            return Err(self.file.error_at(self.line.line, message));
        }
        if self.has(PRECISE) && self.config.bless {
            self.blessed = Some(self.bless(outputs)).filter(|text| *text != *self.file.text);
            return Ok(());
        }
        for (function, output) in self.file.functions.iter().zip(outputs) {
            let mismatch = if self.has(PRECISE) {
                diff(function, output)
            } else {
                self.filecheck(function, output)?
            };
            if let Some(mismatch) = mismatch {
                let (test, name) = (&self.line.command, &function.func.name);
                let message = format!("`test {test}` of {name}: {}", mismatch.trim_end());
                let failure = self.file.error_at(function.line, message);
                self.verdict.failures.push(failure);
            }
        }
        Ok(())
    }

    /// Whether the file says anything about the output.
    pub fn has_expectations(&self) -> bool {
        let functions = self.file.functions.iter();
        let mut comments = functions.flat_map(|function| &function.comments);
        self.has(PRECISE) || comments.any(is_directive)
    }

    fn filecheck(&self, function: &SourceFunction, output: &str) -> Result<Option<String>, Error> {
        let explained = self.checker(function)?.explain(output, NO_VARIABLES);
        let (passed, story) = explained.map_err(|e| self.file.error_at(function.line, e))?;
        Ok((!passed).then(|| format!("filecheck failed\n{story}")))
    }

    /// The directives of the header, which usually define regexes, then those of `function`.
    fn checker(&self, function: &SourceFunction) -> Result<Checker, Error> {
        let header = self.file.header.text.lines().zip(1..);
        let own = function.comments.iter().map(|c| (c.text.as_str(), c.line));
        let mut builder = CheckerBuilder::new();
        for (text, line) in header.chain(own) {
            if starts_with_directive(text) {
                let added = builder.directive(text);
                added.map_err(|error| self.file.error_at(line, error))?;
            }
        }
        Ok(builder.finish())
    }

    /// The text of the file, with `outputs` as its expectations.
    fn bless(&self, outputs: &[String]) -> String {
        let mut lines: Vec<_> = self.file.text.lines().map(String::from).collect();
        let mut end = lines.len();
        for (function, output) in self.file.functions.iter().zip(outputs).rev() {
            let mut new: Vec<_> = as_comments(output).collect();
            let place = match expectation(function) {
                [] => {
                    let has_brace = |line: &String| {
                        line.split(';')
                            .next()
                            .is_some_and(|code| code.contains('}'))
                    };
                    let after = lines[..end]
                        .iter()
                        .rposition(has_brace)
                        .map_or(end, |at| at + 1);
                    new.insert(0, String::new());
                    if lines.get(after).is_some_and(|next| !next.trim().is_empty()) {
                        new.push(String::new());
                    }
                    after..after
                }
                old => old[0].line - 1..old[old.len() - 1].line,
            };
            lines.splice(place, new);
            end = function.line - 1;
        }
        lines.join("\n") + "\n"
    }
}

/// Unlike filecheck itself, this takes no prose such as "it does not: ..." for a directive.
fn starts_with_directive(comment: &str) -> bool {
    let keyword = comment.trim_start_matches([';', ' ', '\t']).split_once(':');
    let directives = ["check", "sameln", "nextln", "unordered", "not", "regex"];
    keyword.is_some_and(|(keyword, _)| directives.contains(&keyword))
}

fn is_directive(comment: &Comment) -> bool {
    starts_with_directive(&comment.text)
}

/// The expected output: the unbroken comments after the function, from the one that reads
/// `; function` and its name. Prose and run lines may come before it, or after an empty line.
fn expectation(function: &SourceFunction) -> &[Comment] {
    let comments = function.trailing_comments();
    let opening = format!("function {}", function.func.name);
    let start = comments.iter().position(|c| c.body().starts_with(&opening));
    let rest = &comments[start.unwrap_or(comments.len())..];
    let continues = |a: &Comment, b: &Comment| a.line + 1 == b.line && !b.is_run_command();
    rest.chunk_by(continues).next().unwrap_or_default()
}

fn as_comments(output: &str) -> impl Iterator<Item = String> {
    output
        .lines()
        .map(|line| format!("; {line}").trim_end().to_owned())
}

fn diff(function: &SourceFunction, output: &str) -> Option<String> {
    let expected = expectation(function).iter().map(|c| c.text.clone() + "\n");
    let expected: String = expected.collect();
    let actual: String = as_comments(output).map(|line| line + "\n").collect();
    (expected != actual).then(|| {
        let diff = TextDiff::from_lines(&expected, &actual);
        let diff = diff.unified_diff().header("expected", "actual").to_string();
        format!("the output differs\n{diff}To accept it, run again with CRANELIFT_TEST_BLESS=1.")
    })
}
