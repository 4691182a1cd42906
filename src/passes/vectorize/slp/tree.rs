//! The computation under some adjacent stores, as vector code.

use super::{MAX_BYTES, Survey, motion};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost;
use crate::cost::vector::VECTOR_BYTES;
use crate::edit;
use crate::ir::{self, Access, Effects, Linear, Widening};
use crate::passes::vectorize::code::{Code, Op, Place, Reg, Regs, Step};
use crate::passes::vectorize::emit::Emitter;
use crate::passes::vectorize::flags_agree;
use crate::passes::vectorize::graph::{Graph, Kind, Node, is_lane};
use crate::passes::vectorize::widen::{Pack, Widener, locate};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// How deep, and over how many instructions, the operands of the stores are followed.
const MAX_DEPTH: u32 = 16;
const MAX_INSTS: usize = 256;

/// Vectors must save this many slots, and this share of the scalar code.
const MIN_GAIN: f32 = 1.0;
const MIN_SHARE: f32 = 0.1;

/// Loads that become one or a few.
struct Cluster {
    first: Inst,
    loads: Regs,
    /// Each scalar load, and its value as a lane of those.
    members: Vec<(Access, Reg)>,
}

pub(super) struct Tree {
    code: Code,
    stores: Vec<Access>,
    clusters: Vec<Cluster>,
    /// The vector stores, or else the value of each scalar one.
    results: Regs,
    merges_stores: bool,
    /// The instruction ahead of which the vectors are computed.
    place: Inst,
    /// The uses of scalar values that go, less those that come.
    released: FxHashMap<Value, i32>,
}

/// The scalar instructions under the stores.
struct Operands {
    block: Block,
    graph: Graph,
    nodes: FxHashMap<Value, Node>,
    origins: FxHashMap<Node, Value>,
    /// Each after its operands.
    insts: Vec<Inst>,
    loads: Vec<Access>,
}

impl Operands {
    fn node(&mut self, cx: &Context, value: Value, depth: u32) -> Node {
        if let Some(&node) = self.nodes.get(&value) {
            return node;
        }
        let func = cx.func();
        let is_near = |&inst: &Inst| func.layout.inst_block(inst) == Some(self.block);
        let inst = ir::defining_inst(func, value).filter(is_near);
        let inst = inst.filter(|_| depth < MAX_DEPTH && self.nodes.len() < MAX_INSTS);
        let node = inst.and_then(|inst| self.follow(cx, inst, depth));
        self.insts.extend(inst.filter(|_| node.is_some()));
        let node = node.unwrap_or_else(|| self.graph.scalar(func, value));
        self.nodes.insert(value, node);
        self.origins.entry(node).or_insert(value);
        node
    }

    fn follow(&mut self, cx: &Context, inst: Inst, depth: u32) -> Option<Node> {
        let func = cx.func();
        let &[result] = func.dfg.inst_results(inst) else {
            return None;
        };
        let ty = Some(func.dfg.value_type(result)).filter(|&ty| is_lane(ty))?;
        if let Some(load) = cx.access(inst).filter(|load| cx.can_replace(load)) {
            let node = self.graph.node(Kind::Load(self.loads.len()), load.ty);
            self.loads.push(load);
            self.origins.insert(node, result);
            return Some(
                self.graph
                    .resize(node, ty, load.widening == Widening::Signed),
            );
        }
        if !Effects::is_pure(func, inst) || ir::is_spectre_guard(func, inst) {
            return None;
        }
        let operands = ir::arguments(func, inst).into_iter();
        let operands: SmallVec<[_; 3]> = operands.map(|it| self.node(cx, it, depth + 1)).collect();
        Some(self.graph.translate(func, inst, &operands)?.result)
    }
}

