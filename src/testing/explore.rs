//! Finds inputs for a function about which nothing is known.
//!
//! Random arguments seldom get past the first load. So each input is a small change to the one
//! that got furthest: a new value for an argument, or for a word that the run loaded. That soon
//! finds out which of them are pointers and which are lengths.

use super::dice::{Dice, seeded_bytes};
use super::oracle::{Ending, HEAP, Image, Input, PAGE, READ_ONLY, Trace};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Signature, Type, types};

/// The fuel of one attempt.
pub const FUEL: u64 = 10_000;

/// A longer run is no better than one of this many steps.
const LONG_ENOUGH: u64 = 2_000;

/// How many attempts build on each other before the search starts afresh.
const ROUND: usize = 64;

/// Makes `attempts` inputs for the function at `entry`, and returns those that give a verdict.
pub fn inputs(image: &Image, entry: usize, signature: &Signature, attempts: usize) -> Vec<Input> {
    let types: Vec<_> = signature.params.iter().map(|abi| abi.value_type).collect();
    let mut found = Vec::new();
    let mut best: Option<(Input, Trace)> = None;
    for attempt in 0..if types.is_empty() {
        attempts.min(1)
    } else {
        attempts
    } {
        let bytes = seeded_bytes(attempt as u64);
        let dice = &mut Dice::new(&bytes);
        best = best.filter(|_| attempt % ROUND != 0);
        let input = match &best {
            Some((input, trace)) => mutate(input.clone(), trace, &types, dice),
            None => Input {
                entry,
                args: types.iter().map(|&ty| value(ty, dice)).collect(),
                noise: dice.range(0, 0xffff) as u64,
                ..Input::default()
            },
        };
        let trace = image.run(&input, FUEL);
        // An endless run is costly and shows little, so one in a round is enough.
        let is_worth_judging = trace.ending != Ending::OutOfFuel || attempt % ROUND == ROUND - 1;
        if score(&trace).0 && is_worth_judging {
            found.push(input.clone());
        }
        if best
            .as_ref()
            .is_none_or(|(_, best)| score(&trace).1 >= score(best).1)
        {
            best = Some((input, trace));
        }
    }
    found
}

/// Whether the run gives a verdict, and how far it got.
fn score(trace: &Trace) -> (bool, u64) {
    match trace.ending {
        Ending::Undefined(_) | Ending::Unsupported(_) => (false, trace.steps.min(LONG_ENOUGH / 20)),
        Ending::OutOfFuel => (true, LONG_ENOUGH / 20),
        _ => (true, trace.steps.min(LONG_ENOUGH) + 1),
    }
}

fn mutate(mut input: Input, trace: &Trace, types: &[Type], dice: &mut Dice) -> Input {
    // What stopped the run was probably loaded last, and what shapes it first.
    let loads = trace
        .heap_loads()
        .rev()
        .take(4)
        .chain(trace.heap_loads().take(8));
    let loads: Vec<_> = loads
        .filter_map(|(at, len)| Some((at, Type::int_with_byte_size(len.min(8).into())?)))
        .collect();
    if loads.is_empty() || dice.chance(30) {
        let position = dice.index(types.len());
        input.args[position] = value(types[position], dice);
    } else {
        let (address, ty) = dice.pick(&loads);
        input.cells.retain(|cell| cell.0 != address);
        input.cells.push((address, value(ty, dice)));
    }
    input
}

fn value(ty: Type, dice: &mut Dice) -> DataValue {
    let pointer = HEAP + 16 * dice.index(PAGE / 16) as u64;
    let (small, any) = (dice.range(0, 24) as u64, dice.word());
    let is_word = i64::from(ty == types::I64);
    let bits = dice.weighted(&[
        (8, small),
        (3, small % 3),
        (10 * is_word, pointer),
        (is_word, READ_ONLY - 16 * small),
        (1, small.wrapping_neg()),
        (1, (u64::MAX >> (65 - ty.bits().min(64))) - small),
        (1, any),
    ]);
    match ty {
        types::F32 => DataValue::F32((small as f32 / 4.0).into()),
        types::F64 => DataValue::F64((small as f64 / 4.0).into()),
        _ => DataValue::from_integer((bits as i64).into(), ty).unwrap_or_else(|_| {
            DataValue::read_from_slice_le(
                [any.to_le_bytes(), bits.to_le_bytes()].as_flattened(),
                ty,
            )
        }),
    }
}
