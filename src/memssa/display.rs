//! Prints CLIF with MemorySSA in comments.

use super::{MemoryAccess, MemorySsa, State};
use crate::cfg::Graph;
use crate::ir;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Write};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Block, Function, Inst, Value};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};

/// `func` as CLIF, with a comment ahead of each access and after the header of each block that has
/// a phi. Where `clobber` gives another state than the one that a use sees, that is shown too.
pub fn annotate(
    func: &Function,
    graph: &Graph,
    ssa: &MemorySsa,
    clobber: &dyn Fn(Inst) -> Option<State>,
) -> String {
    let mut text = String::new();
    let mut writer = Annotator {
        graph,
        ssa,
        clobber,
    };
    decorate_function(&mut writer, &mut text, func).expect("a string accepts all writes");
    text
}

struct Annotator<'a> {
    graph: &'a Graph,
    ssa: &'a MemorySsa,
    clobber: &'a dyn Fn(Inst) -> Option<State>,
}

impl FuncWriter for Annotator<'_> {
    fn write_entity_definition(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        entity: AnyEntity,
        value: &dyn fmt::Display,
    ) -> fmt::Result {
        ir::write_definition(w, func, entity, value)?;
        writeln!(w)
    }

    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)?;
        if self.ssa.has_phi(block) {
            let mut inputs: Vec<_> = self.ssa.incoming(self.graph, block).collect();
            inputs.sort_unstable();
            let inputs = inputs
                .iter()
                .map(|(edge, state)| format!("{}: {state}", edge.from));
            let inputs = inputs.collect::<Vec<_>>().join(", ");
            writeln!(w, "{:indent$}; {} = Phi({inputs})", "", State::Phi(block))?;
        }
        Ok(())
    }

    fn write_instruction(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        if let Some(access) = self.ssa.access(func, inst) {
            let seen = self.ssa.state_before(func, inst);
            match access {
                MemoryAccess::Def(_) => {
                    write!(w, "{:indent$}; {} = Def({seen})", "", State::Def(inst))
                }
                _ => write!(w, "{:indent$}; Use({seen})", ""),
            }?;
            if let Some(clobber) = (self.clobber)(inst).filter(|&clobber| clobber != seen) {
                write!(w, ", clobber: {clobber}")?;
            }
            writeln!(w)?;
        }
        PlainWriter.write_instruction(w, func, aliases, inst, indent)
    }
}
