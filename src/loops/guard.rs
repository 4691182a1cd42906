//! Builds the run-time tests that stand ahead of a specialised piece of code.
//!
//! Each requirement is a branch to a fallback block.
//! Nothing here loads or traps. Ranges are computed in 64 bits: the iteration count is required to
//! be below 2^31 and steps are small, so that no distance overflows.

use super::evolution::{Assumptions, CountedExit, MAX_STEP, Recurrence, ScalarEvolution};
use super::{Body, Loop};
use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit::{self, Expander};
use crate::ir::{self, Linear};
use crate::lineage::Role;
use crate::ranges::{Claim, Ranges};
use alloc::rc::Rc;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Type, Value};
use smallvec::SmallVec;

const MAX_ITERATIONS: i64 = 1 << 31;

/// About how many slots one requirement takes.
pub(crate) const REQUIREMENT_COST: f32 = 4.0;

/// A chain of tests under construction.
pub(crate) struct Guard<'a, 'cx> {
    pub cx: &'a mut Context<'cx>,
    /// The block that all tests so far lead to. It ends in the jump to the guarded code.
    block: Block,
    fallback: Block,
    fallback_args: SmallVec<[BlockArg; 8]>,
    expander: Expander,
    required: SmallVec<[(IntCC, Linear, Linear); 8]>,
    evolution: Option<Rc<ScalarEvolution>>,
    /// The last iteration that ranges cover, as an `i64`; the first is number zero.
    horizon: Option<Value>,
    assumed: Assumptions,
    ranges: FxHashMap<(Recurrence, bool), [Value; 2]>,
}

/// Where a run of bytes starts, and how many there are. It may wrap round the address space.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: Value,
    pub size: Value,
}

impl<'a, 'cx> Guard<'a, 'cx> {
    /// Puts tests ahead of the `jump` that ends `block`. If one fails, `fallback` runs with `args`.
    pub(crate) fn new(
        cx: &'a mut Context<'cx>,
        block: Block,
        fallback: Block,
        args: &[BlockArg],
    ) -> Self {
        debug_assert!(cx.ends_in_jump(block));
        Self {
            cx,
            block,
            fallback,
            fallback_args: args.into(),
            expander: Expander::default(),
            required: SmallVec::new(),
            evolution: None,
            horizon: None,
            assumed: Assumptions::default(),
            ranges: FxHashMap::default(),
        }
    }

    /// Puts tests on the way into `lp`, about its iterations from the first on. Afterwards, give the
    /// loop the preheader that [`Self::finish`] returns.
    pub(crate) fn ahead_of(
        cx: &'a mut Context<'cx>,
        lp: &Loop,
        fallback: Block,
        args: &[BlockArg],
    ) -> Self {
        let (body, evolution) = (lp.body(), lp.evolution(cx));
        Self::new(cx, body.preheader, fallback, args).about(evolution, &body, body.entry_edge())
    }

    /// Lets the tests speak of `evolution`, in which iteration zero is the one that `entry` starts.
    pub(crate) fn about(
        mut self,
        evolution: Rc<ScalarEvolution>,
        body: &Body,
        entry: Edge,
    ) -> Self {
        let params = self.cx.func().dfg.block_params(body.header).iter();
        for (position, &param) in params.enumerate() {
            let arg = self.cx.arg(entry, position).expect("a jump passes values");
            self.expander.rename(param, arg);
        }
        self.evolution = Some(evolution);
        self
    }

    /// Has `value`, which is defined above the tests, stand for `leaf` in every number.
    pub(crate) fn rename(&mut self, leaf: Value, value: Value) {
        self.expander.rename(leaf, value);
    }

    /// The block that is reached if all tests pass.
    pub(crate) fn finish(self) -> Block {
        self.block
    }

    /// Emits pure instructions after the tests so far.
    pub(crate) fn emit<R>(&mut self, build: impl FnOnce(&mut FuncCursor) -> R) -> R {
        self.cx.append(self.block, build)
    }

    /// Computes `number`, of type `ty`.
    pub(crate) fn value(&mut self, number: Linear, ty: Type) -> Value {
        self.expander.expand(self.cx, self.block, number, ty)
    }

    /// The `i64` constant `bits`.
    pub(crate) fn constant(&mut self, bits: i64) -> Value {
        self.emit(|at| edit::integer(at, I64, bits))
    }

