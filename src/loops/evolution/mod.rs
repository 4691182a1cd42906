//! Scalar evolution: how the integers of one loop change from iteration to iteration.
//!
//! ```text
//! header(i):                      ; {i, +1}
//!     v1 = imul i, n              ; {i*n, +n}
//!     v2 = uextend.i64 v1         ; {uextend(i*n), +sextend(n)}, if v1 does not wrap
//!     v3 = uload8.i64 ...         ; {0, +0}, with a slack of 255
//!     v4 = iadd v2, v3            ; the sum of those two
//! ```
//!
//! A [`Recurrence`] is built on value numbers, so its start and step are symbolic. The start names
//! the header's parameters, and so describes the iterations from whichever one supplies their
//! values: the loop's entry, or a peeled copy. Whatever is invariant may itself evolve in an outer
//! loop, where the same number can be asked about again.
//!
//! Recurrences hold modulo the width of their type, as CLIF's arithmetic does. Only an extension
//! needs more: that its operand does not wrap. Where range analysis cannot show that, the result
//! carries the [`Assumptions`], for a [`Guard`](super::Guard) to test. No client argues about
//! wrapping itself.

mod exits;
mod increment;
mod recurrence;

pub(crate) use exits::CountedExit;
pub(crate) use recurrence::{Assumptions, MAX_STEP, NoWrap, Recurrence};

use super::{Body, Invariance};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Access, Atom, Base, Effects, Linear};
use crate::ranges::{self, Bounds, Interval, Point, Ranges};
use alloc::rc::Rc;
use core::cell::RefCell;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, ValueDef};
use smallvec::SmallVec;

/// How deep operations may nest under one recurrence.
const MAX_DEPTH: u32 = 8;

/// The recurrences of one loop, found on demand.
pub(crate) struct ScalarEvolution {
    body: Rc<Body>,
    invariance: Rc<Invariance>,
    /// The recurrence of each atom that has been asked about.
    atoms: RefCell<FxHashMap<Base, Option<Recurrence>>>,
    no_wraps: RefCell<SmallVec<[NoWrap; 4]>>,
    ranges: RefCell<Ranges>,
}

impl ScalarEvolution {
    pub(crate) fn new(body: Rc<Body>, invariance: Rc<Invariance>) -> Self {
        Self {
            body,
            invariance,
            atoms: RefCell::default(),
            no_wraps: RefCell::default(),
            ranges: RefCell::default(),
        }
    }

    /// Says that the opaque `value`, such as the load of a counter in memory, evolves as given.
    pub(crate) fn seed(&self, cx: &mut Context, value: Value, recurrence: Recurrence) {
        let base = cx.number(value).base;
        self.atoms.borrow_mut().insert(base, Some(recurrence));
    }

    /// The recurrence of `value`.
    pub(crate) fn of(&self, cx: &mut Context, value: Value) -> Option<Recurrence> {
        let (number, ty) = (cx.number(value), cx.func().dfg.value_type(value));
        self.of_number(cx, number, ty)
    }

    /// The recurrence of the address that `access` touches.
    pub(crate) fn of_address(&self, cx: &mut Context, access: &Access) -> Option<Recurrence> {
        let (number, ty) = (cx.address(access), cx.isa().pointer_type());
        self.of_number(cx, number, ty)
    }

    /// The recurrence of `number`, of type `ty`.
    pub(crate) fn of_number(
        &self,
        cx: &mut Context,
        number: Linear,
        ty: Type,
    ) -> Option<Recurrence> {
        if !ir::is_word(ty) {
            return None;
        }
        // A guard must be able to compute the start and the step.
        self.of_sum(cx, number, ty, MAX_DEPTH).filter(|it| {
            let numbering = &cx.tables.aliases.numbering;
            numbering.is_expandable(it.start.base) && numbering.is_expandable(it.step.base)
        })
    }

    /// `number` with the header's parameters replaced by what the loop is entered with.
    pub(crate) fn on_entry(&self, cx: &mut Context, number: Linear, ty: Type) -> Option<Linear> {
        let mut entered = SmallVec::<[(Value, Linear); 2]>::new();
        let leaves = SmallVec::<[Value; 4]>::from(cx.tables.aliases.numbering.leaves(number.base));
        for leaf in leaves {
            match cx.func().dfg.value_def(leaf) {
                _ if self.invariance.contains(cx.func(), leaf) => {}
                ValueDef::Param(block, position) if block == self.body.header => {
                    let arg = cx.arg(self.body.entry_edge(), position)?;
                    entered.push((leaf, cx.number(arg)));
                }
                _ => return None,
            }
        }
        cx.tables.aliases.numbering.substitute(number, ty, &entered)
    }

