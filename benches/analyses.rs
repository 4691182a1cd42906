//! Building, walking and updating MemorySSA, and each pass, over growing inputs.
//!
//! `cargo bench --bench analyses -- [FILTER]`
//!
//! Times are CPU time. The `update` group sets local edits beside a rebuild of the same function.

use clif_opt::cfg::Edge;
use clif_opt::memssa::Walker;
use clif_opt::testing::shapes::{DIAMONDS, LOOPS_IN_A_ROW, SLOTS};
use clif_opt::testing::target::x86_64;
use clif_opt::{Context, Optimizer, Options, Pass, ir};
use cpu_time::ThreadTime;
use cranelift_codegen::ir::{Block, Function};
use criterion::{Bencher, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use std::time::Duration;

const INSTRUCTIONS: [usize; 3] = [1_000, 10_000, 100_000];
const BLOCKS: [usize; 3] = [100, 1_000, 10_000];

fn cpu_time<R>(work: impl FnOnce() -> R) -> Duration {
    let clock = ThreadTime::now();
    black_box(work());
    clock.elapsed()
}

/// Times `work` on one context, again and again.
fn repeat_on(bencher: &mut Bencher, func: &Function, mut work: impl FnMut(&mut Context)) {
    Optimizer::new(Options::default()).analyze(func, &*x86_64(), |cx| {
        cx.query();
        bencher.iter_custom(|rounds| cpu_time(|| (0..rounds).for_each(|_| work(cx))));
    });
}

/// Times MemorySSA's construction alone, given the edges.
fn rebuild(bencher: &mut Bencher, func: &Function) {
    let (mut optimizer, isa) = (Optimizer::new(Options::default()), x86_64());
    let mut once = || optimizer.analyze(func, &*isa, |cx| cpu_time(|| cx.memory()));
    bencher.iter_custom(|rounds| (0..rounds).map(|_| once()).sum());
}

fn build(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("build");
    for shape in [DIAMONDS, LOOPS_IN_A_ROW] {
        for size in INSTRUCTIONS {
            let func = shape.with_size(size);
            group.throughput(Throughput::Elements(size as u64));
            group.bench_with_input(BenchmarkId::new(shape.name, size), &func, rebuild);
        }
    }
}

fn walk(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("walk");
    for size in INSTRUCTIONS {
        let func = LOOPS_IN_A_ROW.with_size(size);
        let blocks: Vec<_> = func.layout.blocks().collect();
        let accesses = ir::insts_of(&func, &blocks).filter_map(|i| ir::Access::of(&func, i));
        let loads: Vec<_> = accesses.filter(|access| !access.is_store).collect();
        group.throughput(Throughput::Elements(loads.len() as u64));
        for (name, keeps_cache) in [("uncached", false), ("cached", true)] {
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                repeat_on(bencher, &func, |cx| {
                    if !keeps_cache {
                        let (query, walker) = cx.query();
                        Walker::reset(walker, query.func);
                    }
                    for load in &loads {
                        black_box(cx.clobber_of(load));
                    }
                })
            });
        }
    }
}

/// Two edits, each settled: a store leaves its arm of a diamond, which loses its phi, and returns.
fn move_store(cx: &mut Context, [top, arm]: [Block; 2]) {
    let store = ir::first_inst(cx.func(), arm);
    for block in [top, arm] {
        cx.move_to_end(store, block);
        cx.memory();
    }
}

/// Two edits, each settled: the arm with the store becomes unreachable, and is reached again.
fn move_edge(cx: &mut Context, [top, arm]: [Block; 2]) {
    let join = cx.graph().succs(arm)[0];
    for target in [join, arm] {
        cx.redirect(Edge::new(top, 1), target);
        cx.memory();
    }
}

fn update(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("update");
    for count in BLOCKS {
        let func = DIAMONDS.with_pieces(count / 2);
        let blocks: Vec<_> = func.layout.blocks().collect();
        let diamond = [blocks[count / 2 + 1], blocks[count / 2 + 2]];
        group.bench_with_input(BenchmarkId::new("rebuild", count), &func, rebuild);
        group.bench_function(BenchmarkId::new("move_store_twice", count), |bencher| {
            repeat_on(bencher, &func, |cx| move_store(cx, diamond))
        });
        group.bench_function(BenchmarkId::new("move_edge_twice", count), |bencher| {
            repeat_on(bencher, &func, |cx| move_edge(cx, diamond))
        });
    }
}

/// Each pass runs alone, so its time includes the analyses that it asks for.
fn passes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pass");
    let isa = x86_64();
    for size in INSTRUCTIONS {
        let (loops, slots) = (LOOPS_IN_A_ROW.with_size(size), SLOTS.with_size(size));
        group.throughput(Throughput::Elements(size as u64));
        for pass in Pass::ALL {
            let func = if pass.name == "slots" { &slots } else { &loops };
            let mut options = Options::default();
            options.pipeline = pass.name.parse().expect("the pass is in the table");
            let mut optimizer = Optimizer::new(options);
            let mut once = |mut func| cpu_time(|| optimizer.run(&mut func, &*isa).is_ok());
            group.bench_function(BenchmarkId::new(pass.name, size), |bencher| {
                bencher.iter_custom(|rounds| (0..rounds).map(|_| once(func.clone())).sum())
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = build, walk, update, passes
}
criterion_main!(benches);
