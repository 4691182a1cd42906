//! Refuses entity numbers that would exhaust memory.
//!
//! cranelift-reader keeps the numbers that the text gives, so it allocates every entity below
//! the highest one that it meets.

/// The prefixes of entities that live in a table indexed by their number.
const TABLED: &[&str] = &[
    "v", "block", "ss", "dss", "dt", "gv", "sig", "fn", "const", "region",
];

/// How far numbers may run ahead of the length of the text, as they do in optimised dumps.
const SLACK: usize = 1_000_000;

/// The line of the first entity whose number is out of all proportion to `text`, and a message.
pub(super) fn find_huge_entity(text: &str) -> Option<(usize, String)> {
    let limit = SLACK + text.len();
    let (offset, name) = words(text).find(|(_, word)| {
        let prefix = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &word[prefix.len()..];
        let in_range = || digits.parse().is_ok_and(|number: usize| number <= limit);
        !digits.is_empty() && TABLED.contains(&prefix) && !in_range()
    })?;
    let line = 1 + text[..offset].matches('\n').count();
    let message = format!("the number in `{name}` is too large: this file may use up to {limit}");
    Some((line, message))
}

/// The words outside comments and strings, with their offsets. A `%name` is one word.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let start = next + text[next..].find(|c| in_word(c) || ";\"%".contains(c))?;
            let rest = &text[start + 1..];
            match text.as_bytes()[start] {
                b';' => next = start + 1 + rest.find('\n')?,
                b'"' => next = start + 2 + rest.find('"')?,
                _ => {
                    next = start + 1 + rest.find(|c| !in_word(c)).unwrap_or(rest.len());
                    return Some((start, &text[start..next]));
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_kind_of_entity() {
        for prefix in TABLED {
            let text = format!("; one\nx \"a;b\" {prefix}4000000000");
            assert_eq!(find_huge_entity(&text).unwrap().0, 2);
        }
    }

    #[test]
    fn ignores_names_strings_comments_and_constants() {
        let text = "%v4000000000 \"v4000000000\" 4000000000 u4000000000:1 v7 ; v4000000000";
        assert_eq!(find_huge_entity(text), None);
    }
}
