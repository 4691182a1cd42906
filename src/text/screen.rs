//! Refuses text that cranelift-reader would handle badly.
//!
//! The reader keeps the numbers that the text gives, so it allocates every entity below the
//! highest one that it meets. And it reports a stray character, which is often invisible, as some
//! other error.

/// The prefixes of entities that live in a table indexed by their number.
const TABLED: &[&str] = &[
    "v", "block", "ss", "dss", "dt", "gv", "sig", "fn", "const", "region",
];

/// How far numbers may run ahead of the length of the text, as they do in optimised dumps.
const SLACK: usize = 1_000_000;

/// The line of the first stray character or outsized entity number in `text`, and a message.
pub(super) fn find_fault(text: &str) -> Option<(usize, String)> {
    let limit = SLACK + text.len();
    let (offset, message) = words(text).find_map(|(offset, word)| {
        let message = match word.chars().next().filter(|&c| is_stray(c)) {
            Some(stray) => format!("unexpected character U+{:04X}", u32::from(stray)),
            None if exceeds(word, limit) => {
                format!("the number in `{word}` is too large: this file may use up to {limit}")
            }
            None => return None,
        };
        Some((offset, message))
    })?;
    Some((1 + text[..offset].matches('\n').count(), message))
}

fn is_stray(c: char) -> bool {
    !c.is_ascii_graphic() && !c.is_ascii_whitespace()
}

fn exceeds(word: &str, limit: usize) -> bool {
    let prefix = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &word[prefix.len()..];
    let in_range = || digits.parse().is_ok_and(|number: usize| number <= limit);
    !digits.is_empty() && TABLED.contains(&prefix) && !in_range()
}

/// The words outside comments and strings, with their offsets. A `%` or a stray character starts
/// a word too.
pub(super) fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_start = move |c: char| in_word(c) || is_stray(c) || ";\"%".contains(c);
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let (skipped, first) = text[next..].char_indices().find(|&(_, c)| is_start(c))?;
            let start = next + skipped;
            next = start + first.len_utf8();
            let rest = &text[next..];
            match first {
                ';' => next += rest.find('\n')?,
                '"' => next += rest.find('"')? + 1,
                _ => {
                    next += rest.find(|c| !in_word(c)).unwrap_or(rest.len());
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
            assert_eq!(find_fault(&text).unwrap().0, 2);
        }
    }

    #[test]
    fn ignores_names_strings_comments_and_constants() {
        let text = "%v4000000000 \"v4000000000\" 4000000000 u4000000000:1 v7 ; v4000000000";
        assert_eq!(find_fault(text), None);
    }
}
