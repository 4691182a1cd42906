//! What instructions cost once Cranelift has lowered them, and how many registers there are.

use crate::context::Context;
use crate::ir::{self, Access};
use cranelift_codegen::ir::{Function, Inst, Opcode, Type};

/// How many simple instructions a core sustains in a cycle.
pub(crate) const SLOTS_PER_CYCLE: f32 = 4.0;
/// The slots that one mispredicted branch wastes.
pub(crate) const MISPREDICTION: f32 = 15.0 * SLOTS_PER_CYCLE;
/// The slots that a call takes besides its callee's work: moves, the frame and the return.
const CALL: f32 = 12.0;
/// The slots saved by passing a value to the next iteration in a register instead of in memory.
pub(crate) const STORE_TO_LOAD: f32 = 4.0;

/// The slots saved by carrying in a register what `load` reads, where `store` wrote it in the
/// iteration before, and goes on doing so.
pub(crate) fn reload(cx: &Context, load: &Access, store: &Access) -> f32 {
    use Opcode::*;
    let update = ir::binary(cx.func(), store.value).filter(|(opcode, operands)| {
        matches!(opcode, Iadd | Isub | Band | Bor | Bxor) && operands.contains(&load.value)
    });
    // x86-64 updates an integer in place with one instruction, and recent cores hide its latency.
    match update.is_some() && load.ty.is_int() && cx.isa().name() == "x64" {
        true => 0.0,
        false => STORE_TO_LOAD,
    }
}

/// The slots that `inst` takes each time that it runs.
pub(crate) fn slots(func: &Function, inst: Inst) -> f32 {
    use Opcode::*;
    match ir::opcode(func, inst) {
        // These become immediates, addressing modes, the low part of a register, or fall through.
        Iconst | StackAddr | Ireduce | Isplit | Iconcat | Jump | SequencePoint | Nop => 0.0,
        F32const | F64const | Vconst | SymbolValue | FuncAddr | Uextend => 0.5,
        // A comparison fuses with its branch.
        Icmp | Fcmp => 0.5,
        Brif | Trapz | Trapnz => 1.5,
        BrTable => 8.0,
        Select | SelectSpectreGuard | Umin | Umax | Smin | Smax | Iabs => 2.0,
        Udiv | Sdiv | Urem | Srem if has_constant_divisor(func, inst) => 4.0,
        Udiv | Sdiv | Urem | Srem | Fdiv | Sqrt => 4.0 * SLOTS_PER_CYCLE,
        Fmin | Fmax | FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => 4.0,
        AtomicRmw | AtomicCas | AtomicStore | Fence => 8.0 * SLOTS_PER_CYCLE,
        opcode if opcode.is_call() => CALL,
        _ => 1.0,
    }
}

/// The cycles from the operands of `inst` to its result.
pub(crate) fn latency(func: &Function, inst: Inst) -> f32 {
    use Opcode::*;
    match ir::opcode(func, inst) {
        Ireduce | Isplit | Iconcat | Uextend => 0.0,
        Udiv | Sdiv | Urem | Srem if has_constant_divisor(func, inst) => 6.0,
        Udiv | Sdiv | Urem | Srem | Fdiv | Sqrt => 12.0,
        Imul | Umulhi | Smulhi | Fadd | Fsub | Fmul | Bitcast => 3.0,
        Fma | Fmin | Fmax | Fcmp | Fpromote | Fdemote | FcvtFromSint | FcvtFromUint => 4.0,
        FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => 6.0,
        Umin | Umax | Smin | Smax | Iabs => 2.0,
        opcode if opcode.can_load() || opcode.is_call() => 4.0,
        _ => 1.0,
    }
}

/// Cranelift turns such a division into multiplications and shifts.
fn has_constant_divisor(func: &Function, inst: Inst) -> bool {
    ir::constant(func, func.dfg.inst_args(inst)[1]).is_some()
}

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegisterClass {
    Integer,
    /// Floats and vectors.
    Float,
}

impl RegisterClass {
    pub(crate) const ALL: [Self; 2] = [Self::Integer, Self::Float];

    /// The class that holds a value of type `ty`, and how many of its registers that takes.
    pub(crate) fn of(ty: Type) -> (Self, i32) {
        match ty.is_int() {
            true => (Self::Integer, ty.bits().div_ceil(64) as i32),
            false => (Self::Float, 1),
        }
    }
}

/// How many registers of `class` can hold a value throughout code that does or does not make calls.
pub(crate) fn registers(cx: &Context, class: RegisterClass, across_calls: bool) -> i32 {
    let pinned = i32::from(cx.isa().flags().enable_pinned_reg());
    match (class, cx.isa().name() == "x64", across_calls) {
        (RegisterClass::Integer, true, false) => 14 - pinned,
        (RegisterClass::Integer, true, true) => 5 - pinned,
        (RegisterClass::Integer, false, false) => 26 - pinned,
        (RegisterClass::Integer, false, true) => 10 - pinned,
        (RegisterClass::Float, true, false) => 16,
        (RegisterClass::Float, true, true) => 0,
        (RegisterClass::Float, false, false) => 32,
        (RegisterClass::Float, false, true) => 8,
    }
}

/// Whether sixteen bytes at any alignment move through a register in one instruction.
pub(crate) fn has_vector_moves(cx: &Context) -> bool {
    matches!(cx.isa().name(), "x64" | "aarch64")
}
