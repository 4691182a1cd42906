//! Constants that cross calls: arguments on which all callers agree, results on which all returns
//! agree, and the contents of read-only data.
//!
//! ```text
//! function %scale(v0, v1) {  ; local, and v1 is 8 in every call
//!     v2 = udiv v0, v1                    =>    v2 = udiv v0, 8
//! ```
//!
//! Only the uses change. Calls and signatures stay, so nothing else needs to know. One sweep over
//! the function does it, and none if nothing is known.

use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access};
use crate::promises::{Callee, Symbol};
use crate::remark::Transform;
use alloc::boxed::Box;
use alloc::vec::Vec;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{
    ArgumentPurpose, ExtFuncData, ExternalName, Function, GlobalValue, GlobalValueData, Inst,
    InstBuilder, InstructionData, Opcode, Signature, UserExternalName, Value, ValueDef, types,
};
use smallvec::SmallVec;

/// Some positions among a function's parameters or results, each with its constant value.
pub(crate) type Constants = SmallVec<[(usize, i64); 2]>;

/// How many are kept for one function.
const MAX_CONSTANTS: usize = 16;

/// The bytes of read-only data, and the addresses that the linker puts among them.
pub(crate) struct Contents {
    /// The first bytes. Any others are zero.
    pub bytes: Box<[u8]>,
    /// By offset, each with its function if it is the address of one.
    pub addresses: Vec<(u64, Option<Target>)>,
}

/// A function whose address is in data: its name, its signature, and whether it is colocated.
pub(crate) type Target = (UserExternalName, Signature, bool);

pub(crate) type ReadOnlyData = FxHashMap<Symbol, Contents>;

/// The constants that `call` in `caller` passes to `callee`, given those that `caller` is `passed`.
pub(crate) fn arguments_of(
    caller: &Function,
    call: Inst,
    passed: &[(usize, i64)],
    callee: &Function,
) -> Constants {
    let dfg = &caller.dfg;
    if dfg.call_signature(call).map(|it| &dfg.signatures[it]) != Some(&callee.signature) {
        return Constants::new();
    }
    let constant = |(position, &arg): (usize, &Value)| {
        let bits = match dfg.value_def(arg) {
            // The callee of such an argument gets the address of a copy.
            _ if callee.signature.params[position].purpose != ArgumentPurpose::Normal => None,
            ValueDef::Param(block, own) if caller.layout.entry_block() == Some(block) => {
                passed.iter().find(|it| it.0 == own).map(|it| it.1)
            }
            _ => ir::constant(caller, arg),
        };
        Some((position, bits?))
    };
    let args = dfg.inst_variable_args(call).iter().enumerate();
    args.filter_map(constant).take(MAX_CONSTANTS).collect()
}

/// The results that are the same constant at every return of the function of `cx`.
pub(crate) fn results_of(cx: &Context) -> Constants {
    let func = cx.func();
    let mut agreed: Option<Constants> = None;
    for block in (func.layout.blocks()).filter(|&block| cx.graph().is_reachable(block)) {
        let last = ir::terminator(func, block);
        let results = match ir::opcode(func, last) {
            Opcode::Return => func.dfg.inst_args(last),
            opcode if opcode.is_return() => return Constants::new(),
            _ => continue,
        };
        let constant = |position: usize| Some((position, ir::constant(func, results[position])?));
        let agreed =
            agreed.get_or_insert_with(|| (0..results.len()).filter_map(constant).collect());
        agreed.retain(|known| constant(known.0) == Some(*known));
        if agreed.is_empty() {
            break;
        }
    }
    agreed.unwrap_or_default()
}

/// Has the users of each of `known` take its constant instead.
pub(crate) fn substitute(cx: &mut Context, known: &FxHashMap<Value, i64>) {
    if known.is_empty() {
        return;
    }
    let blocks: Vec<_> = cx.func().layout.blocks().collect();
    let uses = cx.find_uses(blocks.iter().copied(), |_, value, _| {
        known.contains_key(&value)
    });
    let start = ir::first_inst(cx.func(), blocks[0]);
    let mut constants = FxHashMap::default();
    for &(_, value) in &uses {
        constants.entry(value).or_insert_with(|| {
            let (ty, call) = (
                cx.func().dfg.value_type(value),
                ir::defining_inst(cx.func(), value),
            );
            match cx.attempt(Transform::PropagateConstant, None, call) {
                true => cx.insert(start, |at| edit::integer(at, ty, known[&value])),
                false => value,
            }
        });
    }
    cx.rewrite_uses(&uses, |_, value, _| constants[&value]);
}

