//! Asks the oracle about two short function bodies.

use crate::testing::oracle::{Effects, HEAP, Image, Input, Signal, Verdict, compare};
use crate::{CallEffects, Callee, Promises, Reach};
use cranelift_codegen::data_value::DataValue;

/// What the oracle is told about the two functions.
#[derive(Default)]
pub struct Plant {
    pub promises: Promises,
    pub effects: Effects,
    pub signal: Option<Signal>,
}

impl Plant {
    /// The verdict on `after` as a rewrite of `before`. In both, `v0` points into the heap, `v1` is
    /// 1, `v2` is 2 and `v3` is 0. Statements are separated by `/`.
    pub fn verdict(&self, before: &str, after: &str) -> String {
        let parse = |body: &str| {
            let text = format!(
                "function %f(i64, i64, i64, i64) -> i64 system_v {{
                    ss0 = explicit_slot 8
                    region0 = 0 \"a\"
                    region1 = 1 \"b\"
                    gv0 = symbol %left
                    gv1 = symbol %left+8
                    gv2 = symbol %right
                    sig0 = (i64, i64) system_v
                    fn0 = %outside sig0
                    fn1 = %throw sig0
                    fn2 = %Memset(i64, i64, i64)
                block0(v0: i64, v1: i64, v2: i64, v3: i64):
                    v4 = stack_addr.i64 ss0
                    {}
                }}",
                body.replace('/', "\n")
            );
            cranelift_reader::parse_functions(&text).unwrap()
        };
        let (before, after) = (parse(before), parse(after));
        let input = Input {
            args: [HEAP as i64, 1, 2, 0].map(DataValue::I64).to_vec(),
            signal: self.signal,
            ..Input::default()
        };
        let link = |functions| Image::link(functions, &self.effects, &self.promises);
        let reference = link(&before);
        match compare(
            &reference,
            &reference.run(&input, 1000),
            &link(&after),
            &input,
        ) {
            Verdict::Same => "same".to_owned(),
            Verdict::Different(difference) => difference.to_string(),
            Verdict::Unknown(why) => format!("unknown: {why}"),
        }
    }

    #[track_caller]
    pub fn expect(&self, verdict: &str, before: &str, after: &str) {
        let actual = self.verdict(before, after);
        assert!(
            actual.contains(verdict),
            "wanted `{verdict}`, got `{actual}`"
        );
    }

    pub fn promising(edit: impl FnOnce(&mut Promises)) -> Self {
        let mut plant = Self::default();
        edit(&mut plant.promises);
        plant
    }

    pub fn declaring(reads: Reach, writes: Reach) -> Self {
        let mut effects = CallEffects::PURE;
        (effects.reads, effects.writes) = (reads, writes);
        let mut plant = Self::default();
        plant
            .effects
            .insert(Callee::Testcase(b"outside".to_vec()), effects);
        plant
    }
}

#[track_caller]
pub fn expect(verdict: &str, before: &str, after: &str) {
    Plant::default().expect(verdict, before, after);
}
