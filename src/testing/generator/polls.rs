//! Loads of the signal, in the forms that the optimiser promises to recognise as polls.

use super::builder::Builder;
use super::layout::{Area, header};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, TrapCode};
use cranelift_codegen::loop_analysis::LoopAnalysis;

impl Builder<'_, '_> {
    pub fn poll(&mut self) {
        let address = self.header_address(Area::Signal, header::SIGNAL);
        let signal = self.load_at(I32, address);
        let raised = self.b.ins().icmp_imm_s(IntCC::NotEqual, signal, 0);
        match self.dice.index(5) {
            0 => _ = self.b.ins().trapnz(raised, TrapCode::unwrap_user(5)),
            // A loop may turn out never to repeat, and then owes nothing to a test with no effect.
            1 | 2 => self.when(raised, true, |builder| {
                builder.call();
                let cell = builder.header_address(Area::Cells, header::CELLS + 56);
                let mark = builder.constant(I32, 1, 9);
                builder.store_at(mark, cell);
            }),
            _ => {
                let (stay, this) = (self.b.create_block(), self.loops[self.loops.len() - 1]);
                self.b.ins().brif(raised, this.exit, &[], stay, &[]);
                self.enter(stay);
            }
        }
    }

    /// A poll that Cranelift alone would keep apart from the last one, by a store that passes remove.
    pub fn poll_again(&mut self) {
        let (scratch, value) = (self.scratch(), self.integer(I64));
        self.store_at(value, scratch);
        self.poll();
    }
}

/// Whether each load of the signal is still a poll. Shrinking may leave one that is not, and the
/// optimiser owes such a load nothing.
pub fn polls_are_intact(func: &Function) -> bool {
    let cfg = ControlFlowGraph::with_function(func);
    let mut loops = LoopAnalysis::new();
    loops.compute(func, &cfg, &DominatorTree::with_function(func, &cfg));
    let insts = || {
        func.layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block))
    };
    let opcode = |inst: Inst| func.dfg.insts[inst].opcode();
    let sole_user = |inst: Inst| {
        let result = func.dfg.inst_results(inst).first()?;
        let mut users =
            insts().filter(|&user| func.dfg.inst_values(user).any(|used| used == *result));
        users.next().filter(|_| users.next().is_none())
    };
    let is_poll = |load| {
        let test = sole_user(sole_user(load).filter(|&user| opcode(user) == Opcode::Icmp)?)?;
        let block = func.layout.inst_block(test)?;
        let cycle = loops.innermost_loop(block)?;
        let responds = |to| {
            !loops.is_in_loop(to, cycle)
                || func.layout.is_cold(to)
                    && func
                        .layout
                        .block_insts(to)
                        .any(|inst| opcode(inst).is_call())
        };
        Some(
            opcode(test) == Opcode::Trapnz
                || opcode(test) == Opcode::Brif && func.block_successors(block).any(responds),
        )
    };
    let mut loads =
        insts().filter(|&inst| func.dfg.insts[inst].load_store_offset() == Some(header::SIGNAL));
    loads.all(|load| is_poll(load) == Some(true))
}
