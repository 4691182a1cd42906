//! What single instructions and values mean.
//!
//! All knowledge of opcodes and memory flags lives here, so that a port to another Cranelift
//! release touches this module alone.

mod access;
mod compare;
mod effects;
mod fold;
mod numbering;
mod symbols;
mod value_set;

pub(crate) use access::pinned_flags;
pub use access::{Access, Widening};
pub use compare::{Comparison, Test};
pub use effects::{Effect, Effects, MemoryCall};
pub(crate) use effects::{copy_flags, memory_comparison};
pub(crate) use fold::{checked_arithmetic, compare, evaluate, fold, wrapping_twin};
pub use numbering::{Atom, Base, Linear, Numbering};
pub use symbols::ObjectRef;
pub(crate) use symbols::external_names;
#[cfg(feature = "module")]
pub(crate) use symbols::is_returns_twice_name;
pub(crate) use symbols::may_return_twice;
pub(crate) use value_set::ValueSet;

use alloc::string::ToString;
use core::fmt;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{
    Block, BlockCall, DebugTag, ExternalName, Function, GlobalValueData, Inst, InstructionData,
    MemFlags, Opcode, StackSlot, Type, Value, ValueDef,
};
use smallvec::SmallVec;

/// The widest type that [`is_word`] accepts.
pub const WORD: Type = cranelift_codegen::ir::types::I64;

/// The instruction that defines `value`, unless it is a block parameter.
pub fn defining_inst(func: &Function, value: Value) -> Option<Inst> {
    func.dfg.value_def(value).inst()
}

/// The block that defines `value`, unless its definition has been removed.
pub fn defining_block(func: &Function, value: Value) -> Option<Block> {
    match func.dfg.value_def(value) {
        ValueDef::Result(inst, _) => func.layout.inst_block(inst),
        ValueDef::Param(block, _) => Some(block),
        ValueDef::Union(..) => None,
    }
}

/// The block that holds `inst`, which must be in the layout.
pub fn block_of(func: &Function, inst: Inst) -> Block {
    let block = func.layout.inst_block(inst);
    block.expect("the instruction is in the layout")
}

/// The first instruction of `block`.
pub fn first_inst(func: &Function, block: Block) -> Inst {
    let first = func.layout.first_inst(block);
    first.expect("every block has a terminator")
}

/// The last instruction of `block`.
pub fn terminator(func: &Function, block: Block) -> Inst {
    let last = func.layout.last_inst(block);
    last.expect("every block has a terminator")
}

/// The opcode of `inst`.
pub fn opcode(func: &Function, inst: Inst) -> Opcode {
    func.dfg.insts[inst].opcode()
}

/// Where the terminator of `block` may go. An empty block goes nowhere.
pub fn destinations(func: &Function, block: Block) -> &[BlockCall] {
    let dfg = &func.dfg;
    func.layout.last_inst(block).map_or(&[], |inst| {
        dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
    })
}

/// The operands of `inst` other than branch arguments, with aliases resolved.
pub fn arguments(func: &Function, inst: Inst) -> SmallVec<[Value; 4]> {
    let mut args = SmallVec::from_slice(func.dfg.inst_args(inst));
    for arg in &mut args {
        *arg = func.dfg.resolve_aliases(*arg);
    }
    args
}

/// Calls `visit` with every value that `inst` uses, with aliases resolved.
#[inline]
pub fn for_each_operand(func: &Function, inst: Inst, mut visit: impl FnMut(Value)) {
    let dfg = &func.dfg;
    let data = &dfg.insts[inst];
    if data.opcode().is_branch() {
        dfg.inst_values(inst)
            .for_each(|value| visit(dfg.resolve_aliases(value)));
    } else {
        for &value in data.arguments(&dfg.value_lists) {
            visit(dfg.resolve_aliases(value));
        }
    }
}

/// The opcode and operands of the two-operand instruction that defines `value`.
pub fn binary(func: &Function, value: Value) -> Option<(Opcode, [Value; 2])> {
    match func.dfg.insts[defining_inst(func, value)?] {
        InstructionData::Binary { opcode, args } if func.dfg.value_def(value).num() == 0 => {
            Some((opcode, args.map(|arg| func.dfg.resolve_aliases(arg))))
        }
        _ => None,
    }
}

/// The value of an `iconst`, sign-extended from its type.
pub fn constant(func: &Function, value: Value) -> Option<i64> {
    match func.dfg.insts[defining_inst(func, value)?] {
        InstructionData::UnaryImm { imm, .. } => {
            Some(sign_extend(imm.bits(), func.dfg.value_type(value)))
        }
        _ => None,
    }
}

/// Whether `value` has no inputs: a constant of any type, or the address of a slot or symbol.
pub fn is_constant(func: &Function, value: Value) -> bool {
    defining_inst(func, value)
        .is_some_and(|inst| Effects::is_pure(func, inst) && func.dfg.inst_args(inst).is_empty())
}

/// Whether `ty` is a scalar integer that fits an `i64`.
pub fn is_word(ty: Type) -> bool {
    ty.is_int() && ty.bits() <= 64
}

