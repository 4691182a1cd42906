//! Replaces a load with a value that a dominating access has at hand.
//!
//! ```text
//! store v1, v0                              store v1, v0
//! store v2, v0+8                    =>      store v2, v0+8
//! v3 = uload8.i32 v0+1                      v3 = the second byte of v1
//! ```
//!
//! The earlier access must cover the load's bytes, with no write to them between. Having succeeded
//! once, with no barrier since, the bytes cannot fault either. For the same reason a store that
//! repeats an earlier one loses its trap, and one that writes what is already there is removed.
//!
//! What a `memset` wrote is known too. What a `memcpy` wrote is read from its source instead, if no
//! other thread can have changed that, which may leave the copy dead.
//!
//! One sweep over MemorySSA's access lists, with one walk for each access that has a partner.

use super::available::{Available, Known};
use super::registers::{NEAR, Registers};
use crate::alias::{Alias, Location};
use crate::cfg::Structure;
use crate::collections::FxHashSet;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access, Base, MemoryCall};
use crate::memssa::State;
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{Block, Inst};

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    merge_polls(cx, &structure);
    let mut sweep = Sweep {
        available: Available::new(cx, &structure),
        registers: None,
        bulk_written: FxHashSet::default(),
    };
    for block in cx.dominator_preorder() {
        sweep.registers = None;
        let mut next = cx.memory().first_effect(block);
        while let Some(inst) = next {
            next = cx.memory().next_effect(inst);
            match cx.access(inst) {
                Some(access) if !access.is_constant() && cx.can_replace(&access) => {
                    sweep.visit(cx, block, access)
                }
                Some(_) => {}
                None => sweep.visit_call(cx, block, inst),
            }
        }
    }
}

/// A poll is replaced only where Cranelift would do the same.
fn merge_polls(cx: &mut Context, structure: &Structure) {
    for [poll, earlier] in core::mem::take(&mut cx.repeats) {
        let homes = [poll, earlier].map(|inst| cx.func().layout.inst_block(inst));
        if let [Some(home), Some(earlier_home)] = homes
            && cx.is_poll(poll)
            && structure.loop_of(earlier_home) == structure.loop_of(home)
            && (structure.dominators).dominates(earlier, poll, &cx.func().layout)
            && cx.attempt(Transform::ForwardLoad, None, Some(poll))
        {
            cx.replace_inst(poll, &[cx.func().dfg.first_result(earlier)]);
        }
    }
}

struct Sweep<'a> {
    available: Available<'a>,
    /// Those of the current block, once it needs any.
    registers: Option<Registers>,
    /// The bases of the addresses that a `memcpy` or `memset` has written to.
    bulk_written: FxHashSet<Base>,
}

/// A copy or fill that wrote some bytes, which lie `offset` into what it wrote.
struct Bulk {
    inst: Inst,
    call: MemoryCall,
    offset: u32,
}

