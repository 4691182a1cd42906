//! How much one iteration adds to a variable.

use super::{Recurrence, ScalarEvolution};
use crate::context::Context;
use crate::ir::{self, Atom, Base, Linear};
use cranelift_codegen::ir::{Opcode, Type, Value, ValueDef};
use smallvec::SmallVec;

/// How many sums, joins and selections are searched for the increments of one variable.
const MAX_STEPS: u32 = 48;

/// The least that is added, and how much more it may be.
type Increment = (Linear, i64);

struct Search<'a> {
    evolution: &'a ScalarEvolution,
    is_start: &'a dyn Fn(Value) -> bool,
    ty: Type,
    steps_left: u32,
}

impl ScalarEvolution {
    /// How much `next` exceeds the value that `is_start` accepts, from which an iteration computes it.
    pub(crate) fn increment(
        &self,
        cx: &mut Context,
        next: Value,
        is_start: &dyn Fn(Value) -> bool,
    ) -> Option<Increment> {
        let ty = Some(cx.func().dfg.value_type(next)).filter(|&ty| ir::is_word(ty))?;
        let mut search = Search {
            evolution: self,
            is_start,
            ty,
            steps_left: MAX_STEPS,
        };
        let next = cx.number(next);
        search.of_sum(cx, next)
    }
}

impl Search<'_> {
    /// One term must lead back to the start. The others must be invariant, or small.
    fn of_sum(&mut self, cx: &mut Context, number: Linear) -> Option<Increment> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let (evolution, ty) = (self.evolution, self.ty);
        let mut added = Recurrence::invariant(Linear::constant(number.offset), ty);
        let mut is_carried = false;
        for (atom, scale) in cx.tables.aliases.numbering.summands(number.base) {
            let term = if evolution.is_invariant(cx, atom) {
                Recurrence::invariant(atom.into(), ty)
            } else if let (false, 1) = (is_carried, scale)
                && let Some((least, spread)) = self.of_atom(cx, atom)
            {
                is_carried = true;
                Recurrence::invariant(least, ty).with_slack(spread)?
            } else {
                evolution.bounded(cx, atom, ty)?
            };
            added = added.add_scaled(cx, &term, scale)?;
        }
        is_carried.then_some((added.start, added.slack))
    }

    fn of_atom(&mut self, cx: &mut Context, atom: Base) -> Option<Increment> {
        let body = &self.evolution.body;
        let alternatives: SmallVec<[Linear; 2]> = match cx.tables.aliases.numbering.atom(atom)? {
            &Atom::Leaf(leaf) if (self.is_start)(leaf) => return Some((Linear::constant(0), 0)),
            &Atom::Leaf(leaf) => match cx.func().dfg.value_def(leaf) {
                ValueDef::Param(join, position) if join != body.header => {
                    let edges = cx.graph().preds(join).take(MAX_STEPS as usize + 1);
                    let args: Option<SmallVec<[Value; 2]>> =
                        edges.map(|edge| cx.arg(edge, position)).collect();
                    args?.into_iter().map(|arg| cx.number(arg)).collect()
                }
                _ => return None,
            },
            Atom::Operation {
                shape, operands, ..
            } if shape.opcode() == Opcode::Select => SmallVec::from_slice(&operands[1..]),
            Atom::Operation { .. } => return None,
        };
        let mut increments = alternatives.into_iter().map(|it| self.of_sum(cx, it));
        let first = increments.next()??;
        increments.try_fold(first, |all, next| hull(all, next?))
    }
}

fn hull((a, a_spread): Increment, (b, b_spread): Increment) -> Option<Increment> {
    let least = a.min(b);
    let most = (a.offset.checked_add(a_spread)?).max(b.offset.checked_add(b_spread)?);
    (a.base == b.base).then_some((least, most.checked_sub(least.offset)?))
}
