//! Reads a [`Graph`] off the optimiser's analyses.

use super::{Graph, Key, Loop, Node, Row};
use clif_opt::Context;
use clif_opt::cfg::{self, Structure};
use clif_opt::memssa::MemoryAccess;
use clif_opt::text::inst_text;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst};
use std::ops::Range;

/// In a larger function the walker keeps its budget, so a clobber may be nearer than it need be.
const MAX_EXACT_INSTS: usize = 5000;

impl Graph {
    /// The graph of the function in `cx`.
    pub fn gather(cx: &mut Context) -> Self {
        if cx.func().dfg.num_insts() <= MAX_EXACT_INSTS {
            let (_, walker) = cx.query();
            *walker = std::mem::take(walker).unbounded();
        }
        let structure = cx.structure();
        let (order, extents) = nested_order(&structure, &cx.graph().rpo());
        let loops = structure.loops().rev().map(|lp| Loop {
            header: structure.header(lp),
            parent: structure.parent(lp).map(EntityRef::index),
            depth: structure.depth(lp),
            nodes: extents[lp].clone(),
        });
        let name = cx.func().name.to_string();
        let nodes = order.into_iter().map(|block| {
            let mut successors = cx.graph().succs(block).to_vec();
            successors.sort();
            successors.dedup();
            let insts: Vec<_> = cx.func().layout.block_insts(block).collect();
            let mut rows = Vec::from_iter(opening_row(cx, block));
            rows.extend(insts.into_iter().filter_map(|inst| access_row(cx, inst)));
            Node {
                block,
                successors,
                innermost: structure.loop_of(block).map(EntityRef::index),
                rows,
            }
        });
        Self {
            name,
            nodes: nodes.collect(),
            loops: loops.collect(),
        }
    }
}

/// Reverse postorder, except that each loop comes whole; and where each loop lies in it.
fn nested_order(
    structure: &Structure,
    rpo: &[Block],
) -> (Vec<Block>, SecondaryMap<cfg::Loop, Range<usize>>) {
    // What each loop holds directly, backwards. A header stands for its loop in the one around it.
    let (mut members, mut work) = (SecondaryMap::<cfg::Loop, Vec<Block>>::new(), Vec::new());
    for &block in rpo.iter().rev() {
        let around = match structure.loop_headed_by(block) {
            Some(own) => structure.parent(own),
            None => structure.loop_of(block),
        };
        around.map_or(&mut work, |lp| &mut members[lp]).push(block);
    }
    let (mut order, mut extents) = (Vec::new(), SecondaryMap::<_, Range<usize>>::new());
    while let Some(block) = work.pop() {
        if let Some(lp) = structure.loop_headed_by(block) {
            extents[lp].start = order.len();
            work.append(&mut members[lp]);
        }
        order.push(block);
        if let Some(lp) = structure.loop_of(block) {
            extents[lp].end = order.len();
        }
    }
    for inner in structure.loops() {
        if let Some(outer) = structure.parent(inner) {
            extents[outer].end = extents[outer].end.max(extents[inner].end);
        }
    }
    (order, extents)
}

fn opening_row(cx: &mut Context, block: Block) -> Option<Row> {
    let (query, _) = cx.query();
    let (key, text) = if query.func.layout.entry_block() == Some(block) {
        (Key::Entry, "memory on entry".to_owned())
    } else if query.ssa.has_phi(block) {
        (Key::Phi(block), format!("memory phi of {block}"))
    } else {
        return None;
    };
    let incoming = query.ssa.incoming(query.graph, block);
    let mut inputs: Vec<_> = incoming.map(|(_, state)| Key::from(state)).collect();
    inputs.sort();
    inputs.dedup();
    Some(Row {
        key,
        text,
        is_use: false,
        inputs,
        clobber: None,
    })
}

fn access_row(cx: &mut Context, inst: Inst) -> Option<Row> {
    let (query, _) = cx.query();
    let access = query.ssa.access(query.func, inst)?;
    Some(Row {
        key: Key::Access(inst),
        text: inst_text(cx.func(), inst),
        is_use: matches!(access, MemoryAccess::Use(_)),
        inputs: vec![cx.state_before(inst).into()],
        clobber: cx.access(inst).map(|access| cx.clobber_of(&access).into()),
    })
}
