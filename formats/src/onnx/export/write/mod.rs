//! Spelling a function as the graph of a model.

mod checks;
mod control;
mod dims;
mod fallback;
mod function;
mod graph;
mod kernels;
mod opaque;
mod ops;
mod shelter;

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use eggfuse_dialects::prim;
use eggfuse_ir::{
    Attrs, Diagnostic, Dim, Form, Function, Location, Operation, RegionId, Result, Sizes, Symbol, Tensor,
    Type, Value, WeightRef,
};
use indexmap::IndexMap;

use super::Selected;
use super::assumptions::is_guessed;
use super::fixed::Fixed;
use super::opset::Opsets;
use crate::onnx::proto::{
    Dimension, GraphProto, ModelProto, OperatorSetIdProto, TensorProto, TensorShapeProto, TensorType,
    TypeProto, ValueInfoProto,
};
use crate::onnx::{Model, data_type_of, domain};
use function::Functions;
use graph::{Name, Names, Scope};

pub(super) use opaque::opaque_node;

/// The first version of the file format in which a model has functions.
const FUNCTIONS_SINCE: i64 = 8;

pub(super) struct Initializer {
    /// Without its raw data.
    pub proto: TensorProto,
    pub length: usize,
    pub data: Data,
}

impl Initializer {
    pub(super) fn new(name: &str, ty: &Type, data: Data) -> Initializer {
        let sizes = ty.static_sizes().expect("a fixed value or a default has a static shape");
        let proto = TensorProto { raw_data: None, ..TensorProto::new(name, ty.elem(), &sizes, Bytes::new()) };
        Initializer { proto, length: sizes.iter().product::<usize>() * ty.elem().bytes(), data }
    }
}

pub(super) enum Data {
    Bytes(Bytes),
    InFile(WeightRef),
    /// A fixed value of the function at this position.
    Computed(usize, Value),
}

pub(super) struct Written {
    /// Without initialisers.
    pub model: ModelProto,
    pub initializers: Vec<Initializer>,
    pub fallback_nodes: usize,
}

/// The function that is being written, and the names that its values have so far.
struct Frame<'a> {
    /// Its position among the parts.
    part: usize,
    function: &'a Function,
    fixed: &'a Fixed<'a>,
    /// What its dimensions are read from, for each parameter.
    inputs: Vec<Name>,
    values: HashMap<Value, Name>,
    /// What each symbol that a run finds is read from.
    found: HashMap<Symbol, Name>,
    /// Whether the inputs are stand-ins in some calls, so that its symbols are not the model's.
    has_stand_ins: bool,
}

impl<'a> Frame<'a> {
    fn new(parts: &'a [Selected<'a>], part: usize) -> Frame<'a> {
        let Selected { function, fixed } = &parts[part];
        let inputs: Vec<Name> = function.params.iter().map(|param| param.name.to_string()).collect();
        let values = function.body().args.iter().copied().zip(inputs.clone()).collect();
        Frame { part, function, fixed, inputs, values, found: HashMap::new(), has_stand_ins: false }
    }
}

struct Writer<'a> {
    /// The function, and then its fallback if it has one.
    parts: &'a [Selected<'a>],
    frame: Frame<'a>,
    origin: Option<&'a Model>,
    opsets: &'a mut Opsets,
    /// The version of each other domain in use.
    domains: BTreeMap<String, i64>,
    names: Names,
    node_names: Names,
    /// The names of the source's tensors that are set aside for the nodes which compute them.
    unclaimed: HashSet<&'a str>,
    /// The graph being written, after those that enclose it.
    scopes: Vec<Scope>,
    initializers: Vec<Initializer>,
    functions: Functions,
    constants: HashMap<Tensor, Name>,
    /// The large tensors, by the op that each is read with. Both parts share them.
    weights: HashMap<(Attrs, Type), Name>,
    /// For each guessed shape so far, how far the real one is from it.
    misses: Vec<Name>,
    fallback_nodes: usize,
    /// That of the op being written, after which its nodes are named.
    loc: Location,
}

