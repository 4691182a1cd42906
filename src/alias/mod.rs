//! Alias analysis: whether two accesses may touch the same bytes.
//!
//! Three independent arguments can keep two accesses apart:
//!
//! - **Regions.** The front end guarantees that accesses with different alias regions never
//!   overlap. An access without a region may overlap any other.
//! - **Objects.** A pointer computed from one stack slot or declared object stays inside it. If the address
//!   of a slot never escapes, no other pointer reaches it, and neither does a callee.
//! - **Addresses.** Two addresses with one base differ by a known constant.
//!
//! The third compares *names*. It holds for two accesses that see the same execution of each leaf
//! of the base, as two accesses in one trip of a loop do. A client that looks across a back edge
//! must check that the leaves are defined outside the loop, or use [`Location::widened`].

mod provenance;
mod set;
mod translate;

pub use provenance::Object;
pub use set::LocationSet;

use crate::cfg::Graph;
use crate::ir::{self, Access, Atom, Effect, Effects, Linear, MemoryCall, Numbering, ObjectRef};
use crate::promises::{DataObject, ParamPromise, Reach};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, StackSlot, Type, Value};
use provenance::Provenance;

/// How two locations relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    /// They share no byte.
    No,
    /// Nothing is known.
    May,
    /// They share some bytes, but not all.
    Partial,
    /// They are the same bytes.
    Must,
}

/// Some bytes of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The address of the first byte, or `None` for anywhere in the object and region.
    pub address: Option<Linear>,
    /// How many bytes there are.
    pub size: u32,
    /// The `user_id` of their alias region.
    pub region: Option<u32>,
    /// What the address was computed from.
    pub object: Object,
    /// Whether they are read by a `readonly` load.
    pub readonly: bool,
}

impl Location {
    /// The same object and region, at any address.
    pub fn widened(self) -> Self {
        Self {
            address: None,
            size: 0,
            ..self
        }
    }

    /// How far into these bytes `inner` starts, if it lies wholly within them.
    pub fn offset_of(&self, inner: &Self) -> Option<u32> {
        let (outer, start) = (self.address?, inner.address?);
        let offset = u32::try_from(start.offset.wrapping_sub(outer.offset)).ok()?;
        (outer.base == start.base && offset.checked_add(inner.size)? <= self.size).then_some(offset)
    }

    fn regions_differ(&self, region: Option<u32>) -> bool {
        matches!((self.region, region), (Some(a), Some(b)) if a != b)
    }

    /// Whether a store in `region` is able to change these bytes.
    fn yields_to(&self, region: Option<u32>) -> bool {
        // Wasmtime initialises GC objects with stores and reads them back as `readonly`.
        if self.readonly {
            self.region == region
        } else {
            !self.regions_differ(region)
        }
    }
}

/// Answers alias queries about one function.
#[derive(Default)]
pub struct AliasAnalysis {
    /// The effects of instructions.
    pub effects: Effects,
    /// The numbers of values.
    pub numbering: Numbering,
    provenance: Provenance,
    pointer_type: Type,
}

impl AliasAnalysis {
    /// Forgets all numbers, ready for another function.
    pub(crate) fn reset(&mut self, pointer_type: Type) {
        self.pointer_type = pointer_type;
        self.numbering.reset();
    }

    /// Finds what each pointer was computed from. Later edits cost precision, not correctness.
    pub(crate) fn trace_pointers(
        &mut self,
        func: &Function,
        graph: &Graph,
        params: &[ParamPromise],
    ) {
        (self.provenance).compute(func, graph, &self.effects, params);
    }

    /// The type of addresses.
    pub fn pointer_type(&self) -> Type {
        self.pointer_type
    }

    /// Whether any pointer is computed from a slot, a symbol or a promised parameter.
    pub(crate) fn tracks_objects(&self) -> bool {
        self.provenance.is_active()
    }

