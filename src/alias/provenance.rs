//! Which object each pointer was computed from, and which objects escape.
//!
//! A pointer keeps its object through additions, block parameters and selections. It may be used
//! as an address, compared, subtracted from a pointer into the same object, or passed to a callee
//! that does not capture it. Any other use lets the object *escape*: from then on, pointers of
//! unknown origin may lead to it.
//!
//! CLIF does not forbid `slot + (p - slot)`. The difference can only be had once the slot has
//! escaped, and only by way of memory or a callee. So a pointer is taken to stay in its slot if
//! the slot has not escaped, or if its [`Offset`] owes nothing to either.
//!
//! # Edits
//!
//! What is recorded is true of the values that the program computes, however it comes to compute
//! them. So after a pass only the new values are traced. Tracing all again regains precision.

use super::escape::{Escapes, Exposure};
use crate::cfg::Graph;
use crate::ir::{self, Effect, Effects, MemoryCall};
use crate::promises::{ParamPromise, Params};
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, Function, GlobalValue, Inst, InstructionData, Opcode, StackSlot, Value, ValueDef,
};

/// Each round settles another level of loops. Past this many, block parameters are given up on.
const MAX_ROUNDS: usize = 8;

/// What a pointer was computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Object {
    /// A stack slot.
    Slot(StackSlot),
    /// A stack slot that escapes later, as an access sees it that no escape can precede.
    Unescaped(StackSlot),
    /// A declared object, named by the first global value that refers to it.
    Symbol(GlobalValue),
    /// The parameter at this position, which was promised to alias nothing.
    Param(u32),
    /// None of those, so it leads only to memory that is not isolated.
    Other,
    /// As [`Self::Other`], and it leads to no slot but these, which had escaped by then.
    Exposed(Exposure),
    /// Several of those, all of which have escaped.
    Mixed,
    /// The pointer has not been traced, and may lead anywhere.
    #[default]
    Untraced,
}

impl Object {
    /// The slot, if it is one.
    pub fn slot(self) -> Option<StackSlot> {
        match self {
            Self::Slot(slot) | Self::Unescaped(slot) => Some(slot),
            _ => None,
        }
    }

    fn is_identified(self) -> bool {
        matches!(
            self,
            Self::Slot(_) | Self::Unescaped(_) | Self::Symbol(_) | Self::Param(_)
        )
    }
}

/// What has been added to the address of an object; for a value without one, the value itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Offset {
    Constant(i32),
    /// It is computed from constants and the function's parameters, which are older than its slots.
    Local,
    /// It may depend on the address of any slot that has escaped.
    #[default]
    Foreign,
}

impl Offset {
    fn combine(self, other: Self, fold: impl FnOnce(i32, i32) -> Option<i32>) -> Self {
        match (self, other) {
            (Self::Foreign, _) | (_, Self::Foreign) => Self::Foreign,
            (Self::Constant(a), Self::Constant(b)) => {
                fold(a, b).map_or(Self::Local, Self::Constant)
            }
            _ => Self::Local,
        }
    }
}

/// A value, as the address of an object plus an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub object: Object,
    pub offset: Offset,
}

impl Origin {
    const UNKNOWN: Self = Self::new(Object::Other, Offset::Foreign);
    const MIXED: Self = Self::new(Object::Mixed, Offset::Foreign);
    const LOCAL: Self = Self::new(Object::Other, Offset::Local);

    const fn new(object: Object, offset: Offset) -> Self {
        Self { object, offset }
    }

    fn is_traced(self) -> bool {
        self.object != Object::Untraced
    }

    /// Whether learning more about a loop cannot make it any less precise.
    fn is_final(self) -> bool {
        self == Self::UNKNOWN || self == Self::MIXED
    }
}

/// Where a value is defined.
#[derive(Clone, Copy)]
enum Definition {
    Inst(Inst),
    Param(Value),
}

/// The function, as tracing reads it.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub func: &'a Function,
    pub graph: &'a Graph,
    pub effects: &'a Effects,
    pub params: &'a [ParamPromise],
}

#[derive(Default)]
pub(super) struct Provenance {
    active: bool,
    origins: SecondaryMap<Value, Origin>,
    pub escapes: Escapes,
    /// How many values and instructions the function had when it was last traced.
    traced: (usize, usize),
    /// The definitions that may have to be traced again.
    unsettled: Vec<Definition>,
}

impl Provenance {
    /// Forgets the last function.
    pub(super) fn reset(&mut self) {
        (self.active, self.traced) = (false, (0, 0));
        self.escapes.reset();
    }

    pub(super) fn forget(&mut self) {
        self.traced = (0, 0);
    }

