// needs: pulldown-cmark = { version = "=0.13.6", default-features = false, features = ["html"] }
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

fn work(text: &str) -> u64 {
    let mut document = String::new();
    for (n, line) in text.lines().enumerate() {
        document += ["# ", "- ", "- ", "> ", "", "1. "][n % 6];
        for word in line.split(' ') {
            let (open, close) = [
                ("", " "),
                ("*", "* "),
                ("", " "),
                ("`", "` "),
                ("[", "](to) "),
                ("", " & "),
            ][word.len() % 6];
            document.extend([open, word, close]);
        }
        document += ["\n", "\n\n"][n % 2];
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, pulldown_cmark::Parser::new(&document));
    html.bytes().step_by(5).fold(0, |sum, byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    })
}
