//! Loops, and the values that change from iteration to iteration.

use super::builder::Builder;
use super::layout::{Area, MAX_NEST, Param, header};
use super::places::Base;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Type, Value};
use cranelift_frontend::Variable;

#[derive(Clone, Copy)]
pub struct Loop {
    pub latch: Block,
    pub exit: Block,
    ty: Type,
    counter: Counter,
    /// What the counter starts from, if that may be close to wrapping.
    origin: Option<Value>,
    /// A second induction variable, which starts at 0 and gains up to 2 on each iteration.
    follower: Variable,
    walker: Variable,
}

#[derive(Clone, Copy)]
enum Counter {
    Register(Variable),
    /// At this offset in the header.
    Memory(i32),
}

#[derive(Clone, Copy)]
enum Trips {
    Constant(i64),
    Param(Param),
    /// Loaded from the header at each test.
    Loaded,
}

/// How a loop decides to go on.
#[derive(Clone, Copy)]
struct Header {
    trips: Trips,
    step: i64,
    cc: IntCC,
    /// If it tests the walker instead of the counter, where that stops.
    end: Option<Value>,
}

impl Builder<'_, '_> {
    pub fn any_loop(&mut self) {
        let depth = self.loops.len();
        let nests = depth + 1 < MAX_NEST && self.dice.chance(if depth == 0 { 22 } else { 10 });
        // One long loop in a nest is enough, and keeps runs short.
        let is_long = !nests && !self.in_long_loop;
        let (this, header) = self.start_loop(is_long);
        let outer_is_long = self.in_long_loop;
        self.in_long_loop |= is_long;

        let (top, body) = (self.b.create_block(), self.b.create_block());
        // Each iteration loads it, and only the code after the loop uses it.
        let last_read = self.dice.chance(8).then(|| {
            let (variable, zero) = (self.b.declare_var(I64), self.constant(I64, 0, 0));
            self.b.def_var(variable, zero);
            variable
        });
        let tests_at_top = self.dice.chance(55);
        let may_skip_guard = header.cc != IntCC::NotEqual && header.step > 0;
        if tests_at_top || (may_skip_guard && self.dice.chance(40)) {
            self.b.ins().jump(top, &[]);
        } else {
            self.test(this, header, top);
        }
        self.b.switch_to_block(top);
        self.loops.push(this);
        if let Some(variable) = last_read {
            let place = self.any_place();
            let value = self.load(&place);
            let value = self.convert(value, I64);
            self.b.def_var(variable, value);
        }
        if self.dice.chance(7) {
            self.leave_if_invariant(this.exit);
        }
        if self.style.polls && self.dice.chance(70) {
            self.poll();
        }
        if tests_at_top {
            if self.dice.chance(15) {
                self.statements(1, 1);
            }
            self.test(this, header, body);
            self.enter(body);
        }
        self.budget += 1;
        match nests || last_read.is_some() {
            true => self.statements(0, 1),
            false => self.statements(1, 5),
        }
        if nests {
            self.any_loop();
            self.statements(0, 1);
        } else {
            self.stir_crowd();
        }
        if self.style.polls && self.dice.chance(30) {
            self.poll_again();
        }
        self.b.ins().jump(this.latch, &[]);

        self.enter(this.latch);
        self.advance(this, header);
        if tests_at_top {
            self.b.ins().jump(top, &[]);
        } else {
            self.test(this, header, top);
        }
        self.b.seal_block(top);
        self.enter(this.exit);
        if self.dice.chance(15) {
            let last = self.counter(this);
            self.absorb(last);
        }
        if let Some(variable) = last_read {
            let value = self.b.use_var(variable);
            self.absorb(value);
        }
        self.loops.pop();
        self.in_long_loop = outer_is_long;
    }

    /// Chooses the shape of a loop, and sets its induction variables.
    fn start_loop(&mut self, is_long: bool) -> (Loop, Header) {
        use IntCC::*;
        let constant = Trips::Constant(self.dice.range(0, if is_long { 12 } else { 3 }));
        let trips = match is_long {
            true => self.dice.weighted(&[
                (6, Trips::Param(Param::Count)),
                (4, Trips::Loaded),
                (1, constant),
            ]),
            false => self.dice.pick(&[Trips::Param(Param::Mode), constant]),
        };
        let step = self
            .dice
            .weighted(&[(14, 1), (2, 2), (1, 3), (4, -1), (1, -2)]);
        let cc = match step {
            1 if !matches!(trips, Trips::Loaded) && self.dice.chance(20) => NotEqual,
            1.. => self.dice.weighted(&[
                (3, SignedLessThan),
                (3, UnsignedLessThan),
                (1, SignedLessThanOrEqual),
                (1, UnsignedLessThanOrEqual),
            ]),
            -1 => self.dice.pick(&[
                SignedGreaterThan,
                SignedGreaterThanOrEqual,
                UnsignedGreaterThan,
                NotEqual,
            ]),
            _ => self
                .dice
                .pick(&[SignedGreaterThan, SignedGreaterThanOrEqual]),
        };
        let ty = self.dice.pick(&[I64, I32]);
        let counter = match self.dice.chance(15) {
            true => Counter::Memory(header::COUNTERS + 8 * self.loops.len() as i32),
            false => Counter::Register(self.b.declare_var(ty)),
        };
        let this = Loop {
            latch: self.b.create_block(),
            exit: self.b.create_block(),
            ty,
            counter,
            origin: self
                .dice
                .chance(12)
                .then(|| self.convert(self.param(Param::Edge), ty)),
            follower: self.b.declare_var(ty),
            walker: self.b.declare_var(I64),
        };
        let (zero, array) = (self.constant(ty, 0, 0), self.param(Param::First));
        self.b.def_var(this.follower, zero);
        self.b.def_var(this.walker, array);
        let first = match step > 0 {
            true => self.constant(ty, 0, i64::from(cc != NotEqual && is_long)),
            false => self.trips(trips, ty),
        };
        let first = self.shifted(this, first);
        self.set_counter(this, first);
        let end = (step == 1 && self.dice.chance(10)).then(|| {
            let trips = self.trips(trips, I64);
            let bytes = self.b.ins().imul_imm_s(trips, 8);
            self.b.ins().iadd(array, bytes)
        });
        (
            this,
            Header {
                trips,
                step,
                cc,
                end,
            },
        )
    }

