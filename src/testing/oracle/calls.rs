//! Calls, returns, exceptions and libcalls.

use super::bytes;
use super::image::Body;
use super::machine::{Frame, Machine, Step, Values};
use super::memory::{MAX_DEPTH, MAX_FRAME, frame_address, is_stack_address, slot_address};
use super::registers::Registers;
use super::trace::{Activation, Ending, Event, Observer, ObserverKind};
use crate::{CallEffects, Reach};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::instructions::CallInfo;
use cranelift_codegen::ir::{
    DebugTag, ExceptionTableData, ExceptionTableItem, LibCall, MemFlagsData, StackSlot,
    UserStackMapEntry, types,
};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// How many bytes of a snapshot cost one step, so that fuel also bounds the size of a trace.
const BYTES_PER_STEP: u64 = 256;

/// What the collector flips in each reference that a stack map lists, as if the object had moved.
const RELOCATION: u128 = 0x10;

impl<'a> Machine<'a> {
    pub fn call(&mut self) -> Step {
        let (dfg, frame) = (&self.func().dfg, self.frame());
        let data = &dfg.insts[frame.inst];
        let (target, args) = match data.analyze_call(&dfg.value_lists, &dfg.exception_tables) {
            CallInfo::Direct(callee, args) | CallInfo::DirectWithSig(callee, _, args) => {
                let index = self.image.imports[frame.function][callee];
                (self.image.targets[index].clone(), args)
            }
            CallInfo::Indirect(signature, args) => {
                let address = self.bits(dfg.inst_args(frame.inst)[0]);
                let mut target = self.image.target_at(address as u64);
                let mut declared = self.image.promises().indirect_calls.iter();
                if let Some((_, effects)) =
                    declared.find(|it| it.0 == signature && self.frames.len() == 1)
                {
                    (target.effects, target.is_declared) = (effects, true);
                }
                (target, args)
            }
            CallInfo::NotACall => unreachable!("only `stack_switch` hides its callee"),
        };
        let args = self.values(args);
        let observable = target.effects.writes != Reach::Nothing;
        let is_seamless = self.image.sees_through(&target);
        if observable && !is_seamless && !matches!(target.body, Body::LibCall(_)) {
            self.observe(target.name.clone(), &args, target.effects)?;
            self.collect_garbage()?;
        }
        match target.body {
            Body::Function(function) => {
                if data.opcode().is_return() {
                    self.pop_frame();
                }
                self.enter(function, &args, target.effects)?;
                self.frames.last_mut().expect("it was entered").is_seamless = is_seamless;
                Ok(())
            }
            Body::LibCall(libcall) => {
                let results = self.libcall(libcall, &args)?;
                self.resume(&results)
            }
            Body::Throw => self.throw(&args),
            Body::Absent => {
                let time = if observable { self.events.len() } else { 0 };
                let args: Vec<_> = args
                    .iter()
                    .map(|it| self.disguise(bytes::bits(it)))
                    .collect();
                let hash = FxBuildHasher.hash_one((args, time));
                let signature = dfg.call_signature(self.frame().inst).expect("a call");
                let returns = dfg.signatures[signature].returns.iter();
                let results = returns.map(|abi| bytes::value((hash % 4).into(), abi.value_type));
                self.resume(&results.collect::<Values>())
            }
        }
    }

