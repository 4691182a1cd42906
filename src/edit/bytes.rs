//! Builds a value from bytes of other values. Bytes are little-endian here.

use super::convert::{integer, reinterpret, to_bits, zero};
use crate::context::Context;
use crate::ir::{self, MemoryCall};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{I8, I8X16, I64, I64X2, I128};
use cranelift_codegen::ir::{Inst, InstBuilder, Type, Value};
use smallvec::SmallVec;

/// `size` bytes of `value`, from `skip` on, which go to offset `at` of a result.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub value: Value,
    pub skip: u32,
    pub size: u32,
    pub at: u32,
}

impl Slice {
    /// What lies between the offsets `start` and `end` of the result, counted from `start`.
    fn within(&self, start: u32, end: u32) -> Option<Self> {
        let (first, last) = (self.at.max(start), (self.at + self.size).min(end));
        (first < last).then(|| Self {
            value: self.value,
            skip: self.skip + first - self.at,
            size: last - first,
            at: first - start,
        })
    }

    /// Whether it is one lane of a vector, when it lies at `offset`.
    fn is_lane(&self, offset: u32) -> bool {
        self.size <= 8 && self.size.is_power_of_two() && offset.is_multiple_of(self.size)
    }
}

/// The widest type that moves no more than `size` bytes.
pub(crate) fn plain_type(size: u32, vectors: bool) -> Type {
    match size {
        16.. if vectors => I8X16,
        _ => word(1 << size.min(8).ilog2()),
    }
}

/// The smallest integer with `size` bytes or more.
fn word(size: u32) -> Type {
    Type::int_with_byte_size(size.next_power_of_two() as u16).expect("at most sixteen bytes")
}

/// Removes `inst`, which is `call` and has been replaced.
pub(crate) fn remove_memory_call(cx: &mut Context, inst: Inst, call: &MemoryCall) {
    let results = cx.func().dfg.inst_results(inst).len();
    cx.replace_inst(inst, &[call.destination][..results]);
}

/// The value of type `ty` that has the low byte of `byte` in each of its bytes.
pub(crate) fn repeat_byte(at: &mut FuncCursor, byte: Value, ty: Type) -> Value {
    const ONES: i64 = 0x0101_0101_0101_0101;
    let (bits, known) = (word(ty.bytes().min(8)), ir::constant(at.func, byte));
    let repeated = match known {
        Some(0) => return zero(at, ty),
        Some(byte) if ty.is_vector() => {
            let bytes = at
                .func
                .dfg
                .constants
                .insert([byte as u8; 16].as_slice().into());
            return at.ins().vconst(ty, bytes);
        }
        Some(byte) => integer(at, bits, (byte & 0xff).wrapping_mul(ONES)),
        None => {
            let byte = resize(at, byte, I8);
            if ty.is_vector() {
                let bytes = at.ins().splat(I8X16, byte);
                return reinterpret(at, bytes, ty);
            }
            let (byte, ones) = (resize(at, byte, bits), integer(at, bits, ONES));
            at.ins().imul(byte, ones)
        }
    };
    match ty {
        I128 => at.ins().iconcat(repeated, repeated),
        _ => reinterpret(at, repeated, ty),
    }
}

/// The value of type `ty` whose first `size` bytes are those of `slices`, or zero where none lies.
/// Its other bytes may be anything. All types must pass [`super::has_zero`].
pub(crate) fn assemble(at: &mut FuncCursor, ty: Type, size: u32, slices: &[Slice]) -> Value {
    if let [only] = *slices
        && (only.size, ty.bytes()) == (size, size)
    {
        let from = at.func.dfg.value_type(only.value);
        if from.bytes() == size && (size < 16 || from.is_vector() == ty.is_vector()) {
            return reinterpret(at, only.value, ty);
        } else if from.is_vector() && only.is_lane(only.skip) {
            return lane(at, only.value, ty, only.skip);
        }
    }
    if ty.bytes() <= 8 {
        let bits = assemble_word(at, word(ty.bytes()), size, slices);
        return reinterpret(at, bits, ty);
    } else if let Some(vector) = assemble_lanes(at, ty, slices) {
        return vector;
    }
    let [low, high] = [0, 8].map(|start| {
        let half: SmallVec<[_; 4]> = slices
            .iter()
            .filter_map(|it| it.within(start, start + 8))
            .collect();
        assemble_word(at, I64, 8, &half)
    });
    if ty == I128 {
        return at.ins().iconcat(low, high);
    }
    let lanes = at.ins().splat(I64X2, low);
    let lanes = at.ins().insertlane(lanes, high, 1);
    reinterpret(at, lanes, ty)
}

