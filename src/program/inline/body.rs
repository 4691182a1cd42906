//! What is kept of a simplified function for the sake of its callers.

use super::copy::{self, Copier, Symbol};
use super::cost::Profile;
use super::frame::Demand;
use super::{Hint, Traits};
use crate::alias::Object;
use crate::compat::release;
use crate::context::Context;
use crate::ir;
use crate::lineage::Lineage;
use crate::promises::{Promises, Regions};
use crate::remark::Reason;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    ArgumentPurpose, ExceptionTableItem, Function, Inst, InstructionData, Opcode, StackSlot,
};
use cranelift_codegen::isa::CallConv;

/// A slot of up to this many bytes that does not escape may yet be kept in registers, which sharing
/// it with another callee would prevent.
const SMALL_SLOT: u32 = 64;

/// A function that may be inlined.
pub(super) struct Body {
    /// A [dense copy](copy) of it.
    pub func: Function,
    pub traits: Traits,
    pub profile: Profile,
    /// The polls of its own loops.
    pub polls: EntitySet<Inst>,
    /// The slots whose space other inlined callees may use too.
    pub shared_slots: EntitySet<StackSlot>,
    pub demand: Demand,
    /// Where its code came from, if remarks are being made.
    pub lineage: Option<Lineage>,
    promises: Promises,
}

impl Body {
    /// The function of `cx` as it is now, or why no call to it should be inlined.
    pub(super) fn of(
        cx: &mut Context,
        traits: Traits,
        keeps_regions: bool,
    ) -> Result<Self, Reason> {
        if traits.hint == Hint::Never {
            return Err(Reason::NeverInline);
        }
        let blocks = cx.graph().rpo();
        let insts = copy::live_insts(cx.func(), &blocks);
        if insts.len() > super::cost::max_length(traits) {
            return Err(Reason::Unprofitable);
        }
        if needs_own_frame(cx.func(), &insts) || cx.tables.aliases.effects.may_return_twice() {
            return Err(Reason::OwnFrame);
        }
        let promises = cx.promises().clone();
        if matches!(promises.volatile, Regions::Only(_)) && !keeps_regions {
            return Err(Reason::Promises);
        }

        cx.aliases();
        let mut copier = Copier::new(cx.func(), keeps_regions);
        let mut lineage = cx.log.remarks.as_ref().map(|_| Lineage {
            frames: cx.log.frames.clone(),
            ..Lineage::default()
        });
        for &block in &blocks {
            let copy = copier.add_block(block);
            if let Some(lineage) = &mut lineage {
                lineage.blocks[copy].0 = Some(cx.source_of_block(block));
            }
        }
        let mut polls = EntitySet::new();
        for &inst in &insts {
            let copy = copier.add_inst(inst);
            if let Some(lineage) = &mut lineage {
                lineage.insts[copy] = Some(cx.source_of(inst));
            }
            if cx.is_poll(inst) {
                polls.insert(copy);
            }
        }
        let mut shared_slots = EntitySet::new();
        for (slot, data) in &cx.func().sized_stack_slots {
            if data.size > SMALL_SLOT || !cx.tables.aliases.is_private(Object::Slot(slot)) {
                shared_slots.extend(copier.slots[slot].expand());
            }
        }
        let func = copier.to;
        // A stack map cannot be pointed at another slot.
        for inst in all_insts(&func).filter(|&inst| ir::opcode(&func, inst).is_safepoint()) {
            for entry in func.dfg.user_stack_map_entries(inst).unwrap_or_default() {
                shared_slots.remove(entry.slot);
            }
        }

        let profile = Profile::of(&func);
        // Its loops would be optimised with less knowledge than where they are.
        let has_own_promises = promises.params.iter().any(|it| *it != Default::default());
        if profile.has_loop
            && (copier.is_weakened || has_own_promises)
            && traits.hint != Hint::Always
        {
            return Err(Reason::Promises);
        }
        Ok(Self {
            demand: Demand::of(&func, &shared_slots),
            func,
            traits,
            profile,
            polls,
            shared_slots,
            lineage,
            promises,
        })
    }

    /// Why this cannot stand in for `call`, if it cannot.
    pub(super) fn check_site(&self, cx: &Context, call: Inst) -> Result<(), Reason> {
        let (caller, ours, theirs) = (cx.func(), &self.promises, cx.promises());
        let signature = caller.dfg.call_signature(call).expect("it is a call");
        if caller.dfg.signatures[signature] != self.func.signature {
            return Err(Reason::Signature);
        }
        // The callee's code comes under the caller's promises, so it must have made them too.
        let is_weaker = ours.traps_are_fatal != theirs.traps_are_fatal
            || ours.unshared != theirs.unshared
            || ours.volatile != theirs.volatile;
        let implies_theirs = ours.traps_are_fatal >= theirs.traps_are_fatal
            && (theirs.unshared == Regions::None || theirs.unshared == ours.unshared)
            && ours.float_sums_may_reorder <= theirs.float_sums_may_reorder
            && ours.volatile == theirs.volatile;
        if !implies_theirs || is_weaker && self.profile.has_loop {
            return Err(Reason::Promises);
        }
        let catches = !self.func.dfg.exception_tables.is_empty();
        if caller.debug_tags.has(call)
            || catches && caller.signature.call_conv != self.func.signature.call_conv
            || caller.dfg.insts[call].exception_table().is_some() && !self.can_pass_exceptions_on()
        {
            return Err(Reason::OwnFrame);
        }
        Ok(())
    }

    /// Whether each call of this function can take over the handlers of a `try_call` to it. The
    /// convention decides what a handler receives, and a context applies to all later handlers.
    fn can_pass_exceptions_on(&self) -> bool {
        let dfg = &self.func.dfg;
        let convention: CallConv = self.func.signature.call_conv;
        let mut items = dfg.exception_tables.values().flat_map(|it| it.items());
        (dfg.signatures.values()).all(|signature| signature.call_conv == convention)
            && dfg.ext_funcs.values().all(|callee| !callee.patchable)
            && !items.any(|item| matches!(item, ExceptionTableItem::Context(_)))
    }
}

/// The instructions of a dense copy, each after those that define its operands.
pub(super) fn all_insts(func: &Function) -> impl DoubleEndedIterator<Item = Inst> + use<> {
    (0..func.dfg.num_insts() as u32).map(Inst::from_u32)
}

/// Whether anything could tell that `func` runs in another function's frame.
fn needs_own_frame(func: &Function, insts: &[Inst]) -> bool {
    let mut purposes = func.signature.params.iter().map(|param| param.purpose);
    let is_telling = |&inst: &Inst| match func.dfg.insts[inst] {
        // A fiber may move to another thread during a call, and Cranelift would merge the addresses.
        InstructionData::UnaryGlobalValue { global_value, .. } => {
            Symbol::of(&func.global_values[global_value]).is_none()
        }
        ref data => {
            matches!(
                data.opcode(),
                Opcode::GetStackPointer
                    | Opcode::GetFramePointer
                    | Opcode::GetReturnAddress
                    | Opcode::StackSwitch
            ) || release::INTERRUPT_POLL == Some(data.opcode())
                || func.debug_tags.has(inst)
        }
    };
    release::has_stack_limit(func)
        || !func.dfg.dynamic_types.is_empty()
        || purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_)))
        || func.sized_stack_slots.values().any(|it| it.key.is_some())
        // A label is the number of a variable within its function.
        || (func.dfg.values_labels.as_ref()).is_some_and(|labels| !labels.is_empty())
        || insts.iter().any(is_telling)
}