impl Tree {
    /// The vector code for `stores`, which are in the order of their addresses, if it pays.
    pub fn plan(cx: &mut Context, survey: &Survey, stores: Vec<Access>) -> Option<Self> {
        let merges_stores = motion::can_merge(cx, &stores);
        // Only floats are stored from a lane as cheaply as from a register of their own.
        if !merges_stores && !stores[0].ty.is_float() {
            return None;
        }
        let mut operands = Operands {
            block: ir::block_of(cx.func(), stores[0].inst),
            graph: Graph::default(),
            nodes: FxHashMap::default(),
            origins: FxHashMap::default(),
            insts: Vec::new(),
            loads: Vec::new(),
        };
        let stored = stores.iter().map(|store| {
            let node = operands.node(cx, store.value, 0);
            let bytes = operands.graph.truncate(node, store.ty);
            operands.origins.entry(bytes).or_insert(store.value);
            bytes
        });
        let pack: Pack = stored.collect();
        let own = if merges_stores { &stores[..] } else { &[] };
        let clusters = find_clusters(cx, survey, &operands.loads, own);

        let func = cx.func();
        let mut widener = Widener::new(func, &mut operands.graph, Code::new(survey.unit), 1);
        widener.origins = operands.origins;
        let clusters: Vec<_> = clusters
            .iter()
            .map(|it| load(&mut widener, &operands.loads, it))
            .collect();
        let (regs, mut code) = (widener.value(&pack)?, widener.code);
        let size = stores[0].size() as usize;
        let results = if merges_stores {
            let (like, offset) = (stores[0].inst, stores[0].offset);
            offset.checked_add(MAX_BYTES as i32)?;
            let pointer = code.invariant(stores[0].pointer, ir::WORD);
            code.store_bytes(pointer, Place { like, offset }, &regs, stores.len() * size)
        } else {
            let lanes = stores.iter().enumerate().map(|(index, store)| {
                let (reg, byte) = locate(&regs, index, size);
                (store.widening == Widening::None).then(|| code.extract(reg, byte / size, store.ty))
            });
            lanes.collect::<Option<_>>()?
        };
        let place = if merges_stores {
            motion::last(func, &stores)
        } else {
            motion::first(func, &stores)
        };
        let mut tree = Self {
            code,
            stores,
            clusters,
            results,
            merges_stores,
            place: place.inst,
            released: FxHashMap::default(),
        };
        tree.pays(cx, survey, &operands.insts).then_some(tree)
    }

    fn pays(&mut self, cx: &Context, survey: &Survey, insts: &[Inst]) -> bool {
        let (func, live) = (cx.func(), self.code.live(&self.results));
        self.clusters
            .retain(|it| it.loads.iter().any(|&load| live.contains(load)));
        let is_ready = |inst: Inst| {
            ir::block_of(func, inst) != ir::block_of(func, self.place)
                || func.layout.pp_cmp(inst, self.place).is_lt()
        };
        if !self.clusters.iter().all(|it| is_ready(it.first)) {
            return false;
        }
        let mut needed = self.results.clone();
        for cluster in &self.clusters {
            let accesses = cluster.loads.clone();
            self.code.steps.push(Step::Access {
                guard: None,
                accesses,
            });
        }
        for (reg, entry) in self.code.entries.iter().filter(|it| live.contains(it.0)) {
            if let Op::Scalar(value, _) = entry.op {
                if !ir::defining_inst(func, value).is_none_or(is_ready) {
                    return false;
                }
                debug_assert_eq!(self.code.ty(reg), func.dfg.value_type(value));
                *self.released.entry(value).or_default() -= 1;
            }
        }

        let mut saved = if self.merges_stores {
            2.0 * self.stores.len() as f32
        } else {
            0.0
        };
        for store in &self.stores {
            *self.released.entry(store.value).or_default() += 1;
        }
        for &inst in insts.iter().rev() {
            let result = func.dfg.first_result(inst);
            let is_dead = self.released.get(&result) == Some(&(survey.uses[result] as i32));
            let mut members = self.clusters.iter().flat_map(|it| &it.members);
            if let Some(&(_, lane)) = members.find(|it| it.0.inst == inst) {
                saved += cost::slots(func, inst);
                needed.extend((!is_dead).then_some(lane));
            } else if is_dead && Effects::is_pure(func, inst) {
                saved += cost::slots(func, inst);
                ir::for_each_operand(func, inst, |it| *self.released.entry(it).or_default() += 1);
            }
        }
        self.code.price(&needed).is_some_and(|price| {
            let gain = saved - (price.once + price.repeated) as f32;
            gain >= MIN_GAIN && gain >= MIN_SHARE * saved
        })
    }

    pub fn seed(&self) -> Inst {
        self.stores[0].inst
    }

    /// The most instructions that it adds.
    pub fn size(&self) -> usize {
        self.code.entries.len()
    }

