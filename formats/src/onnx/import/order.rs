//! Putting nodes after those that they read from.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use eggfuse_ir::{Diagnostic, Result};
use indexmap::IndexSet;

use super::location;
use crate::onnx::proto::{GraphProto, NodeProto};

/// The nodes in an order in which they can run: the file's own, if that is one.
pub(super) fn sorted(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
    let nodes = &graph.node;
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(&**name, index).is_some() {
                return Err(Diagnostic::at(&location(node), format!("the value {name:?} is given twice")));
            }
        }
    }
    let sources: Vec<Vec<usize>> = nodes
        .iter()
        .map(|node| reads(node).iter().filter_map(|&name| producers.get(name)).copied().collect())
        .collect();
    let mut users = vec![Vec::new(); nodes.len()];
    for (user, sources) in sources.iter().enumerate() {
        sources.iter().for_each(|&source| users[source].push(user));
    }
    let mut waiting: Vec<usize> = sources.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&nodes[index]);
        for &user in &users[index] {
            waiting[user] -= 1;
            if waiting[user] == 0 {
                ready.push(Reverse(user));
            }
        }
    }
    let Some(mut stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    // A node that is stuck reads from another, so following them comes round to one on the cycle.
    let mut seen = HashSet::new();
    while seen.insert(stuck) {
        stuck = sources[stuck].iter().copied().find(|&source| waiting[source] > 0).unwrap_or(stuck);
    }
    Err(Diagnostic::at(
        &location(&nodes[stuck]),
        "the graph has a cycle: this node depends on its own output",
    ))
}

/// Those of the `sorted` nodes that the outputs of `graph` depend on, and the names of all that they depend on.
pub(super) fn needed<'a>(
    graph: &'a GraphProto,
    sorted: Vec<&'a NodeProto>,
) -> (Vec<&'a NodeProto>, HashSet<&'a str>) {
    let mut names: HashSet<&str> = graph.output.iter().map(|info| &*info.name).collect();
    let mut nodes = Vec::new();
    for node in sorted.into_iter().rev() {
        if node.output.iter().any(|name| names.contains(&**name)) {
            names.extend(reads(node));
            nodes.push(node);
        }
    }
    nodes.reverse();
    (nodes, names)
}

/// The names that a node reads: its inputs, then what its subgraphs capture.
pub(super) fn reads(node: &NodeProto) -> IndexSet<&str> {
    let mut names: IndexSet<&str> = node.input.iter().map(String::as_str).collect();
    for graph in node.subgraphs() {
        let own: HashSet<&str> = graph.defined_names().collect();
        let used = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|info| &*info.name));
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names.shift_remove("");
    names
}
