//! Finding calls and their targets.

use crate::context::Context;
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::ir::{
    ExceptionTableData, FuncRef, Function, Inst, InstructionData, Opcode, ValueList,
};
use smallvec::SmallVec;

/// The calls of the reachable blocks, those of each block in their order.
pub(super) fn calls(cx: &Context) -> Vec<Inst> {
    let func = cx.func();
    if func.dfg.signatures.is_empty() {
        return Vec::new();
    }
    let blocks = (func.layout.blocks()).filter(|&block| cx.graph().is_reachable(block));
    let insts = blocks.flat_map(|block| func.layout.block_insts(block));
    let is_call = |opcode: Opcode| opcode.is_call() && opcode != Opcode::StackSwitch;
    insts.filter(|&it| is_call(ir::opcode(func, it))).collect()
}

pub(super) fn is_indirect(func: &Function, call: Inst) -> bool {
    matches!(
        func.dfg.insts[call],
        InstructionData::CallIndirect { .. } | InstructionData::TryCallIndirect { .. }
    )
}

/// The function that `call` reaches, if it is direct or could be.
pub(super) fn target(func: &Function, call: Inst) -> Option<FuncRef> {
    let dfg = &func.dfg;
    if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
        dfg.insts[call]
    {
        return Some(func_ref);
    }
    let address = ir::defining_inst(func, dfg.inst_args(call)[0])?;
    let InstructionData::FuncAddr { func_ref, .. } = dfg.insts[address] else {
        return None;
    };
    let (callee, signature) = (&dfg.ext_funcs[func_ref], dfg.call_signature(call)?);
    let is_alike = dfg.signatures[callee.signature] == dfg.signatures[signature];
    (is_alike && !callee.patchable).then_some(func_ref)
}

/// Has the indirect `call` name its target.
pub(super) fn make_direct(func: &mut Function, call: Inst, func_ref: FuncRef) {
    let dfg = &mut func.stencil.dfg;
    let args: SmallVec<[_; 8]> = dfg.inst_variable_args(call).into();
    let args = ValueList::from_slice(&args, &mut dfg.value_lists);
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::TryCallIndirect { exception, .. } => {
            // The verifier wants the table to name the callee's own signature.
            let table = &dfg.exception_tables[exception];
            let signature = dfg.ext_funcs[func_ref].signature;
            dfg.exception_tables[exception] =
                ExceptionTableData::new(signature, *table.normal_return(), table.items());
            InstructionData::TryCall {
                opcode: Opcode::TryCall,
                args,
                func_ref,
                exception,
            }
        }
        data => InstructionData::Call {
            opcode: match data.opcode() {
                Opcode::CallIndirect => Opcode::Call,
                _ => Opcode::ReturnCall,
            },
            args,
            func_ref,
        },
    };
}

/// Whether `func` reads its frame's address. An unwinder or a stack walk that is given it as a limit
/// expects the callees' frames beyond it.
pub(super) fn marks_its_frame(func: &Function) -> bool {
    let mut insts = (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| {
        matches!(
            func.dfg.insts[inst].opcode(),
            Opcode::GetFramePointer | Opcode::GetStackPointer
        )
    })
}
