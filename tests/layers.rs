//! A module imports only from the layers below its own, and no pass imports another.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Whatever is not listed lies on top.
const LAYERS: &[&[&str]] = &[
    &["clock", "collections"],
    &["promises"],
    &["lineage"],
    &["remark"],
    &["ir"],
    &["budget", "cfg", "alias"],
    &["memssa"],
    &["context"],
    &["edit", "ranges"],
    &["cost"],
    &["loops"],
    &["passes", "compat"],
    &["pipeline"],
];

fn layer(module: &str) -> usize {
    let listed = LAYERS.iter().position(|layer| layer.contains(&module));
    listed.unwrap_or(LAYERS.len())
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|e| sources(e.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The path of the module that `file` holds.
fn module_of(file: &Path) -> Vec<String> {
    let stem = file.with_extension("");
    let parts = stem.iter().skip(1).filter(|&part| part != "mod");
    parts.map(|part| part.display().to_string()).collect()
}

/// The paths that start with `crate` or `super` in the code of `module`, made absolute. A path
/// ends at a brace or a star, so a grouped import of whole modules counts as one of their parent.
fn imports(module: &[String], text: &str) -> Vec<Vec<String>> {
    let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
    let code = code.map(|line| line.split("//").next().unwrap());
    let words =
        code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
    let resolve = |path: &str| {
        let mut absolute = module.to_vec();
        for segment in path.split_terminator("::") {
            match segment {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                name => absolute.push(name.to_owned()),
            }
        }
        absolute
    };
    let paths = words.filter(|word| word.starts_with("crate::") || word.starts_with("super::"));
    paths.map(resolve).collect()
}

fn may_import(module: &[String], path: &[String]) -> bool {
    match (module, path) {
        // It imports nothing, and every layer may depend on Cranelift's release.
        (_, [top, leaf, ..]) if top == "compat" && leaf == "release" => true,
        ([top, pass, ..], [other, rest @ ..]) if top == "passes" && other == top => {
            rest.first() == Some(pass)
        }
        ([top, ..], [other, ..]) => layer(other) <= layer(top),
        _ => false,
    }
}

fn violations(file: &Path, text: &str) -> Vec<String> {
    let module = module_of(file);
    let mut paths = imports(&module, text);
    paths.retain(|path| layer(&module[0]) < LAYERS.len() && !may_import(&module, path));
    let describe = |path: &Vec<String>| format!("{}: crate::{}", file.display(), path.join("::"));
    paths.iter().map(describe).collect()
}

#[test]
fn imports_point_downwards() {
    let files = sources("src".into());
    let found = files
        .iter()
        .flat_map(|file| violations(file, &fs::read_to_string(file).unwrap()));
    assert_eq!(found.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_wrong_import_is_noticed() {
    for (file, text) in [
        ("src/cfg/graph.rs", "use crate::memssa::State;"),
        ("src/ir/mod.rs", "fn f(cx: &crate::Context) {}"),
        ("src/passes/licm.rs", "use super::peel::run;"),
        (
            "src/passes/slots/mod.rs",
            "use crate::passes::{licm, peel};",
        ),
    ] {
        assert_eq!(violations(file.as_ref(), text).len(), 1, "{text}");
    }
}
