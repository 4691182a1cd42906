//! Versions straight-line code: one test of the widest range stands for many checks.
//!
//! ```text
//! trapz (p + 2 <= end); ...                 brif (p + 40 <= end, and no wrap), fast, fallback
//! trapz (p + 40 <= end); ...        =>      fast:     the code without its checks
//! trapz (p + 12 <= end); ...                fallback: the code as it was
//! ```
//!
//! Checks are grouped by their *form*: the same formula over the same values, but for constant
//! offsets. The test cannot trap, reads only values that the first check could, and implies every check
//! of its groups. If it fails, a copy runs with all its checks, so each trap is where it was.
//!
//! The pass is one sweep to group the checks, and a search of each region that is worth copying.

mod formula;

use crate::cfg::{Edge, Structure};
use crate::collections::{FxHashMap, FxHashSet};
use crate::context::Context;
use crate::edit::BlockCopy;
use crate::ir::{self, Test};
use crate::lineage::Role;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Value};
use formula::{Form, Offsets};

/// The fewest slots that a version must save, and how many instructions each saved slot may copy.
const MIN_SAVING: f32 = 24.0;
const SIZE_PER_SLOT: f32 = 5.0;

/// The most blocks in a region, and the most later groups that are tried with its first.
const MAX_BLOCKS: usize = 128;
const MAX_COMPANIONS: usize = 8;

/// Checks of one form, the first of which dominates the others within one loop.
struct Group {
    form: Form,
    offsets: Offsets,
    /// Each check, and the outcome with which it passes.
    checks: Vec<(Inst, bool)>,
}

impl Group {
    fn saving(&self) -> f32 {
        // The test has a part against wrapping too.
        (self.checks.len() as f32 - 1.0) * self.form.slots() - 3.0
    }
}

/// Groups that are tested together ahead of `first`, and the blocks that lead from there to their checks.
struct Region {
    first: Inst,
    groups: Vec<Group>,
    /// All but the block of `first`, each after its dominators.
    blocks: Vec<Block>,
}

pub(crate) fn run(cx: &mut Context) {
    // The test would be a branch that a Spectre guard knows nothing of.
    if !cx.guards.is_empty() || !cx.may_speculate() {
        return;
    }
    let structure = cx.structure();
    let mut groups = find_groups(cx, &structure);
    groups.retain(|group| group.saving() > 0.0);
    groups.reverse();
    let (mut taken, mut regions) = (EntitySet::new(), Vec::new());
    while let Some(group) = groups.pop() {
        regions.extend(plan(cx, &structure, group, &mut groups, &mut taken));
    }
    let (mut copies, mut implied) = (Vec::new(), Vec::new());
    for region in regions {
        if let Some(copy) = version(cx, &region) {
            copies.push(copy);
            implied.extend(region.groups.into_iter().flat_map(|group| group.checks));
        }
    }
    cx.reconcile_everywhere(&copies);
    for (check, passes) in implied {
        match ir::opcode(cx.func(), check).is_branch() {
            true => cx.fold_branch(Edge::new(ir::block_of(cx.func(), check), (!passes).into())),
            false => cx.remove_inst(check),
        }
    }
}

/// The condition of `inst` and the outcome with which it passes, if it is a check.
fn as_check(cx: &Context, block: Block, inst: Inst) -> Option<(Value, bool)> {
    let test = Test::of(cx.func(), inst)?;
    let passes = test.survives_if.or_else(|| {
        let [taken, other] = [0, 1].map(|index| cx.is_cold(cx.graph().succs(block)[index]));
        (taken != other).then_some(other)
    });
    Some((test.condition, passes?))
}

/// The groups, in the order of their first checks.
fn find_groups(cx: &mut Context, structure: &Structure) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let mut latest = FxHashMap::<Form, usize>::default();
    for block in cx.dominator_preorder() {
        let lp = structure.loop_of(block);
        let is_fallback = lp.is_some_and(|lp| cx.tables.block_marks[structure.header(lp)].fallback);
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next.filter(|_| !is_fallback && !cx.is_cold(block)) {
            next = cx.func().layout.next_inst(inst);
            let Some((condition, passes)) = as_check(cx, block, inst) else {
                continue;
            };
            let Some((form, offsets)) = formula::parse(cx, condition, passes) else {
                continue;
            };
            let known = latest.get(&form).copied().filter(|&index| {
                let home = ir::block_of(cx.func(), groups[index].checks[0].0);
                structure.dominates(home, block) && structure.loop_of(home) == lp
            });
            match known {
                Some(index) => {
                    groups[index].offsets.include(&offsets);
                    groups[index].checks.push((inst, passes));
                }
                None => {
                    latest.insert(form.clone(), groups.len());
                    let checks = vec![(inst, passes)];
                    groups.push(Group {
                        form,
                        offsets,
                        checks,
                    });
                }
            }
        }
    }
    groups
}

