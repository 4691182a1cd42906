//! Timing a program with the optimiser off and on.

use crate::{Hook, Setup, run_command};
use clif_opt::Options;
use std::path::Path;
use std::time::Duration;
use wasmtime::{Module, Result, ensure};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

/// The heading of a table of [`row`]s.
pub const HEADING: &str = "\
| Program | Off (ms) | On (ms) | Speed-up | Checked, off (ms) | Checked, on (ms) | Speed-up | Cost of checks removed |
|---|--:|--:|--:|--:|--:|--:|--:|";

/// Times the WASI command at `path` with and without explicit bounds checks and the optimiser.
///
/// The four builds take turns, and each one's best of `runs` counts. All must print the same.
pub fn row(path: &Path, options: &Options, runs: u32) -> Result<String> {
    let mut builds = Vec::new();
    for bounds_checks in [false, true] {
        let setup = Setup {
            bounds_checks,
            ..Setup::default()
        };
        let engine = setup.engine()?;
        for hook in [Hook::default(), Hook::optimizing(options.clone())] {
            let (module, _) = hook.during(|| Module::from_file(&engine, path));
            builds.push((setup, module?));
        }
    }

    let name = path.file_stem().unwrap_or_default().display();
    let mut best = [Duration::MAX; 4];
    let mut expected = None;
    for _ in 0..runs {
        for ((setup, module), best) in builds.iter().zip(&mut best) {
            let stdout = MemoryOutputPipe::new(usize::MAX);
            let mut wasi = WasiCtxBuilder::new();
            let exit = run_command(*setup, module, wasi.stdout(stdout.clone()))?;
            ensure!(exit.status == 0, "{name} exited with {}", exit.status);
            let output = stdout.contents();
            let expected = expected.get_or_insert_with(|| output.clone());
            ensure!(
                output == *expected,
                "the builds of {name} print different output"
            );
            *best = exit.time.min(*best);
        }
    }

    let [off, on, checked_off, checked_on] = best.map(|time| time.as_secs_f64() * 1e3);
    Ok(format!(
        "| {name} | {off:.1} | {on:.1} | {:.2} | {checked_off:.1} | {checked_on:.1} | {:.2} | {:.0}% |",
        off / on,
        checked_off / checked_on,
        100.0 * (checked_off - checked_on) / (checked_off - off),
    ))
}
