//! A [`Graph`] in Graphviz's language.

use super::{Graph, Node};
use maud::html;
use rustc_hash::FxHashMap;
use std::fmt::{self, Write};

/// Writes one `digraph`. Loops are clusters; a dashed edge leads from an access to the state that
/// it sees, and a red one to its clobber where that is another.
pub fn write(out: &mut String, graph: &Graph) -> fmt::Result {
    writeln!(out, "digraph {{")?;
    writeln!(out, "  label=<{}>; labelloc=t;", html! { (graph.name) }.0)?;
    writeln!(out, "  node [shape=plain, fontname=monospace];")?;
    write_nodes(out, graph)?;
    for node in &graph.nodes {
        for &target in &node.successors {
            let is_back = graph.is_back_edge(node, target);
            let style = if is_back { " [color=blue]" } else { "" };
            writeln!(out, "  {} -> {target}{style};", node.block)?;
        }
    }

    writeln!(
        out,
        "  edge [constraint=false, style=dashed, color=darkorange];"
    )?;
    let rows = || {
        graph
            .nodes
            .iter()
            .flat_map(|n| n.rows.iter().map(|row| (n.block, row)))
    };
    let homes: FxHashMap<_, _> = rows().map(|(block, row)| (row.key, block)).collect();
    let port = |key| format!("{}:{key}:e", homes[&key]);
    for (_, row) in rows() {
        for &input in &row.inputs {
            writeln!(out, "  {} -> {};", port(row.key), port(input))?;
        }
        if let Some(clobber) = row.clobber.filter(|key| !row.inputs.contains(key)) {
            writeln!(out, "  {} -> {} [color=red];", port(row.key), port(clobber))?;
        }
    }
    writeln!(out, "}}")
}

fn write_nodes(out: &mut String, graph: &Graph) -> fmt::Result {
    // Sorted by their loops from the outside in, the nodes of each loop are contiguous.
    let nest = |node| {
        let mut loops: Vec<_> = graph.loops_around(node).collect();
        loops.reverse();
        (loops, node)
    };
    let mut nodes: Vec<_> = graph.nodes.iter().map(nest).collect();
    nodes.sort_by(|(a, _), (b, _)| a.cmp(b));

    let mut open: &[usize] = &[];
    for (loops, node) in &nodes {
        let shared = open.iter().zip(loops).take_while(|(a, b)| a == b).count();
        out.push_str(&"  }\n".repeat(open.len() - shared));
        for &index in &loops[shared..] {
            let header = graph.loops[index].header;
            writeln!(
                out,
                "  subgraph cluster_{header} {{ label=\"\"; color=blue;"
            )?;
        }
        open = loops;
        writeln!(out, "  {} [label=<{}>];", node.block, label(graph, node))?;
    }
    out.push_str(&"  }\n".repeat(open.len()));
    Ok(())
}

fn label(graph: &Graph, node: &Node) -> String {
    let table = html! {
        table border="1" cellborder="0" cellspacing="0" {
            tr { td align="left" bgcolor="lightgrey" { (graph.title(node)) } }
            @for row in &node.rows {
                tr { td align="left" port=(row.key) { (row.text) } }
            }
        }
    };
    table.into_string()
}
