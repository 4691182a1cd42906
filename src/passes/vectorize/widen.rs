//! Turns the nodes of a graph into vector code.
//!
//! What is widened is a *pack*: some nodes of one size, side by side, for some iterations. A loop
//! mostly has packs of one node and many iterations, and straight-line code packs of many nodes
//! and one iteration. The lanes of a pack fill as many registers as they need, and the last may be
//! used only in part.

use super::code::{Code, Reg, Regs, integers, vector_of};
use super::graph::{Graph, Kind, Node};
use crate::collections::FxHashMap;
use crate::cost::vector::{Fusion, VECTOR_BYTES};
use alloc::vec::Vec;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{I8, I8X16, I16X8, I32, I32X4};
use cranelift_codegen::ir::{Function, Type, Value};
use smallvec::{SmallVec, smallvec};

pub(super) type Pack = SmallVec<[Node; 4]>;

/// For each lane of a load, the register and the byte at which it starts.
pub(super) type Lanes = Vec<(Reg, usize)>;

pub(super) struct Widener<'a> {
    pub func: &'a Function,
    pub graph: &'a mut Graph,
    pub code: Code,
    /// How many iterations a pack spans, and the number of the first of them.
    pub iterations: usize,
    pub first: usize,
    /// Whether the first lane is the last iteration, as suits a loop that goes down.
    pub is_reversed: bool,
    /// Whether alike nodes of a pack become one operation. Otherwise each is widened alone.
    pub zips: bool,
    /// The accesses that have been loaded, by index.
    pub loads: FxHashMap<usize, Lanes>,
    /// For a parameter that takes the value of a node in the previous iteration: that node, and the
    /// register that holds its latest lane before this pack.
    pub recurrences: FxHashMap<usize, (Node, Reg)>,
    /// In straight-line code, the scalar values that nodes stand for.
    pub origins: FxHashMap<Node, Value>,
    pub values: FxHashMap<Pack, Option<Regs>>,
    pub masks: FxHashMap<Pack, super::masks::Mask>,
    /// The first node that could not be widened.
    pub blocker: Option<Node>,
}

impl<'a> Widener<'a> {
    pub fn new(func: &'a Function, graph: &'a mut Graph, code: Code, iterations: usize) -> Self {
        Self {
            func,
            graph,
            code,
            iterations,
            first: 0,
            is_reversed: false,
            zips: true,
            loads: FxHashMap::default(),
            recurrences: FxHashMap::default(),
            origins: FxHashMap::default(),
            values: FxHashMap::default(),
            masks: FxHashMap::default(),
            blocker: None,
        }
    }

    /// Moves on to the next iterations.
    pub fn advance(&mut self) {
        self.first += self.iterations;
        self.loads.clear();
        self.values.clear();
        self.masks.clear();
    }

    /// The iteration of a pack that `lane` holds, which is also the lane that holds that iteration.
    pub fn iteration_of(&self, lane: usize) -> usize {
        match self.is_reversed {
            true => self.iterations - 1 - lane,
            false => lane,
        }
    }

    pub fn size_of(&self, node: Node) -> usize {
        self.graph.ty(node).bytes() as usize
    }

    /// The registers that hold `pack`, unless vectors cannot compute it.
    pub fn value(&mut self, pack: &[Node]) -> Option<Regs> {
        if let Some(known) = self.values.get(pack) {
            return known.clone();
        }
        // Recurrences that feed each other come back here, and fail.
        self.values.insert(pack.into(), None);
        let regs = self.value_anew(pack);
        if regs.is_none() {
            self.blocker.get_or_insert(pack[0]);
        }
        self.values.insert(pack.into(), regs.clone());
        regs
    }

