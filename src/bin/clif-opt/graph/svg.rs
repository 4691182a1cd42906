//! A [`Graph`] as SVG. The `layout` crate places the blocks and routes the branches.

use super::{Graph, Key, Node, Row};
use layout::core::base::Orientation;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use maud::{Markup, html};
use rustc_hash::FxHashMap;

/// Layout takes more than quadratic time, and a larger drawing is of no use to a reader.
const MAX_BLOCKS: usize = 120;
/// Reducing crossings is slower still.
const MAX_UNTANGLED_BLOCKS: usize = 24;
const MAX_ROWS: usize = 24;
const MAX_COLUMNS: usize = 40;

/// Pixels. `page.css` sets the matching font size.
const ROW_HEIGHT: f64 = 16.0;
const COLUMN_WIDTH: f64 = 6.7;
const PADDING: f64 = 6.0;
/// A drawing shrinks to fit its pane, but only while its text stays legible.
const MIN_SCALE: f64 = 0.8;
/// How far a MemorySSA edge may swing out to the right.
const MAX_SWING: f64 = 90.0;

/// The whole graph if it is small enough, and otherwise each of its largest loops that is.
pub fn draw(graph: &Graph) -> Markup {
    if (1..=MAX_BLOCKS).contains(&graph.nodes.len()) {
        return draw_nodes(graph, &graph.nodes.iter().collect::<Vec<_>>());
    }
    let mut bodies = vec![Vec::new(); graph.loops.len()];
    for node in &graph.nodes {
        for index in graph.loops_around(node) {
            bodies[index].push(node);
        }
    }
    let fits = |index: usize| bodies[index].len() <= MAX_BLOCKS;
    html! {
        p { "The function has " (graph.nodes.len()) " blocks, so only its loops are drawn." }
        @for (index, lp) in graph.loops.iter().enumerate() {
            @if !lp.parent.is_some_and(fits) {
                h4 { "Loop at " (lp.header) }
                @if fits(index) {
                    (draw_nodes(graph, &bodies[index]))
                } @else {
                    p { (bodies[index].len()) " blocks; only the loops inside it are drawn." }
                }
            }
        }
    }
}

fn draw_nodes(graph: &Graph, nodes: &[&Node]) -> Markup {
    let canvas = lay_out(graph, nodes);
    let placed = || nodes.iter().zip(&canvas.boxes);
    let mut anchors = FxHashMap::default();
    for (node, &(corner, size)) in placed() {
        for (index, row) in node.rows.iter().enumerate() {
            let y = corner.y + ROW_HEIGHT * (index.min(MAX_ROWS) as f64 + 1.7);
            anchors.insert(row.key, Point::new(corner.x + size.x, y));
        }
    }
    let rows = nodes
        .iter()
        .flat_map(|node| node.rows.iter().take(MAX_ROWS));
    let extent = canvas.extent.add(Point::new(MAX_SWING, ROW_HEIGHT));
    html! {
        svg viewBox=(format!("0 0 {:.0} {:.0}", extent.x, extent.y)) width=(extent.x.round())
            style=(format!("min-width: {:.0}px", extent.x * MIN_SCALE)) {
            @for branch in &canvas.branches { (branch) }
            @for (node, &(corner, size)) in placed() { (block(graph, node, corner, size)) }
            @for row in rows { (memory_edges(row, &anchors)) }
        }
    }
}

fn block(graph: &Graph, node: &Node, corner: Point, size: Point) -> Markup {
    let baseline = |line: usize| ROW_HEIGHT * (line + 1) as f64;
    html! {
        g transform=(format!("translate({:.0} {:.0})", corner.x, corner.y)) {
            rect class={ "depth" (graph.depth(node).min(3)) }
                width=(size.x.round()) height=(size.y) rx="4" {}
            text.title x=(PADDING) y=(baseline(0)) { (graph.title(node)) }
            @for (index, row) in node.rows.iter().take(MAX_ROWS).enumerate() {
                text.use[row.is_use] data-key=(row.key) x=(PADDING) y=(baseline(index + 1)) {
                    (shortened(&row.text))
                }
            }
            @if node.rows.len() > MAX_ROWS {
                text x=(PADDING) y=(baseline(MAX_ROWS + 1)) {
                    (node.rows.len() - MAX_ROWS) " more"
                }
            }
        }
    }
}

