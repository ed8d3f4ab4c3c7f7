//! From a function of `prim` and `nn` ops to an ONNX model.
//!
//! [`select`] rewrites the function until each op has an operator to stand for it, [`write`] spells those ops as
//! nodes, and [`encode`] streams the model out. Expressions over weights are computed only then, one at a time.

mod defaults;
mod encode;
mod fixed;
mod opset;
mod select;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use eggfuse_dialects::{nn, prim};
use eggfuse_ir::{Function, Guard, Result, WeightSource};
use indexmap::IndexMap;

use super::Model;
use super::proto::ModelProto;
use fixed::Fixed;
use opset::Opsets;
use write::Initializer;

pub use opset::OPSETS;
pub(super) use opset::stays_whole;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether ONNX Runtime's own operators may be used.
    pub for_onnx_runtime: bool,
    /// The highest opset to write.
    pub opset: Option<i64>,
}

/// What became of a function.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub opset: i64,
    pub nodes: usize,
    /// How many `nn` ops of each kind were written as fused operators.
    pub fused: BTreeMap<&'static str, usize>,
    /// How many of each kind were written as their expansions, and why.
    pub expanded: BTreeMap<(&'static str, String), usize>,
    /// What the model checks of its inputs' shapes.
    pub guards: Vec<Guard>,
}

/// A model that is ready to be written. Its large tensors are not in memory.
pub struct Export<'a> {
    /// Without initialisers.
    model: ModelProto,
    initializers: Vec<Initializer>,
    function: Function,
    fixed: Fixed<'a>,
    pub report: Report,
}

impl Model {
    /// The same model, with imports that are for writing it back in at most `opset`, and need not run.
    ///
    /// Its initialisers that are inputs are parameters. A node stays opaque if a runtime is better off with it whole,
    /// or if it could only be imported for given inputs.
    pub fn for_export(&self, opset: Option<i64>) -> Result<Model> {
        // Before version 4 of the format, every initialiser had to be listed as an input.
        let inputs = self.graph().input.iter().filter(|_| self.proto.ir_version >= 4);
        let model = self.overriding(&Vec::from_iter(inputs.map(|info| &*info.name)))?;
        Ok(Model { export_opset: Some(opset.unwrap_or(i64::MAX)), ..model })
    }

    /// The same model for export, in which two symbolic sizes that broadcast are not taken to be equal.
    pub fn with_exact_broadcasts(&self) -> Model {
        Model { has_exact_broadcasts: true, ..self.clone() }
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
        let is_foreign = |dialect: &str| dialect != prim::DIALECT.name && dialect != nn::DIALECT.name;
        if let Some(op) = function.all_ops().find(|op| is_foreign(op.kind.dialect())) {
            let name = op.kind.name;
            return Err(format!("{name} has no ONNX form: export the model before lowering it").into());
        }
        let mut function = function.clone();
        select::remove_unused(&mut function);
        let mut opsets = Opsets::of(&function, origin, options.opset)?;
        let mut report = select::select(&mut function, weights, &mut opsets, options.for_onnx_runtime)?;
        let fixed = Fixed::of(&function, weights)?;
        // How a node is spelled depends on the opset, which is known only once every node has had its say.
        write::model(&function, &fixed, origin, &mut opsets)?;
        opsets.settle();
        let (model, mut initializers) = write::model(&function, &fixed, origin, &mut opsets)?;
        if origin.is_none() {
            initializers.extend(defaults::initializers(&function, weights)?);
        }
        report.opset = opsets.current();
        report.nodes = model.graph.as_ref().map_or(0, |graph| graph.node_count());
        // Guards that differ only in spelling are reported once.
        let guards =
            function.guards.iter().map(|guard| ((guard.relation, &guard.rhs - &guard.lhs), guard.clone()));
        report.guards = guards.collect::<IndexMap<_, _>>().into_values().collect();
        Ok(Export { model, initializers, function, fixed, report })
    }
}
