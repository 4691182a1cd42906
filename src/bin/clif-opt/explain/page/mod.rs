//! One self-contained page: findings, graphs, the function after each pass, and the machine code.
//!
//! Everything goes through `maud`, which escapes it. Every view and every selection is a link to
//! `#FUNCTION/VIEW/KEY/BLAMED`, which the script follows by showing, highlighting and scrolling.

mod listing;
mod machine;

use super::fate::{Fates, Loops};
use super::findings::{Explanation, Finding, Group, Priority, Verdict, priorities};
use super::program::{Place, Trace};
use super::{Answers, Run, Setup};
use crate::graph::{Graph, svg};
use anyhow::Result;
use clif_opt::lineage::Lineage;
use cranelift_codegen::isa::OwnedTargetIsa;
use listing::Origins;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rustc_hash::FxHashSet;

/// The hottest functions get views until they add up to this many instructions.
const MAX_DETAILED_INSTS: usize = 30_000;

pub fn render(answers: &Answers, run: &Run, setup: &Setup) -> Result<String> {
    let (program, explanations) = (answers.program, &answers.explanations);
    let ranking = priorities(explanations);
    let mut by_heat: Vec<_> = explanations.iter().collect();
    by_heat.sort_by(|a, b| b.heat.total_cmp(&a.heat));
    let (mut detailed, mut size) = (FxHashSet::default(), 0);
    let wanted = by_heat.iter().take(1).map(|it| it.index);
    let wanted = wanted.chain(ranking.iter().map(|it| it.function));
    for index in wanted.chain(by_heat.iter().map(|it| it.index)) {
        if size < MAX_DETAILED_INSTS && detailed.insert(index) {
            size += program.func(index).dfg.num_insts()
                + run.output.functions[index].func.dfg.num_insts();
        }
    }
    let names: FxHashSet<_> = detailed
        .iter()
        .map(|&it| program.func(it).name.to_string())
        .collect();
    let gather = |cx: &mut clif_opt::Context| {
        names
            .contains(&cx.func().name.to_string())
            .then(|| Graph::gather(cx))
    };
    let mut target = setup.target.clone();
    target.flags.push("machine_code_cfg_info".to_owned());
    let page = Page {
        answers,
        run,
        before: program.file.inspect(&*run.isa, &setup.options, gather)?,
        after: run.output.inspect(&*run.isa, &setup.options, gather)?,
        isa: program.file.isa(&target)?,
    };
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (program.file.name) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body data-start=(by_heat[0].index) {
                svg #markers aria-hidden="true" {
                    marker #head viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7"
                        markerUnits="userSpaceOnUse" orient="auto" {
                        path d="M0,0 L8,4 L0,8" fill="context-stroke" {}
                    }
                }
                header {
                    h1 { (program.file.name) }
                    select aria-label="Function" autocomplete="off" {
                        @for it in explanations {
                            option value=(it.index) { (program.func(it.index).name) }
                        }
                    }
                    @if !ranking.is_empty() { a href="#ranking" { "Most worth fixing" } }
                    span.quiet { (run.isa.triple().architecture) }
                }
                main {}
                footer aria-live="polite" {}
                @if !ranking.is_empty() { template #function-ranking { (page.ranking(&ranking)) } }
                @for explanation in explanations {
                    template #{ "function-" (explanation.index) } { (page.function(explanation)) }
                }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    Ok(markup.into_string())
}

struct Page<'a> {
    answers: &'a Answers<'a>,
    run: &'a Run,
    /// The graphs of the functions that get views, as given and as optimised.
    before: Vec<Option<Graph>>,
    after: Vec<Option<Graph>>,
    /// The target, set to say where each block of machine code starts.
    isa: OwnedTargetIsa,
}

