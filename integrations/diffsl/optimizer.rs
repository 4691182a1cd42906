//! The glue between diffsl and clif-opt. `edit.sh` makes it a module of diffsl.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CLIF_OPT_PASSES` | The passes to run; `none` switches the optimiser off |
//! | `CLIF_OPT_VERIFY` | If set, the verifiers run after every pass |
//! | `CLIF_OPT_DUMP` | A file to which the CLIF that the optimiser receives is appended |

use clif_opt::{CallEffects, Inference, OptimizingModule, Options};
use cranelift::codegen::ir::{Function, UserFuncName};
use cranelift_module::{FuncId, Module};
use std::io::Write;
use std::{env, fs};

pub fn wrap<M: Module>(module: M) -> OptimizingModule<M> {
    let mut options = Options::default();
    if let Ok(passes) = env::var("CLIF_OPT_PASSES") {
        options.pipeline = passes.parse().expect("CLIF_OPT_PASSES");
    }
    options.verify = env::var_os("CLIF_OPT_VERIFY").is_some();
    OptimizingModule::with_options(module, options, Inference::default())
}

/// Declares the effects of `sin`, `interp1d` or another of the functions that diffsl imports.
pub fn declare_builtin<M: Module>(module: &mut OptimizingModule<M>, id: FuncId) {
    let params = &module.declarations().get_function_decl(id).signature.params;
    let mut effects = CallEffects::PURE;
    if params.iter().any(|param| param.value_type.is_int()) {
        // It looks something up in a table.
        effects = CallEffects::READ_ONLY;
        effects.may_trap = true;
    }
    module.declare_effects(id, effects);
}

pub fn dump(module: &impl Module, id: FuncId, func: &Function) {
    let Some(path) = env::var_os("CLIF_OPT_DUMP") else {
        return;
    };
    let mut func = func.clone();
    func.name = UserFuncName::user(0, id.as_u32());
    let name = module.declarations().get_function_decl(id).linkage_name(id);
    let file = fs::File::options().create(true).append(true).open(path);
    let mut text = format!("\n; {name}\n{func}");
    // Cranelift prints a symbol as an index into a table that it leaves out.
    for (index, symbol) in func.params.user_named_funcs() {
        text = text.replace(&format!(" {index}\n"), &format!(" {symbol}\n"));
    }
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .expect("CLIF_OPT_DUMP");
}
