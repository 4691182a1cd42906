//! One generated batch of functions, judged as a whole.

use super::Plan;
use crate::testing::check::{Effort, check};
use crate::testing::dice::Dice;
use crate::testing::generator;
use crate::text::{Error, SourceFile};
use crate::{Options, Pass, Remark};

const EFFORT: Effort = Effort {
    attempts: 0,
    fuel: 20_000,
};

/// A batch, and how it is optimised.
#[derive(Clone, Debug)]
pub struct BatchTrial {
    /// The trial as a file that `clif-opt test` repeats.
    pub filetest: String,
    passes: String,
    verify: bool,
}

impl BatchTrial {
    /// Draws a trial. Random passes have `inline` among them.
    pub fn draw(dice: &mut Dice, plan: &Plan) -> Self {
        let machine = dice.pick(&["x86_64", "x86_64", "aarch64"]);
        let mut random = [(); 6].map(|()| Pass::ALL[dice.index(256) % Pass::ALL.len()].name);
        random[dice.index(4)] = "inline";
        let passes = plan.passes.clone().unwrap_or_else(|| random.join(","));
        let header =
            format!("test oracle passes={passes}\nset preserve_frame_pointers\ntarget {machine}\n");
        Self {
            filetest: header + &generator::batch::generate(dice),
            passes,
            verify: plan.verify,
        }
    }

    /// Optimises the batch and judges the result. Returns on how many inputs it agreed, and the remarks.
    pub fn run(&self) -> Result<(usize, Vec<Remark>), Error> {
        let file = SourceFile::parse("batch", &self.filetest)?;
        let options = Options {
            pipeline: self.passes.parse().map_err(|error| file.error(error))?,
            verify: self.verify,
            remarks: true,
            ..Options::default()
        };
        let (mut agreed, mut remarks) = (0, Vec::new());
        for finding in check(
            &file,
            &*file.isa(&file.header.targets[0])?,
            &options,
            EFFORT,
        )? {
            if let Some(failure) = finding.failures.into_iter().next() {
                return Err(failure);
            }
            agreed += finding.agreed;
            remarks.extend(finding.remarks);
        }
        Ok((agreed, remarks))
    }

    /// The trial of the fewest and lowest `bytes` that is found to fail too, which is the plainest.
    pub fn shrink(mut bytes: Vec<u8>, plan: &Plan) -> Self {
        let draw = |bytes: &[u8]| Self::draw(&mut Dice::new(bytes), plan);
        let mut best = draw(&bytes);
        for span in [64, 16, 8, 4, 3, 2, 1, 0] {
            for start in (0..bytes.len().min(400)).rev() {
                let mut fewer = bytes.clone();
                match span {
                    0 => fewer[start] = 0,
                    _ => drop(fewer.drain(start.min(bytes.len())..(start + span).min(bytes.len()))),
                }
                let trial = draw(&fewer);
                if trial.filetest.len() < best.filetest.len() && trial.run().is_err() {
                    (bytes, best) = (fewer, trial);
                }
            }
        }
        best
    }
}
