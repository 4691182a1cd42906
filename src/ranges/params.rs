//! What holds of a block parameter because it holds on every edge into its block.

use super::bounds::narrowed;
use super::facts::{Reach, Scope};
use super::{Bounds, Claim, FUEL, Interval, Point, Query};
use crate::cfg::Edge;
use crate::ir::{self, Linear};
use core::mem::replace;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Type, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

/// Nothing is learnt at a join with more edges than this.
const MAX_EDGES: usize = 32;

/// How many parameters that only pass a value on are seen through.
const MAX_WEB: usize = 16;
const MAX_JOINS: usize = 6;

/// How many summaries, and how many inductions, may wait for each other.
const MAX_NESTING: u8 = 2;

/// What is known of a parameter wherever it is defined.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub bounds: Bounds,
    /// For a counter that moves one way and never wraps, how it compares with its start: read as
    /// unsigned, and as signed.
    pub monotone: [Option<Claim>; 2],
}

/// Edges, each with the value that it passes.
type Inputs = SmallVec<[(Edge, Value); 4]>;

/// What one path round a loop adds to a counter, what that gives, and the facts on that path.
struct Step {
    amount: Interval,
    next: Linear,
    scope: Scope,
}

impl Query<'_, '_> {
    /// What is known of the word `param`. It is found once, and only if `may_search`.
    pub(super) fn summary(&mut self, param: Value, may_search: bool) -> Summary {
        if let Some(&known) = self.ranges.summaries.get(&param) {
            return known;
        }
        let ty = self.cx.func().dfg.value_type(param);
        let mut summary = Summary {
            bounds: Bounds::any(ty),
            monotone: [None; 2],
        };
        if !may_search
            || self.open_summaries > MAX_NESTING
            || self.ranges.facts.reach == Reach::Path
        {
            return summary;
        }
        let Some((block, inputs)) = self.inputs(param) else {
            return summary;
        };
        // Each step below may rest on the ones before it, and on no later one.
        let fuel = replace(&mut self.fuel, FUEL);
        self.open_summaries += 1;
        self.ranges.summaries.insert(param, summary);
        summary.bounds = self.bounds_of_sources(param, ty);
        self.ranges.summaries.insert(param, summary);
        summary.bounds = summary
            .bounds
            .meet(self.bounds_on_edges(param, &inputs, ty));
        self.ranges.summaries.insert(param, summary);
        self.find_monotony(&mut summary, param, block, &inputs);
        self.ranges.summaries.insert(param, summary);
        self.open_summaries -= 1;
        self.fuel = fuel;
        summary
    }

    /// The block of `param` and what each edge passes to it, unless that is not a value.
    fn inputs(&self, param: Value) -> Option<(Block, Inputs)> {
        let (func, graph) = (self.cx.func(), self.cx.graph());
        let ValueDef::Param(block, position) = func.dfg.value_def(param) else {
            return None;
        };
        if graph.all_preds(block).len() > MAX_EDGES || graph.preds(block).next().is_none() {
            return None;
        }
        let inputs =
            (graph.preds(block)).map(|edge| Some((edge, graph.arg(func, edge, position)?)));
        Some((block, inputs.collect::<Option<_>>()?))
    }

    /// The bounds of all that flows into `param` through other parameters, as a flag does.
    fn bounds_of_sources(&mut self, param: Value, ty: Type) -> Bounds {
        let mut web: SmallVec<[Value; MAX_WEB]> = smallvec![param];
        let mut bounds = Bounds::none(ty);
        for index in 0..MAX_WEB {
            let Some(&member) = web.get(index) else {
                return bounds;
            };
            let Some((_, inputs)) = self.inputs(member) else {
                break;
            };
            for (_, input) in inputs {
                if ir::defining_inst(self.cx.func(), input).is_some() {
                    let number = self.cx.number(input);
                    bounds = bounds.join(self.bounds_within(Scope::default(), number, ty, 0));
                } else if !web.contains(&input) {
                    web.push(input);
                }
                if bounds.is_any() {
                    return bounds;
                }
            }
        }
        Bounds::any(ty)
    }

