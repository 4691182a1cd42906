// needs: num-bigint = "=0.5.1"
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use num_bigint::BigUint;

fn work(text: &str) -> u64 {
    let number =
        |from: usize, size: usize| BigUint::from_bytes_le(&text.as_bytes()[from..from + size]);
    let power = number(0, 128).modpow(&number(200, 128), &(number(400, 128) * 2u32 + 1u32));
    let factorial: BigUint = (1..2000u32).map(BigUint::from).product();
    let quotient = number(1000, 8000) * number(9000, 8000) / &factorial;
    let digits = (quotient.sqrt() + power).to_string();
    digits.bytes().fold(0, |sum, byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    })
}
