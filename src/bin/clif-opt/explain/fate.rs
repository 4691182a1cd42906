//! Where the instructions of the input ended up.
//!
//! When a pass copies code, the original stays on the main path: in the fast version of a loop,
//! and in the loop rather than in its peeled trip. So its place in the output is its fate.

use clif_opt::cfg::{Loop, Structure};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst};

pub struct Fates<'a> {
    input: &'a Function,
    output: &'a Function,
    /// The loops of the input.
    pub loops: Structure,
    output_loops: Structure,
    /// The loop of the output that each one became, unless it is no longer a loop.
    heirs: SecondaryMap<Loop, Option<Loop>>,
}

impl<'a> Fates<'a> {
    pub fn new(input: &'a Function, output: &'a Function) -> Self {
        let mut fates = Self {
            input,
            output,
            loops: loops_of(input),
            output_loops: loops_of(output),
            heirs: SecondaryMap::new(),
        };
        // Branches are never hoisted, but a side exit leaves some of them in a new outer loop.
        let mut branches: Vec<_> = input
            .layout
            .blocks()
            .filter_map(|block| input.layout.last_inst(block))
            .collect();
        branches.sort_by_key(|&branch| (!fates.is_cold(branch), fates.depth(branch)));
        for lp in fates.loops.loops() {
            fates.heirs[lp] = fates.output_loops.loop_headed_by(fates.loops.header(lp));
        }
        for branch in branches {
            let heir = fates
                .block_of(branch)
                .and_then(|block| fates.output_loops.loop_of(block));
            if let (Some(lp), Some(heir)) = (fates.loop_of(branch), heir) {
                fates.heirs[lp] = Some(heir);
            }
        }
        fates
    }

    /// The smallest loop of the input around `inst`.
    pub fn loop_of(&self, inst: Inst) -> Option<Loop> {
        self.loops.loop_of(self.input.layout.inst_block(inst)?)
    }

    /// Whether `inst` is still in `lp`; or, given no loop, still in the function.
    pub fn stays(&self, inst: Inst, lp: Option<Loop>) -> bool {
        let Some(block) = self.block_of(inst) else {
            return false;
        };
        let contains = |heir| self.output_loops.contains(heir, block);
        lp.is_none_or(|lp| self.heirs[lp].is_some_and(contains))
    }

    /// Whether the main path of `lp` is no longer a loop.
    pub fn is_gone(&self, lp: Loop) -> bool {
        self.heirs[lp].is_none()
    }

    /// Whether `inst` is in the output with another opcode, as a branch is once it is decided.
    pub fn is_replaced(&self, inst: Inst) -> bool {
        let opcode = |func: &Function| func.dfg.insts[inst].opcode();
        self.block_of(inst).is_some() && opcode(self.input) != opcode(self.output)
    }

    /// Whether `inst` is on a cold path of the output.
    pub fn is_cold(&self, inst: Inst) -> bool {
        self.block_of(inst)
            .is_some_and(|block| self.output.is_effectively_cold(block))
    }

    fn block_of(&self, inst: Inst) -> Option<Block> {
        self.output.layout.inst_block(inst)
    }

    fn depth(&self, inst: Inst) -> u32 {
        let lp = self
            .block_of(inst)
            .and_then(|block| self.output_loops.loop_of(block));
        lp.map_or(0, |lp| self.output_loops.depth(lp))
    }
}

fn loops_of(func: &Function) -> Structure {
    let mut structure = Structure::default();
    structure.compute(func);
    structure
}
