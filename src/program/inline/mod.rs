//! Replaces calls with the bodies of their callees.
//!
//! ```text
//! function %bump(i64) {               function %caller() -> i64 {      function %caller() -> i64 {
//! block0(v0: i64):                        v0 = stack_addr ss0              v0 = stack_addr ss0
//!     v1 = load.i64 v0                    ...                    ==>       ...
//!     ...                                 call fn0(v0)                     v3 = load.i64 v0
//! ```
//!
//! Functions are simplified callees first, so a caller takes in bodies that have already been
//! cleared of slots and had their own calls inlined. Nothing that it takes in is inlined into again,
//! except where a call's target becomes known, so recursion ends.
//!
//! Inlining shows only in a backtrace. [`body`] refuses the callees for which it would show
//! otherwise, [`copy`] drops the flags that do not hold in a caller, [`frame`] bounds the stack, and
//! [`splice`] keeps the side tables and polls. [`cost`] decides what pays, and [`allowance`] what fits.
//!
//! The time is linear in the code that is added, which a budget bounds for each caller.

mod allowance;
mod body;
mod calls;
mod copy;
mod cost;
mod excerpt;
mod frame;
mod splice;
mod srcloc;

use super::constants::{self, Constants, ReadOnlyData};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::ir::{self, Effect};
use crate::pipeline::{self, InlinedCall, Setup};
use crate::promises::{CallEffects, Callee, Reach};
use crate::remark::{Reason, Transform};
use alloc::vec::Vec;
use allowance::{Allowance, Candidate};
use body::Body;
use calls::{calls, is_indirect, make_direct, marks_its_frame, target};
use core::mem;
use cost::{Estimate, Frequency};
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, Opcode, Type};
use excerpt::Excerpt;
use smallvec::SmallVec;
use splice::Site;

/// What a front end knows about whether a function should be inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hint {
    /// Nothing.
    #[default]
    None,
    /// It is likely to pay, as with `inline` in C or `#[inline]` in Rust.
    Inline,
    /// Inline it whatever it gains, where that is legal and within the budget.
    Always,
    /// Do not inline it.
    Never,
}

/// What is known of a function from outside.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traits {
    pub hint: Hint,
    /// How many calls its batch makes to it.
    pub callers: u32,
    /// Whether it is needed for nothing but those.
    pub is_disposable: bool,
}

impl Traits {
    /// Whether inlining it copies nothing.
    fn is_moved(self) -> bool {
        self.is_disposable && self.callers == 1
    }
}

/// What callers know about a simplified function.
pub(crate) struct Summary {
    body: Result<Body, Reason>,
    early_returns: Option<Body>,
    results: Constants,
    returns: SmallVec<[Type; 2]>,
    /// If it may be part of a recursion, the least stack that it took on the way to the next level.
    level: Option<u32>,
    /// The size of all that was copied on the way into it, counted each time.
    copied: i32,
}

/// What is known of the functions and data beside the one at hand.
#[derive(Default)]
pub(crate) struct Program {
    /// The functions that have been simplified, and that calls are certain to reach.
    pub summaries: FxHashMap<Callee, Summary>,
    pub data: ReadOnlyData,
}

/// Inlines into one function, and brings in constants.
pub(crate) struct Inliner<'a> {
    program: &'a Program,
    setup: Setup<'a>,
    traits: Traits,
    /// The constants that all calls pass, until they have been propagated.
    arguments: Constants,
    /// The summary of each function that the caller imports, as far as they have been looked up.
    imports: PrimaryMap<FuncRef, Option<&'a Summary>>,
    allowance: Allowance,
    copied: i32,
    is_first_round: bool,
    chosen: Vec<Candidate<'a>>,
    /// The indirect calls whose targets are known.
    known_targets: Vec<(Inst, FuncRef)>,
}

impl<'a> Inliner<'a> {
    pub(crate) fn new(
        func: &Function,
        traits: Traits,
        arguments: Constants,
        program: &'a Program,
        setup: Setup<'a>,
    ) -> Self {
        Self {
            program,
            setup,
            traits,
            arguments,
            imports: PrimaryMap::new(),
            allowance: Allowance::new(func, setup.options.growth),
            copied: 0,
            is_first_round: true,
            chosen: Vec::new(),
            known_targets: Vec::new(),
        }
    }