/// `stand_ins` are the shapes of zeros that the first of `parts` can run on, by input name.
pub(super) fn model(
    parts: &[Selected<'_>],
    stand_ins: Option<&IndexMap<String, Sizes>>,
    origin: Option<&Model>,
    opsets: &mut Opsets,
) -> Result<Written> {
    let mut writer = Writer {
        parts,
        frame: Frame::new(parts, 0),
        origin,
        opsets,
        domains: BTreeMap::new(),
        names: Names::default(),
        node_names: Names::default(),
        unclaimed: HashSet::new(),
        scopes: vec![Scope::default()],
        initializers: Vec::new(),
        functions: Functions::default(),
        constants: HashMap::new(),
        weights: HashMap::new(),
        misses: Vec::new(),
        fallback_nodes: 0,
        loc: Location::Unknown,
    };
    let graph = writer.main(stand_ins)?;
    let mut model = match origin {
        Some(origin) => origin.proto.clone(),
        None => ModelProto {
            producer_name: "eggfuse".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            ..ModelProto::default()
        },
    };
    let domains = [(String::new(), writer.opsets.current())].into_iter().chain(writer.domains);
    model.opset_import = domains.map(|(domain, version)| OperatorSetIdProto { domain, version }).collect();
    model.ir_version = model.ir_version.max(writer.opsets.ir_version());
    model.functions = writer.functions.protos;
    if !model.functions.is_empty() {
        model.ir_version = model.ir_version.max(FUNCTIONS_SINCE);
    }
    model.graph = Some(graph);
    Ok(Written { model, initializers: writer.initializers, fallback_nodes: writer.fallback_nodes })
}

impl Writer<'_> {
    fn main(&mut self, stand_ins: Option<&IndexMap<String, Sizes>>) -> Result<GraphProto> {
        let mut graph = self.interface()?;
        for info in graph.input.iter().chain(&graph.output) {
            self.names.reserve(&info.name);
        }
        self.reserve_nested_names()?;
        self.reserve_source_names();
        self.defaults()?;
        let results =
            if self.has_fallback() { self.with_fallback(stand_ins)? } else { self.without_fallback()? };
        self.loc = Location::Unknown;
        let outputs: Vec<&str> = graph.output.iter().map(|info| &*info.name).collect();
        let scope = self.finish(&results, &outputs);
        (graph.node, graph.value_info) = (scope.nodes, scope.infos);
        Ok(graph)
    }

    /// A graph that has only its inputs, its outputs and what describes it.
    fn interface(&self) -> Result<GraphProto> {
        let function = self.frame.function;
        if let Some(origin) = self.origin {
            let graph = origin.graph();
            let params: HashSet<&str> = function.params.iter().map(|param| &*param.name).collect();
            return Ok(GraphProto {
                name: if graph.name.is_empty() { function.name.to_string() } else { graph.name.clone() },
                doc_string: graph.doc_string.clone(),
                metadata_props: graph.metadata_props.clone(),
                input: graph.input.iter().filter(|info| params.contains(&*info.name)).cloned().collect(),
                output: graph.output.clone(),
                ..GraphProto::default()
            });
        }
        let input: Vec<_> = function.typed_params().map(|(param, ty)| value_info(&param.name, ty)).collect();
        let output: Vec<_> =
            function.typed_outputs().map(|(output, ty)| value_info(&output.name, ty)).collect();
        // A name stands for one value in the whole graph.
        let mut named = HashMap::new();
        let values = function.body().args.iter().chain(&function.body().yields);
        for (info, value) in input.iter().chain(&output).zip(values) {
            if info.name.is_empty() || *named.entry(&info.name).or_insert(value) != value {
                let message =
                    format!("expected a name of its own for each input and output, found {:?}", info.name);
                return Err(Diagnostic::at(&function.loc, message));
            }
        }
        Ok(GraphProto { name: function.name.to_string(), input, output, ..GraphProto::default() })
    }

    /// The initialisers that are also inputs.
    fn defaults(&mut self) -> Result<()> {
        let Some(origin) = self.origin else { return Ok(()) };
        let params: HashSet<&str> = self.frame.function.params.iter().map(|param| &*param.name).collect();
        for proto in origin.graph().initializer.iter().filter(|proto| params.contains(&*proto.name)) {
            let name = &proto.name;
            self.hand_on(name, proto).map_err(|error| error.within(format!("the initialiser {name:?}")))?;
        }
        Ok(())
    }

    /// Writes the ops of `region` into the innermost scope, and gives what it yields.
    fn region(&mut self, region: RegionId) -> Result<Vec<Name>> {
        let function = self.frame.function;
        function.ops(region).try_for_each(|op| self.write(op, |w| w.operation(op)))?;
        self.operands(&function[region].yields)
    }

    /// Gives the results of `op` the names that `nodes` gives, unless they are fixed.
    fn write(&mut self, op: &Operation, nodes: impl FnOnce(&mut Self) -> Result<Vec<Name>>) -> Result<()> {
        if op.results.iter().any(|&y| self.frame.fixed.contains(y)) {
            return Ok(());
        }
        self.loc = op.loc.clone();
        let results = nodes(self).map_err(|error| error.or_at(&op.loc))?;
        for (&value, name) in op.results.iter().zip(results).filter(|(_, name)| !name.is_empty()) {
            let ty = self.frame.function.ty(value);
            let name = if is_guessed(op) && ty.is_tensor() { self.checked(name, ty)? } else { name };
            self.describe(&name, ty);
            self.keep_source_name(value, &name);
            self.frame.values.insert(value, name);
        }
        Ok(())
    }

    fn operands(&mut self, values: &[Value]) -> Result<Vec<Name>> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    /// A fixed value becomes an initialiser when a node first reads it.
    fn value(&mut self, value: Value) -> Result<Name> {
        /// No larger tensor is compared with the others.
        const MAX_SHARED: usize = 64;
        if let Some(name) = self.frame.values.get(&value) {
            return Ok(name.clone());
        }
        if !self.frame.fixed.contains(value) {
            return Err("expected a value, found an output that its node leaves out".into());
        }
        let function = self.frame.function;
        let ty = self.frame.function.ty(value);
        let name = if ty.element_count().is_at_most(&MAX_SHARED.into()) {
            self.named_constant(
                self.frame.fixed.tensor(function, value)?,
                function.name_of(value).map(|name| &**name),
            )
        } else {
            self.weight(value)
        };
        self.frame.values.insert(value, name.clone());
        Ok(name)
    }

    fn weight(&mut self, value: Value) -> Name {
        let function = self.frame.function;
        let ty = function.ty(value);
        let source = function.producer(value).filter(|op| op.operands.is_empty());
        let key = source.map(|op| (op.attrs.clone(), ty.clone()));
        if let Some(name) = key.as_ref().and_then(|key| self.weights.get(key)) {
            return name.clone();
        }
        let name = weight_name(function, value).or(function.name_of(value).map(|name| &**name));
        let name = self.names.fresh(name.unwrap_or("constant"));
        self.initializers.push(Initializer::new(&name, ty, Data::Computed(self.frame.part, value)));
        self.weights.extend(key.map(|key| (key, name.clone())));
        name
    }

    fn constant(&mut self, tensor: Tensor) -> Name {
        self.named_constant(tensor, None)
    }

    fn named_constant(&mut self, tensor: Tensor, wanted: Option<&str>) -> Name {
        if let Some(name) = self.constants.get(&tensor) {
            return name.clone();
        }
        let name = self.names.fresh(wanted.unwrap_or("literal"));
        self.initializers.push(Initializer::new(&name, &tensor.ty(), Data::Bytes(tensor.data().clone())));
        self.constants.insert(tensor, name.clone());
        name
    }

    /// Notes that the model uses a domain. `version` counts if the model that it came from does not say.
    fn import_domain(&mut self, name: &str, version: i64) {
        if !domain(name).is_empty() {
            let own = self.origin.and_then(|origin| origin.opsets.get(name));
            self.domains.entry(name.into()).or_insert(own.copied().unwrap_or(version));
        }
    }
}

