//! What is known about the names that a function refers to.

use crate::collections::FxHashMap;
use crate::promises::{CallEffects, Callee, DataObject, Symbol};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValue, GlobalValueData};

/// The functions of C libraries that may return twice, without their leading underscores.
const RETURNS_TWICE: [&[u8]; 12] = [
    b"getcontext",
    b"intrinsic_setjmp",
    b"intrinsic_setjmpex",
    b"qsetjmp",
    b"savectx",
    b"setjmp",
    b"setjmp3",
    b"setjmp_syscall",
    b"setjmpex",
    b"sigsetjmp",
    b"swapcontext",
    b"vfork",
];

/// Whether the C library's function of this name may return twice.
pub(crate) fn is_returns_twice_name(name: &[u8]) -> bool {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    RETURNS_TWICE.contains(&&name[underscores..])
}

/// The names of the functions and data that `func` refers to.
pub(crate) fn external_names(func: &Function) -> impl Iterator<Item = &ExternalName> {
    let symbols = func.global_values.values().filter_map(|data| match data {
        GlobalValueData::Symbol { name, .. } => Some(name),
        _ => None,
    });
    (func.dfg.ext_funcs.values().map(|data| &data.name)).chain(symbols)
}

/// Whether `func` refers to a function that may return twice. Taking its address counts, since an
/// indirect call may follow.
pub(crate) fn may_return_twice(func: &Function, known: &FxHashMap<Callee, CallEffects>) -> bool {
    let is_declared = |name| {
        let effects = Callee::named_by(func, name).and_then(|name| known.get(&name));
        effects.is_some_and(|effects| effects.returns_twice)
    };
    external_names(func).any(|name| match name {
        ExternalName::TestCase(text) if is_returns_twice_name(text.raw()) => true,
        _ => !known.is_empty() && is_declared(name),
    })
}

/// A global value that points into a declared object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    /// The function's first global value for this object, which serves as its identity.
    pub id: GlobalValue,
    /// What was declared.
    pub object: DataObject,
    /// How far into the object the global value points.
    pub offset: i64,
}

/// The declared objects of one function.
#[derive(Clone, Debug, Default)]
pub(super) struct Objects {
    refs: SecondaryMap<GlobalValue, Option<ObjectRef>>,
    count: usize,
}

impl Objects {
    pub(super) fn clear(&mut self) {
        self.refs.clear();
        self.count = 0;
    }

    pub(super) fn find(&mut self, func: &Function, declared: &FxHashMap<Symbol, DataObject>) {
        self.clear();
        if declared.is_empty() {
            return;
        }
        // Several global values, and even several name references, may stand for one name.
        let mut ids = FxHashMap::default();
        for (global, data) in &func.global_values {
            if let GlobalValueData::Symbol { name, offset, .. } = data
                && let Some(name) = Symbol::named_by(func, name)
                && let Some(&object) = declared.get(&name)
            {
                let (id, offset) = (*ids.entry(name).or_insert(global), offset.bits());
                self.refs[global] = Some(ObjectRef { id, object, offset });
            }
        }
        self.count = ids.len();
    }

    #[inline]
    pub(super) fn get(&self, global: GlobalValue) -> Option<ObjectRef> {
        self.refs[global]
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }
}
