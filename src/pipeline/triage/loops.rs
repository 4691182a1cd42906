//! Picks the loops that show signs of work.

use super::explain_skip;
use crate::cfg::{Loop, Structure};
use crate::context::Context;
use crate::ir::{self, Access, Effect, Effects, Test};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;

/// A *kernel* is a function with few candidate loops, which hold one in `KERNEL_SHARE` of its
/// instructions or more. There, any sign of work will do.
const KERNEL_LOOPS: usize = 4;
const KERNEL_SHARE: usize = 4;

/// How many invariant accesses of one loop are compared with its stores.
const MAX_INVARIANTS_TRIED: usize = 16;

/// An innermost loop with no barrier on a hot path.
#[derive(Clone, Default)]
struct Candidate {
    blocks: SmallVec<[Block; 4]>,
    size: usize,
    has_check: bool,
    /// Whether some condition, or the address of some store, is invariant.
    has_invariant_use: bool,
    /// Loads, calls and trapping operations whose operands are invariant.
    invariants: SmallVec<[Inst; 4]>,
    stores: SmallVec<[Inst; 4]>,
}

/// Marks all but the promising loops and those around them as skipped. Returns whether any is left.
pub(super) fn select(cx: &mut Context) -> bool {
    if !super::is_tuned(cx) {
        return true;
    }
    let structure = cx.structure();
    let (candidates, size) = (candidates(cx, &structure), cx.func().dfg.num_insts());
    let in_loops: usize = candidates.values().map(|candidate| candidate.size).sum();
    let loops = candidates
        .values()
        .filter(|it| !it.blocks.is_empty())
        .count();
    let is_kernel = loops <= KERNEL_LOOPS && size <= in_loops * KERNEL_SHARE;
    let mut kept = EntitySet::new();
    for (lp, candidate) in candidates.iter() {
        if !candidate.blocks.is_empty() && candidate.is_promising(cx, &structure, lp, is_kernel) {
            kept.insert(lp);
        }
    }
    if kept.is_empty() && cx.log.remarks.is_none() {
        return false;
    }

    // Little can leave a loop with a barrier, and an interpreter's holds all the others.
    let mut hopeless = EntitySet::new();
    for block in structure.rpo().filter(|_| !is_kernel) {
        let lp = structure.loop_of(block);
        hopeless.extend(lp.filter(|&lp| !hopeless.contains(lp) && has_hot_barrier(cx, block)));
    }
    for lp in structure.loops() {
        hopeless.extend(structure.parent(lp).filter(|_| hopeless.contains(lp)));
    }
    for lp in structure.loops() {
        let parent = structure.parent(lp);
        kept.extend(parent.filter(|&parent| kept.contains(lp) && !hopeless.contains(parent)));
    }

    for block in structure.rpo() {
        let lp = structure.loop_of(block);
        cx.tables.block_marks[block].skipped = lp.map_or(!is_kernel, |lp| !kept.contains(lp));
        if lp.is_some_and(|lp| !kept.contains(lp)) {
            explain_skip(cx, block);
        }
    }
    !kept.is_empty()
}

fn has_hot_barrier(cx: &Context, block: Block) -> bool {
    let mut insts = cx.func().layout.block_insts(block);
    !cx.is_cold(block) && insts.any(|inst| cx.is_barrier(inst))
}

impl Candidate {
    fn is_promising(
        &self,
        cx: &mut Context,
        structure: &Structure,
        lp: Loop,
        is_kernel: bool,
    ) -> bool {
        let has_invariant = self.has_invariant_use || !self.invariants.is_empty();
        let tests_at_top = tests_at_top(cx, structure, lp);
        self.has_check
            || has_invariant && (is_kernel || tests_at_top || self.has_unhoisted(cx, structure))
            || is_kernel && (tests_at_top || self.is_straight(cx))
    }

    /// Whether it has the shape that is unrolled: one branch, which ends the iteration.
    fn is_straight(&self, cx: &Context) -> bool {
        let branches = self
            .blocks
            .iter()
            .filter(|&&block| cx.graph().succs(block).len() > 1);
        branches.count() == 1
    }