/// Replaces each load from a known place in `data` with what is there.
pub(crate) fn fold_loads(cx: &mut Context, data: &ReadOnlyData) {
    if data.is_empty() || cx.func().global_values.is_empty() {
        return;
    }
    let blocks = cx.graph().rpo();
    let loads = ir::insts_of(cx.func(), &blocks).filter_map(|inst| cx.access(inst));
    let loads: Vec<_> = loads
        .filter(|it| !it.is_store && cx.can_replace(it))
        .collect();
    for load in loads {
        let Some((contents, offset)) = place_of(cx, &load, data) else {
            continue;
        };
        let pointer = cx.isa().pointer_type();
        let (size, width) = (u64::from(load.size()), u64::from(pointer.bytes()));
        let first = (contents.addresses).partition_point(|entry| entry.0 + width <= offset);
        let value = match contents
            .addresses
            .get(first)
            .filter(|it| it.0 < offset + size)
        {
            None if ir::is_word(load.ty) || [types::F32, types::F64].contains(&load.ty) => {
                let byte = |at: u64| contents.bytes.get(at as usize).map_or(0, |&it| it.into());
                let bits = (offset..offset + size).rfold(0, |bits: i64, at| bits << 8 | byte(at));
                fold(cx, load.inst, |at| {
                    let bits = edit::integer(at, ir::WORD, bits);
                    edit::widen(at, &load, bits, 0)
                })
            }
            Some((at, Some((name, signature, colocated))))
                if *at == offset && load.ty == pointer =>
            {
                fold(cx, load.inst, |at| {
                    let name = at.func.declare_imported_user_function(name.clone());
                    let signature = at.func.import_signature(signature.clone());
                    let import = at.func.import_function(ExtFuncData {
                        name: ExternalName::User(name),
                        signature,
                        colocated: *colocated,
                        patchable: false,
                    });
                    at.ins().func_addr(pointer, import)
                })
            }
            _ => None,
        };
        if let Some(value) = value {
            cx.replace_inst(load.inst, &[value]);
        }
    }
}

fn fold(
    cx: &mut Context,
    load: Inst,
    build: impl FnOnce(&mut FuncCursor) -> Value,
) -> Option<Value> {
    let has_leave = cx.attempt(Transform::FoldLoad, None, Some(load));
    has_leave.then(|| cx.insert(load, build))
}

/// The data that `load` lies within, and its offset there.
fn place_of<'a>(
    cx: &mut Context,
    load: &Access,
    data: &'a ReadOnlyData,
) -> Option<(&'a Contents, u64)> {
    let (global, added) = split_address(cx.func(), load.pointer)?;
    let found = cx.tables.aliases.effects.object(global)?;
    let offset = found
        .offset
        .checked_add(added)?
        .checked_add(load.offset.into())?;
    let GlobalValueData::Symbol { name, .. } = &cx.func().global_values[global] else {
        return None;
    };
    let contents = data.get(&Callee::named_by(cx.func(), name)?)?;
    let is_inside = found.object.readonly && found.object.contains(offset, load.size());
    is_inside.then_some((contents, offset as u64))
}

/// `pointer` as a symbol plus a constant.
fn split_address(func: &Function, pointer: Value) -> Option<(GlobalValue, i64)> {
    const DEPTH: u32 = 4;
    let (base, added) = match ir::binary(func, pointer) {
        Some((Opcode::Iadd, [base, index])) => (base, ir::evaluate(func, index, DEPTH, &|_| None)?),
        _ => (pointer, 0),
    };
    match func.dfg.insts[ir::defining_inst(func, base)?] {
        InstructionData::UnaryGlobalValue {
            opcode: Opcode::SymbolValue,
            global_value,
        } => Some((global_value, added)),
        _ => None,
    }
}
