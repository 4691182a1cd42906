//! Finds the comparison under a flag that has been selected, cast, masked and compared again.
//!
//! Such a value depends on one thing, which has two or three cases. Evaluating it for each case shows
//! what it says, however it was spelt.

use super::Gvn;
use super::algebra::{Rewrite, constant, same};
use crate::ir;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value, ValueDef, types};

/// How many levels of instructions are seen through.
const MAX_DEPTH: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Nothing,
    /// The cases are that it is non-zero, zero, and zero.
    Flag(Value),
    /// The cases are that the first is less, equal and greater. Equality alone has no signedness.
    Order([Value; 2], Option<bool>),
}

impl Source {
    fn merged(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Nothing, source) | (source, Self::Nothing) => Some(source),
            (Self::Order(ours, None), Self::Order(theirs, signed))
            | (Self::Order(ours, signed), Self::Order(theirs, None))
                if ours == theirs =>
            {
                Some(Self::Order(ours, signed))
            }
            _ => (self == other).then_some(self),
        }
    }
}

/// What a word is in each case of its source.
type Cases = (Source, [i64; 3]);

fn cases(func: &Function, value: Value, depth: u32) -> Option<Cases> {
    let value = func.dfg.resolve_aliases(value);
    let ty = Some(func.dfg.value_type(value)).filter(|&ty| ir::is_word(ty))?;
    let flag = || ir::is_boolean(func, value).then_some((Source::Flag(value), [1, 0, 0]));
    let ValueDef::Result(inst, 0) = func.dfg.value_def(value) else {
        return flag();
    };
    let shape = &func.dfg.insts[inst];
    let operand = |arg| cases(func, arg, depth.checked_sub(1)?);
    let each = |source, from: Value, args: &[[i64; 3]]| {
        let mut values = [0; 3];
        for (case, value) in values.iter_mut().enumerate() {
            let operands = [0, 1, 2].map(|at| args.get(at).map_or(0, |arg| arg[case]));
            *value = ir::fold(
                shape,
                func.dfg.value_type(from),
                ty,
                &operands[..args.len()],
            )?;
        }
        Some((source, values))
    };
    let binary = |[a, b]: [Value; 2]| {
        let (left, right) = (operand(a)?, operand(b)?);
        each(left.0.merged(right.0)?, a, &[left.1, right.1])
    };
    match *shape {
        InstructionData::UnaryImm { .. } => {
            Some((Source::Nothing, [ir::constant(func, value)?; 3]))
        }
        InstructionData::Unary { arg, .. } => {
            let (source, values) = operand(arg)?;
            each(source, arg, &[values])
        }
        InstructionData::Binary { args, .. } => binary(args),
        InstructionData::IntCompare { cond, args, .. } => binary(args).or_else(|| {
            let is_ordering = !matches!(cond, IntCC::Equal | IntCC::NotEqual);
            let signed = is_ordering.then(|| cond != cond.unsigned());
            let source = Source::Order(args.map(|arg| func.dfg.resolve_aliases(arg)), signed);
            Some((source, [0, 1, 2].map(|it| ir::compare(cond, it, 1).into())))
        }),
        InstructionData::Ternary {
            opcode: Opcode::Select,
            args: [condition, yes, no],
        } => {
            let (yes, no) = (operand(yes)?, operand(no)?);
            let opaque = (Source::Flag(func.dfg.resolve_aliases(condition)), [1, 0, 0]);
            let (source, tested) = operand(condition).unwrap_or(opaque);
            let values = [0, 1, 2].map(|it| if tested[it] != 0 { yes.1[it] } else { no.1[it] });
            Some((source.merged(yes.0)?.merged(no.0)?, values))
        }
        _ => flag(),
    }
}

/// The simplest test that tells whether a value is non-zero.
enum Meaning {
    Always(bool),
    /// That this value is non-zero (if `true`) or zero.
    Flag(Value, bool),
    Comparison(InstructionData),
}

