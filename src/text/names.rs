//! Gives a name to each symbol that the text only numbers.
//!
//! Cranelift prints the symbol of a global value as `userextnameN`, an index into a table that it
//! never prints. Its reader rebuilds that table from the callees alone, so the index comes to mean
//! some callee, or nothing. Each function has its own table, so each index of each function is a
//! symbol of its own here: `userextname2` in `u0:7` becomes `%u0_7_userextname2`.

use super::screen::words;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

const NUMBERED: &str = "userextname";

/// `code` with a name in place of each `userextnameN`. Every line keeps its number.
pub(super) fn name_symbols(code: &str) -> Cow<'_, str> {
    if !code.contains(NUMBERED) {
        return code.into();
    }
    let names = words(code).filter(|(_, word)| word.starts_with('%'));
    let mut taken: FxHashSet<_> = names.map(|(_, name)| name.to_owned()).collect();
    let mut local = FxHashMap::default();
    let (mut named, mut copied, mut function) = (String::new(), 0, String::new());
    for (offset, word) in words(code) {
        if word == "function" {
            let rest = &code[offset + word.len()..];
            let name = rest[..rest.find(['(', '\n']).unwrap_or(0)].trim();
            let name = name.trim_start_matches('%');
            function = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            local.clear();
        } else if word
            .strip_prefix(NUMBERED)
            .is_some_and(|n| n.parse::<u32>().is_ok())
        {
            let name = local.entry(word).or_insert_with(|| {
                let mut name = format!("%{function}_{word}");
                // Dumps often give all their functions one name.
                while !taken.insert(name.clone()) {
                    name += &format!("_{}", taken.len());
                }
                name
            });
            named.extend([&code[copied..offset], name]);
            copied = offset + word.len();
        }
    }
    (named + &code[copied..]).into()
}