/// The region that starts with `group`, joined by those of the `later` groups that can be tested there.
fn plan(
    cx: &mut Context,
    structure: &Structure,
    group: Group,
    later: &mut Vec<Group>,
    taken: &mut EntitySet<Block>,
) -> Option<Region> {
    let (func, first) = (cx.func(), group.checks[0].0);
    let head = ir::block_of(func, first);
    if taken.contains(head) {
        return None;
    }
    let is_available = |leaf| match ir::defining_block(func, leaf) {
        Some(home) if home != head => structure.dominates(home, head),
        _ => ir::defining_inst(func, leaf).is_none_or(|it| func.layout.pp_cmp(it, first).is_lt()),
    };
    let joins = |other: &mut Group| {
        let home = ir::block_of(func, other.checks[0].0);
        structure.dominates(head, home)
            && structure.loop_of(head) == structure.loop_of(home)
            && other.form.leaves(cx).all(is_available)
    };
    let mut groups = vec![group];
    groups.extend(later.extract_if(later.len().saturating_sub(MAX_COMPANIONS).., joins));
    let saving: f32 = groups.iter().map(Group::saving).sum();
    if saving < MIN_SAVING {
        return None;
    }
    let blocks = blocks_between(cx, structure, head, &groups, taken);
    let limit = (saving * SIZE_PER_SLOT) as usize;
    let own = core::iter::successors(Some(first), |&it| func.layout.next_inst(it));
    let size = |blocks| own.chain(ir::insts_of(func, blocks)).take(limit).count();
    if blocks.as_deref().is_none_or(|blocks| size(blocks) == limit) {
        cx.decline(
            Transform::WidenChecks,
            None,
            Some(first),
            Reason::Unprofitable,
        );
        return None;
    }
    let blocks = blocks?;
    taken.extend(blocks.iter().copied().chain([head]));
    Some(Region {
        first,
        groups,
        blocks,
    })
}

/// The blocks after `head` on the paths from it to the checks, unless one is in another loop.
fn blocks_between(
    cx: &Context,
    structure: &Structure,
    head: Block,
    groups: &[Group],
    taken: &EntitySet<Block>,
) -> Option<Vec<Block>> {
    let checks = groups.iter().flat_map(|group| &group.checks);
    let mut work: Vec<_> = checks.map(|it| ir::block_of(cx.func(), it.0)).collect();
    let mut members = FxHashSet::from_iter([head]);
    while let Some(block) = work.pop() {
        if members.insert(block) {
            let is_foreign = structure.loop_of(block) != structure.loop_of(head);
            if is_foreign || taken.contains(block) || members.len() > MAX_BLOCKS {
                return None;
            }
            work.extend(cx.graph().preds(block).map(|edge| edge.from));
        }
    }
    Some(
        cx.graph()
            .rpo_from(head, |it| members.remove(&it))
            .split_off(1),
    )
}

/// Tests the groups of `region` ahead of it, and returns the copy that runs if that fails.
fn version(cx: &mut Context, region: &Region) -> Option<BlockCopy> {
    let head = ir::block_of(cx.func(), region.first);
    if !cx.can_grow(cx.size_of(&region.blocks) + cx.size_of(&[head])) {
        cx.decline(
            Transform::WidenChecks,
            None,
            Some(region.first),
            Reason::Budget,
        );
        return None;
    }
    if !cx.attempt(Transform::WidenChecks, None, Some(region.first)) {
        return None;
    }
    let start = cx.split_block(region.first);
    let blocks = [&[start], &region.blocks[..]].concat();
    let copy = cx.copy_blocks(&blocks);
    copy.blocks().iter().for_each(|&block| cx.set_cold(block));
    cx.set_role(copy.blocks(), Role::Fallback);
    cx.set_role(&blocks, Role::Fast);
    let mut block = head;
    for group in &region.groups {
        block = (group.form).require(cx, &group.offsets, block, copy.block(start));
    }
    Some(copy)
}
