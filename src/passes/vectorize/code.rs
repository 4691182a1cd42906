//! Vector code that is not yet in the function, so that it can be priced and thrown away.

use crate::collections::FxHashMap;
use crate::cost::vector::{Fusion, Selection, VECTOR_BYTES, VectorUnit};
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntitySet, PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8, I8X16, I32, I64};
use cranelift_codegen::ir::{Inst, Opcode, Type, Value};
use smallvec::SmallVec;

/// The result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Reg(u32);
entity_impl!(Reg);

pub(super) type Regs = SmallVec<[Reg; 4]>;

/// Where an access goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// The scalar access whose flags and source location it takes.
    pub like: Inst,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// A vector, or a scalar integer.
    Const(u128),
    /// What a scalar value would be, this many iterations after the first.
    Scalar(Value, u32),
    /// A value that the user of the code binds.
    Input(u32),
    /// The address of this many bytes that nothing reads.
    Scratch(u32),
    /// Takes the pointer.
    Load(Place),
    /// Takes the value and the pointer.
    Store(Place),
    Apply(Opcode),
    Fused(Fusion),
    Icmp(IntCC),
    Fcmp(FloatCC),
    Shuffle([u8; VECTOR_BYTES]),
    Insert(u8),
    Extract(u8),
}

pub(super) struct Entry {
    pub op: Op,
    pub ty: Type,
    pub args: Regs,
    /// `None` if the target cannot do it.
    cost: Option<u32>,
    /// Whether it is the same in each iteration of a loop.
    is_invariant: bool,
}

/// Something that happens at its place in the code. All else is computed on demand.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// These accesses are made, if the guard is not zero. Otherwise the loads yield zero.
    Access { guard: Option<Reg>, accesses: Regs },
    /// If `when` is not zero the code is left with these values, `done` iterations after the first.
    /// If it `counts_lanes`, one more is done for each trailing zero of `when`.
    Leave {
        when: Reg,
        with: Regs,
        done: usize,
        counts_lanes: bool,
    },
}

/// The vector type with lanes of `lane`.
pub(super) fn vector_of(lane: Type) -> Type {
    let vector = lane.by(VECTOR_BYTES as u32 / lane.bytes());
    vector.expect("a lane type")
}

/// The integer vector type with lanes of this many bytes.
pub(super) fn integers(bytes: usize) -> Type {
    vector_of(Type::int_with_byte_size(bytes as u16).expect("the size of a lane"))
}

pub(super) struct Code {
    pub unit: VectorUnit,
    pub entries: PrimaryMap<Reg, Entry>,
    pub steps: Vec<Step>,
    /// Whether what is added now runs too seldom to count in the price.
    pub is_rare: bool,
    interned: FxHashMap<(Op, Type, Regs), Reg>,
}

impl Code {
    pub fn new(unit: VectorUnit) -> Self {
        Self {
            unit,
            entries: PrimaryMap::new(),
            steps: Vec::new(),
            is_rare: false,
            interned: FxHashMap::default(),
        }
    }

    pub fn ty(&self, reg: Reg) -> Type {
        self.entries[reg].ty
    }

    fn add(&mut self, op: Op, ty: Type, args: &[Reg], cost: Option<u32>) -> Reg {
        let is_access = matches!(op, Op::Load(_) | Op::Store(_));
        let key = (op, ty, Regs::from_slice(args));
        if let Some(&reg) = self.interned.get(&key) {
            return reg;
        }
        let is_invariant = !is_access
            && !matches!(op, Op::Input(_))
            && args.iter().all(|&arg| self.entries[arg].is_invariant);
        let reg = self.entries.push(Entry {
            op,
            ty,
            args: key.2.clone(),
            cost: cost.map(|cost| if self.is_rare { 0 } else { cost }),
            is_invariant,
        });
        if !is_access {
            self.interned.insert(key, reg);
        }
        reg
    }

    pub fn constant(&mut self, ty: Type, bits: u128) -> Reg {
        self.add(Op::Const(bits), ty, &[], Some(1))
    }

    /// The vector of type `ty` whose lanes are given by `lane`.
    pub fn lanes(&mut self, ty: Type, lane: impl Fn(usize) -> i64) -> Reg {
        let width = ty.lane_bits();
        let bits = (0..ty.lane_count()).fold(0, |bits, at| {
            let lane = lane(at as usize) as u64 & u64::MAX >> (64 - width);
            bits | u128::from(lane) << (at * width)
        });
        self.constant(ty, bits)
    }

    /// The value of an expression that is the same in each iteration.
    pub fn invariant(&mut self, value: Value, ty: Type) -> Reg {
        self.add(Op::Scalar(value, 0), ty, &[], Some(0))
    }

    /// The value of an expression of counters, `iteration` iterations after the first.
    pub fn varying(&mut self, value: Value, ty: Type, iteration: usize) -> Reg {
        let reg = self.add(Op::Scalar(value, iteration as u32), ty, &[], Some(0));
        self.entries[reg].is_invariant = false;
        reg
    }

    pub fn input(&mut self, ty: Type) -> Reg {
        self.add(Op::Input(self.entries.len() as u32), ty, &[], Some(0))
    }

