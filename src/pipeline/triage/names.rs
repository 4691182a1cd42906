//! A cheap stand-in for value numbering: each value gets a hash and an offset, in one forward step.
//! Equal numbers get equal names. So do a few unequal ones, which only costs time.

use crate::ir::Effects;
use alloc::vec::Vec;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};

/// A value is `base + offset`. The base of a constant is zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub base: u32,
    pub offset: i32,
}

impl Name {
    fn opaque(hash: u32) -> Self {
        let base = hash.wrapping_add(1).wrapping_mul(0x9e37_79b9);
        Self {
            base: base ^ base >> 15,
            offset: 0,
        }
    }

    fn plus_scaled(self, other: Self, scale: i32) -> Self {
        Self {
            base: (self.base).wrapping_add(other.base.wrapping_mul(scale as u32)),
            offset: self.offset.wrapping_add(other.offset.wrapping_mul(scale)),
        }
    }

    fn mixed(self, hash: u32) -> u32 {
        (hash.rotate_left(7) ^ self.base).wrapping_mul(0x85eb_ca6b) ^ self.offset as u32
    }
}

pub(super) struct Names(Vec<Name>);

impl Names {
    pub fn new(func: &Function) -> Self {
        Self(
            (0..func.dfg.num_values() as u32)
                .map(Name::opaque)
                .collect(),
        )
    }

    #[inline]
    pub fn of(&self, func: &Function, value: Value) -> Name {
        self.0[func.dfg.resolve_aliases(value).index()]
    }

    /// Names the result of `inst`, if it is one that addresses are made of.
    #[inline]
    pub fn define(&mut self, func: &Function, inst: Inst, data: &InstructionData) {
        const ZERO: Name = Name { base: 0, offset: 0 };
        let of = |value| self.of(func, value);
        let name = match *data {
            InstructionData::UnaryImm { imm, .. } => Name {
                base: 0,
                offset: imm.bits() as i32,
            },
            InstructionData::Unary { opcode, arg } => match of(arg) {
                constant if constant.base == 0 => constant,
                name => Name::opaque(name.mixed(opcode as u32)),
            },
            InstructionData::Binary { opcode, args } => match (opcode, of(args[0]), of(args[1])) {
                (Opcode::Iadd, a, b) => a.plus_scaled(b, 1),
                (Opcode::Isub, a, b) => a.plus_scaled(b, -1),
                (Opcode::Imul, a, b) | (Opcode::Imul, b, a) if b.base == 0 => {
                    ZERO.plus_scaled(a, b.offset)
                }
                (Opcode::Ishl, a, b) if b.base == 0 && b.offset < 16 => {
                    ZERO.plus_scaled(a, 1 << (b.offset & 15))
                }
                (_, a, b) => Name::opaque(b.mixed(a.mixed(opcode as u32))),
            },
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                Name::opaque(!global_value.as_u32())
            }
            InstructionData::Load { arg, offset, .. } if Effects::is_movable(func, inst) => {
                Name::opaque(of(arg).mixed(i32::from(offset) as u32))
            }
            _ => return,
        };
        if let Some(result) = func.dfg.inst_results(inst).first() {
            self.0[result.index()] = name;
        }
    }
}
