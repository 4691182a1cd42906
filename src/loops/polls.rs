//! Finds the loads through which another thread may stop a loop.
//!
//! Cranelift has no `volatile`, so embedders poll with plain loads, and only their use gives them
//! away. A condition is *steady* if nothing on the loop's hot paths changes it: it depends on no
//! recurrence, through block parameters or through stores that must overlap its loads. Testing
//! such a condition again and again makes sense only if something else may change it.
//!
//! A poll is a load that is not `readonly`, or a call with inferred effects, that
//!
//! - feeds a steady condition that decides whether a returning call runs;
//! - feeds a steady condition of an exit or trap, if no other exit compares a counter with a
//!   bound, or if the value is only compared with a constant; or
//! - may trap, and is unused.
//!
//! Every doubt is settled in favour of a poll. In a cycle that is irreducible or nested too deep,
//! every condition counts as steady.

use super::MAX_HEIGHT;
use crate::alias::region_id;
use crate::cfg::{Loop, Structure};
use crate::context::Context;
use crate::ir::{self, Access, Comparison, Effect, Effects, Linear, Numbering};
use crate::promises::Regions;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value, ValueDef};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

type Values = SmallVec<[Value; 4]>;

/// Values that a variable is given, each with the block that gives it.
type Assignments = SmallVec<[(Block, Value); 4]>;

/// Enough stores to one address to find a recurrence, and a bound on the work per load.
const MAX_STORES_PER_ADDRESS: usize = 16;

/// Marks the polls of the function, and returns whether it has any.
pub(crate) fn mark(cx: &mut Context) -> bool {
    cx.valid.polls = true;
    if cx.promises().unshared == Regions::All {
        return false;
    }
    let structure = cx.structure();
    let tangle = tangled_blocks(cx, &structure);
    if tangle.is_empty() && structure.loops().len() == 0 {
        return false;
    }
    cx.aliases();
    let facts = Facts::of(cx, &structure);
    let mut members = SecondaryMap::<Loop, Vec<Block>>::new();
    for block in structure.rpo().filter(|&block| !tangle.contains(block)) {
        for lp in std::iter::successors(structure.loop_of(block), |&lp| structure.parent(lp)) {
            members[lp].push(block);
        }
    }
    let mut numbering = Numbering::default();
    numbering.reset();
    numbering.assume_stable_loads();
    let mut polls = Vec::new();
    for (lp, blocks) in members.iter().filter(|(_, blocks)| !blocks.is_empty()) {
        let scope = Scope::Loop(lp);
        Cycle::new(cx, &structure, &facts, scope, blocks, &mut numbering).find_polls(&mut polls);
    }
    if !tangle.is_empty() {
        let (scope, blocks) = (Scope::Tangle(&tangle), tangle.iter().collect::<Vec<_>>());
        Cycle::new(cx, &structure, &facts, scope, &blocks, &mut numbering).find_polls(&mut polls);
    }
    for &poll in &polls {
        cx.tables.inst_marks[poll].poll = true;
    }
    !polls.is_empty()
}

/// The blocks that share a cycle with an irreducible edge, or with a nest that is too deep.
fn tangled_blocks(cx: &Context, structure: &Structure) -> EntitySet<Block> {
    let graph = cx.graph();
    let mut passed = EntitySet::with_capacity(cx.func().dfg.num_blocks());
    let mut seeds = Vec::new();
    for block in structure.rpo() {
        passed.insert(block);
        let is_irreducible =
            |&succ: &Block| passed.contains(succ) && !structure.dominates(succ, block);
        if graph.succs(block).iter().any(is_irreducible)
            || (structure.loop_of(block)).is_some_and(|lp| structure.height(lp) > MAX_HEIGHT)
        {
            seeds.push(block);
        }
    }
    let (mut downstream, mut tangle) = (EntitySet::new(), EntitySet::new());
    let mut work = seeds.clone();
    while let Some(block) = work.pop() {
        work.extend(
            graph
                .succs(block)
                .iter()
                .filter(|&&succ| downstream.insert(succ)),
        );
    }
    while let Some(block) = seeds.pop() {
        if downstream.contains(block) && tangle.insert(block) {
            seeds.extend(graph.preds(block).map(|edge| edge.from));
        }
    }
    tangle
}

