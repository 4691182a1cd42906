//! Puts the vector loops of a plan, and the control around them, ahead of the scalar loop.
//!
//! ```text
//! tests --> strip --> wide stage --> narrow stage --+--> the loop's exit, if nothing is left
//!   |         ^                                     +--> the scalar loop, if little is
//!   |         +------- a few scalar steps <---------+
//!   +--> the scalar loop
//! ```

use super::pages::Strips;
use super::plan::{Latest, Plan};
use super::room::{Position, Room};
use super::stage::{self, Point, Replay};
use crate::cfg::Edge;
use crate::context::Context;
use crate::edit;
use crate::ir;
use crate::lineage::{Requirement, Role};
use crate::loops::{Body, Guard, ScalarEvolution};
use crate::passes::vectorize::emit;
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};

/// After vectors have given up, this many scalar iterations run before they try again.
const PAUSE: i64 = 64;

/// How far vectors follow a loop that has no counted exit. An index must not wrap within that.
const HORIZON: i64 = 1 << 26;

struct Builder<'a> {
    plan: &'a Plan,
    body: Body,
    /// Enters the scalar loop, with its parameters.
    scalar: Block,
}

/// How vectors that have run the last iteration leave.
struct Finish {
    edge: Edge,
    args: Vec<Latest>,
    /// Whether no other exit comes first, if there are others.
    is_taken: Option<Value>,
}

pub(super) fn apply(cx: &mut Context, mut body: Body, evolution: Rc<ScalarEvolution>, plan: &Plan) {
    let (gate, args) = (body.preheader, body.entry_edge().args(cx.func()));
    let state: Vec<_> = args.iter().filter_map(BlockArg::as_value).collect();
    cx.tables.block_marks[body.header].fallback = true;
    let scalar = cx.add_reentry(&mut body);
    let builder = Builder { plan, body, scalar };
    let mut finish = builder.finish(cx);

    let mut guard =
        Guard::new(cx, gate, scalar, &args).about(evolution, &builder.body, Edge::new(gate, 0));
    let count = builder.count(&mut guard, &mut finish);
    guard.assume(plan.iteration.assumptions);
    for sides in &plan.iteration.equalities {
        let [a, b] = sides.map(|address| guard.value(address, I64));
        guard.require(IntCC::Equal, a, b);
    }
    plan.tests
        .iter()
        .for_each(|test| test.require(&mut guard, &plan.groups));
    let entry = Point {
        block: guard.finish(),
        state,
        count,
    };

    let strip = Point::open(cx, entry.block, &entry.state);
    let steps = plan.takes_steps().then(|| builder.steps(cx, &strip));
    match steps.filter(|_| plan.lead_in > 0) {
        Some(steps) => {
            let length = cx.append(entry.block, |at| {
                edit::integer(at, I64, plan.lead_in as i64)
            });
            cx.set_jump(
                entry.block,
                steps,
                &[&entry.args()[..], &[length.into()]].concat(),
            );
        }
        None => cx.set_jump(entry.block, strip.block, &entry.args()),
    }
    cx.tables.block_marks[strip.block].fallback = true;

    let length = builder.strip_length(cx, &strip);
    // Cranelift computes an operation with two results where it stands, so one register is enough
    // to remember the rest across the stages.
    let beyond = (length != strip.count).then(|| {
        cx.append(strip.block, |at| {
            at.ins().usub_overflow(strip.count, length).0
        })
    });
    let mut point = Point {
        count: length,
        ..strip.clone()
    };
    for round in &plan.stages {
        point = stage::build(
            cx,
            &plan.iteration,
            round,
            &point,
            [builder.body.header, scalar],
        );
    }
    let unused = point.count;
    if let Some(beyond) = beyond {
        point.count = cx.append(point.block, |at| at.ins().iadd(beyond, unused));
    }
    builder.store_deferred(cx, &point);
    if let Some(finish) = finish {
        point.block = builder.leave_if_done(cx, &point, &finish);
    }
    builder.go_on(cx, &point, unused, steps);
    cx.set_role(&builder.body.blocks, Role::Remainder);
    describe(cx, builder.body.header, plan);
}

