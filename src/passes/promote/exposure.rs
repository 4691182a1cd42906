//! What the first iteration of a loop can reach before it has stored to a cell.

use crate::context::Context;
use crate::ir::{self, Access, Test};
use crate::loops::{Body, Cell};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst};
use smallvec::SmallVec;

#[derive(Clone, Copy, Default)]
pub(super) struct Exposure {
    /// A load of the cell; the cell's first access, if that is one of them.
    pub load: Option<Access>,
    pub exit: bool,
    /// The next iteration, ahead of which a strip may end.
    pub back_edge: bool,
    /// A `trapz` or `trapnz`.
    pub trap: bool,
}

struct Node {
    /// Positions in the body.
    succs: SmallVec<[usize; 2]>,
    exits: bool,
    first_trap: Option<Inst>,
}

/// The blocks of a loop without their instructions, so that the search for each cell is short.
pub(super) struct Outline {
    nodes: Vec<Node>,
    /// How many `trapz` and `trapnz` there are.
    pub traps: usize,
}

impl Outline {
    pub fn of(cx: &Context, body: &Body) -> Self {
        let mut traps = 0;
        let node = |&block: &Block| {
            let insts = cx.func().layout.block_insts(block);
            let mut own_traps = insts.filter(|&inst| is_explicit_trap(cx, inst));
            let first_trap = own_traps.next();
            traps += first_trap.into_iter().chain(own_traps).count();
            let targets = cx.graph().succs(block);
            let succs: SmallVec<_> = targets.iter().filter_map(|&to| body.position(to)).collect();
            Node {
                exits: succs.len() < targets.len(),
                succs,
                first_trap,
            }
        };
        let nodes = body.blocks.iter().map(node).collect();
        Self { nodes, traps }
    }

    pub fn exposure(&self, cx: &Context, body: &Body, cell: &Cell) -> Exposure {
        let func = cx.func();
        let home = |access: &Access| body.position(ir::block_of(func, access.inst));
        let homes: SmallVec<[_; 8]> = cell.accesses.iter().map(home).collect();
        let mut exposure = Exposure::default();
        let mut seen = vec![false; self.nodes.len()];
        let mut work = SmallVec::<[usize; 16]>::from_slice(&[0]);
        seen[0] = true;
        while let Some(position) = work.pop() {
            let start = homes.partition_point(|&home| home < Some(position));
            let end = homes.partition_point(|&home| home <= Some(position));
            let (node, accesses) = (&self.nodes[position], &cell.accesses[start..end]);
            if let Some(&load) = accesses.first().filter(|access| !access.is_store)
                // The first access is the one that may be certain to run.
                && (exposure.load.is_none() || start == 0)
            {
                exposure.load = Some(load);
            }
            let store = accesses.iter().find(|access| access.is_store);
            let is_early = |trap| store.is_none_or(|it| func.layout.pp_cmp(trap, it.inst).is_lt());
            exposure.trap |= node.first_trap.is_some_and(is_early);
            if store.is_none() {
                exposure.exit |= node.exits;
                exposure.back_edge |= node.succs.contains(&0);
                let succs = node.succs.iter().copied();
                work.extend(succs.filter(|&succ| !core::mem::replace(&mut seen[succ], true)));
            }
        }
        exposure
    }
}

pub(super) fn is_explicit_trap(cx: &Context, inst: Inst) -> bool {
    Test::of(cx.func(), inst).is_some_and(|test| test.survives_if.is_some())
}
