//! Inputs that strain whatever a program's flags leave open.

use super::layout::{self, MAX_LENGTH, MAX_TRIPS, header};
use super::style::{Style, Tagging};
use crate::testing::dice::Dice;
use crate::testing::oracle::{Input, READ_ONLY, Signal, UNMAPPED};
use cranelift_codegen::data_value::DataValue::{I32, I64};

pub fn draw(style: &Style, dice: &mut Dice) -> Input {
    let count = trip_count(dice);
    let homes = [layout::FIRST, layout::SECOND];
    let arrays = homes.map(|home| array(style, home, dice));
    let loaded = [0, 1].map(|index| match dice.chance(30) {
        true => array(style, homes[index], dice),
        false => arrays[index],
    });
    let optional = dice.weighted(&[
        (3, layout::CELLS),
        (2, layout::CELLS + 8),
        (2, layout::CELLS + 48),
        (2, 0),
        (style.context_traps.into(), READ_ONLY + 512),
    ]);
    let fields = [
        (header::POINTERS, loaded[0]),
        (header::POINTERS + 8, loaded[1]),
        (header::LENGTHS, length(count, dice)),
        (header::LENGTHS + 8, length(count, dice)),
        (
            header::COUNT,
            if dice.chance(25) {
                trip_count(dice)
            } else {
                count
            },
        ),
        (header::STRIDE, dice.pick(&[1, 1, 2, 0])),
        (header::MODES, mode(dice).into()),
        (header::MODES + 8, mode(dice).into()),
        (header::MAILBOX, layout::CELLS as i64),
        (header::SIGNAL, 0),
        (header::ZEROS, 0),
        (header::ONES, -1),
    ];
    let near = dice.range(0, MAX_TRIPS) as i32;
    let edge = dice.weighted(&[
        (5, near % 4),
        (1, -near),
        (1, i32::MAX - near),
        (1, i32::MIN + near),
    ]);
    let [context, exclusive, optional] =
        [layout::CONTEXT, layout::EXCLUSIVE, optional].map(|address| address as i64);
    let words = [context, arrays[0], arrays[1], exclusive, optional, count].map(I64);
    Input {
        entry: 0,
        args: words
            .into_iter()
            .chain([edge, mode(dice)].map(I32))
            .collect(),
        noise: dice.range(0, 0xffff) as u64,
        cells: fields
            .map(|(offset, value)| (layout::CONTEXT + offset as u64, I64(value)))
            .to_vec(),
        symbols_alias: !style.declares_objects && dice.chance(50),
        signal: style.polls.then(|| Signal {
            address: layout::CONTEXT + header::SIGNAL as u64,
            period: dice.range(1, 12) as u32,
        }),
    }
}

/// Most counts are high enough for a versioned loop to take its fast copy.
fn trip_count(dice: &mut Dice) -> i64 {
    let (low, high) = dice.weighted(&[
        (4, (0, 1)),
        (3, (2, 7)),
        (12, (8, 13)),
        (1, (14, MAX_TRIPS)),
    ]);
    dice.range(low, high)
}

/// Ample, or such that a range check fails on some iteration, or nearly does.
fn length(count: i64, dice: &mut Dice) -> i64 {
    let (close, short) = ((count + dice.range(-1, 2)).max(0), dice.range(0, count));
    dice.weighted(&[(6, MAX_LENGTH), (3, close), (1, short)])
}

fn mode(dice: &mut Dice) -> i32 {
    dice.weighted(&[(4, 0), (4, 1), (3, 2), (2, 3), (1, 4)])
}

/// Where an array lies: at `home`, across other data, or running into a protected page.
fn array(style: &Style, home: u64, dice: &mut Dice) -> i64 {
    let step = if style.aligned {
        8
    } else {
        dice.pick(&[8, 4, 1])
    };
    let shift = step * dice.range(0, 10) as u64;
    let overlaps = i64::from(style.tagging != Tagging::Fine);
    let faults = i64::from(style.arrays_trap);
    dice.weighted(&[
        (20, home),
        (4 * overlaps, layout::FIRST + shift),
        (3 * overlaps, layout::CELLS),
        (5 * overlaps, layout::CELLS + shift),
        (6 * i64::from(style.wild), layout::CONTEXT + 64 - 2 * shift),
        (faults, 0),
        (faults, READ_ONLY - shift),
        (faults, UNMAPPED - shift),
    ]) as i64
}
