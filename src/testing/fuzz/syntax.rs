//! Feeds near-valid text to each syntax that this crate parses itself.

use crate::testing::dice::Dice;
use crate::testing::program::Program;
use crate::testing::{run_lines, script};
use crate::text::SourceFile;
use crate::{Pipeline, Promises};

const HEADER: &[&str] = &["test ", "set ", "target ", "; promise: ", "feature "];
const PREAMBLE: &[&str] = &["; promise: ", "; effects: "];
const TRAILER: &[&str] = &[
    "; input: ",
    "; memory: ",
    "; leaves: ",
    "; noise: ",
    "; signal: ",
    "; expect: ",
    "; run: ",
    "; print",
];

/// Separated by spaces.
const WORDS: &str = "oracle passes=licm rotate,licm default none x86_64 aarch64 opt_level=speed has_avx \
    traps-are-fatal reorder-float-sums global-regions unshared( volatile( no-alias( dereferenceable( pure read-only reads( \
    writes( may-trap returns arguments all region0 v0 v4000000000 %f( == ( ) , = ; : i8 i64 f32 0 1 -1 \
    0x100000 0x100ff8 0x101fff 0xffffffffffffffff 99999999999999999999 NaN é";

/// Parses text drawn from `bytes` as a pass list, a header and each kind of comment.
///
/// # Panics
///
/// If a parser does, or accepts something that cannot be used or does not survive printing.
pub fn assert_parsers_cope(bytes: &[u8]) {
    let dice = &mut Dice::new(bytes);
    drop(phrase(dice).parse::<Pipeline>());

    // Most lines are wrong, and would hide the others.
    let place = dice.index(4);
    let [header, own, import, trailer] = [(0, HEADER), (1, PREAMBLE), (2, PREAMBLE), (3, TRAILER)]
        .map(|(at, starts)| {
            let count = if at == place { dice.range(1, 2) } else { 0 };
            (0..count)
                .map(|_| format!("{}{}\n", dice.pick(starts), phrase(dice)))
                .collect::<String>()
        });
    let text = format!(
        "{header}function %f(i64) -> i64 {{\n{own}region0 = 0 \"r\"\nfn0 = %g()\n{import}\
         block0(v0: i64):\nreturn v0\n}}\n; input: 1\n{trailer}"
    );
    let Ok(file) = SourceFile::parse("fuzz.clif", &text) else {
        return;
    };
    drop(run_lines::parse(&file));
    drop(file.declarations(&Promises::default()));
    let program = Program {
        functions: file.funcs().into_iter().cloned().collect(),
        ..Program::default()
    };
    for case in script::parse(&file).unwrap_or_default() {
        drop(case.accepts(&program.link().run(&case.input, 10)));
    }
    let printed = file.to_string();
    let again = SourceFile::parse("fuzz.clif", &printed).map(|file| file.to_string());
    assert_eq!(again.as_ref(), Ok(&printed), "from\n{text}");
}

fn phrase(dice: &mut Dice) -> String {
    let words: Vec<_> = WORDS.split(' ').collect();
    let count = dice.range(0, 4);
    let word = |_| match dice.chance(4) {
        true => dice.0.arbitrary().unwrap_or_default(),
        false => dice.pick(&words).to_owned() + dice.pick(&[" ", " ", ""]),
    };
    (0..count).map(word).collect()
}
