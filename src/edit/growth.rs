//! What passes may ask of the budget, and what edits fall back on once it is overdrawn.

use crate::budget;
use crate::context::Context;
use crate::ir;
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Type, Value};

impl Context<'_> {
    /// What `blocks` count for in the budget: their instructions, branch arguments and table entries.
    pub fn size_of(&self, blocks: &[Block]) -> usize {
        budget::size_of(self.func, blocks.iter().copied())
    }

    /// Whether the budget allows an optional transform to add this much.
    pub fn can_grow(&self, size: usize) -> bool {
        self.budget.can_grow(size)
    }

    /// Whether the budget allows this many more copies of `blocks`.
    pub fn can_copy(&self, blocks: &[Block], copies: usize) -> bool {
        self.can_grow(copies.saturating_mul(self.size_of(blocks)))
    }

    /// Whether a transform that pays for its own growth, as rotation does, may add this much.
    pub fn has_room(&self, size: usize) -> bool {
        self.budget.has_room(size)
    }

    /// Some value of type `ty` that is available everywhere. It keeps an overdrawn function well
    /// formed until its pass ends, and is thrown away with it.
    pub(super) fn placeholder(&mut self, ty: Type) -> Value {
        debug_assert!(self.budget.is_overdrawn());
        if let Some(&(_, value)) = self.placeholders.iter().find(|known| known.0 == ty) {
            return value;
        }
        let entry = self.func.layout.entry_block().expect("there is a body");
        let pointer = self.isa().pointer_type();
        let value = self.insert(ir::first_inst(self.func, entry), |at| {
            if super::has_zero(ty) {
                return super::zero(at, ty);
            }
            let null = super::zero(at, pointer);
            at.ins().load(ty, MemFlagsData::new(), null, 0)
        });
        self.placeholders.push((ty, value));
        value
    }
}
