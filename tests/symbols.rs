//! What a `Module` and the declarations of a file say about symbols and callees.

use clif_opt::text::SourceFile;
use clif_opt::{DataObject, OptimizingModule};
use cranelift_codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind, Value,
    types::I64,
};
use cranelift_codegen::{Context, settings};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataDescription, DataId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

type Host = OptimizingModule<ObjectModule>;

/// At `opt_level=none`, so that whatever is left of a function is the optimiser's doing.
fn module() -> Host {
    let flags = settings::Flags::new(settings::builder());
    let isa = cranelift_native::builder().unwrap().finish(flags).unwrap();
    let builder = ObjectBuilder::new(isa, "test", default_libcall_names()).unwrap();
    OptimizingModule::new(ObjectModule::new(builder))
}

/// Declares 16 bytes, and defines them unless they are imported.
fn data(module: &mut Host, name: &str, linkage: Linkage) -> DataId {
    let id = module.declare_data(name, linkage, true, false).unwrap();
    if linkage != Linkage::Import {
        let mut description = DataDescription::new();
        description.define_zeroinit(16);
        module.define_data(id, &description).unwrap();
    }
    id
}

/// Defines a function of one word to one word, and tells whether it still has a load.
fn still_loads(
    module: &mut Host,
    body: impl FnOnce(&mut Host, &mut FunctionBuilder, Value) -> Value,
) -> bool {
    let mut signature = module.make_signature();
    signature.params.push(AbiParam::new(I64));
    signature.returns = signature.params.clone();
    let id = module.declare_anonymous_function(&signature).unwrap();
    let mut func = Function::with_name_signature(Default::default(), signature);
    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut scratch);
    let entry = b.create_block();
    let param = b.append_block_param(entry, I64);
    b.switch_to_block(entry);
    let result = body(module, &mut b, param);
    b.ins().return_(&[result]);
    b.seal_all_blocks();
    b.finalize(module.target_config());

    let mut context = Context::for_function(func);
    module.define_function(id, &mut context).unwrap();
    let func = &context.func;
    let mut insts = func.layout.block_insts(entry);
    insts.any(|inst| func.dfg.insts[inst].opcode() == Opcode::Load)
}

/// Whether a store at `offset` from `other`, or else at a variable one, may reach `first`.
fn may_reach(module: &mut Host, first: DataId, other: DataId, offset: Option<i64>) -> bool {
    still_loads(module, |module, b, param| {
        let [first, other] = [first, other].map(|id| {
            let global = module.declare_data_in_func(id, b.func);
            b.ins().symbol_value(I64, global)
        });
        let offset = offset.map_or(param, |offset| b.ins().iconst(I64, offset));
        let (other, flags) = (b.ins().iadd(other, offset), MemFlagsData::new());
        b.ins().store(flags, param, first, 0);
        b.ins().store(flags, first, other, 0);
        b.ins().load(I64, flags, first, 0)
    })
}

#[test]
fn defined_data_is_apart_at_constant_offsets_within_its_size() {
    let module = &mut module();
    let [first, other] = ["first", "other"].map(|name| data(module, name, Linkage::Local));
    for (offset, expected) in [(0, false), (8, false), (9, true), (16, true), (-8, true)] {
        assert_eq!(
            may_reach(module, first, other, Some(offset)),
            expected,
            "{offset}"
        );
    }
    assert!(may_reach(module, first, other, None));
}

#[test]
fn data_that_may_be_another_s_is_apart_only_if_declared() {
    for linkage in [Linkage::Import, Linkage::Preemptible] {
        let module = &mut module();
        let (first, other) = (
            data(module, "first", Linkage::Local),
            data(module, "other", linkage),
        );
        assert!(may_reach(module, first, other, Some(0)));
        module.declare_object(other, DataObject::new(16));
        assert!(!may_reach(module, first, other, None));
    }
}

#[test]
fn a_module_knows_setjmp_by_its_name() {
    for (name, expected) in [("__sigsetjmp", true), ("vfork", true), ("puts", false)] {
        let keeps_its_slot = still_loads(&mut module(), |module, b, param| {
            let signature = module.make_signature();
            let callee = module.declare_function(name, Linkage::Import, &signature);
            let callee = module.declare_func_in_func(callee.unwrap(), b.func);
            let kind = StackSlotKind::ExplicitSlot;
            let slot = b.create_sized_stack_slot(StackSlotData::new(kind, 8, 3));
            let address = b.ins().stack_addr(I64, slot, 0);
            b.ins().store(MemFlagsData::trusted(), param, address, 0);
            b.ins().call(callee, &[]);
            b.ins().load(I64, MemFlagsData::trusted(), address, 0)
        });
        assert_eq!(keeps_its_slot, expected, "{name}");
    }
}

#[test]
fn a_bad_object_declaration_names_its_line_and_cause() {
    for (global, cause) in [
        ("symbol %b ; object: many", "`many` is not a size"),
        ("symbol %b ; object: 8 constant", "expected `object: BYTES`"),
        ("symbol %a ; object: 16", "another object has been declared"),
        (
            "iadd_imm.i64 gv0, 8 ; object: 8",
            "belongs after a `symbol`",
        ),
    ] {
        let text = format!(
            "function %f() {{\n gv0 = symbol %a ; object: 8\n gv1 = {global}\nblock0:\n return\n}}"
        );
        let file = SourceFile::parse("test.clif", &text).unwrap();
        let error = file
            .declarations(&Default::default())
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("test.clif:3:") && error.contains(cause),
            "{error}"
        );
    }
}
