//! One self-contained page: findings, graphs, the function after each pass, and the machine code.
//!
//! Everything goes through `maud`, which escapes it. The script only shows, hides and highlights.

use super::findings::{Explanation, Finding, Group};
use crate::graph::{Graph, Key, Row, svg};
use anyhow::Result;
use clif_opt::Options;
use clif_opt::testing::compile::disassemble;
use clif_opt::text::{SourceFile, function_text, inst_text};
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::write::write_block_header;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rustc_hash::{FxHashMap, FxHashSet};
use similar::{Algorithm, ChangeTag, TextDiff};

/// After a pass, a function longer than this is shown only around its changes.
const MAX_WHOLE_LINES: usize = 400;

pub fn page(
    input: &SourceFile,
    output: &SourceFile,
    explanations: &[Explanation],
    isa: &dyn TargetIsa,
    options: &Options,
) -> Result<String> {
    let before = input.inspect(isa, options, Graph::gather)?;
    let after = output.inspect(isa, options, Graph::gather)?;
    let stages = |explanation: &Explanation| {
        let (index, given) = (explanation.index, &explanation.function.func);
        let optimized = &output.functions[index].func;
        let mut stages = vec![("input", analysed(given, &before[index]))];
        let mut old = function_text(given);
        for (pass, func) in &explanation.report.snapshots {
            let new = function_text(func);
            stages.push((pass, changes(&old, &new)));
            old = new;
        }
        stages.push(("output", analysed(optimized, &after[index])));
        let code = disassemble(optimized, isa).unwrap_or_else(|error| error.to_string());
        stages.push(("machine code", html! { .listing { div { (code) } } }));
        stages
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (input.name) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                svg #markers {
                    marker #head viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8"
                        markerUnits="userSpaceOnUse" orient="auto-start-reverse" {
                        path d="M0,0 L8,4 L0,8" fill="context-stroke" {}
                    }
                }
                header {
                    h1 { (input.name) }
                    select aria-label="Function" autocomplete="off" {
                        @for explanation in explanations { option { (explanation.function.func.name) } }
                    }
                    span.quiet { (isa.triple().architecture) }
                }
                @for (position, explanation) in explanations.iter().enumerate() {
                    article hidden[position > 0] { (function(explanation, &stages(explanation))) }
                }
                footer aria-live="polite" { "Click a load or a store to see its clobber." }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    Ok(page.into_string())
}

fn function(explanation: &Explanation, stages: &[(&str, Markup)]) -> Markup {
    html! {
        aside {
            @if explanation.groups.is_empty() { p.quiet { "This function has no loops." } }
            @for group in &explanation.groups {
                h3 { (group.title()) span.quiet { ", line " (group.line) } }
                @if group.findings.is_empty() { p.quiet { "It accesses no memory." } }
                @for item in &group.findings { (finding(group, item)) }
            }
        }
        nav {
            @for (index, (name, _)) in stages.iter().enumerate() {
                button data-stage=(index) aria-pressed=(index == 0) { (name) }
            }
        }
        @for (index, (_, content)) in stages.iter().enumerate() {
            section hidden[index > 0] { (content) }
        }
    }
}

fn finding(group: &Group, finding: &Finding) -> Markup {
    let subject = finding
        .subject
        .as_ref()
        .map(|place| Key::Access(place.inst));
    let subject = subject.or(group.header.map(Key::Phi));
    let blocker = finding
        .blocker
        .as_ref()
        .map(|place| Key::Access(place.inst));
    html! {
        button.finding.done[finding.applied].missed[finding.obstacle().is_some()]
            data-subject=[subject] data-blocker=[blocker] {
            @if let Some(place) = &finding.subject { code { (place.text) } }
            span { (finding.sentence()) }
            @if let Some(place) = &finding.blocker { span { "because of " code { (place.text) } } }
            @if let Some(help) = &finding.help { span.help { "help: " (help) } }
        }
    }
}

/// The listing beside the graph.
fn analysed(func: &Function, graph: &Graph) -> Markup {
    html! {
        (listing(func, graph))
        figure {
            figcaption { "Blue blocks are in loops. Dashed edges lead to the memory that an access sees." }
            (svg::draw(graph))
        }
    }
}

fn listing(func: &Function, graph: &Graph) -> Markup {
    // Aliases get no lines here, so their uses must name the values themselves.
    let func = &mut func.clone();
    func.dfg.resolve_all_aliases();
    let nodes = || graph.nodes.iter();
    let rows: FxHashMap<_, _> = nodes()
        .flat_map(|n| &n.rows)
        .map(|row| (row.key, row))
        .collect();
    let in_loops: FxHashSet<_> = nodes()
        .filter(|n| n.innermost.is_some())
        .map(|n| n.block)
        .collect();
    let line = |key: Key, block: Block, text: &str| {
        let row: Option<&Row> = rows.get(&key).copied();
        html! {
            .in-loop[in_loops.contains(&block)].use[row.is_some_and(|row| row.is_use)]
                data-key=(key) data-text=[row.map(|row| &row.text)]
                data-clobber=[row.and_then(|row| row.clobber)] { (text) }
        }
    };
    let text = function_text(func);
    let preamble = text
        .lines()
        .take_while(|line| !line.trim_start().starts_with("block"));
    html! {
        .listing {
            @for text in preamble.filter(|line| !line.is_empty()) { .quiet { (text) } }
            @for block in func.layout.blocks() {
                @let is_entry = func.layout.entry_block() == Some(block);
                br;
                (line(if is_entry { Key::Entry } else { Key::Phi(block) }, block, &header(func, block)))
                @for inst in func.layout.block_insts(block) {
                    (line(Key::Access(inst), block, &format!("    {}", inst_text(func, inst))))
                }
            }
        }
    }
}

fn header(func: &Function, block: Block) -> String {
    let mut text = String::new();
    write_block_header(&mut text, func, block, 4).expect("strings grow");
    text.trim_end().to_owned()
}

fn changes(old: &str, new: &str) -> Markup {
    // Patience anchors on lines that occur once, which most lines of SSA do.
    let diff = TextDiff::configure()
        .algorithm(Algorithm::Patience)
        .diff_lines(old, new);
    let is_short = diff.new_slices().len() <= MAX_WHOLE_LINES;
    let hunks = diff.grouped_ops(if is_short { MAX_WHOLE_LINES } else { 3 });
    html! {
        .listing {
            @if hunks.is_empty() { .quiet { "The text is unchanged." } }
            @for (index, hunk) in hunks.iter().enumerate() {
                @if index > 0 { .quiet { "⋯" } }
                @for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
                    @let tag = change.tag();
                    .added[tag == ChangeTag::Insert].removed[tag == ChangeTag::Delete] {
                        (tag) " " (change.value().trim_end())
                    }
                }
            }
        }
    }
}
