//! The effects model: the one place where opcodes are classified.
//!
//! An instruction matters to a memory optimiser in three ways. It may read or write memory. It
//! may trap, and whatever traps *observes* all memory but private slots, since a handler can look
//! at it. Or it may be a barrier, across which no access moves.
//!
//! Cranelift's own predicates do not answer this directly: calls claim neither to load nor to
//! trap, loads and stores trap according to their flags, and `bitcast` carries memory flags
//! without touching memory.

use super::symbols::{ObjectRef, Objects};
use super::{Access, constant};
use crate::collections::FxHashMap;
use crate::compat::release::Switches;
use crate::promises::{CallEffects, Callee, DataObject, Reach, Regions, Symbol};
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{
    ExternalName, FuncRef, Function, GlobalValue, Inst, InstructionData, LibCall, MemFlagsData,
    Opcode, SigRef, Value,
};

static UNKNOWN: CallEffects = CallEffects::UNKNOWN;

/// What an instruction does besides computing its results.
#[derive(Clone, Copy, Debug)]
pub enum Effect<'a> {
    /// Nothing.
    Pure,
    /// It may trap, depending on its operands alone: a conditional trap, a division and the like.
    Check,
    /// It reads memory.
    Load(Access),
    /// It writes memory.
    Store(Access),
    /// It calls a function that may come back.
    Call(&'a CallEffects),
    /// It orders all accesses: an atomic, a fence, a volatile access and the like.
    Barrier,
    /// It reads or writes the pinned register, and so keeps its place.
    Register,
    /// It passes control to another block.
    Branch,
    /// It leaves the function, by returning, tail-calling or trapping.
    Exit,
}

impl Effect<'_> {
    /// Whether it may read memory.
    pub fn reads(&self) -> bool {
        match self {
            Self::Load(_) | Self::Barrier => true,
            Self::Call(callee) => callee.reads != Reach::Nothing,
            _ => false,
        }
    }

    /// Whether it may write memory.
    pub fn writes(&self) -> bool {
        match self {
            Self::Store(_) | Self::Barrier => true,
            Self::Call(callee) => callee.writes != Reach::Nothing,
            _ => false,
        }
    }

    /// Whether it may trap, unwind or hang instead of completing.
    pub fn may_trap(&self) -> bool {
        match self {
            Self::Load(access) | Self::Store(access) => access.may_trap(),
            Self::Call(callee) => callee.may_trap || !callee.returns,
            Self::Check | Self::Barrier => true,
            Self::Pure | Self::Register | Self::Branch | Self::Exit => false,
        }
    }

    /// Whether it may throw an exception, after which the program goes on even if traps are fatal.
    pub fn may_unwind(&self) -> bool {
        matches!(self, Self::Call(callee) if callee.may_trap)
    }

    /// Whether it may change which memory is mapped, or synchronise with another thread.
    pub fn is_barrier(&self) -> bool {
        match self {
            Self::Barrier => true,
            Self::Call(callee) => callee.writes == Reach::Anything,
            _ => false,
        }
    }

    /// Whether it can be deleted when nothing uses its results.
    pub fn is_removable(&self) -> bool {
        matches!(self, Self::Pure | Self::Load(_) | Self::Call(_))
            && !self.writes()
            && !self.may_trap()
    }
}

/// Classifies the instructions of one function.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    callees: PrimaryMap<FuncRef, CallEffects>,
    /// The effects that were declared for indirect calls.
    signatures: FxHashMap<SigRef, CallEffects>,
    volatile: Regions,
    objects: Objects,
    may_return_twice: bool,
}

impl Effects {
    /// Prepares to classify `func`, given the known callees and the volatile regions.
    pub fn reset(
        &mut self,
        func: &Function,
        known: &FxHashMap<Callee, CallEffects>,
        volatile: &Regions,
    ) {
        self.volatile.clone_from(volatile);
        self.objects.clear();
        self.signatures.clear();
        self.may_return_twice = super::may_return_twice(func, known);
        self.callees.clear();
        for (callee, data) in &func.dfg.ext_funcs {
            let effects = match data.name {
                // The call may be switched off or redirected at run time.
                _ if data.patchable => None,
                ExternalName::LibCall(libcall) => libcall_effects(libcall),
                _ if known.is_empty() => None,
                _ => Callee::imported_by(func, callee).and_then(|name| known.get(&name).cloned()),
            };
            let effects = effects.filter(|it| it.apply_to(&func.dfg.signatures[data.signature]));
            self.callees.push(effects.unwrap_or(CallEffects::UNKNOWN));
        }
    }

