//! What differs between the releases of Cranelift that this crate serves.
//!
//! Nothing else may ask which release it is built against. This module imports nothing of the
//! crate, so every layer can use it. `docs/versions.md` says how to add a release.

use cranelift_codegen::ir::{FuncRef, Function, Inst, MemFlagsData, Opcode};

/// The `N` of Cranelift `0.N`.
pub(crate) const MINOR: u32 = minor(cranelift_codegen::VERSION.as_bytes());

// Another release may have flags, opcodes or rewrites whose meaning is unknown here.
const _: () = assert!(135 <= MINOR && MINOR <= 139, "unknown Cranelift release");

/// Whether the memory state at the start of a block is named after its first instruction, and so
/// mistaken for the state that this instruction leaves.
pub(crate) const NAMES_STATES_BY_FIRST_INST: bool = MINOR < 136;

/// Whether the e-graph forgets which loop it is in once it has visited an exit.
pub(crate) const FORGETS_LOOPS_AT_EXITS: bool = MINOR < 137;

/// Whether an `atomic_store` that repeats the last one is deleted.
pub(crate) const DELETES_ATOMIC_STORES: bool = MINOR < 138;

/// Whether `readonly` without `can_move` only says that nothing changes the bytes *after* the load.
/// Such loads are merged whatever lies between them.
pub(crate) const READONLY_STARTS_AT_THE_LOAD: bool = MINOR >= 138;

/// Whether a store without a region is taken to write every region. Later, "no region" is a region
/// of its own.
pub(crate) const PLAIN_STORES_ARE_FENCES: bool = MINOR < 139;

/// `interrupt_poll`, where it exists: a barrier and a safepoint, in functions of the `tail` calling
/// convention only.
#[cfg(not(cranelift_138))]
pub(crate) const INTERRUPT_POLL: Option<Opcode> = None;
#[cfg(cranelift_138)]
pub(crate) const INTERRUPT_POLL: Option<Opcode> = Some(Opcode::InterruptPoll);

const fn minor(version: &[u8]) -> u32 {
    assert!(version[0] == b'0', "unknown Cranelift release");
    let (mut minor, mut at) = (0, "0.".len());
    while version[at] != b'.' {
        minor = minor * 10 + (version[at] - b'0') as u32;
        at += 1;
    }
    minor
}

/// The flags that are only set or clear. Cranelift's own setters differ between releases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Switches {
    pub aligned: bool,
    pub readonly: bool,
    pub can_move: bool,
    /// Never set before 0.138.
    pub volatile: bool,
}

impl Switches {
    #[inline]
    pub(crate) fn of(flags: MemFlagsData) -> Self {
        Self {
            aligned: flags.aligned(),
            readonly: flags.readonly(),
            can_move: flags.can_move(),
            #[cfg(not(cranelift_138))]
            volatile: false,
            #[cfg(cranelift_138)]
            volatile: flags.volatile(),
        }
    }

    /// `flags` with these switches in place of its own.
    #[cfg(not(cranelift_138))]
    pub(crate) fn apply(self, flags: MemFlagsData) -> MemFlagsData {
        debug_assert!(!self.volatile, "this release has no such flag");
        let mut result = MemFlagsData::new()
            .with_alias_region(flags.alias_region())
            .with_trap_code(flags.trap_code());
        if let Some(order) = flags.explicit_endianness() {
            result.set_endianness(order);
        }
        if self.aligned {
            result.set_aligned();
        }
        if self.readonly {
            result.set_readonly();
        }
        if self.can_move {
            result.set_can_move();
        }
        result
    }

    /// `flags` with these switches in place of its own.
    #[cfg(cranelift_138)]
    pub(crate) fn apply(self, flags: MemFlagsData) -> MemFlagsData {
        (flags.with_aligned(self.aligned))
            .with_readonly(self.readonly)
            .with_can_move(self.can_move)
            .with_volatile(self.volatile)
    }
}

/// `flags` after `change`.
pub(crate) fn switch(flags: MemFlagsData, change: impl FnOnce(&mut Switches)) -> MemFlagsData {
    let mut switches = Switches::of(flags);
    change(&mut switches);
    switches.apply(flags)
}

/// Whether Cranelift's alias analysis is certain to forget all that it knows at `inst`, which is no
/// plain store.
#[inline]
pub(crate) fn is_fence(func: &Function, inst: Inst) -> bool {
    use Opcode::*;
    let data = &func.dfg.insts[inst];
    match data.opcode() {
        AtomicLoad | AtomicStore | AtomicRmw | AtomicCas | Fence | Debugtrap | SequencePoint => {
            true
        }
        opcode if opcode.is_call() => true,
        _ => (data.memflags_data(&func.dfg)).is_some_and(|flags| Switches::of(flags).volatile),
    }
}

/// Whether the prologue of `func` checks a stack limit.
pub(crate) fn has_stack_limit(func: &Function) -> bool {
    #[cfg(not(cranelift_139))]
    return func.stack_limit.is_some();
    #[cfg(cranelift_139)]
    return func.stack_limit.limit().is_some();
}

/// The function that the prologue of `func` calls when it is past its stack limit.
pub(crate) fn stack_limit_handler(func: &Function) -> Option<FuncRef> {
    #[cfg(not(cranelift_139))]
    return func.stack_limit.and(None);
    #[cfg(cranelift_139)]
    return func.stack_limit.handler();
}

/// What only the generator, the oracle and the runners need.
#[cfg(feature = "testing")]
pub(crate) mod testing {
    use cranelift_codegen::ir::SourceLoc;
    use cranelift_codegen::{CompiledCode, binemit::CodeOffset};

    #[cfg(not(cranelift_137))]
    pub(crate) use cranelift_codegen::FinalizedMachExceptionHandler as ExceptionHandler;
    #[cfg(cranelift_137)]
    pub(crate) use cranelift_codegen::MachExceptionHandler as ExceptionHandler;

    /// Whether there is an `enable_licm` setting.
    pub(crate) const HAS_LICM_SETTING: bool = super::MINOR != 136;

    /// Whether an access can say that it is volatile.
    pub(crate) const HAS_VOLATILE: bool = super::MINOR >= 138;

    /// The tag that `handler` catches, if it has one, and where its code starts. A handler that
    /// only names a context has no code.
    pub(crate) fn landing_pad(handler: &ExceptionHandler) -> Option<(Option<u32>, CodeOffset)> {
        let (tag, target) = match *handler {
            ExceptionHandler::Tag(tag, target) => (Some(tag.as_u32()), target),
            ExceptionHandler::Default(target) => (None, target),
            ExceptionHandler::Context(_) => return None,
        };
        #[cfg(cranelift_137)]
        let target = target.as_offset();
        Some((tag, target))
    }

    /// The source location of the machine instruction at `offset`.
    pub(crate) fn source_location(code: &CompiledCode, offset: CodeOffset) -> SourceLoc {
        let ranges = code.buffer.get_srclocs_sorted();
        let range = ranges.get(ranges.partition_point(|range| range.end <= offset));
        let location = range.filter(|it| it.start <= offset).map(|it| it.loc);
        #[cfg(cranelift_137)]
        let location = location.map(|location| location.as_abs());
        location.unwrap_or_default()
    }
}
