//! The code for one round of a vector loop: one vector of iterations, or a few in turn.

use super::carried::Accumulator;
use super::groups::{Group, Groups, Masking};
use super::iteration::Iteration;
use crate::cost::vector::VectorUnit;
use crate::passes::vectorize::code::{Code, Place, Price, Reg, Regs, Step};
use crate::passes::vectorize::graph::Node;
use crate::passes::vectorize::widen::{Pack, Widener, locate};
use alloc::vec::Vec;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, Opcode};
use smallvec::smallvec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    /// The iterations in a vector.
    pub lanes: usize,
    /// The vectors in a round.
    pub copies: usize,
    /// Whether the fields of an interleaved group are computed side by side.
    pub zips: bool,
    /// Whether a search that stops is moved on to the lane at which it does.
    pub finds_lane: bool,
}

impl Shape {
    pub fn iterations(self) -> usize {
        self.lanes * self.copies
    }
}

pub(super) struct Round {
    pub shape: Shape,
    pub code: Code,
    pub price: Price,
    /// One for each carried parameter.
    pub accumulators: Vec<Accumulator>,
    /// The scalar value of each, from its inputs.
    pub results: Regs,
    /// Not zero if one of those cannot be trusted.
    pub doubts: Regs,
}

/// The node that vectors cannot compute, if one is to blame.
pub(super) type Blocker = Option<Node>;

struct Builder<'a> {
    widener: Widener<'a>,
    streams: &'a [super::iteration::Stream],
    groups: &'a Groups,
    shape: Shape,
    accumulators: Vec<Accumulator>,
}

impl Round {
    /// How many registers its carried values take.
    pub fn registers(&self) -> usize {
        self.accumulators.iter().map(|it| it.inputs.len()).sum()
    }

    pub fn build(
        func: &Function,
        unit: VectorUnit,
        iteration: &mut Iteration,
        groups: &Groups,
        shape: Shape,
    ) -> Result<Self, Blocker> {
        let Iteration {
            graph,
            streams,
            carried,
            ..
        } = iteration;
        let surprises: Vec<_> = carried.iter().filter_map(|it| graph.surprise(it)).collect();
        let departure = (surprises.into_iter()).fold(iteration.departure, |all, it| {
            graph.binary(Opcode::Bor, all, it)
        });
        let departure = Some(departure).filter(|&it| graph.as_constant(it) != Some(0));
        let mut widener = Widener::new(func, graph, Code::new(unit), shape.lanes);
        let direction = |group: &Group| groups.windows[group.window].step.signum();
        widener.is_reversed = groups.groups.iter().map(direction).sum::<i64>() < 0;
        widener.zips = shape.zips;
        let mut builder = Builder {
            widener,
            streams,
            groups,
            shape,
            accumulators: Vec::new(),
        };
        if builder.fill(carried, departure).is_none() {
            return Err(builder.widener.blocker);
        }
        let Builder {
            mut widener,
            accumulators,
            ..
        } = builder;
        let (mut results, mut doubts) = (Regs::new(), Regs::new());
        for (carried, accumulator) in carried.iter().zip(&accumulators) {
            let (result, doubt) = widener.conclude(carried, &accumulator.inputs);
            results.push(result);
            doubts.extend(doubt);
        }
        let mut needed: Vec<_> = accumulators
            .iter()
            .flat_map(|it| it.latest.clone())
            .collect();
        let mut price = widener.code.price(&needed).ok_or(None)?;
        needed.extend(accumulators.iter().flat_map(|it| it.initial.clone()));
        needed.extend(results.iter().chain(&doubts));
        let whole = widener.code.price(&needed).ok_or(None)?;
        (price.once, price.size) = (whole.once + whole.repeated - price.repeated, whole.size);
        Ok(Self {
            shape,
            code: widener.code,
            price,
            accumulators,
            results,
            doubts,
        })
    }
}