    /// `pointer` if `condition` is not zero, and else the address of `bytes` bytes that do not matter.
    pub fn pointer_if(&mut self, condition: Reg, pointer: Reg, bytes: usize) -> Reg {
        let scratch = self.add(Op::Scratch(bytes as u32), I64, &[], Some(1));
        self.add(
            Op::Apply(Opcode::Select),
            I64,
            &[condition, pointer, scratch],
            Some(2),
        )
    }

    /// A load, which must still be given a [`Step`].
    pub fn load(&mut self, ty: Type, pointer: Reg, place: Place) -> Reg {
        self.add(Op::Load(place), ty, &[pointer], Some(1))
    }

    /// A store, which must still be given a [`Step`].
    pub fn store(&mut self, value: Reg, pointer: Reg, place: Place) -> Reg {
        self.add(Op::Store(place), I8, &[value, pointer], Some(2))
    }

    /// The bits of `reg` as a `ty`.
    pub fn cast(&mut self, reg: Reg, ty: Type) -> Reg {
        let entry = &self.entries[reg];
        match entry.op {
            _ if entry.ty == ty => reg,
            Op::Apply(Opcode::Bitcast) => self.cast(entry.args[0], ty),
            Op::Const(bits) if ty.is_vector() => self.constant(ty, bits),
            _ => self.add(Op::Apply(Opcode::Bitcast), ty, &[reg], Some(0)),
        }
    }

    fn uncast(&self, reg: Reg) -> Reg {
        match &self.entries[reg] {
            it if it.op == Op::Apply(Opcode::Bitcast) => it.args[0],
            _ => reg,
        }
    }

    fn cast_all(&mut self, regs: &[Reg], ty: Type) -> Regs {
        regs.iter().map(|&reg| self.cast(reg, ty)).collect()
    }

    /// `opcode` of operands and a result that are all of type `ty`.
    pub fn apply(&mut self, opcode: Opcode, ty: Type, args: &[Reg]) -> Reg {
        self.convert(opcode, ty, ty, args)
    }

    /// `opcode` of operands of type `from`.
    pub fn convert(&mut self, opcode: Opcode, from: Type, to: Type, args: &[Reg]) -> Reg {
        let args = self.cast_all(args, from);
        let cost = match (from.is_vector(), to.is_vector()) {
            (true, _) => self.unit.cost(opcode, from),
            (false, true) => self.unit.cost(opcode, to),
            (false, false) => Some(1),
        };
        self.add(Op::Apply(opcode), to, &args, cost)
    }

    /// `opcode` of `reg`, where the back ends merge it with a neighbour.
    pub fn free(&mut self, opcode: Opcode, ty: Type, reg: Reg) -> Reg {
        self.add(Op::Apply(opcode), ty, &[reg], Some(0))
    }

    /// The complement of `reg`, for a `band` to take.
    pub fn complement(&mut self, reg: Reg, ty: Type) -> Reg {
        let reg = self.cast(reg, ty);
        self.free(Opcode::Bnot, ty, reg)
    }

    /// Combines `regs` by the associative `opcode`, in as few levels as possible.
    pub fn reduce_tree(&mut self, opcode: Opcode, ty: Type, regs: &[Reg]) -> Reg {
        if let [only] = *regs {
            return only;
        }
        let (low, high) = regs.split_at(regs.len() / 2);
        let args = [low, high].map(|half| self.reduce_tree(opcode, ty, half));
        self.apply(opcode, ty, &args)
    }

    pub fn fuse(&mut self, fusion: Fusion, from: Type, to: Type, args: &[Reg]) -> Reg {
        let (args, cost) = (
            self.cast_all(args, from),
            self.unit.fusion_cost(fusion, from),
        );
        self.add(Op::Fused(fusion), to, &args, cost)
    }

    pub fn shift(&mut self, opcode: Opcode, ty: Type, reg: Reg, amount: Reg) -> Reg {
        let (reg, cost) = (self.cast(reg, ty), self.unit.cost(opcode, ty));
        self.add(Op::Apply(opcode), ty, &[reg, amount], cost)
    }

    pub fn shift_by(&mut self, opcode: Opcode, ty: Type, reg: Reg, bits: u32) -> Reg {
        let amount = self.constant(I32, bits.into());
        self.shift(opcode, ty, reg, amount)
    }

    pub fn icmp(&mut self, cc: IntCC, ty: Type, a: Reg, b: Reg) -> Reg {
        let args = self.cast_all(&[a, b], ty);
        match ty.is_vector() {
            true => self.add(
                Op::Icmp(cc),
                ty,
                &args,
                Some(self.unit.comparison_cost(cc, ty)),
            ),
            // It becomes part of a branch.
            false => self.add(Op::Icmp(cc), I8, &args, Some(0)),
        }
    }

    pub fn fcmp(&mut self, cc: FloatCC, ty: Type, a: Reg, b: Reg) -> Reg {
        let args = self.cast_all(&[a, b], ty);
        self.add(Op::Fcmp(cc), ty.as_int(), &args, Some(1))
    }

