//! The values of a nest that differ from lane to lane, and the vector code for them.

use super::columns::{Columns, MAX_WIDTH};
use crate::cfg::Edge;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost;
use crate::cost::vector::{VECTOR_BYTES, VectorUnit};
use crate::ir::{self, Test, Widening};
use crate::loops::Body;
use crate::passes::vectorize::code::{Code, Place, Regs, Step, vector_of};
use crate::passes::vectorize::graph::{Graph, Kind, Node, is_lane};
use crate::passes::vectorize::widen::Widener;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, Value};
use smallvec::{SmallVec, smallvec};

/// The most that vectors may cost, as a share of the scalar nest.
const MAX_SHARE: f32 = 0.6;

/// What a value depends on. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// Invariants and the inner counters, so it is the same in every iteration of the outer loop.
    Control,
    /// Loads that all lanes share.
    Uniform,
    /// The outer counters. The scalar value stays, as that of the first lane.
    Position,
    /// Anything. Vectors take its place.
    Data,
}

/// The vector code for one number of lanes.
pub(super) struct Width {
    pub lanes: usize,
    pub code: Code,
    /// What stands for each load and store that moves, for each parameter, and on each edge.
    pub accesses: FxHashMap<Inst, Regs>,
    pub params: FxHashMap<Value, Regs>,
    pub args: FxHashMap<Edge, Regs>,
    cost: f32,
}

pub(super) struct Lanes {
    graph: Graph,
    /// Every value that the nest defines, with its node unless it is the same in all lanes.
    values: FxHashMap<Value, (Class, Option<Node>)>,
    /// The scalar instructions that vectors replace.
    pub replaced: Vec<Inst>,
    /// The widest first.
    pub widths: Vec<Width>,
    scalar_cost: f32,
}

impl Lanes {
    pub fn of(cx: &Context, unit: VectorUnit, body: &Body, columns: &Columns) -> Option<Self> {
        let mut this = Self {
            graph: Graph::default(),
            values: FxHashMap::default(),
            replaced: Vec::new(),
            widths: Vec::new(),
            scalar_cost: 0.0,
        };
        this.classify(cx, body, columns)?;
        let sizes = || {
            columns
                .all
                .iter()
                .filter(|it| it.moves)
                .map(|it| it.access.size() as usize)
        };
        let least = VECTOR_BYTES / sizes().min()?;
        let most = MAX_WIDTH as usize / sizes().max()?;
        for lanes in [most, least].into_iter().skip(usize::from(most <= least)) {
            let width = this.widen(cx, unit, body, columns, lanes.min(most))?;
            this.widths.push(width);
        }
        Some(this)
    }

    pub fn pays(&self) -> bool {
        self.widths
            .iter()
            .all(|it| it.cost <= MAX_SHARE * self.scalar_cost * it.lanes as f32)
    }

    pub fn size(&self) -> usize {
        self.widths.iter().map(|it| it.code.entries.len()).sum()
    }

    fn class(&self, cx: &Context, value: Value) -> Class {
        let value = cx.func().dfg.resolve_aliases(value);
        self.values.get(&value).map_or(Class::Control, |it| it.0)
    }

    fn node(&mut self, cx: &Context, value: Value) -> Node {
        let value = cx.func().dfg.resolve_aliases(value);
        let known = self.values.get(&value).and_then(|it| it.1);
        known.unwrap_or_else(|| self.graph.scalar(cx.func(), value))
    }

    fn classify(&mut self, cx: &Context, body: &Body, columns: &Columns) -> Option<()> {
        let (func, mut carried) = (cx.func(), 0..u64::BITS as usize);
        for &block in &body.blocks {
            for (position, &param) in func.dfg.block_params(block).iter().enumerate() {
                let ty = Some(func.dfg.value_type(param)).filter(|&ty| is_lane(ty))?;
                let (class, kind) = if block == body.header {
                    (
                        Class::Position,
                        Kind::Counter(param, columns.steps[position]),
                    )
                } else if columns.inner_counters.contains(&param) {
                    let first = cx.arg(columns.inner.entry_edge(), position)?;
                    (
                        Some(self.class(cx, first)).filter(|&it| it < Class::Data)?,
                        Kind::Opaque(param),
                    )
                } else {
                    (Class::Data, Kind::Carried(carried.next()?))
                };
                let node = (class >= Class::Position).then(|| self.graph.node(kind, ty));
                self.values.insert(param, (class, node));
            }
            for inst in func.layout.block_insts(block) {
                self.classify_inst(cx, body, columns, inst)?;
            }
        }
        // A counter's next value stays scalar, and so must all that it is computed from.
        let mut counters = columns.inner_counters.iter();
        counters.try_for_each(|&param| {
            let next = cx.arg(columns.inner.back_edge, func.dfg.value_def(param).num())?;
            (self.class(cx, next) <= self.class(cx, param)).then_some(())
        })
    }

