//! What is kept of a simplified function for the sake of its callers.

use super::copy::{Copier, Symbol};
use super::cost::{self, Shape};
use super::excerpt::Excerpt;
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
    ArgumentPurpose, ExceptionTableItem, ExternalName, Function, Inst, InstructionData, Opcode,
    StackSlot,
};
use cranelift_codegen::isa::CallConv;

/// A slot of up to this many bytes that does not escape may yet be kept in registers, which sharing
/// it with another callee would prevent.
const SMALL_SLOT: u32 = 64;

/// A function that may be inlined, or an excerpt of one.
pub(super) struct Body {
    /// A [dense copy](super::copy) of it.
    pub func: Function,
    pub notes: Notes,
    pub traits: Traits,
    pub shape: Shape,
    pub demand: Demand,
    /// The call to the whole function, if this is only its early returns.
    pub detour: Option<Inst>,
    promises: Promises,
}

/// What is known about the entities of a function.
#[derive(Default)]
pub(super) struct Notes {
    /// The polls of its own loops.
    pub polls: EntitySet<Inst>,
    /// The slots whose space other inlined callees may use too.
    pub shared_slots: EntitySet<StackSlot>,
    /// Where its code came from, if remarks are being made.
    pub lineage: Option<Lineage>,
}

impl Notes {
    fn of(cx: &mut Context) -> Self {
        let mut notes = Self {
            lineage: cx.log.remarks.as_ref().map(|_| cx.lineage()),
            ..Self::default()
        };
        let polls = cx.tables.inst_marks.iter().filter(|(_, marks)| marks.poll);
        notes.polls.extend(polls.map(|(inst, _)| inst));
        // Two callees might access one slot under regions that must not overlap.
        if cx.keeps_regions {
            return notes;
        }
        for slot in cx.func().sized_stack_slots.keys() {
            let size = cx.func().sized_stack_slots[slot].size;
            if size > SMALL_SLOT || size > 0 && !cx.aliases().is_private(Object::Slot(slot)) {
                notes.shared_slots.insert(slot);
            }
        }
        notes
    }
}

impl Body {
    /// `excerpt` of the function of `cx` as it is now, or why no call to it should be inlined.
    pub(super) fn of(cx: &mut Context, excerpt: &Excerpt, traits: Traits) -> Result<Self, Reason> {
        let keeps_regions = cx.keeps_regions;
        if traits.hint == Hint::Never {
            return Err(Reason::NeverInline);
        }
        if excerpt.blocks.len() > cost::max_length(traits) / 2 {
            return Err(Reason::Unprofitable);
        }
        let insts = excerpt.live_insts(cx.func());
        if insts.len() > cost::max_length(traits) {
            return Err(Reason::Unprofitable);
        }
        if needs_own_frame(cx.func(), &insts) || cx.tables.aliases.effects.may_return_twice() {
            return Err(Reason::OwnFrame);
        }
        let promises = cx.promises();
        if matches!(promises.volatile, Regions::Only(_)) && !keeps_regions
            || !promises.indirect_calls.is_empty()
        {
            return Err(Reason::Promises);
        }

        let notes = Notes::of(cx);
        let mut copier = Copier::new(cx.func(), keeps_regions);
        let (notes, detour) = copy(&mut copier, &notes, excerpt, &insts);
        let is_weakened = copier.is_weakened;
        let body = Self::new(copier.to, notes, detour, traits, promises);
        // Its loops would be optimised with less knowledge than where they are.
        let has_own_promises = promises.params.iter().any(|it| *it != Default::default());
        if body.shape.has_loop() && (is_weakened || has_own_promises) && traits.hint != Hint::Always
        {
            return Err(Reason::Promises);
        }
        Ok(body)
    }

    /// The part of this that `excerpt` names, which needs no detour.
    pub(super) fn prune(&self, excerpt: &Excerpt) -> Self {
        let mut copier = Copier::new(&self.func, true);
        let insts = excerpt.live_insts(&self.func);
        let (notes, _) = copy(&mut copier, &self.notes, excerpt, &insts);
        Self::new(copier.to, notes, None, self.traits, &self.promises)
    }