/// What takes a look at the whole function.
struct Facts {
    /// How often each value is used, up to twice.
    uses: SecondaryMap<Value, u8>,
    /// The blocks with a call that may return.
    calling: EntitySet<Block>,
    /// The blocks that dominate one of those.
    leading_to_call: EntitySet<Block>,
}

impl Facts {
    fn of(cx: &Context, structure: &Structure) -> Self {
        let func = cx.func();
        let mut uses = SecondaryMap::<Value, u8>::new();
        uses.resize(func.dfg.num_values());
        let (mut calling, mut leading_to_call) = (EntitySet::new(), EntitySet::new());
        for block in structure.rpo().rev() {
            for inst in func.layout.block_insts(block) {
                ir::for_each_operand(func, inst, |value| uses[value] = uses[value].min(1) + 1);
                if ir::opcode(func, inst).is_call() && !ir::ends_in_trap(func, block) {
                    calling.insert(block);
                    leading_to_call.insert(block);
                }
            }
            if leading_to_call.contains(block) {
                leading_to_call.extend(structure.dominators.idom(block));
            }
        }
        Self {
            uses,
            calling,
            leading_to_call,
        }
    }
}

#[derive(Clone, Copy)]
enum Scope<'a> {
    Loop(Loop),
    Tangle(&'a EntitySet<Block>),
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    /// Under evaluation, below this many operations.
    Open(u32),
    Steady,
    Changes,
}

struct Cycle<'a> {
    cx: &'a Context<'a>,
    func: &'a Function,
    structure: &'a Structure,
    facts: &'a Facts,
    scope: Scope<'a>,
    blocks: &'a [Block],
    numbering: &'a mut Numbering,
    latches: SmallVec<[Block; 2]>,
    /// What the stores write to each address.
    stored: FxHashMap<Linear, Assignments>,
    statuses: FxHashMap<Value, Status>,
    /// The values whose sources are polls.
    watched: Vec<Value>,
}

impl<'a> Cycle<'a> {
    fn new(
        cx: &'a Context<'a>,
        structure: &'a Structure,
        facts: &'a Facts,
        scope: Scope<'a>,
        blocks: &'a [Block],
        numbering: &'a mut Numbering,
    ) -> Self {
        let mut this = Self {
            cx,
            func: cx.func(),
            structure,
            facts,
            scope,
            blocks,
            numbering,
            latches: SmallVec::new(),
            stored: FxHashMap::default(),
            statuses: FxHashMap::default(),
            watched: Vec::new(),
        };
        if let Scope::Loop(lp) = scope {
            let preds = cx.graph().preds(structure.header(lp)).map(|edge| edge.from);
            this.latches = preds.filter(|&pred| this.contains(pred)).collect();
        }
        this
    }

    fn contains(&self, block: Block) -> bool {
        match self.scope {
            Scope::Loop(lp) => self.structure.contains(lp, block),
            Scope::Tangle(blocks) => blocks.contains(block),
        }
    }

    fn defines(&self, value: Value) -> bool {
        ir::defining_block(self.func, value).is_some_and(|block| self.contains(block))
    }

    fn always_runs(&self, block: Block) -> bool {
        self.latches
            .iter()
            .all(|&latch| self.structure.dominates(block, latch))
    }

    /// A conditional call is the usual response to a poll, whether or not it is marked cold.
    fn is_hot(&self, block: Block) -> bool {
        !self.func.layout.is_cold(block)
            && (!self.facts.calling.contains(block) || self.always_runs(block))
    }

