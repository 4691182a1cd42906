//! Machine code as text.

use crate::compat::release::testing::source_location;
use anyhow::{Result, bail};
use capstone::Capstone;
use capstone::arch::{self, BuildsCapstone};
use cranelift_codegen::ir::{Function, SourceLoc};
use cranelift_codegen::isa::TargetIsa;
use std::collections::BTreeMap;
use target_lexicon::Architecture;

/// A basic block of machine code.
pub struct MachineBlock {
    /// The positions of the blocks that it may go on to.
    pub succs: Vec<usize>,
    /// Its instructions.
    pub lines: Vec<MachineLine>,
}

/// One machine instruction.
pub struct MachineLine {
    /// Its offset and its text, with any trap and relocation.
    pub text: String,
    /// The source location of the CLIF that it was lowered from.
    pub srcloc: SourceLoc,
}

/// Compiles `func`, and lists each machine instruction with its offset, trap and relocation.
pub fn disassemble(func: &Function, isa: &dyn TargetIsa) -> Result<String> {
    let lines = machine_blocks(func, isa)?
        .into_iter()
        .flat_map(|block| block.lines);
    Ok(lines.map(|line| line.text + "\n").collect())
}

/// The same, block by block if `isa` has `machine_code_cfg_info` set, and otherwise as one block.
pub fn machine_blocks(func: &Function, isa: &dyn TargetIsa) -> Result<Vec<MachineBlock>> {
    let code = super::compile(func, isa)?;
    let mut notes = BTreeMap::new();
    for trap in code.buffer.traps() {
        notes.insert(u64::from(trap.offset), format!("trap: {}", trap.code));
    }
    for reloc in code.buffer.relocs() {
        let target = reloc.target.display(Some(&func.params));
        notes.insert(u64::from(reloc.offset), format!("{} {target}", reloc.kind));
    }
    let line = |inst: &capstone::Insn| {
        let offset = inst.address();
        let words = [inst.mnemonic(), inst.op_str()].map(Option::unwrap_or_default);
        let notes = notes.range(offset..offset + inst.len() as u64);
        let notes: String = notes.flat_map(|(_, note)| [" ; ", note]).collect();
        MachineLine {
            text: format!("{offset:6x}:  {}{notes}", words.join(" ").trim_end()),
            srcloc: source_location(&code, offset as u32),
        }
    };

    let (bytes, capstone) = (code.code_buffer(), capstone_for(isa)?);
    let mut bounds = [&[0], code.bb_starts.get(1..).unwrap_or_default()].concat();
    bounds.push(bytes.len() as u32);
    let mut blocks = Vec::new();
    for pair in bounds.windows(2) {
        let insts =
            capstone.disasm_all(&bytes[pair[0] as usize..pair[1] as usize], pair[0].into())?;
        blocks.push(MachineBlock {
            succs: Vec::new(),
            lines: insts.iter().map(line).collect(),
        });
    }
    let position = |offset| {
        code.bb_starts
            .partition_point(|&start| start <= offset)
            .max(1)
            - 1
    };
    for &(from, to) in &code.bb_edges {
        blocks[position(from)].succs.push(position(to));
    }
    Ok(blocks)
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
