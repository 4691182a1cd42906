//! Finds how each slot is used, and turns copies and fills of slots into loads and stores.

use crate::alias::Object;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Effect, Effects, MemoryCall};
use crate::remark::{Reason, Refusal};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, StackSlot, Type, Value};
use std::collections::BTreeSet;

/// The largest `memcpy` or `memset` that is expanded.
const MAX_CALL_SIZE: u32 = 256;

/// How many copies in a row the cuts of one slot are passed along.
const MAX_CUT_ROUNDS: usize = 4;

/// A load or store at a constant offset into a slot.
#[derive(Clone, Copy)]
pub(super) struct SlotAccess {
    pub access: Access,
    pub start: u32,
}

impl SlotAccess {
    pub(super) fn end(&self) -> u32 {
        self.start + self.access.size()
    }
}

#[derive(Clone, Default)]
pub(super) struct Usage {
    /// In reverse postorder.
    pub accesses: Vec<SlotAccess>,
    obstacle: Option<Refusal>,
    /// A copy or fill that has yet to be expanded.
    call: Option<Inst>,
}

impl Usage {
    pub(super) fn is_used(&self) -> bool {
        !self.accesses.is_empty()
    }

    pub(super) fn verdict(&self) -> Result<(), Refusal> {
        let call = self.call.map(|call| Reason::Indexed.because_of(call));
        self.obstacle.or(call).map_or(Ok(()), Err)
    }
}

/// A slot, and an offset into it.
type Place = (StackSlot, u32);

struct Call {
    inst: Inst,
    call: MemoryCall,
    size: u32,
    /// The destination and the source, where they lie in slots.
    places: [Option<Place>; 2],
}

#[derive(Default)]
pub(super) struct Survey {
    pub slots: SecondaryMap<StackSlot, Usage>,
    calls: Vec<Call>,
}

impl Survey {
    pub(super) fn of(cx: &mut Context) -> Self {
        cx.trace_pointers();
        let mut survey = Self::default();
        if !cx.aliases().tracks_objects() {
            return survey;
        }
        let order = cx.graph().rpo();
        let insts =
            ir::insts_of(cx.func(), &order).filter(|&inst| !Effects::is_pure(cx.func(), inst));
        for inst in insts.collect::<Vec<_>>() {
            survey.visit(cx, inst);
        }
        for (slot, usage) in survey.slots.iter_mut() {
            if !cx.aliases().is_private(Object::Slot(slot)) {
                usage.obstacle = Some(Reason::Escapes.into());
            }
        }
        survey
    }

    fn visit(&mut self, cx: &mut Context, inst: Inst) {
        match cx.effect(inst) {
            Effect::Load(access) | Effect::Store(access) => {
                if let Some((slot, start)) =
                    self.place(cx, inst, access.pointer, access.offset, access.size())
                {
                    let usage = &mut self.slots[slot];
                    usage.accesses.push(SlotAccess { access, start });
                    if !cx.can_replace(&access) {
                        usage.obstacle.get_or_insert(Reason::Shape.because_of(inst));
                    }
                }
            }
            Effect::Call(_) => match MemoryCall::of(cx.func(), inst) {
                Some(
                    call @ MemoryCall {
                        size: Some(size @ ..=MAX_CALL_SIZE),
                        ..
                    },
                ) => {
                    let places = [call.destination, call.source]
                        .map(|pointer| self.place(cx, inst, pointer, 0, size));
                    places
                        .iter()
                        .flatten()
                        .for_each(|&(slot, _)| self.slots[slot].call = Some(inst));
                    self.calls.push(Call {
                        inst,
                        call,
                        size,
                        places,
                    });
                }
                _ => {
                    for arg in ir::arguments(cx.func(), inst) {
                        if let Object::Slot(slot) = cx.tables.aliases.object(cx.func(), arg) {
                            self.slots[slot]
                                .obstacle
                                .get_or_insert(Reason::Escapes.because_of(inst));
                        }
                    }
                }
            },
            _ => {}
        }
    }

