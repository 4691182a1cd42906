//! Where in the function each slot has escaped.
//!
//! ```text
//! store v1, ss0
//! call fn0()          ; cannot reach ss0
//! call fn1(ss0)       ; ss0 is exposed here, and wherever a path leads from here
//! ```
//!
//! Each slot that escapes gets a bit, and the bits flow forwards along the edges. An instruction
//! with effects keeps the set that reaches it, its [`Exposure`]. That says what the instruction can
//! touch when it runs, so it stays true when the instruction is moved or copied.

use super::Object;
use crate::cfg::Graph;
use crate::collections::FxHashMap;
use crate::ir::Effects;
use alloc::vec::Vec;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{Block, Function, Inst, StackSlot};
use smallvec::SmallVec;

/// A bit for each slot. Beyond 128 they share bits, so one may seem to escape with another.
type Mask = u128;

/// A set of slots that may have escaped by some point of the function.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Exposure(u32);
entity_impl!(Exposure, "exposure");

impl Exposure {
    /// Every slot that escapes anywhere.
    pub(crate) const ALL: Self = Self(0);
    /// Only the slots that a key, a stack map or a debug tag names.
    pub(crate) const NONE: Self = Self(1);
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Escape {
    #[default]
    Never,
    /// From some points on, which this bit stands for.
    Late(u8),
    Always,
}

#[derive(Default)]
pub(super) struct Escapes {
    slots: SecondaryMap<StackSlot, Escape>,
    /// An instruction through which each slot escapes, for remarks.
    leaks: SecondaryMap<StackSlot, PackedOption<Inst>>,
    params: SmallVec<[u32; 4]>,
    late_slots: usize,
    published_slots: usize,
    /// Each escape of a slot: at an instruction with effects, or else as its block starts.
    sites: Vec<(Block, Option<Inst>, u8)>,
    masks: PrimaryMap<Exposure, Mask>,
    insts: SecondaryMap<Inst, Exposure>,
    /// The exposures at the start and at the end of each block.
    blocks: SecondaryMap<Block, [Exposure; 2]>,
}

impl Escapes {
    pub(super) fn leak(&self, slot: StackSlot) -> Option<Inst> {
        self.leaks[slot].expand()
    }

    pub(super) fn reset(&mut self) {
        self.slots.clear();
        self.leaks.clear();
        self.params.clear();
        (self.late_slots, self.published_slots) = (0, 0);
        self.sites.clear();
        self.masks.clear();
        self.masks.push(Mask::MAX);
        self.masks.push(0);
        self.insts.clear();
        self.blocks.clear();
    }

    /// Lets `object` escape at `inst`, or at the start of `block`.
    #[inline]
    pub(super) fn add(&mut self, object: Object, block: Block, inst: Option<Inst>) {
        match object {
            Object::Slot(slot) => {
                self.leaks[slot] = self.leaks[slot].expand().or(inst).into();
                if self.slots[slot] == Escape::Never {
                    self.slots[slot] = Escape::Late((self.late_slots % Mask::BITS as usize) as u8);
                    self.late_slots += 1;
                }
                if let Escape::Late(bit) = self.slots[slot] {
                    self.sites.push((block, inst, bit));
                }
            }
            Object::Param(position) if !self.contains(object) => self.params.push(position),
            _ => {}
        }
    }

    /// Exposes `slot` throughout the function.
    pub(super) fn publish(&mut self, slot: StackSlot) {
        let before = core::mem::replace(&mut self.slots[slot], Escape::Always);
        self.published_slots += usize::from(before != Escape::Always);
    }

    /// A number that grows whenever another object escapes.
    pub(super) fn count(&self) -> usize {
        self.late_slots + self.published_slots + self.params.len()
    }

    /// Drops the sites that were added for copies of known ones.
    pub(super) fn discard_sites(&mut self) {
        self.sites.clear();
    }

    /// Whether `object` escapes anywhere.
    #[inline]
    pub(super) fn contains(&self, object: Object) -> bool {
        match object {
            Object::Slot(slot) => self.slots[slot] != Escape::Never,
            Object::Param(position) => self.params.contains(&position),
            _ => true,
        }
    }

    #[inline]
    pub(super) fn has_late_slots(&self) -> bool {
        self.late_slots > 0
    }

    #[inline]
    pub(super) fn exposure(&self, inst: Inst) -> Exposure {
        self.insts[inst]
    }

    /// The exposures at the start and at the end of `block`, if no edit has changed it.
    pub(super) fn exposures(&self, block: Block) -> [Exposure; 2] {
        self.blocks[block]
    }

    /// Has `copy` touch what `inst` does.
    pub(super) fn inherit(&mut self, inst: Inst, copy: Inst) {
        if self.insts[inst] != Exposure::ALL {
            self.insts[copy] = self.insts[inst];
        }
    }

    #[inline]
    pub(super) fn is_exposed(&self, slot: StackSlot, exposure: Exposure) -> bool {
        match self.slots[slot] {
            Escape::Never => false,
            Escape::Late(bit) => self.masks[exposure] >> bit & 1 == 1,
            Escape::Always => true,
        }
    }

    #[inline]
    pub(super) fn is_yet_to_escape(&self, slot: StackSlot, exposure: Exposure) -> bool {
        self.slots[slot] != Escape::Never && !self.is_exposed(slot, exposure)
    }

    /// Spreads the escapes that have been added. `rpo` lists the reachable blocks.
    pub(super) fn find_exposures(&mut self, func: &Function, graph: &Graph, rpo: &[Block]) {
        if !self.has_late_slots() {
            return;
        }
        let mut masks = SecondaryMap::<Block, [Mask; 2]>::with_capacity(func.dfg.num_blocks());
        let mut at_insts = FxHashMap::<Inst, Mask>::default();
        for (block, inst, bit) in self.sites.drain(..) {
            match inst {
                Some(inst) => *at_insts.entry(inst).or_default() |= 1 << bit,
                None => masks[block][0] |= 1 << bit,
            }
            masks[block][1] |= 1 << bit;
        }
        // A block is taken up again only when it gains a bit.
        let mut work: Vec<Block> = rpo.iter().rev().copied().collect();
        let mut is_passed = SecondaryMap::<Block, bool>::with_capacity(func.dfg.num_blocks());
        while let Some(block) = work.pop() {
            is_passed[block] = true;
            let leaving = masks[block][1];
            for &succ in graph.succs(block) {
                if leaving & !masks[succ][1] != 0 && core::mem::take(&mut is_passed[succ]) {
                    work.push(succ);
                }
                masks[succ] = masks[succ].map(|mask| mask | leaving);
            }
        }

        // With every bit set, a mask is that of the instructions that edits add.
        let full = Mask::MAX >> (Mask::BITS as usize).saturating_sub(self.late_slots);
        let mut ids = FxHashMap::from_iter([(full, Exposure::ALL), (0, Exposure::NONE)]);
        let mut intern = |mask| *ids.entry(mask).or_insert_with(|| self.masks.push(mask));
        self.insts.resize(func.dfg.num_insts());
        for &block in rpo {
            let [mut mask, last] = masks[block];
            let first = intern(mask);
            let mut exposure = first;
            let insts = func
                .layout
                .block_insts(block)
                .filter(|_| first != Exposure::ALL);
            for inst in insts.filter(|&inst| !Effects::is_pure(func, inst)) {
                if mask != last
                    && let Some(bits) = at_insts.get(&inst)
                {
                    mask |= bits;
                    exposure = intern(mask);
                }
                self.insts[inst] = exposure;
            }
            self.blocks[block] = [first, exposure];
        }
    }
}
