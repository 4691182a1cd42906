//! Looks for an access that repeats an earlier one, with nothing in between that may have hit it.
//!
//! Accesses are numbered in reverse postorder, and each path keeps the time of its last write to each
//! class of region. So an access costs one look-up, however far back its partner is.

use super::names::Name;
use crate::cfg::Structure;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::Access;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, GlobalValueData};

/// Regions share this many classes. One more is for accesses without a region.
const CLASSES: usize = 7;

/// The last writes to one class on a path.
#[derive(Clone, Copy, Default)]
struct Writes {
    time: u32,
    /// The base of the last write, and the time of the last one with another base.
    base: u32,
    time_elsewhere: u32,
}

#[derive(Clone, Copy, Default)]
struct Path {
    writes: [Writes; CLASSES + 1],
    last_call: u32,
}

/// The last access to an aligned group of eight bytes.
#[derive(Clone, Copy)]
struct Earlier {
    block: Block,
    time: u32,
    bytes: u8,
    stored: u8,
}

pub(super) struct Accesses {
    earlier: FxHashMap<(u32, i32), Earlier>,
    at_end: SecondaryMap<Block, Path>,
    path: Path,
    clock: u32,
    /// Whether stores with different bases may be known to be apart, and so are overlooked.
    knows_objects: bool,
}

impl Accesses {
    pub fn new(cx: &Context) -> Self {
        let is_symbol = |it: &GlobalValueData| matches!(it, GlobalValueData::Symbol { .. });
        let capacity = cx.func().dfg.num_insts() / 8;
        Self {
            earlier: FxHashMap::with_capacity_and_hasher(capacity, Default::default()),
            at_end: SecondaryMap::with_capacity(cx.func().dfg.num_blocks()),
            path: Path::default(),
            clock: 1,
            knows_objects: !cx.promises().params.is_empty()
                || cx.func().global_values.values().any(is_symbol),
        }
    }

    /// Takes the path into `block` on which the least has been written. One is enough for PRE.
    pub fn enter(&mut self, cx: &Context, block: Block) {
        let paths = cx.graph().preds(block).map(|edge| &self.at_end[edge.from]);
        let passed = paths.filter(|path| path.last_call > 0);
        let best = passed.min_by_key(|path| path.writes[CLASSES].time);
        self.path = best.copied().unwrap_or_default();
        self.path.last_call = self.path.last_call.max(1);
    }

    pub fn leave(&mut self, block: Block) {
        self.at_end[block] = self.path;
    }

    /// Moves past something that may write anywhere.
    pub fn clobber(&mut self) {
        self.clock += 1;
        self.path.last_call = self.clock;
        self.path.writes.fill(Writes {
            time: self.clock,
            base: 0,
            time_elsewhere: self.clock,
        });
    }

    /// Whether some access to `address` came before.
    pub fn has_seen(&self, address: Name) -> bool {
        self.earlier
            .contains_key(&(address.base, address.offset >> 3))
    }

    /// Moves past `access`, at `address` in `block`, and returns whether it repeats an earlier one.
    pub fn pass(
        &mut self,
        cx: &Context,
        structure: Option<&Structure>,
        block: Block,
        access: &Access,
        address: Name,
    ) -> bool {
        self.clock += 1;
        let class = access.region().map_or(CLASSES, |it| it.index() % CLASSES);
        let writes = self.path.writes[class];
        let bytes = (((1u32 << access.size().min(8)) - 1) << (address.offset & 7)) as u8;
        let mut own = Earlier {
            block,
            time: self.clock,
            bytes,
            stored: if access.is_store { bytes } else { 0 },
        };
        let entry = self.earlier.entry((address.base, address.offset >> 3));
        let earlier = entry.or_insert(Earlier {
            bytes: 0,
            stored: 0,
            ..own
        });
        // What reaches into a loop from outside is for the loop passes to weigh.
        let reaches = earlier.block == block
            || structure.is_some_and(|it| {
                it.loop_of(earlier.block) == it.loop_of(block)
                    && (it.dominates(earlier.block, block)
                        || cx.graph().succs(earlier.block).first() == Some(&block))
            });
        let is_intact = earlier.time >= writes.time
            || writes.base == address.base && earlier.time >= writes.time_elsewhere
            || (self.knows_objects || access.is_read_only()) && earlier.time > self.path.last_call;
        let may_be_dead = !access.may_trap() || cx.promises().traps_are_fatal;
        let repeats = reaches
            && match access.is_store {
                false => is_intact && bytes & !earlier.bytes == 0,
                // Every read-modify-write stores to what it has loaded.
                true if may_be_dead => {
                    earlier.time > self.path.last_call && bytes & earlier.stored != 0
                }
                true => is_intact && bytes & !earlier.stored == 0,
            };
        if reaches && is_intact {
            own.bytes |= earlier.bytes;
            own.stored |= earlier.stored;
        }
        *earlier = own;
        if access.is_store {
            self.note_store(class, address.base);
        }
        repeats
    }

    fn note_store(&mut self, class: usize, base: u32) {
        for (index, writes) in self.path.writes.iter_mut().enumerate() {
            if index == class || index == CLASSES || class == CLASSES {
                if writes.base != base {
                    (writes.base, writes.time_elsewhere) = (base, writes.time);
                }
                writes.time = self.clock;
            }
        }
    }
}
