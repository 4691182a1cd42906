//! The state of a function under construction, and its values.

use super::conditions::Condition;
use super::crowd::Member;
use super::layout::{PARAM_TYPES, Param, header};
use super::loops::Loop;
use super::places::Place;
use super::statements::{self, Statement};
use super::style::Style;
use crate::testing::dice::Dice;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::{I32, I64, I64X2, I128};
use cranelift_codegen::ir::{
    AbiParam, Block, Endianness, Function, InstBuilder, MemFlagsData, Opcode, Signature, SourceLoc,
    StackSlot, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use target_lexicon::PointerWidth;

pub const FRONTEND: TargetFrontendConfig = TargetFrontendConfig {
    default_call_conv: CallConv::SystemV,
    pointer_width: PointerWidth::U64,
    page_size_align_log2: 12,
};

pub struct Builder<'a, 'bytes> {
    pub b: FunctionBuilder<'a>,
    pub dice: &'a mut Dice<'bytes>,
    pub style: &'a Style,
    /// The kinds of statement that this program uses, with their weights.
    pub repertoire: Vec<(i64, Statement)>,
    /// How many more statements it gets.
    pub budget: i64,
    /// Data, all of which reaches the result.
    pub variables: [(Variable, Type); 3],
    /// Pointers to cells, which change as the function runs.
    pub roamers: [Variable; 2],
    pub slots: Vec<StackSlot>,
    /// Larger slots, which no place names.
    pub aggregates: Vec<StackSlot>,
    /// A slot that holds a pointer and nothing else.
    pub holder: Option<StackSlot>,
    pub crowd: Vec<Member>,
    pub places: Vec<Place>,
    pub conditions: Vec<Condition>,
    /// The enclosing loops, outermost first.
    pub loops: Vec<Loop>,
    /// Whether one of them may have more than a few iterations.
    pub in_long_loop: bool,
    params: Vec<Value>,
}

pub fn signature(params: &[Type]) -> Signature {
    let mut signature = Signature::new(CallConv::SystemV);
    signature
        .params
        .extend(params.iter().copied().map(AbiParam::new));
    signature.returns.push(AbiParam::new(I64));
    signature
}

pub fn build(style: &Style, dice: &mut Dice) -> Function {
    let name = UserFuncName::testcase("subject");
    let mut func = Function::with_name_signature(name, signature(&PARAM_TYPES));
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let mut builder = Builder {
        repertoire: statements::draw_repertoire(dice),
        budget: dice.range(3, 12),
        variables: [I64, I64, I32].map(|ty| (b.declare_var(ty), ty)),
        roamers: [I64; 2].map(|ty| b.declare_var(ty)),
        slots: Vec::new(),
        aggregates: Vec::new(),
        holder: None,
        crowd: Vec::new(),
        places: Vec::new(),
        conditions: Vec::new(),
        loops: Vec::new(),
        in_long_loop: false,
        params: b.block_params(entry).to_vec(),
        b,
        dice,
        style,
    };
    builder.body();
    builder.b.seal_all_blocks();
    builder.b.finalize(FRONTEND);
    assign_source_locations(&mut func);
    func
}

/// Gives each instruction its own location, except that a branch to a lone trap shares the trap's, since
/// Cranelift may fuse the two.
fn assign_source_locations(func: &mut Function) {
    let mut traps = SecondaryMap::<Block, SourceLoc>::new();
    let blocks: Vec<_> = func.layout.blocks().collect();
    let insts: Vec<_> = blocks
        .iter()
        .flat_map(|&block| func.layout.block_insts(block))
        .collect();
    for (&inst, number) in insts.iter().zip(1..) {
        func.set_srcloc(inst, SourceLoc::new(number));
        if func.dfg.insts[inst].opcode() == Opcode::Trap && func.layout.prev_inst(inst).is_none() {
            traps[func.layout.inst_block(inst).expect("laid out")] = SourceLoc::new(number);
        }
    }
    for block in blocks {
        let trap = func
            .block_successors(block)
            .map(|next| traps[next])
            .find(|at| !at.is_default());
        if let (Some(at), Some(branch)) = (trap, func.layout.last_inst(block)) {
            func.set_srcloc(branch, at);
        }
    }
}

impl Builder<'_, '_> {
    fn body(&mut self) {
        if self.dice.chance(6) {
            self.b.declare_var_needs_stack_map(self.variables[0].0);
        }
        for (variable, ty) in self.variables {
            let value = self.invariant(ty);
            self.b.def_var(variable, value);
        }
        for (roamer, offset) in self.roamers.into_iter().zip([0, 8]) {
            let cell = self.cell_address(offset);
            self.b.def_var(roamer, cell);
        }
        self.create_slots();
        self.places = (0..self.dice.range(2, 5))
            .map(|_| self.draw_place())
            .collect();
        self.conditions = (0..2).map(|_| self.draw_condition()).collect();

        if self.dice.chance(20) {
            self.create_aggregates();
        }
        if self.style.crowded {
            self.gather_crowd();
        }
        self.statements(0, 1);
        if self.dice.chance(92) {
            self.any_loop();
        }
        self.send_crowd_home();
        self.statements(0, 3);
        self.return_data();
    }

    pub fn return_data(&mut self) {
        let values = self.variables.map(|(variable, _)| {
            let value = self.b.use_var(variable);
            self.convert(value, I64)
        });
        let sum = self.b.ins().iadd(values[0], values[1]);
        let result = self.b.ins().bxor(sum, values[2]);
        self.b.ins().return_(&[result]);
    }

    pub fn param(&self, param: Param) -> Value {
        self.params[param as usize]
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.b.func.dfg.value_type(value)
    }

    pub fn constant(&mut self, ty: Type, low: i64, high: i64) -> Value {
        let value = self.dice.range(low, high);
        self.b.ins().iconst(ty, value)
    }

    pub fn cell_address(&mut self, offset: i32) -> Value {
        let context = self.param(Param::Context);
        self.b
            .ins()
            .iadd_imm_s(context, i64::from(header::CELLS + offset))
    }

    /// An `i32` or `i64` that depends on the arguments alone.
    pub fn invariant(&mut self, ty: Type) -> Value {
        match self.dice.pick(&[
            None,
            None,
            Some(Param::Count),
            Some(Param::Edge),
            Some(Param::Mode),
        ]) {
            None => self.constant(ty, -1, 9),
            Some(param) => self.convert(self.param(param), ty),
        }
    }

    /// Any `i32` or `i64`.
    pub fn integer(&mut self, ty: Type) -> Value {
        let value = match self.dice.index(8) {
            0 | 1 => return self.invariant(ty),
            2 | 3 => {
                let (variable, _) = self.dice.pick(&self.variables);
                self.b.use_var(variable)
            }
            4 => self.induction_variable(),
            _ => {
                let place = self.any_place();
                self.load(&place)
            }
        };
        self.convert(value, ty)
    }

    /// Any value of type `ty`.
    pub fn data(&mut self, ty: Type) -> Value {
        let value = self.integer(if ty.bytes() <= 4 { I32 } else { I64 });
        self.convert(value, ty)
    }

    /// `value` combined with other data.
    pub fn combine(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        if ty.is_float() {
            // Which of two NaNs a sum keeps is up to the back end, so only one operand may be one.
            let term = self.integer(I32);
            let term = self.b.ins().fcvt_from_sint(ty, term);
            return self.b.ins().fadd(value, term);
        }
        let other = self.data(ty);
        match self.dice.index(6) {
            0 => self.b.ins().bxor(value, other),
            1 => self.b.ins().isub(other, value),
            2 if ty.is_int() => {
                let product = self.b.ins().imul_imm_s(value, 3);
                self.b.ins().iadd(product, other)
            }
            _ => self.b.ins().iadd(value, other),
        }
    }

    /// Makes `value` matter to the result, on every iteration or only on the last.
    pub fn absorb(&mut self, value: Value) {
        let (variable, ty) = self.dice.pick(&self.variables);
        let mut value = self.convert(value, ty);
        if !self.dice.chance(25) {
            let old = self.b.use_var(variable);
            value = self.b.ins().iadd(old, value);
        }
        self.b.def_var(variable, value);
    }

    /// Converts between any two types. Both halves of a 128-bit value count.
    pub fn convert(&mut self, value: Value, to: Type) -> Value {
        let from = self.type_of(value);
        let lanes = MemFlagsData::new().with_endianness(Endianness::Little);
        let next = if from == to {
            return value;
        } else if from.bits() == to.bits() && from != I128 && to != I128 {
            self.b.ins().bitcast(to, lanes, value)
        } else if from.is_vector() {
            let pair = self.convert(value, I64X2);
            let [low, high] = [0, 1].map(|lane| self.b.ins().extractlane(pair, lane));
            self.b.ins().isub(low, high)
        } else if from == I128 {
            let (low, high) = self.b.ins().isplit(value);
            self.b.ins().isub(low, high)
        } else if from.is_float() {
            self.convert(value, from.as_int())
        } else if to.is_vector() {
            let lane = self.convert(value, to.lane_type());
            self.b.ins().splat(to, lane)
        } else if from.bits() > to.bits() {
            self.b.ins().ireduce(to.as_int(), value)
        } else if self.dice.chance(50) {
            self.b.ins().sextend(to.as_int(), value)
        } else {
            self.b.ins().uextend(to.as_int(), value)
        };
        self.convert(next, to)
    }

    /// Starts filling `block`, whose predecessors are all known.
    pub fn enter(&mut self, block: Block) {
        self.b.seal_block(block);
        self.b.switch_to_block(block);
    }
}
