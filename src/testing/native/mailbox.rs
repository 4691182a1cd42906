//! The memory through which a parent and its child exchange calls and results.
//!
//! It is an array of words: the timeout in microseconds, then one record for each call. A record
//! is the fields below, followed by a 16-byte cell for each argument, which the results replace.
//! `driver.c` has the same layout.

use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::AbiParam;
use std::time::Duration;

pub const TIMEOUT: usize = 0;
pub const FIRST_RECORD: usize = 1;

/// The positions of the fields of a record.
pub mod field {
    /// The number of words in the record.
    pub const LENGTH: usize = 0;
    pub const TRAMPOLINE: usize = 1;
    pub const CALLEE: usize = 2;
    /// A `Status`.
    pub const STATUS: usize = 3;
    /// Nanoseconds after a return; the program counter after a signal.
    pub const DETAIL: usize = 4;
    pub const CELLS: usize = 5;
}

pub const CELL_BYTES: usize = 16;
const CELL_WORDS: usize = CELL_BYTES / size_of::<u64>();

/// How far a call has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    /// Seen afterwards, this means that the callee ended the process.
    Started,
    Returned,
    TimedOut,
    MemoryFault,
    OtherSignal,
}

impl Status {
    const ALL: [Self; 6] = [
        Self::Pending,
        Self::Started,
        Self::Returned,
        Self::TimedOut,
        Self::MemoryFault,
        Self::OtherSignal,
    ];
}

pub struct Mailbox {
    pub words: Vec<u64>,
    /// Where each record lies. The child may have scribbled on the lengths in `words`.
    records: Vec<std::ops::Range<usize>>,
}

/// What the child left in a record.
pub struct Reply<'a> {
    pub status: Status,
    pub detail: u64,
    cells: &'a [u64],
}

impl Mailbox {
    pub fn new(timeout: Duration) -> Self {
        let mut words = vec![0; FIRST_RECORD];
        // A timer of zero would never fire.
        words[TIMEOUT] = timeout.as_micros().clamp(1, 1 << 46) as u64;
        let records = Vec::new();
        Self { words, records }
    }

    pub fn post(&mut self, trampoline: u64, callee: u64, args: &[DataValue], results: usize) {
        let start = self.words.len();
        let length = field::CELLS + CELL_WORDS * args.len().max(results);
        self.words.resize(start + length, 0);
        self.records.push(start..start + length);

        let record = &mut self.words[start..];
        record[field::LENGTH] = length as u64;
        record[field::TRAMPOLINE] = trampoline;
        record[field::CALLEE] = callee;
        for (arg, cell) in args
            .iter()
            .zip(record[field::CELLS..].chunks_mut(CELL_WORDS))
        {
            let mut bytes = [0; CELL_BYTES];
            arg.write_to_slice_ne(&mut bytes);
            cell.copy_from_slice(&to_words(&bytes));
        }
    }

    pub fn replies(&self) -> impl Iterator<Item = Reply<'_>> {
        self.records.iter().map(|range| {
            let record = &self.words[range.clone()];
            let status = Status::ALL.get(record[field::STATUS] as usize);
            Reply {
                status: status.copied().unwrap_or(Status::Started),
                detail: record[field::DETAIL],
                cells: &record[field::CELLS..],
            }
        })
    }
}

impl Reply<'_> {
    pub fn values(&self, results: &[AbiParam]) -> Vec<DataValue> {
        let cells = self.cells.chunks(CELL_WORDS).zip(results);
        cells
            .map(|(cell, result)| DataValue::read_from_slice_ne(&to_bytes(cell), result.value_type))
            .collect()
    }
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn to_words(bytes: &[u8]) -> Vec<u64> {
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(u64::from_ne_bytes).collect()
}
