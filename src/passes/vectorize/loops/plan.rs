//! Decides whether to vectorise a loop, and with how many lanes.

use super::carried::Update;
use super::dependence::{Claim, Dependences, Test};
use super::groups::{Groups, Window};
use super::iteration::Iteration;
use super::pages::{PAGE, Strips};
use super::round::{Round, Shape};
use crate::context::Context;
use crate::cost::vector::{VECTOR_BYTES, VectorUnit};
use crate::cost::{self, Gain, RegisterClass};
use crate::loops::{Body, CountedExit, Loop, REQUIREMENT_COST};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I64;

/// The most that vectors may cost, as a share of the scalar loop; and if they may have to give up.
const MAX_SHARE: f32 = 0.8;
const MAX_SHARE_IF_UNSURE: f32 = 0.6;

/// A round is unrolled up to four times, while it costs at most this.
const MAX_ROUND_COST: u32 = 36;

/// The slots that a round spends on its counters and its branch.
const ROUND_OVERHEAD: f32 = 3.0;

/// The slots that one float operation of a chain delays the next by.
const LINK_COST: f32 = 3.0 * cost::SLOTS_PER_CYCLE;

/// The last stage has at most this many lanes if it can, so that few iterations are left over.
const MAX_LAST_LANES: usize = 8;

/// Most searches end within this many iterations, for which vectors are not worth starting.
const SHORT_SEARCH: usize = 24;

pub(super) struct Plan {
    pub iteration: Iteration,
    pub groups: Groups,
    pub strips: Strips,
    pub counted: Vec<CountedExit>,
    pub tests: Vec<Test>,
    pub obstacles: Vec<[usize; 2]>,
    /// The vector loops. Each takes as many iterations as it can from the one before it.
    pub stages: Vec<Round>,
    /// Whether vectors may give up although the loop goes on.
    pub is_unsure: bool,
    /// How many scalar iterations go first, and how many there must be in all.
    pub lead_in: usize,
    pub least_iterations: u32,
    pub gain: Gain,
}

/// Where a value of the latest iteration can be had from, between iterations.
#[derive(Clone, Copy)]
pub(super) enum Latest {
    Param(usize),
    Computed(Value),
}

impl Latest {
    pub fn of(cx: &Context, body: &Body, iteration: &Iteration, value: Value) -> Option<Self> {
        let value = cx.func().dfg.resolve_aliases(value);
        let mut positions = 0..iteration.steps.len();
        match positions.find(|&position| cx.arg(body.back_edge, position) == Some(value)) {
            Some(position) => Some(Self::Param(position)),
            None => iteration
                .is_computable(cx.func(), value)
                .then_some(Self::Computed(value)),
        }
    }
}

impl Plan {
    pub fn make(cx: &mut Context, lp: &Loop, unit: VectorUnit) -> Result<Self, Refusal> {
        let (body, evolution) = (lp.body(), lp.evolution(cx));
        let counted = lp.counted_exits(cx).to_vec();
        let mut iteration = Iteration::of(cx, &body, &lp.invariance(cx), &evolution, &counted)?;
        if iteration.first_departure.is_some() && !cx.may_speculate() {
            return Err(Reason::NoSpeculation.into());
        }
        let most = lp.max_iterations(cx);
        let groups = Groups::of(cx, &mut iteration, |cx, window| {
            most.is_some_and(|most| is_dereferenceable(cx, window, most))
        })?;
        let mut plan = Self {
            iteration,
            groups,
            strips: Strips::None,
            counted,
            tests: Vec::new(),
            obstacles: Vec::new(),
            stages: Vec::new(),
            is_unsure: false,
            lead_in: 0,
            least_iterations: 0,
            gain: Gain::default(),
        };
        plan.check_stores(cx, &body)?;
        let dependences = plan.schedule(cx);
        plan.strips = Strips::choose(cx, &plan.iteration, &plan.groups)?;
        plan.choose_stages(cx, unit, &dependences, most)?;
        plan.tests = dependences.tests(&plan.iteration.streams, plan.stages[0].shape.lanes)?;
        if plan.counted.is_empty()
            && plan
                .tests
                .iter()
                .any(|test| matches!(test.claim, Claim::Apart(_)))
        {
            return Err(Reason::Unbounded.into());
        }
        plan.obstacles = dependences.obstacles;
        let is_constant = |exit| evolution.constant_iterations(cx, exit).is_some();
        let is_count_constant = plan.counted.iter().any(is_constant);
        plan.weigh(lp.size(cx), is_count_constant);
        if most.is_some_and(|most| most < plan.least_iterations.into()) {
            return Err(Reason::Short.into());
        }
        Ok(plan)
    }

    fn has_stores(&self) -> bool {
        self.groups.groups.iter().any(|group| group.is_store)
    }

