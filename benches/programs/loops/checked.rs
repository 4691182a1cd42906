// Loops as safe Rust writes them: iterators, slices and bounds checks.
// parts: zip-axpy indexed-add map-collect widen-sum filter-count windows chunks-xor max-by-fold saturate position
unsafe extern "C" {
    safe fn touch(bytes: *mut u8);
}

/// The one in `std` is inline assembly, which CLIF lacks.
fn black_box<T>(mut value: T) -> T {
    touch((&raw mut value).cast());
    value
}

#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, _size: usize, part: i32) -> u64 {
    let bytes = unsafe { std::slice::from_raw_parts(text, black_box(3000)) };
    let floats: Vec<f32> = bytes.iter().map(|&byte| f32::from(byte) / 64.0).collect();
    let words: Vec<u32> = bytes
        .iter()
        .map(|&byte| u32::from(byte) * 40503 % 65521)
        .collect();
    let (mut out_floats, mut out_words, mut out_bytes) =
        (floats.clone(), words.clone(), bytes.to_vec());
    let mut sum = 0;
    for _ in 0..400 {
        let (bytes, floats, words) = black_box((bytes, &floats[..], &words[..]));
        match part {
            0 => out_floats
                .iter_mut()
                .zip(floats)
                .for_each(|(y, x)| *y += 0.5 * x),
            1 => {
                for i in 0..words.len() {
                    out_words[i] = out_words[i].wrapping_add(words[i] << 1);
                }
            }
            2 => out_floats = floats.iter().map(|x| x.abs().sqrt() - 1.0).collect(),
            3 => sum += words.iter().map(|&word| u64::from(word)).sum::<u64>(),
            4 => {
                sum += bytes
                    .iter()
                    .filter(|byte| byte.is_ascii_lowercase())
                    .count() as u64
            }
            5 => out_floats
                .iter_mut()
                .zip(floats.windows(3))
                .for_each(|(y, x)| *y = x[0] - 2.0 * x[1] + x[2]),
            6 => out_words.chunks_exact_mut(4).for_each(|chunk| {
                chunk
                    .iter_mut()
                    .zip(&words[..4])
                    .for_each(|(y, key)| *y = (*y ^ key).rotate_left(5))
            }),
            7 => sum += u64::from(words.iter().fold(0, |top, &word| top.max(word))),
            8 => out_bytes
                .iter_mut()
                .zip(bytes)
                .for_each(|(y, &x)| *y = x.saturating_sub(*y >> 1)),
            _ => sum += bytes.iter().position(|&byte| byte == b'!').unwrap_or(1) as u64,
        }
        black_box((&mut out_floats, &mut out_words, &mut out_bytes));
    }
    sum + (0..3000)
        .step_by(97)
        .map(|i| u64::from(out_floats[i].to_bits() ^ out_words[i]) + u64::from(out_bytes[i]))
        .sum::<u64>()
}
