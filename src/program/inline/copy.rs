//! A dense copy of a function, fit to become part of another.
//!
//! `Context::inline` imports every entity that a callee has ever had, and simplifying leaves most of
//! them dead. So callers are given a copy with live entities alone, whose blocks and instructions are
//! numbered in reverse postorder.
//!
//! The copy also drops what holds for one activation of the callee but not throughout a caller:
//!
//! - `readonly`, since the caller may write those bytes between two calls;
//! - `can_move`, since the address may be valid only under the caller's test; and
//! - alias regions, unless their numbers mean the same in every function.

use super::srcloc;
use crate::collections::FxHashMap;
use crate::compat::release;
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::instructions::InstructionMapper;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Constant, DynamicStackSlot, ExceptionTable, ExceptionTableData,
    ExceptionTableItem, ExtFuncData, ExternalName, FuncRef, Function, GlobalValue, GlobalValueData,
    Immediate, Inst, InstBuilder, InstructionData, JumpTable, JumpTableData, MemFlags,
    MemFlagsData, Opcode, SigRef, StackSlot, UserStackMapEntry, Value, ValueList,
};
use smallvec::SmallVec;

pub(super) struct Copier<'a> {
    pub from: &'a Function,
    pub to: Function,
    keeps_regions: bool,
    /// Whether some access has lost a flag or its region.
    pub is_weakened: bool,
    values: SecondaryMap<Value, PackedOption<Value>>,
    blocks: SecondaryMap<Block, PackedOption<Block>>,
    pub slots: SecondaryMap<StackSlot, PackedOption<StackSlot>>,
    signatures: SecondaryMap<SigRef, PackedOption<SigRef>>,
    callees: FxHashMap<&'a ExternalName, SmallVec<[(FuncRef, FuncRef); 1]>>,
    globals: FxHashMap<Symbol, GlobalValue>,
    flags: FxHashMap<MemFlags, MemFlags>,
    /// Where the edges to blocks that are not copied lead.
    detour: Option<Block>,
}

/// `name`, which belongs to `from`, as `to` spells it.
fn import_name(name: &ExternalName, from: &Function, to: &mut Function) -> ExternalName {
    match name {
        ExternalName::User(name) => {
            let name = from.params.user_named_funcs()[*name].clone();
            ExternalName::User(to.declare_imported_user_function(name))
        }
        _ => name.clone(),
    }
}

/// A [`GlobalValueData::Symbol`] that can be a key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Symbol(ExternalName, i64, bool);

impl Symbol {
    /// `data`, if it names a symbol that is not thread-local.
    pub(super) fn of(data: &GlobalValueData) -> Option<Self> {
        match data {
            GlobalValueData::Symbol {
                name,
                offset,
                colocated,
                tls: false,
            } => Some(Self(name.clone(), offset.bits(), *colocated)),
            _ => None,
        }
    }

    /// `global`, which belongs to `from`, as `to` spells it.
    pub(super) fn import(global: GlobalValue, from: &Function, to: &mut Function) -> Self {
        let symbol = Self::of(&from.global_values[global]);
        let Self(name, offset, colocated) = symbol.expect("an inlined callee has no other globals");
        Self(import_name(&name, from, to), offset, colocated)
    }
}

impl From<Symbol> for GlobalValueData {
    fn from(Symbol(name, offset, colocated): Symbol) -> Self {
        Self::Symbol {
            name,
            offset: offset.into(),
            colocated,
            tls: false,
        }
    }
}

impl<'a> Copier<'a> {
    pub(super) fn new(from: &'a Function, keeps_regions: bool) -> Self {
        Self {
            from,
            to: Function::with_name_signature(from.name.clone(), from.signature.clone()),
            keeps_regions,
            is_weakened: false,
            values: SecondaryMap::with_capacity(from.dfg.num_values()),
            blocks: SecondaryMap::with_capacity(from.dfg.num_blocks()),
            slots: SecondaryMap::new(),
            signatures: SecondaryMap::new(),
            callees: FxHashMap::default(),
            globals: FxHashMap::default(),
            flags: FxHashMap::default(),
            detour: None,
        }
    }

