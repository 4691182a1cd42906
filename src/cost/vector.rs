//! What Cranelift emits for each 128-bit vector operation.
//!
//! A cost is a count of machine instructions, with slow ones counted several times. `None` means
//! that the back end has no lowering for the operation, or calls a library function for it.

use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::isa::TargetIsa;

/// The size of a vector register.
pub(crate) const VECTOR_BYTES: usize = 16;

/// For each byte of a shuffle's result, its index in the two operands, unless any byte will do.
pub(crate) type Selection = [Option<u8>; VECTOR_BYTES];

/// Several CLIF instructions that a back end lowers as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fusion {
    /// The products of the low or high halves of two vectors, at twice the width.
    WideningProduct { signed: bool, high: bool },
    /// The sums of adjacent lanes, at twice the width.
    PairSums { signed: bool },
    /// The sums of adjacent products of signed 16-bit lanes.
    PairProducts,
    /// The two low 32-bit integers as `f64`s.
    IntsToDoubles { signed: bool },
    /// Two `f64`s as the low 32-bit integers, saturated.
    DoublesToInts,
    /// `a < b ? a : b`.
    Lesser,
    /// `b < a ? a : b`.
    Greater,
}

/// The vector instructions of a target.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VectorUnit {
    /// Whether this is aarch64. Otherwise it is x86-64, with SSE2 and the extensions below.
    pub neon: bool,
    ssse3: bool,
    sse41: bool,
    sse42: bool,
    fma: bool,
    avx512: bool,
}

impl VectorUnit {
    /// The unit of `isa`, if its lowerings are known here.
    pub fn of(isa: &dyn TargetIsa) -> Option<Self> {
        let flags = isa.isa_flags();
        let has = |name| (flags.iter()).any(|it| it.name == name && it.as_bool() == Some(true));
        let is_usual = isa.pointer_bits() == 64
            && isa.endianness() == cranelift_codegen::ir::Endianness::Little;
        match isa.name() {
            "x64" if is_usual => Some(Self {
                neon: false,
                ssse3: has("has_ssse3"),
                sse41: has("has_sse41"),
                sse42: has("has_sse42"),
                fma: has("has_avx") && has("has_fma"),
                avx512: has("has_avx512f") && has("has_avx512vl") && has("has_avx512dq"),
            }),
            "aarch64" if is_usual => Some(Self {
                neon: true,
                ..Self::default()
            }),
            _ => None,
        }
    }

    /// The cost of `opcode`, where `ty` is the type of its vector operands, or else of its result.
    pub fn cost(&self, opcode: Opcode, ty: Type) -> Option<u32> {
        let bits = ty.lane_bits();
        match (opcode, bits) {
            (Bitcast, _) => Some(0),
            (Iadd | Isub | Ineg | Band | Bor | Bxor | Bnot, _) => Some(1),
            (Fadd | Fsub | Fmul | Fvdemote | FvpromoteLow | Extractlane, _) => Some(1),
            (UaddSat | SaddSat | UsubSat | SsubSat | AvgRound, 8 | 16) => Some(1),
            (Fdiv | Sqrt, _) => Some(8),
            (Splat, _) => Some(1 + u32::from(ty.lane_type().is_int())),
            _ if self.neon => neon_cost(opcode, bits),
            _ => self.sse_cost(opcode, ty),
        }
    }