    /// The bytes that `access` touches.
    pub fn location(&mut self, func: &Function, access: &Access) -> Location {
        let address = self.numbering.address(func, access);
        let mut object = self.object(func, access.pointer);
        if object == Object::Other && self.effects.object_count() > 0 {
            let within = self.within_object(address, access.size());
            object = within.map_or(object, |found| Object::Symbol(found.id));
        }
        Location {
            address: Some(address),
            size: access.size(),
            region: region_id(func, access),
            object,
            readonly: access.flags.readonly(),
        }
    }

    /// What `pointer` was computed from.
    pub fn object(&self, func: &Function, pointer: Value) -> Object {
        self.provenance.object(func, pointer)
    }

    /// Whether `object` is reached only through pointers known to be computed from it.
    pub fn is_isolated(&self, object: Object) -> bool {
        self.provenance.is_isolated(object)
    }

    /// Whether `object` is a slot that no other thread, trap handler or caller can see.
    pub fn is_private(&self, object: Object) -> bool {
        matches!(object, Object::Slot(_)) && self.is_isolated(object)
    }

    /// The slot that `address` lies in and the offset into it, if both are constant.
    pub fn slot_offset(&self, address: Linear) -> Option<(StackSlot, i64)> {
        let mut terms = self.numbering.terms(address.base);
        match (terms.next()?, terms.next()) {
            (
                (
                    &Atom::Operation {
                        shape: InstructionData::StackAddr { stack_slot, .. },
                        ..
                    },
                    1,
                ),
                None,
            ) => Some((stack_slot, address.offset)),
            _ => None,
        }
    }

    /// The declared object in which `size` bytes at `address` lie, at a constant offset. That is
    /// the `offset` of the result.
    pub fn within_object(&self, address: Linear, size: u32) -> Option<ObjectRef> {
        let mut terms = self.numbering.terms(address.base);
        let (Some((Atom::Operation { shape, .. }, 1)), None) = (terms.next(), terms.next()) else {
            return None;
        };
        let InstructionData::UnaryGlobalValue { global_value, .. } = *shape else {
            return None;
        };
        let found = self.effects.object(global_value)?;
        let offset = found.offset.checked_add(address.offset)?;
        (found.object.contains(offset, size)).then_some(ObjectRef { offset, ..found })
    }

    /// What has been declared about `object`, if it is a symbol's.
    pub fn declaration(&self, object: Object) -> Option<DataObject> {
        match object {
            Object::Symbol(global) => self.effects.object(global).map(|found| found.object),
            _ => None,
        }
    }

    /// How `a` and `b` relate.
    pub fn alias(&self, a: &Location, b: &Location) -> Alias {
        if a.regions_differ(b.region) || self.provenance.are_distinct(a.object, b.object) {
            return Alias::No;
        }
        let (Some(first), Some(second)) = (a.address, b.address) else {
            return Alias::May;
        };
        let overlap_at = |distance: i64| {
            let distance = ir::sign_extend(distance, self.pointer_type);
            -i64::from(b.size) < distance && distance < i64::from(a.size)
        };
        let distance = second.offset.wrapping_sub(first.offset);
        if first.base != second.base {
            let apart = self
                .index_distances(first, second)
                .is_some_and(|all| !all.iter().any(|d| overlap_at(d.wrapping_add(distance))));
            if apart { Alias::No } else { Alias::May }
        } else if distance == 0 && a.size == b.size {
            Alias::Must
        } else if overlap_at(distance) {
            Alias::Partial
        } else {
            Alias::No
        }
    }

    /// The possible distances between two bases that differ only in an extended index, as
    /// `p + uextend(i)` and `p + uextend(i + 4)` do. The narrow sum may or may not wrap.
    fn index_distances(&self, a: Linear, b: Linear) -> Option<[i64; 3]> {
        let odd_one_out = |ours: Linear, theirs: Linear| {
            let terms = self.numbering.terms(ours.base);
            let mut odd =
                terms.filter(|&term| !self.numbering.terms(theirs.base).any(|t| t == term));
            match (odd.next()?, odd.next()) {
                (
                    (
                        Atom::Operation {
                            shape,
                            from,
                            operands,
                            ..
                        },
                        scale,
                    ),
                    None,
                ) if matches!(shape.opcode(), Opcode::Uextend | Opcode::Sextend) => {
                    let index = operands[0];
                    Some(((shape.opcode(), *from, scale, index.base), index.offset))
                }
                _ => None,
            }
        };
        let ((kind, first), (other_kind, second)) = (odd_one_out(a, b)?, odd_one_out(b, a)?);
        let (_, from, scale, _) = kind;
        (kind == other_kind && from.bits() < 64).then(|| {
            [-1, 0, 1]
                .map(|wraps: i64| (second - first + (wraps << from.bits())).wrapping_mul(scale))
        })
    }

