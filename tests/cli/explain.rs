//! What `explain` and `memssa --dot` say, and the options that show the optimiser's work.

use crate::{Folder, assert_has, finish};
use serde_json::Value;

/// The first load can leave the loop; the call may change what the second reads.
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

/// The findings about the first loop of `text`.
fn findings(text: &str) -> Vec<Value> {
    let report: Value = Folder::with(text)
        .succeeds("explain --json a.clif")
        .parse()
        .unwrap();
    let findings = &report["functions"][0]["loops"][0]["findings"];
    findings.as_array().unwrap().clone()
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
fn following_the_advice_frees_the_load() {
    let storing = |region| {
        let text = LOOP.replace("fn0 = %g(i64, i64, i64)", "region1 = 1 \"\"");
        let text = text.replace("v0+8", "region0 v0+8");
        findings(&text.replace("call fn0(v3, v4, v5)", &format!("store {region} v4, v5")))
    };
    let help = on_line(&storing("region0"), 10)["help"].to_string();
    assert_has(&help, "split region0");
    assert_eq!(on_line(&storing("region1"), 10)["applied"], true);
}

#[test]
fn a_refusal_on_a_slow_copy_is_not_reported() {
    let rare_call = "brif v5, block4, block3\nblock3 cold:\ncall fn0(v3, v4, v5)\njump block4\nblock4:\n\
                     v6 = iadd v4, v5";
    let text = LOOP
        .replace("call fn0(v3, v4, v5)", rare_call)
        .replace("v5, block1(v5)", "v6, block1(v6)");
    assert_has(
        &Folder::with(&text).succeeds("opt --remarks a.clif"),
        "declined hoist-load at `v4",
    );
    assert_eq!(on_line(&findings(&text), 10)["applied"], true);
}

#[test]
fn the_text_points_at_the_load_and_its_blocker() {
    let text = Folder::with(LOOP).succeeds("explain a.clif");
    for part in [
        "%f, loop at block1",
        "missed[clobbered]: did not hoist a load\n  --> a.clif:10:5",
        "12 |     call fn0(v3, v4, v5)\n   |     -------------------- because of this",
        "= help: ",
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
    folder.succeeds("explain a.clif --html page.html");
    let page = folder.read("page.html");
    for part in [
        ">licm<",
        ">machine code<",
        "class=\"added\"",
        "data-clobber=\"block1\"",
        "&lt;script&gt;alert",
    ] {
        assert_has(&page, part);
    }
    assert_eq!(page.matches("<script>").count(), 1);
    assert!(!page.contains("http") && !page.contains("src="));
}

#[test]
fn a_large_function_is_drawn_loop_by_loop() {
    let mut text = "function %f(i64) {\nblock0(v0: i64):\njump block1\n".to_owned();
    for block in 1..200 {
        let [next, other] = [
            block + 1,
            if block % 100 == 99 {
                block - 98
            } else {
                block + 2
            },
        ];
        text += &format!("block{block}:\nbrif v0, block{next}, block{other}\n");
    }
    let folder = Folder::with(text + "block200:\nreturn\n}");
    let page = folder.succeeds("explain a.clif --passes none --html -");
    assert_has(&page, "201 blocks, so only its loops are drawn");
    assert_has(&page, "block1 (loop, depth 1)");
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
    let watched =
        finish(&mut folder.command("opt a.clif --remarks --time-passes --print-after-all"));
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
    // The length is known to be too short for the last trip.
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
    assert_eq!(findings.len(), 1, "{findings:#?}");
    assert_eq!(findings[0]["applied"], false);
    assert_eq!(findings[0]["reason"], "unprofitable");
}
