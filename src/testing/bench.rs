//! Times versions of a kernel against each other.
//!
//! A kernel is a file whose `%main(reps)` lays out data, calls the other functions `reps` times
//! and returns a checksum. Cranelift does not align loops, and placement alone moves a timing by a
//! fifth. So each version is loaded at four offsets in a cache line, and its time is the mean over
//! those of the best of seven runs. The versions take turns, so that a slow spell hits them alike.

use super::native::{Call, Outcome, Program};
use crate::text::{Error, SourceFile, Target};
use cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_codegen::ir::{Type, UserFuncName, types};
use std::time::Duration;

const OFFSETS: [usize; 4] = [0, 16, 32, 48];
const RUNS: usize = 7;

/// Ends the search for a count of repetitions when `%main` ignores it. It also fits an `i32`.
const MAX_REPS: u64 = 1 << 30;

/// How long runs should be.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// What one run of the first version should take.
    pub run: Duration,
    /// When to give up on a run.
    pub timeout: Duration,
}

/// The timings of the versions of one kernel.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// The argument of `%main`.
    pub reps: u64,
    /// The processor time of `%main(reps)` in each version.
    pub times: Vec<Duration>,
}

/// The position of `%main`, which is left unoptimised so that only the kernel is compared.
pub fn find_main(file: &SourceFile) -> Result<usize, Error> {
    let name = UserFuncName::testcase("main");
    let main = file.functions.iter().position(|f| f.func.name == name);
    let takes_count = |&main: &usize| match file.functions[main].func.signature.params[..] {
        [count] => [types::I32, types::I64].contains(&count.value_type),
        _ => false,
    };
    let missing =
        || file.error("timing needs a `%main(i64)` that repeats the work that many times");
    main.filter(takes_count).ok_or_else(missing)
}

/// Times each of `versions` as it stands, and fails unless all return what the first does.
pub fn measure(
    versions: &[&SourceFile],
    target: &Target,
    budget: Budget,
) -> Result<Measurement, Error> {
    let mut placed = Vec::new();
    for offset in OFFSETS {
        for file in versions {
            placed.push(Placed::new(file, target, offset)?);
        }
    }
    let reps = placed[0].calibrate(budget)?;
    let (expected, _) = placed[0].run(reps, budget)?;
    for _ in 0..RUNS {
        for version in &mut placed {
            let (values, time) = version.run(reps, budget)?;
            let mut pairs = values.iter().zip(&expected);
            if values.len() != expected.len() || !pairs.all(|(a, b)| a.bitwise_eq(b)) {
                let (values, expected) = (DisplayDataValues(&values), DisplayDataValues(&expected));
                let message = format!("%main({reps}) returned {values}; stock returned {expected}");
                return Err(version.file.error(message));
            }
            version.best = version.best.min(time);
        }
    }
    let mean = |version| {
        let at_each_offset = placed.iter().skip(version).step_by(versions.len());
        at_each_offset.map(|p| p.best).sum::<Duration>() / OFFSETS.len() as u32
    };
    let times = (0..versions.len()).map(mean).collect();
    Ok(Measurement { reps, times })
}

/// The geometric mean of `ratios`, if there are any.
pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> Option<f64> {
    let logs: Vec<_> = ratios.into_iter().map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

/// One version at one offset.
struct Placed<'a> {
    file: &'a SourceFile,
    program: Program,
    main: usize,
    count_type: Type,
    best: Duration,
}

impl<'a> Placed<'a> {
    fn new(file: &'a SourceFile, target: &Target, offset: usize) -> Result<Self, Error> {
        let main = find_main(file)?;
        let program = Program::at_offset(&file.funcs(), target, offset);
        Ok(Self {
            file,
            program: program.map_err(|error| file.error(error))?,
            main,
            count_type: file.functions[main].func.signature.params[0].value_type,
            best: Duration::MAX,
        })
    }

    /// The count of repetitions that takes about as long as one run should.
    fn calibrate(&self, budget: Budget) -> Result<u64, Error> {
        let mut reps = 1;
        loop {
            let (_, time) = self.run(reps, budget)?;
            if time >= budget.run / 4 || reps == MAX_REPS {
                let scaled = reps as f64 * budget.run.div_duration_f64(time);
                return Ok((scaled as u64).clamp(1, MAX_REPS));
            }
            reps *= 4;
        }
    }

    fn run(&self, reps: u64, budget: Budget) -> Result<(Vec<DataValue>, Duration), Error> {
        // The first call takes the page faults of a new process.
        let calls = [1, reps].map(|reps| Call {
            function: self.main,
            args: vec![DataValue::from_integer(reps.into(), self.count_type).expect("an integer")],
        });
        let outcomes = self.program.call_all(&calls, budget.timeout);
        match outcomes.map_err(|e| self.file.error(e))?.remove(1) {
            Outcome::Returned { values, time } => Ok((values, time)),
            other => Err(self.file.error(format!("%main({reps}) {other}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::geometric_mean;

    #[test]
    fn means_are_geometric() {
        assert!((geometric_mean([2.0, 8.0]).unwrap() - 4.0).abs() < 1e-9);
        assert_eq!(geometric_mean([]), None);
    }
}
