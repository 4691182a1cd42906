//! Loads and stores of lanes.
//!
//! No access reaches below the first lane or past the last. A load may cover the gaps between
//! lanes, and a store never does.

use super::code::{Code, Place, Reg, Regs, integers};
use super::widen::{Lanes, locate};
use crate::cost::vector::VECTOR_BYTES;
use alloc::vec::Vec;
use cranelift_codegen::ir::types::{F32, F64, I8, I16};
use cranelift_codegen::ir::{Opcode, Type};

/// The type in which part of a vector register is loaded or stored.
fn part_type(bytes: usize) -> Type {
    match bytes {
        1 => I8,
        2 => I16,
        4 => F32,
        _ => F64,
    }
}

/// The largest access that fits in `bytes`.
fn largest_part(bytes: usize) -> usize {
    (1 << bytes.ilog2()).min(VECTOR_BYTES)
}

impl Place {
    pub fn plus(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes as i32,
            ..self
        }
    }
}

impl Code {
    /// Loads lanes of type `ty` that lie at `offsets` from `place`, the least of which is zero.
    /// Returns the loads, and where each of those lanes is.
    pub fn load_lanes(
        &mut self,
        pointer: Reg,
        place: Place,
        ty: Type,
        offsets: &[usize],
    ) -> (Regs, Lanes) {
        let size = ty.bytes() as usize;
        let mut sorted = offsets.to_vec();
        sorted.sort_unstable();
        let end = sorted[sorted.len() - 1] + size;
        let (mut loads, mut parts) = (Regs::new(), Vec::<(usize, usize, Reg)>::new());
        for (index, &offset) in sorted.iter().enumerate() {
            if parts
                .last()
                .is_some_and(|part| offset + size <= part.0 + part.1)
            {
                continue;
            }
            let within = sorted[index..]
                .iter()
                .take_while(|&&it| it + size <= offset + VECTOR_BYTES);
            let needed = within.last().map_or(size, |last| last + size - offset);
            let bytes = needed.next_power_of_two().min(largest_part(end));
            let start = offset.min(end - bytes);
            let whole = super::code::vector_of(ty);
            let part = if bytes == VECTOR_BYTES {
                whole
            } else {
                part_type(bytes)
            };
            let load = self.load(part, pointer, place.plus(start));
            loads.push(load);
            parts.push((start, bytes, self.in_low_lane(load)));
        }
        let lanes = offsets.iter().map(|&offset| {
            let part = parts
                .iter()
                .find(|it| it.0 <= offset && offset + size <= it.0 + it.1);
            let &(start, _, reg) = part.expect("some load covers each lane");
            (reg, offset - start)
        });
        (loads, lanes.collect())
    }

    fn in_low_lane(&mut self, reg: Reg) -> Reg {
        let ty = self.ty(reg);
        match ty {
            _ if ty.is_vector() => reg,
            // The back ends fold an integer load into this, and not a float one.
            F32 | F64 => {
                self.entries[reg].ty = ty.as_int();
                let vector = integers(ty.bytes() as usize);
                self.free(Opcode::ScalarToVector, vector, reg)
            }
            // x86 cannot do that for a byte.
            _ => self.splat(reg),
        }
    }

    /// Stores the first `bytes` bytes of `regs` at `place`.
    pub fn store_bytes(&mut self, pointer: Reg, place: Place, regs: &[Reg], bytes: usize) -> Regs {
        let (mut stores, mut done) = (Regs::new(), 0);
        while done < bytes {
            let part = largest_part(bytes - done);
            stores.push(self.store_lane(pointer, place.plus(done), regs, done / part, part));
            done += part;
        }
        stores
    }

    /// Stores lane `index` of `regs`, whose lanes have `size` bytes.
    pub fn store_lane(
        &mut self,
        pointer: Reg,
        place: Place,
        regs: &[Reg],
        index: usize,
        size: usize,
    ) -> Reg {
        let (reg, byte) = locate(regs, index, size);
        let value = match size {
            VECTOR_BYTES => reg,
            _ => self.extract(reg, byte / size, part_type(size)),
        };
        self.store(value, pointer, place)
    }
}
