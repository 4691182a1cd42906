//! Stores of floats' bits, and of constants side by side.

use crate::compat::release;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Access};
use crate::remark::Transform;
use cranelift_codegen::ir::{Endianness, Inst, InstBuilder, Opcode, Type};
use smallvec::SmallVec;

/// How many stores wait for a neighbour.
const MAX_WAITING: usize = 8;

/// Stores of constants that cannot trap, off one pointer, which nothing since could have seen.
#[derive(Default)]
pub(super) struct Run(SmallVec<[(Access, u64); MAX_WAITING]>);

impl Run {
    /// Moves past `inst`, which is not pure.
    pub fn pass(&mut self, cx: &mut Context, inst: Inst) {
        let Some(mut store) = cx.access(inst).filter(|it| it.is_store) else {
            return self.0.clear();
        };
        store_float(cx, &store);
        let is_plain = ir::is_word(store.ty) && cx.can_replace(&store);
        self.0.retain(|(earlier, _)| {
            let gap = i64::from(store.offset) - i64::from(earlier.offset);
            let is_apart = gap >= earlier.size().into() || -gap >= store.size().into();
            earlier.pointer == store.pointer && is_apart && !store.may_trap()
        });
        let constant = ir::constant(cx.func(), store.value);
        let Some(bits) = constant.filter(|_| is_plain && !store.may_trap()) else {
            return;
        };
        let mut bits = ir::zero_extend(bits, store.ty);
        while let Some(at) = self.0.iter().position(|it| are_halves(&it.0, &store))
            && cx.attempt(Transform::Peephole, None, Some(store.inst))
        {
            (store, bits) = merge(cx, self.0.remove(at), (store, bits));
        }
        if self.0.len() == MAX_WAITING {
            self.0.remove(0);
        }
        self.0.push((store, bits));
    }
}

/// Whether the two make up a word that is aligned, as far as their offsets show.
fn are_halves(a: &Access, b: &Access) -> bool {
    let [ours, theirs] = [a, b].map(|it| release::switch(it.flags, |it| it.aligned = false));
    a.ty == b.ty && a.size() < 8 && ours == theirs && a.offset ^ b.offset == a.size() as i32
}

/// Replaces two stores by one, in the place of the `later`.
fn merge(cx: &mut Context, earlier: (Access, u64), later: (Access, u64)) -> (Access, u64) {
    let (first, second) = (earlier.0, later.0);
    let is_little = cx.isa().endianness() == Endianness::Little;
    let (low, high) = match (first.offset < second.offset) == is_little {
        true => (earlier.1, later.1),
        false => (later.1, earlier.1),
    };
    let (bits, offset) = (
        low | high << first.ty.bits(),
        first.offset.min(second.offset),
    );
    let ty = Type::int(2 * first.ty.bits() as u16).expect("the halves are small");
    let flags = release::switch(first.flags, |it| it.aligned = false);
    let merged = cx.insert(second.inst, |at| {
        let value = edit::integer(at, ty, bits as i64);
        at.ins().store(flags, value, second.pointer, offset)
    });
    cx.inherit_origin(second.inst, merged);
    cx.remove_inst(first.inst);
    cx.remove_inst(second.inst);
    (cx.access(merged).expect("it is a store"), bits)
}

fn store_float(cx: &mut Context, store: &Access) {
    let func = cx.func();
    let cast = ir::defining_inst(func, store.value).and_then(|it| ir::scalar_bitcast(func, it));
    if let Some(source) = cast.filter(|_| matches!(store.size(), 4 | 8))
        && ir::opcode(func, store.inst) == Opcode::Store
        && func.dfg.value_type(source).is_float()
        && cx.can_replace(store)
        && cx.attempt(Transform::Peephole, None, Some(store.inst))
    {
        // The pointer is another operand, even if it is the same value.
        let mut operands = [source, store.pointer].into_iter();
        cx.map_operands(store.inst, |old| operands.next().unwrap_or(old));
    }
}
