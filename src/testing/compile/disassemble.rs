//! Machine code as text.

use anyhow::{Result, bail};
use capstone::Capstone;
use capstone::arch::{self, BuildsCapstone};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::collections::BTreeMap;
use std::fmt::Write;
use target_lexicon::Architecture;

/// Compiles `func`, and lists each machine instruction with its offset, trap and relocation.
pub fn disassemble(func: &Function, isa: &dyn TargetIsa) -> Result<String> {
    let code = super::compile(func, isa)?;
    let mut notes = BTreeMap::new();
    for trap in code.buffer.traps() {
        notes.insert(u64::from(trap.offset), format!("trap: {}", trap.code));
    }
    for reloc in code.buffer.relocs() {
        let target = reloc.target.display(Some(&func.params));
        notes.insert(u64::from(reloc.offset), format!("{} {target}", reloc.kind));
    }

    let mut text = String::new();
    let capstone = capstone_for(isa)?;
    for inst in capstone.disasm_all(code.code_buffer(), 0)?.iter() {
        let offset = inst.address();
        let words = [inst.mnemonic(), inst.op_str()].map(Option::unwrap_or_default);
        write!(text, "{offset:6x}:  {}", words.join(" ").trim_end())?;
        for (_, note) in notes.range(offset..offset + inst.len() as u64) {
            write!(text, " ; {note}")?;
        }
        text.push('\n');
    }
    Ok(text)
}

fn capstone_for(isa: &dyn TargetIsa) -> Result<Capstone> {
    let builder = Capstone::new();
    let mut capstone = match isa.triple().architecture {
        Architecture::X86_64 => builder.x86().mode(arch::x86::ArchMode::Mode64).build(),
        Architecture::Aarch64(_) => builder.arm64().mode(arch::arm64::ArchMode::Arm).build(),
        other => bail!("cannot disassemble {other}; only x86_64 and aarch64"),
    }?;
    // Constants and jump tables lie among the instructions.
    capstone.set_skipdata(true)?;
    Ok(capstone)
}
