//! From an ONNX graph to a function over symbolic dimensions.
//!
//! Every node becomes ops, those that compute shapes too. [`known`] evaluates such ops on dimensions, so an
//! operator that needs a shape just asks for its operand's value. What cannot be proved about dimensions is
//! taken to be the usual case and guarded, by [`assume`]. An exact import keeps such a node opaque instead.

mod assume;
mod branch;
mod found;
mod known;
mod narrow;
mod node;
mod opaque;
mod order;
mod patterns;
mod repeat;
mod symbolic;

use std::collections::{HashMap, HashSet};

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::quant::Format;
use eggfuse_ir::{
    Builder, Cause, Diagnostic, Function, Interrupt, Location, MAX_SYMBOLS, RegionId, Result, Symbol, Tensor,
    Type, Value, WeightRef, attrs, show_shape,
};
use indexmap::IndexSet;

use super::proto::{GraphProto, NodeProto, TensorProto, ValueInfoProto};
use super::{ImportError, Model, Port, Specialization, domain, ops};
use assume::{Assumptions, Lessons};
use known::Known;
use patterns::{alternation, is_pattern};

pub(super) use node::Node;
pub(super) use repeat::Turn;

/// A tensor with more elements stays in its file.
pub(super) const MAX_INLINED_ELEMENTS: usize = 64;
/// A pass that finds dimensions to be equal is done again, so that the whole graph spells them one way.
const MAX_PASSES: usize = 3;

pub(super) fn import(model: &Model, given: &Specialization) -> Result<Function, ImportError> {
    let as_named = import_in_passes(model, given);
    let Err(ImportError::Invalid(_)) = as_named else { return as_named };
    // That two axes with one name have one size is a guess too.
    match model.with_names_apart().map(|apart| import_in_passes(&apart, given)) {
        None | Some(Err(ImportError::Invalid(_))) => as_named,
        Some(apart) => apart,
    }
}

fn import_in_passes(model: &Model, given: &Specialization) -> Result<Function, ImportError> {
    let mut lessons = Lessons::default();
    let mut pass = 1;
    loop {
        let mut function = Function::new("main");
        let mut importer = Importer::new(model, &mut function, lessons);
        if let Err(error) = importer.main(given) {
            let is_too_symbolic = given.shapes.is_empty() && error.cause == Cause::TooSymbolic;
            let has_found =
                !importer.found.is_empty() && matches!(error.cause, Cause::Model | Cause::TooSymbolic);
            let own = match error {
                _ if is_too_symbolic => ImportError::NeedsShapes,
                // The node may fit the values that the sizes were to be found from.
                error if has_found => ImportError::Misguessed(error),
                error => ImportError::Invalid(error),
            };
            return Err(importer.need.unwrap_or(own));
        }
        if !importer.has_learned || pass == MAX_PASSES {
            function.remove_dead_ops();
            function.verify().map_err(ImportError::Invalid)?;
            return Ok(function);
        }
        lessons = importer.lessons;
        pass += 1;
    }
}

/// A node's name, or else its operator and first output.
pub(super) fn node_name(node: &NodeProto) -> String {
    match (&*node.name, node.output.first()) {
        ("", Some(output)) => format!("{}:{output}", node.op_type),
        (name, _) => name.into(),
    }
}

pub(super) fn location(node: &NodeProto) -> Location {
    Location::Node(node_name(node).into())
}

/// `error` as that of `node`, unless it is that of a node in a subgraph.
fn attributed(error: Diagnostic, node: &NodeProto) -> Diagnostic {
    let loc = location(node);
    let error = error.or_at(&loc);
    if error.loc == loc { error.within(&node.op_type) } else { error }
}

pub(super) struct Importer<'a> {
    model: &'a Model,
    b: Builder<'a>,
    /// The graph being imported, after those that enclose it.
    scopes: Vec<Scope<'a>>,
    /// The symbols of sizes and flags, in order of appearance.
    symbols: IndexSet<Symbol>,
    /// Those that the run binds.
    found: HashSet<Symbol>,
    assumptions: Assumptions,
    lessons: Lessons,
    /// Whether this pass added to `lessons`.
    has_learned: bool,
    /// `None` for a value that was found not to be known.
    known: HashMap<Value, Option<Known>>,
    /// What comes from an opaque op, whose types are only hints.
    doubtful: HashSet<Value>,
    /// The values whose declared shapes are taken as a guess: those of the main graph that a node reads.
    guessable: HashSet<&'a str>,
    /// The `If`s and `Loop`s whose graphs cannot be regions, each by the address of its first.
    inlined: HashSet<*const GraphProto>,
    /// The nodes that the bodies of loops have come to, counted each time that one is imported.
    repeated_nodes: usize,
    /// The values whose integers are narrower than a byte.
    narrow: HashMap<String, &'static Format>,
    /// Whether a size may be left for the run to find.
    finds_sizes: bool,
    /// What would cure the error that is being returned.
    need: Option<ImportError>,
}

