//! Shapes that repeat two things, so that a transform may cost their product. [`Shape`] explains
//! the notation.

use super::Shape;
use super::templates::{LOOP_BLOCK, LOOP_ROW, ROW};

/// A [`ROW`] with a stack slot per piece, each of which the prologue fills.
const SLOT_ROW: Shape = Shape {
    preamble: "«
    ss# = explicit_slot 8»",
    prologue: "«
    v#9 = stack_addr.i64 ss#
    store notrap v2, v#9»
    jump block20",
    epilogue: "
block^0:
    jump block2
block2:
    v17 = iadd v2, v3«
    v#8 = load.i64 notrap v#9
    v#7 = bxor v<7, v#8»
    return v#7",
    ..ROW
};

/// A small loop that is worth copying, but for a table with an entry per piece.
pub const BIG_TABLE: Shape = Shape {
    name: "big_table",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v5 = load.i64 v1
    v6 = iadd v0, v4
    istore8 v5, v6
    v7 = band v2, v3
    brif v7, block3, block4
block3:
    store v4, v0+8
    jump block4
block4:
    v8 = load.i32 v6+16
    br_table v8, block5, [",
    piece: "block5, block6, ",
    epilogue: "block7]
block5:
    istore8 v4, v1+8
    jump block7
block6:
    istore8 v4, v1+9
    jump block7
block7:
    v9 = isub v4, v3
    brif v9, block1(v9), block2
block2:
    return v2",
    ..ROW
};

/// An empty block with an edge into it, and an argument to pass on, per piece.
pub const SHARED_ARGUMENTS: Shape = Shape {
    name: "shared_arguments",
    preamble: "
    ss0 = explicit_slot 8",
    prologue: "«
    v#1 = uload32 v0+$»
    jump block20",
    piece: "
block#0:
    v#2 = iconst.i64 $
    v#3 = icmp eq v2, v#2
    brif v#3, block1, block^0",
    epilogue: "
block^0:
    jump block2(«v1, »v2)
block1:
    jump block2(«v#1, »v3)
block2(«v#4: i64, »v15: i64):«
    v#5 = bxor v<5, v#4»
    return v#5",
};

/// A nest with a stack slot per level, all of which the innermost loop updates.
pub const NEST_SLOTS: Shape = Shape {
    name: "nest_slots",
    prologue: "«
    v#9 = stack_addr.i64 ss#
    store notrap v2, v#9»
    v5 = ushr v2, v3
    jump block20(v5)
block11:
    v17 = iadd v2, v3«
    v#8 = load.i64 notrap v#9
    v#7 = bxor v<7, v#8»
    return v#7",
    piece: "
block#0(v#1: i64):
    jump block^0(v5)
block#1:
    v#2 = isub v#1, v3
    brif v#2, block#0(v#2), block<1",
    epilogue: "
block^0(v4: i64):«
    v#3 = load.i64 notrap v#9
    v#4 = iadd v#3, v#1
    store notrap v#4, v#9»
    jump block#1",
    ..SLOT_ROW
};

/// A loop with a parameter per piece, which each iteration moves up by one.
pub const ROTATING_PARAMETERS: Shape = Shape {
    name: "rotating_parameters",
    prologue: "
    jump block1(v2«, v0», v1)
block1(v4: i64«, v#1: i64», v^1: i64):
    v5 = load.i64 v1
    store v5, v21
    v6 = isub v4, v3
    brif v6, block1(v6«, v^1», v21), block2",
    epilogue: "
block2:
    return v2",
    ..ROW
};

/// A loop with a call that only reads, and a store to a slot at a variable offset, per piece.
pub const READING_CALLS: Shape = Shape {
    name: "reading_calls",
    preamble: "
    fn1 = %Memcmp(i64, i64, i64) -> i32
    ss0 = explicit_slot 1$",
    piece: "
    v#2 = iconst.i64 #
    v#3 = iadd v1, v#2
    v#4 = call fn1(v#3, v1, v2)
    v#5 = stack_addr.i64 ss0
    v#1 = iadd v#5, v4
    store notrap v#4, v#1+$",
    epilogue: "
    v5 = isub v4, v3
    brif v5, block1(v5), block2
block2:
    v6 = uload32 notrap v#1+$
    return v6",
    ..LOOP_BLOCK
};

/// A slot of many fields, which each piece changes and copies out with `memcpy`.
pub const SLOT_COPIES: Shape = Shape {
    name: "slot_copies",
    preamble: "
    fn1 = %Memcpy(i64, i64, i64) -> i64
    ss0 = explicit_slot 256",
    prologue: "
    v4 = stack_addr.i64 ss0
    v5 = iconst.i64 256‹
    v#9 = load.i8 v0+<
    store notrap v#9, v4+<›
    store notrap v29, v4",
    piece: "
    v#1 = load.i8 v1+#
    store notrap v#1, v4+1
    v#2 = call fn1(v0, v4, v5)",
    epilogue: "
    return v2",
};

/// A slot and a way out per piece. All the slots are read where the ways meet.
pub const SLOT_EXITS: Shape = Shape {
    name: "slot_exits",
    piece: "
block#0:
    v#1 = uload32 v0+$
    store notrap v#1, v#9
    brif v#1, block^0, block2",
    ..SLOT_ROW
};

/// A loop that tests at the top, with a value per piece that is used after it.
pub const LIVE_OUT: Shape = Shape {
    name: "live_out",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v5 = load.i64 v1
    v11 = iadd v4, v5«
    v#1 = imul v<1, v4»
    v6 = iadd v0, v4
    istore8 v5, v6
    v7 = isub v4, v3
    brif v7, block1(v7), block2",
    epilogue: "
block2:
    v12 = iadd v2, v3«
    v#2 = bxor v<2, v#1»
    return v#2",
    ..ROW
};

/// A loop that tests at the top, with an exit, and a parameter that is used after it, per piece.
pub const LIVE_OUT_EXITS: Shape = Shape {
    name: "live_out_exits",
    prologue: "«
    v#1 = iconst.i64 #»
    jump block1(v2«, v#1»)
block1(v4: i64«, v#2: i64»):
    brif v4, block3, block2
block3:
    v5 = iadd v0, v4
    v6 = load.i64 v5
    jump block20",
    piece: "
block#0:
    v#3 = icmp eq v6, v#1
    brif v#3, block2, block^0",
    epilogue: "
block^0:
    v7 = load.i64 v1
    store v7, v0
    v8 = isub v4, v3«
    v#4 = iadd v#2, v6»
    jump block1(v8«, v#4»)
block2:
    v15 = iadd v2, v3«
    v#5 = bxor v<5, v#2»
    return v#5",
    ..ROW
};

/// A diamond and a slot per piece. Each slot is live across all the diamonds.
pub const SLOTS_ACROSS_DIAMONDS: Shape = Shape {
    name: "slots_across_diamonds",
    piece: "
block#0:
    v#1 = uload32 v0+$
    brif v#1, block#1, block^0
block#1:
    store notrap v#1, v#9
    jump block^0",
    ..SLOT_ROW
};

/// A `br_table` in a loop, each arm of which updates a slot of its own.
pub const INTERPRETER_SLOTS: Shape = Shape {
    name: "interpreter_slots",
    prologue: "«
    v#9 = stack_addr.i64 ss#
    store notrap v2, v#9»
    jump block1(v2)
block1(v4: i64):
    v5 = isub v4, v3
    v6 = ireduce.i32 v5
    br_table v6, block2, [«block#0, »block^0]",
    piece: "
block#0:
    v#1 = load.i64 notrap v#9
    v#2 = iadd v#1, v4
    store notrap v#2, v#9
    jump block1(v5)",
    ..SLOT_ROW
};

/// A `br_table` in a loop, each arm of which updates a cell of its own that was read before.
pub const INTERPRETER_CELLS: Shape = Shape {
    name: "interpreter_cells",
    prologue: "«
    v#3 = uload32 notrap v0+$
    istore32 notrap v2, v0+$»
    jump block1(v2)
block1(v4: i64):
    v5 = isub v4, v3
    v6 = ireduce.i32 v5
    br_table v6, block^0, [«block#0, »block^0]",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    v#2 = iadd v#1, v4
    istore32 notrap v#2, v0+$
    jump block1(v5)",
    ..ROW
};

/// A loop with a cell and an exit to a block of its own per piece, where every cell is written back.
pub const CELL_EXITS: Shape = Shape {
    name: "cell_exits",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    v#2 = iadd v#1, v4
    istore32 notrap v#2, v0+$
    brif v#2, block^0, block#1
block#1:
    return v#1",
    ..LOOP_ROW
};

/// A loop with a pointer per piece, which each iteration stores through and advances.
pub const WIDE_COUNTERS: Shape = Shape {
    name: "wide_counters",
    prologue: "
    jump block1(v2«, v0»)
block1(v4: i64«, v#1: i64»):
    v6 = load.i64 v1",
    piece: "
    istore8 v6, v#1+#
    v#2 = iadd v#1, v3",
    epilogue: "
    v5 = isub v4, v3
    brif v5, block1(v5«, v#2»), block2
block2:
    return v2",
    ..ROW
};

/// A nest whose innermost loop loads a value per level, all of which are used after the nest.
pub const NEST_LIVE_OUT: Shape = Shape {
    name: "nest_live_out",
    prologue: "
    v5 = ushr v2, v3
    jump block20(v5)
block11:
    v17 = iadd v2, v3«
    v#7 = bxor v<7, v#3»
    return v#7",
    epilogue: "
block^0(v4: i64):«
    v#4 = iadd v0, v#1
    v#3 = uload8.i64 v#4+#»
    jump block#1",
    preamble: "",
    ..NEST_SLOTS
};

/// A loop with a back edge, and a value that is loaded ahead of them all, per piece.
pub const MANY_LATCHES: Shape = Shape {
    name: "many_latches",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v7 = isub v4, v3
    brif v4, block20, block2(v4)",
    piece: "
block#0:
    v#1 = uload32 notrap v0+$
    v#2 = iadd v#1, v4
    istore32 notrap v#2, v0+$
    brif v#2, block^0, block1(v7)",
    ..LOOP_ROW
};

/// Blocks that a table enters anywhere, and that each go on to the one before or after.
pub const IRREDUCIBLE: Shape = Shape {
    name: "irreducible",
    prologue: "«
    v#9 = stack_addr.i64 ss#
    store notrap v2, v#9»
    v4 = ireduce.i32 v2
    br_table v4, block10, [«block#0, »block^0]
block10:
    jump block2",
    piece: "
block#0:
    v#1 = load.i64 notrap v#9
    v#2 = uload32 v0+$
    store notrap v3, v#9
    v#3 = icmp eq v#1, v#2
    brif v#3, block^0, block<0",
    ..SLOT_ROW
};

/// A loop with a bounds check per piece, each of an index that is one more than the last.
pub const CHECK_LADDER: Shape = Shape {
    name: "check_ladder",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v11 = iadd v4, v3",
    piece: "
    v#1 = iadd v<1, v3
    v#2 = icmp ult v#1, v1
    trapz v#2, user1
    v#3 = iadd v0, v#1
    istore8 v4, v#3",
    ..LOOP_BLOCK
};

/// A small loop that is worth copying, but for a cold call with an argument per piece.
pub const WIDE_CALL: Shape = Shape {
    name: "wide_call",
    preamble: "
    fn1 = %wide(i64«, i64»)",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v5 = load.i64 v1
    v6 = iadd v0, v4
    istore8 v5, v6
    v7 = icmp eq v5, v6
    brif v7, block3, block4
block3 cold:
    call fn1(v5«, v4»)
    jump block4",
    epilogue: "
block4:
    v9 = isub v4, v3
    brif v9, block1(v9), block2
block2:
    return v2",
    ..ROW
};

/// A table whose arms each write one cell, after which all the cells are read.
pub const LOADS_AFTER_SWITCH: Shape = Shape {
    name: "loads_after_switch",
    prologue: "«
    istore32 notrap v3, v0+$»
    v4 = ireduce.i32 v2
    br_table v4, block2, [«block#0, »block2]",
    piece: "
block#0:
    istore32 notrap v2, v0+$
    jump block2",
    epilogue: "
block2:
    v17 = iadd v2, v3«
    v#8 = uload32 notrap v0+$
    v#7 = bxor v<7, v#8»
    return v#7",
    ..ROW
};

/// A loop that copies between two pointers of its own per piece, any two of which may overlap.
pub const POINTER_STREAMS: Shape = Shape {
    name: "pointer_streams",
    prologue: "«
    v#2 = uload8.i64 v0+#
    v#3 = iadd v0, v#2
    v#4 = iadd v1, v#2»
    jump block1(v2)
block1(v4: i64):",
    piece: "
    v#5 = iadd v#3, v4
    v#1 = uload8.i64 v#4
    istore8 v#1, v#5",
    ..LOOP_BLOCK
};

/// A table whose arms each pass a constant to a second table, which has an arm per piece too.
pub const FLAG_SWITCH: Shape = Shape {
    name: "flag_switch",
    prologue: "
    v4 = ireduce.i32 v2
    br_table v4, block2, [«block#0, »block2]",
    piece: "
block#0:
    v#1 = iconst.i32 <
    istore32 v2, v0+$
    jump block1(v#1)
block#1:
    istore32.i64 v5, v1+$
    jump block2",
    epilogue: "
block1(v6: i32):
    v5 = uextend.i64 v6
    br_table v6, block2, [«block#1, »block2]
block2:
    return v2",
    ..ROW
};

/// A loop in which each invariant load gives the address of the next.
pub const LOAD_CHAIN: Shape = Shape {
    name: "load_chain",
    prologue: "
    jump block1(v2)
block1(v4: i64):
    v11 = band v2, v3",
    piece: "
    v#2 = iadd v0, v<1
    v#1 = uload8.i64 v#2+#
    v#3 = iadd v1, v4
    istore8 v#1, v#3",
    ..LOOP_BLOCK
};

/// One slot with a field and a way out per piece. All the fields are read where the ways meet.
pub const ONE_SLOT_FIELDS: Shape = Shape {
    name: "one_slot_fields",
    preamble: "
    ss0 = explicit_slot 1$",
    prologue: "
    v4 = stack_addr.i64 ss0«
    istore32 notrap v2, v4+$»
    jump block20",
    piece: "
block#0:
    v#1 = uload32 v0+$
    istore32 notrap v#1, v4+$
    brif v#1, block^0, block2",
    epilogue: "
block^0:
    jump block2
block2:
    v17 = iadd v2, v3«
    v#8 = uload32 notrap v4+$
    v#7 = bxor v<7, v#8»
    return v#7",
};