/// A vector in which each slice is a lane, or stays where it is in one other vector.
fn assemble_lanes(at: &mut FuncCursor, ty: Type, slices: &[Slice]) -> Option<Value> {
    let in_place = |it: &&Slice| it.skip == it.at && at.func.dfg.value_type(it.value).is_vector();
    let is_full = slices.iter().map(|slice| slice.size).sum::<u32>() == ty.bytes();
    let base = slices
        .iter()
        .find(in_place)
        .filter(|_| is_full)
        .map(|it| it.value);
    let inserted = || (slices.iter()).filter(|it| Some(it.value) != base || it.skip != it.at);
    if !ty.is_vector() || !inserted().all(|slice| slice.is_lane(slice.at)) {
        return None;
    }
    let mut vector = base.unwrap_or_else(|| zero(at, ty));
    for slice in inserted() {
        let own = Some(at.func.dfg.value_type(slice.value));
        let own = own.filter(|own| own.bytes() == slice.size);
        let lane = own.unwrap_or(word(slice.size));
        let value = assemble(at, lane, slice.size, &[Slice { at: 0, ..*slice }]);
        let lanes = reinterpret(at, vector, lanes_of(lane));
        vector = at
            .ins()
            .insertlane(lanes, value, (slice.at / slice.size) as u8);
    }
    Some(reinterpret(at, vector, ty))
}

fn assemble_word(at: &mut FuncCursor, ty: Type, size: u32, slices: &[Slice]) -> Value {
    let (mut constant, mut result) = (0, None);
    // No slice may straddle the halves of a wide value.
    let halves = slices.iter().flat_map(|slice| {
        let low = 8u32.saturating_sub(slice.skip).min(slice.size);
        let high = Slice {
            skip: slice.skip + low,
            size: slice.size - low,
            at: slice.at + low,
            ..*slice
        };
        [
            Slice {
                size: low,
                ..*slice
            },
            high,
        ]
    });
    for slice in halves.filter(|slice| slice.size > 0) {
        let mask = u64::MAX >> (64 - 8 * slice.size);
        if let Some(bits) = ir::constant(at.func, slice.value) {
            constant |= (bits as u64 >> (8 * slice.skip) & mask) << (8 * slice.at);
            continue;
        }
        let part = place(at, ty, slice, mask, slice.at + slice.size < size);
        result = Some(result.map_or(part, |rest| at.ins().bor(rest, part)));
    }
    match result {
        Some(result) if constant == 0 => result,
        _ => {
            let constant = integer(at, ty, constant as i64);
            result.map_or(constant, |rest| at.ins().bor(rest, constant))
        }
    }
}

/// A word of type `ty` with `slice` in its place, zeros below it, and if `clean` zeros above it.
fn place(at: &mut FuncCursor, ty: Type, slice: Slice, mask: u64, clean: bool) -> Value {
    let from = at.func.dfg.value_type(slice.value);
    let (mut bits, skip) = match from {
        I128 => (
            <[Value; 2]>::from(at.ins().isplit(slice.value))[slice.skip as usize / 8],
            slice.skip % 8,
        ),
        _ if !from.is_vector() => (to_bits(at, slice.value), slice.skip),
        _ if slice.is_lane(slice.skip) => (lane(at, slice.value, word(slice.size), slice.skip), 0),
        _ => (lane(at, slice.value, I64, slice.skip & 8), slice.skip % 8),
    };
    let held = at.func.dfg.value_type(bits);
    if held == ty && skip == slice.at && (clean || skip > 0) {
        let mask = integer(at, ty, (mask << (8 * skip)) as i64);
        return at.ins().band(bits, mask);
    } else if skip > 0 {
        let shift = integer(at, I64, i64::from(8 * skip));
        bits = at.ins().ushr(bits, shift);
    }
    let has_rest = clean && skip + slice.size < held.bytes();
    if has_rest && slice.size.is_power_of_two() {
        bits = resize(at, bits, word(slice.size));
    }
    bits = resize(at, bits, ty);
    if has_rest && !slice.size.is_power_of_two() {
        let mask = integer(at, ty, mask as i64);
        bits = at.ins().band(bits, mask);
    }
    if slice.at > 0 {
        let shift = integer(at, I64, i64::from(8 * slice.at));
        bits = at.ins().ishl(bits, shift);
    }
    bits
}

/// The lane of type `ty` that lies `offset` bytes into `vector`.
fn lane(at: &mut FuncCursor, vector: Value, ty: Type, offset: u32) -> Value {
    let lanes = reinterpret(at, vector, lanes_of(ty));
    at.ins().extractlane(lanes, (offset / ty.bytes()) as u8)
}

fn lanes_of(lane: Type) -> Type {
    lane.by(16 / lane.bytes()).expect("a lane divides a vector")
}

/// The integer `value`, cut or extended with zeros to `ty`.
fn resize(at: &mut FuncCursor, value: Value, ty: Type) -> Value {
    match at.func.dfg.value_type(value).bits().cmp(&ty.bits()) {
        core::cmp::Ordering::Less => at.ins().uextend(ty, value),
        core::cmp::Ordering::Equal => value,
        core::cmp::Ordering::Greater => at.ins().ireduce(ty, value),
    }
}
