//! Strip mining, which keeps other threads from waiting for ever.
//!
//! A shared load that has left a loop no longer sees what another thread writes, and a store that has
//! left is no longer seen. So only a loop with a bounded number of iterations, counted through its
//! nest, may lose one. Any other loop is first cut into *strips*:
//!
//! ```text
//!                                           again(i):  v1 = load v0
//! header(i): v1 = load v0                   header(i, left):
//!            ...                    =>                 ...
//!            brif i < n, header, exit                  brif i < n, latch, exit
//!                                           latch:     brif left - 1, header(i, left - 1), again(i)
//! ```
//!
//! The outer loop has no bound, so nothing shared leaves it in turn. Once the loop's own exit is
//! counted, the two tests are *fused*, and the strips cost nothing per iteration:
//!
//! ```text
//! again(i):  end = min(n, i + length)
//! header(i): ...; brif i < end, header, check
//! check:     brif i < n, again(i), exit
//! ```

use super::evolution::{CountedExit, ScalarEvolution};
use super::{Body, Guard, Invariance, Loop, LoopEntry};
use crate::alias::Location;
use crate::cfg::Edge;
use crate::context::Context;
use crate::cost::Gain;
use crate::edit;
use crate::ir::{self, Comparison, Effects, Test};
use crate::lineage::Role;
use crate::remark::{Reason, Transform};
use alloc::rc::Rc;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use smallvec::SmallVec;

/// The slots that the counter of a strip takes in each iteration, with its register.
const COUNTER_COST: f32 = 2.5;
/// The slots that finding the end of a strip takes, with the test after it.
const ENTRY_COST: f32 = 4.0;
/// What strips add to the size of a function, besides passing the header's parameters around.
const SIZE: usize = 16;
/// A counter must be able to travel a whole strip without coming near its start again.
const MAX_SPAN: i64 = 1 << 30;
/// A shorter strip would not pay for entering it.
const MIN_LENGTH: u64 = 64;

/// What it takes for a loop to lose accesses to shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Staleness {
    /// Nothing: the loop ends soon enough.
    Bounded,
    /// Strips of this many iterations.
    Strips(u32),
}

/// The way back into a loop whose strips are yet to be ended.
#[must_use]
pub(crate) struct Reentry {
    block: Block,
    length: u32,
}

impl Context<'_> {
    /// Whether another thread may be waiting to see a store to `location`, or for a load to see its own.
    pub(crate) fn may_go_stale(&mut self, location: &Location) -> bool {
        !location.readonly
            && !self.is_unshared(location)
            && !self.aliases().is_isolated(location.object)
    }

    /// Whether the branch that ends `block` ends the strips of some loop.
    pub(crate) fn ends_strip(&self, block: Block) -> bool {
        self.strip_length(block) > 0
    }

    fn strip_length(&self, block: Block) -> u32 {
        self.tables.inst_marks[ir::terminator(self.func, block)].strip_length
    }

    /// Half the limit, which leaves room for peeled iterations.
    fn max_strip_length(&self) -> u64 {
        u64::from(self.staleness_limit / 2)
    }
}