    /// The conditions that `assumptions` stands for, each after those that it rests on.
    pub(crate) fn no_wraps(&self, assumptions: Assumptions) -> SmallVec<[NoWrap; 4]> {
        let all = self.no_wraps.borrow();
        assumptions.indices().map(|index| all[index]).collect()
    }

    /// An invariant that the unsigned `number` never exceeds, because it is masked or clamped with it.
    pub(crate) fn ceiling(&self, cx: &mut Context, number: Linear, ty: Type) -> Option<Linear> {
        let atom = cx
            .tables
            .aliases
            .numbering
            .atom(number.base)
            .filter(|_| number.offset == 0)?;
        let Atom::Operation {
            shape,
            from,
            operands,
            ..
        } = atom.clone()
        else {
            return None;
        };
        match shape.opcode() {
            Opcode::Band | Opcode::Umin if !self.is_invariant(cx, number.base) => operands
                .into_iter()
                .find(|it| self.is_invariant(cx, it.base)),
            Opcode::Uextend => {
                let narrow = self.ceiling(cx, operands[0], from)?;
                cx.tables
                    .aliases
                    .numbering
                    .conversion(Opcode::Uextend, narrow, from, ty)
            }
            _ => None,
        }
    }

    /// Whether it takes a count of the iterations to bound `recurrence`, or to test its assumptions.
    pub(crate) fn needs_count(&self, recurrence: &Recurrence) -> bool {
        recurrence.moves()
            || (self.no_wraps(recurrence.assumptions).iter()).any(|it| it.narrow.moves())
    }

    /// The invariance that this rests on.
    pub(crate) fn invariance(&self) -> Rc<Invariance> {
        self.invariance.clone()
    }

    /// Whether the pure `inst` only moves a counter on, or derives another from it.
    pub(crate) fn is_counting(&self, cx: &mut Context, inst: Inst) -> bool {
        let &[result] = cx.func().dfg.inst_results(inst) else {
            return false;
        };
        Effects::is_pure(cx.func(), inst)
            && self
                .of(cx, result)
                .is_some_and(|it| it.constant_step().is_some())
    }

    pub(crate) fn is_invariant(&self, cx: &Context, base: Base) -> bool {
        let mut leaves = cx.tables.aliases.numbering.leaves(base).iter();
        leaves.all(|&leaf| self.invariance.contains(cx.func(), leaf))
    }

    /// Where an iteration starts, and so has passed none of its own checks.
    fn top(&self, cx: &Context) -> Inst {
        ir::first_inst(cx.func(), self.body.header)
    }

    fn range(
        &self,
        cx: &mut Context,
        point: impl Into<Point>,
        number: Linear,
        ty: Type,
        signed: bool,
    ) -> Interval {
        if let Some(bits) = number.as_constant() {
            return Bounds::constant(bits, ty).read(signed);
        }
        self.ranges
            .borrow_mut()
            .range(cx, point, number, ty, signed)
    }

    fn of_sum(&self, cx: &mut Context, number: Linear, ty: Type, depth: u32) -> Option<Recurrence> {
        if self.is_invariant(cx, number.base) {
            return Some(Recurrence::invariant(number, ty));
        }
        let mut sum = Recurrence::invariant(Linear::constant(number.offset), ty);
        for (atom, scale) in cx.tables.aliases.numbering.summands(number.base) {
            let term = self.of_atom(cx, atom, ty, depth.checked_sub(1)?)?;
            sum = sum.add_scaled(cx, &term, scale)?;
        }
        Some(sum)
    }

    fn of_atom(&self, cx: &mut Context, atom: Base, ty: Type, depth: u32) -> Option<Recurrence> {
        if self.is_invariant(cx, atom) {
            return Some(Recurrence::invariant(atom.into(), ty));
        }
        if let Some(&known) = self.atoms.borrow().get(&atom) {
            return known;
        }
        let found = (self.derive(cx, atom, ty, depth)).or_else(|| self.bounded(cx, atom, ty));
        self.atoms.borrow_mut().insert(atom, found);
        found
    }