    fn sse_cost(&self, opcode: Opcode, ty: Type) -> Option<u32> {
        let either = |has: bool, with, without| if has { with } else { without };
        Some(match (opcode, ty.lane_bits()) {
            (Imul, 16) => 1,
            (Imul, 32) => either(self.sse41, 2, 7),
            (Imul, 64) => either(self.avx512, 3, 8),
            (Ishl | Ushr, 8) => 2,
            (Sshr, 8) => 5,
            (Sshr, 64) => either(self.avx512, 1, 5),
            (Ishl | Ushr | Sshr, _) => 1,
            (Iabs, 64) => either(self.avx512, 1, 4),
            (Iabs, _) => either(self.ssse3, 1, 3),
            (Smin | Smax, 16) | (Umin | Umax, 8) => 1,
            (Smin | Smax, 64) => either(self.sse42, 4, 12),
            (Umin | Umax, 64) => either(self.sse42, 7, 15),
            (Smin | Smax | Umin | Umax, _) => either(self.sse41, 1, 5),
            (Popcnt, 8) => either(self.ssse3, 7, 13),
            (Bitselect, _) => either(self.sse41, 2, 3),
            (Fneg | Fabs, _) => 3,
            (Fmin | Fmax, _) => 8,
            (Fma, _) if self.fma => 1,
            (Ceil | Floor | Trunc | Nearest, _) if self.sse41 => 1,
            (FcvtFromSint, 32) => 1,
            (FcvtFromUint, 32) => either(self.avx512, 1, 8),
            (FcvtFromSint | FcvtFromUint, 64) => 7,
            (FcvtToSintSat, 32) => 7,
            (FcvtToUintSat, 32) => 14,
            (UwidenLow | UwidenHigh, _) => 1,
            (SwidenLow, _) => either(self.sse41, 1, 2),
            (SwidenHigh, _) => 2,
            (Snarrow, 16 | 32) | (Unarrow, 16) => 1,
            (Unarrow, 32) => either(self.sse41, 1, 20),
            (Insertlane, 8) => either(self.sse41, 2, 5),
            (Insertlane, 32) => either(self.sse41, 1, 2) + u32::from(ty.lane_type().is_int()),
            (Insertlane, _) => 1 + u32::from(ty.lane_type().is_int()),
            (VanyTrue, _) => either(self.sse41, 1, 3),
            (VhighBits, 16) => 3,
            (VhighBits, _) => 1,
            _ => return None,
        })
    }

    /// The cost of comparing integer vectors of type `ty`.
    pub fn comparison_cost(&self, cc: IntCC, ty: Type) -> u32 {
        let is_long = ty.lane_bits() == 64;
        let greater = if is_long && !self.sse42 { 9 } else { 1 };
        match cc {
            _ if self.neon => 1 + u32::from(cc == IntCC::NotEqual),
            IntCC::Equal if is_long && !self.sse41 => 3,
            IntCC::Equal => 1,
            IntCC::SignedGreaterThan | IntCC::SignedLessThan => greater,
            IntCC::UnsignedLessThanOrEqual | IntCC::UnsignedGreaterThanOrEqual
                if !is_long && (self.sse41 || ty.lane_bits() < 32) =>
            {
                2
            }
            _ => greater + 3,
        }
    }

    /// The cost of `fusion` on operands of type `ty`.
    pub fn fusion_cost(&self, fusion: Fusion, ty: Type) -> Option<u32> {
        use Fusion::*;
        Some(match (fusion, ty.lane_bits(), self.neon) {
            (WideningProduct { .. }, 8 | 16 | 32, true) => 1,
            // Both halves repeat the multiplications.
            (WideningProduct { .. }, 16, false) => 3,
            (WideningProduct { signed, .. }, 32, false) if self.sse41 || !signed => 3,
            (PairSums { .. }, 8 | 16, true) => 1,
            (PairSums { .. }, 8, false) if self.ssse3 => 1,
            (PairSums { signed }, 16, false) => 3 - 2 * u32::from(signed),
            (PairProducts, 16, neon) => 1 + 2 * u32::from(neon),
            (IntsToDoubles { signed }, 32, neon) => 1 + u32::from(neon || !signed),
            (DoublesToInts, 64, true) => 2,
            (DoublesToInts, 64, false) => 4,
            (Lesser | Greater, _, neon) => 1 + u32::from(neon),
            _ => return None,
        })
    }

