//! Load elimination: [`forward`] where one earlier access has the value, and [`merge`] where each
//! path has its own (partial redundancy elimination).
//!
//! Both look up candidates by address in one table of [`available`] values, and ask MemorySSA's
//! walker whether the bytes are still the same.
//!
//! Another thread may change shared memory at any time, and a loop may be waiting for that. So
//! neither pass lets a value of shared memory into, round or past a cycle. The one exception is a
//! value that the previous iteration accessed at an address that has moved since.

mod available;
pub(crate) mod forward;
pub(crate) mod merge;
mod registers;

use crate::alias::region_id;
use crate::context::Context;
use crate::edit;
use crate::ir::{Access, Widening};
use cranelift_codegen::ir::{Inst, Value};

/// Accesses to one address with different regions can only be in code that never runs.
fn may_overlap(cx: &Context, a: &Access, b: &Access) -> bool {
    let region = |access| region_id(cx.func(), access);
    region(a).zip(region(b)).is_none_or(|(a, b)| a == b)
}

/// What `load` yields if its bytes lie `offset` into those of `source`, computed ahead of `before`.
fn extract(cx: &mut Context, before: Inst, source: &Access, offset: u32, load: &Access) -> Value {
    let shape = |it: &Access| (it.ty, it.widening, cx.func().dfg.value_type(it.value));
    // An earlier load has extended the bytes already, but a store has ignored the rest of its value.
    if shape(source) == shape(load) && (!source.is_store || source.widening == Widening::None) {
        return source.value;
    }
    cx.insert(before, |at| {
        let whole = edit::narrow(at, source);
        edit::widen(at, load, whole, offset)
    })
}
