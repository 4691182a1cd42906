//! The vectorisers, for [`loops`] and for straight-line code ([`slp`]).
//!
//! Both describe what a lane computes as a [`graph`], [`widen`] that into [`code`], compare its price
//! with the scalar code's, and [`emit`] it if it pays.

mod code;
mod emit;
mod graph;
mod idioms;
pub(crate) mod loops;
mod masks;
mod memory;
mod narrow;
pub(crate) mod slp;
mod translate;
mod widen;
mod widths;

use crate::context::Context;
use crate::ir::Access;
use cranelift_codegen::ir::Function;

/// Whether `access` can fault where it stands.
fn may_fault(cx: &mut Context, access: &Access) -> bool {
    access.may_trap() && {
        let object = cx.location(access).object;
        let declared = cx.aliases().declaration(object);
        let is_inside =
            declared.is_some_and(|it| it.bounds_pointers && !(it.readonly && access.is_store));
        !is_inside && object.slot().is_none()
    }
}

/// Whether a fault of `a` is reported just as one of `b` is.
fn fault_alike(func: &Function, a: &Access, b: &Access) -> bool {
    a.flags.trap_code() == b.flags.trap_code() && func.srcloc(a.inst) == func.srcloc(b.inst)
}

/// Whether one vector access can take the flags of both.
fn flags_agree(a: &Access, b: &Access) -> bool {
    a.speculative_flags() == b.speculative_flags() && a.flags.trap_code() == b.flags.trap_code()
}
