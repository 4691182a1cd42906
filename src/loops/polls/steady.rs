//! Which values of a cycle are steady, and whether a counter bounds it.

use super::cycle::{Cycle, Decides, Scope};
use crate::ir::{self, Access, Comparison, Effects};
use cranelift_codegen::ir::{Block, Opcode, Value, ValueDef};
use smallvec::SmallVec;

type Values = SmallVec<[Value; 4]>;

/// Values that a variable is given, each with the block that gives it.
pub(super) type Assignments = SmallVec<[(Block, Value); 4]>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    /// Under evaluation, below this many operations.
    Open(u32),
    Steady,
    Changes,
}

impl Cycle<'_> {
    /// `condition` if it is steady, and otherwise the steady operands of its `band`s and `bor`s.
    /// Those that an earlier condition of the same kind has given are left out.
    pub(super) fn steady_parts(&mut self, condition: Value, decides: Decides) -> Values {
        let mut parts = Values::new();
        let mut work = Values::from_slice(&[condition]);
        while let Some(part) = work.pop() {
            if !self.parted.insert((part, decides)) {
                continue;
            } else if self.is_steady(part) {
                parts.extend(self.defines(part).then_some(part));
            } else {
                work.extend(self.flags_in(part));
            }
        }
        parts
    }

    /// The values that `flag` joins with others, or only casts, negates or passes on.
    fn flags_in(&mut self, flag: Value) -> Values {
        let Some(inst) = ir::defining_inst(self.func, flag) else {
            return self.inputs(flag);
        };
        let mut args = ir::arguments(self.func, inst);
        let count = args.len();
        args.retain(|&mut arg| !ir::is_constant(self.func, arg));
        let joins_flags = match ir::opcode(self.func, inst) {
            Opcode::Band | Opcode::Bor | Opcode::Bnot => true,
            Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce => true,
            Opcode::Bxor | Opcode::Select => args.len() < count,
            Opcode::Icmp => {
                args.len() < count && !Comparison::of(self.func, flag, true).is_ordering()
            }
            _ => false,
        };
        if joins_flags { args } else { Values::new() }
    }

    pub(super) fn load_of(&self, value: Value) -> Option<Access> {
        self.cx.access(ir::defining_inst(self.func, value)?)
    }

    /// What the cycle assigns to the block parameter or memory that `value` comes from. Unless
    /// `surely`, stores count whose address is only guessed to be the load's.
    pub(super) fn assignments(&mut self, value: Value, surely: bool) -> Assignments {
        if let ValueDef::Param(block, position) = self.func.dfg.value_def(value) {
            let preds = self.cx.graph().preds(block);
            return preds
                .filter(|edge| self.contains(edge.from))
                .filter_map(|edge| Some((edge.from, edge.arg(self.func, position)?)))
                .collect();
        }
        let (Some(load), func) = (self.load_of(value), self.func) else {
            return Assignments::new();
        };
        (self.stores_near(&load).into_iter())
            .filter(|store| !surely || self.surely_hits(store, &load))
            .map(|store| (ir::block_of(func, store.inst), store.value))
            .collect()
    }

    /// Those of the assignments that hot paths make, or all for a join that only cold paths reach.
    pub(super) fn inputs(&mut self, value: Value) -> Values {
        let assignments = self.assignments(value, true);
        let is_join = matches!(self.func.dfg.value_def(value), ValueDef::Param(block, _)
            if !matches!(self.scope, Scope::Loop(lp) if self.structure.header(lp) == block));
        let all_cold = is_join && !assignments.iter().any(|&(from, _)| self.is_hot(from));
        (assignments.into_iter())
            .filter_map(|(from, input)| (all_cold || self.is_hot(from)).then_some(input))
            .collect()
    }

    pub(super) fn operands(&self, value: Value) -> Values {
        let inst = ir::defining_inst(self.func, value);
        inst.map_or_else(Values::new, |inst| ir::arguments(self.func, inst))
    }

    /// A depth-first search for a cycle of dependencies that passes an operation.
    pub(super) fn is_steady(&mut self, root: Value) -> bool {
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
    pub(super) fn is_only_compared_with_constant(&self, mut value: Value) -> bool {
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
    pub(super) fn is_counted(&mut self) -> bool {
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

    /// Whether `value` follows a parameter or a cell to which each iteration adds a steady amount.
    pub(super) fn is_counter(&mut self, value: Value) -> bool {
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

    pub(super) fn strip_offsets(&mut self, mut value: Value) -> Value {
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
}
