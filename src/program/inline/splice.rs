//! Inlines calls with Cranelift's `Context::inline`, and restores what that leaves out.
//!
//! Cranelift splices the blocks, and sees to returns, tail calls, exception tables and stack maps.
//! It drops source locations and the labels of a call's results, does not pass on the call's cold
//! mark, and leaves each symbol with the callee's number for its name. So each copy is walked
//! afterwards, side by side with its original.

use super::body::{Body, all_insts};
use super::copy::Symbol;
use super::frame::Pool;
use super::srcloc;
use crate::collections::FxHashMap;
use crate::context::{BlockMarks, Context, InstMarks};
use crate::ir::{self, Access};
use crate::lineage::Frame;
use crate::promises::Callee;
use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::mem;
use core::num::NonZeroU32;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{
    Block, FuncRef, Function, GlobalValue, Inst, InstBuilder, InstructionData, Opcode, SourceLoc,
    StackSlot, Value,
};
use smallvec::SmallVec;

/// A call to inline.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub call: Inst,
    pub body: &'a Body,
}

/// Answers Cranelift's questions, and notes how many slots the caller had as each callee arrived.
struct Driver<'a> {
    pending: FxHashMap<Inst, &'a Body>,
    first_slots: FxHashMap<Inst, u32>,
}

impl Inline for Driver<'_> {
    fn inline(
        &mut self,
        caller: &Function,
        call: Inst,
        _: Opcode,
        _: FuncRef,
        _: &[Value],
    ) -> InlineCommand<'_> {
        let Some(body) = self.pending.remove(&call) else {
            return InlineCommand::KeepCall;
        };
        (self.first_slots).insert(call, caller.sized_stack_slots.len() as u32);
        InlineCommand::Inline {
            callee: Cow::Borrowed(&body.func),
            visit_callee: false,
        }
    }
}

/// What has to be known of a call once it is gone.
struct Origin {
    call: InstMarks,
    /// Its position in the log's frames, if remarks are being made.
    frame: Option<u32>,
    block: Block,
    is_cold: bool,
    results: SmallVec<[Value; 2]>,
    import: FuncRef,
    srcloc: SourceLoc,
    /// What followed it in its block.
    next: Option<Inst>,
}

impl Origin {
    /// Makes `detour` the call that this was.
    fn restore_at(&self, cx: &mut Context, detour: Inst) {
        match &mut cx.func.dfg.insts[detour] {
            InstructionData::Call { func_ref, .. } => *func_ref = self.import,
            _ => unreachable!("only a plain call takes early returns in"),
        }
        srcloc::set(cx.func, detour, self.srcloc);
        cx.tables.inst_marks[detour] = self.call;
    }
}

/// Inlines `sites`, which are direct calls, those of each block in their order.
pub(super) fn run(cx: &mut Context, sites: &[Site]) {
    let frames: Vec<_> = sites.iter().map(|&site| add_frames(cx, site)).collect();
    let origin = |(site, frame): (&Site, _)| {
        let block = ir::block_of(cx.func, site.call);
        let marks = cx.tables.inst_marks[site.call];
        Origin {
            call: InstMarks {
                original: marks.original.expand().unwrap_or(site.call).into(),
                ..marks
            },
            frame,
            block: (cx.tables.block_marks[block].original.expand()).unwrap_or(block),
            is_cold: cx.is_cold(block),
            results: cx.func.dfg.inst_results(site.call).into(),
            import: super::target(cx.func, site.call).expect("the call is direct"),
            srcloc: cx.func.srcloc(site.call),
            next: cx.func.layout.next_inst(site.call),
        }
    };
    let origins: Vec<_> = sites.iter().zip(frames).map(origin).collect();
    split_crowded_blocks(cx.func, sites);

    let mut driver = Driver {
        pending: sites.iter().map(|site| (site.call, site.body)).collect(),
        first_slots: FxHashMap::default(),
    };
    let mut context = cranelift_codegen::Context::for_function(Function::new());
    context.func.name = cx.func.name.clone();
    mem::swap(&mut context.func, cx.func);
    let outcome = context.inline(&mut driver);
    mem::swap(&mut context.func, cx.func);
    outcome.expect("the table of flags was seen to have room");

    let mut repair = Repair::default();
    for (site, origin) in sites.iter().zip(&origins) {
        repair.run(cx, *site, origin, driver.first_slots[&site.call]);
    }
    cx.func.dfg.resolve_all_aliases();
}

