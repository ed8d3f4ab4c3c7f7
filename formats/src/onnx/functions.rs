//! Replacing each call of a model-local function with the function's nodes.

use std::collections::HashMap;

use eggfuse_ir::{Diagnostic, MAX_REGION_DEPTH, Result};
use prost::Message;

use super::census::{MAX_BYTES, MAX_NODES};
use super::import::location;
use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};

/// `graph` with no calls left in it.
pub(super) fn inline(graph: &GraphProto, functions: &[FunctionProto]) -> Result<GraphProto> {
    let functions = functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect();
    let mut inliner = Inliner { functions, inlined_nodes: 0, inlined_bytes: 0 };
    let mut graph = graph.clone();
    graph.node = inliner.expand(std::mem::take(&mut graph.node), 0)?;
    Ok(graph)
}

struct Inliner<'a> {
    functions: HashMap<(&'a str, &'a str, &'a str), &'a FunctionProto>,
    inlined_nodes: usize,
    inlined_bytes: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<NodeProto>, depth: usize) -> Result<Vec<NodeProto>> {
        let mut expanded = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            if depth > MAX_REGION_DEPTH {
                let message = format!("functions call themselves, or nest deeper than {MAX_REGION_DEPTH}");
                return Err(Diagnostic::at(&location(&node), message));
            }
            // The graphs that a call is given too, so that their depth is checked before they are copied.
            for graph in node.subgraphs_mut() {
                graph.node = self.expand(std::mem::take(&mut graph.node), depth + 1)?;
            }
            match self.functions.get(&(&*node.domain, &*node.op_type, &*node.overload)) {
                Some(&function) => {
                    let call = Call::new(&node, function, self.inlined_nodes)?;
                    self.count(&call)?;
                    expanded.extend(self.expand(call.body(), depth + 1)?);
                }
                None => expanded.push(node),
            }
        }
        Ok(expanded)
    }

    /// Counts the nodes that `call` stands for and their bytes, before any of them is made. Functions that
    /// call each other twice over expand exponentially.
    fn count(&mut self, call: &Call<'_>) -> Result<()> {
        for count in call.node_counts() {
            self.inlined_nodes += count;
            if self.inlined_nodes > MAX_NODES {
                let message = format!("functions expand to more than {MAX_NODES} nodes");
                return Err(Diagnostic::at(&location(call.node), message));
            }
        }
        for bytes in call.byte_counts() {
            self.inlined_bytes += bytes;
            if self.inlined_bytes > MAX_BYTES {
                let message = format!("functions expand to more than {MAX_BYTES} bytes");
                return Err(Diagnostic::at(&location(call.node), message));
            }
        }
        Ok(())
    }
}

struct Call<'a> {
    node: &'a NodeProto,
    function: &'a FunctionProto,
    arguments: HashMap<&'a str, &'a str>,
    /// Makes the function's own names unique.
    id: usize,
}

impl<'a> Call<'a> {
    fn new(node: &'a NodeProto, function: &'a FunctionProto, id: usize) -> Result<Call<'a>> {
        let inputs = function.input.len();
        let outputs = function.output.len();
        if node.input.len() > inputs || node.output.len() > outputs {
            let message = format!("{}: expected at most {inputs} inputs and {outputs} outputs", node.op_type);
            return Err(Diagnostic::at(&location(node), message));
        }
        let given = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let arguments = function.input.iter().map(String::as_str).zip(given).collect();
        Ok(Call { node, function, arguments, id })
    }

    /// Numbers that add up to the size of the body: 1 for the call and for each node, nested ones included, and
    /// the size of a graph that the call passes in, each time it is used.
    fn node_counts(&self) -> impl Iterator<Item = usize> {
        let nodes = || self.function.node.iter().flat_map(NodeProto::with_nested);
        let given = nodes().flat_map(|node| &node.attribute).filter_map(|attribute| self.given(attribute));
        let copies = given.flat_map(AttributeProto::subgraphs).map(GraphProto::node_count);
        std::iter::once(1).chain(nodes().map(|_| 1)).chain(copies)
    }

    /// Numbers that add up to about the memory of the body: each node's own, and what the call puts into it.
    fn byte_counts(&self) -> impl Iterator<Item = usize> {
        let renamed = |name: &String| self.arguments.get(&**name).unwrap_or(&&*self.function.name).len();
        self.function.node.iter().flat_map(NodeProto::with_nested).flat_map(move |node| {
            let names = node.input.iter().chain(&node.output).map(renamed);
            let given = node.attribute.iter().filter_map(|attribute| self.given(attribute));
            [node.encoded_len(), label(self.node).len()]
                .into_iter()
                .chain(names)
                .chain(given.map(Message::encoded_len))
        })
    }

    fn body(&self) -> Vec<NodeProto> {
        let mut nodes = self.function.node.clone();
        nodes.iter_mut().for_each(|node| self.instantiate(node));
        for (inner, outer) in self.function.output.iter().zip(&self.node.output) {
            let (input, output) = (vec![self.renamed(inner)], vec![outer.clone()]);
            let name = self.node.name.clone();
            nodes.push(NodeProto { op_type: "Identity".into(), name, input, output, ..NodeProto::default() });
        }
        nodes
    }

    fn renamed(&self, name: &str) -> String {
        match self.arguments.get(name) {
            Some(&argument) => argument.into(),
            None if name.is_empty() => String::new(),
            None => format!("{}#{}/{name}", self.function.name, self.id),
        }
    }

    fn instantiate(&self, node: &mut NodeProto) {
        node.name = format!("{}/{}", label(self.node), label(node));
        node.input.iter_mut().chain(&mut node.output).for_each(|name| *name = self.renamed(name));
        for graph in node.subgraphs_mut() {
            let infos = graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info);
            let stored = graph.initializer.iter_mut().map(|tensor| &mut tensor.name);
            for name in infos.map(|info| &mut info.name).chain(stored) {
                *name = self.renamed(name);
            }
            graph.node.iter_mut().for_each(|node| self.instantiate(node));
        }
        let attributes = std::mem::take(&mut node.attribute);
        node.attribute = attributes.into_iter().filter_map(|attribute| self.bound(attribute)).collect();
    }

    /// An attribute that refers to one of the call's takes its value or its default, or else is left out.
    fn bound(&self, attribute: AttributeProto) -> Option<AttributeProto> {
        if attribute.ref_attr_name.is_empty() {
            return Some(attribute);
        }
        let given = self.given(&attribute)?;
        Some(AttributeProto { name: attribute.name, ..given.clone() })
    }

    /// The call's attribute, or else the function's default, that `reference` refers to.
    fn given(&self, reference: &AttributeProto) -> Option<&'a AttributeProto> {
        if reference.ref_attr_name.is_empty() {
            return None;
        }
        let mut candidates = self.node.attribute.iter().chain(&self.function.attribute_proto);
        candidates.find(|given| given.name == reference.ref_attr_name)
    }
}

fn label(node: &NodeProto) -> &str {
    if node.name.is_empty() { &node.op_type } else { &node.name }
}
