//! Generated programs against the oracle, from fixed seeds.

#![cfg(feature = "testing")]

use clif_opt::Promises;
use clif_opt::testing::dice::{Dice, seeded_bytes};
use clif_opt::testing::fuzz::{Plan, Trial, assert_equivalent, assert_parsers_cope};
use clif_opt::testing::generator::generate;
use clif_opt::testing::oracle::Ending;
use clif_opt::testing::program::Program;
use clif_opt::testing::script;
use clif_opt::testing::shrink::shrink;
use clif_opt::text::{Header, SourceFile};
use cranelift_codegen::ir::{Function, Inst, Opcode};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::verify_function;

const FUEL: u64 = 12_000;

fn program(seed: u64) -> Program {
    generate(&mut Dice::new(&seeded_bytes(seed)))
}

fn isa() -> OwnedTargetIsa {
    let target = Header::default().target_for("x86_64".parse().unwrap());
    target.isa().unwrap()
}

fn insts(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
}

#[test]
fn the_default_pipeline_keeps_behaviour() {
    (0..300).for_each(|seed| assert_equivalent(&seeded_bytes(seed), &Plan::default_pipeline()));
}

#[test]
fn passes_keep_behaviour_in_any_order() {
    (300..600).for_each(|seed| assert_equivalent(&seeded_bytes(seed), &Plan::random_passes()));
}

#[test]
fn a_fuzzer_may_supply_few_bytes() {
    (0..64).for_each(|len| {
        assert_equivalent(
            &seeded_bytes(len)[..5 * len as usize],
            &Plan::default_pipeline(),
        )
    });
}

#[test]
fn parsers_cope_with_any_text() {
    (0..3000).for_each(|seed| assert_parsers_cope(&seeded_bytes(seed)));
}

#[test]
fn generated_programs_are_valid_and_nearly_always_defined() {
    let isa = isa();
    let (mut runs, mut undefined, mut returns, mut traps) = (0, Vec::new(), 0, 0);
    for program in (0..500).map(program) {
        verify_function(&program.functions[0], &*isa).unwrap();
        let image = program.link();
        for input in &program.inputs {
            let trace = image.run(input, FUEL);
            runs += 1;
            undefined.extend(image.undefined_behaviour(&trace, input));
            returns += usize::from(matches!(trace.ending, Ending::Return(_)));
            traps += usize::from(matches!(trace.ending, Ending::Trap(..)));
        }
    }
    assert!(undefined.len() * 100 < runs, "{undefined:#?}");
    assert!(
        returns * 2 > runs && traps * 10 > runs,
        "{returns} returns and {traps} traps in {runs}"
    );
}

#[test]
fn a_printed_trial_reads_back() {
    let plan = Plan::default_pipeline();
    for seed in 0..100 {
        let trial = Trial::draw(&mut Dice::new(&seeded_bytes(seed)), &plan);
        let (program, text) = (&trial.program, trial.filetest());
        let file = SourceFile::parse("trial.clif", &text).unwrap();
        let declarations = file.declarations(&Promises::default()).unwrap();
        assert_eq!(declarations.promises[0].unshared, program.promises.unshared);
        for (callee, effects) in program
            .effects
            .iter()
            .filter(|(_, effects)| !effects.inferred)
        {
            assert_eq!(declarations.effects[callee], *effects);
        }
        let read = Program {
            functions: file.funcs().into_iter().cloned().collect(),
            ..program.clone()
        };
        let cases = script::parse(&file).unwrap();
        assert_eq!(cases.len(), program.inputs.len());
        for (case, input) in cases.iter().zip(&program.inputs) {
            let (before, after) = (
                program.link().run(input, FUEL),
                read.link().run(&case.input, FUEL),
            );
            assert_eq!(
                (before.steps, before.heap()),
                (after.steps, after.heap()),
                "{text}"
            );
        }
    }
}

/// A wrong pass: it lets each store overtake a check that comes straight before it.
fn hoist_stores_over_checks(func: &Function) -> Function {
    let mut wrong = func.clone();
    for store in insts(func).filter(|&inst| func.dfg.insts[inst].opcode().can_store()) {
        let mut before = std::iter::successors(func.layout.prev_inst(store), |&inst| {
            func.layout.prev_inst(inst)
        });
        if let Some(check) = before.find(|&inst| {
            matches!(
                func.dfg.insts[inst].opcode(),
                Opcode::Trapz | Opcode::Trapnz
            )
        }) {
            wrong.layout.remove_inst(check);
            wrong
                .layout
                .insert_inst(check, func.layout.next_inst(store).unwrap());
        }
    }
    wrong
}

#[test]
fn a_planted_bug_is_found_and_shrinks() {
    let isa = isa();
    let fails = |program: &Program| {
        let wrong = hoist_stores_over_checks(&program.functions[0]);
        program.judge(&[wrong], &*isa, FUEL).is_err()
    };
    let found = (0..200).map(program).find(fails).expect("the bug shows");
    let small = shrink(found, fails);
    assert!(fails(&small));
    assert_eq!(small.inputs.len(), 1);
    assert!(
        insts(&small.functions[0]).count() <= 10,
        "{}",
        small.functions[0]
    );
}

/// The pages cannot be mapped everywhere, and x86-64 Linux is where they surely can.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod on_hardware {
    use super::*;
    use clif_opt::testing::fuzz::on_hardware;

    #[test]
    fn optimised_code_does_what_the_oracle_says() {
        let plan = Plan {
            native: true,
            ..Plan::default_pipeline()
        };
        (600..660).for_each(|seed| assert_equivalent(&seeded_bytes(seed), &plan));
    }

    #[test]
    fn the_oracle_describes_the_machine() {
        let mut runs = 0;
        for program in (0..30).map(program) {
            let agreement = on_hardware(&program, &program.functions[0], FUEL).unwrap();
            // At `speed`, stock Cranelift has faults of its own.
            let is_at_speed = |excuse: &String| excuse.contains("opt_level=speed");
            assert!(agreement.excused.iter().all(is_at_speed), "{agreement:?}");
            runs += agreement.runs;
        }
        assert!(runs > 100, "only {runs} runs agree");
    }

    #[test]
    fn a_planted_bug_shows() {
        let shows = |program: Program| {
            let wrong = hoist_stores_over_checks(&program.functions[0]);
            let error = on_hardware(&program, &wrong, FUEL).err();
            error.is_some_and(|error| error.to_string().contains("differs from the oracle"))
        };
        assert!((0..200).map(program).any(shows));
    }
}
