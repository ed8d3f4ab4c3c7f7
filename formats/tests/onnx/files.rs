//! Model files, external data and weight references.

use std::fs;
use std::path::Path;

use eggfuse_dialects::{DIALECTS, reference};
use eggfuse_formats::WeightFiles;
use eggfuse_formats::onnx::proto::Entry;
use eggfuse_formats::onnx::{Model, Specialization};
use eggfuse_ir::{Tensor, WeightRef, WeightSource};
use prost::Message;

use crate::build::*;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90000000\n";

fn weight() -> Tensor {
    counting(&[10, 10])
}

fn holding_weight() -> Graph {
    Graph::default().stored("w", &weight()).node("y = Identity w").outputs("y")
}

/// Writes a model whose weight is 3 bytes into the file at `location`.
fn write_external(path: &Path, location: &str) {
    let mut graph = holding_weight();
    let entry = |key: &str, value: &str| Entry { key: key.into(), value: value.into() };
    let tensor = &mut graph.0.initializer[0];
    (tensor.raw_data, tensor.data_location) = (None, 1);
    tensor.external_data = vec![entry("location", location), entry("offset", "3")];
    fs::write(path, graph.proto(18).encode_to_vec()).unwrap();
}

fn write_data(path: &Path) {
    fs::write(path, [&[0; 3], &weight().data()[..]].concat()).unwrap();
}

fn refusal_of(path: &Path) -> String {
    refusal(&Model::open(path).unwrap(), &Specialization::default())
}

#[test]
fn printed_ir_refers_to_the_model_file_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, holding_weight().proto(18).encode_to_vec()).unwrap();
    let model = Model::open(&path).unwrap();
    assert_eq!(model.parameter_count(), 100);
    let printed = model.import(&Specialization::default()).unwrap().to_string();
    assert_says(&printed, "prim.weight");
    let parsed = eggfuse_ir::parse(&printed, "model.mlir", DIALECTS).unwrap();
    assert_eq!(reference::run(&parsed.functions[0], &[], &WeightFiles::new()).unwrap(), [weight()]);
}

#[test]
fn weights_are_bounds_checked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let files = WeightFiles::new();
    write_data(&path);
    let inside = WeightRef::new(path.to_str().unwrap(), 3, 400);
    let bytes = files.read(&inside).unwrap();
    assert_eq!(bytes, weight().data());
    for offset in [4, usize::MAX] {
        assert_says(
            &files.read(&WeightRef { offset, ..inside.clone() }).unwrap_err().message,
            "which has only 403",
        );
    }
}

#[test]
fn external_data_must_exist_and_be_whole() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.onnx");
    let data = folder.path().join("data");
    write_external(&model, "data");
    assert_says(&refusal_of(&model), "node \"y\": Identity: the initialiser \"w\": cannot read");
    let missing = Model::open(&model).unwrap().import(&Specialization::default()).unwrap_err();
    assert_eq!(eggfuse_ir::Diagnostic::from(missing).cause, eggfuse_ir::Cause::Io);
    fs::write(&data, POINTER).unwrap();
    assert_says(&refusal_of(&model), "is a Git LFS pointer");
    fs::write(&data, [0; 100]).unwrap();
    assert_says(&refusal_of(&model), "expected 400 bytes at offset 3");
    write_data(&data);
    assert_eq!(run(&Model::open(&model).unwrap(), &[]).unwrap(), [weight()]);
}

#[test]
fn external_data_stays_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let model = root.path().join("inner/model.onnx");
    let outside = root.path().join("data");
    fs::create_dir(root.path().join("inner")).unwrap();
    write_data(&outside);
    #[cfg(unix)]
    std::os::unix::fs::symlink(&outside, root.path().join("inner/link")).unwrap();
    for location in ["../data", outside.to_str().unwrap()].into_iter().chain(cfg!(unix).then_some("link")) {
        write_external(&model, location);
        assert_says(&refusal_of(&model), "is outside the model's folder");
    }
}

#[cfg(unix)]
fn link(path: &Path, target: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(target, path).unwrap();
}

/// Puts a model and its data at two places under a new folder, and imports it through links in `folder`.
#[cfg(unix)]
fn through_links(folder: &str, places: [&str; 2]) -> Result<Vec<Tensor>, String> {
    let root = tempfile::tempdir().unwrap();
    let [model, data] = places.map(|place| root.path().join(place));
    for (name, place) in [("model.onnx", &model), ("model.data", &data)] {
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        if *place != root.path().join(folder).join(name) {
            link(&root.path().join(folder).join(name), place);
        }
    }
    write_external(&model, "model.data");
    write_data(&data);
    let model = Model::open(&root.path().join(folder).join("model.onnx")).unwrap();
    match model.import(&Specialization::default()) {
        Ok(_) => Ok(run(&model, &[]).unwrap()),
        Err(_) => Err(refusal(&model, &Specialization::default())),
    }
}

const SNAPSHOT: &str = "hub/models--a--b/snapshots/0123/onnx";

#[test]
#[cfg(unix)]
fn the_links_of_a_hub_cache_are_followed() {
    let copy = format!("{SNAPSHOT}/model.onnx");
    for model in ["hub/models--a--b/blobs/1", "hub/blobs/ab/ab01", &copy] {
        for data in ["hub/models--a--b/blobs/2", "hub/blobs/cd/cd02"] {
            assert_eq!(through_links(SNAPSHOT, [model, data]), Ok(vec![weight()]), "{model} with {data}");
        }
    }
    for places in [["store/1", "store/2"], ["hub/blobs/ab/ab01", "hub/blobs/cd/cd02"]] {
        assert_eq!(through_links("elsewhere", places), Ok(vec![weight()]), "{places:?}");
    }
}

#[test]
#[cfg(unix)]
fn no_other_link_leaves_a_hub_cache_or_enters_one() {
    let blob = "hub/models--a--b/blobs/1";
    for (folder, places) in [
        (SNAPSHOT, [blob, "token"]),
        (SNAPSHOT, [blob, "hub/models--a--b/refs/main"]),
        (SNAPSHOT, [blob, "hub/models--c--d/blobs/2"]),
        (SNAPSHOT, ["hub/blobs/ab/ab01", "blobs/cd/cd02"]),
        ("elsewhere", ["elsewhere/model.onnx", "hub/blobs/cd/cd02"]),
        ("a/snapshots/b", ["a/snapshots/b/model.onnx", "blobs/cd/cd02"]),
    ] {
        assert_says(&through_links(folder, places).unwrap_err(), "is outside the model's folder");
    }
}

#[test]
fn a_pointer_or_a_truncated_file_is_not_a_model() {
    assert_says(&Model::from_bytes(POINTER).err().unwrap().message, "is a Git LFS pointer");
    let mut proto = holding_weight().proto(18);
    proto.opset_import.truncate(1);
    let bytes = proto.encode_to_vec();
    for length in 0..bytes.len() {
        assert_says(
            &Model::from_bytes(bytes[..length].to_vec()).err().unwrap().message,
            "expected an ONNX model",
        );
    }
}
