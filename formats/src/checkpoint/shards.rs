//! The safetensors files of a checkpoint, and the tensors in them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use eggfuse_dialects::prim;
use eggfuse_ir::{Builder, Elem, Result, Type, Value, attrs};
use safetensors::{Dtype, SafeTensors};

use super::config::CONFIG;
use super::settings::Settings;
use crate::WeightFiles;
use crate::weight_files::{cannot_read, refuse_lfs_pointer};

pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

pub(super) struct Shards {
    pub files: Arc<WeightFiles>,
    folder: PathBuf,
    tensors: HashMap<String, Stored>,
}

struct Stored {
    file: Arc<str>,
    offset: usize,
    dtype: Dtype,
    sizes: Vec<usize>,
}

/// The files that the index at `path` lists, or `None` if there is no index.
pub fn shard_names(path: &Path) -> Result<Option<BTreeSet<String>>, String> {
    let Some(index) = Settings::read(path)? else { return Ok(None) };
    let map = index.object("weight_map")?;
    let is_inside = |file: &&str| {
        !file.is_empty() && Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
    };
    let file_of = |tensor| {
        let expected = "a file in the checkpoint's folder";
        map.value(tensor, None, expected, |file| file.as_str().filter(is_inside).map(str::to_owned))
    };
    map.keys().map(file_of).collect::<Result<_, _>>().map(Some)
}

/// The file itself may be a link, as in the hub's cache. A link to a folder elsewhere may not lead to it, since the
/// index could then choose among all the files there.
fn shard_path(folder: &Path, name: &str) -> Result<PathBuf, String> {
    let path = folder.join(name);
    // `.` makes a folder of the empty path.
    let resolve = |folder: &Path| folder.join(".").canonicalize().map_err(|cause| cannot_read(&path, cause));
    if !resolve(path.parent().unwrap_or(folder))?.starts_with(resolve(folder)?) {
        return Err(format!("{}: {name:?} is outside the checkpoint's folder", folder.join(INDEX).display()));
    }
    Ok(path)
}

impl Shards {
    pub(super) fn open(folder: &Path) -> Result<Shards, String> {
        let names = if folder.join(WEIGHTS).exists() {
            BTreeSet::from([WEIGHTS.to_owned()])
        } else {
            shard_names(&folder.join(INDEX))?.ok_or_else(|| {
                format!("{}: expected {WEIGHTS} or {INDEX}, found neither", folder.display())
            })?
        };
        let mut shards = Shards { files: Arc::default(), folder: folder.into(), tensors: HashMap::new() };
        for name in &names {
            shards.add(&shard_path(folder, name)?)?;
        }
        Ok(shards)
    }

    fn add(&mut self, path: &Path) -> Result<(), String> {
        let (file, bytes) = self.files.open(path)?;
        let shown = path.display().to_string();
        refuse_lfs_pointer(&shown, &bytes)?;
        let (header_bytes, header) = SafeTensors::read_metadata(&bytes).map_err(|cause| {
            let size = bytes.len();
            format!("{shown}: expected safetensors, found {size} bytes of truncated or other data ({cause})")
        })?;
        for (name, info) in header.tensors() {
            let offset = size_of::<u64>() + header_bytes + info.data_offsets.0;
            let stored = Stored { file: file.clone(), offset, dtype: info.dtype, sizes: info.shape.clone() };
            self.tensors.insert(name, stored);
        }
        Ok(())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// A reference to the tensor `name`, in the type that it is stored in.
    pub(super) fn weight(&self, b: &mut Builder<'_>, name: &str, sizes: &[usize]) -> Result<Value> {
        let Some(Stored { file, offset, dtype, sizes: found }) = self.tensors.get(name) else {
            let folder = self.folder.display();
            let message = format!("{folder}: the tensor {name:?} is missing, though {CONFIG} calls for it");
            return Err(message.into());
        };
        let elem = match dtype {
            Dtype::BF16 => Elem::Bf16,
            Dtype::F16 => Elem::F16,
            Dtype::F32 => Elem::F32,
            _ => {
                let message = format!("{file}: tensor {name:?}: expected BF16, F16 or F32, found {dtype:?}");
                return Err(message.into());
            }
        };
        if found != sizes {
            let expected = format!("the shape {sizes:?} that {CONFIG} implies");
            return Err(format!("{file}: tensor {name:?}: expected {expected}, found {found:?}").into());
        }
        let attrs = attrs! { file: &**file, offset: *offset, name: name };
        b.typed_op(&prim::WEIGHT, &[], attrs, Type::tensor(elem, sizes.iter().copied()))
    }
}