    /// Takes note of what indirect calls were `declared` to do, after [`Self::reset`].
    pub(crate) fn declare_indirect(&mut self, func: &Function, declared: &[(SigRef, CallEffects)]) {
        let applicable = declared.iter().filter(|(signature, effects)| {
            (func.dfg.signatures.get(*signature)).is_some_and(|it| effects.apply_to(it))
        });
        self.signatures.extend(applicable.cloned());
        self.may_return_twice |= declared.iter().any(|(_, effects)| effects.returns_twice);
    }

    /// Finds the global values of `func` that name `declared` objects, after [`Self::reset`].
    pub(crate) fn find_objects(
        &mut self,
        func: &Function,
        declared: &FxHashMap<Symbol, DataObject>,
    ) {
        self.objects.find(func, declared);
    }

    /// The declared object that `global` points into, if any.
    #[inline]
    pub fn object(&self, global: GlobalValue) -> Option<ObjectRef> {
        self.objects.get(global)
    }

    /// How many declared objects the function refers to.
    pub(crate) fn object_count(&self) -> usize {
        self.objects.count()
    }

    /// Whether the function refers to a callee that may return twice.
    pub(crate) fn may_return_twice(&self) -> bool {
        self.may_return_twice
    }

    /// What `inst` does.
    #[inline]
    pub fn of(&self, func: &Function, inst: Inst) -> Effect<'_> {
        let opcode = match func.dfg.insts[inst] {
            InstructionData::Load { .. } | InstructionData::Store { .. } => {
                return self.of_access(func, inst);
            }
            InstructionData::Call {
                opcode: Opcode::Call,
                func_ref,
                ..
            } => return Effect::Call(self.of_callee(func, inst, func_ref)),
            InstructionData::CallIndirect {
                opcode: Opcode::CallIndirect,
                sig_ref,
                ..
            } => {
                let declared = self.signatures.get(&sig_ref);
                return Effect::Call(
                    declared
                        .filter(|_| !is_watched(func, inst))
                        .unwrap_or(&UNKNOWN),
                );
            }
            ref data => data.opcode(),
        };
        match opcode {
            Opcode::Jump | Opcode::Brif | Opcode::BrTable => Effect::Branch,
            Opcode::TryCall | Opcode::TryCallIndirect => Effect::Call(&UNKNOWN),
            Opcode::GetPinnedReg | Opcode::SetPinnedReg => Effect::Register,
            _ if opcode.is_terminator() => Effect::Exit,
            _ if opcode.can_load() || opcode.can_store() || opcode.other_side_effects() => {
                Effect::Barrier
            }
            _ if opcode.can_trap() => Effect::Check,
            _ => Effect::Pure,
        }
    }

    /// Whether `inst` computes its results and does nothing else.
    #[inline]
    pub fn is_pure(func: &Function, inst: Inst) -> bool {
        let opcode = func.dfg.insts[inst].opcode();
        !(opcode.can_load()
            || opcode.can_store()
            || opcode.can_trap()
            || opcode.is_call()
            || opcode.is_terminator()
            || opcode.other_side_effects())
    }

    /// Whether `inst` gives the same results wherever its operands exist: it is pure, or loads a
    /// constant.
    #[inline]
    pub fn is_movable(func: &Function, inst: Inst) -> bool {
        match func.dfg.insts[inst] {
            InstructionData::Load {
                opcode: Opcode::Load,
                flags,
                ..
            } => {
                func.dfg.mem_flags[flags].can_move()
                    && Access::of(func, inst).is_some_and(|load| load.is_constant())
            }
            _ => Self::is_pure(func, inst),
        }
    }

    /// Whether `access` is volatile, by its flags or as its region was declared to be.
    #[inline]
    pub fn is_volatile(&self, func: &Function, access: &Access) -> bool {
        let region = access.region();
        access.is_volatile()
            || self.volatile != Regions::None
                && (self.volatile).contains(region.map(|r| func.dfg.alias_regions[r].user_id))
    }

    /// `inst`, if it is a load or store that is neither volatile nor otherwise a barrier.
    #[inline]
    pub fn access(&self, func: &Function, inst: Inst) -> Option<Access> {
        // The size of a dynamic vector is not known here.
        Access::of(func, inst)
            .filter(|access| !access.ty.is_dynamic_vector() && !self.is_volatile(func, access))
    }

    /// As [`Effect::is_barrier`], without the cost of describing each access.
    #[inline]
    pub fn is_barrier(&self, func: &Function, inst: Inst) -> bool {
        let all_are_plain = self.volatile == Regions::None && func.dfg.dynamic_types.is_empty();
        match func.dfg.insts[inst] {
            InstructionData::Load { flags, .. } | InstructionData::Store { flags, .. }
                if all_are_plain =>
            {
                Switches::of(func.dfg.mem_flags[flags]).volatile
            }
            _ => self.of(func, inst).is_barrier(),
        }
    }

    fn of_access(&self, func: &Function, inst: Inst) -> Effect<'_> {
        match self.access(func, inst) {
            Some(access) if access.is_store => Effect::Store(access),
            Some(access) => Effect::Load(access),
            None => Effect::Barrier,
        }
    }

    fn of_callee(&self, func: &Function, call: Inst, callee: FuncRef) -> &CallEffects {
        match self.callees.get(callee) {
            Some(effects) if !is_watched(func, call) => effects,
            _ => &UNKNOWN,
        }
    }
}

