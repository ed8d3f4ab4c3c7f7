//! ONNX models.

mod census;
mod constant_ops;
mod defaults;
pub mod export;
mod external;
mod functions;
mod import;
mod ops;
pub mod proto;
mod signature;
mod skim;
mod storage;
mod tensors;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use eggfuse_ir::{Cause, Diagnostic, Interrupt, Location, Module, Result, Sizes, Tensor, WeightSource};
use indexmap::IndexMap;
use prost::Message;

use crate::WeightFiles;
use crate::weight_files::{cannot_read, has_magic, refuse_lfs_pointer};
use proto::{GraphProto, ModelProto, NodeProto};
use storage::Storage;

pub use ops::operator_reference;
pub use signature::{Port, declared_dims, declared_elem};
pub use tensors::data_type_of;
use tensors::elem_of;

/// A decoded model. Its weights stay in their files.
#[derive(Clone)]
pub struct Model {
    proto: ModelProto,
    /// The graph with its local functions inlined, if it has any.
    inlined: Option<GraphProto>,
    opsets: HashMap<String, i64>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    storage: Storage,
    /// The highest opset that an import will be written back in, if it is for export.
    export_opset: Option<i64>,
    /// Whether an import keeps a node opaque rather than guess anything about its sizes.
    is_exact: bool,
    /// The nodes that an import for export spells in ops, although their operators would stay whole.
    opened: HashSet<Location>,
}

/// What an import may take as given, by input name. The default is nothing, which leaves every dimension symbolic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Specialization {
    /// These inputs become constants. They are still parameters, which the function ignores.
    pub values: IndexMap<String, Tensor>,
    pub shapes: IndexMap<String, Sizes>,
    /// Whether a size that depends on data asks for the inputs' values, rather than be found during the run.
    pub fixes_sizes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImportError {
    /// A shape or an axis depends on the values of these inputs: import again with them too.
    NeedsValue(Vec<String>),
    /// The graph cannot be expressed over symbolic dimensions: import again with the shape of every input.
    NeedsShapes,
    /// A node does not fit what was guessed about the sizes. An import with the shape of every input tells whether
    /// the guess or the model is wrong.
    Misguessed(Diagnostic),
    Invalid(Diagnostic),
}

/// An operator that a model uses and that eggfuse cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// With its domain, unless that is ONNX's own: `Loop`, `com.microsoft.MatMulNBits`.
    pub operator: String,
    pub opset: i64,
    pub count: usize,
    pub first_node: String,
}

impl Model {
    pub fn open(path: &Path) -> Result<Model> {
        let files = Arc::new(WeightFiles::new());
        let (name, file) = files.open(path)?;
        let absolute = std::path::absolute(path).map_err(|cause| cannot_read(path, cause))?;
        let shown = path.display().to_string();
        let encoded = skim::skim(&shown, &file)?.into();
        let model = Model::decode(&shown, file.len(), encoded, Storage::in_file(files, name, absolute))?;
        Ok(Model { storage: model.storage.with_external(model.external_files()), ..model })
    }

    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Model> {
        const NAME: &str = "the model";
        let bytes = bytes.into();
        refuse_lfs_pointer(NAME, &bytes)?;
        Model::decode(NAME, bytes.len(), bytes.clone(), Storage::in_memory(bytes))
    }

    /// `size` is that of the whole model, of which `encoded` may lack the weights.
    fn decode(name: &str, size: usize, encoded: Bytes, storage: Storage) -> Result<Model> {
        census::check(&encoded).map_err(|cause| format!("{name}: {cause}"))?;
        let malformed = |cause: &dyn fmt::Display| malformed(name, size, cause);
        let proto = ModelProto::decode(encoded).map_err(|cause| malformed(&cause))?;
        let graph = proto.graph.as_ref().ok_or_else(|| malformed(&"there is no graph"))?;
        if proto.opset_import.is_empty() {
            return Err(malformed(&"there is no opset"));
        }
        // The model's own come last, and so prevail.
        let imports = proto.functions.iter().flat_map(|f| &f.opset_import).chain(&proto.opset_import);
        let opsets = imports.map(|opset| (domain(&opset.domain).to_owned(), opset.version)).collect();
        let (inputs, outputs) = signature::ports(graph, &HashSet::new())?;
        let inlined =
            (!proto.functions.is_empty()).then(|| functions::inline(graph, &proto.functions)).transpose()?;
        Ok(Model {
            proto,
            inlined,
            opsets,
            inputs,
            outputs,
            storage,
            export_opset: None,
            is_exact: false,
            opened: HashSet::new(),
        })
    }

    /// The model as its file has it, except that the weights in a file are given as external data.
    pub fn proto(&self) -> &ModelProto {
        &self.proto
    }

    /// The inputs that have no initialiser. They are the parameters of every import, in this order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// Whether `name` is an input that has an initialiser, which a caller may override.
    pub fn has_default_for(&self, name: &str) -> bool {
        self.graph().input.iter().any(|input| input.name == name)
            && self.inputs.iter().all(|port| port.name != name)
    }

