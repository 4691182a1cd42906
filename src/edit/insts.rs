//! Edits within blocks.

use crate::budget;
use crate::context::{Context, InstMarks, Tables};
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, Inst, InstructionData, JumpTableData, MemFlagsData, Opcode, StackSlot, Value,
    ValueLabelAssignments,
};
use smallvec::SmallVec;

impl Context<'_> {
    /// Inserts what `build` emits ahead of `before`, with its source location. It must emit no
    /// terminator, and leave the cursor where it is.
    pub fn insert<R>(&mut self, before: Inst, build: impl FnOnce(&mut FuncCursor) -> R) -> R {
        let previous = self.func.layout.prev_inst(before);
        let srcloc = self.func.srcloc(before);
        let result = build(
            &mut FuncCursor::new(self.func)
                .at_inst(before)
                .with_srcloc(srcloc),
        );
        let mut next = match previous {
            Some(previous) => self.func.layout.next_inst(previous),
            None => self.func.layout.first_inst(ir::block_of(self.func, before)),
        };
        while let Some(inst) = next.filter(|&inst| inst != before) {
            self.note_inserted(inst);
            next = self.func.layout.next_inst(inst);
        }
        result
    }

    /// Inserts what `build` emits ahead of the terminator of `block`.
    pub fn append<R>(&mut self, block: Block, build: impl FnOnce(&mut FuncCursor) -> R) -> R {
        self.insert(ir::terminator(self.func, block), build)
    }

    /// Inserts a copy of `inst` ahead of `before`, with its operands passed through `map`.
    pub fn insert_copy(
        &mut self,
        inst: Inst,
        before: Inst,
        map: impl FnMut(Value) -> Value,
    ) -> Inst {
        let copy = self.duplicate(inst, map);
        self.inherit_origin(inst, copy);
        self.func.layout.insert_inst(copy, before);
        self.note_inserted(copy);
        copy
    }

    /// Moves `inst`, which is no terminator, ahead of `before`.
    pub fn move_before(&mut self, inst: Inst, before: Inst) {
        if inst != before {
            self.unlink(inst);
            self.func.layout.remove_inst(inst);
            self.func.layout.insert_inst(inst, before);
            self.link(inst);
            // An address may now have a name at a phi where it had none.
            let results = self.func.dfg.inst_results(inst);
            if results
                .iter()
                .any(|&v| self.tables.aliases.numbering.is_leaf(v))
            {
                self.tables.walker.forget();
            }
        }
    }

    /// Moves `inst` to just after `after`. Neither is a terminator.
    pub fn move_after(&mut self, inst: Inst, after: Inst) {
        let next = self.func.layout.next_inst(after);
        self.move_before(inst, next.expect("a terminator follows"));
    }

    /// Moves `inst` to the start of `block`.
    pub fn move_to_start(&mut self, inst: Inst, block: Block) {
        self.move_before(inst, ir::first_inst(self.func, block));
    }

    /// Moves `inst` to just before the terminator of `block`.
    pub fn move_to_end(&mut self, inst: Inst, block: Block) {
        self.move_before(inst, ir::terminator(self.func, block));
    }

    /// Removes `inst`, which is no terminator and whose results are unused.
    pub fn remove_inst(&mut self, inst: Inst) {
        self.budget.refund(budget::weight(self.func, inst));
        self.unlink(inst);
        self.func.layout.remove_inst(inst);
    }

    /// Removes `inst`, and has its users take `values`, which must equal its results.
    pub fn replace_inst(&mut self, inst: Inst, values: &[Value]) {
        let results = SmallVec::<[Value; 2]>::from_slice(self.func.dfg.inst_results(inst));
        debug_assert_eq!(results.len(), values.len());
        self.remove_inst(inst);
        self.func.dfg.clear_results(inst);
        // Equal values need not have one number, so an address may get another name.
        if ir::Effects::is_pure(self.func, inst) {
            self.tables.walker.forget();
        }
        for (old, &new) in results.into_iter().zip(values) {
            self.alias(old, new);
        }
    }

    /// Passes each operand of `inst`, with aliases resolved, through `map`.
    pub fn map_operands(&mut self, inst: Inst, map: impl FnMut(Value) -> Value) {
        self.rewrite_operands(inst, map);
        self.forget_numbers();
    }

    /// Has `inst`, which neither touches memory nor branches, compute the same results by `data`.
    /// If that loses an operand, call `forget_numbers` before removing the operand's definition.
    pub(crate) fn rewrite_inst(&mut self, inst: Inst, data: InstructionData) {
        self.unlink(inst);
        self.func.dfg.insts[inst] = data;
        self.link(inst);
    }

    /// Has the `brif`, conditional trap or `select` `inst` test `condition`, which is zero exactly
    /// when the old one is, or (if `negated`) exactly when it is not.
    pub(crate) fn set_condition(&mut self, inst: Inst, condition: Value, negated: bool) {
        self.func.dfg.inst_args_mut(inst)[0] = condition;
        self.edits += 1;
        match &mut self.func.dfg.insts[inst] {
            _ if !negated => {}
            InstructionData::Brif { blocks, .. } => {
                blocks.swap(0, 1);
                self.refresh_edges(ir::block_of(self.func, inst));
            }
            InstructionData::CondTrap { opcode, .. } => {
                *opcode = match *opcode {
                    Opcode::Trapz => Opcode::Trapnz,
                    _ => Opcode::Trapz,
                }
            }
            InstructionData::Ternary { args, .. } => args.swap(1, 2),
            _ => panic!("{inst} tests no condition"),
        }
    }

    /// Has the load or store `inst` compute the same address as `pointer + offset`.
    pub fn set_address(&mut self, inst: Inst, pointer: Value, offset: i32) {
        match &mut self.func.dfg.insts[inst] {
            InstructionData::Load {
                arg, offset: old, ..
            }
            | InstructionData::Store {
                args: [_, arg],
                offset: old,
                ..
            } => {
                (*arg, *old) = (pointer, offset.into());
            }
            _ => panic!("{inst} is no load or store"),
        }
        self.edits += 1;
        self.tables.walker.forget();
    }

    /// Changes the flags of the load or store `inst`.
    pub fn set_flags(&mut self, inst: Inst, flags: MemFlagsData) {
        if ir::Effects::is_movable(self.func, inst) {
            self.forget_numbers();
        }
        let Ok(new) = self.func.dfg.mem_flags.insert(flags) else {
            return self.budget.overdraw();
        };
        self.budget.check_flags(self.func);
        let dfg = &mut self.func.stencil.dfg;
        let own = dfg.insts[inst].memflags_mut().expect("a load or store");
        let old = core::mem::replace(own, new);
        self.edits += 1;
        // In another region it is another access, and in a volatile one even a load is a def.
        if dfg.mem_flags[old].alias_region() != flags.alias_region() {
            self.unlink(inst);
            self.link(inst);
        }
    }

    pub(super) fn rewrite_operands(&mut self, inst: Inst, mut map: impl FnMut(Value) -> Value) {
        if !ir::opcode(self.func, inst).is_branch() {
            let dfg = &mut self.func.stencil.dfg;
            for position in 0..dfg.inst_args(inst).len() {
                let operand = dfg.resolve_aliases(dfg.inst_args(inst)[position]);
                dfg.inst_args_mut(inst)[position] = map(operand);
            }
            self.edits += 1;
            return;
        }
        let mut operands = SmallVec::<[Value; 8]>::new();
        ir::for_each_operand(self.func, inst, |operand| operands.push(map(operand)));
        self.func
            .dfg
            .overwrite_inst_values(inst, operands.into_iter());
        if let Some(block) = self.func.layout.inst_block(inst) {
            self.tables.graph.operands_changed(self.func, block);
        }
        self.edits += 1;
    }

    /// Makes every use of an alias name its value. Aliases mean nothing afterwards.
    pub(crate) fn resolve_aliases(&mut self) {
        self.func.dfg.resolve_all_aliases();
        self.tables.graph.aliases_resolved(self.func);
    }

    pub(crate) fn forget_numbers(&mut self) {
        self.tables.aliases.numbering.forget();
        self.tables.walker.forget();
    }

    /// Takes `inst`, which is about to leave its place, out of MemorySSA.
    fn unlink(&mut self, inst: Inst) {
        self.edits += 1;
        if self.valid.ssa {
            let Tables { ssa, graph, .. } = &mut *self.tables;
            ssa.inst_removed(self.func, graph, inst);
        }
    }

    /// Takes note of the new instruction `inst`.
    pub(super) fn note_inserted(&mut self, inst: Inst) {
        self.budget.charge(budget::weight(self.func, inst));
        self.budget.check_flags(self.func);
        self.link(inst);
    }

    /// Puts `inst`, which has just taken its place, into MemorySSA.
    fn link(&mut self, inst: Inst) {
        self.edits += 1;
        if self.valid.ssa {
            let Tables {
                ssa,
                graph,
                aliases,
                ..
            } = &mut *self.tables;
            ssa.inst_inserted(self.func, graph, &aliases.effects, inst);
        }
    }

    /// Makes the detached value `old` stand for `new`.
    pub(super) fn alias(&mut self, old: Value, new: Value) {
        self.func.dfg.change_to_alias(old, new);
        if self.tables.aliases.numbering.is_leaf(old) {
            self.tables.walker.forget();
        }
        self.share_labels(old, self.func.dfg.resolve_aliases(new));
    }

    /// Lets a debugger find in `new` the variables that it would have found in `old`.
    pub(crate) fn share_labels(&mut self, old: Value, new: Value) {
        use ValueLabelAssignments::Starts;
        let Some(labels) = &mut self.func.dfg.values_labels else {
            return;
        };
        match (labels.get(&old).cloned(), labels.get_mut(&new)) {
            (Some(Starts(more)), Some(Starts(starts))) => starts.extend(more),
            (Some(assignments), None) => drop(labels.insert(new, assignments)),
            _ => {}
        }
    }

    /// A copy of `inst` with everything that is attached to it, outside the layout.
    pub(super) fn duplicate(&mut self, inst: Inst, map: impl FnMut(Value) -> Value) -> Inst {
        let copy = self.func.dfg.clone_inst(inst);
        self.unshare_table(copy);
        self.rewrite_operands(copy, map);
        if ir::opcode(self.func, inst).is_safepoint() {
            let entries = self
                .func
                .dfg
                .user_stack_map_entries(inst)
                .map(<[_]>::to_vec);
            for entry in entries.into_iter().flatten() {
                self.func.dfg.append_user_stack_map_entry(copy, entry);
            }
        }
        if self.func.debug_tags.has(inst) {
            self.func.debug_tags.clone_tags(inst, copy);
        }
        self.inherit(inst, copy);
        self.tables.aliases.inherit_exposure(inst, copy);
        for position in 0..self.func.dfg.inst_results(inst).len() {
            let [old, new] = [inst, copy].map(|inst| self.func.dfg.inst_results(inst)[position]);
            self.share_labels(old, new);
        }
        copy
    }

    /// Gives `heir` the source location of `inst`.
    pub(crate) fn inherit_location(&mut self, inst: Inst, heir: Inst) {
        if self.func.srclocs[heir] != self.func.srclocs[inst] {
            self.func.srclocs[heir] = self.func.srclocs[inst];
        }
    }

    /// Gives `heir` the source location and the marks of `inst`.
    pub(crate) fn inherit(&mut self, inst: Inst, heir: Inst) {
        self.inherit_location(inst, heir);
        let marks = self.tables.inst_marks[inst];
        self.tables.inst_marks[heir] = InstMarks {
            original: marks.original.expand().unwrap_or(inst).into(),
            ..marks
        };
    }

    /// Has `heir` report its traps and remarks as `inst` would, without what was tested about it.
    pub(crate) fn inherit_origin(&mut self, inst: Inst, heir: Inst) {
        self.inherit(inst, heir);
        self.tables.aliases.clear_scope(heir);
    }

    /// Takes `slot`, whose address nothing uses, out of the frame. Other slots keep their numbers.
    pub fn empty_slot(&mut self, slot: StackSlot) {
        let data = &mut self.func.sized_stack_slots[slot];
        (data.size, data.align_shift) = (0, 0);
    }

    /// The verifier lets two branches share a table, but an edit to one must not change the other.
    pub(crate) fn unshare_tables(&mut self) {
        let func = self.func();
        if func.dfg.jump_tables.is_empty() && func.dfg.exception_tables.is_empty() {
            return;
        }
        let (mut jump_tables, mut exception_tables) = (EntitySet::new(), EntitySet::new());
        let terminators = func.layout.blocks().map(|b| ir::terminator(func, b));
        let shares = |&inst: &_| match func.dfg.insts[inst] {
            InstructionData::BranchTable { table, .. } => !jump_tables.insert(table),
            ref data => (data.exception_table()).is_some_and(|t| !exception_tables.insert(t)),
        };
        for inst in terminators.filter(shares).collect::<Vec<_>>() {
            self.unshare_table(inst);
        }
    }

    /// Gives `inst` a jump or exception table of its own, if it has one at all.
    fn unshare_table(&mut self, inst: Inst) {
        let dfg = &mut self.func.stencil.dfg;
        match &mut dfg.insts[inst] {
            InstructionData::BranchTable { table, .. } => {
                let calls = dfg.jump_tables[*table].all_branches().iter();
                let calls: Vec<_> = calls
                    .map(|call| call.deep_clone(&mut dfg.value_lists))
                    .collect();
                *table = dfg
                    .jump_tables
                    .push(JumpTableData::new(calls[0], &calls[1..]));
            }
            InstructionData::TryCall { exception, .. }
            | InstructionData::TryCallIndirect { exception, .. } => {
                let data = dfg.exception_tables[*exception].deep_clone(&mut dfg.value_lists);
                *exception = dfg.exception_tables.push(data);
            }
            _ => {}
        }
    }
}
