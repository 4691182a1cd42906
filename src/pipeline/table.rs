//! The pass table, and the order in which passes run by default.

use super::Error;
use crate::compat::{anchor, early_exits, layout, live_ranges, peephole};
use crate::context::Context;
use crate::loops::Loop;
use crate::passes::*;
use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::str::FromStr;

/// One entry of the pass table.
#[derive(Debug)]
pub struct Pass {
    /// The name that `--passes` takes.
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    pub(super) run: Run,
    pub(super) scope: Scope,
    pub(super) paths: Paths,
}

/// The code of a pass.
#[derive(Clone, Copy, Debug)]
pub(super) enum Run {
    Function(fn(&mut Context)),
    /// For each loop, from the inside out.
    EachLoop(fn(&mut Context, &mut Loop)),
    /// For each loop that contains no other.
    InnerLoop(fn(&mut Context, &mut Loop)),
    /// The same, and also for fallbacks and for the loops that unrolling and vectorising have made.
    Lowering(fn(&mut Context, &mut Loop)),
}

/// What a pass works on, which decides whether it needs to run and what must precede it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    /// Nothing that another thread could see, so polls need not have been found.
    Private,
    /// What transforms leave behind, which is private too.
    Leftovers,
    Function,
    Loops,
    /// Calls to the other functions of a batch. The session's [`Inliner`](super::Inliner) does the work.
    Calls,
    /// What the rest of the batch says about a function, which the same inliner knows.
    Program,
}

/// What a pass does to the paths into a join, which decides whether it could fold a Spectre guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Paths {
    Keeps,
    /// It may remove some of them, or give them a copy of what follows the join.
    Splits,
}

/// The scope and the code of a row of the table.
macro_rules! kind {
    (EachLoop, $run:path) => {
        (Scope::Loops, Run::EachLoop($run))
    };
    (InnerLoop, $run:path) => {
        (Scope::Loops, Run::InnerLoop($run))
    };
    (Lowering, $run:path) => {
        (Scope::Loops, Run::Lowering($run))
    };
    ($scope:ident, $run:path) => {
        (Scope::$scope, Run::Function($run))
    };
}

macro_rules! pass_table {
    ($($id:ident: $name:literal, $scope:ident, $paths:ident, $run:path, $summary:literal;)*) => {
        $(const $id: Pass = Pass { name: $name, summary: $summary, run: kind!($scope, $run).1, scope: kind!($scope, $run).0, paths: Paths::$paths };)*

        impl Pass {
            /// Every pass.
            pub const ALL: &[Pass] = &[$($id),*];
        }
    };
}

