//! Builds one vector loop, which starts and ends with the state of the scalar loop.

use super::iteration::Iteration;
use super::round::Round;
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit;
use crate::ir;
use crate::lineage::Role;
use crate::passes::vectorize::code::Step;
use crate::passes::vectorize::emit::{self, Emitter};
use alloc::vec::Vec;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, Value, ValueDef};

/// A place between two iterations.
#[derive(Clone)]
pub(super) struct Point {
    /// A block that [`emit::open_block`] has made.
    pub block: Block,
    /// The arguments of the header for the next iteration.
    pub state: Vec<Value>,
    /// How many iterations vectors may run from here.
    pub count: Value,
}

impl Point {
    /// A new block after `after` whose parameters are a state like `model`, and a count.
    pub fn open(cx: &mut Context, after: Block, model: &[Value]) -> Self {
        let types = model.iter().map(|&value| cx.func().dfg.value_type(value));
        let types: Vec<_> = types.chain([I64]).collect();
        let block = emit::open_block(cx, after, &types);
        let mut state = cx.func().dfg.block_params(block).to_vec();
        let count = state.pop().expect("the count is a parameter");
        Self {
            block,
            state,
            count,
        }
    }

    /// Whether at least this many iterations are left.
    pub fn has(&self, cx: &mut Context, iterations: i64) -> Value {
        cx.append(self.block, |at| {
            let iterations = edit::integer(at, I64, iterations);
            at.ins()
                .icmp(IntCC::UnsignedGreaterThanOrEqual, self.count, iterations)
        })
    }

    /// The arguments of a branch to another point.
    pub fn args(&self) -> Vec<BlockArg> {
        self.state
            .iter()
            .chain([&self.count])
            .map(|&value| value.into())
            .collect()
    }
}

/// Computes values of the scalar loop for iterations near the one that a state starts.
pub(super) struct Replay<'a> {
    iteration: &'a Iteration,
    state: Vec<Value>,
    known: FxHashMap<(Value, i64), Value>,
}

impl<'a> Replay<'a> {
    pub fn new(iteration: &'a Iteration, state: &[Value]) -> Self {
        Self {
            iteration,
            state: state.to_vec(),
            known: FxHashMap::default(),
        }
    }

    /// The computable `value`, `ahead` iterations on.
    pub fn value(&mut self, cx: &mut Context, before: Inst, value: Value, ahead: i64) -> Value {
        let value = cx.func().dfg.resolve_aliases(value);
        if !self.iteration.counted.contains(&value) {
            return value;
        }
        if let Some(&known) = self.known.get(&(value, ahead)) {
            return known;
        }
        let copy = match cx.func().dfg.value_def(value) {
            ValueDef::Result(inst, index) => {
                let args = ir::arguments(cx.func(), inst);
                let args: Vec<_> = args
                    .iter()
                    .map(|&arg| self.value(cx, before, arg, ahead))
                    .collect();
                let mut args = args.into_iter();
                let copy =
                    cx.insert_copy(inst, before, |_| args.next().expect("one for each operand"));
                cx.func().dfg.inst_results(copy)[index]
            }
            counter => {
                let step = self.iteration.steps[counter.num()].expect("it is a counter");
                cx.insert(before, |at| {
                    edit::add_constant(at, self.state[counter.num()], step * ahead)
                })
            }
        };
        self.known.insert((value, ahead), copy);
        copy
    }
}

