//! Groups neighbouring accesses, so that one comparison serves for all of them.

use crate::alias::{Alias, Location, Object};
use crate::context::Context;
use crate::ir::{Access, Linear};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, Value};

/// Accesses off one base that are further apart than this are tested separately, since what lies
/// between them may be an array.
const MAX_GAP: i64 = 64;

/// Neighbouring accesses off one base.
pub(super) struct Cluster {
    /// The first of their bytes, and how far they reach from there.
    pub address: Linear,
    pub size: i64,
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
    /// `renamed` gives the loads that are assumed to equal earlier ones.
    pub(super) fn new(cx: &mut Context, access: Access, renamed: &[(Value, Linear)]) -> Self {
        let (location, ty) = (cx.location(&access), cx.isa().pointer_type());
        let numbering = &mut cx.tables.aliases.numbering;
        let address = numbering.address(cx.func, &access);
        Self {
            access,
            location,
            address: (numbering.substitute(address, ty, renamed)).unwrap_or(address),
        }
    }

    /// Whether the two are certain to share a byte.
    pub(super) fn overlaps(&self, cx: &Context, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|site| Location {
            address: Some(site.address),
            size: site.access.size(),
            ..Location::anywhere_in(Object::Untraced)
        });
        matches!(
            cx.tables.aliases.alias(&ours, &theirs),
            Alias::Must | Alias::Partial
        )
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

pub(super) fn cluster(sites: &[Site]) -> Vec<Cluster> {
    let mut sites = sites.to_vec();
    sites.sort_by_key(|site| site.address);
    let mut clusters = Vec::<Cluster>::new();
    for site in sites {
        let size = i64::from(site.access.size());
        if let Some(last) = clusters
            .last_mut()
            .filter(|last| last.address.base == site.address.base)
            && let Some(distance) = site.address.offset.checked_sub(last.address.offset)
            && distance <= last.size + MAX_GAP
        {
            last.size = last.size.max(distance + size);
            last.members.push(site);
        } else {
            clusters.push(Cluster {
                address: site.address,
                size,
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
        (cell.members.iter())
            .any(|site| aliases.alias(&site.location, &store.location) != Alias::No)
    });
    Some(store?.access.inst)
}

/// Whether the two look like `a[i]` and `a[j]`. If `j` sweeps the array, a test would fail.
pub(super) fn is_same_array(cx: &Context, cell: &Cluster, other: &Cluster) -> bool {
    let terms = |cluster: &Cluster| cx.tables.aliases.numbering.terms(cluster.address.base);
    let has_own_index = |ours, theirs| {
        let mut own = terms(ours)
            .filter(|&term| !terms(theirs).any(|their| their == term))
            .peekable();
        own.peek().is_some() && own.all(|(_, scale)| scale != 1)
    };
    has_own_index(cell, other) && has_own_index(other, cell)
}