    /// Whether every iteration runs an invariant load or check that could be hoisted or promoted as
    /// it stands.
    fn has_unhoisted(&self, cx: &mut Context, structure: &Structure) -> bool {
        let latch = *self.blocks.last().expect("a loop has a block");
        let mut constant = self.invariants.clone();
        constant.retain(|inst| structure.dominates(ir::block_of(cx.func(), *inst), latch));
        constant.iter().take(MAX_INVARIANTS_TRIED).any(|&inst| {
            let load = cx.access(inst);
            load.is_none_or(|load| !self.may_hit(cx, &load))
        })
    }

    /// Whether some store may write the bytes of `load`, other than by having its address.
    fn may_hit(&self, cx: &mut Context, load: &Access) -> bool {
        let (location, address) = (cx.location(load), cx.address(load));
        self.stores.iter().any(|&inst| {
            cx.may_write(inst, &location)
                && cx
                    .access(inst)
                    .is_some_and(|store| cx.address(&store) != address)
        })
    }
}

fn tests_at_top(cx: &Context, structure: &Structure, lp: Loop) -> bool {
    let header = structure.header(lp);
    let leaves = |block| {
        let mut succs = cx.graph().succs(block).iter();
        succs.any(|&succ| !structure.contains(lp, succ))
    };
    let mut latches = (cx.graph().preds(header)).filter(|edge| structure.contains(lp, edge.from));
    // A latch that does nothing but jump only carries the arguments of a test at the bottom.
    let works = |block| cx.func().layout.block_insts(block).nth(1).is_some();
    leaves(header) && latches.all(|edge| !leaves(edge.from) && works(edge.from))
}

/// Describes the innermost loops with no hot barrier. The other entries have no blocks.
fn candidates(cx: &Context, structure: &Structure) -> SecondaryMap<Loop, Candidate> {
    let (func, graph) = (cx.func(), cx.graph());
    let mut found = SecondaryMap::<Loop, Candidate>::new();
    let mut hopeless = EntitySet::new();
    for block in structure.rpo() {
        let is_open = |&lp: &Loop| structure.height(lp) == 0 && !hopeless.contains(lp);
        if let Some(lp) = structure.loop_of(block).filter(is_open) {
            found[lp].blocks.push(block);
            if has_hot_barrier(cx, block) {
                hopeless.insert(lp);
                found[lp].blocks.clear();
            }
        }
    }
    let mut varies_in = SecondaryMap::<Value, PackedOption<Loop>>::new();
    for (lp, candidate) in found.iter_mut() {
        for &block in &candidate.blocks {
            for &param in func.dfg.block_params(block) {
                varies_in[param] = lp.into();
            }
            let is_cold = cx.is_cold(block);
            for inst in func.layout.block_insts(block) {
                let varies = |&arg: &Value| varies_in[func.dfg.resolve_aliases(arg)] == lp.into();
                let args = func.dfg.inst_args(inst);
                candidate.size += 1;
                let is_invariant = !args.iter().any(varies);
                let is_movable = Effects::is_movable(func, inst);
                match cx.effect(inst) {
                    _ if is_cold => {}
                    Effect::Pure => {
                        candidate.has_invariant_use |= !is_invariant
                            && ir::opcode(func, inst) == Opcode::Select
                            && !varies(&args[0])
                    }
                    _ if is_movable => {}
                    Effect::Store(store) => {
                        candidate.stores.push(inst);
                        candidate.has_invariant_use |= !varies(&store.pointer);
                    }
                    Effect::Load(_) | Effect::Call(_) | Effect::Check if is_invariant => {
                        candidate.invariants.push(inst)
                    }
                    Effect::Check => candidate.has_check |= Test::of(func, inst).is_some(),
                    Effect::Branch if !args.is_empty() => {
                        let mut succs = graph.succs(block).iter();
                        candidate.has_check |= succs.any(|&succ| ir::ends_in_trap(func, succ));
                        candidate.has_invariant_use |= is_invariant;
                    }
                    _ => {}
                }
                if !(is_invariant && is_movable) {
                    for &result in func.dfg.inst_results(inst) {
                        varies_in[result] = lp.into();
                    }
                }
            }
        }
    }
    found
}
