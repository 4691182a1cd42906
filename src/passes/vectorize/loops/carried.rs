//! Values that one iteration hands to the next, counters aside.
//!
//! | Kind | Example | In vectors |
//! |---|---|---|
//! | Recurrence | `last = x[i]` | The lanes of `x[i]`, moved along by one |
//! | Reduction | `s += x[i]` | Partial results in several registers, combined on leaving |
//! | Chain | `s += x[i]` of floats | The terms in vectors, then applied one by one in order |
//! | Extreme | `if (x[i] > top) top = x[i]` of floats | The same choice in each lane |
//! | Steady | `if (x[i] > top) top = x[i], at = i` | Unchanged: a vector that would change it is left to the scalar loop |
//!
//! Choosing among the lanes of an extreme gives what the loop would, unless it is zero and the
//! lanes hold both signs of zero, which the order of iterations decides. Then the work is redone.

use crate::cost::vector::{Fusion, VECTOR_BYTES};
use crate::passes::vectorize::code::{Code, Reg, Regs, integers, vector_of};
use crate::passes::vectorize::graph::{Graph, Kind, Node, lies_in, limits};
use crate::passes::vectorize::widen::{Widener, locate};
use alloc::vec::Vec;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8, I16, I32, I32X4};
use smallvec::smallvec;

/// More registers for one reduction than this hide no more latency.
const MAX_ACCUMULATORS: usize = 4;

#[derive(Clone, Debug)]
pub(super) enum Update {
    Recurrence(Node),
    /// An associative and commutative operation, and its other operand.
    Reduction(Opcode, Node),
    /// Operations that are applied in turn, each with its second operand.
    Chain(Vec<(Opcode, Node)>),
    Extreme {
        choice: Fusion,
        candidate: Node,
        /// Whether the loop also takes a candidate that is NaN, which vectors then leave to it.
        takes_nan: bool,
        /// Whether zeros of both signs can occur.
        may_tie: bool,
    },
    /// It seldom changes. This is its next value.
    Steady(Node),
}

/// A parameter of the header.
#[derive(Clone, Debug)]
pub(super) struct Carried {
    pub position: usize,
    pub ty: Type,
    pub update: Update,
}

impl Graph {
    /// How the parameter `own` becomes `next`, if vectors can follow that.
    pub(super) fn update(&mut self, own: Node, next: Node, may_reorder: bool) -> Option<Update> {
        if self.carried(next) & self.carried(own) == 0 {
            return Some(Update::Recurrence(next));
        }
        let opcodes: &[Opcode] = match self.ty(own).is_int() {
            true => &[Iadd, Smin, Smax, Umin, Umax, Band, Bor, Bxor, Imul],
            false if may_reorder => &[Fadd, Fmin, Fmax],
            false => &[Fmin, Fmax],
        };
        let reduction = |&opcode: &Opcode| {
            // Arms that share operands are visited once for each path to them.
            let term = self.term(opcode, own, next, &mut 256)?;
            Some(Update::Reduction(opcode, term))
        };
        (opcodes.iter().find_map(reduction))
            .or_else(|| self.extreme(own, next))
            .or_else(|| self.chain(own, next))
            .or_else(|| {
                self.is_replaced_at_times(own, next)
                    .then_some(Update::Steady(next))
            })
    }

    fn is_replaced_at_times(&self, own: Node, next: Node) -> bool {
        matches!(self.kind(next), Kind::Select(_, a, b)
            if a == own && !self.depends(b, own) || b == own && !self.depends(a, own))
    }

    /// A mask that holds where vectors cannot make the update of `carried`, if they might not.
    pub(super) fn surprise(&mut self, carried: &Carried) -> Option<Node> {
        let own = self.node(Kind::Carried(carried.position), carried.ty);
        match carried.update {
            Update::Extreme {
                candidate,
                takes_nan: true,
                ..
            } => Some(self.fcmp(FloatCC::NotEqual, candidate, candidate)),
            Update::Steady(next) => Some(match self.kind(next) {
                // A flag that has been set is not changed by being set again.
                Kind::Select(_, a, b)
                    if carried.ty.is_int()
                        && self.as_constant(a).or(self.as_constant(b)).is_some() =>
                {
                    self.icmp(IntCC::NotEqual, next, own)
                }
                Kind::Select(mask, _, b) if b == own => mask,
                Kind::Select(mask, a, _) if a == own => self.not(mask),
                _ if carried.ty.is_int() => self.icmp(IntCC::NotEqual, next, own),
                _ => self.truth(true),
            }),
            _ => None,
        }
    }

