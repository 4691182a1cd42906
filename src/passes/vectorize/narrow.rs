//! Undoes the widening of small integers, so that a register holds more lanes.
//!
//! ```text
//! ireduce.i8 (sshr (iadd (uextend.i32 a), (uextend.i32 b)), 2)
//!     =>  ireduce.i8 (ushr (iadd (uextend.i16 a), (uextend.i16 b)), 2)
//! ```
//!
//! An operation on extended values is made in the narrowest type that holds its operands and
//! result. A truncation moves towards the leaves, through operations whose low bits depend only on
//! low bits, if at most one value is then left to cut.

use super::graph::{Graph, Kind, Leaves, Node, lies_in, limits};
use crate::ir;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I16, I32};

/// Whether the low bits of the result depend only on the low bits of both operands.
pub(super) fn is_modular(opcode: Opcode) -> bool {
    matches!(opcode, Iadd | Isub | Imul | Band | Bor | Bxor)
}

impl Graph {
    /// `node` in the integer type `ty`, which may be narrower, wider or the same.
    pub fn resize(&mut self, node: Node, ty: Type, signed: bool) -> Node {
        let from = self.ty(node);
        if ty.bits() <= from.bits() {
            return self.truncate(node, ty);
        }
        let signed = signed && self.range(node, true).0 < 0;
        match self.kind(node) {
            Kind::Const(bits) if signed => self.constant(ty, bits),
            Kind::Const(bits) => self.constant(ty, ir::zero_extend(bits, from) as i64),
            Kind::Unary(Uextend, inner) => self.resize(inner, ty, false),
            Kind::Unary(Sextend, inner) if signed => self.resize(inner, ty, true),
            Kind::Unary(Ireduce, wide) if self.fits(wide, from, signed) => {
                self.resize(wide, ty, signed)
            }
            Kind::Unary(Ireduce, wide) if !signed && self.ty(wide) == ty => {
                let mask = self.constant(ty, ir::zero_extend(-1, from) as i64);
                self.binary(Band, wide, mask)
            }
            Kind::Select(mask, a, b) if self.has_any_width(node) => {
                let [a, b] = [a, b].map(|arm| self.resize(arm, ty, signed));
                self.select(mask, a, b)
            }
            _ if signed => self.node(Kind::Unary(Sextend, node), ty),
            _ => self.node(Kind::Unary(Uextend, node), ty),
        }
    }

    /// The low bits of `node`.
    pub fn truncate(&mut self, node: Node, ty: Type) -> Node {
        if self.ty(node) == ty {
            return node;
        }
        if let Some(&known) = self.truncations.get(&(node, ty)) {
            return known;
        }
        let narrow = self.truncate_anew(node, ty);
        self.truncations.insert((node, ty), narrow);
        narrow
    }

    fn truncate_anew(&mut self, node: Node, ty: Type) -> Node {
        let (kind, from) = (self.kind(node), self.ty(node));
        let between = [I16, I32]
            .into_iter()
            .filter(|it| ty.bits() < it.bits() && it.bits() < from.bits());
        // A narrow accumulator is recognised only once its extension has gone.
        let may_sink = self.carried(node) != 0 || self.leaves_wider_than(node, ty) != Leaves::Many;
        match kind {
            Kind::Const(bits) => return self.constant(ty, bits),
            Kind::Scalar(_) | Kind::Counter(..) => return self.node(kind, ty),
            Kind::Unary(Uextend | Ireduce, inner) => return self.resize(inner, ty, false),
            Kind::Unary(Sextend, inner) => return self.resize(inner, ty, true),
            Kind::Binary(opcode, a, b) if may_sink && is_modular(opcode) => {
                let [a, b] = [a, b].map(|operand| self.truncate(operand, ty));
                return self.binary(opcode, a, b);
            }
            Kind::Select(mask, a, b) if may_sink => {
                let [a, b] = [a, b].map(|arm| self.truncate(arm, ty));
                return self.select(mask, a, b);
            }
            Kind::Binary(Ishl, a, amount) if may_sink => match self.as_constant(amount) {
                Some(bits) if bits >= ty.bits().into() => return self.constant(ty, 0),
                Some(_) => {
                    let a = self.truncate(a, ty);
                    return self.binary(Ishl, a, amount);
                }
                None => {}
            },
            _ => {}
        }
        for middle in between {
            if let Kind::Binary(Ushr | Sshr, a, amount) = kind
                && let Some(bits) = self.as_constant(amount)
                && bits + i64::from(ty.bits()) <= middle.bits().into()
                && self.is_narrow(a, middle)
            {
                let a = self.truncate(a, middle);
                let shifted = self.binary(Ushr, a, amount);
                return self.truncate(shifted, ty);
            }
            if self.is_narrow(node, middle) {
                let narrower = self.truncate(node, middle);
                return self.truncate(narrower, ty);
            }
        }
        self.node(Kind::Unary(Ireduce, node), ty)
    }

