//! Deciding whether a phi is needed, without dominators.
//!
//! Follow a phi's inputs backwards through other phis until real definitions, the *sources*, are
//! reached. The phi is needed exactly when two such paths lead to different sources and share no
//! node. Otherwise one node lies on every path (Menger's theorem), and the phi, like every phi
//! between the two, always equals that node. This holds in irreducible graphs too, so keeping
//! just the needed phis gives the same form as iterated dominance frontiers.
//!
//! The search is usually over after a look at the phi's own inputs. That suits MemorySSA, whose
//! phis come into doubt a few at a time. Block parameters are decided in batches, by `phi_web`.

use crate::collections::FxHashMap;
use alloc::vec::Vec;
use core::hash::Hash;
use cranelift_codegen::ir::{Block, Value};

/// What a variable holds while its block parameters are being decided.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Holding {
    Value(Value),
    /// Whatever it holds on entry to this block.
    Entry(Block),
}

/// Values that flow into each other through phis.
pub(crate) trait PhiGraph {
    /// A phi or a source.
    type Node: Copy + Eq + Hash;

    /// Whether `node` is a real definition, or a phi already known to be needed.
    fn is_source(&self, node: Self::Node) -> bool;

    /// What flows into `phi`.
    fn inputs(&self, phi: Self::Node) -> impl Iterator<Item = Self::Node>;
}

/// Scratch space for the search.
pub(crate) struct PhiSolver<N> {
    /// Phis found on the way to the first source, each with the position of the one it feeds.
    found: Vec<(N, usize)>,
    path: Vec<N>,
    /// The position on `path` of each node on it; zero for other visited nodes.
    seen: FxHashMap<N, usize>,
    redundant: Vec<N>,
}

impl<N> Default for PhiSolver<N> {
    fn default() -> Self {
        Self {
            found: Vec::new(),
            path: Vec::new(),
            seen: FxHashMap::default(),
            redundant: Vec::new(),
        }
    }
}

impl<N: Copy + Eq + Hash> PhiSolver<N> {
    /// If `phi` is not needed, the node that it equals and all the phis found to equal that node.
    pub(crate) fn redundancy(
        &mut self,
        graph: &impl PhiGraph<Node = N>,
        phi: N,
    ) -> Option<(N, &[N])> {
        self.redundant.clear();
        self.redundant.push(phi);
        let mut inputs = graph.inputs(phi).filter(|&input| input != phi);
        let first = inputs.next()?;
        match inputs.find(|&input| input != first) {
            None => return Some((first, &self.redundant)),
            Some(second) if graph.is_source(first) && graph.is_source(second) => return None,
            Some(_) => {}
        }
        self.find_path(graph, phi)?;
        let bottleneck = self.find_bottleneck(graph)?;
        Some((bottleneck, &self.redundant))
    }

    /// Fills `path` with a shortest path from `phi` back to a source.
    fn find_path(&mut self, graph: &impl PhiGraph<Node = N>, phi: N) -> Option<()> {
        self.forget_seen();
        self.found.clear();
        self.found.push((phi, 0));
        self.seen.insert(phi, 0);
        let mut at = 0;
        let source = 'search: loop {
            for input in graph.inputs(self.found.get(at)?.0) {
                if graph.is_source(input) {
                    break 'search input;
                }
                if self.seen.insert(input, 0).is_none() {
                    self.found.push((input, at));
                }
            }
            at += 1;
        };
        self.path.clear();
        self.path.push(source);
        while at != 0 {
            self.path.push(self.found[at].0);
            at = self.found[at].1;
        }
        self.path.push(phi);
        self.path.reverse();
        Some(())
    }

    /// The first node of `path` that no detour bypasses, unless a detour finds another source.
    fn find_bottleneck(&mut self, graph: &impl PhiGraph<Node = N>) -> Option<N> {
        self.forget_seen();
        self.seen.extend(self.path.iter().copied().zip(0..));
        let mut furthest = 1;
        let mut next = 0;
        while let Some(&phi) = self.redundant.get(next) {
            next += 1;
            for input in graph.inputs(phi) {
                match self.seen.get(&input) {
                    Some(&position) if position > furthest => {
                        let bypassed = &self.path[furthest..position];
                        self.redundant.extend_from_slice(bypassed);
                        furthest = position;
                    }
                    Some(_) => {}
                    None if graph.is_source(input) => return None,
                    None => {
                        self.seen.insert(input, 0);
                        self.redundant.push(input);
                    }
                }
            }
        }
        Some(self.path[furthest])
    }

    /// Clearing costs the map's capacity, which one large search must not leave to all the rest.
    fn forget_seen(&mut self) {
        self.seen.clear();
        self.seen.shrink_to(64);
    }
}
