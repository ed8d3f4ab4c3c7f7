//! What follows `hf:` in a model's name.

use std::path::Path;

use eggfuse_formats::checkpoint::has_gguf_name;
use eggfuse_formats::onnx::has_model_name;
use percent_encoding::percent_decode_str;

use super::cache::is_plain_path;

/// `OWNER/NAME[@REVISION][/FILE]`.
pub(super) struct Name<'a> {
    pub repository: &'a str,
    pub revision: String,
    /// An ONNX or GGUF file, unless the repository is a checkpoint.
    pub file: Option<&'a str>,
}

impl Name<'_> {
    /// A revision such as `refs/pr/7` keeps its slashes. In any other, a slash is written `%2F`.
    pub(super) fn parse(name: &str) -> Option<Name<'_>> {
        let name = name.trim_end_matches('/');
        let (head, file) = match split_after(name, 2) {
            (head, _) if head.ends_with("@refs") => split_after(name, 4),
            parts => parts,
        };
        let (repository, revision) = head.split_once('@').unwrap_or((head, "main"));
        let revision = percent_decode_str(revision).decode_utf8().ok()?.into_owned();
        let is_valid = repository.contains('/')
            && [repository, &revision].into_iter().chain(file).all(is_plain_path)
            && file.is_none_or(|file| has_model_name(Path::new(file)) || has_gguf_name(Path::new(file)));
        is_valid.then_some(Name { repository, revision, file })
    }
}

/// The first `count` parts of a path, and any others.
fn split_after(path: &str, count: usize) -> (&str, Option<&str>) {
    match path.match_indices('/').nth(count - 1) {
        Some((at, _)) => (&path[..at], Some(&path[at + 1..])),
        None => (path, None),
    }
}
