//! The functions as they were given, and the way back to them from optimised code.

use clif_opt::Callee;
use clif_opt::cfg::Structure;
use clif_opt::ir::{self, Access};
use clif_opt::lineage::{Lineage, Source};
use clif_opt::text::{SourceFile, SourceFunction, inst_text};
use cranelift_codegen::ir::{
    Block, FuncRef, Function, Inst, InstructionData, Opcode, StackSlot, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::iter::successors;

/// How many operations deep an address is followed back to its base.
const MAX_ADDRESS_DEPTH: usize = 6;

pub struct Program<'a> {
    pub file: &'a SourceFile,
    by_name: FxHashMap<Callee, usize>,
    /// The callees whose effects the file declares.
    declared: FxHashSet<Callee>,
    structures: Vec<OnceCell<Structure>>,
    /// The offset of each line, and then of the end.
    line_starts: Vec<usize>,
}

/// A loop of the input, named by its header.
pub type InputLoop = Source<Block>;

/// An instruction or a declaration of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The position of its function in the file.
    pub function: usize,
    pub inst: Option<Inst>,
    pub line: usize,
    pub text: String,
}

impl Place {
    /// The text without the comment that Cranelift puts after it.
    pub fn code(&self) -> &str {
        self.text.split(';').next().unwrap_or_default().trim_end()
    }

    /// The text and the line, for use in a sentence.
    pub fn mention(&self) -> String {
        format!("`{}` (line {})", self.code(), self.line)
    }
}

impl<'a> Program<'a> {
    pub fn new(file: &'a SourceFile) -> Self {
        let names = file.functions.iter().map(|it| Callee::defined_by(&it.func));
        let breaks = file.text.match_indices('\n').map(|(at, _)| at + 1);
        // Optimising the file reports any mistake in these.
        let declarations = file.declarations(&Default::default()).unwrap_or_default();
        Self {
            file,
            by_name: names.zip(0..).collect(),
            declared: declarations.effects.into_keys().collect(),
            structures: file.functions.iter().map(|_| OnceCell::new()).collect(),
            line_starts: [0]
                .into_iter()
                .chain(breaks)
                .chain([file.text.len()])
                .collect(),
        }
    }

    pub fn func(&self, index: usize) -> &'a Function {
        &self.file.functions[index].func
    }

    pub fn loops(&self, index: usize) -> &Structure {
        self.structures[index].get_or_init(|| structure_of(self.func(index)))
    }

    /// The position of the function called `name`, if the file has its body.
    pub fn definition(&self, name: &Callee) -> Option<usize> {
        let index = self.by_name.get(name).copied();
        index.filter(|&index| self.func(index).layout.entry_block().is_some())
    }

    pub fn has_declared_effects(&self, name: &Callee) -> bool {
        self.declared.contains(name)
    }

    /// The functions of the file that the one at `index` names.
    pub fn callees(&self, index: usize) -> impl Iterator<Item = usize> {
        let func = self.func(index);
        let imports = func.dfg.ext_funcs.keys();
        imports.filter_map(|import| self.definition(&Callee::imported_by(func, import)?))
    }

    /// Whether some chain of direct calls leads from the function at `from` to the one at `to`.
    pub fn calls_back(&self, from: usize, to: usize) -> bool {
        let (mut seen, mut work) = (FxHashSet::default(), vec![from]);
        while let Some(index) = work.pop() {
            if index == to {
                return true;
            }
            work.extend(self.callees(index).filter(|&callee| seen.insert(callee)));
        }
        false
    }

    /// The text of the lines from `first` to `last`, counted from 1, with their ends.
    pub fn lines(&self, first: usize, last: usize) -> &'a str {
        &self.file.text[self.line_starts[first - 1]..self.line_starts[last]]
    }

    /// The last line ahead of the function after this one.
    pub fn last_line(&self, index: usize) -> usize {
        let next = self.file.functions.get(index + 1);
        next.map_or(self.line_starts.len() - 1, |it| it.line - 1)
    }

    pub fn place(&self, function: usize, inst: Inst) -> Option<Place> {
        Some(Place {
            function,
            inst: Some(inst),
            line: self.file.functions[function].line_of(inst)?,
            text: inst_text(self.func(function), inst),
        })
    }
}

/// Leads from one optimised function back to the input.
#[derive(Clone, Copy)]
pub struct Trace<'a> {
    pub program: &'a Program<'a>,
    /// The position of the function in the file.
    pub index: usize,
    pub lineage: &'a Lineage,
}

impl<'a> Trace<'a> {
    /// The position of the function whose code runs in `frame`.
    pub fn owner(&self, frame: Option<u32>) -> usize {
        let callee = frame.map(|frame| &self.lineage.frames[frame as usize].callee);
        callee.map_or(self.index, |callee| self.program.by_name[callee])
    }

