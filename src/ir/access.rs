//! Plain loads and stores.

use crate::compat::release::{self, Switches};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AliasRegion, Endianness, Function, Inst, InstructionData, MemFlagsData, Opcode, Type, Value,
};

/// How the bytes in memory relate to the value in the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Widening {
    /// They have the same size.
    None,
    /// The value is wider: a load extends with zeros and a store truncates.
    Unsigned,
    /// The value is wider, and the load extends the sign.
    Signed,
    /// The load extends each lane of half a vector.
    Lanes,
}

/// A load or store that is not atomic.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The instruction.
    pub inst: Inst,
    /// Its address operand.
    pub pointer: Value,
    /// The constant that it adds to `pointer`.
    pub offset: i32,
    /// The value that it loads or stores.
    pub value: Value,
    /// The type of the bytes in memory.
    pub ty: Type,
    /// How `ty` relates to the type of `value`.
    pub widening: Widening,
    /// Its memory flags.
    pub flags: MemFlagsData,
    /// Whether it writes.
    pub is_store: bool,
}

impl Access {
    /// Describes `inst` if it is a plain load or store.
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let dfg = &func.dfg;
        let (opcode, pointer, stored, flags, offset) = match dfg.insts[inst] {
            InstructionData::Load {
                opcode,
                arg,
                flags,
                offset,
            } => (opcode, arg, None, flags, offset),
            InstructionData::Store {
                opcode,
                args: [value, pointer],
                flags,
                offset,
            } => (opcode, pointer, Some(value), flags, offset),
            _ => return None,
        };
        let value = stored.map_or_else(|| dfg.first_result(inst), |v| dfg.resolve_aliases(v));
        let (ty, widening) = match opcode {
            Opcode::Load | Opcode::Store => (dfg.value_type(value), Widening::None),
            Opcode::Uload8 | Opcode::Istore8 => (I8, Widening::Unsigned),
            Opcode::Uload16 | Opcode::Istore16 => (I16, Widening::Unsigned),
            Opcode::Uload32 | Opcode::Istore32 => (I32, Widening::Unsigned),
            Opcode::Sload8 => (I8, Widening::Signed),
            Opcode::Sload16 => (I16, Widening::Signed),
            Opcode::Sload32 => (I32, Widening::Signed),
            _ => (I64, Widening::Lanes),
        };
        Some(Self {
            inst,
            pointer: dfg.resolve_aliases(pointer),
            offset: offset.into(),
            value,
            ty,
            widening,
            flags: dfg.mem_flags[flags],
            is_store: stored.is_some(),
        })
    }

    /// How many bytes it touches.
    pub fn size(&self) -> u32 {
        self.ty.bytes()
    }

    /// Its alias region.
    pub fn region(&self) -> Option<AliasRegion> {
        self.flags.alias_region()
    }

    /// Whether it may trap.
    pub fn may_trap(&self) -> bool {
        !self.flags.notrap()
    }

    /// Whether it is a load that Cranelift merges and moves like a pure instruction. Without a
    /// region it does not count, since it would have to be told from every other such access.
    #[inline]
    pub fn is_constant(&self) -> bool {
        self.flags.readonly()
            && self.is_speculatable()
            && self.region().is_some()
            && self.widening == Widening::None
    }

    /// Whether it is a load that is safe wherever its address exists.
    pub fn is_speculatable(&self) -> bool {
        !self.is_store && self.flags.notrap() && self.flags.can_move()
    }

    /// Whether it is a load that only a store of its own region can change, earlier or later.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.flags.readonly() && (self.flags.can_move() || !release::READONLY_STARTS_AT_THE_LOAD)
    }

    /// Whether its own flags say that it must happen exactly as written.
    #[inline]
    pub fn is_volatile(&self) -> bool {
        Switches::of(self.flags).volatile
    }

    /// Its flags without `readonly`.
    pub fn writable_flags(&self) -> MemFlagsData {
        match self.flags.readonly() {
            true => Switches::default().apply(self.flags),
            false => self.flags,
        }
    }

    /// Its flags for a place where it is known not to fault, but nothing else is known.
    pub fn speculative_flags(&self) -> MemFlagsData {
        let switches = Switches {
            readonly: self.is_read_only(),
            ..Switches::default()
        };
        switches.apply(self.flags).with_notrap()
    }

    /// Whether its value can stand in for the bytes, and be rebuilt from them, with integer
    /// shifts and bitcasts. Back ends disagree on what a foreign byte order means, so accesses
    /// that ask for one are left as they are.
    pub fn is_transparent(&self, native: Endianness) -> bool {
        self.widening != Widening::Lanes
            && native == Endianness::Little
            && self.flags.endianness(native) == native
    }
}

/// `flags` without `can_move`.
pub(crate) fn pinned_flags(flags: MemFlagsData) -> MemFlagsData {
    release::switch(flags, |it| it.can_move = false)
}