    fn trips(&mut self, trips: Trips, ty: Type) -> Value {
        match trips {
            Trips::Constant(count) => self.b.ins().iconst(ty, count),
            Trips::Param(param) => self.convert(self.param(param), ty),
            Trips::Loaded => self.field(ty, header::COUNT),
        }
    }

    fn shifted(&mut self, this: Loop, value: Value) -> Value {
        this.origin
            .map_or(value, |origin| self.b.ins().iadd(origin, value))
    }

    /// Goes to `next` for another iteration, or leaves the loop.
    fn test(&mut self, this: Loop, header: Header, next: Block) {
        let (position, bound) = match header.end {
            Some(end) => (self.b.use_var(this.walker), end),
            None => {
                let bound = match header.step > 0 {
                    true => self.trips(header.trips, this.ty),
                    false => self.constant(this.ty, 0, 0),
                };
                (self.counter(this), self.shifted(this, bound))
            }
        };
        self.branch((header.cc, position, bound), next, this.exit);
    }

    fn advance(&mut self, this: Loop, Header { step, end, .. }: Header) {
        let counter = self.counter(this);
        let next = match self.dice.chance(20) {
            true => {
                let negated = self.b.ins().iconst(this.ty, -step);
                self.b.ins().isub(counter, negated)
            }
            false => self.b.ins().iadd_imm_s(counter, step),
        };
        self.set_counter(this, next);

        // The rest costs time in every run, so it is there only if some place needs it.
        if self
            .places
            .iter()
            .any(|place| place.index.is_some_and(|index| index.follows()))
        {
            self.advance_follower(this);
        }
        if end.is_some() || self.places.iter().any(|place| place.base == Base::Walker) {
            let walker = self.b.use_var(this.walker);
            let next = self.b.ins().iadd_imm_s(walker, 8);
            self.b.def_var(this.walker, next);
        }
    }

    fn advance_follower(&mut self, this: Loop) {
        let gain = |builder: &mut Self, stride| {
            let follower = builder.b.use_var(this.follower);
            let next = builder.b.ins().iadd(follower, stride);
            builder.b.def_var(this.follower, next);
        };
        let stride = match self.dice.index(4) {
            0 => self.constant(this.ty, 1, 2),
            1 => self.field(this.ty, header::STRIDE),
            2 => {
                let mode = self.convert(self.param(Param::Mode), this.ty);
                self.b.ins().ushr_imm_u(mode, 1)
            }
            _ => {
                let (condition, one) = (self.condition(), self.constant(this.ty, 1, 1));
                return self.when(condition, false, |builder| gain(builder, one));
            }
        };
        gain(self, stride);
    }

    fn counter(&mut self, this: Loop) -> Value {
        match this.counter {
            Counter::Register(variable) => self.b.use_var(variable),
            Counter::Memory(offset) => {
                let address = self.header_address(Area::Counters, offset);
                self.load_at(this.ty, address)
            }
        }
    }

    fn set_counter(&mut self, this: Loop, value: Value) {
        match this.counter {
            Counter::Register(variable) => self.b.def_var(variable, value),
            Counter::Memory(offset) => {
                let address = self.header_address(Area::Counters, offset);
                self.store_at(value, address);
            }
        }
    }

    /// The counter of `this` relative to its origin.
    fn trip(&mut self, this: Option<Loop>) -> Value {
        let Some(this) = this else {
            return self.param(Param::Mode);
        };
        let counter = self.counter(this);
        this.origin
            .map_or(counter, |origin| self.b.ins().isub(counter, origin))
    }

    /// A small number that changes with each iteration of the innermost loop, if there is one.
    pub fn induction_variable(&mut self) -> Value {
        self.trip(self.loops.last().copied())
    }

    pub fn outermost_trip(&mut self) -> Value {
        self.trip(self.loops.first().copied())
    }

    /// The innermost counter as an index, and whether it is certain to be a small one.
    pub fn counter_index(&mut self) -> (Value, bool) {
        match self.loops.last().copied() {
            Some(this) if this.origin.is_some() && self.dice.chance(40) => {
                (self.counter(this), false)
            }
            this => (self.trip(this), true),
        }
    }

    pub fn follower(&mut self) -> Value {
        match self.loops.last() {
            Some(this) => self.b.use_var(this.follower),
            None => self.param(Param::Mode),
        }
    }

    pub fn walker(&mut self) -> Value {
        match self.loops.last() {
            Some(this) => self.b.use_var(this.walker),
            None => self.param(Param::First),
        }
    }
}