    /// The same model with these inputs required, and their initialisers ignored.
    pub fn overriding(&self, names: &[&str]) -> Result<Model> {
        let (inputs, _) = signature::ports(self.graph(), &names.iter().copied().collect())?;
        Ok(Model { inputs, ..self.clone() })
    }

    /// The same model, in which no two axes of the inputs share a name; `None` if none do.
    fn with_names_apart(&self) -> Option<Model> {
        Some(Model { inputs: signature::with_names_apart(&self.inputs)?, ..self.clone() })
    }

    /// The files that hold its external data, as it names them.
    pub fn external_files(&self) -> BTreeSet<&str> {
        let graphs = self.graph().with_subgraphs();
        let attributes = graphs.iter().flat_map(|graph| &graph.node).flat_map(|node| &node.attribute);
        let tensors = attributes.flat_map(|attribute| attribute.t.iter().chain(&attribute.tensors));
        let tensors = tensors.chain(graphs.iter().flat_map(|graph| &graph.initializer));
        let entries = tensors.filter(|tensor| tensor.is_external()).flat_map(|tensor| &tensor.external_data);
        entries.filter(|entry| entry.key == "location").map(|entry| &*entry.value).collect()
    }

    /// Its own file, and those of its external data that could be opened.
    pub fn files(&self) -> Vec<PathBuf> {
        self.storage.files.paths()
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the `prim.weight`s of an import refer to.
    pub fn weights(&self) -> Arc<dyn WeightSource> {
        self.storage.files.clone()
    }

    /// The model as one function of `prim` and `nn` ops. If a call fails one of its guards, an import with that
    /// call's shapes either serves it or says what is wrong.
    pub fn import(&self, given: &Specialization) -> Result<Module, ImportError> {
        let imported = import::import(self, given);
        // The importer answers some errors by leaving a part out, which it must not do for an interrupt.
        Interrupt::CURRENT.check().map_err(ImportError::Invalid)?;
        let mut function = imported?;
        self.add_defaults(&mut function).map_err(ImportError::Invalid)?;
        Ok(function.into())
    }

    /// The number of elements in all initialisers.
    pub fn parameter_count(&self) -> u64 {
        let tensors = self.graph().with_subgraphs().into_iter().flat_map(|graph| &graph.initializer);
        let count = |dims: &[i64]| dims.iter().map(|&size| size.max(0) as u64).fold(1, u64::saturating_mul);
        tensors.map(|tensor| count(&tensor.dims)).fold(0, u64::saturating_add)
    }

    /// Every operator that an import leaves opaque, in order of appearance.
    pub fn unsupported_operators(&self) -> Vec<Unsupported> {
        let mut found = IndexMap::new();
        for node in self.graph().with_subgraphs().into_iter().flat_map(|graph| &graph.node) {
            let domain = domain(&node.domain);
            let opset = self.opset(node);
            if ops::find(domain, &node.op_type, opset).is_none() {
                let separator = if domain.is_empty() { "" } else { "." };
                let operator = format!("{domain}{separator}{}", node.op_type);
                let first = || Unsupported { operator, opset, count: 0, first_node: import::node_name(node) };
                found.entry((domain, &node.op_type)).or_insert_with(first).count += 1;
            }
        }
        found.into_values().collect()
    }

    /// With its local functions inlined.
    pub fn graph(&self) -> &GraphProto {
        self.inlined.as_ref().or(self.proto.graph.as_ref()).expect("decoding refuses a model with no graph")
    }

    fn is_for_export(&self) -> bool {
        self.export_opset.is_some()
    }

    /// 0 if the model does not import the node's domain.
    fn opset(&self, node: &NodeProto) -> i64 {
        self.opsets.get(domain(&node.domain)).copied().unwrap_or(0)
    }
}

pub fn has_model_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// Whether a file is to be read as ONNX: by its name, or else by its first byte, which tags the format's version.
pub fn is_model(path: &Path) -> bool {
    const IR_VERSION_TAG: u8 = 0x08;
    has_model_name(path) || has_magic(path, &[IR_VERSION_TAG])
}

fn malformed(name: &str, size: usize, cause: &dyn fmt::Display) -> Diagnostic {
    let found = format!("{size} bytes of truncated or other data ({cause})");
    Diagnostic::new(Cause::Format, format!("{name}: expected an ONNX model, found {found}"))
}

/// ONNX's own domain has two names.
fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// For a caller that has no inputs to specialise with.
impl From<ImportError> for Diagnostic {
    fn from(error: ImportError) -> Diagnostic {
        match error {
            ImportError::NeedsValue(inputs) => format!(
                "a shape or an axis depends on the values of the inputs {inputs:?}, so the model compiles only \
                 once they are given"
            )
            .into(),
            ImportError::NeedsShapes => {
                "the model cannot keep its dimensions symbolic, so it compiles only once the inputs' shapes are given"
                    .into()
            }
            ImportError::Misguessed(mut diagnostic) => {
                diagnostic.message +=
                    "; that follows a guess about sizes, so the model may compile once the inputs' shapes are given";
                diagnostic
            }
            ImportError::Invalid(diagnostic) => diagnostic,
        }
    }
}
