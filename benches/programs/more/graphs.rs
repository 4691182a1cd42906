// needs: petgraph = { version = "=0.8.3", default-features = false, features = ["std"] }
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use petgraph::algo::{bellman_ford, connected_components, kosaraju_scc, min_spanning_tree};
use petgraph::graph::{DiGraph, NodeIndex};

fn work(text: &str) -> u64 {
    let node = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0, |sum, &byte| (sum * 31 + u32::from(byte)) % 8191)
    };
    let edge = |bytes: &[u8]| {
        (
            node(&bytes[..4]),
            node(&bytes[4..]),
            f32::from(bytes[0] % 16 + 1),
        )
    };
    let graph = DiGraph::<(), f32>::from_edges(text.as_bytes().chunks_exact(8).map(edge));
    let paths = bellman_ford(&graph, NodeIndex::new(node(&text.as_bytes()[..4]) as usize)).unwrap();
    let distances = paths
        .distances
        .iter()
        .filter(|distance| distance.is_finite());
    let counts = [
        kosaraju_scc(&graph).len(),
        connected_components(&graph),
        min_spanning_tree(&graph).count(),
    ];
    counts
        .iter()
        .fold(distances.sum::<f32>() as u64, |sum, &count| {
            sum * 31 + count as u64
        })
}
