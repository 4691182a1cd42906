//! Effects and promises, written as comments so that Cranelift's own tools ignore them.
//!
//! ```text
//! ; promise: traps-are-fatal global-regions
//!
//! function %scale(i64, i64) {
//!     ; linkage: local
//!     ; inline: hint
//!     ; promise: no-alias(v0) dereferenceable(v0, 64) unshared(region0)
//!     region0 = 0 "samples"
//!     gv0 = symbol %table ; object: 256 readonly
//!     fn0 = %sin(f64) -> f64 ; effects: pure
//!     fn1 = %log(i64) ; effects: reads(arguments) writes(7) no-capture
//! ```
//!
//! `docs/embedding.md` lists the words.

use super::{Comment, Error, SourceFile, SourceFunction};
use crate::{
    CallEffects, Callee, DataObject, Hint, Inference, ParamPromise, Promises, Reach, Regions,
    Symbol,
};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{AliasRegion, Function, GlobalValueData, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// What the comments of a [`SourceFile`] declare.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Declarations {
    /// The effects of callees, which hold throughout the file.
    pub effects: FxHashMap<Callee, CallEffects>,
    /// The objects that symbols name, which hold throughout the file.
    pub objects: FxHashMap<Symbol, DataObject>,
    /// The promises about each function.
    pub promises: Vec<Promises>,
    /// Who may refer to each function.
    pub linkages: Vec<Linkage>,
    /// Whether each function should be inlined.
    pub hints: Vec<Hint>,
    /// How much may be inferred about the functions that the file defines.
    pub inference: Inference,
}

/// What a `; linkage:` comment says about a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    /// Nothing outside the file refers to it.
    Local,
    /// Anything may refer to it.
    #[default]
    Export,
    /// The linker may put another function in its place.
    Preemptible,
}

impl SourceFile {
    /// Reads the comments that declare something. They add to the promises in `base`.
    pub fn declarations(&self, base: &Promises) -> Result<Declarations, Error> {
        let mut declarations = Declarations::default();
        let mut shared = base.clone();
        for (index, line) in self.header.text.lines().enumerate() {
            let comment = line.split_once(';').unwrap_or_default().1;
            let read = declarations.read_header(comment.trim_start_matches(';'), &mut shared);
            read.map_err(|message| self.error_at(index + 1, message))?;
        }
        for function in &self.functions {
            let mut promises = shared.clone();
            declarations.linkages.push(Linkage::Export);
            declarations.hints.push(Hint::None);
            // An unused function has lost the entities that its comments are about.
            for comment in function.comments.iter().filter(|_| !function.is_unused) {
                let read = declarations.read_comment(function, comment, &mut promises);
                read.map_err(|message| self.error_at(comment.line, message))?;
            }
            declarations.promises.push(promises);
        }
        self.export_entry_points(&mut declarations.linkages);
        Ok(declarations)
    }

    /// The `; run:` and `; input:` lines call functions from outside.
    fn export_entry_points(&self, linkages: &mut [Linkage]) {
        let mut called = FxHashSet::default();
        for (function, linkage) in self.functions.iter().zip(&mut *linkages) {
            let is_call = |it: &&Comment| it.is_run_command() || it.body().starts_with("input:");
            for comment in function.comments.iter().filter(is_call) {
                let call = comment.body().split_once(':').unwrap_or_default().1;
                match call.trim_start().split_once('(') {
                    Some((name, _)) if name.starts_with('%') => _ = called.insert(name.trim_end()),
                    _ if *linkage == Linkage::Local => *linkage = Linkage::Export,
                    _ => {}
                }
            }
        }
        for (function, linkage) in self.functions.iter().zip(linkages) {
            if *linkage == Linkage::Local
                && !called.is_empty()
                && called.contains(function.func.name.to_string().as_str())
            {
                *linkage = Linkage::Export;
            }
        }
    }
}

impl SourceFunction {
    fn is_ahead_of_body(&self, comment: &Comment) -> bool {
        let entry = self.func.layout.entry_block();
        (entry.and_then(|entry| self.line_of(entry))).is_none_or(|line| comment.line < line)
    }
}

type Parsed<T = ()> = Result<T, String>;

impl Declarations {
    fn read_header(&mut self, comment: &str, promises: &mut Promises) -> Parsed {
        match comment.trim().split_once(':') {
            Some(("promise", text)) => {
                words(text)?.iter().try_for_each(|word| match word.parts() {
                    ("global-regions", []) => {
                        self.inference = Inference::WithRegions;
                        Ok(())
                    }
                    _ => add_promise(promises, word, None),
                })
            }
            Some(("effects", _)) => Err(MISPLACED_EFFECTS.to_owned()),
            _ => Ok(()),
        }
    }

