//! The files of a checkpoint, and the tensors in them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::quant::{self, BlockFormat};
use eggfuse_ir::{Builder, Elem, Result, Type, Value, attrs};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::CONFIG;
use super::settings::Settings;
use crate::WeightFiles;
use crate::weight_files::{PinnedFile, cannot_read};

pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// The modules that hold a model, or wrap it for training: they may or may not be in a tensor's name.
const WRAPPERS: [&str; 9] = [
    "model",
    "language_model",
    "base_model",
    "module",
    "_orig_mod",
    "bert",
    "roberta",
    "distilbert",
    "mpnet",
];

pub(crate) struct Shards {
    pub files: Arc<WeightFiles>,
    /// A folder, or the first GGUF file.
    pub place: PathBuf,
    /// What says which tensors there should be.
    described_by: &'static str,
    /// By the name without wrappers.
    tensors: HashMap<String, Vec<Stored>>,
}

pub(super) struct Stored {
    pub name: String,
    pub file: Arc<str>,
    pub offset: usize,
    /// Or else what was expected and found.
    pub encoding: Result<Encoding, String>,
    pub sizes: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Floats(Elem),
    Blocks(&'static BlockFormat),
}

/// The files that the index at `path` lists, or `None` if there is no index.
pub fn shard_names(path: &Path) -> Result<Option<BTreeSet<String>>> {
    let Some(index) = Settings::read(path)? else { return Ok(None) };
    let map = index.object("weight_map")?;
    let is_inside = |file: &&str| {
        !file.is_empty() && Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
    };
    let file_of = |tensor| {
        let expected = "a file in the checkpoint's folder";
        map.value(tensor, None, expected, |file| file.as_str().filter(is_inside).map(str::to_owned))
    };
    Ok(Some(map.keys().map(file_of).collect::<Result<_, String>>()?))
}

/// The file itself may be a link, as in the hub's cache. A link to a folder elsewhere may not lead to it, since the
/// index could then choose among all the files there.
fn shard_path(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    // `.` makes a folder of the empty path.
    let resolve = |folder: &Path| folder.join(".").canonicalize().map_err(|cause| cannot_read(&path, cause));
    if !resolve(path.parent().unwrap_or(folder))?.starts_with(resolve(folder)?) {
        return Err(
            format!("{}: {name:?} is outside the checkpoint's folder", folder.join(INDEX).display()).into()
        );
    }
    Ok(path)
}

/// Where the data of a safetensors file starts, and what it holds.
fn read_header(path: &Path, file: &PinnedFile) -> Result<(usize, Metadata)> {
    /// The format's own limit.
    const MAX_HEADER_BYTES: u64 = 100_000_000;
    let size = file.len();
    let malformed = |cause: &dyn std::fmt::Display| {
        let shown = path.display();
        format!("{shown}: expected safetensors, found {size} bytes of truncated or other data ({cause})")
    };
    let mut prefix = [0; size_of::<u64>()];
    let rest = size.checked_sub(prefix.len()).ok_or_else(|| malformed(&"there is no header"))?;
    file.copy(0, &mut prefix)?;
    let length = u64::from_le_bytes(prefix);
    if length > MAX_HEADER_BYTES.min(rest as u64) {
        return Err(malformed(&"the header is too long").into());
    }
    let text = file.read(prefix.len(), length as usize)?;
    let header: Metadata = serde_json::from_slice(&text).map_err(|cause| malformed(&cause))?;
    if header.data_len() != rest - text.len() {
        return Err(
            malformed(&format_args!("the header describes {} bytes of data", header.data_len())).into()
        );
    }
    Ok((prefix.len() + text.len(), header))
}

/// The oldest checkpoints have TensorFlow's names for a norm's parameters.
fn unwrapped(name: &str) -> String {
    let modern = |part| match part {
        "gamma" => "weight",
        "beta" => "bias",
        other => other,
    };
    name.split('.').filter(|part| !WRAPPERS.contains(part)).map(modern).collect::<Vec<_>>().join(".")
}

impl Shards {
    pub(super) fn new(place: &Path, described_by: &'static str) -> Shards {
        Shards { files: Arc::default(), place: place.into(), described_by, tensors: HashMap::new() }
    }

