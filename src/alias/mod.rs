//! Alias analysis: whether two accesses may touch the same bytes.
//!
//! Four independent arguments can keep two accesses apart:
//!
//! - **Regions.** The front end guarantees that accesses with different alias regions never
//!   overlap. An access without a region may overlap any other.
//! - **Objects.** A pointer computed from one stack slot or declared object stays inside it. Until
//!   the address of a slot escapes, no other pointer reaches it, and neither does a callee.
//! - **Scopes.** The test ahead of a versioned loop has shown that they miss each other.
//! - **Addresses.** Two addresses with one base differ by a known constant.
//!
//! The last compares *names*. It holds for two accesses that see the same execution of each leaf
//! of the base, as two accesses in one iteration of a loop do. A client that looks across a back edge
//! must check that the leaves are defined outside the loop, or use [`Location::widened`].

mod escape;
mod provenance;
mod scope;
mod set;
mod translate;

pub use escape::Exposure;
pub use provenance::Object;
pub(crate) use provenance::{Offset, Origin};
pub use scope::Scope;
pub use set::LocationSet;

use crate::cfg::Graph;
use crate::ir::{self, Access, Atom, Effect, Effects, Linear, MemoryCall, Numbering, ObjectRef};
use crate::promises::{DataObject, ParamPromise, Params, Reach};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value,
};
use provenance::{Input, Provenance};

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
    /// Whether they are read by a `readonly` load, or from a read-only object.
    pub readonly: bool,
    /// What a loop's entry test has proved about them, if the query is about one execution of it.
    pub scope: Option<Scope>,
}

impl Location {
    /// Any bytes of `object`.
    pub fn anywhere_in(object: Object) -> Self {
        Self {
            address: None,
            size: 0,
            region: None,
            object,
            readonly: false,
            scope: None,
        }
    }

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
    scopes: SecondaryMap<Inst, Option<Scope>>,
    pointer_type: Type,
}

impl AliasAnalysis {
    /// Forgets all numbers, ready for another function.
    pub(crate) fn reset(&mut self, pointer_type: Type) {
        self.pointer_type = pointer_type;
        self.numbering.reset();
        self.provenance.reset();
        self.scopes.clear();
    }

    /// Finds what each pointer was computed from, or just each that edits have added.
    /// Returns whether older answers may have changed.
    pub(crate) fn trace_pointers(
        &mut self,
        func: &Function,
        graph: &Graph,
        params: &[ParamPromise],
    ) -> bool {
        let input = Input {
            func,
            graph,
            effects: &self.effects,
            params,
        };
        self.provenance.catch_up(input)
    }

    /// Has the next trace start afresh. Until then the old answers stand.
    pub(crate) fn forget_pointers(&mut self) {
        self.provenance.forget();
    }

    /// Has `copy` touch no slot that `inst` cannot.
    pub(crate) fn inherit_exposure(&mut self, inst: Inst, copy: Inst) {
        self.provenance.escapes.inherit(inst, copy);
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
        let bytes = self.bytes_at(func, access.inst, access.pointer, address, access.size());
        Location {
            region: region_id(func, access),
            readonly: access.is_read_only() || !access.is_store && self.is_immutable(bytes.object),
            ..bytes
        }
    }

    /// The bytes from `pointer` on that the call `inst` touches: `size` of them, if that is known.
    pub(crate) fn span(
        &mut self,
        func: &Function,
        inst: Inst,
        pointer: Value,
        size: Option<u32>,
    ) -> Location {
        let address = self.numbering.number(func, pointer);
        match size {
            Some(size) => self.bytes_at(func, inst, pointer, address, size),
            None => Location::anywhere_in(self.provenance.object_at(func, pointer, inst)),
        }
    }

