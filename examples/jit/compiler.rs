//! Translates declarations and statements to CLIF in one pass. Names are defined before use.
//!
//! Every value is eight bytes. A record is a pointer to its fields, and an array a pointer to its
//! length and then its elements. Nothing is ever freed.

use crate::lexer::Lexer;
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, Signature, Value, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_module::{FuncId, Linkage, Module};
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Type<'a> {
    Int,
    Float,
    Array(Box<Type<'a>>),
    Record(&'a str),
}

impl Type<'_> {
    pub fn clif(&self) -> ir::Type {
        if *self == Type::Float {
            types::F64
        } else {
            types::I64
        }
    }
}

/// The fields of a record, or the parameters of a function.
type Fields<'a> = Vec<(&'a str, Type<'a>)>;

pub struct Program<'a, M> {
    pub module: &'a mut M,
    pub lexer: Lexer<'a>,
    pub records: HashMap<&'a str, Fields<'a>>,
    pub functions: HashMap<&'a str, (FuncId, Fields<'a>, Type<'a>)>,
    pub regions: HashMap<String, u32>,
}

/// Defines the functions of `source` in `module`, and returns `main`.
pub fn compile<M: Module>(module: &mut M, file: &str, source: &str) -> Result<FuncId> {
    let mut program = Program {
        module,
        lexer: Lexer::new(source),
        records: HashMap::new(),
        functions: HashMap::new(),
        regions: HashMap::new(),
    };
    while !program.lexer.peek().is_empty() {
        let declared = program.declaration();
        declared.with_context(|| format!("{file}:{}", program.lexer.line()))?;
    }
    match program.functions.get("main") {
        Some((main, params, Type::Int)) if params.is_empty() => Ok(*main),
        _ => bail!("{file} has no `fn main(): int`"),
    }
}

impl<'a, M: Module> Program<'a, M> {
    /// `record Name(fields)`, or `fn name(params): type { statements return value }`.
    fn declaration(&mut self) -> Result<()> {
        if self.lexer.accept("record") {
            let (name, fields) = (self.lexer.take(), self.fields()?);
            ensure!(
                self.records.insert(name, fields).is_none(),
                "`{name}` is defined twice"
            );
            return Ok(());
        }
        self.lexer.expect("fn")?;
        let (name, params) = (self.lexer.take(), self.fields()?);
        self.lexer.expect(":")?;
        let result = self.ty()?;

        let mut context = self.module.make_context();
        context.func.signature = self.signature(params.iter().map(|(_, ty)| ty), &result);
        let id = (self.module).declare_function(name, Linkage::Local, &context.func.signature)?;
        self.functions
            .insert(name, (id, params.clone(), result.clone()));

        let mut scratch = FunctionBuilderContext::new();
        let body = Body {
            builder: FunctionBuilder::new(&mut context.func, &mut scratch),
            program: self,
            locals: Vec::new(),
        };
        body.translate(params, &result)?;
        Ok(self.module.define_function(id, &mut context)?)
    }

    pub fn signature<'t>(
        &self,
        params: impl IntoIterator<Item = &'t Type<'t>>,
        result: &Type,
    ) -> Signature {
        let mut signature = self.module.make_signature();
        signature.params = params
            .into_iter()
            .map(|ty| AbiParam::new(ty.clif()))
            .collect();
        signature.returns.push(AbiParam::new(result.clif()));
        signature
    }

    /// `(name: type, ...)`
    fn fields(&mut self) -> Result<Fields<'a>> {
        let mut fields = Vec::new();
        self.lexer.expect("(")?;
        while !self.lexer.accept(")") {
            let name = self.lexer.take();
            self.lexer.expect(":")?;
            fields.push((name, self.ty()?));
            self.lexer.accept(",");
        }
        Ok(fields)
    }

    pub fn ty(&mut self) -> Result<Type<'a>> {
        Ok(match self.lexer.take() {
            "int" => Type::Int,
            "float" => Type::Float,
            "[" => {
                let element = self.ty()?;
                self.lexer.expect("]")?;
                Type::Array(Box::new(element))
            }
            name if self.records.contains_key(name) => Type::Record(name),
            name => bail!("`{name}` is not a type"),
        })
    }
}

