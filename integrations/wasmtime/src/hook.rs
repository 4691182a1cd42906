//! What happens to each function between Wasmtime's translator and Cranelift.

use clif_opt::{Optimizer, Options};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};

/// What to do with each function. The default leaves Wasmtime as it is.
#[derive(Clone, Default)]
pub struct Hook {
    /// How to optimise it, if at all.
    pub options: Option<Options>,
    /// Whether to keep it as it was received, for [`Seen::clif`].
    pub dump: bool,
}

/// What a [`Hook`] saw.
#[derive(Default)]
pub struct Seen {
    /// How many transforms the optimiser applied.
    pub transforms: usize,
    header: String,
    functions: Vec<String>,
}

struct Active {
    hook: Hook,
    seen: Mutex<Seen>,
}

static ACTIVE: Mutex<Option<Arc<Active>>> = Mutex::new(None);

impl Hook {
    /// Optimises with `options`.
    pub fn optimizing(options: Options) -> Self {
        Self {
            options: Some(options),
            dump: false,
        }
    }

    /// Optimises with the default pipeline, and runs the verifiers after each pass.
    pub fn verifying() -> Self {
        let mut options = Options::default();
        options.verify = true;
        Self::optimizing(options)
    }

    /// Applies to whatever is compiled during `job`, on any thread. Callers take turns, since a
    /// process has one hook.
    pub fn during<T>(self, job: impl FnOnce() -> T) -> (T, Seen) {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        wasmtime_internal_cranelift::BEFORE_COMPILE.get_or_init(|| before_compile);
        let active = Arc::new(Active {
            hook: self,
            seen: Mutex::default(),
        });
        *ACTIVE.lock().unwrap() = Some(active.clone());
        let result = job();
        *ACTIVE.lock().unwrap() = None;
        let seen = std::mem::take(&mut *active.seen.lock().unwrap());
        (result, seen)
    }
}

fn before_compile(func: &mut Function, isa: &dyn TargetIsa, symbol: &str) {
    let Some(active) = ACTIVE.lock().unwrap().clone() else {
        return;
    };
    if active.hook.dump {
        let text = format!("\n; {symbol}\n{func}");
        let mut seen = active.seen.lock().unwrap();
        if seen.functions.is_empty() {
            seen.header = header(isa);
        }
        seen.functions.push(text);
    }
    if let Some(options) = &active.hook.options {
        match Optimizer::new(options.clone()).run(func, isa) {
            Ok(report) => active.seen.lock().unwrap().transforms += report.transforms,
            Err(error) => panic!("cannot optimise {symbol}: {error}"),
        }
    }
}

fn header(isa: &dyn TargetIsa) -> String {
    let mut text = "test compile\n".to_owned();
    for flag in isa.flags().iter() {
        writeln!(text, "set {flag}").unwrap();
    }
    write!(text, "target {}", isa.triple().architecture).unwrap();
    for flag in isa.isa_flags() {
        write!(text, " {flag}").unwrap();
    }
    text + "\n"
}

impl Seen {
    /// The dumped functions as one `.clif` file, with the settings that Wasmtime chose.
    pub fn clif(mut self) -> String {
        // Threads finish in any order.
        self.functions.sort_unstable();
        self.header + &self.functions.concat()
    }
}
