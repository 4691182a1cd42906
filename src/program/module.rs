//! A [`Module`] that optimises what it is given.

#![expect(clippy::result_large_err, reason = "`ModuleError` is Cranelift's")]

use super::constants::Contents;
use super::inline::Program;
use crate::collections::{FxHashMap, FxHashSet};
use crate::{
    CallEffects, Callee, DataObject, Definition, Error, Hint, Inference, Optimizer, Options,
    Promises, Report, Symbol, ir,
};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::ops::{Deref, DerefMut};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Signature, UserExternalName};
use cranelift_codegen::isa::{TargetFrontendConfig, TargetIsa};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Init, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleRelocTarget, ModuleResult,
};

/// The contents of read-only data are kept for folding loads if they are no larger than this.
const MAX_CONTENTS: usize = 1 << 16;

/// Wraps a `JITModule`, an `ObjectModule` or any other [`Module`], and optimises each function as
/// it is defined. It dereferences to the wrapped module.
///
/// A function whose linkage is final may be inlined into the callers that are defined later, and its
/// effects are inferred for them. [`Self::define_functions`] and [`Self::deferring`] make the order
/// irrelevant. If you replace functions behind the module's back, declare [`CallEffects::UNKNOWN`]
/// for them first, or choose [`Inference::Off`]. Nothing is ever assumed about a patchable call.
///
/// ```
/// use clif_opt::OptimizingModule;
/// use cranelift_jit::{JITBuilder, JITModule};
///
/// let builder = JITBuilder::new(cranelift_module::default_libcall_names())?;
/// let mut module = OptimizingModule::new(JITModule::new(builder));
/// // Declare and define functions as before.
/// module.finalize_definitions()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OptimizingModule<M> {
    inner: M,
    optimizer: Optimizer,
    inference: Inference,
    program: Program,
    hints: SecondaryMap<FuncId, Hint>,
    internal: EntitySet<FuncId>,
    /// The functions and data whose definitions some optimised function may rely on.
    relied_on: FxHashSet<Symbol>,
    /// The functions whose addresses are in data.
    in_data: EntitySet<FuncId>,
    /// The definitions that wait for [`Self::define_deferred`], if any are to.
    deferred: Option<Vec<(FuncId, Function, Promises)>>,
    reports: FxHashMap<FuncId, Report>,
    /// The data about which the embedder has said more than the module knows.
    declared_objects: EntitySet<DataId>,
}

impl<M: Module> OptimizingModule<M> {
    /// Wraps `inner`, with the default options.
    pub fn new(inner: M) -> Self {
        Self::with_options(inner, Options::default(), Inference::default())
    }

    /// Wraps `inner`.
    pub fn with_options(inner: M, options: Options, inference: Inference) -> Self {
        Self {
            inner,
            optimizer: Optimizer::new(options),
            inference,
            program: Program::default(),
            hints: SecondaryMap::new(),
            internal: EntitySet::new(),
            relied_on: FxHashSet::default(),
            in_data: EntitySet::new(),
            deferred: None,
            reports: FxHashMap::default(),
            declared_objects: EntitySet::new(),
        }
    }

    /// Has `define_function` only keep a copy of each function, until [`Self::define_deferred`]. That
    /// suits a host that defines callers first. The `Context` is then left without compiled code.
    #[must_use]
    pub fn deferring(mut self) -> Self {
        self.deferred.get_or_insert_default();
        self
    }

    /// The wrapped module, for methods that consume it, such as `ObjectModule::finish`.
    ///
    /// # Panics
    ///
    /// If definitions are still [deferred](Self::deferring).
    pub fn into_inner(self) -> M {
        let is_done = self.deferred.is_none_or(|it| it.is_empty());
        assert!(is_done, "call `define_deferred` before `into_inner`");
        self.inner
    }

    /// The options for later definitions, for instance to promise something about one function.
    pub fn options_mut(&mut self) -> &mut Options {
        self.optimizer.options_mut()
    }

