//! Models whose files change after they are loaded, or after they are printed as text.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use eggfuse::{Generator, Model, OnnxOptions, Options, Sampling, Tensor, ir};
use eggfuse_formats::onnx::proto::{Entry, ModelProto, TensorProto};
use eggfuse_ir::Elem;
use prost::Message;
use serde_json::json;
use tempfile::TempDir;

use crate::checkpoints::tiny::{Tiny, some_tokens};
use crate::export::protos::{graph, model, node};
use crate::models::{BACKENDS, floats, run_model, uniform};
use crate::support::ir_opt;

fn stored(name: &str, sizes: &[usize], seed: u64) -> TensorProto {
    TensorProto::new(name, Elem::F32, sizes, uniform(sizes, seed).as_bytes().to_vec().into())
}

/// A table that is large enough to be read in parts, a matrix that is packed, and a result whose axis is an
/// input's value, so that each new one compiles again.
pub(crate) fn embedder(seed: u64, has_axis: bool) -> ModelProto {
    let mut nodes: Vec<_> =
        ["rows = Gather table ids", "p = MatMul rows w", "y = Add p bias"].map(node).into();
    let graph = if has_axis {
        nodes.push(node("z = CumSum y axis"));
        graph(&["ids i64 n", "axis i64 1"], nodes, &["z f32 a b"])
    } else {
        graph(&["ids i64 n"], nodes, &["y f32 n 24"])
    };
    let weights =
        [stored("table", &[5000, 32], seed), stored("w", &[32, 24], seed), stored("bias", &[24], seed)];
    model(17, graph, weights.into())
}

/// Writes `model.onnx` in place, and with `is_external` its weights to `weights.bin`.
pub(crate) fn save(folder: &Path, mut model: ModelProto, is_external: bool) -> PathBuf {
    let mut data = Vec::new();
    for tensor in model.graph.as_mut().unwrap().initializer.iter_mut().filter(|_| is_external) {
        let entry = |key: &str, value: String| Entry { key: key.into(), value };
        tensor.external_data =
            vec![entry("location", "weights.bin".into()), entry("offset", data.len().to_string())];
        tensor.data_location = 1;
        data.extend(tensor.raw_data.take().unwrap());
    }
    if is_external {
        fs::write(folder.join("weights.bin"), data).unwrap();
    }
    fs::write(folder.join("model.onnx"), model.encode_to_vec()).unwrap();
    folder.join("model.onnx")
}

fn truncate_all(folder: &Path) {
    fs::read_dir(folder).unwrap().for_each(|entry| drop(File::create(entry.unwrap().path()).unwrap()));
}

fn embed(model: &Model, axis: Option<i64>) -> eggfuse::Result<Vec<f32>> {
    let mut inputs = vec![("ids", Tensor::new(&[2], &[3i64, 4999])?)];
    inputs.extend(axis.map(|axis| ("axis", Tensor::new(&[1], &[axis]).unwrap())));
    Ok(floats(&run_model(model, &inputs)?[0]).to_vec())
}

#[test]
fn a_loaded_model_keeps_its_answers_and_can_compile_again() {
    for (backend, is_external) in BACKENDS.into_iter().flat_map(|backend| [(backend, false), (backend, true)])
    {
        let folder = TempDir::new().unwrap();
        let path = save(folder.path(), embedder(1, true), is_external);
        let model = Model::load_with(path, &Options::new().backend(backend)).unwrap();
        let expected = embed(&model, Some(0)).unwrap();
        save(folder.path(), embedder(2, true), is_external);
        assert_eq!(embed(&model, Some(0)).unwrap(), expected, "{backend}");
        assert_eq!(embed(&model, Some(-2)).unwrap(), expected, "{backend}");
        truncate_all(folder.path());
        assert_eq!(embed(&model, Some(1)).unwrap()[0], expected[0], "{backend}");
    }
}

#[test]
fn weights_that_are_lost_before_they_are_read_are_an_error() {
    let same_size_and_time = |folder: &Path, is_external: bool| {
        let path = folder.join(if is_external { "weights.bin" } else { "model.onnx" });
        let time = path.metadata().unwrap().modified().unwrap();
        // Past the file system's tick.
        std::thread::sleep(std::time::Duration::from_millis(20));
        save(folder, embedder(2, true), is_external);
        File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
    };
    let changes: [fn(&Path, bool); 2] = [same_size_and_time, |folder, _| truncate_all(folder)];
    for (change, is_external) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
        let folder = TempDir::new().unwrap();
        let model = Model::load(save(folder.path(), embedder(1, true), is_external)).unwrap();
        change(folder.path(), is_external);
        let error = embed(&model, Some(0)).unwrap_err().to_string();
        assert!(error.contains("has changed since the model was loaded"), "{error}");
    }
}

#[test]
fn a_file_that_is_deleted_or_renamed_over_still_serves() {
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let path = save(folder.path(), embedder(1, true), true);
    let expected = embed(&Model::load(&path).unwrap(), Some(0)).unwrap();
    let model = Model::load(&path).unwrap();
    save(other.path(), embedder(2, true), true);
    fs::rename(other.path().join("weights.bin"), folder.path().join("weights.bin")).unwrap();
    fs::remove_file(path).unwrap();
    assert_eq!(embed(&model, Some(0)).unwrap(), expected);
}

