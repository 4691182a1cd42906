//! Integer arithmetic for the tests that guard loops.

use super::integer;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Type, Value};

/// `value + bits`.
pub(crate) fn add_constant(at: &mut FuncCursor, value: Value, bits: i64) -> Value {
    if bits == 0 {
        return value;
    }
    let constant = integer(at, at.func.dfg.value_type(value), bits);
    at.ins().iadd(value, constant)
}

/// The word `value` as an `i64`.
pub(crate) fn extend(at: &mut FuncCursor, value: Value, signed: bool) -> Value {
    match at.func.dfg.value_type(value) {
        I64 => value,
        _ if signed => at.ins().sextend(I64, value),
        _ => at.ins().uextend(I64, value),
    }
}

/// The `i64` `value`, cut to `ty` and extended again. It is unchanged exactly if it fits `ty`, and
/// testing that way needs no 64-bit constant.
pub(crate) fn wrap(at: &mut FuncCursor, value: Value, ty: Type, signed: bool) -> Value {
    let narrow = at.ins().ireduce(ty, value);
    extend(at, narrow, signed)
}
