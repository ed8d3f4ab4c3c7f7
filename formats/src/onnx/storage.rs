//! Where a model's tensors lie: in its own file, or in external data beside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use eggfuse_ir::{Result, Tensor, WeightRef, WeightSource, element_count};

use super::external::external_path;
use super::proto::TensorProto;
use crate::WeightFiles;

#[derive(Clone)]
pub(super) struct Storage {
    pub files: Arc<WeightFiles>,
    /// The name by which weights refer to the model's own bytes.
    name: Arc<str>,
    home: Home,
    remembered: Arc<Mutex<HashMap<WeightRef, Bytes>>>,
}

#[derive(Clone)]
enum Home {
    Memory(Bytes),
    File {
        path: PathBuf,
        /// The name among `files` of each location of external data, or why it cannot be read.
        external: Arc<HashMap<String, Result<Arc<str>>>>,
    },
}

impl Storage {
    pub(super) fn in_memory(bytes: Bytes) -> Storage {
        const NAME: &str = "<memory>";
        let files = Arc::new(WeightFiles::new());
        files.insert(NAME, bytes.clone());
        Storage { files, name: NAME.into(), home: Home::Memory(bytes), remembered: Arc::default() }
    }

    /// For the model at `path`, which `files` knows as `name`.
    pub(super) fn in_file(files: Arc<WeightFiles>, name: Arc<str>, path: PathBuf) -> Storage {
        Storage {
            files,
            name,
            home: Home::File { path, external: Arc::default() },
            remembered: Arc::default(),
        }
    }

    /// Opens every file of external data now, since one that is opened later may belong to another model.
    pub(super) fn with_external<'a>(&self, locations: impl IntoIterator<Item = &'a str>) -> Storage {
        let mut storage = self.clone();
        if let Home::File { path, external } = &mut storage.home {
            let open = |location| Ok(self.files.open(&external_path(path, location)?)?.0);
            *external =
                Arc::new(locations.into_iter().map(|location| (location.into(), open(location))).collect());
        }
        storage
    }

    /// `None` for a model in memory.
    pub(super) fn path(&self) -> Option<&Path> {
        match &self.home {
            Home::Memory(_) => None,
            Home::File { path, .. } => Some(path),
        }
    }

    /// Where a tensor's data is, if it lies in a file as it would in memory. None of it is read.
    pub(super) fn place(&self, proto: &TensorProto) -> Result<Option<WeightRef>> {
        if proto.is_external() {
            return self.external_place(proto).map(Some);
        }
        let Home::Memory(bytes) = &self.home else { return Ok(None) };
        let tensor = proto.to_tensor()?;
        let offset = tensor.data().first().and_then(|first| bytes.element_offset(first));
        Ok(offset.map(|offset| WeightRef::new(self.name.clone(), offset, tensor.data().len())))
    }

    pub(super) fn tensor(&self, proto: &TensorProto) -> Result<Tensor> {
        let (elem, sizes) = proto.layout()?;
        Ok(Tensor::new(elem, &sizes, self.data(proto)?)?)
    }

    /// A tensor's bytes. An external one may have any type.
    pub(super) fn data(&self, proto: &TensorProto) -> Result<Bytes> {
        if proto.is_external() {
            return self.files.read(&self.external_place(proto)?);
        }
        Ok(proto.to_tensor()?.data().clone())
    }

    /// For the little that an import reads, so that the next import does not need the files.
    pub(super) fn remembered(&self, place: &WeightRef) -> Result<Bytes> {
        let mut remembered = self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if !remembered.contains_key(place) {
            remembered.insert(place.clone(), self.files.read(place)?);
        }
        Ok(remembered[place].clone())
    }

    fn external_place(&self, proto: &TensorProto) -> Result<WeightRef> {
        let number = |key: &str| {
            let parse = |text: &str| {
                text.parse::<usize>().map_err(|_| format!("expected a number as the {key}, found {text:?}"))
            };
            proto.external_entry(key).map(parse).transpose()
        };
        let length = match (proto.layout(), number("length")?.filter(|&declared| declared != 0)) {
            (Ok((elem, sizes)), declared) => {
                let length = element_count(elem, &sizes)? * elem.bytes();
                if let Some(declared) = declared.filter(|&declared| declared != length) {
                    return Err(format!(
                        "{sizes:?} {elem} takes {length} bytes, found the length {declared}"
                    )
                    .into());
                }
                length
            }
            (Err(unsupported), declared) => declared.or(proto.packed_length()).ok_or(unsupported)?,
        };
        let file = match &self.home {
            Home::Memory(_) => {
                return Err("a model that is read from memory cannot have external data".into());
            }
            Home::File { .. } if proto.is_left_in_file() => self.name.clone(),
            Home::File { external, .. } => {
                let file = proto.external_entry("location").and_then(|location| external.get(location));
                file.ok_or("its external data has no location")?.clone()?
            }
        };
        let place = WeightRef::new(file, number("offset")?.unwrap_or(0), length);
        self.files.find(&place)?;
        Ok(place)
    }
}