    fn bounds_on_edges(&mut self, param: Value, inputs: &[(Edge, Value)], ty: Type) -> Bounds {
        let mut bounds = Bounds::none(ty);
        for &(edge, input) in inputs.iter().filter(|input| input.1 != param) {
            let number = self.cx.number(input);
            let scope = match number.as_constant() {
                Some(_) => Scope::default(),
                None => self.scope(Point::On(edge)),
            };
            bounds = bounds.join(self.bounds_within(scope, number, ty, 2));
            if bounds.is_any() {
                break;
            }
        }
        bounds
    }

    fn find_monotony(
        &mut self,
        summary: &mut Summary,
        param: Value,
        header: Block,
        inputs: &[(Edge, Value)],
    ) {
        let mut entries = SmallVec::<[(Edge, Value); 2]>::new();
        let mut latches = SmallVec::<[(Edge, Value); 4]>::new();
        for &(edge, input) in inputs {
            match self.is_dominated(edge.from, header) {
                true => latches.push((edge, input)),
                false => entries.push((edge, input)),
            }
        }
        let (&[(entry, start)], Some(steps)) =
            (entries.as_slice(), self.steps(param, header, latches))
        else {
            return;
        };
        let (own, ty) = (self.cx.number(param), self.cx.func().dfg.value_type(param));
        let rises = steps.iter().all(|it| it.amount.min >= 0);
        if !rises && steps.iter().any(|it| it.amount.max > 0) {
            return;
        }
        for signed in [false, true] {
            let ordered = |earlier, later| match rises {
                true => Claim::at_most(earlier, later, ty, signed).swapped(),
                false => Claim::at_most(later, earlier, ty, signed),
            };
            let never_wraps = steps.iter().all(|step| {
                let exact = self
                    .bounds(step.scope, own, ty)
                    .read(signed)
                    .plus(step.amount);
                // What stops at a limit by testing for it is below that limit only by induction.
                let stops =
                    (self.relations(step.scope, own.base)).any(|it| it.cc == IntCC::NotEqual);
                exact.is_some_and(|exact| exact.fits(ty, signed))
                    || step.amount.width() == 0
                        && stops
                        && self.deduce(step.scope, ordered(own, step.next), 2) == Some(true)
            });
            if never_wraps {
                let (start, scope) = (self.cx.number(start), self.scope(Point::On(entry)));
                let fact = ordered(start, own);
                summary.bounds = narrowed(summary.bounds, fact, self.bounds(scope, start, ty), 0);
                summary.monotone[usize::from(signed)] = Some(fact);
            }
        }
    }

    /// How `param` changes on each path to one of `latches`, if every path adds something to it.
    fn steps(
        &mut self,
        param: Value,
        header: Block,
        mut latches: Inputs,
    ) -> Option<SmallVec<[Step; 2]>> {
        let (own, ty) = (self.cx.number(param), self.cx.func().dfg.value_type(param));
        let mut steps = SmallVec::new();
        let mut joins = SmallVec::<[Value; 4]>::from_slice(&[param]);
        while let Some((edge, input)) = latches.pop() {
            if ir::defining_inst(self.cx.func(), input).is_none() {
                if !joins.contains(&input) {
                    joins.push(input);
                    let (join, inputs) = self.inputs(input)?;
                    // A join elsewhere would bring a value from another iteration.
                    let is_inside = join != header && self.is_dominated(join, header);
                    if !is_inside || joins.len() > MAX_JOINS {
                        return None;
                    }
                    latches.extend(inputs);
                }
                continue;
            }
            let next = self.cx.number(input);
            if !self.numbering().parts(next.base).any(|it| it == (own, 1)) {
                return None;
            }
            let amount = (self.cx.tables.aliases.numbering).add_scaled(next, own, -1, ty)?;
            let scope = self.scope(Point::On(edge));
            steps.push(Step {
                scope,
                next,
                amount: self.bounds_within(scope, amount, ty, 2).read(true),
            });
        }
        Some(steps).filter(|steps: &SmallVec<_>| !steps.is_empty())
    }

