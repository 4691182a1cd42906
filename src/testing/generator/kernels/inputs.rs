//! Arrays that lie close to each other, and to the ends of pages.

use super::{ARRAYS, Array, Shape, Style};
use crate::testing::dice::{Dice, SplitMix};
use crate::testing::oracle::{HEAP, Input, READ_ONLY, UNMAPPED};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::types::{F32, I32};

/// The bytes that an array has to itself, and how many of those a loop may run through.
const HOME: i64 = 1024;
const MAX_SPAN: i64 = 880;

/// Floats that comparisons, conversions and choices treat specially.
const FLOATS: [f64; 12] = [
    0.0,
    -0.0,
    -1.0,
    -0.5,
    -3.0,
    0.0,
    -0.0,
    1.0,
    77.25,
    2147483648.0,
    f64::NEG_INFINITY,
    f64::NAN,
];

fn step(array: &Array) -> i64 {
    array.stride * i64::from(array.ty.bytes())
}

pub fn draw(style: &Style, dice: &mut Dice) -> Input {
    let widest = style
        .arrays
        .iter()
        .map(|it| step(it).abs())
        .max()
        .unwrap_or(1);
    let rows = if style.shape == Shape::Nest { 4 } else { 1 };
    let most = (MAX_SPAN / widest / rows).clamp(1, 150);
    let count = if dice.chance(15) {
        dice.range(0, 20.min(most))
    } else {
        dice.range(most / 3, most)
    };
    let direction = if style.shape == Shape::Counted(-1) {
        -1
    } else {
        1
    };
    let first = match dice.index(16) {
        1 if style.index.0 == I32 => i64::from(i32::MAX) - dice.range(0, count),
        2 => -dice.range(0, count),
        _ if direction < 0 => count,
        _ => 0,
    };
    let first_index = match style.index {
        (I32, false) => i64::from(first as u32),
        _ => first,
    };

    let (mut starts, mut input) = ([0; ARRAYS], Input::default());
    let mut noise = SplitMix(dice.word());
    let (mut roll, has_noise) = (|| noise.next().unwrap_or_default(), dice.chance(75));
    for (index, array) in style.arrays.iter().enumerate() {
        let (step, size) = (step(array) * direction, i64::from(array.ty.bytes()));
        let home = HEAP as i64 + HOME * index as i64;
        let travelled = step * dice.range(0, count * rows) + dice.weighted(&[(7, 0), (1, 1)]);
        let nearby = size * dice.range(-18, 18) + dice.weighted(&[(7, 0), (1, 1)]);
        let may_fault = i64::from(!array.flags.notrap() && !style.has_regions);
        let may_overlap = i64::from(index > 0 && !style.has_regions);
        let other = starts[dice.index(index.max(1))];
        starts[index] = dice.weighted(&[
            (16, home + if step > 0 { 64 } else { HOME - 80 }),
            (2 * may_overlap, other),
            (4 * may_overlap, other + nearby),
            (
                3 * i64::from(index > 0 && !style.has_regions) + 2 * may_fault,
                READ_ONLY as i64 - travelled,
            ),
            (
                2 * may_fault,
                if step > 0 { UNMAPPED } else { HEAP } as i64 - travelled,
            ),
        ]);
        // Noise makes poor floats. Without it, a few values give a search something to find.
        let elements = if has_noise {
            count * rows * array.stride.abs() * i64::from(array.ty.is_float())
        } else {
            2
        };
        let variety = dice.pick(&[5, 9, FLOATS.len()]);
        for element in 0..elements {
            let element = if has_noise {
                element
            } else {
                (roll() % (count as u64 + 1)) as i64
            };
            let address = (starts[index] + element * size * step.signum()) as u64;
            let float = FLOATS[roll() as usize % variety];
            let value = match array.ty {
                F32 => DataValue::I32((float as f32).to_bits() as i32),
                ty if ty.is_float() => DataValue::I64(float.to_bits() as i64),
                _ => DataValue::I8(roll() as i8),
            };
            input.cells.extend(
                (HEAP..UNMAPPED - 8)
                    .contains(&address)
                    .then_some((address, value)),
            );
        }
    }
    let pointers =
        (starts.iter().zip(&style.arrays)).map(|(start, array)| start - first_index * step(array));
    let word = dice.weighted(&[(3, 3), (1, 0), (1, -1), (3, roll() as i64)]);
    input.args = pointers
        .chain([count, word, first])
        .map(DataValue::I64)
        .collect();
    input.noise = if has_noise { roll() % 0xffff + 1 } else { 0 };
    input
}
