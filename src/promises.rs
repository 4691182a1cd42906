//! What an embedder may promise beyond what CLIF says.
//!
//! A false promise is undefined behaviour, as a false `notrap` is.

use alloc::vec::Vec;
use cranelift_codegen::ir::{
    ArgumentPurpose, ExternalName, FuncRef, Function, SigRef, Signature, UserExternalName,
    UserFuncName,
};

/// Promises about the functions that an optimiser is given. The default promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Promises {
    /// Nothing reads memory after a trap, so a trap does not observe earlier stores.
    pub traps_are_fatal: bool,
    /// The terms of a floating-point sum that a loop accumulates may be added in any order.
    pub float_sums_may_reorder: bool,
    /// Memory that no other thread touches while the function runs. It holds no polls.
    pub unshared: Regions,
    /// Memory whose every access must happen exactly as written, such as a device's registers.
    pub volatile: Regions,
    /// Facts about the function's parameters, by position.
    pub params: Vec<ParamPromise>,
    /// What each `call_indirect` through one of these signatures of the function may do.
    pub indirect_calls: Vec<(SigRef, CallEffects)>,
}

/// A set of alias regions, named by their `user_id`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Regions {
    /// No memory.
    #[default]
    None,
    /// The listed regions.
    Only(Vec<u32>),
    /// All memory, with or without a region.
    All,
}

impl Regions {
    /// Whether an access with this region, or with none, is certainly in the set.
    pub fn contains(&self, region: Option<u32>) -> bool {
        match self {
            Self::None => false,
            Self::Only(ids) => region.is_some_and(|id| ids.contains(&id)),
            Self::All => true,
        }
    }
}

/// Facts about a pointer parameter that hold until the function returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ParamPromise {
    /// Bytes accessed through addresses computed from it are accessed through no other pointer.
    pub no_alias: bool,
    /// This many bytes from it can be read without a fault.
    pub dereferenceable: u32,
}

/// The memory that a callee may read, or may write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// None that its caller can see.
    Nothing,
    /// Bytes at any offset from its arguments.
    Arguments,
    /// Bytes of the alias regions with these `user_id`s.
    Regions(Vec<u32>),
    /// Any, and it may also map, unmap or synchronise.
    Anything,
}

/// A set of parameters, by position. Those from the 32nd on are all in it, or none is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Params(u32);

impl Params {
    /// No parameter.
    pub const NONE: Self = Self(0);
    /// Every parameter.
    pub const ALL: Self = Self(!0);

    /// The parameter at `position`.
    pub fn of(position: usize) -> Self {
        Self(1 << position.min(31))
    }

    /// The parameters of `signature` that are passed as plain integers.
    pub(crate) fn integers_of(signature: &Signature) -> Self {
        let params = signature.params.iter().enumerate();
        params
            .filter(|(_, it)| it.value_type.is_int() && it.purpose != ArgumentPurpose::StructReturn)
            .fold(Self::NONE, |set, (position, _)| set | Self::of(position))
    }

    /// Whether the parameter at `position` is in the set.
    pub fn contains(self, position: usize) -> bool {
        self.0 & Self::of(position).0 != 0
    }
}

impl core::ops::BitOr for Params {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Which of its arguments a callee uses in each way. This only ever narrows its other effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgumentUses {
    /// Those that it may read through.
    pub read: Params,
    /// Those that it may write through.
    pub written: Params,
    /// Those that it may store or return. They count as read and written too.
    pub captured: Params,
}

impl ArgumentUses {
    /// Any argument may be used in any way.
    pub const ANY: Self = Self {
        read: Params::ALL,
        written: Params::ALL,
        captured: Params::ALL,
    };
}

/// What calling a function may do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallEffects {
    /// The memory that it may read.
    pub reads: Reach,
    /// The memory that it may write.
    pub writes: Reach,
    /// Whether it may store or return a pointer that it is passed.
    pub captures: bool,
    /// The arguments to which the three above apply.
    pub arguments: ArgumentUses,
    /// Whether it may trap or unwind, which lets a handler see all memory.
    pub may_trap: bool,
    /// Whether it is certain not to run for ever.
    pub returns: bool,
    /// Whether it may return more than once, as `setjmp` does. A function that refers to such a
    /// callee is left as it is. The C library's are recognised by name.
    pub returns_twice: bool,
    /// Whether this was read off the callee's body. Such a callee may be a poll; a declared
    /// one never is.
    pub inferred: bool,
    /// Whether its body showed nothing but which arguments it uses.
    pub(crate) is_opaque: bool,
    /// Which parameters of that body are integers.
    pub(crate) integers: Option<Params>,
}

