//! What the loops and instructions of the input have become in an optimised function.

use super::program::{InputLoop, Kind, Trace, structure_of};
use clif_opt::cfg::{Loop, Structure};
use clif_opt::ir::Effects;
use clif_opt::lineage::{Role, Roles, Source};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::iter::successors;

/// The most that one instruction adds to the heat of a loop.
const MAX_INST_COST: f32 = 4.0;

/// The loops of an optimised function, in terms of the input.
pub struct Loops<'a> {
    pub trace: Trace<'a>,
    pub func: &'a Function,
    pub structure: Structure,
    origins: SecondaryMap<Loop, Option<InputLoop>>,
    /// Whether it only enters another copy of its origin again, as after a strip or a rare path.
    is_wrapper: SecondaryMap<Loop, bool>,
    /// The loops that each one of the input has become.
    heirs: FxHashMap<InputLoop, Vec<Loop>>,
    /// The loops of the input that have a copy other than a fallback.
    has_main_copy: FxHashSet<InputLoop>,
}

impl<'a> Loops<'a> {
    pub fn new(trace: Trace<'a>, func: &'a Function) -> Self {
        let mut this = Self {
            trace,
            func,
            structure: structure_of(func),
            origins: SecondaryMap::new(),
            is_wrapper: SecondaryMap::new(),
            heirs: FxHashMap::default(),
            has_main_copy: FxHashSet::default(),
        };
        let mut votes = SecondaryMap::<Loop, BTreeMap<InputLoop, u32>>::new();
        for block in this.structure.rpo() {
            let Some(lp) = this.structure.loop_of(block) else {
                continue;
            };
            let insts = func.layout.block_insts(block);
            for inst in insts.filter(|&inst| !Effects::is_pure(func, inst)) {
                if let Some(origin) = trace.loop_of(trace.lineage.inst(inst)) {
                    *votes[lp].entry(origin).or_default() += 1;
                }
            }
        }
        for lp in this.structure.loops() {
            let header = trace.lineage.block(this.structure.header(lp));
            let voted = votes[lp]
                .iter()
                .max_by_key(|vote| vote.1)
                .map(|vote| *vote.0);
            // A loop that a pass has put round another may have nothing of the input but that one.
            let origin = trace.local_loop(header).or(voted).or(this.origins[lp]);
            this.origins[lp] = origin;
            if let Some(outer) = this.structure.parent(lp) {
                this.origins[outer] = origin;
            }
        }
        for lp in this.structure.loops() {
            if let Some(outer) = this.structure.parent(lp) {
                this.is_wrapper[outer] |= this.origins[outer] == this.origins[lp];
            }
            if let Some(origin) = this.origins[lp] {
                this.heirs.entry(origin).or_default().push(lp);
            }
            if !this.roles(lp).contains(Role::Fallback) {
                this.has_main_copy.extend(this.origins[lp]);
            }
        }
        this
    }

    pub fn origin(&self, lp: Loop) -> Option<InputLoop> {
        self.origins[lp]
    }

    pub fn heirs(&self, origin: InputLoop) -> &[Loop] {
        self.heirs.get(&origin).map_or(&[], Vec::as_slice)
    }

    fn roles(&self, lp: Loop) -> Roles {
        self.trace.lineage.roles(self.structure.header(lp))
    }

    /// The loops around `block`, from the inside out.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Loop> {
        successors(self.structure.loop_of(block), |&lp| {
            self.structure.parent(lp)
        })
    }

    /// The smallest loop that runs `block` on each iteration of its origin.
    pub fn repeating(&self, block: Block) -> Option<Loop> {
        self.around(block).find(|&lp| !self.is_wrapper[lp])
    }

    /// Whether `block` is in a fallback for code that can run.
    pub fn is_slow(&self, block: Block) -> bool {
        let lineage = self.trace.lineage;
        let origin = self.trace.loop_around(lineage.block(block));
        lineage.roles(block).contains(Role::Fallback) && !origin.is_some_and(|it| self.is_stuck(it))
    }

    /// Whether only fallbacks are left of `origin`.
    pub fn is_stuck(&self, origin: InputLoop) -> bool {
        !self.has_main_copy.contains(&origin) && self.heirs.contains_key(&origin)
    }

    /// Whether `lp` is where its origin is expected to spend its time.
    pub fn is_main(&self, lp: Loop) -> bool {
        let is_marginal = |role| matches!(role, Role::Remainder | Role::Peeled);
        !self.is_wrapper[lp]
            && !self.is_slow(self.structure.header(lp))
            && !self.roles(lp).iter().any(is_marginal)
    }

    /// What this copy of a loop is for, such as `fast, unrolled`.
    pub fn purpose(&self, lp: Loop) -> String {
        let is_slow = self.roles(lp).contains(Role::Fallback);
        let is_rest = self.roles(lp).contains(Role::Remainder);
        // A copy inherits the roles of the loop that it stands in for.
        let holds = |role: &Role| match role {
            Role::Fast => !is_slow,
            Role::Vector | Role::Unrolled => !is_rest,
            Role::Guard => false,
            _ => true,
        };
        let mut words: Vec<_> = self
            .roles(lp)
            .iter()
            .filter(holds)
            .map(Role::name)
            .collect();
        if self.is_wrapper[lp] && !words.contains(&Role::Strips.name()) {
            words.push("re-entry");
        }
        words.join(", ")
    }

    /// The label that `lp` has in every view, such as `loop at block1, line 8: fast, unrolled`.
    pub fn label(&self, lp: Loop) -> String {
        let name = self.origins[lp].map_or("loop".to_owned(), |origin| {
            let line = self.trace.line_of_loop(origin);
            format!("{}, line {line}", self.trace.loop_name(origin))
        });
        match self.purpose(lp) {
            purpose if purpose.is_empty() => name,
            purpose => format!("{name}: {purpose}"),
        }
    }

    /// What to say beside the name of `block`: the label of the loop that it heads, or what it is for.
    pub fn block_label(&self, block: Block) -> Option<String> {
        if let Some(lp) = self.structure.loop_headed_by(block) {
            return Some(self.label(lp));
        }
        let inherited = self.structure.loop_of(block).map(|lp| self.roles(lp));
        let roles = self.trace.lineage.roles(block).iter();
        let own = roles.filter(|&role| !inherited.is_some_and(|it| it.contains(role)));
        let cold = self.func.is_effectively_cold(block).then_some("cold");
        let words: Vec<_> = own.map(Role::name).chain(cold).collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}