    /// Goes on only if `lhs cc rhs`.
    pub(crate) fn require(&mut self, cc: IntCC, lhs: Value, rhs: Value) {
        let [a, b] = [lhs, rhs].map(|side| self.cx.number(side));
        if self.required.contains(&(cc, a, b)) {
            return;
        }
        self.required.push((cc, a, b));
        let constants = a.as_constant().zip(b.as_constant());
        let fails = match constants.map(|(a, b)| ir::compare(cc, a, b)) {
            Some(true) => return,
            // A constant lets the cleanup delete the copy, which can never run.
            Some(false) => self.constant(1),
            None => self.emit(|at| at.ins().icmp(cc.complement(), lhs, rhs)),
        };
        self.require_flag(fails, false);
    }

    /// Like [`Self::require`], for what the code ahead of the tests has probably made sure of.
    fn confirm(&mut self, cc: IntCC, lhs: Value, rhs: Value) {
        let ty = self.cx.func().dfg.value_type(lhs);
        let claim = Claim {
            cc,
            lhs: self.cx.number(lhs),
            rhs: self.cx.number(rhs),
            ty,
        };
        if !Ranges::default().proves(self.cx, self.block, claim) {
            self.require(cc, lhs, rhs);
        }
    }

    /// Goes on only if `flag` is non-zero (or zero, if not `holds`).
    pub(crate) fn require_flag(&mut self, flag: Value, holds: bool) {
        self.cx.set_role(&[self.block], Role::Guard);
        let (fallback, args) = (self.fallback, &self.fallback_args);
        self.block = self
            .cx
            .branch_unless(self.block, flag, holds, fallback, args);
    }

    /// The number of the iteration that leaves by `exit`, if no other exit comes first. It is
    /// meaningful only once [`Self::require_count`] has accepted it, or a smaller one.
    pub(crate) fn last_iteration(&mut self, exit: &CountedExit) -> Value {
        let ty = exit.counter.ty;
        let [first, bound] = [exit.counter, exit.bound].map(|side| self.value(side.start, ty));
        let (from, to) = if exit.ascends {
            (first, bound)
        } else {
            (bound, first)
        };
        if exit.cc != IntCC::NotEqual {
            // A counter that is past its bound would look far from it.
            self.confirm(at_most(exit.is_signed()), from, to);
        }
        let distance = self.emit(|at| {
            let distance = at.ins().isub(to, from);
            edit::extend(at, distance, false)
        });
        if exit.speed.as_constant() == Some(1) {
            return self.emit(|at| edit::add_constant(at, distance, exit.is_inclusive().into()));
        }
        let speed = self.step(exit.speed, ty);
        if exit.speed.as_constant().is_none() {
            let zero = self.constant(0);
            self.require(IntCC::NotEqual, speed, zero);
        }
        let last = self.emit(|at| {
            // Should the sum wrap, this is zero, and so too few.
            let passed = edit::add_constant(at, distance, i64::from(exit.is_inclusive()) - 1);
            let rounded = at.ins().iadd(passed, speed);
            at.ins().udiv(rounded, speed)
        });
        if exit.cc == IntCC::NotEqual {
            let travelled = self.emit(|at| at.ins().imul(last, speed));
            self.require(IntCC::Equal, travelled, distance);
        }
        last
    }

    /// Requires that `last`, which is at most the [last iteration](Self::last_iteration) of each of
    /// `exits`, is at least `min` and not huge, and that no earlier iteration takes one of them.
    /// Ranges then cover the iterations up to `last`.
    pub(crate) fn require_count(&mut self, exits: &[CountedExit], last: Value, min: u32) {
        let min = i64::from(min).clamp(1, MAX_ITERATIONS / 2);
        let surplus = self.emit(|at| edit::add_constant(at, last, -min));
        let limit = self.constant(MAX_ITERATIONS - min);
        self.require(IntCC::UnsignedLessThan, surplus, limit);
        self.horizon = Some(last);
        for exit in exits.iter().filter(|exit| !exit.always_ends()) {
            for side in [exit.counter, exit.bound] {
                self.assume(side.assumptions);
                if exit.cc != IntCC::NotEqual {
                    self.range(&side, exit.is_signed());
                }
            }
        }
    }

    /// Both of the above for one exit. Returns the number of the last iteration.
    pub(crate) fn count(&mut self, exit: &CountedExit, min: u32) -> Value {
        let last = self.last_iteration(exit);
        self.require_count(core::slice::from_ref(exit), last, min);
        last
    }

