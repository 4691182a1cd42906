//! Deciding many phis at once, in near-linear time.
//!
//! Draw an edge from each input to its phi, and from one root to every source. A phi is needed
//! exactly when nothing but the root dominates it, and otherwise equals its highest other dominator:
//! this restates the test in [`super::phi`], whose searches may each cross the same phis again.
//! Only that highest dominator is wanted, which Lengauer and Tarjan's semidominators give directly.

use super::PhiGraph;
use crate::collections::FxHashMap;
use alloc::vec::Vec;
use core::hash::Hash;

/// The preorder number of the root, and of nodes that the search has not reached.
const ROOT: u32 = 0;

/// What is known about the node with some preorder number. All fields are preorder numbers.
#[derive(Clone, Copy, Default)]
struct Visit {
    parent: u32,
    semidominator: u32,
    /// An ancestor, and the least semidominator on the way up to it.
    shortcut: u32,
    least: u32,
    /// The child of the root that dominates it.
    top: u32,
}

/// Scratch space. Nodes are indexed with the phis first.
pub(crate) struct PhiWeb<N> {
    nodes: Vec<N>,
    index: FxHashMap<N, u32>,
    /// Each input with its phi, grouped by phi, and where each group ends.
    edges: Vec<(u32, u32)>,
    ends: Vec<u32>,
    /// The edges out of each node as a linked list, counted from 1.
    first_use: Vec<u32>,
    next_use: Vec<u32>,
    number: Vec<u32>,
    preorder: Vec<u32>,
    visits: Vec<Visit>,
    stack: Vec<u32>,
}

impl<N> Default for PhiWeb<N> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            index: FxHashMap::default(),
            edges: Vec::new(),
            ends: Vec::new(),
            first_use: Vec::new(),
            next_use: Vec::new(),
            number: Vec::new(),
            preorder: Vec::new(),
            visits: Vec::new(),
            stack: Vec::new(),
        }
    }
}

impl<N: Copy + Eq + Hash> PhiWeb<N> {
    /// Decides `phis`. All other nodes count as sources.
    pub(crate) fn solve(&mut self, graph: &impl PhiGraph<Node = N>, phis: &[N]) {
        self.read(graph, phis);
        self.search(phis.len());
        self.find_semidominators();
        for number in 1..self.visits.len() {
            let visit = self.visits[number];
            // The immediate dominator is the nearest one of the parent at or above the semidominator.
            let inherited = self.visits[visit.parent as usize].top;
            self.visits[number].top = match inherited {
                top if top != ROOT && top <= visit.semidominator => top,
                _ => number as u32,
            };
        }
    }

    /// What each phi of the last batch equals: itself if it is needed.
    pub(crate) fn solution(&self) -> impl Iterator<Item = N> {
        (0..self.ends.len()).map(|phi| match self.visits[self.number[phi] as usize].top {
            ROOT => self.nodes[phi],
            top => self.nodes[self.preorder[top as usize] as usize],
        })
    }

    fn read(&mut self, graph: &impl PhiGraph<Node = N>, phis: &[N]) {
        self.nodes.clear();
        self.nodes.extend_from_slice(phis);
        self.index.clear();
        // Clearing costs the map's capacity, which one large web must not leave to all the rest.
        self.index.shrink_to(4 * phis.len());
        self.index.extend(phis.iter().copied().zip(0..));
        self.edges.clear();
        self.ends.clear();
        for (&phi, position) in phis.iter().zip(0..) {
            for input in graph.inputs(phi) {
                let from = *self.index.entry(input).or_insert_with(|| {
                    self.nodes.push(input);
                    self.nodes.len() as u32 - 1
                });
                self.edges.push((from, position));
            }
            self.ends.push(self.edges.len() as u32);
        }
        self.first_use.clear();
        self.first_use.resize(self.nodes.len(), 0);
        self.next_use.clear();
        for (&(from, _), edge) in self.edges.iter().zip(1..) {
            let next = core::mem::replace(&mut self.first_use[from as usize], edge);
            self.next_use.push(next);
        }
    }