    fn find_polls(mut self, polls: &mut Vec<Inst>) {
        let mut has_candidates = false;
        for inst in
            ir::insts_of(self.func, self.blocks).filter(|&inst| !Effects::is_pure(self.func, inst))
        {
            let effect = self.cx.effect(inst);
            if let Effect::Store(store) = effect {
                let address = self.numbering.address(self.func, &store);
                let assignments = self.stored.entry(address).or_default();
                if assignments.len() < MAX_STORES_PER_ADDRESS {
                    assignments.push((ir::block_of(self.func, inst), store.value));
                }
            } else if self.may_poll(inst) {
                has_candidates = true;
                let results = self.func.dfg.inst_results(inst);
                if effect.may_trap() && results.iter().all(|&value| self.facts.uses[value] == 0) {
                    polls.push(inst);
                    self.watched.extend(ir::arguments(self.func, inst));
                }
            }
        }
        if has_candidates {
            self.watch_conditions();
            self.collect_sources(polls);
        }
    }

    fn may_poll(&self, inst: Inst) -> bool {
        let aliases = &self.cx.tables.aliases;
        match self.cx.effect(inst) {
            Effect::Load(load) => {
                !load.flags.readonly()
                    && !aliases.is_private(aliases.object(self.func, load.pointer))
                    && !self
                        .cx
                        .promises()
                        .unshared
                        .contains(region_id(self.func, &load))
            }
            effect @ Effect::Call(callee) => callee.inferred && effect.reads(),
            _ => false,
        }
    }

    fn watch_conditions(&mut self) {
        let calls = self.deciders(|this, block| this.facts.calling.contains(block));
        let exits = self
            .deciders(|this, block| this.exits(block).any(|to| !ir::ends_in_trap(this.func, to)));
        let mut is_counted = None;
        for inst in ir::insts_of(self.func, self.blocks) {
            let block = || ir::block_of(self.func, inst);
            let (decides_call, decides_exit) = match ir::opcode(self.func, inst) {
                Opcode::Trapz | Opcode::Trapnz => (false, true),
                Opcode::Brif | Opcode::BrTable => {
                    let mut exits_to = self.exits(block()).peekable();
                    let decides_exit = exits_to.peek().is_some() || exits.contains(&block());
                    let calls_on_exit = exits_to.any(|to| self.facts.leading_to_call.contains(to));
                    (calls_on_exit || calls.contains(&block()), decides_exit)
                }
                // The callee may be a harmless one until another thread swaps it.
                Opcode::CallIndirect | Opcode::TryCallIndirect => (true, false),
                _ => continue,
            };
            let condition = self
                .func
                .dfg
                .resolve_aliases(self.func.dfg.inst_args(inst)[0]);
            if self.latches.is_empty() {
                self.watched.push(condition);
            } else if decides_call || decides_exit {
                for part in self.steady_parts(condition) {
                    if decides_call
                        || self.is_only_compared_with_constant(part)
                        || !*is_counted.get_or_insert_with(|| self.is_counted())
                    {
                        self.watched.push(part);
                    }
                }
            }
        }
    }

    fn exits(&self, block: Block) -> impl Iterator<Item = Block> {
        let succs = self.cx.graph().succs(block).iter().copied();
        succs.filter(|&succ| !self.contains(succ))
    }

    /// The blocks whose branches may decide whether a block that `is_target` accepts runs.
    fn deciders(&self, is_target: impl Fn(&Self, Block) -> bool) -> FxHashSet<Block> {
        let mut deciders = FxHashSet::default();
        let mut work: Vec<_> = self
            .blocks
            .iter()
            .copied()
            .filter(|&block| is_target(self, block))
            .collect();
        while let Some(block) = work.pop() {
            work.extend(self.above(block).filter(|&pred| deciders.insert(pred)));
        }
        deciders
    }

    /// The predecessors of `block`, unless every trip runs it whatever they decide.
    fn above(&self, block: Block) -> impl Iterator<Item = Block> {
        let preds = (!self.always_runs(block)).then(|| self.cx.graph().preds(block));
        preds.into_iter().flatten().map(|edge| edge.from)
    }

