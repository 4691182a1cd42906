//! Structures in stack slots, as a front end without SROA leaves them: fields of every type that
//! overlap as an enum's do, copies of any length, and addresses that are lent or given away.

use super::builder::{Builder, FRONTEND};
use super::layout::Area;
use super::places::Address;
use cranelift_codegen::ir::types::{F32, F32X4, F64, I8, I16, I32, I32X4, I64, I128};
use cranelift_codegen::ir::{InstBuilder, StackSlotData, StackSlotKind, Type, Value};

/// The size of every aggregate. The cells serve as one more, in shared memory.
const SIZE: i32 = 64;

const TYPES: [Type; 12] = [
    I8, I8, I16, I32, I32, I64, I64, F32, F64, I128, I32X4, F32X4,
];

impl Builder<'_, '_> {
    pub fn create_aggregates(&mut self) {
        for _ in 0..self.dice.range(1, 3) {
            let data = StackSlotData::new(StackSlotKind::ExplicitSlot, SIZE as u32, 3);
            let slot = self.b.create_sized_stack_slot(data);
            let start = self.b.ins().stack_addr(I64, slot, 0);
            match self.dice.chance(40) {
                true => self.set_bytes(start, SIZE),
                false => {
                    let (source, len) = (
                        self.aggregate(0).0,
                        self.b.ins().iconst(I64, i64::from(SIZE)),
                    );
                    self.b.call_memcpy(FRONTEND, start, source, len);
                }
            }
            self.aggregates.push(slot);
        }
        self.repertoire.push((40, |builder| {
            for _ in 0..builder.dice.range(1, 4) {
                builder.use_aggregate();
            }
        }));
    }

    fn use_aggregate(&mut self) {
        let action = self.dice.weighted::<fn(&mut Self)>(&[
            (8, Self::read_field),
            (6, Self::write_field),
            (3, Self::copy_field),
            (6, Self::copy_bytes),
            (1, Self::fill_bytes),
            (1, Self::compare_bytes),
            (1, Self::lend_aggregate),
            (2, Self::build_and_move),
        ]);
        match self.dice.chance(20) {
            true => {
                let (condition, is_cold) = (self.condition(), self.dice.chance(40));
                self.when(condition, is_cold, action);
            }
            false => action(self),
        }
    }

    /// An address in some aggregate, and which one that is.
    fn aggregate(&mut self, offset: i32) -> (Value, usize) {
        let count = self.aggregates.len();
        match self.dice.index(2 * count + 1) / 2 {
            index if index == count => (self.cell_address(offset), index),
            index => (
                self.b.ins().stack_addr(I64, self.aggregates[index], offset),
                index,
            ),
        }
    }

    /// An offset with room for `len` bytes, which is mostly a multiple of `align`.
    fn offset_for(&mut self, len: i32, align: i32) -> i32 {
        let room = self.dice.pick(&[8, 24, SIZE]).min(SIZE - len);
        let offset = self.dice.range(0, room.into()) as i32;
        match self.dice.chance(85) {
            true => offset - offset % align,
            false => offset,
        }
    }

    fn field_address(&mut self, ty: Type) -> Address {
        let size = ty.bytes() as i32;
        let is_indexed = self.dice.chance(4);
        let offset = self.offset_for(size + 8 * i32::from(is_indexed), size.min(8));
        let (mut base, which) = self.aggregate(0);
        let area = if which == self.aggregates.len() {
            Area::Cells
        } else {
            Area::Slots
        };
        if is_indexed {
            let index = self.integer(I64);
            let index = self.b.ins().band_imm_u(index, 8);
            base = self.b.ins().iadd(base, index);
        } else if area == Area::Slots && self.dice.chance(6) {
            base = self.either_slot(base);
        }
        Address {
            base,
            offset,
            flags: self.flags(Some(area), false),
        }
    }

    /// `first` or the address of another slot, chosen by a `select` or at a join.
    fn either_slot(&mut self, first: Value) -> Value {
        let (condition, slot) = (self.condition(), self.dice.pick(&self.aggregates));
        let second = self.b.ins().stack_addr(I64, slot, 0);
        if self.dice.chance(50) {
            return self.b.ins().select(condition, first, second);
        }
        let pointer = self.b.declare_var(I64);
        self.b.def_var(pointer, first);
        self.when(condition, false, |builder| {
            builder.b.def_var(pointer, second)
        });
        self.b.use_var(pointer)
    }

    fn read_field(&mut self) {
        let ty = self.dice.pick(&TYPES);
        let address = self.field_address(ty);
        let value = match (ty, self.dice.chance(30)) {
            (I8, true) => (self.b.ins()).uload8(I64, address.flags, address.base, address.offset),
            (I16, true) => (self.b.ins()).sload16(I32, address.flags, address.base, address.offset),
            _ => self.load_at(ty, address),
        };
        self.absorb(value);
    }

