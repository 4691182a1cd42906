//! Undoes the packing that a copy from slot to slot leaves behind.
//!
//! Such a copy moves whole words, so it puts pieces together that the destination takes apart again.
//! A float would cross register files twice, and a constant tag would be hidden from `thread`.

use crate::context::Context;
use crate::ir;
use cranelift_codegen::ir::{Function, Inst, Opcode, Type, Value};

/// A word has at most eight pieces, each of which takes three instructions to pack.
const MAX_STEPS: u32 = 24;

pub(super) fn run(cx: &mut Context) {
    let order = cx.graph().rpo();
    let is_cast = |&inst: &Inst| {
        matches!(
            ir::opcode(cx.func(), inst),
            Opcode::Bitcast | Opcode::Ireduce
        )
    };
    for inst in ir::insts_of(cx.func(), &order)
        .filter(is_cast)
        .collect::<Vec<_>>()
    {
        let func = cx.func();
        let result = func.dfg.first_result(inst);
        let ty = func.dfg.value_type(result);
        let source = match ir::scalar_bitcast(func, inst) {
            Some(arg) => ir::defining_inst(func, arg).and_then(|it| ir::scalar_bitcast(func, it)),
            None if ir::opcode(func, inst) == Opcode::Ireduce => {
                field(func, ir::arguments(func, inst)[0], ty)
            }
            None => None,
        };
        if let Some(source) = source.filter(|&source| func.dfg.value_type(source) == ty) {
            cx.replace_inst(inst, &[source]);
        }
    }
}

/// An existing value of type `ty` that equals the low bits of `word`.
fn field(func: &Function, mut word: Value, ty: Type) -> Option<Value> {
    let mut start = 0;
    for _ in 0..MAX_STEPS {
        let whole = func.dfg.value_type(word);
        if !ir::is_word(whole) || start + ty.bits() > whole.bits() {
            return None;
        } else if whole == ty {
            return Some(word);
        }
        let inst = ir::defining_inst(func, word)?;
        let args = ir::arguments(func, inst);
        let lacks = |part| possible_bits(func, part, MAX_STEPS / 2) >> start & mask(ty) == 0;
        (word, start) = match ir::opcode(func, inst) {
            Opcode::Uextend => (args[0], start),
            Opcode::Ushr => (args[0], start + shift(func, &args)?),
            Opcode::Ishl => (args[0], start.checked_sub(shift(func, &args)?)?),
            Opcode::Bor if lacks(args[1]) => (args[0], start),
            Opcode::Bor if lacks(args[0]) => (args[1], start),
            _ => return None,
        };
    }
    None
}

/// The bits of the word `value` that may be set. Packing nests only in the first operand.
fn possible_bits(func: &Function, value: Value, depth: u32) -> u64 {
    let within = |inst| {
        let (args, depth) = (ir::arguments(func, inst), depth.checked_sub(1)?);
        Some(match ir::opcode(func, inst) {
            Opcode::Uextend => mask(func.dfg.value_type(args[0])),
            Opcode::Ishl => possible_bits(func, args[0], depth) << shift(func, &args)?,
            Opcode::Bor => {
                possible_bits(func, args[0], depth) | possible_bits(func, args[1], depth.min(2))
            }
            _ => return None,
        })
    };
    ir::defining_inst(func, value)
        .and_then(within)
        .unwrap_or(u64::MAX)
}

fn shift(func: &Function, args: &[Value]) -> Option<u32> {
    Some(ir::constant(func, args[1])? as u32 % func.dfg.value_type(args[0]).bits())
}

fn mask(ty: Type) -> u64 {
    ir::zero_extend(-1, ty)
}