    pub fn function(&self, frame: Option<u32>) -> &'a SourceFunction {
        &self.program.file.functions[self.owner(frame)]
    }

    /// The inlined calls that lead to `frame`, from the inside out.
    pub fn calls(&self, frame: Option<u32>) -> impl Iterator<Item = Source<Inst>> + use<'a> {
        let frames = &self.lineage.frames;
        let call = |frame: Option<u32>| Some(frames[frame? as usize].call);
        successors(call(frame), move |inner| call(inner.frame))
    }

    /// The block of the input that holds `inst`, unless a pass made it.
    pub fn home(&self, inst: Source<Inst>) -> Option<Source<Block>> {
        let entity = (self.function(inst.frame).func.layout).inst_block(inst.entity)?;
        let frame = inst.frame;
        Some(Source { frame, entity })
    }

    /// The smallest loop around `block` in its own function.
    pub fn local_loop(&self, Source { frame, entity }: Source<Block>) -> Option<InputLoop> {
        let loops = self.program.loops(self.owner(frame));
        let entity = loops.header(loops.loop_of(entity)?);
        Some(Source { frame, entity })
    }

    /// The smallest loop around `block`, which may be that of a caller.
    pub fn loop_around(&self, block: Source<Block>) -> Option<InputLoop> {
        let callers = self.calls(block.frame).filter_map(|call| self.home(call));
        ([block].into_iter().chain(callers)).find_map(|block| self.local_loop(block))
    }

    pub fn loop_of(&self, inst: Source<Inst>) -> Option<InputLoop> {
        self.loop_around(self.home(inst)?)
    }

    pub fn kind(&self, inst: Source<Inst>) -> Option<Kind> {
        self.home(inst)?;
        Kind::of(&self.function(inst.frame).func, inst.entity)
    }

    pub fn place(&self, inst: Source<Inst>) -> Option<Place> {
        self.program.place(self.owner(inst.frame), inst.entity)
    }

    pub fn line_of_loop(&self, lp: InputLoop) -> usize {
        let function = self.function(lp.frame);
        function.line_of(lp.entity).unwrap_or(function.line)
    }

    /// Such as `loop at block1`, or `loop at block1 of %callee`.
    pub fn loop_name(&self, lp: InputLoop) -> String {
        match lp.frame {
            None => format!("loop at {}", lp.entity),
            _ => format!(
                "loop at {} of {}",
                lp.entity,
                self.function(lp.frame).func.name
            ),
        }
    }
}

pub fn structure_of(func: &Function) -> Structure {
    let mut structure = Structure::default();
    structure.compute(func);
    structure
}

/// The kinds of instruction that get an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    /// An atomic or a fence.
    Barrier,
    Check,
    Call,
}

impl Kind {
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        if let Some(access) = Access::of(func, inst) {
            return Some(if access.is_store {
                Self::Store
            } else {
                Self::Load
            });
        }
        match ir::opcode(func, inst) {
            Opcode::Trapz | Opcode::Trapnz | Opcode::UaddOverflowTrap => Some(Self::Check),
            Opcode::Brif => {
                let mut arms = ir::destinations(func, func.layout.inst_block(inst)?).iter();
                let fails = arms.any(|arm| only_traps(func, arm.block(&func.dfg.value_lists)));
                fails.then_some(Self::Check)
            }
            opcode if opcode.is_call() => Some(Self::Call),
            Opcode::Fence => Some(Self::Barrier),
            opcode => (opcode.can_load() || opcode.can_store()).then_some(Self::Barrier),
        }
    }
}

/// Whether `block` ends in a trap, or soon jumps to one that does.
fn only_traps(func: &Function, block: Block) -> bool {
    let next = |&block: &Block| match ir::destinations(func, block) {
        [only] => Some(only.block(&func.dfg.value_lists)),
        _ => None,
    };
    (successors(Some(block), next).take(3)).any(|block| ir::ends_in_trap(func, block))
}

/// The slot whose address `pointer` is plainly computed from.
pub fn slot_under(func: &Function, pointer: Value) -> Option<StackSlot> {
    let mut level = vec![pointer];
    for _ in 0..MAX_ADDRESS_DEPTH {
        let insts = level
            .iter()
            .filter_map(|&value| ir::defining_inst(func, value));
        let mut next = Vec::new();
        for inst in insts {
            match func.dfg.insts[inst] {
                InstructionData::StackAddr { stack_slot, .. } => return Some(stack_slot),
                InstructionData::Binary {
                    opcode: Opcode::Iadd,
                    args,
                } => next.extend(args),
                _ => {}
            }
        }
        level = next;
    }
    None
}

/// The function that `call` names, if it is direct.
pub fn import_of(func: &Function, call: Inst) -> Option<FuncRef> {
    match func.dfg.insts[call] {
        InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
            Some(func_ref)
        }
        _ => None,
    }
}
