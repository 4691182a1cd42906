//! The kinds of edit, each made at a random place.

use super::{code, values};
use crate::cfg::Edge;
use crate::edit::Variable;
use crate::testing::dice::Dice;
use crate::{Context, ir};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Inst, Opcode, TrapCode, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    Insert,
    InsertCopy,
    Move,
    Remove,
    ChangeOperands,
    ChangeFlags,
    SetArgs,
    AddParam,
    DropParam,
    RemoveRedundantParams,
    ReadVariable,
    SetTerminator,
    Redirect,
    FoldBranch,
    NewBlock,
    SplitBlock,
    SplitEdge,
    Route,
    Merge,
    CutWithTrap,
    DeleteDeadBlocks,
    RemoveDeadCode,
    OneBackEdge,
    Peel,
    CopyClosedLoop,
    CopyLoopWithExits,
    CopyIntoPredecessor,
}

impl Edit {
    /// Every kind, with its share.
    pub const WEIGHTED: &[(i64, Self)] = &[
        (10, Self::Insert),
        (2, Self::InsertCopy),
        (8, Self::Move),
        (10, Self::Remove),
        (1, Self::ChangeOperands),
        (1, Self::ChangeFlags),
        (1, Self::SetArgs),
        (1, Self::AddParam),
        (1, Self::DropParam),
        (1, Self::RemoveRedundantParams),
        (1, Self::ReadVariable),
        (10, Self::SetTerminator),
        (10, Self::Redirect),
        (5, Self::FoldBranch),
        (2, Self::NewBlock),
        (4, Self::SplitBlock),
        (3, Self::SplitEdge),
        (3, Self::Route),
        (6, Self::Merge),
        (2, Self::CutWithTrap),
        (2, Self::DeleteDeadBlocks),
        (1, Self::RemoveDeadCode),
        (2, Self::OneBackEdge),
        (3, Self::Peel),
        (4, Self::CopyClosedLoop),
        (4, Self::CopyLoopWithExits),
        (4, Self::CopyIntoPredecessor),
    ];

    /// How many kinds at the start of [`Self::WEIGHTED`] leave the edges alone.
    pub const WITHIN_BLOCKS: usize = 11;

    /// Whether every definition in reachable code must still dominate its uses.
    pub fn keeps_dominance(self) -> bool {
        use Edit::*;
        !matches!(
            self,
            Move | SetTerminator | Redirect | NewBlock | InsertCopy
        )
    }
}

/// Makes random edits. Each gives `None` if the place that it drew does not suit it.
pub struct Editor<'e, 'f, 'd> {
    pub cx: &'e mut Context<'f>,
    pub dice: &'e mut Dice<'d>,
}