    /// `condition` if it is steady, and otherwise the steady operands of its `band`s and `bor`s.
    fn steady_parts(&mut self, condition: Value) -> Values {
        let mut parts = Values::new();
        let mut seen = FxHashSet::default();
        let mut work = Values::from_slice(&[condition]);
        while let Some(part) = work.pop() {
            if self.is_steady(part) {
                parts.extend(self.defines(part).then_some(part));
            } else if let Comparison { lhs, rhs: None, .. } = Comparison::of(self.func, part, true)
            {
                let operands = match ir::binary(self.func, lhs) {
                    Some((Opcode::Band | Opcode::Bor, operands)) => Values::from_slice(&operands),
                    _ if self.is_merge(lhs) => self.inputs(lhs),
                    _ => continue,
                };
                work.extend(operands.into_iter().filter(|&operand| seen.insert(operand)));
            }
        }
        parts
    }

    fn is_merge(&self, value: Value) -> bool {
        matches!(self.func.dfg.value_def(value), ValueDef::Param(..)) && self.defines(value)
    }

    fn load_of(&self, value: Value) -> Option<Access> {
        self.cx.access(ir::defining_inst(self.func, value)?)
    }

    /// What the cycle assigns to the block parameter or memory that `value` comes from.
    fn assignments(&mut self, value: Value) -> Assignments {
        if let ValueDef::Param(block, position) = self.func.dfg.value_def(value) {
            let preds = self.cx.graph().preds(block);
            return preds
                .filter(|edge| self.contains(edge.from))
                .filter_map(|edge| Some((edge.from, edge.arg(self.func, position)?)))
                .collect();
        }
        match self.load_of(value) {
            Some(load) if !self.stored.is_empty() => {
                let address = self.numbering.address(self.func, &load);
                self.stored.get(&address).cloned().unwrap_or_default()
            }
            _ => Assignments::new(),
        }
    }

    /// Those of the assignments that hot paths make, or all for a join that only cold paths reach.
    fn inputs(&mut self, value: Value) -> Values {
        let assignments = self.assignments(value);
        let is_join = matches!(self.func.dfg.value_def(value), ValueDef::Param(block, _)
            if !matches!(self.scope, Scope::Loop(lp) if self.structure.header(lp) == block));
        let all_cold = is_join && !assignments.iter().any(|&(from, _)| self.is_hot(from));
        (assignments.into_iter())
            .filter_map(|(from, input)| (all_cold || self.is_hot(from)).then_some(input))
            .collect()
    }

    fn operands(&self, value: Value) -> Values {
        let inst = ir::defining_inst(self.func, value);
        inst.map_or_else(Values::new, |inst| ir::arguments(self.func, inst))
    }

    /// A depth-first search for a cycle of dependencies that passes an operation.
    fn is_steady(&mut self, root: Value) -> bool {
        let mut stack = SmallVec::<[(Value, u32, Values); 8]>::new();
        let mut next = Some(root);
        loop {
            let operations = stack.last().map_or(0, |frame| frame.1);
            let changes = match next.filter(|&value| self.defines(value)) {
                None => false,
                Some(value) => match self.statuses.get(&value) {
                    Some(&Status::Open(above)) => operations > above,
                    Some(&status) => status == Status::Changes,
                    None => {
                        let inst = ir::defining_inst(self.func, value);
                        self.statuses.insert(value, Status::Open(operations));
                        let mut pending = self.inputs(value);
                        pending.extend(self.operands(value));
                        stack.push((value, operations + u32::from(inst.is_some()), pending));
                        inst.is_some_and(|inst| self.cx.effect(inst).is_barrier())
                    }
                },
            };
            if changes {
                self.statuses
                    .extend(stack.drain(..).map(|frame| (frame.0, Status::Changes)));
                return false;
            }
            let Some((value, _, pending)) = stack.last_mut() else {
                return true;
            };
            next = pending.pop();
            if next.is_none() {
                self.statuses.insert(*value, Status::Steady);
                stack.pop();
            }
        }
    }

