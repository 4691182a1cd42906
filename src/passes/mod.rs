//! The passes. Each decides, then edits through the [`Context`](crate::Context); none imports another.

pub(crate) mod checks;
pub(crate) mod cleanup;
pub(crate) mod cold;
pub(crate) mod dead_stores;
pub(crate) mod demote;
pub(crate) mod dispatch;
pub(crate) mod expand;
pub(crate) mod gvn;
pub(crate) mod indvars;
pub(crate) mod licm;
pub(crate) mod loads;
pub(crate) mod loop_form;
pub(crate) mod peel;
pub(crate) mod promote;
pub(crate) mod select;
pub(crate) mod side_exit;
pub(crate) mod slots;
pub(crate) mod thread;
pub(crate) mod unroll;
pub(crate) mod unswitch;
pub(crate) mod vectorize;
pub(crate) mod version;
pub(crate) mod widen_checks;