    fn read_comment(
        &mut self,
        function: &SourceFunction,
        comment: &Comment,
        promises: &mut Promises,
    ) -> Parsed {
        // Anywhere else it is prose, as it was before objects could be declared.
        if let (Some(("object", text)), AnyEntity::GlobalValue(global)) =
            (comment.body().split_once(':'), comment.entity)
        {
            let func = &function.func;
            return self.read_object(func, &func.global_values[global], text);
        }
        if let Some((keyword @ ("linkage" | "inline"), word)) = comment.body().split_once(':')
            && comment.entity == AnyEntity::Function
            && function.is_ahead_of_body(comment)
        {
            return self.read_trait(keyword, word.trim());
        }
        let Some((keyword @ ("promise" | "effects"), text)) = comment.body().split_once(':') else {
            return Ok(());
        };
        let func = &function.func;
        if !function.is_ahead_of_body(comment) {
            return Err(format!(
                "`{keyword}:` belongs inside a function, ahead of its first block"
            ));
        }
        let words = words(text)?;
        if keyword == "promise" {
            return (words.iter()).try_for_each(|word| add_promise(promises, word, Some(func)));
        }

        let mut effects = CallEffects::UNKNOWN;
        for (position, word) in words.iter().enumerate() {
            add_effect(&mut effects, word, position == 0, func)?;
        }
        let callee = match comment.entity {
            AnyEntity::Function => Callee::defined_by(func),
            AnyEntity::FuncRef(import) => Callee::imported_by(func, import)
                .ok_or("the effects of a libcall or known symbol cannot be declared")?,
            AnyEntity::SigRef(signature) => {
                promises.indirect_calls.push((signature, effects));
                return Ok(());
            }
            _ => return Err(MISPLACED_EFFECTS.to_owned()),
        };
        match self.effects.insert(callee, effects.clone()) {
            Some(earlier) if earlier != effects => {
                Err("other effects have been declared for this function".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Reads a comment about the last function.
    fn read_trait(&mut self, keyword: &str, word: &str) -> Parsed {
        let last = self.hints.len() - 1;
        match (keyword, word) {
            ("linkage", "local") => self.linkages[last] = Linkage::Local,
            ("linkage", "export") => self.linkages[last] = Linkage::Export,
            ("linkage", "preemptible") => self.linkages[last] = Linkage::Preemptible,
            ("inline", "always") => self.hints[last] = Hint::Always,
            ("inline", "hint") => self.hints[last] = Hint::Inline,
            ("inline", "never") => self.hints[last] = Hint::Never,
            // A sentence is prose, as it was before these could be declared.
            _ if word.contains(char::is_whitespace) => {}
            ("linkage", _) => {
                return Err(format!(
                    "unknown linkage `{word}`; expected local, export or preemptible"
                ));
            }
            _ => {
                return Err(format!(
                    "unknown hint `{word}`; expected always, hint or never"
                ));
            }
        }
        Ok(())
    }

    fn read_object(&mut self, func: &Function, global: &GlobalValueData, text: &str) -> Parsed {
        let GlobalValueData::Symbol { name, .. } = global else {
            return Err("`object:` belongs after a `symbol`".to_owned());
        };
        let symbol = Symbol::named_by(func, name)
            .ok_or("a libcall or known symbol cannot be declared an object")?;
        let (size, readonly) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [size] => (size, false),
            [size, "readonly"] => (size, true),
            _ => return Err("expected `object: BYTES` or `object: BYTES readonly`".to_owned()),
        };
        let size = (size.parse()).map_err(|_| format!("`{size}` is not a size"))?;
        let object = DataObject {
            readonly,
            ..DataObject::new(size)
        };
        match self.objects.insert(symbol, object) {
            Some(earlier) if earlier != object => {
                Err("another object has been declared for this symbol".to_owned())
            }
            _ => Ok(()),
        }
    }
}

const MISPLACED_EFFECTS: &str = "`effects:` belongs after a declaration such as `fn0 = ...` or `sig0 = ...`, or after a function's `{`";

/// A name, with the arguments in parentheses that follow it.
struct Word<'a> {
    text: &'a str,
    name: &'a str,
    args: Vec<&'a str>,
}

impl<'a> Word<'a> {
    fn parts(&self) -> (&'a str, &[&'a str]) {
        (self.name, &self.args)
    }
}

fn words(text: &str) -> Parsed<Vec<Word<'_>>> {
    let mut words = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut end = rest.find([' ', '\t', '(']).unwrap_or(rest.len());
        let name = &rest[..end];
        let mut args = Vec::new();
        if let Some(list) = rest[end..].strip_prefix('(') {
            let (list, _) = list.split_once(')').ok_or("a `)` is missing")?;
            args.extend(list.split(',').map(str::trim));
            end += list.len() + "()".len();
        }
        let text = &rest[..end];
        words.push(Word { text, name, args });
        rest = rest[end..].trim_start();
    }
    if words.is_empty() {
        return Err("nothing follows the colon".to_owned());
    }
    Ok(words)
}

