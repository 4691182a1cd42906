//! Dead-store elimination: removes the stores, copies and fills that nothing can observe.
//!
//! ```text
//! call %Memset(v0, 0, 16)
//! store notrap v1, v0               =>      store notrap v1, v0
//! store notrap v2, v0+8                     store notrap v2, v0+8
//! ```
//!
//! A write is dead if every path from it overwrites all its bytes before anything reads them or may
//! trap. For a slot, returning is as good as overwriting, and traps do not count until it escapes.
//! MemorySSA's downward walk decides that, within a budget for each write.
//!
//! A store that may trap stays, since its trap is an effect of its own.

use crate::alias::{Location, Object};
use crate::cfg::Cycles;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, MemoryCall};
use crate::memssa::{MemoryAccess, Observers, Written};
use crate::remark::Transform;
use alloc::vec::Vec;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, StackSlot};

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    let cycles = Cycles::of(cx.graph(), &structure);
    let (mut defs, mut horizons) = (Vec::new(), SecondaryMap::<StackSlot, u32>::new());
    let has_objects = cx.aliases().tracks_objects();
    cx.memory();
    for block in structure.rpo() {
        for access in cx.tables.ssa.accesses(block) {
            let (MemoryAccess::Use(inst) | MemoryAccess::Def(inst)) = access else {
                continue;
            };
            if access == MemoryAccess::Def(inst) && !cx.skips(block) {
                defs.push(inst);
            }
            if has_objects && !ir::opcode(cx.func(), inst).can_store() {
                for &arg in cx.func().dfg.inst_args(inst) {
                    match cx.tables.aliases.object(cx.func(), arg) {
                        Object::Slot(slot) => horizons[slot] = cycles.rank(block),
                        Object::Untraced => horizons = SecondaryMap::with_default(u32::MAX),
                        _ => {}
                    }
                }
            }
        }
    }

    let (mut observers, promises) = (Observers::default(), cx.promises());
    // A copy that goes may have been all that read an earlier write.
    for &def in defs.iter().rev() {
        let Some(location) = removable_bytes(cx, def) else {
            continue;
        };
        let horizon = match location.object {
            Object::Slot(slot) if cx.aliases().is_isolated(location.object) => horizons[slot],
            _ => u32::MAX,
        };
        let marks = core::mem::take(&mut cx.tables.inst_marks);
        let written = Written {
            def,
            location,
            horizon,
            cycles: &cycles,
            promises,
            is_poll: &|inst| marks[inst].poll,
        };
        let is_observed = observers.exist(&mut cx.query().0, &written);
        cx.tables.inst_marks = marks;
        if !is_observed && cx.attempt(Transform::RemoveStore, None, Some(def)) {
            match MemoryCall::of(cx.func(), def) {
                Some(call) => edit::remove_memory_call(cx, def, &call),
                None => cx.remove_inst(def),
            }
        }
    }
}

/// What `def` writes, if it does nothing else.
fn removable_bytes(cx: &mut Context, def: Inst) -> Option<Location> {
    if let Some(call) = MemoryCall::of(cx.func(), def) {
        return Some(cx.span(def, call.destination, call.size));
    }
    let store = cx.access(def)?;
    if store.may_trap()
        && cx
            .tables
            .aliases
            .object(cx.func(), store.pointer)
            .slot()
            .is_none()
    {
        return None;
    }
    let location = cx.location(&store);
    (!store.may_trap() || cx.tables.aliases.is_in_slot(cx.func(), &location)).then_some(location)
}
