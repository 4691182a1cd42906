//! The record of a run: leave for each transform, remarks, and where code came from.

use super::{Context, Tables};
use crate::ir;
use crate::lineage::{Frame, GuardTest, Lineage, Requirement, Role, Site, Source};
use crate::remark::{Reason, Refusal, Remark, Transform};
use alloc::vec::Vec;
use cranelift_codegen::ir::{Block, Inst};

/// The record of what passes decide.
#[derive(Clone, Default)]
pub(crate) struct Log {
    pub pass: &'static str,
    pub remarks: Option<Vec<Remark>>,
    pub guard_tests: Vec<GuardTest>,
    pub frames: Vec<Frame>,
    /// Where inlined code came from, counted from 1. Like the two above, these are kept only along
    /// with remarks.
    pub inlined_insts: Vec<Source<Inst>>,
    pub inlined_blocks: Vec<Source<Block>>,
    pub transforms: usize,
    pub bisect_limit: Option<usize>,
}

impl Context<'_> {
    /// Asks leave to apply `transform`, and records it. Past the bisect limit the answer is no, as
    /// it is once the pass has used up the function's budget.
    #[must_use]
    pub fn attempt(
        &mut self,
        transform: Transform,
        header: Option<Block>,
        inst: Option<Inst>,
    ) -> bool {
        if self.log.bisect_limit == Some(self.log.transforms) {
            return false;
        }
        if !self.budget.allows_transform() {
            self.decline(transform, header, inst, Reason::Budget);
            return false;
        }
        self.log.transforms += 1;
        if let Some(header) = header.or_else(|| self.last_known_header(inst?)) {
            self.tables.block_marks[header].changed_at = self.log.transforms as u32;
        }
        self.remark(transform, header, inst, None);
        true
    }

    /// The header of the loop that `inst` was in when loops were last analysed.
    fn last_known_header(&self, inst: Inst) -> Option<Block> {
        let structure = Some(&self.tables.structure).filter(|_| self.valid.structure_builds > 0)?;
        let lp = structure.loop_of(self.func.layout.inst_block(inst)?)?;
        Some(structure.header(lp))
    }

    /// Records what `blocks` are for. Their copies inherit that.
    pub fn set_role(&mut self, blocks: &[Block], role: Role) {
        if self.log.remarks.is_some() {
            (blocks.iter()).for_each(|&block| self.tables.block_marks[block].roles.insert(role));
        }
    }

    /// Records that a guard of the loop at `header` tests `requirement`.
    pub fn note_guard(&mut self, header: Block, requirement: Requirement) {
        if self.log.remarks.is_some() {
            let pass = self.log.pass;
            (self.log.guard_tests).push(GuardTest {
                pass,
                header,
                requirement,
            });
        }
    }

    /// What `inst` is, or is a copy of.
    pub(crate) fn source_of(&self, inst: Inst) -> Source<Inst> {
        let marks = self.tables.inst_marks[inst];
        match marks.inlined {
            Some(position) => self.log.inlined_insts[position.get() as usize - 1],
            None => Source::own(marks.original.expand().unwrap_or(inst)),
        }
    }

    /// The same for `block`.
    pub(crate) fn source_of_block(&self, block: Block) -> Source<Block> {
        let marks = self.tables.block_marks[block];
        match marks.inlined {
            Some(position) => self.log.inlined_blocks[position.get() as usize - 1],
            None => Source::own(marks.original.expand().unwrap_or(block)),
        }
    }

    /// The history of the function so far, which is recorded only along with remarks.
    pub(crate) fn lineage(&self) -> Lineage {
        let Some(remarks) = &self.log.remarks else {
            return Lineage::default();
        };
        let mut lineage = Lineage {
            frames: self.log.frames.clone(),
            guard_tests: self.log.guard_tests.clone(),
            remarks: remarks.len(),
            ..Lineage::default()
        };
        for inst in self.tables.inst_marks.keys() {
            lineage.insts[inst] = Some(self.source_of(inst));
        }
        for (block, marks) in self.tables.block_marks.iter() {
            lineage.blocks[block] = (Some(self.source_of_block(block)), marks.roles);
        }
        lineage
    }

    /// Records `transform`, which belongs to one that has been given leave.
    pub(crate) fn note(&mut self, transform: Transform, header: Option<Block>, inst: Option<Inst>) {
        self.remark(transform, header, inst, None);
    }

    /// Records why `transform` was not applied.
    #[inline]
    pub fn decline(
        &mut self,
        transform: Transform,
        header: Option<Block>,
        inst: Option<Inst>,
        refusal: impl Into<Refusal>,
    ) {
        self.remark(transform, header, inst, Some(refusal.into()));
    }

    #[inline]
    fn remark(
        &mut self,
        transform: Transform,
        header: Option<Block>,
        inst: Option<Inst>,
        declined: Option<Refusal>,
    ) {
        let Some(remarks) = &mut self.log.remarks else {
            return;
        };
        let Tables {
            inst_marks,
            block_marks,
            ..
        } = &*self.tables;
        let original = |inst: Inst| inst_marks[inst].original.expand().unwrap_or(inst);
        remarks.push(Remark {
            pass: self.log.pass,
            transform,
            header: header.map(|block| block_marks[block].original.expand().unwrap_or(block)),
            inst: inst.map(original),
            site: Site {
                header,
                inst,
                block: inst.and_then(|inst| self.func.layout.inst_block(inst)),
                blocker: declined.and_then(|refusal| refusal.blocker),
            },
            is_copy: match inst {
                Some(inst) if !ir::opcode(self.func, inst).is_terminator() => {
                    original(inst) != inst
                }
                _ => header.is_some_and(|header| block_marks[header].fallback),
            },
            declined: declined.map(|refusal| Refusal {
                blocker: refusal.blocker.map(original),
                ..refusal
            }),
        });
    }
}
