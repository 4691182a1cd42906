//! How `run` reports calls that do not go as expected.

use crate::{DOUBLE, Folder, assert_has, finish};
use clif_opt::testing::native::{AARCH64, check_available};
use std::io::{self, Write};

/// The options for each machine that can be executed here.
fn machines() -> Vec<&'static str> {
    match check_available(&AARCH64) {
        Ok(()) => vec!["", " --target aarch64"],
        Err(advice) => {
            // Unlike `eprintln!`, this is shown when the test passes.
            let _ = writeln!(io::stderr(), "skipped aarch64: {advice}");
            vec![""]
        }
    }
}

#[test]
fn each_way_to_fail_is_reported_and_the_run_goes_on() {
    let folder = Folder::with(
        "set preserve_frame_pointers
        function %f(i32) -> i32 {
            fn0 = %f(i32) -> i32
            fn1 = %exit(i32)
            fn2 = %__cranelift_throw(i64, i64, i64, i32, i64, i64)
        block0(v0: i32):
            v1 = iconst.i64 0
            br_table v0, block7, [block1, block2, block3, block4, block5, block6]
        block1:
            v2 = udiv v0, v0
            return v2
        block2:
            v3 = load.i32 v1
            return v3
        block3:
            trap user7
        block4:
            v4 = call fn0(v0)
            return v4
        block5:
            call fn1(v0)
            return v0
        block6:
            call fn2(v1, v1, v1, v0, v1, v1)
            return v0
        block7:
            return v0
        }
        ; run: %f(0) == 0
        ; run: %f(1) == 0
        ; run: %f(2) == 0
        ; run: %f(3) == 0
        ; run: %f(4) == 0
        ; run: %f(5) == 0
        ; run: %f(6) == 0
        ; run: %f(7) != 7
        ; run: %f(8) == 8
        ; print: %f(9)",
    );
    for machine in machines() {
        let output = folder.fails(&format!("run a.clif{machine}"));
        for line in [
            "a.clif:29: %f(0) trapped with int_divz in %f",
            "a.clif:30: %f(1) trapped with heap_oob in %f",
            "a.clif:31: %f(2) trapped with user7 in %f",
            "a.clif:32: %f(3) overflowed the stack",
            "a.clif:33: %f(4) ended the process",
            "a.clif:34: %f(5) threw an exception that nothing caught",
            "a.clif:35: %f(6) returned 6; expected 0",
            "a.clif:36: %f(7) returned 7; expected anything but 7",
            "%f(9) returned 9\n",
            "2 run lines passed in 1 file, 8 failed",
        ] {
            assert_has(&output, line);
        }
    }
}

#[test]
fn a_hang_is_cut_off() {
    let spin = "function %spin() {\nblock0:\njump block1\nblock1:\njump block1\n}\n; print";
    for machine in machines() {
        let output = Folder::with(spin).fails(&format!("run a.clif --timeout 0.05{machine}"));
        assert_has(&output, "a.clif:7: %spin() did not return within 50ms");
    }
}

#[test]
fn an_undefined_callee_is_named() {
    let text = DOUBLE.replace("{\n", "{\nfn0 = %nowhere(i32, i32) -> i32\n");
    let folder = Folder::with(text.replace("iadd v0, v0", "call fn0(v0, v0)"));
    for machine in machines() {
        let output = folder.fails(&format!("run a.clif{machine}"));
        assert_has(&output, "a.clif: cannot link");
        assert_has(&output, "nowhere");
    }
}

#[test]
fn lines_at_the_end_may_name_any_function() {
    let square = DOUBLE.replace("double", "square").replace("iadd", "imul");
    let text = format!(
        "{DOUBLE}{}; run: %double(4) == 8",
        square.replace("42", "441")
    );
    assert_has(
        &Folder::with(text).succeeds("run a.clif"),
        "3 run lines passed",
    );
}

#[test]
fn a_malformed_line_is_an_error_but_prose_is_not() {
    let folder = Folder::with(format!("{DOUBLE}; run it twice\n; run: %double(1, 2) == 2"));
    assert_has(&folder.fails("run a.clif"), "a.clif:8: bad run line");
}

#[test]
fn skipped_files_are_listed_with_reasons() {
    let folder = Folder::with(DOUBLE);
    folder.write("b.clif", format!("target pulley32\n{DOUBLE}"));
    folder.write("c.clif", DOUBLE.replace("; run", ";"));
    let output = folder.succeeds("run .");
    assert_has(&output, "b.clif: it is only for pulley32");
    assert_has(&output, "c.clif: it has no `; run:` lines");
    assert_has(&folder.fails("run b.clif"), "nothing was run");
}

#[test]
#[cfg(not(target_arch = "aarch64"))]
fn missing_tools_are_named() {
    let folder = Folder::with(format!("test run\n{DOUBLE}"));
    let without_tools = |args| finish(folder.command(args).env("PATH", folder.path("")));
    let run = without_tools("run a.clif --target aarch64");
    assert_eq!(run.code, Some(1));
    assert_has(&run.stderr, "apt-get install qemu-user");
    let test = without_tools("test a.clif");
    assert_eq!(test.code, Some(0));
    assert_has(
        &test.stdout,
        "skip in a.clif: running aarch64 code here needs",
    );
}
