//! The bounds of a number: what its operations allow, narrowed by the facts about it.

use super::facts::Scope;
use super::{Bounds, Claim, Interval, Query};
use crate::context::Context;
use crate::ir::{self, Access, Atom, Base, Linear, Widening};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value, ValueDef};
use smallvec::SmallVec;

/// How many levels of operations are seen through.
pub(super) const MAX_DEPTH: u8 = 4;

/// How many of the latest facts about a number have the bounds of their other side found.
const MAX_COMPARED: usize = 3;

impl Query<'_, '_> {
    pub(super) fn bounds(&mut self, scope: Scope, number: Linear, ty: Type) -> Bounds {
        self.bounds_within(scope, number, ty, MAX_DEPTH)
    }

    pub(super) fn bounds_within(
        &mut self,
        scope: Scope,
        number: Linear,
        ty: Type,
        depth: u8,
    ) -> Bounds {
        if let Some(bits) = number.as_constant() {
            return Bounds::constant(bits, ty);
        }
        match self.ranges.bounds.get(&(scope, number)).copied() {
            Some((known, its_depth)) if its_depth >= depth => return known,
            _ if !self.spend(1) => return Bounds::any(ty),
            _ => {}
        }
        // Moving a span by a constant may blur it, so the facts narrow both the base and the sum.
        let mut of_base = self.bounds_of_sum(scope, number.base, ty, depth);
        let mut of_number = Bounds::any(ty);
        let facts: SmallVec<[Claim; 8]> = self.ranges.facts.about(scope, number.base).collect();
        for (index, &fact) in facts.iter().enumerate().rev() {
            let other = match fact.rhs.as_constant() {
                Some(bits) => Bounds::constant(bits, ty),
                None if fact.cc == IntCC::NotEqual => continue,
                // Of all that a length has been compared with, the latest will do.
                None if depth < 2 || index >= MAX_COMPARED => Bounds::any(ty),
                None => self.bounds_within(scope, fact.rhs, ty, 1),
            };
            let to_base = fact.lhs.offset.wrapping_neg();
            of_base = narrowed(of_base, fact, other, to_base);
            if number.offset != 0 {
                of_number = narrowed(of_number, fact, other, to_base.wrapping_add(number.offset));
            }
        }
        let bounds = of_base.plus(number.offset).meet(of_number);
        // While a parameter is being summarised, less is known about it than will be.
        if self.fuel > 0 && self.open_summaries == 0 {
            self.ranges.bounds.insert((scope, number), (bounds, depth));
        }
        bounds
    }

    fn bounds_of_sum(&mut self, scope: Scope, base: Base, ty: Type, depth: u8) -> Bounds {
        if let Some(atom) = self.numbering().atom(base) {
            return match atom.clone() {
                Atom::Leaf(leaf) => self.bounds_of_leaf(scope, leaf, ty, depth),
                Atom::Operation {
                    shape,
                    from,
                    operands,
                    ..
                } => self.bounds_of_operation(scope, &shape, [from, ty], &operands, depth),
            };
        }
        let parts: SmallVec<[_; 4]> = self.numbering().parts(base).collect();
        let (mut sum, mut zeros) = (Some(Interval::exactly(0)), ty.bits() - 1);
        for (part, scale) in parts {
            let part = self.bounds_within(scope, part, ty, depth);
            let scaled =
                (part.read(part.is_tighter_signed())).times(Interval::exactly(scale.into()));
            sum = sum.zip(scaled).and_then(|(sum, scaled)| sum.plus(scaled));
            zeros = zeros.min(part.ones().trailing_zeros() + scale.trailing_zeros());
        }
        wrapping(sum, ty).masked(u64::MAX << zeros)
    }

    fn bounds_of_leaf(&mut self, scope: Scope, leaf: Value, ty: Type, depth: u8) -> Bounds {
        let func = self.cx.func();
        let inst = match func.dfg.value_def(leaf) {
            ValueDef::Result(inst, 0) => inst,
            ValueDef::Param(..) => return self.summary(leaf, depth > 0).bounds,
            _ if ir::is_boolean(func, leaf) => return Bounds::at_most(1, ty),
            _ => return Bounds::any(ty),
        };
        if let Some(load) = self.cx.access(inst) {
            return loaded(&load, ty);
        }
        // It may trap, or has too many leaves to have a number of its own.
        let shape = func.dfg.insts[inst];
        let args = ir::arguments(func, inst);
        match args.first().map(|&arg| func.dfg.value_type(arg)) {
            Some(from) if !shape.opcode().is_call() && depth > 0 => {
                let operands: SmallVec<[_; 3]> =
                    args.iter().map(|&it| self.cx.number(it)).collect();
                self.bounds_of_operation(scope, &shape, [from, ty], &operands, depth)
            }
            _ => Bounds::any(ty),
        }
    }

