//! `clif-opt explain`.

mod advice;
mod fate;
mod findings;
mod html;
mod json;
mod text;

use crate::common::Settings;
use crate::output;
use anyhow::{Result, ensure};
use clif_opt::text::SourceFile;
use findings::Explanation;
use std::path::PathBuf;

/// Say what left each loop, what stayed, and what would free it
#[derive(clap::Args)]
pub struct Args {
    /// A .clif file, or `-` for standard input
    file: PathBuf,

    /// Explain only this function, such as `%kernel` or `u0:7`
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Print JSON instead of text
    #[arg(long, conflicts_with = "html")]
    json: bool,

    /// Write a page with graphs, the function after each pass, and the machine code
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = args.settings.options()?;
    options.remarks = true;
    options.snapshots = args.html.is_some();
    let input = SourceFile::read(&args.file)?;
    let chosen = choose(&input, args.function.as_deref())?;
    let isa = args.settings.isa(&input)?;
    let mut optimized = input.clone();
    let reports = optimized.optimize(&*isa, &options)?;
    let explain = |&index: &usize| {
        let (given, output) = (&input.functions[index], &optimized.functions[index].func);
        Explanation::new(index, given, output, &reports[index])
    };
    let explanations: Vec<_> = chosen.iter().map(explain).collect();

    if let Some(path) = &args.html {
        let page = html::page(&input, &optimized, &explanations, &*isa, &options)?;
        output::write(Some(path), page)
    } else if args.json {
        output::print(json::render(&input, &explanations))
    } else {
        output::print(text::render(&input, &explanations))
    }
}

/// The positions of the functions called `name`, with or without its `%`; or of all of them.
fn choose(file: &SourceFile, name: Option<&str>) -> Result<Vec<usize>> {
    let bare = |name: &str| name.trim_start_matches('%').to_owned();
    let is_wanted = |&index: &usize| {
        name.is_none_or(|name| bare(name) == bare(&file.functions[index].func.name.to_string()))
    };
    let chosen: Vec<_> = (0..file.functions.len()).filter(is_wanted).collect();
    let which = name.map_or(String::new(), |name| format!(" called {name}"));
    ensure!(
        !chosen.is_empty(),
        file.error(format!("there is no function{which}"))
    );
    Ok(chosen)
}