impl Loop<'_> {
    /// What it takes for this loop to lose accesses to shared memory, if it may at all.
    pub(crate) fn staleness(&self, cx: &mut Context) -> Result<Staleness, Reason> {
        let limit = cx.max_strip_length();
        let weight = self.iteration_weight(cx).ok_or(Reason::Stale)?;
        // Each effect may be what is left of one iteration of an inner loop.
        let unrolled = match cx.has_unrolled_fully {
            true => self.effects(cx).len().max(1) as u64,
            false => 1,
        };
        let length = limit / weight / unrolled;
        if self.max_iterations(cx).is_some_and(|own| own <= length) {
            Ok(Staleness::Bounded)
        } else if length < MIN_LENGTH.min(limit).max(1) {
            Err(Reason::Stale)
        } else if !cx.has_room(SIZE + 4 * cx.func().dfg.num_block_params(self.header())) {
            Err(Reason::Budget)
        } else {
            Ok(Staleness::Strips(length as u32))
        }
    }

    /// `gain`, less what `staleness` costs once all of `invariance` holds. The loop may then turn out
    /// to need no strips after all.
    pub(crate) fn net_of_strips(
        &self,
        cx: &mut Context,
        staleness: &mut Staleness,
        invariance: Rc<Invariance>,
        mut gain: Gain,
    ) -> Gain {
        let Staleness::Strips(length) = *staleness else {
            return gain;
        };
        let (body, evolution) = (self.body(), ScalarEvolution::new(self.body(), invariance));
        let exits = evolution.counted_exits(cx);
        // Rotation takes a test at the top to the bottom.
        let is_last = |exit: &CountedExit| [body.latch(), body.header].contains(&exit.block());
        if max_iterations(cx, &evolution, &exits).is_some_and(|most| most <= length.into()) {
            *staleness = Staleness::Bounded;
        } else if exits
            .iter()
            .any(|exit| is_last(exit) && can_fuse(cx, exit, length))
        {
            gain.entry_cost += ENTRY_COST;
        } else {
            gain.per_iteration -= COUNTER_COST;
        }
        gain
    }

    /// The most iterations that start each time that the loop is entered.
    pub(crate) fn max_iterations(&self, cx: &mut Context) -> Option<u64> {
        let (evolution, exits) = (self.evolution(cx), self.counted_exits(cx));
        max_iterations(cx, &evolution, exits)
    }

    /// One for an iteration itself, and one for each that it may run of inner loops.
    fn iteration_weight(&self, cx: &mut Context) -> Option<u64> {
        let body = self.body();
        let inner = body
            .blocks
            .iter()
            .filter(|&&it| body.starts_inner_cycle(cx, it));
        let headers: SmallVec<[Block; 4]> = inner.copied().collect();
        // Only a loop that has been visited is known to be a natural one.
        let is_known =
            |header| self.nest.has_visited(header) && cx.graph().preds(header).count() == 2;
        if !headers.iter().all(|&header| is_known(header)) {
            return None;
        }
        headers.into_iter().try_fold(1u64, |sum, header| {
            let inner = cx.body(LoopEntry { header, height: 0 })?;
            if !inner.is_acyclic(cx) {
                return None;
            }
            let invariance = Rc::new(Invariance::of(cx.func(), &inner));
            let evolution = ScalarEvolution::new(Rc::new(inner), invariance);
            let exits = evolution.counted_exits(cx);
            sum.checked_add(max_iterations(cx, &evolution, &exits)?)
        })
    }

    /// The two tests must come last, in either order, with nothing but pure instructions in between.
    pub(super) fn fuse_strips(&self, cx: &mut Context) -> Option<()> {
        let (body, func) = (self.body(), cx.func());
        let (first, latch) = (cx.graph().sole_pred(body.latch())?.from, body.latch());
        let (strip, own) = match (cx.ends_strip(first), cx.ends_strip(latch)) {
            (true, false) => (first, latch),
            (false, true) => (latch, first),
            _ => return None,
        };
        let mut between = func.layout.block_insts(latch).rev().skip(1);
        if func.dfg.num_block_params(latch) > 0 || !between.all(|it| Effects::is_pure(func, it)) {
            return None;
        }
        let ((again, _), length) = (body.exit_of(cx, strip)?, cx.strip_length(strip));
        let exit = *(self.counted_exits(cx).iter()).find(|exit| exit.block() == own)?;
        if !cx.tables.inst_marks[ir::terminator(cx.func, strip)].is_fused
            && can_fuse(cx, &exit, length)
            && cx.attempt(Transform::FuseStrips, Some(body.header), None)
        {
            // The bound may be computed in the loop.
            cx.hoist_pure(&body, &body.blocks);
            let end = self.end_of_strip(cx, &exit, length);
            fuse(cx, &body, first, &exit, again, end);
            let marks = &mut cx.tables.inst_marks[ir::terminator(cx.func, first)];
            (marks.strip_length, marks.is_fused) = (length, true);
        }
        Some(())
    }

    /// A comparison with the counter that implies the loop's own, and fails within `length` iterations.
    fn end_of_strip(&self, cx: &mut Context, exit: &CountedExit, length: u32) -> (IntCC, Value) {
        let (header, ty) = (self.header(), exit.counter.ty);
        let mut code = Guard::ahead_of(cx, self, header, &[]);
        let [first, bound, step] =
            [exit.counter.start, exit.bound.start, exit.counter.step].map(|it| code.value(it, ty));
        code.emit(|at| {
            let count = edit::integer(at, ty, length.into());
            let furthest = match exit.speed.as_constant() {
                Some(speed) if exit.cc == IntCC::NotEqual && speed.count_ones() == 1 => {
                    return (
                        exit.cc,
                        nearer_multiple(at, exit, [first, bound, count], speed),
                    );
                }
                // Such a counter tends to end at zero. It cannot step over all of the last `speed` values.
                Some(speed) if !exit.ascends && !exit.is_signed() => {
                    let span = speed * i64::from(length);
                    let least = edit::integer(at, ty, span + speed - 1);
                    let start = at.ins().umax(first, least);
                    edit::add_constant(at, start, -span)
                }
                // The counter equals this after `length` iterations, whether or not it wraps.
                _ => {
                    let span = at.ins().imul(step, count);
                    at.ins().iadd(first, span)
                }
            };
            nearer_bound(at, exit, furthest, bound)
        })
    }
}

