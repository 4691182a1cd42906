//! Keeps a trap's source location where Cranelift fuses two instructions and keeps the other's.
//!
//! ```text
//! @10 v1 = load v0                    @10 v1 = load v0
//! @20 store v1, v9   ; a slot   =>        sequence_point     ; or `add (v0), v2` would fault at @40
//! @30 v3 = load v9                    @40 v4 = iadd v1, v2
//! @40 v4 = iadd v3, v2
//! ```
//!
//! A load that Cranelift could fold into the same user in the input has no location to lose, and is
//! left to be folded. So is any load that cannot trap, or whose function has no locations.

use crate::context::Context;
use crate::ir::{self, Access, Effects};
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};

/// Notes which loads of the input Cranelift could fold, and into what.
pub(crate) fn survey(cx: &mut Context) {
    for fold in possible_folds(cx.func()) {
        let marks = &mut cx.tables.inst_marks[fold.load];
        (marks.folds_into, marks.folds_at_every_level) = (fold.user.into(), fold.at_every_level);
        marks.is_next_to_user = fold.is_adjacent;
    }
}

/// The instructions that follow a load which has become foldable.
pub(super) fn find_exposed(cx: &Context) -> Vec<Inst> {
    let marks = &cx.tables.inst_marks;
    let is_new = |fold: &Fold| {
        let (before, user) = (marks[fold.load], marks[fold.user].original.expand());
        before.folds_into.expand() != user.or(Some(fold.user))
            || fold.at_every_level && !before.folds_at_every_level
            || fold.is_adjacent && !before.is_next_to_user
    };
    let folds = possible_folds(cx.func()).into_iter().filter(is_new);
    (folds.filter_map(|fold| cx.func().layout.next_inst(fold.load))).collect()
}

/// Whether Cranelift may fold a load of `func` at `location`, whose fault would then be its user's.
#[cfg(feature = "testing")]
pub(crate) fn may_lose(func: &Function, location: cranelift_codegen::ir::SourceLoc) -> bool {
    (possible_folds(func).iter()).any(|fold| func.srcloc(fold.load) == location)
}

/// A trapping load whose one user may be emitted with nothing but loads between them.
struct Fold {
    load: Inst,
    user: Inst,
    /// At `opt_level=none` a pure user stays where it is. Otherwise it is emitted just ahead of the
    /// first effect that needs it, which may be further on.
    at_every_level: bool,
    /// Whether no load lies between them, which would prevent the fold for as long as it stays.
    is_adjacent: bool,
}

#[derive(Clone, Copy, Default)]
struct Uses {
    count: u8,
    user: PackedOption<Inst>,
    /// The last stretches between effects that were found to use the value, and to need it.
    used_in: u32,
    needed_in: u32,
    /// How many loads the backward sweep had passed at that use.
    loads_passed: u32,
}

fn possible_folds(func: &Function) -> Vec<Fold> {
    if func.srclocs.values().all(|at| at.is_default()) {
        return Vec::new();
    }
    let mut uses = SecondaryMap::<Value, Uses>::new();
    uses.resize(func.dfg.num_values());
    let (mut stretch, mut loads_passed, mut loads) = (0, 0, Vec::new());
    for block in func.layout.blocks() {
        for inst in func.layout.block_insts(block).rev() {
            let results = func.dfg.inst_results(inst);
            let is_needed = |value: Value| uses[value].needed_in == stretch;
            let needs_operands = match Access::of(func, inst) {
                Some(load) if !load.is_store => {
                    let is_plain = ir::opcode(func, inst) == Opcode::Load;
                    if is_plain && load.may_trap() && uses[load.value].used_in == stretch {
                        let is_adjacent = uses[load.value].loads_passed == loads_passed;
                        loads.push((load, is_needed(load.value), is_adjacent));
                    }
                    loads_passed += 1;
                    true
                }
                _ if Effects::is_pure(func, inst) => {
                    results.len() > 1 || results.iter().copied().any(is_needed)
                }
                _ => {
                    stretch += 1;
                    true
                }
            };
            ir::for_each_operand(func, inst, |operand| {
                let uses = &mut uses[operand];
                (uses.count, uses.user) = (uses.count.saturating_add(1), inst.into());
                (uses.used_in, uses.loads_passed) = (stretch, loads_passed);
                if needs_operands {
                    uses.needed_in = stretch;
                }
            });
        }
    }
    let with_sole_user = |(load, at_every_level, is_adjacent): (Access, bool, bool)| {
        let Uses { count, user, .. } = uses[load.value];
        let user = user.expand().filter(|_| count == 1)?;
        // No back end folds a load into the address or the data of another access.
        Access::of(func, user).is_none().then_some(Fold {
            load: load.inst,
            user,
            at_every_level,
            is_adjacent,
        })
    };
    loads.into_iter().filter_map(with_sole_user).collect()
}

/// Gives each branch to a block that only traps the location of that trap.
pub(super) fn locate_trapping_branches(cx: &mut Context) {
    let func = cx.func();
    let mut branches = Vec::new();
    for block in func
        .layout
        .blocks()
        .filter(|&it| ir::ends_in_trap(func, it))
    {
        let trap = ir::terminator(func, block);
        let mut others = func.layout.block_insts(block).rev().skip(1);
        if others.all(|inst| cx.effect(inst).is_removable()) {
            let sources = (cx.graph().preds(block)).map(|edge| ir::terminator(func, edge.from));
            let fused = sources.filter(|&branch| ir::opcode(func, branch) == Opcode::Brif);
            branches.extend(fused.map(|branch| (trap, branch)));
        }
    }
    for (trap, branch) in branches {
        cx.inherit_location(trap, branch);
    }
}
