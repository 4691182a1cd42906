//! `clif-opt test`.

use crate::common::Settings;
use crate::output::{self, counted};
use anyhow::{Result, ensure};
use clif_opt::testing::filetest::{self, Config};
use clif_opt::testing::{files, native};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

/// Run filetests; CRANELIFT_TEST_BLESS=1 rewrites their exact expectations
#[derive(clap::Args)]
pub struct Args {
    /// Files, folders of .clif files, or `-` for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args) -> Result<()> {
    let config = Config {
        options: args.settings.options()?,
        target: args.settings.target(),
        ..Config::from_env()
    };
    if let Some(triple) = &config.target.triple {
        native::check_available(triple)?;
    }
    let paths = files::find_clif(&args.paths)?;
    let verdicts = output::for_each_file(&paths, |path| filetest::run_file(path, &config));

    let mut report = String::new();
    let mut skips = BTreeMap::<_, Vec<_>>::new();
    for (path, verdict) in paths.iter().zip(&verdicts) {
        for failure in &verdict.failures {
            writeln!(report, "FAIL {failure}\n")?;
        }
        for reason in &verdict.skipped {
            skips.entry(reason).or_default().push(path);
        }
    }
    for (reason, paths) in skips {
        match paths[..] {
            [path] => writeln!(report, "skip in {}: {reason}", path.display())?,
            _ => writeln!(report, "skip in {} files: {reason}", paths.len())?,
        }
    }
    let failed = verdicts.iter().filter(|v| !v.failures.is_empty()).count();
    let passed = counted(paths.len() - failed, "file");
    writeln!(report, "{passed} passed, {failed} failed")?;
    output::print(report)?;
    ensure!(failed == 0, "{} failed", counted(failed, "file"));
    Ok(())
}
