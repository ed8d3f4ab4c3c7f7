//! Models that give a vector or a score for each text, as sentence-transformers saves them.
//!
//! A backbone, from a checkpoint or an ONNX file, gives hidden states or logits. What the model's other files ask for
//! is added to it in `prim`, so that the passes see which tokens are read.

mod head;
mod recipe;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eggfuse_ir::{Diagnostic, Elem, Function, Module, Result, WeightSource};

use crate::checkpoint::{
    self, Architecture, CONFIG, Checkpoint, Head, INDEX, Settings, TOKENIZER_FILES, WEIGHTS, WORD_LIST,
};
use crate::onnx;
pub use head::PROMPT_LENGTH;
pub use recipe::{Recipe, SETTINGS_FILES, module_files};

/// Where a folder may have its ONNX file.
pub const ONNX_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
/// The one input that a backbone may want and that a tokenizer does not give.
pub const POSITION_IDS: &str = "position_ids";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Embed,
    Rerank,
}

/// A function from tokens to `[batch, width]` in f32.
pub struct TextModel {
    pub module: Module,
    pub weights: Arc<dyn WeightSource>,
    pub recipe: Recipe,
    /// The most tokens that the backbone takes, if that is known.
    pub context: Option<usize>,
    /// That of a GGUF file, which holds its tokenizer.
    pub metadata: Option<Arc<Settings>>,
    /// The files that it is read from, of which some may not exist.
    pub files: Vec<PathBuf>,
}

impl TextModel {
    /// `path` is the model's folder, an ONNX file in it or one level below, or a GGUF file.
    pub fn open(path: &Path, task: Task) -> Result<TextModel> {
        let mut model = if checkpoint::is_gguf(path) {
            let checkpoint = Checkpoint::open(path)?;
            let recipe = Recipe::of_gguf(path, checkpoint.metadata.as_ref().expect("a GGUF file has it"))?;
            TextModel::from_checkpoint(&checkpoint, recipe, task)?
        } else {
            TextModel::from_folder(path, task)?
        };
        let function = &mut model.module.functions[0];
        match task {
            Task::Embed => head::pool(function, &model.recipe)?,
            Task::Rerank => head::score(function, &model.recipe)?,
        }
        Ok(model)
    }

    fn from_folder(path: &Path, task: Task) -> Result<TextModel> {
        let has_settings =
            |folder: &&Path| [CONFIG, TOKENIZER_FILES[0]].iter().any(|name| folder.join(name).is_file());
        let folders = || path.ancestors().skip(1).take(2).filter(has_settings);
        let above = folders().find(|folder| folder.join(recipe::MODULES).is_file()).or(folders().next());
        let root = if path.is_dir() { Some(path) } else { above };
        let root =
            root.ok_or_else(|| format!("{}: expected {CONFIG} and a tokenizer beside it", path.display()))?;
        let recipe = Recipe::read(root)?;
        let onnx = if path.is_dir() { onnx_file(&recipe.backbone)? } else { Some(path.into()) };
        let mut model = match onnx {
            Some(file) => TextModel::from_onnx(&file, recipe, task)?,
            None => TextModel::from_checkpoint(&Checkpoint::open(&recipe.backbone)?, recipe, task)?,
        };
        let own = TOKENIZER_FILES.into_iter().chain([WORD_LIST, CONFIG]);
        model.files.extend(own.map(|name| model.recipe.backbone.join(name)));
        model.files.extend(SETTINGS_FILES.iter().map(|name| root.join(name)));
        model.files.extend(module_files(root)?.iter().map(|name| root.join(name)));
        Ok(model)
    }

    fn from_checkpoint(checkpoint: &Checkpoint, recipe: Recipe, task: Task) -> Result<TextModel> {
        let module =
            checkpoint.on_padded_batch(if task == Task::Embed { Head::None } else { Head::Classifier })?;
        let context = Some(checkpoint.architecture.context());
        Ok(TextModel {
            module,
            weights: checkpoint.weights(),
            context,
            metadata: checkpoint.metadata.clone(),
            files: checkpoint.files(),
            recipe,
        })
    }

    fn from_onnx(file: &Path, recipe: Recipe, task: Task) -> Result<TextModel> {
        let within = |error: Diagnostic| error.within(file.display());
        let model = onnx::Model::open(file)?;
        let mut module = model.import(&Default::default()).map_err(|error| within(error.into()))?;
        keep_backbone_output(&mut module.functions[0], task).map_err(within)?;
        Ok(TextModel {
            module,
            weights: model.weights(),
            context: recipe.positions,
            metadata: None,
            files: model.files(),
            recipe,
        })
    }
}

/// The ONNX file to use in a folder, unless its checkpoint can be read.
fn onnx_file(folder: &Path) -> Result<Option<PathBuf>> {
    let onnx = ONNX_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file());
    match Architecture::read(folder) {
        Ok(_) if [WEIGHTS, INDEX].iter().any(|name| folder.join(name).exists()) => Ok(None),
        Err(error) if onnx.is_none() => {
            Err(format!("{error}; and there is no {} either", ONNX_FILES[0]).into())
        }
        _ => Ok(onnx),
    }
}

/// Leaves the hidden states or the logits as the only output, and refuses inputs that a text does not give.
fn keep_backbone_output(function: &mut Function, task: Task) -> Result<()> {
    let known = [checkpoint::INPUT_IDS, checkpoint::ATTENTION_MASK, checkpoint::TOKEN_TYPE_IDS, POSITION_IDS];
    let is_open =
        |ty: &eggfuse_ir::Type| ty.rank() == 2 && ty.shape().iter().all(|size| size.as_symbol().is_some());
    if let Some((param, ty)) =
        function.typed_params().find(|(param, ty)| !known.contains(&&*param.name) || !is_open(ty))
    {
        let expected = format!("inputs among {known:?}, for any batch size and length");
        return Err(format!("expected {expected}, found {:?}, which is {ty}", param.name).into());
    }
    if let Some(name) =
        known[..2].iter().find(|&&name| function.params.iter().all(|param| &*param.name != name))
    {
        return Err(format!("expected an input called {name:?}").into());
    }
    let is_apt =
        |(_, ty): (_, &eggfuse_ir::Type)| ty.is_tensor() && ty.elem().is_float() && ty.elem() != Elem::F64;
    let of_rank =
        |rank| function.typed_outputs().position(|output| is_apt(output) && output.1.rank() == rank);
    let (found, what) = match task {
        Task::Embed => (of_rank(3).or(of_rank(2)), "hidden states or embeddings"),
        Task::Rerank => (of_rank(2), "a classifier's logits"),
    };
    let at = found.ok_or_else(|| format!("expected an output with {what}"))?;
    function.outputs = vec![function.outputs[at].clone()];
    function[Function::BODY].yields = vec![function.body().yields[at]];
    Ok(())
}
