//! Scalar replacement of aggregates (SROA): keeps the fields of stack slots in registers.
//!
//! ```text
//! store.f64 v1, ss0+8
//! call %Memcpy(ss1, ss0, 16)
//! v2 = load.f64 ss1+8               =>      v2 -> v1
//! ```
//!
//! Until its address escapes, nothing outside the function can see a slot, so no rule about traps
//! or threads applies. Its bytes are cut into *pieces*, each of which becomes an SSA variable. An
//! access that spans several, or a part of one, is taken apart or put together with shifts. Bytes
//! that were never written read as zero.
//!
//! Some sites need the bytes in memory: an access at a variable offset, a callee that borrows the
//! address, and the point where it escapes. A piece that is used more often than such *opaque*
//! sites run is promoted all the same. It is stored ahead of each, and loaded again afterwards.
//!
//! | Step | Finds |
//! |---|---|
//! | `survey` | The sites, in one sweep |
//! | `choices`, `coalesce` | Addresses and copies that keep slots in memory, and can go first |
//! | `pieces` | Where to cut |
//! | `profit` | Which pieces stay in memory |
//! | `reaching` | The joins, and the definition that each position sees |
//! | `values`, `simplify` | What each needed read yields, through copies and joins |
//! | `rewrite` | The only edits, once their size is known |
//!
//! All slots are handled together, in a number of steps that follows the size of the function. A
//! slot that nothing uses any more keeps its number but shrinks to nothing. Promoting one slot can
//! free another whose address it held, and then the pass repeats.

mod addresses;
mod choices;
mod coalesce;
mod pieces;
mod profit;
mod reaching;
mod rewrite;
mod simplify;
mod survey;
mod values;

use crate::budget;
use crate::cfg::{Cycles, Structure};
use crate::context::Context;
use crate::cost::{self, Frequencies};
use crate::edit;
use crate::ir;
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Endianness, InstructionData};
use pieces::Pieces;
use profit::Profit;
use reaching::{Flow, Reaching};
use survey::{Kind, Survey};
use values::{Input, Node, Values};

/// How long a chain of slots that hold each other's addresses, or are copies of each other, is followed.
const MAX_ROUNDS: usize = 8;

/// How often a plan is made again with fewer pieces.
const MAX_PLANS: usize = 4;

/// Growth up to this size is never out of proportion. Beyond it, a piece may add this much for each
/// of its sites: a parameter that many edges pass costs as many moves.
const SMALL_GROWTH: usize = 4000;
const GROWTH_PER_SITE: usize = 24;

/// The steps that placing the joins may take, for each instruction and to begin with.
const STEPS_PER_INST: usize = 24;
const INITIAL_STEPS: usize = 20_000;

pub(crate) fn run(cx: &mut Context) {
    let slots = &cx.func().sized_stack_slots;
    if slots.values().all(|slot| slot.size == 0) || cx.isa().endianness() != Endianness::Little {
        return;
    }
    cx.delete_dead_blocks();
    let edits = cx.edits;
    for round in 0..MAX_ROUNDS {
        if !promote(cx, round) {
            break;
        }
    }
    if cx.edits != edits {
        cx.remove_dead_code();
        shrink(cx);
    }
}

/// Returns whether another round may find more.
fn promote(cx: &mut Context, round: usize) -> bool {
    cx.trace_pointers();
    let structure = cx.structure();
    let (cycles, frequencies) = (
        Cycles::of(cx.graph(), &structure),
        Frequencies::of(cx, &structure),
    );
    let survey = Survey::of(cx, &structure, &cycles, &frequencies);
    // The last round must be left for promotion.
    if round + 1 < MAX_ROUNDS
        && (choices::run(cx, &survey.choices) || coalesce::run(cx, &survey, &cycles))
    {
        return true;
    }
    let mut pieces = Pieces::cut(cx.func(), &survey, cost::has_vector_moves(cx));
    let mut profit = Profit::assess(cx, &survey, &mut pieces);
    let mut planner = Planner {
        structure: &structure,
        cycles: &cycles,
        frequencies: &frequencies,
        survey: &survey,
        pieces: &mut pieces,
        profit: &mut profit,
    };
    let mut values = planner.plan(cx);
    if !planner.ask_leave(cx) {
        values = planner.values(cx);
    }
    drop(structure);

    let is_promoted = |site: &&survey::Site| pieces.any_promoted(site.written);
    let frees_a_slot = survey
        .sites
        .iter()
        .filter(is_promoted)
        .any(|site| match site.kind {
            Kind::Store { access, .. } => cx
                .tables
                .aliases
                .origin(cx.func(), access.value)
                .object
                .slot()
                .is_some(),
            _ => false,
        });
    // An index may have been a constant in a slot.
    let mut refusals = profit.refusals.values().flatten();
    let may_fix_an_index = round == 0 && refusals.any(|it| it.reason == Reason::Indexed);
    if let Some(values) = &values {
        rewrite::apply(cx, &survey, &pieces, values);
        // Pointers that were loaded now have objects, and a spill names its slot anew.
        cx.forget_pointers();
    }
    for &(inst, bits) in &survey.constants {
        if cx.attempt(Transform::RemoveCheck, None, Some(inst)) {
            let ty = cx.func().dfg.value_type(cx.func().dfg.first_result(inst));
            let value = cx.insert(inst, |at| edit::integer(at, ty, bits));
            cx.replace_inst(inst, &[value]);
        }
    }
    values.is_some() && (frees_a_slot || may_fix_an_index)
}

