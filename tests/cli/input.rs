//! What is accepted as input, and how the rest is refused.

use crate::{DOUBLE, Folder, assert_has, finish};
use std::fs::File;

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let text = format!("; caf\u{e9}\ntest run\ntarget x86_64\n\n{DOUBLE}");
    let expected = Folder::with(&text).succeeds("opt a.clif");
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let variants: [Vec<u8>; 5] = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        marked.clone().into(),
        text.replace('\n', "\r").into(),
        text.replace("    ", "\t").trim_end().into(),
    ];
    for bytes in variants {
        assert_eq!(Folder::with(bytes).succeeds("opt a.clif"), expected);
    }
}

#[test]
fn a_dash_is_standard_input() {
    let folder = Folder::with(DOUBLE);
    let input = File::open(folder.path("a.clif")).unwrap();
    let finished = finish(folder.command("run -").stdin(input));
    assert_has(&finished.stdout, "1 run line passed");
}

#[test]
fn bad_files_are_refused_with_line_and_cause() {
    let edited = |from, to| DOUBLE.replace(from, to);
    let declaring = |line| DOUBLE.replace("{\n", &format!("{{\n{line}\n"));
    let cases = [
        (edited("iadd", "iad"), "a.clif:3: Unknown opcode: 'iad'"),
        (edited("v0, v0", "v0, v9"), "a.clif:3: "),
        (
            edited("-> i32", "-> i64"),
            "a.clif:4: %double is not valid CLIF",
        ),
        (edited("}", ""), "a.clif:6: expected block header"),
        (
            edited("v1", "v4000000000"),
            "a.clif:3: the number in `v4000000000`",
        ),
        (
            declaring("ss4000000000 = explicit_slot 8"),
            "a.clif:2: the number in",
        ),
        (
            declaring("dt0 = i32*gv0"),
            "a.clif:2: cannot parse this line",
        ),
        (
            format!("set fast\n{DOUBLE}"),
            "a.clif:1: unknown setting 'fast'",
        ),
        (
            format!("\ntarget z80\n{DOUBLE}"),
            "a.clif:2: unknown target `z80`",
        ),
        (
            format!("\ntarget aarch64_be\n{DOUBLE}"),
            "a.clif:2: Cranelift has no aarch64_be back end",
        ),
        (
            format!("target x86_64 warp\n{DOUBLE}"),
            "a.clif:1: unknown setting 'warp'",
        ),
        (
            format!("target x86_64\nset is_pic\n{DOUBLE}"),
            "a.clif:2: `set` has no effect",
        ),
        (
            "\0asm\x01\0\0\0".to_owned(),
            "a.clif:1: unexpected character U+0000",
        ),
        (
            edited("= ", "=\u{a0}"),
            "a.clif:3: unexpected character U+00A0",
        ),
    ];
    for (text, message) in cases {
        let folder = Folder::with(text);
        for command in ["opt", "memssa", "run", "compile -D", "test", "bench"] {
            assert_has(&folder.fails(&format!("{command} a.clif")), message);
        }
    }
}

#[test]
fn addresses_are_verified_for_the_target() {
    let folder = Folder::with(DOUBLE.replace("iadd v0, v0", "load.i32 v0"));
    assert_has(
        &folder.fails("opt a.clif"),
        "a.clif:3: %double is not valid",
    );
}

#[test]
fn bad_arguments_are_named() {
    let folder = Folder::with(DOUBLE);
    folder.write("empty/notes.txt", "");
    let cases = [
        ("opt b.clif", "b.clif: "),
        ("run b.clif", "b.clif: "),
        ("run empty", "empty: no .clif files"),
        ("opt a.clif --passes warp", "unknown pass `warp`"),
        ("run a.clif --skip warp", "unknown pass `warp`"),
        ("opt a.clif --target z80", "no back end for target `z80`"),
        ("opt a.clif --target aarch64_be", "no back end for target"),
        ("opt a.clif --set warp=9", "unknown setting 'warp=9'"),
        ("opt a.clif --set opt_level=9", "invalid setting value"),
        ("run a.clif --timeout 0", "positive number of seconds"),
        ("compile a.clif", "--disassemble"),
    ];
    for (args, message) in cases {
        assert_has(&folder.fails(args), message);
    }
}

#[test]
fn older_syntax_is_named_with_its_replacement() {
    let inst = |text| (DOUBLE.replace("v1 = iadd v0, v0", text), 3);
    let declaring = |line| (DOUBLE.replace("{\n", &format!("{{\n{line}\n")), 2);
    let header = |line| (format!("{line}\n{DOUBLE}"), 1);
    let cases = [
        (
            inst("v1 = iadd_imm v0, 4"),
            "`vN = iconst.TYPE 4` and `v1 = iadd v0, vN`",
        ),
        (
            inst("v1 = irsub_imm.i32 v0, -1"),
            "`vN = iconst.i32 -1` and `v1 = isub.i32 vN, v0`",
        ),
        (inst("v1 = icmp_imm slt v0, 9"), "`v1 = icmp slt v0, vN`"),
        (
            inst("v1 = stack_load.i32 ss0+4"),
            "stack_addr.i64 ss0+4` and `v1 = load.i32 notrap vN`",
        ),
        (inst("stack_store v0, ss0"), "`store notrap v0, vN`"),
        (inst("v1 = global_value.i64 gv0"), "`symbol_value`"),
        (
            inst("v1 = load.i32 notrap heap v0"),
            "`region0 = 0 \"heap\"`",
        ),
        (inst("brz v0, block1"), "`brif "),
        (inst("v1 = bconst.b1 true"), "`iconst.i8 0`"),
        (inst("v1 = band_not v0, v0"), "`bnot`"),
        (inst("trap unreachable"), "`user1` to `user250`"),
        (inst("trapz v0, user0"), "`user1` to `user250`"),
        (inst("trapnz v0, user65535"), "`user1` to `user250`"),
        (declaring("jt0 = jump_table [block0]"), "`br_table "),
        (declaring("heap0 = static gv0, min 0"), "bounds check"),
        (declaring("ss0 = spill_slot 8"), "`explicit_slot`"),
        (declaring("sig0 = (r64) -> b1"), "a reference is"),
        (declaring("sig0 = (i32) wasmtime_system_v"), "`system_v`"),
        (header("set enable_float=1"), "remove it"),
        (header("target x86_64 has_sse2"), "remove it"),
        (header("isa x86_64"), "`target`"),
        ((DOUBLE.replace("block0", "ebb0"), 2), "`block0`"),
    ];
    for ((text, line), replacement) in cases {
        let message = Folder::with(text).fails("opt a.clif");
        assert_has(&message, &format!("a.clif:{line}: `"));
        assert_has(&message, "` is from an older Cranelift: ");
        assert_has(&message, replacement);
    }
}
