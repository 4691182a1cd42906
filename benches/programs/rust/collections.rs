#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use std::collections::{BTreeMap, BinaryHeap};

fn work(text: &str) -> u64 {
    let mut counts = BTreeMap::new();
    let mut words: Vec<_> = text.split_ascii_whitespace().collect();
    words
        .iter()
        .for_each(|&word| *counts.entry(word).or_insert(0u64) += 1);
    words.sort_by_key(|word| word.len());
    let mut numbers: Vec<u32> = text
        .as_bytes()
        .chunks_exact(4)
        .map(|bytes| u32::from_le_bytes(bytes.try_into().unwrap()))
        .collect();
    numbers.sort_unstable();
    numbers.dedup();
    let heap: BinaryHeap<_> = counts
        .iter()
        .map(|(word, &count)| (count, word.len() as u64))
        .collect();
    let ranked = heap
        .into_sorted_vec()
        .into_iter()
        .zip(1..)
        .map(|((count, length), rank)| count * length * rank)
        .sum::<u64>();
    let shouted: String = words
        .iter()
        .flat_map(|word| word.chars().rev())
        .map(|c| c.to_ascii_uppercase())
        .collect();
    ranked + numbers.len() as u64 + shouted.bytes().step_by(7).map(u64::from).sum::<u64>()
}
