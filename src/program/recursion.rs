//! The effects of functions that call each other.
//!
//! Each is first taken to do nothing but perhaps run for ever. Their effects are then inferred from
//! each other's until none grows, at which point all that was assumed has been confirmed.

use super::infer::{self, Inference};
use super::job::Job;
use crate::ir::Effects;
use crate::pipeline::Setup;
use crate::{ArgumentUses, CallEffects, Optimizer, Params};
use alloc::vec::Vec;
use cranelift_codegen::isa::TargetIsa;

/// A larger recursion is sure to have a member that does anything, and would take long to settle.
pub(super) const MAX_CYCLE: usize = 16;

const MAX_ROUNDS: usize = 8;

/// Learns the effects of the members of `cycle`, which have all been simplified.
pub(super) fn infer(
    optimizer: &mut Optimizer,
    cycle: &[&mut Job],
    isa: &dyn TargetIsa,
    inference: Inference,
) {
    if cycle.len() > MAX_CYCLE {
        return;
    }
    let members = || (cycle.iter()).filter_map(|job| Some((job.name.as_ref()?, &*job.definition)));
    let hope = CallEffects {
        arguments: ArgumentUses {
            read: Params::NONE,
            written: Params::NONE,
            captured: Params::NONE,
        },
        returns: false,
        inferred: true,
        ..CallEffects::PURE
    };
    let callees = &mut optimizer.callees;
    let proven: Vec<_> =
        (members().map(|(name, _)| callees.insert(name.clone(), hope.clone()))).collect();

    let mut model = Effects::default();
    for _ in 0..MAX_ROUNDS {
        let mut is_settled = true;
        for (name, definition) in members() {
            let setup = Setup {
                isa,
                options: &optimizer.options,
                promises: (definition.promises.as_ref()).unwrap_or(&optimizer.options.promises),
                callees,
                objects: &optimizer.objects,
            };
            setup.describe(definition.func, &mut model);
            let effects = infer::infer(definition.func, &model, isa, inference);
            is_settled &= effects.as_ref() == callees.get(name);
            match effects {
                Some(effects) => callees.insert(name.clone(), effects),
                None => callees.remove(name),
            };
        }
        if is_settled {
            return;
        }
    }
    for ((name, _), effects) in members().zip(proven) {
        callees.remove(name);
        callees.extend(effects.map(|effects| (name.clone(), effects)));
    }
}
