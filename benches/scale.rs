//! How the optimiser's time and memory grow when a function of each shape gets ten times as large.
//!
//! `cargo bench --bench scale -- [SHAPE]...`
//!
//! Time is the least CPU time of three runs. Memory is the most that a run adds to the heap. Triage
//! passes over some shapes, so all but the last column are for the exhaustive pipeline.

use clif_opt::testing::shapes::{self, Shape};
use clif_opt::testing::target::x86_64;
use clif_opt::{Optimizer, Options};
use cpu_time::ThreadTime;
use cranelift_codegen::ir::Function;
use std::alloc::{GlobalAlloc, Layout, System};
use std::env;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const SIZES: [usize; 2] = [5_000, 50_000];

/// The sizes take turns, so that a busy spell of the machine hits both.
const ROUNDS: usize = 3;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

impl Metered {
    /// The benchmark has one thread, so it need not pay for atomic updates.
    fn record(freed: usize, allocated: usize) {
        let live = LIVE_BYTES.load(Relaxed) - freed + allocated;
        LIVE_BYTES.store(live, Relaxed);
        PEAK_BYTES.store(PEAK_BYTES.load(Relaxed).max(live), Relaxed);
    }
}

// SAFETY: each method passes its arguments on to the system allocator.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::record(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        Self::record(layout.size(), 0);
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        Self::record(layout.size(), size);
        unsafe { System.realloc(pointer, layout, size) }
    }
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    megabytes: f64,
    /// The size of the output, over that of the input.
    growth: f64,
}

fn measure(func: &Function, pipeline: &str) -> Cost {
    let (isa, mut options) = (x86_64(), Options::default());
    options.pipeline = pipeline.parse().expect("it names a pipeline");
    let size = shapes::size(func);
    let (mut func, mut optimizer) = (func.clone(), Optimizer::new(options));
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    let clock = ThreadTime::now();
    optimizer.run(&mut func, &*isa).expect("nothing verifies");
    Cost {
        time: clock.elapsed(),
        megabytes: (PEAK_BYTES.load(Relaxed) - before) as f64 / 1e6,
        growth: shapes::size(&func) as f64 / size as f64,
    }
}

fn least_costs(funcs: &[Function; 2], pipeline: &str) -> [Cost; 2] {
    let rounds = [(); ROUNDS].map(|()| funcs.each_ref().map(|func| measure(func, pipeline)));
    [0, 1].map(|size| {
        let costs = rounds.iter().map(|round| round[size]);
        costs
            .min_by_key(|cost| cost.time)
            .expect("there is a round")
    })
}

fn main() {
    // Cargo adds `--bench`.
    let names: Vec<_> = env::args()
        .skip(1)
        .filter(|a| !a.starts_with("--"))
        .collect();
    let is_wanted = |shape: &&Shape| names.is_empty() || names.iter().any(|n| n == shape.name);
    println!(
        "| Shape | Time | Ratio | Memory | Ratio | Output | Ratio of time with triage |\n\
         |---|--:|--:|--:|--:|--:|--:|"
    );
    for shape in Shape::ALL.iter().filter(is_wanted) {
        let funcs = SIZES.map(|size| shape.with_size(size));
        let [[small, large], triaged] =
            ["exhaustive", "default"].map(|pipeline| least_costs(&funcs, pipeline));
        println!(
            "| `{}` | {:.0} ms | {:.1} | {:.0} MB | {:.1} | {:.2} | {:.1} |",
            shape.name,
            large.time.as_secs_f64() * 1e3,
            large.time.div_duration_f64(small.time),
            large.megabytes,
            large.megabytes / small.megabytes,
            large.growth,
            triaged[1].time.div_duration_f64(triaged[0].time),
        );
    }
}
