//! Proposes the changes that might lift a refusal, and that the code does not plainly belie.

use super::advice::{Change, Effects, import_name};
use super::fate::{Fates, Loops};
use super::findings::{Finding, Obstacle, Topic};
use super::program::{Kind, Place, Program, import_of, slot_under};
use clif_opt::ir::{self, Access};
use clif_opt::{Callee, Reason, Transform};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Inst, Opcode, Value, ValueDef};

/// Regions are suggested only for a loop of up to this many instructions.
const MAX_REGION_LOOP: usize = 400;

/// How many values are searched for the parameters behind an address.
const MAX_TRACED: usize = 32;

const KEEPS_NO_POINTER: Effects = ("keeps no pointer that it is given", "no-capture");
const TOUCHES_ARGUMENTS: Effects = (
    "touches only what its arguments point to, and keeps no pointer",
    "reads(arguments) writes(arguments) no-capture",
);
const ONLY_READS: Effects = ("writes no memory", "read-only");
const IS_PURE: Effects = ("only computes its result", "pure");

/// The changes that might free `finding`, those that claim least first.
pub fn candidates(fates: &Fates, finding: &Finding) -> Vec<Change> {
    let mut search = Search {
        fates,
        program: fates.loops.trace.program,
        finding,
        found: Vec::new(),
    };
    match finding.obstacle {
        Some(Obstacle::PassedOver | Obstacle::Refused(Reason::Skipped)) => {
            return vec![Change::Exhaustive];
        }
        Some(Obstacle::Refused(Reason::Carried | Reason::Unprofitable)) if !finding.is_missed() => {
            match finding.transform {
                Some(Transform::VectorizeLoop) => search.reorder_sums(),
                // The stores are kept only because something in the loop may trap.
                Some(Transform::PromoteWriteThrough) => search.lift(Reason::Observed),
                _ => {}
            }
        }
        Some(Obstacle::Refused(reason)) if finding.is_missed() || reason == Reason::Poll => {
            search.lift(reason)
        }
        _ => {}
    }
    search.found
}

struct Search<'a> {
    fates: &'a Fates<'a>,
    program: &'a Program<'a>,
    finding: &'a Finding,
    found: Vec<Change>,
}