    /// Traces the whole function.
    pub(super) fn compute(&mut self, input: Input) {
        let Input { func, params, .. } = input;
        self.reset();
        self.origins.clear();
        self.traced = (func.dfg.num_values(), func.dfg.num_insts());
        self.active = func.sized_stack_slots.values().any(|slot| slot.size > 0)
            || input.effects.object_count() > 1
            || params.iter().any(|param| param.no_alias);
        if !self.active {
            return;
        }

        let rpo = input.graph.rpo();
        self.origins.resize(func.dfg.num_values());
        for (position, &param) in func.dfg.block_params(rpo[0]).iter().enumerate() {
            self.origins[param] = match params.get(position) {
                Some(promise) if promise.no_alias => {
                    Origin::new(Object::Param(position as u32), Offset::Local)
                }
                _ => Origin::LOCAL,
            };
        }
        for (slot, data) in &func.sized_stack_slots {
            if data.key.is_some() {
                self.escapes.publish(slot);
            }
        }
        self.unsettled.clear();
        let mut passed = EntitySet::with_capacity(func.dfg.num_blocks());
        // Nothing ahead of the first parameter that a back edge feeds can change.
        let mut in_doubt = false;
        for &block in &rpo {
            let is_header = input.graph.preds(block).any(|it| !passed.contains(it.from));
            passed.insert(block);
            for &param in func
                .dfg
                .block_params(block)
                .iter()
                .filter(|_| block != rpo[0])
            {
                self.trace_param(input, param, is_header);
                in_doubt |= is_header;
                if in_doubt {
                    self.unsettled.push(Definition::Param(param));
                }
            }
            for inst in func.layout.block_insts(block) {
                if self.trace_inst(input, inst).may_change && in_doubt {
                    self.unsettled.push(Definition::Inst(inst));
                }
            }
        }
        self.settle(input);
        self.escapes.find_exposures(func, input.graph, &rpo);
    }

    /// Traces what has been added to the function. Returns whether all was traced again instead.
    pub(super) fn catch_up(&mut self, input: Input) -> bool {
        let (dfg, (values, insts)) = (&input.func.dfg, self.traced);
        let is_done = values > 0 && (!self.active || self.trace_additions(input, values, insts));
        if !is_done {
            self.compute(input);
        }
        self.traced = (dfg.num_values(), dfg.num_insts());
        !is_done
    }

    /// Fails if that is no cheaper than starting again, or if an isolated object seems to escape.
    fn trace_additions(&mut self, input: Input, values: usize, insts: usize) -> bool {
        let (func, dfg) = (input.func, &input.func.dfg);
        if dfg.num_insts() > 2 * insts {
            return false;
        }
        let is_live = |block: Block| input.graph.is_reachable(block);
        let params = (values..dfg.num_values()).map(Value::new).filter(|&value| {
            dfg.value_is_attached(value)
                && matches!(dfg.value_def(value), ValueDef::Param(block, _) if is_live(block))
        });
        let insts = (insts..dfg.num_insts()).map(Inst::new);
        let insts = insts.filter(|&inst| func.layout.inst_block(inst).is_some_and(is_live));
        let mut added = core::mem::take(&mut self.unsettled);
        added.clear();
        added.extend(
            params
                .map(Definition::Param)
                .chain(insts.map(Definition::Inst)),
        );

        // The order is only roughly that of the data flow, so an operand may have to be waited for.
        let escaped = self.escapes.count();
        let is_settled = (0..MAX_ROUNDS).any(|_| !self.sweep(input, &added));
        let is_traced = |value: Value| self.origin(func, value).is_traced();
        let is_complete = added.iter().all(|&definition| match definition {
            Definition::Inst(inst) => dfg.inst_args(inst).iter().copied().all(is_traced),
            Definition::Param(param) => incoming(input, param).flatten().all(is_traced),
        });
        self.unsettled = added;
        self.escapes.discard_sites();
        is_settled && is_complete && self.escapes.count() == escaped
    }

    fn settle(&mut self, input: Input) {
        let mut unsettled = core::mem::take(&mut self.unsettled);
        let changes = |_| {
            let changed = self.sweep(input, &unsettled);
            // Each argument has been seen by now, and none can bring a further object.
            unsettled.retain(|definition| match *definition {
                Definition::Param(param) => !self.origins[param].is_final(),
                Definition::Inst(_) => true,
            });
            changed
        };
        if (0..MAX_ROUNDS).all(changes) {
            for &definition in &unsettled {
                if let Definition::Param(param) = definition {
                    let block = ir::defining_block(input.func, param).expect("a parameter");
                    self.origins[param] = self.mix(self.origins[param], Origin::MIXED, block);
                }
            }
            self.sweep(input, &unsettled);
        }
        self.unsettled = unsettled;
    }

