//! Small ONNX models, built in place.

use eggfuse_formats::onnx::proto::{
    AttributeProto, Dimension, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TensorType, TypeProto, ValueInfoProto, attribute_type,
};
use eggfuse_ir::Elem;

use crate::models::{floats, uniform};

/// From `"y, z = domain.Operator a b"`.
pub(crate) fn node(text: &str) -> NodeProto {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = words.next().unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    let input = words.map(Into::into).collect();
    let output = outputs.split(", ").map(Into::into).collect();
    NodeProto { input, output, op_type: op_type.into(), domain: domain.into(), ..NodeProto::default() }
}

pub(crate) fn with_ints(mut node: NodeProto, name: &str, ints: &[i64]) -> NodeProto {
    let value =
        AttributeProto { r#type: attribute_type::INTS, ints: ints.into(), ..AttributeProto::default() };
    node.attribute.push(AttributeProto { name: name.into(), ..value });
    node
}

pub(crate) fn with_int(mut node: NodeProto, name: &str, int: i64) -> NodeProto {
    let value = AttributeProto { r#type: attribute_type::INT, i: Some(int), ..AttributeProto::default() };
    node.attribute.push(AttributeProto { name: name.into(), ..value });
    node
}

/// An `If` between two lists of nodes, each of which gives what its last one does.
pub(crate) fn branch(text: &str, arms: [Vec<NodeProto>; 2]) -> NodeProto {
    let [then, otherwise] = arms.map(|nodes| {
        let name = nodes.last().unwrap().output[0].clone();
        GraphProto { output: vec![ValueInfoProto { name, ..Default::default() }], ..graph(&[], nodes, &[]) }
    });
    with_graph(with_graph(node(text), "then_branch", then), "else_branch", otherwise)
}

pub(crate) fn with_graph(mut node: NodeProto, name: &str, graph: GraphProto) -> NodeProto {
    let value = AttributeProto { r#type: attribute_type::GRAPH, g: Some(graph), ..AttributeProto::default() };
    node.attribute.push(AttributeProto { name: name.into(), ..value });
    node
}

/// From `"x f32 batch 4"`.
pub(crate) fn port(text: &str) -> ValueInfoProto {
    let words: Vec<&str> = text.split(' ').collect();
    let dimension = |word: &&str| match word.parse() {
        Ok(size) => Dimension { dim_value: Some(size), ..Dimension::default() },
        Err(_) => Dimension { dim_param: Some((*word).into()), ..Dimension::default() },
    };
    let elem_type = eggfuse_formats::onnx::data_type_of(Elem::from_name(words[1]).unwrap());
    let shape = Some(TensorShapeProto { dim: words[2..].iter().map(dimension).collect() });
    let r#type =
        Some(TypeProto { tensor_type: Some(TensorType { elem_type, shape }), ..TypeProto::default() });
    ValueInfoProto { name: words[0].into(), r#type, ..ValueInfoProto::default() }
}

pub(crate) fn weight(name: &str, sizes: &[usize]) -> TensorProto {
    let bytes: Vec<u8> = floats(&uniform(sizes, 7)).iter().flat_map(|x| x.to_le_bytes()).collect();
    TensorProto::new(name, Elem::F32, sizes, bytes.into())
}

pub(crate) fn integers(name: &str, values: &[i64]) -> TensorProto {
    let bytes: Vec<u8> = values.iter().flat_map(|x| x.to_le_bytes()).collect();
    TensorProto::new(name, Elem::I64, &[values.len()], bytes.into())
}

pub(crate) fn graph(inputs: &[&str], node: Vec<NodeProto>, outputs: &[&str]) -> GraphProto {
    let [input, output] = [inputs, outputs].map(|ports| ports.iter().map(|text| port(text)).collect());
    GraphProto { name: "graph".into(), input, node, output, ..GraphProto::default() }
}

pub(crate) fn model(opset: i64, graph: GraphProto, initializer: Vec<TensorProto>) -> ModelProto {
    let import = |(domain, version): (&str, i64)| OperatorSetIdProto { domain: domain.into(), version };
    let opset_import = [("", opset), ("custom", 3)].map(import).into();
    ModelProto {
        ir_version: 8,
        opset_import,
        graph: Some(GraphProto { initializer, ..graph }),
        ..ModelProto::default()
    }
}
