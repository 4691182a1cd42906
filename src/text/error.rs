//! Errors that name a file and a line.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

/// What is wrong with a file. It displays as `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The name of the file.
    pub file: String,
    /// The line at fault, counted from 1, if one is.
    pub line: Option<usize>,
    /// The cause.
    pub message: String,
}

impl Error {
    /// An error in the file called `file`.
    pub fn new(file: &str, line: Option<usize>, message: impl ToString) -> Self {
        Self {
            file: file.to_owned(),
            line,
            message: message.to_string(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Error {}

/// Runs `job`, and returns the message if it panics. What it was changing must not be used then.
///
/// Cranelift's reader, verifier and back ends answer some inputs with a panic instead of an error.
pub fn catch_panic<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(job)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let literal = payload.downcast_ref::<&str>().copied();
        formatted.or(literal).unwrap_or("no message").to_owned()
    })
}
