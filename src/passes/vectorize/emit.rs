//! Puts vector code into the function.

use super::code::{Code, Op, Place, Reg};
use crate::context::Context;
use crate::cost::vector::Fusion;
use crate::edit;
use crate::ir::{self, Access};
use alloc::vec::Vec;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{I64X2, INVALID};
use cranelift_codegen::ir::{
    Block, BlockArg, Endianness, Inst, InstBuilder, MemFlagsData, Opcode, StackSlotData,
    StackSlotKind, TrapCode, Type, Value,
};
use smallvec::SmallVec;

/// Gives what a scalar value would be some iterations after the first, ahead of an instruction.
pub(super) type Scalars<'a> = &'a mut dyn FnMut(&mut Context, Inst, Value, u32) -> Value;

pub(super) struct Emitter<'a> {
    code: &'a Code,
    scalars: Scalars<'a>,
    values: SecondaryMap<Reg, PackedOption<Value>>,
}

impl<'a> Emitter<'a> {
    pub fn new(code: &'a Code, scalars: Scalars<'a>) -> Self {
        Self {
            code,
            scalars,
            values: SecondaryMap::new(),
        }
    }

    pub fn bind(&mut self, reg: Reg, value: Value) {
        self.values[reg] = value.into();
    }

    /// Keeps only inputs and loads, on moving to a block that other values may not dominate.
    pub fn forget_computed(&mut self) {
        for (reg, entry) in &self.code.entries {
            if !matches!(entry.op, Op::Input(_) | Op::Load(_)) {
                self.values[reg] = None.into();
            }
        }
    }

    /// Computes the operands of `reg` ahead of `before`.
    pub fn operands(&mut self, cx: &mut Context, before: Inst, reg: Reg) -> SmallVec<[Value; 4]> {
        let args = self.code.entries[reg].args.iter();
        args.map(|&arg| self.value(cx, before, arg)).collect()
    }

    /// The value of `reg`, which is computed ahead of `before` unless it has been already.
    pub fn value(&mut self, cx: &mut Context, before: Inst, reg: Reg) -> Value {
        if let Some(value) = self.values[reg].expand() {
            return value;
        }
        let (entry, args) = (&self.code.entries[reg], self.operands(cx, before, reg));
        let value = match entry.op {
            Op::Scalar(value, iteration) => (self.scalars)(cx, before, value, iteration),
            op => cx.insert(before, |at| {
                // Cranelift reports a fault at the instruction into which it has folded the load.
                let loads = args.iter().filter_map(|&arg| load_behind(at, arg));
                if let Some(load) = loads.max() {
                    at.set_srcloc(at.func.srcloc(load));
                }
                compute(at, op, entry.ty, &args)
            }),
        };
        self.bind(reg, value);
        value
    }

    /// The values of `regs` at the end of `block`.
    pub fn values(&mut self, cx: &mut Context, block: Block, regs: &[Reg]) -> Vec<Value> {
        let end = ir::terminator(cx.func(), block);
        regs.iter().map(|&reg| self.value(cx, end, reg)).collect()
    }

    /// Makes `accesses` at the end of the open `block`, if `guard` is not zero. Returns the open
    /// block that follows them.
    pub fn accesses(
        &mut self,
        cx: &mut Context,
        block: Block,
        guard: Option<Reg>,
        accesses: &[Reg],
    ) -> Block {
        let end = ir::terminator(cx.func(), block);
        let Some(guard) = guard else {
            for &reg in accesses {
                self.access(cx, end, reg);
            }
            return block;
        };
        // Later code may need the operands too, so they are computed where they dominate it.
        let guard = self.value(cx, end, guard);
        for &reg in accesses {
            self.operands(cx, end, reg);
        }
        let arm = open_block(cx, block, &[]);
        let join = open_block(cx, arm, &[]);
        let (mut loaded, mut zeros) = (Vec::<BlockArg>::new(), Vec::<BlockArg>::new());
        for &reg in accesses {
            if let Some(value) = self.access(cx, ir::terminator(cx.func(), arm), reg) {
                let ty = self.code.ty(reg);
                loaded.push(value.into());
                zeros.push(cx.insert(end, |at| edit::zero(at, ty)).into());
                self.bind(reg, cx.push_param(join, ty));
            }
        }
        cx.set_jump(arm, join, &loaded);
        cx.set_terminator(block, |at| at.ins().brif(guard, arm, &[], join, &zeros));
        join
    }

    /// Makes the load or store `reg` ahead of `before`. Returns what it loads.
    pub fn access(&mut self, cx: &mut Context, before: Inst, reg: Reg) -> Option<Value> {
        let (entry, args) = (&self.code.entries[reg], self.operands(cx, before, reg));
        let (Op::Load(Place { like, offset }) | Op::Store(Place { like, offset })) = entry.op
        else {
            unreachable!("a step names only accesses");
        };
        let model = Access::of(cx.func(), like).expect("the model is an access");
        let flags = model
            .speculative_flags()
            .with_trap_code(model.flags.trap_code());
        let (inst, value) = cx.insert(before, |at| match *args {
            [value, pointer] => (at.ins().store(flags, value, pointer, offset), None),
            _ => {
                let value = at.ins().load(entry.ty, flags, args[0], offset);
                (at.func.dfg.value_def(value).unwrap_inst(), Some(value))
            }
        });
        cx.inherit_origin(like, inst);
        self.values[reg] = value.into();
        value
    }
}

