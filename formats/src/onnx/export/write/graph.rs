//! Nodes and their names. A node that is asked for twice is written once.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use eggfuse_ir::{Attr, Attrs, Dim, Form, Location, Result, Type, Value};

use super::{Writer, value_info};
use crate::onnx::proto::{AttributeProto, NodeProto, ValueInfoProto, attribute_type};

/// The name of a value. An empty one leaves an input out.
pub(super) type Name = String;

#[derive(Default)]
pub(super) struct Names {
    /// With the next suffix to try for each.
    taken: HashMap<Name, usize>,
}

impl Names {
    pub(super) fn reserve(&mut self, name: &str) {
        self.taken.entry(name.into()).or_insert(1);
    }

    fn is_free(&self, name: &str) -> bool {
        !self.taken.contains_key(name)
    }

    pub(super) fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = wanted.to_owned();
        while !self.is_free(&name) {
            let suffix = self.taken.entry(wanted.into()).or_insert(1);
            name = format!("{wanted}_{suffix}");
            *suffix += 1;
        }
        self.reserve(&name);
        name
    }
}

/// All that decides what a node computes.
#[derive(PartialEq, Eq, Hash)]
struct Request {
    operator: String,
    inputs: Vec<Name>,
    attrs: Attrs,
}

/// The main graph or a branch.
#[derive(Default)]
pub(super) struct Scope {
    pub nodes: Vec<NodeProto>,
    pub infos: Vec<ValueInfoProto>,
    /// The outputs of each node that was asked for.
    written: HashMap<Request, Vec<Name>>,
    /// The outputs of `nodes`, and whether `infos` has each.
    defined: HashMap<Name, bool>,
    /// What the source calls some of them.
    source_names: HashMap<Name, Name>,
}

