//! Findings in the style of rustc's diagnostics.

use super::Answers;
use super::findings::{Finding, Group, Priority, Topic, Verdict, priorities};
use super::program::Program;
use crate::output::counted;
use annotate_snippets::{Annotation, AnnotationKind, Level, Renderer, Snippet};
use anstream::{AutoStream, ColorChoice};
use rustc_hash::FxHashMap;

/// Labels further apart than this many lines go in separate snippets, since the renderer reads
/// every line between them.
const MAX_GAP: usize = 200;

pub fn render(answers: &Answers) -> String {
    let renderer = match AutoStream::choice(&std::io::stdout()) {
        ColorChoice::Never => Renderer::plain(),
        _ => Renderer::styled(),
    };
    let source = Source(answers.program);
    let note = |text| Diagnostic::with_title(Level::NOTE.primary_title(text));
    let mut text = source.ranking(&priorities(&answers.explanations));
    let mut add = |diagnostic| text += &(renderer.render(&[diagnostic]) + "\n\n");
    for explanation in &answers.explanations {
        let name = answers.program.func(explanation.index).name.to_string();
        if explanation.groups.is_empty() {
            add(note(answers.nothing_to_say(explanation)));
        }
        for group in &explanation.groups {
            if let [only] = &group.findings[..]
                && only.subject.topic == Topic::Function
                && !only.is_missed()
            {
                add(note(format!("{name}: {}", only.sentence())));
                continue;
            }
            add(source.summary(&name, group));
            alike(group)
                .iter()
                .for_each(|it| add(source.miss(group, it)));
        }
    }
    answers.untried_note().map(note).into_iter().for_each(add);
    text
}

/// The missed findings of `group`, with those that differ only in their subject together.
fn alike(group: &Group) -> Vec<Vec<&Finding>> {
    let (mut sets, mut positions) = (Vec::<Vec<_>>::new(), FxHashMap::default());
    for finding in group.findings.iter().filter(|it| it.is_missed()) {
        let blocker = finding.blocker.as_ref().map(|it| it.line);
        let advice = finding.advice.as_ref().map(|it| &it.message);
        let key = (finding.sentence(), blocker, advice, &finding.notes);
        let position = *positions.entry(key).or_insert(sets.len());
        sets.resize_with(sets.len().max(position + 1), Vec::new);
        sets[position].push(finding);
    }
    sets
}

type Diagnostic<'a> = annotate_snippets::Group<'a>;

struct Label {
    line: usize,
    kind: AnnotationKind,
    text: String,
}

impl Label {
    fn new(line: usize, kind: AnnotationKind, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { line, kind, text }
    }
}

struct Source<'a>(&'a Program<'a>);

impl<'a> Source<'a> {
    fn ranking(&self, priorities: &[Priority]) -> String {
        let entry = |(priority, rank): (&Priority, u32)| {
            let Priority { group, finding, .. } = priority;
            let line = finding.place.as_ref().map_or(group.line, |it| it.line);
            let others = match priority.count {
                1 => String::new(),
                count => format!(" (and {} more)", count - 1),
            };
            let advice = finding.advice.as_ref();
            format!(
                "{rank:2}. {:2.0}%  {}:{line}: {}, {}\n         {}{others}\n{}",
                100.0 * priority.share,
                self.0.file.name,
                self.0.func(priority.function).name,
                group.title,
                finding.sentence(),
                advice.map_or(String::new(), |it| format!(
                    "         help: {}\n",
                    it.message
                )),
            )
        };
        match priorities.iter().zip(1..).map(entry).collect::<String>() {
            entries if entries.is_empty() => entries,
            entries => format!(
                "Most worth fixing, each with its share of the estimated cost of all that was missed:\n\n{entries}\n"
            ),
        }
    }

