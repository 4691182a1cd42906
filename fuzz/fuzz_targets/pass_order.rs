//! Passes in any order keep the behaviour of generated programs.

#![no_main]

use clif_opt::testing::fuzz::{Plan, assert_equivalent};

// libFuzzer aborts on any panic, but shrinking has to catch them.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |bytes: &[u8]| {
    assert_equivalent(bytes, &Plan::random_passes());
});
