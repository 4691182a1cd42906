//! Finds the accesses that Cranelift's alias analysis might wrongly merge or delete.
//!
//! Cranelift keeps, for each region, the last store or fence, and a table of the values that were
//! loaded or stored since. It acts only where one access dominates another, so a walk down the
//! dominator tree that keeps the same two things meets every pair that it could act on. The walk
//! ignores side paths and compares addresses by their [samples](super::samples), and both err
//! towards finding a pair.
//!
//! No store is left for Cranelift to delete: `dead-stores` has removed those that may go. A load is
//! left to be merged only with an access of its own iteration and its own region.

use super::must_stay;
use super::samples::{Sample, Samples};
use crate::cfg::Structure;
use crate::collections::FxHashMap;
use crate::compat::release;
use crate::context::Context;
use crate::ir::{self, Access, Effect, Effects};
use alloc::vec::Vec;
use core::cell::OnceCell;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{AliasRegion, Block, Function, Inst, Opcode, Type, ValueDef};

/// The instructions that need a fence ahead of them.
pub(super) fn find_exposed(cx: &mut Context) -> Vec<Inst> {
    let structure = cx.structure();
    let mut walk = Walk {
        cx,
        structure: &structure,
        samples: Samples::new(cx, structure.rpo()),
        now: 0,
        path: Path::default(),
        known: FxHashMap::default(),
        last_stores: vec![None; cx.func().dfg.alias_regions.len() + 1],
        undo: Vec::new(),
        exposed: Vec::new(),
        census: OnceCell::new(),
    };
    let mut scopes: Vec<(Block, Path, usize)> = Vec::new();
    for block in structure.dominator_preorder() {
        let idom = structure.dominators.idom(block);
        while scopes.pop_if(|scope| Some(scope.0) != idom).is_some() {}
        if let Some(&(_, path, changes)) = scopes.last() {
            walk.rewind(path, changes);
        }
        walk.visit(block);
        scopes.push((block, walk.path, walk.undo.len()));
    }
    walk.exposed
}

/// A position in the walk. Of two instructions on one path, the earlier has the lower.
type Time = u32;

/// When each kind of thing last happened on the path from the entry through the dominator tree.
#[derive(Clone, Copy, Default)]
struct Path {
    fence: Time,
    join: Time,
    /// An instruction other than a store that may trap, and so observes every store.
    trap: Time,
    access: Time,
    /// An access whose address may equal any other.
    unknown_access: Time,
    plain_store: Time,
    tagged_store: Time,
}

/// What two accesses must share for Cranelift to relate them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    address: Option<i64>,
    offset: i32,
    ty: Type,
    extension: Option<Opcode>,
}

/// An access on the path.
#[derive(Clone, Copy)]
struct Seen {
    inst: Inst,
    time: Time,
    value: Sample,
    /// Whether a load has read the value since it was last stored.
    is_loaded: bool,
}

enum Undo {
    Known(Key, Option<Seen>),
    LastStore(usize, Option<(Seen, Key)>),
}

struct Walk<'a, 'cx> {
    cx: &'a Context<'cx>,
    structure: &'a Structure,
    samples: Samples,
    now: Time,
    path: Path,
    /// The access that gave each address the value that it is known to hold.
    known: FxHashMap<Key, Seen>,
    /// By [`slot`].
    last_stores: Vec<Option<(Seen, Key)>>,
    undo: Vec<Undo>,
    exposed: Vec<Inst>,
    census: OnceCell<Census>,
}

/// The position of the last store of `region`, or of those without one.
fn slot(region: Option<AliasRegion>) -> usize {
    region.map_or(0, |region| region.index() + 1)
}

