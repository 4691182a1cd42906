//! Makes the nodes of a graph, and recognises what has a vector instruction of its own: minimum,
//! maximum, absolute value and difference, saturation and the rounded average.

use super::graph::{Graph, Kind, MASK, Node, limits};
use crate::ir;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};

/// The claim `less < more`, or `less <= more`.
#[derive(Clone, Copy)]
struct Order {
    less: Node,
    more: Node,
    signed: bool,
    is_strict: bool,
}

impl Order {
    fn negated(self) -> Self {
        Self {
            less: self.more,
            more: self.less,
            signed: self.signed,
            is_strict: !self.is_strict,
        }
    }

    fn min_and_max(self) -> (Opcode, Opcode) {
        if self.signed {
            (Smin, Smax)
        } else {
            (Umin, Umax)
        }
    }
}

impl Graph {
    pub fn not(&mut self, mask: Node) -> Node {
        match self.kind(mask) {
            Kind::Const(bits) => self.truth(bits == 0),
            Kind::Unary(Bnot, inner) => inner,
            Kind::Icmp(cc, a, b) => self.node(Kind::Icmp(cc.complement(), a, b), MASK),
            _ => self.node(Kind::Unary(Bnot, mask), MASK),
        }
    }

    /// Whether the integer `node` is not zero.
    pub fn is_set(&mut self, node: Node) -> Node {
        let zero = self.constant(self.ty(node), 0);
        self.icmp(IntCC::NotEqual, node, zero)
    }

    /// `bits` where `mask` holds, and zero elsewhere.
    pub fn flag(&mut self, mask: Node, ty: Type, bits: i64) -> Node {
        let [set, clear] = [bits, 0].map(|bits| self.constant(ty, bits));
        self.select(mask, set, clear)
    }

