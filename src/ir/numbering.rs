//! Value numbering in linear form.
//!
//! Until Cranelift's e-graph has run, equal addresses are usually different values. Here every
//! value becomes `base + offset`, where the base is an interned sum of scaled atoms, and an atom
//! is an opaque value or an interned operation on other numbers:
//!
//! ```text
//! v3 = imul v1, 8      ; {8*v1} + 0
//! v4 = iadd v0, v3     ; {v0, 8*v1} + 0
//! v6 = iadd v1, 1      ; {v1} + 1
//! v7 = ishl v6, 3      ; {8*v1} + 8
//! v8 = iadd v7, v0     ; {v0, 8*v1} + 8
//! ```
//!
//! Arithmetic wraps at the width of the type, as CLIF's does, so the forms are exact. Two values
//! with one number are equal whenever they are computed from the same execution of each *leaf*,
//! the opaque values under them. Numbers are found on demand, so most values never get one.

mod algebra;

use super::{Access, Effects, defining_inst, is_word, sign_extend};
use crate::collections::FxHashMap;
use alloc::vec::Vec;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

/// A value built from more terms or leaves than this is opaque, which bounds the work per value.
const MAX_PARTS: usize = 8;

/// An interned sum of scaled atoms.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Base(u32);
entity_impl!(Base, "base");

impl Base {
    /// The empty sum, which is the base of every constant.
    pub const ZERO: Self = Self(0);
}

/// The number of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Linear {
    /// The part that is not constant.
    pub base: Base,
    /// The constant part, sign-extended from the value's type.
    pub offset: i64,
}

impl Linear {
    /// The number of the constant `offset`.
    pub fn constant(offset: i64) -> Self {
        let base = Base::ZERO;
        Self { base, offset }
    }

    /// The constant that this is, if it is one.
    pub fn as_constant(self) -> Option<i64> {
        (self.base == Base::ZERO).then_some(self.offset)
    }

    /// This number plus `delta`, in the word type `ty`.
    pub fn plus(self, delta: i64, ty: Type) -> Self {
        let offset = sign_extend(self.offset.wrapping_add(delta), ty);
        Self { offset, ..self }
    }
}

/// A value that is not a sum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A block parameter, or the result of an instruction with effects.
    Leaf(Value),
    /// An operation on other numbers.
    Operation {
        /// The instruction, with its operands blanked.
        shape: InstructionData,
        /// The type of the first operand, or of the result if there is none.
        from: Type,
        /// The type of the result.
        ty: Type,
        /// The numbers of the operands.
        operands: SmallVec<[Linear; 2]>,
    },
}