    pub(super) fn insert(&mut self, stored: Stored) {
        self.tensors.entry(unwrapped(&stored.name)).or_default().push(stored);
    }

    pub(crate) fn open(folder: &Path) -> Result<Shards> {
        let names = if folder.join(WEIGHTS).exists() {
            BTreeSet::from([WEIGHTS.to_owned()])
        } else {
            shard_names(&folder.join(INDEX))?.ok_or_else(|| {
                format!("{}: expected {WEIGHTS} or {INDEX}, found neither", folder.display())
            })?
        };
        let mut shards = Shards::new(folder, CONFIG);
        for name in &names {
            shards.add(&shard_path(folder, name)?)?;
        }
        Ok(shards)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let (file, contents) = self.files.open(path)?;
        let (data_start, header) = read_header(path, &contents)?;
        for (name, info) in header.tensors() {
            let offset = data_start + info.data_offsets.0;
            let encoding = match info.dtype {
                Dtype::BF16 => Ok(Elem::Bf16),
                Dtype::F16 => Ok(Elem::F16),
                Dtype::F32 => Ok(Elem::F32),
                Dtype::F64 => Ok(Elem::F64),
                other => Err(format!("expected BF16, F16, F32 or F64, found {other:?}")),
            };
            let encoding = encoding.map(Encoding::Floats);
            self.insert(Stored { name, file: file.clone(), offset, encoding, sizes: info.shape.clone() });
        }
        Ok(())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(&unwrapped(name))
    }

    /// The tensor of this very name, or else the only one whose name differs in its wrappers.
    fn find(&self, name: &str) -> Result<&Stored, String> {
        let alike = self.tensors.get(&unwrapped(name)).map_or(&[][..], Vec::as_slice);
        let (folder, source) = (self.place.display(), self.described_by);
        match (alike.iter().rfind(|stored| stored.name == name), alike) {
            (Some(stored), _) | (None, [stored]) => Ok(stored),
            (None, []) => {
                Err(format!("{folder}: the tensor {name:?} is missing, though {source} calls for it"))
            }
            (None, _) => {
                let found: BTreeSet<_> = alike.iter().map(|stored| &stored.name).collect();
                Err(format!("{folder}: expected one tensor for {name:?}, found {found:?}"))
            }
        }
    }

    /// What `pick` takes of the rows of the tensor `name`, as f32. It sees them as they are stored, and they stay so in
    /// memory: lowering makes a cast a view, and a rule finds the products with blocks.
    pub(super) fn weight(
        &self,
        b: &mut Builder<'_>,
        name: &str,
        sizes: &[usize],
        pick: impl FnOnce(&mut Builder<'_>, Value) -> Result<Value>,
    ) -> Result<Value> {
        let Stored { name, file, offset, encoding, sizes: found } = self.find(name)?;
        let encoding = encoding.clone().map_err(|message| format!("{file}: tensor {name:?}: {message}"))?;
        if found != sizes {
            let expected = format!("the shape {sizes:?} that {} implies", self.described_by);
            return Err(format!("{file}: tensor {name:?}: expected {expected}, found {found:?}").into());
        }
        let ty = match (encoding, sizes) {
            (Encoding::Floats(elem), _) => Type::tensor(elem, sizes.iter().copied()),
            (Encoding::Blocks(format), &[rows, depth]) => {
                Type::tensor(Elem::U8, [rows, depth / format.size * format.bytes])
            }
            _ => {
                return Err(format!("{file}: tensor {name:?}: expected floats, since it is no matrix").into());
            }
        };
        let attrs = attrs! { file: &**file, offset: *offset, name: &**name };
        let rows = b.typed_op(&prim::WEIGHT, &[], attrs, ty).and_then(|all| pick(b, all))?;
        match encoding {
            Encoding::Floats(_) => b.cast(rows, Elem::F32),
            Encoding::Blocks(format) => b.op(&quant::DECODE, &[rows], format.attrs()),
        }
    }
}
