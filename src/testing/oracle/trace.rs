//! The record of one run.

use super::bytes;
use super::input::{HEAP, UNMAPPED};
use super::memory::Object;
use crate::{CallEffects, Callee};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{DebugTag, Opcode, SourceLoc, TrapCode, UserStackMapEntry, Value};
use std::fmt;

/// Everything that a run did.
#[derive(Debug)]
pub struct Trace {
    /// How it ended.
    pub ending: Ending,
    /// The observable calls and barriers, in order.
    pub events: Vec<Event>,
    /// How much fuel it used.
    pub steps: u64,
    /// Whether more fuel would have shown more. In a block that only jumps to itself, it would not.
    pub(super) is_cut_short: bool,
    /// Whether its image was [seamless](super::Image::seamless).
    pub(super) is_seamless: bool,
    pub(super) signal_loads: u32,
    /// How many backward branches it took.
    pub(super) iterations: u32,
    /// How many it had taken when the second thread made its store, if that happened.
    pub(super) foreign_store_iteration: Option<u32>,
    pub(super) memory: Vec<Object>,
    pub(super) accesses: Vec<Access>,
    pub(super) activations: Vec<Activation>,
}

impl Trace {
    /// The writable page as the run left it.
    pub fn heap(&self) -> &[u8] {
        debug_assert_eq!(self.memory[0].base, HEAP);
        &self.memory[0].bytes
    }

    /// The access that ended the run, if one did.
    pub fn last_fault(&self) -> Option<Fault> {
        match self.accesses.last()?.kind {
            AccessKind::Fault(fault) => Some(fault),
            _ => None,
        }
    }

    /// The address and size of each load from the heap, in order.
    pub fn heap_loads(&self) -> impl DoubleEndedIterator<Item = (u64, u8)> {
        let loads = self.accesses.iter().filter(|access| {
            matches!(access.kind, AccessKind::Load { .. })
                && (HEAP..UNMAPPED).contains(&access.address)
        });
        loads.map(|load| (load.address, load.len))
    }
}

/// An access to memory that does not allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A load.
    Load,
    /// A store of new bytes.
    Store,
    /// A store of the bytes that read-only memory already holds.
    IdleStore,
}

/// How a run ended. Floats are equal if their bits are.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The function returned these values.
    Return(Vec<DataValue>),
    /// The instruction with this source location trapped.
    Trap(TrapCode, SourceLoc),
    /// Nothing caught the exception with this tag.
    Throw(u32),
    /// It was still running.
    OutOfFuel,
    /// It did something that CLIF does not define.
    Undefined(String),
    /// It did something that the oracle cannot interpret.
    Unsupported(String),
}

impl PartialEq for Ending {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Return(ours), Self::Return(theirs)) => ours
                .iter()
                .map(bytes::bits)
                .eq(theirs.iter().map(bytes::bits)),
            (Self::Trap(code, at), Self::Trap(other, other_at)) => (code, at) == (other, other_at),
            (Self::Throw(tag), Self::Throw(other)) => tag == other,
            (Self::OutOfFuel, Self::OutOfFuel) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Return(values) if values.is_empty() => f.write_str("return"),
            Self::Return(values) => {
                f.write_str("return ")?;
                cranelift_codegen::data_value::write_data_value_list(f, values)
            }
            Self::Trap(code, at) if at.is_default() => write!(f, "trap {code}"),
            Self::Trap(code, at) => write!(f, "trap {code} {at}"),
            Self::Throw(tag) => write!(f, "throw tag{tag}"),
            Self::OutOfFuel => f.write_str("no end"),
            Self::Undefined(why) => write!(f, "undefined behaviour ({why})"),
            Self::Unsupported(why) => write!(f, "no verdict ({why})"),
        }
    }
}

/// A point at which something outside the function may look at memory.
#[derive(Debug)]
pub struct Event {
    pub(super) what: Observer,
    /// What the observer may do. A barrier may do anything.
    pub(super) effects: CallEffects,
    /// Addresses that it is handed: arguments, and slots that its side tables name.
    pub(super) pointers: Vec<u64>,
    pub(super) memory: Vec<Object>,
}

/// The part of an [`Event`] that must be the same on both sides.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Observer {
    pub kind: ObserverKind,
    pub args: Vec<u128>,
    pub at: SourceLoc,
    pub stack_map: Vec<UserStackMapEntry>,
    pub tags: Vec<DebugTag>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ObserverKind {
    Call(Callee),
    /// A call to an address that is no function's of the image.
    CallTo(u64),
    Barrier(Opcode),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = &self.what;
        match &what.kind {
            ObserverKind::Call(Callee::User(name)) => write!(f, "call {name}")?,
            ObserverKind::Call(Callee::Testcase(name)) => {
                write!(f, "call %{}", String::from_utf8_lossy(name))?;
            }
            ObserverKind::CallTo(address) => write!(f, "call {address:#x}")?,
            ObserverKind::Barrier(opcode) => write!(f, "{opcode}")?,
        }
        let args: Vec<_> = what.args.iter().map(|arg| format!("{arg:#x}")).collect();
        write!(f, "({})", args.join(", "))?;
        if !what.at.is_default() {
            write!(f, " {}", what.at)?;
        }
        for entry in &what.stack_map {
            write!(f, " [{} @ {}+{}]", entry.ty, entry.slot, entry.offset)?;
        }
        what.tags.iter().try_for_each(|tag| write!(f, " <{tag}>"))
    }
}

/// A load or store of up to 16 bytes, whether or not it faulted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub address: u64,
    pub len: u8,
    pub kind: AccessKind,
    /// The bytes, if it did not fault.
    pub bits: u128,
    /// The `user_id` of its region.
    pub region: Option<u32>,
    /// Whether its own flags call it volatile.
    pub is_volatile: bool,
    /// Its address operand, unless a libcall or the collector made it.
    pub pointer: Option<Value>,
    /// The position in [`Trace::activations`] of the call that made it.
    pub activation: u32,
    /// How many barriers, and calls that may unmap memory, had come and gone.
    pub epoch: u32,
    /// How many backward branches had been taken.
    pub iteration: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AccessKind {
    Load { readonly: bool, can_move: bool },
    Store { shared: bool },
    Fault(Fault),
}

impl Access {
    pub fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        self.address..self.address.saturating_add(self.len.into())
    }

    pub fn bytes(&self) -> impl Iterator<Item = (u64, u8)> + use<> {
        self.addresses().zip(self.bits.to_le_bytes())
    }
}

/// One call of one function, the outermost first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activation {
    pub depth: usize,
    /// Whether it is inside a call that writes nothing, which an optimiser may move or drop.
    pub quiet: bool,
    /// Whether that was declared, and so promises that the call waits for no other thread.
    pub is_declared_quiet: bool,
}
