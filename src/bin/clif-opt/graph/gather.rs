//! Reads a [`Graph`] off the optimiser's analyses.

use super::{Graph, Key, Loop, Node, Row};
use clif_opt::Context;
use clif_opt::memssa::MemoryAccess;
use clif_opt::text::inst_text;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Inst};

impl Graph {
    /// The graph of the function in `cx`.
    pub fn gather(cx: &mut Context) -> Self {
        let structure = cx.structure();
        let mut loops: Vec<_> = structure.loops().collect();
        loops.sort_by_key(|lp| lp.index());
        let loops = loops.into_iter().map(|lp| Loop {
            header: structure.header(lp),
            parent: structure.parent(lp).map(EntityRef::index),
            depth: structure.depth(lp),
        });
        let name = cx.func().name.to_string();
        let nodes = structure.rpo().map(|block| {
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