    fn write_field(&mut self) {
        let ty = self.dice.pick(&TYPES);
        let value = match self.dice.chance(30) {
            true => self.constant(I64, -2, 300),
            false => self.integer(I64),
        };
        let address = self.field_address(ty);
        if ty == I16 && self.dice.chance(50) {
            (self.b.ins()).istore16(address.flags, value, address.base, address.offset);
            return;
        }
        let value = self.convert(value, ty);
        self.store_at(value, address);
    }

    fn copy_field(&mut self) {
        let ty = self.dice.pick(&[I64, I64, I32, F64, I32X4, I128]);
        let source = self.field_address(ty);
        let value = self.load_at(ty, source);
        if self.dice.chance(20) {
            self.write_field();
        }
        let target = self.field_address(ty);
        self.store_at(value, target);
    }

    /// A length, and two addresses with room for it, and whether they lie in one aggregate.
    fn two_spans(&mut self) -> (i32, [Value; 2], bool) {
        let len = match self.dice.chance(65) {
            true => self.dice.pick(&[8, 16, 24, 32, 40, SIZE]),
            false => self.dice.range(0, SIZE.into()) as i32,
        };
        let [first, second] = [(); 2].map(|()| {
            let offset = self.offset_for(len.max(1), 8);
            self.aggregate(offset)
        });
        (len, [first.0, second.0], first.1 == second.1)
    }

    fn copy_bytes(&mut self) {
        let (len, [target, source], may_overlap) = self.two_spans();
        let len = self.b.ins().iconst(I64, i64::from(len));
        match may_overlap {
            true => self.b.call_memmove(FRONTEND, target, source, len),
            false => self.b.call_memcpy(FRONTEND, target, source, len),
        }
    }

    fn fill_bytes(&mut self) {
        let (len, [target, _], _) = self.two_spans();
        self.set_bytes(target, len);
    }

    fn set_bytes(&mut self, start: Value, len: i32) {
        let byte = match self.dice.chance(60) {
            true => self.constant(I8, 0, 2),
            false => self.data(I8),
        };
        let len = self.b.ins().iconst(I64, i64::from(len));
        self.b.call_memset(FRONTEND, start, byte, len);
    }

    /// Only the sign of the result is defined.
    fn compare_bytes(&mut self) {
        use cranelift_codegen::ir::condcodes::IntCC::{Equal, NotEqual, SignedLessThan};
        let (len, [left, right], _) = self.two_spans();
        let len = self
            .dice
            .pick(&[len, len.min(3), len.min(4), len.min(8), len.min(13)]);
        let len = self.b.ins().iconst(I64, i64::from(len));
        let order = self.b.call_memcmp(FRONTEND, left, right, len);
        let (cc, zero) = (
            self.dice.pick(&[Equal, NotEqual, SignedLessThan]),
            self.b.ins().iconst(I32, 0),
        );
        let outcome = self.b.ins().icmp(cc, order, zero);
        self.absorb(outcome);
    }

    /// Builds a value in a temporary, and moves it into a slot of its own or into an aggregate.
    fn build_and_move(&mut self) {
        const LEN: i32 = 32;
        let mut new_slot = |size: i32| {
            let data = StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, 3);
            self.b.create_sized_stack_slot(data)
        };
        let (temporary, fresh) = (new_slot(LEN), new_slot(SIZE));
        let (offset, is_fresh) = (self.dice.pick(&[0, 0, 16]), self.dice.chance(70));
        let owner = if is_fresh {
            fresh
        } else {
            self.dice.pick(&self.aggregates)
        };
        let source = self.b.ins().stack_addr(I64, temporary, 0);
        let target = self.b.ins().stack_addr(I64, owner, offset);
        self.set_bytes(source, LEN);
        self.touch(source);
        let len = self.b.ins().iconst(I64, i64::from(LEN));
        self.b.call_memcpy(FRONTEND, target, source, len);
        for _ in 0..self.dice.range(1, 3) {
            let pointer = if self.dice.chance(85) { target } else { source };
            self.touch(pointer);
        }
    }

    /// Updates one of the first words at `pointer`, in a way that keeps them in memory.
    fn touch(&mut self, pointer: Value) {
        let operand = self.integer(I64);
        if self.dice.chance(40) {
            let callee = self.dice.pick(&["peek", "put", "bump"]);
            let callee = self.import(callee);
            let call = self.b.ins().call(callee, &[pointer, operand]);
            return self.absorb(self.b.inst_results(call)[0]);
        }
        let index = self.b.ins().band_imm_u(operand, 8);
        let (address, flags) = (self.b.ins().iadd(pointer, index), self.flags(None, false));
        let old = self.b.ins().load(I64, flags, address, 0);
        self.absorb(old);
        self.b.ins().store(flags, operand, address, 0);
    }

    fn lend_aggregate(&mut self) {
        let slot = self.dice.pick(&self.aggregates);
        self.slots.push(slot);
        match self.dice.chance(75) {
            true => self.call(),
            false => self.publish_a_slot(),
        }
        self.slots.pop();
    }
}
