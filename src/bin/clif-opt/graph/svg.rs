//! A [`Graph`] as SVG. The page's script moves the view, and draws memory edges on demand.

use super::layout::{self, Rect};
use super::{Graph, Key, Node};
use cranelift_codegen::ir::Block;
use maud::{Markup, html};

const MAX_COLUMNS: usize = 40;

/// Pixels. `page.css` sets the matching font size.
const ROW_HEIGHT: f64 = 16.0;
const COLUMN_WIDTH: f64 = 6.7;
const PADDING: f64 = 6.0;

/// One line of a block.
struct Line {
    class: &'static str,
    key: Option<Key>,
    text: String,
}

/// Draws `graph`, with what `label` says about a block under its name.
pub fn draw(graph: &Graph, label: &dyn Fn(Block) -> Option<String>) -> Markup {
    let contents: Vec<_> = graph
        .nodes
        .iter()
        .map(|it| lines(it, label(it.block)))
        .collect();
    let size = |lines: &Vec<Line>| {
        let columns = lines.iter().map(|line| line.text.chars().count()).max();
        let width = columns.unwrap_or(0) as f64 * COLUMN_WIDTH + 2.0 * PADDING;
        [width.ceil(), lines.len() as f64 * ROW_HEIGHT + PADDING]
    };
    let Some(drawing) = layout::lay_out(graph, &contents.iter().map(size).collect::<Vec<_>>())
    else {
        return html! { p.quiet { "The graph has too many long edges to draw." } };
    };
    html! {
        svg.graph tabindex="0" role="application" aria-label="Control-flow graph. Arrow keys pan, plus and minus zoom, 0 fits." {
            g.scene {
                @for route in &drawing.routes {
                    @let [from, to] = [route.from, route.to].map(|it| &graph.nodes[it]);
                    path.branch.back[graph.is_back_edge(from, to.block)] d=(route.path)
                        data-from=(from.block) data-to=(to.block) {}
                }
                @for ((node, lines), place) in graph.nodes.iter().zip(&contents).zip(&drawing.boxes) {
                    (block(graph, node, lines, place))
                }
            }
        }
    }
}

fn lines(node: &Node, label: Option<String>) -> Vec<Line> {
    let line = |class, key, text| Line { class, key, text };
    let has_phi = node
        .rows
        .first()
        .is_some_and(|row| row.key == Key::Phi(node.block));
    let title = format!("{}{}", node.block, if has_phi { "  φ" } else { "" });
    let mut lines = vec![line("title", None, title)];
    let parts = label.iter().flat_map(|label| label.split_inclusive(": "));
    lines.extend(parts.map(|part| line("label", None, shortened(part))));
    for row in node
        .rows
        .iter()
        .filter(|row| matches!(row.key, Key::Access(_)))
    {
        let class = if row.is_use { "use" } else { "def" };
        lines.push(line(class, Some(row.key), shortened(&row.text)));
    }
    lines
}

fn block(graph: &Graph, node: &Node, lines: &[Line], place: &Rect) -> Markup {
    let is_header = node
        .innermost
        .is_some_and(|lp| graph.loops[lp].header == node.block);
    let extent = node
        .innermost
        .filter(|_| is_header)
        .map(|lp| graph.loops[lp].nodes.len());
    html! {
        g.block data-key=(node.block) data-blocks=[extent] {
            rect class={ "depth" (graph.depth(node).min(3)) } x=(place.x) y=(place.y)
                width=(place.width) height=(place.height) rx="4" {}
            @for (index, line) in lines.iter().enumerate() {
                text.(line.class) data-key=[line.key] x=(place.x + PADDING)
                    y=(place.y + ROW_HEIGHT * (index + 1) as f64) { (line.text) }
            }
        }
    }
}

/// `text` without the flags and the comment, which the listing shows, and cut to fit.
fn shortened(text: &str) -> String {
    let flags = ["notrap", "aligned", "readonly", "can_move"];
    let words = text.split_whitespace().take_while(|&word| word != ";");
    let words: Vec<_> = words.filter(|word| !flags.contains(word)).collect();
    let text = words.join(" ");
    match text.char_indices().nth(MAX_COLUMNS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