pass_table! {
    SIMPLIFY: "simplify", Private, Keeps, cleanup::simplify, "Fold constant branches, and remove trivial blocks and parameters";
    CLEANUP: "cleanup", Leftovers, Keeps, cleanup::run, "Simplify, and remove dead code";
    INLINE: "inline", Calls, Keeps, by_the_inliner, "Replace calls with the bodies of their callees";
    IPCP: "ipcp", Program, Keeps, by_the_inliner, "Propagate constant arguments and results, and fold loads of read-only data";
    SLOTS: "slots", Private, Keeps, slots::run, "Keep private stack slots in registers";
    GVN: "gvn", Private, Splits, gvn::run, "Propagate constants, and compute each value once";
    THREAD: "thread", Private, Splits, thread::run, "Bypass branches that a path has already decided";
    FORWARD: "forward", Function, Keeps, loads::forward::run, "Replace loads with values from dominating accesses";
    EXPAND: "expand", Private, Keeps, expand::run, "Turn short calls to memcpy and its kin into loads and stores";
    COLD: "cold", Private, Keeps, cold::run, "Mark the blocks that only lead to cold code, or only follow it";
    SELECT: "select", Function, Keeps, select::run, "Replace cheap branches with selects, and tables of constants with arithmetic";
    DISPATCH: "dispatch", Loops, Splits, dispatch::run, "Copy an interpreter's dispatch into its arms";
    CHECKS: "checks", Function, Splits, checks::run, "Remove tests that earlier ones imply";
    WIDEN_CHECKS: "widen-checks", Function, Splits, widen_checks::run, "Replace checks of neighbouring ranges with one test and a fallback";
    LOOP_FORM: "loop-form", Loops, Keeps, loop_form::canonicalize, "Give each loop a preheader, one latch and its own exits";
    ROTATE: "rotate", Loops, Keeps, loop_form::rotate, "Move each loop's test to the bottom";
    UNROLL_FULLY: "unroll-fully", InnerLoop, Keeps, unroll::fully::run, "Replace short inner loops by copies of their bodies";
    SIDE_EXIT: "side-exit", InnerLoop, Splits, side_exit::run, "Move paths with cold calls out of loops";
    LICM: "licm", EachLoop, Keeps, licm::run, "Hoist invariant loads, stores, checks and calls";
    PROMOTE: "promote", EachLoop, Keeps, promote::run, "Keep memory cells in registers while a loop runs";
    VERSION: "version", InnerLoop, Splits, version::run, "Add faster copies of loops behind tests of overlap and range";
    PEEL: "peel", InnerLoop, Splits, peel::run, "Run first iterations ahead of their loops";
    UNSWITCH: "unswitch", InnerLoop, Splits, unswitch::run, "Decide invariant tests ahead of loops";
    MERGE_LOADS: "merge-loads", Function, Keeps, loads::merge::run, "Replace loads with values from each path, or from the previous iteration";
    DEAD_STORES: "dead-stores", Function, Keeps, dead_stores::run, "Remove stores that nothing observes";
    VECTORIZE_OUTER: "vectorize-outer", EachLoop, Splits, vectorize::loops::outer::run, "Run the columns of a loop nest in the lanes of vectors";
    VECTORIZE: "vectorize", InnerLoop, Splits, vectorize::loops::run, "Run the iterations of inner loops in the lanes of vectors";
    SLP: "slp", Function, Keeps, vectorize::slp::run, "Merge adjacent stores, and what they store, into vectors";
    DELETE_LOOPS: "delete-loops", InnerLoop, Splits, indvars::delete::run, "Skip loops that do nothing but count";
    INDVARS: "indvars", InnerLoop, Keeps, indvars::run, "Merge counters that move in step, and widen narrow ones";
    UNROLL: "unroll", InnerLoop, Keeps, unroll::run, "Run several iterations of a small counted loop per test";
    DEMOTE: "demote", Lowering, Keeps, demote::run, "Let memory hold values for which a loop has no register";
    ANCHOR: "anchor", Lowering, Keeps, anchor::run, "Keep long computations next to the loads that feed them";
    LIVE_RANGES: "live-ranges", Lowering, Keeps, live_ranges::run, "Give hot loops their own copies of bounds, constants and floats";
    PEEPHOLE: "peephole", Private, Keeps, peephole::run, "Rewrite masks and subtractions that Cranelift lowers badly";
    EARLY_EXITS: "early-exits", Private, Keeps, early_exits::run, "Move the edges of early exits out of the way of the path that goes on";
    LAYOUT: "layout", Loops, Keeps, layout::run, "Order branch destinations for Cranelift's own passes";
}

impl Pass {
    fn crosses_calls(&self) -> bool {
        matches!(self.scope, Scope::Calls | Scope::Program)
    }
}

fn by_the_inliner(_: &mut Context) {
    unreachable!("a pass over calls needs more than a context");
}

impl Pass {
    /// Whether it works on one loop at a time.
    pub(super) fn visits_loops(&self) -> bool {
        !matches!(self.run, Run::Function(_))
    }
}

/// Names that stored pass lists may hold, of passes that no longer exist.
const RETIRED: &[&str] = &["guard-stores", "partial-unswitch", "sink"];

/// Passes that run in order. A stage of several rounds starts with loop passes, and ends as soon as
/// those transform nothing.
#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub passes: Vec<&'static Pass>,
    pub max_rounds: usize,
}

/// What a function goes through before its callers may inline it. No pass here may copy a loop,
/// since the caller would inherit the copies. A further round runs only if it inlines something.
///
/// - Calls on dead paths are not worth inlining.
/// - Slots come next, since they hide counters and conditions from everything else.
/// - A test at the top of a loop dominates the checks that it implies only until rotation.
/// - What forwarding leaves dead would slow every later pass, and mislead those that weigh size.
const SIMPLIFYING: &[&Pass] = &[
    &IPCP, &SIMPLIFY, &INLINE, &SIMPLIFY, &SLOTS, &GVN, &THREAD, &SIMPLIFY, &FORWARD, &IPCP, &GVN,
    &CHECKS, &CLEANUP,
];

/// What is hoisted from a header is not copied by rotation.
const PREPARE: &[&Pass] = &[&EXPAND, &COLD, &SELECT, &LICM, &ROTATE, &SIMPLIFY];

/// Each round takes the innermost level of a nest. An array in a slot may then have constant indices.
const FLATTEN: &[&Pass] = &[
    &UNROLL_FULLY,
    &DELETE_LOOPS,
    &SIMPLIFY,
    &GVN,
    &SLOTS,
    &FORWARD,
    &CHECKS,
    &CLEANUP,
];

/// A nest is plain only until its inner loop has been versioned.
const NESTS: &[&Pass] = &[&VECTORIZE_OUTER];

