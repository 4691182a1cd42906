//! `clif-opt bench`.

use crate::common::{Common, parse_seconds};
use crate::output::{self, counted};
use anyhow::{Result, ensure};
use clif_opt::testing::bench::{self, Budget, Measurement, geometric_mean};
use clif_opt::testing::{files, target};
use clif_opt::text::{Linkage, SourceFile};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The folder beside a kernel that holds its twin, unless `--twins` names another.
const TWIN_FOLDER: &str = "llvm";
/// Kernels with this prefix only show that nothing got slower, and stay out of the means.
const GUARD_PREFIX: &str = "guard-";

/// Time the optimised code beside stock Cranelift's, and compare their results
#[derive(clap::Args)]
pub struct Args {
    /// Files with a `%main(reps)`, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A folder of rival versions under the same file names [default: `llvm` beside each file]
    #[arg(long, value_name = "DIR")]
    twins: Option<PathBuf>,

    /// How long each of the 28 runs of the stock code should take
    #[arg(long, value_name = "SECONDS", default_value = "0.008", value_parser = parse_seconds)]
    run_time: Duration,

    /// Cut a run off after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    timeout: Duration,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    common: Common,
}

struct Row {
    name: String,
    /// Stock, ours, then the twin if there is one.
    measurement: Measurement,
}

/// Our speed-up over stock, the twin's, and ours over the twin.
type Ratios = [Option<f64>; 3];

impl Row {
    fn ratios(&self) -> Ratios {
        let times = &self.measurement.times;
        let ratio =
            |slow: usize, fast: usize| Some(times.get(slow)?.div_duration_f64(*times.get(fast)?));
        [ratio(0, 1), ratio(0, 2), ratio(2, 1)]
    }

    fn is_guard(&self) -> bool {
        self.name.starts_with(GUARD_PREFIX)
    }

    fn nanos_per_rep(&self, version: usize) -> Option<f64> {
        let time = self.measurement.times.get(version)?;
        Some(time.as_nanos() as f64 / self.measurement.reps as f64)
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.common.settings.options()?;
    let triple = args.common.settings.target().triple;
    ensure!(
        triple.as_ref().is_none_or(target::is_host),
        "only the host can be timed"
    );
    if let Some(twins) = &args.twins {
        ensure!(twins.is_dir(), "{}: no such folder", twins.display());
    }
    let all = files::find_clif(&args.paths)?;
    let is_twin = |path: &PathBuf| {
        all.iter()
            .any(|kernel| kernel != path && twin_path(args, kernel) == *path)
    };
    let mut paths: Vec<_> = all.iter().filter(|path| !is_twin(path)).collect();
    paths.sort_by_key(|path| kernel_name(path).starts_with(GUARD_PREFIX));

    // One at a time: parallel runs would disturb each other.
    let bar = output::progress(paths.len());
    let mut rows = Vec::new();
    for path in &paths {
        bar.set_message(kernel_name(path));
        match measure(args, path) {
            Ok(row) => rows.push(row),
            Err(error) => bar.suspend(|| output::note(&format!("FAIL {error:#}\n"))),
        }
        bar.inc(1);
    }
    drop(bar);

    if !rows.is_empty() {
        output::print(if args.json {
            to_json(&rows)
        } else {
            to_table(&rows)
        })?;
    }
    let failed = paths.len() - rows.len();
    ensure!(failed == 0, "{} failed", counted(failed, "kernel"));
    Ok(())
}

fn kernel_name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().display().to_string()
}

fn twin_path(args: &Args, kernel: &Path) -> PathBuf {
    let beside = || kernel.with_file_name(TWIN_FOLDER);
    let folder = args.twins.clone().unwrap_or_else(beside);
    folder.join(kernel.file_name().unwrap_or_default())
}

fn measure(args: &Args, path: &Path) -> Result<Row> {
    let stock = SourceFile::read(path)?;
    let main = bench::find_main(&stock)?;
    let target = args.common.settings.target().for_timing(&stock.header);
    let mut ours = stock.clone();
    args.common.optimize(&mut ours, &target)?;
    // A local function need only work for the calls that the optimised file makes.
    if ours.functions.iter().all(|it| it.linkage != Linkage::Local) {
        ours.functions[main] = stock.functions[main].clone();
    }
    ours.name += " (optimised)";

    let twin = Some(twin_path(args, path)).filter(|twin| twin.is_file());
    let twin = twin.map(SourceFile::read).transpose()?;
    let versions: Vec<_> = [&stock, &ours].into_iter().chain(&twin).collect();
    let budget = Budget {
        run: args.run_time,
        timeout: args.timeout,
    };
    Ok(Row {
        name: kernel_name(path),
        measurement: bench::measure(&versions, &target, budget)?,
    })
}

fn means(rows: &[Row]) -> Ratios {
    let counted = || rows.iter().filter(|row| !row.is_guard());
    std::array::from_fn(|column| geometric_mean(counted().filter_map(|row| row.ratios()[column])))
}

fn to_table(rows: &[Row]) -> String {
    const MEAN: &str = "geometric mean";
    let width = rows
        .iter()
        .map(|row| row.name.len())
        .fold(MEAN.len(), usize::max);
    let has_twins = rows.iter().any(|row| row.nanos_per_rep(2).is_some());
    let line = |name: &str, stock: &str, ratios: [String; 3]| {
        let shown = &ratios[..if has_twins { 3 } else { 1 }];
        let cells: String = shown.iter().map(|cell| format!("{cell:>11}")).collect();
        format!("{name:width$}{stock:>14}{cells}\n")
    };
    let cells =
        |ratios: Ratios| ratios.map(|ratio| ratio.map_or("-".to_owned(), |r| format!("{r:.2}x")));
    let row_line = |row: &Row| {
        let stock = format!("{:.1}", row.nanos_per_rep(0).unwrap_or_default());
        line(&row.name, &stock, cells(row.ratios()))
    };

    let mut table = line(
        "kernel",
        "stock ns/rep",
        ["speed-up", "twin", "ours/twin"].map(String::from),
    );
    let (guards, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.is_guard());
    table.extend(others.iter().copied().map(row_line));
    if others.len() > 1 {
        table += &line(MEAN, "", cells(means(rows)));
    }
    table.extend(guards.into_iter().map(row_line));
    table
}

fn to_json(rows: &[Row]) -> String {
    let ratios = |[ours, twin, relative]: Ratios| json!({ "speedup": ours, "twin_speedup": twin, "ours_over_twin": relative });
    let kernel = |row: &Row| {
        let mut kernel = ratios(row.ratios());
        kernel["name"] = json!(row.name);
        kernel["guard"] = json!(row.is_guard());
        kernel["reps"] = json!(row.measurement.reps);
        for (version, key) in ["stock_ns", "ours_ns", "twin_ns"].into_iter().enumerate() {
            kernel[key] = json!(row.nanos_per_rep(version));
        }
        kernel
    };
    let kernels: Vec<_> = rows.iter().map(kernel).collect();
    let report = json!({ "kernels": kernels, "geometric_mean": ratios(means(rows)) });
    format!("{report:#}\n")
}
