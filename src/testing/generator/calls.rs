//! Calls to the functions of `callees.clif`, and true declarations of their effects.

use super::builder::{Builder, signature};
use super::layout::{Area, Param};
use crate::testing::dice::Dice;
use crate::testing::oracle::Effects;
use crate::{CallEffects, Callee, Reach};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    BlockArg, ExceptionTableData, ExceptionTableItem, ExceptionTag, ExtFuncData, ExternalName,
    FuncRef, Function, InstBuilder, Value,
};
use std::sync::LazyLock;

static CALLEES: LazyLock<Vec<Function>> = LazyLock::new(|| {
    cranelift_reader::parse_functions(include_str!("callees.clif")).expect("valid CLIF")
});

/// The functions that `func` imports, and the effects of most of them.
pub fn callees_of(func: &Function, dice: &mut Dice) -> (Vec<Function>, Effects) {
    let imports = func.dfg.ext_funcs.keys();
    let imports: Vec<_> = imports
        .filter_map(|import| Callee::imported_by(func, import))
        .collect();
    let is_imported = |callee: &&Function| imports.contains(&Callee::defined_by(callee));
    let callees: Vec<_> = CALLEES.iter().filter(is_imported).cloned().collect();
    let names = callees.iter().map(Callee::defined_by);
    let declared = names.filter_map(|name| {
        let effects = effects_of(&name, dice).filter(|_| !dice.chance(15))?;
        Some((name, effects))
    });
    let effects = declared.collect();
    (callees, effects)
}

fn effects_of(callee: &Callee, dice: &mut Dice) -> Option<CallEffects> {
    let Callee::Testcase(name) = callee else {
        return None;
    };
    let cells = || Reach::Regions(vec![Area::Cells as u32]);
    let mut effects = CallEffects::PURE;
    match &name[..] {
        b"mix" => {}
        b"divide" => effects.may_trap = true,
        b"identity" => effects.captures = true,
        b"peek" => effects.reads = dice.pick(&[Reach::Arguments, Reach::Anything]),
        b"peek_cell" => effects.reads = cells(),
        b"put" => effects.writes = Reach::Arguments,
        b"bump" => (effects.reads, effects.writes) = (Reach::Arguments, Reach::Arguments),
        b"bump_cell" => (effects.reads, effects.writes) = (cells(), cells()),
        b"raise" => (effects.writes, effects.may_trap) = (Reach::Arguments, true),
        _ => return None,
    }
    // A weaker promise is still true.
    effects.may_trap |= dice.chance(10);
    effects.returns &= !dice.chance(10);
    Some(effects)
}

impl Builder<'_, '_> {
    pub fn import(&mut self, name: &str) -> FuncRef {
        let name = ExternalName::testcase(name);
        let known = self
            .b
            .func
            .dfg
            .ext_funcs
            .iter()
            .find(|(_, data)| data.name == name);
        known.map(|(import, _)| import).unwrap_or_else(|| {
            let signature = self.b.import_signature(signature(&[I64, I64]));
            self.b.import_function(ExtFuncData {
                name,
                signature,
                colocated: true,
                patchable: false,
            })
        })
    }

    /// The address of a cell or of a slot.
    pub fn valid_pointer(&mut self) -> Value {
        let offset = self.dice.pick(&[0, 8, 16]);
        let slot = self
            .dice
            .chance(60)
            .then(|| self.any_slot_pointer())
            .flatten();
        slot.unwrap_or_else(|| self.cell_address(offset))
    }

    fn operand(&mut self) -> Value {
        match self.dice.chance(45) {
            true => self.integer(I64),
            false => self.invariant(I64),
        }
    }

    fn call_one_of(&mut self, names: &[(i64, &str)]) {
        let name = self.dice.weighted(names);
        let context = self.param(Param::Context);
        let args = match name {
            "mix" | "divide" => [self.invariant(I64), self.operand()],
            "peek_cell" | "bump_cell" | "poke" | "grow" | "note" => [context, self.operand()],
            "keep" => [self.valid_pointer(), context],
            _ => [self.valid_pointer(), self.operand()],
        };
        let callee = self.import(name);
        let call = if self.dice.chance(6) {
            let signature = self.b.func.dfg.ext_funcs[callee].signature;
            let address = self.b.ins().func_addr(I64, callee);
            self.b.ins().call_indirect(signature, address, &args)
        } else {
            self.b.ins().call(callee, &args)
        };
        let mut result = self.b.inst_results(call)[0];
        if name == "identity" {
            let (flags, value) = (self.flags(None, false), self.operand());
            self.b.ins().store(flags, value, result, 0);
            result = value;
        }
        if !self.dice.chance(25) {
            self.absorb(result);
        }
    }

    pub fn call(&mut self) {
        self.call_one_of(&[
            (6, "mix"),
            (2, "divide"),
            (1, "identity"),
            (3, "peek"),
            (2, "peek_cell"),
            (2, "put"),
            (2, "bump"),
            (2, "bump_cell"),
            (i64::from(!self.style.wild), "keep"),
            (1, "poke"),
            (1, "note"),
        ]);
    }

    /// A call with unknown effects on a cold path, like the growing of a vector.
    pub fn cold_call(&mut self) {
        let condition = match self.dice.chance(50) {
            true => self.condition(),
            false => {
                let (cc, left, right) = self.rare_comparison();
                self.compare(cc, left, right)
            }
        };
        let names = [
            (2, "note"),
            (2, "poke"),
            (3 * i64::from(!self.style.frozen), "grow"),
        ];
        self.when(condition, true, |builder| builder.call_one_of(&names));
    }

    pub fn try_call(&mut self) {
        let callee = self.import("raise");
        let args = [self.valid_pointer(), self.operand()];
        let [normal, handler, join] = [(); 3].map(|()| self.b.create_block());
        let outcomes = [normal, handler].map(|block| self.b.append_block_param(block, I64));
        let dfg = &mut self.b.func.dfg;
        let returned = dfg.block_call(normal, &[BlockArg::TryCallRet(0)]);
        let caught = dfg.block_call(handler, &[BlockArg::TryCallExn(0)]);
        let item = match self.dice.chance(40) {
            true => ExceptionTableItem::Tag(ExceptionTag::from_u32(0), caught),
            false => ExceptionTableItem::Default(caught),
        };
        let table = ExceptionTableData::new(dfg.ext_funcs[callee].signature, returned, [item]);
        let table = dfg.exception_tables.push(table);
        self.b.ins().try_call(callee, &args, table);
        for (block, outcome) in [normal, handler].into_iter().zip(outcomes) {
            self.enter(block);
            self.absorb(outcome);
            self.statements(0, 1);
            let exit = self
                .loops
                .last()
                .filter(|_| block == handler && self.dice.chance(50));
            self.b.ins().jump(exit.map_or(join, |this| this.exit), &[]);
        }
        self.enter(join);
    }
}
