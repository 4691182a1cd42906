//! Runs the vectorised loops of `filetests/vectorize/streams.clif` as machine code, with each stream
//! faulting in each lane, and at each small distance from each other.
#![cfg(target_os = "linux")]

use clif_opt::testing::fuzz::on_machine;
use clif_opt::testing::native::{AARCH64, check_available};
use clif_opt::testing::oracle::{HEAP, Input, READ_ONLY, UNMAPPED};
use clif_opt::testing::program::Program;
use clif_opt::text::{Header, SourceFile};
use clif_opt::{Optimizer, Options, Transform};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use target_lexicon::Triple;

const FUEL: u64 = 20_000;
const COUNT: u64 = 90;
const HOMES: [u64; 3] = [HEAP + 0x100, HEAP + 0x500, HEAP + 0x900];

/// The arguments are three pointers and a count.
fn inputs(is_search: bool) -> Vec<Input> {
    let mut places = Vec::new();
    let mut place = |stream: usize, address: u64| {
        let mut pointers = HOMES;
        pointers[stream] = address;
        places.push(pointers);
    };
    // A search starts its vectors late, and has a lane for each byte.
    let (first, step) = if is_search { (24, 1) } else { (0, 4) };
    for stream in 0..2 {
        for bytes in (0..40).map(|lane| first + lane * step).chain([61, 62, 63]) {
            place(stream, READ_ONLY - bytes);
            place(stream, UNMAPPED - bytes);
            place(stream, HEAP - bytes - 4);
        }
    }
    for distance in (1..8).chain((0..=68).step_by(4)) {
        place(1, HOMES[0] + distance);
        place(1, HOMES[0] - distance);
    }
    let input = |pointers: [u64; 3]| Input {
        args: (pointers
            .into_iter()
            .chain([COUNT])
            .map(|it| DataValue::I64(it as i64)))
        .collect(),
        noise: u64::from(!is_search),
        ..Input::default()
    };
    places.into_iter().map(input).collect()
}

/// Judges each loop for `triple` with `flags`, as machine code on one in `sparsity` of its inputs.
fn sweep(triple: Triple, flags: &[&str], sparsity: usize) {
    let mut target = Header::default().target_for(triple);
    target
        .flags
        .extend(flags.iter().map(|&flag| flag.to_owned()));
    let isa = target.isa().unwrap();
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/filetests/vectorize/streams.clif"
    );
    for (index, func) in SourceFile::read(path)
        .unwrap()
        .funcs()
        .into_iter()
        .enumerate()
    {
        let mut options = Options::default();
        options.remarks = true;
        let mut optimised = Function::clone(func);
        let remarks = Optimizer::new(options)
            .run(&mut optimised, &*isa)
            .unwrap()
            .remarks
            .clone();
        let mut remarks = remarks
            .iter()
            .filter(|it| it.transform == Transform::VectorizeLoop);
        // SSE2 lacks the shuffles that part 16-bit fields.
        let name = func.name.to_string();
        assert!(
            remarks.any(|it| it.declined.is_none()) || name == "%fields" && flags.is_empty(),
            "{name}"
        );

        let inputs = inputs(name == "%search").into_iter();
        let program = Program {
            functions: vec![func.clone()],
            inputs: inputs.skip(index % sparsity).step_by(sparsity).collect(),
            ..Program::default()
        };
        if let Err(failure) = program.judge(std::slice::from_ref(&optimised), &*isa, FUEL) {
            panic!("{name}: {failure}");
        }
        let agreement = on_machine(&program, &optimised, FUEL, &target)
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(agreement.excused, [""; 0], "{name}");
        assert!(agreement.runs >= program.inputs.len(), "{name}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn with_sse2() {
    sweep(Triple::host(), &[], 1);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn with_avx2() {
    if is_x86_feature_detected!("avx2") {
        sweep(Triple::host(), &["haswell"], 1);
    }
}

#[test]
fn on_aarch64() {
    // Each run starts an emulator.
    match check_available(&AARCH64) {
        Ok(()) => sweep(AARCH64, &[], 23),
        Err(advice) => eprintln!("skipped: {advice}"),
    }
}
