//! From functions to machine code: object files and disassembly.

mod disassemble;
mod linker;

pub use disassemble::{MachineBlock, MachineLine, disassemble, machine_blocks};
pub(crate) use linker::{Linker, imports};

use crate::text::{self, Error, SourceFile, catch_panic};
use anyhow::{Result, anyhow};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::{CodegenError, CompiledCode, Context};
use cranelift_module::{Linkage, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

/// Compiles `func` with stock Cranelift.
pub fn compile(func: &Function, isa: &dyn TargetIsa) -> Result<CompiledCode> {
    let mut context = Context::for_function(func.clone());
    in_back_end(func, || {
        let compiled = context.compile(isa, &mut ControlPlane::default());
        compiled.map(drop).map_err(|error| explain(error.inner))
    })?;
    Ok(context.take_compiled_code().expect("it was just compiled"))
}

/// An object file with each function of `file` under its name, without any `%`.
pub fn object_file(file: &SourceFile, isa: OwnedTargetIsa) -> Result<Vec<u8>, Error> {
    let mut module = object_module(isa).map_err(|error| file.error(error))?;
    let mut linker = Linker::new(&mut module);
    let functions = file.functions.iter().filter(|it| !it.is_unused);
    for function in functions.clone() {
        let linkage = match function.linkage {
            text::Linkage::Local => Linkage::Local,
            text::Linkage::Export => Linkage::Export,
            text::Linkage::Preemptible => Linkage::Preemptible,
        };
        let declared = linker.declare(&function.func, linkage);
        declared.map_err(|error| file.error_at(function.line, error))?;
    }
    for function in functions {
        let defined = linker.define(&function.func);
        defined.map_err(|error| file.error_at(function.line, error))?;
    }
    let emitted = catch_panic(|| module.finish().emit()).map_err(|panic| file.error(panic))?;
    emitted.map_err(|error| file.error(error))
}

pub(crate) fn object_module(isa: OwnedTargetIsa) -> Result<ObjectModule> {
    let builder = ObjectBuilder::new(isa, "clif-opt", default_libcall_names())?;
    Ok(ObjectModule::new(builder))
}

/// Runs `job`, and words its failure or panic as one of Cranelift's to compile `func`.
fn in_back_end<T>(func: &Function, job: impl FnOnce() -> Result<T, String>) -> Result<T> {
    let result = catch_panic(job).flatten();
    result.map_err(|cause| anyhow!("Cranelift cannot compile {}: {cause}", func.name))
}

fn explain(error: CodegenError) -> String {
    match error {
        CodegenError::Verifier(errors) => errors.0[0].to_string(),
        other => other.to_string(),
    }
}
