//! Decides which loops to unroll, and which of their addresses the copies can share.

use crate::context::Context;
use crate::ir::{self, Access, Effect, Effects};
use crate::loops::{Body, Counter, Evolution, Induction, Invariance};
use cranelift_codegen::ir::{Opcode, Value};

/// The most instructions, index arithmetic aside, that the unrolled body may have.
const MAX_UNROLLED_SIZE: usize = 56;

/// The same for a loop that no other pass has improved, and so has probably been through an
/// optimising compiler, which had its reasons not to unroll it.
const MAX_UNROLLED_SIZE_IF_UNTOUCHED: usize = 16;

/// The most instructions of any kind in a loop that is unrolled.
const MAX_SIZE: usize = 160;

/// The most indices that are tested for wrapping.
const MAX_INDICES: usize = 8;

/// A larger step might not fit an access's offset.
const MAX_STRIDE: i64 = 1 << 20;

/// A narrow value that an address extends.
pub(super) struct Index {
    pub value: Value,
    pub signed: bool,
    /// How far it moves for each unit that the counter gets closer to its bound.
    pub rate: i64,
}

pub(super) struct Plan {
    pub counter: Counter,
    pub step: i64,
    /// The header's parameter that the counter follows, and by how much it exceeds it.
    pub position: usize,
    pub offset: i64,
    pub factor: usize,
    /// The accesses that move by a constant on each trip, provided that `indices` do not wrap.
    pub strides: Vec<(Access, i32)>,
    pub indices: Vec<Index>,
}

pub(super) fn make(cx: &mut Context, body: &Body) -> Option<Plan> {
    let func = cx.func();
    // Each copy of a branch that depends on the data would have to be predicted on its own.
    let is_straight = body.blocks.iter().all(|&block| body.is_on_spine(block))
        && (body.exits.iter())
            .all(|exit| exit.from == body.latch() || cx.is_cold(exit.target(func)));
    let is_plain =
        |inst| !cx.is_poll(inst) && !matches!(cx.effect(inst), Effect::Call(_) | Effect::Barrier);
    if !is_straight
        || body.size(func) > MAX_SIZE
        || !body.insts(func).all(is_plain)
        || !body.is_acyclic(cx)
    {
        return None;
    }
    let invariance = Invariance::of(func, body);
    let induction = Induction::of(cx, body, &invariance, &[]);
    let counter = induction
        .counter(cx)
        .filter(|counter| counter.block == body.latch())?;
    let step = counter
        .step
        .exact()
        .filter(|_| func.dfg.value_type(counter.value).bits() >= 32)?;

    let is_work = |&inst: &_| match func.dfg.inst_results(inst) {
        &[result] if Effects::is_pure(func, inst) => induction
            .get(func, result)
            .and_then(Evolution::exact_step)
            .is_none(),
        _ => true,
    };
    // The test and the branch at the bottom are not copied.
    let size = body.insts(func).filter(is_work).count().saturating_sub(2);
    let factor = match cx.tables.block_marks[body.header].transformed {
        true => [4, 2]
            .into_iter()
            .find(|factor| size * factor <= MAX_UNROLLED_SIZE)?,
        false => Some(4).filter(|factor| size * factor <= MAX_UNROLLED_SIZE_IF_UNTOUCHED)?,
    };

    let (mut strides, mut indices) = (Vec::new(), Vec::new());
    for access in body.insts(func).filter_map(|inst| cx.access(inst)) {
        let stride = induction
            .get(func, access.pointer)
            .and_then(Evolution::exact_step);
        let stride = stride.filter(|stride| {
            (1..MAX_STRIDE).contains(&stride.abs()) && i64::from(access.offset).abs() < 1 << 30
        });
        let known = indices.len();
        match stride {
            Some(stride)
                if find_indices(cx, &induction, step, access.pointer, &mut indices).is_some() =>
            {
                strides.push((access, stride as i32))
            }
            _ => indices.truncate(known),
        }
    }
    find_indices(cx, &induction, step, counter.value, &mut Vec::new())?;
    let params = func.dfg.block_params(body.header).to_vec();
    let number = cx.number(counter.value);
    let position = params
        .iter()
        .position(|&param| cx.number(param).base == number.base)?;
    let mut seen = rustc_hash::FxHashSet::default();
    indices.retain(|index| seen.insert((cx.number(index.value), index.signed)));
    if indices.len() > MAX_INDICES {
        (strides, indices) = Default::default();
    }
    Some(Plan {
        counter,
        step,
        position,
        offset: number.offset,
        factor,
        strides,
        indices,
    })
}

/// Adds the indices under `value`. Fails unless it is a pure function of the header's parameters
/// whose indices keep pace with the counter.
fn find_indices(
    cx: &Context,
    induction: &Induction,
    step: i64,
    value: Value,
    indices: &mut Vec<Index>,
) -> Option<()> {
    let func = cx.func();
    let mut work = vec![value];
    for _ in 0..MAX_SIZE {
        let Some(value) = work.pop() else {
            return Some(());
        };
        let own_step = induction.get(func, value)?.exact_step()?;
        let Some(inst) = ir::defining_inst(func, value).filter(|_| induction.varies(func, value))
        else {
            continue;
        };
        Effects::is_pure(func, inst).then_some(())?;
        let (opcode, args) = (ir::opcode(func, inst), ir::arguments(func, inst));
        if matches!(opcode, Opcode::Uextend | Opcode::Sextend) {
            let rate = (own_step % step == 0).then(|| own_step / step.abs())?;
            indices.push(Index {
                value: args[0],
                signed: opcode == Opcode::Sextend,
                rate,
            });
        }
        work.extend(args);
    }
    None
}
