//! Turns value numbers back into instructions.

use super::{add_constant, integer};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Atom, Base, Linear};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, InstBuilder, Opcode, Type, Value};
use smallvec::SmallVec;

/// Computes numbers along one chain of blocks, each of which dominates the next.
#[derive(Default)]
pub(crate) struct Expander {
    renamed: FxHashMap<Value, Value>,
    computed: FxHashMap<Base, Value>,
}

impl Expander {
    /// Has `value` stand for `leaf`.
    pub(crate) fn rename(&mut self, leaf: Value, value: Value) {
        self.renamed.insert(leaf, value);
    }

    /// Computes `number`, of type `ty`, at the end of `block`, where its leaves must be available. It
    /// must be [expandable](ir::Numbering::is_expandable), which bounds the recursion.
    pub(crate) fn expand(
        &mut self,
        cx: &mut Context,
        block: Block,
        number: Linear,
        ty: Type,
    ) -> Value {
        if let Some(constant) = number.as_constant() {
            return cx.append(block, |at| integer(at, ty, constant));
        }
        let sum = self.sum(cx, block, number.base, ty);
        cx.append(block, |at| add_constant(at, sum, number.offset))
    }

    fn sum(&mut self, cx: &mut Context, block: Block, base: Base, ty: Type) -> Value {
        if let Some(&value) = self.computed.get(&base) {
            return value;
        }
        let mut summands = cx.tables.aliases.numbering.summands(base);
        let value = if let [(atom, 1)] = *summands {
            self.atom(cx, block, atom)
        } else {
            // With a positive term first, the negative ones can be subtracted.
            summands.sort_by_key(|&(_, scale)| scale < 0);
            let mut total = None;
            for (atom, scale) in summands {
                let term = self.sum(cx, block, atom, ty);
                total = Some(cx.append(block, |at| match (total, scale) {
                    (None, 1) => term,
                    (Some(total), 1) => at.ins().iadd(total, term),
                    (Some(total), -1) => at.ins().isub(total, term),
                    _ => {
                        let scale = integer(at, ty, scale);
                        let product = at.ins().imul(term, scale);
                        total.map_or(product, |total| at.ins().iadd(total, product))
                    }
                }));
            }
            total.expect("only a constant has no terms")
        };
        self.computed.insert(base, value);
        value
    }

    fn atom(&mut self, cx: &mut Context, block: Block, atom: Base) -> Value {
        let (mut data, from, ty, operands) = match cx
            .tables
            .aliases
            .numbering
            .atom(atom)
            .expect("it is one")
            .clone()
        {
            Atom::Leaf(leaf) => return *self.renamed.get(&leaf).unwrap_or(&leaf),
            Atom::Operation {
                shape,
                from,
                ty,
                operands,
            } => (shape, from, ty, operands),
        };
        let mut args = SmallVec::<[Value; 3]>::new();
        for (position, operand) in operands.into_iter().enumerate() {
            // A constant has the type that its place asks for, and any word will do for a shift.
            let own = cx.tables.aliases.numbering.type_of(cx.func, operand.base);
            let expected = match data.opcode() {
                Opcode::Select if position > 0 => ty,
                Opcode::Insertlane if position > 0 => from.lane_type(),
                _ if ir::is_word(from) => from,
                _ => ir::WORD,
            };
            args.push(self.expand(cx, block, operand, own.unwrap_or(expected)));
        }
        cx.append(block, |at| {
            let dfg = &mut at.func.dfg;
            data.arguments_mut(&mut dfg.value_lists)
                .copy_from_slice(&args);
            let typevar = match data.opcode().constraints().requires_typevar_operand() {
                true => data.typevar_operand(&dfg.value_lists),
                false => None,
            };
            let inst = dfg.make_inst(data);
            dfg.make_inst_results(inst, typevar.map_or(ty, |it| dfg.value_type(it)));
            at.insert_inst(inst);
            at.func.dfg.first_result(inst)
        })
    }
}
