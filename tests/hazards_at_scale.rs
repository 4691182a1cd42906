//! The hazards that show only in functions too large for a filetest.

#![cfg(feature = "testing")]

use clif_opt::Options;
use clif_opt::testing::check::{Effort, check};
use clif_opt::testing::shapes::{on_small_stack, size};
use clif_opt::text::SourceFile;
use cranelift_codegen::isa::OwnedTargetIsa;

fn isa(file: &SourceFile) -> OwnedTargetIsa {
    file.header
        .target_for("x86_64".parse().unwrap())
        .isa()
        .unwrap()
}

/// A function of `v0`, a pointer, and `v1`, a count. In each copy of `declaration` and
/// `piece`, `#` becomes its number. A piece starts in `block#0` and goes on to `NEXT`.
fn repeat(count: usize, declaration: &str, piece: &str) -> SourceFile {
    let expand = |template: &str, first| -> String {
        let next = |n: usize| format!("block{}0", n + 1);
        let instance = |n: usize| {
            template
                .replace("NEXT", &next(n))
                .replace('#', &n.to_string())
        };
        (first..=count).map(instance).collect()
    };
    let text = format!(
        "function %f(i64, i64) {{\n{}\nblock0(v0: i64, v1: i64):\nv2 = iconst.i64 1\njump block10\n\
         {}\nblock{}0:\nreturn\n}}\n; input: 0x100000, 3\n",
        expand(declaration, 0),
        expand(piece, 1),
        count + 1
    );
    SourceFile::parse("scale.clif", &text).unwrap()
}

/// Optimises on a small stack, within a bound on growth, and without changing the behaviour.
fn assert_copes(file: SourceFile) {
    let mut optimised = file.clone();
    on_small_stack(|| {
        let options = Options::default();
        optimised.optimize(&*isa(&file), &options).unwrap();
    });
    let [before, after] = [&file, &optimised].map(|file| size(&file.functions[0].func));
    assert!(
        after < 4 * before + 4000,
        "{before} instructions became {after}"
    );

    let effort = Effort {
        attempts: 0,
        fuel: 1_000_000,
    };
    let findings = check(&file, &*isa(&file), &Options::default(), effort).unwrap();
    assert_eq!(findings[0].agreed, 1, "{findings:?}");
}

const DIAMOND: &str = "
block#0:
    v#1 = load.i64 notrap REGION v0+OFFSET
    brif v#1, NEXT, block#1
block#1:
    store notrap REGION v1, v0+OFFSET
    jump NEXT";

#[test]
fn thousands_of_diamonds() {
    assert_copes(repeat(
        3000,
        "",
        &DIAMOND.replace("REGION", "").replace("OFFSET", "8"),
    ));
}

#[test]
fn thousands_of_diamonds_with_a_region_each() {
    let piece = DIAMOND
        .replace("load.i64", "uload8.i64")
        .replace("store", "istore8");
    let piece = piece.replace("REGION", "region#").replace("OFFSET", "#");
    assert_copes(repeat(2000, "region# = # \"global\"\n", &piece));
}

#[test]
fn thousands_of_loops() {
    let piece = "
block#0:
    jump block#1(v1)
block#1(v#1: i64):
    v#2 = load.i64 v0
    v#3 = iadd v#2, v#1
    store v#3, v0
    v#4 = isub v#1, v2
    brif v#4, block#1(v#4), NEXT";
    assert_copes(repeat(2000, "", piece));
}

#[test]
fn twenty_invariant_branches() {
    let text = include_str!("../filetests/hazards/many-invariant-branches.clif");
    let last_input = text.rfind("; input:").unwrap();
    assert_copes(SourceFile::parse("branches.clif", &text[..last_input]).unwrap());
}
