//! Loops and straight-line code over arrays, shaped so that the vectorisers fire.
//!
//! The inputs put the arrays a few bytes from each other and from the ends of pages, so that any
//! stream may fault in any lane.

mod expressions;
mod inputs;
mod statements;

use crate::testing::dice::Dice;
use crate::testing::program::Program;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, AliasRegionData, Block, Function, InstBuilder, MemFlagsData, Signature, SourceLoc,
    TrapCode, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

/// The parameters are this many pointers, a count, a word of data, and the first index.
const ARRAYS: usize = 4;

#[derive(Clone, Copy)]
struct Array {
    ty: Type,
    /// The elements from one iteration to the next.
    stride: i64,
    flags: MemFlagsData,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// A loop that counts up or down.
    Counted(i64),
    /// A loop that only an exit or a fault ends.
    Open,
    /// A loop around one that walks down the columns of a matrix.
    Nest,
    Straight,
}

struct Style {
    arrays: [Array; ARRAYS],
    shape: Shape,
    /// The type of the counter, and whether addresses extend it with its sign.
    index: (Type, bool),
    /// Whether the arrays lie in regions of their own, and so apart.
    has_regions: bool,
    has_locations: bool,
}

impl Style {
    fn draw(dice: &mut Dice) -> Self {
        let types = [I8, I8, I16, I16, I32, I32, I64, F32, F32, F64];
        let (usual, traps) = (
            dice.pick(&types),
            dice.weighted(&[(6, 100), (3, 0), (1, 50)]),
        );
        let shape = dice.weighted(&[
            (12, Shape::Counted(1)),
            (3, Shape::Counted(-1)),
            (1, Shape::Open),
            (2, Shape::Nest),
            (3, Shape::Straight),
        ]);
        let strides = [(14, 1), (2, 2), (1, 3), (1, 4), (1, -1)];
        let stride = match shape {
            Shape::Straight => dice.pick(&[2, 2, 3, 4, 4, 8, 16]),
            Shape::Nest => 1,
            _ => dice.weighted(&strides),
        };
        let arrays = [(); ARRAYS].map(|()| {
            let code = dice.weighted(&[
                (9, TrapCode::HEAP_OUT_OF_BOUNDS),
                (1, TrapCode::unwrap_user(7)),
            ]);
            Array {
                ty: if dice.chance(25) {
                    dice.pick(&types)
                } else {
                    usual
                },
                stride: if dice.chance(10) {
                    dice.weighted(&strides)
                } else {
                    stride
                },
                flags: MemFlagsData::new().with_trap_code(dice.chance(traps).then_some(code)),
            }
        });
        Self {
            arrays,
            shape,
            index: dice.pick(&[(I64, true), (I32, true), (I32, false)]),
            has_regions: dice.chance(15),
            has_locations: dice.chance(60),
        }
    }
}

/// Draws a program that is one such kernel.
pub fn generate(dice: &mut Dice) -> Program {
    let style = Style::draw(dice);
    let mut program = Program::default();
    program.promises.traps_are_fatal = dice.chance(15);
    program.inputs = (0..super::INPUTS)
        .map(|_| inputs::draw(&style, dice))
        .collect();
    let mut signature = Signature::new(CallConv::Fast);
    signature.params = vec![AbiParam::new(I64); ARRAYS + 3];
    signature.returns = vec![AbiParam::new(I64)];
    let mut func = Function::with_name_signature(UserFuncName::testcase("kernel"), signature);
    let mut context = FunctionBuilderContext::new();
    Kernel::new(FunctionBuilder::new(&mut func, &mut context), style).build(dice);
    program.functions = vec![func];
    program
}

struct Kernel<'a> {
    b: FunctionBuilder<'a>,
    style: Style,
    params: Vec<Value>,
    counter: Variable,
    /// In an inner loop, its counter.
    row: Option<Value>,
    /// Which element of a record is being computed.
    field: i64,
    /// What iterations hand on. All of it goes into the result.
    variables: Vec<(Variable, Type)>,
    exit: Block,
    locations: u32,
}

impl<'a> Kernel<'a> {
    fn new(mut b: FunctionBuilder<'a>, mut style: Style) -> Self {
        let (entry, exit) = (b.create_block(), b.create_block());
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        for (array, user_id) in style
            .arrays
            .iter_mut()
            .zip(0..)
            .filter(|_| style.has_regions)
        {
            let description = format!("array {user_id}").into();
            let region = b.func.dfg.alias_regions.insert(AliasRegionData {
                user_id,
                description,
            });
            array.flags = array.flags.with_alias_region(Some(region));
        }
        Self {
            params: b.block_params(entry).to_vec(),
            counter: b.declare_var(style.index.0),
            b,
            style,
            row: None,
            field: 0,
            variables: Vec::new(),
            exit,
            locations: 0,
        }
    }

