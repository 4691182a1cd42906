//! Builds the test between the first trip and the fast loop.
//!
//! All ranges are computed in 64 bits from the first trip's values. The trip count is checked to be
//! below 2^31 and the steps are small, so that the distances cannot overflow.

use super::checks::{Check, Condition};
use super::clusters::Extent;
use super::plan::Plan;
use crate::context::Context;
use crate::edit::{self, BlockCopy};
use crate::ir::{self, Comparison};
use crate::loops::{Body, Counter, Evolution, Step};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, InstBuilder, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

const MAX_TRIPS: i64 = 1 << 31;

/// A stride that is only known at run time must be below this.
const MAX_STRIDE: i64 = 1 << 20;

/// Leaves for `fallback` unless all that `plan` assumes holds. `trip` is the peeled first trip.
pub(super) fn build(
    cx: &mut Context,
    body: &mut Body,
    plan: &Plan,
    trip: &BlockCopy,
    fallback: Block,
) {
    let mut guard = Guard {
        cx,
        body,
        plan,
        trip,
        fallback,
        last_trip: None,
        anchors: FxHashMap::default(),
        followed: FxHashSet::default(),
        ranges: FxHashMap::default(),
        required: FxHashSet::default(),
    };
    if let Some(counter) = &plan.counter {
        guard.count_trips(counter);
    }
    // What follows the counter's exit does not run on the last trip.
    let func = guard.cx.func();
    let exit = plan
        .counter
        .and_then(|counter| guard.body.position(counter.block));
    let is_late = |inst| exit.is_some() && exit < guard.body.position(ir::block_of(func, inst));
    let (late, early): (Vec<_>, Vec<_>) = plan.checks.iter().partition(|check| is_late(check.inst));
    let mut stores = guard
        .body
        .insts(func)
        .filter(|&inst| ir::opcode(func, inst).can_store());
    let stores_are_late = stores.all(is_late);
    drop(stores);

    let apart = plan.cells.apart.as_slice();
    let (early_pairs, late_pairs) = apart.split_at(if stores_are_late { 0 } else { apart.len() });
    guard.require_all(early_pairs, &early);
    if !(late_pairs.is_empty() && late.is_empty()) {
        guard.drop_last_trip();
        guard.require_all(late_pairs, &late);
    }
}

struct Guard<'a, 'cx> {
    cx: &'a mut Context<'cx>,
    body: &'a mut Body,
    plan: &'a Plan,
    trip: &'a BlockCopy,
    fallback: Block,
    /// The number of the last trip, where the peeled one is number zero.
    last_trip: Option<Value>,
    anchors: FxHashMap<Value, Value>,
    /// The values whose evolutions have been made sure of.
    followed: FxHashSet<Value>,
    ranges: FxHashMap<(Value, bool), [Value; 2]>,
    required: FxHashSet<(IntCC, ir::Linear, ir::Linear)>,
}

impl Guard<'_, '_> {
    fn emit<R>(&mut self, build: impl FnOnce(&mut FuncCursor) -> R) -> R {
        self.cx.append(self.body.preheader, build)
    }

    fn constant(&mut self, bits: i64) -> Value {
        self.emit(|at| edit::integer(at, I64, bits))
    }

    fn add(&mut self, a: Value, b: Value) -> Value {
        self.emit(|at| at.ins().iadd(a, b))
    }

    fn subtract(&mut self, a: Value, b: Value) -> Value {
        self.emit(|at| at.ins().isub(a, b))
    }

    fn add_constant(&mut self, value: Value, bits: i64) -> Value {
        self.emit(|at| edit::add_constant(at, value, bits))
    }

    fn times(&mut self, value: Value, by: i64) -> Value {
        let by = self.constant(by);
        self.emit(|at| at.ins().imul(value, by))
    }

    fn widen(&mut self, value: Value, signed: bool) -> Value {
        self.emit(|at| edit::extend(at, value, signed))
    }

    /// Goes on only if `lhs cc rhs`.
    fn require(&mut self, cc: IntCC, lhs: Value, rhs: Value) {
        let [a, b] = [lhs, rhs].map(|side| self.cx.number(side));
        if self.required.insert((cc, a, b)) {
            let fails = self.emit(|at| at.ins().icmp(cc.complement(), lhs, rhs));
            self.cx
                .guard_loop(self.body, fails, false, self.fallback, &[]);
        }
    }

    fn require_below(&mut self, value: Value, limit: i64) {
        let limit = self.constant(limit);
        self.require(IntCC::UnsignedLessThan, value, limit);
    }

    fn evolution(&self, value: Value) -> Evolution {
        self.plan
            .evolutions
            .get(&value)
            .copied()
            .unwrap_or(Evolution::INVARIANT)
    }

