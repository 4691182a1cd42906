//! `clif-opt compile`.

use crate::common::Common;
use crate::output;
use anyhow::Result;
use clif_opt::testing::compile::{disassemble, object_file};
use clif_opt::text::SourceFile;
use std::path::PathBuf;

/// Optimise a file and compile it to machine code
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("product").required(true).multiple(true))]
pub struct Args {
    /// A .clif file, or `-` for standard input
    file: PathBuf,

    /// Write an object file that exports each function
    #[arg(short, long, value_name = "OUT", group = "product")]
    output: Option<PathBuf>,

    /// Print the disassembly
    #[arg(short = 'D', long, group = "product")]
    disassemble: bool,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args) -> Result<()> {
    let mut file = SourceFile::read(&args.file)?;
    let target = args.common.settings.target().for_compiling(&file.header);
    args.common.optimize(&mut file, &target)?;
    let isa = file.isa(&target)?;
    if args.disassemble {
        for function in file.functions.iter().filter(|it| !it.is_unused) {
            let listing = disassemble(&function.func, &*isa);
            let listing = listing.map_err(|error| file.error_at(function.line, error))?;
            output::print(format!("function {}:\n{listing}\n", function.func.name))?;
        }
    }
    if let Some(path) = &args.output {
        output::write(Some(path), object_file(&file, isa)?)?;
    }
    Ok(())
}