    fn is_dominated(&mut self, block: Block, header: Block) -> bool {
        if !self.cx.valid.structure {
            self.scope(Point::End(block));
        }
        self.ranges.facts.dominates(self.cx, header, block)
    }

    /// Whether `claim` holds on every edge into the latest block whose parameters it mentions. On a
    /// back edge it may be assumed of the iteration that ends there.
    pub(super) fn holds_by_induction(&mut self, claim: Claim) -> bool {
        if self.open_inductions >= MAX_NESTING {
            return false;
        }
        let Some((block, params)) = self.latest_params(claim) else {
            return false;
        };
        let mut edges: SmallVec<[_; 4]> = (self.cx.graph().preds(block))
            .map(|edge| (false, edge))
            .collect();
        for (is_back, edge) in &mut edges {
            *is_back = self.is_dominated(edge.from, block);
        }
        // The base case is the cheaper one, and the likelier to fail.
        edges.sort_by_key(|edge| edge.0);
        self.open_inductions += 1;
        let holds = edges.into_iter().all(|(is_back, edge)| {
            let Some(translated) = self.translate(claim, &params, edge) else {
                return false;
            };
            let mut scope = self.scope(Point::On(edge));
            if is_back {
                scope = self.ranges.facts.assume(scope, claim);
            }
            self.holds(scope, translated)
        });
        self.open_inductions -= 1;
        holds
    }

    /// The join at whose start all the leaves of `claim` exist, and those that are its parameters.
    fn latest_params(&self, claim: Claim) -> Option<(Block, SmallVec<[Value; 2]>)> {
        let (func, numbering) = (self.cx.func(), self.numbering());
        let leaves = numbering.leaves(claim.lhs.base).iter();
        let leaves = leaves.chain(numbering.leaves(claim.rhs.base)).copied();
        let precedes = |above, block| self.ranges.facts.dominates(self.cx, above, block);
        let joins = leaves
            .clone()
            .filter_map(|it| match func.dfg.value_def(it) {
                ValueDef::Param(block, _) => Some(block),
                _ => None,
            });
        let join = joins.reduce(|a, b| if precedes(a, b) { b } else { a })?;
        let graph = self.cx.graph();
        if graph.preds(join).next().is_none() || graph.all_preds(join).len() > MAX_EDGES {
            return None;
        }
        let mut params = SmallVec::new();
        for leaf in leaves {
            match ir::defining_block(func, leaf)? {
                home if home != join && precedes(home, join) => {}
                home if home == join && ir::defining_inst(func, leaf).is_none() => {
                    params.push(leaf)
                }
                _ => return None,
            }
        }
        Some((join, params))
    }

    /// What `claim`, which is made in the target of `edge`, says in the values on that edge.
    pub(super) fn ahead_of(&mut self, claim: Claim, edge: Edge) -> Option<Claim> {
        let (func, numbering) = (self.cx.func(), self.numbering());
        let leaves = numbering.leaves(claim.lhs.base).iter();
        let leaves = leaves.chain(numbering.leaves(claim.rhs.base)).copied();
        let own: SmallVec<[Value; 2]> = leaves
            .filter(|&leaf| ir::defining_block(func, leaf) == Some(edge.target(func)))
            .collect();
        if own.iter().any(|&it| ir::defining_inst(func, it).is_some()) {
            return None;
        }
        self.translate(claim, &own, edge)
    }

    /// `claim` with each of `params`, which the target of `edge` has, replaced by its argument.
    fn translate(&mut self, claim: Claim, params: &[Value], edge: Edge) -> Option<Claim> {
        let mut args = SmallVec::<[(Value, Linear); 2]>::new();
        for &param in params {
            let position = self.cx.func().dfg.value_def(param).num();
            args.push((param, self.cx.number(self.cx.arg(edge, position)?)));
        }
        let numbering = &mut self.cx.tables.aliases.numbering;
        Some(Claim {
            lhs: numbering.substitute(claim.lhs, claim.ty, &args)?,
            rhs: numbering.substitute(claim.rhs, claim.ty, &args)?,
            ..claim
        })
    }
}
