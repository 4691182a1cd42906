//! Conditions, as branches and conditional traps test them.

use super::{defining_inst, is_word};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};

/// A `brif`, `trapz` or `trapnz`.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// The value that it compares with zero.
    pub condition: Value,
    /// For a trap, whether execution goes on when the condition is non-zero.
    pub survives_if: Option<bool>,
}

impl Test {
    /// Describes `inst` if it is such a test.
    #[inline]
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let (arg, survives_if) = match func.dfg.insts[inst] {
            InstructionData::Brif { arg, .. } => (arg, None),
            InstructionData::CondTrap { opcode, arg, .. } => (arg, Some(opcode == Opcode::Trapz)),
            _ => return None,
        };
        Some(Self {
            condition: func.dfg.resolve_aliases(arg),
            survives_if,
        })
    }
}

/// The claim `lhs cc rhs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The relation.
    pub cc: IntCC,
    /// The left side.
    pub lhs: Value,
    /// The right side, or `None` for zero.
    pub rhs: Option<Value>,
}

impl Comparison {
    /// Front ends wrap a comparison in a few extensions and tests against zero, never many.
    const MAX_WRAPPERS: usize = 10;

    /// What it means that `condition` is non-zero (if `holds`) or zero (if not).
    pub fn of(func: &Function, condition: Value, holds: bool) -> Self {
        let dfg = &func.dfg;
        let mut claim = Self {
            cc: if holds { IntCC::NotEqual } else { IntCC::Equal },
            lhs: dfg.resolve_aliases(condition),
            rhs: None,
        };
        for _ in 0..Self::MAX_WRAPPERS {
            let (None, IntCC::Equal | IntCC::NotEqual, Some(inst)) =
                (claim.rhs, claim.cc, defining_inst(func, claim.lhs))
            else {
                break;
            };
            match dfg.insts[inst] {
                InstructionData::Unary {
                    opcode: Opcode::Uextend | Opcode::Sextend,
                    arg,
                } => claim.lhs = dfg.resolve_aliases(arg),
                // Unoptimised Wasm masks or flips a comparison's result before testing it.
                InstructionData::Binary {
                    opcode: opcode @ (Opcode::Band | Opcode::Bxor),
                    args: [flag, one],
                } if super::constant(func, one) == Some(1) && super::is_boolean(func, flag) => {
                    claim.lhs = dfg.resolve_aliases(flag);
                    if opcode == Opcode::Bxor {
                        claim.cc = claim.cc.complement();
                    }
                }
                InstructionData::IntCompare { cond, args, .. }
                    if is_word(dfg.value_type(args[0])) =>
                {
                    let [lhs, rhs] = args.map(|arg| dfg.resolve_aliases(arg));
                    claim = Self {
                        cc: match claim.cc {
                            IntCC::NotEqual => cond,
                            _ => cond.complement(),
                        },
                        lhs,
                        rhs: Some(rhs).filter(|&rhs| super::constant(func, rhs) != Some(0)),
                    };
                }
                _ => break,
            }
        }
        claim
    }

    /// Whether the claim holds for these operands, which are sign-extended from their type.
    pub fn holds_for(&self, lhs: i64, rhs: i64) -> bool {
        super::compare(self.cc, lhs, rhs)
    }

    /// Whether the relation reads its operands as signed.
    pub fn is_signed(&self) -> bool {
        self.cc != self.cc.unsigned()
    }

    /// Whether the relation is an ordering, not a test for equality.
    pub fn is_ordering(&self) -> bool {
        !matches!(self.cc, IntCC::Equal | IntCC::NotEqual)
    }
}
