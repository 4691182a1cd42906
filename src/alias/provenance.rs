//! Which object each pointer was computed from, and which objects escape.
//!
//! A pointer keeps its object through additions, block parameters and selections. It may be used
//! as an address, compared, or passed to a callee that does not capture it. Any other use lets the
//! object *escape*: from then on, pointers of unknown origin may lead to it.

use crate::cfg::Graph;
use crate::ir::{self, Effect, Effects, MemoryCall};
use crate::promises::ParamPromise;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, DebugTag, Function, GlobalValue, Inst, InstructionData, Opcode, StackSlot, Value,
};
use rustc_hash::FxHashSet;

/// Each round settles another level of loops whose parameters mix objects. Past this many, every
/// pointer is treated as of unknown origin.
const MAX_ROUNDS: usize = 8;

/// What a pointer was computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Object {
    /// A stack slot.
    Slot(StackSlot),
    /// A declared object, named by the first global value that refers to it.
    Symbol(GlobalValue),
    /// The parameter at this position, which was promised to alias nothing.
    Param(u32),
    /// None of those, so it leads only to memory that is not isolated.
    Other,
    /// Several of those, all of which have escaped.
    Mixed,
    /// The pointer has not been traced, and may lead anywhere.
    #[default]
    Untraced,
}

impl Object {
    fn is_identified(self) -> bool {
        matches!(self, Self::Slot(_) | Self::Symbol(_) | Self::Param(_))
    }
}

#[derive(Default)]
pub(super) struct Provenance {
    active: bool,
    objects: SecondaryMap<Value, Object>,
    escaped: FxHashSet<Object>,
    changed: bool,
}

impl Provenance {
    pub(super) fn compute(
        &mut self,
        func: &Function,
        graph: &Graph,
        effects: &Effects,
        params: &[ParamPromise],
    ) {
        self.objects.clear();
        self.escaped.clear();
        self.active = func.sized_stack_slots.values().any(|slot| slot.size > 0)
            || effects.object_count() > 1
            || params.iter().any(|param| param.no_alias);
        if !self.active {
            return;
        }

        let rpo = &graph.rpo();
        self.objects.resize(func.dfg.num_values());
        for (position, &param) in func.dfg.block_params(rpo[0]).iter().enumerate() {
            self.objects[param] = match params.get(position) {
                Some(promise) if promise.no_alias => Object::Param(position as u32),
                _ => Object::Other,
            };
        }
        for (slot, data) in &func.sized_stack_slots {
            if data.key.is_some() {
                self.escaped.insert(Object::Slot(slot));
            }
        }
        for _ in 0..MAX_ROUNDS {
            for inst in ir::insts_of(func, rpo) {
                if func.layout.prev_inst(inst).is_none() {
                    self.trace_params(func, graph, ir::block_of(func, inst));
                }
                self.trace_inst(func, effects, inst);
            }
            self.changed = false;
            for &block in rpo {
                self.trace_params(func, graph, block);
            }
            if !self.changed {
                return;
            }
        }
        self.active = false;
    }

    pub(super) fn is_active(&self) -> bool {
        self.active
    }

    #[inline]
    pub(super) fn object(&self, func: &Function, pointer: Value) -> Object {
        if !self.active {
            return Object::Other;
        }
        // An alias may lead to a newer value, about which less is known.
        match self.objects[pointer] {
            Object::Untraced => self.objects[func.dfg.resolve_aliases(pointer)],
            object => object,
        }
    }

    #[inline]
    pub(super) fn is_isolated(&self, object: Object) -> bool {
        matches!(object, Object::Slot(_) | Object::Param(_)) && !self.escaped.contains(&object)
    }

    #[inline]
    pub(super) fn are_distinct(&self, a: Object, b: Object) -> bool {
        a != b
            && a != Object::Untraced
            && b != Object::Untraced
            && (a.is_identified() && b.is_identified()
                || self.is_isolated(a)
                || self.is_isolated(b))
    }

    fn escape(&mut self, object: Object) {
        if object.is_identified() {
            self.escaped.insert(object);
        }
    }

    fn mix(&mut self, a: Object, b: Object) -> Object {
        self.escape(a);
        self.escape(b);
        Object::Mixed
    }

    fn either(&mut self, a: Object, b: Object) -> Object {
        match (a, b) {
            (Object::Untraced, known) | (known, Object::Untraced) => known,
            _ if a == b => a,
            _ => self.mix(a, b),
        }
    }

    fn trace_params(&mut self, func: &Function, graph: &Graph, block: Block) {
        let params = func.dfg.block_params(block);
        if params.is_empty() {
            return;
        }
        for edge in graph.preds(block) {
            for (&param, arg) in params
                .iter()
                .zip(edge.call(func).args(&func.dfg.value_lists))
            {
                let passed = arg
                    .as_value()
                    .map_or(Object::Other, |arg| self.object(func, arg));
                let merged = self.either(self.objects[param], passed);
                self.changed |= merged != self.objects[param];
                self.objects[param] = merged;
            }
        }
    }

    fn trace_inst(&mut self, func: &Function, effects: &Effects, inst: Inst) {
        let args = func.dfg.inst_args(inst);
        let arg = |this: &Self, position: usize| this.object(func, args[position]);
        let result = match func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, .. } => Object::Slot(stack_slot),
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                match effects.object(global_value) {
                    Some(found) if found.object.bounds_pointers => Object::Symbol(found.id),
                    _ => Object::Other,
                }
            }
            ref data => match (data.opcode(), effects.of(func, inst)) {
                (Opcode::Iadd, _) => match (arg(self, 0), arg(self, 1)) {
                    (Object::Other, pointer) | (pointer, Object::Other) => pointer,
                    (a, b) => self.mix(a, b),
                },
                (Opcode::Isub, _) => match (arg(self, 0), arg(self, 1)) {
                    (pointer, Object::Other) => pointer,
                    (a, b) => self.mix(a, b),
                },
                (Opcode::Select, _) => self.either(arg(self, 1), arg(self, 2)),
                (Opcode::Icmp, _) | (_, Effect::Load(_) | Effect::Branch) => Object::Other,
                (_, Effect::Store(_)) => {
                    self.escape(arg(self, 0));
                    Object::Other
                }
                (_, Effect::Call(callee)) if !callee.captures => match MemoryCall::of(func, inst) {
                    Some(call) => self.object(func, call.destination),
                    None => Object::Other,
                },
                (_, effect) => self.escape_operands(func, inst, &effect),
            },
        };
        for &value in func.dfg.inst_results(inst) {
            self.objects[value] = result;
        }
    }

    /// Lets all that `inst` uses or names escape, and gives the object of its results.
    fn escape_operands(&mut self, func: &Function, inst: Inst, effect: &Effect) -> Object {
        let mut result = Object::Other;
        ir::for_each_operand(func, inst, |operand| {
            let object = self.object(func, operand);
            if object != Object::Other {
                result = self.mix(object, Object::Other);
            }
        });
        if matches!(effect, Effect::Call(_) | Effect::Barrier | Effect::Exit) {
            for entry in func.dfg.user_stack_map_entries(inst).unwrap_or_default() {
                self.escape(Object::Slot(entry.slot));
            }
            for tag in func.debug_tags.get(inst) {
                if let DebugTag::StackSlot(slot) = *tag {
                    self.escape(Object::Slot(slot));
                }
            }
        }
        result
    }
}