/// Records what is tested, for reports.
fn describe(cx: &mut Context, header: Block, plan: &Plan) {
    let access = |stream: usize| plan.iteration.streams[stream].access.inst;
    cx.note_guard(header, Requirement::Iterations(plan.least_iterations));
    for [a, b] in plan.tests.iter().map(|test| test.streams) {
        cx.note_guard(header, Requirement::Apart(access(a), access(b)));
    }
    let moving = plan.groups.windows.iter().filter(|window| window.step != 0);
    for window in moving.filter(|_| plan.strips != Strips::None) {
        cx.note_guard(header, Requirement::SamePage(access(window.leader)));
    }
}

impl Builder<'_> {
    /// The way out at the latch, if all that it passes on can be had between iterations. Otherwise
    /// the last iteration is left to the scalar loop.
    fn finish(&self, cx: &Context) -> Option<Finish> {
        let exit = self
            .plan
            .counted
            .iter()
            .find(|exit| exit.block() == self.body.latch())?;
        let latest =
            |arg: &BlockArg| Latest::of(cx, &self.body, &self.plan.iteration, arg.as_value()?);
        Some(Finish {
            edge: exit.edge,
            args: exit
                .edge
                .args(cx.func())
                .iter()
                .map(latest)
                .collect::<Option<_>>()?,
            is_taken: None,
        })
    }

    /// Requires that there are enough iterations, and returns how many vectors may run.
    fn count(&self, guard: &mut Guard, finish: &mut Option<Finish>) -> Value {
        let (mut own, mut others) = (None, None);
        for exit in &self.plan.counted {
            let last = guard.last_iteration(exit);
            if finish.as_ref().is_some_and(|it| it.edge == exit.edge) {
                own = Some(last);
            } else {
                others =
                    Some(others.map_or(last, |least| guard.emit(|at| at.ins().umin(least, last))));
            }
        }
        let (last, count) = match (own, others, finish) {
            (Some(own), Some(others), Some(finish)) => guard.emit(|at| {
                let is_taken = at.ins().icmp(IntCC::UnsignedLessThan, own, others);
                finish.is_taken = Some(is_taken);
                let (last, one_more) =
                    (at.ins().umin(own, others), at.ins().uextend(I64, is_taken));
                (last, at.ins().iadd(last, one_more))
            }),
            (Some(own), ..) => (own, guard.emit(|at| edit::add_constant(at, own, 1))),
            _ => {
                let last = others.unwrap_or_else(|| guard.constant(HORIZON));
                (last, last)
            }
        };
        let is_exact = own.is_some() && others.is_none();
        guard.require_count(
            &self.plan.counted,
            last,
            self.plan.least_iterations - u32::from(is_exact),
        );
        count
    }

    /// Makes a copy of the scalar loop that goes on to `strip` after some iterations. The block that
    /// enters it takes the parameters of a point, and then that number.
    fn steps(&self, cx: &mut Context, strip: &Point) -> Block {
        let entry = Point::open(cx, strip.block, &strip.state);
        let length = cx.push_param(entry.block, I64);
        let copy = cx.copy_blocks(&self.body.blocks);
        let (header, latch) = (
            copy.block(self.body.header),
            cx.split_edge(copy.edge(self.body.back_edge)),
        );
        let (state, left) = (
            Edge::new(latch, 0).args(cx.func()),
            cx.push_param(header, I64),
        );
        let left = cx.append(latch, |at| edit::add_constant(at, left, -1));
        let count = cx.append(entry.block, |at| at.ins().isub(entry.count, length));
        let [again, onward] = [left, count].map(|last| [&state[..], &[last.into()]].concat());
        cx.set_terminator(latch, |at| {
            at.ins().brif(left, header, &again, strip.block, &onward)
        });
        cx.set_jump(
            entry.block,
            header,
            &Point {
                count: length,
                ..entry.clone()
            }
            .args(),
        );
        cx.tables.block_marks[entry.block].fallback = true;
        cx.set_role(copy.blocks(), Role::Strips);
        entry.block
    }

    /// How many of the iterations that are left at `strip` vectors may run at a stretch.
    fn strip_length(&self, cx: &mut Context, strip: &Point) -> Value {
        let (plan, end) = (self.plan, ir::terminator(cx.func(), strip.block));
        if plan.strips == Strips::None && plan.obstacles.is_empty() {
            return strip.count;
        }
        let mut replay = Replay::new(&plan.iteration, &strip.state);
        let positions = plan.groups.windows.iter().map(|window| {
            let leader = plan.iteration.streams[window.leader].access;
            let pointer = replay.value(cx, end, leader.pointer, 0);
            Position {
                lowest: cx.insert(end, |at| {
                    edit::add_constant(at, pointer, leader.offset.into())
                }),
                step: window.step,
                width: window.width,
            }
        });
        let mut positions: Vec<_> = positions.collect();
        cx.insert(end, |at| {
            let mut room = Room::default();
            for &[window, obstacle] in &plan.obstacles {
                room.stay_clear(at, positions[window], positions[obstacle]);
            }
            positions.retain(|it| it.step != 0 && plan.strips != Strips::None);
            room.stay_in_pages(at, &positions, plan.strips == Strips::AfterTouch);
            room.length(at, strip.count)
        })
    }

    fn latest(
        &self,
        cx: &mut Context,
        point: &Point,
        replay: &mut Replay,
        latest: Latest,
    ) -> Value {
        match latest {
            Latest::Param(position) => point.state[position],
            Latest::Computed(value) => {
                replay.value(cx, ir::terminator(cx.func(), point.block), value, -1)
            }
        }
    }

    /// Makes the last of the stores that go to one place in every iteration.
    fn store_deferred(&self, cx: &mut Context, point: &Point) {
        let Plan {
            iteration, groups, ..
        } = self.plan;
        let mut replay = Replay::new(iteration, &point.state);
        for group in groups
            .groups
            .iter()
            .filter(|group| groups.is_deferred(group))
        {
            let store = iteration.streams[group.first].access;
            let value =
                Latest::of(cx, &self.body, iteration, store.value).expect("the plan has found it");
            let operands = [value, Latest::Computed(store.pointer)]
                .map(|it| self.latest(cx, point, &mut replay, it));
            let (mut operands, end) =
                (operands.into_iter(), ir::terminator(cx.func(), point.block));
            cx.insert_copy(store.inst, end, |_| {
                operands.next().expect("a value and a pointer")
            });
        }
    }

    /// Returns the block that follows `point` if some iteration is left.
    fn leave_if_done(&self, cx: &mut Context, point: &Point, finish: &Finish) -> Block {
        let [done, next] = [(); 2].map(|()| emit::open_block(cx, point.block, &[]));
        cx.set_terminator(point.block, |at| {
            at.ins().brif(point.count, next, &[], done, &[])
        });
        let (point, mut replay) = (
            Point {
                block: done,
                ..point.clone()
            },
            Replay::new(&self.plan.iteration, &point.state),
        );
        let args: Vec<BlockArg> = finish
            .args
            .iter()
            .map(|&it| self.latest(cx, &point, &mut replay, it).into())
            .collect();
        let (exit, state) = (
            finish.edge.target(cx.func()),
            &point.args()[..point.state.len()],
        );
        cx.set_terminator(done, |at| match finish.is_taken {
            Some(is_taken) => at.ins().brif(is_taken, exit, &args, self.scalar, state),
            None => at.ins().jump(exit, &args),
        });
        next
    }

    /// Takes scalar steps from `point` if a vector can follow them, and else enters the scalar loop.
    /// The stages have left `unused` iterations of their strip.
    fn go_on(&self, cx: &mut Context, point: &Point, unused: Value, steps: Option<Block>) {
        let (args, lanes) = (point.args(), self.plan.least_lanes() as i64);
        let state = &args[..point.state.len()];
        let Some(steps) = steps else {
            return cx.set_jump(point.block, self.scalar, state);
        };
        let (length, is_worthwhile) = cx.append(point.block, |at| {
            let mut length = edit::integer(at, I64, lanes);
            if self.plan.is_unsure {
                let gave_up = at
                    .ins()
                    .icmp(IntCC::UnsignedGreaterThanOrEqual, unused, length);
                let pause = edit::integer(at, I64, PAUSE);
                length = at.ins().select(gave_up, pause, length);
            }
            let needed = edit::add_constant(at, length, lanes);
            (
                length,
                at.ins()
                    .icmp(IntCC::UnsignedGreaterThanOrEqual, point.count, needed),
            )
        });
        let onward = [&args[..], &[length.into()]].concat();
        cx.set_terminator(point.block, |at| {
            at.ins()
                .brif(is_worthwhile, steps, &onward, self.scalar, state)
        });
    }
}
