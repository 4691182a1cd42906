//! Which values Cranelift might find to be equal.
//!
//! Its rewrite rules are too many to follow, but each keeps the value of an expression. So the
//! function is evaluated once, with noise for each value that the rules cannot see into. Two values
//! whose samples differ are different functions of those, and no correct rule can unite them.
//!
//! ```text
//! v2 = load v0       ; noise
//! v3 = band v1, 0    ; 0
//! v4 = iadd v2, v3   ; the same noise, so a store of v4 to v0 may be deleted
//! ```
//!
//! Samples that agree by chance cost a needless fence, and nothing more.

use crate::context::Context;
use crate::ir::{self, Access};
use core::hash::{BuildHasher, Hash};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxBuildHasher;

/// What a value came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sample {
    /// The low word of its first lane, sign-extended.
    Bits(i64),
    /// The result of floating-point arithmetic, which no rule turns back into an operand.
    Rounded,
    /// It may equal anything.
    #[default]
    Unknown,
}

impl Sample {
    pub(super) fn may_equal(self, other: Self) -> bool {
        !matches!((self, other), (Self::Bits(ours), Self::Bits(theirs)) if ours != theirs)
    }

    pub(super) fn bits(self) -> Option<i64> {
        match self {
            Self::Bits(bits) => Some(bits),
            Self::Rounded | Self::Unknown => None,
        }
    }
}

/// What flows into a block parameter. Cranelift replaces one that has a single source.
#[derive(Clone, Copy, Default, PartialEq)]
enum Source {
    #[default]
    None,
    One(Value),
    Several,
}

/// The samples of the values met so far, in an order in which definitions precede uses.
pub(super) struct Samples {
    samples: SecondaryMap<Value, Sample>,
    sources: SecondaryMap<Value, Source>,
}

impl Samples {
    pub(super) fn new(cx: &Context, order: impl Iterator<Item = Block> + Clone) -> Self {
        let mut this = Self {
            samples: SecondaryMap::new(),
            sources: SecondaryMap::new(),
        };
        this.samples.resize(cx.func().dfg.num_values());
        // Cranelift runs this to a fixed point. Stopping short only takes more parameters for
        // trivial, and two rounds settle those of simple loops.
        for block in order.clone().chain(order) {
            this.trace_params(cx, block);
        }
        this
    }

