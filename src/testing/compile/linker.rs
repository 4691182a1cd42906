//! Puts functions that know each other by name into a `Module`, which knows them by number.

use super::{explain, in_back_end};
use anyhow::{Result, ensure};
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, Signature, UserExternalName};
use cranelift_codegen::{CompiledCode, Context};
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module, ModuleError};

/// The namespaces in which `cranelift-module` numbers functions and data.
const FUNCTIONS: u32 = 0;
const DATA: u32 = 1;

/// Declare every function first, then define each. Any other name becomes an import.
pub(crate) struct Linker<'a> {
    pub module: &'a mut dyn Module,
}

impl<'a> Linker<'a> {
    pub fn new(module: &'a mut dyn Module) -> Self {
        Self { module }
    }

    pub fn declare(&mut self, func: &Function, linkage: Linkage) -> Result<FuncId> {
        let name = symbol(&func.name);
        let is_new = self.module.get_name(&name).is_none();
        ensure!(is_new, "{} is defined twice", func.name);
        let signature = &func.signature;
        Ok(self.module.declare_function(&name, linkage, signature)?)
    }

    pub fn define(&mut self, func: &Function) -> Result<CompiledCode> {
        let Some(FuncOrDataId::Func(id)) = self.module.get_name(&symbol(&func.name)) else {
            unreachable!("{} was not declared", func.name);
        };
        self.define_as(id, func)
    }

    pub fn define_as(&mut self, id: FuncId, func: &Function) -> Result<CompiledCode> {
        let mut context = Context::for_function(func.clone());
        in_back_end(func, || {
            let renamed = self.renumber_references(&mut context.func);
            renamed.map_err(|error| error.to_string())?;
            let defined = self.module.define_function(id, &mut context);
            defined.map_err(|error| match error {
                ModuleError::Compilation(error) => explain(error),
                other => other.to_string(),
            })
        })?;
        Ok(context.take_compiled_code().expect("it was just compiled"))
    }

    fn renumber_references(&mut self, func: &mut Function) -> Result<()> {
        for callee in func.dfg.ext_funcs.keys() {
            let data = &func.dfg.ext_funcs[callee];
            if let Some(name) = referenced_symbol(func, &data.name) {
                let id = self.function(&name, &func.dfg.signatures[data.signature])?;
                func.dfg.ext_funcs[callee].name = numbered(func, id);
            }
        }
        for global in func.global_values.keys() {
            let mut data = func.global_values[global].clone();
            if let GlobalValueData::Symbol { name, tls, .. } = &mut data
                && let Some(symbol) = referenced_symbol(func, name)
            {
                *name = numbered(func, self.data(&symbol, *tls)?);
                func.global_values[global] = data;
            }
        }
        Ok(())
    }

    fn function(&mut self, name: &str, signature: &Signature) -> Result<FuncOrDataId> {
        let module = &mut *self.module;
        Ok(match module.get_name(name) {
            Some(id) => id,
            None => {
                FuncOrDataId::Func(module.declare_function(name, Linkage::Import, signature)?)
            }
        })
    }

    fn data(&mut self, name: &str, tls: bool) -> Result<FuncOrDataId> {
        let module = &mut *self.module;
        Ok(match module.get_name(name) {
            Some(id) => id,
            None => FuncOrDataId::Data(module.declare_data(name, Linkage::Import, true, tls)?),
        })
    }
}

/// Whether `func` declares a callee with the symbol `name`.
pub(crate) fn imports(func: &Function, name: &str) -> bool {
    let mut callees = func.dfg.ext_funcs.values();
    callees.any(|callee| referenced_symbol(func, &callee.name).as_deref() == Some(name))
}

fn numbered(func: &mut Function, id: FuncOrDataId) -> ExternalName {
    let name = match id {
        FuncOrDataId::Func(id) => UserExternalName::new(FUNCTIONS, id.as_u32()),
        FuncOrDataId::Data(id) => UserExternalName::new(DATA, id.as_u32()),
    };
    ExternalName::User(func.declare_imported_user_function(name))
}

fn symbol(name: impl ToString) -> String {
    name.to_string().trim_start_matches('%').to_owned()
}

/// The symbol for `name`, unless the module resolves it (a libcall) or it fills a gap in the
/// numbering of the text.
fn referenced_symbol(func: &Function, name: &ExternalName) -> Option<String> {
    match name {
        ExternalName::TestCase(name) => Some(symbol(name)).filter(|name| !name.is_empty()),
        ExternalName::User(name) => func.params.user_named_funcs().get(*name).map(symbol),
        ExternalName::LibCall(_) | ExternalName::KnownSymbol(_) => None,
    }
}
