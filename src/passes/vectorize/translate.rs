//! Translates scalar instructions into the nodes of a graph.

use super::graph::{Graph, Kind, Node, is_lane};
use crate::ir;
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Type, Value};

/// What an instruction computes.
pub(super) struct Translation {
    pub result: Node,
    /// The second result, of an operation that reports overflow.
    pub overflow: Option<Node>,
    /// A mask that holds at least where the instruction traps.
    pub traps_if: Option<Node>,
}

impl Graph {
    /// The node for `value`, which is the same in every lane.
    pub fn scalar(&mut self, func: &Function, value: Value) -> Node {
        let ty = func.dfg.value_type(value);
        if !is_lane(ty) {
            return self.opaque(func, value);
        }
        if let Some(inst) = ir::defining_inst(func, value) {
            // Constants and extensions tell how narrow the value is.
            let args = ir::arguments(func, inst);
            let operands = match ir::opcode(func, inst) {
                Iconst | F32const | F64const => Some(None),
                Uextend | Sextend => {
                    let narrow = func.dfg.value_type(args[0]);
                    Some(Some(self.node(Kind::Scalar(args[0]), narrow)))
                }
                _ => None,
            };
            if let Some(it) = operands.and_then(|it| self.translate(func, inst, it.as_slice())) {
                return it.result;
            }
        }
        self.node(Kind::Scalar(value), ty)
    }

    /// A node for `value` that cannot be widened. It has some lane type, whatever `value` has.
    pub fn opaque(&mut self, func: &Function, value: Value) -> Node {
        let ty = Some(func.dfg.value_type(value)).filter(|&ty| is_lane(ty));
        self.node(Kind::Opaque(value), ty.unwrap_or(I8))
    }