    pub fn enter(&mut self, function: usize, args: &[DataValue], effects: &'a CallEffects) -> Step {
        let func = self.image.functions[function];
        let slots = func.sized_stack_slots.values();
        let frame_size: u64 = slots.map(|slot| u64::from(slot.size)).sum();
        if self.frames.len() == MAX_DEPTH || frame_size > MAX_FRAME {
            return Err(Ending::Unsupported("the stack is too large".to_owned()));
        }
        let widths = func
            .signature
            .params
            .iter()
            .map(|abi| abi.value_type.bits());
        if !widths.eq(args.iter().map(|arg| arg.ty().bits())) {
            return Err(Ending::Undefined(format!(
                "{} gets other arguments than it takes",
                func.name
            )));
        }
        self.burn(frame_size / BYTES_PER_STEP)?;
        let Some(entry) = func.layout.entry_block() else {
            return Err(Ending::Unsupported(format!("{} has no blocks", func.name)));
        };
        self.activations.push(Activation {
            depth: self.frames.len(),
            quiet: effects.writes == Reach::Nothing || self.is_quiet(),
            is_declared_quiet: effects.writes == Reach::Nothing && !effects.inferred
                || (self.frames.last())
                    .is_some_and(|it| self.activations[it.activation as usize].is_declared_quiet),
        });
        self.memory.push_frame(func);
        self.frames.push(Frame {
            registers: Registers(cranelift_interpreter::frame::Frame::new(func)),
            function,
            inst: func.layout.first_inst(entry).expect("a terminator"),
            activation: self.activations.len() as u32 - 1,
            effects,
            is_seamless: false,
        });
        self.start_block(entry, args);
        Ok(())
    }

    pub fn leave(&mut self, results: &[DataValue]) -> Step {
        self.pop_frame();
        match self.frames.is_empty() {
            true => Err(Ending::Return(results.to_vec())),
            false => self.resume(results),
        }
    }

    fn pop_frame(&mut self) {
        let frame = self.frames.pop().expect("a running function");
        self.memory.pop_frame();
        // The outermost frame goes early if it makes a tail call, which may have been inlined.
        let is_seamless = frame.is_seamless || self.image.is_seamless && self.frames.is_empty();
        self.epoch += u32::from(frame.effects.writes == Reach::Anything && !is_seamless);
    }

    /// Continues after the current instruction, a call that has returned `results`.
    fn resume(&mut self, results: &[DataValue]) -> Step {
        match self.exception_table() {
            Some(table) => self.branch(*table.normal_return(), results),
            None if self.func().dfg.insts[self.frame().inst]
                .opcode()
                .is_return() =>
            {
                self.leave(results)
            }
            None => self.advance(results),
        }
    }

