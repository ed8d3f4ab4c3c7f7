//! Where a model's tensors lie: in its own file, or in external data beside it.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use eggfuse_ir::{Tensor, WeightRef, WeightSource, element_count};

use super::proto::TensorProto;
use crate::WeightFiles;
use crate::weight_files::cannot_read;

#[derive(Clone)]
pub(super) struct Storage {
    pub files: Arc<WeightFiles>,
    /// The name by which weights refer to the model's own bytes.
    pub name: Arc<str>,
    pub bytes: Bytes,
    /// `None` for a model in memory.
    pub path: Option<PathBuf>,
}

impl Storage {
    /// A tensor, and its place if it lies in a file as it would in memory. No data is read.
    pub(super) fn locate(&self, proto: &TensorProto) -> Result<(Tensor, Option<WeightRef>), String> {
        if proto.is_external() {
            return self.locate_external(proto);
        }
        let tensor = proto.to_tensor()?;
        let offset = tensor.data().first().and_then(|first| self.bytes.element_offset(first));
        let place =
            offset.map(|offset| WeightRef { file: self.name.clone(), offset, length: tensor.data().len() });
        Ok((tensor, place))
    }

    fn locate_external(&self, proto: &TensorProto) -> Result<(Tensor, Option<WeightRef>), String> {
        let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key).map(|e| &*e.value);
        let number = |key: &str| {
            let parse = |text: &str| {
                text.parse::<usize>().map_err(|_| format!("expected a number as the {key}, found {text:?}"))
            };
            entry(key).map(parse).transpose()
        };
        let (elem, sizes) = proto.layout()?;
        let length = element_count(elem, &sizes)? * elem.bytes();
        if let Some(declared) = number("length")?.filter(|&declared| declared != length && declared != 0) {
            return Err(format!("{sizes:?} {elem} takes {length} bytes, found the length {declared}"));
        }
        let model = self.path.as_ref().ok_or("a model that is read from memory cannot have external data")?;
        let path = external_path(model, entry("location").ok_or("its external data has no location")?)?;
        let (file, _) = self.files.open(&path)?;
        let place = WeightRef { file, offset: number("offset")?.unwrap_or(0), length };
        Ok((Tensor::new(elem, &sizes, self.files.read(&place)?)?, Some(place)))
    }
}

/// The file that `location` names, which must be inside the model's folder, links followed.
///
/// The hub's cache makes both files links into one folder of blobs, so the folder that the model itself
/// resolves to counts too.
pub(super) fn external_path(model: &Path, location: &str) -> Result<PathBuf, String> {
    let outside = || format!("the external data {location:?} is outside the model's folder");
    let mut depth = 0usize;
    for component in Path::new(location).components() {
        depth = match component {
            Component::Normal(_) => depth + 1,
            Component::CurDir => depth,
            Component::ParentDir => depth.checked_sub(1).ok_or_else(outside)?,
            Component::RootDir | Component::Prefix(_) => return Err(outside()),
        };
    }
    let resolve = |path: &Path| path.canonicalize().map_err(|cause| cannot_read(path, cause));
    let folder = model.parent().unwrap_or(model);
    let path = folder.join(location);
    let target = resolve(&path)?;
    let is_inside = target.starts_with(resolve(folder)?) || target.parent() == resolve(model)?.parent();
    if is_inside { Ok(path) } else { Err(outside()) }
}
