//! One iteration of a loop as a graph, with its branches turned into selections (if-conversion).
//!
//! An exit or a trap is no part of the graph. It becomes a *departure*: a mask that, if it holds in
//! any lane, sends the whole vector back to the scalar loop. The rest of the graph may therefore
//! assume that no lane leaves.

use super::carried::{Carried, Update};
use crate::alias::Location;
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::cost;
use crate::ir::{self, Access, Atom, Effect, Linear, Test, Widening};
use crate::loops::{Assumptions, Body, CountedExit, Invariance, ScalarEvolution};
use crate::passes::vectorize::graph::{Graph, Kind, Node, is_lane};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{BlockArg, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

/// The most blocks, parameters of the header, instructions and accesses of a loop.
const MAX_BLOCKS: usize = 24;
const MAX_PARAMS: usize = 24;
pub(super) const MAX_SIZE: usize = 256;
const MAX_STREAMS: usize = 32;

/// The furthest that an address may move in one iteration.
const MAX_STEP: i64 = 128;

/// The slots that a branch on the data is taken to lose, on average, to misprediction.
const DOUBT: f32 = cost::MISPREDICTION / 32.0;

/// An access whose address moves by a constant.
pub(super) struct Stream {
    pub access: Access,
    pub location: Location,
    /// Its address in the first iteration.
    pub start: Linear,
    pub step: i64,
    /// Its place among the instructions of the body, and that of its block among the blocks.
    pub order: usize,
    pub block: usize,
    /// What it stores, in the type of the bytes in memory.
    pub stored: Option<Node>,
}

/// How an iteration goes on from a block. Exits are left out, as no lane takes them.
#[derive(Clone, Copy)]
struct Fork {
    /// Whether the first edge is taken.
    condition: Node,
    /// The positions of the targets. The header's is zero.
    targets: [Option<usize>; 2],
}

pub(super) struct Iteration {
    pub graph: Graph,
    pub streams: Vec<Stream>,
    /// For each parameter of the header that is a counter, its step.
    pub steps: Vec<Option<i64>>,
    pub carried: Vec<Carried>,
    /// Holds in the lanes that leave the loop, other than by a counted exit.
    pub departure: Node,
    /// The place of the first instruction that may do so.
    pub first_departure: Option<usize>,
    /// Whether some departure is no trap, and may therefore come soon.
    pub is_search: bool,
    /// What must hold for the streams to move as they seem to.
    pub assumptions: Assumptions,
    /// Addresses that must also be equal, for them to lie as far apart as they seem to.
    pub equalities: Vec<[Linear; 2]>,
    /// The slots that the scalar loop takes for it.
    pub cost: f32,
    /// The values that depend on counters, and otherwise only on what is invariant.
    pub counted: FxHashSet<Value>,
    nodes: FxHashMap<Value, Node>,
    forks: Vec<Fork>,
}

/// The instruction that rules out vectors at a glance, if there is one.
pub(super) fn screen(cx: &Context, body: &Body) -> Result<(), Refusal> {
    let func = cx.func();
    if body.blocks.len() > MAX_BLOCKS
        || func.dfg.num_block_params(body.header) > MAX_PARAMS
        || body.insts(func).nth(MAX_SIZE).is_some()
    {
        return Err(Reason::Unprofitable.into());
    }
    for inst in body.insts(func) {
        let is_plain = match cx.effect(inst) {
            _ if cx.is_poll(inst) => return Err(Reason::Poll.because_of(inst)),
            Effect::Pure | Effect::Check => true,
            Effect::Load(access) | Effect::Store(access) => {
                is_lane(func.dfg.value_type(access.value)) && cx.can_replace(&access)
            }
            Effect::Branch => ir::opcode(func, inst) != Opcode::BrTable,
            _ => false,
        };
        if !is_plain || ir::is_spectre_guard(func, inst) {
            return Err(Reason::Scalar.because_of(inst));
        }
    }
    Ok(())
}

/// `address`, with each `extend(x + c)` in it taken as `extend(x) + c`.
fn without_inner_offsets(cx: &mut Context, address: Linear) -> Option<Linear> {
    let numbering = &mut cx.tables.aliases.numbering;
    let mut sum = Linear::constant(address.offset);
    for (atom, scale) in numbering.summands(address.base) {
        let term = match numbering.atom(atom) {
            Some(&Atom::Operation {
                shape,
                from,
                ref operands,
                ..
            }) if matches!(shape.opcode(), Opcode::Uextend | Opcode::Sextend) => {
                let Linear { base, offset } = operands[0];
                numbering
                    .conversion(shape.opcode(), base.into(), from, I64)?
                    .plus(offset, I64)
            }
            _ => atom.into(),
        };
        sum = numbering.add_scaled(sum, term, scale, I64)?;
    }
    Some(sum)
}

impl Iteration {
    /// Describes `body`, which is acyclic and has passed [`screen`]. No vector runs as far as the `counted` exits.
    pub fn of(
        cx: &mut Context,
        body: &Body,
        invariance: &Invariance,
        evolution: &ScalarEvolution,
        counted: &[CountedExit],
    ) -> Result<Self, Refusal> {
        let mut graph = Graph::default();
        let mut this = Self {
            departure: graph.truth(false),
            graph,
            streams: Vec::new(),
            steps: Vec::new(),
            carried: Vec::new(),
            first_departure: None,
            is_search: false,
            assumptions: Assumptions::default(),
            equalities: Vec::new(),
            cost: 1.0,
            counted: FxHashSet::default(),
            nodes: FxHashMap::default(),
            forks: Vec::new(),
        };
        this.find_streams(cx, body, invariance, evolution)?;
        let params = cx.func().dfg.block_params(body.header).to_vec();
        for (position, &param) in params.iter().enumerate() {
            let recurrence = evolution
                .of(cx, param)
                .filter(|it| it.assumptions.is_empty());
            let step = recurrence.and_then(|it| it.constant_step());
            let ty = cx.func().dfg.value_type(param);
            if !is_lane(ty) {
                return Err(Reason::Carried.into());
            }
            let kind = step.map_or(Kind::Carried(position), |step| Kind::Counter(param, step));
            this.nodes.insert(param, this.graph.node(kind, ty));
            this.counted.extend(step.map(|_| param));
            this.steps.push(step);
        }
        this.convert(cx, body, invariance, counted)?;
        this.find_updates(cx, body)?;
        Ok(this)
    }

    fn find_streams(
        &mut self,
        cx: &mut Context,
        body: &Body,
        invariance: &Invariance,
        evolution: &ScalarEvolution,
    ) -> Result<(), Refusal> {
        let insts: Vec<_> = body.insts(cx.func()).collect();
        let mut models = Vec::<(Linear, Linear)>::new();
        for (order, inst) in insts.into_iter().enumerate() {
            let Some(access) = cx.access(inst) else {
                continue;
            };
            if invariance.contains(cx.func(), access.value) && !access.is_store {
                continue;
            }
            let recurrence = evolution.of_address(cx, &access);
            let step = recurrence.and_then(|it| it.constant_step());
            let (Some(recurrence), Some(step)) =
                (recurrence, step.filter(|it| it.abs() <= MAX_STEP))
            else {
                return Err(Reason::Irregular.because_of(inst));
            };
            if self.streams.len() == MAX_STREAMS {
                return Err(Reason::Unprofitable.into());
            }
            self.assumptions = self.assumptions.union(recurrence.assumptions);
            let mut start = evolution
                .on_entry(cx, recurrence.start, I64)
                .unwrap_or(recurrence.start);
            // `x[i]` and `x[i + 1]` are neighbours, unless `i` starts at the very end of its type.
            let plain = without_inner_offsets(cx, start).unwrap_or(start);
            match models.iter().find(|model| model.0.base == plain.base) {
                Some(&(model, own)) => {
                    let related = own.plus(plain.offset.wrapping_sub(model.offset), I64);
                    if related != start && !self.equalities.contains(&[related, start]) {
                        self.equalities.push([related, start]);
                    }
                    start = related;
                }
                None => models.push((plain, start)),
            }
            let block = body.position(ir::block_of(cx.func(), inst));
            self.streams.push(Stream {
                access,
                location: cx.location(&access),
                start,
                step,
                order,
                block: block.expect("it is in the loop"),
                stored: None,
            });
        }
        Ok(())
    }

    fn node(&mut self, func: &Function, value: Value) -> Node {
        let value = func.dfg.resolve_aliases(value);
        match self.nodes.get(&value) {
            Some(&node) => node,
            None => self.graph.scalar(func, value),
        }
    }

    /// Whether `value` can be computed for any iteration, without running those before it.
    pub fn is_computable(&self, func: &Function, value: Value) -> bool {
        let value = func.dfg.resolve_aliases(value);
        self.counted.contains(&value) || !self.nodes.contains_key(&value)
    }

    fn convert(
        &mut self,
        cx: &Context,
        body: &Body,
        invariance: &Invariance,
        counted: &[CountedExit],
    ) -> Result<(), Refusal> {
        let (func, mut order) = (cx.func(), 0);
        for (position, &block) in body.blocks.iter().enumerate() {
            for (index, &param) in func
                .dfg
                .block_params(block)
                .iter()
                .enumerate()
                .filter(|_| position > 0)
            {
                let node = self.join(cx, body, position, index);
                self.nodes.insert(param, node);
            }
            let share = if body.is_on_spine(block) { 1.0 } else { 0.5 };
            for inst in func.layout.block_insts(block) {
                let results = func.dfg.inst_results(inst);
                let is_counted = counted.iter().any(|exit| exit.block() == block);
                let leaves_if = match results {
                    [result, ..] if invariance.contains(func, *result) => None,
                    _ if ir::opcode(func, inst).is_branch() => {
                        self.fork(cx, body, inst, is_counted)
                    }
                    _ => self.translate(cx, inst, order, share)?,
                };
                if let Some(condition) = leaves_if {
                    let runs = self.runs(1 << position);
                    let leaves = self.graph.binary(Opcode::Band, runs, condition);
                    self.departure = self.graph.binary(Opcode::Bor, self.departure, leaves);
                    self.first_departure.get_or_insert(order);
                }
                order += 1;
            }
        }
        let mut streams = self.streams.iter();
        match streams.find(|stream| !self.is_computable(func, stream.access.pointer)) {
            Some(stream) => Err(Reason::Irregular.because_of(stream.access.inst)),
            None => Ok(()),
        }
    }

    /// Notes where `branch` goes. Returns the condition on which it departs, if it may.
    fn fork(&mut self, cx: &Context, body: &Body, branch: Inst, is_counted: bool) -> Option<Node> {
        let func = cx.func();
        let succs = cx.graph().succs(ir::block_of(func, branch));
        let targets = [0, 1].map(|index| body.position(*succs.get(index)?));
        let Some(test) = Test::of(func, branch).filter(|_| !is_counted) else {
            let condition = self.graph.truth(targets[0].is_some());
            self.forks.push(Fork { condition, targets });
            return None;
        };
        let condition = self.node(func, test.condition);
        let condition = self.graph.is_set(condition);
        self.forks.push(Fork { condition, targets });
        self.cost += cost::slots(func, branch);
        let Some(exit) = targets.iter().position(Option::is_none) else {
            self.cost += DOUBT;
            return None;
        };
        self.is_search |= !cx.is_cold(succs[exit]);
        Some(if exit == 0 {
            condition
        } else {
            self.graph.not(condition)
        })
    }

    /// Gives the results of `inst` their nodes. Returns the condition on which it traps, if it may.
    fn translate(
        &mut self,
        cx: &Context,
        inst: Inst,
        order: usize,
        share: f32,
    ) -> Result<Option<Node>, Refusal> {
        let func = cx.func();
        let (args, results) = (ir::arguments(func, inst), func.dfg.inst_results(inst));
        if ir::Effects::is_pure(func, inst) && args.iter().all(|&arg| self.is_computable(func, arg))
        {
            self.counted.extend(results);
        } else {
            self.cost += share * cost::slots(func, inst);
        }
        if let Some(index) = self.streams.iter().position(|stream| stream.order == order) {
            let access = self.streams[index].access;
            if access.is_store {
                let value = self.node(func, access.value);
                self.streams[index].stored = Some(self.graph.truncate(value, access.ty));
                self.cost += share;
            } else {
                let (loaded, ty) = (
                    self.graph.node(Kind::Load(index), access.ty),
                    func.dfg.value_type(access.value),
                );
                let value = self
                    .graph
                    .resize(loaded, ty, access.widening == Widening::Signed);
                self.nodes.insert(access.value, value);
            }
            return Ok(None);
        }
        let operands: SmallVec<[_; 3]> = args.iter().map(|&arg| self.node(func, arg)).collect();
        if let Some(Test {
            survives_if: Some(survives_if),
            ..
        }) = Test::of(func, inst)
        {
            let is_set = self.graph.is_set(operands[0]);
            return Ok(Some(if survives_if {
                self.graph.not(is_set)
            } else {
                is_set
            }));
        }
        let Some(translation) = self.graph.translate(func, inst, &operands) else {
            for &result in results {
                self.nodes.insert(result, self.graph.opaque(func, result));
            }
            return match ir::Effects::is_pure(func, inst) {
                true => Ok(None),
                false => Err(Reason::Scalar.because_of(inst)),
            };
        };
        let nodes = [translation.result].into_iter().chain(translation.overflow);
        self.nodes.extend(results.iter().copied().zip(nodes));
        Ok(translation.traps_if)
    }

    /// Follows the paths through the first `count` blocks, each until `end` has a node for its edge,
    /// and selects among those nodes by the conditions on the way.
    fn choose(
        &mut self,
        count: usize,
        mut end: impl FnMut(&mut Self, usize, usize, usize) -> Option<Node>,
    ) -> Option<Node> {
        let mut chosen: SmallVec<[Option<Node>; MAX_BLOCKS]> = smallvec::smallvec![None; count];
        for from in (0..count).rev() {
            let Fork { condition, targets } = self.forks[from];
            let arms = [0, 1].map(|edge| {
                let to = targets[edge]?;
                end(self, from, edge, to).or_else(|| *chosen.get(to).filter(|_| to > 0)?)
            });
            chosen[from] = match arms {
                [Some(a), Some(b)] => Some(self.graph.select(condition, a, b)),
                [a, b] => a.or(b),
            };
        }
        chosen[0]
    }

    /// Parameter `index` of the block at `position`.
    fn join(&mut self, cx: &Context, body: &Body, position: usize, index: usize) -> Node {
        let func = cx.func();
        let node = self.choose(position, |this, from, edge, to| {
            let call = ir::destinations(func, body.blocks[from])[edge];
            match call
                .args(&func.dfg.value_lists)
                .nth(index)
                .filter(|_| to == position)?
            {
                BlockArg::Value(value) => Some(this.node(func, value)),
                _ => unreachable!("the loop has no `try_call`"),
            }
        });
        node.expect("the header leads to every block")
    }

    /// Whether an iteration runs one of `blocks`, a set of positions.
    pub fn runs(&mut self, blocks: u32) -> Node {
        if blocks & 1 == 1 {
            return self.graph.truth(true);
        }
        let last = blocks.ilog2() as usize;
        let node = self.choose(last, |this, _, _, to| match blocks >> to & 1 {
            1 => Some(this.graph.truth(true)),
            _ => (to == 0 || to > last).then(|| this.graph.truth(false)),
        });
        node.expect("the header leads to every block")
    }

    /// Whether an iteration that runs the block at position `later` has run that at `earlier`.
    pub fn dominates(&self, earlier: usize, later: usize) -> bool {
        let mut reached = 1u32;
        for from in (0..later).filter(|&from| from != earlier) {
            let targets = self.forks[from].targets.into_iter().flatten();
            reached = targets.fold(reached, |set, to| set | (reached >> from & 1) << to);
        }
        earlier == later || reached >> later & 1 == 0
    }

    fn find_updates(&mut self, cx: &Context, body: &Body) -> Result<(), Refusal> {
        let func = cx.func();
        let mut nexts = Vec::new();
        for (position, &param) in func.dfg.block_params(body.header).iter().enumerate() {
            if self.steps[position].is_some() {
                continue;
            }
            let value = cx
                .arg(body.back_edge, position)
                .expect("the loop has no `try_call`");
            let (own, next) = (self.node(func, param), self.node(func, value));
            let update = self
                .graph
                .update(own, next, cx.promises().float_sums_may_reorder);
            let refusal = Refusal {
                reason: Reason::Carried,
                blocker: ir::defining_inst(func, value),
            };
            self.carried.push(Carried {
                position,
                ty: self.graph.ty(own),
                update: update.ok_or(refusal)?,
            });
            nexts.push(next);
        }
        // The index of a maximum changes with the maximum, which must then be known in each lane.
        let steady =
            (self.carried.iter().zip(&nexts)).filter(|it| matches!(it.0.update, Update::Steady(_)));
        let needed = steady.fold(0, |set, (_, &next)| set | self.graph.carried(next));
        for (carried, next) in self.carried.iter_mut().zip(nexts) {
            let is_extreme = matches!(
                carried.update,
                Update::Extreme { .. }
                    | Update::Reduction(
                        Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax,
                        _
                    )
            );
            if is_extreme && needed >> carried.position & 1 == 1 {
                carried.update = Update::Steady(next);
            }
        }
        Ok(())
    }

    /// The instruction that `node` comes from.
    pub fn source(&self, func: &Function, node: Node) -> Option<Inst> {
        let values = self.nodes.iter().filter(|it| *it.1 == node).map(|it| *it.0);
        values
            .filter_map(|value| ir::defining_inst(func, value))
            .min()
    }
}
