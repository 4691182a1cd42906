//! The optimiser: runs the pass table over a function, and verifies, times, dumps and bisects.

mod options;
mod quick;
mod session;
mod spectre;
mod table;
mod triage;

pub use options::{Error, Growth, InlinedCall, Options, Report};
pub(crate) use session::{Inliner, Session, Setup, Suspended};
pub use table::{Pass, Pipeline};

use crate::collections::FxHashMap;
use crate::context::{Context, Tables};
use crate::memssa;
use crate::promises::{CallEffects, Callee, DataObject, Symbol};
use alloc::string::String;
use alloc::string::ToString;
use alloc::vec::Vec;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// Optimises functions one after another, reusing its allocations. Use one per thread.
pub struct Optimizer {
    pub(crate) options: Options,
    pub(crate) callees: FxHashMap<Callee, CallEffects>,
    pub(crate) objects: FxHashMap<Symbol, DataObject>,
    pub(crate) tables: Tables,
    report: Report,
}

impl Optimizer {
    /// An optimiser that knows no callee but Cranelift's libcalls.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            callees: FxHashMap::default(),
            objects: FxHashMap::default(),
            tables: Tables::default(),
            report: Report::default(),
        }
    }

    /// The options for later runs, for instance to promise something about one function.
    pub fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    /// Promises what calls to `callee` may do, for all later runs.
    pub fn declare(&mut self, callee: Callee, effects: CallEffects) {
        self.callees.insert(callee, effects);
    }

    /// Promises that `symbol` names an object of its own, for all later runs. `None` takes that back.
    pub fn declare_object(&mut self, symbol: Symbol, object: Option<DataObject>) {
        match object {
            Some(object) => self.objects.insert(symbol, object),
            None => self.objects.remove(&symbol),
        };
    }

    pub(crate) fn callees(&self) -> &FxHashMap<Callee, CallEffects> {
        &self.callees
    }

    pub(crate) fn callees_mut(&mut self) -> &mut FxHashMap<Callee, CallEffects> {
        &mut self.callees
    }

    /// Optimises `func` for `isa`. The function must be one that Cranelift's verifier accepts.
    ///
    /// # Errors
    ///
    /// Only with [`Options::verify`].
    pub fn run(&mut self, func: &mut Function, isa: &dyn TargetIsa) -> Result<&Report, Error> {
        if let Some(mut session) = self.start(func, isa)? {
            session.simplify(None)?;
            self.report = session.complete()?;
        }
        Ok(&self.report)
    }

    /// Runs a pass of your own on `func`, with polls found beforehand and protected afterwards.
    /// Gives `None` for a function that the optimiser leaves alone, or that the pass would take
    /// past one of Cranelift's limits.
    ///
    /// # Errors
    ///
    /// Only with [`Options::verify`].
    pub fn edit<R>(
        &mut self,
        func: &mut Function,
        isa: &dyn TargetIsa,
        pass: impl FnOnce(&mut Context) -> R,
    ) -> Result<Option<R>, Error> {
        let Some(mut session) = self.start(func, isa)? else {
            return Ok(None);
        };
        if session.may_be_reentered() {
            session.finish()?;
            return Ok(None);
        }
        let result = session.run_custom(pass)?;
        self.report = session.finish()?;
        Ok(result)
    }

    /// What the last run or edit did.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Lends the analyses of a copy of `func`, which is exactly as given, unreachable blocks and all.
    pub fn analyze<R>(
        &mut self,
        func: &Function,
        isa: &dyn TargetIsa,
        query: impl FnOnce(&mut Context) -> R,
    ) -> R {
        let promises = &self.options.promises;
        let setup = Setup {
            isa,
            options: &self.options,
            promises,
            callees: &self.callees,
            objects: &self.objects,
        };
        setup.describe(func, &mut self.tables.aliases.effects);
        let mut func = func.clone();
        let mut cx = Context::new(&mut func, isa, promises, &mut self.tables);
        cx.unshare_tables();
        query(&mut cx)
    }

    /// The function as CLIF, with MemorySSA and the clobber of each load in comments.
    pub fn annotate(&mut self, func: &Function, isa: &dyn TargetIsa) -> String {
        if func.layout.entry_block().is_none() {
            return func.to_string();
        }
        self.analyze(func, isa, |cx| {
            let blocks = cx.graph().rpo();
            let loads = crate::ir::insts_of(func, &blocks).filter_map(|inst| cx.access(inst));
            let loads: Vec<_> = loads.filter(|access| !access.is_store).collect();
            let clobbers: FxHashMap<_, _> = loads
                .iter()
                .map(|load| (load.inst, cx.clobber_of(load)))
                .collect();
            let (query, _) = cx.query();
            memssa::annotate(func, query.graph, query.ssa, &|inst| {
                clobbers.get(&inst).copied()
            })
        })
    }

    fn start<'a>(
        &'a mut self,
        func: &'a mut Function,
        isa: &'a dyn TargetIsa,
    ) -> Result<Option<Session<'a>>, Error> {
        self.report = Report::default();
        let setup = Setup {
            isa,
            options: &self.options,
            promises: &self.options.promises,
            callees: &self.callees,
            objects: &self.objects,
        };
        Session::start(func, setup, &mut self.tables)
    }
}
