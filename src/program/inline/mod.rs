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
//! [`splice`] keeps the side tables and polls. [`cost`] decides what pays.
//!
//! The time is linear in the code that is added, which a budget bounds for each caller.

mod body;
mod copy;
mod cost;
mod frame;
mod splice;

use crate::context::Context;
use crate::ir;
use crate::pipeline::{self, InlinedCall, Setup};
use crate::promises::{Callee, Reach};
use crate::remark::{Reason, Transform};
use body::Body;
use core::cmp::Reverse;
use cost::Frequency;
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{
    ExceptionTableData, ExternalName, FuncRef, Function, Inst, InstructionData, MemFlags, Opcode,
    ValueList,
};
use frame::Demand;
use rustc_hash::FxHashMap;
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
    /// How many calls it has, if it is needed for nothing else.
    pub callers: Option<u32>,
}

/// What callers know about a simplified function.
pub(crate) struct Summary {
    body: Result<Body, Reason>,
    /// If it may be part of a recursion, the least stack that it took on the way to the next level.
    level: Option<u32>,
}

/// The functions that have been simplified, and that calls are certain to reach.
pub(crate) type Summaries = FxHashMap<Callee, Summary>;

/// Inlines into one function.
pub(crate) struct Inliner<'a> {
    summaries: &'a Summaries,
    setup: Setup<'a>,
    /// The summary of each function that the caller imports, as far as they have been looked up.
    imports: PrimaryMap<FuncRef, Option<&'a Summary>>,
    /// The stack that the function took as it was given, and how much inlining has added.
    own_frame: u32,
    added_frame: u32,
    /// See [`Summary::level`]. It is known once the first calls have been chosen.
    level: Option<Option<u32>>,
    /// How much the function may still grow.
    budget: i32,
    sites: Vec<Site<'a>>,
    /// The indirect calls whose targets are known.
    known_targets: Vec<(Inst, FuncRef)>,
}

/// A call that could be inlined.
struct Candidate<'a> {
    site: Site<'a>,
    cost: i32,
    frequency: Frequency,
    level: Option<u32>,
}

impl<'a> Inliner<'a> {
    pub(crate) fn new(func: &Function, summaries: &'a Summaries, setup: Setup<'a>) -> Self {
        // A function that is mostly calls is small, and all that it does is in its callees.
        const SCALE: usize = 10;
        let growth = setup.options.growth;
        let share = func.dfg.num_insts().saturating_mul(growth.percent) / 100;
        let budget = (growth.instructions).saturating_add(share.saturating_mul(SCALE));
        Self {
            summaries,
            setup,
            imports: PrimaryMap::new(),
            own_frame: frame::of_input(func),
            added_frame: 0,
            level: None,
            budget: budget.try_into().unwrap_or(i32::MAX),
            sites: Vec::new(),
            known_targets: Vec::new(),
        }
    }

    /// What to keep of the function, now that it has been simplified.
    pub(crate) fn summarize(
        mut self,
        cx: &mut Context,
        traits: Traits,
        keeps_regions: bool,
    ) -> Summary {
        let level = self.level.unwrap_or_else(|| {
            self.look_up_imports(cx.func());
            let mut calls = calls(cx).into_iter();
            (calls.any(|call| self.may_recurse(cx, call))).then_some(self.own_frame)
        });
        Summary {
            body: Body::of(cx, traits, keeps_regions),
            level,
        }
    }

    fn look_up_imports(&mut self, func: &Function) {
        for (import, data) in func.dfg.ext_funcs.iter().skip(self.imports.len()) {
            // A patchable call may be switched off or redirected at run time.
            let name = Callee::imported_by(func, import).filter(|_| !data.patchable);
            (self.imports).push(name.and_then(|name| self.summaries.get(&name)));
        }
    }

    /// Whether `call` may lead back to the function that makes it.
    fn may_recurse(&self, cx: &Context, call: Inst) -> bool {
        let func = cx.func();
        let Some(import) = target(func, call) else {
            return true;
        };
        if let Some(summary) = self.imports[import] {
            return summary.level.is_some();
        }
        let effects = Callee::imported_by(func, import).and_then(|it| self.setup.callees.get(&it));
        !matches!(func.dfg.ext_funcs[import].name, ExternalName::LibCall(_))
            && effects.is_none_or(|effects| effects.writes == Reach::Anything)
            // What reports a fatal error does not run the program again.
            && !ir::ends_in_trap(func, ir::block_of(func, call))
    }

