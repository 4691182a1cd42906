//! Looks for an access or a test that repeats an earlier one.

use crate::alias::{Alias, Location};
use crate::context::Context;
use crate::ir::{self, Base, Comparison, Effect, Effects, Test};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

/// The sample of a large function is a run of `WINDOW` instructions out of every `PERIOD`, but no
/// more than `MAX_WINDOWS` runs.
const WINDOW: usize = 64;
const PERIOD: usize = 384;
const MAX_WINDOWS: usize = 4;

/// One repeat may be chance. Another must show in this many windows after it.
const CONFIRMING_WINDOWS: usize = 4;

const _: () = assert!(WINDOW <= super::SMALL && super::SMALL <= Set::BITS as usize);

/// Some of the accesses in a [`History`], one bit for each.
type Set = u128;

/// What earlier accesses have left at one point, on some path.
#[derive(Clone, Copy, Default)]
struct Available {
    /// The accesses whose bytes are unchanged.
    values: Set,
    /// The stores that no call may have read.
    stores: Set,
}

#[derive(Default)]
struct History(SmallVec<[Location; 32]>);

impl History {
    fn members(&self, set: Set) -> impl Iterator<Item = (usize, &Location)> {
        let all = self.0.iter().enumerate();
        all.filter(move |(index, _)| set >> index & 1 == 1)
    }

    /// Moves past `inst`, and returns whether it repeats what is `available`.
    fn pass(&mut self, cx: &mut Context, available: &mut Available, inst: Inst) -> bool {
        let access = match cx.effect(inst) {
            Effect::Load(access) | Effect::Store(access) if !access.is_constant() => access,
            effect if effect.writes() => {
                *available = Available::default();
                return false;
            }
            _ => return false,
        };
        let location = cx.location(&access);
        // Every read-modify-write stores to what it has loaded.
        let earlier = match access.is_store {
            false => available.values,
            true if access.may_trap() => available.values & available.stores,
            true => available.stores,
        };
        let covers = |(_, other): (_, &Location)| other.offset_of(&location).is_some();
        if self.members(earlier).any(covers) {
            return true;
        }
        if access.is_store {
            for (index, other) in self.members(available.values) {
                if cx.aliases().alias(other, &location) != Alias::No {
                    available.values &= !(1 << index);
                }
            }
            available.stores |= 1 << self.0.len();
        }
        available.values |= 1 << self.0.len();
        self.0.push(location);
        false
    }
}

/// Whether a pass might find anything in a small function whose edges all lead down its layout.
pub(super) fn may_exist(cx: &mut Context) -> bool {
    let mut history = History::default();
    let mut on_entry: SmallVec<[Available; 8]> =
        smallvec![Available::default(); cx.func().dfg.num_blocks()];
    let mut tested = SmallVec::<[Base; 8]>::new();
    let mut next = cx.func().layout.entry_block();
    while let Some(block) = next {
        next = cx.func().layout.next_block(block);
        if !cx.graph().is_reachable(block) {
            continue;
        }
        let mut available = on_entry[block.index()];
        let effects = (cx.func().layout.block_insts(block))
            .filter(|&inst| !Effects::is_pure(cx.func(), inst));
        for inst in effects.collect::<SmallVec<[Inst; 32]>>() {
            if may_be_decided(cx, &mut tested, inst)
                || available.values != 0 && has_merged_address(cx, inst)
                || history.pass(cx, &mut available, inst)
            {
                return true;
            }
        }
        for succ in cx.graph().succs(block) {
            on_entry[succ.index()].values |= available.values;
            on_entry[succ.index()].stores |= available.stores;
        }
    }
    false
}

/// Whether `inst` is a check, or a branch that a constant, a path or an earlier one may decide.
fn may_be_decided(cx: &mut Context, tested: &mut SmallVec<[Base; 8]>, inst: Inst) -> bool {
    let func = cx.func();
    let sides = match (Test::of(func, inst), ir::opcode(func, inst)) {
        (Some(test), Opcode::Brif) => {
            let Comparison { lhs, rhs, .. } = Comparison::of(func, test.condition, true);
            [Some(lhs), rhs]
        }
        (_, Opcode::BrTable) => [Some(func.dfg.inst_args(inst)[0]), None],
        (_, Opcode::Trap) => return func.layout.prev_inst(inst).is_none(),
        (test, _) => return test.is_some(),
    };
    let known = tested.len();
    for side in sides.into_iter().flatten() {
        let base = cx.number(side).base;
        if is_merged(cx, side) || tested[..known].contains(&base) {
            return true;
        }
        tested.extend((base != Base::ZERO).then_some(base));
    }
    tested.len() == known
}

/// Whether `inst` loads from an address that has another name in each predecessor of some block.
fn has_merged_address(cx: &mut Context, inst: Inst) -> bool {
    let load = cx.access(inst).filter(|access| !access.is_store);
    load.is_some_and(|load| {
        let base = cx.address(&load).base;
        let leaves = cx.tables.aliases.numbering.leaves(base);
        leaves.iter().any(|&leaf| is_merged(cx, leaf))
    })
}

fn is_merged(cx: &Context, value: Value) -> bool {
    matches!(cx.func().dfg.value_def(value), ValueDef::Param(block, _)
        if cx.func().layout.entry_block() != Some(block))
}

/// Whether a sample of the function shows that it has not been optimised.
pub(super) fn are_common(cx: &mut Context) -> bool {
    let size = cx.func().dfg.num_insts();
    let mut repeats_from = |start: usize| follow(cx, Inst::new(start % size));
    (0..size)
        .step_by(PERIOD.max(size.div_ceil(MAX_WINDOWS)))
        .any(|start| {
            let mut later = (1..=CONFIRMING_WINDOWS).map(|count| start + count * WINDOW);
            repeats_from(start) && (size <= PERIOD || later.any(&mut repeats_from))
        })
}

/// Whether an access repeats another on a short path from `first`.
pub(super) fn follow(cx: &mut Context, first: Inst) -> bool {
    let (mut history, mut available) = (History::default(), Available::default());
    let mut position = cx.func().layout.inst_block(first).zip(Some(first));
    for _ in 0..WINDOW {
        let Some((block, inst)) = position.filter(|at| cx.graph().is_reachable(at.0)) else {
            break;
        };
        if !Effects::is_pure(cx.func(), inst) && history.pass(cx, &mut available, inst) {
            return true;
        }
        let layout = &cx.func().layout;
        position = Some(block).zip(layout.next_inst(inst)).or_else(|| {
            let continues =
                |succ: &Block| cx.graph().sole_pred(*succ).is_some() && !cx.is_cold(*succ);
            let succ = cx
                .graph()
                .succs(block)
                .iter()
                .copied()
                .take(2)
                .find(continues);
            if succ.is_none() {
                available = Available::default();
            }
            let succ = succ.or(layout.next_block(block))?;
            Some(succ).zip(layout.first_inst(succ))
        });
    }
    false
}
