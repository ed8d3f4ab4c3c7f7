//! From a function of `prim`, `nn` and `quant` ops to an ONNX model.
//!
//! [`select`] rewrites the function until each op has an operator to stand for it, [`write`] spells those ops as
//! nodes, and [`encode`] streams the model out. Expressions over weights are computed only then, one at a time.
//!
//! An import makes [`assumptions`] about shapes, which the model that it came from does not. So the export checks
//! them, and gives the calls that break one to a fallback: an exact import of the same model, on the same weights.

mod assumptions;
mod defaults;
mod encode;
mod fixed;
mod opset;
mod select;
mod stand_ins;
mod upgrade;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use eggfuse_dialects::loops;
use eggfuse_ir::{Function, Location, Module, Result, WeightSource};

use super::proto::ModelProto;
use super::signature::declared_dims;
use super::{Model, Specialization, import};
use fixed::Fixed;
use opset::Opsets;
use select::Empty;
use write::Initializer;

pub use assumptions::makes_assumptions;
pub use opset::OPSETS;
pub(super) use opset::stays_whole;

/// A part of the name of each operator that a fusion can give.
const FUSED_OPERATORS: [&str; 6] =
    ["Attention", "Gelu", "Normalization", "RotaryEmbedding", "Softmax", "Swish"];

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether ONNX Runtime's own operators may be used.
    pub for_onnx_runtime: bool,
    /// The highest opset to write.
    pub opset: Option<i64>,
    /// Whether nodes are spent on the calls that break an assumption. Otherwise those fail.
    pub fallback: bool,
}

/// What became of a function.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub opset: i64,
    /// Those of the fallback aside.
    pub nodes: usize,
    /// How many `nn` ops of each kind were written as fused operators.
    pub fused: BTreeMap<&'static str, usize>,
    /// How many of each kind were written as their expansions, and why.
    pub expanded: BTreeMap<(&'static str, String), usize>,
    /// What the model checks of shapes.
    pub assumptions: Vec<String>,
    pub fallback: Fallback,
    /// How many nodes have each of [`FUSED_OPERATORS`], those that were handed on included.
    operators: [usize; FUSED_OPERATORS.len()],
    /// How many call the function of a declared op.
    calls: usize,
}

/// What becomes of a call that breaks an assumption.
#[derive(Clone, Debug, Default)]
pub enum Fallback {
    /// It fails, if there is any such call.
    #[default]
    None,
    /// It fails, and this is why there is no fallback.
    Impossible(String),
    /// This many nodes serve it.
    Nodes(usize),
}

impl Report {
    /// Whether it has a fused operator that `other` lacks.
    pub fn fuses_more_than(&self, other: &Report) -> bool {
        self.operators.iter().zip(other.operators).any(|(own, other)| *own > other)
            || self.calls > other.calls
    }
}

/// A function in which each op has an operator.
struct Selected<'a> {
    function: Function,
    fixed: Fixed<'a>,
}

impl<'a> Selected<'a> {
    /// `shares_weights` if a function and its fallback are written together.
    fn new(
        mut function: Function,
        weights: &'a dyn WeightSource,
        shares_weights: bool,
        opsets: &mut Opsets,
        for_onnx_runtime: bool,
        empty: Empty,
    ) -> Result<(Selected<'a>, Report)> {
        let fixed = Fixed::of(&function, weights, shares_weights)?;
        let report = select::select(&mut function, &fixed, opsets, for_onnx_runtime, empty)?;
        // Selection makes new values, and some of those are fixed too.
        Ok((Selected { fixed: Fixed::of(&function, weights, shares_weights)?, function }, report))
    }
}

/// A model that is ready to be written. Its large tensors are not in memory.
pub struct Export<'a> {
    /// Without initialisers.
    model: ModelProto,
    initializers: Vec<Initializer>,
    /// The function, and then its fallback if it has one.
    parts: Vec<Selected<'a>>,
    weights: &'a dyn WeightSource,
    pub report: Report,
}

impl Model {
    /// The same model, with imports that are for writing it back in at most `opset`, and need not run.
    ///
    /// Its initialisers that are inputs are parameters. A node stays opaque if a runtime is better off with it whole,
    /// or if it could only be imported for given inputs.
    pub fn for_export(&self, opset: Option<i64>) -> Result<Model> {
        let inputs = self.inputs_with_defaults().into_iter();
        let model = self.overriding(&Vec::from_iter(inputs.map(|info| &*info.name)))?;
        Ok(Model { export_opset: Some(opset.unwrap_or(i64::MAX)), ..model })
    }

