//! The comments that give the oracle its inputs, and say what should come of them.
//!
//! ```text
//! ; input: 0x100000, 3
//! ; memory: 0x100000 i32 1 2 3
//! ; expect: trap user1
//! ; leaves: 0x100004 i32 7
//! ```
//!
//! An `input` line calls the function that it follows, and the other lines add to the last one.

use super::oracle::{Ending, HEAP, Input, READ_ONLY, Signal, Trace, UNMAPPED};
use crate::text::{Error, SourceFile, catch_panic};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{AbiParam, Signature, types};
use cranelift_codegen::isa::CallConv;
use cranelift_reader::{RunCommand, parse_run_command};
use std::fmt::Write;

/// An `input` line and those that follow it.
#[derive(Clone, Debug, Default)]
pub struct Case {
    /// Its line in the file.
    pub line: usize,
    /// What the run starts from.
    pub input: Input,
    ending: Option<String>,
    leaves: Vec<(u64, DataValue)>,
}

impl Case {
    /// A case that expects nothing in particular.
    pub fn new(line: usize, input: Input) -> Self {
        Self {
            line,
            input,
            ..Self::default()
        }
    }

    /// Whether it has an `expect` line.
    pub fn expects_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether `trace` is what the `expect` and `leaves` lines ask for.
    pub fn accepts(&self, trace: &Trace) -> Result<(), String> {
        let ending = trace.ending.to_string();
        let without_location = ending.split(" @").next();
        if let Some(wanted) = &self.ending
            && *wanted != ending
            && Some(wanted.as_str()) != without_location
        {
            return Err(format!("expected {wanted}, got {ending}"));
        }
        for (address, wanted) in &self.leaves {
            let left = DataValue::read_from_slice_le(
                &trace.heap()[(address - HEAP) as usize..],
                wanted.ty(),
            );
            if !left.bitwise_eq(wanted) {
                return Err(format!("expected {wanted} at {address:#x}, got {left}"));
            }
        }
        Ok(())
    }
}

/// The cases of `file`.
pub fn parse(file: &SourceFile) -> Result<Vec<Case>, Error> {
    let mut cases = Vec::new();
    for (entry, function) in file.functions.iter().enumerate() {
        let mut own = Vec::new();
        for comment in function.trailing_comments() {
            let Some((keyword, rest)) = comment.body().split_once(':') else {
                continue;
            };
            let parsed = match (keyword, own.last_mut()) {
                ("input", _) => values(rest, &function.func.signature).map(|args| {
                    let input = Input {
                        entry,
                        args,
                        ..Input::default()
                    };
                    own.push(Case::new(comment.line, input));
                }),
                (_, Some(case)) => amend(case, &function.func.signature, keyword, rest.trim()),
                ("noise" | "memory" | "signal" | "expect" | "leaves", None) => {
                    Err("no `input` line comes before it".to_owned())
                }
                (_, None) => Ok(()),
            };
            parsed.map_err(|cause| {
                file.error_at(comment.line, format!("bad `{keyword}` line: {cause}"))
            })?;
        }
        cases.append(&mut own);
    }
    Ok(cases)
}

fn amend(case: &mut Case, signature: &Signature, keyword: &str, rest: &str) -> Result<(), String> {
    match keyword {
        "noise" => case.input.noise = number(rest)?,
        "memory" => case.input.cells.extend(cells(rest, UNMAPPED)?),
        "expect" => case.ending = Some(ending(rest, signature)?),
        "leaves" => case.leaves.extend(cells(rest, READ_ONLY)?),
        "symbols" if rest == "aliased" => case.input.symbols_alias = true,
        "signal" => {
            let (address, period) = rest
                .split_once(' ')
                .ok_or("expected an address and a period")?;
            let period = period.trim().parse().ok().filter(|&period| period > 0);
            case.input.signal = Some(Signal {
                address: number(address)?,
                period: period.ok_or("the period must be a positive number")?,
            });
        }
        _ => {}
    }
    Ok(())
}

/// `text` as an ending prints, however its results are spelt.
fn ending(text: &str, signature: &Signature) -> Result<String, String> {
    let Some(results) = text.strip_prefix("return") else {
        return Ok(text.to_owned());
    };
    let mut as_params = signature.clone();
    as_params.params.clone_from(&signature.returns);
    Ok(Ending::Return(values(results, &as_params)?).to_string())
}

fn number(text: &str) -> Result<u64, String> {
    let number = text.parse::<cranelift_codegen::ir::immediates::Uimm64>();
    number
        .map(u64::from)
        .map_err(|_| format!("`{text}` is not a number"))
}

/// Parses an address, a type and values that follow each other, all below `end`.
fn cells(text: &str, end: u64) -> Result<Vec<(u64, DataValue)>, String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let [address, ty, _, ..] = words[..] else {
        return Err("expected an address, a type and values".to_owned());
    };
    let known = [
        types::I8,
        types::I16,
        types::I32,
        types::I64,
        types::F32,
        types::F64,
    ];
    let ty = known.into_iter().find(|known| known.to_string() == ty);
    let ty = ty.ok_or("the type must be i8, i16, i32, i64, f32 or f64")?;
    let (start, count) = (number(address)?, words.len() - 2);
    if start < HEAP || start.saturating_add(count as u64 * u64::from(ty.bytes())) > end {
        return Err(format!("the values must lie from {HEAP:#x} to {end:#x}"));
    }
    let mut signature = Signature::new(CallConv::Fast);
    signature.params = vec![AbiParam::new(ty); count];
    let values = values(&words[2..].join(", "), &signature)?;
    Ok((start..).step_by(ty.bytes() as usize).zip(values).collect())
}

/// Parses arguments as a `; run:` line spells them.
fn values(list: &str, signature: &Signature) -> Result<Vec<DataValue>, String> {
    match catch_panic(|| parse_run_command(&format!("print: %f({list})"), signature))? {
        Ok(Some(RunCommand::Print(invocation))) => Ok(invocation.args),
        Ok(_) => Err("expected values".to_owned()),
        Err(error) => Err(error.message),
    }
}

/// The lines that [`parse`] reads as `input`.
pub fn input_text(input: &Input) -> String {
    let spell = |value: &DataValue| match *value {
        DataValue::I64(word) if word >= HEAP as i64 => format!("{word:#x}"),
        _ => value.to_string(),
    };
    let args: Vec<_> = input.args.iter().map(spell).collect();
    let mut text = format!("; input: {}\n", args.join(", "));
    if input.noise != 0 {
        _ = writeln!(text, "; noise: {}", input.noise);
    }
    for (address, value) in &input.cells {
        _ = writeln!(
            text,
            "; memory: {address:#x} {} {}",
            value.ty(),
            spell(value)
        );
    }
    if input.symbols_alias {
        text += "; symbols: aliased\n";
    }
    if let Some(Signal { address, period }) = input.signal {
        _ = writeln!(text, "; signal: {address:#x} {period}");
    }
    text
}
