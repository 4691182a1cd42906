//! The properties that `clif-opt fuzz`, the fuzz targets and `cargo test` share.

mod batch;
mod hardware;
mod print;
mod stats;
mod syntax;
mod trial;

pub use batch::BatchTrial;
pub use hardware::{Agreement, on_hardware, on_machine};
pub use stats::Stats;
pub use syntax::assert_parsers_cope;
pub use trial::{Plan, Trial};

use super::dice::Dice;

/// Draws a program from `bytes` and judges its optimisation.
///
/// # Panics
///
/// With the shrunk program, if the optimiser fails or changes its behaviour.
pub fn assert_equivalent(bytes: &[u8], plan: &Plan) {
    let trial = Trial::draw(&mut Dice::new(bytes), plan);
    if let Err(failure) = trial.run() {
        panic!("{}", trial.explain(failure));
    }
}