    /// Has ranges cover only the iterations up to `last`, which is not negative and no later than before.
    pub(crate) fn narrow_horizon(&mut self, last: Value) {
        self.horizon = Some(last);
        self.ranges.clear();
    }

    /// Requires that the indices under some recurrences do not wrap.
    pub(crate) fn assume(&mut self, assumptions: Assumptions) {
        let new = assumptions.without(self.assumed);
        self.assumed = self.assumed.union(new);
        let no_wraps = self.evolution.as_ref().map(|it| it.no_wraps(new));
        for no_wrap in no_wraps.into_iter().flatten() {
            self.range(&no_wrap.narrow, no_wrap.signed);
        }
    }

    /// The least and the most that `recurrence` can be, as `i64`s, having required that it does not wrap.
    pub(crate) fn range(&mut self, recurrence: &Recurrence, signed: bool) -> [Value; 2] {
        if let Some(&range) = self.ranges.get(&(*recurrence, signed)) {
            return range;
        }
        let (reach, ty) = (self.reach(recurrence), recurrence.ty);
        let start = self.value(recurrence.start, ty);
        let first = self.emit(|at| edit::extend(at, start, signed));
        let mut range = [first; 2];
        for (end, cc) in [(0, at_most(signed)), (1, at_most(signed).swap_args())] {
            let Some(distance) = reach[end] else { continue };
            range[end] = self.emit(|at| at.ins().iadd(first, distance));
            if ty == I64 {
                self.require(cc, range[end], first);
            } else {
                let wrapped = self.emit(|at| edit::wrap(at, range[end], ty, signed));
                self.require(IntCC::Equal, range[end], wrapped);
            }
        }
        self.ranges.insert((*recurrence, signed), range);
        range
    }

    /// The bytes that accesses of `size` bytes at the 64-bit `address` touch.
    pub(crate) fn span(&mut self, address: &Recurrence, size: i64) -> Span {
        let [below, above] = self.reach(address);
        let mut span = Span {
            start: self.value(address.start, I64),
            size: self.constant(size),
        };
        self.emit(|at| {
            if let Some(below) = below {
                span.start = at.ins().iadd(span.start, below);
                span.size = at.ins().isub(span.size, below);
            }
            if let Some(above) = above {
                span.size = at.ins().iadd(span.size, above);
            }
        });
        span
    }

    /// Requires that two spans share no byte, in one comparison.
    pub(crate) fn require_apart(&mut self, a: Span, b: Span) {
        let (distance, limit) = self.emit(|at| {
            let spread = edit::add_constant(at, a.size, -1);
            let distance = at.ins().isub(a.start, b.start);
            (
                at.ins().iadd(distance, spread),
                at.ins().iadd(b.size, spread),
            )
        });
        self.require(IntCC::UnsignedGreaterThanOrEqual, distance, limit);
    }

    /// How far below and above its start `recurrence` can get, where that is not zero.
    fn reach(&mut self, recurrence: &Recurrence) -> [Option<Value>; 2] {
        self.assume(recurrence.assumptions);
        let Recurrence {
            step,
            spread,
            slack,
            ty,
            ..
        } = *recurrence;
        let mut reach = [None, None];
        if recurrence.moves() {
            let last = self.horizon.expect("the iterations have been counted");
            let steps = match step.as_constant() {
                Some(step) => [step.min(0), (step + spread).max(0)]
                    .map(|step| (step != 0).then(|| self.constant(step))),
                None => {
                    let step = self.step(step, ty);
                    [
                        None,
                        Some(self.emit(|at| edit::add_constant(at, step, spread))),
                    ]
                }
            };
            reach = steps.map(|step| step.map(|step| self.emit(|at| at.ins().imul(last, step))));
        }
        reach[1] = match reach[1] {
            Some(above) => Some(self.emit(|at| edit::add_constant(at, above, slack))),
            None => (slack != 0).then(|| self.constant(slack)),
        };
        reach
    }

    /// `step` as an `i64`, having required that it is small and not negative.
    fn step(&mut self, step: Linear, ty: Type) -> Value {
        let narrow = self.value(step, ty);
        let (step, limit) = (
            self.emit(|at| edit::extend(at, narrow, true)),
            self.constant(MAX_STEP),
        );
        self.require(IntCC::UnsignedLessThan, step, limit);
        step
    }
}

fn at_most(signed: bool) -> IntCC {
    match signed {
        true => IntCC::SignedLessThanOrEqual,
        false => IntCC::UnsignedLessThanOrEqual,
    }
}
