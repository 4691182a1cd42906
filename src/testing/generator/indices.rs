//! Array indices and their range checks.

use super::builder::Builder;
use super::layout::{MAX_LENGTH, Param, header};
use super::places::Address;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, TrapCode, Type, Value};

#[derive(Clone, Copy)]
pub struct Index {
    source: Source,
    pub bias: i64,
    /// Whether [`Param::Edge`] is added, so that the index may wrap.
    edgy: bool,
    wrap: Wrap,
    check: Option<(Check, Limit)>,
    signed: bool,
    pub scale: i64,
}

#[derive(Clone, Copy)]
enum Source {
    Counter,
    Follower,
    /// The counter plus that of the outermost loop.
    Diagonal,
    Mode,
    Data,
}

#[derive(Clone, Copy, PartialEq)]
enum Wrap {
    No,
    Mask(i64),
    /// Reduced to a byte, and not scaled.
    Byte,
}

#[derive(Clone, Copy, PartialEq)]
enum Check {
    Unsigned,
    /// Against zero and against the limit.
    Signed,
    /// Scaled in 32 bits and then checked, as a sandbox does.
    Bytes,
    /// Against overflow, and against two ranges of which one must hold it, all in one test.
    Compound,
    /// A null address if out of range, with or without a trap first.
    Spectre,
}

#[derive(Clone, Copy)]
enum Limit {
    Length(i32),
    Count,
    Constant(i64),
}

impl Index {
    pub fn follows(self) -> bool {
        matches!(self.source, Source::Follower)
    }
}

impl Builder<'_, '_> {
    pub fn draw_index(&mut self, element: Type) -> Index {
        use Source::*;
        let dice = &mut *self.dice;
        let source = dice.weighted(&[
            (14, Counter),
            (4, Follower),
            (2, Diagonal),
            (2, Mode),
            (1, Data),
        ]);
        let wrap = dice.weighted(&[
            (14, Wrap::No),
            (1, Wrap::Mask(7)),
            (2, Wrap::Mask(63)),
            (1, Wrap::Byte),
        ]);
        let check = dice.weighted(&[
            (6, Check::Unsigned),
            (1, Check::Signed),
            (2, Check::Bytes),
            (2, Check::Compound),
            (1, Check::Spectre),
        ]);
        let (length, constant) = (
            Limit::Length(dice.pick(&[0, 8])),
            Limit::Constant(dice.pick(&[MAX_LENGTH, 64, 12, 8])),
        );
        let limit = dice.weighted(&[(5, length), (1, Limit::Count), (2, constant)]);
        let natural = element.bytes().min(8).into();
        Index {
            source,
            bias: dice.weighted(&[(5, 0), (1, 1)]),
            edgy: dice.chance(15),
            wrap,
            check: dice.chance(45).then_some((check, limit)),
            signed: dice.chance(35),
            scale: if wrap == Wrap::Byte {
                1
            } else {
                dice.pick(&[natural, natural, natural, 8, 4])
            },
        }
    }

    pub fn apply_index(&mut self, address: &mut Address, index: Index) {
        let (value, is_small) = self.index_value(index);
        // A stray load of the signal would be counted as a poll.
        let must_check = !is_small && (address.flags.notrap() || self.style.polls);
        let check = index
            .check
            .or(must_check.then_some((Check::Unsigned, Limit::Length(0))));
        let Some((check, limit)) = check else {
            let offset = self.byte_offset(value, index);
            address.base = self.b.ins().iadd(address.base, offset);
            return;
        };
        let limit = self.limit(limit, self.type_of(value));
        let offset = match check {
            Check::Bytes => {
                let narrow = self.convert(value, I32);
                let [offset, limit] = [narrow, limit].map(|value| {
                    let bytes = self.scale(value, index.scale);
                    self.extend(bytes, false)
                });
                let end = self.b.ins().iadd_imm_s(offset, index.scale);
                self.require(IntCC::UnsignedLessThanOrEqual, end, limit);
                offset
            }
            _ => self.byte_offset(value, index),
        };
        address.base = self.b.ins().iadd(address.base, offset);
        match check {
            Check::Bytes => {}
            Check::Unsigned => self.require(IntCC::UnsignedLessThan, value, limit),
            Check::Signed => {
                let zero = self.constant(self.type_of(value), 0, 0);
                self.require(IntCC::SignedGreaterThanOrEqual, value, zero);
                self.require(IntCC::SignedLessThan, value, limit);
            }
            Check::Compound => self.require_in_either_range(value, limit),
            Check::Spectre => {
                let outside = self
                    .b
                    .ins()
                    .icmp(IntCC::UnsignedGreaterThanOrEqual, value, limit);
                if address.flags.notrap() || self.dice.chance(40) {
                    self.b.ins().trapnz(outside, TrapCode::HEAP_OUT_OF_BOUNDS);
                }
                let null = self.constant(I64, 0, 0);
                address.base = self
                    .b
                    .ins()
                    .select_spectre_guard(outside, null, address.base);
            }
        }
    }

