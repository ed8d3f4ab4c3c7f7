//! A model's inputs, from files as people save them.

use std::path::{Path, PathBuf};

use clap::Args;
use eggfuse_formats::arrays;
use eggfuse_ir::Elem;

use super::seeded;
use crate::cli::dims::DimArgs;
use crate::cli::output;
use crate::error::{misfit, usage};
use crate::{DType, Error, Model, Result, Tensor, TensorInfo, TensorView};

#[derive(Args)]
#[command(next_help_heading = "Inputs (made up from a seed if none are given)")]
pub(in crate::cli) struct InputArgs {
    /// An input from a .npy or .pb file; without NAME=, the named arrays of a .npz or .safetensors file
    #[arg(long, value_name = "NAME=FILE")]
    input: Vec<String>,
    /// The files input_K.pb in DIR, bound by their names
    #[arg(long, value_name = "DIR")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    pub dims: DimArgs,
}

pub(in crate::cli) struct Inputs(Vec<(String, Tensor)>);

impl Inputs {
    pub(in crate::cli) fn views(&self) -> Vec<(&str, TensorView<'_>)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
    }
}

impl InputArgs {
    pub(in crate::cli) fn names_files(&self) -> bool {
        !self.input.is_empty() || self.inputs.is_some()
    }

    /// Every file that the flags could mean.
    pub(in crate::cli) fn files(&self) -> Vec<PathBuf> {
        let in_folder = self.inputs.iter().flat_map(|folder| numbered_files(folder).unwrap_or_default());
        let mut files: Vec<PathBuf> = in_folder.map(|(_, path)| path).collect();
        for argument in &self.input {
            let after_names = argument.match_indices('=').map(|(at, _)| &argument[at + 1..]);
            files.extend(after_names.chain([&**argument]).map(PathBuf::from));
        }
        files
    }

    pub(in crate::cli) fn read(&self, model: &Model) -> Result<Inputs> {
        if !self.names_files() {
            return seeded::inputs(model, &self.dims).map(Inputs);
        }
        if !self.dims.is_empty() {
            return Err(usage("--dim sizes made-up inputs, so it cannot go with --input or --inputs"));
        }
        let mut arrays =
            self.inputs.as_deref().map_or(Ok(Vec::new()), |folder| read_folder(folder, model))?;
        for argument in &self.input {
            for (name, array) in read_argument(argument, model)? {
                arrays.retain(|(earlier, _)| *earlier != name);
                arrays.push((name, array));
            }
        }
        let convert = |(name, array): (String, eggfuse_ir::Tensor)| {
            let info = model.inputs().iter().find(|info| info.name() == name);
            let array = info.map_or(Ok(array.clone()), |info| adapt(&array, info))?;
            Ok((name, Tensor::from_ir(array.view())?))
        };
        arrays.into_iter().map(convert).collect::<Result<_>>().map(Inputs)
    }
}

type Named = Vec<(String, eggfuse_ir::Tensor)>;

/// Each `input_K.pb` with its K, in order.
fn numbered_files(folder: &Path) -> Result<Vec<(usize, PathBuf)>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(|cause| Error::io("read", folder.display(), cause))? {
        let path = entry.map_err(|cause| Error::io("read", folder.display(), cause))?.path();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let index =
            name.strip_prefix("input_").and_then(|name| name.strip_suffix(".pb")?.parse::<usize>().ok());
        files.extend(index.map(|index| (index, path)));
    }
    files.sort();
    Ok(files)
}

fn read_folder(folder: &Path, model: &Model) -> Result<Named> {
    let mut named = Vec::new();
    for (index, path) in numbered_files(folder)? {
        for (name, array) in arrays::read(&path).map_err(misfit)? {
            // A tensor that was saved without its name is known by its file's number.
            let name = name.filter(|name| !name.is_empty());
            let name = name.or_else(|| model.inputs().get(index).map(|info| info.name().into()));
            named.push((name.unwrap_or_else(|| path.display().to_string()), array));
        }
    }
    Ok(named)
}

fn read_argument(argument: &str, model: &Model) -> Result<Named> {
    // Both a name and a path may hold a `=`.
    let by_model = model
        .inputs()
        .iter()
        .find_map(|info| Some((info.name(), argument.strip_prefix(info.name())?.strip_prefix('=')?)));
    let split = by_model.or_else(|| argument.split_once('=').filter(|_| !Path::new(argument).exists()));
    let (name, file) = split.map_or((None, argument), |(name, file)| (Some(name), file));
    let mut arrays = arrays::read(Path::new(file)).map_err(misfit)?;
    if let Some(name) = name
        && arrays.len() != 1
    {
        arrays.retain(|(own, _)| own.as_deref() == Some(name));
        if arrays.is_empty() {
            return Err(misfit(format!("{file}: expected one array, or one called {name:?}")));
        }
    }
    // One array for a model with one input needs no name.
    let name = match (name, model.inputs(), arrays.len()) {
        (None, [only], 1) => Some(only.name()),
        _ => name,
    };
    let nameless = || misfit(format!("{file}: the array has no name; write --input NAME={file}"));
    let named = |(own, array)| Ok((name.map(str::to_owned).or(own).ok_or_else(nameless)?, array));
    arrays.into_iter().map(named).collect()
}

/// Converts what NumPy's defaults tend to leave. Any other mismatch is left for the model to refuse.
fn adapt(array: &eggfuse_ir::Tensor, info: &TensorInfo) -> Result<eggfuse_ir::Tensor> {
    let (from, to) = (array.elem(), info.dtype().elem());
    let holds = |wide: Elem, narrow: Elem| {
        let ((low, high), (least, most)) = (wide.extremes(), narrow.extremes());
        wide.is_integer()
            && narrow.is_integer()
            && low.to_f64() <= least.to_f64()
            && most.to_f64() <= high.to_f64()
    };
    if from.is_float() && to.is_float() && from != to {
        output::note(format_args!(
            "note: input {:?} is converted from {} to {}",
            info.name(),
            DType::of(from),
            info.dtype()
        ));
    } else if !holds(to, from) {
        return Ok(array.clone());
    }
    array.convert(to).map_err(misfit)
}
