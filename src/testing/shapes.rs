//! Functions of any size, in the shapes that tempt an optimiser into super-linear work.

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
        EXITS,
        DIAMONDS,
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

/// Pieces that follow each other, each from `block#0` to `block^0`.
const ROW: Shape = Shape {
    name: "",
    declaration: "",
    prologue: "
    jump block20",
    piece: "",
    echo: "",
    epilogue: "
block^0:
    return v2",
};

/// Pieces that extend the one block of a loop whose counter is `v4`.
const LOOP_BLOCK: Shape = Shape {
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v11 = iadd v0, v4",
    epilogue: "
    v5 = isub v4, v3
    brif v5, block1(v5), block2
block2:
    return v#1",
    ..ROW
};

/// A [`ROW`] as the body of a loop whose counter is `v4`. `block2` leaves it.
const LOOP_ROW: Shape = Shape {
    prologue: "
    jump block1(v2)
block1(v4: i64):
    jump block20",
    epilogue: "
block^0:
    v5 = isub v4, v3
    brif v5, block1(v5), block2(v4)
block2(v6: i64):
    return v6",
    ..ROW
};

/// Loops that each have something to hoist, promote, version and unswitch.
pub const LOOPS_IN_A_ROW: Shape = Shape {
    name: "loops_in_a_row",
    piece: "
block#0:
    jump block#1(v2)
block#1(v#1: i64):
    v#2 = udiv v1, v2
    v#3 = load.i64 v0
    v#4 = iadd v#2, v#3
    store v#4, v0
    brif v1, block#2, block#3
block#2:
    v#5 = iadd v1, v#1
    istore8 v#4, v#5
    jump block#3
block#3:
    v#6 = isub v#1, v3
    brif v#6, block#1(v#6), block^0",
    ..ROW
};

/// Loops in a row that are tested at the top, and whose results are used only after the last.
pub const LATE_USES: Shape = Shape {
    name: "late_uses",
    piece: "
block#0:
    jump block#1(v2, v3)
block#1(v#1: i64, v#2: i64):
    brif v#1, block#2, block^0
block#2:
    v#3 = load.i64 v0
    v#4 = iadd v#2, v#3
    v#5 = iadd v1, v#1
    istore8 v#4, v#5
    v#6 = isub v#1, v3
    jump block#1(v#6, v#4)",
    echo: "
    istore32 v#2, v0+$",
    epilogue: "
block^0:ECHOES
    return v2",
    ..ROW
};

/// Each piece is a loop around the next, and makes one trip.
pub const DEEP_NEST: Shape = Shape {
    name: "deep_nest",
    prologue: "
    jump block20(v3)
block11:
    return v2",
    piece: "
block#0(v#1: i64):
    v#2 = load.i64 v0+8
    jump block^0(v3)
block#1:
    store v#2, v0
    v#3 = isub v#1, v3
    brif v#3, block#0(v#3), block<1",
    epilogue: "
block^0(v4: i64):
    jump block#1",
    ..ROW
};

/// One loop that updates a cell per piece.
pub const CELLS: Shape = Shape {
    name: "cells",
    piece: "
    v#2 = uload32 notrap v0+$
    v#1 = iadd v#2, v4
    istore32 notrap v#1, v0+$",
    ..LOOP_BLOCK
};

/// One loop whose only load follows a store per piece, none of which overlaps it.
pub const UNRELATED_STORES: Shape = Shape {
    name: "unrelated_stores",
    piece: "
    istore32 notrap v4, v0+$",
    epilogue: "
    v5 = uload32 notrap v0
    v6 = isub v4, v3
    istore32 notrap v5, v0+4
    brif v6, block1(v6), block2
block2:
    return v5",
    ..LOOP_BLOCK
};