impl Walk<'_, '_> {
    fn rewind(&mut self, path: Path, changes: usize) {
        self.path = path;
        for change in self.undo.drain(changes..).rev() {
            match change {
                Undo::Known(key, Some(seen)) => drop(self.known.insert(key, seen)),
                Undo::Known(key, None) => drop(self.known.remove(&key)),
                Undo::LastStore(slot, store) => self.last_stores[slot] = store,
            }
        }
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    fn fence(&mut self, before: Inst) {
        self.exposed.push(before);
        self.path.fence = self.tick();
    }

    /// No load is folded across a store anyway, so a fence costs least just after one.
    fn fence_after(&mut self, store: Inst) {
        let next = self.cx.func().layout.next_inst(store);
        self.exposed.push(next.expect("a terminator follows"));
    }

    fn visit(&mut self, block: Block) {
        let (cx, func) = (self.cx, self.cx.func());
        if cx.graph().sole_pred(block).is_none() {
            self.path.join = self.tick();
        }
        self.samples.enter(func, block);
        for inst in func.layout.block_insts(block) {
            if Effects::is_pure(func, inst) {
                self.samples.evaluate(func, inst);
                continue;
            }
            let effect = cx.effect(inst);
            if must_stay(cx, inst, &effect) {
                self.fence(inst);
            }
            match Access::of(func, inst) {
                Some(access) if !release::is_fence(func, inst) => match access.is_store {
                    true => self.store(&access),
                    false => self.load(&access, block),
                },
                _ => {
                    self.samples.evaluate(func, inst);
                    if release::is_fence(func, inst) {
                        self.path.fence = self.tick();
                    } else if let Effect::Check = effect {
                        self.path.trap = self.tick();
                    }
                }
            }
        }
    }

    fn key(&self, access: &Access) -> Key {
        let func = self.cx.func();
        let opcode = ir::opcode(func, access.inst);
        Key {
            address: self.samples.get(func, access.pointer).bits(),
            offset: access.offset,
            ty: func.dfg.value_type(access.value),
            extension: Some(opcode).filter(|it| !matches!(it, Opcode::Load | Opcode::Store)),
        }
    }

    /// Whether Cranelift may still know, at `access`, what it learnt at `time`.
    fn is_remembered(&self, time: Time, access: &Access) -> bool {
        let last_store = self.last_stores[slot(access.region())];
        time > self.path.fence && last_store.is_none_or(|(store, _)| time >= store.time)
    }

    /// The access whose value Cranelift may take `access` to find in memory. Where an address is
    /// unknown that could be any, and a fence settles the matter.
    fn find(&mut self, access: &Access, key: Key) -> Option<Seen> {
        let doubtful = match key.address {
            Some(_) => self.path.unknown_access,
            None => self.path.access,
        };
        if self.is_remembered(doubtful, access) {
            self.fence(access.inst);
        }
        let seen = self.known.get(&key).copied();
        seen.filter(|seen| self.is_remembered(seen.time, access))
    }

    fn record(&mut self, access: &Access, key: Key, value: Sample) -> Seen {
        let (inst, time) = (access.inst, self.tick());
        let seen = Seen {
            inst,
            time,
            value,
            is_loaded: !access.is_store,
        };
        self.path.access = time;
        match key.address {
            Some(_) => self.know(key, seen),
            None => self.path.unknown_access = time,
        }
        seen
    }

    fn know(&mut self, key: Key, seen: Seen) {
        let old = self.known.insert(key, seen);
        self.undo.push(Undo::Known(key, old));
    }

    fn load(&mut self, load: &Access, block: Block) {
        let mut value = self.samples.loaded(self.cx.func(), load);
        let is_pure = load.is_speculatable()
            && load.flags.readonly()
            && ir::opcode(self.cx.func(), load.inst) == Opcode::Load;
        if !is_pure {
            let key = self.key(load);
            match self.find(load, key) {
                Some(seen) if self.may_merge(load, block, seen) => {
                    value = seen.value;
                    if !seen.is_loaded {
                        self.know(
                            key,
                            Seen {
                                is_loaded: true,
                                ..seen
                            },
                        );
                    }
                }
                found => {
                    found.inspect(|_| self.fence(load.inst));
                    self.record(load, key, value);
                }
            }
            if load.may_trap() {
                self.path.trap = self.tick();
            }
        }
        self.samples.set(load.value, value);
    }

    /// Whether `load`, in `block`, may take the value of `seen`.
    fn may_merge(&self, load: &Access, block: Block, seen: Seen) -> bool {
        let func = self.cx.func();
        let earlier = Access::of(func, seen.inst).expect("only accesses are recorded");
        if load.flags.readonly() && !earlier.is_store {
            return true;
        }
        // A later `readonly` load would take this value too, past all that the walk heeds.
        if load.flags.readonly() && release::READONLY_STARTS_AT_THE_LOAD {
            return false;
        }
        if earlier.region() != load.region() || self.may_miss_a_store(load, seen.time) {
            return false;
        }
        let region = load.region().map(|it| func.dfg.alias_regions[it].user_id);
        load.flags.readonly()
            || self.cx.promises().unshared.contains(region)
            || !self.may_cycle_without(block, ir::block_of(func, seen.inst))
            || self.merges_in_the_input(load, &earlier)
    }

    /// Whether a store that Cranelift takes to leave `load` alone, though only one of the two has a
    /// region, may have run since `time`.
    fn may_miss_a_store(&self, load: &Access, time: Time) -> bool {
        let (last, is_anywhere): (_, fn(&Census) -> bool) = match load.region() {
            None => (self.path.tagged_store, |it| it.has_tagged_store),
            Some(_) if release::PLAIN_STORES_ARE_FENCES => return false,
            Some(_) => (self.path.plain_store, |it| it.has_plain_store),
        };
        last > time || self.path.join > time && is_anywhere(self.census())
    }

    /// Whether some cycle may pass through `block` and not through its dominator `earlier`.
    fn may_cycle_without(&self, block: Block, earlier: Block) -> bool {
        let innermost = self.structure.loop_of(block);
        block != earlier
            && (innermost.is_some_and(|lp| !self.structure.contains(lp, earlier))
                || self.census().is_irreducible)
    }

    /// Whether Cranelift alone would merge the two if it does so now: triage has left them as they
    /// were, and with them all that could keep them apart.
    fn merges_in_the_input(&self, load: &Access, earlier: &Access) -> bool {
        let func = self.cx.func();
        let is_untouched = |access: &Access| self.cx.skips(ir::block_of(func, access.inst));
        let is_fixed = match func.dfg.value_def(load.pointer) {
            ValueDef::Param(block, _) => func.layout.entry_block() == Some(block),
            ValueDef::Result(inst, _) => Access::of(func, inst).is_some_and(|it| it.is_constant()),
            ValueDef::Union(..) => false,
        };
        is_untouched(load)
            && is_untouched(earlier)
            && is_fixed
            && !self.census().has_touched_fence
            && (load.region()).is_some_and(|it| !self.census().touched_regions.contains(it))
    }

    fn store(&mut self, store: &Access) {
        let func = self.cx.func();
        let (key, value) = (self.key(store), self.samples.get(func, store.value));
        let slot = slot(store.region());
        if let Some(last) = self.last_stores[slot].filter(|&last| self.may_kill(store, key, last)) {
            self.fence_after(last.0.inst);
        }
        match (self.find(store, key)).filter(|&seen| may_be_same(func, seen, value)) {
            Some(seen) if seen.is_loaded => self.fence(store.inst),
            Some(seen) => self.fence_after(seen.inst),
            None => {}
        }
        if store.region().is_none() && release::PLAIN_STORES_ARE_FENCES {
            self.path.fence = self.tick();
        }
        let seen = self.record(store, key, value);
        let last = self.last_stores[slot].replace((seen, key));
        self.undo.push(Undo::LastStore(slot, last));
        match store.region() {
            Some(_) => self.path.tagged_store = seen.time,
            None => self.path.plain_store = seen.time,
        }
    }

    /// Whether Cranelift may take `last`, the last store of its region, to be dead at `store`.
    fn may_kill(&self, store: &Access, key: Key, (last, last_key): (Seen, Key)) -> bool {
        let dfg = &self.cx.func().dfg;
        let address = key.address.and(last_key.address);
        last.time > self.path.fence.max(self.path.trap)
            && (address.is_none() || key.address == last_key.address)
            && Key { address, ..key }
                == Key {
                    address,
                    ..last_key
                }
            && dfg.insts[last.inst].memflags_trap_code(dfg) == store.flags.trap_code()
    }

    fn census(&self) -> &Census {
        (self.census).get_or_init(|| Census::of(self.cx, self.structure))
    }
}

/// Whether Cranelift may take `value` for the one that `seen` loaded or stored.
fn may_be_same(func: &Function, seen: Seen, value: Sample) -> bool {
    value.may_equal(seen.value)
        && (value != Sample::Rounded || ir::opcode(func, seen.inst).can_store())
}

/// What takes a look at the whole function, which few need.
#[derive(Default)]
struct Census {
    has_plain_store: bool,
    has_tagged_store: bool,
    is_irreducible: bool,
    /// Whether a fence or a store without a region has been removed, or lies where passes have been.
    has_touched_fence: bool,
    /// The regions of the other such stores.
    touched_regions: EntitySet<AliasRegion>,
}

impl Census {
    fn of(cx: &Context, structure: &Structure) -> Self {
        let (func, mut this) = (cx.func(), Self::default());
        for inst in (0..func.dfg.num_insts()).map(Inst::new) {
            let data = &func.dfg.insts[inst];
            let block = func.layout.inst_block(inst);
            let is_touched = || block.is_none_or(|block| !cx.skips(block));
            if release::is_fence(func, inst) {
                this.has_touched_fence |= is_touched();
            } else if data.opcode().can_store() {
                let region = data.alias_region(&func.dfg);
                this.has_plain_store |= block.is_some() && region.is_none();
                this.has_tagged_store |= block.is_some() && region.is_some();
                this.has_touched_fence |= region.is_none() && is_touched();
                this.touched_regions.extend(region.filter(|_| is_touched()));
            }
        }
        let mut passed = SecondaryMap::<Block, bool>::new();
        this.is_irreducible = structure.rpo().any(|block| {
            passed[block] = true;
            let mut succs = cx.graph().succs(block).iter();
            succs.any(|&succ| passed[succ] && !structure.dominates(succ, block))
        });
        this
    }
}