    /// Whether `value` is computed from one source that has no other use, and constants.
    fn is_only_compared_with_constant(&self, mut value: Value) -> bool {
        while let Some(inst) = ir::defining_inst(self.func, value).filter(|_| self.defines(value)) {
            if !Effects::is_pure(self.func, inst) {
                return true;
            }
            let mut args = ir::arguments(self.func, inst);
            args.retain(|&mut arg| !ir::is_constant(self.func, arg));
            match *args {
                [arg] if self.facts.uses[arg] == 1 || ir::is_boolean(self.func, arg) => value = arg,
                [_, _] if matches!(ir::opcode(self.func, inst), Opcode::Band | Opcode::Bor) => {
                    return true;
                }
                _ => return false,
            }
        }
        self.defines(value)
    }

    /// Whether some exit compares a counter with a steady bound.
    fn is_counted(&mut self) -> bool {
        self.blocks.iter().any(|&block| {
            let leaves = self.exits(block).any(|to| !ir::ends_in_trap(self.func, to));
            let test = ir::Test::of(self.func, ir::terminator(self.func, block));
            test.filter(|_| leaves).is_some_and(|test| {
                let Comparison { lhs, rhs, .. } = Comparison::of(self.func, test.condition, true);
                match rhs {
                    None => self.is_counter(lhs),
                    Some(rhs) => {
                        self.is_counter(lhs) && self.is_steady(rhs)
                            || self.is_counter(rhs) && self.is_steady(lhs)
                    }
                }
            })
        })
    }

    /// Whether `value` follows a parameter or a cell to which each trip adds a steady amount.
    fn is_counter(&mut self, value: Value) -> bool {
        let variable = self.strip_offsets(value);
        let inputs = self.inputs(variable);
        !self.is_steady(value)
            && !inputs.is_empty()
            && inputs.into_iter().all(|input| {
                let source = self.strip_offsets(input);
                self.numbering.number(self.func, source)
                    == self.numbering.number(self.func, variable)
            })
    }

    fn strip_offsets(&mut self, mut value: Value) -> Value {
        while let Some(inst) = ir::defining_inst(self.func, value).filter(|_| self.defines(value)) {
            value = match (
                ir::opcode(self.func, inst),
                &*ir::arguments(self.func, inst),
            ) {
                (Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, &[arg]) => arg,
                (Opcode::Iadd | Opcode::Isub, &[a, b]) if self.is_steady(b) => a,
                (Opcode::Iadd, &[a, b]) if self.is_steady(a) => b,
                _ => break,
            };
        }
        value
    }

    /// Marks all that the watched values depend on, through hot and cold paths alike.
    fn collect_sources(&mut self, polls: &mut Vec<Inst>) {
        let (mut seen, mut climbed) = (FxHashSet::default(), FxHashSet::default());
        while let Some(value) = self.watched.pop() {
            if !self.defines(value) || !seen.insert(value) {
                continue;
            }
            let inst = ir::defining_inst(self.func, value);
            polls.extend(inst.filter(|&inst| self.may_poll(inst)));
            let assignments = self.assignments(value);
            self.watched.extend(self.operands(value));
            self.watched.extend(assignments.iter().map(|pair| pair.1));

            // Which assignment comes last depends on the branches that lead to them.
            let mut work: Vec<_> = assignments.iter().map(|pair| pair.0).collect();
            if inst.is_some() {
                work = work.iter().flat_map(|&store| self.above(store)).collect();
            } else if assignments.windows(2).all(|two| two[0].1 == two[1].1) {
                continue;
            }
            while let Some(block) = work.pop() {
                if climbed.insert(block) {
                    work.extend(self.above(block));
                    self.watch_branch(block);
                }
            }
        }
    }

    fn watch_branch(&mut self, block: Block) {
        let branch = ir::terminator(self.func, block);
        if matches!(
            ir::opcode(self.func, branch),
            Opcode::Brif | Opcode::BrTable
        ) {
            let parts = self.steady_parts(ir::arguments(self.func, branch)[0]);
            self.watched.extend(parts);
        }
    }
}