    /// Promises what calls to `id` may do, whether it is imported or defined here.
    pub fn declare_effects(&mut self, id: FuncId, effects: CallEffects) {
        self.program.summaries.remove(&name_of(id));
        self.optimizer.declare(name_of(id), effects);
    }

    /// Says whether `id`, which is yet to be defined, should be inlined.
    pub fn declare_hint(&mut self, id: FuncId, hint: Hint) {
        self.hints[id] = hint;
    }

    /// Promises that only the functions that are defined together with `id` refer to it: not the
    /// host, nor anything that is defined later. It is then [local](Definition::is_local).
    ///
    /// `Linkage::Local` says less, since a JIT's host may still ask for the function's address.
    pub fn declare_internal(&mut self, id: FuncId) {
        self.internal.insert(id);
    }

    /// What was done to `id`, once it has been defined.
    pub fn report_of(&self, id: FuncId) -> Option<&Report> {
        self.reports.get(&id)
    }

    /// Promises that `id` is an object of its own, whether it is imported or defined here.
    pub fn declare_object(&mut self, id: DataId, object: DataObject) {
        self.declared_objects.insert(id);
        (self.optimizer).declare_object(symbol_of(id), Some(object));
    }

    /// What has been declared or inferred about calls to `id`.
    pub fn effects_of(&self, id: FuncId) -> Option<&CallEffects> {
        self.optimizer.effects_of(&name_of(id))
    }

    /// Defines several functions as one batch, so that each profits from the others.
    pub fn define_functions(&mut self, functions: &mut [(FuncId, Context)]) -> ModuleResult<()> {
        let mut batch = Vec::with_capacity(functions.len());
        for (id, context) in functions.iter_mut() {
            self.accept(context)?;
            batch.push((*id, &mut context.func, None));
        }
        self.optimize(batch)?;
        for position in 0..functions.len() {
            let (id, context) = &mut functions[position];
            let defined = self.inner.define_function(*id, context);
            defined.inspect_err(|_| {
                functions[position..]
                    .iter()
                    .for_each(|it| self.forget(it.0))
            })?;
        }
        Ok(())
    }

