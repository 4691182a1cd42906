//! Reading, optimising and writing `.clif` files.
//!
//! ```
//! use clif_opt::text::SourceFile;
//!
//! let text = "function %one() -> i8 {\nblock0:\n    v0 = iconst.i8 1\n    return v0\n}\n; run\n";
//! let file = SourceFile::parse("one.clif", text)?;
//! assert!(file.to_string().ends_with("}\n; run\n"));
//! # Ok::<(), clif_opt::text::Error>(())
//! ```

mod declarations;
mod error;
mod header;
mod names;
mod optimize;
mod outdated;
mod read;
mod screen;
mod write;

pub use declarations::{Declarations, Linkage};
pub use error::{Error, catch_panic};
pub use header::{Header, Target, TestLine};
pub use write::{function_text, inst_text, remark_text};

use cranelift_codegen::ir::Function;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_reader::SourceMap;
use std::sync::Arc;

/// A `.clif` file whose functions have passed Cranelift's verifier.
///
/// It displays as CLIF: the header, then each function with its comments. Comments on blocks and
/// instructions are left out, since the code that they describe may have moved, unless they are
/// `; run` or `; print` lines.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// What messages call the file.
    pub name: String,
    /// The text as it was read, with `\n` ending each line.
    pub text: Arc<str>,
    /// What precedes the first function.
    pub header: Header,
    /// The functions, in order.
    pub functions: Vec<SourceFunction>,
}

/// A function and its place in a [`SourceFile`].
#[derive(Clone, Debug)]
pub struct SourceFunction {
    /// The function itself.
    pub func: Function,
    /// The line of the `function` keyword, counted from 1.
    pub line: usize,
    /// The comments in and after the function.
    pub comments: Vec<Comment>,
    /// Who may refer to it, once [`SourceFile::optimize`] has read that.
    pub linkage: Linkage,
    /// Whether it is local and has lost its last caller, so that it is neither printed nor compiled.
    pub is_unused: bool,
    map: Arc<SourceMap>,
}

/// A comment, which belongs to whatever it follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    /// The entity that it follows, or [`AnyEntity::Function`] after either brace of a function.
    pub entity: AnyEntity,
    /// Its line, counted from 1.
    pub line: usize,
    /// Its text, starting with the `;`.
    pub text: String,
}

impl Comment {
    /// The text without the semicolons and the surrounding space.
    pub fn body(&self) -> &str {
        self.text.trim_start_matches(';').trim()
    }

    /// Whether this is a `; run` or `; print` line, as opposed to prose starting with that word.
    pub fn is_run_command(&self) -> bool {
        let keyword = self.body().split(':').next().unwrap_or_default();
        matches!(keyword.trim_end(), "run" | "print")
    }
}

impl SourceFunction {
    /// The line that defines `entity`, unless the optimiser made it.
    pub fn line_of(&self, entity: impl Into<AnyEntity>) -> Option<usize> {
        let location = self.map.location(entity.into())?;
        Some(location.line_number)
    }

    /// Adds a paragraph of comments after the others.
    pub fn append_comments(&mut self, lines: impl IntoIterator<Item = String>) {
        let lines = lines.into_iter().zip(usize::MAX / 2..);
        self.comments.extend(lines.map(|(text, line)| Comment {
            entity: AnyEntity::Function,
            line,
            text: format!("; {text}"),
        }));
    }

    /// The comments after the closing brace.
    pub fn trailing_comments(&self) -> &[Comment] {
        let entry = self.func.layout.entry_block();
        let body = entry.and_then(|block| self.line_of(block));
        let is_inside = |comment: &Comment| {
            comment.entity != AnyEntity::Function || body.is_some_and(|line| comment.line < line)
        };
        &self.comments[self.comments.partition_point(is_inside)..]
    }
}

impl SourceFile {
    /// The functions alone.
    pub fn funcs(&self) -> Vec<&Function> {
        self.functions.iter().map(|f| &f.func).collect()
    }

    /// The back end for `target`, or an error about this file.
    pub fn isa(&self, target: &Target) -> Result<OwnedTargetIsa, Error> {
        target.isa().map_err(|message| self.error(message))
    }

    /// An error about one line of this file.
    pub fn error_at(&self, line: usize, message: impl ToString) -> Error {
        Error::new(&self.name, Some(line), message)
    }

    /// An error about this file as a whole.
    pub fn error(&self, message: impl ToString) -> Error {
        Error::new(&self.name, None, message)
    }
}