/// The low bits of `bits` that fit the word type `ty`, read as signed.
pub fn sign_extend(bits: i64, ty: Type) -> i64 {
    let spare = 64 - ty.bits();
    (bits << spare) >> spare
}

/// The low bits of `bits` that fit the word type `ty`, read as unsigned.
pub fn zero_extend(bits: i64, ty: Type) -> u64 {
    bits as u64 & (u64::MAX >> (64 - ty.bits()))
}

/// Whether `block` ends in a `trap`.
pub fn ends_in_trap(func: &Function, block: Block) -> bool {
    opcode(func, terminator(func, block)) == Opcode::Trap
}

/// Whether edits can keep `func` valid. It needs a body, and room in its table of memory flags,
/// where each entry can give rise to a few more. It must not name a block other than by branching
/// to it, as `get_exception_handler_address` does.
pub fn is_editable(func: &Function) -> bool {
    const MAX_FLAGS: u32 = 12_000;
    let names_a_block = |block| {
        let mut insts = func.layout.block_insts(block);
        insts.any(|inst| opcode(func, inst) == Opcode::GetExceptionHandlerAddress)
    };
    func.layout.entry_block().is_some()
        && !func.dfg.mem_flags.is_valid(MemFlags::from_u32(MAX_FLAGS))
        && (func.dfg.exception_tables.is_empty() || !func.layout.blocks().any(names_a_block))
}

/// The operand of `inst`, if it is a `bitcast` between scalars, for which byte order is irrelevant.
pub fn scalar_bitcast(func: &Function, inst: Inst) -> Option<Value> {
    let InstructionData::LoadNoOffset {
        opcode: Opcode::Bitcast,
        arg,
        ..
    } = func.dfg.insts[inst]
    else {
        return None;
    };
    let types = [arg, func.dfg.first_result(inst)].map(|value| func.dfg.value_type(value));
    (!types.iter().any(|ty| ty.is_vector())).then(|| func.dfg.resolve_aliases(arg))
}

/// The slots that the stack map or the debug tags of `inst` name. A collector or a debugger finds
/// them without being given their addresses.
#[inline]
pub(crate) fn named_slots(func: &Function, inst: Inst) -> SmallVec<[StackSlot; 4]> {
    let (opcode, mut slots) = (opcode(func, inst), SmallVec::new());
    if opcode.is_call() || opcode.other_side_effects() {
        let entries = func.dfg.user_stack_map_entries(inst).unwrap_or_default();
        slots.extend(entries.iter().map(|entry| entry.slot));
        slots.extend(
            func.debug_tags
                .get(inst)
                .iter()
                .filter_map(|tag| match *tag {
                    DebugTag::StackSlot(slot) => Some(slot),
                    _ => None,
                }),
        );
    }
    slots
}

/// Whether `inst` is a guard against speculative execution.
pub fn is_spectre_guard(func: &Function, inst: Inst) -> bool {
    opcode(func, inst) == Opcode::SelectSpectreGuard
}

/// The index of the edge that a `br_table` with `edges` edges takes for `selector`.
pub fn table_edge(selector: i64, edges: usize) -> usize {
    // The default comes first.
    Some(selector as u32 as usize + 1)
        .filter(|&index| index < edges)
        .unwrap_or(0)
}

/// The instructions of `blocks`, in order.
pub fn insts_of<'a>(
    func: &'a Function,
    blocks: &'a [Block],
) -> impl DoubleEndedIterator<Item = Inst> + 'a {
    blocks
        .iter()
        .flat_map(|&block| func.layout.block_insts(block))
}

/// Whether `value` is zero or one by construction: a scalar comparison or an overflow flag, perhaps
/// extended.
pub fn is_boolean(func: &Function, value: Value) -> bool {
    let is_flag = |value| match func.dfg.value_def(value) {
        ValueDef::Result(inst, 0) => matches!(opcode(func, inst), Opcode::Icmp | Opcode::Fcmp),
        ValueDef::Result(inst, _) => checked_arithmetic(opcode(func, inst)).is_some(),
        _ => false,
    };
    func.dfg.value_type(value).is_int()
        && defining_inst(func, value).is_some_and(|inst| match func.dfg.insts[inst] {
            InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            } => is_flag(arg),
            _ => is_flag(value),
        })
}

/// Writes the definition of `entity` for a `FuncWriter`. Cranelift's own text for a symbol shows its
/// position in a table that is not printed, and so reads back as another symbol.
pub(crate) fn write_definition(
    out: &mut dyn fmt::Write,
    func: &Function,
    entity: AnyEntity,
    definition: &dyn fmt::Display,
) -> fmt::Result {
    if let AnyEntity::GlobalValue(global) = entity
        && let GlobalValueData::Symbol { name, .. } = &func.global_values[global]
        && let ExternalName::User(position) = *name
        && let Some(user) = func.params.user_named_funcs().get(position)
    {
        let named = definition
            .to_string()
            .replace(&position.to_string(), &user.to_string());
        return write!(out, "    {entity} = {named}");
    }
    write!(out, "    {entity} = {definition}")
}