    /// Defines the functions that have been [deferred](Self::deferring), as one batch.
    pub fn define_deferred(&mut self) -> ModuleResult<()> {
        let mut functions = self.deferred.as_mut().map(mem::take).unwrap_or_default();
        let batch = (functions.iter_mut())
            .map(|(id, func, promises)| (*id, func, Some(mem::take(promises))));
        self.optimize(batch.collect())?;
        let (mut context, mut functions) = (Context::new(), functions.into_iter());
        while let Some((id, func, _)) = functions.next() {
            context.clear();
            context.func = func;
            if let Err(error) = self.inner.define_function(id, &mut context) {
                (functions.map(|it| it.0).chain([id])).for_each(|id| self.forget(id));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Calls will not reach the body that `id` was last given.
    fn forget(&mut self, id: FuncId) {
        self.optimizer.forget(&name_of(id));
        self.program.summaries.remove(&name_of(id));
    }

    /// Tells the optimiser what the module's declarations say about the names that `func` uses.
    fn look_up_names(&mut self, func: &Function) {
        let declarations = self.inner.declarations();
        // An import that is never used need not have been declared.
        let functions = declarations.get_functions().size_hint().0;
        for name in ir::external_names(func).filter_map(|name| Callee::named_by(func, name)) {
            if let Callee::User(UserExternalName {
                namespace: 0,
                index,
            }) = name
                && (index as usize) < functions
            {
                let declared = declarations.get_function_decl(FuncId::from_u32(index));
                let text = declared.name.as_deref().unwrap_or_default();
                if ir::is_returns_twice_name(text.as_bytes()) {
                    self.optimizer.declare(name, CallEffects::RETURNS_TWICE);
                }
            }
        }
    }

    /// Readies a function that the host has handed over.
    fn accept(&self, context: &mut Context) -> ModuleResult<()> {
        // The passes assume valid input, so a front end's mistakes must be reported first.
        context.verify_if(self.inner.isa())?;
        // `Context::compile` verifies these against the function if they have been computed.
        context.cfg.clear();
        context.domtree.clear();
        context.loop_analysis.clear();
        Ok(())
    }

    fn optimize(
        &mut self,
        functions: Vec<(FuncId, &mut Function, Option<Promises>)>,
    ) -> ModuleResult<()> {
        let (mut ids, mut batch, mut named) = (Vec::new(), Vec::new(), Vec::new());
        let is_alone = functions.len() == 1;
        for (id, func, promises) in functions {
            self.look_up_names(func);
            self.forget(id);
            named.extend(ir::external_names(func).filter_map(|name| Callee::named_by(func, name)));
            let linkage = self.declarations().get_function_decl(id).linkage;
            ids.push(id);
            batch.push(Definition {
                name: linkage.is_final().then(|| name_of(id)),
                promises,
                is_local: self.internal.contains(id) && !self.in_data.contains(id) && !is_alone,
                hint: self.hints[id],
                func,
            });
        }
        let (isa, program) = (self.inner.isa(), &mut self.program);
        let supervise = |_, work: &mut dyn FnMut() -> Result<(), Error>| work();
        let reports =
            (self.optimizer).extend_program(&mut batch, isa, self.inference, program, &supervise);
        let reports = reports.map_err(|error| ModuleError::Backend(error.into()))?;

        // A callee may also have been reached through data, or through another callee's code.
        let inlined = reports.iter().flat_map(|report| &report.inlined);
        named.extend(inlined.map(|call| call.callee.clone()));
        for Definition { func, .. } in &batch {
            named.extend(ir::external_names(func).filter_map(|name| Callee::named_by(func, name)));
        }
        named.retain(|name| {
            self.program.summaries.contains_key(name)
                || self.program.data.contains_key(name)
                || self
                    .optimizer
                    .callees
                    .get(name)
                    .is_some_and(|it| it.inferred)
        });
        self.relied_on.extend(named);
        self.reports.extend(ids.into_iter().zip(reports));
        Ok(())
    }

    /// Deals with a declaration of `name` that has `linkage`. That may make a definition preemptible
    /// after the fact, which is refused once some function relies on it.
    fn redeclare(&mut self, name: &str, linkage: Linkage) -> ModuleResult<()> {
        let declarations = self.inner.declarations();
        let (symbol, old) = match declarations.get_name(name) {
            Some(FuncOrDataId::Func(id)) => {
                (name_of(id), declarations.get_function_decl(id).linkage)
            }
            Some(FuncOrDataId::Data(id)) => (symbol_of(id), declarations.get_data_decl(id).linkage),
            None => return Ok(()),
        };
        if linkage != Linkage::Preemptible || !matches!(old, Linkage::Local | Linkage::Hidden) {
            return Ok(());
        }
        if self.relied_on.contains(&symbol) {
            return Err(ModuleError::IncompatibleDeclaration(format!(
                "{name} (it cannot become preemptible, since a function was optimised for its definition)"
            )));
        }
        self.optimizer.forget(&symbol);
        self.program.summaries.remove(&symbol);
        self.program.data.remove(&symbol);
        if let Some(FuncOrDataId::Data(id)) = self.inner.declarations().get_name(name)
            && !self.declared_objects.contains(id)
        {
            self.optimizer.declare_object(symbol, None);
        }
        Ok(())
    }

    /// What loads from `data` yield, unless it is too large to keep.
    fn contents_of(&self, data: &DataDescription) -> Option<Contents> {
        let bytes = match &data.init {
            Init::Bytes { contents } if contents.len() <= MAX_CONTENTS => contents.clone(),
            Init::Zeros { .. } => Box::default(),
            _ => return None,
        };
        let function = |import: FuncRef| {
            let id = function_id(&data.function_decls[import])?;
            let declared = self.declarations().get_function_decl(id);
            let name = UserExternalName::new(0, id.as_u32());
            // Callers of such a function are recognised by what they import, ahead of all passes.
            let text = declared.name.as_deref().unwrap_or_default();
            let effects = self.effects_of(id);
            if ir::is_returns_twice_name(text.as_bytes())
                || effects.is_some_and(|it| it.returns_twice)
            {
                return None;
            }
            Some((
                name,
                declared.signature.clone(),
                declared.linkage.is_final(),
            ))
        };
        let functions =
            (data.function_relocs.iter()).map(|&(at, import)| (at.into(), function(import)));
        let others = data.data_relocs.iter().map(|&(at, ..)| (at.into(), None));
        let mut addresses: Vec<_> = functions.chain(others).collect();
        addresses.sort_by_key(|entry| entry.0);
        Some(Contents { bytes, addresses })
    }
}

fn function_id(target: &ModuleRelocTarget) -> Option<FuncId> {
    match *target {
        ModuleRelocTarget::User {
            namespace: 0,
            index,
        } => Some(FuncId::from_u32(index)),
        _ => None,
    }
}

fn name_of(id: FuncId) -> Callee {
    Callee::User(UserExternalName::new(0, id.as_u32()))
}

fn symbol_of(id: DataId) -> Symbol {
    Symbol::User(UserExternalName::new(1, id.as_u32()))
}

/// Passes methods on to the wrapped module. Provided methods are listed too, since it may
/// override them.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $arg:ident: $ty:ty)*) $(-> $result:ty)?;)*) => {$(
        fn $name(&self $(, $arg: $ty)*) $(-> $result)? {
            self.inner.$name($($arg),*)
        }
    )*};
    ($(fn $name:ident(&mut self $(, $arg:ident: $ty:ty)*) -> $result:ty;)*) => {$(
        fn $name(&mut self $(, $arg: $ty)*) -> $result {
            self.inner.$name($($arg),*)
        }
    )*};
}

