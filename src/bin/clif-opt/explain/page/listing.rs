//! CLIF as lines that can be selected, each with its line of the input and its depth in loops.

use crate::explain::fate::Loops;
use crate::graph::{Graph, Key};
use clif_opt::text::{function_text, inst_text};
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::write::write_block_header;
use maud::{Markup, html};
use rustc_hash::FxHashMap;
use similar::{Algorithm, ChangeTag, TextDiff};

/// After a pass, a function longer than this is shown only around its changes.
const MAX_WHOLE_LINES: usize = 150;

/// Deeper loops are indented no further.
const MAX_DEPTH: usize = 8;

/// Finds the line of the input that an instruction or a block stands for.
pub struct Origins<'a>(&'a Loops<'a>);

impl<'a> Origins<'a> {
    pub fn of(loops: &'a Loops<'a>) -> Self {
        Self(loops)
    }

    pub fn line(&self, inst: Inst) -> Option<usize> {
        let source = self.0.trace.lineage.inst(inst);
        self.0.trace.function(source.frame).line_of(source.entity)
    }

    fn block_line(&self, block: Block) -> Option<usize> {
        let source = self.0.trace.lineage.block(block);
        self.0.trace.function(source.frame).line_of(source.entity)
    }
}

/// The class that draws a bar for each loop around `block`.
pub fn nesting(loops: &Loops, block: Option<Block>) -> String {
    let depth = block.map_or(0, |block| loops.around(block).take(MAX_DEPTH).count());
    format!("d{depth}")
}

pub fn label(text: Option<String>) -> Markup {
    html! { @if let Some(text) = text { span.label { (text) } } }
}

/// The blocks of `graph` in its order, which keeps each loop together.
pub fn function(loops: &Loops, graph: &Graph) -> Markup {
    // Aliases get no lines here, so their uses must name the values themselves.
    let func = &mut loops.func.clone();
    func.dfg.resolve_all_aliases();
    let origins = Origins::of(loops);
    let rows = graph.nodes.iter().flat_map(|node| &node.rows);
    let rows: FxHashMap<_, _> = rows.map(|row| (row.key, row)).collect();
    let text = function_text(func);
    let preamble = text
        .lines()
        .take_while(|line| !line.trim_start().starts_with("block"));
    html! {
        .listing tabindex="0" role="listbox" aria-label="CLIF" {
            @for text in preamble.filter(|line| !line.is_empty()) { .quiet { (text) } }
            @for node in &graph.nodes {
                @let (block, depth) = (node.block, nesting(loops, Some(node.block)));
                @let is_entry = func.layout.entry_block() == Some(block);
                @let opening = rows.get(&if is_entry { Key::Entry } else { Key::Phi(block) });
                .head.(depth) role="option" data-key=(block) data-state=[opening.map(|it| &it.text)]
                    data-entry[is_entry] data-line=[origins.block_line(block)] {
                    (header(func, block, loops))
                }
                @for inst in func.layout.block_insts(block) {
                    @let row = rows.get(&Key::Access(inst));
                    .(depth).def[row.is_some_and(|it| !it.is_use)].use[row.is_some_and(|it| it.is_use)]
                        role="option" data-key=(inst) data-line=[origins.line(inst)]
                        data-sees=[row.map(|it| it.inputs[0])] data-clobber=[row.and_then(|it| it.clobber)] {
                        "    " (inst_text(func, inst))
                    }
                }
            }
        }
    }
}

/// The label comes first, since a long list of parameters would push it out of sight.
fn header(func: &Function, block: Block, loops: &Loops) -> Markup {
    let mut text = String::new();
    write_block_header(&mut text, func, block, 4).expect("strings grow");
    html! { (label(loops.block_label(block))) (text.trim_end()) }
}

/// `func` as CLIF without aliases, which would only clutter a diff.
pub fn text(func: &Function) -> String {
    let mut func = func.clone();
    func.dfg.resolve_all_aliases();
    function_text(&func)
}

/// What a pass changed. `loops` are those of the `new` text.
pub fn changes(old: &str, new: &str, loops: &Loops) -> Markup {
    // Patience anchors on lines that occur once, which most lines of SSA do.
    let diff = TextDiff::configure()
        .algorithm(Algorithm::Patience)
        .diff_lines(old, new);
    let is_short = diff.new_slices().len() <= MAX_WHOLE_LINES;
    let hunks = diff.grouped_ops(if is_short { MAX_WHOLE_LINES } else { 3 });
    let blocks = new.lines().scan(None, |block, line| {
        *block = block_headed_by(line).or(*block);
        Some(*block)
    });
    let blocks: Vec<_> = blocks.collect();
    let block_at = |line: usize| blocks.get(line).copied().flatten();
    html! {
        .listing.diff tabindex="0" aria-label="Changes" {
            @if hunks.is_empty() { .quiet { "The text is unchanged." } }
            @for hunk in &hunks {
                @if let Some(block) = block_at(hunk[0].new_range().start) {
                    @let lp = loops.structure.loop_of(block);
                    .head.quiet { (label(lp.map(|lp| loops.label(lp)))) "⋯ in " (block) }
                }
                @for op in hunk {
                    @for change in diff.iter_changes(op) {
                        @let (tag, text) = (change.tag(), change.value().trim_end());
                        @let block = block_at(change.new_index().unwrap_or(op.new_range().start));
                        @let headed = block_headed_by(text).filter(|_| tag != ChangeTag::Delete);
                        .(nesting(loops, block)).added[tag == ChangeTag::Insert].removed[tag == ChangeTag::Delete] {
                            (label(headed.and_then(|block| loops.block_label(block))))
                            (tag) " " (text)
                        }
                    }
                }
            }
        }
    }
}

fn block_headed_by(line: &str) -> Option<Block> {
    let rest = line.trim_start().strip_prefix("block")?;
    Block::with_number(rest[..rest.find([':', '(', ' '])?].parse().ok()?)
}
