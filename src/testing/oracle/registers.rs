//! The [`State`] that cranelift-interpreter's `step` is given: the values of one frame.
//!
//! The machine keeps memory, calls and addresses to itself, since `step` folds a faulting `notrap`
//! access into a panic, knows no exceptions, and hides which instruction an access belongs to.

use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{
    ExternalName, FuncRef, Function, GlobalValue, MemFlagsData, StackSlot, Type,
};
use cranelift_interpreter::address::{Address, AddressSize};
use cranelift_interpreter::frame::Frame;
use cranelift_interpreter::interpreter::LibCallHandler;
use cranelift_interpreter::state::{InterpreterFunctionRef, MemoryError, State};

pub struct Registers<'a>(pub Frame<'a>);

/// Implements the methods that only instructions kept from `step` would call.
macro_rules! kept_from_step {
    ($(fn $name:ident($($params:tt)*) $(-> $result:ty)?;)*) => {
        $(fn $name($($params)*) $(-> $result)? {
            unreachable!("the oracle handles `{}` itself", stringify!($name))
        })*
    };
}

impl<'a> State<'a> for Registers<'a> {
    fn get_current_function(&self) -> &'a Function {
        self.0.function()
    }

    fn current_frame(&self) -> &Frame<'a> {
        &self.0
    }

    fn current_frame_mut(&mut self) -> &mut Frame<'a> {
        &mut self.0
    }

    kept_from_step! {
        fn get_function(&self, _: FuncRef) -> Option<&'a Function>;
        fn get_libcall_handler(&self) -> LibCallHandler;
        fn push_frame(&mut self, _: &'a Function);
        fn pop_frame(&mut self);
        fn stack_address(&self, _: AddressSize, _: StackSlot, _: u64) -> Result<Address, MemoryError>;
        fn checked_load(&self, _: Address, _: Type, _: MemFlagsData) -> Result<DataValue, MemoryError>;
        fn checked_store(&mut self, _: Address, _: DataValue, _: MemFlagsData) -> Result<(), MemoryError>;
        fn function_address(&self, _: AddressSize, _: &ExternalName) -> Result<Address, MemoryError>;
        fn get_function_from_address(&self, _: Address) -> Option<InterpreterFunctionRef<'a>>;
        fn resolve_global_value(&self, _: GlobalValue) -> Result<DataValue, MemoryError>;
        fn get_pinned_reg(&self) -> DataValue;
        fn set_pinned_reg(&mut self, _: DataValue);
    }
}
