//! How much a series of trials has exercised.

use crate::testing::oracle::Ending;
use crate::testing::program::Evidence;
use crate::{Remark, Transform};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Counts over the trials that passed. It displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    programs: u64,
    /// The number of programs in which each transform was applied.
    transforms: BTreeMap<Transform, u64>,
    /// The number of runs that ended in each way.
    runs: BTreeMap<&'static str, u64>,
}

impl Stats {
    /// Counts one trial.
    pub fn add(&mut self, evidence: &Evidence, remarks: &[Remark]) {
        self.programs += 1;
        let applied = remarks.iter().filter(|remark| remark.declined.is_none());
        for transform in applied
            .map(|remark| remark.transform)
            .collect::<BTreeSet<_>>()
        {
            *self.transforms.entry(transform).or_default() += 1;
        }
        let endings = evidence.endings.iter().map(|ending| match ending {
            Ending::Return(_) => "return",
            Ending::Trap(..) => "trap",
            Ending::Throw(_) => "throw",
            _ => "do not end",
        });
        for ending in endings.chain(evidence.unknown.iter().map(|_| "give no verdict")) {
            *self.runs.entry(ending).or_default() += 1;
        }
    }

    /// The percentage of programs in which `transform` was applied.
    pub fn share(&self, transform: Transform) -> f64 {
        percent(
            self.transforms.get(&transform).copied().unwrap_or(0),
            self.programs,
        )
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Share of programs in which a transform fires:")?;
        // Running a pass is only ever declined.
        for &transform in Transform::ALL.iter().filter(|&&t| t != Transform::RunPass) {
            writeln!(f, "{:7.2}%  {}", self.share(transform), transform.name())?;
        }
        writeln!(f, "Share of runs that:")?;
        let total = self.runs.values().sum();
        for (ending, &count) in &self.runs {
            writeln!(f, "{:7.2}%  {ending}", percent(count, total))?;
        }
        Ok(())
    }
}
