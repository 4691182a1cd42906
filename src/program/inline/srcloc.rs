//! Giving an instruction a source location that comes from another function.
//!
//! Cranelift stores locations relative to the first that a function was given, and takes the
//! difference -1 for no location. So the location just below that base cannot be stored. A front end
//! seldom gets there, since its locations rise, but a callee's may lie anywhere.

use cranelift_codegen::ir::function::FunctionParameters;
use cranelift_codegen::ir::{
    Function, Inst, RelSourceLoc, SourceLoc, UserExternalName, ValueLabelAssignments,
};

pub(super) fn set(func: &mut Function, inst: Inst, srcloc: SourceLoc) {
    if srcloc.is_default() {
        return;
    }
    func.set_srcloc(inst, srcloc);
    if func.srcloc(inst) != srcloc {
        rebase(func);
        func.set_srcloc(inst, srcloc);
    }
}

/// Moves the base to zero, below which there is only "no location" itself.
fn rebase(func: &mut Function) {
    let (old, mut params) = (func.params.base_srcloc(), FunctionParameters::new());
    let new = params.ensure_base_srcloc(SourceLoc::new(0));
    // Two references may have one name, and each must keep its number.
    let names = func.params.user_named_funcs();
    for reference in names.keys() {
        params.ensure_user_func_name(UserExternalName::new(u32::MAX, reference.as_u32()));
    }
    for (reference, name) in names {
        params.reset_user_func_name(reference, name.clone());
    }
    func.params = params;

    let shift = |at: &mut RelSourceLoc| *at = RelSourceLoc::from_base_offset(new, at.expand(old));
    func.srclocs.values_mut().for_each(shift);
    for labels in func
        .dfg
        .values_labels
        .iter_mut()
        .flat_map(|it| it.values_mut())
    {
        match labels {
            ValueLabelAssignments::Starts(starts) => {
                starts.iter_mut().for_each(|it| shift(&mut it.from))
            }
            ValueLabelAssignments::Alias { from, .. } => shift(from),
        }
    }
}