    fn trace_params(&mut self, cx: &Context, block: Block) {
        let dfg = &cx.func().dfg;
        let params = dfg.block_params(block);
        if params.is_empty() {
            return;
        }
        for edge in cx.graph().preds(block) {
            for (&param, arg) in params
                .iter()
                .zip(edge.call(cx.func()).args(&dfg.value_lists))
            {
                let passed = match arg.as_value().map(|arg| dfg.resolve_aliases(arg)) {
                    Some(arg) if is_merged(cx.func(), arg) => self.sources[arg],
                    Some(arg) => Source::One(arg),
                    None => Source::Several,
                };
                self.sources[param] = match (self.sources[param], passed) {
                    (Source::None, source) | (source, Source::None) => source,
                    (old, new) if old == new => old,
                    _ => Source::Several,
                };
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, func: &Function, value: Value) -> Sample {
        self.samples[func.dfg.resolve_aliases(value)]
    }

    pub(super) fn set(&mut self, value: Value, sample: Sample) {
        self.samples[value] = sample;
    }

    pub(super) fn enter(&mut self, func: &Function, block: Block) {
        for &param in func.dfg.block_params(block) {
            self.samples[param] = match self.sources[param] {
                Source::One(source) => self.samples[source],
                Source::None | Source::Several => noise(param, func.dfg.value_type(param)),
            };
        }
    }

    /// What `load` yields if it takes no store's value. Loads of one address get one sample, since
    /// they may be merged.
    pub(super) fn loaded(&self, func: &Function, load: &Access) -> Sample {
        let address = self.get(func, load.pointer).bits();
        address.map_or(Sample::Unknown, |address| {
            noise((address, load.offset), func.dfg.value_type(load.value))
        })
    }

    /// Evaluates `inst`, which is no plain load or store.
    #[inline]
    pub(super) fn evaluate(&mut self, func: &Function, inst: Inst) {
        let opcode = ir::opcode(func, inst);
        let is_opaque = opcode.is_call() || opcode.can_load() || opcode.other_side_effects();
        match *func.dfg.inst_results(inst) {
            [result] if !is_opaque => self.samples[result] = self.compute(func, inst, result),
            ref results => {
                for &result in results {
                    self.samples[result] = noise(result, func.dfg.value_type(result));
                }
            }
        }
    }

    fn compute(&self, func: &Function, inst: Inst, result: Value) -> Sample {
        use Opcode::*;
        let (data, ty) = (&func.dfg.insts[inst], func.dfg.value_type(result));
        let args = data.arguments(&func.dfg.value_lists);
        let arg = |position: usize| self.get(func, args[position]);
        match data.opcode() {
            _ if args.is_empty() => constant(func, data, ty),
            Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Ceil | Floor | Trunc
            | Nearest | Fpromote | Fdemote | FcvtFromSint | FcvtFromUint => Sample::Rounded,
            Select | SelectSpectreGuard => match arg(0) {
                Sample::Bits(condition) if ir::is_word(func.dfg.value_type(args[0])) => {
                    arg(if condition != 0 { 1 } else { 2 })
                }
                _ if arg(1) == arg(2) => arg(1),
                _ => Sample::Unknown,
            },
            Splat | Iconcat if word_of(ty) == word_of(func.dfg.value_type(args[0])) => arg(0),
            _ => {
                let mut operands = [0; 3];
                for (position, operand) in operands.iter_mut().enumerate().take(args.len()) {
                    let Sample::Bits(bits) = arg(position) else {
                        return Sample::Unknown;
                    };
                    *operand = bits;
                }
                let from = func.dfg.value_type(args[0]);
                let bits = arithmetic(data, from, ty, &operands[..args.len().min(3)]);
                bits.map_or(Sample::Unknown, |bits| sample(bits, ty))
            }
        }
    }
}

/// Whether `value` is a parameter of a block other than the entry.
fn is_merged(func: &Function, value: Value) -> bool {
    matches!(func.dfg.value_def(value), ValueDef::Param(block, _)
        if func.layout.entry_block() != Some(block))
}

/// The integer type of a sample of `ty`.
#[inline]
fn word_of(ty: Type) -> Type {
    match ty.lane_type().as_int() {
        lane if lane.bits() > 64 => I64,
        lane => lane,
    }
}

#[inline]
fn sample(bits: i64, ty: Type) -> Sample {
    Sample::Bits(ir::sign_extend(bits, word_of(ty)))
}

fn noise(seed: impl Hash, ty: Type) -> Sample {
    // The hash alone is linear, so that sums of noise would collide.
    let bits = FxBuildHasher.hash_one(seed) ^ 0x9e37_79b9_7f4a_7c15;
    let bits = (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    sample((bits ^ bits >> 32) as i64, ty)
}

fn constant(func: &Function, data: &InstructionData, ty: Type) -> Sample {
    let bits = match *data {
        InstructionData::UnaryImm { imm, .. } => imm.bits(),
        InstructionData::UnaryIeee16 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee32 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee64 { imm, .. } => imm.bits() as i64,
        InstructionData::UnaryConst {
            constant_handle, ..
        } => {
            let bytes = func.dfg.constants.get(constant_handle).as_slice();
            (bytes.iter().take(8).rev()).fold(0, |bits, &byte| bits << 8 | i64::from(byte))
        }
        InstructionData::StackAddr {
            stack_slot, offset, ..
        } => {
            let start = noise((data.opcode(), stack_slot), I64)
                .bits()
                .expect("noise is known");
            start.wrapping_add(offset.into())
        }
        // The address of a symbol or a frame.
        _ => return noise(data, ty),
    };
    sample(bits, ty)
}

/// The low word of the first lane of the result, given those of the operands.
#[inline]
fn arithmetic(data: &InstructionData, from: Type, ty: Type, operands: &[i64]) -> Option<i64> {
    use Opcode::*;
    let is_wide = from.lane_bits() > 64 || ty.lane_bits() > 64;
    let sign = i64::MIN >> (64 - word_of(ty).bits());
    match (data.opcode(), operands) {
        (Iadd | UaddOverflowTrap, &[a, b]) => Some(a.wrapping_add(b)),
        (Bitselect, &[mask, a, b]) => Some(mask & a | !mask & b),
        (Isub | Imul | Ineg | Band | Bor | Bxor | Bnot | Uextend | Sextend | Ireduce, _) => {
            ir::fold(data, word_of(from), word_of(ty), operands)
        }
        _ if is_wide => None,
        (Bitcast, &[a]) if from.lane_count() == ty.lane_count() => Some(a),
        (Fneg, &[a]) => Some(a ^ sign),
        (Fabs, &[a]) => Some(a & !sign),
        (Icmp, _) if ty.is_vector() => ir::fold(data, word_of(from), I64, operands).map(|it| -it),
        _ => ir::fold(data, word_of(from), word_of(ty), operands),
    }
}
