//! Places the blocks of a graph in layers, and routes the edges round them.
//!
//! An edge bends only in the channel between two layers. To pass a layer it takes a *lane*: a
//! vertical line that has a place among that layer's blocks, as if it were a thin one. So no edge
//! can cross a block. All edges from above into one block share a lane, as do all from below, which
//! keeps an interpreter's hundreds of back edges to one line.

use super::Graph;
use rustc_hash::FxHashMap;
use std::fmt::Write;

/// More blocks than this do not stand side by side; the rest move down.
const MAX_LAYER_BLOCKS: usize = 10;

/// The most times that lanes may pass layers, which grows with the square of some functions' size.
const MAX_LANE_CELLS: usize = 2_000_000;

/// How often every column moves towards its neighbours.
const SWEEPS: usize = 24;

/// Pixels. `page.js` routes memory edges through the margin of a block.
const BLOCK_MARGIN: f64 = 14.0;
const LANE_MARGIN: f64 = 5.0;
const MIN_CHANNEL: f64 = 34.0;
const MAX_CHANNEL: f64 = 130.0;

#[derive(Clone, Copy, Default)]
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// An edge between two positions in [`Graph::nodes`].
pub struct Route {
    pub from: usize,
    pub to: usize,
    /// SVG path data.
    pub path: String,
}

pub struct Drawing {
    /// Where each node is.
    pub boxes: Vec<Rect>,
    pub routes: Vec<Route>,
}

/// A block or a lane. The blocks come first, in the order of the graph.
#[derive(Clone, Default)]
struct Column {
    /// The first and the last layer that it stands in.
    layers: [usize; 2],
    /// Half its width, with its margin.
    reach: f64,
    x: f64,
    /// The columns that lead to it from the layer above, each with a bias to the left or right.
    sources: Vec<(usize, f64)>,
    /// For a lane that leads upwards, the block that it leads to.
    beside: Option<usize>,
    /// The columns that it would like to be in line with.
    neighbours: Vec<usize>,
    /// The columns that stand next to it on the right, in some layer.
    right: Vec<usize>,
}

struct Link {
    from: usize,
    to: usize,
    lane: Option<usize>,
}

/// Lays out `graph`, whose nodes have these widths and heights, unless it is too tangled.
pub fn lay_out(graph: &Graph, sizes: &[[f64; 2]]) -> Option<Drawing> {
    let positions: FxHashMap<_, _> = graph.nodes.iter().map(|node| node.block).zip(0..).collect();
    let successors: Vec<Vec<usize>> = (graph.nodes.iter())
        .map(|node| node.successors.iter().map(|to| positions[to]).collect())
        .collect();
    let layers = assign_layers(graph, &successors).into_iter().zip(sizes);
    let mut columns: Vec<_> = layers
        .map(|(layer, [width, _])| Column {
            layers: [layer; 2],
            reach: width / 2.0 + BLOCK_MARGIN,
            ..Column::default()
        })
        .collect();
    let links = add_lanes(graph, &successors, &mut columns);
    let cells: usize = columns.iter().map(|it| it.layers[1] - it.layers[0]).sum();
    if cells > MAX_LANE_CELLS {
        return None;
    }
    order(&mut columns);
    place(&mut columns);
    Some(route(&columns, &links, sizes))
}

/// Puts each block below its predecessors, and what follows a loop below all of that loop.
fn assign_layers(graph: &Graph, successors: &[Vec<usize>]) -> Vec<usize> {
    let mut layers = vec![0; graph.nodes.len()];
    let mut filled = vec![0; graph.nodes.len() + 1];
    let mut exits = vec![Vec::new(); graph.loops.len()];
    let mut bottoms = vec![0; graph.loops.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        while filled[layers[index]] >= MAX_LAYER_BLOCKS {
            layers[index] += 1;
        }
        let layer = layers[index];
        filled[layer] += 1;
        for &to in successors[index].iter().filter(|&&to| to > index) {
            layers[to] = layers[to].max(layer + 1);
            let left = graph
                .loops_around(node)
                .take_while(|&lp| to >= graph.loops[lp].nodes.end);
            // A block that ends the function is better shown next to its branch.
            if let Some(lp) = left.last().filter(|_| !successors[to].is_empty()) {
                exits[lp].push(to);
            }
        }
        let mut bottom = layer;
        for lp in graph.loops_around(node) {
            bottom = bottom.max(bottoms[lp]);
            bottoms[lp] = bottom;
            if index + 1 < graph.loops[lp].nodes.end {
                break;
            }
            exits[lp]
                .iter()
                .for_each(|&to| layers[to] = layers[to].max(bottom + 1));
        }
    }
    layers
}

