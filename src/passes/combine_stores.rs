//! Makes one store of neighbouring stores of constants.
//!
//! ```text
//! istore16 notrap 0, v0+4
//! istore16 notrap 4, v0+6           =>      istore32 notrap 0x40000, v0+4
//! ```
//!
//! The stores must be unable to fault, and have the same flags. They are combined where the last
//! one stands, so the others are delayed: only past `notrap` accesses that miss their bytes.
//!
//! One sweep over MemorySSA's access lists, with a few stores waiting at a time.

use crate::alias::{Alias, Location};
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access};
use crate::remark::Transform;
use cranelift_codegen::ir::{InstBuilder, Type};
use smallvec::SmallVec;

/// How many stores may be waiting for a neighbour.
const MAX_WAITING: usize = 8;

#[derive(Clone, Copy)]
struct Constant {
    store: Access,
    location: Location,
    bits: u64,
}

pub(crate) fn run(cx: &mut Context) {
    let mut waiting = SmallVec::<[Constant; MAX_WAITING]>::new();
    for block in cx.graph().rpo() {
        waiting.clear();
        let mut next = cx.memory().first_effect(block).filter(|_| !cx.skips(block));
        while let Some(inst) = next {
            next = cx.memory().next_effect(inst);
            let Some(access) = cx
                .access(inst)
                .filter(|it| !it.may_trap() && cx.can_replace(it))
            else {
                waiting.clear();
                continue;
            };
            let bits = ir::constant(cx.func(), access.value)
                .filter(|_| access.is_store && access.size() < 8);
            if waiting.is_empty() && bits.is_none() {
                continue;
            }
            let location = cx.location(&access);
            waiting.retain(|other| cx.aliases().alias(&other.location, &location) == Alias::No);
            let Some(bits) = bits else { continue };
            let mut own = Constant {
                store: access,
                location,
                bits: ir::zero_extend(bits, access.ty),
            };
            while let Some((at, both)) =
                (waiting.iter().enumerate()).find_map(|(at, it)| Some((at, join(it, &own)?)))
                && cx.attempt(Transform::CombineStores, None, Some(waiting[at].store.inst))
            {
                own = replace(cx, &waiting.remove(at), &own, both);
            }
            if waiting.len() == MAX_WAITING {
                waiting.remove(0);
            }
            waiting.extend(Some(own).filter(|own| own.store.size() < 8));
        }
    }
}

/// Whether `earlier` lies below `later`, and the constant for both, if one store is cheaper.
fn join(earlier: &Constant, later: &Constant) -> Option<(bool, u64)> {
    let (first, second, size) = (
        earlier.location.address?,
        later.location.address?,
        later.store.size(),
    );
    let flags = |it: &Constant| (it.store.region(), it.store.flags.explicit_endianness());
    if first.base != second.base
        || earlier.store.size() != size
        || size == 8
        || flags(earlier) != flags(later)
    {
        return None;
    }
    let (below, low, high) = match second.offset.wrapping_sub(first.offset) {
        distance if distance == size.into() => (true, earlier, later),
        distance if distance == -i64::from(size) => (false, later, earlier),
        _ => return None,
    };
    let bits = low.bits | high.bits << (8 * size);
    // A longer constant takes an instruction of its own.
    let is_cheap = size < 4 || i32::try_from(bits as i64).is_ok();
    is_cheap.then_some((below, bits))
}

fn replace(
    cx: &mut Context,
    earlier: &Constant,
    later: &Constant,
    (below, bits): (bool, u64),
) -> Constant {
    let ty = Type::int_with_byte_size(2 * later.store.size() as u16).expect("at most eight bytes");
    let lower = if below { earlier.store } else { later.store };
    let inst = cx.insert(later.store.inst, |at| {
        let value = edit::integer(at, ty, bits as i64);
        at.ins().store(
            lower.speculative_flags(),
            value,
            lower.pointer,
            lower.offset,
        )
    });
    cx.inherit_origin(later.store.inst, inst);
    cx.remove_inst(earlier.store.inst);
    cx.remove_inst(later.store.inst);
    let store = cx.access(inst).expect("it is as plain as the two were");
    let location = Location {
        size: store.size(),
        ..if below {
            earlier.location
        } else {
            later.location
        }
    };
    Constant {
        store,
        location,
        bits,
    }
}
