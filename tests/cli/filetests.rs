//! The filetest runner can fail, and says why.

use crate::{DOUBLE, Folder, assert_has, finish};

fn bless(folder: &Folder) {
    let finished = finish(
        folder
            .command("test a.clif")
            .env("CRANELIFT_TEST_BLESS", "1"),
    );
    assert_eq!(finished.code, Some(0), "{}", finished.stdout);
}

#[test]
fn blessing_writes_and_updates_only_the_expectation() {
    let second = DOUBLE.replace("double", "twice");
    let text = format!("test optimize precise-output\ntest run\n{DOUBLE}\n; Prose.\n{second}");
    let folder = Folder::with(&text);
    assert_has(&folder.fails("test a.clif"), "+;     v1 = iadd v0, v0");
    bless(&folder);
    folder.succeeds("test a.clif");
    let blessed = folder.read("a.clif");
    let mut kept = blessed.lines();
    assert!(text.lines().all(|line| kept.any(|other| other == line)));

    folder.write(
        "a.clif",
        blessed.replacen(";     v1 = iadd", ";     v1 = imul", 1),
    );
    let diff = "-;     v1 = imul v0, v0\n+;     v1 = iadd v0, v0";
    assert_has(&folder.fails("test a.clif"), diff);
    bless(&folder);
    assert_eq!(folder.read("a.clif"), blessed);
}

#[test]
fn directives_are_checked_and_prose_is_not() {
    let with = |comment| Folder::with(format!("test optimize\n{DOUBLE}{comment}"));
    with("; check: iadd\n; It does not: return").succeeds("test a.clif");
    let output = with("; check: imul").fails("test a.clif");
    assert_has(
        &output,
        "a.clif:2: `test optimize` of %double: filecheck failed",
    );
    assert_has(&output, "imul");
}

#[test]
fn a_wrong_result_fails() {
    let folder = Folder::with(format!("test run\n{}", DOUBLE.replace("42", "43")));
    assert_has(&folder.fails("test a.clif"), "returned 42; expected 43");
}

#[test]
fn a_test_that_cannot_mean_anything_fails() {
    let function = DOUBLE.replace("; run", ";");
    for (header, message) in [
        ("", "needs a `test` line"),
        ("test optimise", "a.clif:1: unknown test `optimise`"),
        ("test optimize", "a.clif:1: nothing is checked"),
        (
            "test optimize precise",
            "a.clif:1: unknown option `precise`",
        ),
        ("test optimize passes=warp", "a.clif:1: unknown pass `warp`"),
        ("test run", "a.clif:1: no `; run:` lines"),
    ] {
        let folder = Folder::with(format!("{header}\n{function}"));
        assert_has(&folder.fails("test a.clif"), message);
    }
}