impl Builder<'_> {
    fn fill(&mut self, carried: &[super::carried::Carried], departure: Option<Node>) -> Option<()> {
        let groups = self.groups;
        for carried in carried {
            self.accumulators.push(self.widener.accumulator(carried)?);
        }
        let made = || {
            groups
                .groups
                .iter()
                .filter(|group| !groups.is_deferred(group))
        };
        for _ in 0..self.shape.copies {
            for (carried, accumulator) in carried.iter().zip(&self.accumulators) {
                self.widener.expose(carried, &accumulator.latest);
            }
            // Whatever sends the vector back does so ahead of its first store.
            for group in made().take_while(|group| !group.is_store) {
                self.require_agreement(group)?;
                self.load(group)?;
            }
            if let Some(departure) = departure {
                let (when, counts_lanes) = self.widener.any(departure, self.shape.finds_lane)?;
                self.leave(when, counts_lanes);
            }
            for group in made().skip_while(|group| !group.is_store) {
                self.require_agreement(group)?;
            }
            for group in made().skip_while(|group| !group.is_store) {
                match group.is_store {
                    true => self.store(group)?,
                    false => self.load(group)?,
                }
            }
            for (carried, accumulator) in carried.iter().zip(&mut self.accumulators) {
                self.widener.accumulate(carried, &mut accumulator.latest)?;
            }
            self.widener.advance();
        }
        Some(())
    }

    fn leave(&mut self, when: Reg, counts_lanes: bool) {
        let is_repeated =
            |step: &Step| matches!(step, Step::Leave { when: own, .. } if *own == when);
        if !self.widener.code.steps.iter().any(is_repeated) {
            self.widener.code.steps.push(Step::Leave {
                when,
                with: self
                    .accumulators
                    .iter()
                    .flat_map(|it| it.latest.clone())
                    .collect(),
                done: self.widener.first,
                counts_lanes,
            });
        }
    }

    /// Leaves if only some lanes access `group`.
    fn require_agreement(&mut self, group: &Group) -> Option<()> {
        if let Some(mask) = group.guard() {
            let [_, mixed] = self.widener.agreement(mask)?;
            self.leave(mixed, false);
        }
        Some(())
    }

    /// The pointer and the place of the lowest byte of `group`, and how far from there the first
    /// cell of each lane is.
    fn locate(&mut self, group: &Group) -> (Reg, Place, Vec<usize>) {
        let (window, widener) = (&self.groups.windows[group.window], &mut self.widener);
        let (leader, step) = (
            self.streams[window.leader].access,
            window.step.unsigned_abs() as usize,
        );
        let (lanes, last) = (self.shape.lanes, self.shape.iterations() - 1);
        // Offsets only ever go up from the pointer, which is that of the lowest iteration.
        let (lowest, skipped) = match window.step < 0 {
            true => (last, last + 1 - lanes - widener.first),
            false => (0, widener.first),
        };
        let rank = |lane| match window.step < 0 {
            true => lanes - 1 - widener.iteration_of(lane),
            false => widener.iteration_of(lane),
        };
        let offsets = (0..lanes).map(|lane| rank(lane) * step).collect();
        let place = Place {
            like: self.streams[group.first].access.inst,
            offset: leader.offset + (group.cells[0].offset as usize + skipped * step) as i32,
        };
        (
            widener.code.varying(leader.pointer, I64, lowest),
            place,
            offsets,
        )
    }

    fn push(&mut self, group: &Group, accesses: Regs) -> Option<()> {
        let guard = match group.guard() {
            Some(mask) => Some(self.widener.agreement(mask)?[0]),
            None => None,
        };
        self.widener
            .code
            .steps
            .push(Step::Access { guard, accesses });
        Some(())
    }

    fn load(&mut self, group: &Group) -> Option<()> {
        let (pointer, place, lanes) = self.locate(group);
        let (ty, code) = (self.streams[group.first].access.ty, &mut self.widener.code);
        let (loads, all) = if self.groups.windows[group.window].step == 0 {
            let (load, size) = (code.load(ty, pointer, place), ty.bytes() as usize);
            let splat = code.splat(load);
            (
                smallvec![load],
                (0..lanes.len())
                    .map(|lane| (splat, lane * size % 16))
                    .collect(),
            )
        } else {
            let fields = group
                .cells
                .iter()
                .map(|cell| (cell.offset - group.cells[0].offset) as usize);
            let offsets: Vec<_> = fields
                .flat_map(|field| lanes.iter().map(move |lane| lane + field))
                .collect();
            code.load_lanes(pointer, place, ty, &offsets)
        };
        for (cell, own) in group.cells.iter().zip(all.chunks(lanes.len())) {
            self.widener
                .loads
                .extend(cell.streams.iter().map(|&stream| (stream, own.to_vec())));
        }
        self.push(group, loads)
    }

    fn store(&mut self, group: &Group) -> Option<()> {
        let (pointer, place, lanes) = self.locate(group);
        let pack: Pack = group
            .cells
            .iter()
            .map(|cell| cell.stored)
            .collect::<Option<_>>()?;
        let size = self.widener.size_of(pack[0]);
        let has_gaps =
            (size * pack.len()) as u64 != self.groups.windows[group.window].step.unsigned_abs();
        let mut stores = Regs::new();
        if has_gaps {
            for (cell, &node) in group.cells.iter().zip(&pack) {
                let regs = self.widener.value(&[node])?;
                for (lane, offset) in lanes.iter().enumerate() {
                    let place = place.plus(offset + (cell.offset - group.cells[0].offset) as usize);
                    stores.push(
                        self.widener
                            .code
                            .store_lane(pointer, place, &regs, lane, size),
                    );
                }
            }
        } else {
            let (regs, code) = (self.widener.value(&pack)?, &mut self.widener.code);
            // The order of the records is that of the lanes, or its reverse, which is its own inverse.
            let element = |at: usize| lanes[at / pack.len()] / size + at % pack.len();
            let count = lanes.len() * pack.len();
            let regs = code.arrange(count, size, |at| locate(&regs, element(at), size));
            stores = code.store_bytes(pointer, place, &regs, count * size);
        }
        let (Some(mask), Masking::Diverts) = (group.mask, group.masking) else {
            return self.push(group, stores);
        };
        let ([_, mixed], all) = (self.widener.agreement(mask)?, self.widener.all(mask)?);
        let regs = self.widener.value(&pack)?;
        self.widener.code.is_rare = true;
        let (flags, code) = (self.widener.flags(mask)?, &mut self.widener.code);
        let offset = code.constant(I64, place.offset as u128);
        let lowest = code.apply(Opcode::Iadd, I64, &[pointer, offset]);
        let diverted = lanes
            .iter()
            .zip(flags)
            .enumerate()
            .map(|(lane, (&offset, flag))| {
                let pointer =
                    code.pointer_if(flag, lowest, lanes[0].max(lanes[lanes.len() - 1]) + size);
                code.store_lane(
                    pointer,
                    Place {
                        offset: offset as i32,
                        ..place
                    },
                    &regs,
                    lane,
                    size,
                )
            });
        let arms = [(all, stores), (mixed, diverted.collect())];
        code.steps
            .extend(arms.map(|(guard, accesses)| Step::Access {
                guard: Some(guard),
                accesses,
            }));
        code.is_rare = false;
        Some(())
    }
}
