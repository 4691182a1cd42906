//! The addresses of a nest, and what must be tested for its columns to be independent.

use crate::alias::Alias;
use crate::context::Context;
use crate::ir::{self, Access, Effect, Linear};
use crate::loops::{Assumptions, Body, CountedExit, Invariance, Loop, Recurrence, ScalarEvolution};
use crate::passes::vectorize::may_fault;
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Type, Value};

/// The bytes of one row that a vector nest takes at a time.
pub(super) const MAX_WIDTH: i64 = 64;

const MAX_COLUMNS: usize = 12;

/// What an access touches in one iteration of the outer loop.
pub(super) struct Column {
    pub access: Access,
    /// Its first address in the first iteration, and the distance from one row to the next.
    pub rows: Recurrence,
    /// Whether the next iteration's is next to it. Otherwise it is the same.
    pub moves: bool,
}

/// An index that must not wrap: as it is in the first row, and its step from row to row.
pub(super) struct Index {
    pub first_row: Recurrence,
    pub step: Linear,
    pub signed: bool,
}

pub(super) struct Columns {
    pub inner: Body,
    pub all: Vec<Column>,
    /// The step of each parameter of the outer header.
    pub steps: Vec<i64>,
    /// The parameters of the inner header that count its iterations.
    pub inner_counters: Vec<Value>,
    pub outer_exit: CountedExit,
    /// In terms of values from outside the nest.
    pub inner_exit: CountedExit,
    pub assumptions: Assumptions,
    pub indices: Vec<Index>,
    /// Pairs of columns that must share no byte, and columns whose rows must not run into each other.
    pub apart: Vec<[usize; 2]>,
    pub tall: Vec<usize>,
    pub may_fault: bool,
}

impl Columns {
    pub fn of(cx: &mut Context, lp: &Loop, inner: Body) -> Option<Self> {
        let (body, outer) = (lp.body(), lp.evolution(cx));
        let (&[_], &[exit]) = (&body.exits[..], &inner.exits[..]) else {
            return None;
        };
        if exit.from != inner.latch() || !body.contains(exit.target(cx.func())) {
            return None;
        }
        let invariance = Rc::new(Invariance::of(cx.func(), &inner));
        let evolution = ScalarEvolution::new(Rc::new(inner.clone()), invariance);
        // A number of the inner loop, if it is the same in each iteration of the outer one.
        let fixed = |cx: &mut Context, number: Linear, ty: Type| {
            let number = evolution.on_entry(cx, number, ty)?;
            outer.is_invariant(cx, number.base).then_some(number)
        };
        let mut inner_exit = evolution.counted_exit(cx, inner.latch())?;
        for side in [&mut inner_exit.counter, &mut inner_exit.bound] {
            side.start = fixed(cx, side.start, side.ty).filter(|_| side.assumptions.is_empty())?;
            fixed(cx, side.step, side.ty)?;
        }
        let params = |cx: &Context, body: &Body| cx.func().dfg.block_params(body.header).to_vec();
        let steps = params(cx, &body).into_iter().map(|param| {
            outer
                .of(cx, param)
                .filter(|it| it.assumptions.is_empty())?
                .constant_step()
        });
        let steps = steps.collect::<Option<_>>()?;
        let mut inner_counters = params(cx, &inner);
        inner_counters.retain(|&param| {
            let recurrence = evolution.of(cx, param).filter(Recurrence::is_affine);
            recurrence.is_some_and(|it| fixed(cx, it.step, it.ty).is_some())
        });
        let mut this = Self {
            all: Vec::new(),
            steps,
            inner_counters,
            outer_exit: *lp
                .counted_exits(cx)
                .iter()
                .find(|it| it.block() == body.latch())?,
            inner_exit,
            assumptions: Assumptions::default(),
            indices: Vec::new(),
            apart: Vec::new(),
            tall: Vec::new(),
            may_fault: false,
            inner,
        };

        let mut inner_assumptions = Assumptions::default();
        for inst in body.insts(cx.func()).collect::<Vec<_>>() {
            let access = match cx.effect(inst) {
                Effect::Load(access) | Effect::Store(access) => access,
                Effect::Check => return None,
                _ => continue,
            };
            let (block, mut rows) = (
                ir::block_of(cx.func(), inst),
                Recurrence::invariant(cx.address(&access), I64),
            );
            if this.inner.contains(block) {
                rows = evolution
                    .of_address(cx, &access)
                    .filter(Recurrence::is_affine)?;
                inner_assumptions = inner_assumptions.union(core::mem::take(&mut rows.assumptions));
                rows.start = evolution.on_entry(cx, rows.start, I64)?;
                let goes_up = fixed(cx, rows.step, I64)?
                    .as_constant()
                    .is_none_or(|step| step >= 0);
                if !this.inner.is_on_spine(block)
                    || !goes_up && outer.of_number(cx, rows.start, I64)?.moves()
                {
                    return None;
                }
            }
            let across = outer.of_number(cx, rows.start, I64)?;
            let moves = match across.constant_step()? {
                0 if !access.is_store => false,
                step if step == access.size().into() => true,
                _ => return None,
            };
            let reach = MAX_WIDTH - i64::from(access.size());
            if this.all.len() == MAX_COLUMNS
                || access.offset > i32::MAX / 2
                || moves && !cx.may_extend_reach(&access, reach)
            {
                return None;
            }
            rows.start = outer.on_entry(cx, rows.start, I64)?;
            this.assumptions = this.assumptions.union(across.assumptions);
            this.may_fault |= may_fault(cx, &access);
            this.all.push(Column {
                access,
                rows,
                moves,
            });
        }
        for no_wrap in evolution.no_wraps(inner_assumptions) {
            let narrow = Some(no_wrap.narrow).filter(Recurrence::is_affine)?;
            let start = evolution.on_entry(cx, narrow.start, narrow.ty)?;
            this.indices.push(Index {
                first_row: outer.of_number(cx, start, narrow.ty)?,
                step: fixed(cx, narrow.step, narrow.ty)?,
                signed: no_wrap.signed,
            });
        }
        this.find_tests(cx)?;
        this.is_better_than_inner(cx).then_some(this)
    }

