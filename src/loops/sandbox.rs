//! What a 32-bit index allows, which may be all that keeps an access inside a sandbox.
//!
//! A heap is followed by a guard region that covers any such index, plus the constant offsets that
//! the front end chose. Tests ahead of a loop do not bind a mispredicted path, so a transform may not
//! trade the index for a wider one, nor add much to the offset.

use crate::context::Context;
use crate::ir::{Access, Atom, Base};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::I32;

/// Every guard region is at least this large.
const MIN_GUARD: i64 = 4096;

impl Context<'_> {
    /// Whether one of the terms of `base` is a zero-extended 32-bit index.
    pub(crate) fn is_sandboxed(&self, base: Base) -> bool {
        let mut terms = self.tables.aliases.numbering.terms(base);
        terms.any(|(atom, _)| {
            matches!(atom, Atom::Operation { shape, from: I32, .. } if shape.opcode() == Opcode::Uextend)
        })
    }

    /// Whether the address of `access` may also serve to touch the bytes `distance` further on.
    pub(crate) fn may_extend_reach(&mut self, access: &Access, distance: i64) -> bool {
        let address = self.address(access);
        let (start, size) = (
            address.offset.saturating_add(distance),
            i64::from(access.size()),
        );
        !self.is_sandboxed(address.base)
            || start >= address.offset.min(0) && (distance <= 0 || start <= MIN_GUARD - size)
    }
}
