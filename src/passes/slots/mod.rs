//! Keeps private stack slots in registers.
//!
//! ```text
//! store.f64 v1, ss0+8
//! v2 = load.i64 ss0+8               =>      v2 = bitcast.i64 v1
//! ```
//!
//! A slot qualifies if its address never escapes and is only used at constant offsets: by loads,
//! by stores, and by `memcpy`, `memmove` and `memset` of constant size. It is cut at the ends of
//! every access into *pieces*, each of which becomes a variable; an access that spans several is
//! taken apart or put together with shifts. Bytes that were never written read as zero.
//!
//! Nothing outside the function can see such a slot, so no rule about traps or threads applies. A
//! promoted slot keeps its number but shrinks to nothing. Promoting one slot can free another
//! whose address it held, so the pass repeats.

mod copies;
mod pieces;
mod repack;
mod survey;

use crate::context::Context;
use crate::edit::{self, Variable};
use crate::ir;
use crate::remark::{Reason, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, InstructionData, StackSlot, Value};
use pieces::Piece;
use survey::{SlotAccess, Survey};

/// How long a chain of slots that hold each other's addresses is followed.
const MAX_ROUNDS: usize = 6;

/// How many blocks SSA construction may visit for each instruction of the function.
const VISITS_PER_INST: usize = 64;

/// How many times the remaining visits one slot may take at worst.
const OVERDRAFT: usize = 2;

/// A block has room for 65,535 parameters, and each piece may take one.
const MAX_PIECES: usize = 30_000;

pub(crate) fn run(cx: &mut Context) {
    let mut visits_left = VISITS_PER_INST * cx.func().dfg.num_insts();
    let mut pieces_left = MAX_PIECES;
    for _ in 0..MAX_ROUNDS {
        if cx
            .func()
            .sized_stack_slots
            .values()
            .all(|slot| slot.size == 0)
        {
            return;
        }
        let mut survey = Survey::of(cx);
        if survey.expand_memory_calls(cx) {
            survey = Survey::of(cx);
        }
        let fields = copies::fields(cx.func(), &survey);
        let mut promoted = EntitySet::new();
        for (slot, usage) in survey.slots.iter().filter(|(_, usage)| usage.is_used()) {
            let first = usage.accesses.first().map(|first| first.access.inst);
            let sites = usage.accesses.iter().chain(fields[slot].values());
            let pieces = usage
                .verdict()
                .and_then(|()| pieces::cut(&sites.copied().collect::<Vec<_>>()))
                .and_then(|pieces| {
                    // At worst each piece visits every block.
                    let visits = pieces.len() * cx.func().dfg.num_blocks();
                    let affordable =
                        visits <= OVERDRAFT * visits_left && pieces.len() <= pieces_left;
                    affordable.then_some(pieces).ok_or(Reason::Budget.into())
                });
            match pieces {
                Err(refusal) => cx.decline(Transform::PromoteSlot, None, first, refusal),
                Ok(pieces) if cx.attempt(Transform::PromoteSlot, None, first) => {
                    pieces_left -= pieces.len();
                    visits_left = visits_left.saturating_sub(promote(cx, &usage.accesses, &pieces));
                    promoted.insert(slot);
                }
                Ok(_) => {}
            }
        }
        if promoted.is_empty() {
            return;
        }
        cx.remove_redundant_params();
        repack::run(cx);
        cx.remove_dead_code();
        shrink(cx, promoted);
    }
}

/// Returns how many blocks were visited.
fn promote(cx: &mut Context, accesses: &[SlotAccess], pieces: &[Piece]) -> usize {
    let entry = cx
        .func()
        .layout
        .entry_block()
        .expect("the function has a body");
    let mut variables: Vec<_> = pieces.iter().map(|piece| Variable::new(piece.ty)).collect();
    let zeros: Vec<_> = cx.insert(ir::first_inst(cx.func(), entry), |at| {
        pieces
            .iter()
            .map(|piece| edit::zero(at, piece.ty))
            .collect()
    });
    let mut latest: Vec<(Block, Value)> = zeros.iter().map(|&zero| (entry, zero)).collect();
    for (variable, &zero) in variables.iter_mut().zip(&zeros) {
        variable.define(entry, zero);
    }

    let mut loads = Vec::new();
    for site in accesses {
        let (access, covered) = (&site.access, pieces::covered_by(pieces, site));
        let block = ir::block_of(cx.func(), access.inst);
        if access.is_store {
            let parts = cx.insert(access.inst, |at| {
                pieces::take_apart(at, site, &pieces[covered.clone()])
            });
            for (index, part) in covered.zip(parts) {
                latest[index] = (block, part);
                variables[index].define(block, part);
            }
            cx.remove_inst(access.inst);
        } else {
            loads.push((site, block, latest[covered].to_vec()));
        }
    }
    for (site, block, latest) in loads {
        let covered = pieces::covered_by(pieces, site);
        let parts: Vec<_> = (covered.clone().zip(latest))
            .map(|(index, (home, part))| {
                if home == block {
                    part
                } else {
                    variables[index].at_start(cx, block)
                }
            })
            .collect();
        let value = cx.insert(site.access.inst, |at| {
            pieces::put_together(at, site, &pieces[covered], &parts)
        });
        cx.replace_inst(site.access.inst, &[value]);
    }
    variables.iter().map(Variable::visited).sum()
}

/// Takes out of the frame those of `slots` whose address nothing uses any more.
fn shrink(cx: &mut Context, mut slots: EntitySet<StackSlot>) {
    let func = cx.func();
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        if let InstructionData::StackAddr { stack_slot, .. } = func.dfg.insts[inst] {
            slots.remove(stack_slot);
        }
    }
    slots.iter().for_each(|slot| cx.empty_slot(slot));
}
