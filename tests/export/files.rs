//! `ir-opt -o FILE.onnx`: its files, its summary and its check.

use std::fs;
use std::path::Path;

use eggfuse::Model;
use eggfuse_formats::onnx::proto::{Entry, TensorProto};
use prost::Message;

use super::protos::{graph, model, node, weight};
use super::{assert_agree, graph_of, reference};
use crate::models::inputs_for;
use crate::support::{Outcome, ir_opt};

/// Writes a model whose weight is in the file `data` beside it, and gives the same model in memory.
fn write_model(path: &Path, data: &str) -> Model {
    let nodes = ["t = Transpose w", "p = MatMul x t", "gate = Sigmoid p", "y = Mul p gate"].map(node).into();
    let mut model = model(14, graph(&["x f32 n 40"], nodes, &["y f32 n 30"]), vec![weight("w", &[30, 40])]);
    let whole = Model::from_onnx_bytes(model.encode_to_vec(), &reference()).unwrap();
    let tensor = &mut model.graph.as_mut().unwrap().initializer[0];
    fs::write(path.with_file_name(data), tensor.raw_data.take().unwrap()).unwrap();
    (tensor.data_location, tensor.external_data) =
        (1, vec![Entry { key: "location".into(), value: data.into() }]);
    fs::write(path, model.encode_to_vec()).unwrap();
    whole
}

fn fuse(from: &Path, to: &Path, flags: &[&str]) -> Outcome {
    ir_opt(&[&[from.to_str().unwrap(), "--fuse", "-o", to.to_str().unwrap()], flags].concat(), "")
}

fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_holds(path: &Path, expected: &Model) {
    assert_agree(expected, &Model::load_with(path, &reference()).unwrap(), &inputs_for(expected, 2));
}

#[test]
fn a_model_and_its_data_can_be_written_over() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let expected = write_model(&path, "model.onnx.data");
    for before in [4, 2] {
        let outcome = fuse(&path, &path, &["--check"]);
        let summary = format!("{before} nodes before, 2 nodes after, opset 24\nfused: 1 silu");
        assert!(outcome.stderr.contains(&summary) && outcome.stderr.contains("agrees"), "{}", outcome.stderr);
        assert_eq!(listing(folder.path()), ["model.onnx", "model.onnx.data"]);
        assert_holds(&path, &expected);
    }
}

#[test]
fn the_data_of_the_input_is_not_lost_to_another_output() {
    let folder = tempfile::tempdir().unwrap();
    let from = folder.path().join("renamed.onnx");
    let to = folder.path().join("model.onnx");
    let expected = write_model(&from, "model.onnx.data");
    fuse(&from, &to, &[]).success();
    assert_holds(&from, &expected);
    assert_holds(&to, &expected);
}

#[test]
fn external_data_of_a_type_that_eggfuse_lacks_is_handed_on() {
    const FLOAT8: i32 = 17;
    const INT4: i32 = 22;
    for (data_type, length, states_length) in [(INT4, 2048, true), (INT4, 2048, false), (FLOAT8, 4095, false)]
    {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["model.onnx", "fused.onnx"].map(|name| folder.path().join(name));
        let data: Vec<u8> = (0..5000).map(|at| (at % 101) as u8).collect();
        fs::write(folder.path().join("weights"), &data).unwrap();
        let entries =
            [("location", "weights".into()), ("offset", "8".into()), ("length", length.to_string())];
        let entries = entries.into_iter().take(2 + usize::from(states_length));
        let external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).collect();
        let dims = vec![63, 65];
        let packed = TensorProto {
            name: "q".into(),
            dims,
            data_type,
            data_location: 1,
            external_data,
            ..Default::default()
        };
        let graph = graph(&["scale f32"], vec![node("y = DequantizeLinear q scale")], &["y f32 63 65"]);
        fs::write(&from, model(21, graph, vec![packed]).encode_to_vec()).unwrap();
        fuse(&from, &to, &[]).success();
        let graph = graph_of(&fs::read(&to).unwrap());
        let stored = &graph.initializer[0];
        assert_eq!(
            (stored.data_type, &stored.dims[..], &stored.name),
            (data_type, &[63, 65][..], &graph.node[0].input[0])
        );
        assert_eq!(fs::read(to.with_extension("onnx.data")).unwrap(), data[8..][..length]);
    }
}

#[test]
fn a_failure_leaves_what_was_there() {
    let folder = tempfile::tempdir().unwrap();
    let from = folder.path().join("model.onnx");
    let to = folder.path().join("fused.onnx");
    write_model(&from, "weights");
    fs::write(&to, "earlier").unwrap();
    fuse(&from, &to, &["--check", "--input", "x=missing.npy"]).fails(1, "missing.npy");
    fuse(&from, &folder.path().join("none/fused.onnx"), &[]).fails(1, "cannot write");
    assert_eq!(listing(folder.path()), ["fused.onnx", "model.onnx", "weights"]);
    assert_eq!(fs::read(&to).unwrap(), b"earlier");
}

#[test]
fn the_summary_says_what_was_expanded() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = fuse(Path::new("examples/gelu.mlir"), &folder.path().join("gelu.onnx"), &["--opset", "17"]);
    let reason = "expanded: 1 gelu, since Gelu needs opset 20, but the opset is capped at 17";
    assert!(outcome.stderr.contains(reason), "{}", outcome.stderr);
    assert_eq!(listing(folder.path()), ["gelu.onnx"]);
}

#[test]
fn flags_that_would_do_nothing_are_refused() {
    let model = "examples/gelu.mlir";
    ir_opt(&[model, "--opset", "17"], "").fails(2, "need an output whose name ends in .onnx");
    ir_opt(&[model, "--inputs", "data", "-o", "unwritten.onnx"], "").fails(2, "need --check");
    ir_opt(&[model, "--opset", "3", "-o", "unwritten.onnx"], "").fails(2, "an opset of 7 or more");
}