    /// The loop, with a label for each finding that needs no diagnostic of its own.
    fn summary(&self, function: &str, group: &Group) -> Diagnostic<'a> {
        let [done, missed] = [Verdict::Done, Verdict::Missed].map(|it| group.count(it));
        let title = format!("{function}, {}: {done} done, {missed} missed", group.title);
        let mut labels = vec![Label::new(group.line, AnnotationKind::Primary, "")];
        let calls = group.calls.iter();
        labels.extend(calls.map(|it| Label::new(it.line, AnnotationKind::Context, "inlined here")));
        let mut notes = Vec::from_iter(group.remark().map(String::from));
        for finding in group.findings.iter().filter(|it| !it.is_missed()) {
            match &finding.place {
                Some(place) => labels.push(Label::new(
                    place.line,
                    AnnotationKind::Context,
                    finding.sentence(),
                )),
                None => {
                    let details = finding.notes.iter().map(|note| format!("\n  {note}"));
                    let blocker = finding.blocker.as_ref();
                    let blocker = blocker.map_or(String::new(), |it| format!(": {}", it.mention()));
                    notes.push(finding.sentence() + &blocker + &details.collect::<String>());
                }
            }
        }
        if group.copies.len() > 1 {
            let purposes = group
                .copies
                .iter()
                .map(|(_, it)| if it.is_empty() { "plain" } else { it });
            let purposes = purposes.collect::<Vec<_>>().join("; ");
            notes.push(format!(
                "it is now {}: {purposes}",
                counted(group.copies.len(), "loop")
            ));
        }
        let notes = notes
            .into_iter()
            .map(|it| Level::NOTE.no_name().message(it));
        let title = Level::NOTE.primary_title(title);
        title.elements(self.snippets(labels)).elements(notes)
    }

    fn miss(&self, group: &Group, findings: &[&Finding]) -> Diagnostic<'a> {
        let finding = findings[0];
        let obstacle = finding.obstacle.expect("what is missed has a reason");
        let lines = findings
            .iter()
            .map(|it| it.place.as_ref().map_or(group.line, |it| it.line));
        let phrases = [obstacle.phrase()]
            .into_iter()
            .chain(std::iter::repeat("likewise"));
        let labels = lines
            .zip(phrases)
            .map(|(line, it)| Label::new(line, AnnotationKind::Primary, it));
        let mut labels: Vec<_> = labels.collect();
        if let Some(blocker) = &finding.blocker
            && labels.iter().all(|label| label.line != blocker.line)
        {
            labels.push(Label::new(
                blocker.line,
                AnnotationKind::Context,
                "because of this",
            ));
        }
        let notes = finding
            .notes
            .iter()
            .map(|it| Level::NOTE.message(it.clone()));
        let help = finding
            .advice
            .iter()
            .map(|it| Level::HELP.message(it.message.clone()));
        let title = Level::WARNING
            .with_name("missed")
            .primary_title(finding.headline());
        (title.id(obstacle.name()).elements(self.snippets(labels))).elements(notes.chain(help))
    }

    fn snippets(&self, mut labels: Vec<Label>) -> Vec<Snippet<'a, Annotation<'a>>> {
        labels.sort_by_key(|label| label.line);
        let mut clusters: Vec<_> = labels.chunk_by(|a, b| b.line - a.line <= MAX_GAP).collect();
        clusters.sort_by_key(|it| it.iter().all(|label| label.kind != AnnotationKind::Primary));
        clusters
            .into_iter()
            .map(|labels| self.snippet(labels))
            .collect()
    }

    fn snippet(&self, labels: &[Label]) -> Snippet<'a, Annotation<'a>> {
        let (first, last) = (labels[0].line, labels[labels.len() - 1].line);
        let annotate = |label: &Label| {
            let line = self.0.lines(label.line, label.line);
            let start = self.0.lines(first, label.line).len() - line.len();
            let code = line.split(';').next().unwrap_or_default().trim_end();
            let end = start + code.len();
            let annotation = label.kind.span(end - code.trim_start().len()..end);
            annotation.label(Some(label.text.clone()).filter(|text| !text.is_empty()))
        };
        Snippet::source(self.0.lines(first, last))
            .path(&self.0.file.name)
            .line_start(first)
            .annotations(labels.iter().map(annotate))
    }
}