    fn check_stores(&self, cx: &Context, body: &Body) -> Result<(), Refusal> {
        let may_be_redone = |it: &super::carried::Carried| {
            matches!(it.update, Update::Extreme { may_tie: true, .. })
        };
        for group in self.groups.groups.iter().filter(|group| group.is_store) {
            let access = self.iteration.streams[group.first].access;
            if self.iteration.carried.iter().any(may_be_redone) {
                return Err(Reason::Carried.because_of(access.inst));
            }
            let is_known = Latest::of(cx, body, &self.iteration, access.value).is_some();
            if self.groups.is_deferred(group)
                && !(is_known && group.mask.is_none() && group.streams().count() == 1)
            {
                return Err(Reason::Dependence.because_of(access.inst));
            }
        }
        Ok(())
    }

    /// Keeps the order of the body if vectors can, since the same array then passes for all streams.
    fn schedule(&mut self, cx: &mut Context) -> Dependences {
        let (iteration, groups) = (&mut self.iteration, &mut self.groups);
        self.is_unsure = groups.groups.iter().any(|group| group.guard().is_some())
            || iteration
                .carried
                .iter()
                .any(|it| iteration.graph.surprise(it).is_some());
        let looks_back = iteration
            .carried
            .iter()
            .any(|it| matches!(it.update, Update::Recurrence(_)));
        if !self.is_unsure && !looks_back && iteration.first_departure.is_none() {
            groups.schedule(false);
            let dependences = Dependences::of(cx, &iteration.streams, groups);
            if dependences
                .allow(&iteration.streams, VECTOR_BYTES / 4)
                .is_ok()
            {
                return dependences;
            }
        }
        groups.schedule(true);
        Dependences::of(cx, &iteration.streams, groups)
    }

    /// The slots that an iteration takes: the scalar loop's, or else one of `round`.
    fn cost(&self, round: Option<&Round>) -> f32 {
        let links = self.iteration.carried.iter().map(|it| match &it.update {
            Update::Chain(links) => links.len(),
            Update::Reduction(..) | Update::Extreme { .. } => {
                usize::from(round.is_none() && it.ty.is_float())
            }
            _ => 0,
        });
        let work = round.map_or(self.iteration.cost, |round| {
            let overhead = ROUND_OVERHEAD / self.unrolling(round) as f32;
            (round.price.repeated as f32 + overhead) / round.shape.iterations() as f32
        });
        work.max(links.max().unwrap_or(0) as f32 * LINK_COST)
    }

    fn unrolling(&self, round: &Round) -> usize {
        let fits = |&times: &usize| times as u32 * round.price.repeated <= MAX_ROUND_COST;
        // Each copy would have branches of its own.
        let is_masked = self
            .groups
            .groups
            .iter()
            .any(|it| it.is_store && it.mask.is_some());
        let branches = is_masked || self.is_unsure || self.iteration.first_departure.is_some();
        let mut factors = [4, 2]
            .into_iter()
            .skip(usize::from(branches && self.has_stores()));
        factors.find(fits).unwrap_or(1)
    }

    fn build(
        &mut self,
        cx: &mut Context,
        unit: VectorUnit,
        dependences: &Dependences,
        shape: Shape,
    ) -> Result<Round, Refusal> {
        dependences.allow(&self.iteration.streams, shape.lanes)?;
        for window in &self.groups.windows {
            let leader = self.iteration.streams[window.leader].access;
            let span = window.width + window.step.abs() * (shape.iterations() as i64 - 1);
            let is_near = span <= PAGE && i32::try_from(i64::from(leader.offset) + span).is_ok();
            if !is_near || !cx.may_extend_reach(&leader, span - i64::from(leader.size())) {
                return Err(Reason::Irregular.because_of(leader.inst));
            }
        }
        Round::build(cx.func(), unit, &mut self.iteration, &self.groups, shape).map_err(|node| {
            let is_carried = node.is_some_and(|node| self.iteration.graph.carried(node) != 0);
            Refusal {
                reason: if is_carried {
                    Reason::Carried
                } else {
                    Reason::Scalar
                },
                blocker: node.and_then(|node| self.iteration.source(cx.func(), node)),
            }
        })
    }

