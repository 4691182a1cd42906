//! Writing results, and showing progress.

use anyhow::{Context, Result};
use clif_opt::testing::files::write_whole;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Writes to the file at `path`, or to standard output if there is none or it is `-`.
pub fn write(path: Option<&Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    match path.filter(|&path| path != Path::new("-")) {
        Some(path) => write_whole(path, contents.as_ref()),
        None => print(contents),
    }
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(contents: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(contents.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes to standard error, if it can.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A bar over `count` files. It is drawn only if standard error is a terminal.
pub fn progress(count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}");
    let bar = ProgressBar::new(count as u64).with_style(style.expect("a valid template"));
    bar.with_finish(ProgressFinish::AndClear)
}

/// Applies `job` to all of `paths` in parallel, showing progress. The results are in order.
pub fn for_each_file<T: Send>(paths: &[PathBuf], job: impl Fn(&Path) -> T + Sync) -> Vec<T> {
    let bar = progress(paths.len());
    let step = |path: &PathBuf| {
        bar.set_message(path.display().to_string());
        let result = job(path);
        bar.inc(1);
        result
    };
    paths.par_iter().with_max_len(1).map(step).collect()
}

/// `count` with `noun`, which is made plural if need be.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
