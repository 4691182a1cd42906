//! Puts the vector nests, and the tests that they need, ahead of the scalar one.

use super::columns::{Columns, MAX_WIDTH};
use super::lanes::{Lanes, Width};
use crate::cfg::Edge;
use crate::context::Context;
use crate::edit;
use crate::ir::Linear;
use crate::lineage::Role;
use crate::loops::{Body, Guard, Recurrence, ScalarEvolution};
use crate::passes::vectorize::emit::Emitter;
use crate::passes::vectorize::loops::pages::PAGE;
use crate::passes::vectorize::loops::room::{Position, Room};
use crate::passes::vectorize::loops::stage::Point;
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};

/// Fewer rows than this do not pay for the tests.
const MIN_ROWS: u32 = 2;

pub(super) fn apply(
    cx: &mut Context,
    mut body: Body,
    evolution: Rc<ScalarEvolution>,
    columns: &Columns,
    lanes: &Lanes,
) {
    cx.hoist_pure(&body, &body.blocks);
    let (gate, args) = (body.preheader, body.entry_edge().args(cx.func()));
    let state: Vec<_> = args.iter().filter_map(BlockArg::as_value).collect();
    let scalar = cx.add_reentry(&mut body);
    let least = lanes.widths[lanes.widths.len() - 1].lanes as i64 + i64::from(columns.may_fault);

    let mut guard = Guard::new(cx, gate, scalar, &args).about(evolution, &body, Edge::new(gate, 0));
    let count = guard.count(&columns.outer_exit, least as u32);
    guard.assume(columns.assumptions);
    let corners: Vec<_> = columns
        .indices
        .iter()
        .map(|it| guard.range(&it.first_row, it.signed))
        .collect();
    let block = guard.finish();
    let mut guard = Guard::new(cx, block, scalar, &args);
    let last_rows = test_rows(&mut guard, columns, count, &corners);
    let mut point = Point {
        block: guard.finish(),
        state,
        count,
    };

    let (mut touch, mut beyond) = (None, None);
    if columns.may_fault {
        let entry = Point::open(cx, point.block, &point.state);
        cx.set_jump(point.block, entry.block, &point.args());
        point = scalar_iteration(cx, &body, &entry);
        let length = cx.append(point.block, |at| {
            let done = at.ins().isub(count, point.count);
            let positions = columns
                .all
                .iter()
                .zip(last_rows)
                .filter(|it| it.0.moves)
                .map(|(column, row)| {
                    let step = i64::from(column.access.size());
                    let travelled = edit::integer(at, I64, step);
                    let travelled = at.ins().imul(done, travelled);
                    Position {
                        lowest: at.ins().iadd(row, travelled),
                        step,
                        width: step,
                    }
                });
            let positions: Vec<_> = positions.collect();
            let mut room = Room::default();
            room.stay_in_pages(at, &positions, true);
            room.length(at, point.count)
        });
        beyond = Some(cx.append(point.block, |at| at.ins().isub(point.count, length)));
        (point.count, touch) = (length, Some(entry.block));
    }
    for width in &lanes.widths {
        point = vector_nest(cx, &body, columns, lanes, width, &point);
    }
    let state = &point.args()[..point.state.len()];
    let Some((touch, beyond)) = touch.zip(beyond) else {
        return cx.set_jump(point.block, scalar, state);
    };
    point.count = cx.append(point.block, |at| at.ins().iadd(point.count, beyond));
    let goes_on = point.has(cx, least);
    cx.set_terminator(point.block, |at| {
        at.ins().brif(goes_on, touch, &point.args(), scalar, state)
    });
}

/// Tests what depends on the inner loop, for `count` columns after the first. Returns the address of
/// each access in the last row of the first column.
fn test_rows(
    guard: &mut Guard,
    columns: &Columns,
    count: Value,
    corners: &[[Value; 2]],
) -> Vec<Value> {
    guard.count(&columns.inner_exit, MIN_ROWS - 1);
    // An index is linear in both counters, so it wraps nowhere if it does not at the corners.
    for (index, corners) in columns.indices.iter().zip(corners) {
        let (ty, goes_down) = (
            index.first_row.ty,
            index.step.as_constant().is_some_and(|it| it < 0),
        );
        let corner = guard.emit(|at| at.ins().ireduce(ty, corners[usize::from(!goes_down)]));
        let rows = Recurrence {
            step: index.step,
            ..Recurrence::invariant(guard.cx.number(corner), ty)
        };
        guard.range(&rows, index.signed);
    }
    let limit = |guard: &mut Guard, step: Linear, cc, bytes| {
        let (step, bytes) = (guard.value(step, I64), guard.constant(bytes));
        guard.require(cc, step, bytes);
    };
    for &index in &columns.tall {
        limit(
            guard,
            columns.all[index].rows.step,
            IntCC::UnsignedGreaterThanOrEqual,
            MAX_WIDTH,
        );
    }
    let (mut spans, mut last_rows) = (Vec::new(), Vec::new());
    for column in &columns.all {
        let size = i64::from(column.access.size());
        if column.moves && columns.may_fault {
            limit(
                guard,
                column.rows.step,
                IntCC::UnsignedLessThanOrEqual,
                PAGE,
            );
        }
        let mut span = guard.span(&column.rows, size);
        guard.emit(|at| {
            let end = at.ins().iadd(span.start, span.size);
            last_rows.push(edit::add_constant(at, end, -size));
            let step = edit::integer(at, I64, size * i64::from(column.moves));
            let travelled = at.ins().imul(count, step);
            span.size = at.ins().iadd(span.size, travelled);
        });
        spans.push(span);
    }
    for &[a, b] in &columns.apart {
        guard.require_apart(spans[a], spans[b]);
    }
    last_rows
}

