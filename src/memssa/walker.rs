//! Finds the state that really decides what a location holds.
//!
//! The *clobber* of a location, seen from some state, is the nearest dominating state that the
//! walk cannot pass: a def that may write the location, the entry, or a phi with such a def on
//! some path from its block's immediate dominator. Between the clobber and the starting point, the
//! bytes do not change.
//!
//! Passing a phi means crossing edges backwards, where names change meaning. A parameter of the
//! phi's block is translated to the argument on each edge. An address that depends on anything
//! else defined at or below the phi may be another iteration's address by then, so it is widened; so is
//! one that reaches a phi under two different translations.
//!
//! # The cache
//!
//! Each answer records the def that blocked it, and is checked when it is next asked for. So an
//! edit invalidates in constant time, and deleting a store improves just the answers that it
//! blocked, also those that stopped at a phi below it. Inserting a store drops the answers for
//! locations that it may write.
//!
//! An edit to an edge drops the answers whose walk may have crossed it: those whose clobber
//! dominates the edge's target, and whose start it leads to. The few answers that rest on a
//! translated address are dropped too.

use super::{MemoryAccess, MemorySsa, Role, State};
use crate::alias::{AliasAnalysis, Location};
use crate::cfg::{Cycles, Edge, Graph, Structure};
use crate::collections::FxHashMap;
use crate::ir;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Function, Inst};

/// Steps that each query may take. What it leaves is saved for longer walks.
const STEPS_PER_QUERY: usize = 48;

/// Steps that are in hand before the first query, for each instruction of the function.
const STEPS_PER_INST: usize = 4;

/// An answer older than this many inserted defs is cheaper to find again than to check.
const MAX_INSERTIONS_CHECKED: usize = 16;

/// Once the edges into this many blocks have changed, the answers are not worth sorting out.
const MAX_REWIRED: usize = 32;

/// What a walk reads.
pub struct Query<'a> {
    /// The function.
    pub func: &'a Function,
    /// Its edges.
    pub graph: &'a Graph,
    /// Its dominators.
    pub structure: &'a Structure,
    /// Its MemorySSA form.
    pub ssa: &'a MemorySsa,
    /// Its alias analysis.
    pub aliases: &'a mut AliasAnalysis,
}

#[derive(Clone, Copy)]
struct Answer {
    clobber: State,
    /// The def that stopped the walk.
    blocker: Option<Inst>,
    /// Whether the address is defined above the clobber, so that where phis lie cannot matter.
    anchored: bool,
    insertions: u32,
    phi_changes: u32,
}

/// Why a walk stopped: at this def, or at the entry or the end of its budget.
struct Blocked(Option<Inst>);

/// The clobber walker and its cache.
#[derive(Default)]
pub struct Walker {
    cache: FxHashMap<(State, Location), Answer>,
    /// The blocks whose incoming edges have changed since the cache was last used.
    rewired: Vec<Block>,
    steps_left: usize,
    hits: usize,
    visited: FxHashMap<State, Location>,
    work: Vec<(State, Location)>,
}

impl Walker {
    /// Empties the cache and sets the budget for `func`. A walk that exhausts the budget answers
    /// with the state that it had reached, which is correct but may not be the furthest.
    pub fn reset(&mut self, func: &Function) {
        self.forget();
        self.steps_left = 1024 + STEPS_PER_INST * func.dfg.num_insts();
    }

    /// Lifts the budget.
    pub fn unbounded(mut self) -> Self {
        self.steps_left = usize::MAX;
        self
    }

    /// Takes note that `block` has gained or lost an edge, or that an edge has other arguments.
    #[inline]
    pub(crate) fn edges_changed(&mut self, block: Block) {
        if self.rewired.len() == MAX_REWIRED {
            self.forget();
        } else if !self.cache.is_empty() && !self.rewired.contains(&block) {
            self.rewired.push(block);
        }
    }

    /// Drops the answers that the edges into the rewired blocks may have a part in. This costs no
    /// more than finding the dominators again did.
    fn drop_rewired(&mut self, query: &Query) {
        let (func, structure) = (query.func, query.structure);
        let cycles = Cycles::of(query.graph, structure);
        self.rewired
            .retain(|&block| query.graph.is_reachable(block));
        self.cache.retain(|(start, location), answer| {
            // A def may have moved into a block while that was unreachable.
            let is_doubtful = |def| {
                !query.exists(State::Def(def)) || self.rewired.contains(&ir::block_of(func, def))
            };
            if answer.blocker.is_some_and(is_doubtful)
                || !answer.anchored
                || !query.exists(*start)
                || !query.exists(answer.clobber)
            {
                return false;
            }
            let [bottom, mut top] =
                [*start, answer.clobber].map(|it| MemorySsa::block_of(func, it));
            if answer.clobber == State::Phi(top) {
                top = structure
                    .dominators
                    .idom(top)
                    .expect("the entry has no phi");
            }
            let is_between = |&block: &Block| {
                structure.dominates(top, block) && cycles.may_reach(block, cycles.rank(bottom))
            };
            MemorySsa::dominates(func, structure, answer.clobber, *start)
                && query.is_anchored(location, answer.clobber)
                && !self.rewired.iter().any(is_between)
        });
        self.rewired.clear();
    }

    /// Empties the cache, after a change to addresses.
    pub(crate) fn forget(&mut self) {
        self.rewired.clear();
        if !self.cache.is_empty() {
            self.cache.clear();
            self.cache.shrink_to(64);
        }
    }

    /// How many queries were answered from the cache without a step.
    pub fn hits(&self) -> usize {
        self.hits
    }