    /// Weighs `call`, whose callee has been simplified.
    fn weigh(
        &self,
        cx: &mut Context,
        call: Inst,
        summary: &'a Summary,
    ) -> Result<Candidate<'a>, Reason> {
        let body = summary.body.as_ref().map_err(|reason| *reason)?;
        body.check_site(cx, call)?;
        let block = ir::block_of(cx.func(), call);
        let frequency = match block {
            _ if cx.is_cold(block) => Frequency::Cold,
            _ if cx.structure().loop_of(block).is_some() => Frequency::Hot,
            _ => Frequency::Plain,
        };
        let cost = body.profile.cost(cx.func(), call);
        if !cost::pays(body, cost, frequency) {
            return Err(Reason::Unprofitable);
        }
        Ok(Candidate {
            site: Site { call, body },
            cost,
            frequency,
            level: summary.level,
        })
    }

    /// Takes the best of `candidates` that the budgets allow.
    fn admit(&mut self, cx: &mut Context, mut candidates: Vec<Candidate<'a>>, recurs: bool) {
        let mut order: Vec<usize> = (0..candidates.len()).collect();
        order.sort_by_key(|&index| (Reverse(candidates[index].frequency), candidates[index].cost));
        // A recursion through an inlined callee took that callee's frame as well.
        let through_callees = candidates.iter().filter_map(|it| it.level).min();
        let beyond = if recurs { Some(0) } else { through_callees };
        let mut level = beyond.map(|bytes| self.own_frame.saturating_add(bytes));
        let mut verdicts = self.fit(cx, &candidates, &order, level);
        let stays = |(it, verdict): (&Candidate, &Result<(), Reason>)| {
            it.level.is_some() && verdict.is_err()
        };
        if !recurs && candidates.iter().zip(&verdicts).any(stays) {
            level = Some(self.own_frame);
            verdicts = self.fit(cx, &candidates, &order, level);
        }
        self.level.get_or_insert(level);

        let mut demand = Demand::default();
        for (candidate, verdict) in candidates.drain(..).zip(verdicts) {
            let Site { call, body } = candidate.site;
            if let Err(reason) = verdict {
                cx.decline(Transform::Inline, None, Some(call), reason);
            } else if cx.attempt(Transform::Inline, None, Some(call)) {
                self.budget -= charge(cx.func(), candidate.site);
                demand = demand.and(body.demand);
                self.sites.push(candidate.site);
            }
        }
        self.added_frame += demand.bytes();
    }

    /// Which of `candidates` fit the budgets, if they are taken in `order`.
    fn fit(
        &self,
        cx: &Context,
        candidates: &[Candidate],
        order: &[usize],
        level: Option<u32>,
    ) -> Vec<Result<(), Reason>> {
        // Far more than `ir::is_editable` accepts would overflow the table of flags.
        const MAX_FLAGS: u32 = 4000;
        let allowance = frame::allowance(self.own_frame, self.level.unwrap_or(level));
        let allowance = allowance.saturating_sub(self.added_frame);
        let has_room_for_flags = !(cx.func().dfg.mem_flags).is_valid(MemFlags::from_u32(MAX_FLAGS));
        let (mut budget, mut demand, mut regions) = (self.budget, Demand::default(), 0);
        let mut verdicts = vec![Ok(()); candidates.len()];
        for &index in order {
            let site = candidates[index].site;
            let (charge, together) = (charge(cx.func(), site), demand.and(site.body.demand));
            let more_regions = regions + site.body.func.dfg.alias_regions.len() as u32;
            if charge > budget || !has_room_for_flags || more_regions > MAX_FLAGS {
                verdicts[index] = Err(Reason::Budget);
            } else if together.bytes() > allowance {
                verdicts[index] = Err(Reason::Stack);
            } else {
                (budget, demand, regions) = (budget - charge, together, more_regions);
            }
        }
        verdicts
    }
}

