//! What a run starts from: arguments and a heap of two pages between unmapped ones.

use super::bytes;
use crate::testing::dice::SplitMix;
use cranelift_codegen::data_value::DataValue;

/// The size of each part of the heap.
pub const PAGE: usize = 0x1000;
/// The address of the writable page. Nothing below it is mapped.
pub const HEAP: u64 = 0x10_0000;
/// The address of the read-only page.
pub const READ_ONLY: u64 = HEAP + PAGE as u64;
/// The first address past the heap.
pub const UNMAPPED: u64 = READ_ONLY + PAGE as u64;

/// The arguments and memory of one run.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// The position of the function to call.
    pub entry: usize,
    /// Its arguments.
    pub args: Vec<DataValue>,
    /// Seeds the noise that fills the heap. Zero leaves it zeroed.
    pub noise: u64,
    /// Little-endian values written over the noise, each wholly inside the heap.
    pub cells: Vec<(u64, DataValue)>,
    /// A flag that another thread raises.
    pub signal: Option<Signal>,
    /// Whether all global symbols name the same bytes.
    pub symbols_alias: bool,
}

/// Stands in for a second thread: a byte that reads as 1 on every `period`th load, else as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// Where the byte is.
    pub address: u64,
    /// How many loads it takes to see it raised.
    pub period: u32,
}

impl Input {
    /// The bytes from [`HEAP`] to [`UNMAPPED`] when the run starts.
    pub fn heap(&self) -> Vec<u8> {
        // Conditions on loaded values go both ways only if small words are common.
        const MASKS: [u64; 8] = [0, 1, 7, 0xff, 0x3_0000_0003, !0, !0, !0];
        let mut heap = vec![0; 2 * PAGE];
        if self.noise != 0 {
            for (word, bits) in heap.chunks_exact_mut(8).zip(SplitMix(self.noise)) {
                word.copy_from_slice(&(bits & MASKS[(bits >> 40) as usize % 8]).to_le_bytes());
            }
        }
        for (address, value) in &self.cells {
            let (start, len) = ((address - HEAP) as usize, value.ty().bytes() as usize);
            heap[start..start + len].copy_from_slice(&bytes::bits(value).to_le_bytes()[..len]);
        }
        heap
    }
}
