//! From functions back to text that cranelift-reader parses.

use super::{Comment, SourceFile, SourceFunction};
use crate::{Remark, ir};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use std::fmt::{self, Write};

impl fmt::Display for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.header.text)?;
        for (index, function) in self.functions.iter().filter(|it| !it.is_unused).enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            write!(f, "{gap}{function}")?;
        }
        Ok(())
    }
}

impl fmt::Display for SourceFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trailing = self.trailing_comments();
        let inner = &self.comments[..self.comments.len() - trailing.len()];
        let in_body = inner.partition_point(|comment| !is_in_body(comment));
        let (preamble, body) = inner.split_at(in_body);
        decorate_function(&mut Writer { preamble }, f, &self.func)?;

        let run_lines = body.iter().filter(|comment| comment.is_run_command());
        let mut last_line = None;
        for comment in run_lines.chain(trailing) {
            let apart = last_line.is_some_and(|last| comment.line > last + 1);
            writeln!(f, "{}{}", if apart { "\n" } else { "" }, comment.text)?;
            last_line = Some(comment.line);
        }
        Ok(())
    }
}

fn is_in_body(comment: &Comment) -> bool {
    matches!(comment.entity, AnyEntity::Block(_) | AnyEntity::Inst(_))
}

/// `func` as CLIF. Unlike its `Display`, this keeps the names of symbols, dynamic types and the flags of atomics.
pub fn function_text(func: &Function) -> String {
    let mut text = String::new();
    decorate_function(&mut Writer { preamble: &[] }, &mut text, func).expect("strings grow");
    text
}

/// One instruction as [`function_text`] spells it, without indentation.
pub fn inst_text(func: &Function, inst: Inst) -> String {
    let mut text = String::new();
    let mut writer = Writer { preamble: &[] };
    let written = writer.write_instruction(&mut text, func, &SecondaryMap::new(), inst, 36);
    written.expect("strings grow");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `remark` with its instructions spelt as in `original`, since CLIF does not show their numbers.
pub fn remark_text(original: &Function, remark: &Remark) -> String {
    let blocker = remark.declined.and_then(|refusal| refusal.blocker);
    let mut text = remark.to_string();
    // From the right, so that a name within an instruction's text is not replaced in turn.
    let mut end = text.len();
    for inst in [blocker, remark.inst].into_iter().flatten() {
        let name = inst.to_string();
        if let Some(start) = text[..end].rfind(&name) {
            if original.layout.inst_block(inst).is_some() {
                let spelt = format!("`{}`", inst_text(original, inst));
                text.replace_range(start..start + name.len(), &spelt);
            }
            end = start;
        }
    }
    text
}

struct Writer<'a> {
    /// The comments ahead of the first block.
    preamble: &'a [Comment],
}

impl Writer<'_> {
    fn comments_on(&self, entity: AnyEntity) -> impl Iterator<Item = &str> {
        let comments = self.preamble.iter().filter(move |c| c.entity == entity);
        comments.map(|comment| comment.text.as_str())
    }
}

impl FuncWriter for Writer<'_> {
    fn write_preamble(&mut self, w: &mut dyn Write, func: &Function) -> Result<bool, fmt::Error> {
        for comment in self.comments_on(AnyEntity::Function) {
            writeln!(w, "    {comment}")?;
        }
        let any = self.super_preamble(w, func)?;
        // Cranelift prints no dynamic types.
        for (ty, data) in &func.dfg.dynamic_types {
            let definition = format_args!("{}*{}", data.base_vector_ty, data.dynamic_scale);
            self.write_entity_definition(w, func, ty.into(), &definition)?;
        }
        Ok(any)
    }

    fn write_entity_definition(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        entity: AnyEntity,
        value: &dyn fmt::Display,
    ) -> fmt::Result {
        ir::write_definition(w, func, entity, value)?;
        for (index, comment) in self.comments_on(entity).enumerate() {
            write!(w, "{}{comment}", if index == 0 { " " } else { "\n    " })?;
        }
        writeln!(w)
    }

    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)
    }

    fn write_instruction(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        let mut text = String::new();
        PlainWriter.write_instruction(&mut text, func, aliases, inst, indent)?;
        restore_atomic_flags(&mut text, func, inst);
        name_dynamic_types(&mut text, func);
        w.write_str(&text)
    }
}

/// Cranelift prints `atomic_rmw` and `atomic_cas` without their flags, which loses the byte order.
fn restore_atomic_flags(text: &mut String, func: &Function, inst: Inst) {
    let data = func.dfg.insts[inst];
    if let InstructionData::AtomicRmw { flags, .. } | InstructionData::AtomicCas { flags, .. } =
        data
        && let Some(opcode) = text.find(&data.opcode().to_string())
        && let Some(length) = text[opcode..].find(' ')
    {
        text.insert_str(opcode + length, &func.dfg.mem_flags[flags].to_string());
    }
}

/// The reader knows a dynamic vector type only by the name of its declaration.
fn name_dynamic_types(text: &mut String, func: &Function) {
    for (name, data) in &func.dfg.dynamic_types {
        if let Some(ty) = data.concrete() {
            *text = text.replace(&format!(".{ty}"), &format!(".{name}"));
        }
    }
}