impl<M: Module> Module for OptimizingModule<M> {
    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.accept(context)?;
        if let Some(deferred) = &mut self.deferred {
            deferred.push((
                id,
                context.func.clone(),
                self.optimizer.options.promises.clone(),
            ));
            return Ok(());
        }
        self.optimize(vec![(id, &mut context.func, None)])?;
        let result = (self.inner).define_function_with_control_plane(id, context, control);
        // Calls will not reach a body that the module refused.
        result.inspect_err(|_| self.forget(id))
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        self.redeclare(name, linkage)?;
        self.inner.declare_function(name, linkage, signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        self.redeclare(name, linkage)?;
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.forget(id);
        self.inner
            .define_function_bytes(id, alignment, bytes, relocs)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner.define_data(id, data)?;
        (self.in_data).extend(data.function_decls.values().filter_map(function_id));
        let declared = self.declarations().get_data_decl(id);
        let is_final = declared.linkage.is_final();
        if !declared.writable && !declared.tls && is_final {
            let contents = self.contents_of(data);
            (self.program.data).extend(contents.map(|it| (symbol_of(id), it)));
        }
        if is_final && !self.declared_objects.contains(id) {
            // An address computed from it may lead elsewhere, as in a self-relative table.
            let object = DataObject {
                size: data.init.size() as u64,
                readonly: !self.declarations().get_data_decl(id).writable,
                bounds_pointers: false,
            };
            (self.optimizer).declare_object(symbol_of(id), Some(object));
        }
        Ok(())
    }

    forward! {
        fn isa(&self) -> &dyn TargetIsa;
        fn declarations(&self) -> &ModuleDeclarations;
        fn get_name(&self, name: &str) -> Option<FuncOrDataId>;
        fn target_config(&self) -> TargetFrontendConfig;
        fn make_context(&self) -> Context;
        fn clear_context(&self, context: &mut Context);
        fn make_signature(&self) -> Signature;
        fn clear_signature(&self, signature: &mut Signature);
        fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> GlobalValue;
        fn declare_func_in_data(&self, id: FuncId, data: &mut DataDescription) -> FuncRef;
        fn declare_data_in_data(&self, id: DataId, data: &mut DataDescription) -> GlobalValue;
    }

    forward! {
        fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId>;
        fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId>;
        fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> FuncRef;
    }
}

impl<M> Deref for OptimizingModule<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.inner
    }
}

impl<M> DerefMut for OptimizingModule<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.inner
    }
}