/// The function being translated.
pub struct Body<'a, 'f, M> {
    pub program: &'f mut Program<'a, M>,
    pub builder: FunctionBuilder<'f>,
    pub locals: Vec<(&'a str, Variable, Type<'a>)>,
}

impl<'a, M: Module> Body<'a, '_, M> {
    fn translate(mut self, params: Fields<'a>, result: &Type<'a>) -> Result<()> {
        let entry = self.builder.create_block();
        self.builder.append_block_params_for_function_params(entry);
        self.builder.switch_to_block(entry);
        for (index, (name, ty)) in params.into_iter().enumerate() {
            self.define(name, self.builder.block_params(entry)[index], ty);
        }
        self.block("return")?;
        let value = self.value_of(result)?;
        self.builder.ins().return_(&[value]);
        self.builder.seal_all_blocks();
        self.builder.finalize(self.program.module.target_config());
        self.program.lexer.expect("}")
    }

    fn define(&mut self, name: &'a str, value: Value, ty: Type<'a>) -> Variable {
        let variable = self.builder.declare_var(ty.clif());
        self.builder.def_var(variable, value);
        self.locals.push((name, variable, ty));
        variable
    }

    /// `{`, then statements up to the token `end`.
    fn block(&mut self, end: &str) -> Result<()> {
        self.program.lexer.expect("{")?;
        while !self.program.lexer.accept(end) {
            self.statement()?;
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        if self.program.lexer.accept("let") {
            let name = self.program.lexer.take();
            self.program.lexer.expect("=")?;
            let (value, ty) = self.value()?;
            self.define(name, value, ty);
        } else if self.program.lexer.accept("if") {
            let condition = self.value_of(&Type::Int)?;
            self.guarded(condition, |_, after| after)?;
        } else if self.program.lexer.accept("for") {
            self.for_loop()?;
        } else {
            let target = self.expression(0)?;
            if self.program.lexer.accept("=") {
                let value = self.value_of(&target.ty)?;
                self.assign(target, value)?;
            }
        }
        Ok(())
    }

    /// `for i = start until end [by step] { ... }`. As in C, `end` is evaluated on every iteration.
    fn for_loop(&mut self) -> Result<()> {
        let name = self.program.lexer.take();
        self.program.lexer.expect("=")?;
        let start = self.value_of(&Type::Int)?;
        let counter = self.define(name, start, Type::Int);
        let header = self.builder.create_block();
        self.builder.ins().jump(header, &[]);
        self.builder.switch_to_block(header);

        self.program.lexer.expect("until")?;
        let end = self.value_of(&Type::Int)?;
        let step = if self.program.lexer.accept("by") {
            self.value_of(&Type::Int)?
        } else {
            self.builder.ins().iconst(types::I64, 1)
        };
        let count = self.builder.use_var(counter);
        let goes_on = self.builder.ins().icmp(IntCC::SignedLessThan, count, end);
        self.guarded(goes_on, |builder, _| {
            let count = builder.use_var(counter);
            let next = builder.ins().iadd(count, step);
            builder.def_var(counter, next);
            header
        })?;
        self.locals.pop();
        Ok(())
    }

    /// A block that runs if `condition` holds. `finish` is given the code that follows the block,
    /// and says where to go instead.
    fn guarded(
        &mut self,
        condition: Value,
        finish: impl FnOnce(&mut FunctionBuilder, ir::Block) -> ir::Block,
    ) -> Result<()> {
        let (inside, after) = (self.builder.create_block(), self.builder.create_block());
        self.builder.ins().brif(condition, inside, &[], after, &[]);
        self.builder.switch_to_block(inside);
        let outer_locals = self.locals.len();
        self.block("}")?;
        self.locals.truncate(outer_locals);
        let next = finish(&mut self.builder, after);
        self.builder.ins().jump(next, &[]);
        self.builder.switch_to_block(after);
        Ok(())
    }
}
