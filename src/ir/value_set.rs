//! A set of values whose cost follows its members, not the function.

use crate::collections::FxHashMap;
use cranelift_codegen::ir::Value;

/// The values of a loop have neighbouring numbers, so a few words hold them all. An `EntitySet` for
/// each loop would take time quadratic in the size of the function.
#[derive(Clone, Default)]
pub(crate) struct ValueSet {
    words: FxHashMap<u32, u64>,
}

fn word_and_bit(value: Value) -> (u32, u64) {
    (
        value.as_u32() / u64::BITS,
        1 << (value.as_u32() % u64::BITS),
    )
}

impl ValueSet {
    /// Returns whether `value` is new.
    #[inline]
    pub fn insert(&mut self, value: Value) -> bool {
        let (word, bit) = word_and_bit(value);
        let word = self.words.entry(word).or_default();
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    #[inline]
    pub fn remove(&mut self, value: Value) {
        let (word, bit) = word_and_bit(value);
        self.words.entry(word).and_modify(|word| *word &= !bit);
    }

    #[inline]
    pub fn contains(&self, value: Value) -> bool {
        let (word, bit) = word_and_bit(value);
        self.words.get(&word).is_some_and(|word| word & bit != 0)
    }

    pub fn contains_any(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.contains(value))
    }

    pub fn insert_all(&mut self, values: &[Value]) {
        for &value in values {
            self.insert(value);
        }
    }
}
