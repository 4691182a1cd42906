//! Changes to the input, in words and as edits to its text.

use super::program::Program;
use clif_opt::ir::{self, Access};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst};
use std::collections::BTreeMap;

/// One change. Where it has a number first, that is the position of the function that it edits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// The condition that makes the promise true, and its words.
    Promise(usize, String, String),
    Effects(usize, FuncRef, &'static Effects),
    InlineAlways(usize),
    /// The condition that makes the flags true, and the flags.
    Flags(usize, Inst, &'static str, &'static str),
    /// The accesses to some bytes, and the others of their loop.
    Regions(usize, Vec<Inst>, Vec<Inst>),
    Cold(usize, Block),
    Exhaustive,
    EnableLicm,
}

/// What a callee has to do, and the words that declare it.
pub type Effects = (&'static str, &'static str);

/// Changes that have been seen to make a finding go.
#[derive(Clone, Debug)]
pub struct Advice {
    pub message: String,
    /// The new text of some lines, which may be several lines each.
    pub edits: BTreeMap<usize, String>,
    /// What to add to the command line.
    pub options: Vec<&'static str>,
}

impl Advice {
    pub fn new(program: &Program, changes: &[Change]) -> Self {
        let messages: Vec<_> = changes.iter().map(|it| it.message(program)).collect();
        let mut edits = BTreeMap::new();
        changes.iter().for_each(|it| it.apply(program, &mut edits));
        Self {
            message: messages.join("; and "),
            edits,
            options: changes.iter().filter_map(Change::option).collect(),
        }
    }
}

impl Change {
    /// The position of the function that it edits.
    pub fn function(&self) -> Option<usize> {
        match *self {
            Self::Promise(at, ..) | Self::Effects(at, ..) | Self::InlineAlways(at) => Some(at),
            Self::Flags(at, ..) | Self::Regions(at, ..) | Self::Cold(at, _) => Some(at),
            Self::Exhaustive | Self::EnableLicm => None,
        }
    }

