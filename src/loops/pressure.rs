//! How many registers a loop has to spare.
//!
//! A value kept across trips needs a register for the whole loop. Once there is none left, the
//! register allocator reloads it from the stack, which is no better than the load it replaced.

use super::{Body, Invariance};
use crate::context::Context;
use crate::ir::{self, Effect, ValueSet};
use cranelift_codegen::ir::{Type, Value};
use rustc_hash::FxHashSet;

/// Registers that a trip needs for its own short-lived values, in each class.
const TEMPORARIES: i32 = 2;

/// A count for each register class: integers, then floats and vectors.
type PerClass = [i32; 2];

/// An estimate for one loop, which hoisting and promotion draw on.
#[derive(Clone)]
pub struct Pressure {
    spare: PerClass,
    /// The registers that the loop's calls overwrite.
    clobbered: PerClass,
    steering: ValueSet,
}

impl Pressure {
    /// Counts what is live throughout the hot paths of `body`.
    pub fn of(cx: &mut Context, body: &Body, invariance: &Invariance) -> Self {
        let func = cx.func();
        let mut live = func.dfg.block_params(body.header).to_vec();
        let (mut steering, mut counted) = (ValueSet::default(), ValueSet::default());
        let mut calls = false;
        for &block in body
            .blocks
            .iter()
            .rev()
            .filter(|&&block| !cx.is_cold(block))
        {
            for inst in func.layout.block_insts(block).rev() {
                let results = func.dfg.inst_results(inst);
                let args = ir::arguments(func, inst);
                match cx.effect(inst) {
                    Effect::Pure if steering.contains_any(results) => steering.insert_all(&args),
                    Effect::Load(access) | Effect::Store(access) => {
                        steering.insert(access.pointer);
                    }
                    Effect::Check | Effect::Branch => steering.insert_all(&args),
                    Effect::Call(_) => calls = true,
                    _ => {}
                }
                if !results
                    .first()
                    .is_some_and(|&result| invariance.contains(func, body, result))
                {
                    // Cranelift rebuilds constants where they are used.
                    let needs_register = |&arg: &Value| {
                        invariance.contains(func, body, arg)
                            && counted.insert(arg)
                            && !ir::is_constant(func, arg)
                    };
                    live.extend(args.into_iter().filter(needs_register));
                }
            }
        }
        let (all, kept) = (Self::registers(cx, false), Self::registers(cx, calls));
        let clobbered = [0, 1].map(|class| all[class] - kept[class]);
        let mut spare = kept.map(|count| count - TEMPORARIES);
        // Cranelift merges equal values, and folds constant offsets into the instructions that use them.
        let mut bases = FxHashSet::default();
        for value in live {
            if bases.insert(cx.number(value).base) {
                let (class, count) = demand(cx.func().dfg.value_type(value));
                spare[class] -= count;
            }
        }
        Self {
            spare,
            clobbered,
            steering,
        }
    }

    /// How many registers can hold a value throughout code that does or does not make calls.
    pub fn registers(cx: &Context, across_calls: bool) -> PerClass {
        let pinned = i32::from(cx.isa().flags().enable_pinned_reg());
        match (cx.isa().name(), across_calls) {
            ("x64", false) => [14 - pinned, 16],
            ("x64", true) => [5 - pinned, 0],
            (_, false) => [26 - pinned, 32],
            (_, true) => [10 - pinned, 8],
        }
    }

    /// How many registers of the class of `ty` are free. Below zero, the loop spills.
    pub fn spare(&self, ty: Type) -> i32 {
        self.spare[demand(ty).0]
    }

    /// How many registers of the class of `ty` are free for values that outlive no call.
    pub fn spare_between_calls(&self, ty: Type) -> i32 {
        self.spare(ty) + self.clobbered[demand(ty).0]
    }

    /// Whether `value` feeds an address or a test in the loop.
    pub fn is_steering(&self, value: Value) -> bool {
        self.steering.contains(value)
    }

    /// Whether the loop spills in some class.
    pub fn is_exceeded(&self) -> bool {
        self.spare.iter().any(|&spare| spare < 0)
    }

    /// Gives back the register of a value of type `ty`.
    pub fn release(&mut self, ty: Type) {
        let (class, count) = demand(ty);
        self.spare[class] += count;
    }

    /// Takes a register for a value of type `ty`, if one is free.
    pub fn reserve(&mut self, ty: Type) -> bool {
        let (class, count) = demand(ty);
        let fits = self.spare[class] >= count;
        self.spare[class] -= if fits { count } else { 0 };
        fits
    }

    /// Takes a register for the invariant `value`. One that feeds an address or a test is admitted
    /// regardless: it lets other work leave the loop, or at worst trades one load for another.
    pub fn admit(&mut self, cx: &Context, value: Value) -> bool {
        self.is_steering(value) || self.reserve(cx.func().dfg.value_type(value))
    }
}

fn demand(ty: Type) -> (usize, i32) {
    match ty.is_int() {
        true => (0, ty.bits().div_ceil(64) as i32),
        false => (1, 1),
    }
}
