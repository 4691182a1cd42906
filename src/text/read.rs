//! From bytes to verified functions.

use super::{
    Comment, Error, Header, SourceFile, SourceFunction, catch_panic, names, outdated, screen,
};
use cranelift_codegen::settings::{self, Flags, FlagsOrIsa};
use cranelift_codegen::verifier::{VerifierError, verify_function};
use cranelift_reader::{ParseOptions, ParseResult, TestFile};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

impl SourceFile {
    /// Reads the file at `path`, or standard input if that is `-`.
    ///
    /// The text is UTF-8, or UTF-16 with a byte order mark.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (name, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            let read = io::stdin().read_to_end(&mut bytes);
            ("<stdin>".to_owned(), read.map(|_| bytes))
        } else {
            (path.display().to_string(), fs::read(path))
        };
        let bytes = bytes.map_err(|error| Error::new(&name, None, error))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Self::parse(&name, &text)
    }

    /// Parses and verifies `text`, which errors will call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some((line, message)) = screen::find_fault(&text) {
            return Err(Error::new(name, Some(line), message));
        }
        let (header, code) = Header::parse(name, &text)?;
        let file = Self {
            name: name.to_owned(),
            functions: parse_functions(name, &names::name_symbols(&code))?,
            text: text.into(),
            header,
        };
        file.verify(&Flags::new(settings::builder()))?;
        Ok(file)
    }

    /// Runs Cranelift's verifier. Given an ISA, it also checks the types of addresses.
    pub fn verify<'a>(&self, isa: impl Into<FlagsOrIsa<'a>>) -> Result<(), Error> {
        let isa = isa.into();
        for function in &self.functions {
            let invalid = |line: Option<usize>, cause: &str| {
                let message = format!("{} is not valid CLIF: {cause}", function.func.name);
                self.error_at(line.unwrap_or(function.line), message)
            };
            let verdict = catch_panic(|| verify_function(&function.func, isa));
            let errors = verdict.map_err(|panic| invalid(None, &panic))?.err();
            // Without an ISA the verifier refuses the instructions that it cannot judge.
            let is_real =
                |error: &&VerifierError| isa.isa.is_some() || !error.message.contains("an ISA");
            if let Some(first) = errors.unwrap_or_default().0.iter().find(is_real) {
                return Err(invalid(function.line_of(first.location), &first.message));
            }
        }
        Ok(())
    }
}

fn parse_functions(name: &str, code: &str) -> Result<Vec<SourceFunction>, Error> {
    let line_ends: Vec<_> = code.match_indices('\n').map(|(at, _)| at).collect();
    let fail = |line: usize, message| {
        // The reader may stop only at the first token after the one that it does not know.
        let lines: Vec<_> = code.lines().take(line).collect();
        let has_code = |text: &str| !text.trim_start().starts_with(';') && !text.trim().is_empty();
        let suspects = lines.iter().enumerate().rev().filter(|it| has_code(it.1));
        let found = suspects
            .take(2)
            .filter_map(|(at, it)| Some((at + 1, outdated::diagnose(it)?)));
        let (line, message) = found.last().unwrap_or((line, message));
        Error::new(name, Some(line), message)
    };
    let parsed = run_reader(code).map_err(|panic| {
        // A panic has no location, but the reader gets there only if it is given that line.
        let sound_lines = line_ends.partition_point(|&end| run_reader(&code[..end]).is_ok());
        fail(sound_lines + 1, format!("cannot parse this line: {panic}"))
    })?;
    let parsed = parsed.map_err(|error| fail(error.location.line_number.max(1), error.message))?;

    let locate = |comment: &cranelift_reader::Comment| {
        let offset = comment.text.as_ptr().addr() - code.as_ptr().addr();
        Comment {
            entity: comment.entity,
            line: 1 + line_ends.partition_point(|&end| end < offset),
            text: comment.text.trim_end().to_owned(),
        }
    };
    let functions = parsed.functions.into_iter();
    let functions = functions.map(|(func, details)| SourceFunction {
        func,
        line: details.location.line_number,
        comments: details.comments.iter().map(locate).collect(),
        linkage: Default::default(),
        is_unused: false,
        map: Arc::new(details.map),
    });
    Ok(functions.collect())
}

fn run_reader(code: &str) -> Result<ParseResult<TestFile<'_>>, String> {
    catch_panic(|| cranelift_reader::parse_test(code, ParseOptions::default()))
}
