//! Code that Cranelift compiles correctly only while a stack slot keeps its own passes in check.

use super::builder::Builder;
use super::layout::{Area, Param, header};
use super::places::{Address, Base, Place};
use crate::compat::release;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};

impl Builder<'_, '_> {
    /// A fresh word of the frame. Without a region, a store to it is a fence to Cranelift.
    pub fn scratch(&mut self) -> Address {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
        let slot = self.b.create_sized_stack_slot(slot);
        Address {
            base: self.b.ins().stack_addr(I64, slot, 0),
            offset: 0,
            flags: MemFlagsData::trusted(),
        }
    }

    /// `value`, by way of a slot.
    fn spill(&mut self, value: Value) -> Value {
        let scratch = self.scratch();
        self.store_at(value, scratch);
        self.load_at(self.type_of(value), scratch)
    }

    /// `address`, spelt in a way that perhaps only Cranelift's rules see through.
    fn respell(&mut self, address: Address) -> Address {
        let zero = self.constant(I64, 0, 0);
        let base = match self.dice.index(5) {
            0 => self.b.ins().bor(address.base, zero),
            1 => self.b.ins().rotl(address.base, zero),
            2 => self.b.ins().umax(address.base, address.base),
            _ => address.base,
        };
        Address { base, ..address }
    }

    /// Two accesses to one address, which Cranelift would relate but for a slot between them.
    pub fn separated_accesses(&mut self) {
        let base = self.dice.pick(&[Base::Cells, Base::Array(0)]);
        let (offset, index) = (self.dice.pick(&[0, 8]), None);
        let place = Place {
            base,
            offset,
            ty: I64,
            index,
        };
        let first = self.address(&place);
        let mut second = self.respell(first);
        let (value, other) = (self.integer(I64), self.integer(I64));
        match self.dice.index(6) {
            0 => self.repeated_atomics(value),
            1 => {
                let loaded = self.load_at(I64, first);
                let loaded = self.spill(loaded);
                self.store_at(loaded, second);
            }
            2 => {
                self.store_at(value, first);
                self.count_down_in_a_slot();
                self.store_at(other, second);
            }
            3 => {
                self.store_at(value, first);
                let value = self.spill(value);
                second.flags = second.flags.with_notrap();
                self.store_at(value, second);
                let cell = self.header_address(Area::Cells, header::CELLS + 56);
                let flags = cell.flags.with_notrap();
                self.store_at(other, Address { flags, ..cell });
                self.b.ins().fence();
            }
            4 if release::PLAIN_STORES_ARE_FENCES => {
                let flags = first.flags.with_alias_region(None);
                let before = self.load_at(I64, Address { flags, ..first });
                self.store_at(value, second);
                let before = self.spill(before);
                let after = self.load_at(I64, Address { flags, ..first });
                let change = self.b.ins().isub(after, before);
                self.absorb(change);
            }
            _ => {
                let loaded = self.load_at(I64, first);
                let loaded = self.spill(loaded);
                let sum = self.b.ins().bxor(other, loaded);
                self.store_at(sum, second);
            }
        }
    }

    fn repeated_atomics(&mut self, value: Value) {
        let cell = self.cell_address(0);
        let flags = self.flags(Some(Area::Cells), self.style.context_traps);
        if self.dice.chance(50) {
            self.b.ins().atomic_store(flags, value, cell);
            let value = self.spill(value);
            self.b.ins().atomic_store(flags, value, cell);
            return;
        }
        let (scratch, condition) = (self.scratch(), self.condition());
        self.when(condition, false, |builder| builder.call());
        self.store_at(value, scratch);
        let loads = [(); 2].map(|()| self.b.ins().atomic_load(I64, flags, cell));
        loads.into_iter().for_each(|loaded| self.absorb(loaded));
    }

    /// A loop that touches only a slot, and never ends in one mode.
    fn count_down_in_a_slot(&mut self) {
        let (counter, start) = (self.scratch(), self.constant(I32, 12, 12));
        self.store_at(start, counter);
        let [top, exit] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().jump(top, &[]);
        self.b.switch_to_block(top);
        let (left, mode) = (self.load_at(I32, counter), self.param(Param::Mode));
        let step = self.b.ins().bxor_imm_u(mode, 2);
        let left = self.b.ins().isub(left, step);
        self.store_at(left, counter);
        self.b.ins().brif(left, top, &[], exit, &[]);
        self.b.seal_block(top);
        self.enter(exit);
    }

    /// A `can_move` load whose address is valid only because of where it comes to exist.
    pub fn guarded_movable_load(&mut self) {
        let (context, optional) = (self.param(Param::Context), self.param(Param::Optional));
        let word = self.b.ins().iadd_imm_s(context, i64::from(header::STRIDE));
        let null = self.constant(I64, 0, 0);
        let is_there = self.dice.pick(&[optional, self.param(Param::Mode)]);
        let pointer = self.b.ins().select(is_there, word, null);
        let flags = self.flags(Some(Area::Fields), false);
        let is_constant = !self.style.wild && self.dice.chance(80);
        let flags = release::switch(flags, |it| (it.readonly, it.can_move) = (is_constant, true));

        let holder = match self.style.wild || self.dice.chance(60) {
            true => self.scratch(),
            false => self.header_address(Area::Counters, header::COUNTERS + 24),
        };
        self.store_at(pointer, holder);
        let varying = self.integer(I64);
        self.spill(varying);
        // A test that varies is not unswitched.
        let mask = self.b.ins().bor_imm_u(varying, 0x40);
        let guard = self.b.ins().band(pointer, mask);
        let guard = self.dice.pick(&[guard, is_there]);
        self.when(guard, false, |builder| {
            let address = builder.load_at(I64, holder);
            let value = builder.b.ins().load(I64, flags, address, 0);
            builder.absorb(value);
        });
    }

    /// A `can_move` load whose address is always valid, but folds under a test to one that is not.
    pub fn selected_movable_load(&mut self) {
        let (optional, cell) = (self.param(Param::Optional), self.cell_address(0));
        let flags = self.flags(Some(Area::Cells), false);
        let flags = release::switch(flags, |it| it.can_move = true);
        let condition = self.condition();
        self.when(condition, false, |builder| {
            builder.when(optional, false, |builder| {
                let address = builder.b.ins().select(optional, optional, cell);
                let value = builder.b.ins().load(I64, flags, address, 0);
                builder.absorb(value);
            });
        });
    }

    /// Stores through one symbol and another, which may be an alias or lead to the first.
    pub fn two_symbols(&mut self) {
        let flags = self.flags(None, self.style.context_traps);
        let (left, mut right) = (self.symbol(0), self.symbol(1));
        if !self.style.declares_objects && self.dice.chance(50) {
            let distance = self.b.ins().isub(left, right);
            self.b.ins().store(flags, distance, right, 32);
            self.call();
            let distance = self.b.ins().load(I64, flags, right, 32);
            right = self.b.ins().iadd(right, distance);
        }
        for address in [left, right] {
            let value = self.integer(I64);
            self.b.ins().store(flags, value, address, 0);
        }
        let value = self.b.ins().load(I64, flags, left, 0);
        self.absorb(value);
    }
}
