//! Memory that is known to be readable without any run having touched it.

use super::{Input, bytes};
use crate::Promises;
use crate::ir::{self, Access, Effects};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value, ValueDef};
use std::iter::successors;

/// The first address of some bytes, and the one past them.
pub type Span = (u64, u64);

/// What the `dereferenceable` promises cover.
pub fn by_promises(input: &Input, promises: &Promises) -> Vec<Span> {
    let params = input.args.iter().zip(&promises.params);
    let promised = params.filter(|(_, promise)| promise.dereferenceable > 0);
    promised
        .map(|(arg, promise)| span(bytes::bits(arg) as u64, promise.dereferenceable))
        .collect()
}

/// What each `notrap can_move` load of `functions` claims, whether or not it runs. That is `None`
/// unless its address follows from the arguments of the run.
pub fn by_movable_loads(functions: &[&Function], input: &Input) -> Vec<Option<Span>> {
    let mut spans = Vec::new();
    for (index, func) in functions.iter().enumerate() {
        for inst in func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block))
        {
            if let InstructionData::Load {
                opcode,
                arg,
                flags,
                offset,
            } = func.dfg.insts[inst]
                && func.dfg.mem_flags[flags].notrap()
                && func.dfg.mem_flags[flags].can_move()
                && !is_tied_to_its_place(func, inst, arg)
            {
                let result = func.dfg.value_type(func.dfg.first_result(inst));
                let ty = super::access::narrow_type(opcode).map_or(result, |(ty, _)| ty);
                let base = evaluate(func, arg, input, 4).filter(|_| index == input.entry);
                spans.push(
                    base.map(|base| span(base.wrapping_add_signed(offset.into()), ty.bytes())),
                );
            }
        }
    }
    spans
}

/// Whether `pointer` comes to exist so shortly before `load` that `can_move` claims no more than
/// `notrap` does.
fn is_tied_to_its_place(func: &Function, load: Inst, pointer: Value) -> bool {
    let block = ir::block_of(func, load);
    let mut earlier = successors(func.layout.prev_inst(load), |&it| func.layout.prev_inst(it));
    let last_effect = earlier.find(|&inst| !Effects::is_pure(func, inst));
    match func.dfg.value_def(pointer) {
        ValueDef::Param(owner, _) => {
            owner == block && last_effect.is_none() && func.layout.entry_block() != Some(block)
        }
        ValueDef::Result(inst, _) => {
            last_effect == Some(inst)
                && Access::of(func, inst).is_none_or(|load| !load.is_speculatable())
        }
        ValueDef::Union(..) => false,
    }
}

fn span(start: u64, len: u32) -> Span {
    (start, start.saturating_add(len.into()))
}

/// The value of sums and selections of arguments and constants, up to `depth` of them deep.
fn evaluate(func: &Function, value: Value, input: &Input, depth: u32) -> Option<u64> {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, position) if func.layout.entry_block() == Some(block) => {
            Some(bytes::bits(input.args.get(position)?) as u64)
        }
        ValueDef::Result(inst, _) => match func.dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64),
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            } => {
                let [left, right] =
                    args.map(|arg| evaluate(func, arg, input, depth.checked_sub(1)?));
                Some(left?.wrapping_add(right?))
            }
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [condition, yes, no],
            } => {
                let depth = depth.checked_sub(1)?;
                let holds = evaluate(func, condition, input, depth)? != 0;
                evaluate(func, if holds { yes } else { no }, input, depth)
            }
            _ => None,
        },
        _ => None,
    }
}