    fn depends(&self, node: Node, own: Node) -> bool {
        self.carried(node) & self.carried(own) != 0
    }

    /// The value that leaves the other operand of `opcode` as it is.
    fn identity(&mut self, opcode: Opcode, ty: Type) -> Option<Node> {
        let least = || 1i64 << (ty.bits() - 1);
        Some(match opcode {
            Iadd | Bor | Bxor | Umax => self.constant(ty, 0),
            Band | Umin => self.constant(ty, -1),
            Imul => self.constant(ty, 1),
            Smax => self.constant(ty, least()),
            Smin => self.constant(ty, !least()),
            Fadd => self.float(ty, -0.0),
            _ => return None,
        })
    }

    /// The `term` for which `next` is `opcode` of `own` and `term`.
    fn term(&mut self, opcode: Opcode, own: Node, next: Node, fuel: &mut u32) -> Option<Node> {
        *fuel = fuel.checked_sub(1)?;
        if next == own {
            return self.identity(opcode, self.ty(own));
        }
        let (found, inner, other) = match self.kind(next) {
            Kind::Select(mask, a, b) if !self.depends(mask, own) => {
                // A constant that absorbs everything, as in `if (...) found = 1`, is a term too.
                let [a, b] = [a, b].map(|arm| match (opcode, self.as_constant(arm)) {
                    (Band, Some(0)) | (Bor, Some(-1)) => Some(arm),
                    _ => self.term(opcode, own, arm, fuel),
                });
                return Some(self.select(mask, a?, b?));
            }
            Kind::Binary(found, a, b) if !self.depends(b, own) => (found, a, b),
            Kind::Binary(found, a, b) if !self.depends(a, own) && found == opcode => (found, b, a),
            _ => return None,
        };
        let subtracts = matches!((opcode, found), (Iadd, Isub) | (Fadd, Fsub));
        if found == opcode && inner == own {
            return Some(other);
        }
        let rest =
            (found == opcode || subtracts).then(|| self.term(opcode, own, inner, fuel))??;
        Some(self.binary(found, rest, other))
    }

    fn extreme(&mut self, own: Node, next: Node) -> Option<Update> {
        let Kind::Select(mask, a, b) = self.kind(next) else {
            return None;
        };
        let Kind::Fcmp(FloatCC::LessThan, less, more) = self.kind(mask) else {
            return None;
        };
        let candidate = if a == own { b } else { a };
        let choice = match (less, more) {
            _ if self.depends(candidate, own) || a != own && b != own => return None,
            _ if (less, more) == (a, b) => Fusion::Lesser,
            _ if (less, more) == (b, a) => Fusion::Greater,
            _ => return None,
        };
        // Magnitudes have one zero, which ties only with one from before the loop.
        let is_magnitude = matches!(self.kind(candidate), Kind::Unary(Fabs, _));
        Some(Update::Extreme {
            choice,
            candidate,
            takes_nan: a == own,
            may_tie: a == own || !is_magnitude,
        })
    }

    fn chain(&mut self, own: Node, mut next: Node) -> Option<Update> {
        let mut links = Vec::new();
        while next != own {
            let Kind::Binary(opcode @ (Fadd | Fsub | Fmul), a, b) = self.kind(next) else {
                return None;
            };
            let (inner, term) = match opcode {
                _ if !self.depends(b, own) => (a, b),
                Fadd | Fmul if !self.depends(a, own) => (b, a),
                _ => return None,
            };
            links.push((opcode, term));
            next = inner;
        }
        links.reverse();
        Some(Update::Chain(links))
    }
}

/// The registers in which a vector loop keeps one parameter.
pub(super) struct Accumulator {
    /// The input for its scalar value on entry.
    pub scalar: Reg,
    /// The inputs for their values at the top of the loop, and on leaving it.
    pub inputs: Regs,
    pub initial: Regs,
    /// Their values after the iterations that have been widened so far.
    pub latest: Regs,
}

