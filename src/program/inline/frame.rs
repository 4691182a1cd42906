//! How inlining makes a frame grow.
//!
//! A callee's frame exists only while it runs, but once it is inlined it is part of the caller's,
//! and a recursion through the caller pays for it at every level. So where a call may lead back to
//! the caller, the frame may grow only to [`FACTOR`] times the stack that one level took before.
//!
//! The inlined callees of one caller never run at once, so they can use the same slots.

use super::body::{Body, all_insts};
use crate::ir;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Inst, StackSlot, Value};
use smallvec::SmallVec;

const FACTOR: u32 = 4;

/// What any function may add to its frame if it is not recursive.
const ALLOWANCE: u32 = 4096;

/// A return address, a frame pointer and a saved register or two.
const OVERHEAD: u32 = 32;

/// This many bytes of live values fit the registers of any target.
const REGISTERS: u32 = 96;

/// The stack that an activation of `func` takes at least, before it is optimised.
pub(super) fn of_input(func: &Function) -> u32 {
    let slots = func.sized_stack_slots.values();
    slots.fold(OVERHEAD, |sum, slot| sum.saturating_add(slot.size))
}

/// How many bytes inlining may add to a frame of `own` bytes. One level of any recursion through it
/// took at least `level` bytes, if there can be one.
pub(super) fn allowance(own: u32, level: Option<u32>) -> u32 {
    let factor = |bytes: u32| bytes.saturating_mul(FACTOR - 1);
    level.map_or(factor(own).max(ALLOWANCE), factor)
}

/// What a callee adds to its caller's frame.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    /// Bytes that other callees can use as well: shared slots and spills.
    shared: u32,
    private: u32,
}

impl Demand {
    pub(super) fn of(func: &Function, shared_slots: &EntitySet<StackSlot>) -> Self {
        let mut demand = Self {
            shared: peak_of_live_bytes(func).saturating_sub(REGISTERS),
            private: 0,
        };
        for (slot, data) in &func.sized_stack_slots {
            let bytes = match shared_slots.contains(slot) {
                true => &mut demand.shared,
                false => &mut demand.private,
            };
            *bytes = bytes.saturating_add(data.size);
        }
        demand
    }

    /// The demand of two callees together.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            shared: self.shared.max(other.shared),
            private: self.private.saturating_add(other.private),
        }
    }

    pub(super) fn bytes(self) -> u32 {
        self.shared.saturating_add(self.private)
    }
}

/// An estimate for a dense copy, which takes each value to live from its definition to its last use.
fn peak_of_live_bytes(func: &Function) -> u32 {
    let bytes = |value: Value| func.dfg.value_type(value).bytes().max(8);
    let mut is_live = SecondaryMap::<Value, bool>::with_capacity(func.dfg.num_values());
    let (mut live, mut peak) = (0, 0);
    let starts_block = |inst: Inst| func.layout.prev_inst(inst).is_none();
    for inst in all_insts(func).rev() {
        let results = func.dfg.inst_results(inst).iter();
        live -= (results.filter(|&&it| is_live[it]).map(|&it| bytes(it))).sum::<u32>();
        ir::for_each_operand(func, inst, |value| {
            if !is_live[value] && !ir::is_constant(func, value) {
                is_live[value] = true;
                live += bytes(value);
            }
        });
        peak = peak.max(live);
        if starts_block(inst) {
            let params = func.dfg.block_params(ir::block_of(func, inst)).iter();
            live -= (params.filter(|&&it| is_live[it]).map(|&it| bytes(it))).sum::<u32>();
        }
    }
    peak
}

/// The slots that the callees of one round of inlining share, largest first.
#[derive(Default)]
pub(super) struct Pool(SmallVec<[StackSlot; 8]>);

impl Pool {
    /// Gives the place in `func` of each slot of `body`, whose own copies are `copies`. Those that
    /// are not needed are emptied.
    pub(super) fn share(&mut self, func: &mut Function, body: &Body, copies: &mut [StackSlot]) {
        let slots = &body.func.sized_stack_slots;
        let mut shared: SmallVec<[StackSlot; 8]> = body.notes.shared_slots.iter().collect();
        shared.sort_by_key(|&slot| core::cmp::Reverse(slots[slot].size));
        for (rank, slot) in shared.into_iter().enumerate() {
            let copy = &mut copies[slot.as_u32() as usize];
            let Some(&home) = self.0.get(rank) else {
                self.0.push(*copy);
                continue;
            };
            let unused = &mut func.sized_stack_slots[*copy];
            (unused.size, unused.align_shift) = (0, 0);
            let data = &mut func.sized_stack_slots[home];
            data.size = data.size.max(slots[slot].size);
            data.align_shift = data.align_shift.max(slots[slot].align_shift);
            *copy = home;
        }
    }
}
