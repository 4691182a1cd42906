//! Runs everything under `filetests/`.

#![cfg(feature = "testing")]

use clif_opt::testing::files::find_clif;
use clif_opt::testing::filetest::{Config, run_file};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::io::{self, Write};

#[test]
fn filetests() {
    let paths = find_clif(&["filetests".into()]).unwrap();
    let config = Config::from_env();
    let verdicts: Vec<_> = paths
        .par_iter()
        .map(|path| run_file(path, &config))
        .collect();

    let skipped: BTreeSet<_> = verdicts.iter().flat_map(|v| &v.skipped).collect();
    for reason in skipped {
        // Unlike `eprintln!`, this is shown when the test passes.
        let _ = writeln!(io::stderr(), "filetests skipped: {reason}");
    }
    let failures = verdicts.iter().flat_map(|verdict| &verdict.failures);
    let failures: Vec<_> = failures.map(|error| format!("FAIL {error}")).collect();
    assert!(failures.is_empty(), "\n{}\n", failures.join("\n\n"));
}