    pub fn apply(self, cx: &mut Context, survey: &mut Survey) {
        for (&value, &count) in &self.released {
            survey.uses[value] = survey.uses[value].saturating_add_signed(-count);
        }
        let mut scalars = |_: &mut Context, _, value, _| value;
        let mut emitter = Emitter::new(&self.code, &mut scalars);
        let mut replacements = Vec::new();
        for cluster in &self.clusters {
            for &load in &cluster.loads {
                emitter.access(cx, cluster.first, load);
            }
            // Other users take the same bytes, so that memory is still read once.
            for &(load, lane) in &cluster.members {
                let lane = emitter.value(cx, cluster.first, lane);
                let value = cx.insert(load.inst, |at| edit::widen(at, &load, lane, 0));
                replacements.push((load, value));
            }
        }
        for (index, &reg) in self.results.iter().enumerate() {
            if self.merges_stores {
                emitter.access(cx, self.place, reg);
            } else {
                let (store, value) = (self.stores[index], emitter.value(cx, self.place, reg));
                let mut operands = [value, store.pointer].into_iter();
                cx.insert_copy(store.inst, store.inst, |_| {
                    operands.next().expect("a value and a pointer")
                });
            }
        }
        self.stores
            .iter()
            .for_each(|store| cx.remove_inst(store.inst));
        for (load, value) in replacements {
            survey.uses[value] = survey.uses[load.value];
            cx.replace_inst(load.inst, &[value]);
        }
    }
}

/// The sets of `loads` that can be made at once, as indices with offsets from the lowest.
fn find_clusters(
    cx: &mut Context,
    survey: &Survey,
    loads: &[Access],
    own: &[Access],
) -> Vec<Vec<(usize, usize)>> {
    let mut sorted: Vec<_> = loads
        .iter()
        .enumerate()
        .map(|(index, it)| (cx.address(it), index))
        .collect();
    sorted.sort_unstable();
    let is_next = |a: &(Linear, usize), b: &(Linear, usize)| {
        let (first, second) = (&loads[a.1], &loads[b.1]);
        let distance = b.0.offset.wrapping_sub(a.0.offset);
        (a.0.base, first.ty) == (b.0.base, second.ty)
            && [0, 1, 2]
                .map(|lanes| i64::from(lanes * first.size()))
                .contains(&distance)
            && flags_agree(first, second)
    };
    let mut clusters = Vec::new();
    for run in sorted
        .chunk_by(is_next)
        .flat_map(|run| run.chunks(2 * super::MAX_STORES))
    {
        let (lowest, highest) = (run[0].0, run[run.len() - 1].0);
        let members: Vec<_> = run.iter().map(|it| loads[it.1]).collect();
        let reach = members.iter().all(|it| it.offset.unsigned_abs() < 1 << 30);
        if lowest != highest
            && reach
            && !would_stall(survey, lowest, highest, own)
            && motion::can_merge(cx, &members)
        {
            clusters.push(
                run.iter()
                    .map(|it| (it.1, (it.0.offset - lowest.offset) as usize))
                    .collect(),
            );
        }
    }
    clusters
}

/// Whether the function stores some of these bytes as scalars, other than by `own`. A vector load
/// would have to wait until such a store reaches the cache.
fn would_stall(survey: &Survey, lowest: Linear, highest: Linear, own: &[Access]) -> bool {
    let stores = survey
        .stores
        .get(&lowest.base)
        .map_or(&[][..], Vec::as_slice);
    let start =
        stores.partition_point(|it| it.0 <= lowest.offset.saturating_sub(VECTOR_BYTES as i64 / 2));
    let mut near = stores[start..]
        .iter()
        .take_while(|it| it.0 <= highest.offset);
    near.any(|&(offset, size, inst)| {
        offset.saturating_add(size.into()) > lowest.offset && own.iter().all(|it| it.inst != inst)
    })
}

fn load(widener: &mut Widener, loads: &[Access], members: &[(usize, usize)]) -> Cluster {
    let accesses: Vec<_> = members.iter().map(|it| loads[it.0]).collect();
    let (first, code) = (motion::first(widener.func, &accesses), &mut widener.code);
    let offsets: Vec<_> = members.iter().map(|it| it.1).collect();
    let own = members
        .iter()
        .find(|it| loads[it.0].inst == first.inst)
        .map_or(0, |it| it.1);
    let place = Place {
        like: first.inst,
        offset: first.offset - own as i32,
    };
    let pointer = code.invariant(first.pointer, ir::WORD);
    let (regs, lanes) = code.load_lanes(pointer, place, first.ty, &offsets);
    let size = first.size() as usize;
    let scalars = lanes
        .iter()
        .map(|&(reg, byte)| code.extract(reg, byte / size, first.ty));
    let cluster = Cluster {
        first: first.inst,
        loads: regs,
        members: accesses.iter().copied().zip(scalars).collect(),
    };
    (widener.loads).extend(
        members
            .iter()
            .zip(lanes)
            .map(|(member, lane)| (member.0, vec![lane])),
    );
    cluster
}
