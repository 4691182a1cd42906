//! `clif-opt opt`.

use crate::common::Common;
use crate::output;
use anyhow::Result;
use clif_opt::text::SourceFile;
use std::path::PathBuf;

/// Optimise a file and print it as CLIF
#[derive(clap::Args)]
pub struct Args {
    /// A .clif file, or `-` for standard input
    file: PathBuf,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let mut file = SourceFile::read(&args.file)?;
    let target = args.common.settings.target().for_compiling(&file.header);
    if target.is_supported() {
        let remarks = args.common.optimize_keeping_remarks(&mut file, &target)?;
        for (function, remarks) in file.functions.iter_mut().zip(remarks) {
            function.append_comments(remarks);
        }
    } else {
        // Another machine's byte order or pointer width would make the result wrong.
        let warning = file.error(target.isa().err().unwrap_or_default());
        output::note(&format!(
            "warning: {warning}; the functions are unchanged\n"
        ));
    }
    output::write(args.output.as_deref(), file.to_string())
}
