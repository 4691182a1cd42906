//! No text makes one of our parsers panic.

#![no_main]

// libFuzzer aborts on any panic, but those of cranelift-reader are caught and become errors.
libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| {})), |bytes: &[u8]| {
    clif_opt::testing::fuzz::assert_parsers_cope(bytes);
});
