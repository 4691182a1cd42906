//! Instructions that touch memory. Each returns the bits of its result, or 0 if it has none.

use super::bytes;
use super::machine::{Machine, Step};
use super::trace::{Access, AccessKind, Ending, Fault, ObserverKind};
use crate::CallEffects;
use crate::compat::release::Switches;
use cranelift_codegen::ir::{
    AtomicRmwOp, InstructionData, MemFlagsData, Opcode, Type, Value, types,
};

/// The type in memory of an extending load or a truncating store, and whether it is signed.
pub fn narrow_type(opcode: Opcode) -> Option<(Type, bool)> {
    use Opcode::*;
    let ty = match opcode {
        Uload8 | Sload8 | Istore8 => types::I8,
        Uload16 | Sload16 | Istore16 => types::I16,
        Uload32 | Sload32 | Istore32 => types::I32,
        Uload8x8 | Sload8x8 => types::I8X8,
        Uload16x4 | Sload16x4 => types::I16X4,
        Uload32x2 | Sload32x2 => types::I32X2,
        _ => return None,
    };
    let signed = matches!(
        opcode,
        Sload8 | Sload16 | Sload32 | Sload8x8 | Sload16x4 | Sload32x2
    );
    Some((ty, signed))
}

fn modify(op: AtomicRmwOp, old: u128, operand: u128, ty: Type) -> u128 {
    let signed = |bits: &u128| bytes::widen(*bits, ty, types::I128, true).cast_signed();
    match op {
        AtomicRmwOp::Add => old.wrapping_add(operand),
        AtomicRmwOp::Sub => old.wrapping_sub(operand),
        AtomicRmwOp::And => old & operand,
        AtomicRmwOp::Nand => !(old & operand),
        AtomicRmwOp::Or => old | operand,
        AtomicRmwOp::Xor => old ^ operand,
        AtomicRmwOp::Xchg => operand,
        AtomicRmwOp::Umin => old.min(operand),
        AtomicRmwOp::Umax => old.max(operand),
        AtomicRmwOp::Smin => std::cmp::min_by_key(old, operand, signed),
        AtomicRmwOp::Smax => std::cmp::max_by_key(old, operand, signed),
    }
}

