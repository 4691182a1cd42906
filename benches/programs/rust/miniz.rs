// needs: miniz_oxide = "=0.8.9"
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

fn work(text: &str) -> u64 {
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), 6);
    let plain = miniz_oxide::inflate::decompress_to_vec_zlib(&packed).unwrap();
    assert!(plain == text.as_bytes());
    packed.iter().fold(0, |sum, &byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    })
}