    /// `value` on the first trip, with its merely bounded parts taken as zero. It is computed afresh
    /// from the loads that the fast loop reuses: that trip's own result may rest on a second load,
    /// which the very overlap that is being tested for has spoilt.
    fn anchor(&mut self, value: Value) -> Value {
        let func = self.cx.func();
        if !self.body.defines(func, value) {
            return value;
        }
        let evolution = self.evolution(value);
        let is_counter = self
            .plan
            .cells
            .counters
            .iter()
            .any(|counter| counter.0 == value);
        let Some(inst) = ir::defining_inst(func, value).filter(|_| !is_counter) else {
            return self.trip.value(value);
        };
        if let Some(&anchor) = self.anchors.get(&value) {
            return anchor;
        }
        let (ty, position) = (func.dfg.value_type(value), func.dfg.value_def(value).num());
        let twin = self.plan.cells.reused.iter().find(|pair| pair.0 == inst);
        let anchor = if evolution.is_bounded_only {
            self.emit(|at| edit::integer(at, ty, 0))
        } else if let Some(&(_, twin)) = twin {
            func.dfg.first_result(self.trip.inst(twin))
        } else {
            // This recursion is bounded by the size limit on versioned loops.
            let args: SmallVec<[_; 4]> = ir::arguments(func, inst)
                .into_iter()
                .map(|arg| self.anchor(arg))
                .collect();
            if ir::opcode(self.cx.func(), inst) == Opcode::UaddOverflowTrap {
                self.add(args[0], args[1])
            } else {
                let (mut args, before) = (
                    args.into_iter(),
                    ir::terminator(self.cx.func(), self.body.preheader),
                );
                let copy = self
                    .cx
                    .insert_copy(inst, before, |old| args.next().unwrap_or(old));
                self.cx.func().dfg.inst_results(copy)[position]
            }
        };
        self.anchors.insert(value, anchor);
        anchor
    }

    /// Requires that no operand of an extension under `value` wraps, so that its evolution holds.
    fn follow(&mut self, value: Value) {
        let evolution = self.evolution(value);
        if evolution == Evolution::INVARIANT
            || evolution.is_bounded_only
            || !self.followed.insert(value)
        {
            return;
        }
        let func = self.cx.func();
        let Some(inst) = ir::defining_inst(func, value) else {
            return;
        };
        let (opcode, args) = (ir::opcode(func, inst), ir::arguments(func, inst));
        if matches!(opcode, Opcode::Uextend | Opcode::Sextend) {
            self.range(args[0], opcode == Opcode::Sextend);
        } else if !opcode.can_load() {
            args.into_iter().for_each(|arg| self.follow(arg));
        }
    }

    /// How far below and above its anchor `value` can get.
    fn reach(&mut self, value: Value) -> [Value; 2] {
        self.follow(value);
        let Evolution { step, slack, .. } = self.evolution(value);
        let zero = self.constant(0);
        let trips = self.last_trip.unwrap_or(zero);
        let (below, above) = match step {
            Step::Between(least, most) => (
                self.times(trips, least.min(0)),
                self.times(trips, most.max(0)),
            ),
            Step::Scaled(stride, factor) => {
                let step = self.stride(stride, factor);
                (zero, self.emit(|at| at.ins().imul(trips, step)))
            }
        };
        [below, self.add_constant(above, slack)]
    }

    /// The least and the most that `value` is on any trip, having required that it does not wrap.
    fn range(&mut self, value: Value, signed: bool) -> [Value; 2] {
        if let Some(&range) = self.ranges.get(&(value, signed)) {
            return range;
        }
        let (reach, anchor) = (self.reach(value), self.anchor(value));
        let first = self.widen(anchor, signed);
        let ty = self.cx.func().dfg.value_type(value);
        let range = reach.map(|distance| self.add(first, distance));
        let at_most = if signed {
            IntCC::SignedLessThanOrEqual
        } else {
            IntCC::UnsignedLessThanOrEqual
        };
        for (end, cc) in [(0, at_most), (1, at_most.swap_args())] {
            if self.cx.number(reach[end]).as_constant() == Some(0) {
                continue;
            } else if ty == I64 {
                self.require(cc, range[end], first);
            } else {
                let back = self.emit(|at| edit::wrap(at, range[end], ty, signed));
                self.require(IntCC::Equal, range[end], back);
            }
        }
        self.ranges.insert((value, signed), range);
        range
    }

