//! What each value of a function may have been computed from.

use crate::ir::{self, MemoryCall};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Type, Value};
use smallvec::SmallVec;
use std::ops::BitOr;

/// No system maps its first page, so a constant below this is an offset and not an address.
const PAGE_SIZE: u64 = 4096;

/// A set of origins of addresses. It is empty for a value made of small constants alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources(u8);

impl Sources {
    pub const NONE: Self = Self(0);
    /// The function's pointer-sized parameters.
    pub const ARGUMENTS: Self = Self(1);
    /// Its stack slots.
    pub const FRAME: Self = Self(2);
    /// Anything else: memory, symbols, callees, large constants and other parameters.
    pub const ELSEWHERE: Self = Self(4);

    pub fn contains(self, other: Self) -> bool {
        self | other == self
    }

    /// The sources of every value defined in `blocks`.
    pub fn of_values(
        func: &Function,
        blocks: &[Block],
        pointer: Type,
    ) -> SecondaryMap<Value, Self> {
        let dfg = &func.dfg;
        let mut flows_into = SecondaryMap::<Value, SmallVec<[Value; 4]>>::new();
        let mut pending = Vec::new();

        let entry = func.layout.entry_block();
        for &param in entry.map_or(&[][..], |entry| dfg.block_params(entry)) {
            pending.push(if dfg.value_type(param) == pointer {
                (param, Self::ARGUMENTS)
            } else {
                (param, Self::ELSEWHERE)
            });
        }
        for inst in ir::insts_of(func, blocks) {
            let (own, inputs) = Self::of_results(func, inst);
            let results = dfg.inst_results(inst);
            pending.extend(results.iter().map(|&result| (result, own)));
            for input in inputs {
                flows_into[input].extend_from_slice(results);
            }
        }
        for edge in blocks.iter().flat_map(|&b| ir::destinations(func, b)) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (arg, &param) in edge.args(&dfg.value_lists).zip(params) {
                match arg.as_value() {
                    Some(arg) => flows_into[dfg.resolve_aliases(arg)].push(param),
                    None => pending.push((param, Self::ELSEWHERE)),
                }
            }
        }

        // A set grows at most three times.
        let mut sources = SecondaryMap::<Value, Self>::new();
        while let Some((value, more)) = pending.pop() {
            if !sources[value].contains(more) {
                sources[value] = sources[value] | more;
                pending.extend(flows_into[value].iter().map(|&user| (user, more)));
            }
        }
        sources
    }

    /// What `inst` itself contributes to its results, and the operands that flow into them.
    fn of_results(func: &Function, inst: Inst) -> (Self, SmallVec<[Value; 4]>) {
        let opcode = ir::opcode(func, inst);
        let operands = ir::arguments(func, inst);
        if let Some(call) = MemoryCall::of(func, inst) {
            (Self::NONE, SmallVec::from_slice(&[call.destination]))
        } else if opcode.can_load() || opcode.is_call() {
            // An address gets into such a result only by first being counted as leaked.
            (Self::ELSEWHERE, SmallVec::new())
        } else if opcode == Opcode::StackAddr {
            (Self::FRAME, operands)
        } else if operands.is_empty() {
            let results = func.dfg.inst_results(inst).iter();
            let mut constants = results.filter_map(|&result| ir::constant(func, result));
            let is_offset = constants.any(|constant| constant.unsigned_abs() < PAGE_SIZE);
            (
                if is_offset {
                    Self::NONE
                } else {
                    Self::ELSEWHERE
                },
                operands,
            )
        } else {
            (Self::NONE, operands)
        }
    }
}

impl BitOr for Sources {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
