//! A model's inputs, outputs and metadata, as ONNX Runtime reports them.

use std::collections::HashMap;

use eggfuse::{Dimension, TensorInfo};
use eggfuse_formats::onnx::{self, proto};
use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub(crate) enum Size {
    Fixed(usize),
    Named(String),
}

/// A name, NumPy's name for the element type, and the shape, in which `None` is a size with no name.
pub(crate) type Port = (String, String, Option<Vec<Option<Size>>>);

#[derive(IntoPyObject)]
pub(crate) struct Metadata<'a> {
    producer_name: &'a str,
    graph_name: &'a str,
    domain: &'a str,
    description: &'a str,
    graph_description: &'a str,
    version: i64,
    custom_metadata_map: HashMap<&'a str, &'a str>,
}

impl Metadata<'_> {
    pub(crate) fn of(model: &onnx::Model) -> Metadata<'_> {
        let (proto, graph) = (model.proto(), model.graph());
        Metadata {
            producer_name: &proto.producer_name,
            graph_name: &graph.name,
            domain: &proto.domain,
            description: &proto.doc_string,
            graph_description: &graph.doc_string,
            version: proto.model_version,
            custom_metadata_map: proto
                .metadata_props
                .iter()
                .map(|entry| (&*entry.key, &*entry.value))
                .collect(),
        }
    }
}

/// A shape is as the model's file has it among `declared`, and otherwise as eggfuse found it.
pub(crate) fn described(infos: &[TensorInfo], declared: Option<&[proto::ValueInfoProto]>) -> Vec<Port> {
    let declared: HashMap<_, _> = declared.into_iter().flatten().map(|info| (&*info.name, info)).collect();
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Some(Size::Fixed(*size)),
        symbolic => Some(Size::Named(symbolic.to_string())),
    };
    let shape = |info: &TensorInfo| {
        let own = declared.get(info.name()).and_then(|info| declared_shape(info));
        own.or_else(|| info.shape().map(|shape| shape.iter().map(size).collect()))
    };
    infos.iter().map(|info| (info.name().into(), info.dtype().to_string(), shape(info))).collect()
}

pub(crate) fn defaults(model: &onnx::Model) -> Vec<Port> {
    let port = |info: &proto::ValueInfoProto| {
        let dtype = eggfuse::DType::of(onnx::declared_elem(info).ok()?);
        Some((info.name.clone(), dtype.to_string(), declared_shape(info)))
    };
    model.inputs_with_defaults().into_iter().filter_map(port).collect()
}

fn declared_shape(info: &proto::ValueInfoProto) -> Option<Vec<Option<Size>>> {
    let size = |dim: &proto::Dimension| {
        let fixed = dim.dim_value.and_then(|size| size.try_into().ok()).map(Size::Fixed);
        fixed.or_else(|| dim.dim_param.clone().filter(|name| !name.is_empty()).map(Size::Named))
    };
    Some(onnx::declared_dims(info)?.iter().map(size).collect())
}