#[test]
fn a_generator_outlives_its_checkpoint() {
    for backend in BACKENDS {
        let folder = Tiny::new(json!({})).save(2);
        let generator = Generator::load_with(&folder, &Options::new().backend(backend)).unwrap();
        let logits = || {
            let mut tokens = generator.generate(&some_tokens(5), &Sampling::greedy()).unwrap();
            tokens.next().transpose().unwrap();
            tokens.logits().to_vec()
        };
        let expected = logits();
        truncate_all(folder.path());
        assert_eq!(logits(), expected, "{backend}");
    }
}

#[test]
fn a_module_whose_file_has_changed_is_neither_exported_nor_printed_as_valid() {
    let folder = TempDir::new().unwrap();
    let module = ir::Module::load(save(folder.path(), embedder(1, false), false)).unwrap();
    save(folder.path(), ModelProto { producer_version: "longer".into(), ..embedder(1, false) }, false);
    assert!(module.to_onnx(&OnnxOptions::new()).unwrap_err().to_string().contains("has changed"));
    let error = Model::from_module(&ir::Module::parse(&module.to_string()).unwrap(), &Options::new());
    assert!(error.unwrap_err().to_string().contains("has changed"));
}

#[test]
fn text_refuses_other_bytes_than_it_was_printed_for() {
    let mut retrained = embedder(1, false);
    let table = &mut retrained.graph.as_mut().unwrap().initializer[0].raw_data;
    let mut bytes = table.take().unwrap().to_vec();
    bytes[400_001] ^= 1;
    *table = Some(bytes.into());
    let shifted = ModelProto { producer_version: "longer".into(), ..embedder(1, false) };

    for passes in [&[][..], &["--fuse"], &["--fuse", "--lower"]] {
        let folder = TempDir::new().unwrap();
        let path = save(folder.path(), embedder(1, false), false);
        let text = ir_opt(&[&[path.to_str().unwrap()], passes].concat(), "").success();
        let run = |text: &str| embed(&Model::from_module(&ir::Module::parse(text)?, &Options::new())?, None);
        let expected = run(&text).unwrap();
        for changed in [&retrained, &shifted] {
            save(folder.path(), changed.clone(), false);
            // Text that is printed from text must not take the new bytes for the right ones.
            let error = run(&ir_opt(&[], &text).success()).unwrap_err().to_string();
            assert!(error.contains("has changed since this IR was printed"), "{error}");
        }

        fs::remove_file(&path).unwrap();
        save(folder.path(), embedder(1, false), false);
        File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(run(&text).unwrap(), expected);
        let mut parts = text.split("fingerprint = ");
        let head = parts.next().unwrap().to_owned();
        let bare = parts.fold(head, |bare, part| bare + part.split_once(", ").unwrap().1);
        assert_eq!(run(&bare).unwrap(), expected);
    }
}

#[test]
fn stored_fingerprints_keep_their_meaning() {
    let folder = TempDir::new().unwrap();
    let bytes: Vec<u8> = (0..600_000u32).map(|index| (index % 251) as u8).collect();
    let table = TensorProto::new("table", Elem::U8, &[bytes.len()], bytes.into());
    let graph = graph(&[], vec![node("y = Identity table")], &["y ui8 600000"]);
    let text =
        ir::Module::load(save(folder.path(), model(17, graph, vec![table]), false)).unwrap().to_string();
    assert!(text.contains("fingerprint = \"6d41be04d1a12e87\""), "{text}");
}

#[test]
fn an_input_keeps_its_default_in_text() {
    let nodes = ["p = MatMul x w", "q = Add p bias", "y = Reshape q shape"].map(node).into();
    let inputs = ["x f32 2 32", "w f32 32 24", "bias f32 k", "shape i64 1"];
    let shape = TensorProto::new("shape", Elem::I64, &[1], (-1i64).to_le_bytes().to_vec().into());
    let defaults = vec![stored("w", &[32, 24], 1), stored("bias", &[24], 2), shape];
    let folder = TempDir::new().unwrap();
    let path = save(folder.path(), model(17, graph(&inputs, nodes, &["y f32 48"]), defaults), false);
    let original = Model::load(&path).unwrap();
    let given = [("x", uniform(&[2, 32], 3)), ("bias", uniform(&[24], 4)), ("w", uniform(&[32, 24], 5))];

    let assert_same = |model: Model| {
        assert_eq!(Vec::from_iter(model.inputs().iter().map(|info| info.name())), ["x"]);
        for count in [1, 2, 3, 1] {
            let [expected, found] =
                [&original, &model].map(|model| run_model(model, &given[..count]).unwrap());
            crate::models::assert_close(floats(&found[0]), floats(&expected[0]), &format!("{count} inputs"));
        }
    };
    for passes in [&[][..], &["--fuse"], &["--fuse", "--lower"]] {
        let text = ir_opt(&[&[path.to_str().unwrap()], passes].concat(), "").success();
        assert_eq!(ir_opt(&[], &text).success(), text);
        let module = ir::Module::parse(&text).unwrap();
        assert_same(Model::from_module(&module, &Options::new()).unwrap());
        if !passes.contains(&"--lower") {
            assert_same(
                Model::from_onnx_bytes(module.to_onnx(&OnnxOptions::new()).unwrap(), &Options::new())
                    .unwrap(),
            );
        }
    }
    for (default, mistake) in [("[1.0]", "expected 2 values"), ("[\"w.bin\"]", "expected a literal, or")] {
        ir_opt(&[], format!("func @main(%x: tensor<2 x f32> {{default = {default}}}) {{ return %x }}"))
            .fails(1, mistake);
    }
}