    fn choose_stages(
        &mut self,
        cx: &mut Context,
        unit: VectorUnit,
        dependences: &Dependences,
        most: Option<u64>,
    ) -> Result<(), Refusal> {
        let moving = self
            .iteration
            .streams
            .iter()
            .filter(|stream| stream.step != 0);
        let carried = self.iteration.carried.iter();
        let carried = carried
            .filter(|it| matches!(it.update, Update::Reduction(..)))
            .map(|it| it.ty);
        let narrowest = moving
            .map(|it| it.access.ty)
            .chain(carried)
            .map(|ty| ty.bytes() as usize)
            .min();
        let full = VECTOR_BYTES / narrowest.ok_or(Reason::Unprofitable)?;
        let most = most.map_or(usize::MAX, |most| most as usize);
        let has_fields = self
            .groups
            .groups
            .iter()
            .any(|it| it.is_store && it.cells.len() > 1);
        let finds_lane =
            self.iteration.is_search && !self.has_stores() && self.iteration.carried.is_empty();

        // The most lanes that are allowed, up to a whole register of the narrowest values.
        let mut shape = Shape {
            lanes: full.min(1 << most.max(2).ilog2()),
            copies: 1,
            zips: false,
            finds_lane,
        };
        let mut best = loop {
            let zipped = has_fields.then(|| {
                self.build(
                    cx,
                    unit,
                    dependences,
                    Shape {
                        zips: true,
                        ..shape
                    },
                )
            });
            match (self.build(cx, unit, dependences, shape), zipped) {
                (Ok(plain), Some(Ok(zipped))) if plain.price.repeated < zipped.price.repeated => {
                    break plain;
                }
                (_, Some(Ok(round))) | (Ok(round), _) => break round,
                (Err(refusal), _)
                    if shape.lanes == 2
                        || !matches!(refusal.reason, Reason::Dependence | Reason::Unprofitable) =>
                {
                    return Err(refusal);
                }
                _ => shape.lanes /= 2,
            }
        };
        let limit = if self.is_unsure {
            MAX_SHARE_IF_UNSURE
        } else {
            MAX_SHARE
        };
        // The body needs some registers for itself.
        let spare = cost::registers(cx, RegisterClass::Float, false) as usize - 4;
        if best.registers() > spare {
            return Err(Reason::Pressure.into());
        }
        if self.cost(Some(&best)) > limit * self.cost(None) {
            return Err(Reason::Unprofitable.into());
        }

        // Without stores more lanes are as good as more copies, and give a reduction more registers.
        let shape = Shape {
            finds_lane: false,
            ..best.shape
        };
        let times = self
            .unrolling(&best)
            .min(1 << (most / shape.lanes).max(1).ilog2());
        let unrolled = match self.has_stores() {
            true => Shape {
                copies: times,
                ..shape
            },
            false => Shape {
                lanes: times * shape.lanes,
                ..shape
            },
        };
        if times > 1
            && let Ok(round) = self.build(cx, unit, dependences, unrolled)
            && round.registers() <= spare
        {
            self.stages.push(round);
        }
        if shape.lanes > MAX_LAST_LANES
            && !finds_lane
            && let Ok(round) = self.build(
                cx,
                unit,
                dependences,
                Shape {
                    lanes: MAX_LAST_LANES,
                    ..shape
                },
            )
        {
            let wider = core::mem::replace(&mut best, round);
            if self.stages.is_empty() {
                self.stages.push(wider);
            }
        }
        self.stages.push(best);
        Ok(())
    }

    /// The iterations in the narrowest vector.
    pub fn least_lanes(&self) -> usize {
        self.stages[self.stages.len() - 1].shape.lanes
    }

    /// Whether a copy of the scalar loop runs between strips.
    pub fn takes_steps(&self) -> bool {
        self.strips != Strips::None || self.is_unsure || !self.obstacles.is_empty()
    }

    fn weigh(&mut self, scalar_size: usize, is_count_constant: bool) {
        let last = &self.stages[self.stages.len() - 1];
        let tests = 1
            + self.counted.len()
            + self.tests.len()
            + self.iteration.assumptions.len()
            + self.iteration.equalities.len();
        let strip = match self.strips {
            Strips::None => 0,
            _ => 10 + 4 * self.groups.windows.len(),
        } + 8 * self.obstacles.len();
        let vectors: usize = self.stages.iter().map(|round| round.price.size).sum();
        let mut gain = Gain {
            per_iteration: self.cost(None) - self.cost(Some(last)),
            entry_cost: tests as f32 * REQUIREMENT_COST
                + (12 + strip) as f32
                + last.price.once as f32,
            growth: vectors
                + 6 * tests
                + 2 * strip
                + 30
                + usize::from(self.takes_steps()) * scalar_size,
        };
        // The branches between the stages depend on the count, which may be hard to predict.
        if !is_count_constant {
            gain.entry_cost += cost::MISPREDICTION / 2.0;
        }
        self.lead_in = match self.strips {
            Strips::None => 0,
            _ if self.iteration.is_search => SHORT_SEARCH,
            Strips::AfterTouch => self.least_lanes(),
            Strips::InOrder => 0,
        };
        let vectors = gain
            .break_even()
            .clamp(1, 1 << 10)
            .next_multiple_of(self.least_lanes() as u32);
        self.least_iterations = vectors + self.lead_in as u32;
        // The size buys what the widest stage saves, for a whole vector at a time.
        let saved = self.cost(None) - self.cost(Some(&self.stages[0]));
        gain.per_iteration = saved * self.stages[0].shape.lanes as f32;
        self.gain = gain;
    }
}

/// Whether `window` stays within one object for `iterations`.
fn is_dereferenceable(cx: &mut Context, window: &Window, iterations: u64) -> bool {
    let travelled = (i128::from(iterations) - 1) * i128::from(window.step);
    let Ok(size) = u32::try_from(travelled.abs() + i128::from(window.width)) else {
        return false;
    };
    let lowest = window.start.plus(travelled.min(0) as i64, I64);
    let in_slot = cx
        .aliases()
        .slot_offset(lowest)
        .is_some_and(|(slot, offset)| {
            offset >= 0
                && offset.saturating_add(size.into())
                    <= cx.func().sized_stack_slots[slot].size.into()
        });
    in_slot || cx.aliases().within_object(lowest, size).is_some()
}