    /// The same model for export, in which a node that would stay whole is spelled in ops if that lets it become
    /// part of a fused op. A trial finds out: `fuse` is given an import with all such nodes spelled out.
    pub fn with_fusable_nodes_opened(self, fuse: impl FnOnce(Module) -> Option<Module>) -> Model {
        let graphs = self.graph().with_subgraphs();
        let nodes = graphs.iter().flat_map(|graph| &graph.node).filter(|node| opset::may_fuse(node));
        let opened: HashSet<Location> = nodes.map(import::location).collect();
        let mut model = Model { opened, ..self };
        let trial = (!model.opened.is_empty())
            .then(|| fuse(model.import(&Specialization::default()).ok()?))
            .flatten();
        let ops = || trial.iter().flat_map(|module| &module.functions).flat_map(Function::all_ops);
        let sources = |are_fused| -> HashSet<&Location> {
            ops().filter(|op| op.kind.is_composite() == are_fused).flat_map(|op| op.loc.parts()).collect()
        };
        let (fused, left) = (sources(true), sources(false));
        // A node that repeats another leaves no trace, whether or not that one fuses.
        model.opened.retain(|node| fused.contains(node) || !(fused.is_empty() || left.contains(node)));
        model
    }

    /// The same model for export, with imports that make no assumption.
    pub fn exact(&self) -> Model {
        Model { is_exact: true, ..self.with_names_apart().unwrap_or_else(|| self.clone()) }
    }

    /// Whether the file gives an axis of `input` a name that another axis of an input has too.
    fn shares_a_name(&self, input: &str) -> bool {
        let names = |info| declared_dims(info).into_iter().flatten().filter_map(|dim| dim.dim_param.as_ref());
        let inputs = &self.graph().input;
        let mut own = inputs.iter().filter(|info| info.name == input).flat_map(names);
        own.any(|own| inputs.iter().flat_map(names).filter(|name| *name == own).nth(1).is_some())
    }

    /// `None` for a model in memory.
    pub fn path(&self) -> Option<&Path> {
        self.storage.path()
    }
}

impl<'a> Export<'a> {
    /// `origin` is the model that `function` was imported from, as [`Model::for_export`] gave it.
    pub fn new(
        function: &Function,
        weights: &'a dyn WeightSource,
        origin: Option<&Model>,
        options: Options,
    ) -> Result<Export<'a>> {
        if let Some(op) = function.all_ops().find(|op| op.kind.dialect() == loops::DIALECT.name) {
            let name = op.kind.name;
            return Err(format!("{name} has no ONNX form: export the model before lowering it").into());
        }
        let mut function = function.clone();
        select::remove_unused(&mut function);
        let mut opsets = Opsets::of(&[&function], origin, options.opset)?;
        let mut functions = vec![function];
        let mut fallback = Fallback::None;
        if let Some(origin) = origin.filter(|_| options.fallback && makes_assumptions(&functions[0])) {
            match fallback_for(&functions[0], origin, options.opset) {
                Ok((exact, for_both)) => {
                    functions.push(exact);
                    opsets = for_both;
                }
                Err(error) => fallback = Fallback::Impossible(error.into_message()),
            }
        }

        let has_fallback = functions.len() > 1;
        let (mut parts, mut reports) = (Vec::new(), Vec::new());
        for function in functions {
            let is_guarded = parts.is_empty() && (has_fallback || !options.fallback);
            let empty = if is_guarded { Empty::Guarded } else { Empty::Padded };
            let (part, report) =
                Selected::new(function, weights, has_fallback, &mut opsets, options.for_onnx_runtime, empty)?;
            parts.push(part);
            reports.push(report);
        }
        let function = &parts[0].function;
        // ONNX Runtime looks inside an `If`, which spares it a copy of each input and output.
        let wants_stand_ins = has_fallback && !options.for_onnx_runtime;
        let stand_ins =
            origin.filter(|_| wants_stand_ins).and_then(|origin| stand_ins::find(function, origin));

        // How a node is spelled depends on the opset, which is known only once every node has had its say.
        write::model(&parts, stand_ins.as_ref(), origin, &mut opsets)?;
        opsets.settle();
        let mut written = write::model(&parts, stand_ins.as_ref(), origin, &mut opsets)?;
        if origin.is_none() {
            written.initializers.extend(defaults::initializers(function, weights)?);
        }
        let nodes = written.model.graph.as_ref().map_or(0, |graph| graph.node_count());
        let operators = function.all_ops().filter_map(|op| op.attrs.get("op_type")?.as_str());
        // One that is handed on may be a step of a norm that did not fuse.
        let operators: Vec<&str> = operators.filter(|name| *name != "BatchNormalization").collect();
        let report = Report {
            opset: opsets.current(),
            nodes: nodes - written.fallback_nodes,
            assumptions: assumptions::described(function),
            fallback: if has_fallback { Fallback::Nodes(written.fallback_nodes) } else { fallback },
            operators: FUSED_OPERATORS
                .map(|part| operators.iter().filter(|name| name.contains(part)).count()),
            calls: function.all_ops().filter(|op| op.kind.is_declared()).count(),
            ..reports.swap_remove(0)
        };
        Ok(Export { model: written.model, initializers: written.initializers, parts, weights, report })
    }
}

/// An exact import of `origin`, and the opsets in which it and `function` can share a model.
fn fallback_for(function: &Function, origin: &Model, cap: Option<i64>) -> Result<(Function, Opsets)> {
    let mut exact = import::import(&origin.exact(), &Specialization::default())?;
    select::remove_unused(&mut exact);
    let mut opsets = Opsets::of(&[function, &exact], Some(origin), cap)?;
    opsets.require("If with branches that differ in shape", 11)?;
    Ok((exact, opsets))
}
