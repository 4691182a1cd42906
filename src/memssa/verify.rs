//! Checks MemorySSA against the textbook construction, which shares no logic with the updater.

use super::update::role_of;
use super::{MemorySsa, Role, State};
use crate::cfg::Graph;
use crate::ir::Effects;
use alloc::string::String;
use alloc::vec::Vec;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};

/// Checks that `graph` has the edges of `func`, and that `ssa` has phis at exactly the iterated
/// dominance frontier of the defs and gives each access the state that dominates it most closely.
pub fn verify(
    func: &Function,
    graph: &Graph,
    effects: &Effects,
    ssa: &MemorySsa,
) -> Result<(), String> {
    let flow = ControlFlowGraph::with_function(func);
    let dominators = DominatorTree::with_function(func, &flow);
    verify_graph(func, graph, &dominators)?;

    let phis = place_phis(func, effects, &flow, &dominators);
    let mut exits = SecondaryMap::<Block, _>::with_default(State::LiveOnEntry);
    for &block in dominators.cfg_rpo() {
        let mut state = match dominators.idom(block) {
            _ if phis.contains(block) => State::Phi(block),
            Some(idom) => exits[idom],
            None => State::LiveOnEntry,
        };
        let found = ssa.blocks[block].entry;
        if found != Some(state) {
            return Err(format!("{block} should start in {state}, not {found:?}"));
        }
        for inst in func.layout.block_insts(block) {
            let role = role_of(func, effects, inst);
            if ssa.insts[inst].role != role {
                return Err(format!("{inst} is the wrong kind of access"));
            }
            if matches!(role, Role::Use | Role::Def) && ssa.state_before(func, inst) != state {
                return Err(format!("{inst} should see {state}"));
            }
            if role == Role::Def {
                state = State::Def(inst);
            }
        }
        let listed = func.layout.block_insts(block);
        let listed: Vec<_> = listed
            .filter(|&it| ssa.insts[it].role != Role::None)
            .collect();
        let backwards = core::iter::successors(ssa.blocks[block].last.expand(), |&inst| {
            ssa.insts[inst].previous.expand()
        });
        if !ssa.effects(block).eq(listed.iter().copied()) || !backwards.eq(listed.into_iter().rev())
        {
            return Err(format!("the access list of {block} is out of date"));
        }
        if ssa.state_on_exit(block) != state {
            return Err(format!("{block} should end in {state}"));
        }
        exits[block] = state;
    }
    let mut dead = func
        .layout
        .blocks()
        .filter(|&b| !dominators.is_reachable(b));
    match dead.find(|&block| ssa.blocks[block].entry.is_some()) {
        Some(block) => Err(format!("{block} is unreachable, yet has a state")),
        None => Ok(()),
    }
}

fn verify_graph(func: &Function, graph: &Graph, dominators: &DominatorTree) -> Result<(), String> {
    let mut fresh = Graph::default();
    fresh.compute(func);
    for block in func.layout.blocks() {
        let sorted_preds = |graph: &Graph| {
            let mut preds = graph.all_preds(block).to_vec();
            preds.sort_unstable();
            preds
        };
        if graph.is_reachable(block) != dominators.is_reachable(block) {
            return Err(format!("the reachability of {block} is out of date"));
        }
        if graph.succs(block) != fresh.succs(block) || sorted_preds(graph) != sorted_preds(&fresh) {
            return Err(format!("the edges of {block} are out of date"));
        }
    }
    Ok(())
}

fn place_phis(
    func: &Function,
    effects: &Effects,
    flow: &ControlFlowGraph,
    dominators: &DominatorTree,
) -> EntitySet<Block> {
    let mut frontiers = SecondaryMap::<Block, Vec<Block>>::new();
    for &join in dominators.cfg_postorder() {
        let preds = flow.pred_iter(join).map(|pred| pred.block);
        for pred in preds.filter(|&pred| dominators.is_reachable(pred)) {
            for block in core::iter::successors(Some(pred), |&block| dominators.idom(block)) {
                if Some(block) == dominators.idom(join) || frontiers[block].last() == Some(&join) {
                    break;
                }
                frontiers[block].push(join);
            }
        }
    }
    let has_def = |&block: &Block| {
        let mut insts = func.layout.block_insts(block);
        insts.any(|inst| role_of(func, effects, inst) == Role::Def)
    };
    let mut work: Vec<Block> = dominators.cfg_rpo().copied().filter(has_def).collect();
    let mut phis = EntitySet::new();
    while let Some(block) = work.pop() {
        work.extend(frontiers[block].iter().filter(|&&join| phis.insert(join)));
    }
    phis
}
