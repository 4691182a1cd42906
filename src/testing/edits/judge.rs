//! Compares the analyses that edits have kept with ones found the slow way.

use super::{Coverage, naive_clobber};
use crate::memssa::{MemoryAccess, State};
use crate::testing::dice::Dice;
use crate::{Context, ir};
use cranelift_codegen::ir::{Block, Inst};

/// How many accesses have their clobbers compared each time.
const WATCHED_ACCESSES: usize = 8;

/// Checks the edges, all of MemorySSA, the users of one state and some clobbers.
pub fn analyses(cx: &mut Context, dice: &mut Dice, coverage: &mut Coverage) -> Result<(), String> {
    coverage.rebuilds += 1;
    cx.verify_memory()?;
    let blocks = cx.graph().rpo();
    users(cx, dice, &blocks)?;

    // The same accesses are asked about again, so that the cache answers. Later ones walk further.
    let accesses = ir::insts_of(cx.func(), &blocks).filter_map(|inst| cx.access(inst));
    let watched: Vec<_> = accesses.rev().take(WATCHED_ACCESSES).collect();
    let first = dice.index(WATCHED_ACCESSES);
    for access in watched.iter().cycle().skip(first).take(watched.len()) {
        let (start, location) = (cx.state_before(access.inst), cx.location(access));
        let (mut query, walker) = cx.query();
        let hits = walker.hits();
        let found = walker.clobber(&mut query, start, location);
        coverage.clobbers += 1;
        coverage.cache_hits += walker.hits() - hits;
        let expected = naive_clobber(&mut query, start, location);
        if found != expected {
            let access = cx.func().dfg.display_inst(access.inst);
            return Err(format!(
                "`{access}` is clobbered by {expected}, not {found}"
            ));
        }
    }
    Ok(())
}

fn users(cx: &mut Context, dice: &mut Dice, blocks: &[Block]) -> Result<(), String> {
    let (query, _) = cx.query();
    let (func, graph, ssa) = (query.func, query.graph, query.ssa);
    let as_user = |inst: Inst| Some((ssa.access(func, inst)?, ssa.state_before(func, inst)));
    let mut inputs: Vec<(MemoryAccess, State)> =
        ir::insts_of(func, blocks).filter_map(as_user).collect();
    for &block in blocks.iter().filter(|&&block| ssa.has_phi(block)) {
        let incoming = ssa.incoming(graph, block);
        inputs.extend(incoming.map(|(_, state)| (MemoryAccess::Phi(block), state)));
    }
    let state = match inputs.is_empty() {
        true => State::LiveOnEntry,
        false => dice.pick(&inputs).1,
    };
    inputs.retain(|&(_, input)| input == state);
    let mut expected: Vec<_> = inputs.into_iter().map(|(user, _)| user).collect();
    expected.sort_unstable();
    expected.dedup();
    let mut found = ssa.users(func, graph, state);
    found.sort_unstable();
    match found == expected {
        true => Ok(()),
        false => Err(format!("{state} is used by {expected:?}, not {found:?}")),
    }
}
