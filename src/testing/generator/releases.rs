//! What only later releases of Cranelift can say.

use super::builder::Builder;
use super::layout::{Area, Param, header};
use crate::compat::release::{self, INTERRUPT_POLL};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, TrapCode};
use cranelift_codegen::isa::CallConv;

/// Offsets from the cells, beyond those that places use.
const STATE: i32 = 200;
const CONSTANT: i32 = 208;

impl Builder<'_, '_> {
    /// Emits nothing on a release that has neither.
    pub fn use_a_later_release(&mut self) {
        match INTERRUPT_POLL {
            Some(opcode) if self.dice.chance(50) => {
                let (page, context) = (self.cell_address(0), self.param(Param::Context));
                self.b.func.signature.call_conv = CallConv::Tail;
                let code = TrapCode::unwrap_user(6);
                self.b.ins().IntAddTrap(opcode, I64, code, page, context);
            }
            _ if release::READONLY_STARTS_AT_THE_LOAD => self.initialise_lazily(),
            _ => {}
        }
    }

    /// A `readonly` load of a word that a store or a callee sets before its first run.
    fn initialise_lazily(&mut self) {
        let state = self.header_address(Area::Cells, header::CELLS + STATE);
        let mut word = self.header_address(Area::Cells, header::CELLS + CONSTANT);
        let done = self.constant(I64, 0x55, 0x55);
        let progress = self.load_at(I64, state);
        let is_first = self.b.ins().icmp(IntCC::NotEqual, progress, done);
        let is_cold = self.dice.chance(50);
        self.when(is_first, is_cold, |builder| {
            let value = builder.integer(I64);
            if builder.dice.chance(50) {
                builder.store_at(value, word);
            } else {
                let (callee, address) = (builder.import("put"), builder.cell_address(CONSTANT));
                builder.b.ins().call(callee, &[address, value]);
            }
            builder.store_at(done, state);
        });
        word.flags = release::switch(word.flags, |it| it.readonly = true);
        let value = self.load_at(I64, word);
        self.absorb(value);
    }
}
