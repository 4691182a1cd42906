//! Groups neighbouring accesses, so that one comparison serves for all of them.

use crate::alias::{Alias, Location};
use crate::context::Context;
use crate::ir::{Access, Linear};
use crate::loops::{Body, Invariance};
use cranelift_codegen::ir::{Inst, Value};

/// Accesses off one base that are further apart than this are tested separately, since what lies
/// between them may be an array.
const MAX_GAP: i64 = 64;

/// The bytes from `pointer + start` up to `pointer + end`, over all trips.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub pointer: Value,
    pub start: i64,
    pub end: i64,
}

/// Neighbouring accesses off one base.
pub(super) struct Cluster {
    pub extent: Extent,
    pub address: Linear,
    pub is_invariant: bool,
    pub members: Vec<Site>,
}

#[derive(Clone, Copy)]
pub(super) struct Site {
    pub access: Access,
    pub location: Location,
    /// The address, with loads that are assumed equal given one name.
    pub address: Linear,
}

impl Site {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let distance = other.address.offset.wrapping_sub(self.address.offset);
        self.address.base == other.address.base
            && -i64::from(other.access.size()) < distance
            && distance < self.access.size().into()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let shape = |site: &Self| {
            (
                site.address,
                site.access.ty,
                site.access.flags.explicit_endianness(),
            )
        };
        shape(self) == shape(other)
    }
}

/// `renamed` gives the loads that are assumed to equal earlier ones.
pub(super) fn site(cx: &mut Context, access: Access, renamed: &[(Value, Linear)]) -> Site {
    let (location, ty) = (cx.location(&access), cx.isa().pointer_type());
    let numbering = &mut cx.tables.aliases.numbering;
    let address = numbering.address(cx.func, &access);
    Site {
        access,
        location,
        address: numbering
            .substitute(address, ty, renamed)
            .unwrap_or(address),
    }
}

pub(super) fn cluster(
    cx: &Context,
    body: &Body,
    invariance: &Invariance,
    sites: &[Site],
) -> Vec<Cluster> {
    let mut sites = sites.to_vec();
    sites.sort_by_key(|site| site.address);
    let mut clusters = Vec::<Cluster>::new();
    for site in sites {
        let (offset, size) = (i64::from(site.access.offset), i64::from(site.access.size()));
        if let Some(last) = clusters
            .last_mut()
            .filter(|last| last.address.base == site.address.base)
            && let Some(distance) = site.address.offset.checked_sub(last.address.offset)
            && distance <= last.extent.end - last.extent.start + MAX_GAP
        {
            last.extent.end = last.extent.end.max(last.extent.start + distance + size);
            last.members.push(site);
        } else {
            clusters.push(Cluster {
                extent: Extent {
                    pointer: site.access.pointer,
                    start: offset,
                    end: offset + size,
                },
                address: site.address,
                is_invariant: invariance.contains(cx.func(), body, site.access.pointer),
                members: vec![site],
            });
        }
    }
    clusters
}

/// A store of `other` that may overlap an access of `cell`.
pub(super) fn conflict(cx: &mut Context, cell: &Cluster, other: &Cluster) -> Option<Inst> {
    let aliases = cx.aliases();
    let mut stores = other.members.iter().filter(|site| site.access.is_store);
    let store = stores.find(|store| {
        cell.members
            .iter()
            .any(|site| aliases.alias(&site.location, &store.location) != Alias::No)
    });
    Some(store?.access.inst)
}

/// Whether the two look like `a[i]` and `a[j]`, where `j` sweeps the array. A test would fail.
pub(super) fn is_same_array(cx: &Context, cell: &Cluster, other: &Cluster) -> bool {
    let terms = |cluster: &Cluster| cx.tables.aliases.numbering.terms(cluster.address.base);
    let has_own_index = |ours, theirs| {
        let mut own = terms(ours)
            .filter(|&term| !terms(theirs).any(|their| their == term))
            .peekable();
        own.peek().is_some() && own.all(|(_, scale)| scale != 1)
    };
    !other.is_invariant && has_own_index(cell, other) && has_own_index(other, cell)
}