    fn value_anew(&mut self, pack: &[Node]) -> Option<Regs> {
        let all = |test: fn(Kind) -> bool| pack.iter().all(|&node| test(self.graph.kind(node)));
        let (size, count) = (self.size_of(pack[0]), pack.len() * self.iterations);
        if all(|kind| matches!(kind, Kind::Const(_) | Kind::Scalar(_))) {
            return self.of_scalars(pack);
        }
        if all(|kind| matches!(kind, Kind::Load(_))) {
            let loaded = pack.iter().map(|&node| match self.graph.kind(node) {
                Kind::Load(index) => self.loads.get(&index),
                _ => None,
            });
            if let Some(loaded) = loaded.collect::<Option<SmallVec<[_; 4]>>>() {
                let lane = |at: usize| loaded[at % pack.len()][at / pack.len()];
                return Some(self.code.arrange(count, size, lane));
            }
        }
        if let Some(operands) = self.operands(pack) {
            return self.operation(pack, &operands);
        }
        match (pack, self.graph.kind(pack[0])) {
            _ if self.iterations == 1 => self.of_scalars(pack),
            (&[node], Kind::Counter(param, step)) => Some(self.counter(node, param, step)),
            (&[_], Kind::Carried(position)) => self.previous(position),
            (&[_], _) => None,
            _ => {
                let each: Option<Vec<_>> = pack.iter().map(|&node| self.value(&[node])).collect();
                let each = each?;
                let lane = |at: usize| locate(&each[at % pack.len()], at / pack.len(), size);
                Some(self.code.arrange(count, size, lane))
            }
        }
    }

    /// The packs of the operands, if one operation can compute all of `pack`.
    pub fn operands(&self, pack: &[Node]) -> Option<SmallVec<[Pack; 3]>> {
        let graph = &*self.graph;
        let model = graph.kind(pack[0]).operands();
        let is_repeated = pack.len() > 1 && pack.iter().all(|&node| node == pack[0]);
        if model.is_empty() || is_repeated || pack.len() > 1 && !self.zips {
            return None;
        }
        let mut packs: SmallVec<[Pack; 3]> = model.iter().map(|&node| smallvec![node]).collect();
        for &node in &pack[1..] {
            let mut operands = graph.kind(node).operands();
            let agree = |(&a, &b)| graph.ty(a) == graph.ty(b);
            if !self.are_alike(pack[0], node) || !model.iter().zip(&operands).all(agree) {
                return None;
            }
            let likeness = |a: Node, b: Node| u32::from(a == b) + u32::from(self.are_alike(a, b));
            if let Kind::Binary(Iadd | Imul | Band | Bor | Bxor | Fadd | Fmul, a, b) =
                graph.kind(node)
                && likeness(model[0], b) + likeness(model[1], a)
                    > likeness(model[0], a) + likeness(model[1], b)
            {
                operands.reverse();
            }
            (packs.iter_mut().zip(operands)).for_each(|(pack, operand)| pack.push(operand));
        }
        Some(packs)
    }

    fn are_alike(&self, a: Node, b: Node) -> bool {
        let kinds_agree = match (self.graph.kind(a), self.graph.kind(b)) {
            (Kind::Unary(a, _), Kind::Unary(b, _)) => a == b,
            (Kind::Binary(Fadd | Fsub, ..), Kind::Binary(Fadd | Fsub, ..)) => true,
            (Kind::Binary(a @ (Ishl | Ushr | Sshr), _, by), Kind::Binary(b, _, other)) => {
                a == b && by == other
            }
            (Kind::Binary(a, ..), Kind::Binary(b, ..)) => a == b,
            (Kind::Icmp(a, ..), Kind::Icmp(b, ..)) => a == b,
            (Kind::Fcmp(a, ..), Kind::Fcmp(b, ..)) => a == b,
            (a, b) => core::mem::discriminant(&a) == core::mem::discriminant(&b),
        };
        kinds_agree && self.graph.ty(a) == self.graph.ty(b)
    }

    /// `node` in a scalar register, if it exists there already.
    fn scalar(&mut self, node: Node) -> Option<Reg> {
        let value = match self.graph.kind(node) {
            Kind::Scalar(value) => value,
            _ => *self.origins.get(&node)?,
        };
        let reg = self.code.invariant(value, self.func.dfg.value_type(value));
        Some(self.cut(reg, self.graph.ty(node)))
    }

    fn cut(&mut self, reg: Reg, ty: Type) -> Reg {
        match self.code.ty(reg) {
            from if from == ty => reg,
            from => self.code.convert(Ireduce, from, ty, &[reg]),
        }
    }

    /// Builds each register from constants and scalar registers.
    fn of_scalars(&mut self, pack: &[Node]) -> Option<Regs> {
        let size = self.size_of(pack[0]);
        let lanes: Vec<_> = pack.repeat(self.iterations);
        let mut regs = Regs::new();
        for nodes in lanes.chunks(VECTOR_BYTES / size) {
            let graph = &*self.graph;
            let bits = |at: usize| graph.as_constant(nodes[at % nodes.len()]);
            let has_constant = (0..nodes.len()).any(|at| bits(at).is_some());
            let mut reg = self.code.lanes(integers(size), |at| bits(at).unwrap_or(0));
            if !has_constant {
                let scalar = self.scalar(nodes[0])?;
                reg = self.code.splat(scalar);
            }
            for (lane, &node) in nodes.iter().enumerate() {
                if self.graph.as_constant(node).is_none() && (has_constant || node != nodes[0]) {
                    let scalar = self.scalar(node)?;
                    reg = self.code.insert(reg, lane, scalar);
                }
            }
            regs.push(reg);
        }
        Some(regs)
    }

