//! Arithmetic on numbers that no instruction has to compute.

use super::{Atom, Base, Linear, Numbering};
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

/// The most atoms that computing one number afresh may take.
const MAX_EXPANSION: usize = 48;

impl From<Base> for Linear {
    fn from(base: Base) -> Self {
        Self { base, offset: 0 }
    }
}

impl Numbering {
    /// The base of each atom of `base`, with its scale.
    pub(crate) fn summands(&self, base: Base) -> SmallVec<[(Base, i64); 4]> {
        self.parts(base)
            .map(|(atom, scale)| (atom.base, scale))
            .collect()
    }

    /// `a * b` in the word type `ty`.
    pub(crate) fn product(&mut self, a: Linear, b: Linear, ty: Type) -> Option<Linear> {
        let (opcode, args) = (Opcode::Imul, [Value::from_u32(0); 2]);
        self.operation(
            InstructionData::Binary { opcode, args },
            ty,
            ty,
            smallvec![a, b],
        )
    }

    /// What the extension or reduction `opcode` makes of `number`.
    pub(crate) fn conversion(
        &mut self,
        opcode: Opcode,
        number: Linear,
        from: Type,
        to: Type,
    ) -> Option<Linear> {
        let arg = Value::from_u32(0);
        self.operation(
            InstructionData::Unary { opcode, arg },
            from,
            to,
            smallvec![number],
        )
    }

    /// The type of the numbers with this base, unless they are constants.
    pub(crate) fn type_of(&self, func: &Function, base: Base) -> Option<Type> {
        Some(match *self.terms(base).next()?.0 {
            Atom::Leaf(leaf) => func.dfg.value_type(leaf),
            Atom::Operation { ty, .. } => ty,
        })
    }

    /// Whether a few instructions can compute `base` from its leaves.
    pub(crate) fn is_expandable(&self, base: Base) -> bool {
        let (mut work, mut atoms): (SmallVec<[Base; 8]>, _) = (smallvec![base], 0);
        while let Some(base) = work.pop().filter(|_| atoms <= MAX_EXPANSION) {
            for (atom, _) in self.terms(base) {
                work.extend(atom.operands().iter().map(|operand| operand.base));
                atoms += 1;
            }
        }
        atoms <= MAX_EXPANSION
    }
}
