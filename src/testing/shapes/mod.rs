//! Functions of any size, in the shapes that tempt an optimiser into super-linear work.

mod templates;

pub use templates::*;

use crate::ir;
use cranelift_codegen::ir::Function;
use rustc_hash::FxHashMap;
use std::thread;

/// A family of functions, each made of copies of one piece.
///
/// In the templates, `#` is the number of the piece, `<` and `^` are those of the one before and
/// after it, and `$` is an offset of its own. Pieces count from 2, so that the prologue can act as
/// the first. `v0` and `v1` are pointers, `v2` is a count and `v3` is one.
pub struct Shape {
    /// What benchmarks call it.
    pub name: &'static str,
    /// What each piece adds to the preamble.
    declaration: &'static str,
    prologue: &'static str,
    piece: &'static str,
    /// What follows the last piece. `TABLE` lists the block with which each piece starts.
    epilogue: &'static str,
    /// What each piece adds to the epilogue, in place of `ECHOES`.
    echo: &'static str,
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
    ];

    /// The function with `pieces` pieces as CLIF, with an input on which it returns.
    pub fn text(&self, pieces: usize) -> String {
        let numbers = 2..pieces + 2;
        let repeat =
            |template| -> String { numbers.clone().map(|n| expand(template, n)).collect() };
        let table: Vec<_> = numbers.clone().map(|n| format!("block{n}0")).collect();
        renumber(&format!(
            "function %{}(i64, i64, i64) -> i64 {{\n    fn0 = %callee(i64){}\n\
             block0(v0: i64, v1: i64, v2: i64):\n    v3 = iconst.i64 1{}{}{}\n}}\n\
             ; input: 0x100000, 0x100ff0, 2\n",
            self.name,
            repeat(self.declaration),
            self.prologue,
            repeat(self.piece),
            expand(self.epilogue, pieces + 1)
                .replace("TABLE", &table.join(", "))
                .replace("ECHOES", &repeat(self.echo)),
        ))
    }

    /// The function with `pieces` pieces.
    pub fn with_pieces(&self, pieces: usize) -> Function {
        let functions = cranelift_reader::parse_functions(&self.text(pieces));
        let mut func = functions.expect("the templates are valid").remove(0);
        turn_casts_into_aliases(&mut func);
        func
    }

    /// How many pieces make about `instructions` instructions.
    pub fn pieces_for(&self, instructions: usize) -> usize {
        instructions / [self.piece, self.echo].concat().matches("\n    ").count()
    }

    /// The function of about `instructions` instructions.
    pub fn with_size(&self, instructions: usize) -> Function {
        self.with_pieces(self.pieces_for(instructions))
    }
}

/// How many instructions `func` has in its layout.
pub fn size(func: &Function) -> usize {
    let blocks = func.layout.blocks();
    blocks.flat_map(|b| func.layout.block_insts(b)).count()
}

/// Runs `work` on a stack of 256 KiB, which a recursion over a few thousand blocks overflows.
pub fn on_small_stack(work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(256 << 10);
        builder.spawn_scoped(scope, work).expect("a thread starts");
    });
}

fn expand(template: &str, number: usize) -> String {
    let marks = [
        ('#', number),
        ('<', number - 1),
        ('^', number + 1),
        ('$', 4 * number),
    ];
    let replace = |text: String, &(mark, n): &(char, usize)| text.replace(mark, &n.to_string());
    marks.iter().fold(template.to_owned(), replace)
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
