//! Shapes that repeat one thing. [`Shape`] explains the notation.

use super::Shape;

/// Pieces that follow each other, each from `block#0` to `block^0`.
pub(super) const ROW: Shape = Shape {
    name: "",
    preamble: "",
    prologue: "
    jump block20",
    piece: "",
    epilogue: "
block^0:
    return v2",
};

/// Pieces that extend the one block of a loop whose counter is `v4`.
pub(super) const LOOP_BLOCK: Shape = Shape {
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
pub(super) const LOOP_ROW: Shape = Shape {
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
    epilogue: "
block^0:«
    istore32 v#2, v0+$»
    return v2",
    ..ROW
};

/// Each piece is a loop around the next, and makes half of `v2` iterations.
pub const DEEP_NEST: Shape = Shape {
    name: "deep_nest",
    prologue: "
    v5 = ushr v2, v3
    jump block20(v5)
block11:
    return v2",
    piece: "
block#0(v#1: i64):
    v#2 = load.i64 v0+8
    jump block^0(v5)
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

/// One loop that starts with an invariant exit per piece.
pub const INVARIANT_EXITS: Shape = Shape {
    name: "invariant_exits",
    piece: "
block#0:
    v#1 = iconst.i64 $
    v#2 = icmp eq v2, v#1
    brif v#2, block2(v#1), block^0",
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

/// Joins in a row, each of which tests a flag that one of its edges has decided.
pub const FLAGS: Shape = Shape {
    name: "flags",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    v#2 = iconst.i64 0
    brif v#1, block#1(v#2), block#1(v2)
block#1(v#3: i64):
    brif v#3, block#2, block^0
block#2:
    istore32 notrap v#3, v0+$
    jump block^0",
    ..ROW
};

/// One loop with a diamond and an alias region per piece, as Wasmtime has for globals.
pub const REGIONS: Shape = Shape {
    name: "regions",
    preamble: "«
    region# = # \"global\"»",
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
    preamble: "«
    ss# = explicit_slot 8»",
    prologue: "
    v12 = iadd v2, v3
    jump block20",
    piece: "
block#0:
    v#1 = stack_addr.i64 ss#
    v#3 = uload32 v0+$
    store notrap v#3, v#1
    brif v<2, block#1, block#2
block#1:
    v#4 = iadd v<2, v#3
    store notrap v#4, v#1
    jump block#2
block#2:
    v#2 = load.i64 notrap v#1
    jump block^0",
    epilogue: "
block^0:
    return v#2",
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
    br_table v6, block2, [«block#0, »block2]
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
