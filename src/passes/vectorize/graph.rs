//! What each lane computes, as a graph of scalar operations without control flow.
//!
//! Nodes are interned, and simplified as they are made (`idioms`, `narrow`). A condition has the
//! type [`MASK`], and gets a width only when the graph is widened. A graph is built from a bounded
//! number of instructions, which bounds the depth of every recursion over it.

use crate::collections::FxHashMap;
use crate::ir;
use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use smallvec::{SmallVec, smallvec};

/// The type of a condition.
pub(super) const MASK: Type = types::INVALID;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Node(u32);
entity_impl!(Node);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// These bits, sign-extended if they are an integer or a mask.
    Const(i64),
    /// The low bits of a value that is the same in every lane.
    Scalar(Value),
    /// The low bits of a parameter of the header that grows by this much in each iteration.
    Counter(Value, i64),
    /// What the access with this index loads.
    Load(usize),
    /// The parameter of the header at this position, which is no counter.
    Carried(usize),
    /// A value that vectors cannot compute.
    Opaque(Value),
    Unary(Opcode, Node),
    /// The second operand of a shift is a constant or a scalar.
    Binary(Opcode, Node, Node),
    Fma(Node, Node, Node),
    Icmp(IntCC, Node, Node),
    /// Only `eq`, `lt` and `le` occur.
    Fcmp(FloatCC, Node, Node),
    Select(Node, Node, Node),
}

impl Kind {
    pub fn operands(self) -> SmallVec<[Node; 3]> {
        match self {
            Self::Unary(_, a) => smallvec![a],
            Self::Binary(_, a, b) | Self::Icmp(_, a, b) | Self::Fcmp(_, a, b) => smallvec![a, b],
            Self::Fma(a, b, c) | Self::Select(a, b, c) => smallvec![a, b, c],
            _ => smallvec![],
        }
    }
}

/// The least and the most that an integer can be.
pub(super) type Range = (i128, i128);

/// All the values of the integer type `ty`.
pub(super) fn limits(ty: Type, signed: bool) -> Range {
    match signed {
        true => (-(1 << (ty.bits() - 1)), (1 << (ty.bits() - 1)) - 1),
        false => (0, (1 << ty.bits()) - 1),
    }
}

pub(super) fn lies_in(inner: Range, outer: Range) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

/// Whether vectors have lanes of type `ty`.
pub(super) fn is_lane(ty: Type) -> bool {
    ir::is_word(ty) || ty == types::F32 || ty == types::F64
}

/// How many nodes under some expression are wider than the part of it that is needed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaves {
    None,
    One(Node),
    Many,
}

struct Entry {
    kind: Kind,
    ty: Type,
    /// Read as signed, or else as unsigned if only that gives one interval.
    range: Range,
    /// The positions of the carried parameters on which it depends.
    carried: u64,
}

#[derive(Default)]
pub(super) struct Graph {
    entries: PrimaryMap<Node, Entry>,
    interned: FxHashMap<(Kind, Type), Node>,
    /// The answers of [`Self::truncate`] and [`Self::leaves_wider_than`].
    pub truncations: FxHashMap<(Node, Type), Node>,
    pub wide_leaves: FxHashMap<(Node, Type), Leaves>,
}

impl Graph {
    pub fn kind(&self, node: Node) -> Kind {
        self.entries[node].kind
    }

    pub fn ty(&self, node: Node) -> Type {
        self.entries[node].ty
    }

    /// The set of positions of the carried parameters on which `node` depends.
    pub fn carried(&self, node: Node) -> u64 {
        self.entries[node].carried
    }

    /// The node that computes `kind`, as it stands.
    pub fn node(&mut self, kind: Kind, ty: Type) -> Node {
        if let Some(&node) = self.interned.get(&(kind, ty)) {
            return node;
        }
        let carried = match kind {
            Kind::Carried(position) => 1 << position,
            _ => (kind.operands().iter()).fold(0, |set, &it| set | self.carried(it)),
        };
        let range = match ty.is_int() {
            true => self.range_of(kind, ty),
            false => (0, 0),
        };
        let node = self.entries.push(Entry {
            kind,
            ty,
            range,
            carried,
        });
        self.interned.insert((kind, ty), node);
        node
    }

    pub fn constant(&mut self, ty: Type, bits: i64) -> Node {
        let bits = match ty.is_int() {
            true => ir::sign_extend(bits, ty),
            false => bits,
        };
        self.node(Kind::Const(bits), ty)
    }