fn add_lanes(graph: &Graph, successors: &[Vec<usize>], columns: &mut Vec<Column>) -> Vec<Link> {
    let mut lanes = FxHashMap::default();
    let mut links = Vec::new();
    for (from, targets) in successors.iter().enumerate() {
        // Exits go to the left, since back edges pass on the right.
        let mut targets = targets.clone();
        targets.sort_by_key(|&to| (graph.depth(&graph.nodes[to]), to));
        for (ordinal, &to) in targets.iter().enumerate() {
            let bias = (ordinal as f64 + 0.5) / targets.len() as f64 - 0.5;
            let [start, end] = [from, to].map(|it| columns[it].layers[0]);
            let leads_up = end <= start;
            let lane = (end != start + 1).then(|| {
                let span = if leads_up {
                    [end, start]
                } else {
                    [start + 1, end - 1]
                };
                let lane = *lanes.entry((to, leads_up)).or_insert_with(|| {
                    let lane = columns.len();
                    columns.push(Column {
                        layers: span,
                        reach: LANE_MARGIN,
                        beside: leads_up.then_some(to),
                        neighbours: vec![to],
                        ..Column::default()
                    });
                    if !leads_up {
                        columns[to].sources.push((lane, 0.0));
                    }
                    lane
                });
                let [first, last] = &mut columns[lane].layers;
                (*first, *last) = (span[0].min(*first), span[1].max(*last));
                lane
            });
            let next = lane.unwrap_or(to);
            columns[next].neighbours.push(from);
            if !leads_up {
                columns[next].sources.push((from, bias));
            }
            if lane.is_none() {
                columns[from].neighbours.push(to);
            }
            links.push(Link { from, to, lane });
        }
    }
    links
}

/// Orders each layer by where its columns come from. Two lanes never swap sides.
fn order(columns: &mut [Column]) {
    let count = columns.iter().map(|it| it.layers[1] + 1).max();
    let mut starting = vec![Vec::new(); count.unwrap_or(0)];
    for (index, column) in columns.iter().enumerate() {
        starting[column.layers[0]].push(index);
    }
    let mut keys = vec![0.0; columns.len()];
    let mut row: Vec<usize> = Vec::new();
    for (layer, new) in starting.into_iter().enumerate() {
        for &index in &new {
            let sources = columns[index].sources.iter();
            let above = sources.filter(|&&(source, _)| columns[source].layers[1] + 1 == layer);
            let above: Vec<_> = above.map(|&(source, bias)| keys[source] + bias).collect();
            keys[index] = match columns[index].beside {
                Some(block) => keys[block],
                None => above.iter().sum::<f64>() / above.len().max(1) as f64,
            };
        }
        row.retain(|&index| columns[index].layers[1] >= layer);
        row.extend(new);
        row.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
        for (position, &index) in row.iter().enumerate() {
            keys[index] = position as f64;
            if let Some(&next) = row.get(position + 1)
                && columns[index].right.last() != Some(&next)
            {
                columns[index].right.push(next);
            }
        }
    }
}

/// Gives each column an `x`. Pushing overlaps to the right keeps columns apart, and so does pushing
/// them to the left; therefore the mean of the two does too, and it has no bias.
fn place(columns: &mut [Column]) {
    let mut on_left = vec![0; columns.len()];
    (columns.iter().flat_map(|it| &it.right)).for_each(|&next| on_left[next] += 1);
    let mut sorted: Vec<_> = (0..columns.len()).filter(|&it| on_left[it] == 0).collect();
    let mut done = 0;
    while let Some(&index) = sorted.get(done) {
        done += 1;
        for &next in &columns[index].right {
            on_left[next] -= 1;
            sorted.extend((on_left[next] == 0).then_some(next));
        }
    }
    assert_eq!(sorted.len(), columns.len(), "no two columns cross");

    for _ in 0..SWEEPS {
        let wish = |column: &Column| {
            let sum: f64 = column.neighbours.iter().map(|&it| columns[it].x).sum();
            // A slight pull to the middle closes the gaps that pushing opens.
            0.9 * (sum + column.x) / (column.neighbours.len() + 1) as f64
        };
        let mut rightwards: Vec<_> = columns.iter().map(wish).collect();
        let mut leftwards = rightwards.clone();
        let gap = |a: usize, b: usize| columns[a].reach + columns[b].reach;
        for (&a, &b) in sorted.iter().zip(sorted.iter().rev()) {
            for &next in &columns[a].right {
                rightwards[next] = rightwards[next].max(rightwards[a] + gap(a, next));
            }
            for &next in &columns[b].right {
                leftwards[b] = leftwards[b].min(leftwards[next] - gap(b, next));
            }
        }
        for (index, column) in columns.iter_mut().enumerate() {
            column.x = (rightwards[index] + leftwards[index]) / 2.0;
        }
    }
}

