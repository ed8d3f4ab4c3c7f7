//! The nodes that were kept as they came.

use std::collections::HashMap;

use eggfuse_dialects::prim;
use eggfuse_ir::{Attr, Diagnostic, Dim, Operation, Result, Type, Value};
use prost::Message;

use super::graph::{Name, attribute, rename_reads};
use super::shelter::is_unexplained;
use super::{Data, Initializer, Writer};
use crate::onnx::domain;
use crate::onnx::export::opset::{opset_of, upgrades};
use crate::onnx::export::upgrade::Upgrade;
use crate::onnx::proto::{GraphProto, NodeProto, TensorProto, data_location};
use crate::onnx::storage::Storage;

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
        for op in self.parts.iter().flat_map(|part| part.function.all_ops()).filter(|op| op.is(&prim::OPAQUE))
        {
            let node = opaque_node(op)?;
            let nested = node.subgraphs().flat_map(GraphProto::with_subgraphs);
            nested.flat_map(GraphProto::defined_names).for_each(|name| self.names.reserve(name));
        }
        Ok(())
    }

    pub(super) fn opaque(&mut self, op: &Operation, operands: Vec<Name>) -> Result<Vec<Name>> {
        let mut node = opaque_node(op)?;
        if let Some(tensor) = node.find_attribute("value").and_then(|value| value.t.as_ref())
            && (&*node.op_type, domain(&node.domain)) == ("Constant", "")
        {
            return Ok(vec![self.opaque_weight(op, tensor)?]);
        }
        let names = op.attrs.get("names").and_then(Attr::as_list).unwrap_or_default();
        let names: Vec<Name> = names.iter().filter_map(Attr::as_str).map(Name::from).collect();
        if names.len() != operands.len() {
            return Err("prim.opaque: expected a name for each operand".into());
        }
        let operands =
            op.operands.iter().zip(operands).map(|(&value, name)| self.operand_of(op, value, name));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        rename_reads(&mut node, &names.into_iter().zip(operands).collect::<HashMap<_, _>>());
        node.domain = domain(&node.domain).into();
        self.import_domain(&node.domain, op.attrs.int("opset"));
        for inner in node.with_nested() {
            self.import_domain(&inner.domain, 1);
        }
        self.embed_tensors(&mut node)?;
        if let Some(own) = opset_of(op, self.origin) {
            let before = self.upgrade(&mut node, own)?;
            self.scope().nodes.extend(before);
        }
        Ok(self.push(node))
    }

    /// A runtime infers the shapes that an opaque node gives from those of its operands. So `value`, which is called
    /// `name`, must not seem to have a shape that it has only in some calls.
    fn operand_of(&mut self, op: &Operation, value: Value, name: Name) -> Result<Name> {
        let function = self.frame.function;
        let ty = function.ty(value);
        let Some(origin) = self.origin.filter(|_| ty.rank() > 0 && !self.frame.fixed.contains(value)) else {
            return Ok(name);
        };
        if origin.is_exact || self.frame.part > 0 {
            let is_input = function.producer(value).is_none();
            return if is_input && origin.shares_a_name(&name) {
                self.with_own_names(name, ty)
            } else {
                Ok(name)
            };
        }
        let symbol =
            function.typed_params().flat_map(|(_, ty)| ty.shape()).find(|dim| dim.as_symbol().is_some());
        match symbol {
            Some(symbol) if self.has_fallback() && is_unexplained(function, op) => {
                self.of_unknown_rank(name, symbol)
            }
            _ => Ok(name),
        }
    }

    /// ONNX Runtime gives one buffer to two values whose axes have the same names.
    fn with_own_names(&mut self, x: Name, ty: &Type) -> Result<Name> {
        let same_sizes = self.integers(&vec![0; ty.rank()])?;
        let renamed = self.plain("Reshape", &[x, same_sizes])?;
        self.describe(&renamed, ty);
        Ok(renamed)
    }

    /// A node that no call can run under the assumptions would keep the model from loading, and its fallback with it.
    /// `symbol` is any size that only a run knows.
    fn of_unknown_rank(&mut self, x: Name, symbol: &Dim) -> Result<Name> {
        let size = self.vector(std::slice::from_ref(symbol))?;
        let bounds =
            [self.plain("Shape", &[&x])?, self.plain("Sub", &[&size, &size])?, self.integers(&[i64::MAX])?];
        let sizes = self.plain("Slice", &bounds)?;
        self.plain("Reshape", &[x, sizes])
    }

    /// Respells a node of opset `own`, and those nested in it, for the current one. Gives the nodes to go before it.
    fn upgrade(&mut self, node: &mut NodeProto, own: i64) -> Result<Vec<NodeProto>> {
        for graph in node.subgraphs_mut() {
            for mut inner in std::mem::take(&mut graph.node) {
                graph.node.extend(self.upgrade(&mut inner, own)?);
                graph.node.push(inner);
            }
        }
        let mut before = Vec::new();
        for upgrade in upgrades(node, own, self.opsets.current()) {
            match upgrade {
                Upgrade::Move(moved, dropped) => {
                    let values = moved.iter().map_while(|name| node.find_attribute(name));
                    let lists: Vec<Vec<i64>> =
                        values.map(|value| value.i.into_iter().chain(value.ints.clone()).collect()).collect();
                    for list in lists.iter().take_while(|list| !list.is_empty()) {
                        node.input.push(self.integers(list)?);
                    }
                    node.attribute.retain(|own| !moved.iter().chain(dropped).any(|name| *name == own.name));
                }
                Upgrade::CountParts if node.input.iter().skip(1).all(String::is_empty) => {
                    node.attribute.push(attribute("num_outputs", &node.output.len().into()));
                }
                Upgrade::CountParts => {}
                Upgrade::Flatten => before = self.over_flattened(node),
            }
        }
        Ok(before)
    }

    /// Makes `node` the reshape that undoes a flattening, and gives the nodes that do its work between the two.
    fn over_flattened(&mut self, node: &mut NodeProto) -> Vec<NodeProto> {
        let axis = node.find_attribute("axis").map_or(1, |axis| axis.i());
        if axis == -1 {
            return Vec::new();
        }
        let mut step = |op_type: &str, input: &[Name], axis: Option<i64>| {
            let name = self.node_names.fresh(op_type);
            let output = vec![self.names.fresh(&format!("{name}_output"))];
            let attribute = axis.iter().map(|&axis| attribute("axis", &axis.into())).collect();
            NodeProto {
                name,
                op_type: op_type.into(),
                input: input.into(),
                output,
                attribute,
                ..NodeProto::default()
            }
        };
        let (shape, rows) = (step("Shape", &node.input, None), step("Flatten", &node.input, Some(axis)));
        let result = step(&node.op_type, &rows.output, Some(1));
        node.op_type = "Reshape".into();
        node.input = [&result.output[..], &shape.output].concat();
        node.attribute =
            Vec::from_iter((self.opsets.current() >= 14).then(|| attribute("allowzero", &true.into())));
        vec![shape, rows, result]
    }

    /// The initialiser for a tensor of a type that eggfuse does not have.
    fn opaque_weight(&mut self, op: &Operation, tensor: &TensorProto) -> Result<Name> {
        let key = (op.attrs.clone(), Type::opaque());
        if let Some(name) = self.weights.get(&key) {
            return Ok(name.clone());
        }
        let name = self.names.fresh(if tensor.name.is_empty() { "constant" } else { &tensor.name });
        self.hand_on(&name, tensor)?;
        self.weights.insert(key, name.clone());
        Ok(name)
    }

    /// Stores a tensor of any type, with its data encoded as it came.
    pub(super) fn hand_on(&mut self, name: &str, tensor: &TensorProto) -> Result<()> {
        let mut proto = TensorProto { name: name.into(), ..tensor.clone() };
        let place = tensor.is_external().then(|| self.storage()?.place(tensor)).transpose()?.flatten();
        let bytes = proto.raw_data.take().unwrap_or_default();
        (proto.data_location, proto.external_data) = (data_location::DEFAULT, Vec::new());
        self.initializers.push(match place {
            Some(place) => Initializer { proto, length: place.length, data: Data::InFile(place) },
            None => Initializer { proto, length: bytes.len(), data: Data::Bytes(bytes) },
        });
        Ok(())
    }

    fn storage(&self) -> Result<&Storage> {
        Ok(&self.origin.ok_or("the node has external data, so export it from its ONNX file")?.storage)
    }

    /// Brings in the external data that a node refers to, whose file the new model does not have.
    fn embed_tensors(&self, node: &mut NodeProto) -> Result<()> {
        for tensor in node.tensors_mut().into_iter().filter(|tensor| tensor.is_external()) {
            tensor.embed(self.storage()?.data(tensor)?);
        }
        Ok(())
    }
}
