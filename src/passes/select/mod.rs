//! If-conversion: replaces a branch between cheap computations by a `select`, and a table of
//! constants by arithmetic.
//!
//! ```text
//! brif v2, block1, block2(v0)               v3 = ineg v0
//! block1: v3 = ineg v0              =>      v4 = select v2, v3, v0
//!         jump block2(v3)                   jump block2(v4)
//! ```
//!
//! Only pure instructions run on new paths. Both arms then always run, which pays if the branch would
//! have been mispredicted often enough. A `select` also makes its result wait for its condition,
//! where a predicted branch does not, so one is never put on a cycle through that condition.
//!
//! The pass is one sweep over the blocks, inner diamonds first, with a short search for each.

mod tables;

use crate::cfg::{Edge, Loop, Structure};
use crate::context::Context;
use crate::cost;
use crate::ir::{self, Comparison, Effects, Test};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstBuilder, Opcode, Value, ValueDef,
};
use smallvec::{SmallVec, smallvec};

/// The share of its runs in which a branch is taken to be mispredicted. A test for equality mostly
/// goes one way, and one of counters alone follows a pattern.
const ORDERING_MISSES: f32 = 0.12;
const EQUALITY_MISSES: f32 = 0.04;
const COUNTER_MISSES: f32 = 0.02;

/// What a `select` costs, and what a branch and the jump over its other arm do.
const SELECT: f32 = 2.0;
const BRANCH: f32 = 2.0;

/// The most instructions in an arm, and the most values that a condition is traced through.
const MAX_ARM: usize = 6;
const MAX_TRACED: usize = 32;

/// One side of a branch.
struct Arm {
    /// The instructions that only it runs.
    insts: SmallVec<[Inst; MAX_ARM]>,
    /// The edge by which it enters the join.
    exit: Edge,
}

/// The most instructions that are appended to a converted branch's block.
const MAX_MERGED: usize = 32;

pub(crate) fn run(cx: &mut Context) {
    if !cx.may_speculate() {
        return;
    }
    let structure = cx.structure();
    for block in structure.rpo().rev() {
        if !cx.graph().is_reachable(block) || cx.skips(block) || cx.is_cold(block) {
            continue;
        }
        match ir::opcode(cx.func(), ir::terminator(cx.func(), block)) {
            Opcode::Brif => convert(cx, &structure, block),
            Opcode::BrTable => tables::convert(cx, block),
            _ => {}
        }
    }
}

fn arm(cx: &Context, edge: Edge) -> Arm {
    let (func, block) = (cx.func(), edge.target(cx.func()));
    let is_cheap = |&inst: &Inst| {
        Effects::is_pure(func, inst)
            && !ir::is_spectre_guard(func, inst)
            && !reads_thread(func, inst)
    };
    if cx.graph().sole_pred(block).is_some()
        && cx.ends_in_jump(block)
        && func.dfg.num_block_params(block) == 0
    {
        let body = func.layout.block_insts(block).take(MAX_ARM);
        let insts: SmallVec<[Inst; MAX_ARM]> = body.take_while(is_cheap).collect();
        let rest = insts.last().map_or(func.layout.first_inst(block), |&it| {
            func.layout.next_inst(it)
        });
        if rest == func.layout.last_inst(block) {
            let exit = Edge::new(block, 0);
            return Arm { insts, exit };
        }
    }
    Arm {
        insts: SmallVec::new(),
        exit: edge,
    }
}

/// The address of a thread's variable may take a call to find.
fn reads_thread(func: &Function, inst: Inst) -> bool {
    ir::opcode(func, inst) == Opcode::TlsValue
}

