//! Runs the `test` lines of `.clif` files, in the style of `clif-util test`.
//!
//! Each kind of test is a function in the table of subtests. `docs/filetests.md` describes them.

mod expect;
mod oracle;
mod subtests;

use super::files::write_whole;
use super::target::TargetChoice;
use crate::text::{Error, SourceFile, TestLine};
use crate::{Options, Pipeline};
use cranelift_codegen::isa::OwnedTargetIsa;
use std::path::Path;

/// One kind of `test` line.
struct Subtest {
    name: &'static str,
    /// The words that may follow the name, besides the common ones that [`Test::new`] knows.
    flags: &'static [&'static str],
    run: fn(&mut Test) -> Result<(), Error>,
}

#[rustfmt::skip]
const SUBTESTS: &[Subtest] = &[
    Subtest { name: "optimize", flags: &[PRECISE, "remarks", "egraph"], run: subtests::optimize },
    Subtest { name: "remarks", flags: &[PRECISE], run: subtests::remarks },
    Subtest { name: "memssa", flags: &[PRECISE], run: subtests::memssa },
    Subtest { name: "compile", flags: &[PRECISE], run: subtests::compile },
    Subtest { name: "run", flags: &[], run: subtests::run },
    Subtest { name: "oracle", flags: &[], run: oracle::run },
];

const PRECISE: &str = "precise-output";

/// How to run filetests.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The options of a test line that sets none. Verification is on regardless.
    pub options: Options,
    /// Overrides the files' targets and flags.
    pub target: TargetChoice,
    /// Rewrite `precise-output` expectations instead of comparing with them.
    pub bless: bool,
}

impl Config {
    /// The defaults, blessing if `CRANELIFT_TEST_BLESS` is `1`.
    pub fn from_env() -> Self {
        Self {
            bless: std::env::var_os("CRANELIFT_TEST_BLESS").is_some_and(|value| value == "1"),
            ..Self::default()
        }
    }
}

/// What came of one file.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Everything that went wrong. The file passed if this is empty.
    pub failures: Vec<Error>,
    /// What could not be run here, and why.
    pub skipped: Vec<String>,
}

/// Runs every `test` line of the file at `path`.
pub fn run_file(path: &Path, config: &Config) -> Verdict {
    let mut verdict = Verdict::default();
    if let Err(error) = run_lines(path, config, &mut verdict) {
        verdict.failures.push(error);
    }
    verdict
}

fn run_lines(path: &Path, config: &Config, verdict: &mut Verdict) -> Result<(), Error> {
    let file = SourceFile::read(path)?;
    if file.header.tests.is_empty() || file.functions.is_empty() {
        return Err(file.error("a filetest needs a `test` line and a function"));
    }
    let mut blessed = None;
    for line in &file.header.tests {
        // Files shared with `clif-util` often have this beside `test run`.
        if line.command == "interpret" {
            let note = "`test interpret` does not involve the optimiser";
            verdict.skipped.push(note.to_owned());
            continue;
        }
        let invalid = |message| file.error_at(line.line, message);
        let subtest = find_subtest(&line.command).map_err(invalid)?;
        let mut test = Test::new(&file, line, subtest, config, verdict).map_err(invalid)?;
        if let Err(error) = (subtest.run)(&mut test) {
            test.verdict.failures.push(error);
        }
        blessed = test.blessed.or(blessed);
    }
    match blessed {
        Some(_) if path == Path::new("-") => Err(file.error("cannot bless standard input")),
        Some(text) => write_whole(path, text.as_bytes()).map_err(|e| file.error(format!("{e:#}"))),
        None => Ok(()),
    }
}

fn find_subtest(name: &str) -> Result<&'static Subtest, String> {
    let found = SUBTESTS.iter().find(|subtest| subtest.name == name);
    found.ok_or_else(|| {
        let names: Vec<_> = SUBTESTS.iter().map(|subtest| subtest.name).collect();
        format!("unknown test `{name}`; the tests are {}", names.join(", "))
    })
}

/// One `test` line of one file, as its subtest sees it.
pub(crate) struct Test<'a> {
    /// The file, unoptimised.
    pub file: &'a SourceFile,
    /// The options to optimise it with.
    pub options: Options,
    /// Where to record failures that need not end the subtest, and skips.
    pub verdict: &'a mut Verdict,
    line: &'a TestLine,
    config: &'a Config,
    /// The text that should replace the file's.
    blessed: Option<String>,
}

impl<'a> Test<'a> {
    fn new(
        file: &'a SourceFile,
        line: &'a TestLine,
        subtest: &Subtest,
        config: &'a Config,
        verdict: &'a mut Verdict,
    ) -> Result<Self, String> {
        let mut options = config.options.clone();
        options.verify = true;
        options.remarks = true;
        for word in &line.options {
            let pipeline = &mut options.pipeline;
            match word.split_once('=') {
                Some(("passes", list)) => *pipeline = list.parse().map_err(|e| format!("{e}"))?,
                Some(("skip", list)) => {
                    let rest = list
                        .split(',')
                        .try_fold(pipeline.clone(), Pipeline::without);
                    *pipeline = rest.map_err(|error| error.to_string())?;
                }
                Some(("staleness-limit", limit)) => {
                    let limit = limit.parse().ok().filter(|&limit| limit >= 4);
                    options.staleness_limit = Some(limit.ok_or("the limit must be 4 or more")?);
                }
                None if word == "traps-are-fatal" => options.promises.traps_are_fatal = true,
                None if subtest.flags.contains(&word.as_str()) => {}
                _ => {
                    let known = [
                        &["passes=", "skip=", "staleness-limit=", "traps-are-fatal"],
                        subtest.flags,
                    ]
                    .concat();
                    let known = known.join(", ");
                    return Err(format!("unknown option `{word}`; this test takes {known}"));
                }
            }
        }
        Ok(Self {
            file,
            options,
            verdict,
            line,
            config,
            blessed: None,
        })
    }

    /// Whether the test line has the word `flag`.
    pub fn has(&self, flag: &str) -> bool {
        self.line.options.iter().any(|word| word == flag)
    }

    /// The back end for tests that compare text. So that one expectation holds on every host,
    /// it is the file's first target, or x86_64.
    pub fn isa(&self) -> Result<OwnedTargetIsa, Error> {
        let mut choice = self.config.target.clone();
        let mut header = self.file.header.clone();
        if header.targets.is_empty() {
            let x86_64 = "x86_64".parse().expect("a valid triple");
            header.targets.push(header.target_for(x86_64));
        }
        let first = header.targets.iter().find(|target| target.is_supported());
        choice.triple = choice.triple.or(first.map(|target| target.triple.clone()));
        self.file.isa(&choice.for_compiling(&header))
    }
}
