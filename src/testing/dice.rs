//! Random choices, drawn from a fuzzer's bytes or from a seed.

use arbitrary::Unstructured;

/// An endless stream of well-mixed words (Steele, Lea and Flood's SplitMix).
pub struct SplitMix(pub u64);

impl Iterator for SplitMix {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Some(bits ^ bits >> 31)
    }
}

/// The bytes that stand in for a fuzzer's when a property runs from `seed`.
pub fn seeded_bytes(seed: u64) -> Vec<u8> {
    // Mixed first, since streams whose seeds differ by the increment are shifts of each other.
    let start = SplitMix(seed).next().unwrap_or_default();
    SplitMix(start)
        .take(512)
        .flat_map(u64::to_le_bytes)
        .collect()
}

/// Choices that never fail. Once the bytes run out, each takes its first and plainest option.
pub struct Dice<'a>(pub Unstructured<'a>);

impl<'a> Dice<'a> {
    /// Dice that consume `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// A number from `low` to `high` inclusive.
    pub fn range(&mut self, low: i64, high: i64) -> i64 {
        self.0.int_in_range(low..=high).unwrap_or(low)
    }

    /// An index into something of length `len`.
    pub fn index(&mut self, len: usize) -> usize {
        self.range(0, len as i64 - 1) as usize
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: i64) -> bool {
        self.range(0, 255) * 100 >= (100 - percent) * 256
    }

    /// One of `options`.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.index(options.len())].clone()
    }

    /// One of `options`, each as likely as its weight.
    pub fn weighted<T: Clone>(&mut self, options: &[(i64, T)]) -> T {
        let mut roll = self.range(0, options.iter().map(|option| option.0).sum::<i64>() - 1);
        let chosen = options.iter().find(|(weight, _)| {
            roll -= weight;
            roll < 0
        });
        chosen.expect("the roll is below the total").1.clone()
    }

    /// Any word.
    pub fn word(&mut self) -> u64 {
        self.0.arbitrary().unwrap_or_default()
    }
}
