//! Translates expressions, and with them every access to memory.

use crate::compiler::{Body, Type};
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{AliasRegionData, InstBuilder, MemFlagsData, TrapCode, Value};
use cranelift_frontend::Variable;
use cranelift_module::{FuncId, Linkage, Module};

/// Binary operators, loosest first.
const OPERATORS: [&[&str]; 3] = [&["<", "=="], &["+", "-"], &["*", "/", "%"]];

/// An expression that has not been read yet, since it may turn out to be assigned to.
pub struct Operand<'a> {
    place: Place,
    pub ty: Type<'a>,
}

enum Place {
    Value(Value),
    Local(Variable),
    Memory(MemFlagsData, Value, i32),
}

impl<'a, M: Module> Body<'a, '_, M> {
    /// Types keep each field, each type of element and the lengths of arrays apart. A region for
    /// each tells the optimiser so; without them it would have to test addresses at run time.
    fn memory(&mut self, region: String, address: Value, offset: i32) -> Place {
        let next_id = self.program.regions.len() as u32;
        let user_id = *self
            .program
            .regions
            .entry(region.clone())
            .or_insert(next_id);
        let description = region.into();
        let regions = &mut self.builder.func.dfg.alias_regions;
        let region = regions.insert(AliasRegionData {
            user_id,
            description,
        });
        // The access may trap, since an array of records starts out full of null pointers.
        Place::Memory(
            MemFlagsData::new().with_alias_region(Some(region)),
            address,
            offset,
        )
    }

    fn length(&mut self, array: Value) -> Operand<'a> {
        let place = self.memory("length".to_owned(), array, 0);
        Operand {
            place,
            ty: Type::Int,
        }
    }

    fn read(&mut self, operand: &Operand) -> Value {
        match operand.place {
            Place::Value(value) => value,
            Place::Local(variable) => self.builder.use_var(variable),
            Place::Memory(flags, address, offset) => {
                self.builder
                    .ins()
                    .load(operand.ty.clif(), flags, address, offset)
            }
        }
    }

    pub fn assign(&mut self, target: Operand, value: Value) -> Result<()> {
        match target.place {
            Place::Value(_) => bail!("this cannot be assigned to"),
            Place::Local(variable) => self.builder.def_var(variable, value),
            Place::Memory(flags, address, offset) => {
                self.builder.ins().store(flags, value, address, offset);
            }
        }
        Ok(())
    }

    pub fn value(&mut self) -> Result<(Value, Type<'a>)> {
        let operand = self.expression(0)?;
        Ok((self.read(&operand), operand.ty))
    }

    pub fn value_of(&mut self, expected: &Type) -> Result<Value> {
        let (value, ty) = self.value()?;
        ensure!(ty == *expected, "expected {expected:?}, not {ty:?}");
        Ok(value)
    }

    /// An expression whose operators are those of `OPERATORS[level..]`.
    pub fn expression(&mut self, level: usize) -> Result<Operand<'a>> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.postfix();
        };
        let mut left = self.expression(level + 1)?;
        while operators.contains(&self.program.lexer.peek()) {
            let (operator, x) = (self.program.lexer.take(), self.read(&left));
            let right = self.expression(level + 1)?;
            let y = self.read(&right);
            let ins = self.builder.ins();
            let mut value = match (&left.ty, operator, &right.ty) {
                (Type::Int, "<", Type::Int) => ins.icmp(IntCC::SignedLessThan, x, y),
                (Type::Int, "==", Type::Int) => ins.icmp(IntCC::Equal, x, y),
                (Type::Int, "+", Type::Int) => ins.iadd(x, y),
                (Type::Int, "-", Type::Int) => ins.isub(x, y),
                (Type::Int, "*", Type::Int) => ins.imul(x, y),
                (Type::Int, "/", Type::Int) => ins.sdiv(x, y),
                (Type::Int, "%", Type::Int) => ins.srem(x, y),
                (Type::Float, "<", Type::Float) => ins.fcmp(FloatCC::LessThan, x, y),
                (Type::Float, "+", Type::Float) => ins.fadd(x, y),
                (Type::Float, "-", Type::Float) => ins.fsub(x, y),
                (Type::Float, "*", Type::Float) => ins.fmul(x, y),
                (Type::Float, "/", Type::Float) => ins.fdiv(x, y),
                (a, _, b) => bail!("there is no {a:?} {operator} {b:?}"),
            };
            if level == 0 {
                value = self.builder.ins().uextend(I64, value);
                left.ty = Type::Int;
            }
            left.place = Place::Value(value);
        }
        Ok(left)
    }

    /// An atom, followed by any number of `[index]`, `.length` and `.field`.
    fn postfix(&mut self) -> Result<Operand<'a>> {
        let mut operand = self.atom()?;
        while ["[", "."].contains(&self.program.lexer.peek()) {
            let object = self.read(&operand);
            operand = match (operand.ty, self.program.lexer.take()) {
                (Type::Array(element), "[") => self.element(object, *element)?,
                (Type::Array(_), _) if self.program.lexer.accept("length") => {
                    let length = self.length(object);
                    let place = Place::Value(self.read(&length));
                    Operand { place, ..length }
                }
                (Type::Record(record), ".") => self.field(object, record)?,
                (ty, _) => bail!("{ty:?} has no such part"),
            };
        }
        Ok(operand)
    }

    fn element(&mut self, array: Value, ty: Type<'a>) -> Result<Operand<'a>> {
        let index = self.value_of(&Type::Int)?;
        self.program.lexer.expect("]")?;
        let length = self.length(array);
        let length = self.read(&length);
        let in_range = self
            .builder
            .ins()
            .icmp(IntCC::UnsignedLessThan, index, length);
        self.builder
            .ins()
            .trapz(in_range, TrapCode::HEAP_OUT_OF_BOUNDS);
        let offset = self.builder.ins().imul_imm_s(index, 8);
        let address = self.builder.ins().iadd(array, offset);
        let place = self.memory(format!("{ty:?} element"), address, 8);
        Ok(Operand { place, ty })
    }

    fn field(&mut self, object: Value, record: &str) -> Result<Operand<'a>> {
        let (name, fields) = (self.program.lexer.take(), &self.program.records[record]);
        let index = fields.iter().position(|(field, _)| *field == name);
        let index = index.with_context(|| format!("{record} has no field `{name}`"))?;
        let ty = fields[index].1.clone();
        let place = self.memory(format!("{record}.{name}"), object, 8 * index as i32);
        Ok(Operand { place, ty })
    }

    fn atom(&mut self) -> Result<Operand<'a>> {
        let token = self.program.lexer.take();
        if let Some((_, variable, ty)) = self.locals.iter().rfind(|local| local.0 == token) {
            let (place, ty) = (Place::Local(*variable), ty.clone());
            return Ok(Operand { place, ty });
        }
        let (value, ty) = match token {
            "(" => {
                let inner = self.value()?;
                self.program.lexer.expect(")")?;
                inner
            }
            "new" => self.allocation()?,
            "sqrt" => {
                let x = self.arguments([&Type::Float])?[0];
                (self.builder.ins().sqrt(x), Type::Float)
            }
            "float" => {
                let x = self.arguments([&Type::Int])?[0];
                (self.builder.ins().fcvt_from_sint(F64, x), Type::Float)
            }
            "int" => {
                let x = self.arguments([&Type::Float])?[0];
                (self.builder.ins().fcvt_to_sint_sat(I64, x), Type::Int)
            }
            _ if let Some((id, params, result)) = self.program.functions.get(token).cloned() => {
                let args = self.arguments(params.iter().map(|(_, ty)| ty))?;
                (self.call(id, &args), result)
            }
            _ if let Ok(x) = token.parse::<i64>() => (self.builder.ins().iconst(I64, x), Type::Int),
            _ if let Ok(x) = token.parse::<f64>() => (self.builder.ins().f64const(x), Type::Float),
            _ => bail!("expected a value, not `{token}`"),
        };
        let place = Place::Value(value);
        Ok(Operand { place, ty })
    }

    /// `new Record` or `new [type](length)`, filled with zeros.
    fn allocation(&mut self) -> Result<(Value, Type<'a>)> {
        let signature = self.program.signature(&[Type::Int, Type::Int], &Type::Int);
        let calloc =
            (self.program.module).declare_function("calloc", Linkage::Import, &signature)?;
        let word = self.builder.ins().iconst(I64, 8);
        let ty = self.program.ty()?;
        let object = match ty {
            Type::Record(name) => {
                let words = self.program.records[name].len() as i64;
                let words = self.builder.ins().iconst(I64, words);
                self.call(calloc, &[words, word])
            }
            Type::Array(_) => {
                let count = self.arguments([&Type::Int])?[0];
                let negative = self
                    .builder
                    .ins()
                    .icmp_imm_s(IntCC::SignedLessThan, count, 0);
                self.builder
                    .ins()
                    .trapnz(negative, TrapCode::HEAP_OUT_OF_BOUNDS);
                let words = self.builder.ins().iadd_imm_s(count, 1);
                let array = self.call(calloc, &[words, word]);
                let length = self.length(array);
                self.assign(length, count)?;
                array
            }
            Type::Int | Type::Float => bail!("`new` makes records and arrays"),
        };
        Ok((object, ty))
    }

    fn arguments<'t>(
        &mut self,
        types: impl IntoIterator<Item = &'t Type<'t>>,
    ) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        self.program.lexer.expect("(")?;
        for ty in types {
            values.push(self.value_of(ty)?);
            self.program.lexer.accept(",");
        }
        self.program.lexer.expect(")")?;
        Ok(values)
    }

    fn call(&mut self, id: FuncId, args: &[Value]) -> Value {
        let callee = (self.program.module).declare_func_in_func(id, self.builder.func);
        let call = self.builder.ins().call(callee, args);
        self.builder.inst_results(call)[0]
    }
}