impl CallEffects {
    /// A callee about which nothing is known.
    pub const UNKNOWN: Self = Self {
        reads: Reach::Anything,
        writes: Reach::Anything,
        captures: true,
        arguments: ArgumentUses::ANY,
        may_trap: true,
        returns: false,
        returns_twice: false,
        inferred: false,
        is_opaque: false,
        integers: None,
    };

    /// A callee like `setjmp`.
    pub const RETURNS_TWICE: Self = Self {
        returns_twice: true,
        ..Self::UNKNOWN
    };

    /// A callee whose results depend on its arguments alone, and that does nothing else.
    pub const PURE: Self = Self {
        reads: Reach::Nothing,
        writes: Reach::Nothing,
        captures: false,
        arguments: ArgumentUses::ANY,
        may_trap: false,
        returns: true,
        returns_twice: false,
        inferred: false,
        is_opaque: false,
        integers: None,
    };

    /// Like [`Self::PURE`], but its results may also depend on any memory.
    pub const READ_ONLY: Self = Self {
        reads: Reach::Anything,
        writes: Reach::Nothing,
        captures: false,
        arguments: ArgumentUses::ANY,
        may_trap: false,
        returns: true,
        returns_twice: false,
        inferred: false,
        is_opaque: false,
        integers: None,
    };

    /// The arguments that it may read through.
    pub fn read_arguments(&self) -> Params {
        self.arguments.read | self.captured_arguments()
    }

    /// The arguments that it may write through.
    pub fn written_arguments(&self) -> Params {
        self.arguments.written | self.captured_arguments()
    }

    /// The arguments that it may store or return.
    pub fn captured_arguments(&self) -> Params {
        match self.captures {
            true => self.arguments.captured,
            false => Params::NONE,
        }
    }

    /// Whether they describe a call with `signature`. The call itself copies a struct argument, and
    /// under another signature than the body's, an argument may arrive as another parameter.
    pub(crate) fn apply_to(&self, signature: &Signature) -> bool {
        let mut purposes = signature.params.iter().map(|param| param.purpose);
        !purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_)))
            && (self.integers).is_none_or(|it| it == Params::integers_of(signature))
    }

    /// Whether a call may be a poll. One that may do anything stays where it is in any case.
    pub(crate) fn may_poll(&self) -> bool {
        self.inferred && !self.is_opaque
    }
}

/// The bytes that a symbol names, which overlap no other declared object's.
///
/// Without such a promise two symbols may name the same bytes, and an address computed from one may
/// reach another, as aliases, linker sets and self-relative tables do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataObject {
    /// How many bytes there are. All can be read without a fault.
    pub size: u64,
    /// Whether they never change.
    pub readonly: bool,
    /// Whether every address computed from the symbol stays within them. If not, only constant
    /// offsets are known to.
    pub bounds_pointers: bool,
}

impl DataObject {
    /// A writable object of `size` bytes that no pointer computed from it leaves, as in C or Rust.
    pub const fn new(size: u64) -> Self {
        Self {
            size,
            readonly: false,
            bounds_pointers: true,
        }
    }

    /// Whether `size` bytes at `offset` lie within it.
    pub fn contains(&self, offset: i64, size: u32) -> bool {
        u64::try_from(offset).is_ok_and(|offset| offset + u64::from(size) <= self.size)
    }
}

/// The name of data. `cranelift-module` uses namespace 1 and the index of the `DataId`.
pub type Symbol = Callee;

/// The name of a function, independent of the function that refers to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// A name such as `u0:7`. `cranelift-module` uses namespace 0 and the index of the `FuncId`.
    User(UserExternalName),
    /// A name such as `%square`, without the `%`.
    Testcase(Vec<u8>),
}

impl Callee {
    /// The name under which other functions call `func`.
    pub fn defined_by(func: &Function) -> Self {
        match &func.name {
            UserFuncName::User(name) => Self::User(name.clone()),
            UserFuncName::Testcase(name) => Self::Testcase(name.raw().to_vec()),
        }
    }

    /// The function that `func` imports as `callee`, unless it is a libcall or a known symbol.
    pub fn imported_by(func: &Function, callee: FuncRef) -> Option<Self> {
        Self::named_by(func, &func.dfg.ext_funcs[callee].name)
    }

    /// What `name` stands for in `func`, unless it is a libcall or a known symbol.
    pub fn named_by(func: &Function, name: &ExternalName) -> Option<Self> {
        match name {
            ExternalName::User(name) => {
                let names = func.params.user_named_funcs();
                names.get(*name).cloned().map(Self::User)
            }
            ExternalName::TestCase(name) => Some(Self::Testcase(name.raw().to_vec())),
            ExternalName::LibCall(_) | ExternalName::KnownSymbol(_) => None,
        }
    }
}
