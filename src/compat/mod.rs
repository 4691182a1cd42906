//! All that depends on Cranelift's version, or works round what Cranelift does after us.

pub(crate) mod anchor;
pub(crate) mod early_exits;
pub(crate) mod layout;
pub(crate) mod live_ranges;
pub(crate) mod movable;
pub(crate) mod peephole;
pub(crate) mod release;
pub(crate) mod shield;