impl pipeline::Inliner for Inliner<'_> {
    fn has_callees(&mut self, func: &Function) -> bool {
        self.look_up_imports(func);
        (self.imports.values().flatten()).any(|summary| summary.body.is_ok())
    }

    fn choose(&mut self, cx: &mut Context) -> bool {
        let is_first_round = self.level.is_none();
        self.look_up_imports(cx.func());
        let (mut candidates, mut recurs) = (Vec::new(), false);
        for call in calls(cx) {
            let import = target(cx.func(), call);
            let is_news = import.is_some()
                && is_indirect(cx.func(), call)
                && cx.attempt(Transform::Devirtualize, None, Some(call));
            if is_news {
                self.known_targets
                    .extend(import.map(|import| (call, import)));
            }
            let is_open = is_news || is_first_round && !is_indirect(cx.func(), call);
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
        self.admit(cx, candidates, recurs);
        !self.sites.is_empty() || !self.known_targets.is_empty()
    }

    fn inline(&mut self, cx: &mut Context, inlined: &mut Vec<InlinedCall>) {
        for (call, import) in self.known_targets.drain(..) {
            make_direct(cx.func, call, import);
        }
        inlined.extend(self.sites.iter().map(|&Site { call, .. }| {
            let import = target(cx.func(), call).expect("the call is direct");
            InlinedCall {
                callee: Callee::imported_by(cx.func(), import).expect("it has a summary"),
                call: (cx.tables.inst_marks[call].original.expand()).unwrap_or(call),
                srcloc: cx.func().srcloc(call),
            }
        }));
        splice::run(cx, &self.sites);
        self.sites.clear();
    }
}

/// What inlining at `site` takes from the budget. Moving a callee into its only caller is free, but
/// each call in it gets the handlers and the stack map of this one.
fn charge(func: &Function, Site { call, body }: Site) -> i32 {
    let handlers = match func.dfg.insts[call].exception_table() {
        Some(table) => func.dfg.exception_tables[table].all_branches(),
        None => &[],
    };
    let handlers = (handlers.iter()).map(|it| 1 + it.len(&func.dfg.value_lists));
    let roots = func.dfg.user_stack_map_entries(call).map_or(0, <[_]>::len);
    let tables = (handlers.sum::<usize>() + roots).saturating_mul(body.profile.calls);
    let code = match body.traits.callers {
        Some(1) => 0,
        _ => body.profile.cost(func, call).max(0),
    };
    code.saturating_add(tables.try_into().unwrap_or(i32::MAX))
}

/// The calls of the reachable blocks, those of each block in their order.
fn calls(cx: &Context) -> Vec<Inst> {
    let func = cx.func();
    if func.dfg.signatures.is_empty() {
        return Vec::new();
    }
    let blocks = (func.layout.blocks()).filter(|&block| cx.graph().is_reachable(block));
    let insts = blocks.flat_map(|block| func.layout.block_insts(block));
    let is_call = |opcode: Opcode| opcode.is_call() && opcode != Opcode::StackSwitch;
    insts.filter(|&it| is_call(ir::opcode(func, it))).collect()
}

fn is_indirect(func: &Function, call: Inst) -> bool {
    matches!(
        func.dfg.insts[call],
        InstructionData::CallIndirect { .. } | InstructionData::TryCallIndirect { .. }
    )
}

/// The function that `call` reaches, if it is direct or could be.
fn target(func: &Function, call: Inst) -> Option<FuncRef> {
    let dfg = &func.dfg;
    if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
        dfg.insts[call]
    {
        return Some(func_ref);
    }
    let address = ir::defining_inst(func, dfg.inst_args(call)[0])?;
    let InstructionData::FuncAddr { func_ref, .. } = dfg.insts[address] else {
        return None;
    };
    let (callee, signature) = (&dfg.ext_funcs[func_ref], dfg.call_signature(call)?);
    let is_alike = dfg.signatures[callee.signature] == dfg.signatures[signature];
    (is_alike && !callee.patchable).then_some(func_ref)
}

/// Has the indirect `call` name its target.
fn make_direct(func: &mut Function, call: Inst, func_ref: FuncRef) {
    let dfg = &mut func.stencil.dfg;
    let args: SmallVec<[_; 8]> = dfg.inst_variable_args(call).into();
    let args = ValueList::from_slice(&args, &mut dfg.value_lists);
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::TryCallIndirect { exception, .. } => {
            // The verifier wants the table to name the callee's own signature.
            let table = &dfg.exception_tables[exception];
            let signature = dfg.ext_funcs[func_ref].signature;
            dfg.exception_tables[exception] =
                ExceptionTableData::new(signature, *table.normal_return(), table.items());
            InstructionData::TryCall {
                opcode: Opcode::TryCall,
                args,
                func_ref,
                exception,
            }
        }
        data => InstructionData::Call {
            opcode: match data.opcode() {
                Opcode::CallIndirect => Opcode::Call,
                _ => Opcode::ReturnCall,
            },
            args,
            func_ref,
        },
    };
}
