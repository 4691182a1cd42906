//! Follows each piece of `explain`'s advice by itself, as a user would, and sees its finding go.

use crate::Folder;
use crate::explain::findings_of;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Follows all the advice about `text`, and returns what it said.
fn follow_advice(name: &str, text: &str) -> Vec<String> {
    let folder = Folder::with(text);
    let explain = |args: &str| -> Value { folder.succeeds(args).parse().unwrap() };
    let report = explain("explain --json a.clif");
    let mut pieces = BTreeMap::<_, Vec<_>>::new();
    for (index, function) in report["functions"].as_array().unwrap().iter().enumerate() {
        for finding in findings_of(function).filter(|it| !it["help"].is_null()) {
            let advice = [&finding["edits"], &finding["options"]].map(Value::to_string);
            pieces.entry(advice).or_default().push((index, finding));
        }
    }
    for findings in pieces.values() {
        let advice = findings[0].1;
        let mut lines: Vec<_> = text.lines().collect();
        for edit in advice["edits"].as_array().unwrap() {
            lines[edit["line"].as_u64().unwrap() as usize - 1] = edit["text"].as_str().unwrap();
        }
        folder.write("b.clif", lines.join("\n"));
        let options = advice["options"].as_array().unwrap().iter();
        let options: String = options.flat_map(|it| [" ", it.as_str().unwrap()]).collect();
        let after = explain(&format!("explain --json --trials 0 b.clif{options}"));
        for &(index, finding) in findings {
            let mut left = findings_of(&after["functions"][index]);
            let left = left.find(|it| it["id"] == finding["id"] && it["applied"] == false);
            assert_eq!(left, None, "{name}: {finding:#}");
        }
    }
    pieces
        .values()
        .map(|it| it[0].1["help"].to_string())
        .collect()
}

fn follow_advice_in(files: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
    let follow = |path: PathBuf| {
        let advice = follow_advice(&path.to_string_lossy(), &fs::read_to_string(&path).unwrap());
        println!(
            "{}: followed {} pieces of advice",
            path.display(),
            advice.len()
        );
        advice
    };
    files.into_iter().flat_map(follow).collect()
}

#[test]
fn each_kind_of_advice_frees_its_finding() {
    let advice = follow_advice("advice.clif", include_str!("advice.clif")).concat();
    for kind in [
        "; promise: no-alias(v0)",
        "; promise: unshared(all)",
        "; promise: reorder-float-sums",
        "; effects: ",
        "; inline: always",
        "an alias region of its own",
        "`readonly`",
        "; promise: traps-are-fatal",
    ] {
        crate::assert_has(&advice, kind);
    }
}

#[test]
fn the_advice_about_the_reference_kernels_works() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/reference");
    let kernels = [
        "managed-matmul",
        "managed-push",
        "query-aggregate",
        "dsp-biquad",
    ];
    let advice = follow_advice_in(kernels.map(|name| folder.join(name).with_extension("clif")));
    assert!(!advice.is_empty());
}

/// `ADVICE_FILES=a.clif:b.clif cargo test --release --test cli -- --ignored advice`
#[test]
#[ignore = "needs files named in ADVICE_FILES"]
fn the_advice_about_other_files_works() {
    let files = env::var_os("ADVICE_FILES").expect("ADVICE_FILES names the files");
    assert!(!follow_advice_in(env::split_paths(&files)).is_empty());
}