    fn counter(&mut self, node: Node, param: Value, step: i64) -> Regs {
        let (ty, size) = (vector_of(self.graph.ty(node)), self.size_of(node));
        let start = self.code.varying(param, self.func.dfg.value_type(param), 0);
        let start = self.cut(start, ty.lane_type());
        let start = self.code.splat(start);
        let iterations: Vec<_> = (0..self.iterations)
            .map(|at| self.first + self.iteration_of(at))
            .collect();
        let regs = iterations.chunks(VECTOR_BYTES / size).map(|chunk| {
            let ahead = |at: usize| step.wrapping_mul(chunk[at % chunk.len()] as i64);
            let ahead = self.code.lanes(ty, ahead);
            self.code.apply(Iadd, ty, &[start, ahead])
        });
        regs.collect()
    }

    /// The lanes of a recurrence: those of its node, one iteration late.
    fn previous(&mut self, position: usize) -> Option<Regs> {
        let (node, earlier) = *self.recurrences.get(&position)?;
        let (regs, size) = (self.value(&[node])?, self.size_of(node));
        let latest = self.iteration_of(self.iterations - 1) * size % VECTOR_BYTES;
        let lanes: Lanes = (0..self.iterations)
            .map(|lane| match self.iteration_of(lane) {
                0 => (earlier, latest),
                iteration => locate(&regs, self.iteration_of(iteration - 1), size),
            })
            .collect();
        Some(self.code.arrange(self.iterations, size, |at| lanes[at]))
    }

    /// Applies `build` to the registers of `operands`, position by position.
    pub fn each<const N: usize>(
        &mut self,
        operands: [&[Node]; N],
        mut build: impl FnMut(&mut Code, [Reg; N]) -> Reg,
    ) -> Option<Regs> {
        let regs: SmallVec<[_; 3]> = operands
            .iter()
            .map(|it| self.value(it))
            .collect::<Option<_>>()?;
        let at = |index: usize| core::array::from_fn(|operand| regs[operand][index]);
        Some(
            (0..regs[0].len())
                .map(|index| build(&mut self.code, at(index)))
                .collect(),
        )
    }

    fn operation(&mut self, pack: &[Node], operands: &[Pack]) -> Option<Regs> {
        let ty = vector_of(self.graph.ty(pack[0]));
        match (self.graph.kind(pack[0]), operands) {
            (Kind::Unary(opcode, _), [a]) => self.unary(opcode, ty, a),
            (Kind::Binary(opcode @ (Ishl | Ushr | Sshr), _, amount), [a, _]) => {
                let amount = match self.graph.as_constant(amount) {
                    Some(bits) => self.code.constant(I32, bits as u128),
                    None => self.scalar(amount)?,
                };
                self.each([a], |code, [a]| code.shift(opcode, ty, a, amount))
            }
            (Kind::Binary(Imul, ..), [a, b]) => self.product(pack, a, b),
            (Kind::Binary(opcode, ..), [a, b]) => {
                let is_own = |node: Node| self.graph.as_binary(node, opcode).is_some();
                if pack.iter().all(|&node| is_own(node)) {
                    return self.each([a, b], |code, args| code.apply(opcode, ty, &args));
                }
                // Sums and differences side by side: `a - b` is exactly `a + -b`.
                let flips: Vec<_> = pack.iter().map(|&node| !is_own(node)).collect();
                let mut start = 0;
                self.each([a, b], |code, [a, b]| {
                    let sign =
                        |at| i64::from(flips[(start + at) % flips.len()]) << (ty.lane_bits() - 1);
                    let signs = code.lanes(ty.as_int(), sign);
                    start += ty.lane_count() as usize;
                    let b = code.apply(Bxor, ty.as_int(), &[b, signs]);
                    code.apply(opcode, ty, &[a, b])
                })
            }
            (Kind::Fma(..), [a, b, c]) => {
                self.each([a, b, c], |code, args| code.apply(Fma, ty, &args))
            }
            (Kind::Select(..), [mask, a, b]) => {
                let is_less = |x: &Pack, y: &Pack| {
                    let less = |at: usize| Kind::Fcmp(FloatCC::LessThan, x[at], y[at]);
                    (0..mask.len()).all(|at| self.graph.kind(mask[at]) == less(at))
                };
                let fusion = match (is_less(a, b), is_less(b, a)) {
                    (true, _) => Fusion::Lesser,
                    (_, true) => Fusion::Greater,
                    _ => return self.blend(mask, a, b),
                };
                self.each([a, b], |code, args| code.fuse(fusion, ty, ty, &args))
            }
            _ => None,
        }
    }