    /// Estimates the last trip, and requires that the loop is left by then.
    fn count_trips(
        &mut self,
        &Counter {
            value,
            step,
            cc,
            bound,
            ..
        }: &Counter,
    ) {
        let ty = self.cx.func().dfg.value_type(value);
        let first = self.anchor(value);
        let bound = match bound {
            Some(bound) => self.anchor(bound),
            None => self.emit(|at| edit::integer(at, ty, 0)),
        };
        // The first trip went on, so the bound is still ahead.
        let ascends = step.exact().is_none_or(|step| step > 0);
        let distance = match ascends {
            true => self.subtract(bound, first),
            false => self.subtract(first, bound),
        };
        let distance = self.widen(distance, false);
        let is_inclusive = matches!(
            cc.unsigned(),
            IntCC::UnsignedLessThanOrEqual | IntCC::UnsignedGreaterThanOrEqual
        );
        let stride = match step {
            Step::Between(step, _) => self.constant(step.abs()),
            Step::Scaled(stride, factor) => {
                let (stride, zero) = (self.stride(stride, factor), self.constant(0));
                // Spare short loops the division.
                let least = self.times(stride, self.plan.min_trips);
                self.require(IntCC::UnsignedGreaterThanOrEqual, distance, least);
                self.require(IntCC::NotEqual, stride, zero);
                stride
            }
        };
        let rounded = self.add(distance, stride);
        let rounded = self.add_constant(rounded, -i64::from(!is_inclusive));
        let last_trip = match step.exact() {
            Some(1 | -1) => rounded,
            _ => self.emit(|at| at.ins().udiv(rounded, stride)),
        };
        let surplus = self.add_constant(last_trip, -self.plan.min_trips);
        self.require_below(surplus, MAX_TRIPS - self.plan.min_trips);
        self.last_trip = Some(last_trip);

        self.follow(value);
        // Other counters can step over the bound, or wrap round it.
        if !matches!(step.exact(), Some(1 | -1)) || is_inclusive {
            let last = self.emit(|at| {
                let travelled = at.ins().imul(last_trip, stride);
                let travelled = edit::from_bits(at, travelled, 0, ty);
                if ascends {
                    at.ins().iadd(first, travelled)
                } else {
                    at.ins().isub(first, travelled)
                }
            });
            self.require(cc.complement(), last, bound);
        }
    }

    /// Narrows the ranges that are computed from now on. That nothing wraps remains true of them.
    fn drop_last_trip(&mut self) {
        self.last_trip = self.last_trip.map(|last| self.add_constant(last, -1));
        self.ranges.clear();
    }

    /// The step `factor * value`, having required that it is small.
    fn stride(&mut self, value: Value, factor: i64) -> Value {
        let value = self.anchor(value);
        let value = self.widen(value, false);
        self.require_below(value, MAX_STRIDE);
        self.times(value, factor)
    }

    /// The first byte of `extent`, and how many bytes it has.
    fn span(
        &mut self,
        Extent {
            pointer,
            start,
            end,
        }: Extent,
    ) -> (Value, Value) {
        let ([below, above], anchor) = (self.reach(pointer), self.anchor(pointer));
        let anchor = self.widen(anchor, false);
        let (lowest, width) = (self.add(anchor, below), self.subtract(above, below));
        (
            self.add_constant(lowest, start),
            self.add_constant(width, end - start),
        )
    }

    /// One comparison, which is right even where a span wraps round the address space.
    fn require_apart(&mut self, cell: Extent, other: Extent) {
        let ((cell_start, _), (other_start, other_size)) = (self.span(cell), self.span(other));
        let spread = cell.end - cell.start - 1;
        let distance = self.subtract(cell_start, other_start);
        let (distance, limit) = (
            self.add_constant(distance, spread),
            self.add_constant(other_size, spread),
        );
        self.require(IntCC::UnsignedGreaterThanOrEqual, distance, limit);
    }

    fn require_all(&mut self, pairs: &[[Extent; 2]], checks: &[&Check]) {
        for &[cell, other] in pairs {
            self.require_apart(cell, other);
        }
        for check in checks {
            self.require_passing(&check.condition);
        }
    }

    fn require_passing(&mut self, condition: &Condition) {
        match condition {
            Condition::All(parts) => parts.iter().for_each(|part| self.require_passing(part)),
            Condition::Any(_) => {
                let holds = self.evaluate(condition);
                (self.cx).guard_loop(self.body, holds, true, self.fallback, &[]);
            }
            &Condition::Throughout(comparison) | &Condition::InStep(comparison) => {
                let [lhs, rhs] = self.deciding_ends(comparison, condition);
                self.require(comparison.cc, lhs, rhs);
            }
        }
    }

    fn evaluate(&mut self, condition: &Condition) -> Value {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let [a, b] = parts.each_ref().map(|part| self.evaluate(part));
                self.emit(|at| match condition {
                    Condition::All(_) => at.ins().band(a, b),
                    _ => at.ins().bor(a, b),
                })
            }
            &Condition::Throughout(comparison) | &Condition::InStep(comparison) => {
                let [lhs, rhs] = self.deciding_ends(comparison, condition);
                self.emit(|at| at.ins().icmp(comparison.cc, lhs, rhs))
            }
        }
    }

    /// The values of the two sides for which `comparison`, the whole of `condition`, must hold.
    fn deciding_ends(&mut self, comparison: Comparison, condition: &Condition) -> [Value; 2] {
        let (signed, zero) = (comparison.is_signed(), self.constant(0));
        let lhs = self.range(comparison.lhs, signed);
        let rhs = (comparison.rhs).map_or([zero; 2], |rhs| self.range(rhs, signed));
        match (condition, comparison.cc.unsigned()) {
            (Condition::InStep(_), _) => [lhs[0], rhs[0]],
            (_, IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual) => [lhs[1], rhs[0]],
            _ => [lhs[0], rhs[1]],
        }
    }
}
