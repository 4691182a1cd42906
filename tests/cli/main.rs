//! The command line, end to end.

#![cfg(feature = "cli")]

mod advice;
mod bench;
mod explain;
mod filetests;
mod input;
mod output;
mod run;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const DOUBLE: &str = "\
function %double(i32) -> i32 {
block0(v0: i32):
    v1 = iadd v0, v0
    return v1
}
; run: %double(21) == 42
";

/// A scratch folder in which to run `clif-opt`.
struct Folder(TempDir);

struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    /// A folder whose `a.clif` holds `contents`.
    fn with(contents: impl AsRef<[u8]>) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("a.clif", contents);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_clif-opt"));
        command.args(args.split(' ')).current_dir(&self.0);
        command
            .env_remove("CRANELIFT_TEST_BLESS")
            .env_remove("RUST_BACKTRACE");
        command.stdin(Stdio::null());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn succeeds(&self, args: &str) -> String {
        let finished = finish(&mut self.command(args));
        assert_eq!(
            finished.code,
            Some(0),
            "{}{}",
            finished.stdout,
            finished.stderr
        );
        finished.stdout
    }

    /// All the output of a command that must fail without a panic.
    #[track_caller]
    fn fails(&self, args: &str) -> String {
        let finished = finish(&mut self.command(args));
        let output = finished.stdout + &finished.stderr;
        assert!(matches!(finished.code, Some(1 | 2)), "{output}");
        assert!(!output.contains("panicked"), "{output}");
        output
    }
}

fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}