struct Planner<'a> {
    structure: &'a Structure,
    cycles: &'a Cycles,
    frequencies: &'a Frequencies,
    survey: &'a Survey,
    pieces: &'a mut Pieces,
    profit: &'a mut Profit,
}

impl Planner<'_> {
    /// The values for as many pieces as pay and fit the budget, unless that is none.
    fn plan(&mut self, cx: &Context) -> Option<Values> {
        for _ in 0..MAX_PLANS {
            let values = self.values(cx)?;
            let loops = (self.structure, self.frequencies);
            if !(self.profit).relieve_loops(cx, loops, self.survey, self.pieces, &values)
                && self.fit(cx, &values)
            {
                return Some(values);
            }
        }
        (0..self.pieces.all.len())
            .for_each(|piece| self.profit.keep(self.pieces, piece, Reason::Budget));
        None
    }

    fn values(&mut self, cx: &Context) -> Option<Values> {
        let is_any = |pieces: &Pieces| pieces.all.iter().any(|piece| piece.is_promoted);
        if !is_any(self.pieces) {
            return None;
        }
        let flow = Flow {
            graph: cx.graph(),
            structure: self.structure,
            cycles: self.cycles,
        };
        let steps = INITIAL_STEPS + STEPS_PER_INST * cx.func().dfg.num_insts();
        let reaching = Reaching::find(flow, self.survey, self.pieces, self.profit, steps);
        is_any(self.pieces).then(|| {
            Values::find(Input {
                func: cx.func(),
                graph: cx.graph(),
                survey: self.survey,
                pieces: self.pieces,
                reaching: &reaching,
                vectors: cost::has_vector_moves(cx),
            })
        })
    }

    /// Whether `values` fit the budget. If not, gives up the pieces that add most for their use.
    fn fit(&mut self, cx: &Context, values: &Values) -> bool {
        let removed = self.survey.sites.iter().filter(|site| {
            !matches!(site.kind, Kind::Opaque(..))
                && self.pieces.any_promoted(site.read.or(site.written))
        });
        let mut growth: usize = values.growth().map(|it| it.1).sum();
        if growth <= SMALL_GROWTH && cx.has_room(growth) {
            return true;
        }
        let (saved, is_large) = (removed.count(), growth > SMALL_GROWTH);
        let mut params = SecondaryMap::<_, usize>::new();
        let mut fits = true;
        for (piece, node) in values.live() {
            if let Node::Phi { block, .. } = *node {
                params[block] += 1;
                if cx.func().dfg.num_block_params(block) + params[block]
                    > budget::MAX_BLOCK_PARAMS / 2
                {
                    self.profit.keep(self.pieces, piece, Reason::Budget);
                    fits = false;
                }
            }
        }
        let mut sizes = vec![0; self.pieces.all.len()];
        values
            .growth()
            .for_each(|(piece, size)| sizes[piece] += size);
        for (piece, size) in sizes.iter_mut().enumerate().filter(|_| is_large) {
            if *size > GROWTH_PER_SITE * self.profit.sites(piece) {
                growth -= core::mem::take(size);
                self.profit.keep(self.pieces, piece, Reason::Budget);
                fits = false;
            }
        }
        if cx.has_room(growth.saturating_sub(saved)) {
            return fits;
        }
        let mut order: Vec<_> = (0..sizes.len()).filter(|&piece| sizes[piece] > 0).collect();
        let merit = |piece: usize| self.profit.weight(piece) / sizes[piece] as f32;
        order.sort_by(|&a, &b| merit(a).total_cmp(&merit(b)));
        // Half the room is left for the copies that then go through memory, and for other passes.
        for piece in order {
            if cx.has_room(2 * growth) {
                break;
            }
            growth -= sizes[piece];
            self.profit.keep(self.pieces, piece, Reason::Budget);
        }
        false
    }

    /// Records the fate of each slot, and returns whether all that was planned may be done.
    fn ask_leave(&mut self, cx: &mut Context) -> bool {
        let mut granted = true;
        for (slot, usage) in self
            .survey
            .slots
            .iter()
            .filter(|(_, usage)| usage.first.is_some())
        {
            let own = self.pieces.of_slot(slot);
            let pieces = &mut self.pieces.all[own];
            if !pieces.iter().any(|piece| piece.is_promoted) {
                let mut refusal = self.profit.refusals[slot].unwrap_or(Reason::Escapes.into());
                if refusal.reason == Reason::Escapes {
                    refusal.blocker = cx.tables.aliases.leak(slot).or(refusal.blocker);
                }
                cx.decline(Transform::PromoteSlot, None, usage.first, refusal);
            } else if !cx.attempt(Transform::PromoteSlot, None, usage.first) {
                pieces
                    .iter_mut()
                    .for_each(|piece| piece.is_promoted = false);
                granted = false;
            }
        }
        granted
    }
}

/// Takes out of the frame each slot whose address nothing uses, and that nothing else names.
fn shrink(cx: &mut Context) {
    let (func, mut used) = (cx.func(), EntitySet::new());
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        match func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, .. } => drop(used.insert(stack_slot)),
            _ => used.extend(ir::named_slots(func, inst)),
        }
    }
    let slots = func.sized_stack_slots.iter();
    let unused = slots.filter(|(slot, data)| data.key.is_none() && !used.contains(*slot));
    for slot in unused.map(|entry| entry.0).collect::<Vec<_>>() {
        cx.empty_slot(slot);
    }
}
