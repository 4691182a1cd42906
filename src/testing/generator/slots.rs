//! Stack slots: their creation, their addresses, and copies between them.

use super::builder::{Builder, FRONTEND};
use super::layout::{Area, header};
use super::places::{Address, Base, Place};
use cranelift_codegen::ir::types::{I8, I32, I32X4, I64};
use cranelift_codegen::ir::{
    InstBuilder, StackSlot, StackSlotData, StackSlotKey, StackSlotKind, Value,
};

/// Every slot has at least this many bytes, so any of them may stand in for another.
const MIN_SIZE: i32 = 16;

impl Builder<'_, '_> {
    pub fn create_slots(&mut self) {
        for _ in 0..self.dice.weighted(&[(11, 0), (4, 1), (4, 2), (1, 3)]) {
            let size = self.dice.pick(&[MIN_SIZE, MIN_SIZE, 24, 32]);
            let slot = self.create_slot(size);
            self.slots.push(slot);
            if self.dice.chance(25) {
                self.fill(slot, 0, size);
                continue;
            }
            for offset in (0..size).step_by(8) {
                let (value, address) = (self.invariant(I64), self.slot_at(slot, offset));
                self.store_at(value, address);
            }
        }
        if !self.slots.is_empty() && self.dice.chance(30) {
            self.holder = Some(self.create_slot(8));
            self.hold_a_slot();
        }
    }

    fn create_slot(&mut self, size: i32) -> StackSlot {
        let mut data = StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, 3);
        data.key = self.dice.chance(4).then(|| StackSlotKey::new(7));
        self.b.create_sized_stack_slot(data)
    }

    fn slot_at(&mut self, slot: StackSlot, offset: i32) -> Address {
        let folded = if self.dice.chance(40) { offset } else { 0 };
        let traps = self.style.context_traps && self.dice.chance(30);
        Address {
            base: self.b.ins().stack_addr(I64, slot, folded),
            offset: offset - folded,
            flags: self.flags(Some(Area::Slots), traps),
        }
    }

    pub fn slot_address(&mut self, slot: StackSlot, place: &Place) -> Address {
        let room = (self.b.func.sized_stack_slots[slot].size - place.ty.bytes()) as i32;
        if place.index.is_none() || room < 8 {
            return self.slot_at(slot, place.offset.min(room));
        }
        let mut address = self.slot_at(slot, place.offset.min(room - 8));
        let trip = self.induction_variable();
        let trip = self.convert(trip, I64);
        let offset = self.b.ins().band_imm_u(trip, 8);
        address.base = self.b.ins().iadd(address.base, offset);
        address
    }

    /// The address of a slot, if there is one.
    pub fn any_slot_pointer(&mut self) -> Option<Value> {
        let slot = (!self.slots.is_empty()).then(|| self.dice.pick(&self.slots))?;
        Some(self.b.ins().stack_addr(I64, slot, 0))
    }

    pub fn hold_a_slot(&mut self) {
        if let (Some(holder), Some(pointer)) = (self.holder, self.any_slot_pointer()) {
            let address = self.slot_at(holder, 0);
            self.store_at(pointer, address);
        }
    }

    pub fn held_pointer(&mut self) -> Value {
        let address = self.slot_at(self.holder.expect("places name only what exists"), 0);
        self.load_at(I64, address)
    }

    /// Leaves a slot's address in the mailbox.
    pub fn publish_a_slot(&mut self) {
        if let Some(pointer) = self.any_slot_pointer().filter(|_| !self.style.wild) {
            let mailbox = self.mailbox();
            self.store_at(pointer, mailbox);
        }
    }

    fn fill(&mut self, slot: StackSlot, offset: i32, len: i32) {
        let start = self.b.ins().stack_addr(I64, slot, offset);
        let byte = self.invariant(I32);
        let byte = self.convert(byte, I8);
        let len = self.b.ins().iconst(I64, i64::from(len));
        self.b.call_memset(FRONTEND, start, byte, len);
    }

    /// Copies an aggregate between slots and cells, by words or through the C library.
    pub fn copy(&mut self) {
        let bases: Vec<_> = self
            .slots
            .iter()
            .copied()
            .map(Base::Slot)
            .chain([Base::Cells])
            .collect();
        let (to, from) = (self.dice.pick(&bases), self.dice.pick(&bases));
        if self.dice.chance(45) {
            let ty = self.dice.pick(&[I64, I64, I32, I32X4]);
            for offset in (0..MIN_SIZE).step_by(ty.bytes() as usize) {
                let place = |base| Place {
                    base,
                    offset,
                    ty,
                    index: None,
                };
                let source = self.address(&place(from));
                let word = self.load_at(ty, source);
                self.store(&place(to), word);
            }
            return;
        }
        let len = self.dice.pick(&[MIN_SIZE, 8, 12, 5]);
        let mut offset = || self.dice.pick(&[0, 0, MIN_SIZE - len]);
        let (to_offset, from_offset) = (offset(), offset());
        if let (Base::Slot(slot), true) = (to, self.dice.chance(25)) {
            return self.fill(slot, to_offset, len);
        }
        let [target, source] =
            [(to, to_offset), (from, from_offset)].map(|(base, offset)| match base {
                Base::Slot(slot) => self.b.ins().stack_addr(I64, slot, offset),
                _ => self.cell_address(offset),
            });
        let len = match self.style.wild || !self.dice.chance(15) {
            true => self.b.ins().iconst(I64, i64::from(len)),
            false => self.field(I64, header::MODES),
        };
        match to == from {
            true => self.b.call_memmove(FRONTEND, target, source, len),
            false => self.b.call_memcpy(FRONTEND, target, source, len),
        }
    }
}
