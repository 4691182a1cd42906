//! Turns a load through a choice of slots into a choice of loads.
//!
//! ```text
//! v3 = select v0, ss0, ss1                  v5 = load.i32 ss0
//! v4 = load.i32 v3                  =>      v6 = load.i32 ss1
//!                                           v4 = select v0, v5, v6
//! ```
//!
//! A slot can be read at any time. For a block parameter the loads go ahead of the branches to its
//! block, so nothing there may write before the load. This pays only if the choice has no other
//! use, since the slots can then be promoted.

use crate::alias::{Object, Offset};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Effects};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::ir::{InstBuilder, Value, ValueDef};
use smallvec::SmallVec;

/// The most addresses that one choice may have, and the most loads through it.
const MAX_OPTIONS: usize = 8;
const MAX_LOADS: usize = 8;

/// Whether `value` is a `select` or a parameter that may be one of several addresses in slots.
#[inline]
pub(super) fn is_candidate(cx: &Context, value: Value) -> bool {
    let origin = cx.tables.aliases.origin(cx.func(), value);
    matches!(
        (origin.object, origin.offset),
        (Object::Mixed, _) | (Object::Slot(_), Offset::Local)
    ) && options(cx, value).is_some()
}

/// The addresses that `choice` may be, each with its offset and the size of its slot.
fn options(cx: &Context, choice: Value) -> Option<SmallVec<[(Value, i64, i64); 2]>> {
    let func = cx.func();
    let place = |value: Value| {
        let origin = cx.tables.aliases.origin(func, value);
        let (Object::Slot(slot), Offset::Constant(offset)) = (origin.object, origin.offset) else {
            return None;
        };
        Some((
            value,
            offset.into(),
            func.sized_stack_slots[slot].size.into(),
        ))
    };
    match func.dfg.value_def(choice) {
        ValueDef::Result(select, _) => ir::arguments(func, select)[1..]
            .iter()
            .map(|&arg| place(arg))
            .collect(),
        ValueDef::Param(block, position)
            if (1..=MAX_OPTIONS).contains(&cx.graph().all_preds(block).len()) =>
        {
            let is_plain = |block| !ir::opcode(func, ir::terminator(func, block)).is_call();
            let edges = cx.graph().preds(block);
            edges
                .map(|edge| place(cx.arg(edge, position).filter(|_| is_plain(edge.from))?))
                .collect()
        }
        _ => None,
    }
}

/// Returns whether it has edited the function.
pub(super) fn run(cx: &mut Context, choices: &[Value]) -> bool {
    if choices.is_empty() {
        return false;
    }
    let loads = find_loads(cx, choices);
    let plans: Vec<_> = choices
        .iter()
        .filter_map(|choice| Some((*choice, options(cx, *choice)?, loads.get(choice)?)))
        .collect();
    let edits = cx.edits;
    for (choice, options, loads) in plans {
        let fits = |load: &Access| {
            let within = |&(_, start, size): &(Value, i64, i64)| {
                (0..=size - i64::from(load.size())).contains(&(start + i64::from(load.offset)))
            };
            options.iter().all(within) && edit::has_zero(load.ty) && cx.can_replace(load)
        };
        if !loads.is_empty()
            && loads.iter().all(fits)
            && cx.has_room(2 * options.len() * loads.len())
            && cx.attempt(Transform::ForwardLoad, None, Some(loads[0].inst))
        {
            let addresses: SmallVec<[_; 2]> = options.iter().map(|option| option.0).collect();
            loads
                .iter()
                .for_each(|load| distribute(cx, choice, &addresses, load));
        }
    }
    if cx.edits != edits {
        // The choices are dead, but would still let the slots escape.
        cx.remove_dead_code();
    }
    cx.edits != edits
}

/// The loads through each of `choices` that has no other use.
fn find_loads(cx: &Context, choices: &[Value]) -> FxHashMap<Value, SmallVec<[Access; 2]>> {
    let func = cx.func();
    let mut loads: FxHashMap<_, SmallVec<_>> =
        choices.iter().map(|&it| (it, SmallVec::new())).collect();
    for block in func.layout.blocks() {
        let mut is_unchanged = true;
        for inst in func.layout.block_insts(block) {
            // Another region would be a false claim about the slots that the load does not choose.
            let load = cx
                .access(inst)
                .filter(|it| !it.is_store && it.region().is_none());
            ir::for_each_operand(func, inst, |operand| {
                let Some(found) = loads.get_mut(&operand) else {
                    return;
                };
                let is_near = match func.dfg.value_def(operand) {
                    ValueDef::Param(home, _) => home == block && is_unchanged,
                    _ => true,
                };
                match load.filter(|_| is_near && found.len() < MAX_LOADS) {
                    Some(load) => found.push(load),
                    None => drop(loads.remove(&operand)),
                }
            });
            is_unchanged &= Effects::is_pure(func, inst) || !cx.effect(inst).writes();
        }
    }
    loads
}

fn distribute(cx: &mut Context, choice: Value, addresses: &[Value], load: &Access) {
    let read = |cx: &mut Context, before, address| {
        cx.insert(before, |at| {
            at.ins()
                .load(load.ty, ir::copy_flags(), address, load.offset)
        })
    };
    let bytes = match cx.func().dfg.value_def(choice) {
        ValueDef::Param(block, _) => {
            let param = cx.push_param(block, load.ty);
            for (position, &address) in addresses.iter().enumerate() {
                let edge = cx.graph().all_preds(block)[position];
                let value = read(cx, ir::terminator(cx.func(), edge.from), address);
                cx.push_arg(edge, value);
            }
            param
        }
        def => {
            let condition = ir::arguments(cx.func(), def.unwrap_inst())[0];
            let [yes, no] = [0, 1].map(|position| read(cx, load.inst, addresses[position]));
            cx.insert(load.inst, |at| at.ins().select(condition, yes, no))
        }
    };
    let value = cx.insert(load.inst, |at| edit::widen(at, load, bytes, 0));
    cx.replace_inst(load.inst, &[value]);
    cx.note_new_loads();
}
