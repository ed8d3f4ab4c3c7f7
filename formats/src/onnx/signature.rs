//! The inputs and outputs that a graph declares.

use std::collections::{HashMap, HashSet};

use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Shape};

use super::elem_of;
use super::proto::{Dimension, GraphProto, TensorType, ValueInfoProto};

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    /// Every input without a default has one. Any other port may not declare it, or declare one that eggfuse does
    /// not have.
    pub elem: Option<Elem>,
    /// `None` if not even the rank is declared. A dimension with no name gets one of its own.
    pub dims: Option<Shape>,
}

/// The inputs that have no initialiser or are `overridden`, and the outputs.
pub(super) fn ports(graph: &GraphProto, overridden: &HashSet<&str>) -> Result<(Vec<Port>, Vec<Port>)> {
    let dims = graph.input.iter().chain(&graph.output).filter_map(declared_dims).flatten();
    let mut taken: HashSet<String> = dims.filter_map(|dim| dim.dim_param.clone()).collect();
    let initialised: HashSet<&str> = graph.initializer.iter().map(|tensor| &*tensor.name).collect();
    let mut inputs = Vec::new();
    let is_required = |name: &str| !initialised.contains(name) || overridden.contains(name);
    for info in graph.input.iter().filter(|info| is_required(&info.name)) {
        if !initialised.contains(&*info.name) {
            declared_elem(info).map_err(|error| error.within(format!("input {:?}", info.name)))?;
        }
        inputs.push(port(info, &mut taken));
    }
    Ok((inputs, graph.output.iter().map(|info| port(info, &mut taken)).collect()))
}

/// `ports` with a name of its own for each axis that shares one; `None` if none does. No runtime holds a caller to
/// such names, and exporters give one to axes that differ.
pub(super) fn with_names_apart(ports: &[Port]) -> Option<Vec<Port>> {
    let mut counts = HashMap::<&str, usize>::new();
    for symbol in ports.iter().flat_map(|port| port.dims.iter().flatten()).filter_map(Dim::as_symbol) {
        *counts.entry(symbol).or_default() += 1;
    }
    let mut taken = counts.keys().map(ToString::to_string).collect();
    let mut apart = ports.to_vec();
    for port in &mut apart {
        for (axis, dim) in port.dims.iter_mut().flatten().enumerate() {
            if dim.as_symbol().is_some_and(|symbol| counts[&**symbol] > 1) {
                *dim = fresh_dim(&port.name, axis, &mut taken);
            }
        }
    }
    (apart != ports).then_some(apart)
}

pub fn declared_elem(info: &ValueInfoProto) -> Result<Elem> {
    let ty =
        tensor_type(info).ok_or_else(|| Diagnostic::unsupported("unsupported type: expected a tensor"))?;
    elem_of(ty.elem_type.into())
}

pub fn declared_dims(info: &ValueInfoProto) -> Option<&[Dimension]> {
    Some(&tensor_type(info)?.shape.as_ref()?.dim)
}

/// `None` for a dimension with neither a size nor a name. Converters write those in several ways.
pub(super) fn declared_dim(dim: &Dimension) -> Option<Dim> {
    match (dim.dim_value, dim.dim_param.as_deref()) {
        (Some(size @ 0..), _) => Some(size.into()),
        (_, None | Some("" | "?" | "-1" | "None")) => None,
        (_, Some(name)) => Some(Dim::symbol(name)),
    }
}

fn tensor_type(info: &ValueInfoProto) -> Option<&TensorType> {
    info.r#type.as_ref()?.tensor_type.as_ref()
}

fn port(info: &ValueInfoProto, taken: &mut HashSet<String>) -> Port {
    let named = |(axis, dim)| declared_dim(dim).unwrap_or_else(|| fresh_dim(&info.name, axis, taken));
    let dims = declared_dims(info).map(|dims| dims.iter().enumerate().map(named).collect());
    Port { name: info.name.clone(), elem: declared_elem(info).ok(), dims }
}

fn fresh_dim(port: &str, axis: usize, taken: &mut HashSet<String>) -> Dim {
    let mut name = format!("{port}_{axis}");
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    Dim::symbol(name)
}