impl Machine<'_> {
    pub fn load(&mut self, base: Value, offset: i64) -> Step<u128> {
        let address = (self.bits(base) as u64).wrapping_add_signed(offset);
        let ty = self.result_type();
        Ok(match narrow_type(self.data().opcode()) {
            None => self.read(address, ty, self.flags())?,
            Some((narrow, signed)) => bytes::widen(
                self.read(address, narrow, self.flags())?,
                narrow,
                ty,
                signed,
            ),
        })
    }

    pub fn store(&mut self, [value, base]: [Value; 2], offset: i64) -> Step<u128> {
        let address = (self.bits(base) as u64).wrapping_add_signed(offset);
        let narrow = narrow_type(self.data().opcode());
        let ty = narrow.map_or(self.func().dfg.value_type(value), |(ty, _)| ty);
        self.write(address, ty, self.bits(value), self.flags())?;
        Ok(0)
    }

    pub fn atomic(&mut self) -> Step<u128> {
        self.barrier()?;
        let (address, operands) = match *self.func().dfg.inst_args(self.frame().inst) {
            [value, address] if self.data().opcode() == Opcode::AtomicStore => {
                return self.store([value, address], 0);
            }
            [address, ref operands @ ..] => (self.bits(address) as u64, operands),
            [] => unreachable!("an atomic has an address"),
        };
        let (ty, flags) = (self.result_type(), self.flags());
        let old = self.read(address, ty, flags)?;
        let new = match (self.data().atomic_rmw_op(), operands) {
            (Some(op), &[operand]) => modify(op, old, self.bits(operand), ty),
            (None, &[expected, new]) if old == self.bits(expected) => self.bits(new),
            _ => return Ok(old),
        };
        self.write(address, ty, new, flags)?;
        Ok(old)
    }

    pub fn barrier(&mut self) -> Step<u128> {
        let args = self.values(self.func().dfg.inst_args(self.frame().inst));
        let kind = ObserverKind::Barrier(self.data().opcode());
        self.observe(kind, &args, &CallEffects::UNKNOWN)?;
        Ok(0)
    }

    /// A safepoint at which nothing happens but what a collector does.
    pub fn interrupt_poll(&mut self) -> Step<u128> {
        self.barrier()?;
        self.collect_garbage()?;
        Ok(self.bits(self.func().dfg.inst_args(self.frame().inst)[0]))
    }

    /// A store and a load of another type, without the memory.
    pub fn bitcast(&self) -> u128 {
        let dfg = &self.func().dfg;
        let arg = dfg.inst_args(self.frame().inst)[0];
        let stored = bytes::reorder(self.bits(arg), dfg.value_type(arg), self.flags());
        bytes::reorder(stored, self.result_type(), self.flags())
    }

    pub fn read(&mut self, address: u64, ty: Type, flags: MemFlagsData) -> Step<u128> {
        self.check_alignment(address, ty, flags)?;
        let Some(mut bits) = self.memory.read(address, ty.bytes() as usize) else {
            return Err(self.fault(Fault::Load, address, ty, flags));
        };
        if let Some(signal) = self.signal.filter(|signal| signal.address == address) {
            self.signal_loads += 1;
            bits = bits & !0xff | u128::from(self.signal_loads.is_multiple_of(signal.period));
        }
        let kind = AccessKind::Load {
            readonly: flags.readonly(),
            can_move: flags.notrap() && flags.can_move(),
        };
        self.record(address, ty, kind, bits, flags);
        Ok(bytes::reorder(bits, ty, flags))
    }

    pub fn write(&mut self, address: u64, ty: Type, bits: u128, flags: MemFlagsData) -> Step {
        self.check_alignment(address, ty, flags)?;
        let bits = bytes::reorder(bits, ty, flags) & u128::MAX >> (128 - ty.bits());
        let Some(shared) = self.memory.write(address, ty.bytes() as usize, bits) else {
            let is_idle = self.memory.read(address, ty.bytes() as usize) == Some(bits);
            let fault = if is_idle {
                Fault::IdleStore
            } else {
                Fault::Store
            };
            return Err(self.fault(fault, address, ty, flags));
        };
        self.record(address, ty, AccessKind::Store { shared }, bits, flags);
        Ok(())
    }

    fn check_alignment(&self, address: u64, ty: Type, flags: MemFlagsData) -> Step {
        match flags.aligned() && address & u64::from(ty.bytes() - 1) != 0 {
            true => Err(self.undefined(&format!("is misaligned at {address:#x}"))),
            false => Ok(()),
        }
    }

    fn fault(&mut self, fault: Fault, address: u64, ty: Type, flags: MemFlagsData) -> Ending {
        self.record(address, ty, AccessKind::Fault(fault), 0, flags);
        match flags.trap_code() {
            Some(code) => self.trap(code),
            None => self.undefined(&format!("faults at {address:#x}")),
        }
    }

    fn record(
        &mut self,
        address: u64,
        ty: Type,
        kind: AccessKind,
        bits: u128,
        flags: MemFlagsData,
    ) {
        let regions = &self.func().dfg.alias_regions;
        let operands = self.func().dfg.inst_args(self.frame().inst);
        let pointer = match self.data().opcode() {
            opcode if opcode.is_call() => None,
            opcode if opcode.can_load() => operands.first(),
            _ => operands.last(),
        };
        self.accesses.push(Access {
            pointer: pointer.copied(),
            address,
            len: ty.bytes() as u8,
            kind,
            bits,
            region: flags.alias_region().map(|region| regions[region].user_id),
            is_volatile: Switches::of(flags).volatile,
            activation: self.frame().activation,
            epoch: self.epoch,
            iteration: self.iterations,
        });
    }

    fn data(&self) -> &InstructionData {
        &self.func().dfg.insts[self.frame().inst]
    }

    fn flags(&self) -> MemFlagsData {
        let flags = self.data().memflags_data(&self.func().dfg);
        flags.expect("a memory instruction")
    }

    fn result_type(&self) -> Type {
        let dfg = &self.func().dfg;
        dfg.value_type(dfg.first_result(self.frame().inst))
    }
}
