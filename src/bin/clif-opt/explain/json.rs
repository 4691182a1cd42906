//! Findings for tools.

use super::findings::{Explanation, Finding, Group, Place};
use clif_opt::text::SourceFile;
use serde_json::{Value, json};

pub fn render(file: &SourceFile, explanations: &[Explanation]) -> String {
    let functions: Vec<_> = explanations.iter().map(function).collect();
    format!(
        "{:#}\n",
        json!({ "file": file.name, "functions": functions })
    )
}

fn function(explanation: &Explanation) -> Value {
    json!({
        "name": explanation.function.func.name.to_string(),
        "line": explanation.function.line,
        "loops": explanation.groups.iter().map(group).collect::<Vec<_>>(),
    })
}

fn group(group: &Group) -> Value {
    json!({
        "header": group.header.map(|block| block.to_string()),
        "line": group.line,
        "findings": group.findings.iter().map(finding).collect::<Vec<_>>(),
    })
}

fn finding(finding: &Finding) -> Value {
    let place = |place: &Place| json!({ "line": place.line, "text": place.text });
    json!({
        "applied": finding.applied,
        "pass": finding.decision.map(|(pass, _)| pass),
        "transform": finding.decision.map(|(_, transform)| transform.name()),
        "instruction": finding.subject.as_ref().map(place),
        "reason": finding.reason.map(|reason| reason.name()),
        "message": finding.sentence(),
        "blocker": finding.blocker.as_ref().map(place),
        "help": finding.help,
    })
}