/// Logs `site`, and the calls that its callee had inlined. Returns the position of the first.
fn add_frames(cx: &mut Context, site: Site) -> Option<u32> {
    let lineage = site.body.notes.lineage.as_ref()?;
    let callee = Callee::imported_by(cx.func, super::target(cx.func, site.call)?)?;
    let (first, call) = (cx.log.frames.len() as u32, cx.source_of(site.call));
    cx.log.frames.push(Frame { callee, call });
    cx.log
        .frames
        .extend(lineage.frames.iter().map(|frame| Frame {
            callee: frame.callee.clone(),
            call: frame.call.inlined_at(first),
        }));
    Some(first)
}

/// Appends `item`, if any, to `list`, and returns its position counted from 1.
fn append<T>(list: &mut Vec<T>, item: Option<T>) -> Option<NonZeroU32> {
    list.push(item?);
    NonZeroU32::new(list.len() as u32)
}

/// Cranelift moves the rest of a block for each call that it inlines there, which is quadratic.
/// Splitting from the back moves each instruction once.
fn split_crowded_blocks(func: &mut Function, sites: &[Site]) {
    const MAX_CALLS: usize = 16;
    let mut cuts = Vec::new();
    for calls in sites.chunk_by(|a, b| ir::block_of(func, a.call) == ir::block_of(func, b.call)) {
        cuts.extend(calls.iter().step_by(MAX_CALLS).skip(1).map(|it| it.call));
    }
    for call in cuts.into_iter().rev() {
        let (head, tail) = (ir::block_of(func, call), func.dfg.make_block());
        func.layout.split_block(tail, call);
        FuncCursor::new(func).at_bottom(head).ins().jump(tail, &[]);
        if func.layout.is_cold(head) {
            func.layout.set_cold(tail);
        }
    }
}

#[derive(Default)]
struct Repair {
    pool: Pool,
    /// One global value for each symbol, so that equal addresses get one number.
    symbols: FxHashMap<Symbol, GlobalValue>,
    /// The copy of each block of the callee at hand.
    blocks: SecondaryMap<Block, PackedOption<Block>>,
}

impl Repair {
    fn run(&mut self, cx: &mut Context, site: Site, origin: &Origin, first_slot: u32) {
        let callee = &site.body.func;
        let slots = (first_slot..).take(callee.sized_stack_slots.len());
        let mut slots: SmallVec<[_; 8]> = slots.map(StackSlot::from_u32).collect();
        self.pool.share(cx.func, site.body, &mut slots);
        let watched = match origin.call.poll {
            true => deciding_loads(callee),
            false => EntitySet::new(),
        };
        for &result in &origin.results {
            cx.share_labels(result, cx.func.dfg.resolve_aliases(result));
        }
        if let Some(next) = origin.next.filter(|_| origin.is_cold) {
            let rest = ir::block_of(cx.func, next);
            cx.func.layout.set_cold(rest);
        }
        // The call has become a jump to the copy, which is no poll.
        cx.tables.inst_marks[site.call].poll = false;

        self.blocks.clear();
        let entry = callee.layout.entry_block().expect("it has a body");
        self.blocks[entry] = successors(cx.func, site.call)[0].into();
        for block in callee.layout.blocks() {
            let copy = self.blocks[block].expect("a predecessor comes first");
            let is_cold = origin.is_cold || callee.layout.is_cold(block);
            let mut twin = enter(cx, copy, origin, is_cold);
            let history = site.body.notes.lineage.as_ref().zip(origin.frame);
            let source = history.map(|(lineage, frame)| lineage.block(block).inlined_at(frame));
            cx.tables.block_marks[copy].inlined = append(&mut cx.log.inlined_blocks, source);
            for inst in callee.layout.block_insts(block) {
                self.repair_inst(cx.func, twin, callee, inst, &slots);
                let source = history.map(|(lineage, frame)| lineage.inst(inst).inlined_at(frame));
                cx.tables.inst_marks[twin] = InstMarks {
                    inlined: append(&mut cx.log.inlined_insts, source),
                    original: origin.call.original,
                    poll: site.body.notes.polls.contains(inst) || watched.contains(inst),
                    ..InstMarks::default()
                };
                if site.body.detour == Some(inst) {
                    origin.restore_at(cx, twin);
                }
                if ir::opcode(callee, inst).is_branch() {
                    self.pair_successors(&successors(callee, inst), &successors(cx.func, twin));
                } else if ir::opcode(cx.func, twin).is_branch() {
                    // A return leads on to the rest of the caller's block, and so does a call that
                    // has taken over handlers to the rest of its own.
                    let rest = *successors(cx.func, twin).last().expect("it is a branch");
                    if ir::opcode(callee, inst) != Opcode::Return {
                        twin = enter(cx, rest, origin, is_cold);
                    }
                } else if let Some(next) = cx.func.layout.next_inst(twin) {
                    twin = next;
                }
            }
        }
    }