    /// Whether the low bits of `node` that fit `ty` can be computed without any wider lane.
    fn is_narrow(&mut self, node: Node, ty: Type) -> bool {
        self.leaves_wider_than(node, ty) == Leaves::None
    }

    /// The nodes that would still have to be cut, if a truncation of `node` moved all the way down.
    pub fn leaves_wider_than(&mut self, node: Node, ty: Type) -> Leaves {
        if let Some(&known) = self.wide_leaves.get(&(node, ty)) {
            return known;
        }
        let leaves = match self.kind(node) {
            _ if self.ty(node).bits() <= ty.bits() => Leaves::None,
            Kind::Const(_) | Kind::Scalar(_) | Kind::Counter(..) => Leaves::None,
            Kind::Unary(Uextend | Sextend, inner) => self.leaves_wider_than(inner, ty),
            Kind::Binary(Ishl, a, b) if self.as_constant(b).is_some() => {
                self.leaves_wider_than(a, ty)
            }
            Kind::Binary(opcode, ..) if !is_modular(opcode) => Leaves::One(node),
            Kind::Binary(_, a, b) | Kind::Select(_, a, b) => {
                match [a, b].map(|operand| self.leaves_wider_than(operand, ty)) {
                    [Leaves::None, other] | [other, Leaves::None] => other,
                    [a, b] if a == b => a,
                    _ => Leaves::Many,
                }
            }
            _ => Leaves::One(node),
        };
        self.wide_leaves.insert((node, ty), leaves);
        leaves
    }

    /// Whether `node` is a constant, or chooses between two, and so costs the same at any width.
    fn has_any_width(&self, node: Node) -> bool {
        match self.kind(node) {
            Kind::Select(_, a, b) => self.as_constant(a).and(self.as_constant(b)).is_some(),
            kind => matches!(kind, Kind::Const(_)),
        }
    }

    /// The types narrower than their own in which `nodes` come at no cost, each way of extending.
    fn narrower_types(&self, nodes: &[Node]) -> impl Iterator<Item = (Type, bool)> + use<> {
        let own = self.ty(nodes[0]).bits();
        let widths = nodes.iter().filter(|&&node| !self.has_any_width(node));
        let least = widths
            .map(|&node| (self.as_extension(node)).map_or(own, |it| self.ty(it.0).bits()))
            .max();
        let types = [I8, I16, I32].into_iter();
        types
            .filter(move |ty| (least.unwrap_or(own)..own).contains(&ty.bits()))
            .flat_map(|ty| [(ty, false), (ty, true)])
    }

    /// `nodes` in the narrowest type that holds them, and whether they are signed there.
    pub fn narrowed<const N: usize>(&mut self, nodes: [Node; N]) -> Option<([Node; N], bool)> {
        let (ty, signed) = (self.narrower_types(&nodes))
            .find(|&(ty, signed)| nodes.iter().all(|&node| self.fits(node, ty, signed)))?;
        Some((nodes.map(|node| self.truncate(node, ty)), signed))
    }

    /// `opcode` of two integers, as the extension of a narrower operation.
    pub fn narrow_binary(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        let ty = self.ty(a);
        let (narrow, signed) = match opcode {
            Smin | Smax | Umin | Umax => {
                let ([a, b], signed) = self.narrowed([a, b])?;
                // Sign extension keeps both orders, and zero extension makes them one.
                let opcode = match (opcode, signed) {
                    (Smin, false) => Umin,
                    (Smax, false) => Umax,
                    _ => opcode,
                };
                (self.binary(opcode, a, b), signed)
            }
            Ushr | Sshr => {
                let (bits, ([a], signed)) = (self.as_constant(b)?, self.narrowed([a])?);
                if bits >= self.ty(a).bits().into() || signed && opcode == Ushr {
                    return None;
                }
                (self.binary(if signed { Sshr } else { Ushr }, a, b), signed)
            }
            _ if is_modular(opcode) || opcode == Ishl && self.as_constant(b).is_some() => {
                let range = self.range_of(Kind::Binary(opcode, a, b), ty);
                let (narrow, signed) = (self.narrower_types(&[a, b]))
                    .find(|&(narrow, signed)| lies_in(range, limits(narrow, signed)))?;
                let a = self.truncate(a, narrow);
                let b = match opcode {
                    Ishl if self.as_constant(b)? >= narrow.bits().into() => return None,
                    Ishl => b,
                    _ => self.truncate(b, narrow),
                };
                (self.binary(opcode, a, b), signed)
            }
            _ => return None,
        };
        Some(self.resize(narrow, ty, signed))
    }

    /// `node` in half its width, if it is an extension or constant that fits there.
    pub fn halved(&mut self, node: Node, signed: bool) -> Option<Node> {
        let half = self.ty(node).half_width()?;
        let is_free = self.as_extension(node).is_some() || self.as_constant(node).is_some();
        (is_free && self.fits(node, half, signed)).then(|| self.truncate(node, half))
    }
}
