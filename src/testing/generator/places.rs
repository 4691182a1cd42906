//! Addresses, and the loads and stores that use them.

use super::builder::Builder;
use super::indices::Index;
use super::layout::{Area, Param, SYMBOLS, header};
use crate::compat::release::{self, Switches};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I32X4, I64, I128};
use cranelift_codegen::ir::{
    AliasRegionData, Endianness, ExternalName, GlobalValueData, InstBuilder, MemFlagsData,
    StackSlot, TrapCode, Type, Value,
};

/// A recipe for an access, which is emitted afresh at each use.
#[derive(Clone, Copy)]
pub struct Place {
    pub base: Base,
    pub offset: i32,
    /// The type in memory.
    pub ty: Type,
    pub index: Option<Index>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Cells,
    /// The first or second array, through its parameter.
    Array(usize),
    /// The first or second array, through a pointer in the header.
    Loaded(usize),
    Exclusive,
    /// A pointer that the innermost loop moves along the first array.
    Walker,
    Roamer(usize),
    Slot(StackSlot),
    /// The slot that the holder points to.
    Held,
    /// The cell or slot that the mailbox points to.
    Mailbox,
    /// One of two slots or cells, by a `select`.
    Selected,
    /// One of two global symbols.
    Symbol(usize),
}

/// An emitted address.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Value,
    pub offset: i32,
    pub flags: MemFlagsData,
}

const ARRAYS: [(Param, Area); 2] = [(Param::First, Area::First), (Param::Second, Area::Second)];

impl Builder<'_, '_> {
    pub fn draw_place(&mut self) -> Place {
        let which = self.dice.index(2);
        let slot = (!self.slots.is_empty()).then(|| Base::Slot(self.dice.pick(&self.slots)));
        let base = self.dice.weighted(&[
            (14, Base::Cells),
            (9, Base::Array(which)),
            (6, Base::Loaded(which)),
            (3, Base::Exclusive),
            (2, Base::Walker),
            (2, Base::Roamer(which)),
            (1, Base::Mailbox),
            (2, Base::Selected),
            (1, Base::Symbol(which)),
            (16 * i64::from(slot.is_some()), slot.unwrap_or(Base::Cells)),
            (8 * i64::from(self.holder.is_some()), Base::Held),
        ]);
        let types = [
            (10, I64),
            (8, I32),
            (2, I8),
            (1, I16),
            (2, F64),
            (1, F32),
            (1, I128),
            (1, I32X4),
        ];
        let ty = self.dice.weighted(&types);
        let (indexed, offset) = match base {
            Base::Cells => (3, self.dice.pick(&[0, 8, 16, 24, 48, 72])),
            Base::Array(_) | Base::Loaded(_) => (85, self.dice.pick(&[0, 0, 0, 8, 16])),
            Base::Exclusive => (40, self.dice.pick(&[0, 8])),
            Base::Slot(_) => (6, self.dice.pick(&[0, 8, 16, 24])),
            _ => (0, self.dice.pick(&[0, 0, 8])),
        };
        let index = self.dice.chance(indexed).then(|| self.draw_index(ty));
        Place {
            base,
            offset,
            ty,
            index,
        }
    }

    /// One of the program's places, or now and then something that partly overlaps one.
    pub fn any_place(&mut self) -> Place {
        let mut place = self.dice.pick(&self.places);
        if self.dice.chance(12) {
            place.ty = self.dice.pick(&[I32, I8, I16, I64, F32, F64]);
            place.offset += self.dice.pick(&[0, 0, 4, 1, 2, 7]);
        }
        if let Some(index) = &mut place.index
            && self.dice.chance(20)
        {
            index.bias = self.dice.range(0, 2);
        }
        place
    }

    pub fn flags(&mut self, area: Option<Area>, traps: bool) -> MemFlagsData {
        let forgotten = self.style.forgetful && self.dice.chance(30);
        let region = area
            .and_then(|area| self.style.region(area))
            .filter(|_| !forgotten);
        let region = region.map(|user_id| {
            let description = format!("area {user_id}").into();
            self.b.func.dfg.alias_regions.insert(AliasRegionData {
                user_id,
                description,
            })
        });
        let code = self.dice.weighted(&[
            (9, TrapCode::HEAP_OUT_OF_BOUNDS),
            (1, TrapCode::unwrap_user(9)),
        ]);
        MemFlagsData::new()
            .with_alias_region(region)
            .with_trap_code(traps.then_some(code))
    }

    /// A word of the header.
    pub fn header_address(&mut self, area: Area, offset: i32) -> Address {
        let flags = self.flags(Some(area), self.style.context_traps);
        Address {
            base: self.param(Param::Context),
            offset,
            flags,
        }
    }

    /// Loads a pointer, length or mode from the header.
    pub fn field(&mut self, ty: Type, offset: i32) -> Value {
        let mut address = self.header_address(Area::Fields, offset);
        if self.style.frozen {
            address.flags = release::switch(address.flags, |it| it.readonly = true);
        }
        if address.flags.notrap() && self.dice.chance(30) {
            address.flags = release::switch(address.flags, |it| it.can_move = true);
        }
        self.load_at(ty, address)
    }

    pub fn mailbox(&mut self) -> Address {
        self.header_address(Area::Counters, header::MAILBOX)
    }

