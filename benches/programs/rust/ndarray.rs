// needs: ndarray = { version = "=0.16.1", default-features = false }
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use ndarray::{Array2, Axis, Zip, s};

/// Lets heat spread over a plate, then normalises its columns.
fn work(text: &str) -> u64 {
    let mut plate = Array2::from_shape_fn((128, 128), |(row, column)| {
        f32::from(text.as_bytes()[row * 128 + column])
    });
    for _ in 0..30 {
        let around = &plate.slice(s![..-2, 1..-1])
            + &plate.slice(s![2.., 1..-1])
            + plate.slice(s![1..-1, ..-2])
            + plate.slice(s![1..-1, 2..]);
        Zip::from(plate.slice_mut(s![1..-1, 1..-1]))
            .and(&around)
            .for_each(|cell, &sum| *cell += 0.1 * (sum - 4.0 * *cell));
        let totals = plate.sum_axis(Axis(0));
        plate = plate.mapv(|x| x * 12800.0) / totals;
    }
    plate.iter().fold(0, |sum, x| {
        sum.wrapping_mul(31).wrapping_add(x.to_bits().into())
    })
}
