//! The code of a program, whichever module holds it: where each function is, and its traps.

use super::mailbox::{Mailbox, Reply, Status};
use super::{Call, Outcome, trampoline, unwind};
use crate::compat::release::testing::source_location;
use crate::testing::compile::Linker;
use anyhow::{Context, Result, ensure};
use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::{Function, Signature, UserFuncName};
use cranelift_module::{FuncId, Linkage, Module};
use rustc_hash::FxHashMap;
use std::time::Duration;

const CACHE_LINE: usize = 64;

pub struct Image {
    /// The functions that were given, then the thrower if they need it.
    functions: Vec<Compiled>,
    trampolines: FxHashMap<Signature, FuncId>,
    /// Addresses as the mailbox spells them.
    addresses: FxHashMap<FuncId, u64>,
}

pub struct Compiled {
    pub id: FuncId,
    pub code: CompiledCode,
    name: UserFuncName,
    signature: Signature,
}

impl Image {
    /// Defines `functions` in `module`, each `offset` bytes into a cache line.
    pub fn build(module: &mut dyn Module, functions: &[&Function], offset: usize) -> Result<Self> {
        let thrower = unwind::thrower_for(functions)?;
        let all = || functions.iter().copied().chain(&thrower);
        let mut linker = Linker::new(module);
        let ids = all().map(|func| linker.declare(func, Linkage::Local));
        let ids = ids.collect::<Result<Vec<_>>>()?;

        let mut compiled = Vec::new();
        for (func, id) in all().zip(ids) {
            pad(linker.module, offset)?;
            compiled.push(Compiled {
                id,
                code: linker.define(func)?,
                name: func.name.clone(),
                signature: func.signature.clone(),
            });
        }
        if thrower.is_some() {
            unwind::define_support(linker.module, &compiled)?;
        }

        let mut trampolines = FxHashMap::default();
        for signature in functions.iter().map(|func| &func.signature) {
            if trampoline::can_call(signature) && !trampolines.contains_key(signature) {
                let func = trampoline::build(signature, linker.module.isa());
                let id = linker.module.declare_anonymous_function(&func.signature)?;
                linker.define_as(id, &func)?;
                trampolines.insert(signature.clone(), id);
            }
        }
        Ok(Self {
            functions: compiled,
            trampolines,
            addresses: FxHashMap::default(),
        })
    }

    /// Records where the module put each function.
    pub fn locate(&mut self, address_of: impl Fn(FuncId) -> u64) {
        let functions = self.functions.iter().map(|function| function.id);
        let ids = functions.chain(self.trampolines.values().copied());
        self.addresses = ids.map(|id| (id, address_of(id))).collect();
    }

    pub fn post(&self, call: &Call, mailbox: &mut Mailbox) -> Result<()> {
        let callee = &self.functions[call.function];
        let Compiled {
            name, signature, ..
        } = callee;
        let trampoline = self.trampolines.get(signature);
        let trampoline = trampoline
            .with_context(|| format!("cannot call {name}: a value is wider than 128 bits"))?;
        let expected = signature.params.len();
        ensure!(
            call.args.len() == expected,
            "{name} takes {expected} arguments"
        );
        let [trampoline, callee] = [trampoline, &callee.id].map(|id| self.addresses[id]);
        mailbox.post(trampoline, callee, &call.args, signature.returns.len());
        Ok(())
    }

    pub fn outcome(&self, call: &Call, reply: &Reply, timeout: Duration) -> Outcome {
        let crashed = |how: &str| Outcome::Crashed(how.to_owned());
        let trap_or = |how| self.trap_at(reply.detail).unwrap_or_else(|| crashed(how));
        match reply.status {
            Status::Returned => Outcome::Returned {
                values: reply.values(&self.functions[call.function].signature.returns),
                time: Duration::from_nanos(reply.detail),
            },
            Status::TimedOut => Outcome::TimedOut(timeout),
            Status::MemoryFault => {
                trap_or("overflowed the stack, or faulted where it may not trap")
            }
            Status::OtherSignal => trap_or("raised a signal that is not a trap"),
            Status::Pending | Status::Started => crashed("ended the process"),
        }
    }

    fn trap_at(&self, pc: u64) -> Option<Outcome> {
        self.functions.iter().find_map(|function| {
            let offset = u32::try_from(pc.wrapping_sub(self.addresses[&function.id])).ok()?;
            let buffer = &function.code.buffer;
            let trap = buffer.traps().iter().find(|trap| trap.offset == offset)?;
            if unwind::is_thrower(&function.name) {
                return Some(Outcome::Crashed(
                    "threw an exception that nothing caught".into(),
                ));
            }
            Some(Outcome::Trapped {
                code: trap.code,
                function: function.name.clone(),
                srcloc: source_location(&function.code, offset),
            })
        })
    }
}

/// Makes the next function start `offset` bytes into a cache line.
fn pad(module: &mut dyn Module, offset: usize) -> Result<()> {
    let id = module.declare_anonymous_function(&module.make_signature())?;
    let filler = vec![0; CACHE_LINE + offset];
    Ok(module.define_function_bytes(id, CACHE_LINE as u64, &filler, &[])?)
}

#[cfg(test)]
mod tests {
    use crate::testing::native::Program;
    use crate::testing::target::TargetChoice;
    use crate::text::SourceFile;

    #[test]
    fn every_function_starts_at_the_offset() {
        let function = |n| format!("function %f{n}() {{\nblock0:\nreturn\n}}\n");
        let file = SourceFile::parse("", &(0..100).map(function).collect::<String>()).unwrap();
        let target = TargetChoice::default().for_timing(&file.header);
        let image = Program::at_offset(&file.funcs(), &target, 48)
            .unwrap()
            .image;
        for function in &image.functions {
            assert_eq!(image.addresses[&function.id] % 64, 48);
        }
    }
}