    fn product(&mut self, pack: &[Node], a: &[Node], b: &[Node]) -> Option<Regs> {
        let lane = self.graph.ty(pack[0]);
        let (ty, unit) = (vector_of(lane), self.code.unit);
        let own_cost = unit.cost(Imul, ty);
        if lane == I8 && own_cost.is_none() {
            // The even and the odd bytes, each by a product of 16-bit lanes.
            return self.each([a, b], |code, [a, b]| {
                let [low, high] = [0x00ff, 0xff00].map(|bits| code.lanes(I16X8, |_| bits));
                let even = code.apply(Imul, I16X8, &[a, b]);
                let even = code.apply(Band, I16X8, &[even, low]);
                let (a, b) = (
                    code.shift_by(Ushr, I16X8, a, 8),
                    code.apply(Band, I16X8, &[b, high]),
                );
                let odd = code.apply(Imul, I16X8, &[a, b]);
                code.apply(Bor, I16X8, &[even, odd])
            });
        }
        let is_short = |&node: &Node| self.graph.fits(node, I16X8.lane_type(), false);
        if ty == I32X4
            && own_cost > Some(1)
            && [pack, a, b].iter().all(|it| it.iter().all(is_short))
        {
            return self.each([a, b], |code, args| code.apply(Imul, I16X8, &args));
        }
        for signed in [false, true] {
            let fusion = |high| Fusion::WideningProduct { signed, high };
            let mut halve = |pack: &[Node]| -> Option<Pack> {
                pack.iter()
                    .map(|&node| self.graph.halved(node, signed))
                    .collect()
            };
            let Some((a, b)) = halve(a).zip(halve(b)) else {
                continue;
            };
            let from = vector_of(self.graph.ty(a[0]));
            // Otherwise each operand that is no constant is extended first.
            let extensions = 1 + u32::from(self.graph.as_constant(b[0]).is_none());
            let fused = unit.fusion_cost(fusion(false), from);
            if fused.is_some_and(|cost| own_cost.is_none_or(|own| cost < own + extensions)) {
                let (a, b) = (self.value(&a)?, self.value(&b)?);
                let regs = (0..self.registers(pack, lane)).map(|at| {
                    (self.code).fuse(fusion(at % 2 == 1), from, ty, &[a[at / 2], b[at / 2]])
                });
                return Some(regs.collect());
            }
        }
        self.each([a, b], |code, args| code.apply(Imul, ty, &args))
    }

    /// How many registers `pack` takes with lanes of type `lane`.
    pub fn registers(&self, pack: &[Node], lane: Type) -> usize {
        (pack.len() * self.iterations * lane.bytes() as usize).div_ceil(VECTOR_BYTES)
    }

    fn unary(&mut self, opcode: Opcode, ty: Type, a: &[Node]) -> Option<Regs> {
        let from = vector_of(self.graph.ty(a[0]));
        match opcode {
            Bitcast => self.value(a),
            Bswap => self.each([a], |code, [a]| {
                let last = ty.lane_type().bytes() as u8 - 1;
                let bytes: Vec<_> = (0..I8X16.bytes() as u8).map(|at| (a, at ^ last)).collect();
                code.gather(&bytes)
            }),
            _ if from.lane_bits() != ty.lane_bits() => self.change_width(opcode, ty, a),
            _ => self.each([a], |code, args| code.convert(opcode, from, ty, &args)),
        }
    }
}

/// The register and the byte at which lane `index` starts, of lanes of `size` bytes in `regs`.
pub(super) fn locate(regs: &[Reg], index: usize, size: usize) -> (Reg, usize) {
    (
        regs[index * size / VECTOR_BYTES],
        index * size % VECTOR_BYTES,
    )
}
