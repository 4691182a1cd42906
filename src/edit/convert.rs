//! Turns values into the bytes that a store leaves, and bytes into the value that a load yields.
//!
//! Bytes are little-endian here: see [`Access::is_transparent`].

use crate::ir::{self, Access, Widening};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{F32, F64, I64, I64X2, I128};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value};

/// The integer `bits` of type `ty`.
pub(crate) fn integer(at: &mut FuncCursor, ty: Type, bits: i64) -> Value {
    if ty == I128 {
        let low = at.ins().iconst(I64, bits);
        at.ins().sextend(I128, low)
    } else {
        at.ins().iconst(ty, ir::zero_extend(bits, ty) as i64)
    }
}

/// Whether [`zero`] supports `ty`.
pub(crate) fn has_zero(ty: Type) -> bool {
    can_extract(ty, I64) || can_extract(ty, I64X2)
}

/// The value of type `ty` whose bits are all zero.
pub(crate) fn zero(at: &mut FuncCursor, ty: Type) -> Value {
    match ty {
        F32 => at.ins().f32const(0.0),
        F64 => at.ins().f64const(0.0),
        _ if ty.is_int() => integer(at, ty, 0),
        _ => {
            let lane = zero(at, ty.lane_type());
            at.ins().splat(ty, lane)
        }
    }
}

/// `value` as an integer of the same size.
pub(crate) fn to_bits(at: &mut FuncCursor, value: Value) -> Value {
    let bits = at.func.dfg.value_type(value).bits();
    reinterpret(at, value, int_type(bits))
}

/// Whether [`from_bits`] is cheap, and supported by every back end, for these types.
pub(crate) fn can_extract(whole: Type, part: Type) -> bool {
    let is_scalar = |ty: Type| ty.is_int() || ty == F32 || ty == F64;
    let is_vector = |ty: Type| ty.is_vector() && ty.bits() == 128 && is_scalar(ty.lane_type());
    whole == part || is_scalar(whole) && is_scalar(part) || is_vector(whole) && is_vector(part)
}

/// The value of type `ty` that lies `offset` bytes into `whole`.
pub(crate) fn from_bits(at: &mut FuncCursor, whole: Value, offset: u32, ty: Type) -> Value {
    if at.func.dfg.value_type(whole).bits() == ty.bits() {
        return reinterpret(at, whole, ty);
    }
    let mut bits = to_bits(at, whole);
    if offset > 0 {
        let shift = integer(at, I64, i64::from(offset) * 8);
        bits = at.ins().ushr(bits, shift);
    }
    let bits = at.ins().ireduce(int_type(ty.bits()), bits);
    reinterpret(at, bits, ty)
}

/// The bytes that `access` loads or stores, as a value of type `access.ty`.
pub(crate) fn narrow(at: &mut FuncCursor, access: &Access) -> Value {
    match access.widening {
        Widening::None => access.value,
        _ => at.ins().ireduce(access.ty, access.value),
    }
}

/// What `load` yields if it reads the bytes that lie `offset` bytes into `whole`.
pub(crate) fn widen(at: &mut FuncCursor, load: &Access, whole: Value, offset: u32) -> Value {
    let bytes = from_bits(at, whole, offset, load.ty);
    let ty = at.func.dfg.value_type(load.value);
    match load.widening {
        Widening::None => bytes,
        Widening::Unsigned => at.ins().uextend(ty, bytes),
        Widening::Signed => at.ins().sextend(ty, bytes),
        Widening::Lanes => unreachable!("such a load is not transparent"),
    }
}

/// The integer `whole` once `store` has written to it, `offset` bytes in.
pub(crate) fn overlay(at: &mut FuncCursor, whole: Value, store: &Access, offset: u32) -> Value {
    let (ty, bytes) = (at.func.dfg.value_type(whole), narrow(at, store));
    let (bits, shift) = (to_bits(at, bytes), i64::from(offset) * 8);
    let hole = ir::zero_extend(-1, at.func.dfg.value_type(bits)) << shift;
    let (mask, shift) = (integer(at, ty, !hole as i64), integer(at, I64, shift));
    let (rest, wide) = (at.ins().band(whole, mask), at.ins().uextend(ty, bits));
    let part = at.ins().ishl(wide, shift);
    at.ins().bor(rest, part)
}

/// `value` as the type `ty`, which has the same size.
pub(super) fn reinterpret(at: &mut FuncCursor, value: Value, ty: Type) -> Value {
    if at.func.dfg.value_type(value) == ty {
        return value;
    }
    let flags = MemFlagsData::new().with_endianness(Endianness::Little);
    at.ins().bitcast(ty, flags, value)
}

fn int_type(bits: u32) -> Type {
    Type::int(bits as u16).expect("accesses are one to sixteen bytes wide")
}
