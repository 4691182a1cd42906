//! Functions of any size, in the shapes that tempt an optimiser into super-linear work.

mod products;
mod templates;

pub use products::*;
pub use templates::*;

use crate::{budget, ir};
use cranelift_codegen::ir::Function;
use rustc_hash::FxHashMap;
use std::thread;

/// A family of functions, each made of any number of pieces.
///
/// In the templates, text between `«` and `»` is repeated for each piece, and text between `‹`
/// and `›` 255 times. There `#` is the number
/// of the piece, `<` and `^` are those of the one before and after it, and `$` is an offset of its
/// own. Elsewhere they are as for the last piece. Pieces count from 2, so that the prologue can act
/// as the first. `v0` and `v1` are pointers, `v2` is a count and `v3` is one.
pub struct Shape {
    /// What benchmarks call it.
    pub name: &'static str,
    /// What follows the declaration of the callee `fn0`.
    preamble: &'static str,
    prologue: &'static str,
    /// What follows the prologue, once for each piece.
    piece: &'static str,
    epilogue: &'static str,
}

impl Shape {
    /// Every shape.
    pub const ALL: &[Shape] = &[
        LOOPS_IN_A_ROW,
        LATE_USES,
        DEEP_NEST,
        CELLS,
        UNRELATED_STORES,
        CALLS,
        INVARIANT_BRANCHES,
        INVARIANT_EXITS,
        EXITS,
        DIAMONDS,
        FLAGS,
        REGIONS,
        SLOTS,
        INTERPRETER,
        ONE_BLOCK,
        ALIAS_CHAIN,
        PARAMETER_CHAIN,
        IADD_CHAIN,
        BIG_TABLE,
        SHARED_ARGUMENTS,
        NEST_SLOTS,
        ROTATING_PARAMETERS,
        READING_CALLS,
        SLOT_COPIES,
        SLOT_EXITS,
        LIVE_OUT,
        LIVE_OUT_EXITS,
        SLOTS_ACROSS_DIAMONDS,
        INTERPRETER_SLOTS,
        INTERPRETER_CELLS,
        CELL_EXITS,
        WIDE_COUNTERS,
        NEST_LIVE_OUT,
        MANY_LATCHES,
        IRREDUCIBLE,
        CHECK_LADDER,
        WIDE_CALL,
        LOADS_AFTER_SWITCH,
        POINTER_STREAMS,
        FLAG_SWITCH,
        LOAD_CHAIN,
        ONE_SLOT_FIELDS,
    ];

    /// The function with `pieces` pieces as CLIF, with an input on which it returns.
    pub fn text(&self, pieces: usize) -> String {
        let mut text = String::new();
        for part in self.template().split_inclusive(['«', '»', '‹', '›']) {
            let numbers = match part.chars().next_back() {
                Some('»') => 2..pieces + 2,
                Some('›') => 2..257,
                _ => pieces + 1..pieces + 2,
            };
            numbers.for_each(|number| expand(part, number, &mut text));
        }
        renumber(&text)
    }

    fn template(&self) -> String {
        format!(
            "function %{}(i64, i64, i64) -> i64 {{\n    fn0 = %callee(i64){}\n\
             block0(v0: i64, v1: i64, v2: i64):\n    v3 = iconst.i64 1{}«{}»{}\n}}\n\
             ; input: 0x100000, 0x100ff0, 2\n",
            self.name, self.preamble, self.prologue, self.piece, self.epilogue,
        )
    }

    /// The function with `pieces` pieces.
    pub fn with_pieces(&self, pieces: usize) -> Function {
        let functions = cranelift_reader::parse_functions(&self.text(pieces));
        let mut func = functions.expect("the templates are valid").remove(0);
        turn_casts_into_aliases(&mut func);
        func
    }

    /// How many pieces make a function of about this [`size`].
    pub fn pieces_for(&self, wanted: usize) -> usize {
        let [fewer, more] = [8, 9].map(|pieces| size(&self.with_pieces(pieces)));
        wanted / (more - fewer)
    }

    /// The function of about this [`size`].
    pub fn with_size(&self, size: usize) -> Function {
        self.with_pieces(self.pieces_for(size))
    }
}

/// How many instructions, branch arguments and table entries `func` has.
pub fn size(func: &Function) -> usize {
    budget::size_of(func, &func.layout)
}

/// Runs `work` on a stack of 256 KiB, which a recursion over a few thousand blocks overflows.
pub fn on_small_stack(work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(256 << 10);
        builder.spawn_scoped(scope, work).expect("a thread starts");
    });
}

fn expand(template: &str, number: usize, text: &mut String) {
    for c in template.chars() {
        match c {
            '#' => *text += &number.to_string(),
            '<' => *text += &(number - 1).to_string(),
            '^' => *text += &(number + 1).to_string(),
            '$' => *text += &(4 * number).to_string(),
            '«' | '»' | '‹' | '›' => {}
            _ => text.push(c),
        }
    }
}

/// Numbers the entities without gaps, which would inflate every table and pass the reader's limit.
fn renumber(text: &str) -> String {
    let mut numbers = ["block", "region", "ss", "v"].map(|kind| (kind, FxHashMap::default()));
    let mut dense = String::with_capacity(text.len());
    for token in text.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let word = token.trim_end_matches(|c: char| !c.is_alphanumeric());
        let kind = word.trim_end_matches(|c: char| c.is_ascii_digit());
        match numbers.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, numbers)) => {
                let next = numbers.len();
                let number = numbers.entry(word).or_insert(next);
                dense += &format!("{kind}{number}{}", &token[word.len()..]);
            }
            None => dense += token,
        }
    }
    dense
}

/// The reader takes quadratic time over a chain of aliases, so templates write them as casts.
fn turn_casts_into_aliases(func: &mut Function) {
    let blocks: Vec<_> = func.layout.blocks().collect();
    let casts = ir::insts_of(func, &blocks).filter_map(|i| Some((i, ir::scalar_bitcast(func, i)?)));
    // Backwards, since a new alias skips those that exist.
    for (cast, operand) in casts.rev().collect::<Vec<_>>() {
        let result = func.dfg.first_result(cast);
        func.layout.remove_inst(cast);
        func.dfg.clear_results(cast);
        func.dfg.change_to_alias(result, operand);
    }
}