    fn classify_inst(
        &mut self,
        cx: &Context,
        body: &Body,
        columns: &Columns,
        inst: Inst,
    ) -> Option<()> {
        let (func, args) = (cx.func(), ir::arguments(cx.func(), inst));
        let (results, mut class) = (func.dfg.inst_results(inst), Class::Control);
        if let Some(test) = Test::of(func, inst) {
            let is_last = ir::block_of(func, inst) == body.latch();
            return (is_last || self.class(cx, test.condition) == Class::Control).then_some(());
        }
        let mut nodes = SmallVec::<[Node; 2]>::new();
        if let Some(index) = columns.all.iter().position(|it| it.access.inst == inst) {
            let (access, moves) = (columns.all[index].access, columns.all[index].moves);
            class = if moves { Class::Data } else { Class::Uniform };
            if self.class(cx, access.pointer) == Class::Data {
                return None;
            }
            if moves && !access.is_store {
                let (loaded, ty) = (
                    self.graph.node(Kind::Load(index), access.ty),
                    func.dfg.value_type(access.value),
                );
                nodes.push(
                    self.graph
                        .resize(loaded, ty, access.widening == Widening::Signed),
                );
            }
        } else if !results.is_empty() {
            class = args
                .iter()
                .map(|&arg| self.class(cx, arg))
                .fold(class, Class::max);
            if class >= Class::Position {
                let operands: SmallVec<[_; 3]> =
                    args.iter().map(|&arg| self.node(cx, arg)).collect();
                match self.graph.translate(func, inst, &operands) {
                    Some(it) => nodes.extend([it.result].into_iter().chain(it.overflow)),
                    None => nodes.extend(results.iter().map(|&it| self.graph.opaque(func, it))),
                }
            }
        }
        for (index, &result) in results.iter().enumerate() {
            self.values
                .insert(result, (class, nodes.get(index).copied()));
        }
        self.replaced.extend((class == Class::Data).then_some(inst));
        if matches!(class, Class::Uniform | Class::Data) {
            self.scalar_cost += cost::slots(func, inst) + f32::from(u8::from(results.is_empty()));
        }
        Some(())
    }

    fn widen(
        &mut self,
        cx: &Context,
        unit: VectorUnit,
        body: &Body,
        columns: &Columns,
        lanes: usize,
    ) -> Option<Width> {
        let func = cx.func();
        let is_data = |value: &Value| self.class(cx, *value) == Class::Data;
        let params = body
            .blocks
            .iter()
            .flat_map(|&block| func.dfg.block_params(block));
        let params: Vec<_> = params.copied().filter(is_data).collect();
        let mut passed = Vec::new();
        for &param in &params {
            let block = func.dfg.value_def(param).unwrap_block();
            for edge in cx.graph().preds(block) {
                passed.push((
                    edge,
                    self.node(cx, cx.arg(edge, func.dfg.value_def(param).num())?),
                ));
            }
        }
        let nodes: Vec<_> = params.iter().map(|&param| self.node(cx, param)).collect();
        let stored = columns.all.iter().map(|it| {
            let node = self.node(cx, it.access.value);
            it.access
                .is_store
                .then(|| self.graph.truncate(node, it.access.ty))
        });
        let stored: Vec<_> = stored.collect();

        let mut widener = Widener::new(func, &mut self.graph, Code::new(unit), lanes);
        let (mut accesses, mut inputs, mut args) = (
            FxHashMap::default(),
            FxHashMap::default(),
            FxHashMap::<_, Regs>::default(),
        );
        for (param, node) in params.into_iter().zip(nodes) {
            let ty = widener.graph.ty(node);
            let regs: Regs = (0..widener.registers(&[node], ty))
                .map(|_| widener.code.input(vector_of(ty)))
                .collect();
            widener.values.insert(smallvec![node], Some(regs.clone()));
            inputs.insert(param, regs);
        }
        for (index, column) in columns.all.iter().enumerate().filter(|it| it.1.moves) {
            let (access, size) = (column.access, column.access.size() as usize);
            let pointer = widener.code.varying(access.pointer, ir::WORD, 0);
            let place = Place {
                like: access.inst,
                offset: access.offset,
            };
            let regs = if let Some(node) = stored[index] {
                let regs = widener.value(&[node])?;
                widener
                    .code
                    .store_bytes(pointer, place, &regs, lanes * size)
            } else {
                let offsets: Vec<_> = (0..lanes).map(|lane| lane * size).collect();
                let (regs, loaded) = widener.code.load_lanes(pointer, place, access.ty, &offsets);
                widener.loads.insert(index, loaded);
                regs
            };
            widener.code.steps.push(Step::Access {
                guard: None,
                accesses: regs.clone(),
            });
            accesses.insert(access.inst, regs);
        }
        let mut needed = Vec::new();
        for (edge, node) in passed {
            let ty = vector_of(widener.graph.ty(node));
            let regs: Regs = widener
                .value(&[node])?
                .iter()
                .map(|&reg| widener.code.cast(reg, ty))
                .collect();
            needed.extend(&regs);
            args.entry(edge).or_default().extend(regs);
        }
        let price = widener.code.price(&needed)?;
        Some(Width {
            lanes,
            cost: (price.once + price.repeated) as f32,
            code: widener.code,
            accesses,
            params: inputs,
            args,
        })
    }
}
