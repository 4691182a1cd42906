//! Many locations, indexed so that asking about overlap does not visit them all.

use super::{Alias, AliasAnalysis, Location, Object};
use crate::ir::Base;
use alloc::vec::Vec;
use cranelift_codegen::ir::Inst;

/// A query gives up, and reports an overlap, after this many entries that it could not skip.
const MAX_PROBES: usize = 256;

/// The widest plain access, in bytes.
const MAX_SIZE: i64 = 64;

/// Locations of different classes overlap only if one of them is `Plain`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Untraced,
    Plain,
    Region(u32),
    Isolated(Object),
}

type Key = (Class, Base, i64);

/// The locations of some loads or stores, such as those of one loop.
#[derive(Default)]
pub struct LocationSet {
    entries: Vec<(Key, Location, Inst)>,
}

impl LocationSet {
    /// Indexes the locations that these instructions touch. Each must have an address.
    pub fn new(aliases: &AliasAnalysis, all: impl Iterator<Item = (Inst, Location)>) -> Self {
        let mut entries: Vec<_> = all
            .map(|(inst, location)| (key(aliases, &location), location, inst))
            .collect();
        entries.sort_by_key(|entry| entry.0);
        Self { entries }
    }

    /// An instruction that may touch `query` and that `matters` accepts. If the search is cut
    /// short, it is one that was not ruled out.
    pub fn find(
        &self,
        aliases: &AliasAnalysis,
        query: &Location,
        mut matters: impl FnMut(Inst, &Location) -> bool,
    ) -> Option<Inst> {
        let (class, base, offset) = key(aliases, query);
        let classes = |first: Class, last: Class| {
            let start = self.entries.partition_point(|entry| entry.0.0 < first);
            start..self.entries.partition_point(|entry| entry.0.0 <= last)
        };
        let ranges = match class {
            Class::Untraced => [0..self.entries.len(), 0..0],
            Class::Plain => [classes(Class::Untraced, Class::Region(u32::MAX)), 0..0],
            Class::Region(_) => [
                classes(class, class),
                classes(Class::Untraced, Class::Plain),
            ],
            Class::Isolated(_) => [
                classes(class, class),
                classes(Class::Untraced, Class::Untraced),
            ],
        };
        // Offsets near either end of their range wrap round, and so cannot be skipped in order.
        let ordered = query.address.is_some() && i32::try_from(offset.saturating_mul(2)).is_ok();
        let mut probes = 0;
        for range in ranges {
            let mut rest = &self.entries[range];
            while let Some(&((class, their_base, their_offset), location, inst)) = rest.first() {
                let skip_to =
                    |offset| rest.partition_point(|entry| entry.0 <= (class, base, offset));
                let next = match ordered && their_base == base {
                    true if their_offset <= offset - MAX_SIZE => skip_to(offset - MAX_SIZE),
                    true if their_offset >= offset + i64::from(query.size) => skip_to(i64::MAX),
                    _ if aliases.alias(query, &location) == Alias::No => {
                        probes += 1;
                        if probes > MAX_PROBES {
                            return Some(inst);
                        }
                        1
                    }
                    _ if matters(inst, &location) => return Some(inst),
                    _ => 1,
                };
                rest = &rest[next..];
            }
        }
        None
    }
}

fn key(aliases: &AliasAnalysis, location: &Location) -> Key {
    let class = match (location.object, location.region) {
        (Object::Untraced, _) => Class::Untraced,
        (object, _) if aliases.is_isolated(object) => Class::Isolated(object),
        (_, Some(region)) => Class::Region(region),
        (_, None) => Class::Plain,
    };
    let address = location.address.unwrap_or_default();
    (class, address.base, address.offset)
}