impl Search<'_> {
    fn lift(&mut self, reason: Reason) {
        let (subject, blocker) = (self.finding.place.as_ref(), self.finding.blocker.as_ref());
        let own = self.access(subject);
        match reason {
            Reason::NoSpeculation => self.found.push(Change::EnableLicm),
            Reason::Unprofitable if self.finding.transform == Some(Transform::Inline) => {
                self.found
                    .extend(self.callee(subject).map(Change::InlineAlways));
            }
            Reason::Poll | Reason::Polling | Reason::Stale => {
                let condition = "no other thread touches the memory that it uses";
                self.promise(condition, "unshared(all)".to_owned());
            }
            Reason::Observed => {
                if let Some((at, access)) = self.access(blocker).filter(|it| it.1.may_trap()) {
                    (self.found).push(Change::Flags(
                        at,
                        access.inst,
                        "that access cannot fault",
                        "notrap",
                    ));
                }
                self.promise(
                    "nothing reads memory after a trap",
                    "traps-are-fatal".to_owned(),
                );
                self.call_changes(blocker, &[&IS_PURE]);
            }
            Reason::Unsafe => {
                if let Some((at, load)) = own.filter(|it| !it.1.is_store) {
                    self.dereferenceable();
                    let condition = "its address is valid wherever it can be computed";
                    self.found
                        .push(Change::Flags(at, load.inst, condition, "notrap can_move"));
                }
            }
            Reason::Escapes => self.call_changes(blocker, &[&KEEPS_NO_POINTER, &TOUCHES_ARGUMENTS]),
            _ if blocker.is_none() || self.is_true_dependence() => {}
            _ => {
                self.no_alias();
                self.call_changes(blocker, &[&TOUCHES_ARGUMENTS, &ONLY_READS, &IS_PURE]);
                self.cold();
                self.regions();
                self.readonly();
            }
        }
    }

    fn access(&self, place: Option<&Place>) -> Option<(usize, Access)> {
        let place = place?;
        Some((
            place.function,
            Access::of(self.program.func(place.function), place.inst?)?,
        ))
    }

    /// The subject or the blocker as the output has it, where slots no longer hide its address.
    fn copy(&self, which: usize) -> Option<Access> {
        Access::of(self.fates.loops.func, self.finding.copies[which]?)
    }

    fn callee(&self, place: Option<&Place>) -> Option<usize> {
        let func = self.program.func(place?.function);
        self.program
            .definition(&Callee::imported_by(func, import_of(func, place?.inst?)?)?)
    }

    fn promise(&mut self, condition: &str, words: String) {
        let change = Change::Promise(self.fates.loops.trace.index, condition.to_owned(), words);
        if !self.found.contains(&change) {
            self.found.push(change);
        }
    }

    /// Whether the subject and its blocker plainly touch the same bytes, so that no promise is true.
    fn is_true_dependence(&self) -> bool {
        (self.copy(0).zip(self.copy(1))).is_some_and(|(own, other)| overlap(&own, &other))
    }

    fn no_alias(&mut self) {
        let [own, other] = [0, 1].map(|it| {
            self.copy(it)
                .map_or(Vec::new(), |it| self.roots(it.pointer))
        });
        for param in own
            .iter()
            .chain(&other)
            .filter(|it| !own.contains(it) || !other.contains(it))
        {
            let condition = format!("what {param} points to is reached through no other pointer");
            self.promise(&condition, format!("no-alias({param})"));
        }
    }

    fn reorder_sums(&mut self) {
        let Loops {
            func, structure, ..
        } = &self.fates.loops;
        let mut carried = structure
            .loops()
            .flat_map(|lp| func.dfg.block_params(structure.header(lp)));
        if carried.any(|&param| func.dfg.value_type(param).is_float()) {
            let condition = "its floating-point sums may be rounded differently";
            self.promise(condition, "reorder-float-sums".to_owned());
        }
    }

    fn dereferenceable(&mut self) {
        if let Some(load) = self.copy(0).filter(|it| it.offset >= 0)
            && self.roots(load.pointer) == [load.pointer]
        {
            let (param, size) = (load.pointer, load.offset as u32 + load.size());
            let condition = format!("{param} always points to at least {size} bytes");
            self.promise(&condition, format!("dereferenceable({param}, {size})"));
        }
    }

    /// The function's parameters from which sums lead to `pointer`.
    fn roots(&self, pointer: Value) -> Vec<Value> {
        let (func, structure) = (self.fates.loops.func, &self.fates.loops.structure);
        let (mut seen, mut roots) = (vec![func.dfg.resolve_aliases(pointer)], Vec::new());
        for position in 0..MAX_TRACED {
            let Some(&value) = seen.get(position) else {
                break;
            };
            let mut inputs = Vec::new();
            match func.dfg.value_def(value) {
                ValueDef::Result(inst, _) if ir::opcode(func, inst) == Opcode::Iadd => {
                    inputs.extend(ir::arguments(func, inst));
                }
                ValueDef::Param(block, index) => match structure.dominators.idom(block) {
                    None => roots.push(value),
                    Some(above) => {
                        let (calls, pool) =
                            (ir::destinations(func, above).iter(), &func.dfg.value_lists);
                        let calls = calls.filter(|call| call.block(pool) == block);
                        inputs.extend(calls.filter_map(|it| it.args(pool).nth(index)?.as_value()));
                    }
                },
                _ => {}
            }
            inputs.retain(|input| !seen.contains(input));
            seen.extend(inputs);
        }
        roots
    }

    /// What can be said about the callee of the call at `place`.
    fn call_changes(&mut self, place: Option<&Place>, effects: &[&'static Effects]) {
        if let Some(callee) = self.callee(place) {
            let mut comments = self.program.file.functions[callee].comments.iter();
            let is_open =
                !comments.any(|it| matches!(it.body(), "inline: never" | "inline: always"));
            return self
                .found
                .extend(is_open.then_some(Change::InlineAlways(callee)));
        }
        let Some(&Place {
            function,
            inst: Some(call),
            ..
        }) = place
        else {
            return;
        };
        let func = self.program.func(function);
        let Some(import) = import_of(func, call) else {
            return;
        };
        if Callee::imported_by(func, import).is_none_or(|it| self.program.has_declared_effects(&it))
        {
            return;
        }
        // A callee that has no result is called for what it writes.
        let has_result = !func.dfg.signatures[func.dfg.ext_funcs[import].signature]
            .returns
            .is_empty();
        let can_hold = |it: &&&Effects| has_result || ![ONLY_READS, IS_PURE].contains(it);
        (self.found).extend(
            effects
                .iter()
                .filter(can_hold)
                .map(|it| Change::Effects(function, import, it)),
        );
    }

    /// Marks the block of a blocking call cold, if an iteration can do without it.
    fn cold(&mut self) {
        let Some(&Place {
            function,
            inst: Some(call),
            ..
        }) = self.finding.blocker.as_ref()
        else {
            return;
        };
        let (func, loops) = (self.program.func(function), self.program.loops(function));
        let block = ir::block_of(func, call);
        let Some(lp) = loops.loop_of(block) else {
            return;
        };
        let mut latches = loops.rpo().filter(|&from| {
            let mut calls = ir::destinations(func, from).iter();
            loops.contains(lp, from)
                && calls.any(|it| it.block(&func.dfg.value_lists) == loops.header(lp))
        });
        if Kind::of(func, call) == Some(Kind::Call)
            && !func.layout.is_cold(block)
            && latches.any(|latch| !loops.dominates(block, latch))
        {
            self.found.push(Change::Cold(function, block));
        }
    }

    /// The accesses of the smallest loop around the subject and its blocker.
    fn neighbours(&self, at: usize, own: &Access) -> Option<Vec<Access>> {
        let blocker = self
            .finding
            .blocker
            .as_ref()
            .filter(|it| it.function == at)?
            .inst?;
        let (func, loops) = (self.program.func(at), self.program.loops(at));
        let mut lp = loops.loop_of(ir::block_of(func, own.inst))?;
        while !loops.contains(lp, ir::block_of(func, blocker)) {
            lp = loops.parent(lp)?;
        }
        let blocks = loops.rpo().filter(|&block| loops.contains(lp, block));
        let insts = blocks.flat_map(|block| func.layout.block_insts(block));
        let insts: Vec<_> = insts.take(MAX_REGION_LOOP + 1).collect();
        let accesses = insts.iter().filter_map(|&inst| Access::of(func, inst));
        (insts.len() <= MAX_REGION_LOOP).then(|| accesses.collect())
    }

    /// Whether `other`, of the same function as the subject, plainly touches its bytes.
    fn shares_bytes(&self, own: &Access, other: &Access) -> bool {
        let (func, trace) = (self.fates.loops.func, self.fates.loops.trace);
        let twin = self.finding.copies[0].and_then(|copy| {
            let source = clif_opt::lineage::Source {
                entity: other.inst,
                ..trace.lineage.inst(copy)
            };
            Some((
                self.copy(0)?,
                Access::of(func, *self.fates.copies.get(&source)?.first()?)?,
            ))
        });
        overlap(own, other) || twin.is_some_and(|(own, other)| overlap(&own, &other))
    }

    fn regions(&mut self) {
        let Some((at, own)) = self.access(self.finding.place.as_ref()) else {
            return;
        };
        // An inlined function's regions mean nothing in its caller.
        if !self.finding.subject.calls.is_empty()
            || self.access(self.finding.blocker.as_ref()).is_none()
        {
            return;
        }
        let Some(all) = self.neighbours(at, &own) else {
            return;
        };
        let (same, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| self.shares_bytes(&own, it));
        let func = self.program.func(at);
        let needs_region =
            |it: &&Access| it.region().is_none() && slot_under(func, it.pointer).is_none();
        let others = others.into_iter().filter(needs_region).map(|it| it.inst);
        let change = Change::Regions(
            at,
            same.iter().map(|it| it.inst).collect(),
            others.collect(),
        );
        self.found.push(change);
    }

    fn readonly(&mut self) {
        let Some((at, load)) = self.access(self.finding.place.as_ref()) else {
            return;
        };
        let func = self.program.func(at);
        let stores = (0..func.dfg.num_insts()).filter_map(|it| Access::of(func, Inst::new(it)));
        // The flag is about the whole call, so a store to what may be the same field belies it.
        let belies = |it: Access| {
            it.is_store
                && (it.offset, it.ty) == (load.offset, load.ty)
                && (load.offset != 0 || self.shares_bytes(&load, &it))
        };
        if matches!(self.finding.subject.topic, Topic::Inst(_))
            && !load.is_store
            && !load.flags.readonly()
            && slot_under(func, load.pointer).is_none()
            && !stores.into_iter().any(belies)
        {
            let condition = "these bytes never change while the function runs";
            self.found
                .push(Change::Flags(at, load.inst, condition, "readonly"));
        }
    }
}

