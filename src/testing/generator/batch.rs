//! Random batches of functions that call each other, for the work across functions.
//!
//! Every function takes a pointer to a record of four words, a number, a depth and a callback, and
//! returns a number. It may call any later function, and any other if the depth is not yet zero. The
//! last one calls none, and is the callback. What a function does is threaded through one value, so
//! that nothing it does is dead.
//!
//! A batch is text, since much of what matters about it is declared in comments.

use crate::testing::dice::Dice;
use crate::testing::oracle::{HEAP, UNMAPPED};
use std::fmt::Write;

const PARAMS: &str = "(i64, i64, i64, i64) -> i64";

/// What holds throughout a batch.
struct Style {
    count: usize,
    /// Whether names are like `u0:3`, which each function numbers in its own way, or like `%f3`.
    is_numbered: bool,
    convention: &'static str,
}

impl Style {
    fn name(&self, index: usize) -> String {
        match self.is_numbered {
            true => format!("u0:{index}"),
            false => format!("%f{index}"),
        }
    }
}

/// Draws the functions of a `.clif` file, with inputs for the first.
pub fn generate(dice: &mut Dice) -> String {
    let style = Style {
        count: dice.range(2, 6) as usize,
        is_numbered: dice.chance(40),
        convention: dice.pick(&["system_v", "tail"]),
    };
    let mut text = String::new();
    for promise in ["global-regions", "traps-are-fatal"] {
        if dice.chance(15) {
            _ = writeln!(text, "; promise: {promise}");
        }
    }
    for index in 0..style.count {
        text += &Writer::new(&style, index, dice).function();
        for input in 0..if index == 0 { 4 } else { 0 } {
            let record = if dice.chance(6) { UNMAPPED - 16 } else { HEAP };
            let (number, depth) = (dice.range(0, 40), dice.range(0, 2));
            _ = writeln!(text, "; input: {record:#x}, {number}, {depth}, 0");
            _ = writeln!(text, "; noise: {}", input + 4 * dice.range(1, 200));
        }
    }
    text
}

/// Writes one function. Its parameters are `v0` to `v3`.
struct Writer<'a, 'b> {
    style: &'a Style,
    index: usize,
    dice: &'a mut Dice<'b>,
    body: String,
    values: u32,
    blocks: u32,
    /// The value that the next statement starts from.
    sum: String,
    callback: String,
    has_regions: bool,
    has_slot: bool,
    /// Whether it neither stores nor calls, so that its loads may be `readonly`.
    only_reads: bool,
    nesting: u32,
}

impl<'a, 'b> Writer<'a, 'b> {
    fn new(style: &'a Style, index: usize, dice: &'a mut Dice<'b>) -> Self {
        let only_reads = index > 0 && dice.chance(20);
        Self {
            has_regions: dice.chance(30),
            has_slot: !only_reads && dice.chance(50),
            only_reads,
            style,
            index,
            dice,
            body: String::new(),
            values: 4,
            blocks: 1,
            sum: "v1".to_owned(),
            callback: "v3".to_owned(),
            nesting: 0,
        }
    }

