//! Which bytes some blocks touch, so that a load that nothing overlaps needs no search.

use crate::alias::Location;
use crate::context::Context;
use crate::ir::{self, Access, Base};
use cranelift_codegen::ir::{Block, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many edges into a join are tried for another name of an address.
const MAX_EDGES: usize = 4;

/// Bytes are filed in lines of this many.
const LINE: i64 = u64::BITS as i64;

/// A bit for each byte of a line.
#[derive(Clone, Copy, Default)]
struct Touched {
    once: u64,
    twice: u64,
}

pub(crate) struct Census {
    accesses: Vec<Access>,
    lines: FxHashMap<(Base, i64), Touched>,
}

impl Census {
    pub(crate) fn of(cx: &mut Context, blocks: &[Block]) -> Self {
        let accesses: Vec<_> = ir::insts_of(cx.func(), blocks)
            .filter_map(|inst| cx.access(inst))
            .filter(|access| !access.is_constant())
            .collect();
        let mut lines = FxHashMap::<_, Touched>::default();
        lines.reserve(accesses.len());
        for access in &accesses {
            let address = cx.address(access);
            let size = access.size().min(u64::BITS);
            let bytes = ((1u128 << size) - 1) << address.offset.rem_euclid(LINE);
            let first = address.offset.div_euclid(LINE);
            for (line, bytes) in [(first, bytes as u64), (first + 1, (bytes >> LINE) as u64)] {
                if bytes != 0 {
                    let touched = lines.entry((address.base, line)).or_default();
                    touched.twice |= touched.once & bytes;
                    touched.once |= bytes;
                }
            }
        }
        Self { accesses, lines }
    }

    /// The loads, other than of constants, in the order of the blocks.
    pub(crate) fn loads(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| !access.is_store)
    }

    /// Whether another access touches the first byte of `load`, by that name or the one that it has
    /// in a predecessor of some join.
    pub(crate) fn has_partner(&self, cx: &mut Context, load: &Access) -> bool {
        let location = cx.location(load);
        let is_shared = |there: Location| {
            there.address.is_some_and(|address| {
                let line = (address.base, address.offset.div_euclid(LINE));
                let Touched { once, twice } = self.lines.get(&line).copied().unwrap_or_default();
                let bytes = if there == location { twice } else { once };
                bytes >> address.offset.rem_euclid(LINE) & 1 == 1
            })
        };
        let base = cx.address(load).base;
        let leaves = SmallVec::<[Value; 4]>::from_slice(cx.tables.aliases.numbering.leaves(base));
        is_shared(location)
            || leaves.into_iter().any(|leaf| {
                let ValueDef::Param(join, _) = cx.func().dfg.value_def(leaf) else {
                    return false;
                };
                let edges: SmallVec<[_; MAX_EDGES]> =
                    cx.graph().preds(join).take(MAX_EDGES).collect();
                (edges.into_iter()).any(|edge| is_shared(cx.translate(location, edge)))
            })
    }
}