    /// Appends a block with the parameters of `block`.
    pub(super) fn add_block(&mut self, block: Block) -> Block {
        let copy = self.to.dfg.make_block();
        self.to.layout.append_block(copy);
        if self.from.layout.is_cold(block) {
            self.to.layout.set_cold(copy);
        }
        for &param in self.from.dfg.block_params(block) {
            let ty = self.from.dfg.value_type(param);
            self.values[param] = self.to.dfg.append_block_param(copy, ty).into();
        }
        self.blocks[block] = copy.into();
        copy
    }

    pub(super) fn has_block(&self, block: Block) -> bool {
        self.blocks[block].is_some()
    }

    /// Appends a copy of `inst` to the copy of its block. Its operands must have been copied. A
    /// branch that has a `taken` edge becomes a jump.
    pub(super) fn add_inst(&mut self, inst: Inst, taken: Option<usize>) -> Inst {
        let from = self.from;
        let data = match taken {
            Some(index) => InstructionData::Jump {
                opcode: Opcode::Jump,
                destination: self
                    .map_block_call(ir::destinations(from, ir::block_of(from, inst))[index]),
            },
            None => from.dfg.insts[inst].map(&mut *self),
        };
        let copy = self.to.dfg.make_inst(data);
        let block = self.map_block(ir::block_of(from, inst));
        self.to.layout.append_inst(copy, block);
        (self.to.dfg).make_inst_results(copy, from.dfg.ctrl_typevar(inst));
        let results = from.dfg.inst_results(inst).iter();
        for (&result, &twin) in results.zip(self.to.dfg.inst_results(copy)) {
            self.values[result] = twin.into();
        }
        srcloc::set(&mut self.to, copy, from.srcloc(inst));
        if data.opcode().is_safepoint() {
            for entry in from.dfg.user_stack_map_entries(inst).unwrap_or_default() {
                let slot = self.map_stack_slot(entry.slot);
                let entry = UserStackMapEntry { slot, ..*entry };
                self.to.dfg.append_user_stack_map_entry(copy, entry);
            }
        }
        copy
    }

    /// Ends the copy with the detour, if an edge leads there, and returns its call. That names no
    /// function yet, since each caller has its own name for the original.
    pub(super) fn add_detour(&mut self, is_cold: bool) -> Option<Inst> {
        let (detour, entry) = (self.detour?, self.to.layout.entry_block()?);
        self.to.layout.append_block(detour);
        if is_cold {
            self.to.layout.set_cold(detour);
        }
        let signature = self.to.import_signature(self.from.signature.clone());
        let original = self.to.import_function(ExtFuncData {
            name: ExternalName::testcase(""),
            signature,
            colocated: false,
            patchable: false,
        });
        let args = self.to.dfg.block_params(entry).to_vec();
        let mut at = FuncCursor::new(&mut self.to).at_bottom(detour);
        let call = at.ins().call(original, &args);
        let results = at.func.dfg.inst_results(call).to_vec();
        at.ins().return_(&results);
        Some(call)
    }

    fn weaken(&mut self, flags: MemFlagsData) -> MemFlagsData {
        let region = flags.alias_region().filter(|_| self.keeps_regions);
        self.is_weakened |= flags.readonly() || flags.can_move() || region != flags.alias_region();
        let region = region.map(|region| self.from.dfg.alias_regions[region].clone());
        let region = region.map(|data| self.to.dfg.alias_regions.insert(data));
        release::switch(flags.with_alias_region(region), |switches| {
            (switches.readonly, switches.can_move) = (false, false);
        })
    }
}