/// The load that gives `value`, perhaps through a cast.
fn load_behind(at: &FuncCursor, value: Value) -> Option<Inst> {
    let mut inst = ir::defining_inst(at.func, value)?;
    if ir::opcode(at.func, inst) == Opcode::Bitcast {
        inst = ir::defining_inst(at.func, at.func.dfg.inst_args(inst)[0])?;
    }
    ir::opcode(at.func, inst).can_load().then_some(inst)
}

/// A new block after `after` that can be appended to. Its terminator is still to be replaced.
pub(super) fn open_block(cx: &mut Context, after: Block, params: &[Type]) -> Block {
    let block = cx.new_block(after, params);
    cx.set_terminator(block, |at| at.ins().trap(TrapCode::STACK_OVERFLOW));
    block
}

fn cast(at: &mut FuncCursor, ty: Type, value: Value) -> Value {
    let flags = MemFlagsData::new().with_endianness(Endianness::Little);
    at.ins().bitcast(ty, flags, value)
}

fn compute(at: &mut FuncCursor, op: Op, ty: Type, args: &[Value]) -> Value {
    match (op, args) {
        (Op::Const(bits), _) if ty.is_vector() => {
            let constant = at.func.dfg.constants.insert(bits.to_le_bytes()[..].into());
            at.ins().vconst(ty, constant)
        }
        (Op::Const(bits), _) => edit::integer(at, ty, bits as i64),
        (Op::Scratch(bytes), _) => {
            let slot = at.func.create_sized_stack_slot(StackSlotData::new(
                StackSlotKind::ExplicitSlot,
                bytes,
                0,
            ));
            at.ins().stack_addr(ty, slot, 0)
        }
        (Op::Apply(Opcode::Select), &[condition, a, b]) => at.ins().select(condition, a, b),
        (Op::Apply(Opcode::Bitcast), &[a]) => cast(at, ty, a),
        (Op::Apply(opcode), _) => apply(at, opcode, ty, args),
        (Op::Fused(fusion), _) => fuse(at, fusion, ty, args),
        (Op::Icmp(cc), &[a, b]) => at.ins().icmp(cc, a, b),
        (Op::Fcmp(cc), &[a, b]) => at.ins().fcmp(cc, a, b),
        (Op::Shuffle(mask), &[a, b]) => {
            let mask = at.func.dfg.immediates.push(mask[..].into());
            at.ins().shuffle(a, b, mask)
        }
        (Op::Insert(lane), &[vector, scalar]) => at.ins().insertlane(vector, scalar, lane),
        (Op::Extract(lane), &[vector]) => at.ins().extractlane(vector, lane),
        _ => unreachable!("{op:?} is bound, or made by a step, before it is used"),
    }
}

fn apply(at: &mut FuncCursor, opcode: Opcode, ty: Type, args: &[Value]) -> Value {
    let constraints = opcode.constraints();
    let control = match constraints.is_polymorphic() {
        false => INVALID,
        true if constraints.use_typevar_operand() => at.func.dfg.value_type(args[0]),
        true => ty,
    };
    let (inst, dfg) = match *args {
        [a] => at.ins().Unary(opcode, control, a),
        [a, b] => at.ins().Binary(opcode, control, a, b),
        [a, b, c] => at.ins().Ternary(opcode, control, a, b, c),
        _ => unreachable!("{opcode} has up to three operands"),
    };
    dfg.first_result(inst)
}

/// The very instructions for which the back ends have a rule.
fn fuse(at: &mut FuncCursor, fusion: Fusion, ty: Type, args: &[Value]) -> Value {
    let half = |at: &mut FuncCursor, value, signed, high| match (signed, high) {
        (false, false) => at.ins().uwiden_low(value),
        (false, true) => at.ins().uwiden_high(value),
        (true, false) => at.ins().swiden_low(value),
        (true, true) => at.ins().swiden_high(value),
    };
    let product = |at: &mut FuncCursor, signed, high| {
        let [a, b] = [0, 1].map(|index| half(at, args[index], signed, high));
        at.ins().imul(a, b)
    };
    match fusion {
        Fusion::WideningProduct { signed, high } => product(at, signed, high),
        Fusion::PairSums { signed } => {
            let [low, high] = [false, true].map(|high| half(at, args[0], signed, high));
            at.ins().iadd_pairwise(low, high)
        }
        Fusion::PairProducts => {
            let [low, high] = [false, true].map(|high| product(at, true, high));
            at.ins().iadd_pairwise(low, high)
        }
        Fusion::IntsToDoubles { signed } => match half(at, args[0], signed, false) {
            wide if signed => at.ins().fcvt_from_sint(ty, wide),
            wide => at.ins().fcvt_from_uint(ty, wide),
        },
        Fusion::DoublesToInts => {
            let wide = at.ins().fcvt_to_sint_sat(I64X2, args[0]);
            let zero = compute(at, Op::Const(0), I64X2, &[]);
            at.ins().snarrow(wide, zero)
        }
        Fusion::Lesser | Fusion::Greater => {
            let first = usize::from(fusion == Fusion::Greater);
            let mask = at
                .ins()
                .fcmp(FloatCC::LessThan, args[first], args[1 - first]);
            let mask = cast(at, ty, mask);
            at.ins().bitselect(mask, args[0], args[1])
        }
    }
}
