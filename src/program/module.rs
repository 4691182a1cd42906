//! A [`Module`] that optimises what it is given.

#![expect(clippy::result_large_err, reason = "`ModuleError` is Cranelift's")]

use super::inline::Summaries;
use crate::{
    CallEffects, Callee, DataObject, Definition, Error, Inference, Optimizer, Options, Report,
    Symbol, ir,
};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Signature, UserExternalName};
use cranelift_codegen::isa::{TargetFrontendConfig, TargetIsa};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleResult,
};
use std::ops::{Deref, DerefMut};

/// Wraps a `JITModule`, an `ObjectModule` or any other [`Module`], and optimises each function as
/// it is defined. It dereferences to the wrapped module.
///
/// It also infers the effects of each function whose linkage is final, which helps the callers
/// that are defined later; [`Self::define_functions`] makes the order irrelevant. If you replace
/// functions behind the module's back, declare [`CallEffects::UNKNOWN`] for them first, or choose
/// [`Inference::Off`]. Nothing is ever assumed about a patchable call.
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
    summaries: Summaries,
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
            summaries: Summaries::default(),
            declared_objects: EntitySet::new(),
        }
    }

    /// The wrapped module, for methods that consume it, such as `ObjectModule::finish`.
    pub fn into_inner(self) -> M {
        self.inner
    }

    /// The options for later definitions, for instance to promise something about one function.
    pub fn options_mut(&mut self) -> &mut Options {
        self.optimizer.options_mut()
    }

    /// Promises what calls to `id` may do, whether it is imported or defined here.
    pub fn declare_effects(&mut self, id: FuncId, effects: CallEffects) {
        self.summaries.remove(&name_of(id));
        self.optimizer.declare(name_of(id), effects);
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

    /// Defines several functions, callees first, so that each profits from the others' effects.
    pub fn define_functions(&mut self, functions: &mut [(FuncId, Context)]) -> ModuleResult<()> {
        let mut batch: Vec<_> = functions.iter_mut().map(|(id, it)| (*id, it)).collect();
        self.optimize(&mut batch)?;
        for (id, context) in functions {
            let defined = self.inner.define_function(*id, context);
            defined.inspect_err(|_| self.forget(*id))?;
        }
        Ok(())
    }

    /// Calls will not reach the body that `id` was last given.
    fn forget(&mut self, id: FuncId) {
        self.optimizer.forget(&name_of(id));
        self.summaries.remove(&name_of(id));
    }

    /// Tells the optimiser what the module's declarations say about the names that `func` uses.
    fn look_up_names(&mut self, func: &Function) {
        let declarations = self.inner.declarations();
        // An import that is never used need not have been declared.
        let functions = declarations.get_functions().size_hint().0;
        let data = declarations.get_data_objects().size_hint().0;
        for name in ir::external_names(func).filter_map(|name| Callee::named_by(func, name)) {
            match name {
                Callee::User(UserExternalName {
                    namespace: 0,
                    index,
                }) if (index as usize) < functions => {
                    let declared = declarations.get_function_decl(FuncId::from_u32(index));
                    let text = declared.name.as_deref().unwrap_or_default();
                    if ir::is_returns_twice_name(text.as_bytes()) {
                        self.optimizer.declare(name, CallEffects::RETURNS_TWICE);
                    }
                }
                Callee::User(UserExternalName {
                    namespace: 1,
                    index,
                }) if (index as usize) < data => {
                    let id = DataId::from_u32(index);
                    if !declarations.get_data_decl(id).linkage.is_final()
                        && !self.declared_objects.contains(id)
                    {
                        self.optimizer.declare_object(name, None);
                    }
                }
                _ => {}
            }
        }
    }

    fn optimize(&mut self, functions: &mut [(FuncId, &mut Context)]) -> ModuleResult<Vec<Report>> {
        let mut batch = Vec::with_capacity(functions.len());
        for (id, context) in functions {
            // The passes assume valid input, so a front end's mistakes must be reported first.
            context.verify_if(self.inner.isa())?;
            self.look_up_names(&context.func);
            self.forget(*id);
            // `Context::compile` verifies these against the function if they have been computed.
            context.cfg.clear();
            context.domtree.clear();
            context.loop_analysis.clear();
            let is_final = self
                .declarations()
                .get_function_decl(*id)
                .linkage
                .is_final();
            batch.push(Definition {
                name: is_final.then(|| name_of(*id)),
                ..Definition::new(&mut context.func)
            });
        }
        let (isa, summaries) = (self.inner.isa(), &mut self.summaries);
        let supervise = |_, work: &mut dyn FnMut() -> Result<(), Error>| work();
        (self.optimizer)
            .extend_program(&mut batch, isa, self.inference, summaries, &supervise)
            .map_err(|error| ModuleError::Backend(error.into()))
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
        self.optimize(&mut [(id, context)])?;
        let result = (self.inner).define_function_with_control_plane(id, context, control);
        // Calls will not reach a body that the module refused.
        result.inspect_err(|_| self.forget(id))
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
        if !self.declared_objects.contains(id) {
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
        fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &Signature)
            -> ModuleResult<FuncId>;
        fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId>;
        fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool)
            -> ModuleResult<DataId>;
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
