//! What `explain` and `memssa --dot` say, and the options that show the optimiser's work.

use crate::{Folder, assert_has, finish};
use serde_json::Value;

/// The first load can leave the loop; the call may change what the second reads. Triage passes
/// over it, so most tests ask for every pass.
const LOOP: &str = r#"function %f(i64, i64) {
    region0 = 0 "</div><script>alert(1)</script>"
    fn0 = %g(i64, i64, i64)

block0(v0: i64, v1: i64):
    jump block1(v1)

block1(v2: i64):
    v3 = load.i64 notrap readonly region0 v0
    v4 = load.i64 v0+8
    v5 = load.i64 v2
    call fn0(v3, v4, v5)
    brif v5, block1(v5), block2

block2:
    return
}
"#;

fn report(text: &str) -> Value {
    let json = Folder::with(text).succeeds("explain --json a.clif --passes exhaustive");
    json.parse().unwrap()
}

/// The findings about the first loop of `text`.
fn findings(text: &str) -> Vec<Value> {
    let report = report(text);
    let mut loops = report["functions"][0]["loops"].as_array().unwrap().iter();
    let first = loops.find(|group| !group["header"].is_null()).unwrap();
    first["findings"].as_array().unwrap().clone()
}

/// The findings about the first function of `text`.
fn all_findings(text: &str) -> Vec<Value> {
    findings_of(&report(text)["functions"][0])
        .cloned()
        .collect()
}

pub fn findings_of(function: &Value) -> impl Iterator<Item = &Value> {
    let groups = function["loops"].as_array().unwrap().iter();
    groups.flat_map(|group| group["findings"].as_array().unwrap())
}

fn on_line(findings: &[Value], line: u32) -> &Value {
    let found: Vec<_> = findings
        .iter()
        .filter(|f| f["instruction"]["line"] == line)
        .collect();
    assert_eq!(found.len(), 1, "{findings:#?}");
    found[0]
}

#[test]
fn each_access_gets_one_answer() {
    let findings = findings(LOOP);
    assert_eq!(on_line(&findings, 9)["applied"], true);
    let blocked = on_line(&findings, 10);
    assert_eq!(blocked["reason"], "clobbered");
    assert_eq!(blocked["blocker"]["line"], 12);
    assert_eq!(on_line(&findings, 11)["reason"], "varies");
}

#[test]
fn an_access_is_answered_once_however_deep_it_lies() {
    let text = LOOP
        .replace(
            "    jump block1(v1)\n",
            "    jump block3\nblock3: jump block1(v1)\n",
        )
        .replace("block2:\n", "block2: brif v1, block3, block4\nblock4:\n");
    let all = all_findings(&text);
    for line in 10..=13 {
        on_line(&all, line);
    }
    let said = Folder::with(&text).succeeds("explain a.clif");
    assert_has(&said, "listed with the loops inside it");
}

#[test]
fn a_refusal_on_a_slow_copy_is_not_reported() {
    let rare_call = "brif v5, block4, block3\nblock3 cold:\ncall fn0(v3, v4, v5)\njump block4\nblock4:\n\
                     v6 = iadd v4, v5";
    let text = LOOP
        .replace("call fn0(v3, v4, v5)", rare_call)
        .replace("v5, block1(v5)", "v6, block1(v6)")
        .replace(
            "function %f(i64, i64) {",
            "function %f(i64, i64) { ; promise: unshared(all)",
        );
    assert_has(
        &Folder::with(&text).succeeds("opt --remarks a.clif"),
        "declined hoist-load at `v4",
    );
    assert_eq!(on_line(&findings(&text), 10)["applied"], true);
}

#[test]
fn effects_are_advised_only_where_they_can_be_declared() {
    let answer = |text: &str| on_line(&findings(text), 10).to_string();
    let text = LOOP.replace(
        "function %f(i64, i64) {",
        "function %f(i64, i64) { ; promise: unshared(all)",
    );
    let cases = [
        (
            text.replace("i64, i64, i64)", "i64, i64, i64) ; effects: no-capture"),
            "are declared already",
        ),
        (
            text.replace("call fn0(", "call_indirect sig0, v1("),
            "an indirect call's effects",
        ),
        (
            text.clone()
                + "function %g(i64, i64, i64) { ; inline: never\nblock0(v0: i64, v1: i64, v2: i64):\nfence\nreturn\n}",
            "inferred from its body, which has `fence` (line 20)",
        ),
    ];
    for (text, note) in cases {
        // Were the load not written to, it could be marked `readonly`.
        let answer = answer(&text.replace("block2:\n", "block2: store v1, v0+8\n"));
        assert_has(&answer, note);
        assert!(!answer.contains("; effects:"), "{answer}");
    }
}