    fn find_tests(&mut self, cx: &mut Context) -> Option<()> {
        for (index, column) in self
            .all
            .iter()
            .enumerate()
            .filter(|it| it.1.access.is_store)
        {
            // Two lanes are less than a row apart, so they meet only if the rows are short.
            match column.rows.step.as_constant() {
                Some(0 | MAX_WIDTH..) => {}
                Some(_) => return None,
                None => self.tall.push(index),
            }
            let written = cx.location(&column.access).widened();
            for (other_index, other) in self.all.iter().enumerate() {
                let touched = cx.location(&other.access).widened();
                let (rows, theirs) = (column.rows, other.rows);
                if other.access.is_store && other_index <= index
                    || cx.aliases().alias(&written, &touched) == Alias::No
                {
                    continue;
                }
                if rows.start.base != theirs.start.base {
                    self.apart.push([index, other_index]);
                    continue;
                }
                let distance = rows.start.offset.wrapping_sub(theirs.start.offset);
                let is_whole_rows = distance == 0
                    || rows
                        .step
                        .as_constant()
                        .is_some_and(|row| row > 0 && distance % row == 0);
                let is_parallel = other.moves
                    && other.access.size() == column.access.size()
                    && rows.step == theirs.step;
                if !(is_parallel && is_whole_rows) {
                    self.apart.push([index, other_index]);
                }
            }
        }
        (self.apart.len() <= MAX_COLUMNS).then_some(())
    }

    /// Whether the inner loop walks a column or sums floats, either of which defeats its own vectors.
    fn is_better_than_inner(&self, cx: &Context) -> bool {
        let dfg = &cx.func().dfg;
        let mut inside = (self.all.iter())
            .filter(|it| self.inner.contains(ir::block_of(cx.func(), it.access.inst)));
        let strides = |it: &Column| {
            it.rows
                .step
                .as_constant()
                .is_none_or(|step| step > it.access.size().into())
        };
        let sums_in_memory = |it: &Column| it.access.is_store && !it.rows.moves();
        dfg.block_params(self.inner.header)
            .iter()
            .any(|&it| dfg.value_type(it).is_float())
            || inside.any(|it| strides(it) || sums_in_memory(it))
    }
}