    #[inline]
    fn bytes_at(
        &self,
        func: &Function,
        inst: Inst,
        pointer: Value,
        address: Linear,
        size: u32,
    ) -> Location {
        let mut object = self.provenance.object_at(func, pointer, inst);
        if matches!(object, Object::Other | Object::Exposed(_)) && self.effects.object_count() > 0 {
            let within = self.within_object(address, size);
            object = within.map_or(object, |found| Object::Symbol(found.id));
        }
        Location {
            address: Some(address),
            size,
            ..Location::anywhere_in(object)
        }
    }

    /// `pointer` as an object and an offset into it.
    #[inline]
    pub(crate) fn origin(&self, func: &Function, pointer: Value) -> Origin {
        self.provenance.origin(func, pointer)
    }

    /// The slots that may have escaped once `inst`, which is not pure, has run.
    #[inline]
    pub(crate) fn exposure(&self, inst: Inst) -> Exposure {
        self.provenance.escapes.exposure(inst)
    }

    /// The slots that may have escaped at the start and at the end of `block`. This is only good
    /// until the first edit to the edges after pointers were traced anew.
    pub(crate) fn exposures(&self, block: Block) -> [Exposure; 2] {
        self.provenance.escapes.exposures(block)
    }

    /// Whether `exposure` includes `slot`.
    #[inline]
    pub(crate) fn is_exposed(&self, slot: StackSlot, exposure: Exposure) -> bool {
        self.provenance.escapes.is_exposed(slot, exposure)
    }

    /// An instruction through which the address of `slot` escapes.
    pub(crate) fn leak(&self, slot: StackSlot) -> Option<Inst> {
        self.provenance.escapes.leak(slot)
    }

