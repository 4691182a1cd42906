//! Functions linked to each other, ready to run.

use super::machine::{ForeignStore, Machine};
use super::trace::{ObserverKind, Trace};
use super::{Ending, Input, memory, undefined};
use crate::text::catch_panic;
use crate::{CallEffects, Callee, Promises};
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::{
    Block, ExternalName, FuncRef, Function, GlobalValue, GlobalValueData, LibCall,
};
use cranelift_codegen::traversals::Dfs;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// What the optimiser was told about callees.
pub type Effects = FxHashMap<Callee, CallEffects>;

/// The address of the first function in an image's list of targets.
const CODE: u64 = 0x7000_0000;

/// Functions that may call each other, with what was promised about them.
///
/// A callee without a body writes nothing and returns a hash of its arguments. The exception is
/// `%throw(tag, payload)`, which unwinds to the nearest `try_call` with a handler for the tag.
pub struct Image<'a> {
    pub(super) functions: Vec<&'a Function>,
    /// Everything that can be called: the functions in order, then their other imports.
    pub(super) targets: Vec<Target<'a>>,
    /// For each function, the position in `targets` of each import.
    pub(super) imports: Vec<PrimaryMap<FuncRef, usize>>,
    /// For each function, the position of each block in a postorder.
    pub(super) postorders: Vec<SecondaryMap<Block, usize>>,
    /// The names of the global symbols.
    pub(super) symbols: Vec<String>,
    promises: &'a Promises,
    /// See [`Self::seamless`].
    pub(super) is_seamless: bool,
}

#[derive(Clone)]
pub(super) struct Target<'a> {
    pub name: ObserverKind,
    pub effects: &'a CallEffects,
    pub is_declared: bool,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    Function(usize),
    LibCall(LibCall),
    Throw,
    Absent,
}

impl<'a> Image<'a> {
    /// Links `functions`. The `promises` are about whichever of them a run starts in.
    pub fn link(
        functions: impl IntoIterator<Item = &'a Function>,
        effects: &'a Effects,
        promises: &'a Promises,
    ) -> Self {
        let functions: Vec<_> = functions.into_iter().collect();
        let named = |callee: Callee, body| Target {
            effects: effects.get(&callee).unwrap_or(&CallEffects::UNKNOWN),
            is_declared: effects.get(&callee).is_some_and(|it| !it.inferred),
            name: ObserverKind::Call(callee),
            body,
        };
        let define = |(index, func)| named(Callee::defined_by(func), Body::Function(index));
        let mut targets: Vec<_> = functions.iter().copied().enumerate().map(define).collect();

        let mut resolve = |func: &Function, import: FuncRef| {
            let target = match (
                Callee::imported_by(func, import),
                &func.dfg.ext_funcs[import].name,
            ) {
                (Some(Callee::Testcase(name)), _) if name == b"throw" => {
                    named(Callee::Testcase(name), Body::Throw)
                }
                (Some(callee), _) => named(callee, Body::Absent),
                (None, name) => {
                    let text = name.display(None).to_string();
                    let body = match name {
                        ExternalName::LibCall(libcall) => Body::LibCall(*libcall),
                        _ => Body::Absent,
                    };
                    named(Callee::Testcase(text.into_bytes()), body)
                }
            };
            let known = targets.iter().position(|other| other.name == target.name);
            known.unwrap_or_else(|| {
                targets.push(target);
                targets.len() - 1
            })
        };
        let imports = functions.iter().map(|func| {
            let imports = func.dfg.ext_funcs.keys();
            imports.map(|import| resolve(func, import)).collect()
        });
        let symbols = functions.iter().flat_map(|func| {
            func.global_values
                .keys()
                .filter_map(|global| symbol(func, global))
        });
        let postorder = |func: &&Function| {
            let mut positions = SecondaryMap::new();
            for (position, block) in Dfs::new().post_order_iter(func).enumerate() {
                positions[block] = position;
            }
            positions
        };
        Self {
            postorders: functions.iter().map(postorder).collect(),
            symbols: symbols
                .map(|(name, _)| name)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            imports: imports.collect(),
            functions,
            targets,
            promises,
            is_seamless: false,
        }
    }

    /// Sees the functions as one program, as it must be once calls are inlined. A call to one of them
    /// is then no event unless its effects were declared, and which frame a slot is in does not show.
    ///
    /// `original` supplies the addresses of symbols and imports, of which this may have lost some.
    pub fn seamless(mut self, original: &Self) -> Self {
        self.is_seamless = true;
        self.symbols.clone_from(&original.symbols);
        let own = std::mem::replace(&mut self.targets, original.targets.clone());
        for import in self
            .imports
            .iter_mut()
            .flat_map(|imports| imports.values_mut())
        {
            let target = &own[*import];
            let known = self.targets.iter().position(|it| it.name == target.name);
            *import = known.unwrap_or_else(|| {
                self.targets.push(target.clone());
                self.targets.len() - 1
            });
        }
        self
    }

    /// Whether a call to `target` leaves no trace of its own.
    pub(super) fn sees_through(&self, target: &Target) -> bool {
        self.is_seamless && matches!(target.body, Body::Function(_)) && !target.is_declared
    }

    /// Interprets about `fuel` instructions at most.
    pub fn run(&self, input: &Input, fuel: u64) -> Trace {
        self.run_beside(input, fuel, None)
    }

    /// [`Self::run`], with a second thread that makes `store`.
    pub(super) fn run_beside(
        &self,
        input: &Input,
        fuel: u64,
        store: impl Into<Option<ForeignStore>>,
    ) -> Trace {
        let mut machine = Machine::new(self, input, fuel);
        machine.foreign_store = store.into();
        // cranelift-interpreter panics on the opcodes and types that it lacks.
        let ending = catch_panic(|| machine.run(input)).unwrap_or_else(Ending::Unsupported);
        machine.finish(ending)
    }

    /// How `trace`, which this image left on `input`, broke a rule of CLIF or a promise, if it did.
    pub fn undefined_behaviour(&self, trace: &Trace, input: &Input) -> Option<String> {
        undefined::check(&self.functions, trace, input, self.promises).err()
    }

    pub(super) fn promises(&self) -> &'a Promises {
        self.promises
    }

    pub(super) fn symbol_address(
        &self,
        func: &Function,
        global: GlobalValue,
        all_alias: bool,
    ) -> u64 {
        let (name, offset) = symbol(func, global).expect("the verifier demands a symbol");
        let number = self
            .symbols
            .binary_search(&name)
            .expect("all symbols are listed");
        memory::symbol_address(if all_alias { 0 } else { number }).wrapping_add_signed(offset)
    }

    pub(super) fn address_of(target: usize) -> u64 {
        CODE + target as u64
    }

    pub(super) fn target_at(&self, address: u64) -> Target<'a> {
        let known = self.targets.get(address.wrapping_sub(CODE) as usize);
        known.cloned().unwrap_or(Target {
            name: ObserverKind::CallTo(address),
            effects: &CallEffects::UNKNOWN,
            is_declared: false,
            body: Body::Absent,
        })
    }
}

/// The name and offset of `global`, if it is a symbol.
fn symbol(func: &Function, global: GlobalValue) -> Option<(String, i64)> {
    let GlobalValueData::Symbol { name, offset, .. } = &func.global_values[global] else {
        return None;
    };
    Some((name.display(Some(&func.params)).to_string(), offset.bits()))
}
