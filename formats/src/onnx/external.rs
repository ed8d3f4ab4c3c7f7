//! Which files a model may name as its external data.

use std::path::{Component, Path, PathBuf};

use eggfuse_ir::{Diagnostic, Result};

use crate::weight_files::cannot_read;

/// The file that `location` names, which must be inside the model's folder, links followed.
///
/// The model may itself be a link. Then the data may also lie beside the file that it resolves to, or, if the model
/// is in the hub's cache, among that cache's blobs.
pub(super) fn external_path(model: &Path, location: &str) -> Result<PathBuf> {
    let outside =
        || Diagnostic::from(format!("the external data {location:?} is outside the model's folder"));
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
    let (real_folder, real_model) = (resolve(folder)?, resolve(model)?);
    let mut blob_folders = [&real_folder, &real_model].into_iter().flat_map(|place| blob_folders(place));
    let is_inside = target.starts_with(&real_folder)
        || target.parent() == real_model.parent()
        || blob_folders.any(|blobs| target.starts_with(blobs))
        || shared_store(&target).is_some_and(|store| shared_store(&real_model) == Some(store));
    if is_inside { Ok(path) } else { Err(outside()) }
}

/// If `place` is in a repository of the hub's cache: the folder of that repository's blobs, and the one that all
/// repositories share. They are not resolved, so that neither can be a link to somewhere else.
fn blob_folders(place: &Path) -> impl Iterator<Item = PathBuf> {
    let is_repository = |folder: &&Path| {
        ["models--", "datasets--", "spaces--"].iter().any(|kind| name_of(folder).starts_with(kind))
    };
    let parts = place.ancestors().filter(|folder| matches!(name_of(folder), "snapshots" | "blobs"));
    let repository = parts.filter_map(Path::parent).find(is_repository);
    repository.into_iter().flat_map(|folder| folder.ancestors().take(2)).map(|folder| folder.join("blobs"))
}

/// The shared folder that `file` is in, which holds each blob as `blobs/HASH[..2]/HASH`.
fn shared_store(file: &Path) -> Option<&Path> {
    let (group, store) = (file.parent()?, file.parent()?.parent()?);
    (name_of(store) == "blobs" && name_of(file).get(..2) == Some(name_of(group))).then_some(store)
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
