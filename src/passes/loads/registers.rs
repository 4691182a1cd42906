//! Whether a register is free to hold a value from one access to a later one.
//!
//! A forwarded value that is spilled costs a store and a load, where the original had a load.

use crate::context::Context;
use crate::cost::{self, RegisterClass};
use cranelift_codegen::ir::{Block, Type};
use smallvec::SmallVec;

/// The registers of a class that are left to addresses and to the values being computed.
const RESERVED: i32 = 6;

/// A value that is used again within this many accesses is one of those being computed.
pub(super) const NEAR: u32 = 2;

/// A block with more accesses than this keeps its values for long enough to need all the registers
/// that it is let have.
const LONG_BLOCK: usize = 64;

/// For each class, the position up to which each of the other registers is taken.
pub(super) struct Registers([SmallVec<[u32; 16]>; 2]);

impl Registers {
    /// The registers for `block`. One that the callee must save costs as much as a spill, unless a
    /// loop uses it again and again.
    pub(super) fn of(cx: &mut Context, block: Block, may_repeat: bool) -> Self {
        let is_frugal = !may_repeat && cx.memory().effects(block).nth(LONG_BLOCK).is_some();
        Self(RegisterClass::ALL.map(|class| {
            let saved = if is_frugal {
                cost::registers(cx, class, true)
            } else {
                0
            };
            SmallVec::from_elem(
                0,
                (cost::registers(cx, class, false) - saved - RESERVED) as usize,
            )
        }))
    }

    /// Takes a register for a value of type `ty` between two positions, if one is free. The later
    /// position must not fall from call to call.
    pub(super) fn reserve(&mut self, ty: Type, from: u32, to: u32) -> bool {
        let registers = self.0[RegisterClass::of(ty).0 as usize].iter_mut();
        let tightest = registers
            .filter(|taken| **taken <= from)
            .max_by_key(|taken| **taken);
        tightest.map(|taken| *taken = to).is_some()
    }
}
