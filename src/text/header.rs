//! The `test`, `set` and `target` lines ahead of the first function.
//!
//! cranelift-reader forgets the targets that are not compiled in, and cannot tell a flag that was
//! set from its default, so these lines are read here.

use super::{Error, outdated};
use cranelift_codegen::isa::{self, LookupError, OwnedTargetIsa};
use cranelift_codegen::settings;
use cranelift_reader::{Location, OwnedFlagsOrIsa, ParseError};
use target_lexicon::{Aarch64Architecture, Architecture, Triple};

/// The flags that hold unless a file or its user says otherwise.
const DEFAULT_FLAGS: [&str; 2] = ["opt_level=speed", "unwind_info=false"];

/// What precedes the first function of a file.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The text, comments included.
    pub text: String,
    /// The `test` lines.
    pub tests: Vec<TestLine>,
    /// The `target` lines, whether or not this build has their back ends.
    pub targets: Vec<Target>,
    /// The words of all `set` lines.
    pub flags: Vec<String>,
}

/// A line such as `test optimize precise-output`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestLine {
    /// Its line, counted from 1.
    pub line: usize,
    /// The word after `test`.
    pub command: String,
    /// The remaining words.
    pub options: Vec<String>,
}

/// A machine to compile for, and the flags to do it with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The machine.
    pub triple: Triple,
    /// Shared and ISA-specific settings, as `name` or `name=value`. Later ones win.
    pub flags: Vec<String>,
}

impl Target {
    /// Whether this build of Cranelift has a back end for it.
    pub fn is_supported(&self) -> bool {
        self.lookup().is_ok()
    }

    fn lookup(&self) -> Result<isa::Builder, LookupError> {
        match self.triple.architecture {
            // Cranelift takes these for the plain one, and then panics.
            Architecture::Aarch64(variant) if variant != Aarch64Architecture::Aarch64 => {
                Err(LookupError::Unsupported)
            }
            _ => isa::lookup(self.triple.clone()),
        }
    }

    /// Builds the back end, at `opt_level=speed` unless the flags name another level.
    pub fn isa(&self) -> Result<OwnedTargetIsa, String> {
        let name = self.triple.architecture;
        self.lookup().map_err(|error| match error {
            LookupError::Unsupported => format!("Cranelift has no {name} back end"),
            LookupError::SupportDisabled => {
                format!("this build has no {name} back end (see the `all-arch` feature)")
            }
        })?;
        let mut flags = DEFAULT_FLAGS.map(String::from).to_vec();
        flags.extend_from_slice(&self.flags);
        match cranelift_reader::parse_sets_and_triple(&flags, &self.triple.to_string()) {
            Ok(OwnedFlagsOrIsa::Isa(isa)) => Ok(isa),
            Ok(OwnedFlagsOrIsa::Flags(_)) => unreachable!("a triple was given"),
            Err(error) => Err(match error.downcast::<ParseError>() {
                Ok(error) => error.message,
                Err(error) => error.to_string(),
            }),
        }
    }
}

impl Header {
    /// Reads the header of `text`. Also returns `text` with its `set` and `target` lines emptied.
    pub(super) fn parse(name: &str, text: &str) -> Result<(Self, String), Error> {
        let mut header = Self::default();
        let mut remainder = String::with_capacity(text.len());
        let (mut dangling_set, mut first_target) = (None, None);
        for (whole, line) in text.split_inclusive('\n').zip(1..) {
            let code = whole.split(';').next().unwrap_or_default();
            let words: Vec<_> = code.split_whitespace().collect();
            let fail = |message| {
                Error::new(
                    name,
                    Some(line),
                    outdated::diagnose(code).unwrap_or(message),
                )
            };
            match words[..] {
                [] | ["feature", ..] => remainder.push_str(whole),
                ["test", command, ref options @ ..] => {
                    header.tests.push(TestLine {
                        line,
                        command: command.to_owned(),
                        options: owned(options).collect(),
                    });
                    remainder.push_str(whole);
                }
                ["set", ref flags @ ..] => {
                    header.add_flags(flags).map_err(fail)?;
                    dangling_set = header.targets.last().and(Some(line));
                    remainder.push('\n');
                }
                ["target", triple, ref flags @ ..] => {
                    header.add_target(triple, flags).map_err(fail)?;
                    (dangling_set, first_target) = (None, first_target.or(Some(line)));
                    remainder.push('\n');
                }
                _ => break,
            }
            header.text.push_str(whole);
        }
        if let Some(Target { triple, .. }) = header.targets.first()
            && (header.targets.iter())
                .all(|it| matches!(it.lookup(), Err(LookupError::Unsupported)))
        {
            let message = format!("Cranelift has no {} back end", triple.architecture);
            return Err(Error::new(name, first_target, message));
        }
        if dangling_set.is_some() {
            let message = "`set` has no effect after the last `target`; move it up";
            return Err(Error::new(name, dangling_set, message));
        }
        remainder.push_str(&text[header.text.len()..]);
        Ok((header, remainder))
    }

    fn add_flags(&mut self, flags: &[&str]) -> Result<(), String> {
        let words = flags.iter().copied();
        cranelift_reader::parse_options(words, &mut settings::builder(), Location::default())
            .map_err(|error| ParseError::from(error).message)?;
        self.flags.extend(owned(flags));
        Ok(())
    }

    fn add_target(&mut self, triple: &str, flags: &[&str]) -> Result<(), String> {
        let unknown = |_| format!("unknown target `{triple}`");
        let mut target = self.target_for(triple.parse().map_err(unknown)?);
        target.flags.extend(owned(flags));
        if target.is_supported() {
            target.isa()?;
        }
        self.targets.push(target);
        Ok(())
    }

    /// The machine `triple` with the flags of the `set` lines.
    pub fn target_for(&self, triple: Triple) -> Target {
        let flags = self.flags.clone();
        Target { triple, flags }
    }
}

fn owned<'a>(words: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    words.iter().map(|&word| word.to_owned())
}
