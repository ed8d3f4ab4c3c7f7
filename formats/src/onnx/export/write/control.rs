//! Nodes with graphs inside: branches, and the nodes that were kept as they came.

use std::collections::HashMap;

use eggfuse_dialects::prim;
use eggfuse_ir::{Attr, Diagnostic, Elem, Operation, RegionId, Result};
use prost::Message;

use super::graph::{Name, Scope, defined_in, rename_reads};
use super::{Writer, value_info};
use crate::onnx::domain;
use crate::onnx::proto::{AttributeProto, GraphProto, NodeProto, attribute_type};

/// The node that a `prim.opaque` holds.
pub(in crate::onnx::export) fn opaque_node(op: &Operation) -> Result<NodeProto> {
    let node = match op.attrs.get("node") {
        Some(Attr::Bytes(bytes)) => NodeProto::decode(bytes.clone()).ok(),
        _ => None,
    };
    let node =
        node.filter(|node| node.op_type == op.attrs.str("op_type") && node.output.len() == op.results.len());
    node.ok_or_else(|| {
        Diagnostic::at(&op.loc, "prim.opaque: expected `node` to be the encoding of this ONNX node")
    })
}

impl Writer<'_> {
    /// Subgraphs of opaque nodes keep their own names, which nothing outside them may have.
    pub(super) fn reserve_nested_names(&mut self) -> Result<()> {
        for op in self.function.all_ops().filter(|op| op.is(&prim::OPAQUE)) {
            let node = opaque_node(op)?;
            let nested = node.subgraphs().flat_map(GraphProto::with_subgraphs);
            nested.flat_map(defined_in).for_each(|name| self.names.reserve(name));
        }
        Ok(())
    }

    pub(super) fn opaque(&mut self, op: &Operation, operands: Vec<Name>) -> Result<Vec<Name>> {
        let mut node = opaque_node(op)?;
        let names = op.attrs.get("names").and_then(Attr::as_list).unwrap_or_default();
        let names: Vec<Name> = names.iter().filter_map(Attr::as_str).map(Name::from).collect();
        if names.len() != operands.len() {
            return Err("prim.opaque: expected a name for each operand".into());
        }
        rename_reads(&mut node, &names.into_iter().zip(operands).collect::<HashMap<_, _>>());
        node.domain = domain(&node.domain).into();
        self.import_domain(&node.domain, op.attrs.int("opset"));
        for inner in node.with_nested() {
            self.import_domain(&inner.domain, 1);
        }
        self.embed_tensors(&mut node)?;
        Ok(self.push(node))
    }

    /// Brings in the external data that a node refers to, whose file the new model does not have.
    fn embed_tensors(&self, node: &mut NodeProto) -> Result<()> {
        for tensor in node.tensors_mut().into_iter().filter(|tensor| tensor.is_external()) {
            let origin = self.origin.ok_or("the node has external data, so export it from its ONNX file")?;
            tensor.embed(origin.storage.data(tensor)?);
        }
        Ok(())
    }

    pub(super) fn branch(&mut self, op: &Operation, mut input: Vec<Name>) -> Result<Vec<Name>> {
        if input.is_empty() {
            let when = self.scalar(op.attrs.dim("when"))?;
            input.push(self.cast(when, Elem::Bool)?);
        }
        let attribute =
            vec![self.arm("then_branch", op.regions[0])?, self.arm("else_branch", op.regions[1])?];
        self.loc = op.loc.clone();
        let output = vec!["wanted".into(); op.results.len()];
        Ok(self.push(NodeProto { op_type: "If".into(), input, output, attribute, ..NodeProto::default() }))
    }

    fn arm(&mut self, name: &str, region: RegionId) -> Result<AttributeProto> {
        self.scopes.push(Scope::default());
        let results = self.region(region)?;
        let types = self.function.types(&self.function[region].yields);
        let output: Vec<_> = types.iter().map(|ty| value_info(&self.names.fresh(name), ty)).collect();
        let scope = self.finish(&results, &Vec::from_iter(output.iter().map(|info| &*info.name)));
        let (node, value_info) = (scope.nodes, scope.infos);
        let graph = GraphProto { name: name.into(), node, output, value_info, ..GraphProto::default() };
        Ok(AttributeProto {
            name: name.into(),
            g: Some(graph),
            r#type: attribute_type::GRAPH,
            ..Default::default()
        })
    }
}
