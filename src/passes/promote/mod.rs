//! Scalar promotion: keeps a memory cell in a register while a loop runs.
//!
//! ```text
//!                                           v1 = load v0
//! header:                                   header(v2):
//!     v2 = load v0                              v3 = iadd v2, ...
//!     v3 = iadd v2, ...             =>          brif ..., header(v3), exit
//!     store v3, v0                          exit:
//!     brif ..., header, exit                    store v3, v0
//! ```
//!
//! A *cell* is the set of accesses to the same bytes at an invariant address. Nothing else in the
//! loop may write it, and it must be safe to load in the preheader if an iteration can read it first.
//! What happens to its stores depends on who can see them:
//!
//! - **Write-through.** They stay. Anything may read the cell or trap, and the chain from store to
//!   load, which is most of the cost, is broken all the same.
//! - **Full.** They sink to the exits, and to a cold block ahead of each `trapz` or `trapnz`. That
//!   needs a loop with no other reader, no poll and no implicit trap, and stores that cannot fault.
//! - **Flagged.** As full, where an exit may come before any store. The write-back is conditional,
//!   so that a path that wrote nothing still writes nothing.
//!
//! A shared cell is promoted only in a loop of bounded [`Staleness`](crate::loops::Staleness).
//!
//! A word that is also stored to in part is written through, and each part is put into the register.
//!
//! Cells are taken in the order of their first accesses. Promoting one can leave the address of
//! another invariant, so the pipeline repeats the pass.

mod exposure;
mod plan;

use crate::cfg::Edge;
use crate::context::Context;
use crate::edit::{self, Variable};
use crate::ir::{self, Access};
use crate::loops::{Body, Loop};
use alloc::vec::Vec;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Type, Value};
use plan::{Initial, Promotion, Stores};

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let (promotions, staleness) = plan::choose(cx, lp);
    if promotions.is_empty() {
        return;
    }
    let mut body = Body::clone(&lp.body());
    if promotions.iter().any(|promotion| promotion.goes_stale) {
        staleness.bound(cx, &mut body);
    }
    let needs_edges = |it: &Promotion| it.stores != Stores::Keep && it.seen_by_traps;
    let mut traps = Vec::new();
    if promotions.iter().any(needs_edges) {
        traps = give_traps_edges(cx, &body);
        body = cx.body_after(body.preheader).expect("it is still a loop");
    }
    for promotion in &promotions {
        let exits = (body.exits.iter())
            .filter(|exit| promotion.seen_by_traps || !traps.contains(&exit.from));
        promote(cx, &body, promotion, &exits.copied().collect::<Vec<_>>());
    }
}

/// Turns each `trapz` and `trapnz` into a branch to a cold block, and returns the branching blocks.
fn give_traps_edges(cx: &mut Context, body: &Body) -> Vec<Block> {
    let is_trap = |&inst: &Inst| exposure::is_explicit_trap(cx, inst);
    let traps: Vec<_> = body.insts(cx.func()).filter(is_trap).collect();
    // Backwards, so that splitting moves each instruction once.
    let edges: Vec<_> = traps
        .iter()
        .rev()
        .map(|&trap| cx.branch_to_trap(trap))
        .collect();
    let sources = edges
        .iter()
        .map(|&handler| cx.graph().all_preds(handler)[0].from);
    sources.collect()
}

fn promote(cx: &mut Context, body: &Body, promotion: &Promotion, exits: &[Edge]) {
    let Promotion {
        cell, stores, ty, ..
    } = promotion;
    let model = cell.stores().next().expect("the cell is stored to");
    let mut content = Variable::new(*ty);
    let mut written = Variable::new(I8);
    if let Some(value) = initial_value(cx, body, promotion) {
        content.define(body.preheader, value);
    }
    if *stores == Stores::SinkBehindFlag {
        written.define(
            body.preheader,
            cx.append(body.preheader, |at| edit::integer(at, I8, 0)),
        );
    }

    let mut loads = Vec::new();
    let mut latest = None;
    let mut stand_ins = Vec::new();
    for (access, &offset) in cell.accesses.iter().zip(&cell.offsets) {
        let block = ir::block_of(cx.func(), access.inst);
        if access.is_store {
            let value = if access.size() == ty.bytes() {
                cx.insert(access.inst, |at| stored_value(at, access, *ty))
            } else {
                // The content on entry to a block cannot be read until all stores are known.
                let rest = match latest {
                    Some((home, value)) if home == block => value,
                    _ => {
                        stand_ins.push((block, cx.insert(access.inst, |at| edit::zero(at, *ty))));
                        stand_ins[stand_ins.len() - 1].1
                    }
                };
                cx.insert(access.inst, |at| edit::overlay(at, rest, access, offset))
            };
            latest = Some((block, value));
            content.define(block, value);
            if *stores == Stores::SinkBehindFlag {
                written.define(block, cx.insert(access.inst, |at| edit::integer(at, I8, 1)));
            }
        } else {
            loads.push((
                access,
                offset,
                block,
                latest.filter(|store| store.0 == block),
            ));
        }
    }
    for (load, offset, block, store) in loads {
        let whole = store.map_or_else(|| content.at_start(cx, block), |store| store.1);
        let value = cx.insert(load.inst, |at| edit::widen(at, load, whole, offset));
        cx.replace_inst(load.inst, &[value]);
    }
    for (block, stand_in) in stand_ins {
        let value = content.at_start(cx, block);
        let inst = ir::defining_inst(cx.func(), stand_in).expect("it is a constant");
        cx.replace_inst(inst, &[value]);
    }
    if *stores == Stores::Keep {
        return;
    }

    cx.hoist_value(body, model.pointer);
    let flags = model.speculative_flags();
    for &exit in exits {
        let value = content.at_end(cx, exit.from);
        let flag = (*stores == Stores::SinkBehindFlag).then(|| written.at_end(cx, exit.from));
        let landing = cx.block_after(exit);
        let mut before = ir::first_inst(cx.func(), landing);
        if let Some(flag) = flag.filter(|&flag| ir::constant(cx.func(), flag).is_none()) {
            let rest = cx.split_block(before);
            let guarded = cx.split_edge(Edge::new(landing, 0));
            cx.set_terminator(landing, |at| at.ins().brif(flag, guarded, &[], rest, &[]));
            before = ir::terminator(cx.func(), guarded);
        }
        let store = cx.insert(before, |at| {
            at.ins().store(flags, value, model.pointer, model.offset)
        });
        cx.inherit_origin(model.inst, store);
    }
    for store in cell.stores() {
        cx.remove_inst(store.inst);
    }
}

fn stored_value(at: &mut FuncCursor, store: &Access, ty: Type) -> Value {
    let bytes = edit::narrow(at, store);
    edit::from_bits(at, bytes, 0, ty)
}

fn initial_value(cx: &mut Context, body: &Body, promotion: &Promotion) -> Option<Value> {
    let ty = promotion.ty;
    Some(match promotion.initial {
        Initial::Unused if promotion.stores == Stores::SinkBehindFlag => {
            cx.append(body.preheader, |at| edit::zero(at, ty))
        }
        Initial::Unused => return None,
        Initial::Stored(store) => cx.append(body.preheader, |at| stored_value(at, &store, ty)),
        Initial::Loaded(load, flags) => {
            cx.hoist_value(body, load.pointer);
            let value = cx.append(body.preheader, |at| {
                at.ins().load(ty, flags, load.pointer, load.offset)
            });
            cx.inherit_origin(load.inst, ir::defining_inst(cx.func(), value)?);
            value
        }
    })
}
