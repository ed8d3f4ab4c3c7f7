//! The functions that stand for declared ops.

use std::collections::{HashMap, HashSet};

use eggfuse_dialects::declared::Declared;
use eggfuse_dialects::prim;
use eggfuse_ir::{NoWeights, OpKind, Operation, Result, Sizes, Types};

use super::graph::Name;
use super::{Data, Writer, model};
use crate::onnx::export::Selected;
use crate::onnx::export::select::{Empty, function_body};
use crate::onnx::proto::{AttributeProto, FunctionProto, NodeProto, TensorProto, attribute_type};

const AXES: &str = "axes";

#[derive(Default)]
pub(super) struct Functions {
    pub protos: Vec<FunctionProto>,
    /// The operator for an op on these types, along these axes.
    operators: HashMap<(OpKind, Types, Sizes), String>,
}

impl Writer<'_> {
    pub(super) fn call(&mut self, declared: &Declared, op: &Operation, inputs: &[Name]) -> Result<Name> {
        let key = (op.kind, self.frame.function.types(&op.operands), op.attrs.axes());
        if !self.functions.operators.contains_key(&key) {
            let function = self.function(declared, op, &key.1)?;
            let operator = self.name_function(function);
            self.functions.operators.insert(key.clone(), operator);
        }
        self.node(&self.functions.operators[&key].clone(), inputs, op.attrs.clone())
    }

    /// One op needs several functions if its nodes depend on its types. Those after the first get a number.
    fn name_function(&mut self, mut function: FunctionProto) -> String {
        let opaque =
            self.parts.iter().flat_map(|part| part.function.all_ops()).filter(|op| op.is(&prim::OPAQUE));
        let handed_on: HashSet<_> = opaque
            .filter(|op| op.attrs.str("domain") == function.domain)
            .map(|op| op.attrs.str("op_type"))
            .collect();
        let first = function.name.clone();
        for number in 2.. {
            let protos = &mut self.functions.protos;
            match protos.iter().find(|own| (&own.domain, &own.name) == (&function.domain, &function.name)) {
                Some(own) if *own == function => break,
                None if !handed_on.contains(&*function.name) => {
                    protos.push(function.clone());
                    break;
                }
                _ => function.name = format!("{first}_{number}"),
            }
        }
        format!("{}.{}", function.domain, function.name)
    }

    /// Writes the body as a model of its own. Its initialisers and its last inputs then become `Constant`s.
    fn function(&mut self, declared: &Declared, op: &Operation, types: &Types) -> Result<FunctionProto> {
        let function = function_body(declared, types, &op.attrs)?;
        let (body, _) = Selected::new(function, &NoWeights, false, self.opsets, false, Empty::Padded)?;
        let written = model(std::slice::from_ref(&body), None, None, self.opsets)?;
        let mut graph = written.model.graph.unwrap_or_default();

        let names = declared.numbers.iter();
        let mut constants: Vec<_> = names
            .map(|name| NodeProto::constant(name, reference("value_float", attribute_type::FLOAT, name)))
            .collect();
        let are_axes_shared = declared
            .body()
            .inlined()?
            .calls()
            .all(|call| call.axes().is_none() && Declared::of(call.kind).is_none());
        if are_axes_shared {
            for node in graph.node.iter_mut().filter(|node| node.op_type.starts_with("Reduce")) {
                match node.input.get_mut(1) {
                    Some(axes) => *axes = "/axes".into(),
                    None => node.attribute = vec![reference(AXES, attribute_type::INTS, AXES)],
                }
            }
            constants.push(NodeProto::constant("/axes", reference("value_ints", attribute_type::INTS, AXES)));
        }
        for initializer in written.initializers {
            let data = match initializer.data {
                Data::Bytes(bytes) => bytes,
                Data::Computed(_, value) => body.fixed.tensor(&body.function, value)?.data().clone(),
                Data::InFile(_) => unreachable!("a declaration has no weights"),
            };
            let tensor = TensorProto { raw_data: Some(data), ..initializer.proto.clone() };
            constants
                .push(NodeProto::constant(&initializer.proto.name, AttributeProto::tensor("value", tensor)));
        }
        constants.retain(|constant| graph.node.iter().any(|node| node.input.contains(&constant.output[0])));

        let (domain, name) = declared.name.rsplit_once('.').unwrap_or_default();
        Ok(FunctionProto {
            domain: domain.into(),
            name: name.into(),
            doc_string: declared.to_string(),
            input: declared.operands.iter().map(ToString::to_string).collect(),
            output: graph.output.into_iter().map(|info| info.name).collect(),
            attribute: op.kind.attrs.iter().map(|def| def.name.into()).collect(),
            node: [constants, graph.node].concat(),
            opset_import: written.model.opset_import,
            ..FunctionProto::default()
        })
    }
}

/// An attribute that has the value of the function's attribute `of`.
fn reference(name: &str, r#type: i32, of: &str) -> AttributeProto {
    AttributeProto { name: name.into(), r#type, ref_attr_name: of.into(), ..AttributeProto::default() }
}
