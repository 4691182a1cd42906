//! The edits keep the edges, MemorySSA and the walker's cache equal to fresh ones.

#![cfg(feature = "testing")]

mod cache;
mod hazards;
mod optimizer;
mod side_tables;
mod variable;

use clif_opt::testing::dice::seeded_bytes;
use clif_opt::testing::edits::EditFuzzer;
use clif_opt::testing::target::x86_64;
use clif_opt::text::SourceFile;
use clif_opt::{Context, Optimizer, Options, ir};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, MemFlagsData, Value};
use cranelift_codegen::verify_function;

fn parse(text: &str) -> Function {
    let mut file = SourceFile::parse("test.clif", text).unwrap();
    file.functions.remove(0).func
}

/// Runs `edits` with MemorySSA built, and checks that they leave it and the function valid.
fn edit<R>(func: &Function, edits: impl FnOnce(&mut Context) -> R) -> R {
    Optimizer::new(Options::default()).analyze(func, &*x86_64(), |cx| {
        cx.memory();
        let result = edits(cx);
        cx.verify_memory().unwrap();
        verify_function(cx.func(), cx.isa()).unwrap();
        result
    })
}

fn block(number: u32) -> Block {
    Block::from_u32(number)
}

fn value(number: u32) -> Value {
    Value::from_u32(number)
}

/// The first instruction of the block with this number.
fn first(cx: &Context, number: u32) -> Inst {
    ir::first_inst(cx.func(), block(number))
}

/// Stores `v0` to `v0 + offset` at the end of a block.
fn append_store(cx: &mut Context, number: u32, offset: i32) -> Inst {
    let flags = MemFlagsData::trusted();
    cx.append(block(number), |at| {
        at.ins().store(flags, value(0), value(0), offset)
    })
}

/// The numbers of the blocks that have a phi.
fn phis(cx: &mut Context) -> Vec<u32> {
    let blocks: Vec<_> = cx.func().layout.blocks().collect();
    let with_phi = blocks.into_iter().filter(|&b| cx.memory().has_phi(b));
    with_phi.map(Block::as_u32).collect()
}

#[test]
fn random_sequences_match_a_rebuild() {
    let mut fuzzer = EditFuzzer::default();
    for seed in 0..1500 {
        if let Err(failure) = fuzzer.run(&seeded_bytes(seed)) {
            panic!("seed {seed}: {failure}");
        }
    }
    let coverage = fuzzer.coverage;
    assert!(coverage.rarest_edit() >= 30, "{coverage}");
    assert!(coverage.cache_hits * 10 >= coverage.clobbers, "{coverage}");
}