    /// Traces `definitions` once more, and returns whether that changed anything.
    fn sweep(&mut self, input: Input, definitions: &[Definition]) -> bool {
        let mut changed = false;
        for &definition in definitions {
            changed |= match definition {
                Definition::Param(param) => self.trace_param(input, param, false),
                Definition::Inst(inst) => self.trace_inst(input, inst).changed,
            };
        }
        changed
    }

    pub(super) fn is_active(&self) -> bool {
        self.active
    }

    #[inline]
    pub(super) fn origin(&self, func: &Function, value: Value) -> Origin {
        if !self.active {
            return Origin::UNKNOWN;
        }
        match self.origins[value] {
            origin if origin.is_traced() => origin,
            _ => self.origins[func.dfg.resolve_aliases(value)],
        }
    }

    /// The object that `pointer` leads to, wherever it is used.
    #[inline]
    pub(super) fn object(&self, func: &Function, pointer: Value) -> Object {
        match self.origin(func, pointer) {
            Origin {
                object: object @ (Object::Slot(_) | Object::Param(_)),
                offset: Offset::Foreign,
            } if !self.is_isolated(object) => Object::Mixed,
            origin => origin.object,
        }
    }

    /// The object that `pointer` leads to when the load, store or call `inst` uses it.
    #[inline]
    pub(super) fn object_at(&self, func: &Function, pointer: Value, inst: Inst) -> Object {
        if !self.escapes.has_late_slots() {
            return self.object(func, pointer);
        }
        let (origin, exposure) = (self.origin(func, pointer), self.escapes.exposure(inst));
        match (origin.object, self.object(func, pointer)) {
            (Object::Slot(slot), _) if self.escapes.is_yet_to_escape(slot, exposure) => {
                Object::Unescaped(slot)
            }
            (Object::Other, _) if origin.offset != Offset::Foreign => {
                Object::Exposed(Exposure::NONE)
            }
            (_, Object::Other | Object::Mixed) if exposure != Exposure::ALL => {
                Object::Exposed(exposure)
            }
            (_, object) => object,
        }
    }

    #[inline]
    pub(super) fn is_isolated(&self, object: Object) -> bool {
        matches!(object, Object::Slot(_) | Object::Param(_)) && !self.escapes.contains(object)
    }

    #[inline]
    pub(super) fn are_distinct(&self, a: Object, b: Object) -> bool {
        match (a, b) {
            _ if a == b => false,
            (Object::Untraced, _) | (_, Object::Untraced) => false,
            _ if a.slot().is_some() && a.slot() == b.slot() => false,
            (Object::Exposed(exposure), Object::Slot(slot) | Object::Unescaped(slot))
            | (Object::Slot(slot) | Object::Unescaped(slot), Object::Exposed(exposure)) => {
                !self.escapes.is_exposed(slot, exposure)
            }
            _ => {
                a.is_identified() && b.is_identified() || self.is_isolated(a) || self.is_isolated(b)
            }
        }
    }

    fn mix(&mut self, a: Origin, b: Origin, block: Block) -> Origin {
        self.escapes.add(a.object, block, None);
        self.escapes.add(b.object, block, None);
        Origin::MIXED
    }

    fn either(&mut self, a: Origin, b: Origin, block: Block) -> Origin {
        match (a.is_traced(), b.is_traced()) {
            (false, _) => b,
            (_, false) => a,
            _ if a.object != b.object => self.mix(a, b, block),
            _ => Origin::new(
                a.object,
                (a.offset).combine(b.offset, |a, b| (a == b).then_some(a)),
            ),
        }
    }

    /// Returns whether the origin of `param` has changed.
    fn trace_param(&mut self, input: Input, param: Value, varies: bool) -> bool {
        let block = ir::defining_block(input.func, param).expect("a parameter");
        let mut merged = self.origins[param];
        for arg in incoming(input, param) {
            let passed = arg.map_or(Origin::UNKNOWN, |arg| self.origin(input.func, arg));
            if passed != merged {
                merged = self.either(merged, passed, block);
            }
        }
        if varies {
            // Taking a counter for a constant would only cost a round.
            merged.offset = merged.offset.combine(Offset::Local, |_, _| None);
        }
        core::mem::replace(&mut self.origins[param], merged) != merged
    }

    fn trace_inst(&mut self, input: Input, inst: Inst) -> Traced {
        let func = input.func;
        let is_pure = Effects::is_pure(func, inst);
        let origin = match is_pure {
            true => self.evaluate(input, inst),
            false => self.trace_effect(input, inst),
        };
        let mut changed = false;
        for &value in func.dfg.inst_results(inst) {
            changed |= core::mem::replace(&mut self.origins[value], origin) != origin;
        }
        Traced {
            changed,
            may_change: !origin.is_final() && !func.dfg.inst_args(inst).is_empty(),
        }
    }