    fn function(mut self) -> String {
        let Style { convention, .. } = self.style;
        let mut text = format!(
            "\nfunction {}{PARAMS} {convention} {{\n",
            self.style.name(self.index)
        );
        if self.index > 0 && self.dice.chance(60) {
            text += "    ; linkage: local\n";
        }
        let hint = self
            .dice
            .weighted(&[(4, ""), (3, "always"), (1, "hint"), (2, "never")]);
        if !hint.is_empty() {
            _ = writeln!(text, "    ; inline: {hint}");
        }
        let size = self.dice.pick(&[32, 32, 48, 96]);
        _ = writeln!(
            text,
            "    ss0 = explicit_slot {size}\n    ss1 = explicit_slot 8"
        );
        text += "    region0 = 0 \"even\"\n    region1 = 1 \"odd\"\n";
        // The order of the declarations decides how the function numbers its names.
        let first = self.dice.index(2);
        for (global, symbol) in [first, 1 - first].into_iter().enumerate() {
            _ = writeln!(text, "    gv{global} = symbol u1:{symbol}");
        }
        _ = writeln!(text, "    sig0 = {PARAMS} {convention}");
        _ = writeln!(text, "    sig1 = (i64, i64) -> i64 {convention}");
        for callee in 0..self.style.count {
            _ = writeln!(
                text,
                "    fn{callee} = colocated {} sig0",
                self.style.name(callee)
            );
        }
        text += "    fn8 = %observe sig1\n    fn9 = %throw sig1\n";

        text += "\nblock0(v0: i64, v1: i64, v2: i64, v3: i64):\n";
        if self.index == 0 {
            self.callback = self.value(&format!("func_addr.i64 fn{}", self.style.count - 1));
        }
        if self.index > 0 && self.dice.chance(25) {
            self.guard_a_long_body();
        }
        if self.has_slot {
            let slot = self.value("stack_addr.i64 ss0");
            for (word, value) in ["v1", "v2", "v1", "v2"].into_iter().enumerate() {
                self.put(&format!("store notrap {value}, {slot}+{}", 8 * word));
            }
        }
        self.statements(1, 5);
        self.leave();
        text + &self.body + "}\n"
    }