    fn require_in_either_range(&mut self, value: Value, limit: Value) {
        use IntCC::*;
        let (ty, negated) = (self.type_of(value), self.dice.chance(50));
        let (low, high) = (self.constant(ty, 0, 3), self.constant(ty, 4, 12));
        let reach = self.constant(ty, 0, 4);
        let end = self.b.ins().iadd(value, reach);
        let no_overflow = self
            .dice
            .pick(&[UnsignedGreaterThanOrEqual, SignedGreaterThanOrEqual]);
        let [is_whole, is_below_limit, is_above, is_below] = [
            (no_overflow, end, value),
            (UnsignedLessThan, value, limit),
            (UnsignedGreaterThanOrEqual, value, low),
            (UnsignedLessThan, value, high),
        ]
        .map(|(cc, left, right)| {
            self.compare(if negated { cc.complement() } else { cc }, left, right)
        });
        let mut join = |both: bool, a, b| match both != negated {
            true => self.b.ins().band(a, b),
            false => self.b.ins().bor(a, b),
        };
        let is_between = join(true, is_above, is_below);
        let is_inside = join(false, is_below_limit, is_between);
        let test = join(true, is_whole, is_inside);
        match negated {
            true => self.b.ins().trapnz(test, TrapCode::unwrap_user(5)),
            false => self.b.ins().trapz(test, TrapCode::unwrap_user(5)),
        };
    }

    /// The index, and whether it is certain to lie inside the array.
    fn index_value(&mut self, index: Index) -> (Value, bool) {
        let (mut value, mut is_small) = match index.source {
            Source::Counter => self.counter_index(),
            Source::Follower => (self.follower(), true),
            Source::Diagonal => {
                let (inner, is_small) = self.counter_index();
                let outer = self.outermost_trip();
                let outer = self.convert(outer, self.type_of(inner));
                (self.b.ins().iadd(inner, outer), is_small)
            }
            Source::Mode => (self.param(Param::Mode), true),
            Source::Data => {
                let data = self.b.use_var(self.variables[2].0);
                (self.b.ins().band_imm_u(data, 7), true)
            }
        };
        if index.bias != 0 {
            value = self.b.ins().iadd_imm_s(value, index.bias);
        }
        if index.edgy {
            let edge = self.convert(self.param(Param::Edge), self.type_of(value));
            (value, is_small) = (self.b.ins().iadd(value, edge), false);
        }
        match index.wrap {
            Wrap::No => (value, is_small),
            Wrap::Mask(mask) => (self.b.ins().band_imm_u(value, mask), true),
            Wrap::Byte => {
                let byte = self.b.ins().ireduce(I8, value);
                (self.b.ins().uextend(I32, byte), true)
            }
        }
    }

    fn limit(&mut self, limit: Limit, ty: Type) -> Value {
        match limit {
            Limit::Length(which) => self.field(ty, header::LENGTHS + which),
            Limit::Count => self.convert(self.param(Param::Count), ty),
            Limit::Constant(length) => self.b.ins().iconst(ty, length),
        }
    }

    fn byte_offset(&mut self, value: Value, index: Index) -> Value {
        let wide = self.extend(value, index.signed);
        self.scale(wide, index.scale)
    }

    fn extend(&mut self, value: Value, signed: bool) -> Value {
        match (self.type_of(value), signed) {
            (I64, _) => value,
            (_, true) => self.b.ins().sextend(I64, value),
            (_, false) => self.b.ins().uextend(I64, value),
        }
    }

    fn scale(&mut self, value: Value, scale: i64) -> Value {
        match (scale, self.dice.chance(50)) {
            (1, _) => value,
            (_, true) => self.b.ins().imul_imm_s(value, scale),
            (_, false) => self.b.ins().ishl_imm_u(value, i64::from(scale.ilog2())),
        }
    }
}