    fn bounds_of_operation(
        &mut self,
        scope: Scope,
        shape: &InstructionData,
        [from, ty]: [Type; 2],
        operands: &[Linear],
        depth: u8,
    ) -> Bounds {
        let opcode = shape.opcode();
        let mut operand = |index: usize, ty| match operands[index].as_constant() {
            None if depth == 0 => Bounds::any(ty),
            _ => self.bounds_within(scope, operands[index], ty, depth.saturating_sub(1)),
        };
        match (opcode, *shape) {
            // A slot is not at address zero, and its end has an address too.
            (_, InstructionData::StackAddr { stack_slot, .. }) => {
                let size = self.cx.func().sized_stack_slots[stack_slot].size;
                let last = Interval::of_type(ty, false).max - i128::from(size);
                Bounds::wrapping(Interval::new(1, last.max(1)), ty)
            }
            (_, InstructionData::IntCompare { cond, .. }) if ir::is_word(from) => {
                match compare(cond, operand(0, from), operand(1, from)) {
                    Some(outcome) => Bounds::constant(outcome.into(), ty),
                    None => Bounds::at_most(1, ty),
                }
            }
            (Opcode::Icmp | Opcode::Fcmp | Opcode::VanyTrue | Opcode::VallTrue, _) => {
                Bounds::at_most(1, ty)
            }
            _ if !ir::is_word(from) => Bounds::any(ty),
            (Opcode::Select, _) => match is_zero(operand(0, from)) {
                Some(is_zero) => operand(1 + usize::from(is_zero), ty),
                None => operand(1, ty).join(operand(2, ty)),
            },
            (Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, _) => {
                let value = operand(0, from);
                let signed = opcode == Opcode::Sextend
                    || opcode == Opcode::Ireduce && value.is_tighter_signed();
                let high = if signed {
                    u64::MAX << (from.bits() - 1)
                } else {
                    0
                };
                Bounds::wrapping(value.read(signed), ty).masked(value.ones() | high)
            }
            (Opcode::Clz | Opcode::Ctz | Opcode::Popcnt, _) => {
                let is_short = opcode != Opcode::Popcnt && is_zero(operand(0, from)) == Some(false);
                Bounds::at_most(u64::from(ty.bits()) - u64::from(is_short), ty)
            }
            (Opcode::Bmask, _) => Bounds::wrapping(Interval::new(-1, 0), ty),
            (Opcode::Ushr | Opcode::Sshr, _) => {
                shifted(opcode, operand(0, ty), operands[1].as_constant(), ty)
            }
            (
                Opcode::Band
                | Opcode::Bor
                | Opcode::Bxor
                | Opcode::Imul
                | Opcode::Udiv
                | Opcode::Urem
                | Opcode::Sdiv
                | Opcode::Srem
                | Opcode::Umin
                | Opcode::Umax
                | Opcode::Smin
                | Opcode::Smax,
                _,
            ) => binary(opcode, operand(0, ty), operand(1, ty), ty),
            _ => Bounds::any(ty),
        }
    }
}

/// What the word `value` can be going by its own instruction alone. That holds wherever the
/// instruction is moved, and on a mispredicted path.
pub(crate) fn intrinsic_bounds(cx: &Context, value: Value) -> Bounds {
    let (func, ty) = (cx.func(), cx.func().dfg.value_type(value));
    let Some(inst) = ir::defining_inst(func, value) else {
        return Bounds::any(ty);
    };
    let operand =
        |arg| ir::constant(func, arg).map_or(Bounds::any(ty), |it| Bounds::constant(it, ty));
    match (ir::opcode(func, inst), func.dfg.inst_args(inst)) {
        _ if ir::is_boolean(func, value) => Bounds::at_most(1, ty),
        _ if let Some(load) = cx.access(inst) => loaded(&load, ty),
        (Opcode::Uextend, &[arg]) => {
            Bounds::wrapping(Interval::of_type(func.dfg.value_type(arg), false), ty)
        }
        (opcode @ (Opcode::Ushr | Opcode::Sshr), &[_, by]) => {
            shifted(opcode, Bounds::any(ty), ir::constant(func, by), ty)
        }
        (opcode, &[a, b]) => binary(opcode, operand(a), operand(b), ty),
        _ => Bounds::any(ty),
    }
}

fn loaded(load: &Access, ty: Type) -> Bounds {
    match load.widening {
        Widening::Unsigned => Bounds::wrapping(Interval::of_type(load.ty, false), ty),
        Widening::Signed => Bounds::wrapping(Interval::of_type(load.ty, true), ty),
        _ => Bounds::any(ty),
    }
}