#[test]
fn a_load_of_what_a_call_has_just_filled_is_no_poll() {
    let findings = findings(
        "function %f() {
             ss0 = explicit_slot 8
             fn0 = %next(i64)
         block0:
             v0 = stack_addr.i64 ss0
             jump block1
         block1:
             call fn0(v0)
             v1 = load.i64 notrap v0
             brif v1, block1, block2
         block2:
             return
         }",
    );
    let load = on_line(&findings, 9);
    assert_eq!(
        (&load["reason"], &load["blocker"]["line"]),
        (&"clobbered".into(), &8.into())
    );
    assert!(load["help"].is_null(), "{load:#}");
}

#[test]
fn checks_calls_and_slots_outside_loops_are_answered() {
    let all = all_findings(
        "function %f(i64, i64) -> i64 {
             ss0 = explicit_slot 8
             fn0 = %g(i64)
         block0(v0: i64, v1: i64):
             v2 = stack_addr.i64 ss0
             store notrap v1, v2
             store v2, v0
             call fn0(v0)
             v3 = icmp ult v0, v1
             brif v3, block1, block2
         block1:
             trapz v3, user1
             v4 = load.i64 notrap v2
             return v4
         block2:
             trap user2
         }
         function %g(i64) { ; inline: never
         block0(v0: i64):
             fence
             return
         }",
    );
    assert_eq!(on_line(&all, 2)["reason"], "escapes");
    assert_eq!(on_line(&all, 2)["blocker"]["line"], 7);
    assert_eq!(on_line(&all, 8)["reason"], "never-inline");
    assert_eq!(on_line(&all, 10)["reason"], "unproven");
    assert_eq!(on_line(&all, 10)["missed"], true);
    assert_eq!(on_line(&all, 12)["applied"], true);
}

/// Copies `v2` bytes, each after a check against a length that the stores may overlap.
const COPY: &str = "function %copy(i64, i64, i64) {
block0(v0: i64, v1: i64, v2: i64):
    v3 = iconst.i64 0
    jump block1(v3)
block1(v4: i64):
    v5 = load.i64 v0
    v6 = icmp ult v4, v5
    trapz v6, user1
    v7 = iadd v1, v4
    istore8 v5, v7
    v8 = iconst.i64 1
    v9 = iadd v4, v8
    v10 = icmp ult v9, v2
    brif v10, block1(v9), block2
block2:
    return
}
";

#[test]
fn a_guard_is_described_in_the_names_of_the_input() {
    let said = Folder::with(COPY).succeeds("explain a.clif");
    assert_has(
        &said,
        "tested at run time: `trapz v6, user1` (line 8) always passes",
    );
    let overlap = said
        .lines()
        .find(|line| line.contains("never overlaps"))
        .unwrap();
    assert_has(overlap, "`v5 = load.i64 v0` (line 6)");
    assert_has(overlap, "`istore8 v5, v7` (line 10)");
    assert_eq!(on_line(&findings(COPY), 8)["applied"], true);
}

#[test]
fn inlined_code_is_answered_where_it_runs_by_its_own_lines() {
    let text = COPY.replacen(" {\n", " { ; linkage: local\n", 1)
        + "function %middle(i64, i64, i64) { ; linkage: local
               fn0 = %copy(i64, i64, i64)
           block0(v0: i64, v1: i64, v2: i64):
               call fn0(v0, v1, v2)
               return
           }
           function %outer(i64, i64, i64) {
               fn0 = %middle(i64, i64, i64)
           block0(v0: i64, v1: i64, v2: i64):
               call fn0(v0, v1, v2)
               return
           }";
    let text = text.replacen("block0", "gv0 = symbol %table ; object: 8\nblock0", 1);
    Folder::with(&text).succeeds("explain a.clif --html -");
    let text = text.replace("gv0 = symbol %table ; object: 8\n", "");
    let report = report(&text);
    assert_eq!(report["functions"][0]["inlined_into"][0], "%outer");
    let inlined = &report["functions"][2]["loops"][1];
    assert_eq!(
        (&inlined["header"], &inlined["line"]),
        (&"block1".into(), &5.into())
    );
    assert_eq!(
        [0, 1].map(|depth| &inlined["inlined_at"][depth]["line"]),
        [27, 21]
    );
    assert_eq!(
        on_line(inlined["findings"].as_array().unwrap(), 6)["applied"],
        true
    );
}

#[test]
fn a_skipped_function_says_how_to_have_it_tried() {
    // The `readonly` load would be a sign of work.
    let folder = Folder::with(LOOP.replace("readonly ", ""));
    assert_has(
        &folder.succeeds("explain a.clif"),
        "help: use `--passes exhaustive`",
    );
    let said = folder.succeeds("explain a.clif --trials 0");
    assert_has(
        &said,
        "triage saw no sign of work in it; `--passes exhaustive` tries it anyway",
    );
    assert_has(&said, "not all advice was tried");
}