fn overlap(a: &Access, b: &Access) -> bool {
    let distance = i64::from(b.offset) - i64::from(a.offset);
    a.pointer == b.pointer && (1 - i64::from(b.size())..i64::from(a.size())).contains(&distance)
}

/// Why nothing can be declared about the call at `place`, if that is so.
pub fn about_call(program: &Program, place: &Place) -> Option<String> {
    let (func, call) = (program.func(place.function), place.inst?);
    if Kind::of(func, call) != Some(Kind::Call) {
        return None;
    }
    let Some(import) = import_of(func, call) else {
        return Some(
            "nothing is known of an indirect call's effects, and none can be declared".into(),
        );
    };
    let name = import_name(func, import);
    let Some(callee) = Callee::imported_by(func, import) else {
        return Some(format!("the effects of {name} are built in"));
    };
    if program.has_declared_effects(&callee) {
        return Some(format!("the effects of {name} are declared already"));
    }
    let at = program.definition(&callee)?;
    let body = program.func(at);
    let mut insts = (program.loops(at).rpo()).flat_map(|block| body.layout.block_insts(block));
    let cause = insts.find(|&inst| match Access::of(body, inst) {
        Some(access) => access.is_store && slot_under(body, access.pointer).is_none(),
        None => matches!(Kind::of(body, inst), Some(Kind::Call | Kind::Barrier)),
    });
    let cause = cause.and_then(|inst| program.place(at, inst));
    let cause = cause.map_or(String::new(), |it| format!(", which has {}", it.mention()));
    Some(format!(
        "the effects of {name} are inferred from its body{cause}"
    ))
}
