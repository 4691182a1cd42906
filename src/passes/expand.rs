//! Turns short calls to `memcpy`, `memmove`, `memset` and `memcmp` into loads and stores.
//!
//! ```text
//!                                           v2 = load.i8x16 notrap v1
//! call %Memcpy(v0, v1, 24)          =>      v3 = load.i64 notrap v1+16
//!                                           store notrap v2, v0
//!                                           store notrap v3, v0+16
//! ```
//!
//! A bad pointer is undefined in these routines, so the accesses cannot trap. All loads come first,
//! as `memmove` needs. The last move may overlap the one before it, but never leaves the range.
//! Only the sign of a comparison is defined, so one is expanded only if that is all that is used.
//!
//! This runs once `slots` has had the calls, which it can cut where it likes.

use crate::cfg::Cycles;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost;
use crate::edit;
use crate::ir::{self, MemoryCall};
use crate::promises::Regions;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    Endianness, ExternalName, Inst, InstBuilder, InstructionData, Type, Value,
};
use smallvec::SmallVec;

/// The most moves that replace a call, and the most that are no larger than one.
const MAX_MOVES: usize = 8;
const MAX_COLD_MOVES: usize = 2;

/// The most words that a test for equality reads on each side.
const MAX_WORDS: usize = 4;

type Moves = SmallVec<[(i32, Type); MAX_MOVES]>;

pub(crate) fn run(cx: &mut Context) {
    let func = cx.func();
    let has_libcalls =
        (func.dfg.ext_funcs.values()).any(|it| matches!(it.name, ExternalName::LibCall(_)));
    if !has_libcalls
        || cx.isa().endianness() != Endianness::Little
        || cx.promises().volatile == Regions::All
    {
        return;
    }
    let (mut calls, mut comparisons) = (Vec::new(), Vec::new());
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        if let InstructionData::Call { .. } = func.dfg.insts[inst] {
            calls.extend(MemoryCall::of(func, inst).map(|call| (inst, call)));
            comparisons.extend(ir::memory_comparison(func, inst).map(|found| (inst, found)));
        }
    }
    let mut readers = Vec::new();
    for (inst, call) in calls {
        let Some(size) = call.size else { continue };
        if let Some(moves) = admit(cx, inst, moves(size, cost::has_vector_moves(cx))) {
            readers.extend((!call.fills).then(|| ir::block_of(cx.func(), inst)));
            expand(cx, inst, &call, &moves);
        }
    }
    let uses = find_uses(cx, comparisons.iter().map(|comparison| comparison.0));
    for (inst, (pointers, size)) in comparisons {
        let used = uses[&cx.func().dfg.first_result(inst)];
        let limit = if used == Use::Equality { MAX_WORDS } else { 1 };
        let words = moves(size, false).filter(|words| used != Use::Value && words.len() <= limit);
        if let Some(words) = admit(cx, inst, words) {
            let ty = cx.func().dfg.value_type(cx.func().dfg.first_result(inst));
            readers.push(ir::block_of(cx.func(), inst));
            let result = cx.insert(inst, |at| compare(at, pointers, &words, used, ty));
            cx.replace_inst(inst, &[result]);
        }
    }
    if !readers.is_empty() && cx.valid.polls {
        let structure = cx.structure();
        let cycles = Cycles::of(cx.graph(), &structure);
        if readers.iter().any(|&block| cycles.may_repeat(block)) {
            cx.note_new_loads();
        }
    }
}

/// The offsets and types of the moves for `size` bytes, unless they are too many.
fn moves(size: u32, vectors: bool) -> Option<Moves> {
    let (mut moves, mut offset) = (Moves::new(), 0);
    while offset < size {
        if moves.len() == MAX_MOVES {
            return None;
        }
        let widest = edit::plain_type(size, vectors).bytes();
        let ty = edit::plain_type((size - offset).min(widest).next_power_of_two(), vectors);
        moves.push((offset.min(size - ty.bytes()) as i32, ty));
        offset += ty.bytes();
    }
    Some(moves)
}