fn route(columns: &[Column], links: &[Link], sizes: &[[f64; 2]]) -> Drawing {
    let layer = |node: usize| columns[node].layers[0];
    let count = (0..sizes.len())
        .map(|node| layer(node) + 1)
        .max()
        .unwrap_or(0);
    // An edge leaves and enters a block as near to its course as it can.
    let port = |node: usize, towards: f64| {
        let (x, half) = (columns[node].x, sizes[node][0] / 2.0 - 8.0);
        x + half * ((towards - x) / (4.0 * half)).tanh()
    };
    let course = |link: &Link| {
        let [first, last] = [link.to, link.from].map(|it| columns[link.lane.unwrap_or(it)].x);
        [port(link.from, first), first, last, port(link.to, last)]
    };

    // The further an edge goes sideways, the more room it needs to be told from the others.
    let mut channels = vec![MIN_CHANNEL; count + 1];
    for link in links {
        let [start, first, last, end] = course(link);
        for (channel, run) in [
            (layer(link.from) + 1, first - start),
            (layer(link.to), end - last),
        ] {
            channels[channel] = channels[channel].max(run.abs() / 7.0).min(MAX_CHANNEL);
        }
    }
    let mut heights = vec![0.0_f64; count];
    for (node, size) in sizes.iter().enumerate() {
        heights[layer(node)] = heights[layer(node)].max(size[1]);
    }
    let mut tops = vec![channels[0].round()];
    for index in 0..count {
        tops.push((tops[index] + heights[index] + channels[index + 1]).round());
    }
    let bottom = |layer: usize| tops[layer] + heights[layer];

    let draw = |link: &Link| {
        let [start, first, last, end] = course(link);
        let (from, to) = (layer(link.from), layer(link.to));
        let mut path = format!(
            "M{start:.0} {:.0}V{:.0}",
            tops[from] + sizes[link.from][1],
            bottom(from)
        );
        let mut bend = |[x1, x2]: [f64; 2], turn: f64, [y1, y2]: [f64; 2]| {
            write!(
                path,
                "V{y1:.0}C{x1:.0} {turn:.0} {x2:.0} {turn:.0} {x2:.0} {y2:.0}"
            )
            .expect("strings grow");
        };
        let middle = |channel: usize| tops[channel] - channels[channel] / 2.0;
        match link.lane {
            None => bend([start, end], middle(to), [bottom(from), tops[to] - 6.0]),
            Some(_) if to > from => {
                bend(
                    [start, first],
                    middle(from + 1),
                    [bottom(from), tops[from + 1]],
                );
                bend([last, end], middle(to), [bottom(to - 1), tops[to] - 6.0]);
            }
            Some(_) => {
                let below = bottom(from) + 0.7 * channels[from + 1];
                bend([start, first], below, [bottom(from); 2]);
                bend(
                    [last, end],
                    tops[to] - 0.9 * channels[to],
                    [tops[to] - 6.0; 2],
                );
            }
        }
        Route {
            from: link.from,
            to: link.to,
            path: format!("{path}V{:.0}", tops[to]),
        }
    };
    let boxes = sizes
        .iter()
        .enumerate()
        .map(|(node, &[width, height])| Rect {
            x: (columns[node].x - width / 2.0).round(),
            y: tops[layer(node)],
            width,
            height,
        });
    Drawing {
        boxes: boxes.collect(),
        routes: links.iter().map(draw).collect(),
    }
}
