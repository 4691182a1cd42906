//! The part of a callee that a call site takes in.
//!
//! That is less than all of it if constant arguments decide some of its branches, or if only its
//! early returns are worth having:
//!
//! ```text
//! function %push(v0, v1) {                    in a caller:
//!     v2 = load v0                                v2 = load v0
//!     brif v2, block1, block2                     brif v2, block1, block2
//! block1: store v1, v2; return          =>    block1: store v1, v2
//! block2: ...a long way round...              block2: call %push(v0, v1)
//! ```
//!
//! What precedes the *detour* to the whole callee then runs twice, so it must change nothing. The
//! callee uses none of the values that the caller has loaded.

use super::cost::size_of;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Effect, Effects};
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};

/// The most that is inlined of the tests that lead to an early return, and of what follows them.
const MAX_TESTS: i32 = 10;
const MAX_ENDING: i32 = 8;

/// A callee is searched for early returns this far from its entry.
const MAX_BLOCKS: usize = 12;

/// Some blocks of a function. An edge to any other is a detour.
#[derive(Default)]
pub(super) struct Excerpt {
    /// In reverse postorder.
    pub blocks: Vec<Block>,
    /// The blocks whose branch is decided, each with the index of the edge that it takes.
    pub taken: FxHashMap<Block, usize>,
}

impl Excerpt {
    /// The whole function of `cx`.
    pub(super) fn whole(cx: &Context) -> Self {
        Self {
            blocks: cx.graph().rpo(),
            ..Self::default()
        }
    }

    /// The short ways through the function of `cx`, if there are any. `whole` is all of it.
    pub(super) fn early_returns(cx: &Context, whole: &Self) -> Option<Self> {
        let (func, entry) = (cx.func(), whole.blocks[0]);
        let mut endings = EntitySet::new();
        let mut tests = Vec::new();
        let (mut seen, mut work, mut room) = (vec![entry], vec![entry], MAX_TESTS);
        while let Some(block) = work.pop() {
            if let Some(ending) = ending_from(cx, block) {
                endings.extend(ending);
            } else if let Some(size) = size_of_test(cx, block).filter(|&size| size <= room) {
                room -= size;
                tests.push(block);
                for &succ in cx.graph().succs(block) {
                    if !seen.contains(&succ) && seen.len() < MAX_BLOCKS {
                        seen.push(succ);
                        work.push(succ);
                    }
                }
            }
        }
        if endings.is_empty() || endings.contains(entry) {
            return None;
        }
        // A test is of use only if it can lead to an ending.
        let mut kept = endings;
        for &block in whole.blocks.iter().rev() {
            if tests.contains(&block) && func.block_successors(block).any(|it| kept.contains(it)) {
                kept.insert(block);
            }
        }
        let blocks = whole.blocks.iter().copied();
        let blocks: Vec<_> = blocks.filter(|&block| kept.contains(block)).collect();
        let is_acyclic = blocks.iter().enumerate().all(|(position, &block)| {
            (func.block_successors(block)).all(|succ| !blocks[..=position].contains(&succ))
        });
        // A way through an irreducible cycle may run against the order, and so lose its start.
        let is_connected = blocks[0] == entry
            && (blocks[1..].iter())
                .all(|&block| cx.graph().preds(block).any(|edge| kept.contains(edge.from)));
        (is_acyclic && is_connected && blocks.len() < whole.blocks.len()).then(|| Self {
            blocks,
            ..Self::default()
        })
    }

    /// Its instructions in order, less the pure ones that are unused.
    pub(super) fn live_insts(&self, func: &Function) -> Vec<Inst> {
        let mut used = SecondaryMap::with_capacity(func.dfg.num_values());
        let mut live = Vec::new();
        for inst in ir::insts_of(func, &self.blocks).rev() {
            let mut results = func.dfg.inst_results(inst).iter();
            if results.any(|&result| used[result]) || !Effects::is_pure(func, inst) {
                ir::for_each_operand(func, inst, |value| used[value] = true);
                live.push(inst);
            }
        }
        live.reverse();
        live
    }
}

/// The size of `block`, if it changes nothing and goes on to other blocks.
fn size_of_test(cx: &Context, block: Block) -> Option<i32> {
    let mut size = 0;
    for inst in cx.func().layout.block_insts(block) {
        match cx.effect(inst) {
            Effect::Pure | Effect::Check | Effect::Load(_) | Effect::Branch => {}
            _ => return None,
        }
        size += size_of(cx.func(), inst);
    }
    Some(size)
}

/// The blocks from `start` to a return, if that way is short, straight and likely.
fn ending_from(cx: &Context, start: Block) -> Option<Vec<Block>> {
    let func = cx.func();
    let (mut blocks, mut size) = (vec![start], 0);
    while let Some(&block) = blocks.last().filter(|_| blocks.len() <= MAX_BLOCKS) {
        for inst in func.layout.block_insts(block) {
            size += size_of(func, inst);
            if size > MAX_ENDING || ir::opcode(func, inst).is_call() || cx.is_cold(block) {
                return None;
            }
        }
        match ir::opcode(func, ir::terminator(func, block)) {
            Opcode::Return => return Some(blocks),
            Opcode::Jump => blocks.push(cx.graph().succs(block)[0]),
            _ => return None,
        }
    }
    None
}
