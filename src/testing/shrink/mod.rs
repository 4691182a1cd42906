//! Reduces a failing program to a small one that still fails.
//!
//! The edits need not keep the program's meaning, or even keep it defined: the caller's test sees
//! only programs that verify, and the oracle reports no difference on an undefined one.

mod edits;

use super::dice::Dice;
use super::program::Program;
use crate::text::catch_panic;
use crate::{Callee, Regions};
use cranelift_codegen::ir::Inst;
use cranelift_codegen::settings::{self, Flags};
use cranelift_codegen::verify_function;

struct Shrinker<F> {
    best: Program,
    fails: F,
    flags: Flags,
}

/// Shrinks the first function of `program`, and what surrounds it, for as long as it `fails`.
pub fn shrink(program: Program, fails: impl FnMut(&Program) -> bool) -> Program {
    let mut shrinker = Shrinker::new(program, fails);
    shrinker.shrink_surroundings();
    while shrinker.shrink_function() {}
    shrinker.shrink_surroundings();
    shrinker.attempt(|program| program.functions[0].srclocs.clear());
    shrinker.best
}

/// Makes a few of the edits that shrinking does, at random. That gives shapes that no front end
/// would emit, such as constant branches and loops that never come round.
pub fn perturb(program: Program, dice: &mut Dice) -> Program {
    let mut shrinker = Shrinker::new(program, |_: &Program| true);
    for _ in 0..dice.range(1, 8) {
        let (inst, edit) = (dice.pick(&shrinker.insts()), dice.pick(&edits::ALL));
        let choice = dice.index(edits::choices(&shrinker.best.functions[0], inst));
        shrinker.attempt_if(|program| edit(&mut program.functions[0], inst, choice));
    }
    shrinker.best
}

impl<F: FnMut(&Program) -> bool> Shrinker<F> {
    fn new(best: Program, fails: F) -> Self {
        Self {
            best,
            fails,
            flags: Flags::new(settings::builder()),
        }
    }

    fn insts(&self) -> Vec<Inst> {
        let layout = &self.best.functions[0].layout;
        layout
            .blocks()
            .flat_map(|block| layout.block_insts(block))
            .collect()
    }

    /// Keeps `edit` if it applies, and leaves a valid program that fails.
    fn attempt_if(&mut self, edit: impl FnOnce(&mut Program) -> bool) -> bool {
        let mut candidate = self.best.clone();
        let is_valid = catch_panic(|| {
            edit(&mut candidate) && verify_function(&candidate.functions[0], &self.flags).is_ok()
        });
        let is_better = is_valid == Ok(true) && (self.fails)(&candidate);
        if is_better {
            self.best = candidate;
        }
        is_better
    }

    fn attempt(&mut self, edit: impl FnOnce(&mut Program)) {
        self.attempt_if(|program| {
            edit(program);
            true
        });
    }

    /// Tries each edit everywhere, the last instruction first, and tells whether any was kept.
    fn shrink_function(&mut self) -> bool {
        let mut progress = false;
        for edit in edits::ALL {
            for inst in self.insts().into_iter().rev() {
                let mut choice = 0;
                while choice < edits::choices(&self.best.functions[0], inst) {
                    let kept =
                        self.attempt_if(|program| edit(&mut program.functions[0], inst, choice));
                    progress |= kept;
                    choice += 1;
                }
            }
        }
        progress
    }

    fn shrink_surroundings(&mut self) {
        self.attempt(|program| program.functions[0].dfg.resolve_all_aliases());
        for index in (0..self.best.inputs.len()).rev() {
            self.attempt(|program| _ = program.inputs.remove(index));
        }
        for index in 0..self.best.inputs.len() {
            self.attempt(|program| program.inputs[index].noise = 0);
            self.attempt(|program| program.inputs[index].signal = None);
            for cell in (0..self.best.inputs[index].cells.len()).rev() {
                self.attempt(|program| _ = program.inputs[index].cells.remove(cell));
            }
        }
        self.attempt(|program| program.promises.traps_are_fatal = false);
        self.attempt(|program| program.promises.unshared = Regions::None);
        self.attempt(|program| program.promises.volatile = Regions::None);
        self.attempt(|program| program.promises.params.clear());
        for index in (1..self.best.functions.len()).rev() {
            let name = Callee::defined_by(&self.best.functions[index]);
            self.attempt(|program| _ = program.effects.remove(&name));
            if !self.best.effects.contains_key(&name) {
                self.attempt(|program| _ = program.functions.remove(index));
            }
        }
    }
}