    fn build(mut self, dice: &mut Dice) {
        let ty = self.style.index.0;
        let [count, first] = [ARRAYS, ARRAYS + 2].map(|it| self.convert(self.params[it], ty, true));
        self.b.def_var(self.counter, first);
        let statements = self.plan_statements(dice);
        match self.style.shape {
            Shape::Straight => self.statements(&statements),
            Shape::Counted(step) => self.repeat(self.counter, Some(count), step, dice, |this| {
                this.statements(&statements)
            }),
            Shape::Open => self.repeat(self.counter, None, 1, dice, |this| {
                this.statements(&statements)
            }),
            Shape::Nest => {
                let inner = dice.word();
                self.repeat(self.counter, Some(count), 1, dice, |this| {
                    this.column(inner)
                });
            }
        }
        self.b.ins().jump(self.exit, &[]);
        self.b.switch_to_block(self.exit);
        let mut result = self.constant(I64, 0);
        if dice.chance(50) {
            self.variables.push((self.counter, ty));
        }
        for (variable, _) in self.variables.clone() {
            let value = self.b.use_var(variable);
            let value = self.bits(value);
            let (value, factor) = (
                self.convert(value, I64, false),
                self.constant(I64, 1_000_003),
            );
            let scaled = self.b.ins().imul(result, factor);
            result = self.b.ins().iadd(scaled, value);
        }
        self.b.ins().return_(&[result]);
        self.b.seal_all_blocks();
        self.b.finalize(super::builder::FRONTEND);
    }

    /// Runs `body` `count` times or for ever, while `counter` moves by `step`.
    fn repeat(
        &mut self,
        counter: Variable,
        count: Option<Value>,
        step: i64,
        dice: &mut Dice,
        body: impl FnOnce(&mut Self),
    ) {
        let [header, inside, done] = [(); 3].map(|()| self.b.create_block());
        let first = self.b.use_var(counter);
        let end = count.map(|count| match step {
            1 => self.b.ins().iadd(first, count),
            _ => self.b.ins().isub(first, count),
        });
        let cc = match step {
            1 => dice.pick(&[
                IntCC::SignedLessThan,
                IntCC::NotEqual,
                IntCC::UnsignedLessThan,
            ]),
            _ => dice.pick(&[IntCC::SignedGreaterThan, IntCC::NotEqual]),
        };
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(header);
        let index = self.b.use_var(counter);
        match end {
            Some(end) => {
                let goes_on = self.b.ins().icmp(cc, index, end);
                self.b.ins().brif(goes_on, inside, &[], done, &[])
            }
            None => self.b.ins().jump(inside, &[]),
        };
        self.b.switch_to_block(inside);
        body(self);
        let step = self.constant(self.ty(index), step);
        let next = self.b.ins().iadd(index, step);
        self.b.def_var(counter, next);
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(done);
    }

    /// The address of the current record of `array`, and the offset of its `element`.
    fn place(&mut self, array: usize, element: i64) -> (Value, i32) {
        let (Array { ty, stride, .. }, (index_ty, signed)) =
            (self.style.arrays[array], self.style.index);
        let mut index = self.b.use_var(self.counter);
        match (self.row, array) {
            // A vector that is the same for each column, and two matrices.
            (Some(row), 1) => index = row,
            (Some(row), 2 | 3) => {
                let width = self.convert(self.params[ARRAYS], index_ty, true);
                let start = self.b.ins().imul(row, width);
                index = self.b.ins().iadd(start, index);
            }
            _ => {}
        }
        let (index, size) = (self.convert(index, I64, signed), i64::from(ty.bytes()));
        let scale = self.constant(I64, stride * size);
        let distance = self.b.ins().imul(index, scale);
        (
            self.b.ins().iadd(self.params[array], distance),
            (element * size) as i32,
        )
    }

    /// Gives the next instructions, one of which may trap, a source location of their own.
    fn locate(&mut self) {
        if self.style.has_locations {
            self.locations += 1;
            self.b.set_srcloc(SourceLoc::new(self.locations));
        }
    }

    fn ty(&self, value: Value) -> Type {
        self.b.func.dfg.value_type(value)
    }
}
