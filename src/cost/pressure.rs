//! How many registers a loop has to spare.
//!
//! A value kept across iterations needs a register for the whole loop. Once there is none left, the
//! register allocator reloads it from the stack, which is no better than the load it replaced.

use super::{RegisterClass, registers};
use crate::context::Context;
use crate::ir::{self, Effect, Effects, ValueSet};
use cranelift_codegen::ir::{Block, Type, Value};
use smallvec::SmallVec;

/// Registers that an iteration needs for its own short-lived values, in each class.
const TEMPORARIES: i32 = 2;

/// A count for each [`RegisterClass`].
type PerClass = [i32; 2];

/// An estimate for one loop, which hoisting and promotion draw on.
#[derive(Clone)]
pub(crate) struct Pressure {
    spare: PerClass,
    /// The registers that the loop's calls overwrite.
    clobbered: PerClass,
    steering: ValueSet,
}

impl Pressure {
    /// Counts what is live throughout the hot paths of a loop. `blocks` are in reverse postorder, and
    /// `is_invariant` tells which values are the same in every iteration.
    pub(crate) fn of(
        cx: &mut Context,
        blocks: &[Block],
        is_invariant: impl Fn(&Context, Value) -> bool,
    ) -> Self {
        let func = cx.func();
        let mut live = func.dfg.block_params(blocks[0]).to_vec();
        let (mut steering, mut seen) = (ValueSet::default(), ValueSet::default());
        let mut calls = false;
        for &block in blocks.iter().rev().filter(|&&block| !cx.is_cold(block)) {
            for inst in func.layout.block_insts(block).rev() {
                let (results, args) = (func.dfg.inst_results(inst), ir::arguments(func, inst));
                if Effects::is_pure(func, inst) {
                    if steering.contains_any(results) {
                        steering.insert_all(&args);
                    }
                } else {
                    match cx.effect(inst) {
                        Effect::Load(access) | Effect::Store(access) => {
                            steering.insert(access.pointer);
                        }
                        Effect::Check | Effect::Branch => steering.insert_all(&args),
                        Effect::Call(_) => {
                            calls |= results.first().is_none_or(|&it| !is_invariant(cx, it))
                        }
                        _ => {}
                    }
                }
                if results.first().is_none_or(|&it| !is_invariant(cx, it)) {
                    // Cranelift rebuilds constants where they are used.
                    let needs_register = |&arg: &Value| {
                        seen.insert(arg) && is_invariant(cx, arg) && !ir::is_constant(func, arg)
                    };
                    live.extend(args.into_iter().filter(needs_register));
                }
            }
        }

        let kept = RegisterClass::ALL.map(|class| registers(cx, class, calls));
        let clobbered =
            RegisterClass::ALL.map(|class| registers(cx, class, false) - kept[class as usize]);
        let mut spare = kept.map(|count| count - TEMPORARIES);
        // Cranelift merges equal values, and folds constant offsets into the instructions that use them.
        let mut bases: SmallVec<[_; 16]> = (live.into_iter())
            .map(|value| (cx.number(value).base, cx.func().dfg.value_type(value)))
            .collect();
        bases.sort_unstable_by_key(|entry| entry.0);
        bases.dedup_by_key(|entry| entry.0);
        for (_, ty) in bases {
            let (class, count) = RegisterClass::of(ty);
            spare[class as usize] -= count;
        }
        Self {
            spare,
            clobbered,
            steering,
        }
    }

    /// How many registers of the class of `ty` are free. Below zero, the loop spills.
    pub(crate) fn spare(&self, ty: Type) -> i32 {
        self.spare[RegisterClass::of(ty).0 as usize]
    }

    /// How many registers of the class of `ty` are free for values that outlive no call.
    pub(crate) fn spare_between_calls(&self, ty: Type) -> i32 {
        self.spare(ty) + self.clobbered[RegisterClass::of(ty).0 as usize]
    }

    /// Whether `value` feeds an address or a test in the loop.
    pub(crate) fn is_steering(&self, value: Value) -> bool {
        self.steering.contains(value)
    }

    /// Whether the loop spills in some class.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.spare.iter().any(|&spare| spare < 0)
    }

    /// Gives back the register of a value of type `ty`.
    pub(crate) fn release(&mut self, ty: Type) {
        let (class, count) = RegisterClass::of(ty);
        self.spare[class as usize] += count;
    }

    /// Takes a register for a value of type `ty`, if one is free.
    pub(crate) fn reserve(&mut self, ty: Type) -> bool {
        let (class, count) = RegisterClass::of(ty);
        let spare = &mut self.spare[class as usize];
        let fits = *spare >= count;
        *spare -= if fits { count } else { 0 };
        fits
    }

    /// Takes a register for the invariant `value`. One that feeds an address or a test is admitted
    /// regardless: it lets other work leave the loop, or at worst trades one load for another.
    pub(crate) fn admit(&mut self, cx: &Context, value: Value) -> bool {
        self.is_steering(value) || self.reserve(cx.func().dfg.value_type(value))
    }
}