    /// A `try_call` may have gained handlers, which come before its normal return.
    fn pair_successors(&mut self, originals: &[Block], copies: &[Block]) {
        let (last, others) = originals.split_last().expect("a branch leads somewhere");
        for (&original, &copy) in others.iter().zip(copies) {
            self.blocks[original] = copy.into();
        }
        self.blocks[*last] = copies.last().copied().into();
    }

    fn repair_inst(
        &mut self,
        func: &mut Function,
        twin: Inst,
        callee: &Function,
        inst: Inst,
        slots: &[StackSlot],
    ) {
        srcloc::set(func, twin, callee.srcloc(inst));
        match callee.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, .. } => {
                let home = slots[stack_slot.as_u32() as usize];
                match &mut func.dfg.insts[twin] {
                    InstructionData::StackAddr { stack_slot, .. } => *stack_slot = home,
                    _ => unreachable!("{twin} is a copy of {inst}"),
                }
            }
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                let symbol = Symbol::import(global_value, callee, func);
                let InstructionData::UnaryGlobalValue {
                    global_value: copy, ..
                } = &mut func.stencil.dfg.insts[twin]
                else {
                    unreachable!("{twin} is a copy of {inst}");
                };
                func.stencil.global_values[*copy] = symbol.clone().into();
                *copy = *self.symbols.entry(symbol).or_insert(*copy);
            }
            _ => {}
        }
    }
}

/// Marks the inlined `block`, and returns its first instruction.
fn enter(cx: &mut Context, block: Block, origin: &Origin, is_cold: bool) -> Inst {
    if is_cold {
        cx.func.layout.set_cold(block);
    }
    cx.tables.block_marks[block] = BlockMarks {
        original: origin.block.into(),
        ..BlockMarks::default()
    };
    ir::first_inst(cx.func, block)
}

fn successors(func: &Function, inst: Inst) -> SmallVec<[Block; 2]> {
    let dfg = &func.dfg;
    let calls = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    calls.iter().map(|it| it.block(&dfg.value_lists)).collect()
}

/// The loads that take the place of a call that is a poll: those that feed a result or a check, or
/// any branch if the callee only tests.
fn deciding_loads(callee: &Function) -> EntitySet<Inst> {
    let stores = |inst| ir::opcode(callee, inst).can_store();
    let only_tests = !all_insts(callee).any(stores);
    let mut work = Vec::new();
    for inst in all_insts(callee) {
        let decides = match ir::opcode(callee, inst) {
            Opcode::Return | Opcode::Trapz | Opcode::Trapnz => true,
            Opcode::Brif | Opcode::BrTable => {
                let mut succs = successors(callee, inst).into_iter();
                only_tests || succs.any(|succ| callee.is_effectively_cold(succ))
            }
            _ => false,
        };
        if decides {
            work.extend_from_slice(callee.dfg.inst_args(inst));
        }
        // A parameter counts as decisive, which saves following the edges.
        if only_tests && ir::opcode(callee, inst).is_branch() {
            work.extend(callee.dfg.inst_values(inst));
        }
    }
    let (mut seen, mut loads) = (EntitySet::new(), EntitySet::new());
    while let Some(value) = work.pop() {
        let Some(inst) = ir::defining_inst(callee, value).filter(|_| seen.insert(value)) else {
            continue;
        };
        work.extend_from_slice(callee.dfg.inst_args(inst));
        if Access::of(callee, inst).is_some() || ir::opcode(callee, inst).is_call() {
            loads.insert(inst);
        }
    }
    loads
}