    /// The origin of the results of the pure instruction `inst`.
    fn evaluate(&mut self, input: Input, inst: Inst) -> Origin {
        let func = input.func;
        let (data, block) = (&func.dfg.insts[inst], ir::block_of(func, inst));
        let ty = || func.dfg.value_type(func.dfg.first_result(inst));
        match *data {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => return Origin::new(Object::Slot(stack_slot), Offset::Constant(offset.into())),
            InstructionData::UnaryImm { imm, .. } => {
                let small = i32::try_from(ir::sign_extend(imm.bits(), ty()));
                return Origin::new(Object::Other, small.map_or(Offset::Local, Offset::Constant));
            }
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                return match input.effects.object(global_value) {
                    Some(found) if found.object.bounds_pointers => {
                        Origin::new(Object::Symbol(found.id), Offset::Local)
                    }
                    _ => Origin::LOCAL,
                };
            }
            // These are the frame's registers, and the addresses of dynamic slots.
            InstructionData::NullAry { .. } | InstructionData::DynamicStackAddr { .. } => {
                return Origin::UNKNOWN;
            }
            _ => {}
        }
        let args = data.arguments(&func.dfg.value_lists);
        if !args.iter().all(|&arg| self.origin(func, arg).is_traced()) {
            return Origin::default();
        }
        let arg = |position: usize| self.origin(func, args[position]);
        let is_integer = |origin: Origin| !origin.object.is_identified();
        // Narrow sums wrap before an `i32` does.
        let fold = |sum: Option<i32>| sum.filter(|_| ty().bits() >= 32);
        match data.opcode() {
            Opcode::Icmp => Origin::LOCAL,
            Opcode::Select => self.either(arg(1), arg(2), block),
            Opcode::Iadd => {
                let (a, b) = (arg(0), arg(1));
                let offset = a.offset.combine(b.offset, |a, b| fold(a.checked_add(b)));
                match (is_integer(a), is_integer(b)) {
                    (_, true) => Origin::new(a.object, offset),
                    (true, false) => Origin::new(b.object, offset),
                    (false, false) => self.mix(a, b, block),
                }
            }
            Opcode::Isub => {
                let (a, b) = (arg(0), arg(1));
                let offset = a.offset.combine(b.offset, |a, b| fold(a.checked_sub(b)));
                match is_integer(b) {
                    true => Origin::new(a.object, offset),
                    false if a.object == b.object => Origin::new(Object::Other, offset),
                    false => self.mix(a, b, block),
                }
            }
            _ => args
                .iter()
                .fold(Origin::LOCAL, |result, &arg| match self.origin(func, arg) {
                    origin if !is_integer(origin) => self.mix(origin, result, block),
                    origin if origin.offset == Offset::Foreign => Origin::UNKNOWN,
                    _ => result,
                }),
        }
    }

    /// Records what `inst` lets escape, and gives the origin of its results.
    fn trace_effect(&mut self, input: Input, inst: Inst) -> Origin {
        let (func, block) = (input.func, ir::block_of(input.func, inst));
        let escape = |this: &mut Self, value: Value| {
            let object = this.origin(func, value).object;
            this.escapes.add(object, block, Some(inst));
        };
        // Describing an access in full would cost more than all the rest.
        match func.dfg.insts[inst] {
            InstructionData::Load { .. } if !input.effects.is_barrier(func, inst) => {
                return Origin::UNKNOWN;
            }
            InstructionData::Store {
                args: [value, _], ..
            } if !input.effects.is_barrier(func, inst) => {
                escape(self, value);
                return Origin::UNKNOWN;
            }
            _ => {}
        }
        match input.effects.of(func, inst) {
            Effect::Branch => {}
            Effect::Call(callee) if callee.captured_arguments() != Params::ALL => {
                if let Some(call) = MemoryCall::of(func, inst) {
                    return self.origin(func, call.destination);
                }
                for (position, &arg) in func.dfg.inst_variable_args(inst).iter().enumerate() {
                    if callee.captured_arguments().contains(position) {
                        escape(self, arg);
                    }
                }
            }
            _ => {
                ir::for_each_operand(func, inst, |operand| escape(self, operand));
                for slot in ir::named_slots(func, inst) {
                    self.escapes.publish(slot);
                }
            }
        }
        Origin::UNKNOWN
    }
}

/// The outcome of tracing an instruction.
struct Traced {
    changed: bool,
    /// Whether its origin may yet change with those of its operands.
    may_change: bool,
}

/// The argument for `param` on each edge, or `None` where a `try_call` produces it.
fn incoming(input: Input, param: Value) -> impl Iterator<Item = Option<Value>> {
    let ValueDef::Param(block, position) = input.func.dfg.value_def(param) else {
        unreachable!("{param} is a parameter")
    };
    (input.graph.preds(block)).map(move |edge| input.graph.arg(input.func, edge, position))
}