    fn derive(&self, cx: &mut Context, atom: Base, ty: Type, depth: u32) -> Option<Recurrence> {
        let (opcode, from, operands) = match cx.tables.aliases.numbering.atom(atom)?.clone() {
            Atom::Leaf(leaf) => return self.of_leaf(cx, leaf, ty),
            Atom::Operation {
                shape,
                from,
                operands,
                ..
            } if ir::is_word(from) => (shape.opcode(), from, operands),
            Atom::Operation { .. } => return None,
        };
        match (opcode, &*operands) {
            (Opcode::Uextend | Opcode::Sextend, &[narrow]) => {
                let inner = self.of_sum(cx, narrow, from, depth)?;
                let no_wrap = NoWrap {
                    narrow: inner,
                    signed: opcode == Opcode::Sextend,
                };
                let mut wide = inner.converted(cx, opcode, ty)?;
                if !self.cannot_wrap(cx, narrow, &no_wrap) {
                    // Its type bounds such an operand better than a test that may fail would.
                    if !inner.moves() && from.bits() <= 16 {
                        return None;
                    }
                    wide.assumptions = wide.assumptions.union(self.assume(no_wrap)?);
                }
                Some(wide)
            }
            (Opcode::Ireduce, &[wide]) => {
                let inner = self.of_sum(cx, wide, from, depth)?;
                inner.converted(cx, opcode, ty)
            }
            (Opcode::Imul, &[a, b]) => {
                let (varying, factor) = match self.is_invariant(cx, b.base) {
                    true => (a, b),
                    false if self.is_invariant(cx, a.base) => (b, a),
                    false => return None,
                };
                self.of_sum(cx, varying, ty, depth)?.times(cx, factor)
            }
            _ => None,
        }
    }

    fn of_leaf(&self, cx: &mut Context, leaf: Value, ty: Type) -> Option<Recurrence> {
        match cx.func().dfg.value_def(leaf) {
            ValueDef::Param(block, position) if block == self.body.header => {
                let next = cx.arg(self.body.back_edge, position)?;
                let (step, spread) = self.increment(cx, next, &|value| value == leaf)?;
                Recurrence::stepping(cx.number(leaf), ty, step, spread)
            }
            _ => None,
        }
    }

    /// The recurrence of an atom that is known only to be small.
    fn bounded(&self, cx: &mut Context, atom: Base, ty: Type) -> Option<Recurrence> {
        // What the operations themselves allow is cheap to find, and tests seldom add to it.
        let range = match *cx.tables.aliases.numbering.atom(atom)? {
            Atom::Leaf(leaf) => ranges::intrinsic_bounds(cx, leaf).read(false),
            Atom::Operation { .. } => {
                let entry = cx.func().layout.entry_block().expect("there is a body");
                let start = ir::first_inst(cx.func(), entry);
                Ranges::for_paths().range(cx, start, atom.into(), ty, false)
            }
        };
        let top = i128::from(ir::zero_extend(-1, ty));
        let slack = i64::try_from(range.max).ok().filter(|_| range.max < top)?;
        Recurrence::invariant(Linear::constant(0), ty).with_slack(slack)
    }

    /// Whether range analysis shows `no_wrap`, whose operand has the number `narrow`.
    fn cannot_wrap(&self, cx: &mut Context, narrow: Linear, no_wrap: &NoWrap) -> bool {
        let NoWrap {
            narrow: inner,
            signed,
        } = *no_wrap;
        let (ty, all) = (inner.ty, Interval::of_type(inner.ty, signed));
        let Some(step) = inner.step.as_constant().map(i128::from) else {
            return false;
        };
        if !inner.moves() {
            let start = self.range(cx, self.top(cx), inner.start, ty, signed);
            return start.max + i128::from(inner.slack) <= all.max;
        }
        // A range speaks only of the iterations that compute the value.
        let mut leaves = cx.tables.aliases.numbering.leaves(narrow.base).iter();
        let always_exists = leaves.all(|&leaf| {
            let home = ir::defining_block(cx.func(), leaf);
            home.is_some_and(|home| self.body.is_on_spine(home) || !self.body.contains(home))
        });
        always_exists && inner.slack == 0 && {
            let range = self.range(cx, self.body.latch(), narrow, ty, signed);
            range.min + step >= all.min && range.max + step + i128::from(inner.spread) <= all.max
        }
    }

    fn assume(&self, no_wrap: NoWrap) -> Option<Assumptions> {
        let mut all = self.no_wraps.borrow_mut();
        let assumption = Assumptions::single(all.len())?;
        all.push(no_wrap);
        Some(assumption)
    }
}