    /// The mask that holds where `node` is 1, if it is 0 elsewhere.
    pub fn as_flag(&mut self, node: Node) -> Option<Node> {
        match self.kind(node) {
            Kind::Const(bits @ (0 | 1)) => Some(self.truth(bits == 1)),
            Kind::Select(mask, a, b) => match (self.as_constant(a)?, self.as_constant(b)?) {
                (1, 0) => Some(mask),
                (0, 1) => Some(self.not(mask)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn icmp(&mut self, cc: IntCC, a: Node, b: Node) -> Node {
        if self.as_constant(a).is_some() && self.as_constant(b).is_none() {
            return self.icmp(cc.swap_args(), b, a);
        }
        if let (IntCC::Equal | IntCC::NotEqual, Some(bits @ (0 | 1))) = (cc, self.as_constant(b))
            && let Some(mask) = self.as_flag(a)
        {
            let is_same = (cc == IntCC::Equal) == (bits == 1);
            return if is_same { mask } else { self.not(mask) };
        }
        match self.narrowed([a, b]) {
            Some(([a, b], signed)) => self.icmp(if signed { cc } else { cc.unsigned() }, a, b),
            None => self.node(Kind::Icmp(cc, a, b), MASK),
        }
    }

    /// Back ends agree on few of the conditions for vectors, so the rest are made of those.
    pub fn fcmp(&mut self, cc: FloatCC, a: Node, b: Node) -> Node {
        use FloatCC::*;
        match cc {
            Equal | LessThan | LessThanOrEqual => self.node(Kind::Fcmp(cc, a, b), MASK),
            GreaterThan | GreaterThanOrEqual => self.fcmp(cc.swap_args(), b, a),
            Ordered => {
                let [a, b] = [a, b].map(|it| self.fcmp(Equal, it, it));
                self.binary(Band, a, b)
            }
            OrderedNotEqual => {
                let [less, more] = [LessThan, GreaterThan].map(|cc| self.fcmp(cc, a, b));
                self.binary(Bor, less, more)
            }
            _ => {
                let opposite = self.fcmp(cc.complement(), a, b);
                self.not(opposite)
            }
        }
    }

    /// `opcode` of `a`, with a result of the same type.
    pub fn unary(&mut self, opcode: Opcode, a: Node) -> Node {
        let ty = self.ty(a);
        match opcode {
            Ineg | Bnot if ty.is_int() => {
                let from = self.constant(ty, -i64::from(opcode == Bnot));
                return self.binary(if opcode == Ineg { Isub } else { Bxor }, from, a);
            }
            Iabs => {
                if let Some((x, y)) = self.as_binary(a, Isub)
                    && let Some(([x, y], signed)) = self.narrowed([x, y])
                {
                    return self.distance(x, y, signed, ty);
                }
                // The magnitude of the least narrow value is right if it is read as unsigned.
                if let Some((narrow, true)) = self.as_extension(a) {
                    let magnitude = self.unary(Iabs, narrow);
                    return self.resize(magnitude, ty, false);
                }
            }
            _ => {}
        }
        self.node(Kind::Unary(opcode, a), ty)
    }

    /// How far `a` is from `b`, in `ty`.
    fn distance(&mut self, a: Node, b: Node, signed: bool, ty: Type) -> Node {
        let opcodes = if signed { [Smax, Smin] } else { [Umax, Umin] };
        let [more, less] = opcodes.map(|opcode| self.binary(opcode, a, b));
        let distance = self.binary(Isub, more, less);
        self.resize(distance, ty, false)
    }

    pub fn binary(&mut self, opcode: Opcode, a: Node, b: Node) -> Node {
        let ty = self.ty(a);
        let commutes = matches!(opcode, Iadd | Imul | Band | Bor | Bxor)
            || matches!(opcode, Smin | Smax | Umin | Umax);
        if commutes && self.as_constant(a).is_some() && self.as_constant(b).is_none() {
            return self.binary(opcode, b, a);
        }
        let simpler = match ty.is_float() {
            true => None,
            false => (self.fold(opcode, a, b))
                .or_else(|| (ty == MASK).then(|| self.range_test(opcode, a, b))?)
                .or_else(|| (ty != MASK).then(|| self.integer_idiom(opcode, a, b))?),
        };
        simpler.unwrap_or_else(|| self.node(Kind::Binary(opcode, a, b), ty))
    }

    /// `opcode` of `a` and a constant.
    pub fn binary_with(&mut self, opcode: Opcode, a: Node, bits: i64) -> Node {
        let b = self.constant(self.ty(a), bits);
        self.binary(opcode, a, b)
    }

    fn fold(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        let ty = self.ty(a);
        Some(match (opcode, self.as_constant(b)) {
            (Band | Bor, _) if a == b => a,
            (Iadd | Isub | Bor | Bxor | Ishl | Ushr | Sshr, Some(0)) => a,
            (Band, Some(-1)) | (Imul, Some(1)) => a,
            (Band, Some(0)) | (Bor, Some(-1)) => b,
            (Bxor, Some(-1)) if ty == MASK => self.not(a),
            (Band | Bor, None) if ty == MASK && self.not(a) == b => self.truth(opcode == Bor),
            (Isub, Some(bits)) => self.binary_with(Iadd, a, bits.wrapping_neg()),
            (Iadd, Some(bits)) => {
                let (inner, more) = self.as_binary(a, Iadd)?;
                self.binary_with(Iadd, inner, bits.wrapping_add(self.as_constant(more)?))
            }
            (Imul, Some(bits)) if bits > 0 && bits.count_ones() == 1 => {
                self.binary_with(Ishl, a, bits.ilog2().into())
            }
            _ => return None,
        })
    }

    /// `low <= x && x <= high` as one comparison.
    fn range_test(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        let (a, b) = (self.as_order(a)?, self.as_order(b)?);
        let (from, to) = if a.more == b.less { (a, b) } else { (b, a) };
        if opcode != Band || from.more != to.less || a.signed != b.signed {
            return None;
        }
        let [low, high] = [from.less, to.more].map(|it| self.value_of(it, a.signed));
        let low = low? + i128::from(from.is_strict);
        let width = high? - i128::from(to.is_strict) - low;
        if width < 0 {
            return Some(self.truth(false));
        }
        let offset = self.binary_with(Isub, to.less, low as i64);
        let width = self.constant(self.ty(offset), width as i64);
        Some(self.icmp(IntCC::UnsignedLessThanOrEqual, offset, width))
    }

    fn integer_idiom(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        if matches!(opcode, Band | Bor | Bxor)
            && let (Some(x), Some(y)) = (self.as_flag(a), self.as_flag(b))
        {
            let mask = self.binary(opcode, x, y);
            return Some(self.flag(mask, self.ty(a), 1));
        }
        (self.narrow_binary(opcode, a, b))
            .or_else(|| self.saturation(opcode, a, b))
            .or_else(|| self.average(opcode, a, b))
    }

    /// The operand, least and greatest result of `node`, if it only clamps between constants.
    pub fn as_clamp(&self, kind: Kind) -> Option<(Node, (i128, i128))> {
        let Kind::Binary(opcode @ (Smin | Smax | Umin), inner, limit) = kind else {
            return None;
        };
        let limit = i128::from(self.as_constant(limit)?);
        let (operand, (low, high)) =
            (self.as_clamp(self.kind(inner))).unwrap_or((inner, self.range(inner, true)));
        match opcode {
            Umin if low < 0 || limit < 0 => None,
            Smax => (limit <= high).then_some((operand, (low.max(limit), high))),
            _ => (low <= limit).then_some((operand, (low, high.min(limit)))),
        }
    }

    /// A sum or difference of narrow values that is clamped to their type.
    fn saturation(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        let (exact, (low, high)) = self.as_clamp(Kind::Binary(opcode, a, b))?;
        let Kind::Binary(operation @ (Iadd | Isub), x, y) = self.kind(exact) else {
            return None;
        };
        // Subtracting a constant has become adding its negation.
        let (operation, y) = match self.as_constant(y) {
            Some(bits @ -0xffff..0) if low == 0 && operation == Iadd => {
                (Isub, self.constant(self.ty(y), -bits))
            }
            _ => (operation, y),
        };
        let ([x, y], signed) = self.narrowed([x, y])?;
        let ((least, most), reach) = (limits(self.ty(x), signed), self.range(exact, true));
        if self.ty(x).bits() > 16 || (low, high) != (least.max(reach.0), most.min(reach.1)) {
            return None;
        }
        let opcode = match (operation, signed) {
            (Iadd, false) => UaddSat,
            (Iadd, true) => SaddSat,
            (_, false) => UsubSat,
            (_, true) => SsubSat,
        };
        let narrow = self.node(Kind::Binary(opcode, x, y), self.ty(x));
        Some(self.resize(narrow, self.ty(a), signed))
    }

    /// `(x + y + 1) >> 1` of narrow unsigned values.
    fn average(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        let (sum, one) = self.as_binary(a, Iadd)?;
        let (x, y) = self.as_binary(sum, Iadd)?;
        let halves = matches!(opcode, Ushr | Sshr) && self.as_constant(b) == Some(1);
        if !halves || self.as_constant(one) != Some(1) {
            return None;
        }
        let ([x, y], signed) = self.narrowed([x, y])?;
        if signed || self.ty(x).bits() > 16 {
            return None;
        }
        let narrow = self.node(Kind::Binary(AvgRound, x, y), self.ty(x));
        Some(self.resize(narrow, self.ty(a), false))
    }

    pub fn select(&mut self, mask: Node, a: Node, b: Node) -> Node {
        let ty = self.ty(a);
        match (self.kind(mask), self.kind(a), self.kind(b)) {
            (Kind::Const(0), ..) => return b,
            (Kind::Const(_), ..) => return a,
            _ if a == b => return a,
            (Kind::Unary(Bnot, inner), ..) => return self.select(inner, b, a),
            _ if ty == MASK => return self.select_masks(mask, a, b),
            // These are what `&&` and `||` leave.
            (_, Kind::Select(inner, x, y), _) if x == b || y == b => {
                let (inner, x) = if y == b {
                    (inner, x)
                } else {
                    (self.not(inner), y)
                };
                let both = self.binary(Band, mask, inner);
                return self.select(both, x, b);
            }
            (_, _, Kind::Select(inner, x, y)) if x == a || y == a => {
                let (inner, y) = if x == a {
                    (inner, y)
                } else {
                    (self.not(inner), x)
                };
                let otherwise = self.not(mask);
                let inner = self.not(inner);
                let neither = self.binary(Band, otherwise, inner);
                return self.select(neither, y, a);
            }
            _ => {}
        }
        if ty.is_int() {
            if let (Some(x), Some(y)) = (self.as_flag(a), self.as_flag(b))
                && self.as_constant(a).and(self.as_constant(b)).is_none()
            {
                let mask = self.select_masks(mask, x, y);
                return self.flag(mask, ty, 1);
            }
            if let Some(([a, b], signed)) = self.narrowed([a, b]) {
                let narrow = self.select(mask, a, b);
                return self.resize(narrow, ty, signed);
            }
            if let Some(order) = self.as_order(mask)
                && let Some(idiom) = (self.ordered_choice(order, a, b))
                    .or_else(|| self.ordered_choice(order.negated(), b, a))
            {
                return idiom;
            }
        }
        self.node(Kind::Select(mask, a, b), ty)
    }

    fn select_masks(&mut self, mask: Node, a: Node, b: Node) -> Node {
        let otherwise = self.not(mask);
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(-1), _) => self.binary(Bor, mask, b),
            (_, Some(-1)) => self.binary(Bor, otherwise, a),
            _ => {
                let (a, b) = (self.binary(Band, mask, a), self.binary(Band, otherwise, b));
                self.binary(Bor, a, b)
            }
        }
    }

    fn as_order(&self, mask: Node) -> Option<Order> {
        let Kind::Icmp(cc, a, b) = self.kind(mask) else {
            return None;
        };
        let (less, more, is_strict) = match cc.unsigned() {
            IntCC::UnsignedLessThan => (a, b, true),
            IntCC::UnsignedLessThanOrEqual => (a, b, false),
            IntCC::UnsignedGreaterThan => (b, a, true),
            IntCC::UnsignedGreaterThanOrEqual => (b, a, false),
            _ => return None,
        };
        Some(Order {
            less,
            more,
            signed: cc != cc.unsigned(),
            is_strict,
        })
    }

    fn value_of(&self, node: Node, signed: bool) -> Option<i128> {
        self.as_constant(node).map(|_| self.range(node, signed).0)
    }

    /// Whether `wide` is the number that `narrow` is, when both are read as signed or not.
    fn equals(&self, wide: Node, narrow: Node, signed: bool) -> bool {
        let value = self.value_of(narrow, signed);
        wide == narrow
            || self.as_extension(wide) == Some((narrow, signed))
            || value.is_some() && value == self.value_of(wide, signed)
    }

    /// `a` if `order` holds and else `b`, without a comparison.
    fn ordered_choice(&mut self, order: Order, a: Node, b: Node) -> Option<Node> {
        let Order {
            less, more, signed, ..
        } = order;
        let (ty, (min, max)) = (self.ty(a), order.min_and_max());
        let is = |wide, narrow| self.equals(wide, narrow, signed);
        // Whether choosing `it` for the constant `more` changes nothing, as 9 for `x < 10`.
        let is_limit = |it: Node| {
            let nearest = self.value_of(more, signed).zip(self.value_of(it, signed));
            let slack = if order.is_strict { -1 } else { 1 };
            is(it, more) || nearest.is_some_and(|(limit, it)| it == limit + slack)
        };
        if is(a, less) && is_limit(b) {
            return Some(self.binary(min, a, b));
        }
        if is(b, less) && is_limit(a) {
            return Some(self.binary(max, a, b));
        }
        // `x < low ? low : min(x, high)`, and `x < high ? max(x, low) : high`.
        for (limit, clamped, inner, outer) in [(a, b, min, max), (b, a, max, min)] {
            if let Some((x, other)) = self.as_binary(clamped, inner)
                && let Some((limit_value, other)) = self
                    .value_of(limit, signed)
                    .zip(self.value_of(other, signed))
                && is(x, less)
                && is_limit(limit)
                && (limit_value <= other) == (outer == max)
            {
                return Some(self.binary(outer, clamped, limit));
            }
        }
        let subtracts = |node, from, taken| {
            (self.as_binary(node, Isub)).is_some_and(|(x, y)| is(x, from) && is(y, taken))
        };
        if subtracts(a, more, less) && subtracts(b, less, more) {
            return Some(self.distance(less, more, signed, ty));
        }
        let negates_b = (self.as_binary(a, Isub))
            .is_some_and(|(zero, x)| self.as_constant(zero) == Some(0) && x == b);
        let is_sign_test = (self.as_constant(more))
            .is_some_and(|it| it == 0 || it == if order.is_strict { 1 } else { -1 });
        if signed && negates_b && is_sign_test && is(b, less) {
            return Some(self.unary(Iabs, b));
        }
        if signed || self.ty(less).bits() > 16 {
            return None;
        }
        if subtracts(a, more, less) && self.as_constant(b) == Some(0) {
            let narrow = self.node(Kind::Binary(UsubSat, more, less), self.ty(less));
            return Some(self.resize(narrow, ty, false));
        }
        let (x, y) = self.as_binary(b, Iadd)?;
        let wraps = order.is_strict && less == b && (more == x || more == y);
        (wraps && self.as_constant(a) == Some(-1))
            .then(|| self.node(Kind::Binary(UaddSat, x, y), ty))
    }

    /// `a / divisor`, rounded towards zero, where shifts or a product can compute it.
    pub fn divide(&mut self, a: Node, divisor: i64, signed: bool) -> Option<Node> {
        let (ty, (low, high)) = (self.ty(a), self.range(a, signed));
        if divisor <= 0 {
            return None;
        }
        let shift = i64::from(divisor.ilog2());
        if low < 0 {
            // The quotient of the magnitude, with the sign put back.
            let sign = self.binary_with(Sshr, a, i64::from(ty.bits()) - 1);
            if divisor.count_ones() == 1 {
                let bias = self.binary_with(Band, sign, divisor - 1);
                let biased = self.binary(Iadd, a, bias);
                return Some(self.binary_with(Sshr, biased, shift));
            }
            let magnitude = self.unary(Iabs, a);
            let quotient = self.divide_by_product(magnitude, high.max(-low), divisor)?;
            let flipped = self.binary(Bxor, quotient, sign);
            return Some(self.binary(Isub, flipped, sign));
        }
        let bits = shift + 1;
        match divisor.count_ones() {
            1 => Some(self.binary_with(Ushr, a, shift)),
            // For 255 and its kin, 1/255 is 1/256 + 1/256^2 + ..., of which two terms are enough.
            ones if i64::from(ones) == bits
                && high <= i128::from(divisor).pow(2)
                && 2 * bits <= ty.bits().into() =>
            {
                let part = self.binary_with(Ushr, a, bits);
                let sum = self.binary(Iadd, a, part);
                let sum = self.binary_with(Iadd, sum, 1);
                Some(self.binary_with(Ushr, sum, bits))
            }
            _ => self.divide_by_product(a, high, divisor),
        }
    }

    /// `a / divisor`, for an unsigned `a` of at most `most`.
    fn divide_by_product(&mut self, a: Node, most: i128, divisor: i64) -> Option<Node> {
        let divisor = i128::from(divisor);
        let factor_for = |shift: i64| (1 << shift) / divisor + 1;
        // The factor's excess must not add up to a whole step of the quotient.
        let is_exact =
            |&shift: &i64| (factor_for(shift) * divisor - (1 << shift)) * most < 1 << shift;
        let shift = (1..63).find(is_exact)?;
        let product = most.checked_mul(factor_for(shift))?;
        let mut types = core::iter::successors(Some(self.ty(a)), |ty| ty.double_width());
        let holds =
            |ty: &Type| ir::is_word(*ty) && product < 1 << ty.bits() && shift < ty.bits().into();
        let wide = types.find(holds)?;
        let extended = self.resize(a, wide, false);
        let product = self.binary_with(Imul, extended, factor_for(shift) as i64);
        let quotient = self.binary_with(Ushr, product, shift);
        Some(self.truncate(quotient, self.ty(a)))
    }
}
