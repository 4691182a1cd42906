//! Conditions as vectors, each lane all ones or all zeros.

use super::code::{Reg, Regs, integers, vector_of};
use super::graph::{Kind, Node};
use super::widen::{Pack, Widener, locate};
use crate::cost::vector::VECTOR_BYTES;
use alloc::vec::Vec;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I32};

/// The lanes of a condition, as wide as the values that were compared.
#[derive(Clone)]
pub(super) struct Mask {
    pub regs: Regs,
    /// The bytes in a lane.
    pub size: usize,
    /// Whether the lanes are set where the condition fails. Most users can take either.
    pub is_inverted: bool,
}

impl Mask {
    fn inverted(self, inverts: bool) -> Self {
        Self {
            is_inverted: self.is_inverted != inverts,
            ..self
        }
    }
}

impl Widener<'_> {
    pub fn mask(&mut self, pack: &[Node]) -> Option<Mask> {
        if let Some(known) = self.masks.get(pack) {
            return Some(known.clone());
        }
        let mask = self.mask_anew(pack)?;
        self.masks.insert(pack.into(), mask.clone());
        Some(mask)
    }

    fn mask_anew(&mut self, pack: &[Node]) -> Option<Mask> {
        let operands = self.operands(pack).unwrap_or_default();
        let count = pack.len() * self.iterations;
        match (self.graph.kind(pack[0]), operands.as_slice()) {
            (Kind::Icmp(cc, ..), [a, b]) => self.compare(cc, a, b),
            (Kind::Fcmp(cc, first, _), [a, b]) => {
                let ty = vector_of(self.graph.ty(first));
                Some(Mask {
                    regs: self.each([a, b], |code, [a, b]| code.fcmp(cc, ty, a, b))?,
                    size: self.size_of(first),
                    is_inverted: false,
                })
            }
            (Kind::Unary(Bnot, _), [a]) => Some(self.mask(a)?.inverted(true)),
            (Kind::Binary(opcode, ..), [a, b]) => {
                let (a, b) = (self.mask(a)?, self.mask(b)?);
                Some(self.combine(opcode, a, b, count))
            }
            _ => {
                // Any other is the test of a value, which can be widened like one.
                let ty = self.compared_type(pack[0]);
                let flags: Pack = match self.graph.kind(pack[0]) {
                    Kind::Const(bits) if pack.len() == 1 => {
                        [self.graph.constant(ty, bits)][..].into()
                    }
                    _ if self.iterations == 1 || pack.len() == 1 => return None,
                    _ => pack
                        .iter()
                        .map(|&mask| self.graph.flag(mask, ty, -1))
                        .collect(),
                };
                let each: Option<Vec<_>> = flags.iter().map(|&flag| self.value(&[flag])).collect();
                let (each, size) = (each?, ty.bytes() as usize);
                let lane = |at: usize| locate(&each[at % pack.len()], at / pack.len(), size);
                Some(Mask {
                    regs: self.code.arrange(count, size, lane),
                    size,
                    is_inverted: false,
                })
            }
        }
    }

    /// The integer type as wide as what `mask` compares.
    fn compared_type(&self, mut mask: Node) -> cranelift_codegen::ir::Type {
        loop {
            match self.graph.kind(mask) {
                Kind::Icmp(_, a, _) | Kind::Fcmp(_, a, _) => return self.graph.ty(a).as_int(),
                Kind::Unary(_, inner) | Kind::Binary(_, inner, _) => mask = inner,
                _ => return I32,
            }
        }
    }

    fn compare(&mut self, mut cc: IntCC, a: &[Node], b: &[Node]) -> Option<Mask> {
        let lane = self.graph.ty(a[0]);
        let (ty, unit) = (vector_of(lane), self.code.unit);
        let (mut a, mut b) = (Pack::from_slice(a), Pack::from_slice(b));
        let graph = &mut *self.graph;
        let is_unsigned = cc == cc.unsigned() && !matches!(cc, IntCC::Equal | IntCC::NotEqual);
        if is_unsigned && !unit.neon {
            // x86 compares only signed lanes. Moving both sides by half the range keeps the order,
            // and costs nothing where it folds into constants.
            let is_small = a
                .iter()
                .chain(&b)
                .all(|&node| graph.range(node, true).0 >= 0);
            if is_small || b.iter().all(|&node| graph.as_constant(node).is_some()) {
                let half = if is_small { 0 } else { 1 << (lane.bits() - 1) };
                for node in a.iter_mut().chain(&mut b) {
                    *node = match graph.as_constant(*node) {
                        Some(bits) => graph.constant(lane, bits ^ half),
                        None => graph.binary_with(Iadd, *node, half),
                    };
                }
                cc = match cc {
                    IntCC::UnsignedLessThan => IntCC::SignedLessThan,
                    IntCC::UnsignedLessThanOrEqual => IntCC::SignedLessThanOrEqual,
                    IntCC::UnsignedGreaterThan => IntCC::SignedGreaterThan,
                    _ => IntCC::SignedGreaterThanOrEqual,
                };
            }
        }
        let is_inverted = unit.comparison_cost(cc.complement(), ty) < unit.comparison_cost(cc, ty);
        let cc = if is_inverted { cc.complement() } else { cc };
        Some(Mask {
            regs: self.each([&a, &b], |code, [a, b]| code.icmp(cc, ty, a, b))?,
            size: lane.bytes() as usize,
            is_inverted,
        })
    }

    fn combine(&mut self, opcode: Opcode, a: Mask, b: Mask, count: usize) -> Mask {
        let size = a.size.min(b.size);
        let (ty, is_or) = (integers(size), opcode == Bor);
        let [a, b] = [a, b].map(|mask| self.resized(mask, size, count).inverted(is_or));
        // With De Morgan's laws, only conjunctions are left.
        let (opcode, is_inverted) = match (opcode, a.is_inverted, b.is_inverted) {
            (Bxor, a, b) => (Bxor, a != b),
            (_, true, true) => (Bor, true),
            _ => (Band, false),
        };
        let regs = a.regs.iter().zip(&b.regs).map(|(&x, &y)| {
            let args =
                [(x, a.is_inverted), (y, b.is_inverted)].map(
                    |(reg, is_inverted)| match is_inverted && opcode == Band {
                        true => self.code.complement(reg, ty),
                        false => reg,
                    },
                );
            self.code.apply(opcode, ty, &args)
        });
        Mask {
            regs: regs.collect(),
            size,
            is_inverted: is_inverted != is_or,
        }
    }

    /// `mask`, which has `count` lanes, with lanes of `size` bytes.
    pub fn resized(&mut self, mut mask: Mask, size: usize, count: usize) -> Mask {
        while mask.size > size {
            let pack = (mask.size <= 4 && !self.code.unit.neon).then_some(Snarrow);
            mask.regs = self.code.halve(&mask.regs, count, mask.size, pack);
            mask.size /= 2;
        }
        while mask.size < size {
            let twice = |at: usize| locate(&mask.regs, at / 2, mask.size);
            mask.regs = self.code.arrange(2 * count, mask.size, twice);
            mask.size *= 2;
        }
        mask
    }

    /// `a` where `mask` holds, and elsewhere `b`.
    pub fn blend(&mut self, mask: &[Node], a: &[Node], b: &[Node]) -> Option<Regs> {
        let (size, count) = (self.size_of(a[0]), a.len() * self.iterations);
        let mask = self.mask(mask)?;
        let (mask, ty) = (self.resized(mask, size, count), integers(size));
        let (a, b) = if mask.is_inverted { (b, a) } else { (a, b) };
        let is = |pack: &[Node], bits| {
            pack.iter()
                .all(|&it| self.graph.as_constant(it) == Some(bits))
        };
        let known = [is(a, -1), is(a, 0), is(b, 0)];
        let mut masks = mask.regs.into_iter();
        self.each([a, b], |code, [a, b]| {
            let mask = masks.next().expect("a register of the mask for each");
            match known {
                [true, _, true] => mask,
                [true, ..] => code.apply(Bor, ty, &[mask, b]),
                [.., true] => code.apply(Band, ty, &[mask, a]),
                [_, true, _] => {
                    let others = code.complement(mask, ty);
                    code.apply(Band, ty, &[b, others])
                }
                _ => code.apply(Bitselect, ty, &[mask, a, b]),
            }
        })
    }

    /// Two scalars: one that is not zero if `condition` holds in some lane, and one that is not zero
    /// if it holds in some but not all.
    pub fn agreement(&mut self, condition: Node) -> Option<[Reg; 2]> {
        if let (bits, true) = self.any(condition, !self.code.unit.neon)? {
            let [one, most] = [1, (1 << self.iterations) - 2].map(|it| self.code.constant(I32, it));
            let others = self.code.apply(Isub, I32, &[bits, one]);
            return Some([
                bits,
                self.code.icmp(IntCC::UnsignedLessThan, I32, others, most),
            ]);
        }
        let opposite = self.graph.not(condition);
        let (some, not_all) = (self.any(condition, false)?.0, self.any(opposite, false)?.0);
        Some([some, self.code.apply(Band, I8, &[some, not_all])])
    }

    /// A scalar that is not zero if `condition` holds in every lane.
    pub fn all(&mut self, condition: Node) -> Option<Reg> {
        let (seen, wanted) = match self.any(condition, !self.code.unit.neon)? {
            (bits, true) => (bits, (1 << self.iterations) - 1),
            _ => {
                let opposite = self.graph.not(condition);
                (self.any(opposite, false)?.0, 0)
            }
        };
        let ty = self.code.ty(seen);
        let wanted = self.code.constant(ty, wanted);
        Some(self.code.icmp(IntCC::Equal, ty, seen, wanted))
    }

    /// For each lane, a scalar that is not zero if `condition` holds there.
    pub fn flags(&mut self, condition: Node) -> Option<Regs> {
        let (mask, bits) = (
            self.mask(&[condition])?,
            self.any(condition, !self.code.unit.neon)?,
        );
        let (ty, code) = (integers(mask.size), &mut self.code);
        let flags = (0..self.iterations).map(|lane| {
            if let (bits, true) = bits {
                let bit = code.constant(I32, 1 << lane);
                return code.apply(Band, I32, &[bits, bit]);
            }
            let (reg, byte) = locate(&mask.regs, lane, mask.size);
            let reg = if mask.is_inverted {
                code.apply(Bnot, ty, &[reg])
            } else {
                reg
            };
            code.extract(reg, byte / mask.size, ty.lane_type())
        });
        Some(flags.collect())
    }

    /// A scalar that is not zero if `condition` holds in some lane. The flag tells whether it has
    /// a bit for each iteration in turn, which is tried only if `wants_bits`.
    pub fn any(&mut self, condition: Node, wants_bits: bool) -> Option<(Reg, bool)> {
        let mask = self.mask(&[condition])?;
        let (ty, code) = (integers(mask.size), &mut self.code);
        let opcode = if mask.is_inverted { Band } else { Bor };
        let mut reg = code.reduce_tree(opcode, ty, &mask.regs);
        if mask.is_inverted {
            reg = code.apply(Bnot, ty, &[reg]);
        }
        if self.iterations * mask.size < VECTOR_BYTES {
            let used = code.lanes(ty, |at| -i64::from(at < self.iterations));
            reg = code.apply(Band, ty, &[reg, used]);
        }
        Some(
            match wants_bits && mask.regs.len() == 1 && !self.is_reversed {
                true => (code.convert(VhighBits, ty, I32, &[reg]), true),
                false => (code.convert(VanyTrue, ty, I8, &[reg]), false),
            },
        )
    }
}