/// Runs a copy of one iteration, which is not the last, from `from`.
fn scalar_iteration(cx: &mut Context, body: &Body, from: &Point) -> Point {
    let copy = cx.copy_blocks(&body.blocks);
    let (latch, mut args) = (
        copy.block(body.latch()),
        copy.edge(body.back_edge).args(cx.func()),
    );
    let next = Point::open(cx, latch, &from.state);
    args.push(
        cx.append(latch, |at| edit::add_constant(at, from.count, -1))
            .into(),
    );
    cx.set_jump(latch, next.block, &args);
    cx.set_jump(
        from.block,
        copy.block(body.header),
        &from.args()[..from.state.len()],
    );
    cx.set_role(copy.blocks(), Role::Peeled);
    cx.tables.block_marks[from.block].fallback = true;
    next
}

/// Runs a copy of the nest with vectors of `width` from `from`, while enough columns are left.
fn vector_nest(
    cx: &mut Context,
    body: &Body,
    columns: &Columns,
    lanes: &Lanes,
    width: &Width,
    from: &Point,
) -> Point {
    let copy = cx.copy_blocks(&body.blocks);
    let mut scalars = |_: &mut Context, _, value, _| copy.value(value);
    let mut emitter = Emitter::new(&width.code, &mut scalars);
    let mut scalar_params = Vec::<(Block, Vec<bool>)>::new();
    for &original in &body.blocks {
        let (block, params) = (
            copy.block(original),
            cx.func().dfg.block_params(original).to_vec(),
        );
        scalar_params.push((
            block,
            params
                .iter()
                .map(|it| width.params.contains_key(it))
                .collect(),
        ));
        for &reg in params
            .iter()
            .filter_map(|it| width.params.get(it))
            .flatten()
        {
            emitter.bind(reg, cx.push_param(block, width.code.ty(reg)));
        }
        emitter.forget_computed();
        for inst in cx.func().layout.block_insts(original).collect::<Vec<_>>() {
            for &reg in width.accesses.get(&inst).into_iter().flatten() {
                emitter.access(cx, copy.inst(inst), reg);
            }
        }
        for edge in cx
            .graph()
            .edges(original)
            .map(|it| it.0)
            .collect::<Vec<_>>()
        {
            for value in emitter.values(cx, block, width.args.get(&edge).map_or(&[], |it| it)) {
                cx.push_arg(copy.edge(edge), value);
            }
        }
    }
    let (header, latch) = (copy.block(body.header), copy.block(body.latch()));
    let mut next = Point {
        block: latch,
        state: cx.func().dfg.block_params(header).to_vec(),
        count: cx.push_param(header, I64),
    };
    cx.append(latch, |at| {
        for (counter, step) in next.state.iter_mut().zip(&columns.steps) {
            *counter = edit::add_constant(at, *counter, step * width.lanes as i64);
        }
        next.count = edit::add_constant(at, next.count, -(width.lanes as i64));
    });
    let join = Point::open(cx, latch, &from.state);
    for point in [&next, from] {
        let (has_vector, args) = (point.has(cx, width.lanes as i64), point.args());
        cx.set_terminator(point.block, |at| {
            at.ins().brif(has_vector, header, &args, join.block, &args)
        });
    }
    for (block, is_replaced) in scalar_params {
        cx.replace_params(block, |position| {
            (is_replaced.get(position) == Some(&true)).then_some(None)
        });
    }
    for &inst in lanes.replaced.iter().rev() {
        cx.remove_inst(copy.inst(inst));
    }
    cx.set_role(copy.blocks(), Role::Vector);
    cx.tables.block_marks[header].fallback = true;
    join
}
