//! Values as they lie in memory. A `u128` holds the bytes, the lowest address least significant.

use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Endianness, MemFlagsData, Type};

/// The little-endian bytes of `value`, which for an integer is its zero extension.
pub fn bits(value: &DataValue) -> u128 {
    match *value {
        DataValue::I8(int) => int.cast_unsigned().into(),
        DataValue::I32(int) => int.cast_unsigned().into(),
        DataValue::I64(int) => int.cast_unsigned().into(),
        DataValue::V128(lanes) => u128::from_le_bytes(lanes),
        _ => {
            let mut bytes = [0; 16];
            value.write_to_slice_le(&mut bytes);
            u128::from_le_bytes(bytes)
        }
    }
}

/// The inverse of [`bits`], which ignores bytes beyond the size of `ty`.
pub fn value(bits: u128, ty: Type) -> DataValue {
    DataValue::from_integer(bits.cast_signed(), ty)
        .unwrap_or_else(|_| DataValue::read_from_slice_le(&bits.to_le_bytes(), ty))
}

/// Converts a `ty` between little-endian and the order of `flags`. Lanes keep their places.
pub fn reorder(bits: u128, ty: Type, flags: MemFlagsData) -> u128 {
    if flags.explicit_endianness() != Some(Endianness::Big) {
        return bits;
    }
    let mut bytes = bits.to_le_bytes();
    let lanes = bytes[..ty.bytes() as usize].chunks_mut(ty.lane_type().bytes() as usize);
    lanes.for_each(<[u8]>::reverse);
    u128::from_le_bytes(bytes)
}

/// Extends each lane of a `from` to the lane width of `to`.
pub fn widen(bits: u128, from: Type, to: Type, signed: bool) -> u128 {
    let mask = u128::MAX >> (128 - to.lane_bits());
    let spare = 128 - from.lane_bits();
    (0..from.lane_count()).fold(0, |wide, lane| {
        let top = bits >> (lane * from.lane_bits()) << spare;
        let extended = match signed {
            true => (top.cast_signed() >> spare).cast_unsigned(),
            false => top >> spare,
        };
        wide | (extended & mask) << (lane * to.lane_bits())
    })
}
