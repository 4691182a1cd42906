//! Lets C call a function of any signature.

use super::mailbox::CELL_BYTES;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, Signature, UserFuncName,
};
use cranelift_codegen::isa::TargetIsa;

/// Whether every parameter and result fits a cell.
pub fn can_call(signature: &Signature) -> bool {
    let mut values = signature.params.iter().chain(&signature.returns);
    values.all(|value| {
        let ty = value.value_type;
        !ty.is_dynamic_vector() && ty.bytes() as usize <= CELL_BYTES
    })
}

/// Builds `void trampoline(callee, cells)`, which takes the arguments from `cells` and puts the
/// results there.
pub fn build(callee: &Signature, isa: &dyn TargetIsa) -> Function {
    let pointer = isa.pointer_type();
    let mut signature = Signature::new(isa.default_call_conv());
    signature.params = vec![AbiParam::new(pointer); 2];
    let mut func = Function::with_name_signature(UserFuncName::testcase("trampoline"), signature);
    let callee_signature = func.import_signature(callee.clone());
    let entry = func.dfg.make_block();
    let [address, cells] = [pointer; 2].map(|ty| func.dfg.append_block_param(entry, ty));

    let mut pos = FuncCursor::new(&mut func);
    pos.insert_block(entry);
    // C expects the pinned register to be preserved, and Cranelift does not save it.
    let has_pinned_reg = isa.flags().enable_pinned_reg();
    let pinned = has_pinned_reg.then(|| pos.ins().get_pinned_reg(pointer));

    let flags = MemFlagsData::new().with_notrap();
    let offsets = || (0..).step_by(CELL_BYTES);
    let params = callee.params.iter().zip(offsets());
    let args: Vec<_> = params
        .map(|(param, offset)| pos.ins().load(param.value_type, flags, cells, offset))
        .collect();
    let call = pos.ins().call_indirect(callee_signature, address, &args);
    let results = pos.func.dfg.inst_results(call).to_vec();
    for (result, offset) in results.into_iter().zip(offsets()) {
        pos.ins().store(flags, result, cells, offset);
    }

    if let Some(pinned) = pinned {
        pos.ins().set_pinned_reg(pinned);
    }
    pos.ins().return_(&[]);
    func
}