impl Editor<'_, '_, '_> {
    pub fn apply(&mut self, edit: Edit) -> Option<()> {
        match edit {
            Edit::Insert => {
                let before = self.inst(|_, _| true)?;
                let pool = values::available(self.cx, before);
                (self.cx).insert(before, |at| code::instruction(at, self.dice, &pool));
            }
            Edit::InsertCopy => {
                let (inst, before) = (self.plain_inst()?, self.inst(|_, _| true)?);
                self.cx.insert_copy(inst, before, |value| value);
            }
            Edit::Move => self.move_inst()?,
            Edit::Remove => {
                let inst = self.plain_inst()?;
                self.remove(inst);
            }
            Edit::ChangeOperands => {
                let inst = self.plain_inst()?;
                let value = self.value_before(inst);
                self.cx.map_operands(inst, |_| value);
            }
            Edit::ChangeFlags => {
                let [inst, model] = [(); 2].map(|()| self.inst(|cx, i| cx.access(i).is_some()));
                let flags = self.cx.access(model?)?.writable_flags();
                self.cx.set_flags(inst?, flags);
            }
            Edit::SetArgs => {
                let edge = self.edge(|_, _| true)?;
                self.draw_args(edge, edge.target(self.cx.func()));
            }
            Edit::AddParam => {
                let block = self.target()?;
                self.cx.push_param(block, I64);
                for edge in self.cx.graph().all_preds(block).to_vec() {
                    let value = self.value_before(ir::terminator(self.cx.func(), edge.from));
                    self.cx.push_arg(edge, value);
                }
            }
            Edit::DropParam => {
                let block = self.target()?;
                let count = self.cx.func().dfg.num_block_params(block);
                let dropped = self.dice.index(count.max(1));
                let value = values::entry_params(self.cx.func())[2];
                (self.cx).replace_params(block, |at| (at == dropped).then_some(Some(value)));
            }
            Edit::RemoveRedundantParams => self.cx.remove_redundant_params(),
            Edit::ReadVariable => self.read_variable()?,
            Edit::SetTerminator => {
                let block = self.block(|_, _| true)?;
                let pool = values::available(self.cx, ir::terminator(self.cx.func(), block));
                self.draw_terminator(block, &pool);
            }
            Edit::Redirect => {
                let (edge, to) = (self.edge(|_, _| true)?, self.target()?);
                self.draw_args(edge, to);
                self.cx.redirect(edge, to);
            }
            Edit::FoldBranch => {
                let edge = self.edge(|cx, edge| is_foldable(cx, edge.from))?;
                self.cx.fold_branch(edge);
            }
            Edit::NewBlock => {
                let edge = self.edge(|_, _| true)?;
                let block = self.cx.new_block(edge.from, &[I64]);
                let pool = self.cx.func().dfg.block_params(block).to_vec();
                self.draw_terminator(block, &pool);
                self.cx
                    .append(block, |at| code::instruction(at, self.dice, &pool));
                self.draw_args(edge, block);
                self.cx.redirect(edge, block);
            }
            Edit::SplitBlock => {
                let first = self.inst(|_, _| true)?;
                self.cx.split_block(first);
            }
            Edit::SplitEdge => {
                let edge = self.edge(|_, _| true)?;
                self.cx.split_edge(edge);
            }
            Edit::Route => {
                let join = self.block(|cx, block| cx.graph().all_preds(block).len() > 1)?;
                let mut edges = self.cx.graph().all_preds(join).to_vec();
                let kept = self.dice.pick(&edges);
                edges.retain(|&edge| edge == kept || self.dice.chance(60));
                self.cx.route_through_new_block(&edges);
            }
            Edit::Merge => {
                let edge = self.edge(|cx, edge| {
                    let to = edge.target(cx.func());
                    let is_sole = cx.graph().all_preds(to) == [edge];
                    cx.ends_in_jump(edge.from) && is_sole && to != edge.from
                })?;
                self.cx.merge_with_successor(edge.from);
            }
            Edit::CutWithTrap => {
                let first = self.inst(|_, _| true)?;
                self.cx.cut_with_trap(first, TrapCode::unwrap_user(1));
            }
            Edit::DeleteDeadBlocks => self.cx.delete_dead_blocks(),
            Edit::RemoveDeadCode => self.cx.remove_dead_code(),
            Edit::OneBackEdge => drop(self.body()?),
            Edit::Peel => self.peel()?,
            Edit::CopyClosedLoop => self.copy_closed_loop()?,
            Edit::CopyLoopWithExits => self.copy_loop_with_exits()?,
            Edit::CopyIntoPredecessor => self.copy_into_predecessor()?,
        }
        Some(())
    }

    fn move_inst(&mut self) -> Option<()> {
        let (inst, other) = (self.plain_inst()?, self.plain_inst()?);
        let block = self.block(|_, _| true)?;
        match self.dice.index(4) {
            0 => self.cx.move_before(inst, other),
            1 => self.cx.move_after(inst, other),
            2 => self.cx.move_to_start(inst, block),
            _ => self.cx.move_to_end(inst, block),
        }
        Some(())
    }

    fn remove(&mut self, inst: Inst) {
        if self.cx.func().dfg.has_results(inst) {
            let value = self.value_before(inst);
            self.cx.replace_inst(inst, &[value]);
        } else {
            self.cx.remove_inst(inst);
        }
    }

    /// Has an instruction use a variable that random blocks assign.
    fn read_variable(&mut self) -> Option<()> {
        let reader = self.inst(|cx, inst| {
            let block = ir::block_of(cx.func(), inst);
            cx.access(inst).is_some() && cx.graph().preds(block).next().is_some()
        })?;
        let mut variable = Variable::new(I64);
        for (position, block) in self.cx.graph().rpo().into_iter().enumerate() {
            if position == 0 || self.dice.chance(30) {
                let value = self.value_before(ir::terminator(self.cx.func(), block));
                variable.define(block, value);
            }
        }
        let value = variable.at_start(self.cx, ir::block_of(self.cx.func(), reader));
        self.cx.map_operands(reader, |_| value);
        Some(())
    }

    fn draw_args(&mut self, edge: Edge, target: Block) {
        let pool = values::available(self.cx, ir::terminator(self.cx.func(), edge.from));
        let args = code::arguments(self.cx.func(), self.dice, &pool, target);
        self.cx.set_args(edge, &args);
    }

    fn draw_terminator(&mut self, block: Block, pool: &[Value]) {
        let count = self.dice.weighted(&[(3, 1), (5, 2), (2, 4), (1, 0)]);
        let targets: Vec<_> = (0..count).filter_map(|_| self.target()).collect();
        (self.cx).set_terminator(block, |at| code::terminator(at, self.dice, pool, &targets));
    }

    fn value_before(&mut self, inst: Inst) -> Value {
        code::operand(self.dice, &values::available(self.cx, inst))
    }

    /// A block that an edge may enter.
    fn target(&mut self) -> Option<Block> {
        self.block(|cx, block| cx.func().layout.entry_block() != Some(block))
    }

    fn block(&mut self, suits: impl Fn(&Context, Block) -> bool) -> Option<Block> {
        let blocks = self.cx.func().layout.blocks();
        choose(self.dice, blocks.filter(|&block| suits(self.cx, block)))
    }

    pub fn edge(&mut self, suits: impl Fn(&Context, Edge) -> bool) -> Option<Edge> {
        let edges = (self.cx.func().layout.blocks()).flat_map(|block| self.cx.graph().edges(block));
        let edges = edges.map(|(edge, _)| edge);
        choose(self.dice, edges.filter(|&edge| suits(self.cx, edge)))
    }

    /// An instruction other than a terminator.
    fn plain_inst(&mut self) -> Option<Inst> {
        self.inst(|cx, inst| !ir::opcode(cx.func(), inst).is_terminator())
    }

    fn inst(&mut self, suits: impl Fn(&Context, Inst) -> bool) -> Option<Inst> {
        let layout = &self.cx.func().layout;
        let insts = layout.blocks().flat_map(|block| layout.block_insts(block));
        choose(self.dice, insts.filter(|&inst| suits(self.cx, inst)))
    }
}

pub fn is_foldable(cx: &Context, block: Block) -> bool {
    let opcode = ir::opcode(cx.func(), ir::terminator(cx.func(), block));
    matches!(opcode, Opcode::Brif | Opcode::BrTable)
}

/// One of `options`, if there are any.
pub fn choose<T: Clone>(dice: &mut Dice, options: impl IntoIterator<Item = T>) -> Option<T> {
    let options: Vec<_> = options.into_iter().collect();
    (!options.is_empty()).then(|| dice.pick(&options))
}