/// Runs rounds from `from` while a whole one is left. If their result is in doubt, `redo` is entered
/// with the state at `from` instead. The loop counts as a copy of the one that `original` heads.
pub(super) fn build(
    cx: &mut Context,
    iteration: &Iteration,
    round: &Round,
    from: &Point,
    [original, redo]: [Block; 2],
) -> Point {
    let inputs = || {
        round
            .accumulators
            .iter()
            .flat_map(|it| it.inputs.iter().copied())
    };
    let counters: Vec<_> = (0..from.state.len())
        .filter(|&it| iteration.steps[it].is_some())
        .collect();
    let length = round.shape.iterations();

    // In the loop, the state is the counters and then the accumulators.
    let preheader = emit::open_block(cx, from.block, &[]);
    let mut invariants = |_: &mut Context, _, value, _| value;
    let mut entering = Emitter::new(&round.code, &mut invariants);
    let mut state: Vec<_> = counters
        .iter()
        .map(|&position| from.state[position])
        .collect();
    for (carried, accumulator) in iteration.carried.iter().zip(&round.accumulators) {
        entering.bind(accumulator.scalar, from.state[carried.position]);
        state.extend(entering.values(cx, preheader, &accumulator.initial));
    }
    let header = Point::open(cx, preheader, &state);
    let exit = Point::open(cx, header.block, &state);
    let join = Point::open(cx, exit.block, &from.state);
    let enters = from.has(cx, length as i64);
    cx.set_terminator(from.block, |at| {
        at.ins()
            .brif(enters, preheader, &[], join.block, &from.args())
    });
    cx.set_jump(
        preheader,
        header.block,
        &Point {
            state,
            ..from.clone()
        }
        .args(),
    );
    cx.inherit_block(original, header.block);
    cx.set_role(&[header.block], Role::Vector);

    let with_counters = |inner: &Point| {
        let mut state = from.state.clone();
        (counters.iter().zip(&inner.state)).for_each(|(&position, &value)| state[position] = value);
        state
    };
    // The point that is `done` iterations on from the header.
    let advance = |cx: &mut Context, block, done: Value, accumulators: Vec<Value>| {
        cx.append(block, |at| {
            let moved = counters
                .iter()
                .zip(&header.state)
                .map(|(&position, &counter)| {
                    let step = edit::integer(at, I64, iteration.steps[position].unwrap_or(0));
                    let distance = at.ins().imul(done, step);
                    let distance =
                        edit::from_bits(at, distance, 0, at.func.dfg.value_type(counter));
                    at.ins().iadd(counter, distance)
                });
            let state = moved.chain(accumulators).collect();
            Point {
                block,
                state,
                count: at.ins().isub(header.count, done),
            }
        })
    };
    let mut replay = Replay::new(iteration, &with_counters(&header));
    let mut scalars =
        |cx: &mut Context, before, value, ahead: u32| replay.value(cx, before, value, ahead.into());
    let mut emitter = Emitter::new(&round.code, &mut scalars);
    (inputs().zip(&header.state[counters.len()..]))
        .for_each(|(reg, &value)| emitter.bind(reg, value));
    let mut block = header.block;
    for step in &round.code.steps {
        match *step {
            Step::Access {
                guard,
                ref accesses,
            } => block = emitter.accesses(cx, block, guard, accesses),
            Step::Leave {
                when,
                ref with,
                done,
                counts_lanes,
            } => {
                let (when, with) = (
                    emitter.values(cx, block, &[when])[0],
                    emitter.values(cx, block, with),
                );
                let (leaving, next) = (
                    emit::open_block(cx, block, &[]),
                    emit::open_block(cx, block, &[]),
                );
                cx.set_terminator(block, |at| at.ins().brif(when, leaving, &[], next, &[]));
                let done = cx.append(leaving, |at| match counts_lanes {
                    true => {
                        let lanes = at.ins().ctz(when);
                        let lanes = edit::extend(at, lanes, false);
                        edit::add_constant(at, lanes, done as i64)
                    }
                    false => edit::integer(at, I64, done as i64),
                });
                let args = advance(cx, leaving, done, with).args();
                cx.set_jump(leaving, exit.block, &args);
                block = next;
            }
        }
    }
    let latest: Vec<_> = round
        .accumulators
        .iter()
        .flat_map(|it| it.latest.iter().copied())
        .collect();
    let latest = emitter.values(cx, block, &latest);
    let done = cx.append(block, |at| edit::integer(at, I64, length as i64));
    let next = advance(cx, block, done, latest);
    let (repeats, args) = (next.has(cx, length as i64), next.args());
    cx.set_terminator(block, |at| {
        at.ins()
            .brif(repeats, header.block, &args, exit.block, &args)
    });

    let mut leaving = Emitter::new(&round.code, &mut invariants);
    (inputs().zip(&exit.state[counters.len()..]))
        .for_each(|(reg, &value)| leaving.bind(reg, value));
    let mut outcome = Point {
        state: with_counters(&exit),
        ..exit.clone()
    };
    for (carried, result) in
        iteration
            .carried
            .iter()
            .zip(leaving.values(cx, exit.block, &round.results))
    {
        outcome.state[carried.position] = result;
    }
    let doubts = leaving.values(cx, exit.block, &round.doubts);
    match cx.append(exit.block, |at| {
        doubts.into_iter().reduce(|a, b| at.ins().bor(a, b))
    }) {
        Some(doubt) => {
            let before = &from.args()[..from.state.len()];
            cx.set_terminator(exit.block, |at| {
                at.ins()
                    .brif(doubt, redo, before, join.block, &outcome.args())
            });
        }
        None => cx.set_jump(exit.block, join.block, &outcome.args()),
    }
    join
}