    /// What to keep of the function, now that it has been simplified.
    pub(crate) fn summarize(mut self, cx: &mut Context) -> Summary {
        if self.is_first_round {
            self.look_up_imports(cx.func());
            let recurs = calls(cx).into_iter().any(|call| self.may_recurse(cx, call));
            self.allowance.admit(cx, Vec::new(), recurs);
        }
        let (mut body, mut early_returns) = (Err(Reason::NeverInline), None);
        if self.setup.options.pipeline.inlines() {
            let whole = Excerpt::whole(cx);
            body = Body::of(cx, &whole, self.traits);
            let may_be_too_large = match &body {
                Ok(body) => body.shape.size > cost::threshold(body, Frequency::Plain, true),
                Err(reason) => *reason == Reason::Unprofitable,
            };
            if may_be_too_large {
                let excerpt = Excerpt::early_returns(cx, &whole);
                let traits = Traits::default();
                early_returns = excerpt.and_then(|it| Body::of(cx, &it, traits).ok());
            }
        }
        Summary {
            body,
            early_returns,
            results: constants::results_of(cx),
            returns: cx
                .func()
                .signature
                .returns
                .iter()
                .map(|it| it.value_type)
                .collect(),
            level: self.allowance.level(),
            copied: self.copied,
        }
    }

    fn look_up_imports(&mut self, func: &Function) {
        for (import, data) in func.dfg.ext_funcs.iter().skip(self.imports.len()) {
            // A patchable call may be switched off or redirected at run time.
            let name = Callee::imported_by(func, import).filter(|_| !data.patchable);
            (self.imports).push(name.and_then(|name| self.program.summaries.get(&name)));
        }
    }

    /// Whether `call` may lead back to the function that makes it.
    fn may_recurse(&self, cx: &Context, call: Inst) -> bool {
        let func = cx.func();
        if let Some(summary) = target(func, call).and_then(|import| self.imports[import]) {
            return summary.level.is_some();
        }
        let is_harmless = matches!(cx.effect(call), Effect::Call(callee)
            if callee.writes != Reach::Anything && !callee.inferred);
        // What reports a fatal error does not run the program again.
        !is_harmless && !ir::ends_in_trap(func, ir::block_of(func, call))
    }

    /// Weighs `call`, whose callee has been simplified.
    fn weigh(
        &self,
        cx: &mut Context,
        call: Inst,
        summary: &'a Summary,
    ) -> Result<Candidate<'a>, Reason> {
        let block = ir::block_of(cx.func(), call);
        let frequency = match block {
            _ if cx.is_cold(block) => Frequency::Cold,
            _ if cx.structure().loop_of(block).is_some() => Frequency::Hot,
            _ => Frequency::Plain,
        };
        let candidate = |body, estimate, level| Candidate {
            call,
            body,
            estimate,
            frequency,
            level,
            copied: summary.copied,
        };
        let whole = summary.body.as_ref().map_err(|it| *it).and_then(|body| {
            body.check_site(cx, call)?;
            let may_move = self.may_take_in(cx, block, frequency, summary, body);
            let threshold = cost::threshold(body, frequency, may_move);
            let estimate = cost::estimate(body, cx.func(), call, threshold);
            Ok(candidate(
                body,
                estimate.ok_or(Reason::Unprofitable)?,
                summary.level,
            ))
        });
        let (Err(Reason::Unprofitable), Some(body)) = (&whole, &summary.early_returns) else {
            return whole;
        };
        // A test that is made twice has to pay for itself, which takes a loop or a rare detour.
        let detour = ir::block_of(&body.func, body.detour.expect("it is an excerpt"));
        let pays = frequency == Frequency::Hot
            || frequency == Frequency::Plain && body.func.layout.is_cold(detour);
        if !pays || ir::opcode(cx.func(), call) != Opcode::Call {
            return whole;
        }
        body.check_site(cx, call)?;
        let estimate = Estimate {
            growth: body.shape.size,
            cost: body.shape.size,
            excerpt: None,
        };
        // The call stays, and a recursion through it takes this frame as it did before.
        Ok(candidate(body, estimate, summary.level.map(|_| 0)))
    }

    /// Whether `body`, however large, should move into `block` if that makes its only call.
    fn may_take_in(
        &self,
        cx: &mut Context,
        block: Block,
        frequency: Frequency,
        summary: &Summary,
        body: &Body,
    ) -> bool {
        /// Code is simplified again each time that it moves, so a long chain would take quadratic time.
        const MAX_MOVES: i32 = 8;
        const SLACK: i32 = 1000;
        /// A function of up to this size may be inlined in turn.
        const SMALL: usize = 150;
        if summary.copied > MAX_MOVES * body.shape.size + SLACK {
            return false;
        }
        // The slow path of a small function that has many callers is best left out of it.
        let is_wanted_small = self.traits.callers > 1 && cx.budget.size() <= SMALL;
        !is_wanted_small || frequency == Frequency::Hot || always_runs(cx, block)
    }
}