fn max_iterations(
    cx: &mut Context,
    evolution: &ScalarEvolution,
    exits: &[CountedExit],
) -> Option<u64> {
    // The mark counts only where it is on a counted exit, as it is not in a peeled copy.
    let bounds = exits
        .iter()
        .filter_map(|exit| match cx.strip_length(exit.block()) {
            0 => Some(evolution.iteration_bounds(cx, exit)?.1),
            length => Some(length.into()),
        });
    bounds.min()
}

/// For a test of equality, which a counter must not step over.
fn nearer_multiple(
    at: &mut FuncCursor,
    exit: &CountedExit,
    [first, bound, length]: [Value; 3],
    speed: i64,
) -> Value {
    let ty = exit.counter.ty;
    let (scale, mask) = (edit::integer(at, ty, speed), edit::integer(at, ty, -speed));
    let distance = match exit.ascends {
        true => at.ins().isub(bound, first),
        false => at.ins().isub(first, bound),
    };
    let (reachable, span) = (at.ins().band(distance, mask), at.ins().imul(length, scale));
    let travelled = at.ins().umin(reachable, span);
    match exit.ascends {
        true => at.ins().iadd(first, travelled),
        false => at.ins().isub(first, travelled),
    }
}

/// A strict ordering, against the nearer of `furthest` and the loop's own `bound`.
fn nearer_bound(
    at: &mut FuncCursor,
    exit: &CountedExit,
    furthest: Value,
    bound: Value,
) -> (IntCC, Value) {
    // Should this wrap, the strips are merely short.
    let beyond = i64::from(exit.is_inclusive()) * if exit.ascends { 1 } else { -1 };
    let bound = edit::add_constant(at, bound, beyond);
    match (exit.ascends, exit.is_signed()) {
        (true, true) => (IntCC::SignedLessThan, at.ins().smin(furthest, bound)),
        (true, false) => (IntCC::UnsignedLessThan, at.ins().umin(furthest, bound)),
        (false, true) => (IntCC::SignedGreaterThan, at.ins().smax(furthest, bound)),
        (false, false) => (IntCC::UnsignedGreaterThan, at.ins().umax(furthest, bound)),
    }
}

fn can_fuse(cx: &Context, exit: &CountedExit, length: u32) -> bool {
    let span = exit
        .speed
        .as_constant()
        .map_or(0, |speed| speed * i64::from(length));
    exit.bound.is_invariant()
        && exit.counter.assumptions.is_empty()
        && exit.counter.ty.bits() >= 32
        && span <= MAX_SPAN
        && !cx.is_cold(exit.edge.target(cx.func()))
}