impl Atom {
    fn operands(&self) -> &[Linear] {
        match self {
            Self::Leaf(_) => &[],
            Self::Operation { operands, .. } => operands,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct AtomId(u32);
entity_impl!(AtomId);

type Terms = SmallVec<[(AtomId, i64); 2]>;
type Leaves = SmallVec<[Value; 4]>;

struct AtomEntry {
    atom: Atom,
    /// The sum of this atom alone.
    alone: Base,
}

#[derive(Default)]
struct BaseEntry {
    terms: Terms,
    leaves: Leaves,
}

/// Whether the second operand of `opcode` may have another type than the first.
fn is_shift(opcode: Opcode) -> bool {
    use Opcode::{Ishl, Rotl, Rotr, Sshr, Ushr};
    matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr)
}

/// The numbers of one function's values.
#[derive(Default)]
pub struct Numbering {
    atoms: PrimaryMap<AtomId, AtomEntry>,
    atom_ids: FxHashMap<Atom, AtomId>,
    bases: PrimaryMap<Base, BaseEntry>,
    base_ids: FxHashMap<Terms, Base>,
    /// Each value's number, and the generation in which it was found.
    numbers: SecondaryMap<Value, (u64, Linear)>,
    leaf_bases: SecondaryMap<Value, Base>,
    generation: u64,
    loads_are_stable: bool,
    /// The values that wait for their operands, each with its definition unless it is opaque.
    stack: Vec<(Value, Option<InstructionData>)>,
}

impl Numbering {
    /// Forgets everything, ready for another function.
    pub fn reset(&mut self) {
        for entry in self.atoms.values() {
            if let Atom::Leaf(leaf) = entry.atom {
                self.leaf_bases[leaf] = Base::ZERO;
            }
        }
        self.atoms.clear();
        self.atom_ids.clear();
        self.bases.clear();
        self.base_ids.clear();
        self.bases.push(BaseEntry::default());
        self.forget();
    }

    /// Gives loads from one address one number. That is a guess, fit for heuristics alone.
    pub(crate) fn assume_stable_loads(&mut self) {
        self.loads_are_stable = true;
    }

    /// Forgets each value's number, after operands have changed.
    pub(crate) fn forget(&mut self) {
        self.generation += 1;
    }

    /// Whether some number may mention `value` as a leaf.
    pub(crate) fn is_leaf(&self, value: Value) -> bool {
        self.leaf_bases[value] != Base::ZERO
    }

    /// The base that is `leaf` alone.
    pub(crate) fn leaf_base(&self, leaf: Value) -> Base {
        self.leaf_bases[leaf]
    }

    /// The number of `value`.
    #[inline]
    pub fn number(&mut self, func: &Function, value: Value) -> Linear {
        let value = func.dfg.resolve_aliases(value);
        match self.known(func, value) {
            Some(number) => number,
            None => self.find(func, value),
        }
    }

    /// The number of the address that `access` touches.
    pub fn address(&mut self, func: &Function, access: &Access) -> Linear {
        let ty = func.dfg.value_type(access.pointer);
        (self.number(func, access.pointer)).plus(access.offset.into(), ty)
    }

    /// The atoms of `base`, each with its scale.
    pub fn terms(&self, base: Base) -> impl ExactSizeIterator<Item = (&Atom, i64)> {
        let terms = self.bases[base].terms.iter();
        terms.map(|&(id, scale)| (&self.atoms[id].atom, scale))
    }

    /// The number of each atom of `base`, with its scale.
    pub(crate) fn parts(&self, base: Base) -> impl Iterator<Item = (Linear, i64)> {
        self.bases[base].terms.iter().map(|&(id, scale)| {
            let base = self.atoms[id].alone;
            (Linear { base, offset: 0 }, scale)
        })
    }

    /// The atom that `base` is, unless it is a sum or scaled.
    pub(crate) fn atom(&self, base: Base) -> Option<&Atom> {
        match *self.bases[base].terms {
            [(id, 1)] => Some(&self.atoms[id].atom),
            _ => None,
        }
    }

    /// The opaque values on which `base` depends.
    pub fn leaves(&self, base: Base) -> &[Value] {
        &self.bases[base].leaves
    }

    /// `number`, of type `ty`, with some leaves replaced by other numbers. Fails if the result
    /// would be too large.
    pub fn substitute(
        &mut self,
        number: Linear,
        ty: Type,
        with: &[(Value, Linear)],
    ) -> Option<Linear> {
        self.substitute_within(number, ty, with, 4)
    }

    fn substitute_within(
        &mut self,
        number: Linear,
        ty: Type,
        with: &[(Value, Linear)],
        depth: u32,
    ) -> Option<Linear> {
        if !self.mentions(number.base, with) {
            return Some(number);
        }
        if !is_word(ty) {
            return None;
        }
        let mut sum = Linear::constant(number.offset);
        for (id, scale) in self.bases[number.base].terms.clone() {
            let AtomEntry { atom, alone } = &self.atoms[id];
            let term = match atom.clone() {
                _ if !self.mentions(*alone, with) => Linear {
                    base: *alone,
                    offset: 0,
                },
                Atom::Leaf(leaf) => with.iter().find(|(old, _)| *old == leaf)?.1,
                // Only these have operands that are all of type `from`.
                Atom::Operation {
                    shape,
                    from,
                    ty,
                    mut operands,
                } if operands.len() == 1
                    || matches!(shape, InstructionData::IntCompare { .. })
                    || matches!(shape, InstructionData::Binary { .. })
                        && (operands[1].base == Base::ZERO || !is_shift(shape.opcode())) =>
                {
                    for operand in &mut operands {
                        *operand =
                            self.substitute_within(*operand, from, with, depth.checked_sub(1)?)?;
                    }
                    self.operation(shape, from, ty, operands)?
                }
                Atom::Operation { .. } => return None,
            };
            sum = self.add_scaled(sum, term, scale, ty)?;
        }
        Some(sum)
    }

    fn mentions(&self, base: Base, replaced: &[(Value, Linear)]) -> bool {
        let leaves = self.leaves(base);
        replaced.iter().any(|(leaf, _)| leaves.contains(leaf))
    }

    /// A number goes stale when a pass replaces one of its leaves.
    #[inline]
    fn known(&self, func: &Function, value: Value) -> Option<Linear> {
        let (generation, number) = self.numbers[value];
        let replaced = |&leaf: &Value| func.dfg.value_is_alias(leaf);
        (generation == self.generation && !self.leaves(number.base).iter().any(replaced))
            .then_some(number)
    }

    fn find(&mut self, func: &Function, root: Value) -> Linear {
        let dfg = &func.dfg;
        self.stack
            .push((root, self.transparent_definition(func, root)));
        while let Some(&(value, definition)) = self.stack.last() {
            let depth = self.stack.len();
            let args = definition
                .as_ref()
                .map_or(&[][..], |it| it.arguments(&dfg.value_lists));
            let mut operands = SmallVec::new();
            for &arg in args {
                let arg = dfg.resolve_aliases(arg);
                if let Some(number) = self.known(func, arg) {
                    operands.push(number);
                    continue;
                }
                match self.transparent_definition(func, arg) {
                    Some(InstructionData::UnaryImm { imm, .. }) => operands.push(Linear::constant(
                        sign_extend(imm.bits(), dfg.value_type(arg)),
                    )),
                    definition => self.stack.push((arg, definition)),
                }
            }
            if self.stack.len() == depth {
                let number = definition.and_then(|shape| {
                    let ty = dfg.value_type(value);
                    let from = args.first().map_or(ty, |&arg| dfg.value_type(arg));
                    self.evaluate(shape, from, ty, operands)
                });
                let number = number.unwrap_or_else(|| self.leaf(value));
                self.numbers[value] = (self.generation, number);
                self.stack.pop();
            }
        }
        self.numbers[root].1
    }

    #[inline]
    fn transparent_definition(&self, func: &Function, value: Value) -> Option<InstructionData> {
        let inst = defining_inst(func, value)?;
        let data = func.dfg.insts[inst];
        let transparent = match data.opcode() {
            Opcode::Iconst | Opcode::Iadd | Opcode::Uextend => return Some(data),
            Opcode::SelectSpectreGuard => false,
            // Checked arithmetic gives the wrapped result, if it gives any.
            checked if let Some(opcode) = super::wrapping_twin(checked) => {
                let args = *func.dfg.inst_args(inst).first_chunk()?;
                let is_sum = func.dfg.first_result(inst) == value;
                return is_sum.then_some(InstructionData::Binary { opcode, args });
            }
            opcode if opcode.can_load() && self.loads_are_stable => !opcode.other_side_effects(),
            _ => Effects::is_movable(func, inst),
        };
        (transparent && func.dfg.inst_results(inst).len() == 1).then_some(data)
    }

    fn evaluate(
        &mut self,
        mut shape: InstructionData,
        from: Type,
        ty: Type,
        operands: SmallVec<[Linear; 2]>,
    ) -> Option<Linear> {
        let (blank, mut offset) = (Value::from_u32(0), 0);
        match &mut shape {
            InstructionData::UnaryImm { imm, .. } => {
                return Some(Linear::constant(sign_extend(imm.bits(), ty)));
            }
            InstructionData::StackAddr { offset: within, .. } => {
                offset = core::mem::replace(within, 0.into()).into();
            }
            InstructionData::Binary { args, .. } => args.fill(blank),
            InstructionData::Unary { arg, .. } | InstructionData::Load { arg, .. } => *arg = blank,
            // No pure instruction keeps its operands in the pool.
            _ => (shape.arguments_mut(&mut Default::default())).fill(blank),
        }
        let number = self.operation(shape, from, ty, operands)?;
        Some(match offset {
            0 => number,
            _ => number.plus(offset, ty),
        })
    }

    fn operation(
        &mut self,
        shape: InstructionData,
        from: Type,
        ty: Type,
        mut operands: SmallVec<[Linear; 2]>,
    ) -> Option<Linear> {
        let opcode = shape.opcode();
        if matches!(
            opcode,
            Opcode::Imul
                | Opcode::Band
                | Opcode::Bor
                | Opcode::Bxor
                | Opcode::Umin
                | Opcode::Umax
                | Opcode::Smin
                | Opcode::Smax
        ) {
            // Constants sort first, and belong last.
            operands.sort_unstable_by(|a, b| b.cmp(a));
        }
        if let (Opcode::Select, &[condition, yes, no]) = (opcode, operands.as_slice())
            && let Some(bits) = condition.as_constant()
        {
            return Some(if bits != 0 { yes } else { no });
        }
        if is_word(ty) && is_word(from) {
            if operands.iter().all(|operand| operand.base == Base::ZERO) {
                let args: SmallVec<[i64; 3]> = operands.iter().map(|it| it.offset).collect();
                if let Some(bits) = super::fold(&shape, from, ty, &args) {
                    return Some(Linear::constant(bits));
                }
            }
            let zero = Linear::default();
            let last = operands.last().and_then(|last| last.as_constant());
            match (opcode, operands.as_slice(), last) {
                (Opcode::Iadd, &[a, b], _) => return self.add_scaled(a, b, 1, ty),
                (Opcode::Isub, &[a, b], _) => return self.add_scaled(a, b, -1, ty),
                (Opcode::Ineg, &[a], _) => return self.add_scaled(zero, a, -1, ty),
                (Opcode::Imul, &[a, _], Some(scale)) => return self.add_scaled(zero, a, scale, ty),
                (Opcode::Ishl, &[a, _], Some(shift)) => {
                    let scale = 1 << (shift as u32 % ty.bits());
                    return self.add_scaled(zero, a, scale, ty);
                }
                (Opcode::Bnot, &[a], _) => return self.add_scaled(Linear::constant(-1), a, -1, ty),
                _ => {}
            }
        }
        let atom = Atom::Operation {
            shape,
            from,
            ty,
            operands,
        };
        let id = match self.atom_ids.get(&atom) {
            Some(&id) => id,
            None => {
                let leaves = self.leaves_of(atom.operands().iter().map(|operand| operand.base))?;
                let id = self.new_atom(atom.clone(), leaves);
                self.atom_ids.insert(atom, id);
                id
            }
        };
        let base = self.atoms[id].alone;
        Some(Linear { base, offset: 0 })
    }

    fn leaf(&mut self, value: Value) -> Linear {
        if !self.is_leaf(value) {
            let id = self.new_atom(Atom::Leaf(value), smallvec![value]);
            self.leaf_bases[value] = self.atoms[id].alone;
        }
        let base = self.leaf_bases[value];
        Linear { base, offset: 0 }
    }

    fn new_atom(&mut self, atom: Atom, leaves: Leaves) -> AtomId {
        let terms = smallvec![(self.atoms.next_key(), 1)];
        let alone = self.bases.push(BaseEntry { terms, leaves });
        self.atoms.push(AtomEntry { atom, alone })
    }

    fn leaves_of(&self, bases: impl Iterator<Item = Base>) -> Option<Leaves> {
        let mut leaves = Leaves::new();
        for &leaf in bases.flat_map(|base| self.leaves(base)) {
            if !leaves.contains(&leaf) {
                leaves.push(leaf);
            }
        }
        (leaves.len() <= MAX_PARTS).then_some(leaves)
    }

    /// `a + scale * b` in the word type `ty`, unless that has too many parts.
    pub fn add_scaled(&mut self, a: Linear, b: Linear, scale: i64, ty: Type) -> Option<Linear> {
        let sum = a.plus(b.offset.wrapping_mul(scale), ty);
        if b.base == Base::ZERO {
            return Some(sum);
        }
        let mut terms = Terms::from_slice(&self.bases[a.base].terms);
        for &(id, own_scale) in &self.bases[b.base].terms {
            let added = own_scale.wrapping_mul(scale);
            match terms.binary_search_by_key(&id, |term| term.0) {
                Ok(at) => terms[at].1 = terms[at].1.wrapping_add(added),
                Err(at) => terms.insert(at, (id, added)),
            }
        }
        terms.retain(|(_, scale)| {
            *scale = sign_extend(*scale, ty);
            *scale != 0
        });
        let base = match terms.as_slice() {
            [] => Base::ZERO,
            &[(id, 1)] => self.atoms[id].alone,
            _ if terms.len() > MAX_PARTS => return None,
            _ => match self.base_ids.get(&terms) {
                Some(&base) => base,
                None => {
                    let leaves =
                        self.leaves_of(terms.iter().map(|term| self.atoms[term.0].alone))?;
                    self.base_ids.insert(terms.clone(), self.bases.next_key());
                    self.bases.push(BaseEntry { terms, leaves })
                }
            },
        };
        Some(Linear { base, ..sum })
    }
}
