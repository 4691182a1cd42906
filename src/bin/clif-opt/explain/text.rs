//! Findings in the style of rustc's diagnostics.

use super::findings::{Explanation, Finding, Group};
use annotate_snippets::{Annotation, AnnotationKind, Level, Renderer, Snippet};
use anstream::{AutoStream, ColorChoice};
use clif_opt::Reason;
use clif_opt::text::SourceFile;

/// Labels further apart than this many lines go in separate snippets, since the renderer reads
/// every line between them.
const MAX_GAP: usize = 200;

pub fn render(file: &SourceFile, explanations: &[Explanation]) -> String {
    let renderer = match AutoStream::choice(&std::io::stdout()) {
        ColorChoice::Never => Renderer::plain(),
        _ => Renderer::styled(),
    };
    let source = Source::new(file);
    let mut text = String::new();
    for explanation in explanations {
        let name = explanation.function.func.name.to_string();
        if explanation.groups.is_empty() {
            let title = Level::NOTE.primary_title(format!("{name} has no loops"));
            text += &(renderer.render(&[annotate_snippets::Group::with_title(title)]) + "\n\n");
        }
        for group in &explanation.groups {
            let findings = group.findings.iter();
            let misses = findings.filter_map(|f| Some(source.miss(group, f, f.obstacle()?)));
            for diagnostic in [source.summary(&name, group)].into_iter().chain(misses) {
                text += &(renderer.render(&[diagnostic]) + "\n\n");
            }
        }
    }
    text
}

type Diagnostic<'a> = annotate_snippets::Group<'a>;

struct Label {
    line: usize,
    kind: AnnotationKind,
    text: String,
}

struct Source<'a> {
    file: &'a SourceFile,
    /// The offset of each line, and then of the end.
    starts: Vec<usize>,
}

impl<'a> Source<'a> {
    fn new(file: &'a SourceFile) -> Self {
        let breaks = file.text.match_indices('\n').map(|(at, _)| at + 1);
        let starts = [0].into_iter().chain(breaks).chain([file.text.len()]);
        let starts = starts.collect();
        Self { file, starts }
    }

    /// The loop, with a label for each finding that needs no diagnostic of its own.
    fn summary(&self, function: &str, group: &Group) -> Diagnostic<'a> {
        let findings = || group.findings.iter();
        let done = findings().filter(|finding| finding.applied).count();
        let missed = findings().filter_map(Finding::obstacle).count();
        let title = format!(
            "{function}, {}: {done} done, {missed} missed",
            group.title()
        );
        let mut labels = vec![Label {
            line: group.line,
            kind: AnnotationKind::Primary,
            text: String::new(),
        }];
        let mut notes = Vec::new();
        for finding in findings().filter(|finding| finding.obstacle().is_none()) {
            match &finding.subject {
                Some(subject) => labels.push(Label {
                    line: subject.line,
                    kind: AnnotationKind::Context,
                    text: finding.sentence(),
                }),
                None => notes.push(Level::NOTE.no_name().message(finding.sentence())),
            }
        }
        let title = Level::NOTE.primary_title(title);
        title.elements(self.snippets(labels)).elements(notes)
    }

    fn miss(&self, group: &Group, finding: &Finding, reason: Reason) -> Diagnostic<'a> {
        let line = finding.subject.as_ref().map_or(group.line, |s| s.line);
        let mut labels = vec![Label {
            line,
            kind: AnnotationKind::Primary,
            text: reason.phrase().to_owned(),
        }];
        let blocker = finding
            .blocker
            .iter()
            .filter(|blocker| blocker.line != line);
        labels.extend(blocker.map(|blocker| Label {
            line: blocker.line,
            kind: AnnotationKind::Context,
            text: "because of this".to_owned(),
        }));

        let title = Level::WARNING
            .with_name("missed")
            .primary_title(finding.headline());
        let help = finding.help.clone().map(|help| Level::HELP.message(help));
        title
            .id(reason.name())
            .elements(self.snippets(labels))
            .elements(help)
    }

    fn snippets(&self, mut labels: Vec<Label>) -> Vec<Snippet<'a, Annotation<'a>>> {
        labels.sort_by_key(|label| label.line);
        let clusters = labels.chunk_by(|a, b| b.line - a.line <= MAX_GAP);
        clusters.map(|labels| self.snippet(labels)).collect()
    }

    fn snippet(&self, labels: &[Label]) -> Snippet<'a, Annotation<'a>> {
        let (first, last) = (labels[0].line, labels[labels.len() - 1].line);
        let origin = self.starts[first - 1];
        let annotate = |label: &Label| {
            let start = self.starts[label.line - 1];
            let line = &self.file.text[start..self.starts[label.line]];
            let code = line.split(';').next().unwrap_or_default().trim_end();
            let end = start - origin + code.len();
            let annotation = label.kind.span(end - code.trim_start().len()..end);
            annotation.label(Some(label.text.clone()).filter(|text| !text.is_empty()))
        };
        Snippet::source(&self.file.text[origin..self.starts[last]])
            .path(&self.file.name)
            .line_start(first)
            .annotations(labels.iter().map(annotate))
    }
}