    /// Each instruction gets a source location of its own.
    fn put(&mut self, inst: &str) {
        let location = 0x1000 * (self.index + 1) + self.body.len() / 16;
        _ = writeln!(self.body, "@{location:04x}    {inst}");
    }

    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("v{}", self.values - 1)
    }

    fn value(&mut self, operation: &str) -> String {
        let value = self.fresh();
        self.put(&format!("{value} = {operation}"));
        value
    }

    fn constant(&mut self, number: i64) -> String {
        self.value(&format!("iconst.i64 {number}"))
    }

    fn block(&mut self) -> String {
        self.blocks += 1;
        format!("block{}", self.blocks - 1)
    }

    /// Starts `block`, whose parameter is the sum.
    fn enter(&mut self, block: &str, mark: &str) {
        self.sum = self.fresh();
        _ = writeln!(self.body, "\n{block}({}: i64){mark}:", self.sum);
    }

    fn absorb(&mut self, value: &str) {
        let opcode = self.dice.pick(&["iadd", "bxor", "isub"]);
        self.sum = self.value(&format!("{opcode} {}, {value}", self.sum));
    }

    fn operand(&mut self) -> String {
        match self.dice.index(3) {
            0 => self.sum.clone(),
            1 => "v1".to_owned(),
            _ => {
                let number = self.dice.range(0, 3);
                self.constant(number)
            }
        }
    }

    /// A value that is zero about once in `mask + 1` times.
    fn test(&mut self, mask: i64) -> String {
        let (operand, mask) = (self.operand(), self.constant(mask));
        self.value(&format!("band {operand}, {mask}"))
    }

    fn record(&mut self) -> String {
        match self.dice.index(8) {
            0..3 if self.has_slot => self.value("stack_addr.i64 ss0"),
            7 => {
                let global = self.dice.index(2);
                self.value(&format!("symbol_value.i64 gv{global}"))
            }
            _ => "v0".to_owned(),
        }
    }

    /// The flags and the address of a word of a record.
    fn word(&mut self) -> (String, String) {
        let (record, word) = (self.record(), self.dice.index(4));
        let flags = match self.has_regions {
            true => format!(" region{}", word % 2),
            false => String::new(),
        };
        (flags, format!("{record}+{}", 8 * word))
    }

    fn statements(&mut self, least: i64, most: i64) {
        self.nesting += 1;
        for _ in 0..self.dice.range(least, most) {
            self.statement();
        }
        self.nesting -= 1;
    }

    fn statement(&mut self) {
        let acts = i64::from(!self.only_reads);
        let calls = acts * i64::from(self.index + 1 < self.style.count);
        let nests = i64::from(self.nesting < 3);
        let kinds = [
            (4, Self::load as fn(&mut Self)),
            (4 * acts, Self::store),
            (1, Self::check),
            (2 * acts, Self::observe),
            (acts, Self::throw),
            (9 * calls, Self::call),
            (2 * calls, Self::try_call),
            (calls, Self::recurse),
            (3 * nests, Self::branch),
            (2 * nests, Self::repeat),
            (1, Self::return_early),
        ];
        self.dice.weighted(&kinds)(self);
    }

    fn load(&mut self) {
        let (flags, address) = self.word();
        let claim = if self.only_reads { " readonly" } else { "" };
        let value = self.value(&format!("load.i64{claim}{flags} {address}"));
        self.absorb(&value);
    }

    fn store(&mut self) {
        let ((flags, address), value) = (self.word(), self.operand());
        self.put(&format!("store{flags} {value}, {address}"));
    }

    fn check(&mut self) {
        let mask = self.constant(15);
        let test = self.value(&format!("band {}, {mask}", self.sum));
        match self.dice.chance(50) {
            true => self.put(&format!("trapz {test}, user{}", self.index + 1)),
            false => self.sum = self.value(&format!("udiv {}, {test}", self.sum)),
        }
    }

    /// The stack map for the next call, and what to do after it. A collector may change the slot.
    fn stack_map(&mut self) -> (&'static str, fn(&mut Self)) {
        if !self.dice.chance(12) {
            return ("", |_| {});
        }
        let slot = self.value("stack_addr.i64 ss1");
        self.put(&format!("store notrap {}, {slot}", self.sum));
        (", stack_map=[i64 @ ss1+0]", |this| {
            let slot = this.value("stack_addr.i64 ss1");
            let moved = this.value(&format!("load.i64 notrap {slot}"));
            this.absorb(&moved);
        })
    }

    fn observe(&mut self) {
        let (record, (map, after)) = (self.record(), self.stack_map());
        let result = self.value(&format!("call fn8({record}, {}){map}", self.sum));
        self.absorb(&result);
        after(self);
    }

    fn throw(&mut self) {
        let test = self.test(3);
        self.unless(&test, " cold", |this| {
            let tag = this.dice.range(0, 1);
            let tag = this.constant(tag);
            this.value(&format!("call fn9({tag}, {})", this.sum));
        });
    }

    fn later_function(&mut self) -> i64 {
        (self.dice).range(self.index as i64 + 1, self.style.count as i64 - 1)
    }

    fn arguments(&mut self, record: &str, depth: &str) -> String {
        format!("({record}, {}, {depth}, {})", self.operand(), self.callback)
    }

    /// What follows `call` or one of its kin, up to the arguments.
    fn target(&mut self, callee: i64) -> String {
        match self.dice.index(10) {
            8 => format!("_indirect sig0, {}", self.callback),
            9 => format!(
                "_indirect sig0, {}",
                self.value(&format!("func_addr.i64 fn{callee}"))
            ),
            _ => format!(" fn{callee}"),
        }
    }

    fn call_with(&mut self, callee: i64, depth: &str) {
        let (record, target) = (self.record(), self.target(callee));
        let (arguments, (map, after)) = (self.arguments(&record, depth), self.stack_map());
        let result = self.value(&format!("call{target}{arguments}{map}"));
        if !self.dice.chance(20) {
            self.absorb(&result);
        }
        after(self);
    }

    fn call(&mut self) {
        let callee = self.later_function();
        self.call_with(callee, "v2");
    }

    fn recurse(&mut self) {
        let zero = self.constant(0);
        let is_deepest = self.value(&format!("icmp eq v2, {zero}"));
        self.unless(&is_deepest, "", |this| {
            let (one, callee) = (this.constant(1), this.dice.range(0, this.index as i64));
            let depth = this.value(&format!("isub v2, {one}"));
            this.call_with(callee, &depth);
        });
    }

    fn try_call(&mut self) {
        let (callee, record) = (self.later_function(), self.record());
        let (arguments, before) = (self.arguments(&record, "v2"), self.sum.clone());
        let call = match self.dice.chance(15) {
            true => format!(
                "_indirect {}",
                self.value(&format!("func_addr.i64 fn{callee}"))
            ),
            false => format!(" fn{callee}"),
        };
        let [handler, join] = [(); 2].map(|()| self.block());
        let returned = self.dice.pick(&["ret0", "ret0", &before]);
        let caught = self.dice.pick(&["default", "tag0", "tag1"]);
        self.put(&format!(
            "try_call{call}{arguments}, sig0, {join}({returned}), [{caught}: {handler}(exn0)]"
        ));
        self.enter(&handler, "");
        self.absorb("v1");
        self.put(&format!("jump {join}({})", self.sum));
        self.enter(&join, "");
        self.absorb(&before);
    }

    /// Runs `then` if `test` is zero.
    fn unless(&mut self, test: &str, mark: &str, then: impl FnOnce(&mut Self)) {
        let ([arm, join], sum) = ([(); 2].map(|()| self.block()), self.sum.clone());
        self.put(&format!("brif {test}, {join}({sum}), {arm}({sum})"));
        self.enter(&arm, mark);
        then(self);
        self.put(&format!("jump {join}({})", self.sum));
        self.enter(&join, "");
    }

    fn branch(&mut self) {
        let (test, mark) = (self.test(1), self.dice.pick(&["", "", " cold"]));
        if !self.dice.chance(20) {
            return self.unless(&test, mark, |this| this.statements(1, 2));
        }
        let ([first, second, join], sum) = ([(); 3].map(|()| self.block()), self.sum.clone());
        let operand = self.test(3);
        let selector = self.value(&format!("ireduce.i32 {operand}"));
        self.put(&format!(
            "br_table {selector}, {join}({sum}), [{first}({sum}), {second}({test})]"
        ));
        for arm in [first, second] {
            self.enter(&arm, "");
            self.statements(0, 2);
            self.put(&format!("jump {join}({})", self.sum));
        }
        self.enter(&join, "");
    }

    fn repeat(&mut self) {
        let [header, exit] = [(); 2].map(|()| self.block());
        let (count, counter, sum) = (self.test(3), self.fresh(), self.fresh());
        let before = std::mem::replace(&mut self.sum, sum.clone());
        self.put(&format!(
            "brif {count}, {header}({count}, {before}), {exit}({before})"
        ));
        _ = writeln!(self.body, "\n{header}({counter}: i64, {sum}: i64):");
        self.statements(1, 3);
        let one = self.constant(1);
        let (next, sum) = (
            self.value(&format!("isub {counter}, {one}")),
            self.sum.clone(),
        );
        self.put(&format!(
            "brif {next}, {header}({next}, {sum}), {exit}({sum})"
        ));
        self.enter(&exit, "");
    }

    fn return_early(&mut self) {
        let ([early, rest], test) = ([(); 2].map(|()| self.block()), self.test(3));
        self.put(&format!("brif {test}, {rest}({0}), {early}({0})", self.sum));
        self.enter(&early, "");
        self.leave();
        self.enter(&rest, "");
    }

    /// An early return, ahead of more arithmetic than is worth inlining.
    fn guard_a_long_body(&mut self) {
        const LENGTH: usize = 100;
        let has_slot = std::mem::take(&mut self.has_slot);
        if self.dice.chance(50) {
            self.load();
        }
        let ([early, rest], test) = ([(); 2].map(|()| self.block()), self.test(1));
        self.put(&format!("brif {test}, {rest}({0}), {early}({0})", self.sum));
        self.enter(&early, "");
        if !self.only_reads && self.dice.chance(50) {
            self.store();
        }
        self.put(&format!("return {}", self.sum));
        let mark = self.dice.pick(&["", " cold"]);
        self.enter(&rest, mark);
        for step in 0..LENGTH {
            self.sum = self.value(&format!("{} {}, v1", ["rotl", "iadd"][step % 2], self.sum));
        }
        self.has_slot = has_slot;
    }

    fn leave(&mut self) {
        let can_call = !self.only_reads && self.index + 1 < self.style.count;
        if can_call && self.style.convention == "tail" && self.dice.chance(35) {
            let callee = self.later_function();
            let (target, arguments) = (self.target(callee), self.arguments("v0", "v2"));
            return self.put(&format!("return_call{target}{arguments}"));
        }
        let result = match self.dice.chance(12) {
            true => self.constant(7),
            false => self.sum.clone(),
        };
        self.put(&format!("return {result}"));
    }
}
