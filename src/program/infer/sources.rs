//! What each value of a function may have been computed from.

use crate::ir::{self, MemoryCall};
use crate::promises::Params;
use core::ops::BitOr;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Type, Value};

/// No system maps its first page, so a constant below this is an offset and not an address.
const PAGE_SIZE: u64 = 4096;

/// Each sweep takes sources across one more back edge.
const MAX_SWEEPS: usize = 8;

/// A set of origins of addresses. It is empty for a value made of small constants alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// The function's pointer-sized parameters.
    pub params: Params,
    others: u8,
}

impl Sources {
    pub const NONE: Self = Self::other(0);
    /// Its stack slots.
    pub const FRAME: Self = Self::other(1);
    /// Anything else: memory, symbols, callees, large constants and other parameters.
    pub const ELSEWHERE: Self = Self::other(2);

    const fn other(others: u8) -> Self {
        Self {
            params: Params::NONE,
            others,
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self | other == self
    }

    /// The sources of every value defined in `blocks`, which are in reverse postorder, unless finding
    /// them takes too long.
    pub fn of_values(
        func: &Function,
        blocks: &[Block],
        pointer: Type,
    ) -> Option<SecondaryMap<Value, Self>> {
        let dfg = &func.dfg;
        let mut sources = SecondaryMap::<Value, Self>::new();
        sources.resize(dfg.num_values());
        for (position, &param) in dfg.block_params(blocks[0]).iter().enumerate() {
            sources[param] = match dfg.value_type(param) == pointer {
                true => Self {
                    params: Params::of(position),
                    others: 0,
                },
                false => Self::ELSEWHERE,
            };
        }
        let mut last_swept = SecondaryMap::<Block, usize>::new();
        for sweep in 1..=MAX_SWEEPS {
            let mut is_settled = true;
            for &block in blocks {
                last_swept[block] = sweep;
                for inst in func.layout.block_insts(block) {
                    if let results @ [_, ..] = dfg.inst_results(inst) {
                        let own = Self::of_results(func, inst, &sources);
                        results.iter().for_each(|&result| sources[result] = own);
                    }
                }
                for edge in ir::destinations(func, block) {
                    let target = edge.block(&dfg.value_lists);
                    for (arg, &param) in edge.args(&dfg.value_lists).zip(dfg.block_params(target)) {
                        let arg = arg.as_value().map(|arg| dfg.resolve_aliases(arg));
                        let passed = arg.map_or(Self::ELSEWHERE, |arg| sources[arg]);
                        is_settled &= last_swept[target] < sweep || sources[param].contains(passed);
                        sources[param] = sources[param] | passed;
                    }
                }
            }
            if is_settled {
                return Some(sources);
            }
        }
        None
    }

    fn of_results(func: &Function, inst: Inst, sources: &SecondaryMap<Value, Self>) -> Self {
        let of = |value: Value| sources[func.dfg.resolve_aliases(value)];
        match (ir::opcode(func, inst), func.dfg.inst_args(inst)) {
            // An address gets into any other such result only by first being counted as leaked.
            (opcode, _) if opcode.can_load() || opcode.is_call() => {
                MemoryCall::of(func, inst).map_or(Self::ELSEWHERE, |call| of(call.destination))
            }
            (Opcode::StackAddr, _) => Self::FRAME,
            // A comparison lets no address escape, though its outcome differs from frame to frame.
            (Opcode::Icmp, args) => Self {
                params: Params::NONE,
                ..args.iter().fold(Self::NONE, |all, &arg| all | of(arg))
            },
            (_, []) => match ir::constant(func, func.dfg.first_result(inst)) {
                Some(constant) if constant.unsigned_abs() < PAGE_SIZE => Self::NONE,
                _ => Self::ELSEWHERE,
            },
            (_, args) => args.iter().fold(Self::NONE, |all, &arg| all | of(arg)),
        }
    }
}

impl BitOr for Sources {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            params: self.params | other.params,
            others: self.others | other.others,
        }
    }
}
