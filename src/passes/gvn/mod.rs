//! Global value numbering, with conditional constant propagation.
//!
//! ```text
//! v2 = icmp eq v0, 0                        v2 = icmp ne v0, 0
//! v3 = select v2, 0, 1                      brif v2, block1(v0), block2
//! v4 = band (ireduce v3), 1         =>
//! brif v4, block1(v0, v0, 8), block2
//! ```
//!
//! Cranelift's e-graph does much of this later, but not through block parameters, and too late for
//! the passes that need a branch's real condition, an argument's constant or a block's true size.
//! Each constant ends up once, in the entry block, so that copying a block never copies one.
//! Cranelift puts them back next to their uses.
//!
//! Every rewrite holds on all paths: nothing is learnt from a branch that stays. The pass is one
//! sweep in dominator order and one removal of dead code.

mod algebra;
mod conditions;
mod optimistic;
mod params;

use crate::cfg::{Edge, Structure};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit;
use crate::ir::{self, Effect, Effects};
use crate::remark::Transform;
use algebra::Rewrite;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, InstructionData, Opcode, Type, Value};
use cranelift_codegen::settings::OptLevel;
use smallvec::SmallVec;

/// How often one instruction is rewritten in a row.
const MAX_REWRITES: usize = 4;

pub(crate) fn run(cx: &mut Context) {
    let structure = cx.structure();
    let (edits, blocks) = (cx.edits, cx.dominator_preorder());
    let mut gvn = Gvn {
        // Without the e-graph, a value that is computed once stays in a register until its last use.
        shares: cx.isa().flags().opt_level() != OptLevel::None,
        // The operands of a Spectre guard stay as the front end wrote them.
        rewrites: cx.guards.is_empty(),
        entry: cx.func().layout.entry_block().expect("there is a body"),
        structure: &structure,
        cx,
        has_leave: None,
        integers: FxHashMap::with_capacity_and_hasher(blocks.len().min(64), Default::default()),
        computed: FxHashMap::with_capacity_and_hasher(4 * blocks.len(), Default::default()),
        assumed: FxHashMap::default(),
    };
    if gvn.rewrites {
        gvn.assumed = optimistic::constant_params(gvn.cx, &structure);
    }
    for block in blocks {
        if !gvn.cx.graph().is_reachable(block) {
            continue;
        }
        gvn.simplify_params(block);
        let mut next = gvn.cx.func().layout.first_inst(block);
        while let Some(inst) = next {
            next = gvn.cx.func().layout.next_inst(inst);
            gvn.visit(block, inst);
        }
    }
    if cx.edits != edits {
        cx.forget_numbers();
        cx.remove_dead_code();
    }
}

struct Gvn<'a, 'f> {
    cx: &'a mut Context<'f>,
    /// Edges are only removed, so what dominated a block at the start still does.
    structure: &'a Structure,
    entry: Block,
    shares: bool,
    rewrites: bool,
    has_leave: Option<bool>,
    integers: FxHashMap<(i64, Type), Value>,
    /// The latest instruction of each form, by the type of its first result.
    computed: FxHashMap<(InstructionData, Type), Inst>,
    /// Parameters that are constant although a back edge leads to them.
    assumed: FxHashMap<Value, i64>,
}

impl Gvn<'_, '_> {
    /// The whole run counts as one transform.
    fn may_edit(&mut self) -> bool {
        *(self.has_leave).get_or_insert_with(|| self.cx.attempt(Transform::Simplify, None, None))
    }

    fn visit(&mut self, block: Block, inst: Inst) {
        match self.cx.func().dfg.insts[inst] {
            InstructionData::UnaryImm { .. } => self.share_integer(block, inst),
            InstructionData::UnaryIeee32 { .. }
            | InstructionData::UnaryIeee64 { .. }
            | InstructionData::StackAddr { .. }
            | InstructionData::FuncAddr { .. }
            | InstructionData::UnaryGlobalValue {
                opcode: Opcode::SymbolValue,
                ..
            } => self.share_constant(block, inst),
            InstructionData::Brif { .. } | InstructionData::CondTrap { .. } => {
                self.simplify_condition(inst);
                self.fold_test(block, inst);
            }
            InstructionData::BranchTable { .. } => self.simplify_table(block, inst),
            InstructionData::Unary { .. }
            | InstructionData::Binary { .. }
            | InstructionData::IntCompare { .. }
            | InstructionData::FloatCompare { .. }
            | InstructionData::IntAddTrap { .. }
            | InstructionData::LoadNoOffset { .. }
            | InstructionData::Ternary { .. } => {
                let func = self.cx.func();
                let computes = Effects::is_pure(func, inst) && !ir::is_spectre_guard(func, inst)
                    || matches!(self.cx.effect(inst), Effect::Check);
                if computes && !self.simplify(inst) {
                    self.reuse(block, inst);
                }
            }
            _ => {}
        }
    }

    fn share_integer(&mut self, block: Block, inst: Inst) {
        let (func, value) = (self.cx.func(), self.cx.func().dfg.first_result(inst));
        let Some(bits) = ir::constant(func, value).filter(|_| self.shares) else {
            return;
        };
        let key = (bits, func.dfg.value_type(value));
        let first = *self.integers.entry(key).or_insert(value);
        if first == value {
            self.hoist(block, inst);
        } else if self.may_edit() {
            self.cx.replace_inst(inst, &[first]);
        }
    }

    fn share_constant(&mut self, block: Block, inst: Inst) {
        if !self.reuse(block, inst) {
            self.hoist(block, inst);
        }
    }