fn convert(cx: &mut Context, structure: &Structure, block: Block) {
    let func = cx.func();
    let arms = [0, 1].map(|index| arm(cx, Edge::new(block, index)));
    let join = arms[0].exit.target(func);
    if arms[1].exit.target(func) != join || cx.graph().succs(block).iter().any(|&it| cx.is_cold(it))
    {
        return;
    }
    let branch = ir::terminator(func, block);
    let condition = Test::of(func, branch).expect("it is a brif").condition;
    let [yes, no] = arms
        .each_ref()
        .map(|it| it.exit.values(func).collect::<SmallVec<[_; 8]>>());
    let params = func.dfg.block_params(join).iter().copied().enumerate();
    let chosen: SmallVec<[Value; 4]> = params
        .filter(|it| yes[it.0] != no[it.0])
        .map(|it| it.1)
        .collect();
    // Cranelift selects anything else with a branch, or in parts.
    let is_simple = |value| ir::is_word(func.dfg.value_type(value));
    if !is_simple(condition) || !chosen.iter().copied().all(is_simple) {
        return;
    }
    let insts = arms.iter().flat_map(|arm| &arm.insts);
    // Each arm ran half the time.
    let wasted = insts.map(|&inst| cost::slots(func, inst)).sum::<f32>() / 2.0;
    let cost = wasted + SELECT * chosen.len() as f32 - BRANCH;
    let pays = |misses: f32| cost <= misses * cost::MISPREDICTION;
    if !pays(ORDERING_MISSES)
        || !miss_rate(cx, structure, block, condition, &chosen).is_some_and(pays)
    {
        return cx.decline(
            Transform::IfConvert,
            None,
            Some(branch),
            Reason::Unprofitable,
        );
    }
    if !cx.attempt(Transform::IfConvert, None, Some(branch)) {
        return;
    }
    for &inst in arms.iter().flat_map(|arm| &arm.insts) {
        cx.move_before(inst, branch);
    }
    let args: SmallVec<[BlockArg; 8]> = cx.insert(branch, |at| {
        let pairs = yes.iter().copied().zip(no);
        let select = |(yes, no)| {
            if yes == no {
                yes
            } else {
                at.ins().select(condition, yes, no)
            }
        };
        pairs.map(select).map(Into::into).collect()
    });
    cx.set_jump(block, join, &args);
    // An enclosing diamond then sees one arm.
    cx.delete_dead_blocks();
    // A longer one is no arm, and in a row of diamonds it would be moved once for each.
    let is_short = cx.func().layout.block_insts(join).nth(MAX_MERGED).is_none();
    if cx.graph().all_preds(join).len() == 1 && !cx.is_cold(join) && is_short {
        cx.merge_with_successor(block);
    }
}

/// How often the branch on `condition` that ends `block` is mispredicted. Gives `None` if it does not
/// change in its loop, or may depend on what it chose for `chosen` in the previous iteration.
fn miss_rate(
    cx: &Context,
    structure: &Structure,
    block: Block,
    condition: Value,
    chosen: &[Value],
) -> Option<f32> {
    let on_data = match Comparison::of(cx.func(), condition, true) {
        comparison if comparison.is_ordering() => ORDERING_MISSES,
        // A single bit of data is as hard to guess.
        Comparison { lhs, rhs: None, .. } if is_bit(cx, lhs) => ORDERING_MISSES,
        _ => EQUALITY_MISSES,
    };
    let Some(lp) = structure.loop_of(block) else {
        return Some(on_data);
    };
    let inputs = inputs_within(cx, structure, lp, condition)?;
    if inputs.is_empty() || chosen.iter().any(|it| inputs.contains(it)) {
        return None;
    }
    let mut insts = inputs
        .iter()
        .filter_map(|&it| ir::defining_inst(cx.func(), it));
    let is_data =
        |inst| !Effects::is_pure(cx.func(), inst) || ir::opcode(cx.func(), inst) == Opcode::Imul;
    Some(if insts.any(is_data) {
        on_data
    } else {
        COUNTER_MISSES
    })
}

fn is_bit(cx: &Context, value: Value) -> bool {
    crate::ranges::possible_ones(cx, value).is_power_of_two()
}

/// The values of `lp` from which `value` is computed, in this iteration or earlier, unless many.
fn inputs_within(
    cx: &Context,
    structure: &Structure,
    lp: Loop,
    value: Value,
) -> Option<SmallVec<[Value; MAX_TRACED]>> {
    let func = cx.func();
    let mut inputs = SmallVec::new();
    let mut work: SmallVec<[Value; 8]> = smallvec![value];
    while let Some(value) = work.pop() {
        let is_inside =
            ir::defining_block(func, value).is_some_and(|it| structure.contains(lp, it));
        if !is_inside || inputs.contains(&value) {
            continue;
        }
        if inputs.len() == MAX_TRACED {
            return None;
        }
        inputs.push(value);
        match func.dfg.value_def(value) {
            ValueDef::Param(join, position) => {
                work.extend(cx.graph().incoming(func, join, position).take(MAX_TRACED))
            }
            definition => work.extend(ir::arguments(func, definition.unwrap_inst())),
        }
    }
    Some(inputs)
}
