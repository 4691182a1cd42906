//! The settings of Wasmtime that change the CLIF it emits.

use wasmtime::{Config, Engine, ProfilingStrategy, Result, Store};

/// How Wasmtime is configured.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Setup {
    /// Check every access in code, with no signal handler, reservation or guard pages
    #[arg(long)]
    pub bounds_checks: bool,
    /// Count fuel
    #[arg(long)]
    pub fuel: bool,
    /// Poll the epoch
    #[arg(long)]
    pub epochs: bool,
    /// The garbage collector, if not Wasmtime's default
    #[arg(long)]
    pub collector: Option<Collector>,
    /// Name compiled functions for `perf`
    #[arg(long)]
    pub perf_map: bool,
}

/// One of Wasmtime's garbage collectors.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Collector {
    Copying,
    Drc,
    Null,
}

impl Setup {
    /// An engine with these settings and every finished proposal.
    pub fn engine(&self) -> Result<Engine> {
        let mut config = Config::new();
        config
            .wasm_custom_page_sizes(true)
            .wasm_exceptions(true)
            .wasm_function_references(true)
            .wasm_gc(true)
            .wasm_wide_arithmetic(true)
            .relaxed_simd_deterministic(true)
            .shared_memory(true)
            .consume_fuel(self.fuel)
            .epoch_interruption(self.epochs)
            .collector(match self.collector {
                None => wasmtime::Collector::Auto,
                Some(Collector::Copying) => wasmtime::Collector::Copying,
                Some(Collector::Drc) => wasmtime::Collector::DeferredReferenceCounting,
                Some(Collector::Null) => wasmtime::Collector::Null,
            });
        if self.bounds_checks {
            config
                .signals_based_traps(false)
                .memory_reservation(0)
                .memory_guard_size(0)
                .gc_heap_reservation(0)
                .gc_heap_guard_size(0);
        }
        if self.perf_map {
            config.profiler(ProfilingStrategy::PerfMap);
        }
        Engine::new(&config)
    }

    /// Gives `store` all the fuel and time that it can use.
    pub fn lift_limits<T>(&self, store: &mut Store<T>) {
        if self.fuel {
            store.set_fuel(u64::MAX).expect("the engine counts fuel");
        }
        if self.epochs {
            store.set_epoch_deadline(u64::MAX / 2);
        }
    }
}