    pub fn float(&mut self, ty: Type, value: f64) -> Node {
        match ty {
            types::F32 => self.constant(ty, (value as f32).to_bits().into()),
            _ => self.constant(ty, value.to_bits() as i64),
        }
    }

    pub fn truth(&mut self, holds: bool) -> Node {
        self.constant(MASK, -i64::from(holds))
    }

    pub fn as_constant(&self, node: Node) -> Option<i64> {
        match self.kind(node) {
            Kind::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The operands of `node`, if it applies `opcode` to two.
    pub fn as_binary(&self, node: Node, opcode: Opcode) -> Option<(Node, Node)> {
        match self.kind(node) {
            Kind::Binary(own, a, b) if own == opcode => Some((a, b)),
            _ => None,
        }
    }

    /// What `node` extends, and whether it does so with the sign.
    pub fn as_extension(&self, node: Node) -> Option<(Node, bool)> {
        match self.kind(node) {
            Kind::Unary(Opcode::Uextend, narrow) => Some((narrow, false)),
            Kind::Unary(Opcode::Sextend, narrow) => Some((narrow, true)),
            _ => None,
        }
    }

    /// The values that the integer `node` can take, read as signed or not.
    pub fn range(&self, node: Node, signed: bool) -> Range {
        let Entry { range, ty, .. } = self.entries[node];
        let (all, modulus) = (limits(ty, signed), 1 << ty.bits());
        let readings = [0, modulus, -modulus].map(|shift| (range.0 + shift, range.1 + shift));
        (readings.into_iter().find(|&it| lies_in(it, all))).unwrap_or(all)
    }

    /// Whether cutting `node` to `ty` and extending it again would leave it as it is.
    pub fn fits(&self, node: Node, ty: Type, signed: bool) -> bool {
        lies_in(self.range(node, signed), limits(ty, signed))
    }

    /// The values that `kind` can take in the integer type `ty`, under one of the two readings.
    pub fn range_of(&self, kind: Kind, ty: Type) -> Range {
        let fits = |&range: &Range| {
            [true, false]
                .iter()
                .any(|&it| lies_in(range, limits(ty, it)))
        };
        let range = self.unwrapped_range(kind).filter(fits);
        range.unwrap_or(limits(ty, true))
    }

    fn unwrapped_range(&self, kind: Kind) -> Option<Range> {
        use Opcode::*;
        let signed = |node| self.range(node, true);
        let unsigned = |node| self.range(node, false);
        let (opcode, a, b) = match kind {
            Kind::Const(bits) => return Some((bits.into(), bits.into())),
            Kind::Unary(Uextend, a) => return Some(unsigned(a)),
            Kind::Unary(Sextend | Ireduce, a) => return Some(signed(a)),
            Kind::Unary(Iabs, a) => return Some((0, signed(a).1.max(-signed(a).0))),
            Kind::Unary(Popcnt, a) => return Some((0, self.ty(a).bits().into())),
            Kind::Select(_, a, b) => {
                let (a, b) = (signed(a), signed(b));
                return Some((a.0.min(b.0), a.1.max(b.1)));
            }
            Kind::Binary(opcode, a, b) => (opcode, a, b),
            _ => return None,
        };
        let ((a0, a1), (b0, b1), shift) = (signed(a), signed(b), self.as_constant(b));
        // A sum is the same however its terms are read.
        let [x, y] = [a, b].map(|node| self.entries[node].range);
        Some(match opcode {
            Iadd => (x.0 + y.0, x.1 + y.1),
            Isub => (a0 - b1, a1 - b0),
            Imul => {
                let corners = [a0 * b0, a0 * b1, a1 * b0, a1 * b1];
                (*corners.iter().min()?, *corners.iter().max()?)
            }
            Ishl => (a0 << shift?, a1 << shift?),
            Sshr => (a0 >> shift?, a1 >> shift?),
            Ushr => (unsigned(a).0 >> shift?, unsigned(a).1 >> shift?),
            Band | Umin => (0, unsigned(a).1.min(unsigned(b).1)),
            Bor | Bxor | Umax => {
                let top = unsigned(a).1.max(unsigned(b).1) as u128;
                (0, (top + 1).next_power_of_two() as i128 - 1)
            }
            Smin => (a0.min(b0), a1.min(b1)),
            Smax => (a0.max(b0), a1.max(b1)),
            _ => return None,
        })
    }
}