struct Scope<'a> {
    region: RegionId,
    values: HashMap<&'a str, Value>,
    /// Each becomes a value when it is first used.
    initializers: HashMap<&'a str, &'a TensorProto>,
    /// The values that the graph's outputs depend on.
    needed: HashSet<&'a str>,
    /// The types that the graph declares.
    hints: HashMap<&'a str, &'a ValueInfoProto>,
}

impl<'a> Importer<'a> {
    fn new(model: &'a Model, function: &'a mut Function, lessons: Lessons) -> Importer<'a> {
        let readers = model.graph().node.iter().filter(|_| !model.is_exact);
        Importer {
            model,
            b: Builder::new(function),
            scopes: Vec::new(),
            symbols: IndexSet::new(),
            found: HashSet::new(),
            assumptions: Assumptions::unconditional(),
            lessons,
            has_learned: false,
            known: HashMap::new(),
            doubtful: HashSet::new(),
            guessable: readers.flat_map(order::reads).collect(),
            inlined: HashSet::new(),
            repeated_nodes: 0,
            narrow: HashMap::new(),
            finds_sizes: false,
            need: None,
        }
    }

    fn main(&mut self, given: &Specialization) -> Result<()> {
        let model = self.model;
        self.finds_sizes = !given.fixes_sizes && !model.is_for_export();
        let mut inputs = HashMap::new();
        for port in model.inputs() {
            let ty = self.parameter_type(port, given)?;
            self.symbols.extend(ty.shape().iter().filter_map(|dim| dim.as_symbol().cloned()));
            let parameter = self.b.function.add_param(&*port.name, ty);
            let constant = given.values.get(&port.name).map(|tensor| self.b.constant(tensor)).transpose()?;
            inputs.insert(&*port.name, constant.unwrap_or(parameter));
        }
        if self.symbols.len() > MAX_SYMBOLS {
            return Err(self.needs(ImportError::NeedsShapes));
        }
        self.recall_lessons();
        for (value, port) in self.graph(model.graph(), inputs)?.into_iter().zip(model.outputs()) {
            self.b.function.add_output(&*port.name, value);
        }
        Ok(())
    }

    fn parameter_type(&mut self, port: &Port, given: &Specialization) -> Result<Type> {
        let name = &port.name;
        let Some(elem) = port.elem else {
            let refusal = || Diagnostic::unsupported(format!("input {name:?}: unsupported element type"));
            return self.model.is_for_export().then(Type::opaque).ok_or_else(refusal);
        };
        let value = given.values.get(name);
        let sizes = value.map(|tensor| tensor.sizes()).or(given.shapes.get(name).map(|sizes| &sizes[..]));
        let ty = match (sizes, &port.dims) {
            (Some(sizes), _) => {
                Type::tensor(value.map_or(elem, |tensor| tensor.elem()), sizes.iter().copied())
            }
            (None, Some(dims)) => Type::tensor(elem, dims),
            (None, None) if self.model.is_for_export() => return Ok(Type::unranked(elem)),
            (None, None) => return Err(self.needs(ImportError::NeedsShapes)),
        };
        let declared = port.dims.as_deref().unwrap_or(ty.shape());
        let sizes_fit = declared.iter().zip(ty.shape()).all(|(a, b)| a == b || a.as_constant().is_none());
        if ty.elem() != elem || declared.len() != ty.rank() || !sizes_fit {
            let expected = Type::tensor(elem, declared);
            return Err(format!("input {name:?}: expected {expected}, found {ty}").into());
        }
        ty.check_limits()
            .map_err(|error| error.within(format!("input {name:?} {}", show_shape(declared))))?;
        Ok(ty)
    }

    /// Imports the nodes of `graph` into the builder's region, and gives its outputs.
    fn graph(&mut self, graph: &'a GraphProto, inputs: HashMap<&'a str, Value>) -> Result<Vec<Value>> {
        if !graph.sparse_initializer.is_empty() {
            return Err("sparse initialisers are not supported".into());
        }
        let (nodes, needed) = order::needed(graph, order::sorted(graph)?);
        self.scopes.push(Scope {
            region: self.b.region,
            values: inputs,
            initializers: graph.initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect(),
            needed,
            hints: graph.value_info.iter().chain(&graph.output).map(|info| (&*info.name, info)).collect(),
        });
        let outputs = nodes.into_iter().try_for_each(|node| self.node(node)).and_then(|()| {
            self.b.loc = Location::Unknown;
            let output =
                |name| self.lookup(name).and_then(|value| self.expect_whole_bytes(name).map(|()| value));
            graph.output.iter().map(|output| &*output.name).map(output).collect()
        });
        self.scopes.pop();
        outputs
    }

    fn node(&mut self, proto: &'a NodeProto) -> Result<()> {
        Interrupt::CURRENT.check()?;
        self.b.loc = location(proto);
        let results = self.results(proto).map_err(|error| attributed(error, proto))?;
        for (name, value) in proto.output.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            self.b.function.suggest_name(value, name.as_str().into());
            self.scopes.last_mut().expect("a graph is open").values.insert(name, value);
        }
        Ok(())
    }

    fn results(&mut self, proto: &'a NodeProto) -> Result<Vec<Value>> {
        let opset = self.model.opset(proto);
        let operator = ops::find(domain(&proto.domain), &proto.op_type, opset);
        let Some(operator) =
            operator.filter(|operator| !(operator.is_only_run && self.model.is_for_export()))
        else {
            return self.opaque(proto);
        };
        let lookup = |name: &'a String| (!name.is_empty()).then(|| self.lookup(name)).transpose();
        let inputs: Vec<_> = proto.input.iter().map(lookup).collect::<Result<_>>()?;
        if !inputs.iter().flatten().all(|&input| self.b.function.ty(input).is_tensor()) {
            return self.opaque(proto);
        }
        self.follow_narrow(proto)?;
        let is_doubtful = inputs.iter().flatten().any(|input| self.doubtful.contains(input));
        let is_symbolic = inputs.iter().flatten().any(|&input| self.b.ty(input).static_sizes().is_none());
        let built =
            self.unless_guessing(|importer| Node::new(importer, proto, opset, inputs).build(operator));
        let results = match built {
            Some(Ok(results)) => results,
            Some(Err(error)) if !self.may_stay_opaque(&error, is_doubtful, is_symbolic) => {
                self.suspect_guesses(&error, proto);
                return Err(error);
            }
            _ => {
                self.need = None;
                return self.opaque(proto);
            }
        };
        let results = results.into_iter().map(|value| self.folded(value)).collect::<Result<Vec<_>>>()?;
        let results = self.whole_for_export(proto, results)?;
        if is_doubtful {
            self.doubtful.extend(&results);
        }
        Ok(results)
    }

    /// The value called `name`, with its dimensions spelled as they now are.
    fn lookup(&mut self, name: &'a str) -> Result<Value> {
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(&value) = scope.values.get(name) {
                return self.respelled(value);
            }
            if let Some(&tensor) = scope.initializers.get(name) {
                let region = std::mem::replace(&mut self.b.region, scope.region);
                let value = self.stored(tensor, name);
                self.b.region = region;
                let value = value.map_err(|error| error.within(format!("the initialiser {name:?}")))?;
                self.b.function.suggest_name(value, name.into());
                self.scopes[depth].values.insert(name, value);
                return Ok(value);
            }
        }
        Err(format!("no input, initialiser or node gives the value {name:?}").into())
    }

    /// A small tensor as a constant, and a large one as a reference to its file.
    fn stored(&mut self, proto: &TensorProto, name: &str) -> Result<Value> {
        if self.model.is_for_export() && super::elem_of(proto.data_type.into()).is_err() {
            return self.opaque_constant(proto);
        }
        if let Some(format) = super::tensors::format_of(proto.data_type.into()) {
            return self.stored_narrow(proto, format, name);
        }
        let storage = &self.model.storage;
        let Some(place) = storage.place(proto)? else { return self.b.constant(&proto.to_tensor()?) };
        let (elem, sizes) = proto.layout()?;
        let head =
            |count: usize| storage.remembered(&WeightRef { length: count * elem.bytes(), ..place.clone() });
        let count = place.length / elem.bytes();
        if count <= MAX_INLINED_ELEMENTS || is_pattern(elem, count, head)? {
            return self.b.constant(&Tensor::new(elem, &sizes, head(count)?)?);
        }
        let alternates = alternation(elem, &sizes, head);
        let attrs = attrs! { file: place.file, offset: place.offset, name: name }
            .with_optional("alternates", alternates);
        self.b.typed_op(&prim::WEIGHT, &[], attrs, Type::tensor(elem, sizes))
    }

    /// The error to return when `need` would let the import go on.
    fn needs(&mut self, need: ImportError) -> Diagnostic {
        self.need = Some(need.clone());
        need.into()
    }
}
