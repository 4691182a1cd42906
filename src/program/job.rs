//! The work on one function of a batch.

use super::batch::Definition;
use super::constants::Constants;
use super::infer::{self, Inference};
use super::inline::{Inliner, Program, Summary, Traits};
use crate::context::Tables;
use crate::pipeline::{Session, Setup, Suspended};
use crate::{CallEffects, Callee, Error, Report};
use core::mem;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, InstBuilder, TrapCode};

/// What the work on each function reads.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    pub setup: Setup<'a>,
    pub program: &'a Program,
    pub inference: Inference,
}

/// One function of a batch, with its place there and what has come of it so far.
pub(super) struct Job<'a, 'b> {
    pub index: usize,
    pub definition: &'a mut Definition<'b>,
    /// Its name, if callers may rely on its body: calls to that name reach it alone, and no
    /// declaration speaks for it.
    pub name: Option<Callee>,
    pub is_local: bool,
    pub traits: Traits,
    /// The constants that all calls pass to it, as far as calls have been seen.
    pub arguments: Option<Constants>,
    /// Whether it is completed only once the whole batch has been simplified.
    pub waits: bool,
    rest: Option<Suspended>,
    pub effects: Option<CallEffects>,
    pub summary: Option<Summary>,
    pub report: Report,
}

impl<'a, 'b> Job<'a, 'b> {
    pub(super) fn new(
        index: usize,
        definition: &'a mut Definition<'b>,
        name: Option<Callee>,
        is_local: bool,
    ) -> Self {
        Self {
            index,
            traits: Traits {
                hint: definition.hint,
                callers: 0,
                is_disposable: is_local && name.is_some(),
            },
            definition,
            name,
            is_local,
            arguments: None,
            waits: is_local,
            rest: None,
            effects: None,
            summary: None,
            report: Report::default(),
        }
    }

    pub(super) fn simplify(&mut self, shared: Shared, tables: &mut Tables) -> Result<(), Error> {
        let Definition { func, promises, .. } = &mut *self.definition;
        let setup = Setup {
            promises: promises.as_ref().unwrap_or(shared.setup.promises),
            ..shared.setup
        };
        let inference = shared.inference;
        let crosses_calls = inference != Inference::Off && setup.options.pipeline.crosses_calls();
        let arguments = self.arguments.take().unwrap_or_default();
        let mut inliner = crosses_calls
            .then(|| Inliner::new(func, self.traits, arguments, shared.program, setup));
        let Some(mut session) = Session::start(func, setup, tables)? else {
            return Ok(());
        };
        session.cx.keeps_regions = inference == Inference::WithRegions;
        session.simplify(inliner.as_mut().map(|it| it as _))?;

        if self.name.is_some() {
            let cx = &mut session.cx;
            self.effects =
                infer::infer(cx.func(), &cx.tables.aliases.effects, setup.isa, inference);
            self.summary = inliner.map(|it| it.summarize(cx));
        }
        match self.waits {
            true => self.rest = Some(session.suspend()),
            false => self.report = session.complete()?,
        }
        Ok(())
    }

    pub(super) fn complete(&mut self, shared: Shared, tables: &mut Tables) -> Result<(), Error> {
        let Definition { func, promises, .. } = &mut *self.definition;
        let setup = Setup {
            promises: promises.as_ref().unwrap_or(shared.setup.promises),
            ..shared.setup
        };
        if let Some(rest) = self.rest.take() {
            self.report = Session::resume(rest, func, setup, tables).complete()?;
        }
        Ok(())
    }

    /// A function that is half done lacks the shield, so it must never run.
    pub(super) fn abandon(&mut self) {
        if let Some(rest) = self.rest.take() {
            self.report = rest.abandon();
        }
        self.report.is_unused = true;
        let func = &mut *self.definition.func;
        *func = Function::with_name_signature(mem::take(&mut func.name), func.signature.clone());
        let entry = func.dfg.make_block();
        func.layout.append_block(entry);
        for param in &func.stencil.signature.params {
            func.stencil.dfg.append_block_param(entry, param.value_type);
        }
        let mut cursor = FuncCursor::new(func).at_bottom(entry);
        cursor.ins().trap(TrapCode::unwrap_user(1));
    }
}