impl Page<'_> {
    fn ranking(&self, ranking: &[Priority]) -> Markup {
        html! {
            article.ranking {
                h2 { "Most worth fixing" }
                p.quiet { "Each has its share of the estimated cost of all that was missed." }
                @for it in ranking {
                    h3 {
                        (format!("{:.0}% ", 100.0 * it.share))
                        (self.answers.program.func(it.function).name) ", " (it.group.title)
                        @if it.count > 1 { span.quiet { ", and " (it.count - 1) " more like it" } }
                    }
                    (self.finding(it.function, it.group, it.finding))
                }
                @if let Some(note) = self.answers.untried_note() { p.quiet { (note) } }
            }
        }
    }

    fn function(&self, explanation: &Explanation) -> Markup {
        let index = explanation.index;
        let graphs = self.before[index].as_ref().zip(self.after[index].as_ref());
        html! {
            article {
                aside aria-label="Findings" {
                    @if explanation.groups.is_empty() { p.quiet { (self.answers.nothing_to_say(explanation)) } }
                    @for group in &explanation.groups { (self.group(index, group)) }
                }
                @match graphs {
                    Some((before, after)) => (self.views(index, before, after)),
                    None => p.quiet {
                        "Only the hottest functions of a large file are drawn. For this one, use "
                        code { "--function '" (self.answers.program.func(index).name) "'" }
                    },
                }
            }
        }
    }

    fn group(&self, index: usize, group: &Group) -> Markup {
        let headers: Vec<_> = group.copies.iter().map(|it| it.0.to_string()).collect();
        html! {
            .group data-loops=(headers.join(" ")) {
                h3 { (group.title) span.quiet { ", line " (group.line) } }
                @for call in &group.calls { p.quiet { "inlined at " (place(call)) } }
                @for (header, purpose) in &group.copies {
                    p.copy {
                        (if purpose.is_empty() { "now" } else { purpose }) ": "
                        a href={ "#" (index) "/output/" (header) } { (header) } " · "
                        a href={ "#" (index) "/code/" (header) } { "machine code" }
                    }
                }
                @if let Some(remark) = group.remark() { p.quiet { (prose(remark)) } }
                @for is_missed in [true, false] {
                    @for finding in group.findings.iter().filter(|it| it.is_missed() == is_missed) {
                        (self.finding(index, group, finding))
                    }
                }
            }
        }
    }

    fn finding(&self, index: usize, group: &Group, finding: &Finding) -> Markup {
        let link = |view: &str, keys: [Option<String>; 2]| {
            let keys = keys.into_iter().flatten().map(|key| format!("/{key}"));
            format!("#{index}/{view}{}", keys.collect::<String>())
        };
        let places = [&finding.place, &finding.blocker].map(Option::as_ref);
        let given = places.map(|it| Some(it.filter(|it| it.function == index)?.inst?.to_string()));
        let copies = finding.copies.map(|copy| Some(copy?.to_string()));
        let heir = group.copies.first().map(|copy| copy.0.to_string());
        // Inlined code is not in the input's listing, but the output's has its line numbers.
        let main = match places.iter().flatten().all(|it| it.function == index)
            && group.calls.is_empty()
        {
            true => {
                let header = group.origin.map(|lp| lp.entity.to_string());
                link("input", [given[0].clone().or(header), given[1].clone()])
            }
            false => link(
                "output",
                [copies[0].clone().or(heir.clone()), copies[1].clone()],
            ),
        };
        // A refusal changes nothing, so its pass may have left no snapshot.
        let report = &self.run.reports[index];
        let step = finding.remark.and_then(|(pass, position)| {
            let step = (report.snapshot_lineages).partition_point(|it| it.remarks <= position);
            (report.snapshots.get(step)?.0 == pass && finding.verdict == Verdict::Done)
                .then_some(step)
        });
        let is_in_loop = finding.verdict != Verdict::Done;
        html! {
            .finding.done[finding.verdict == Verdict::Done].missed[finding.is_missed()] {
                a.subject href=(main) {
                    @if let Some(subject) = &finding.place { span { (place(subject)) } }
                    span { (prose(&finding.sentence())) }
                    @if let Some(blocker) = &finding.blocker { span { "because of " (place(blocker)) } }
                }
                @for note in &finding.notes { p.quiet { (prose(note)) } }
                @if let Some(advice) = &finding.advice { p.help { "help: " (prose(&advice.message)) } }
                p.links {
                    @match (finding.remark, step) {
                        (Some((pass, _)), Some(step)) => a.pass href=(link(&format!("pass{step}"), [None, None])) { "pass " (pass) },
                        (Some((pass, _)), None) => span.pass { "pass " (pass) },
                        (None, _) => {},
                    }
                    @if heir.is_some() || copies[0].is_some() {
                        a.code href=(link("code", [heir.clone(), copies[0].clone().filter(|_| is_in_loop || heir.is_none())])) { "machine code" }
                    }
                }
            }
        }
    }

    fn views(&self, index: usize, before: &Graph, after: &Graph) -> Markup {
        let (program, report) = (self.answers.program, &self.run.reports[index]);
        let (given, untouched) = (program.func(index), Lineage::default());
        let trace = |lineage| Trace {
            program,
            index,
            lineage,
        };
        let (input, fates) = (
            Loops::new(trace(&untouched), given),
            self.run.fates(program, index),
        );
        let hot = hot_loop(&fates);
        let own = |lp| fates.loops.origin(lp).filter(|it| it.frame.is_none());
        let hot_input = fates.ranked_loops().into_iter().find_map(|(lp, _)| own(lp));
        let mut old = listing::text(given);
        let mut diffs = Vec::new();
        for ((_, func), lineage) in report.snapshots.iter().zip(&report.snapshot_lineages) {
            let new = listing::text(func);
            diffs.push(listing::changes(
                &old,
                &new,
                &Loops::new(trace(lineage), func),
            ));
            old = new;
        }
        html! {
            nav aria-label="Views" {
                a href={ "#" (index) "/input" } { "input" }
                @if !diffs.is_empty() { a data-passes href={ "#" (index) "/pass0" } { "passes" } }
                a href={ "#" (index) "/output" } { "output" }
                a href={ "#" (index) "/code" } { "machine code" }
            }
            .stage {
                ol.steps aria-label="Passes" hidden {
                    @for (step, (pass, _)) in report.snapshots.iter().enumerate() {
                        li { a href={ "#" (index) "/pass" (step) } { (pass) } }
                    }
                }
                section data-view="input" data-hot=[hot_input.map(|it| it.entity)] hidden {
                    (analysed(&input, before))
                }
                @for (step, diff) in diffs.iter().enumerate() {
                    section data-view={ "pass" (step) } hidden { (diff) }
                }
                section data-view="output" data-hot=[hot] hidden { (analysed(&fates.loops, after)) }
                section data-view="code" data-hot=[hot] hidden {
                    (machine::listing(&fates.loops, &Origins::of(&fates.loops), &*self.isa))
                }
            }
        }
    }
}

fn hot_loop(fates: &Fates) -> Option<cranelift_codegen::ir::Block> {
    let ranked = fates.ranked_loops();
    ranked
        .first()
        .map(|&(lp, _)| fates.loops.structure.header(lp))
}

/// `text`, with what is between backticks as code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 0 { (part) } @else { code { (part) } }
        }
    }
}

fn place(place: &Place) -> Markup {
    html! { span.line { (place.line) } code { (place.code()) } }
}

/// The listing beside the graph.
fn analysed(loops: &Loops, graph: &Graph) -> Markup {
    html! {
        (listing::function(loops, graph))
        figure {
            .tools {
                button data-zoom="in" aria-label="Zoom in" { "+" }
                button data-zoom="out" aria-label="Zoom out" { "−" }
                button data-zoom="fit" { "fit" }
            }
            (svg::draw(graph, &|block| loops.block_label(block)))
        }
    }
}