/// `moves`, if they are to replace the call `inst`.
fn admit(cx: &mut Context, inst: Inst, moves: Option<Moves>) -> Option<Moves> {
    let moves = moves?;
    let refusal = if moves.len() > MAX_COLD_MOVES && cx.is_cold(ir::block_of(cx.func(), inst)) {
        Reason::Cold
    } else if !cx.has_room(4 * moves.len()) {
        Reason::Budget
    } else {
        return cx
            .attempt(Transform::ExpandCall, None, Some(inst))
            .then_some(moves);
    };
    cx.decline(Transform::ExpandCall, None, Some(inst), refusal);
    None
}

fn expand(cx: &mut Context, inst: Inst, call: &MemoryCall, moves: &Moves) {
    let flags = ir::copy_flags();
    cx.insert(inst, |at| {
        let mut values = SmallVec::<[Value; MAX_MOVES]>::new();
        for &(offset, ty) in moves {
            let same = values
                .last()
                .filter(|&&last| at.func.dfg.value_type(last) == ty);
            values.push(match call.fills {
                true => same
                    .copied()
                    .unwrap_or_else(|| edit::repeat_byte(at, call.source, ty)),
                false => at.ins().load(ty, flags, call.source, offset),
            });
        }
        for (&(offset, _), value) in moves.iter().zip(values) {
            at.ins().store(flags, value, call.destination, offset);
        }
    });
    edit::remove_memory_call(cx, inst, call);
}

/// How much of the result of a `memcmp` matters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Equality,
    Sign,
    Value,
}

fn find_uses(cx: &Context, calls: impl Iterator<Item = Inst>) -> FxHashMap<Value, Use> {
    let func = cx.func();
    let mut uses: FxHashMap<_, _> = calls
        .map(|it| (func.dfg.first_result(it), Use::Equality))
        .collect();
    if uses.is_empty() {
        return uses;
    }
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        let kind = match func.dfg.insts[inst] {
            InstructionData::IntCompare { cond, args, .. }
                if args.iter().any(|&arg| ir::constant(func, arg) == Some(0)) =>
            {
                if matches!(cond, IntCC::Equal | IntCC::NotEqual) {
                    Use::Equality
                } else {
                    Use::Sign
                }
            }
            InstructionData::CondTrap { .. } => Use::Equality,
            _ => Use::Value,
        };
        let mut is_condition = matches!(func.dfg.insts[inst], InstructionData::Brif { .. });
        ir::for_each_operand(func, inst, |operand| {
            let kind = if core::mem::take(&mut is_condition) {
                Use::Equality
            } else {
                kind
            };
            uses.entry(operand)
                .and_modify(|used| *used = kind.max(*used));
        });
    }
    uses
}

/// A value of type `ty` that is zero if the `words` at both pointers are equal, and has the sign of
/// their difference if that is `used`.
fn compare(at: &mut FuncCursor, pointers: [Value; 2], words: &Moves, used: Use, ty: Type) -> Value {
    let load = |at: &mut FuncCursor, &(offset, word): &(i32, Type)| {
        pointers.map(|pointer| at.ins().load(word, ir::copy_flags(), pointer, offset))
    };
    let extend =
        |at: &mut FuncCursor, value: Value, to: Type| match at.func.dfg.value_type(value) == to {
            true => value,
            false => at.ins().uextend(to, value),
        };
    let (left, right) = match **words {
        [] => return edit::zero(at, ty),
        [only] => load(at, &only).into(),
        _ => {
            let zero = edit::zero(at, I64);
            let differences = words.iter().fold(zero, |all, word| {
                let [left, right] = load(at, word);
                let difference = at.ins().bxor(left, right);
                let difference = extend(at, difference, I64);
                at.ins().bor(all, difference)
            });
            (differences, zero)
        }
    };
    if used == Use::Equality {
        let differs = at.ins().icmp(IntCC::NotEqual, left, right);
        return extend(at, differs, ty);
    }
    // The first byte counts most.
    let [left, right] = [left, right].map(|word| {
        if words[0].1 == I8 {
            word
        } else {
            at.ins().bswap(word)
        }
    });
    let [above, below] = [IntCC::UnsignedGreaterThan, IntCC::UnsignedLessThan].map(|cc| {
        let holds = at.ins().icmp(cc, left, right);
        extend(at, holds, ty)
    });
    at.ins().isub(above, below)
}
