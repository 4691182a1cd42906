//! Machine code, with the blocks and loops of the CLIF that it came from.
//!
//! Each instruction's number stands in for its source location, which Cranelift carries through. It
//! moves pure instructions, so only the others say which block some machine code is. A block that
//! has none, such as the moves on an edge, is in the loops that its neighbours share.

use super::listing::{Origins, label, nesting};
use crate::explain::fate::Loops;
use clif_opt::cfg::Loop;
use clif_opt::ir::{self, Effects};
use clif_opt::testing::compile::{MachineBlock, machine_blocks};
use cranelift_codegen::ir::function::FunctionParameters;
use cranelift_codegen::ir::{Block, Inst, Opcode, SourceLoc};
use cranelift_codegen::isa::TargetIsa;
use maud::{Markup, html};
use rustc_hash::FxHashSet;

/// How many blocks of moves in a row are looked through.
const MAX_HOPS: usize = 16;

pub fn listing(loops: &Loops, origins: &Origins, isa: &dyn TargetIsa) -> Markup {
    let mut func = loops.func.clone();
    // Source locations are relative to a base, which may be one that makes them all void.
    func.params = FunctionParameters::new();
    func.params.ensure_base_srcloc(SourceLoc::new(0));
    for name in loops.func.params.user_named_funcs().values() {
        func.declare_imported_user_function(name.clone());
    }
    let layout = &loops.func.layout;
    for inst in layout.blocks().flat_map(|block| layout.block_insts(block)) {
        func.set_srcloc(inst, SourceLoc::new(inst.as_u32()));
    }
    let blocks = match machine_blocks(&func, isa) {
        Ok(blocks) => blocks,
        Err(error) => return html! { p.quiet { (error) } },
    };
    let inst_at = |srcloc: SourceLoc| {
        let inst = (!srcloc.is_default()).then(|| Inst::from_u32(srcloc.bits()));
        inst.filter(|&it| layout.inst_block(it).is_some())
    };
    let homes = blocks.iter().map(|block| {
        let mut insts = block
            .lines
            .iter()
            .rev()
            .filter_map(|line| inst_at(line.srcloc));
        (insts.find(|&inst| !Effects::is_pure(&func, inst))).map(|inst| ir::block_of(&func, inst))
    });
    let homes: Vec<_> = homes.collect();
    let places = places(loops, &blocks, &homes);
    let mut begun = FxHashSet::default();
    html! {
        .listing.machine tabindex="0" role="listbox" aria-label="Machine code" {
            @for (index, block) in blocks.iter().enumerate() {
                @let (home, lp) = (homes[index], places[index]);
                @let header = lp.map(|lp| loops.structure.header(lp));
                @let depth = nesting(loops, header);
                @if let Some(lp) = lp.filter(|_| index == 0 || places[index - 1] != lp) {
                    @let is_start = begun.insert(lp);
                    .head.loop.(depth) role="option" data-key=[header.filter(|_| is_start)] {
                        a.label href="#" data-findings=[header] title="Show the findings about this loop" {
                            (loops.label(lp)) @if !is_start { " (continued)" }
                        }
                    }
                }
                .head.(depth) role="option" data-key=[home.filter(|&it| Some(it) != header)] {
                    @match home {
                        Some(home) => { (home) ": " (label(loops.block_label(home).filter(|_| Some(home) != header))) }
                        None => span.quiet { (if index == 0 { "entry:" } else { "between blocks:" }) },
                    }
                }
                @let is_table = home.is_some_and(|it| ir::opcode(&func, ir::terminator(&func, it)) == Opcode::BrTable);
                @let end = block.lines.iter().position(|line| is_table && is_indirect_jump(&line.text));
                @for line in &block.lines[..end.map_or(block.lines.len(), |it| it + 1)] {
                    @let inst = inst_at(line.srcloc);
                    .(depth) role="option" data-key=[inst] data-line=[inst.and_then(|it| origins.line(it))] { (line.text) }
                }
                @if end.is_some() { .quiet.(depth) { "         (the jump table)" } }
            }
        }
    }
}

/// Whether `text` jumps through a register, after which a `br_table` has its entries.
fn is_indirect_jump(text: &str) -> bool {
    text.contains(" jmp r") || text.contains(" br x")
}

/// The smallest loop around each of `blocks`, given those blocks of the CLIF that are known.
fn places(loops: &Loops, blocks: &[MachineBlock], homes: &[Option<Block>]) -> Vec<Option<Loop>> {
    let mut preds = vec![Vec::new(); blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        block.succs.iter().for_each(|&succ| preds[succ].push(index));
    }
    let nearest = |start: usize, step: &dyn Fn(usize) -> Option<usize>| {
        let mut path = std::iter::successors(Some(start), |&at| step(at)).take(MAX_HOPS);
        path.find_map(|at| homes[at])
    };
    let place = |index: usize| {
        let above = nearest(index, &|at| preds[at].first().copied())?;
        let below = nearest(index, &|at| blocks[at].succs.first().copied())?;
        loops
            .around(above)
            .find(|&lp| loops.structure.contains(lp, below))
    };
    (0..blocks.len()).map(place).collect()
}
