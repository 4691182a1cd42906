//! What Wasmtime's runtime relies on still holds in optimised loops.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;
use wasm_runner::{Collector, Hook, Setup};
use wasmtime::{Caller, Linker, Module, Result, Store, Trap, UpdateDeadline};

const LOOPS: &str = include_str!("loops.wat");
const OBJECTS: &str = include_str!("objects.wat");

/// `setup` with guard pages, and with explicit bounds checks.
fn both_heaps(setup: Setup) -> [Setup; 2] {
    [false, true].map(|bounds_checks| Setup {
        bounds_checks,
        ..setup
    })
}

fn compile(setup: Setup, hook: Hook, wat: &str) -> Module {
    let engine = setup.engine().unwrap();
    hook.during(|| Module::new(&engine, wat)).0.unwrap()
}

fn call(store: &mut Store<()>, module: &Module, name: &str, trips: u64) -> Result<u64> {
    let mut linker = Linker::new(module.engine());
    linker.func_wrap("host", "collect", |mut caller: Caller<()>| caller.gc(None))?;
    let instance = linker.instantiate(&mut *store, module)?;
    let function = instance.get_typed_func(&mut *store, name)?;
    function.call(store, trips)
}

/// Runs a loop that would take centuries. It resumes after the first few interruptions, so that
/// whichever copy of the loop runs after a call must poll too.
fn run_until_interrupted(module: &Module, name: &str) -> Result<u64> {
    let mut store = Store::new(module.engine(), ());
    let mut interruptions = 0;
    store.set_epoch_deadline(2);
    store.epoch_deadline_callback(move |_| {
        interruptions += 1;
        Ok(match interruptions {
            ..5 => UpdateDeadline::Continue(2),
            _ => UpdateDeadline::Interrupt,
        })
    });
    call(&mut store, module, name, u64::MAX / 2)
}

#[test]
fn epochs_stop_every_loop() {
    for setup in both_heaps(Setup {
        epochs: true,
        ..Setup::default()
    }) {
        let module = compile(setup, Hook::verifying(), LOOPS);
        for export in module.exports() {
            let (sender, receiver) = mpsc::channel();
            let (guest, name) = (module.clone(), export.name().to_owned());
            thread::spawn(move || sender.send(run_until_interrupted(&guest, &name)).is_ok());
            let tick = |_| {
                module.engine().increment_epoch();
                match receiver.recv_timeout(Duration::from_millis(1)) {
                    Err(RecvTimeoutError::Timeout) => None,
                    ended => Some(ended.unwrap()),
                }
            };
            let Some(ended) = (0..60_000).find_map(tick) else {
                panic!("`{}` cannot be stopped under {setup:?}", export.name());
            };
            assert_eq!(ended.unwrap_err().downcast_ref(), Some(&Trap::Interrupt));
        }
    }
}

#[test]
fn fuel_used_is_unchanged() {
    for setup in both_heaps(Setup {
        fuel: true,
        ..Setup::default()
    }) {
        let builds = [Hook::default(), Hook::verifying()].map(|hook| compile(setup, hook, LOOPS));
        for name in builds[0].exports().map(|export| export.name()) {
            for (trips, fuel) in [(1, 10_000), (3, 10_000), (1000, 10_000_000), (1000, 777)] {
                let [off, on] = builds.each_ref().map(|module| {
                    let mut store = Store::new(module.engine(), ());
                    store.set_fuel(fuel).unwrap();
                    let result = call(&mut store, module, name, trips);
                    let result = result.map_err(|error| error.downcast::<Trap>().unwrap());
                    (result, store.get_fuel().unwrap())
                });
                assert_eq!(off, on, "{trips} trips of `{name}` under {setup:?}");
                assert_eq!(on.0 == Err(Trap::OutOfFuel), fuel == 777);
            }
        }
    }
}

#[test]
fn objects_survive_collections_inside_loops() {
    for collector in [Collector::Copying, Collector::Drc, Collector::Null] {
        for setup in both_heaps(Setup {
            collector: Some(collector),
            ..Setup::default()
        }) {
            let module = compile(setup, Hook::verifying(), OBJECTS);
            for name in module.exports().map(|export| export.name()) {
                let sum = call(&mut Store::new(module.engine(), ()), &module, name, 1000);
                assert_eq!(sum.unwrap(), 1000 * 1001 / 2, "`{name}` under {setup:?}");
            }
        }
    }
}