/// Whether a collector or a debugger may act at `call`, whatever the callee does.
fn is_watched(func: &Function, call: Inst) -> bool {
    func.dfg.user_stack_map_entries(call).is_some() || func.debug_tags.has(call)
}

fn libcall_effects(libcall: LibCall) -> Option<CallEffects> {
    use LibCall::*;
    let (reads, writes) = match libcall {
        CeilF32 | CeilF64 | FloorF32 | FloorF64 | TruncF32 | TruncF64 | NearestF32 | NearestF64
        | FmaF32 | FmaF64 | X86Pshufb => return Some(CallEffects::PURE),
        Memcpy | Memmove => (Reach::Arguments, Reach::Arguments),
        Memset => (Reach::Nothing, Reach::Arguments),
        Memcmp => (Reach::Arguments, Reach::Nothing),
        Probestack | ElfTlsGetAddr | ElfTlsGetOffset => return None,
    };
    Some(CallEffects {
        reads,
        writes,
        may_trap: true,
        ..CallEffects::PURE
    })
}

/// A call to `memcpy`, `memmove` or `memset` at which nothing else happens.
#[derive(Clone, Copy, Debug)]
pub struct MemoryCall {
    /// Where it writes. This is also its result, if it has one.
    pub destination: Value,
    /// Where it reads, or the byte that `memset` writes.
    pub source: Value,
    /// Whether it is `memset`.
    pub fills: bool,
    /// How many bytes it writes, if that is a constant.
    pub size: Option<u32>,
}

impl MemoryCall {
    /// Describes `inst` if it is such a call.
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let InstructionData::Call {
            opcode: Opcode::Call,
            func_ref,
            ..
        } = func.dfg.insts[inst]
        else {
            return None;
        };
        let callee = &func.dfg.ext_funcs[func_ref];
        let fills = match callee.name {
            _ if callee.patchable || is_watched(func, inst) => return None,
            ExternalName::LibCall(LibCall::Memcpy | LibCall::Memmove) => false,
            ExternalName::LibCall(LibCall::Memset) => true,
            _ => return None,
        };
        let &[destination, source, size] = super::arguments(func, inst).as_slice() else {
            return None;
        };
        // The verifier lets a libcall have any signature.
        let types = func.dfg.inst_results(inst).iter();
        let mut types = types.map(|&result| func.dfg.value_type(result));
        let expected = func.dfg.value_type(destination);
        (types.len() <= 1 && types.all(|ty| ty == expected)).then(|| Self {
            destination,
            source,
            fills,
            size: constant(func, size).and_then(|size| size.try_into().ok()),
        })
    }
}

/// The two pointers and the size of `inst`, if it is a `memcmp` of a constant number of bytes at
/// which nothing else happens.
pub(crate) fn memory_comparison(func: &Function, inst: Inst) -> Option<([Value; 2], u32)> {
    let InstructionData::Call {
        opcode: Opcode::Call,
        func_ref,
        ..
    } = func.dfg.insts[inst]
    else {
        return None;
    };
    let callee = &func.dfg.ext_funcs[func_ref];
    if callee.name != ExternalName::LibCall(LibCall::Memcmp)
        || callee.patchable
        || is_watched(func, inst)
    {
        return None;
    }
    match (
        super::arguments(func, inst).as_slice(),
        func.dfg.inst_results(inst),
    ) {
        (&[left, right, size], &[result]) if super::is_word(func.dfg.value_type(result)) => {
            Some(([left, right], constant(func, size)?.try_into().ok()?))
        }
        _ => None,
    }
}

/// The flags of an access that does the work of a [`MemoryCall`]. A library routine has no trap
/// code to keep: a bad pointer is undefined either way.
pub(crate) fn copy_flags() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}