/// The name of the weight that a fixed value is made from, if that is near.
fn weight_name(function: &Function, value: Value) -> Option<&str> {
    const MAX_DEPTH: usize = 8;
    let size = |x: &&Value| function.ty(**x).element_count().as_usize();
    let sources = std::iter::successors(function.producer(value), |op| {
        function.producer(*op.operands.iter().rev().max_by_key(size)?)
    });
    let name = sources.take(MAX_DEPTH).find(|op| op.is(&prim::WEIGHT))?.attrs.get("name")?.as_str();
    name.filter(|name| !name.is_empty())
}

/// A dimension that is neither a size nor a lone symbol is left unnamed.
fn value_info(name: &str, ty: &Type) -> ValueInfoProto {
    let dimension = |dim: &Dim| Dimension {
        dim_value: dim.as_constant(),
        dim_param: dim.as_symbol().map(ToString::to_string),
        ..Dimension::default()
    };
    let shape = ty.is_tensor().then(|| TensorShapeProto { dim: ty.shape().iter().map(dimension).collect() });
    let tensor_type = Some(TensorType { elem_type: data_type_of(ty.elem()), shape });
    let r#type = (ty.form() != Form::Opaque).then(|| TypeProto { tensor_type, ..TypeProto::default() });
    ValueInfoProto { name: name.into(), r#type, ..ValueInfoProto::default() }
}
