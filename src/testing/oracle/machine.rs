//! The interpreter's main loop.

use super::memory::{Memory, slot_address};
use super::registers::Registers;
use super::trace::{Access, Activation, Ending, Event, Trace};
use super::{HEAP, Image, Input, Signal, bytes};
use crate::CallEffects;
use crate::compat::release::INTERRUPT_POLL;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstructionData, Opcode, TrapCode, Value,
};
use cranelift_interpreter::instruction::DfgInstructionContext;
use cranelift_interpreter::step::{ControlFlow, CraneliftTrap, step};
use smallvec::SmallVec;

/// The outcome of an instruction. The run goes on unless it is an error.
pub type Step<T = ()> = Result<T, Ending>;
pub type Values = SmallVec<[DataValue; 4]>;

/// A call that has not returned.
pub struct Frame<'a> {
    pub registers: Registers<'a>,
    /// The position of its function in the image.
    pub function: usize,
    /// The instruction being executed, which in a caller is the call.
    pub inst: Inst,
    pub activation: u32,
    pub effects: &'a CallEffects,
    /// Whether the call that made it was no event.
    pub is_seamless: bool,
}

/// A store that another thread makes.
#[derive(Clone, Copy)]
pub struct ForeignStore {
    pub address: u64,
    pub len: usize,
    pub bits: u128,
    /// How many steps the run has taken by then.
    pub after: u64,
}

pub struct Machine<'a> {
    pub image: &'a Image<'a>,
    pub frames: Vec<Frame<'a>>,
    pub memory: Memory,
    pub signal: Option<Signal>,
    pub signal_loads: u32,
    /// Whether all symbols name the same bytes.
    symbols_alias: bool,
    pub foreign_store: Option<ForeignStore>,
    foreign_store_iteration: Option<u32>,
    pub iterations: u32,
    pub epoch: u32,
    pub steps: u64,
    pub events: Vec<Event>,
    pub accesses: Vec<Access>,
    pub activations: Vec<Activation>,
    fuel: u64,
    pinned: u128,
}

impl<'a> Machine<'a> {
    pub fn new(image: &'a Image<'a>, input: &Input, fuel: u64) -> Self {
        Self {
            image,
            frames: Vec::new(),
            memory: Memory::new(&input.heap(), image.symbols.len()),
            signal: input.signal,
            signal_loads: 0,
            symbols_alias: input.symbols_alias,
            foreign_store: None,
            foreign_store_iteration: None,
            iterations: 0,
            epoch: 0,
            steps: 0,
            events: Vec::new(),
            accesses: Vec::with_capacity(256),
            activations: Vec::new(),
            fuel,
            pinned: HEAP.into(),
        }
    }

    pub fn run(&mut self, input: &Input) -> Ending {
        let mut outcome = self.enter(input.entry, &input.args, &CallEffects::UNKNOWN);
        loop {
            match outcome {
                Ok(()) => outcome = self.burn(1).and_then(|()| self.execute()),
                Err(ending) => return ending,
            }
        }
    }

    pub fn finish(mut self, ending: Ending) -> Trace {
        Trace {
            is_seamless: self.image.is_seamless,
            is_cut_short: self.steps >= self.fuel,
            signal_loads: self.signal_loads,
            iterations: self.iterations,
            foreign_store_iteration: self.foreign_store_iteration,
            ending,
            events: self.events,
            steps: self.steps,
            memory: self.memory.snapshot(),
            accesses: self.accesses,
            activations: self.activations,
        }
    }

    pub fn burn(&mut self, fuel: u64) -> Step {
        self.steps += fuel;
        if let Some(store) = self.foreign_store.take_if(|it| it.after <= self.steps) {
            self.memory.write(store.address, store.len, store.bits);
            self.foreign_store_iteration = Some(self.iterations);
        }
        match self.steps < self.fuel {
            true => Ok(()),
            false => Err(Ending::OutOfFuel),
        }
    }

    fn execute(&mut self) -> Step {
        let (func, inst) = (self.func(), self.frame().inst);
        let data = &func.dfg.insts[inst];
        let opcode = data.opcode();
        let result =
            match *data {
                InstructionData::Jump { destination, .. } => {
                    self.branch(destination, &[])?;
                    let is_stuck = self.frame().inst == inst;
                    return if is_stuck {
                        Err(Ending::OutOfFuel)
                    } else {
                        Ok(())
                    };
                }
                InstructionData::Brif { arg, blocks, .. } => {
                    return self.branch(blocks[usize::from(self.bits(arg) == 0)], &[]);
                }
                InstructionData::BranchTable { arg, table, .. } => {
                    let table = &func.dfg.jump_tables[table];
                    let listed = table.as_slice().get(self.bits(arg) as usize);
                    return self.branch(*listed.unwrap_or(&table.default_block()), &[]);
                }
                InstructionData::UnaryImm { imm, .. } => imm.bits() as u128,
                InstructionData::StackAddr {
                    stack_slot, offset, ..
                } => {
                    let base = slot_address(self.frames.len() - 1, stack_slot);
                    base.wrapping_add_signed(offset.into()).into()
                }
                InstructionData::FuncAddr { func_ref, .. } => {
                    Image::address_of(self.image.imports[self.frame().function][func_ref]).into()
                }
                InstructionData::UnaryGlobalValue { global_value, .. } => (self
                    .image
                    .symbol_address(func, global_value, self.symbols_alias))
                .into(),
                InstructionData::Load { arg, offset, .. } => self.load(arg, offset.into())?,
                InstructionData::Store { args, offset, .. } => self.store(args, offset.into())?,
                _ => match opcode {
                    Opcode::AtomicLoad
                    | Opcode::AtomicStore
                    | Opcode::AtomicRmw
                    | Opcode::AtomicCas => self.atomic()?,
                    Opcode::Fence | Opcode::Debugtrap => self.barrier()?,
                    // The optimiser may add untagged ones.
                    Opcode::SequencePoint if !func.debug_tags.has(inst) => 0,
                    Opcode::SequencePoint => self.barrier()?,
                    Opcode::Bitcast => self.bitcast(),
                    // cranelift-interpreter has this for scalars only.
                    Opcode::AvgRound => self.rounded_average(),
                    Opcode::GetPinnedReg => self.pinned,
                    Opcode::SetPinnedReg => {
                        self.pinned = self.bits(func.dfg.inst_args(inst)[0]);
                        self.pinned
                    }
                    Opcode::Return => return self.leave(&self.values(func.dfg.inst_args(inst))),
                    Opcode::StackSwitch
                    | Opcode::DynamicStackAddr
                    | Opcode::GetFramePointer
                    | Opcode::GetStackPointer
                    | Opcode::GetReturnAddress
                    | Opcode::GetExceptionHandlerAddress => {
                        return Err(Ending::Unsupported(format!("`{opcode}` is not modelled")));
                    }
                    _ if Some(opcode) == INTERRUPT_POLL => self.interrupt_poll()?,
                    _ if opcode.is_call() => return self.call(),
                    _ => return self.compute(),
                },
            };
        if let Some(&value) = func.dfg.inst_results(inst).first() {
            let result = bytes::value(result, func.dfg.value_type(value));
            self.frame_mut().registers.0.set(value, result);
        }
        self.advance(&[])
    }