/// Has `block`, which leads to the latch, test the counter against `end`, and only beyond the loop
/// tell `exit` from `again`. The strip's own counter is left unused.
fn fuse(
    cx: &mut Context,
    body: &Body,
    block: Block,
    exit: &CountedExit,
    again: Edge,
    (cc, end): (IntCC, Value),
) {
    let test = Test::of(cx.func(), ir::terminator(cx.func(), exit.block()));
    let condition = test.expect("the exit is a `brif`").condition;
    let own = Comparison::of(cx.func(), condition, exit.edge.index == 1);
    let latch = body.latch();
    while ir::first_inst(cx.func(), latch) != ir::terminator(cx.func(), latch) {
        cx.move_to_end(ir::first_inst(cx.func(), latch), block);
    }
    let [onward, again, leave] = [body.back_edge, again, exit.edge]
        .map(|edge| (edge.target(cx.func()), edge.args(cx.func())));
    let check = cx.new_block(block, &[]);
    cx.set_jump(check, leave.0, &leave.1);
    // The comparison is made afresh, since one in the loop would have to be kept in a register.
    let goes_on = cx.append(check, |at| {
        let rhs = own
            .rhs
            .unwrap_or_else(|| edit::integer(at, exit.counter.ty, 0));
        at.ins().icmp(own.cc, own.lhs, rhs)
    });
    cx.set_terminator(check, |at| {
        at.ins().brif(goes_on, again.0, &again.1, leave.0, &leave.1)
    });

    let within = cx.append(block, |at| at.ins().icmp(cc, exit.value, end));
    cx.set_terminator(block, |at| {
        at.ins().brif(within, onward.0, &onward.1, check, &[])
    });
    // The old latch would otherwise still be listed as a way into the header.
    cx.delete_dead_blocks();
}

impl Staleness {
    /// Starts strips ahead of the preheader of `body`, if they are needed. What is then put between
    /// here and the loop runs again for each strip.
    pub(crate) fn open(self, cx: &mut Context, body: &mut Body) -> Option<Reentry> {
        let Self::Strips(length) = self else {
            return None;
        };
        cx.note(Transform::StripMine, Some(body.header), None);
        let block = cx.add_reentry(body);
        cx.tables.block_marks[block].fallback = true;
        cx.set_role(&[block], Role::Strips);
        Some(Reentry { block, length })
    }

    /// Cuts `body` into strips, if they are needed, and brings it up to date.
    pub(crate) fn bound(self, cx: &mut Context, body: &mut Body) {
        if let Some(reentry) = self.open(cx, body) {
            reentry.close(cx, body.preheader);
            *body = cx.body_after(body.preheader).expect("it is still a loop");
        }
    }
}

impl Reentry {
    /// Ends the strips of the loop that `preheader` enters, if it is still one.
    pub(crate) fn close(self, cx: &mut Context, preheader: Block) {
        let Some(body) = cx.body_after(preheader) else {
            return;
        };
        let latch = cx.split_edge(body.back_edge);
        let mut args = Edge::new(latch, 0).args(cx.func());
        let again = cx.new_block(latch, &[]);
        cx.set_cold(again);
        // Parameters that the header has gained since hold what each strip loads afresh.
        cx.set_jump(
            again,
            self.block,
            &args[..cx.func().dfg.num_block_params(self.block)],
        );

        let left = cx.push_param(body.header, I32);
        let length = cx.append(preheader, |at| edit::integer(at, I32, self.length.into()));
        cx.push_arg(body.entry_edge(), length);
        let left = cx.append(latch, |at| edit::add_constant(at, left, -1));
        args.push(left.into());
        cx.set_terminator(latch, |at| {
            at.ins().brif(left, body.header, &args, again, &[])
        });
        cx.tables.inst_marks[ir::terminator(cx.func, latch)].strip_length = self.length;
    }
}
