//! SSA construction for one variable, on demand.

use crate::cfg::{Graph, Holding as Node, PhiGraph};
use crate::collections::FxHashMap;
use crate::context::Context;
use cranelift_codegen::ir::{Block, Type, Value};
use smallvec::SmallVec;

/// A variable that is assigned in several blocks. Reading it adds the block parameters that the
/// read needs, and no others.
///
/// Make all the definitions first. Every path to a read must pass one.
pub struct Variable {
    ty: Type,
    at_end: FxHashMap<Block, Value>,
    /// What is known about each block's entry. A block that maps to itself has a phi.
    at_start: FxHashMap<Block, Node>,
    /// The phis of the current read that have been shown to be needed.
    needed: SmallVec<[Block; 4]>,
}

impl Variable {
    /// A variable of type `ty` with no definition.
    pub fn new(ty: Type) -> Self {
        Self {
            ty,
            at_end: FxHashMap::default(),
            at_start: FxHashMap::default(),
            needed: SmallVec::new(),
        }
    }

    /// Says that the variable holds `value` at the end of `block`.
    pub fn define(&mut self, block: Block, value: Value) {
        self.at_end.insert(block, value);
    }

    /// How many blocks the reads so far have visited.
    pub fn visited(&self) -> usize {
        self.at_start.len()
    }

    /// What the variable holds at the end of `block`.
    pub fn at_end(&mut self, cx: &mut Context, block: Block) -> Value {
        match self.at_end.get(&block) {
            Some(&value) => value,
            None => self.at_start(cx, block),
        }
    }

    /// What the variable holds at the start of `block`.
    pub fn at_start(&mut self, cx: &mut Context, block: Block) -> Value {
        self.at_start_leaving(cx, block, |_| None)
    }

    /// Like [`Self::at_start`], but where `inside` gives a value for a block, the variable holds it
    /// at the block's end and leaves the block as a branch argument.
    pub(crate) fn at_start_leaving(
        &mut self,
        cx: &mut Context,
        block: Block,
        inside: impl Fn(Block) -> Option<Value>,
    ) -> Value {
        if cx.budget.is_overdrawn() {
            return cx.placeholder(self.ty);
        }
        let known = self.visited();
        let mut joins = self.explore(cx, block, inside);
        cx.budget.charge_steps(self.visited() - known);
        // The search went backwards, so this order settles earlier joins first.
        joins.reverse();
        joins.retain(|&mut join| !self.decide_at_once(cx, join));
        if !joins.is_empty() {
            self.decide_together(cx, &joins);
        }
        for join in core::mem::take(&mut self.needed) {
            let param = self.value(Node::Entry(join));
            for index in 0..cx.graph().all_preds(join).len() {
                let edge = cx.graph().all_preds(join)[index];
                let arg = match cx.graph().is_reachable(edge.from) {
                    true => self.value(self.leaving(edge.from)),
                    false => param,
                };
                cx.push_arg(edge, arg);
            }
        }
        self.value(Node::Entry(block))
    }

    /// Searches backwards from `start` to the definitions, and returns the joins on the way.
    fn explore(
        &mut self,
        cx: &mut Context,
        start: Block,
        inside: impl Fn(Block) -> Option<Value>,
    ) -> SmallVec<[Block; 8]> {
        let mut joins = SmallVec::new();
        let mut chained = SmallVec::<[Block; 8]>::new();
        let mut work = SmallVec::<[Block; 8]>::from_slice(&[start]);
        while let Some(block) = work.pop() {
            if self.at_start.contains_key(&block) {
                continue;
            }
            let mut pinned = false;
            for edge in cx.graph().preds(block) {
                if let Some(value) = inside(edge.from) {
                    self.define(edge.from, value);
                    pinned = true;
                } else if !self.at_end.contains_key(&edge.from) {
                    work.push(edge.from);
                }
            }
            match cx.graph().sole_pred(block) {
                _ if pinned => self.add_param(cx, block),
                Some(edge) => {
                    self.at_start.insert(block, self.leaving(edge.from));
                    chained.push(block);
                }
                None => {
                    assert!(
                        cx.graph().preds(block).next().is_some(),
                        "a path has no definition"
                    );
                    self.at_start.insert(block, Node::Entry(block));
                    joins.push(block);
                }
            }
        }
        for &block in &chained {
            self.shorten(block);
        }
        joins
    }

    /// Decides the phi of `join` if its own inputs suffice, and says whether they did.
    fn decide_at_once(&mut self, cx: &mut Context, join: Block) -> bool {
        let (variable, graph) = (&*self, cx.graph());
        let phis = Phis { variable, graph };
        let phi = Node::Entry(join);
        let mut inputs = phis.inputs(phi).filter(|&input| input != phi);
        let first = inputs.next();
        let second = inputs.find(|&input| Some(input) != first);
        drop(inputs);
        match (first, second) {
            (Some(value @ Node::Value(_)), None) => drop(self.at_start.insert(join, value)),
            (Some(Node::Value(_)), Some(Node::Value(_))) => self.add_param(cx, join),
            _ => return false,
        }
        true
    }

    fn decide_together(&mut self, cx: &mut Context, joins: &[Block]) {
        let nodes: SmallVec<[_; 8]> = joins.iter().copied().map(Node::Entry).collect();
        let mut web = core::mem::take(&mut cx.tables.phi_web);
        let (variable, graph) = (&*self, cx.graph());
        web.solve(&Phis { variable, graph }, &nodes);
        for (equal, &join) in web.solution().zip(joins) {
            match equal == Node::Entry(join) {
                true => self.add_param(cx, join),
                false => drop(self.at_start.insert(join, equal)),
            }
        }
        cx.tables.phi_web = web;
    }

    fn add_param(&mut self, cx: &mut Context, block: Block) {
        let param = cx.push_param(block, self.ty);
        self.at_start.insert(block, Node::Value(param));
        self.needed.push(block);
    }

    fn leaving(&self, block: Block) -> Node {
        (self.at_end.get(&block)).map_or(Node::Entry(block), |&value| Node::Value(value))
    }

    fn resolve(&self, mut node: Node) -> Node {
        while let Node::Entry(block) = node
            && self.at_start[&block] != node
        {
            node = self.at_start[&block];
        }
        node
    }

    /// Has each block of the chain that starts at `block` name the chain's end.
    fn shorten(&mut self, block: Block) {
        let (mut node, end) = (Node::Entry(block), self.resolve(Node::Entry(block)));
        while let Node::Entry(block) = node
            && node != end
        {
            node = self
                .at_start
                .insert(block, end)
                .expect("it has been visited");
        }
    }

    fn value(&self, node: Node) -> Value {
        match self.resolve(node) {
            Node::Value(value) => value,
            Node::Entry(block) => unreachable!("the phi of {block} has been decided"),
        }
    }
}

struct Phis<'a> {
    variable: &'a Variable,
    graph: &'a Graph,
}

impl PhiGraph for Phis<'_> {
    type Node = Node;

    fn is_source(&self, node: Node) -> bool {
        matches!(node, Node::Value(_))
    }

    fn inputs(&self, phi: Node) -> impl Iterator<Item = Node> {
        let Node::Entry(block) = phi else {
            unreachable!("only phis have inputs")
        };
        let preds = self.graph.preds(block);
        preds.map(|edge| self.variable.resolve(self.variable.leaving(edge.from)))
    }
}