/// An optimised function, with what the cost model expects of it.
pub struct Fates<'a> {
    pub loops: Loops<'a>,
    pub profile: &'a Profile,
    /// The loads, stores, checks and calls of the output, by what they are copies of.
    pub copies: FxHashMap<Source<Inst>, Vec<Inst>>,
}

/// The cost model's estimates for one optimised function.
#[derive(Default)]
pub struct Profile {
    /// How often each block runs.
    pub frequencies: SecondaryMap<Block, f32>,
    pub costs: SecondaryMap<Inst, f32>,
}

impl<'a> Fates<'a> {
    pub fn new(trace: Trace<'a>, func: &'a Function, profile: &'a Profile) -> Self {
        let loops = Loops::new(trace, func);
        let mut copies = FxHashMap::<_, Vec<_>>::default();
        for inst in (loops.structure.rpo()).flat_map(|block| func.layout.block_insts(block)) {
            let source = trace.lineage.inst(inst);
            let Some(kind) = trace.kind(source) else {
                continue;
            };
            // The way on from a failed check may since have been shared with other code.
            let still_tests = kind == Kind::Check && clif_opt::ir::Test::of(func, inst).is_some();
            if still_tests || Kind::of(func, inst) == Some(kind) {
                copies.entry(source).or_default().push(inst);
            }
        }
        Self {
            loops,
            profile,
            copies,
        }
    }

    pub fn block_of(&self, inst: Inst) -> Block {
        clif_opt::ir::block_of(self.loops.func, inst)
    }

    /// The copy of `source` that counts: the one that runs most often, fallbacks aside.
    pub fn main_copy(&self, source: Source<Inst>) -> Option<Inst> {
        let copies = self.copies.get(&source)?.iter().copied();
        let copies = copies.filter(|&copy| !self.loops.is_slow(self.block_of(copy)));
        copies.max_by_key(|&copy| {
            let block = self.block_of(copy);
            let is_hot = !self.loops.func.is_effectively_cold(block);
            let depth = self
                .loops
                .around(block)
                .filter(|&lp| !self.loops.is_wrapper[lp]);
            (
                is_hot,
                depth.count(),
                self.profile.frequencies[block].to_bits(),
            )
        })
    }

    /// The loop of the input whose iterations still run `copy`.
    pub fn loop_of(&self, copy: Inst) -> Option<InputLoop> {
        self.loops
            .origin(self.loops.repeating(self.block_of(copy))?)
    }

    /// What `inst` of the output is expected to cost in all.
    pub fn weight(&self, inst: Inst) -> f32 {
        self.profile.frequencies[self.block_of(inst)] * self.profile.costs[inst]
    }

    /// The loops of the output, the hottest first, with what the copies of its origin are expected
    /// to cost. Guards split the estimate evenly, though a main copy is meant to take it all.
    pub fn ranked_loops(&self) -> Vec<(Loop, f32)> {
        let Loops {
            structure, func, ..
        } = &self.loops;
        let (mut own, mut shared) = (SecondaryMap::<Loop, f32>::new(), FxHashMap::default());
        for block in structure.rpo() {
            if let Some(lp) = structure.loop_of(block) {
                // The time that a call takes is spent in the callee's code.
                let cost = |inst| self.profile.costs[inst].min(MAX_INST_COST);
                let cost: f32 = func.layout.block_insts(block).map(cost).sum();
                own[lp] += cost * self.profile.frequencies[block];
            }
        }
        for lp in structure.loops() {
            *shared.entry(self.loops.origin(lp)).or_insert(0.0) += own[lp];
        }
        let mut ranked: Vec<(_, f32)> = (structure.loops())
            .map(|lp| (lp, shared[&self.loops.origin(lp)]))
            .collect();
        let rank = |lp, heat: f32| (heat.to_bits(), self.loops.is_main(lp), own[lp].to_bits());
        ranked.sort_by_key(|&(lp, heat)| std::cmp::Reverse(rank(lp, heat)));
        ranked
    }
}