impl Sweep<'_> {
    fn visit(&mut self, cx: &mut Context, block: Block, access: Access) {
        let location = cx.scoped_location(&access);
        let mut own = Known {
            access,
            block,
            state: cx.state_before(access.inst),
            position: self.available.position(),
            is_written: access.is_store,
        };
        let partner = self.available.nearest(&location, block);
        let partner =
            partner.filter(|(earlier, _)| super::may_overlap(cx, &earlier.access, &access));
        if access.is_store {
            if partner
                .is_some_and(|(earlier, _)| self.simplify_store(cx, &earlier, &own, &location))
            {
                return;
            }
            own.state = State::Def(access.inst);
        } else if let Some((earlier, offset)) = partner
            && self.can_forward(cx, &earlier, &own, &location)
        {
            let value = super::extract(cx, access.inst, &earlier.access, offset, &access);
            cx.replace_inst(access.inst, &[value]);
            // Later walks can stop here.
            (own.access.value, own.is_written) = (value, earlier.is_written);
        } else if let Some(bulk) = self.bulk_writer(cx, (block, own.state), &location) {
            return self.forward_bulk(cx, &bulk, &own, &location);
        }
        self.available.push(own, &location);
    }

    fn can_forward(
        &mut self,
        cx: &mut Context,
        earlier: &Known,
        load: &Known,
        location: &Location,
    ) -> bool {
        let (value, inst) = (earlier.access.value, Some(load.access.inst));
        if !edit::can_extract(earlier.access.ty, load.access.ty)
            || !self
                .available
                .holds(cx, earlier, (load.block, load.state), location)
        {
            return false;
        }
        let ty = cx.func().dfg.value_type(value);
        let may_repeat = self.available.cycles.may_repeat(load.block);
        if earlier.block == load.block
            && load.position - earlier.position > NEAR
            && !ir::is_constant(cx.func(), value)
            && !(self.registers)
                .get_or_insert_with(|| Registers::of(cx, load.block, may_repeat))
                .reserve(ty, earlier.position, load.position)
        {
            cx.decline(Transform::ForwardLoad, None, inst, Reason::Pressure);
            return false;
        }
        cx.attempt(Transform::ForwardLoad, None, inst)
    }

    /// Returns whether the store is gone.
    fn simplify_store(
        &self,
        cx: &mut Context,
        earlier: &Known,
        store: &Known,
        location: &Location,
    ) -> bool {
        let (access, inst) = (&store.access, Some(store.access.inst));
        let repeats = earlier.access.size() == access.size()
            && cx.func().dfg.resolve_aliases(earlier.access.value) == access.value;
        let is_writable = earlier.is_written || !access.may_trap();
        if !is_writable
            || !(repeats || access.may_trap())
            || !self
                .available
                .holds(cx, earlier, (store.block, store.state), location)
        {
            return false;
        }
        if repeats && cx.attempt(Transform::RemoveStore, None, inst) {
            cx.remove_inst(access.inst);
            return true;
        }
        if access.may_trap() && cx.attempt(Transform::RemoveCheck, None, inst) {
            cx.set_flags(access.inst, access.flags.with_notrap());
        }
        false
    }

    /// Has a copy of a copy read the original.
    fn visit_call(&mut self, cx: &mut Context, block: Block, inst: Inst) {
        let Some(call) = MemoryCall::of(cx.func(), inst).filter(|call| call.size.is_some()) else {
            return;
        };
        let written = cx.span(inst, call.destination, call.size);
        if !call.fills {
            let (state, read) = (cx.state_before(inst), cx.span(inst, call.source, call.size));
            if let Some(bulk) = self
                .bulk_writer(cx, (block, state), &read)
                .filter(|it| !it.call.fills)
                && let Some(original) = original_bytes(cx, &bulk, state, &read)
                && cx.aliases().alias(&original, &written) == Alias::No
                && cx.attempt(Transform::ForwardLoad, None, Some(inst))
            {
                let source = cx.insert(inst, |at| {
                    edit::add_constant(at, bulk.call.source, bulk.offset.into())
                });
                let mut operands = 0..;
                cx.map_operands(inst, |old| {
                    if operands.next() == Some(1) {
                        source
                    } else {
                        old
                    }
                });
            }
        }
        self.bulk_written
            .extend(written.address.map(|address| address.base));
    }

    /// The copy or fill that last wrote all of `location`, as seen from `state` in `block`.
    fn bulk_writer(
        &self,
        cx: &mut Context,
        (block, state): (Block, State),
        location: &Location,
    ) -> Option<Bulk> {
        if !self.bulk_written.contains(&location.address?.base) {
            return None;
        }
        let State::Def(inst) = cx.clobber(state, *location) else {
            return None;
        };
        let call = MemoryCall::of(cx.func(), inst)?;
        let offset = cx
            .span(inst, call.destination, call.size)
            .offset_of(location)?;
        let is_near = !self
            .available
            .cycles
            .separate(ir::block_of(cx.func(), inst), block);
        let is_fresh = is_near || call.fills && cx.is_unshared(location);
        is_fresh.then_some(Bulk { inst, call, offset })
    }

    fn forward_bulk(&mut self, cx: &mut Context, bulk: &Bulk, load: &Known, location: &Location) {
        let access = &load.access;
        if bulk.call.fills {
            if edit::has_zero(access.ty)
                && cx.attempt(Transform::ForwardLoad, None, Some(access.inst))
            {
                let value = cx.insert(access.inst, |at| {
                    let bytes = edit::repeat_byte(at, bulk.call.source, access.ty);
                    edit::widen(at, access, bytes, 0)
                });
                return cx.replace_inst(access.inst, &[value]);
            }
        } else if let Ok(offset) = i32::try_from(bulk.offset)
            && original_bytes(cx, bulk, load.state, location).is_some()
            && cx.attempt(Transform::ForwardLoad, None, Some(access.inst))
        {
            // The source has its own region and alignment, about which nothing is known.
            cx.set_flags(access.inst, ir::copy_flags());
            cx.tables.aliases.clear_scope(access.inst);
            return cx.set_address(access.inst, bulk.call.source, offset);
        }
        self.available.push(*load, location);
    }
}

/// Where `copy` got the bytes of `location` from, if that still has them in `state`, and no other
/// thread can make two reads of it differ.
fn original_bytes(
    cx: &mut Context,
    copy: &Bulk,
    state: State,
    location: &Location,
) -> Option<Location> {
    let (whole, ty) = (
        cx.span(copy.inst, copy.call.source, copy.call.size),
        cx.isa().pointer_type(),
    );
    let original = Location {
        address: Some(whole.address?.plus(copy.offset.into(), ty)),
        size: location.size,
        ..whole
    };
    let aliases = cx.aliases();
    let is_steady = aliases.is_immutable(whole.object)
        || whole.object.slot().is_some() && aliases.is_isolated(whole.object);
    let before = cx.state_before(copy.inst);
    (is_steady && cx.is_unchanged(before, state, original)).then_some(original)
}