    pub fn splat(&mut self, scalar: Reg) -> Reg {
        let lane = self.ty(scalar);
        self.convert(Opcode::Splat, lane, vector_of(lane), &[scalar])
    }

    pub fn insert(&mut self, vector: Reg, lane: usize, scalar: Reg) -> Reg {
        let ty = vector_of(self.ty(scalar));
        let (vector, cost) = (
            self.cast(vector, ty),
            self.unit.cost(Opcode::Insertlane, ty),
        );
        self.add(Op::Insert(lane as u8), ty, &[vector, scalar], cost)
    }

    pub fn extract(&mut self, vector: Reg, lane: usize, ty: Type) -> Reg {
        let vector = self.cast(vector, vector_of(ty));
        let cost = u32::from(lane > 0 || ty.is_int());
        self.add(Op::Extract(lane as u8), ty, &[vector], Some(cost))
    }

    /// The vector whose first bytes are those of `sources`, each a register and a byte of it.
    pub fn gather(&mut self, sources: &[(Reg, u8)]) -> Reg {
        let mut sources: SmallVec<[_; VECTOR_BYTES]> =
            (sources.iter().map(|&(reg, byte)| (self.uncast(reg), byte))).collect();
        let mut regs = Regs::new();
        for &(reg, _) in &sources {
            if !regs.contains(&reg) {
                regs.push(reg);
            }
        }
        if regs.len() > 2 {
            // Each half of the registers first gives up its bytes, in the order wanted.
            for half in regs
                .chunks(regs.len().div_ceil(2))
                .filter(|it| it.len() > 1)
            {
                let is_own = |source: &(Reg, u8)| half.contains(&source.0);
                let own: Vec<_> = sources.iter().copied().filter(is_own).collect();
                let packed = self.gather(&own);
                let own = sources.iter_mut().filter(|source| is_own(source));
                own.zip(0..).for_each(|(source, at)| *source = (packed, at));
            }
            return self.gather(&sources);
        }
        if regs.len() == 1 && sources.iter().zip(0..).all(|(source, at)| source.1 == at) {
            return regs[0];
        }
        let (first, last) = (regs[0], regs[regs.len() - 1]);
        let options = [[first, last], [last, first]].map(|[a, b]| {
            let index = |&(reg, byte): &(Reg, u8)| byte + 16 * u8::from(reg != a);
            let wanted: Selection = core::array::from_fn(|at| sources.get(at).map(index));
            Some((self.unit.shuffle(&wanted, a == b)?, [a, b]))
        });
        let best = options.into_iter().flatten().min_by_key(|it| it.0.0);
        let ((_, mask), args) = best.unwrap_or(((0, [0; VECTOR_BYTES]), [first, last]));
        let args = self.cast_all(&args, I8X16);
        self.add(Op::Shuffle(mask), I8X16, &args, best.map(|it| it.0.0))
    }

    /// The registers that hold `count` lanes of `size` bytes, where `lane` tells the register and
    /// the byte at which each one is now.
    pub fn arrange(
        &mut self,
        count: usize,
        size: usize,
        lane: impl Fn(usize) -> (Reg, usize),
    ) -> Regs {
        let bytes = (0..count * size).map(|byte| {
            let (reg, start) = lane(byte / size);
            (reg, (start + byte % size) as u8)
        });
        let bytes: Vec<_> = bytes.collect();
        (bytes.chunks(VECTOR_BYTES).map(|chunk| self.gather(chunk))).collect()
    }

    /// The entries that the steps and `results` need.
    pub fn live(&self, results: &[Reg]) -> EntitySet<Reg> {
        let mut live = EntitySet::with_capacity(self.entries.len());
        live.extend(results.iter().copied());
        for step in &self.steps {
            match step {
                Step::Access { guard, accesses } => {
                    live.extend(accesses.iter().chain(guard).copied())
                }
                Step::Leave { when, with, .. } => live.extend(with.iter().chain([when]).copied()),
            }
        }
        for (reg, entry) in self.entries.iter().rev() {
            if live.contains(reg) {
                live.extend(entry.args.iter().copied());
            }
        }
        live
    }

    /// What the steps and `results` cost, unless the target lacks one of the operations.
    pub fn price(&self, results: &[Reg]) -> Option<Price> {
        let live = self.live(results);
        let is_branch = |step: &&Step| !matches!(step, Step::Access { guard: None, .. });
        let mut price = Price {
            once: 0,
            repeated: self.steps.iter().filter(is_branch).count() as u32,
            size: 0,
        };
        for (_, entry) in self.entries.iter().filter(|it| live.contains(it.0)) {
            let is_immediate = matches!(entry.op, Op::Const(_)) && !entry.ty.is_vector();
            match entry.is_invariant {
                _ if is_immediate => {}
                true => price.once += entry.cost?,
                false => price.repeated += entry.cost?,
            }
            price.size += 1;
        }
        Some(price)
    }
}

/// The cost of some code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Price {
    /// Of what a loop computes ahead of its first iteration.
    pub once: u32,
    /// Of the rest.
    pub repeated: u32,
    /// How many CLIF instructions there are.
    pub size: usize,
}