fn add_effect(effects: &mut CallEffects, word: &Word, is_first: bool, func: &Function) -> Parsed {
    let reach = |args: &[&str]| match args {
        ["nothing"] => Ok(Reach::Nothing),
        ["arguments"] => Ok(Reach::Arguments),
        ["anything"] => Ok(Reach::Anything),
        _ => region_ids(args, Some(func)).map(Reach::Regions),
    };
    match word.parts() {
        ("unknown" | "pure" | "read-only", []) if !is_first => {
            return Err(format!("`{}` must come first", word.name));
        }
        ("unknown", []) => {}
        ("pure", []) => *effects = CallEffects::PURE,
        ("read-only", []) => *effects = CallEffects::READ_ONLY,
        ("reads", args @ [_, ..]) => effects.reads = reach(args)?,
        ("writes", args @ [_, ..]) => effects.writes = reach(args)?,
        (name @ ("captures" | "no-capture"), []) => effects.captures = name == "captures",
        (name @ ("may-trap" | "no-trap"), []) => effects.may_trap = name == "may-trap",
        (name @ ("returns" | "may-hang"), []) => effects.returns = name == "returns",
        ("returns-twice", []) => effects.returns_twice = true,
        _ => {
            return Err(format!(
                "unknown effect `{}`; expected unknown, pure, read-only, reads(...), writes(...), \
                 captures, no-capture, may-trap, no-trap, returns, may-hang or returns-twice",
                word.text
            ));
        }
    }
    Ok(())
}

fn add_promise(promises: &mut Promises, word: &Word, func: Option<&Function>) -> Parsed {
    match word.parts() {
        ("traps-are-fatal", []) => promises.traps_are_fatal = true,
        ("reorder-float-sums", []) => promises.float_sums_may_reorder = true,
        ("unshared", args @ [_, ..]) => add_regions(&mut promises.unshared, args, func)?,
        ("volatile", args @ [_, ..]) => add_regions(&mut promises.volatile, args, func)?,
        ("no-alias", names @ [_, ..]) => {
            for name in names {
                parameter(promises, name, func)?.no_alias = true;
            }
        }
        ("dereferenceable", [name, size]) => {
            let size = size
                .parse()
                .map_err(|_| format!("`{size}` is not a size"))?;
            parameter(promises, name, func)?.dereferenceable = size;
        }
        ("global-regions", []) => {
            return Err("`global-regions` belongs ahead of the first function".to_owned());
        }
        _ => {
            return Err(format!(
                "unknown promise `{}`; expected traps-are-fatal, unshared(...), volatile(...), \
                 no-alias(vN), dereferenceable(vN, BYTES), reorder-float-sums or global-regions",
                word.text
            ));
        }
    }
    Ok(())
}

/// The promise about the parameter of `func` that is called `name`.
fn parameter<'a>(
    promises: &'a mut Promises,
    name: &str,
    func: Option<&Function>,
) -> Parsed<&'a mut ParamPromise> {
    let func = func.ok_or("a promise about a parameter belongs inside its function")?;
    let entry = func.layout.entry_block();
    let params: &[Value] = entry.map_or(&[], |entry| func.dfg.block_params(entry));
    let position = params.iter().position(|param| param.to_string() == name);
    let position = position.ok_or_else(|| format!("`{name}` is not a parameter"))?;
    if promises.params.len() <= position {
        (promises.params).resize(position + 1, ParamPromise::default());
    }
    Ok(&mut promises.params[position])
}

fn add_regions(regions: &mut Regions, args: &[&str], func: Option<&Function>) -> Parsed {
    if args == ["all"] {
        *regions = Regions::All;
        return Ok(());
    }
    let ids = region_ids(args, func)?;
    match regions {
        Regions::None => *regions = Regions::Only(ids),
        Regions::Only(earlier) => earlier.extend(ids),
        Regions::All => {}
    }
    Ok(())
}

/// The `user_id`s of regions, each given as such or by its name in `func`.
fn region_ids(args: &[&str], func: Option<&Function>) -> Parsed<Vec<u32>> {
    let by_name = |name: &str| {
        let mut regions = func?.dfg.alias_regions.iter();
        let is_named = |region: AliasRegion| region.to_string() == name;
        regions.find_map(|(region, data)| is_named(region).then_some(data.user_id))
    };
    let id = |arg: &&str| {
        let id = arg.parse().ok().or_else(|| by_name(arg));
        id.ok_or_else(|| format!("`{arg}` is neither a region here nor a region's number"))
    };
    args.iter().map(id).collect()
}