impl Widener<'_> {
    /// Makes the registers for `carried`.
    pub(super) fn accumulator(&mut self, carried: &Carried) -> Option<Accumulator> {
        let (lane, ty) = (carried.ty, vector_of(carried.ty));
        let scalar = self.code.input(lane);
        let splat = self.code.splat(scalar);
        let bytes = self.iterations * lane.bytes() as usize;
        let count = (bytes / VECTOR_BYTES).min(MAX_ACCUMULATORS);
        let initial: Regs = match carried.update {
            Update::Chain(_) | Update::Steady(_) => smallvec![scalar],
            Update::Recurrence(_) => smallvec![splat],
            // The unused lanes of a register would count.
            _ if count == 0 => return None,
            Update::Reduction(opcode @ (Iadd | Bxor | Imul | Fadd), _) => {
                let identity = self.graph.identity(opcode, lane)?;
                let identity = self.value(&[identity])?[0];
                let mut regs: Regs = smallvec![self.code.cast(identity, ty); count];
                regs[0] = self.code.insert(identity, 0, scalar);
                regs
            }
            _ => smallvec![splat; count],
        };
        let inputs: Regs = (initial.iter())
            .map(|&reg| self.code.input(self.code.ty(reg)))
            .collect();
        Some(Accumulator {
            scalar,
            latest: inputs.clone(),
            inputs,
            initial,
        })
    }

    /// Lets other nodes use the value of `carried`, where each lane's is known.
    pub(super) fn expose(&mut self, carried: &Carried, latest: &[Reg]) {
        match carried.update {
            Update::Recurrence(node) => {
                self.recurrences.insert(carried.position, (node, latest[0]));
            }
            Update::Steady(_) => {
                let own = self.graph.node(Kind::Carried(carried.position), carried.ty);
                let regs =
                    smallvec![self.code.splat(latest[0]); self.registers(&[own], carried.ty)];
                self.values.insert(smallvec![own], Some(regs));
            }
            _ => {}
        }
    }

    /// Applies the current iterations to the registers of `carried`.
    pub(super) fn accumulate(&mut self, carried: &Carried, latest: &mut Regs) -> Option<()> {
        let (lane, ty, size) = (
            carried.ty,
            vector_of(carried.ty),
            carried.ty.bytes() as usize,
        );
        match carried.update {
            Update::Recurrence(node) => {
                let regs = self.value(&[node])?;
                let (reg, _) = locate(&regs, self.iteration_of(self.iterations - 1), size);
                latest[0] = self.code.cast(reg, ty);
            }
            Update::Reduction(opcode, term) => {
                let terms = match opcode {
                    Iadd => self.partial_sums(term)?,
                    _ => self.value(&[term])?,
                };
                let share = terms.len().div_ceil(latest.len());
                for (sum, terms) in latest.iter_mut().zip(terms.chunks(share)) {
                    let term = self.code.reduce_tree(opcode, ty, terms);
                    *sum = self.code.apply(opcode, ty, &[*sum, term]);
                }
            }
            Update::Extreme {
                choice,
                candidate,
                takes_nan,
                ..
            } => {
                let count = latest.len();
                for (index, reg) in self.value(&[candidate])?.into_iter().enumerate() {
                    // The order decides which operand a NaN from before the loop loses to.
                    let best = &mut latest[index % count];
                    let args = if takes_nan {
                        [*best, reg]
                    } else {
                        [reg, *best]
                    };
                    *best = self.code.fuse(choice, ty, ty, &args);
                }
            }
            Update::Steady(_) => {}
            Update::Chain(ref links) => {
                for iteration in 0..self.iterations {
                    for &(opcode, term) in links {
                        let (reg, byte) =
                            locate(&self.value(&[term])?, self.iteration_of(iteration), size);
                        let term = self.code.extract(reg, byte / size, lane);
                        latest[0] = self.code.apply(opcode, lane, &[latest[0], term]);
                    }
                }
            }
        }
        Some(())
    }

    /// The scalar value of `carried`, from its `inputs`, and a flag that is set if it is in doubt.
    pub(super) fn conclude(&mut self, carried: &Carried, inputs: &[Reg]) -> (Reg, Option<Reg>) {
        let (lane, ty, size) = (
            carried.ty,
            vector_of(carried.ty),
            carried.ty.bytes() as usize,
        );
        let latest = self.iteration_of(self.iterations - 1) * size % VECTOR_BYTES / size;
        let code = &mut self.code;
        let combine = |code: &mut Code, a, b| match carried.update {
            Update::Reduction(opcode, _) => code.apply(opcode, ty, &[a, b]),
            Update::Extreme { choice, .. } => code.fuse(choice, ty, ty, &[a, b]),
            _ => unreachable!("the others have one value"),
        };
        match carried.update {
            Update::Chain(_) | Update::Steady(_) => return (inputs[0], None),
            Update::Recurrence(_) => return (code.extract(inputs[0], latest, lane), None),
            _ => {}
        }
        let mut all = (inputs[1..].iter()).fold(inputs[0], |all, &reg| combine(code, all, reg));
        let mut bytes = VECTOR_BYTES;
        while bytes > size {
            bytes /= 2;
            let upper = match bytes {
                1 => code.shift_by(Ushr, integers(2), all, 8),
                _ => code.arrange(1, bytes, |_| (all, bytes))[0],
            };
            all = combine(code, all, upper);
        }
        let result = code.extract(all, 0, lane);
        let Update::Extreme { may_tie: true, .. } = carried.update else {
            return (result, None);
        };
        // A lane that equals the result and has other bits is the other zero.
        let best = code.splat(result);
        let rivals = inputs.iter().map(|&reg| {
            let equal = code.fcmp(FloatCC::Equal, ty, reg, best);
            let differences = code.apply(Bxor, ty.as_int(), &[reg, best]);
            code.apply(Band, ty.as_int(), &[equal, differences])
        });
        let rivals: Regs = rivals.collect();
        let rivals = code.reduce_tree(Bor, ty.as_int(), &rivals);
        (
            result,
            Some(code.convert(VanyTrue, ty.as_int(), I8, &[rivals])),
        )
    }

    /// Registers whose lanes add up to those of `term`. Which lane counts where is free, so narrow
    /// lanes can be added in pairs on the way to the full width.
    fn partial_sums(&mut self, term: Node) -> Option<Regs> {
        let (ty, iterations) = (self.graph.ty(term), self.iterations);
        let is_full = |size: usize| iterations * size >= VECTOR_BYTES;
        if let Some(condition) = self.graph.as_flag(term)
            && let mask = self.mask(&[condition])?
            && mask.size <= ty.bytes() as usize
            && is_full(mask.size)
        {
            // A lane of a mask is minus one.
            let narrow = integers(mask.size);
            let sum = self.code.reduce_tree(Iadd, narrow, &mask.regs);
            let most = self.code.lanes(narrow, |_| mask.regs.len() as i64);
            let counts = match mask.is_inverted {
                true => self.code.apply(Iadd, narrow, &[most, sum]),
                false => self.code.apply(Ineg, narrow, &[sum]),
            };
            let range = (0, mask.regs.len() as i128);
            return Some(self.widen_sums(smallvec![counts], narrow.lane_type(), ty, range));
        }
        match self.graph.kind(term) {
            Kind::Unary(opcode @ (Uextend | Sextend), narrow) if is_full(self.size_of(narrow)) => {
                let (regs, range) = (
                    self.value(&[narrow])?,
                    self.graph.range(narrow, opcode == Sextend),
                );
                Some(self.widen_sums(regs, self.graph.ty(narrow), ty, range))
            }
            Kind::Binary(Imul, a, b) if ty == I32 && is_full(2) => {
                let (Some(a), Some(b)) = (self.graph.halved(a, true), self.graph.halved(b, true))
                else {
                    return self.value(&[term]);
                };
                let from = vector_of(I16);
                self.each([&[a], &[b]], |code, args| {
                    code.fuse(Fusion::PairProducts, from, I32X4, &args)
                })
            }
            _ => self.value(&[term]),
        }
    }

    /// Adds up `regs`, whose lanes of type `from` lie in `range`, into lanes of type `to`.
    fn widen_sums(
        &mut self,
        mut regs: Regs,
        mut from: Type,
        to: Type,
        mut range: (i128, i128),
    ) -> Regs {
        while from != to {
            let (ty, size, code) = (vector_of(from), from.bytes() as usize, &mut self.code);
            let twice = |range: (i128, i128)| (2 * range.0, 2 * range.1);
            while regs.len() > 1 && lies_in(twice(range), limits(from, range.0 < 0)) {
                regs = regs
                    .chunks(2)
                    .map(|pair| code.reduce_tree(Iadd, ty, pair))
                    .collect();
                range = twice(range);
            }
            // x86 adds signed pairs more cheaply.
            let signed = range.0 < 0 || from == I16 && lies_in(range, limits(from, true));
            let (fusion, wide) = (Fusion::PairSums { signed }, integers(2 * size));
            for reg in &mut regs {
                *reg = if code.unit.fusion_cost(fusion, ty).is_some() {
                    code.fuse(fusion, ty, wide, &[*reg])
                } else if signed {
                    let halves = [false, true].map(|high| code.extend_half(*reg, size, true, high));
                    code.apply(Iadd, wide, &halves)
                } else {
                    let low_bits = code.lanes(wide, |_| limits(from, false).1 as i64);
                    let even = code.apply(Band, wide, &[*reg, low_bits]);
                    let odd = code.shift_by(Ushr, wide, *reg, from.bits());
                    code.apply(Iadd, wide, &[even, odd])
                };
            }
            (from, range) = (wide.lane_type(), twice(range));
        }
        regs
    }
}
