//! Random programs with defined behaviour, shaped so that the passes fire.
//!
//! Uniformly random code gives an optimiser nothing to do. Each program therefore draws a few
//! places and conditions and returns to them again and again, and uses only some kinds of
//! statement, so that many loops are free of calls and barriers. Its style decides what the
//! flags claim, and its inputs stay within those claims while straining everything else.

mod aggregates;
pub mod batch;
mod builder;
mod calls;
mod conditions;
mod control;
mod counting;
mod crowd;
mod exposures;
mod indices;
mod inputs;
mod integers;
mod kernels;
mod layout;
mod loops;
mod places;
mod polls;
mod releases;
mod slots;
mod statements;
mod style;
mod waits;

pub use polls::polls_are_intact;

use super::dice::Dice;
use super::program::Program;

/// How many inputs each program gets.
const INPUTS: usize = 4;

/// Draws a program. Its first function is the one to optimise, and the rest are its callees.
pub fn generate(dice: &mut Dice) -> Program {
    if dice.chance(12) {
        return kernels::generate(dice);
    }
    let style = style::Style::draw(dice);
    let promises = style.promises(dice);
    let inputs = (0..INPUTS).map(|_| inputs::draw(&style, dice)).collect();
    let func = builder::build(&style, dice);
    let (callees, effects) = calls::callees_of(&func, dice);
    Program {
        functions: std::iter::once(func).chain(callees).collect(),
        effects,
        objects: style.objects(),
        promises,
        inputs,
    }
}