    fn rounded_average(&self) -> u128 {
        let dfg = &self.func().dfg;
        let args = dfg.inst_args(self.frame().inst);
        let (ty, a, b) = (
            dfg.value_type(args[0]),
            self.bits(args[0]),
            self.bits(args[1]),
        );
        let shifts = (0..ty.lane_count()).map(|lane| lane * ty.lane_bits());
        shifts.fold(0, |all, shift| {
            let lane = |bits: u128| bits >> shift & u128::MAX >> (128 - ty.lane_bits());
            all | (lane(a) + lane(b)).div_ceil(2) << shift
        })
    }

    /// Executes arithmetic and explicit traps.
    fn compute(&mut self) -> Step {
        let func = self.func();
        let frame = self.frame_mut();
        let context = DfgInstructionContext::new(frame.inst, &func.dfg);
        match step(&mut frame.registers, context) {
            Ok(ControlFlow::Assign(results)) => self.advance(&results),
            Ok(ControlFlow::Continue) => self.advance(&[]),
            Ok(ControlFlow::Trap(CraneliftTrap::User(code))) => Err(self.trap(code)),
            other => Err(Ending::Unsupported(format!("{other:?}"))),
        }
    }

    /// Gives the current instruction its `results`, and moves to the next.
    pub fn advance(&mut self, results: &[DataValue]) -> Step {
        let func = self.func();
        let frame = self.frame_mut();
        if !results.is_empty() {
            for (&name, value) in func.dfg.inst_results(frame.inst).iter().zip(results) {
                frame.registers.0.set(name, value.clone());
            }
        }
        frame.inst = func.layout.next_inst(frame.inst).expect("a terminator");
        Ok(())
    }

    /// Takes an edge. On an edge of a `try_call`, `outcome` is the results or the payloads.
    pub fn branch(&mut self, edge: BlockCall, outcome: &[DataValue]) -> Step {
        let dfg = &self.func().dfg;
        let block = edge.block(&dfg.value_lists);
        let args = edge.args(&dfg.value_lists).map(|arg| match arg {
            BlockArg::Value(value) => self.frame().registers.0.get(value).clone(),
            BlockArg::TryCallRet(index) | BlockArg::TryCallExn(index) => {
                outcome[index as usize].clone()
            }
        });
        let args: SmallVec<[_; 8]> = args.collect();
        let from = crate::ir::block_of(self.func(), self.frame().inst);
        let postorder = &self.image.postorders[self.frame().function];
        self.iterations += u32::from(postorder[block] >= postorder[from]);
        self.start_block(block, &args);
        Ok(())
    }

    pub fn start_block(&mut self, block: Block, args: &[DataValue]) {
        let func = self.func();
        let frame = self.frame_mut();
        for (&param, arg) in func.dfg.block_params(block).iter().zip(args) {
            frame.registers.0.set(param, arg.clone());
        }
        frame.inst = func.layout.first_inst(block).expect("a terminator");
    }

    pub fn trap(&self, code: TrapCode) -> Ending {
        match self.frames.iter().all(|frame| frame.effects.may_trap) {
            true => Ending::Trap(code, self.func().srcloc(self.frame().inst)),
            false => self.undefined("traps in a callee that was declared not to"),
        }
    }

    pub fn undefined(&self, deed: &str) -> Ending {
        let inst = self.func().dfg.display_inst(self.frame().inst).to_string();
        let inst = inst.split("  ;").next().unwrap_or_default();
        Ending::Undefined(format!("`{inst}` {deed}"))
    }

    pub fn frame(&self) -> &Frame<'a> {
        self.frames.last().expect("a running function")
    }

    pub fn frame_mut(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("a running function")
    }

    pub fn func(&self) -> &'a Function {
        self.frame().registers.0.function()
    }

    pub fn bits(&self, value: Value) -> u128 {
        bytes::bits(self.frame().registers.0.get(value))
    }

    pub fn values(&self, names: &[Value]) -> Values {
        let registers = &self.frame().registers.0;
        names
            .iter()
            .map(|&name| registers.get(name).clone())
            .collect()
    }
}
