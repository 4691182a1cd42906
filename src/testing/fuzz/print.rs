//! A program as CLIF, with its promises, effects and inputs in comments.

use crate::testing::program::Program;
use crate::testing::script::input_text;
use crate::text::function_text;
use crate::{CallEffects, Callee, Promises, Reach, Regions};

/// Each function, after an empty line. The promises are about the first.
pub fn program_text(program: &Program) -> String {
    let mut text = String::new();
    for (index, func) in program.functions.iter().enumerate() {
        let (keyword, words) = match program.effects.get(&Callee::defined_by(func)) {
            _ if index == 0 => ("promise", promise_words(&program.promises)),
            Some(effects) if effects.inferred => ("effects", Vec::new()),
            // Without a declaration, the effects would be inferred.
            effects => (
                "effects",
                effect_words(effects.unwrap_or(&CallEffects::UNKNOWN)),
            ),
        };
        let opening = match words.is_empty() {
            true => "{\n".to_owned(),
            false => format!("{{\n    ; {keyword}: {}\n", words.join(" ")),
        };
        text += "\n";
        for line in function_text(func).replacen("{\n", &opening, 1).lines() {
            text += line;
            text.extend(object_comment(program, line));
            text += "\n";
        }
        text.extend(
            program
                .inputs
                .iter()
                .filter(|input| input.entry == index)
                .map(input_text),
        );
    }
    text
}

/// The declaration that belongs after `line`, if it defines a symbol for an object.
fn object_comment(program: &Program, line: &str) -> Option<String> {
    let name = line.split_once(" = symbol ")?.1.split_once('%')?.1;
    let name = Callee::Testcase(name.split('+').next()?.into());
    let (_, object) = program.objects.iter().find(|(symbol, _)| *symbol == name)?;
    let readonly = if object.readonly { " readonly" } else { "" };
    Some(format!(" ; object: {}{readonly}", object.size))
}

fn list(ids: &[u32]) -> String {
    ids.iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

fn promise_words(promises: &Promises) -> Vec<String> {
    let mut words = Vec::from_iter(
        promises
            .traps_are_fatal
            .then(|| "traps-are-fatal".to_owned()),
    );
    for (name, regions) in [
        ("unshared", &promises.unshared),
        ("volatile", &promises.volatile),
    ] {
        match regions {
            Regions::None => {}
            Regions::Only(ids) => words.push(format!("{name}({})", list(ids))),
            Regions::All => words.push(format!("{name}(all)")),
        }
    }
    // The parameters of a generated function are its first values.
    for (position, param) in promises.params.iter().enumerate() {
        words.extend(param.no_alias.then(|| format!("no-alias(v{position})")));
        let size = param.dereferenceable;
        words.extend((size > 0).then(|| format!("dereferenceable(v{position}, {size})")));
    }
    words
}

fn effect_words(effects: &CallEffects) -> Vec<String> {
    let reach = |reach: &Reach| match reach {
        Reach::Nothing => "nothing".to_owned(),
        Reach::Arguments => "arguments".to_owned(),
        Reach::Regions(ids) => list(ids),
        Reach::Anything => "anything".to_owned(),
    };
    let reaches = [
        format!("reads({})", reach(&effects.reads)),
        format!("writes({})", reach(&effects.writes)),
    ];
    let guarantees = [
        (!effects.captures, "no-capture"),
        (!effects.may_trap, "no-trap"),
        (effects.returns, "returns"),
    ];
    let guarantees = guarantees.into_iter().filter(|&(holds, _)| holds);
    reaches
        .into_iter()
        .chain(guarantees.map(|(_, word)| word.to_owned()))
        .collect()
}
