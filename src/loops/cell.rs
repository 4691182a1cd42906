//! The places in memory that a loop keeps coming back to.

use super::{Invariance, Loop, LoopMemory};
use crate::alias::Location;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::cost::{self, Pressure, STORE_TO_LOAD};
use crate::ir::{self, Access, Linear};
use alloc::vec::Vec;
use cranelift_codegen::ir::Inst;
use smallvec::SmallVec;

/// Past this many cells, those that are never loaded are left out.
const MANY_CELLS: usize = 1024;

/// The accesses of a loop to the same bytes, at an invariant address. If it stores to part of a word
/// that it also accesses whole, the accesses to the parts belong to the cell of the word.
pub(crate) struct Cell {
    /// The bytes.
    pub location: Location,
    /// The accesses, in reverse postorder.
    pub accesses: Vec<Access>,
    /// How far into the bytes each access starts.
    pub offsets: SmallVec<[u32; 4]>,
    /// Their instructions, sorted.
    insts: SmallVec<[Inst; 4]>,
}

impl Cell {
    /// Whether `inst` is one of the accesses.
    pub fn has(&self, inst: Inst) -> bool {
        self.insts.binary_search(&inst).is_ok()
    }

    /// An integer access to all the bytes, by preference a load, if others are to parts of them.
    pub fn whole(&self) -> Option<&Access> {
        let is_whole = |access: &Access| access.size() == self.location.size;
        let has_parts = !self.accesses.iter().all(is_whole);
        let mut accesses = self.loads().chain(self.stores());
        has_parts.then(|| accesses.find(|access| is_whole(access) && access.ty.is_int()))?
    }

    /// An access that touches all the bytes.
    pub fn model(&self) -> &Access {
        self.whole().unwrap_or(&self.accesses[0])
    }

    /// The slots per iteration that a register saves, with and without the stores leaving too.
    pub fn saving(&self, cx: &Context, lp: &Loop, pressure: &Pressure, sinks: bool) -> f32 {
        let first_store = self.stores().next().expect("the cell is stored to");
        let saving = |access: &Access| match access.is_store {
            true => 2.0 * f32::from(u8::from(sinks)),
            // Such a value is loaded for more than its update.
            false
                if pressure.is_steering(access.value)
                    || pressure.is_steering(first_store.value) =>
            {
                STORE_TO_LOAD
            }
            false => cost::reload(cx, access, first_store),
        };
        (self.accesses.iter())
            .map(|access| saving(access) * lp.frequency(cx, access.inst))
            .sum()
    }

    /// The accesses that write.
    pub fn stores(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| access.is_store)
    }

    /// The accesses that read.
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| !access.is_store)
    }
}

impl LoopMemory {
    /// The cells that the loop stores to, in the order of their first accesses.
    pub fn stored_cells(&self, cx: &Context, invariance: &Invariance) -> Vec<Cell> {
        let mut accesses = self.accesses.clone();
        accesses.retain(|(access, _)| invariance.contains(cx.func(), access.pointer));
        let words = Words::of(&accesses);
        let place = |own: &Location| {
            let (location, offset) = words.around(own).unwrap_or((*own, 0));
            (
                (location.address, location.size, location.region),
                location,
                offset,
            )
        };
        let loads = accesses.iter().filter(|(access, _)| !access.is_store);
        let loaded: FxHashSet<_> = loads.map(|(_, own)| place(own).0).collect();
        let mut cells = Vec::<Cell>::new();
        let mut known = FxHashMap::default();
        for (access, own) in accesses {
            let (key, location, offset) = place(&own);
            if cells.len() >= MANY_CELLS && !loaded.contains(&key) && !known.contains_key(&key) {
                continue;
            }
            let index = *known.entry(key).or_insert_with(|| {
                let location = Location {
                    readonly: false,
                    ..location
                };
                cells.push(Cell {
                    location,
                    accesses: Vec::new(),
                    offsets: SmallVec::new(),
                    insts: SmallVec::new(),
                });
                cells.len() - 1
            });
            cells[index].accesses.push(access);
            cells[index].offsets.push(offset);
        }
        cells.retain(|cell| cell.stores().next().is_some());
        for cell in &mut cells {
            cell.insts
                .extend(cell.accesses.iter().map(|access| access.inst));
            cell.insts.sort_unstable();
        }
        cells
    }
}

/// The integers that a loop accesses whole and stores to in part, by address, size and region.
#[derive(Default)]
struct Words(FxHashMap<(Linear, u32, Option<u32>), Location>);

impl Words {
    fn of(accesses: &[(Access, Location)]) -> Self {
        let stores = || accesses.iter().filter(|(access, _)| access.is_store);
        let narrowest = stores().map(|(store, _)| store.size()).min().unwrap_or(8);
        let mut candidates = Self::default();
        for &(access, location) in accesses {
            if ir::is_word(access.ty) && access.size() > narrowest {
                candidates.insert(location);
            }
        }
        let mut words = Self::default();
        for (_, part) in stores() {
            let word = candidates
                .around(part)
                .filter(|(word, _)| word.size > part.size);
            word.into_iter().for_each(|(word, _)| words.insert(word));
        }
        words
    }

    fn insert(&mut self, word: Location) {
        let key = word
            .address
            .map(|address| (address, word.size, word.region));
        self.0.extend(key.map(|key| (key, word)));
    }

    /// The widest word that holds `part`, and how far into it that starts.
    fn around(&self, part: &Location) -> Option<(Location, u32)> {
        let start = part.address.filter(|_| !self.0.is_empty())?;
        let sizes = [8, 4, 2].into_iter().filter(|&size| size >= part.size);
        let mut places = sizes.flat_map(|size| (0..=size - part.size).map(move |at| (size, at)));
        places.find_map(|(size, at)| {
            let offset = start.offset.checked_sub(at.into())?;
            Some((
                *self
                    .0
                    .get(&(Linear { offset, ..start }, size, part.region))?,
                at,
            ))
        })
    }
}