    /// Numbers the nodes depth first from the sources, which follow the `phis` phis.
    fn search(&mut self, phis: usize) {
        self.number.clear();
        self.number.resize(self.nodes.len(), ROOT);
        self.preorder.clear();
        self.preorder.push(u32::MAX);
        self.visits.clear();
        self.visits.push(Visit::default());
        for source in phis..self.nodes.len() {
            self.visit(source as u32, ROOT);
            while let Some(&node) = self.stack.last() {
                let Some(edge) = self.first_use[node as usize].checked_sub(1) else {
                    self.stack.pop();
                    continue;
                };
                self.first_use[node as usize] = self.next_use[edge as usize];
                let (_, phi) = self.edges[edge as usize];
                if self.number[phi as usize] == ROOT {
                    self.visit(phi, self.number[node as usize]);
                }
            }
        }
    }

    fn visit(&mut self, node: u32, parent: u32) {
        let number = self.visits.len() as u32;
        self.number[node as usize] = number;
        self.preorder.push(node);
        self.visits.push(Visit {
            parent,
            semidominator: parent,
            shortcut: parent,
            least: number,
            top: ROOT,
        });
        self.stack.push(node);
    }

    fn find_semidominators(&mut self) {
        for number in (1..self.visits.len()).rev() {
            let node = self.preorder[number] as usize;
            let mut least = self.visits[number].parent;
            if let Some(&end) = self.ends.get(node) {
                let start = node.checked_sub(1).map_or(0, |before| self.ends[before]);
                for edge in start..end {
                    let input = self.number[self.edges[edge as usize].0 as usize];
                    if input != ROOT {
                        least = least.min(self.least_above(input, number as u32));
                    }
                }
            }
            let visit = &mut self.visits[number];
            (visit.semidominator, visit.least) = (least, least);
        }
    }

    /// The least semidominator from `number` up through the nodes after `current`, which have one.
    fn least_above(&mut self, mut number: u32, current: u32) -> u32 {
        while number > current && self.visits[number as usize].shortcut > current {
            self.stack.push(number);
            number = self.visits[number as usize].shortcut;
        }
        let mut above = self.visits[number as usize];
        while let Some(below) = self.stack.pop() {
            let visit = &mut self.visits[below as usize];
            (visit.shortcut, visit.least) = (above.shortcut, visit.least.min(above.least));
            above = *visit;
        }
        above.least
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cfg::PhiSolver;

    /// The inputs of each phi. Higher numbers are sources.
    struct Web(Vec<Vec<usize>>);

    impl PhiGraph for Web {
        type Node = usize;

        fn is_source(&self, node: usize) -> bool {
            node >= self.0.len()
        }

        fn inputs(&self, phi: usize) -> impl Iterator<Item = usize> {
            self.0[phi].iter().copied()
        }
    }

    #[test]
    fn agrees_with_the_search_for_one_phi() {
        let mut state = 1_u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let (mut batch, mut single) = (PhiWeb::default(), PhiSolver::default());
        for _ in 0..5000 {
            let (count, sources) = (1 + below(12), 1 + below(3));
            // The first input leads towards a source, as some input of a reachable block's phi does.
            let inputs = (0..count).map(|phi| {
                let first = phi + 1 + below(count + sources - phi - 1);
                let others: Vec<_> = (0..below(3)).map(|_| below(count + 1)).collect();
                [vec![first], others].concat()
            });
            let web = Web(inputs.collect());
            let phis: Vec<_> = (0..count).collect();
            batch.solve(&web, &phis);
            for (phi, found) in batch.solution().enumerate() {
                let mut expected = phi;
                while !web.is_source(expected)
                    && let Some((equal, _)) = single.redundancy(&web, expected)
                {
                    expected = equal;
                }
                assert_eq!(found, expected, "phi {phi} of {:?}", web.0);
            }
        }
    }
}
