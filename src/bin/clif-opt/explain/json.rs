//! Findings for tools.

use super::Answers;
use super::findings::{Explanation, Finding, Group, Priority, Verdict, priorities};
use super::program::Place;
use serde_json::{Value, json};

pub fn render(answers: &Answers) -> String {
    let name = |index: usize| answers.program.func(index).name.to_string();
    let function = |explanation: &Explanation| {
        let hosts = explanation.inlined_into.as_ref();
        json!({
            "name": name(explanation.index),
            "line": answers.program.file.functions[explanation.index].line,
            "inlined_into": hosts.map(|it| it.iter().copied().map(name).collect::<Vec<_>>()),
            "loops": explanation.groups.iter().map(group).collect::<Vec<_>>(),
        })
    };
    let priority = |priority: &Priority| {
        json!({
            "function": name(priority.function),
            "share": priority.share,
            "count": priority.count,
            "finding": finding(priority.finding),
        })
    };
    let report = json!({
        "file": answers.program.file.name,
        "priorities": priorities(&answers.explanations).iter().map(priority).collect::<Vec<_>>(),
        "functions": answers.explanations.iter().map(function).collect::<Vec<_>>(),
        "untried": answers.untried,
    });
    format!("{report:#}\n")
}

fn place(place: &Place) -> Value {
    json!({ "line": place.line, "text": place.text })
}

fn group(group: &Group) -> Value {
    let copy = |(header, purpose): &(_, String)| json!({ "header": ToString::to_string(header), "purpose": purpose });
    json!({
        "header": group.origin.map(|lp| lp.entity.to_string()),
        "line": group.line,
        "inlined_at": group.calls.iter().map(place).collect::<Vec<_>>(),
        "copies": group.copies.iter().map(copy).collect::<Vec<_>>(),
        "findings": group.findings.iter().map(finding).collect::<Vec<_>>(),
    })
}

fn finding(finding: &Finding) -> Value {
    let advice = finding.advice.as_ref();
    let edit = |(line, text)| json!({ "line": line, "text": text });
    json!({
        "id": finding.subject.to_string(),
        "applied": finding.verdict == Verdict::Done,
        "missed": finding.is_missed(),
        "pass": finding.remark.map(|(pass, _)| pass),
        "transform": finding.transform.map(|transform| transform.name()),
        "instruction": finding.place.as_ref().map(place),
        "reason": finding.obstacle.map(|obstacle| obstacle.name()),
        "message": finding.sentence(),
        "blocker": finding.blocker.as_ref().map(place),
        "notes": finding.notes,
        "help": advice.map(|it| &it.message),
        "edits": advice.map(|it| it.edits.iter().map(edit).collect::<Vec<_>>()),
        "options": advice.map(|it| &it.options),
    })
}