    fn hoist(&mut self, block: Block, inst: Inst) {
        if self.shares && block != self.entry && self.may_edit() {
            self.cx.move_to_end(inst, self.entry);
        }
    }

    /// The word `bits`, as a value that `user` can use.
    fn integer(&mut self, user: Inst, ty: Type, bits: i64) -> Value {
        let key = (ir::sign_extend(bits, ty), ty);
        if let Some(&known) = self.integers.get(&key) {
            return known;
        }
        let value = self.cx.insert(user, |at| edit::integer(at, ty, bits));
        let inst = ir::defining_inst(self.cx.func(), value).expect("it was just made");
        self.share_integer(ir::block_of(self.cx.func(), user), inst);
        value
    }

    /// Emits `data`, whose result has type `ty`, ahead of `user`, unless it is at hand.
    fn emit(&mut self, user: Inst, data: InstructionData, ty: Type) -> Value {
        use cranelift_codegen::ir::InstBuilderBase;
        let inst = self.cx.insert(user, |at| at.ins().build(data, ty).0);
        let value = self.cx.func().dfg.first_result(inst);
        self.reuse(ir::block_of(self.cx.func(), user), inst);
        self.cx.func().dfg.resolve_aliases(value)
    }

    /// The form of `inst`, which keeps its operands in itself, with aliases resolved.
    fn form(&self, inst: Inst) -> InstructionData {
        let dfg = &self.cx.func().dfg;
        let mut data = dfg.insts[inst];
        for arg in data.arguments_mut(&mut Default::default()) {
            *arg = dfg.resolve_aliases(*arg);
        }
        data
    }

    /// Replaces `inst` by a dominating one of the same form, if there is one.
    fn reuse(&mut self, block: Block, inst: Inst) -> bool {
        if !self.shares {
            return false;
        }
        let (func, mut form) = (self.cx.func(), self.form(inst));
        if let InstructionData::Binary { opcode, args } = &mut form
            && algebra::commutes(*opcode)
        {
            args.sort_unstable();
        }
        let ty = func.dfg.value_type(func.dfg.first_result(inst));
        let latest = self.computed.entry((form, ty)).or_insert(inst);
        let home = ir::block_of(func, *latest);
        if *latest == inst || home != block && !self.structure.dominates(home, block) {
            *latest = inst;
            return false;
        }
        let results = SmallVec::<[Value; 2]>::from_slice(func.dfg.inst_results(*latest));
        if self.may_edit() {
            self.cx.replace_inst(inst, &results);
        }
        true
    }

    /// Rewrites `inst`, and returns whether it is gone.
    fn simplify(&mut self, inst: Inst) -> bool {
        for _ in 0..MAX_REWRITES {
            if ir::opcode(self.cx.func(), inst) == Opcode::Select && self.rewrites {
                self.simplify_condition(inst);
            }
            let form = self.form(inst);
            let rewrite = algebra::fold(self.cx.func(), inst, &form)
                .or_else(|| (self.rewrites).then(|| algebra::simplify(self.cx, inst, &form))?);
            let Some(rewrite) = rewrite.filter(|_| self.may_edit()) else {
                break;
            };
            let results = SmallVec::<[Value; 2]>::from_slice(self.cx.func().dfg.inst_results(inst));
            let type_of = |this: &Self, value| this.cx.func().dfg.value_type(value);
            let values: SmallVec<[Value; 2]> = match rewrite {
                Rewrite::Values(values) => values,
                Rewrite::Constants(constants) => (results.iter().zip(constants))
                    .map(|(&old, bits)| self.integer(inst, type_of(self, old), bits))
                    .collect(),
                Rewrite::Form(form) => {
                    self.cx.rewrite_inst(inst, form);
                    continue;
                }
                Rewrite::WithConstant(opcode, operand, bits) => {
                    let args = [operand, self.integer(inst, type_of(self, operand), bits)];
                    (self.cx).rewrite_inst(inst, InstructionData::Binary { opcode, args });
                    continue;
                }
            };
            self.cx.replace_inst(inst, &values);
            return true;
        }
        false
    }

    /// Removes the `brif` or conditional trap `inst` if a constant decides it.
    fn fold_test(&mut self, block: Block, inst: Inst) {
        let test = ir::Test::of(self.cx.func(), inst).expect("it is a test");
        let Some(bits) = ir::constant(self.cx.func(), test.condition) else {
            return;
        };
        match test.survives_if {
            _ if !self.may_edit() => {}
            None => self.cx.fold_branch(Edge::new(block, (bits == 0).into())),
            Some(survives) if survives == (bits != 0) => self.cx.remove_inst(inst),
            Some(_) => {}
        }
    }

    /// Turns the `br_table` `inst` into a jump or a `brif`, if its selector has one or two values.
    fn simplify_table(&mut self, block: Block, inst: Inst) {
        let (func, edges) = (self.cx.func(), self.cx.graph().succs(block).len());
        let selector = func.dfg.inst_args(inst)[0];
        let edge = |bits| Edge::new(block, ir::table_edge(bits, edges));
        if let Some(bits) = ir::constant(func, selector) {
            if self.may_edit() {
                self.cx.fold_branch(edge(bits));
            }
        } else if let Some((condition, values)) = conditions::two_values(func, selector)
            && self.may_edit()
        {
            let func = self.cx.func();
            let [yes, no] = values.map(|bits| (edge(bits).target(func), edge(bits).args(func)));
            self.cx.set_terminator(block, |at| {
                at.ins().brif(condition, yes.0, &yes.1, no.0, &no.1)
            });
        }
    }
}