    pub fn address(&mut self, place: &Place) -> Address {
        let (mut offset, size) = (place.offset, place.ty.bytes() as i32);
        let (base, area) = match place.base {
            Base::Cells if self.dice.chance(15) => (self.cell_address(0), Some(Area::Cells)),
            Base::Cells => {
                offset += header::CELLS;
                (self.param(Param::Context), Some(Area::Cells))
            }
            Base::Array(which) => (self.param(ARRAYS[which].0), Some(ARRAYS[which].1)),
            Base::Loaded(which) => {
                let pointer = self.field(I64, header::POINTERS + 8 * which as i32);
                (pointer, Some(ARRAYS[which].1))
            }
            Base::Exclusive => (self.param(Param::Exclusive), Some(Area::Exclusive)),
            Base::Walker => (self.walker(), Some(Area::First)),
            Base::Roamer(which) => (self.b.use_var(self.roamers[which]), Some(Area::Cells)),
            Base::Slot(slot) => return self.slot_address(slot, place),
            Base::Held => {
                offset = offset.min(16 - size);
                (self.held_pointer(), Some(Area::Slots))
            }
            Base::Selected => {
                offset = offset.min(16 - size);
                let (condition, yes, no) = (
                    self.param(Param::Mode),
                    self.valid_pointer(),
                    self.valid_pointer(),
                );
                (self.b.ins().select(condition, yes, no), None)
            }
            Base::Symbol(which) => (self.symbol(which), None),
            Base::Mailbox => {
                offset = offset.min(16 - size);
                let mailbox = self.mailbox();
                (self.load_at(I64, mailbox), None)
            }
        };
        let traps = match area {
            Some(Area::Slots) => false,
            Some(Area::Cells) | None => self.style.context_traps,
            _ => self.style.arrays_trap,
        };
        let mut address = Address {
            base,
            offset,
            flags: self.flags(area, traps),
        };
        if let Some(index) = place.index {
            self.apply_index(&mut address, index);
        }
        let stride = place.index.map_or(8, |index| index.scale as i32);
        if self.style.aligned && size <= stride && offset % size == 0 {
            address.flags = release::switch(address.flags, |it| it.aligned = true);
        }
        address
    }

    /// An address in a symbol, through a global value of its own.
    pub fn symbol(&mut self, which: usize) -> Value {
        let symbol = self.b.create_global_value(GlobalValueData::Symbol {
            name: ExternalName::testcase(SYMBOLS[which]),
            offset: self.dice.pick(&[0, 0, 8]).into(),
            colocated: true,
            tls: false,
        });
        self.b.ins().symbol_value(I64, symbol)
    }

    fn data_address(&mut self, place: &Place) -> Address {
        let mut address = self.address(place);
        if self.style.swaps_bytes && self.dice.chance(50) {
            address.flags.set_endianness(self.dice.pick(&[
                Endianness::Big,
                Endianness::Big,
                Endianness::Little,
            ]));
        }
        if self.style.says_volatile && self.dice.chance(25) {
            address.flags = release::switch(address.flags, |it| it.volatile = true);
        }
        if self.style.disguises && self.dice.chance(30) {
            // Only Cranelift sees through this.
            let [never, null] = [I8, I64].map(|ty| self.b.ins().iconst(ty, 0));
            address.base = self.b.ins().select_spectre_guard(never, null, address.base);
        }
        address
    }

    pub fn load_at(&mut self, ty: Type, address: Address) -> Value {
        self.b
            .ins()
            .load(ty, address.flags, address.base, address.offset)
    }

    pub fn store_at(&mut self, value: Value, address: Address) {
        self.b
            .ins()
            .store(address.flags, value, address.base, address.offset);
    }

    /// The value in `place`, which may have been extended.
    pub fn load(&mut self, place: &Place) -> Value {
        let mut address = self.data_address(place);
        let is_cell = place.base == Base::Cells && place.index.is_none();
        let is_cell = is_cell && !Switches::of(address.flags).volatile;
        if is_cell && address.flags.notrap() && self.dice.chance(15) {
            address.flags = release::switch(address.flags, |it| it.can_move = true);
        }
        if place.base == Base::Exclusive && self.style.initialises_readonly {
            address.flags = release::switch(address.flags, |it| it.readonly = true);
        }
        let Address {
            base,
            offset,
            flags,
        } = address;
        let wide = self.dice.pick(&[I32, I64]);
        match (place.ty, self.dice.index(8)) {
            (I8, 3..6) => self.b.ins().uload8(wide, flags, base, offset),
            (I8, 6..) => self.b.ins().sload8(wide, flags, base, offset),
            (I16, 3..6) => self.b.ins().uload16(wide, flags, base, offset),
            (I16, 6..) => self.b.ins().sload16(wide, flags, base, offset),
            (I32, 6) => self.b.ins().uload32(flags, base, offset),
            (I32, 7) => self.b.ins().sload32(flags, base, offset),
            (F64, 7) => self.b.ins().sload16x4(flags, base, offset),
            _ => self.load_at(place.ty, address),
        }
    }

    /// Stores `value`, converted or truncated to fit.
    pub fn store(&mut self, place: &Place, value: Value) {
        let address = self.data_address(place);
        let Address {
            base,
            offset,
            flags,
        } = address;
        match (place.ty, self.type_of(value)) {
            (I8, I32 | I64) => _ = self.b.ins().istore8(flags, value, base, offset),
            (I16, I32 | I64) => _ = self.b.ins().istore16(flags, value, base, offset),
            (I32, I64) => _ = self.b.ins().istore32(flags, value, base, offset),
            _ => {
                let value = self.convert(value, place.ty);
                self.store_at(value, address);
            }
        }
    }
}