fn shifted(opcode: Opcode, value: Bounds, by: Option<i64>, ty: Type) -> Bounds {
    let Interval { min, max } = value.read(opcode == Opcode::Sshr);
    let exact = match by.map(|by| by as u32 % ty.bits()) {
        Some(by) => Interval::new(min >> by, max >> by),
        None => Interval::new(min.min(0), max.max(0)),
    };
    Bounds::wrapping(exact, ty)
}

fn wrapping(exact: Option<Interval>, ty: Type) -> Bounds {
    exact.map_or_else(|| Bounds::any(ty), |exact| Bounds::wrapping(exact, ty))
}

fn binary(opcode: Opcode, a: Bounds, b: Bounds, ty: Type) -> Bounds {
    let signed = matches!(
        opcode,
        Opcode::Smin | Opcode::Smax | Opcode::Sdiv | Opcode::Srem
    );
    let (left, right) = (a.read(signed), b.read(signed));
    let between = |min, max| Bounds::wrapping(Interval::new(min, max), ty);
    match opcode {
        Opcode::Band => between(0, left.max.min(right.max)).masked(a.ones() & b.ones()),
        Opcode::Bor => between(left.min.max(right.min), Interval::of_type(ty, false).max)
            .masked(a.ones() | b.ones()),
        Opcode::Bxor => Bounds::any(ty).masked(a.ones() | b.ones()),
        Opcode::Imul => {
            let [left, right] = [a, b].map(|it| it.read(it.is_tighter_signed()));
            wrapping(left.times(right), ty)
        }
        Opcode::Udiv => between(left.min / right.max.max(1), left.max / right.min.max(1)),
        Opcode::Urem => between(0, left.max.min(right.max.max(1) - 1)),
        Opcode::Sdiv if right.min > 0 => {
            between(left.min.min(0) / right.min, left.max.max(0) / right.min)
        }
        Opcode::Srem if right.min > 0 => between(
            left.min.clamp(1 - right.max, 0),
            left.max.clamp(0, right.max - 1),
        ),
        Opcode::Umin | Opcode::Smin => {
            between(left.min.min(right.min), left.max.min(right.max)).meet(a.join(b))
        }
        Opcode::Umax | Opcode::Smax => {
            between(left.min.max(right.min), left.max.max(right.max)).meet(a.join(b))
        }
        _ => Bounds::any(ty),
    }
}

/// What is left of `bounds`, which are those of `fact.lhs + delta`, if `fact.rhs` is in `other`.
pub(super) fn narrowed(bounds: Bounds, fact: Claim, other: Bounds, delta: i64) -> Bounds {
    let (all, limit) = (
        Interval::of_type(fact.ty, fact.is_signed()),
        other.read(fact.is_signed()),
    );
    let (min, max) = match (fact.ordering(), other.as_constant()) {
        (Some((1, margin)), _) => (limit.min + margin, all.max),
        (Some((_, margin)), _) => (all.min, limit.max - margin),
        _ if fact.cc == IntCC::Equal => return bounds.meet(other.plus(delta)),
        (None, Some(bits)) => return bounds.without(bits.wrapping_add(delta)),
        (None, None) => return bounds,
    };
    if min > max {
        return Bounds::none(fact.ty);
    }
    let moved = Interval::new(min + i128::from(delta), max + i128::from(delta));
    bounds.meet(Bounds::wrapping(moved, fact.ty))
}

fn is_zero(bounds: Bounds) -> Option<bool> {
    match bounds.read(false) {
        Interval { max: 0, .. } => Some(true),
        Interval { min: 0, .. } => None,
        _ => Some(false),
    }
}

/// Whether `lhs cc rhs`, if the bounds alone decide that.
pub(super) fn compare(cc: IntCC, lhs: Bounds, rhs: Bounds) -> Option<bool> {
    if let (Some(lhs), Some(rhs)) = (lhs.as_constant(), rhs.as_constant()) {
        return Some(ir::compare(cc, lhs, rhs));
    }
    let [left, right] = [lhs, rhs].map(|side| side.read(cc != cc.unsigned()));
    let (is_less, is_not) = match cc.unsigned() {
        IntCC::UnsignedLessThan => (left.max < right.min, left.min >= right.max),
        IntCC::UnsignedLessThanOrEqual => (left.max <= right.min, left.min > right.max),
        IntCC::UnsignedGreaterThan => (right.max < left.min, right.min >= left.max),
        IntCC::UnsignedGreaterThanOrEqual => (right.max <= left.min, right.min > left.max),
        _ => return lhs.meet(rhs).is_empty().then_some(cc == IntCC::NotEqual),
    };
    (is_less || is_not).then_some(is_less)
}
