//! What `bench` reports and refuses. Nothing here depends on how fast anything is.

use crate::{DOUBLE, Folder, assert_has};
use serde_json::Value;

const KERNEL: &str = "\
function %main(i64) -> i64 {
block0(v0: i64):
    jump block1(v0)
block1(v1: i64):
    v2 = iconst.i64 1
    v3 = isub v1, v2
    brif v3, block1(v3), block2
block2:
    return v2
}
";
const BENCH: &str = "bench --run-time 0.0001";

#[test]
fn twins_are_paired_and_guards_stay_out_of_the_mean() {
    let folder = Folder::with(KERNEL);
    folder.write("llvm/a.clif", KERNEL);
    folder.write("guard-b.clif", KERNEL);
    let report: Value = folder
        .succeeds(&format!("{BENCH} --json ."))
        .parse()
        .unwrap();
    let [a, guard] = &report["kernels"].as_array().unwrap()[..] else {
        panic!("{report}");
    };
    assert!(a["twin_ns"].is_f64() && guard["twin_ns"].is_null());
    assert_eq!(guard["guard"], true);
    let speedup = |row: &Value| row["speedup"].as_f64().unwrap();
    assert!((speedup(&report["geometric_mean"]) / speedup(a) - 1.0).abs() < 1e-9);
    assert_has(&folder.succeeds(&format!("{BENCH} a.clif")), "ours/twin");
}

#[test]
fn a_twin_with_another_result_fails() {
    let folder = Folder::with(KERNEL);
    folder.write("rivals/a.clif", KERNEL.replace("return v2", "return v3"));
    let output = folder.fails(&format!("{BENCH} a.clif --twins rivals"));
    assert_has(&output, "returned 0; stock returned 1");
}

#[test]
fn a_kernel_needs_a_main() {
    assert_has(
        &Folder::with(DOUBLE).fails("bench a.clif"),
        "needs a `%main(i64)`",
    );
}