impl Writer<'_> {
    /// A node with one output. `op_type` has its domain before it, unless that is ONNX's own.
    pub(super) fn node(&mut self, op_type: &str, inputs: &[impl AsRef<str>], attrs: Attrs) -> Result<Name> {
        Ok(self.node_with_outputs(op_type, inputs, attrs, 1)?.swap_remove(0))
    }

    /// The same, with no attributes.
    pub(super) fn plain(&mut self, op_type: &str, inputs: &[impl AsRef<str>]) -> Result<Name> {
        self.node(op_type, inputs, Attrs::default())
    }

    pub(super) fn node_with_outputs(
        &mut self,
        operator: &str,
        inputs: &[impl AsRef<str>],
        attrs: Attrs,
        outputs: usize,
    ) -> Result<Vec<Name>> {
        let inputs = inputs.iter().map(|name| name.as_ref().to_owned()).collect();
        let request = Request { operator: operator.into(), inputs, attrs };
        if let Some(names) = self.scopes.iter().find_map(|scope| scope.written.get(&request)) {
            return Ok(names.clone());
        }
        self.opsets.admit(operator)?;
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.import_domain(domain, 1);
        let names = self.push(NodeProto {
            op_type: op_type.into(),
            domain: domain.into(),
            input: request.inputs.clone(),
            output: vec!["wanted".into(); outputs],
            attribute: request.attrs.iter().map(|(name, value)| attribute(name, value)).collect(),
            ..NodeProto::default()
        });
        self.scope().written.insert(request, names.clone());
        Ok(names)
    }

    /// Appends `node`, with a fresh name for itself and for each output that it does not leave out.
    pub(super) fn push(&mut self, mut node: NodeProto) -> Vec<Name> {
        let source = self.loc.parts().iter().find_map(|part| match part {
            Location::Node(name) => Some(&**name),
            _ => None,
        });
        let wanted = match (source, &self.loc) {
            (Some(name), Location::Node(_)) => name.to_owned(),
            // Exporters name nodes by path, and a node that replaces several stays in their folder.
            (name, _) => name.unwrap_or_default().trim_end_matches(|c| c != '/').to_owned() + &node.op_type,
        };
        node.name = self.node_names.fresh(&wanted);
        for output in node.output.iter_mut().filter(|name| !name.is_empty()) {
            *output = self.names.fresh(&format!("{}_output", node.name));
            self.scope().defined.insert(output.clone(), false);
        }
        let outputs = node.output.clone();
        self.scope().nodes.push(node);
        outputs
    }

    /// Keeps made-up names clear of those that the source gave to the values which nodes will compute.
    pub(super) fn reserve_source_names(&mut self) {
        let (function, fixed) = (self.frame.function, self.frame.fixed);
        let computed = function.all_ops().flat_map(|op| &op.results).filter(|&&value| !fixed.contains(value));
        for name in computed.filter_map(|&value| function.name_of(value)) {
            if self.names.is_free(name) {
                self.names.reserve(name);
                self.unclaimed.insert(name);
            }
        }
    }

    /// Lets the node's output `name` be called as `value` was in the source, once its scope is finished. A name is
    /// given once, and never to the fallback.
    pub(super) fn keep_source_name(&mut self, value: Value, name: &Name) {
        let Some(wanted) = self.frame.function.name_of(value).filter(|_| self.frame.part == 0) else {
            return;
        };
        let scope = self.scope();
        if scope.defined.contains_key(name)
            && !scope.source_names.contains_key(name)
            && self.unclaimed.remove(&**wanted)
        {
            self.scope().source_names.insert(name.clone(), wanted.to_string());
        }
    }

    /// Records the type of a node's output, which shape inference cannot always work out.
    pub(super) fn describe(&mut self, name: &str, ty: &Type) {
        let info = self.info(name, ty);
        let scope = self.scope();
        if ty.form() != Form::Opaque
            && let Some(is_described @ false) = scope.defined.get_mut(name)
        {
            *is_described = true;
            scope.infos.push(info);
        }
    }

    /// A runtime takes two axes with one name to be equal, which those of a stand-in and its input are not.
    pub(super) fn info(&self, name: &str, ty: &Type) -> ValueInfoProto {
        if !self.frame.has_stand_ins || !ty.is_tensor() {
            return value_info(name, ty);
        }
        let own = |dim: &Dim| {
            dim.as_symbol().map_or_else(|| dim.clone(), |symbol| Dim::symbol(format!("fused_{symbol}")))
        };
        value_info(name, &ty.with_shape(ty.shape().iter().map(own)))
    }

    /// Closes the innermost scope, in which `results` get the names `outputs`.
    pub(super) fn finish(&mut self, results: &[Name], outputs: &[&str]) -> Scope {
        let mut renamed = HashMap::new();
        // An output with the name of an input, or of an earlier output, is there already.
        let function = self.frame.function;
        let mut given: HashSet<&str> = function.params.iter().map(|param| &*param.name).collect();
        for (result, &output) in results.iter().zip(outputs).filter(|(result, output)| result != *output) {
            if !given.insert(output) {
                continue;
            }
            if self.scope().defined.contains_key(result) && !renamed.contains_key(result) {
                renamed.insert(result.clone(), output.to_owned());
                continue;
            }
            let copy = NodeProto {
                name: self.node_names.fresh("Identity"),
                op_type: "Identity".into(),
                input: vec![result.clone()],
                output: vec![output.into()],
                ..NodeProto::default()
            };
            self.scope().nodes.push(copy);
        }
        let mut scope = self.scopes.pop().expect("a graph is open");
        scope.infos.retain(|info| !renamed.contains_key(&info.name));
        for (name, wanted) in scope.source_names.drain() {
            renamed.entry(name).or_insert(wanted);
        }
        scope.infos.iter_mut().for_each(|info| rename(&mut info.name, &renamed));
        for node in &mut scope.nodes {
            rename_reads(node, &renamed);
            node.output.iter_mut().for_each(|name| rename(name, &renamed));
        }
        scope
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a graph is open")
    }
}

/// Renames the inputs of `node`, and what its subgraphs capture.
pub(super) fn rename_reads(node: &mut NodeProto, renamed: &HashMap<Name, Name>) {
    node.input.iter_mut().for_each(|name| rename(name, renamed));
    for graph in node.subgraphs_mut() {
        let mut captured = renamed.clone();
        for name in graph.defined_names() {
            captured.remove(name);
        }
        graph.node.iter_mut().for_each(|node| rename_reads(node, &captured));
        for info in graph.output.iter_mut().chain(&mut graph.value_info) {
            rename(&mut info.name, &captured);
        }
    }
}

fn rename(name: &mut Name, renamed: &HashMap<Name, Name>) {
    if let Some(new) = renamed.get(name) {
        name.clone_from(new);
    }
}

pub(super) fn attribute(name: &str, value: &Attr) -> AttributeProto {
    use attribute_type::{FLOAT, INT, INTS, STRING};
    let named = |r#type| AttributeProto { name: name.into(), r#type, ..AttributeProto::default() };
    match value {
        Attr::Float(_) => AttributeProto { f: value.as_float().map(|x| x as f32), ..named(FLOAT) },
        Attr::Str(text) => AttributeProto { s: Some(Bytes::from(text.to_string())), ..named(STRING) },
        Attr::Bytes(bytes) => AttributeProto { s: Some(bytes.clone()), ..named(STRING) },
        Attr::List(items) => {
            AttributeProto { ints: items.iter().filter_map(Attr::as_int).collect(), ..named(INTS) }
        }
        Attr::Bool(flag) => AttributeProto { i: Some((*flag).into()), ..named(INT) },
        Attr::Int(_) => AttributeProto { i: value.as_int(), ..named(INT) },
    }
}
