//! The parameters of a generated function, and the memory that they point to.

use crate::testing::oracle::HEAP;
use cranelift_codegen::ir::{Type, types};

/// The parameters, in order.
#[derive(Clone, Copy, PartialEq)]
pub enum Param {
    /// Points to the [`header`], which the cells follow.
    Context,
    /// Points to [`Area::First`].
    First,
    /// Points to [`Area::Second`].
    Second,
    /// Points to [`Area::Exclusive`].
    Exclusive,
    /// Points to a cell, or is null.
    Optional,
    /// A trip count of at most [`MAX_TRIPS`].
    Count,
    /// An `i32` that may be close to wrapping.
    Edge,
    /// An `i32` from 0 to 4.
    Mode,
}

pub const PARAM_TYPES: [Type; 8] = {
    use types::{I32, I64};
    [I64, I64, I64, I64, I64, I64, I32, I32]
};

/// Kinds of memory. With regions, the discriminant is the `user_id`.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Cells,
    First,
    Second,
    /// An array that no other pointer reaches.
    Exclusive,
    Slots,
    /// The pointers, lengths and modes in the header.
    Fields,
    /// The induction variables in the header.
    Counters,
    Signal,
}

/// Offsets from [`Param::Context`], each of a word. `callees.clif` knows them too.
pub mod header {
    /// Two pointers, like [`super::Param::First`] and [`super::Param::Second`].
    pub const POINTERS: i32 = 0;
    /// The lengths of those two arrays, of at most [`super::MAX_LENGTH`].
    pub const LENGTHS: i32 = 16;
    pub const COUNT: i32 = 32;
    /// From 0 to 2.
    pub const STRIDE: i32 = 40;
    /// Two words like [`super::Param::Mode`].
    pub const MODES: i32 = 48;
    /// One for each level of a nest.
    pub const COUNTERS: i32 = 64;
    /// Points to a cell, until a slot's address is left here.
    pub const MAILBOX: i32 = 96;
    /// The flag that another thread raises.
    pub const SIGNAL: i32 = 104;
    /// A word of zeros and a word of ones, which nothing writes but a second thread.
    pub const ZEROS: i32 = 112;
    pub const ONES: i32 = 120;
    pub const CELLS: i32 = 128;
}

pub const SYMBOLS: [&str; 2] = ["left", "right"];

pub const MAX_TRIPS: i64 = 40;
pub const MAX_LENGTH: i64 = 96;
pub const MAX_NEST: usize = 3;

/// Room for [`MAX_LENGTH`] words, and for the offsets that places and inputs add.
const ARRAY: u64 = 992;
pub const FIRST: u64 = HEAP;
pub const CONTEXT: u64 = FIRST + ARRAY;
pub const CELLS: u64 = CONTEXT + header::CELLS as u64;
pub const SECOND: u64 = CELLS + ARRAY;
pub const EXCLUSIVE: u64 = SECOND + ARRAY;
