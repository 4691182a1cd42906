//! `test oracle`.

use super::Test;
use crate::testing::check::{Effort, check};
use crate::text::Error;

const EFFORT: Effort = Effort {
    attempts: 32,
    fuel: 100_000,
};

/// Compares the behaviour of each function before and after optimising. Unlike `clif-opt check`,
/// this demands a verdict on every input that the file gives.
pub fn run(test: &mut Test) -> Result<(), Error> {
    let findings = check(test.file, &*test.isa()?, &test.options, EFFORT)?;
    let is_idle = findings
        .iter()
        .all(|finding| finding.agreed == 0 && finding.failures.is_empty());
    for finding in findings {
        test.verdict
            .failures
            .extend(finding.failures.into_iter().chain(finding.unknown));
    }
    match is_idle {
        true => Err(test
            .file
            .error_at(test.line.line, "no input gives a verdict")),
        false => Ok(()),
    }
}
