//! Runs machine code next to unmapped and read-only pages, and holds it to the oracle's trace.
//!
//! This covers Cranelift's back end, and keeps the oracle itself honest.

use crate::compat::shield::locations;
use crate::testing::native::{self, Call, Outcome};
use crate::testing::oracle::{Ending, Fault, HEAP, Input, Trace, is_stack_address};
use crate::testing::program::Program;
use crate::testing::target::TargetChoice;
use crate::text::{Header, Target};
use anyhow::{Result, ensure};
use cranelift_codegen::ir::{Endianness, Function, Inst, Opcode};
use std::time::Duration;

/// Ample for a run that the oracle finished.
const TIMEOUT: Duration = Duration::from_secs(2);

/// How far machine code and the oracle agreed.
#[derive(Debug, Default)]
pub struct Agreement {
    /// The number of runs that showed no difference, or only stock Cranelift's in a source location.
    pub runs: usize,
    /// The differences in runs where stock Cranelift shows one too.
    pub excused: Vec<String>,
}

/// Runs `optimised` in place of the first function of `program`, with and without Cranelift's own
/// passes.
///
/// A difference is excused if stock Cranelift shows one too. Programs are skipped if they need what
/// only the oracle has: a collector, exceptions, symbols, a second thread or big-endian
/// accesses.
pub fn on_hardware(program: &Program, optimised: &Function, fuel: u64) -> Result<Agreement> {
    let host = TargetChoice::default().for_timing(&Header::default());
    on_machine(program, optimised, fuel, &host)
}

/// Like [`on_hardware`], for `target`: the host with some of its features, or aarch64.
pub fn on_machine(
    program: &Program,
    optimised: &Function,
    fuel: u64,
    target: &Target,
) -> Result<Agreement> {
    if needs_the_oracle(&program.functions[0]) {
        return Ok(Agreement::default());
    }
    let image = program.link();
    let runs = program
        .inputs
        .iter()
        .map(|input| (input, image.run(input, fuel)));
    let runs: Vec<_> = runs
        .filter(|(input, trace)| {
            let ends = matches!(trace.ending, Ending::Return(_) | Ending::Trap(..));
            ends && trace.last_fault() != Some(Fault::IdleStore)
                && input.signal.is_none()
                && image.undefined_behaviour(trace, input).is_none()
        })
        .collect();

    let mut agreement = Agreement::default();
    for level in ["opt_level=none", "opt_level=speed"] {
        let mut target = target.clone();
        target.flags.push(level.to_owned());
        let compile = |first| {
            let functions: Vec<_> = std::iter::once(first)
                .chain(&program.functions[1..])
                .collect();
            native::Program::new(&functions, &target)
        };
        let code = compile(optimised)?;
        for (input, trace) in &runs {
            let differs =
                |code: &_| difference(code, input, trace, program.promises.traps_are_fatal);
            match differs(&code)? {
                None => agreement.runs += 1,
                Some((gravity, what)) => {
                    let stock = differs(&compile(&program.functions[0])?)?;
                    // Whether a load is folded in the end depends on all its user's other uses.
                    let was_foldable = matches!(trace.ending, Ending::Trap(_, at)
                        if locations::may_lose(&program.functions[0], at));
                    let is_excused = stock.is_some_and(|(other, _)| other >= gravity)
                        || gravity == Gravity::Location && was_foldable;
                    ensure!(
                        is_excused,
                        "machine code at {level} differs from the oracle: {what}"
                    );
                    match gravity {
                        Gravity::Location => agreement.runs += 1,
                        Gravity::Behaviour => agreement.excused.push(format!("at {level}, {what}")),
                    }
                }
            }
        }
    }
    Ok(agreement)
}

fn insts(func: &Function) -> impl Iterator<Item = Inst> {
    (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block))
}

/// Whether `func` has a big-endian access. Back ends refuse those, or ignore the flag.
pub(super) fn swaps_bytes(func: &Function) -> bool {
    let mut flags = insts(func).filter_map(|inst| func.dfg.insts[inst].memflags_data(&func.dfg));
    flags.any(|flags| flags.explicit_endianness() == Some(Endianness::Big))
}

fn needs_the_oracle(func: &Function) -> bool {
    swaps_bytes(func)
        || insts(func).any(|inst| {
            matches!(
                func.dfg.insts[inst].opcode(),
                Opcode::TryCall | Opcode::SymbolValue
            ) || func.dfg.user_stack_map_entries(inst).is_some()
        })
}

/// How much a difference matters. Stock Cranelift's excuses none that is worse.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Gravity {
    /// A back end that folds a load into its user reports the user's source location.
    Location,
    Behaviour,
}

fn difference(
    code: &native::Program,
    input: &Input,
    trace: &Trace,
    traps_are_fatal: bool,
) -> Result<Option<(Gravity, String)>> {
    let call = Call {
        function: input.entry,
        args: input.args.clone(),
    };
    let (outcome, heap) = &code.call_on(&input.heap(), &call, TIMEOUT)?;
    let is_alike = match (&trace.ending, outcome) {
        (expected, Outcome::Returned { values, .. }) => *expected == Ending::Return(values.clone()),
        (Ending::Trap(expected, _), Outcome::Trapped { code, .. }) => expected == code,
        _ => false,
    };
    if !is_alike {
        let what = format!("expected {}, but it {outcome}", trace.ending);
        return Ok(Some((Gravity::Behaviour, what)));
    }
    let misplaced = match (&trace.ending, outcome) {
        (Ending::Trap(_, expected), Outcome::Trapped { srcloc, .. }) if expected != srcloc => {
            let what = format!("expected {}, but it is at {srcloc}", trace.ending);
            Some((Gravity::Location, what))
        }
        _ => None,
    };
    if traps_are_fatal && matches!(trace.ending, Ending::Trap(..)) {
        return Ok(misplaced);
    }
    let expected = trace
        .heap()
        .as_chunks()
        .0
        .iter()
        .map(|bytes| u64::from_ne_bytes(*bytes));
    let mut words = expected.zip(heap.as_chunks().0).zip((HEAP..).step_by(8));
    let changed = words.find_map(|((expected, actual), address)| {
        let actual = u64::from_ne_bytes(*actual);
        let differs = expected != actual && !is_stack_address(expected);
        differs.then(|| format!("expected {expected:#x} at {address:#x}, got {actual:#x}"))
    });
    Ok(changed.map(|what| (Gravity::Behaviour, what)).or(misplaced))
}
