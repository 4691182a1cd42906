// needs: regex-lite = "=0.1.7"
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

fn work(text: &str) -> u64 {
    let patterns = [
        r"\b(\w)[aeiou]+(\w*)\b",
        r"(?m)^[a-m]+ \w+ [n-z]",
        r"q[^u ]|x.{2,4}z",
    ];
    let matches = |pattern| {
        regex_lite::Regex::new(pattern)
            .unwrap()
            .captures_iter(&text[..1 << 15])
            .map(|found| found.get(0).unwrap().end() as u64)
            .sum::<u64>()
    };
    patterns.into_iter().map(matches).sum()
}