impl InstructionMapper for Copier<'_> {
    fn map_value(&mut self, value: Value) -> Value {
        let copy = self.values[self.from.dfg.resolve_aliases(value)];
        copy.expect("definitions are copied before their uses")
    }

    fn map_value_list(&mut self, list: ValueList) -> ValueList {
        let values = list.as_slice(&self.from.dfg.value_lists).iter();
        let values: SmallVec<[_; 8]> = values.map(|&value| self.map_value(value)).collect();
        ValueList::from_slice(&values, &mut self.to.dfg.value_lists)
    }

    fn map_global_value(&mut self, global: GlobalValue) -> GlobalValue {
        let symbol = Symbol::import(global, self.from, &mut self.to);
        let entry = self.globals.entry(symbol);
        *entry.or_insert_with_key(|symbol| self.to.create_global_value(symbol.clone().into()))
    }

    fn map_jump_table(&mut self, table: JumpTable) -> JumpTable {
        let calls = self.from.dfg.jump_tables[table].all_branches().iter();
        let calls: Vec<_> = calls.map(|&call| self.map_block_call(call)).collect();
        (self.to).create_jump_table(JumpTableData::new(calls[0], &calls[1..]))
    }

    fn map_exception_table(&mut self, table: ExceptionTable) -> ExceptionTable {
        use ExceptionTableItem::{Context, Default, Tag};
        let table = &self.from.dfg.exception_tables[table];
        let signature = self.map_sig_ref(table.signature());
        let normal = self.map_block_call(*table.normal_return());
        let items = table.items().map(|item| match item {
            Tag(tag, call) => Tag(tag, self.map_block_call(call)),
            Default(call) => Default(self.map_block_call(call)),
            Context(value) => Context(self.map_value(value)),
        });
        let table = ExceptionTableData::new(signature, normal, items);
        self.to.dfg.exception_tables.push(table)
    }

    fn map_block_call(&mut self, call: BlockCall) -> BlockCall {
        let pool = &self.from.dfg.value_lists;
        if self.blocks[call.block(pool)].is_none() {
            let detour = *self.detour.get_or_insert_with(|| self.to.dfg.make_block());
            return BlockCall::new(detour, [], &mut self.to.dfg.value_lists);
        }
        let args = call.args(pool);
        let args = args.map(|arg| arg.map_value(|value| self.map_value(value)));
        let args: SmallVec<[BlockArg; 8]> = args.collect();
        let block = self.map_block(call.block(pool));
        BlockCall::new(block, args, &mut self.to.dfg.value_lists)
    }

    fn map_block(&mut self, block: Block) -> Block {
        self.blocks[block].expect("blocks are copied before instructions")
    }

    /// Each inlined callee has brought imports of its own, so equal ones are merged.
    fn map_func_ref(&mut self, callee: FuncRef) -> FuncRef {
        let dfg = &self.from.dfg;
        let data = &dfg.ext_funcs[callee];
        let is_alike = |other: &ExtFuncData| {
            (other.colocated, other.patchable) == (data.colocated, data.patchable)
                && dfg.signatures[other.signature] == dfg.signatures[data.signature]
        };
        let mut namesakes = self.callees.get(&data.name).into_iter().flatten();
        if let Some(&(_, copy)) = namesakes.find(|(other, _)| is_alike(&dfg.ext_funcs[*other])) {
            return copy;
        }
        let import = ExtFuncData {
            name: import_name(&data.name, self.from, &mut self.to),
            signature: self.map_sig_ref(data.signature),
            ..*data
        };
        let copy = self.to.import_function(import);
        (self.callees.entry(&data.name).or_default()).push((callee, copy));
        copy
    }

    fn map_sig_ref(&mut self, signature: SigRef) -> SigRef {
        if self.signatures[signature].is_none() {
            let data = self.from.dfg.signatures[signature].clone();
            self.signatures[signature] = self.to.import_signature(data).into();
        }
        self.signatures[signature].unwrap()
    }

    fn map_stack_slot(&mut self, slot: StackSlot) -> StackSlot {
        if self.slots[slot].is_none() {
            let data = self.from.sized_stack_slots[slot].clone();
            self.slots[slot] = self.to.create_sized_stack_slot(data).into();
        }
        self.slots[slot].unwrap()
    }

    fn map_dynamic_stack_slot(&mut self, _: DynamicStackSlot) -> DynamicStackSlot {
        unreachable!("a function with dynamic types is not inlined")
    }

    fn map_constant(&mut self, constant: Constant) -> Constant {
        let data = self.from.dfg.constants.get(constant).clone();
        self.to.dfg.constants.insert(data)
    }

    fn map_immediate(&mut self, immediate: Immediate) -> Immediate {
        let data = self.from.dfg.immediates[immediate].clone();
        self.to.dfg.immediates.push(data)
    }

    fn map_mem_flags(&mut self, flags: MemFlags) -> MemFlags {
        if let Some(&copy) = self.flags.get(&flags) {
            return copy;
        }
        let weak = self.weaken(self.from.dfg.mem_flags[flags]);
        let copy = self.to.dfg.mem_flags.insert(weak);
        let copy = copy.expect("the copy has no more flags than the original");
        self.flags.insert(flags, copy);
        copy
    }
}
