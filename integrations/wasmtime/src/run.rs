//! Running WASI commands and `.wast` scripts.

use crate::Setup;
use cpu_time::ThreadTime;
use std::time::Duration;
use wasmtime::{Engine, Linker, Module, Result, Store};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder, p1};
use wasmtime_wast::{Async, SpectestConfig, WastContext};

/// How a command ended.
pub struct Exit {
    /// Its exit status.
    pub status: i32,
    /// The CPU time that it took, without compilation and instantiation.
    pub time: Duration,
    /// The fuel that it used, if that is counted.
    pub fuel: Option<u64>,
}

/// Calls `_start` in `module`, which may import WASI 0.1.
pub fn run_command(setup: Setup, module: &Module, wasi: &mut WasiCtxBuilder) -> Result<Exit> {
    let mut linker = Linker::new(module.engine());
    p1::add_to_linker_sync(&mut linker, |wasi| wasi)?;
    let mut store = Store::new(module.engine(), wasi.build_p1());
    setup.lift_limits(&mut store);
    let instance = linker.instantiate(&mut store, module)?;
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;

    let clock = ThreadTime::now();
    let result = start.call(&mut store, ());
    let time = clock.elapsed();
    let status = match result {
        Ok(()) => 0,
        Err(error) => error.downcast::<I32Exit>()?.0,
    };
    let fuel = store.get_fuel().ok().map(|left| u64::MAX - left);
    Ok(Exit { status, time, fuel })
}

/// Runs the `.wast` script `text` up to its first failure.
pub fn run_script(setup: Setup, engine: &Engine, name: &str, text: &[u8]) -> Result<()> {
    let mut context = WastContext::new(engine, Async::No, move |store| setup.lift_limits(store));
    // Parsers word their complaints about invalid modules differently. Traps must still match.
    context.ignore_error_messages(true);
    context.register_spectest(&SpectestConfig {
        // A shared memory cannot move, so it needs a reservation.
        use_shared_memory: !setup.bounds_checks,
        suppress_prints: true,
    })?;
    context.run_wast(name, text)
}