/// Each of the transforms that copy a loop gives hoisting and promotion more to do, and they
/// expose more conditions in turn. Versioning comes first since it peels as well.
const RESTRUCTURE: &[&Pass] = &[
    &SIDE_EXIT, &LICM, &PROMOTE, &VERSION, &LICM, &PROMOTE, &PEEL, &LICM, &PROMOTE, &UNSWITCH,
    &SIMPLIFY, &THREAD, &FORWARD, &CHECKS, &SIMPLIFY,
];
const FINISH: &[&Pass] = &[
    &WIDEN_CHECKS,
    &CLEANUP,
    &VECTORIZE,
    &MERGE_LOADS,
    &DEAD_STORES,
    &CLEANUP,
    &INDVARS,
    &UNROLL,
    &SLP,
    &CLEANUP,
    &DEMOTE,
    &ANCHOR,
    &LIVE_RANGES,
    &PEEPHOLE,
    &DISPATCH,
    &LAYOUT,
    &EARLY_EXITS,
];

/// The stages of the quick level.
const QUICK: [&[&Pass]; 2] = [&[&SLOTS], &[&SIMPLIFY, &ROTATE, &LICM, &PROMOTE]];

/// The passes to run, in order. Parses from `default`, `quick`, `none` or a list such as `rotate,licm`.
///
/// The default skips most of a large function that looks optimised already; `exhaustive` is the
/// same order of passes without that economy.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// The first stage simplifies and inlines. Callers inline what it leaves.
    pub(super) stages: Vec<Stage>,
    /// Whether passes skip what triage finds unpromising, and what is unchanged since their last run.
    pub(super) is_economical: bool,
    pub(super) is_quick: bool,
}

impl Default for Pipeline {
    fn default() -> Self {
        let stages = [
            (SIMPLIFYING, 3),
            (PREPARE, 1),
            (FLATTEN, 3),
            (NESTS, 1),
            (RESTRUCTURE, 3),
            (FINISH, 1),
        ];
        let stages = stages.map(|(passes, max_rounds)| Stage {
            passes: passes.to_vec(),
            max_rounds,
        });
        Self {
            stages: stages.into(),
            is_economical: true,
            is_quick: false,
        }
    }
}

impl Pipeline {
    /// The level for a JIT's lower tier. It inlines nothing, copies no loops, and looks only at small
    /// functions that have loops.
    pub fn quick() -> Self {
        let stages = QUICK.map(|passes| Stage {
            passes: passes.to_vec(),
            max_rounds: 1,
        });
        Self {
            stages: stages.into(),
            is_economical: true,
            is_quick: true,
        }
    }

    /// This pipeline with the named pass switched off.
    pub fn without(mut self, name: &str) -> Result<Self, Error> {
        if !RETIRED.contains(&name) {
            find(name)?;
        }
        self.stages
            .iter_mut()
            .for_each(|stage| stage.passes.retain(|pass| pass.name != name));
        Ok(self)
    }

    /// Whether it has a pass that works across functions.
    pub(crate) fn crosses_calls(&self) -> bool {
        (self.stages[0].passes.iter()).any(|pass| pass.crosses_calls())
    }

    /// Whether it has the `inline` pass.
    pub(crate) fn inlines(&self) -> bool {
        (self.stages[0].passes.iter()).any(|pass| pass.scope == Scope::Calls)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stages.iter().all(|stage| stage.passes.is_empty())
    }
}

impl FromStr for Pipeline {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        let mut passes: Vec<&Pass> = match list {
            "default" => return Ok(Self::default()),
            "quick" => return Ok(Self::quick()),
            "exhaustive" => {
                return Ok(Self {
                    is_economical: false,
                    ..Self::default()
                });
            }
            "none" => Vec::new(),
            _ => list
                .split(',')
                .filter(|name| !RETIRED.contains(name))
                .map(find)
                .collect::<Result<_, _>>()?,
        };
        // The first stage ends at the first loop pass that no inlining follows.
        let last_inline = passes.iter().rposition(|pass| pass.crosses_calls());
        let mut later = last_inline.unwrap_or(0)..passes.len();
        let first_loop_pass = later.find(|&index| passes[index].scope == Scope::Loops);
        let rest = passes.split_off(first_loop_pass.unwrap_or(passes.len()));
        let stages = [passes, rest].map(|passes| Stage {
            passes,
            max_rounds: 1,
        });
        Ok(Self {
            is_economical: false,
            is_quick: false,
            stages: stages.into(),
        })
    }
}

fn find(name: &str) -> Result<&'static Pass, Error> {
    let pass = Pass::ALL.iter().find(|pass| pass.name == name);
    pass.ok_or_else(|| Error::UnknownPass(name.to_owned()))
}