    pub fn option(&self) -> Option<&'static str> {
        match self {
            Self::Exhaustive => Some("--passes=exhaustive"),
            Self::EnableLicm => Some("--set=enable_licm=true"),
            _ => None,
        }
    }

    /// The change in a few words.
    pub fn name(&self) -> String {
        match self {
            Self::Promise(_, _, words) => format!("`{words}`"),
            Self::Effects(_, _, (_, words)) => format!("`effects: {words}`"),
            Self::InlineAlways(_) => "the callee inlined".to_owned(),
            Self::Flags(.., flags) => format!("`{flags}`"),
            Self::Regions(..) => "alias regions".to_owned(),
            Self::Cold(_, block) => format!("{block} cold"),
            Self::Exhaustive => "`--passes exhaustive`".to_owned(),
            Self::EnableLicm => "`enable_licm`".to_owned(),
        }
    }

    fn message(&self, program: &Program) -> String {
        let line = |at, entity: AnyEntity| line_of(program, at, entity);
        let name = |at| &program.func(at).name;
        match self {
            Self::Promise(at, condition, words) => {
                format!("if {condition}, add `; promise: {words}` to {}", name(*at))
            }
            Self::Effects(at, import, (condition, words)) => format!(
                "if {} {condition}, add `; effects: {words}` to line {}",
                import_name(program.func(*at), *import),
                line(*at, (*import).into()),
            ),
            Self::InlineAlways(at) => format!("add `; inline: always` to {}", name(*at)),
            Self::Flags(at, inst, condition, flags) => {
                format!(
                    "if {condition}, mark line {} `{flags}`",
                    line(*at, (*inst).into())
                )
            }
            Self::Regions(at, own, _) => {
                let lines: Vec<_> = own
                    .iter()
                    .map(|&it| line(*at, it.into()).to_string())
                    .collect();
                format!(
                    "if nothing else in the loop touches the bytes of line {}, give that an alias \
                     region of its own, and the loop's other accesses another",
                    lines.join(" and "),
                )
            }
            Self::Cold(at, block) => {
                format!(
                    "if {block} (line {}) rarely runs, mark it `cold`",
                    line(*at, (*block).into())
                )
            }
            Self::Exhaustive => "use `--passes exhaustive`".to_owned(),
            Self::EnableLicm => {
                "unless execution is being metered, set `enable_licm=true`".to_owned()
            }
        }
    }

    /// Makes the change to `edits`, the lines that differ from the input.
    pub fn apply(&self, program: &Program, edits: &mut BTreeMap<usize, String>) {
        let Some(at) = self.function() else { return };
        let func = program.func(at);
        let mut edit = |line: usize, rewrite: &dyn Fn(&str) -> String| {
            let old = edits
                .entry(line)
                .or_insert_with(|| program.lines(line, line).trim_end().into());
            *old = rewrite(old);
        };
        let line = |entity: AnyEntity| line_of(program, at, entity);
        let mut lines = program.file.functions[at].line..=program.last_line(at);
        let brace = lines
            .find(|&it| code_of(program.lines(it, it)).contains('{'))
            .unwrap_or(1);
        // A comment belongs to the function only as long as no declaration precedes it.
        let comment = |text: String| {
            move |old: &str| {
                let (first, rest) = old.split_at(old.find('\n').unwrap_or(old.len()));
                format!("{first}\n    ; {text}{rest}")
            }
        };
        match self {
            Self::Promise(_, _, words) => edit(brace, &comment(format!("promise: {words}"))),
            Self::InlineAlways(_) => {
                let function = &program.file.functions[at];
                match function
                    .comments
                    .iter()
                    .find(|it| it.body() == "inline: hint")
                {
                    Some(hint) => edit(hint.line, &|old| {
                        old.replace("inline: hint", "inline: always")
                    }),
                    None => edit(brace, &comment("inline: always".to_owned())),
                }
            }
            Self::Effects(_, import, (_, words)) => edit(line((*import).into()), &|old| {
                let gap = if old.contains(';') { "\n    " } else { " " };
                format!("{old}{gap}; effects: {words}")
            }),
            Self::Flags(_, inst, _, flags) => edit(line((*inst).into()), &|old| {
                with_flags(old, func, *inst, flags)
            }),
            Self::Regions(_, own, others) => {
                let ids = func.dfg.alias_regions.iter().map(|(_, data)| data.user_id);
                let id = ids.max().map_or(0, |last| last.wrapping_add(1));
                let groups = [(own, "these bytes"), (others, "the rest")].into_iter();
                for ((insts, description), step) in groups.zip(0..).filter(|it| !it.0.0.is_empty())
                {
                    let region = format!("region{}", func.dfg.alias_regions.len() + step as usize);
                    let declaration =
                        format!("{region} = {} \"{description}\"", id.wrapping_add(step));
                    // It goes last, so that the comments above keep their meaning.
                    let entry = func.layout.entry_block().expect("it has accesses");
                    edit(line(entry.into()), &|old| {
                        let (above, header) = old.split_at(old.rfind('\n').map_or(0, |it| it + 1));
                        format!("{above}    {declaration}\n{header}")
                    });
                    for &inst in insts {
                        edit(line(inst.into()), &|old| match Access::of(func, inst)
                            .and_then(|it| it.region())
                        {
                            Some(own) => old.replacen(&own.to_string(), &region, 1),
                            None => with_flags(old, func, inst, &region),
                        });
                    }
                }
            }
            Self::Cold(_, block) => edit(line((*block).into()), &|old| {
                let (head, rest) = old.split_at(code_of(old).rfind(':').unwrap_or(0));
                format!("{head} cold{rest}")
            }),
            Self::Exhaustive | Self::EnableLicm => {}
        }
    }
}

pub fn line_of(program: &Program, function: usize, entity: impl Into<AnyEntity>) -> usize {
    let (function, entity) = (&program.file.functions[function], entity.into());
    let line = function.line_of(entity).unwrap_or(function.line);
    // The reader places a callee at the token after its declaration.
    let name = entity.to_string();
    let declares =
        |&it: &usize| program.lines(it, it).split('=').next().map(str::trim) == Some(&name);
    match entity {
        AnyEntity::FuncRef(_) => (function.line..=line).rfind(declares).unwrap_or(line),
        _ => line,
    }
}

pub fn import_name(func: &Function, import: FuncRef) -> String {
    (func.dfg.ext_funcs[import].name.display(Some(&func.params))).to_string()
}

fn code_of(line: &str) -> &str {
    line.split(';').next().unwrap_or_default()
}

/// The line `text` of `inst`, with those of `flags` that it lacks after its opcode.
fn with_flags(text: &str, func: &Function, inst: Inst, flags: &str) -> String {
    let start = text.find(&ir::opcode(func, inst).to_string()).unwrap_or(0);
    let end = text[start..]
        .find(char::is_whitespace)
        .map_or(text.len(), |it| start + it);
    let is_new = |flag: &&str| !code_of(text).split_whitespace().any(|word| word == *flag);
    let new: String = flags
        .split(' ')
        .filter(is_new)
        .flat_map(|it| [" ", it])
        .collect();
    format!("{}{new}{}", &text[..end], &text[end..])
}