/// The edges from `row` to its inputs, and the one to its clobber, which shows when it is picked.
fn memory_edges(row: &Row, anchors: &FxHashMap<Key, Point>) -> Markup {
    let curve = |target| {
        let (from, to) = (anchors[&row.key], anchors.get(target)?);
        let x = from.x.max(to.x) + MAX_SWING.min(14.0 + (from.y - to.y).abs() / 5.0);
        let bends = [Point::new(x, from.y), Point::new(x, to.y), *to];
        Some(format!("M{} C{}", points(&[from]), points(&bends)))
    };
    html! {
        @for path in row.inputs.iter().filter_map(curve) { path.memory d=(path) {} }
        @if let Some(path) = row.clobber.as_ref().and_then(curve) {
            path.clobber data-from=(row.key) d=(path) {}
        }
    }
}

/// `text` without the flags and the comment, which the listing shows, and cut to fit.
fn shortened(text: &str) -> String {
    let flags = ["notrap", "aligned", "readonly", "can_move"];
    let words = text.split(' ').take_while(|&word| word != ";");
    let text = words
        .filter(|word| !flags.contains(word))
        .collect::<Vec<_>>()
        .join(" ");
    match text.char_indices().nth(MAX_COLUMNS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

fn points(points: &[Point]) -> String {
    let pairs: Vec<_> = points
        .iter()
        .map(|p| format!("{:.0},{:.0}", p.x, p.y))
        .collect();
    pairs.join(" ")
}

fn lay_out(graph: &Graph, nodes: &[&Node]) -> Canvas {
    let direction = Orientation::TopToBottom;
    let mut visual = VisualGraph::new(direction);
    let mut handles = FxHashMap::default();
    for node in nodes {
        let lengths = node
            .rows
            .iter()
            .map(|row| shortened(&row.text).chars().count());
        let columns = lengths.fold(graph.title(node).len(), usize::max);
        let lines = 1 + node.rows.len().min(MAX_ROWS + 1);
        let size = Point::new(
            columns as f64 * COLUMN_WIDTH + 2.0 * PADDING,
            lines as f64 * ROW_HEIGHT + PADDING,
        );
        let element = Element::create(ShapeKind::new_box(""), StyleAttr::simple(), direction, size);
        handles.insert(node.block, visual.add_node(element));
    }

    let mut edges = Vec::new();
    for node in nodes {
        let from = handles[&node.block];
        for target in &node.successors {
            let is_back = graph.is_back_edge(node, *target);
            let arrow = Arrow::simple_with_properties("", if is_back { "back" } else { "branch" });
            edges.extend(handles.get(target).map(|&to| match from <= to {
                true => (from, to, arrow),
                false => (to, from, arrow.reverse()),
            }));
        }
    }
    // The crate's search for cycles tries every path, which never ends for a row of diamonds. It
    // has nothing to search if all edges lead down and are added from the top.
    visual.dag.set_validate(false);
    edges.sort_by_key(|&(upper, ..)| upper);
    for (upper, lower, arrow) in edges {
        visual.add_edge(arrow, upper, lower);
    }

    let mut canvas = Canvas {
        boxes: Vec::new(),
        branches: Vec::new(),
        extent: Point::zero(),
    };
    let leave_crossings = nodes.len() > MAX_UNTANGLED_BLOCKS;
    visual.do_it(false, leave_crossings, false, &mut canvas);
    canvas
}

/// Takes down where the layout puts things.
struct Canvas {
    /// The corner and size of each node, in order.
    boxes: Vec<(Point, Point)>,
    branches: Vec<Markup>,
    extent: Point,
}

impl Canvas {
    fn include(&mut self, point: Point) {
        self.extent = Point::new(self.extent.x.max(point.x), self.extent.y.max(point.y));
    }
}

impl RenderBackend for Canvas {
    fn draw_rect(
        &mut self,
        corner: Point,
        size: Point,
        _: &StyleAttr,
        _: Option<String>,
        _: Option<ClipHandle>,
    ) {
        self.include(corner.add(size));
        self.boxes.push((corner, size));
    }

    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        (head_at_start, _): (bool, bool),
        _: &StyleAttr,
        class: Option<String>,
        _: &str,
    ) {
        // The first pair is a point and a control; the others are a control and a point.
        let (start, control) = path[0];
        let mut curve = format!("M{} C{}", points(&[start]), points(&[control]));
        for (index, &(control, point)) in path[1..].iter().enumerate() {
            let command = if index == 0 { " " } else { " S" };
            curve += &format!("{command}{}", points(&[control, point]));
            self.include(point);
        }
        let markup =
            html! { path.(class.unwrap_or_default()).reversed[head_at_start] d=(curve) {} };
        self.branches.push(markup);
    }

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_text(&mut self, _: Point, _: &str, _: &StyleAttr) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
