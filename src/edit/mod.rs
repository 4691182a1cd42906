//! Edits that change the IR, the edges and MemorySSA together.
//!
//! They are methods of [`Context`](crate::Context). After each one, MemorySSA equals a fresh build,
//! at a cost that follows the part that changed. A few general edits cover all restructuring:
//!
//! | To do this | Use |
//! |---|---|
//! | Add, move or remove an access | `insert`, `move_before` and its kin, `remove_inst`, `replace_inst` |
//! | Add, delete or collapse edges | `set_terminator`, `redirect`, `fold_branch` |
//! | Reshape blocks | `split_block`, `split_edge`, `route_through_new_block`, `merge_with_successor` |
//! | Copy a loop or a block | `copy_blocks`, then `redirect` into the copy, then `reconcile` |
//! | Drop code | `cut_with_trap`, `delete_dead_blocks`, `remove_dead_code` |
//!
//! Edits are batched for free: the work that crosses blocks waits for the next query. A copy is
//! unreachable until an edge leads to it, and until then it can be simplified at no cost.
//!
//! Each edit charges what it adds to the function's budget, and keeps within Cranelift's limits.
//!
//! Keeping *values* in SSA form is the caller's task, with [`Variable`] to help.

mod arithmetic;
mod blocks;
mod bytes;
mod convert;
mod copy;
mod dead_code;
mod expand;
mod growth;
mod insts;
mod params;
mod variable;

pub(crate) use arithmetic::{add_constant, extend, wrap};
pub(crate) use bytes::{Slice, assemble, plain_type, remove_memory_call, repeat_byte};
pub(crate) use convert::{
    can_extract, from_bits, has_zero, integer, narrow, overlay, to_bits, widen, zero,
};
pub use copy::BlockCopy;
pub(crate) use expand::Expander;
pub use variable::Variable;