#[test]
fn a_large_file_starts_with_what_is_most_worth_fixing() {
    let cool = |index| {
        format!("function %cool{index}(i64) {{\nblock0(v0: i64):\ntrapz v0, user1\nreturn\n}}\n")
    };
    let text =
        (0..500).map(cool).collect::<String>() + LOOP + &(500..1000).map(cool).collect::<String>();
    let said = Folder::with(text).succeeds("explain a.clif --trials 4 --passes exhaustive");
    let lines: Vec<_> = said.lines().collect();
    assert_has(lines[0], "Most worth fixing");
    assert_has(lines[2], "a.clif:2510: %f, loop at block1");
    assert!(lines.iter().position(|line| line.starts_with("note:")) < Some(40));
}

#[test]
fn the_text_points_at_the_load_and_its_blocker() {
    let text = Folder::with(LOOP).succeeds("explain a.clif --passes exhaustive");
    for part in [
        "%f, loop at block1",
        "missed[clobbered]: did not hoist a load\n  --> a.clif:10:5",
        "12 |     call fn0(v3, v4, v5)\n   |     -------------------- because of this",
    ] {
        assert_has(&text, part);
    }
    assert!(!text.contains('\x1b'));
}

#[test]
fn one_function_can_be_chosen() {
    let folder = Folder::with(format!("{LOOP}function u0:1() {{}}"));
    let text = folder.succeeds("explain a.clif --function u0:1");
    assert_eq!(text.trim(), "note: u0:1 has no loops");
    assert_has(
        &folder.fails("explain a.clif --function h"),
        "no function called h",
    );
}

#[test]
fn the_page_has_every_stage_and_keeps_text_as_text() {
    let folder = Folder::with(format!("{LOOP}function %empty() {{}}"));
    folder.succeeds("explain a.clif --html page.html --passes exhaustive");
    let page = folder.read("page.html");
    for part in [
        ">licm<",
        ">machine code<",
        " added\"",
        "data-clobber=\"block1\"",
        "&lt;script&gt;alert",
    ] {
        assert_has(&page, part);
    }
    assert_eq!(page.matches("<script>").count(), 1);
    assert!(!page.contains("http") && !page.contains("src="));
}

#[test]
fn a_large_loop_is_drawn_whole() {
    let mut text = "function %f(i64) {\nblock0(v0: i64):\njump block1\n".to_owned();
    for block in 1..200 {
        let other = if block == 199 { 1 } else { block + 2 };
        text += &format!("block{block}:\nbrif v0, block{}, block{other}\n", block + 1);
    }
    let folder = Folder::with(text + "block200:\nreturn\n}");
    let page = folder.succeeds("explain a.clif --passes none --html -");
    // Once as given, and once as optimised.
    assert_eq!(page.matches("<rect ").count(), 2 * 201);
    assert_has(&page, "loop at block1, line 4");
}

#[test]
fn the_graph_has_loops_and_memory_edges() {
    let dot = Folder::with(LOOP).succeeds("memssa --dot a.clif");
    for part in [
        "subgraph cluster_block1",
        "block1 -> block1 [color=blue]",
        "block1:inst2:e -> block1:block1:e;",
    ] {
        assert_has(&dot, part);
    }
    assert_eq!(dot.matches('{').count(), dot.matches('}').count());
}

#[test]
fn the_optimiser_can_be_watched_and_stopped() {
    let folder = Folder::with(LOOP);
    let watched = finish(
        &mut folder
            .command("opt a.clif --remarks --time-passes --print-after-all --passes exhaustive"),
    );
    assert_has(
        &watched.stdout,
        "\n; licm: applied hoist-load at `v3 = load",
    );
    assert_has(&watched.stderr, "; after licm\nfunction %f");
    assert_has(&watched.stderr, " ms  licm\n");
    assert!(cranelift_reader::parse_functions(&watched.stdout).is_ok());
    for option in [
        "--bisect-limit 0",
        "--passes none",
        "--passes licm --skip licm",
    ] {
        let output = folder.succeeds(&format!("opt a.clif --remarks {option}"));
        assert!(!output.contains("applied"), "{output}");
    }
}

#[test]
fn a_version_that_can_never_run_is_not_reported_as_done() {
    // The length is known to be too short for the last iteration.
    let findings = findings(
        "function %f(i64) {
         block0(v0: i64):
             v1 = iconst.i64 1
             v2 = iconst.i64 100
             v3 = iconst.i64 50
             jump block1(v1)
         block1(v4: i64):
             v9 = iadd v4, v4
             v5 = icmp ult v9, v3
             trapz v5, user1
             v6 = iadd v0, v4
             istore8 v4, v6
             v7 = iadd v4, v1
             v8 = icmp ult v7, v2
             brif v8, block1(v7), block2
         block2:
             return
         }",
    );
    let mut versions = findings
        .iter()
        .filter(|it| it["transform"] == "version-loop");
    assert!(versions.all(|it| it["applied"] == false), "{findings:#?}");
    assert_eq!(on_line(&findings, 10)["missed"], true);
}
