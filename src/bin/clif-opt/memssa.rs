//! `clif-opt memssa`.

use crate::common::Settings;
use crate::graph::{Graph, dot};
use crate::output;
use anyhow::Result;
use clif_opt::text::SourceFile;
use std::path::PathBuf;

/// Print a file's functions with their MemorySSA in comments
#[derive(clap::Args)]
pub struct Args {
    /// A .clif file, or `-` for standard input
    file: PathBuf,

    /// Print the control-flow graph with its MemorySSA edges, for Graphviz
    #[arg(long)]
    dot: bool,

    /// Optimise first, instead of showing the functions as they are written
    #[arg(long)]
    optimized: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.settings.options()?;
    let mut file = SourceFile::read(&args.file)?;
    let isa = args.settings.isa(&file)?;
    if args.optimized {
        file.optimize(&*isa, &options)?;
    }
    let mut text = String::new();
    if args.dot {
        for graph in file.inspect(&*isa, &options, Graph::gather)? {
            dot::write(&mut text, &graph)?;
        }
    } else {
        text = file.annotate(&*isa, &options)?.join("\n");
    }
    output::write(args.output.as_deref(), text)
}