    /// The cheapest `shuffle` mask that makes `wanted`, and its cost. If `is_unary`, the two
    /// operands are one value.
    pub fn shuffle(&self, wanted: &Selection, is_unary: bool) -> Option<(u32, [u8; VECTOR_BYTES])> {
        let modulus = if is_unary { 16 } else { 32 };
        let agrees = |mask: &[u8; VECTOR_BYTES]| {
            (wanted.iter().zip(mask)).all(|(want, got)| want.is_none_or(|it| it == got % modulus))
        };
        let by_lanes = |width: usize, source: &dyn Fn(usize) -> usize| {
            core::array::from_fn(|byte| (source(byte / width) * width + byte % width) as u8)
        };
        // The lane that `wanted` takes for `lane`, going by its first byte that matters.
        let taken = |width: usize, lane: usize| {
            let mut bytes = wanted[lane * width..][..width].iter().flatten();
            bytes.next().map(|&byte| usize::from(byte) / width)
        };
        let mut single = smallvec::SmallVec::<[[u8; VECTOR_BYTES]; 32]>::new();
        if !self.neon {
            // `pshufd`, or `shufps`, whose halves each come from one operand.
            let side = |lane: usize| 4 * usize::from(lane >= 2 && !is_unary);
            single.push(by_lanes(4, &|at| taken(4, at).unwrap_or(0) % 4 + side(at)));
            // `pshuflw`.
            let low = |at: usize| taken(2, at).unwrap_or(0) % 4;
            single.push(by_lanes(2, &|at| if at < 4 { low(at) } else { at }));
        }
        for (width, half) in [1, 2, 4, 8].into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
            let lanes = VECTOR_BYTES / width;
            let zip = |at: usize| at / 2 + half * lanes / 2 + at % 2 * lanes;
            single.push(by_lanes(width, &zip));
            if self.neon {
                // `uzp`, `trn`, `dup` and `rev64`.
                single.push(by_lanes(width, &|at| 2 * at + half));
                single.push(by_lanes(width, &|at| (at & !1) + half + at % 2 * lanes));
                single.push(match half {
                    0 => by_lanes(width, &|_| taken(width, 0).unwrap_or(0) % lanes),
                    _ => by_lanes(width, &|at| at ^ (lanes / 2 - 1)),
                });
            }
        }
        if self.neon || self.ssse3 {
            // `ext` or `palignr`.
            let start = taken(1, 0).unwrap_or(0) % VECTOR_BYTES;
            single.push(by_lanes(1, &|at| start + at));
        }
        if self.sse41 {
            // `pblendw`.
            single.push(by_lanes(2, &|at| at + taken(2, at).unwrap_or(0) / 8 * 8));
        }
        if let Some(mask) = single.into_iter().find(agrees) {
            return Some((1, mask));
        }
        // Any other needs a table, and without `pshufb` a library function.
        let cost = match (self.neon, is_unary) {
            (true, _) => 3,
            (false, _) if !self.ssse3 => return None,
            (false, true) => 1,
            (false, false) => 3,
        };
        Some((cost, wanted.map(|byte| byte.unwrap_or(0))))
    }
}

fn neon_cost(opcode: Opcode, bits: u32) -> Option<u32> {
    Some(match (opcode, bits) {
        (Imul, 64) => 8,
        (Smin | Smax | Umin | Umax, 64) => 2,
        (Imul | Smin | Smax | Umin | Umax | Iabs | Ishl | Ushr | Sshr | Bitselect, _) => 1,
        (Popcnt, 8) => 1,
        (Fneg | Fabs | Fmin | Fmax | Fma | Ceil | Floor | Trunc | Nearest, _) => 1,
        (FcvtFromSint | FcvtFromUint | FcvtToSintSat | FcvtToUintSat, _) => 1,
        (UwidenLow | UwidenHigh | SwidenLow | SwidenHigh, _) => 1,
        (Snarrow | Unarrow, 16 | 32) | (Insertlane, _) => 2,
        (VanyTrue, _) => 3,
        (VhighBits, _) => 7,
        _ => return None,
    })
}