    fn new(
        func: Function,
        notes: Notes,
        detour: Option<Inst>,
        traits: Traits,
        promises: &Promises,
    ) -> Self {
        Self {
            shape: Shape::of(&func),
            demand: Demand::of(&func, &notes.shared_slots),
            func,
            notes,
            traits,
            detour,
            promises: promises.clone(),
        }
    }

    /// Why this cannot stand in for `call`, if it cannot.
    pub(super) fn check_site(&self, cx: &Context, call: Inst) -> Result<(), Reason> {
        let caller = cx.func();
        let signature = caller.dfg.call_signature(call).expect("it is a call");
        if caller.dfg.signatures[signature] != self.func.signature {
            return Err(Reason::Signature);
        }
        // The callee's code comes under the caller's promises, so it must have made them too. Its
        // loops should not lose any either.
        if !implies(&self.promises, cx.promises())
            || self.shape.has_loop() && !implies(cx.promises(), &self.promises)
        {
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

/// Whether what `strong` says about all of a function's code includes what `weak` says.
fn implies(strong: &Promises, weak: &Promises) -> bool {
    let Promises {
        traps_are_fatal,
        float_sums_may_reorder,
        unshared,
        volatile,
        params: _,
        indirect_calls: _,
    } = weak;
    strong.traps_are_fatal >= *traps_are_fatal
        && strong.float_sums_may_reorder >= *float_sums_may_reorder
        && (*unshared == Regions::None || strong.unshared == *unshared)
        && strong.volatile == *volatile
}

/// Copies `excerpt`, whose live instructions are `insts`. Returns the notes on the copy, and its detour.
fn copy(
    copier: &mut Copier,
    notes: &Notes,
    excerpt: &Excerpt,
    insts: &[Inst],
) -> (Notes, Option<Inst>) {
    let (func, sources) = (copier.from, notes.lineage.as_ref());
    let mut copied = Notes::default();
    let mut lineage = Lineage::default();
    for &block in &excerpt.blocks {
        let copy = copier.add_block(block);
        if let Some(sources) = sources {
            lineage.blocks[copy].0 = Some(sources.block(block));
        }
    }
    for &inst in insts {
        let branch = ir::opcode(func, inst)
            .is_branch()
            .then(|| ir::block_of(func, inst));
        let copy = copier.add_inst(inst, branch.and_then(|it| excerpt.taken.get(&it).copied()));
        if let Some(sources) = sources {
            lineage.insts[copy] = Some(sources.inst(inst));
        }
        if notes.polls.contains(inst) {
            copied.polls.insert(copy);
        }
    }
    let targets = excerpt
        .blocks
        .iter()
        .flat_map(|&it| func.block_successors(it));
    let mut left_out = targets.filter(|&target| !copier.has_block(target));
    let is_rare = left_out.all(|target| func.is_effectively_cold(target));
    let detour = copier.add_detour(is_rare);

    let shared = notes.shared_slots.iter();
    (copied.shared_slots).extend(shared.filter_map(|slot| copier.slots[slot].expand()));
    // A stack map cannot be pointed at another slot.
    let copy = &copier.to;
    for call in all_insts(copy).filter(|&inst| ir::opcode(copy, inst).is_safepoint()) {
        for entry in copy.dfg.user_stack_map_entries(call).unwrap_or_default() {
            copied.shared_slots.remove(entry.slot);
        }
    }
    copied.lineage = sources.map(|sources| Lineage {
        frames: sources.frames.clone(),
        ..lineage
    });
    (copied, detour)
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
    // The verifier does not look at names, and one that stands for nothing cannot be imported.
    let names = func.params.user_named_funcs();
    let is_dangling =
        |name: &ExternalName| matches!(name, ExternalName::User(name) if !names.is_valid(*name));
    release::has_stack_limit(func)
        || ir::external_names(func).any(is_dangling)
        || !func.dfg.dynamic_types.is_empty()
        || purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_)))
        || func.sized_stack_slots.values().any(|it| it.key.is_some())
        // A label is the number of a variable within its function.
        || (func.dfg.values_labels.as_ref()).is_some_and(|labels| !labels.is_empty())
        || insts.iter().any(is_telling)
}
