//! Keeps vector loads out of `cmpps` and `cmppd`. Without AVX those fault on an unaligned operand, yet
//! Cranelift folds any load into them.

use crate::context::Context;
use crate::ir::{self, Access};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, Opcode};

/// The instructions that follow a vector load, in a function that compares vectors of floats. The
/// e-graph may bring any such load next to a comparison, and no other fold is lost.
pub(super) fn find_exposed(cx: &Context) -> Vec<Inst> {
    let func = cx.func();
    let insts = || (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block));
    let compares_vectors = |inst: Inst| {
        ir::opcode(func, inst) == Opcode::Fcmp && func.dfg.ctrl_typevar(inst).is_vector()
    };
    if cx.isa().name() != "x64" || !insts().any(compares_vectors) {
        return Vec::new();
    }
    let flags = cx.isa().isa_flags();
    if (flags.iter()).any(|flag| flag.name == "has_avx" && flag.as_bool() == Some(true)) {
        return Vec::new();
    }
    let accesses = insts().filter_map(|inst| Access::of(func, inst));
    let loads = accesses.filter(|access| !access.is_store && access.ty.is_vector());
    (loads.filter_map(|load| func.layout.next_inst(load.inst))).collect()
}