    /// Whether `object` is a slot that has not escaped when `inst`, which is not pure, runs.
    #[inline]
    pub fn is_private_at(&self, object: Object, inst: Inst) -> bool {
        (object.slot()).is_some_and(|slot| !self.is_exposed(slot, self.exposure(inst)))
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
    ///
    /// For the object of a [`Location`], that holds up to its access and in every loop around it.
    /// To look further ahead, use [`Self::is_private_at`].
    #[inline]
    pub fn is_private(&self, object: Object) -> bool {
        match object {
            Object::Slot(_) => self.is_isolated(object),
            _ => matches!(object, Object::Unescaped(_)),
        }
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

    /// Whether `location` lies wholly within a slot, at a constant offset.
    pub(crate) fn is_in_slot(&self, func: &Function, location: &Location) -> bool {
        let place = location
            .address
            .and_then(|address| self.slot_offset(address));
        place.is_some_and(|(slot, offset)| {
            let room = i64::from(func.sized_stack_slots[slot].size) - i64::from(location.size);
            (0..=room).contains(&offset)
        })
    }

    /// How far `address` lies into a slot, if it is the sum of that slot's address and other terms.
    pub(crate) fn index_into_slot(&mut self, address: Linear) -> Option<Linear> {
        let is_slot =
            |&(part, scale): &(Linear, i64)| scale == 1 && self.slot_offset(part).is_some();
        let (slot, _) = self.numbering.parts(address.base).find(is_slot)?;
        (self.numbering).add_scaled(address, slot, -1, self.pointer_type)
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

    /// Whether `object` was declared read-only.
    #[inline]
    pub(crate) fn is_immutable(&self, object: Object) -> bool {
        self.declaration(object).is_some_and(|data| data.readonly)
    }

    /// How `a` and `b` relate.
    pub fn alias(&self, a: &Location, b: &Location) -> Alias {
        if a.regions_differ(b.region) || self.provenance.are_distinct(a.object, b.object) {
            return Alias::No;
        }
        if (a.scope.zip(b.scope)).is_some_and(|(a, b)| a.excludes(b)) {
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
        read.yields_to(written.region)
            && !self.is_immutable(read.object)
            && self.alias(written, read) != Alias::No
    }

    /// Whether `inst` may change what a load of `location` yields.
    pub fn may_write(&mut self, func: &Function, inst: Inst, location: &Location) -> bool {
        match self.effects.of(func, inst) {
            _ if self.is_immutable(location.object) => false,
            // Regions settle most queries, and need no number.
            Effect::Store(store) if location.yields_to(region_id(func, &store)) => {
                self.access_overlaps(func, &store, location)
            }
            _ if location.readonly => false,
            Effect::Call(callee) => match MemoryCall::of(func, inst) {
                Some(call) => self.span_overlaps(func, inst, call.destination, call.size, location),
                None => self.call_reaches(
                    func,
                    inst,
                    &callee.writes,
                    callee.written_arguments(),
                    location,
                ),
            },
            Effect::Barrier => self.barrier_reaches(func, inst, location),
            _ => false,
        }
    }

    /// Whether `inst` may read `location`. Trapping does not count as reading.
    pub fn may_read(&mut self, func: &Function, inst: Inst, location: &Location) -> bool {
        match self.effects.of(func, inst) {
            Effect::Load(load) if !location.regions_differ(region_id(func, &load)) => {
                self.access_overlaps(func, &load, location)
            }
            Effect::Call(callee) => match MemoryCall::of(func, inst) {
                Some(call) if call.fills => false,
                Some(call) => self.span_overlaps(func, inst, call.source, call.size, location),
                None => {
                    self.call_reaches(func, inst, &callee.reads, callee.read_arguments(), location)
                }
            },
            Effect::Barrier => self.barrier_reaches(func, inst, location),
            // A tail call's arguments escape, so it reads no more than a return exposes.
            Effect::Exit => !self.is_private_at(location.object, inst),
            _ => false,
        }
    }

    #[inline]
    fn access_overlaps(&mut self, func: &Function, access: &Access, location: &Location) -> bool {
        let object = self.provenance.object_at(func, access.pointer, access.inst);
        if self.provenance.are_distinct(object, location.object) {
            return false;
        }
        let mut own = self.location(func, access);
        own.scope = location.scope.and_then(|_| self.scope(access.inst));
        self.alias(&own, location) != Alias::No
    }

    fn span_overlaps(
        &mut self,
        func: &Function,
        call: Inst,
        pointer: Value,
        size: Option<u32>,
        location: &Location,
    ) -> bool {
        let span = self.span(func, call, pointer, size);
        self.alias(&span, location) != Alias::No
    }

    fn call_reaches(
        &self,
        func: &Function,
        call: Inst,
        reach: &Reach,
        through: Params,
        location: &Location,
    ) -> bool {
        let through_arguments = || {
            let args = func.dfg.inst_variable_args(call).iter().enumerate();
            let args = args.filter(|&(position, _)| through.contains(position));
            self.is_among(func, call, args.map(|(_, &arg)| arg), location.object)
        };
        let at_all = || {
            !self.is_isolated(location.object) && !self.is_private_at(location.object, call)
                || through_arguments()
        };
        match reach {
            Reach::Nothing => false,
            Reach::Arguments => through_arguments(),
            Reach::Regions(ids) => location.region.is_none_or(|id| ids.contains(&id)) && at_all(),
            Reach::Anything => at_all(),
        }
    }

    fn barrier_reaches(&self, func: &Function, inst: Inst, location: &Location) -> bool {
        let operands = func.dfg.inst_args(inst).iter().copied();
        !self.is_private_at(location.object, inst)
            || self.is_among(func, inst, operands, location.object)
    }

    /// Whether one of these `operands` of `inst` may point into `object`.
    fn is_among(
        &self,
        func: &Function,
        inst: Inst,
        mut operands: impl Iterator<Item = Value>,
        object: Object,
    ) -> bool {
        operands.any(|arg| {
            func.dfg.value_type(arg) == self.pointer_type
                && !self
                    .provenance
                    .are_distinct(self.provenance.object_at(func, arg, inst), object)
        })
    }
}

/// The `user_id` of the region of `access`, which is what identifies a region.
pub fn region_id(func: &Function, access: &Access) -> Option<u32> {
    let region = access.region()?;
    Some(func.dfg.alias_regions[region].user_id)
}
