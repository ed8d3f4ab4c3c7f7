//! Writing and running models.

use eggfuse_dialects::reference;
use eggfuse_formats::onnx::proto::*;
use eggfuse_formats::onnx::{ImportError, Model, Specialization, data_type_of};
use eggfuse_ir::{Diagnostic, Elem, Function, Tensor};
use prost::Message;

/// A node from `outputs = Operator inputs`, where `_` leaves one out and the operator may have a domain.
/// It is named after its first output.
pub(crate) fn node(
    text: &str,
    attributes: impl IntoIterator<Item = (&'static str, AttributeProto)>,
) -> NodeProto {
    let names = |text: &str| -> Vec<String> {
        text.split_whitespace().map(|name| if name == "_" { "" } else { name }.into()).collect()
    };
    let (outputs, call) = text.split_once('=').unwrap();
    let (output, mut input) = (names(outputs), names(call));
    let operator = input.remove(0);
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", &operator));
    let attribute =
        attributes.into_iter().map(|(name, value)| AttributeProto { name: name.into(), ..value }).collect();
    NodeProto {
        name: output[0].clone(),
        domain: domain.into(),
        op_type: op_type.into(),
        input,
        output,
        attribute,
        ..NodeProto::default()
    }
}

pub(crate) fn int(value: i64) -> AttributeProto {
    AttributeProto { r#type: attribute_type::INT, i: Some(value), ..AttributeProto::default() }
}

pub(crate) fn list(values: &[i64]) -> AttributeProto {
    AttributeProto { r#type: attribute_type::INTS, ints: values.into(), ..AttributeProto::default() }
}

pub(crate) fn float(value: f32) -> AttributeProto {
    AttributeProto { r#type: attribute_type::FLOAT, f: Some(value), ..AttributeProto::default() }
}

pub(crate) fn text(value: &'static str) -> AttributeProto {
    AttributeProto { r#type: attribute_type::STRING, s: Some(value.into()), ..AttributeProto::default() }
}

pub(crate) fn subgraph(graph: Graph) -> AttributeProto {
    AttributeProto { r#type: attribute_type::GRAPH, g: Some(graph.0), ..AttributeProto::default() }
}

pub(crate) fn floats(sizes: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_values(Elem::F32, sizes, values).unwrap()
}

pub(crate) fn ints(sizes: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_values(Elem::I64, sizes, values).unwrap()
}

/// 0, 1, 2 and so on.
pub(crate) fn counting(sizes: &[usize]) -> Tensor {
    Tensor::from_fn(Elem::F32, sizes, |at| at as f64).unwrap()
}

/// Irregular floats from -1 to 1.
pub(crate) fn wavy(sizes: &[usize], seed: usize) -> Tensor {
    Tensor::from_fn(Elem::F32, sizes, |at| (((at + 1) * (at + seed)) as f64).sin()).unwrap()
}

pub(crate) fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.iter().map(|element| element.to_f64()).collect()
}

#[track_caller]
pub(crate) fn assert_close(found: &Tensor, expected: &Tensor) {
    let is_close = numbers(found).iter().zip(numbers(expected)).all(|(a, b)| (a - b).abs() <= 1e-5);
    assert!(found.ty() == expected.ty() && is_close, "expected {expected:?}, found {found:?}");
}

#[derive(Clone, Default)]
pub(crate) struct Graph(pub GraphProto);

impl Graph {
    /// `dims` are sizes or names, as in `"batch 4"`.
    pub(crate) fn input(mut self, name: &str, elem: Elem, dims: &str) -> Graph {
        let dim = dims.split_whitespace().map(|dim| match dim.parse() {
            Ok(size) => Dimension { dim_value: Some(size), ..Dimension::default() },
            Err(_) => Dimension { dim_param: Some(dim.into()), ..Dimension::default() },
        });
        let shape = Some(TensorShapeProto { dim: dim.collect() });
        let tensor_type = Some(TensorType { elem_type: data_type_of(elem), shape });
        let r#type = Some(TypeProto { tensor_type, ..TypeProto::default() });
        self.0.input.push(ValueInfoProto { name: name.into(), r#type, ..ValueInfoProto::default() });
        self
    }

    pub(crate) fn stored(mut self, name: &str, tensor: &Tensor) -> Graph {
        self.0.initializer.push(TensorProto::new(name, tensor.elem(), tensor.sizes(), tensor.data().clone()));
        self
    }

    /// An i64 vector.
    pub(crate) fn vector(self, name: &str, values: &[i64]) -> Graph {
        self.stored(name, &ints(&[values.len()], values))
    }

    pub(crate) fn node(self, text: &str) -> Graph {
        self.node_with(text, [])
    }

    pub(crate) fn node_with(
        mut self,
        text: &str,
        attributes: impl IntoIterator<Item = (&'static str, AttributeProto)>,
    ) -> Graph {
        self.0.node.push(node(text, attributes));
        self
    }

    pub(crate) fn outputs(mut self, names: &str) -> Graph {
        let info = |name: &str| ValueInfoProto { name: name.into(), ..ValueInfoProto::default() };
        self.0.output.extend(names.split_whitespace().map(info));
        self
    }

    pub(crate) fn proto(self, opset: i64) -> ModelProto {
        let import = |domain: &str, version| OperatorSetIdProto { domain: domain.into(), version };
        let opset_import = vec![import("", opset), import("com.microsoft", 1)];
        ModelProto { ir_version: 10, graph: Some(self.0), opset_import, ..ModelProto::default() }
    }

    pub(crate) fn model(self, opset: i64) -> Model {
        Model::from_bytes(self.proto(opset).encode_to_vec()).unwrap()
    }
}

/// The model with every dimension symbolic.
pub(crate) fn general(model: &Model) -> Function {
    model.import(&Specialization::default()).unwrap().functions.remove(0)
}

/// Runs the general import. The error is as a user sees it.
pub(crate) fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    reference::run(&general(model), inputs, &*model.weights()).map_err(|error| error.to_string())
}

/// Runs the general import if it serves the inputs, and otherwise one for their shapes.
pub(crate) fn run_any_shape(model: &Model, inputs: &[Tensor]) -> Vec<Tensor> {
    let attempt = |given: &Specialization| {
        let module = model.import(given).map_err(Diagnostic::from)?;
        reference::run(&module.functions[0], inputs, &*model.weights())
    };
    let shapes = model.inputs().iter().zip(inputs).map(|(port, x)| (port.name.clone(), x.sizes().into()));
    let exact = Specialization { shapes: shapes.collect(), ..Specialization::default() };
    attempt(&Specialization::default()).or_else(|_| attempt(&exact)).unwrap()
}

/// Why the model does not import.
pub(crate) fn refusal(model: &Model, given: &Specialization) -> String {
    match model.import(given) {
        Err(ImportError::Invalid(error)) => error.to_string(),
        other => panic!("expected a refusal, found {other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_says(found: &str, expected: &str) {
    assert!(found.contains(expected), "expected {expected:?} in {found:?}");
}

/// The first output of one node, whose inputs are constants called `a`, `b`, `c` and so on.
pub(crate) fn apply<const N: usize>(
    opset: i64,
    call: &str,
    attributes: [(&'static str, AttributeProto); N],
    inputs: &[Tensor],
) -> Tensor {
    let graph = inputs
        .iter()
        .zip('a'..)
        .fold(Graph::default(), |graph, (x, name)| graph.stored(&name.to_string(), x));
    run(&graph.node_with(&format!("y = {call}"), attributes).outputs("y").model(opset), &[])
        .unwrap()
        .remove(0)
}
