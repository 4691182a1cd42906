// needs: sha2 = { version = "=0.10.9", features = ["force-soft"] }
// needs: base64 = "=0.22.1"
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use base64::prelude::*;
use sha2::{Digest, Sha256, Sha512};

fn work(text: &str) -> u64 {
    let encoded = BASE64_STANDARD.encode(text);
    let decoded = BASE64_STANDARD.decode(&encoded).unwrap();
    Sha256::digest(encoded)
        .iter()
        .chain(&Sha512::digest(decoded))
        .fold(0, |sum, &byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        })
}
