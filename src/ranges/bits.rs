//! The bits of a value that may be set, going by how it is computed and by no branch.

use super::intrinsic_bounds;
use crate::context::Context;
use crate::ir;
use cranelift_codegen::ir::{Opcode, Value, ValueDef};
use smallvec::SmallVec;

/// How many values one question looks at.
const MAX_VALUES: u32 = 24;

/// The bits that may be one in the word `value`.
pub(crate) fn possible_ones(cx: &Context, value: Value) -> u64 {
    let mut search = Search {
        cx,
        fuel: MAX_VALUES,
        open: SmallVec::new(),
    };
    search.ones(value, 0)
}

struct Search<'a, 'f> {
    cx: &'a Context<'f>,
    fuel: u32,
    /// The parameters on the way from the value that was asked about.
    open: SmallVec<[Value; 8]>,
}

impl Search<'_, '_> {
    /// From position `unmoved` of `open` on, the parameters take the bits of `value` in place.
    fn ones(&mut self, value: Value, unmoved: usize) -> u64 {
        let func = self.cx.func();
        let value = func.dfg.resolve_aliases(value);
        let ty = func.dfg.value_type(value);
        let all = ir::zero_extend(-1, ty);
        if self.fuel == 0 {
            return all;
        }
        self.fuel -= 1;
        let inst = match func.dfg.value_def(value) {
            ValueDef::Result(inst, 0) => inst,
            ValueDef::Param(block, position) if func.layout.entry_block() != Some(block) => {
                // A cycle that moves no bit brings none that did not enter it elsewhere.
                if let Some(at) = self.open.iter().position(|&it| it == value) {
                    return if at >= unmoved { 0 } else { all };
                }
                self.open.push(value);
                let mut ones = 0;
                for edge in self.cx.graph().preds(block) {
                    let arg = self.cx.arg(edge, position);
                    ones |= arg.map_or(all, |arg| self.ones(arg, unmoved));
                    if ones == all {
                        break;
                    }
                }
                self.open.pop();
                return ones;
            }
            _ => return intrinsic_bounds(self.cx, value).ones(),
        };
        let is_word = |arg| ir::is_word(func.dfg.value_type(arg));
        let shift = |by| ir::constant(func, by).map(|by| by as u32 % ty.bits());
        let moved = self.open.len();
        all & match (ir::opcode(func, inst), func.dfg.inst_args(inst)) {
            (Opcode::Iconst, _) => ir::constant(func, value).map_or(all, |bits| bits as u64),
            (Opcode::Uextend | Opcode::Ireduce, &[a]) if is_word(a) => self.ones(a, unmoved),
            (Opcode::Band, &[a, b]) => self.ones(b, unmoved) & self.ones(a, unmoved),
            (Opcode::Bor | Opcode::Bxor, &[a, b]) | (Opcode::Select, &[_, a, b]) => {
                self.ones(a, unmoved) | self.ones(b, unmoved)
            }
            (Opcode::Ishl, &[a, by]) if let Some(by) = shift(by) => self.ones(a, moved) << by,
            (Opcode::Ushr, &[a, by]) if let Some(by) = shift(by) => self.ones(a, moved) >> by,
            _ => intrinsic_bounds(self.cx, value).ones(),
        }
    }
}
