//! Conversions that change the width of lanes, and so the number of registers.

use super::code::{Code, Reg, Regs, integers};
use super::graph::{Node, lies_in, limits};
use super::widen::{Pack, Widener, locate};
use crate::cost::vector::{Fusion, VECTOR_BYTES};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4};

impl Code {
    /// The low or high half of `reg`, whose lanes have `size` bytes, at twice the width.
    pub fn extend_half(&mut self, reg: Reg, size: usize, signed: bool, high: bool) -> Reg {
        let opcode = match (signed, high) {
            (false, false) => UwidenLow,
            (false, true) => UwidenHigh,
            (true, false) => SwidenLow,
            (true, true) => SwidenHigh,
        };
        self.convert(opcode, integers(size), integers(2 * size), &[reg])
    }

    /// The low halves of `count` lanes of `size` bytes. With `pack`, which is `snarrow` or
    /// `unarrow`, each lane is saturated instead.
    pub fn halve(&mut self, regs: &[Reg], count: usize, size: usize, pack: Option<Opcode>) -> Regs {
        let Some(opcode) = pack else {
            return self.arrange(count, size / 2, |at| locate(regs, at, size));
        };
        let pairs = regs.chunks(2).map(|pair| [pair[0], pair[pair.len() - 1]]);
        (pairs.map(|pair| self.convert(opcode, integers(size), integers(size / 2), &pair)))
            .collect()
    }
}

impl Widener<'_> {
    /// `opcode` of `a`, whose result `ty` has lanes of another width.
    pub fn change_width(&mut self, opcode: Opcode, ty: Type, a: &[Node]) -> Option<Regs> {
        let (count, to) = (a.len() * self.iterations, ty.lane_type().bytes() as usize);
        if opcode == Ireduce {
            return self.cut_lanes(a, ty.lane_type());
        }
        let (mut regs, mut size) = (self.value(a)?, self.size_of(a[0]));
        let code = &mut self.code;
        match opcode {
            Uextend | Sextend => {
                while size < to {
                    let halves = 0..(count * size * 2).div_ceil(VECTOR_BYTES);
                    let half = |at: usize| {
                        code.extend_half(regs[at / 2], size, opcode == Sextend, at % 2 == 1)
                    };
                    regs = halves.map(half).collect();
                    size *= 2;
                }
                Some(regs)
            }
            Fpromote | FcvtFromSint | FcvtFromUint if ty == F64X2 && size == 4 => {
                let pairs = (0..count).step_by(2).map(|first| {
                    let low =
                        code.arrange(2.min(count - first), 4, |at| locate(&regs, first + at, 4))[0];
                    let signed = opcode == FcvtFromSint;
                    match opcode {
                        Fpromote => code.convert(FvpromoteLow, F32X4, ty, &[low]),
                        _ => code.fuse(Fusion::IntsToDoubles { signed }, I32X4, ty, &[low]),
                    }
                });
                Some(pairs.collect())
            }
            Fdemote | FcvtToSintSat if size == 8 && to == 4 => {
                let pairs = regs.iter().map(|&reg| match opcode {
                    Fdemote => code.convert(Fvdemote, F64X2, ty, &[reg]),
                    _ => code.fuse(Fusion::DoublesToInts, F64X2, ty, &[reg]),
                });
                let pairs: Regs = pairs.collect();
                Some(code.arrange(count, 4, |at| (pairs[at / 2], at % 2 * 4)))
            }
            _ => None,
        }
    }

    /// The low bits of each lane of `wide`.
    fn cut_lanes(&mut self, wide: &[Node], lane: Type) -> Option<Regs> {
        let (count, to) = (wide.len() * self.iterations, lane.bytes() as usize);
        let (mut size, unit) = (self.size_of(wide[0]), self.code.unit);
        let has_unsigned_pack = unit
            .cost(Unarrow, integers(2 * to))
            .is_some_and(|cost| cost <= 2);
        let kinds = [true, false]
            .into_iter()
            .filter(|&signed| signed || has_unsigned_pack);
        let graph = &*self.graph;
        // The instructions that pack also clamp, so a clamp to their range comes for free.
        let unclamped = kinds.clone().filter(|_| size <= 4).find_map(|signed| {
            let (least, most) = limits(lane, signed);
            let operands = wide.iter().map(|&node| {
                let (operand, bounds) = graph.as_clamp(graph.kind(node))?;
                let (low, high) = graph.range(operand, true);
                (bounds == (least.max(low), most.min(high))).then_some(operand)
            });
            Some((operands.collect::<Option<Pack>>()?, signed))
        });
        let fits = |signed| {
            (wide.iter()).all(|&node| lies_in(graph.range(node, true), limits(lane, signed)))
        };
        let fitting = kinds.clone().find(|&signed| fits(signed));
        let (mut regs, mut saturation) = match unclamped {
            Some((operands, signed)) => (self.value(&operands)?, Some(signed)),
            None => (self.value(wide)?, fitting.filter(|_| !unit.neon)),
        };
        while size > to {
            let can_pack = size <= 4 && (saturation.is_some() || !unit.neon);
            if can_pack && saturation.is_none() {
                let ty = integers(size);
                let (spare, code) = (8 * (size - to) as u32, &mut self.code);
                let low_bits = code.lanes(ty, |_| limits(lane, false).1 as i64);
                for reg in &mut regs {
                    *reg = if has_unsigned_pack {
                        code.apply(Band, ty, &[*reg, low_bits])
                    } else {
                        let high = code.shift_by(Ishl, ty, *reg, spare);
                        code.shift_by(Sshr, ty, high, spare)
                    };
                }
                saturation = Some(!has_unsigned_pack);
            }
            let is_unsigned = size == 2 * to && saturation == Some(false);
            let pack = can_pack.then_some(if is_unsigned { Unarrow } else { Snarrow });
            regs = self.code.halve(&regs, count, size, pack);
            size /= 2;
        }
        debug_assert_eq!(regs.len(), self.registers(wide, lane));
        Some(regs)
    }
}