/// One loop with a cold call per piece.
pub const CALLS: Shape = Shape {
    name: "calls",
    piece: "
block#0:
    v#1 = uload32 v0+$
    v#2 = icmp eq v#1, v4
    brif v#2, block#1, block^0
block#1 cold:
    call fn0(v#1)
    jump block^0",
    ..LOOP_ROW
};

/// One loop with an independent invariant condition per piece.
pub const INVARIANT_BRANCHES: Shape = Shape {
    name: "invariant_branches",
    piece: "
block#0:
    v#1 = iconst.i64 #
    v#2 = band v2, v#1
    brif v#2, block#1, block^0
block#1:
    istore32 v4, v0+$
    jump block^0",
    ..LOOP_ROW
};

/// One loop with a store and a way out per piece.
pub const EXITS: Shape = Shape {
    name: "exits",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    v#2 = iadd v#1, v4
    istore32 notrap v#2, v0
    brif v#2, block^0, block2(v#1)",
    ..LOOP_ROW
};

/// Conditional stores in a row, each to a cell of its own.
pub const DIAMONDS: Shape = Shape {
    name: "diamonds",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    brif v#1, block^0, block#1
block#1:
    istore32 notrap v2, v0+$
    jump block^0",
    ..ROW
};

/// One loop with a diamond and an alias region per piece, as Wasmtime has for globals.
pub const REGIONS: Shape = Shape {
    name: "regions",
    declaration: "
    region# = # \"global\"",
    piece: "
block#0:
    v#1 = uload32 notrap region# v0+$
    v#2 = iadd v#1, v4
    v#3 = band v#2, v3
    brif v#3, block#1, block#2
block#1:
    istore32 notrap region# v#2, v0+$
    jump block^0
block#2:
    v#4 = imul v#2, v#2
    v#5 = bxor v#4, v2
    istore32 notrap region# v#5, v0+$
    jump block^0",
    ..LOOP_ROW
};

/// A stack slot per piece, which a diamond writes and the next one reads.
pub const SLOTS: Shape = Shape {
    name: "slots",
    declaration: "
    ss# = explicit_slot 8",
    prologue: "
    v12 = iadd v2, v3
    jump block20",
    piece: "
block#0:
    v#1 = stack_addr.i64 ss#
    store notrap v2, v#1
    brif v<2, block#1, block#2
block#1:
    store notrap v<2, v#1
    jump block#2
block#2:
    v#2 = load.i64 notrap v#1
    jump block^0",
    epilogue: "
block^0:
    return v#2",
    ..ROW
};

/// A `br_table` in a loop, with an arm per piece.
pub const INTERPRETER: Shape = Shape {
    name: "interpreter",
    prologue: "
    jump block1(v2)",
    piece: "
block#0:
    v#1 = uload32 v0+$
    v#2 = load.i64 v0
    v#3 = iadd v#1, v#2
    store v#3, v0
    jump block1(v5)",
    epilogue: "
block1(v4: i64):
    v5 = isub v4, v3
    v6 = ireduce.i32 v5
    br_table v6, block2, [TABLE]
block2:
    return v4",
    ..ROW
};

/// One block of loads and stores.
pub const ONE_BLOCK: Shape = Shape {
    name: "one_block",
    prologue: "
    v11 = iadd v2, v3",
    piece: "
    istore32 notrap v<1, v0+$
    v#1 = uload32 notrap v0+$
    v#2 = uload32 notrap v0+#
    istore32 notrap v#2, v0",
    epilogue: "
    return v#1",
    ..ROW
};

/// One loop in which each address is an alias of the one before.
pub const ALIAS_CHAIN: Shape = Shape {
    name: "alias_chain",
    piece: "
    v#1 = bitcast.i64 v<1
    istore8 v4, v#1+#",
    ..LOOP_BLOCK
};

/// Loops in a row that hand one pointer on through their parameters, as front ends leave it.
pub const PARAMETER_CHAIN: Shape = Shape {
    name: "parameter_chain",
    prologue: "
    jump block20(v0, v2)",
    piece: "
block#0(v#1: i64, v#2: i64):
    v#3 = isub v#2, v3
    istore8 v#3, v#1
    brif v#3, block#0(v#1, v#3), block^0(v#1, v2)",
    epilogue: "
block^0(v4: i64, v5: i64):
    return v4",
    ..ROW
};

/// One loop in which each address is computed from the one before.
pub const IADD_CHAIN: Shape = Shape {
    name: "iadd_chain",
    piece: "
    v#1 = iadd v<1, v3
    v#2 = uload8.i64 v#1
    istore8 v#2, v1",
    ..LOOP_BLOCK
};
