//! Finds the polls that Cranelift might merge with an earlier access.
//!
//! One fence on each trip keeps all that follows apart from earlier trips. Behind it, a poll needs
//! a fence of its own only if the trip has touched its address since. Fencing every poll would also
//! keep Cranelift from merging the loads around them.

use super::is_fence;
use crate::context::Context;
use crate::ir::{Effects, Linear};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{AliasRegion, Block, Inst};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// Past this many remembered accesses, the next poll is fenced.
const MAX_TOUCHED: usize = 8;

/// The polled addresses that may have been touched since the last fence, unless some cycle
/// gets here without passing one.
type Touched = Option<SmallVec<[(Linear, Option<AliasRegion>); 2]>>;

pub(super) fn find(cx: &mut Context, exposed: &mut Vec<Inst>) {
    let order = cx.graph().rpo();
    let marks = cx.tables.inst_marks.iter();
    let polls: Vec<_> = marks
        .filter(|&(inst, marks)| marks.poll && cx.func().layout.inst_block(inst).is_some())
        .filter_map(|(inst, _)| cx.access(inst))
        .collect();
    let polled: FxHashSet<_> = polls.iter().map(|poll| cx.address(poll)).collect();

    // The source of a back edge has not been passed yet, and so counts as unfenced.
    let mut at_end = SecondaryMap::<Block, Touched>::new();
    for block in order {
        let mut preds = cx.graph().preds(block);
        let mut touched = preds.try_fold(SmallVec::new(), |mut all, edge| {
            for entry in at_end[edge.from].as_ref()? {
                if !all.contains(entry) {
                    all.push(*entry);
                }
            }
            (all.len() <= MAX_TOUCHED).then_some(all)
        });
        drop(preds);
        let mut next = cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            if !Effects::is_movable(cx.func(), inst) && pass(cx, &polled, &mut touched, inst) {
                exposed.push(inst);
            }
        }
        at_end[block] = touched;
    }
}

/// Moves past `inst`, and returns whether it needs a fence.
fn pass(cx: &mut Context, polled: &FxHashSet<Linear>, touched: &mut Touched, inst: Inst) -> bool {
    let Some(access) = cx.access(inst) else {
        if is_fence(cx, inst) {
            *touched = Some(SmallVec::new());
        }
        return false;
    };
    let (address, region) = (cx.address(&access), access.region());
    let is_exposed = cx.is_poll(inst)
        && (touched.as_ref()).is_none_or(|all| all.iter().any(|entry| entry.0 == address));
    if is_exposed {
        *touched = Some(SmallVec::new());
    }
    if let Some(all) = touched {
        all.retain(|entry| !(access.is_store && region.is_none_or(|own| entry.1 == Some(own))));
        all.extend(polled.contains(&address).then_some((address, region)));
    }
    touched.take_if(|all| all.len() > MAX_TOUCHED);
    is_exposed
}