fn meaning(func: &Function, value: Value) -> Option<Meaning> {
    let (source, values) = cases(func, value, MAX_DEPTH)?;
    let holds = values.map(|bits| bits != 0);
    Some(match source {
        _ if holds == [holds[0]; 3] => Meaning::Always(holds[0]),
        Source::Nothing => unreachable!("a constant has one case"),
        Source::Flag(flag) => Meaning::Flag(flag, holds[0]),
        Source::Order(args, signed) => {
            let fits = |&cc: &IntCC| {
                [0, 1, 2].map(|it| ir::compare(cc, it, 1)) == holds
                    && (holds[0] == holds[2] || Some(cc != cc.unsigned()) == signed)
            };
            Meaning::Comparison(InstructionData::IntCompare {
                opcode: Opcode::Icmp,
                args,
                cond: IntCC::all().iter().copied().find(fits)?,
            })
        }
    })
}

/// A simpler form of the comparison `cond` of `args`, which defines `result`.
pub(super) fn simplify_comparison(
    func: &Function,
    result: Value,
    cond: IntCC,
    args: [Value; 2],
) -> Option<Rewrite> {
    if args[0] == args[1] {
        return constant(ir::compare(cond, 0, 0).into());
    }
    // No word lies beyond the end of its range.
    let (bits, ty) = (ir::constant(func, args[1])?, func.dfg.value_type(args[0]));
    let least = if cond == cond.unsigned() {
        0
    } else {
        -1 << (ty.bits() - 1)
    };
    let [low, high] = [least, !least].map(|end| ir::compare(cond, end, bits));
    if low == high && cond != cond.swap_args() {
        return constant(low.into());
    }
    match meaning(func, result)? {
        Meaning::Always(holds) => constant(holds.into()),
        Meaning::Flag(flag, true)
            if func.dfg.value_type(flag) == types::I8 && ir::is_boolean(func, flag) =>
        {
            same(flag)
        }
        Meaning::Comparison(form) if form.arguments(&func.dfg.value_lists) != args => {
            Some(Rewrite::Form(form))
        }
        _ => None,
    }
}

/// If `value` is one of two constants: the condition that picks the first, and both.
pub(super) fn two_values(func: &Function, value: Value) -> Option<(Value, [i64; 2])> {
    let mut at = value;
    let flag = (0..MAX_DEPTH).find_map(|_| {
        let inst = ir::defining_inst(func, at)?;
        let first = func.dfg.resolve_aliases(*func.dfg.inst_args(inst).first()?);
        let is_flag = matches!(ir::opcode(func, inst), Opcode::Icmp | Opcode::Fcmp);
        let own = func.dfg.resolve_aliases(core::mem::replace(&mut at, first));
        is_flag.then_some(own)
    })?;
    let (source, values) = cases(func, value, MAX_DEPTH)?;
    let (its_source, tested) = cases(func, flag, MAX_DEPTH)?;
    let picked = |holds| (0..3).filter(move |&it| (tested[it] != 0) == holds);
    let [yes, no] = [true, false].map(|holds| picked(holds).next().map(|it| values[it]));
    let (yes, no) = (yes?, no?);
    let agrees =
        picked(true).all(|it| values[it] == yes) && picked(false).all(|it| values[it] == no);
    (source == its_source && agrees).then_some((flag, [yes, no]))
}

impl Gvn<'_, '_> {
    /// Has the `brif`, conditional trap or `select` `user` test the simplest condition that will do.
    pub(super) fn simplify_condition(&mut self, user: Inst) {
        let func = self.cx.func();
        let old = func.dfg.resolve_aliases(func.dfg.inst_args(user)[0]);
        let Some(inst) = ir::defining_inst(func, old) else {
            return;
        };
        let opcode = ir::opcode(func, inst);
        if opcode == Opcode::Iconst {
            return;
        }
        let (new, negated) = match meaning(func, old) {
            Some(Meaning::Always(holds)) if self.may_edit() => {
                (self.integer(user, types::I8, holds.into()), false)
            }
            Some(Meaning::Flag(flag, holds)) if flag != old => (flag, !holds),
            Some(Meaning::Comparison(form))
                if opcode != Opcode::Icmp || form != self.form(inst) =>
            {
                if !self.may_edit() {
                    return;
                }
                (self.emit(user, form, types::I8), false)
            }
            _ => return,
        };
        if self.may_edit() {
            self.cx.set_condition(user, new, negated);
        }
    }
}