    /// What `inst` computes from `operands`, if it is arithmetic that vectors may be able to do.
    pub fn translate(
        &mut self,
        func: &Function,
        inst: Inst,
        operands: &[Node],
    ) -> Option<Translation> {
        let (dfg, data) = (&func.dfg, func.dfg.insts[inst]);
        let mut values = dfg.inst_args(inst).iter().chain(dfg.inst_results(inst));
        if !values.all(|&value| is_lane(dfg.value_type(value))) {
            return None;
        }
        let ty = dfg.value_type(*dfg.inst_results(inst).first()?);
        let (mut overflow, mut traps_if) = (None, None);
        let result = match (data.opcode(), operands) {
            (_, []) => match data {
                InstructionData::UnaryImm { imm, .. } => self.constant(ty, imm.bits()),
                InstructionData::UnaryIeee32 { imm, .. } => self.constant(ty, imm.bits().into()),
                InstructionData::UnaryIeee64 { imm, .. } => self.constant(ty, imm.bits() as i64),
                _ => return None,
            },
            (Icmp, &[a, b]) => {
                let mask = self.icmp(data.cond_code()?, a, b);
                self.flag(mask, ty, 1)
            }
            (Fcmp, &[a, b]) => {
                let mask = self.fcmp(data.fp_cond_code()?, a, b);
                self.flag(mask, ty, 1)
            }
            (Bmask, &[a]) => {
                let mask = self.is_set(a);
                self.flag(mask, ty, -1)
            }
            (Select, &[condition, a, b]) => {
                let mask = self.is_set(condition);
                self.select(mask, a, b)
            }
            (Fma, &[a, b, c]) => self.node(Kind::Fma(a, b, c), ty),
            (Uextend | Ireduce, &[a]) => self.resize(a, ty, false),
            (Sextend, &[a]) => self.resize(a, ty, true),
            (Bitcast, &[a]) if self.ty(a) == ty => a,
            (opcode @ (Bitcast | Fpromote | Fdemote), &[a]) => {
                self.node(Kind::Unary(opcode, a), ty)
            }
            (opcode @ (FcvtFromSint | FcvtFromUint), &[a]) => {
                self.int_to_float(a, ty, opcode == FcvtFromSint)
            }
            (opcode @ (FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat), &[a]) => {
                let signed = matches!(opcode, FcvtToSint | FcvtToSintSat);
                if opcode.can_trap() {
                    traps_if = Some(self.is_out_of_range(a, ty, signed));
                }
                let opcode = if signed { FcvtToSintSat } else { FcvtToUintSat };
                match (self.ty(a), ty, signed) {
                    (F32, I32, _) | (F64, I64, _) | (F64, I32, true) => {
                        self.node(Kind::Unary(opcode, a), ty)
                    }
                    _ => return None,
                }
            }
            (opcode @ (Ineg | Bnot | Iabs | Bswap | Popcnt), &[a]) if ty.is_int() => {
                self.unary(opcode, a)
            }
            (opcode @ (Fneg | Fabs | Sqrt | Ceil | Floor | Trunc | Nearest), &[a]) => {
                self.unary(opcode, a)
            }
            (opcode @ (Ishl | Ushr | Sshr), &[a, amount]) => {
                let amount = match self.as_constant(amount) {
                    Some(bits) => self.constant(ty, bits & i64::from(ty.bits() - 1)),
                    // Only the low bits count, and no extension changes those.
                    None => self.as_extension(amount).map_or(amount, |it| it.0),
                };
                self.binary(opcode, a, amount)
            }
            (opcode @ (Rotl | Rotr), &[a, amount]) => {
                let (amount, last) = (self.as_constant(amount)?, i64::from(ty.bits() - 1));
                let left = if opcode == Rotl {
                    amount
                } else {
                    amount.wrapping_neg()
                };
                let high = self.binary_with(Ishl, a, left & last);
                let low = self.binary_with(Ushr, a, left.wrapping_neg() & last);
                self.binary(Bor, high, low)
            }
            (opcode @ (Udiv | Sdiv | Urem | Srem), &[a, b]) => {
                let signed = matches!(opcode, Sdiv | Srem);
                let quotient = self.divide(a, self.as_constant(b)?, signed)?;
                if matches!(opcode, Udiv | Sdiv) {
                    quotient
                } else {
                    let whole = self.binary(Imul, quotient, b);
                    self.binary(Isub, a, whole)
                }
            }
            (opcode @ (UaddOverflow | UaddOverflowTrap | UsubOverflow), &[a, b]) => {
                let subtracts = opcode == UsubOverflow;
                let result = self.binary(if subtracts { Isub } else { Iadd }, a, b);
                let (less, more) = if subtracts { (a, b) } else { (result, a) };
                let wraps = self.icmp(IntCC::UnsignedLessThan, less, more);
                match opcode {
                    UaddOverflowTrap => traps_if = Some(wraps),
                    _ => overflow = Some(self.flag(wraps, I8, 1)),
                }
                result
            }
            (opcode @ (SaddOverflow | SsubOverflow), &[a, b]) => {
                let subtracts = opcode == SsubOverflow;
                let result = self.binary(if subtracts { Isub } else { Iadd }, a, b);
                let changed = self.binary(Bxor, result, a);
                let other = self.binary(Bxor, if subtracts { a } else { result }, b);
                let (both, zero) = (self.binary(Band, changed, other), self.constant(ty, 0));
                let wraps = self.icmp(IntCC::SignedLessThan, both, zero);
                overflow = Some(self.flag(wraps, I8, 1));
                result
            }
            (opcode @ (Iadd | Isub | Imul | Band | Bor | Bxor), &[a, b]) if ty.is_int() => {
                self.binary(opcode, a, b)
            }
            (opcode @ (Smin | Smax | Umin | Umax), &[a, b]) => self.binary(opcode, a, b),
            (opcode @ (Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax), &[a, b]) => {
                self.binary(opcode, a, b)
            }
            _ => return None,
        };
        Some(Translation {
            result,
            overflow,
            traps_if,
        })
    }

    fn int_to_float(&mut self, a: Node, ty: Type, signed: bool) -> Node {
        let is_small =
            super::graph::lies_in(self.range(a, signed), super::graph::limits(I32, true));
        let (a, signed) = match is_small {
            true => (self.resize(a, I32, signed), true),
            false => (a, signed),
        };
        let opcode = if signed { FcvtFromSint } else { FcvtFromUint };
        self.node(Kind::Unary(opcode, a), ty)
    }

    /// A mask that holds where the float `a` does not convert to `ty`, and for the least that does.
    fn is_out_of_range(&mut self, a: Node, ty: Type, signed: bool) -> Node {
        let (low, high) = super::graph::limits(ty, signed);
        let low = self.float(self.ty(a), if signed { low as f64 } else { -1.0 });
        let high = self.float(self.ty(a), (high + 1) as f64);
        let above = self.fcmp(FloatCC::LessThan, low, a);
        let below = self.fcmp(FloatCC::LessThan, a, high);
        let within = self.binary(Band, above, below);
        self.not(within)
    }
}