    /// Where `size` bytes at `pointer + offset` lie, if that is a fixed part of a slot.
    fn place(
        &mut self,
        cx: &mut Context,
        inst: Inst,
        pointer: Value,
        offset: i32,
        size: u32,
    ) -> Option<Place> {
        let Object::Slot(slot) = cx.tables.aliases.object(cx.func(), pointer) else {
            return None;
        };
        let address = cx
            .number(pointer)
            .plus(offset.into(), cx.isa().pointer_type());
        let start = cx
            .aliases()
            .slot_offset(address)
            .and_then(|(_, start)| u32::try_from(start).ok());
        let start = start.filter(|start| {
            start
                .checked_add(size)
                .is_some_and(|end| end <= cx.func().sized_stack_slots[slot].size)
        });
        if start.is_none() {
            self.slots[slot]
                .obstacle
                .get_or_insert(Reason::Indexed.because_of(inst));
        }
        Some((slot, start?))
    }

    /// Expands each copy and fill that alone keeps a slot in memory. Returns whether there was one.
    pub(super) fn expand_memory_calls(&mut self, cx: &mut Context) -> bool {
        let slots = &self.slots;
        let is_free = |place: Option<Place>| place.is_some_and(|it| slots[it.0].obstacle.is_none());
        // Once polls have been found, a new load of shared memory might be one that has no mark.
        self.calls.retain(
            |&Call {
                 call,
                 places: [destination, source],
                 ..
             }| {
                is_free(source) || is_free(destination) && (call.fills || !cx.valid.polls)
            },
        );
        if self.calls.is_empty() {
            return false;
        }
        // Copy field by field, so that no field is packed into a word only to be unpacked again.
        let mut cuts = SecondaryMap::<StackSlot, BTreeSet<u32>>::new();
        for (slot, usage) in slots.iter() {
            cuts[slot].extend(
                usage
                    .accesses
                    .iter()
                    .flat_map(|site| [site.start, site.end()]),
            );
        }
        for call in (0..MAX_CUT_ROUNDS).flat_map(|_| &self.calls) {
            let within = call.cuts(&cuts);
            for &(slot, start) in call.places.iter().flatten() {
                cuts[slot].extend(within.iter().map(|cut| start + cut));
            }
        }
        self.calls
            .iter()
            .for_each(|call| call.expand(cx, &call.cuts(&cuts)));
        true
    }
}

impl Call {
    /// The offsets at which either side is cut, with both ends.
    fn cuts(&self, cuts: &SecondaryMap<StackSlot, BTreeSet<u32>>) -> BTreeSet<u32> {
        let sides = self.places.iter().flatten();
        let inner = sides.flat_map(|&(slot, start)| {
            cuts[slot]
                .range(start..start + self.size)
                .map(move |cut| cut - start)
        });
        inner.chain([0, self.size]).collect()
    }

    fn expand(&self, cx: &mut Context, cuts: &BTreeSet<u32>) {
        let MemoryCall {
            destination,
            source,
            fills,
            ..
        } = self.call;
        let words: Vec<(u32, Type)> = super::pieces::words(cuts.iter().copied()).collect();
        // A library routine has no trap code to keep: a bad pointer is undefined either way.
        let flags = MemFlagsData::new().with_notrap();
        cx.insert(self.inst, |at| {
            // All loads come first, as `memmove` needs.
            let read = |&(offset, ty): &(u32, Type)| match fills {
                true => edit::repeat_byte(at, source, ty),
                false => at.ins().load(ty, flags, source, offset as i32),
            };
            let values: Vec<_> = words.iter().map(read).collect();
            for (&(offset, _), value) in words.iter().zip(values) {
                at.ins().store(flags, value, destination, offset as i32);
            }
        });
        let results = cx.func().dfg.inst_results(self.inst).len();
        cx.replace_inst(self.inst, &[destination][..results]);
    }
}