impl pipeline::Inliner for Inliner<'_> {
    fn expects_to_move(&self) -> bool {
        self.traits.is_moved()
            && self.traits.hint != Hint::Never
            && self.setup.options.pipeline.inlines()
    }

    fn has_work(&mut self, func: &Function) -> bool {
        self.look_up_imports(func);
        let is_of_use =
            |it: &&Summary| it.body.is_ok() || it.early_returns.is_some() || !it.results.is_empty();
        self.imports.values().flatten().any(is_of_use)
            || !self.arguments.is_empty()
            || !self.program.data.is_empty() && !func.global_values.is_empty()
    }

    fn propagate_constants(&mut self, cx: &mut Context) {
        self.look_up_imports(cx.func());
        let func = cx.func();
        let params = func
            .dfg
            .block_params(func.layout.entry_block().expect("it has a body"));
        let arguments = self.arguments.drain(..);
        let mut known: FxHashMap<_, _> = arguments.map(|(at, bits)| (params[at], bits)).collect();
        // The callee may have learnt its result from a branch, which must not fold a Spectre guard.
        let mut summaries = self.imports.values().flatten();
        if cx.guards.is_empty() && summaries.any(|summary| !summary.results.is_empty()) {
            for call in calls(cx) {
                let summary = target(func, call).and_then(|import| self.imports[import]);
                let Some(summary) = summary.filter(|it| it.returns_as(func, call)) else {
                    continue;
                };
                let results = func.dfg.inst_results(call);
                known.extend((summary.results.iter()).map(|&(at, bits)| (results[at], bits)));
            }
        }
        constants::substitute(cx, &known);
        constants::fold_loads(cx, &self.program.data);
    }

    fn choose(&mut self, cx: &mut Context) -> bool {
        let is_first_round = mem::take(&mut self.is_first_round);
        if !is_first_round && !has_function_address(cx.func()) {
            return false;
        }
        self.look_up_imports(cx.func());
        let (mut candidates, mut recurs) = (Vec::new(), false);
        for call in calls(cx) {
            let (import, was_indirect) = (target(cx.func(), call), is_indirect(cx.func(), call));
            // A declaration about an indirect call would be lost.
            let is_declared =
                matches!(cx.effect(call), Effect::Call(it) if *it != CallEffects::UNKNOWN);
            let is_news = import.is_some()
                && was_indirect
                && !is_declared
                && cx.attempt(Transform::Devirtualize, None, Some(call));
            if is_news {
                (self.known_targets).extend(import.map(|import| (call, import)));
            }
            let is_open = is_news || is_first_round && !was_indirect;
            let summary = import.and_then(|import| self.imports[import]);
            match summary
                .filter(|_| is_open)
                .map(|it| self.weigh(cx, call, it))
            {
                Some(Ok(candidate)) => {
                    candidates.push(candidate);
                    continue;
                }
                Some(Err(reason)) => cx.decline(Transform::Inline, None, Some(call), reason),
                None => {}
            }
            recurs = recurs || is_first_round && self.may_recurse(cx, call);
        }
        if !candidates.is_empty() && marks_its_frame(cx.func()) {
            for candidate in candidates.drain(..) {
                cx.decline(
                    Transform::Inline,
                    None,
                    Some(candidate.call),
                    Reason::OwnFrame,
                );
            }
        }
        self.chosen = self.allowance.admit(cx, candidates, recurs);
        !self.chosen.is_empty() || !self.known_targets.is_empty()
    }

    fn inline(&mut self, cx: &mut Context, inlined: &mut Vec<InlinedCall>) {
        for (call, import) in self.known_targets.drain(..) {
            make_direct(cx.func, call, import);
        }
        let chosen = mem::take(&mut self.chosen);
        let pruned: Vec<_> = (chosen.iter())
            .map(|it| Some(it.body.prune(it.estimate.excerpt.as_ref()?)))
            .collect();
        let mut sites = Vec::with_capacity(chosen.len());
        for (candidate, pruned) in chosen.iter().zip(&pruned) {
            let (call, body) = (candidate.call, pruned.as_ref().unwrap_or(candidate.body));
            let import = target(cx.func(), call).expect("the call is direct");
            inlined.push(InlinedCall {
                callee: Callee::imported_by(cx.func(), import).expect("it has a summary"),
                call: (cx.tables.inst_marks[call].original.expand()).unwrap_or(call),
                srcloc: cx.func().srcloc(call),
            });
            if body.traits.is_moved() {
                self.copied = self
                    .copied
                    .saturating_add(candidate.copied + body.shape.size);
            }
            sites.push(Site { call, body });
        }
        splice::run(cx, &sites);
    }
}

impl Summary {
    /// Whether `call` has results of its own, and of the types that the callee returns.
    fn returns_as(&self, func: &Function, call: Inst) -> bool {
        let results = func.dfg.inst_results(call).iter();
        (results.map(|&result| func.dfg.value_type(result))).eq(self.returns.iter().copied())
    }
}

/// Whether every return of the function comes after `block`.
fn always_runs(cx: &mut Context, block: Block) -> bool {
    let (structure, func) = (cx.structure(), cx.func());
    let mut returns =
        (structure.rpo()).filter(|&it| ir::opcode(func, ir::terminator(func, it)).is_return());
    returns.all(|exit| structure.dominates(block, exit))
}

fn has_function_address(func: &Function) -> bool {
    body::all_insts(func).any(|inst| ir::opcode(func, inst) == Opcode::FuncAddr)
}