    /// Whether a store to `written` may change what a load of `read` yields.
    pub fn store_clobbers(&self, written: &Location, read: &Location) -> bool {
        read.yields_to(written.region) && self.alias(written, read) != Alias::No
    }

    /// Whether `inst` may change what a load of `location` yields.
    pub fn may_write(&mut self, func: &Function, inst: Inst, location: &Location) -> bool {
        match self.effects.of(func, inst) {
            // Regions settle most queries, and need no number.
            Effect::Store(store) if location.yields_to(region_id(func, &store)) => {
                let written = self.location(func, &store);
                self.alias(&written, location) != Alias::No
            }
            _ if location.readonly => false,
            Effect::Call(callee) => match MemoryCall::of(func, inst) {
                Some(call) => self.span_overlaps(func, call.destination, call.size, location),
                None => self.call_reaches(func, inst, &callee.writes, location),
            },
            Effect::Barrier => self.barrier_reaches(func, inst, location),
            _ => false,
        }
    }

    /// Whether `inst` may read `location`. Trapping does not count as reading.
    pub fn may_read(&mut self, func: &Function, inst: Inst, location: &Location) -> bool {
        match self.effects.of(func, inst) {
            Effect::Load(load) if !location.regions_differ(region_id(func, &load)) => {
                let read = self.location(func, &load);
                self.alias(&read, location) != Alias::No
            }
            Effect::Call(callee) => match MemoryCall::of(func, inst) {
                Some(call) if call.fills => false,
                Some(call) => self.span_overlaps(func, call.source, call.size, location),
                None => self.call_reaches(func, inst, &callee.reads, location),
            },
            Effect::Barrier => self.barrier_reaches(func, inst, location),
            // A tail call's arguments escape, so it reads no more than a return exposes.
            Effect::Exit => !self.is_private(location.object),
            _ => false,
        }
    }

    fn span_overlaps(
        &mut self,
        func: &Function,
        pointer: Value,
        size: Option<u32>,
        location: &Location,
    ) -> bool {
        let span = Location {
            address: size.map(|_| self.numbering.number(func, pointer)),
            size: size.unwrap_or(0),
            region: None,
            object: self.object(func, pointer),
            readonly: false,
        };
        self.alias(&span, location) != Alias::No
    }

    fn call_reaches(
        &self,
        func: &Function,
        call: Inst,
        reach: &Reach,
        location: &Location,
    ) -> bool {
        let through_arguments = || self.is_passed(func, call, location.object);
        let at_all = || !self.is_isolated(location.object) || through_arguments();
        match reach {
            Reach::Nothing => false,
            Reach::Arguments => through_arguments(),
            Reach::Regions(ids) => location.region.is_none_or(|id| ids.contains(&id)) && at_all(),
            Reach::Anything => at_all(),
        }
    }

    fn barrier_reaches(&self, func: &Function, inst: Inst, location: &Location) -> bool {
        !self.is_private(location.object) || self.is_passed(func, inst, location.object)
    }

    fn is_passed(&self, func: &Function, inst: Inst, object: Object) -> bool {
        func.dfg.inst_args(inst).iter().any(|&arg| {
            func.dfg.value_type(arg) == self.pointer_type
                && !self.provenance.are_distinct(self.object(func, arg), object)
        })
    }
}

/// The `user_id` of the region of `access`, which is what identifies a region.
pub fn region_id(func: &Function, access: &Access) -> Option<u32> {
    let region = access.region()?;
    Some(func.dfg.alias_regions[region].user_id)
}
