//! One run of the optimiser over one function.

use super::table::{Pass, Scope};
use super::{Error, Options, Report};
use crate::context::{Context, Tables};
use crate::ir;
use crate::loops::polls;
use crate::passes::shield;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::print_errors::pretty_verifier_error;
use cranelift_codegen::verify_function;
use smallvec::SmallVec;
use std::time::Instant;

pub(super) struct Session<'a> {
    cx: Context<'a>,
    options: &'a Options,
    report: &'a mut Report,
    /// Whether the function has polls, once they have been looked for.
    has_polls: Option<bool>,
    has_loops: bool,
    /// Each pass that found nothing to do, and how many edits had been made by then.
    idle: SmallVec<[(&'static str, usize); 24]>,
}

pub(super) fn verify_input(
    func: &Function,
    isa: &dyn TargetIsa,
    options: &Options,
) -> Result<(), Error> {
    match options.verify {
        true => verify(func, isa).map_err(Error::InvalidInput),
        false => Ok(()),
    }
}

fn verify(func: &Function, isa: &dyn TargetIsa) -> Result<(), String> {
    verify_function(func, isa).map_err(|errors| pretty_verifier_error(func, None, errors))
}

impl<'a> Session<'a> {
    /// Gives `None` for a function that is left alone.
    pub(super) fn start(
        func: &'a mut Function,
        isa: &'a dyn TargetIsa,
        options: &'a Options,
        tables: &'a mut Tables,
        report: &'a mut Report,
    ) -> Result<Option<Self>, Error> {
        verify_input(func, isa, options)?;
        if !ir::is_editable(func) {
            return Ok(None);
        }
        func.dfg.resolve_all_aliases();
        let mut cx = Context::new(func, isa, &options.promises, tables);
        cx.log.remarks = options.remarks.then(Vec::new);
        cx.log.bisect_limit = options.bisect_limit;
        cx.growth_left =
            options.growth.instructions + cx.func.dfg.num_insts() * options.growth.percent / 100;
        cx.delete_dead_blocks();
        cx.unshare_tables();
        cx.edits = 0;
        Ok(Some(Self {
            cx,
            options,
            report,
            has_polls: None,
            has_loops: false,
            idle: SmallVec::new(),
        }))
    }

    pub(super) fn run_pipeline(&mut self) -> Result<(), Error> {
        for stage in &self.options.pipeline.stages {
            for _ in 0..stage.max_rounds {
                let transforms = self.cx.log.transforms;
                stage.passes.iter().try_for_each(|pass| self.run(pass))?;
                if self.cx.log.transforms == transforms {
                    break;
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, pass: &Pass) -> Result<(), Error> {
        if pass.scope != Scope::Private {
            self.find_polls()?;
        }
        let edits = self.cx.edits;
        if pass.scope == Scope::Loops && !self.has_loops || self.idle.contains(&(pass.name, edits))
        {
            return Ok(());
        }
        self.observe(pass.name, pass.run)?;
        if self.cx.edits == edits {
            self.idle.retain(|entry| entry.1 == edits);
            self.idle.push((pass.name, edits));
        }
        Ok(())
    }

    pub(super) fn find_polls(&mut self) -> Result<(), Error> {
        if self.has_polls.is_none() {
            let (has_polls, has_loops) = self.observe("find-polls", |cx| {
                (polls::mark(cx), cx.structure().loops().len() > 0)
            })?;
            (self.has_polls, self.has_loops) = (Some(has_polls), has_loops);
        }
        Ok(())
    }

    /// Runs `pass` under the name `name`, with whatever checks and records the options ask for.
    pub(super) fn observe<R>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce(&mut Context) -> R,
    ) -> Result<R, Error> {
        let (cx, options) = (&mut self.cx, self.options);
        let (edits, start) = (cx.edits, options.time_passes.then(Instant::now));
        cx.log.pass = name;
        let result = pass(cx);
        cx.delete_dead_blocks();
        self.report
            .timings
            .extend(start.map(|start| (name, start.elapsed())));
        if cx.edits != edits {
            cx.valid.provenance &= !cx.tables.aliases.tracks_objects();
            if options.snapshots {
                self.report.snapshots.push((name, cx.func.clone()));
            }
            if options.verify {
                let verdict = verify(cx.func, cx.isa()).and_then(|()| cx.verify_memory());
                verdict.map_err(|message| Error::Broken {
                    pass: name,
                    message,
                })?;
            }
        }
        Ok(result)
    }

    pub(super) fn finish(mut self) -> Result<(), Error> {
        if self.cx.edits > 0 {
            self.find_polls()?;
        }
        let has_polls = self.has_polls == Some(true);
        self.observe("shield", |cx| shield::run(cx, has_polls))?;
        if self.cx.edits > 0 {
            self.cx.func.dfg.resolve_all_aliases();
        }
        self.report.transforms = self.cx.log.transforms;
        self.report.memory_ssa_builds = self.cx.valid.ssa_builds;
        self.report.remarks = self.cx.log.remarks.unwrap_or_default();
        Ok(())
    }
}
