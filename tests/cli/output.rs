//! What `opt` and `compile` write.

use crate::{DOUBLE, Folder, assert_has, finish};
use std::{fs, io};

const DECORATED: &str = "\
; A header.
test run
set opt_level=none
target s390x
target x86_64

function %b(i64, i32) -> i32 system_v {
    ; About the function.
    ss0 = explicit_slot 8 ; About the slot.
    gv0 = dyn_scale_target_const.i32x4
    dt0 = i32x4*gv0

block0(v0: i64, v1: i32):
    v2 = atomic_rmw.i32 big add v0, v1
    v3 = atomic_cas notrap big v0, v1, v2
    v4 = splat.dt0 v3
    return v3
}
; print: %b(0, 1)

; About the next function.

function u0:1() system_v {
block0:
    return
}
";

#[test]
fn nothing_is_lost_on_the_way_through() {
    let output = Folder::with(DECORATED).succeeds("opt --passes none a.clif");
    assert_eq!(output, DECORATED);
    assert_eq!(cranelift_reader::parse_functions(&output).unwrap().len(), 2);
}

#[test]
fn a_run_line_inside_a_function_is_kept() {
    let text = DOUBLE.replace("    return", "    ; run: %double(1) == 2\n    return");
    let output = Folder::with(text).succeeds("opt a.clif");
    assert_has(&output, "}\n; run: %double(1) == 2\n");
}

#[test]
fn an_error_leaves_the_output_file_alone() {
    let folder = Folder::with(DOUBLE.repeat(2));
    folder.write("out", "precious");
    assert_has(
        &folder.fails("compile a.clif -o out"),
        "a.clif:7: %double is defined twice",
    );
    folder.fails("opt a.clif --set warp -o out");
    assert_eq!(folder.read("out"), "precious");
    assert_has(&folder.fails("opt a.clif -o no/out"), "cannot write no/out");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn a_file_can_be_optimised_in_place() {
    let folder = Folder::with(DOUBLE);
    let expected = folder.succeeds("opt a.clif");
    assert_eq!(folder.succeeds("opt a.clif -o a.clif"), "");
    assert_eq!(folder.read("a.clif"), expected);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with(DOUBLE);
    for args in ["opt a.clif", "run a.clif", "compile -D a.clif"] {
        let (_, writer) = io::pipe().unwrap();
        let finished = finish(folder.command(args).stdout(writer));
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    }
}

#[test]
fn both_targets_compile_to_objects_and_listings() {
    let folder = Folder::with(DOUBLE);
    for (target, machine, add) in [("x86_64", 62, "lea eax"), ("aarch64", 183, "add w0")] {
        let listing = folder.succeeds(&format!("compile a.clif --target {target} -D -o a.o"));
        assert_has(&listing, add);
        let object = fs::read(folder.path("a.o")).unwrap();
        assert_eq!((&object[..4], object[18]), (&b"\x7fELF"[..], machine));
        assert_has(&String::from_utf8_lossy(&object), "\0double\0");
    }
}

#[test]
fn the_level_is_speed_unless_something_says_otherwise() {
    let text = DOUBLE.replace("iadd", "isub");
    let subtracts = |header: &str, args: &str| {
        let folder = Folder::with(format!("{header}{text}"));
        let listing = folder.succeeds(&format!("compile a.clif -D --target aarch64{args}"));
        listing.contains("sub ")
    };
    assert!(!subtracts("", ""));
    assert!(subtracts("", " --set opt_level=none"));
    assert!(subtracts("set opt_level=none\n", ""));
    assert!(!subtracts("set opt_level=none\n", " --set opt_level=speed"));
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = Folder::with(DOUBLE.replace(" = ", "  =  "));
    let (path, before) = (folder.path("a.clif"), folder.read("a.clif"));
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    for command in [
        "opt a.clif -o",
        "compile a.clif -o",
        "explain a.clif --html",
    ] {
        let message = folder.fails(&format!("{command} a.clif"));
        assert_has(&message, "cannot write a.clif: the file is read-only");
        assert_eq!(folder.read("a.clif"), before);
    }
}

#[test]
fn numbered_symbols_keep_their_names() {
    let folder = Folder::with(
        "function u0:1() -> i64 system_v {
         block0:
             v0 = iconst.i64 1
             return v0
         }
         function u0:2() -> i64 system_v {
         block0:
             v0 = iconst.i64 20
             return v0
         }
         function %main() -> i64 {
             gv0 = symbol u0:2
             gv2 = symbol colocated u0:1+16
             sig0 = () -> i64 system_v
             fn0 = u0:1 sig0
         block0:
             v0 = symbol_value.i64 gv0
             v1 = call_indirect sig0, v0()
             v2 = call fn0()
             v3 = iadd v1, v2
             return v3
         }
         ; run: %main() == 21",
    );
    assert_has(&folder.succeeds("memssa a.clif"), "gv0 = symbol u0:2\n");
    for _ in 0..2 {
        folder.succeeds("opt a.clif -o a.clif");
        assert_has(&folder.read("a.clif"), "gv2 = symbol colocated u0:1+16\n");
        assert_has(&folder.succeeds("run a.clif"), "1 run line passed");
    }
}

#[test]
fn each_unnamed_symbol_of_a_dump_is_a_symbol_of_its_own() {
    let function = "function u0:0(i64) -> i64 system_v {
            gv0 = symbol colocated userextname0
            gv1 = symbol colocated userextname2+8
            gv2 = symbol colocated userextname0 ; was userextname0
            fn0 = u0:5(i64, i64) system_v
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = symbol_value.i64 gv1
            call fn0(v1, v2)
            return v0
        }\n";
    let folder = Folder::with(function.to_owned() + &function.replace("u0:0", "%u0_0"));
    let text = folder.succeeds("opt a.clif");
    let names = text
        .lines()
        .filter_map(|line| line.split_once("colocated "));
    let names: Vec<_> = names.map(|(_, rest)| rest).collect();
    let first = "%u0_0_userextname0";
    assert_eq!(names[..2], [first, "%u0_0_userextname2+8"]);
    assert_eq!(names[2], format!("{first} ; was userextname0"));
    assert!(names[3] != first && names[5].starts_with(names[3]));
    for command in [
        "compile -D",
        "compile -o a.o",
        "check",
        "explain --html a.html",
    ] {
        folder.succeeds(&format!("{command} a.clif"));
    }
    let object = fs::read(folder.path("a.o")).unwrap();
    assert_has(&String::from_utf8_lossy(&object), "\0u0_0_userextname0\0");
}