    fn exception_table(&self) -> Option<&'a ExceptionTableData> {
        let dfg = &self.func().dfg;
        Some(&dfg.exception_tables[dfg.insts[self.frame().inst].exception_table()?])
    }

    fn throw(&mut self, args: &[DataValue]) -> Step {
        let arg = |index| args.get(index).map_or(0, bytes::bits);
        let tag = arg(0) as u32;
        let payloads = [arg(1), tag.into()].map(|bits| bytes::value(bits, types::I64));
        while !self.frames.is_empty() {
            let mut items = self
                .exception_table()
                .into_iter()
                .flat_map(|table| table.items());
            let handler = items.find_map(|item| match item {
                ExceptionTableItem::Tag(caught, edge) if caught.as_u32() == tag => Some(edge),
                ExceptionTableItem::Default(edge) => Some(edge),
                ExceptionTableItem::Tag(..) | ExceptionTableItem::Context(_) => None,
            });
            if let Some(edge) = handler {
                return self.branch(edge, &payloads);
            }
            if !self.frame().effects.may_trap {
                return Err(self.undefined("unwinds a callee that was declared not to"));
            }
            self.pop_frame();
        }
        Err(Ending::Throw(tag))
    }

    fn is_quiet(&self) -> bool {
        let frame = self.frames.last();
        frame.is_some_and(|frame| self.activations[frame.activation as usize].quiet)
    }

    /// The stack map of the current call, each entry with its address. In a seamless image that of
    /// every call under way comes first, since inlining hands those entries on.
    fn roots(&self) -> Vec<(UserStackMapEntry, u64)> {
        let outermost = if self.image.is_seamless {
            0
        } else {
            self.frames.len() - 1
        };
        let mut roots = Vec::new();
        for (depth, frame) in self.frames.iter().enumerate().skip(outermost) {
            let entries =
                (self.image.functions[frame.function].dfg).user_stack_map_entries(frame.inst);
            for entry in entries.unwrap_or_default() {
                let address = slot_address(depth, entry.slot) + u64::from(entry.offset);
                let slot = if self.image.is_seamless {
                    StackSlot::from_u32(0)
                } else {
                    entry.slot
                };
                roots.push((UserStackMapEntry { slot, ..*entry }, address));
            }
        }
        roots
    }

    /// `bits`, unless they would tell which frame a slot is in.
    fn disguise(&self, bits: u128) -> u128 {
        match self.image.is_seamless && is_stack_address(bits as u64) {
            true => frame_address(0).into(),
            false => bits,
        }
    }

    /// Records the current instruction as an event.
    pub fn observe(
        &mut self,
        kind: ObserverKind,
        args: &[DataValue],
        effects: &CallEffects,
    ) -> Step {
        if self.is_quiet() {
            return Ok(());
        }
        let (func, inst) = (self.func(), self.frame().inst);
        let args: Vec<_> = args.iter().map(bytes::bits).collect();
        let mut pointers: Vec<_> = args.iter().map(|&arg| arg as u64).collect();
        for (position, &arg) in pointers.iter().enumerate() {
            if effects.captured_arguments().contains(position)
                && !matches!(kind, ObserverKind::Barrier(_))
            {
                self.memory.escape(arg);
            }
        }
        let tags = func.debug_tags.get(inst);
        for tag in tags {
            if let DebugTag::StackSlot(slot) = *tag {
                self.memory
                    .escape(slot_address(self.frames.len() - 1, slot));
            }
        }
        let (stack_map, roots): (_, Vec<_>) = self.roots().into_iter().unzip();
        pointers.extend(roots);
        let args = args.into_iter().map(|bits| self.disguise(bits)).collect();
        let memory = self.memory.snapshot();
        let size: usize = memory.iter().map(|object| object.bytes.len()).sum();
        self.events.push(Event {
            what: Observer {
                kind,
                args,
                at: func.srcloc(inst),
                stack_map,
                tags: tags.to_vec(),
            },
            effects: effects.clone(),
            pointers,
            memory,
        });
        self.epoch += u32::from(effects.writes == Reach::Anything);
        self.burn(size as u64 / BYTES_PER_STEP)
    }

    pub fn collect_garbage(&mut self) -> Step {
        for (root, address) in self.roots() {
            let flags = MemFlagsData::new().with_notrap();
            let reference = self.read(address, root.ty, flags)?;
            self.write(address, root.ty, reference ^ RELOCATION, flags)?;
        }
        Ok(())
    }

    fn libcall(&mut self, libcall: LibCall, args: &[DataValue]) -> Step<Values> {
        let words: Vec<_> = args.iter().map(|arg| bytes::bits(arg) as u64).collect();
        let (to, from, len) = match (libcall, &words[..]) {
            (
                LibCall::Memcpy | LibCall::Memmove | LibCall::Memset | LibCall::Memcmp,
                &[to, from, len],
            ) => (to, from, len),
            _ => return Err(Ending::Unsupported(format!("`%{libcall}` is not modelled"))),
        };
        if libcall == LibCall::Memcpy && to != from && to.abs_diff(from) < len {
            return Err(self.undefined("copies between overlapping ranges"));
        }
        let source = match libcall {
            LibCall::Memset => None,
            _ => Some(self.read_bytes(from, len)?),
        };
        if libcall == LibCall::Memcmp {
            let order = Some(self.read_bytes(to, len)?).cmp(&source);
            return Ok([DataValue::I32(order as i32)].into_iter().collect());
        }
        for index in 0..len {
            let byte = source
                .as_ref()
                .map_or(from.into(), |bytes| bytes[index as usize]);
            self.write(
                to.wrapping_add(index),
                types::I8,
                byte,
                MemFlagsData::trusted(),
            )?;
        }
        Ok(args[..1].into())
    }

    /// The C library has no trap table, so a fault in it is undefined.
    fn read_bytes(&mut self, address: u64, len: u64) -> Step<Vec<u128>> {
        let read = |index| {
            self.read(
                address.wrapping_add(index),
                types::I8,
                MemFlagsData::trusted(),
            )
        };
        (0..len).map(read).collect()
    }
}
