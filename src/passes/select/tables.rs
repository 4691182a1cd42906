//! A `br_table` whose entries differ only in constants, or go to just two places, needs no indirect
//! jump. The selector indexes bits of a word instead, or is scaled.

use crate::cfg::Edge;
use crate::context::Context;
use crate::edit;
use crate::ir;
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Type, Value};
use smallvec::SmallVec;

/// The most entries that are compared, and the most arguments that are computed.
const MAX_ENTRIES: usize = 256;
const MAX_COMPUTED: usize = 3;

/// How an integer follows from the selector.
#[derive(Clone, Copy)]
enum Formula {
    Linear {
        start: i64,
        step: i64,
    },
    /// Each entry has a field of `width` bits in `word`.
    Packed {
        word: u64,
        width: u32,
    },
}

impl Formula {
    fn of(values: &[i64], ty: Type) -> Option<Self> {
        let (start, step) = (values[0], values[1].wrapping_sub(values[0]));
        let at = |index: i64| ir::sign_extend(start.wrapping_add(step.wrapping_mul(index)), ty);
        if (0..).zip(values).all(|(index, &value)| at(index) == value) {
            return Some(Self::Linear { start, step });
        }
        let fields = values.iter().map(|&value| ir::zero_extend(value, ty));
        let width = (fields.clone().max()?.ilog2() + 1).next_power_of_two();
        (values.len() * width as usize <= 64).then(|| Self::Packed {
            word: fields.rev().fold(0, |word, field| word << width | field),
            width,
        })
    }

    fn emit(self, at: &mut FuncCursor, selector: Value, ty: Type) -> Value {
        let index = at.ins().uextend(I64, selector);
        let value = match self {
            Self::Linear { start, step } => {
                let step = edit::integer(at, I64, step);
                let scaled = at.ins().imul(index, step);
                let start = edit::integer(at, I64, start);
                at.ins().iadd(scaled, start)
            }
            Self::Packed { word, width } => {
                let [word, scale, mask] = [word as i64, width.into(), !(-1 << width)]
                    .map(|bits| edit::integer(at, I64, bits));
                let position = at.ins().imul(index, scale);
                let field = at.ins().ushr(word, position);
                at.ins().band(field, mask)
            }
        };
        if ty == I64 {
            value
        } else {
            at.ins().ireduce(ty, value)
        }
    }
}

type Destination = (Block, SmallVec<[Value; 8]>);

enum Plan {
    /// All entries go to one block. Those of its arguments that have a formula differ.
    Compute(SmallVec<[Option<Formula>; 8]>),
    /// The entries for which the formula gives zero go to the first entry's place, and the rest here.
    Choose(Formula, usize),
}

pub(super) fn convert(cx: &mut Context, block: Block) {
    let (func, edges) = (cx.func(), cx.graph().succs(block));
    let mut targets = edges[1..].iter().filter(|&&it| it != edges[1]);
    let second = targets.next();
    if !(3..=MAX_ENTRIES).contains(&edges.len()) || targets.any(|it| Some(it) != second) {
        return;
    }
    let destination = |(edge, to): (Edge, Block)| (to, edge.values(func).collect());
    let all: Vec<Destination> = cx.graph().edges(block).map(destination).collect();
    let (default, entries) = (&all[0], &all[1..]);
    let Some(plan) = compute(cx, entries).or_else(|| choose(entries)) else {
        return;
    };
    let branch = ir::terminator(func, block);
    let selector = func.dfg.inst_args(branch)[0];
    if !cx.attempt(Transform::IfConvert, None, Some(branch)) {
        return;
    }
    let args = |it: &Destination| {
        it.1.iter()
            .map(|&arg| arg.into())
            .collect::<Vec<BlockArg>>()
    };
    let within = cx.new_block(block, &[]);
    cx.set_terminator(within, |at| match plan {
        Plan::Compute(formulas) => {
            let mut passed = args(&entries[0]);
            for ((arg, &old), formula) in passed.iter_mut().zip(&entries[0].1).zip(formulas) {
                let ty = at.func.dfg.value_type(old);
                *arg = formula.map_or(old, |it| it.emit(at, selector, ty)).into();
            }
            at.ins().jump(entries[0].0, &passed)
        }
        Plan::Choose(formula, other) => {
            let (is_other, [yes, no]) = (
                formula.emit(at, selector, I64),
                [other, 0].map(|it| &entries[it]),
            );
            at.ins().brif(is_other, yes.0, &args(yes), no.0, &args(no))
        }
    });
    cx.set_terminator(block, |at| {
        let length = edit::integer(at, I32, entries.len() as i64);
        let is_beyond = at
            .ins()
            .icmp(IntCC::UnsignedGreaterThanOrEqual, selector, length);
        at.ins()
            .brif(is_beyond, default.0, &args(default), within, &[])
    });
}

fn compute(cx: &Context, entries: &[Destination]) -> Option<Plan> {
    let (func, (target, first)) = (cx.func(), &entries[0]);
    if entries.iter().any(|entry| entry.0 != *target) {
        return None;
    }
    let mut formulas = SmallVec::<[_; 8]>::new();
    for (position, &arg) in first.iter().enumerate() {
        let column = entries.iter().map(|entry| entry.1[position]);
        formulas.push(match column.clone().all(|it| it == arg) {
            true => None,
            false => {
                let values: Option<Vec<_>> = column.map(|it| ir::constant(func, it)).collect();
                Some(Formula::of(&values?, func.dfg.value_type(arg))?)
            }
        });
    }
    (formulas.iter().flatten().count() <= MAX_COMPUTED).then_some(Plan::Compute(formulas))
}

fn choose(entries: &[Destination]) -> Option<Plan> {
    let other = entries.iter().position(|entry| *entry != entries[0])?;
    let side = |entry| {
        [0, other]
            .iter()
            .position(|&it| entry == &entries[it])
            .map(|it| it as i64)
    };
    let sides: Option<Vec<_>> = entries.iter().map(side).collect();
    Some(Plan::Choose(Formula::of(&sides?, I64)?, other))
}