    /// The clobber of `location`, seen from `start`.
    pub fn clobber(&mut self, query: &mut Query, start: State, location: Location) -> State {
        if !self.rewired.is_empty() {
            self.drop_rewired(query);
        }
        if let Some(answer) = self.cached(query, start, location) {
            self.hits += 1;
            return answer.clobber;
        }
        self.steps_left = self.steps_left.saturating_add(STEPS_PER_QUERY);
        let (mut state, mut translated) = (start, location);
        let blocker = loop {
            match self.step(query, state, translated) {
                Ok(next) => (state, translated) = next,
                Err(Blocked(blocker)) => break blocker,
            }
            if let Some(answer) = self.cached(query, state, translated) {
                state = answer.clobber;
                break answer.blocker;
            }
        };
        let history = &query.ssa.history;
        let answer = Answer {
            clobber: state,
            blocker,
            anchored: query.is_anchored(&location, state),
            insertions: history.inserted_defs.len() as u32,
            phi_changes: history.phi_changes,
        };
        self.cache.insert((start, location), answer);
        state
    }

    /// Whether nothing may write `location` between the state `since` and the state `now`, which it
    /// dominates. The walk goes no further than that, so it is not worth caching.
    pub(crate) fn is_unchanged(
        &mut self,
        query: &mut Query,
        since: State,
        mut now: State,
        mut location: Location,
    ) -> bool {
        self.steps_left = self.steps_left.saturating_add(STEPS_PER_QUERY);
        while now != since {
            let Ok(next) = self.step(query, now, location) else {
                return false;
            };
            (now, location) = next;
        }
        true
    }

    fn cached(&self, query: &mut Query, start: State, location: Location) -> Option<Answer> {
        let answer = *self.cache.get(&(start, location))?;
        let (func, ssa) = (query.func, query.ssa);
        let unmoved = |def: Inst| {
            let node = ssa.insts[def];
            node.role == Role::Def && node.inserted_at <= answer.insertions
        };
        let stands = |state| match state {
            State::LiveOnEntry => true,
            State::Def(def) => unmoved(def),
            State::Phi(block) => ssa.has_phi(block),
        };
        let inserted = &ssa.history.inserted_defs[answer.insertions as usize..];
        let at_risk = match answer.anchored {
            true => location,
            false => location.widened(),
        };
        let valid = stands(start)
            && stands(answer.clobber)
            && answer.blocker.is_none_or(unmoved)
            && (answer.anchored || answer.phi_changes == ssa.history.phi_changes)
            && inserted.len() <= MAX_INSERTIONS_CHECKED
            && !inserted.iter().any(|&def| {
                ssa.insts[def].role == Role::Def && query.aliases.may_write(func, def, &at_risk)
            });
        valid.then_some(answer)
    }

    /// The next dominating state, and the location's name there.
    fn step(
        &mut self,
        query: &mut Query,
        state: State,
        location: Location,
    ) -> Result<(State, Location), Blocked> {
        match state {
            State::LiveOnEntry => Err(Blocked(None)),
            State::Def(def) => Ok((self.pass_def(query, def, &location)?, location)),
            State::Phi(block) => self.pass_phi(query, block, location),
        }
    }

    fn spend(&mut self) -> Result<(), Blocked> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(Blocked(None))?;
        Ok(())
    }

    fn pass_def(
        &mut self,
        query: &mut Query,
        def: Inst,
        location: &Location,
    ) -> Result<State, Blocked> {
        self.spend()?;
        if query.aliases.may_write(query.func, def, location) {
            return Err(Blocked(Some(def)));
        }
        Ok(query.ssa.state_before(query.func, def))
    }

    fn pass_phi(
        &mut self,
        query: &mut Query,
        block: Block,
        location: Location,
    ) -> Result<(State, Location), Blocked> {
        let idom = query.structure.dominators.idom(block);
        let target = query.ssa.state_on_exit(idom.expect("the entry has no phi"));
        self.visited.clear();
        self.visited.shrink_to(64);
        self.work.clear();
        self.work.push((State::Phi(block), location));
        while let Some((state, mut location)) = self.work.pop() {
            match self.visited.get(&state) {
                Some(&seen) if seen == location || seen.address.is_none() => continue,
                Some(_) => location = location.widened(),
                None => {}
            }
            self.visited.insert(state, location);
            match state {
                _ if state == target => {}
                State::LiveOnEntry => unreachable!("every path passes the immediate dominator"),
                State::Def(def) => {
                    let before = self.pass_def(query, def, &location)?;
                    self.work.push((before, location));
                }
                State::Phi(join) => {
                    for (edge, before) in query.ssa.incoming(query.graph, join) {
                        self.spend()?;
                        self.work.push((before, query.translate(location, edge)));
                    }
                }
            }
        }
        Ok((target, self.visited[&target]))
    }
}

impl Query<'_> {
    /// The name at the start of `edge` for what is `location` at its end, widened if it has none.
    pub fn translate(&mut self, location: Location, edge: Edge) -> Location {
        (self.aliases).translate(self.func, self.structure, location, edge)
    }

    /// Whether `state` is still one of the function's.
    fn exists(&self, state: State) -> bool {
        match state {
            State::LiveOnEntry => true,
            State::Def(def) => self.ssa.access(self.func, def) == Some(MemoryAccess::Def(def)),
            State::Phi(block) => self.ssa.has_phi(block),
        }
    }

    fn is_anchored(&self, location: &Location, clobber: State) -> bool {
        let top = MemorySsa::block_of(self.func, clobber);
        let leaves = location
            .address
            .map(|a| self.aliases.numbering.leaves(a.base));
        leaves.unwrap_or_default().iter().all(|&leaf| {
            ir::defining_block(self.func, leaf).is_some_and(|home| {
                self.structure.dominates(home, top) && clobber != State::Phi(home)
            })
        })
    }
}
