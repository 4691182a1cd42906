//! After any edits, the edges, MemorySSA and the walker's answers equal fresh ones.

#![no_main]

use clif_opt::testing::edits::assert_analyses_survive;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert_analyses_survive(bytes));
