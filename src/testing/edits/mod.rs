//! Random edit sequences, after which the analyses must equal fresh ones.
//!
//! A sequence starts from a small random graph, which may be irreducible and have unreachable
//! blocks, and changes it through the public edits of [`Context`] alone. The programs mean nothing
//! and are never run: what is judged is the edges, MemorySSA and the walker's cache.

mod code;
mod copies;
mod editor;
mod judge;
mod naive;
mod values;

pub use naive::naive_clobber;

use super::dice::Dice;
use crate::text::{SourceFile, catch_panic};
use crate::{Context, Optimizer, Options};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::verify_function;
use editor::{Edit, Editor};
use std::collections::BTreeMap;
use std::fmt;

const MAX_EDITS: i64 = 14;

/// What the sequences so far have covered.
#[derive(Default)]
pub struct Coverage {
    /// How often each kind of edit was made.
    edits: BTreeMap<Edit, usize>,
    /// How often the analyses were compared with a rebuild.
    pub rebuilds: usize,
    /// How many clobbers were compared with the naive walker's.
    pub clobbers: usize,
    /// How many of those came from the cache.
    pub cache_hits: usize,
}

impl Coverage {
    /// How often the least frequent kind of edit was made.
    pub fn rarest_edit(&self) -> usize {
        let counts = Edit::WEIGHTED.iter().map(|(_, edit)| self.edits.get(edit));
        counts.min().flatten().copied().unwrap_or(0)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (edit, count) in &self.edits {
            writeln!(f, "{count:>10}  {edit:?}")?;
        }
        writeln!(f, "{:>10}  edits", self.edits.values().sum::<usize>())?;
        writeln!(f, "{:>10}  comparisons with a rebuild", self.rebuilds)?;
        writeln!(f, "{:>10}  clobbers compared", self.clobbers)?;
        writeln!(f, "{:>10}  of them from the cache", self.cache_hits)
    }
}

/// Runs sequences on one optimiser, so that anything that it carries over shows too.
pub struct EditFuzzer {
    optimizer: Optimizer,
    isa: OwnedTargetIsa,
    template: Function,
    /// What has been tried.
    pub coverage: Coverage,
}

impl Default for EditFuzzer {
    fn default() -> Self {
        let mut file = SourceFile::parse("template", code::TEMPLATE).expect("it is valid");
        Self {
            optimizer: Optimizer::new(Options::default()),
            isa: super::target::x86_64(),
            template: file.functions.remove(0).func,
            coverage: Coverage::default(),
        }
    }
}

impl EditFuzzer {
    /// Draws a function and a sequence of edits from `bytes`, and judges the outcome.
    ///
    /// # Errors
    ///
    /// What went wrong, with the edits and the function before and after them.
    pub fn run(&mut self, bytes: &[u8]) -> Result<(), String> {
        let mut dice = Dice::new(bytes);
        let func = code::function(self.template.clone(), &mut dice);
        self.optimizer.analyze(&func, &*self.isa, |cx| {
            let mut made = Vec::new();
            let verdict = catch_panic(|| sequence(cx, &mut dice, &mut made, &mut self.coverage));
            for &edit in &made {
                *self.coverage.edits.entry(edit).or_default() += 1;
            }
            verdict.flatten().map_err(|message| {
                let edited = cx.func();
                format!("{message}\n; Edits: {made:?}\n{func}\n; Afterwards:\n{edited}")
            })
        })
    }
}

fn sequence(
    cx: &mut Context,
    dice: &mut Dice,
    made: &mut Vec<Edit>,
    coverage: &mut Coverage,
) -> Result<(), String> {
    // A walk that runs out of steps may rightly stop short of the naive one.
    let (_, walker) = cx.query();
    *walker = std::mem::take(walker).unbounded();
    judge::analyses(cx, dice, coverage)?;

    // Unless something asks, the work that edits leave for the updater piles up.
    let judging_rate = dice.weighted(&[(6, 100), (3, 30), (1, 0)]);
    // Only edits within blocks keep the cache, so some sequences make no others.
    let repertoire = match dice.chance(30) {
        true => &Edit::WEIGHTED[..Edit::WITHIN_BLOCKS],
        false => Edit::WEIGHTED,
    };
    for remaining in (0..dice.range(1, MAX_EDITS)).rev() {
        let edit = dice.weighted(repertoire);
        made.push(edit);
        if (Editor { cx, dice }).apply(edit).is_none() {
            made.pop();
        }
        if let (Some(inst), true) = (values::restore_dominance(cx), edit.keeps_dominance()) {
            return Err(format!("{inst} lost the definition of an operand"));
        }
        if remaining == 0 || dice.chance(judging_rate) {
            judge::analyses(cx, dice, coverage)?;
        }
    }
    verify_function(cx.func(), cx.isa()).map_err(|errors| errors.to_string())
}

/// Runs one sequence drawn from `bytes`.
///
/// # Panics
///
/// If an analysis differs from a fresh one.
pub fn assert_analyses_survive(bytes: &[u8]) {
    if let Err(failure) = EditFuzzer::default().run(bytes) {
        panic!("{failure}");
    }
}
