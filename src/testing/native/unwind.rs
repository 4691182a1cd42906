//! Supplies `__cranelift_throw`, so that the handlers of `try_call` can be tested.
//!
//! The thrower is CLIF (`throw.clif`), so the same one serves every machine. It walks the frame
//! pointers and looks each return address up in a table. A row holds five words: the address of a
//! function, the offset of the return address, the tag or -1 for any, the offset of the handler,
//! and the distance from the frame pointer to the stack pointer. A zero ends the table.

use super::image::Compiled;
use super::mailbox::to_bytes;
use crate::compat::release::testing::landing_pad;
use crate::testing::compile::imports;
use crate::text::SourceFile;
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::{Function, UserFuncName};
use cranelift_codegen::isa::CallConv;
use cranelift_module::{DataDescription, FuncOrDataId, Linkage, Module};
use target_lexicon::Architecture;

const THROW: &str = "__cranelift_throw";
const HANDLERS: &str = "__clif_opt_handlers";
/// `resume(payload0, payload1, pc, sp, fp)`, the one step that CLIF cannot express.
const RESUME: &str = "__clif_opt_resume";

const RESUME_X86_64: &[u8] = &[
    0x48, 0x89, 0xcc, // mov rsp, rcx
    0x4c, 0x89, 0xc5, // mov rbp, r8
    0x48, 0x89, 0xf8, // mov rax, rdi
    0x48, 0x87, 0xf2, // xchg rdx, rsi
    0xff, 0xe6, // jmp rsi
];
const RESUME_AARCH64: &[u8] = &[
    0x7f, 0x00, 0x00, 0x91, // mov sp, x3
    0xfd, 0x03, 0x04, 0xaa, // mov x29, x4
    0x40, 0x00, 0x1f, 0xd6, // br x2
];

pub fn is_thrower(name: &UserFuncName) -> bool {
    *name == UserFuncName::testcase(THROW)
}

/// The thrower, if any of `functions` refers to it.
pub fn thrower_for(functions: &[&Function]) -> Result<Option<Function>> {
    if !functions.iter().any(|func| imports(func, THROW)) {
        return Ok(None);
    }
    for func in functions {
        for table in func.dfg.exception_tables.values() {
            // Under the others, a handler expects the callee-saved registers to be restored.
            let convention = func.dfg.signatures[table.signature()].call_conv;
            ensure!(
                matches!(convention, CallConv::Tail | CallConv::PreserveAll),
                "{THROW} cannot unwind a `{convention}` callee of {}; make it `tail`",
                func.name
            );
        }
    }
    let mut file = SourceFile::parse("throw.clif", include_str!("throw.clif"))?;
    Ok(file.functions.pop().map(|function| function.func))
}

/// Defines the two symbols that the thrower imports.
pub fn define_support(module: &mut dyn Module, functions: &[Compiled]) -> Result<()> {
    let resume = match module.isa().triple().architecture {
        Architecture::X86_64 => RESUME_X86_64,
        Architecture::Aarch64(_) => RESUME_AARCH64,
        other => bail!("{THROW} is not available on {other}"),
    };
    let Some(FuncOrDataId::Func(id)) = module.get_name(RESUME) else {
        unreachable!("the thrower imports {RESUME}");
    };
    let signature = module
        .declarations()
        .get_function_decl(id)
        .signature
        .clone();
    module.declare_function(RESUME, Linkage::Local, &signature)?;
    module.define_function_bytes(id, 16, resume, &[])?;

    let table = handler_table(module, functions)?;
    let id = module.declare_data(HANDLERS, Linkage::Local, true, false)?;
    Ok(module.define_data(id, &table)?)
}

fn handler_table(module: &dyn Module, functions: &[Compiled]) -> Result<DataDescription> {
    let mut table = DataDescription::new();
    let mut words = Vec::new();
    for function in functions {
        for site in function.code.buffer.call_sites() {
            // A throw names no context, so tags mean the same in all of them.
            for (tag, target) in site.exception_handlers.iter().filter_map(landing_pad) {
                let tag = tag.map_or(u64::MAX, u64::from);
                let frame = site.frame_offset.context("a handler has no frame size")?;
                let address = module.declare_func_in_data(function.id, &mut table);
                table.write_function_addr(size_of_val(&words[..]).try_into()?, address);
                words.extend([0, site.ret_addr.into(), tag, target.into(), frame.into()]);
            }
        }
    }
    words.push(0);
    table.define(to_bytes(&words).into());
    table.set_align(8);
    Ok(table)
}
