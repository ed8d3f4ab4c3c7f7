//! The `eggfuse` command.

use std::path::Path;

use eggfuse_formats::arrays;
use eggfuse_ir::{Elem, Tensor};

use crate::support::{EGGFUSE, Outcome, ir_opt, run};

const LOOKUP: &str = "func @main(%table: tensor<3 x f32>, %ids: tensor<n x i64>) {
  guard n <= 4
  %y = prim.gather %table, %ids {axis = 0}
  return %y
}";

fn eggfuse(args: &[&str]) -> Outcome {
    run(EGGFUSE, args, "")
}

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> String {
    std::fs::write(folder.join(name), contents).unwrap();
    folder.join(name).to_str().unwrap().into()
}

fn vector(elem: Elem, values: &[i64]) -> Tensor {
    Tensor::from_values(elem, &[values.len()], values).unwrap()
}

/// Runs [`LOOKUP`] on a float64 table and int32 indices.
fn look_up(folder: &Path, ids: &[i64]) -> Outcome {
    let table = write(folder, "table.npy", arrays::npy_bytes(vector(Elem::F64, &[10, 20, 30]).view()));
    let ids = write(folder, "ids.npy", arrays::npy_bytes(vector(Elem::I32, ids).view()));
    let (model, table, ids) =
        (write(folder, "m.mlir", LOOKUP), format!("table={table}"), format!("ids={ids}"));
    eggfuse(&["run", &model, "--input", &table, "--input", &ids, "--output-dir", folder.to_str().unwrap()])
}

#[test]
fn inputs_are_converted_and_outputs_saved() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = look_up(folder.path(), &[2, 0]);
    assert_eq!(outcome.stderr, "note: input \"table\" is converted from float64 to float32\n");
    assert!(outcome.success().starts_with("y = float32[2] [30.0, 10.0]\n"));
    assert_eq!(arrays::read(&folder.path().join("output_0.npy")).unwrap()[0].1, vector(Elem::F32, &[30, 10]));
}

#[test]
fn a_failed_guard_or_index_shows_its_line() {
    let folder = tempfile::tempdir().unwrap();
    look_up(folder.path(), &[0; 5]).fails(1, "expected n <= 4, found n = 5");
    look_up(folder.path(), &[3]).fails(1, "3 |   %y = prim.gather");
}

#[test]
fn a_folder_of_tensor_protos_is_bound_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let (path, model) = (folder.path().to_str().unwrap(), write(folder.path(), "m.mlir", LOOKUP));
    write(folder.path(), "input_0.pb", arrays::proto_bytes("ids", vector(Elem::I64, &[1]).view()));
    let args = ["run", &model, "--inputs", path, "--output-dir", path, "--output-format", "pb"];
    eggfuse(&args).fails(1, r#"input "table": expected float32[3], found nothing"#);
    write(folder.path(), "input_1.pb", arrays::proto_bytes("table", vector(Elem::F32, &[4, 5, 6]).view()));
    eggfuse(&args).success();
    let saved = arrays::read(&folder.path().join("output_0.pb")).unwrap();
    assert_eq!(saved, [(Some("y".into()), vector(Elem::F32, &[5]))]);
}

#[test]
fn seeded_inputs_respect_guards_and_flags() {
    let folder = tempfile::tempdir().unwrap();
    let model = write(folder.path(), "m.mlir", LOOKUP);
    assert!(eggfuse(&["run", &model]).stderr.contains("seeded ones with n=4"));
    assert!(eggfuse(&["run", &model, "--dim", "n=2"]).success().starts_with("y = float32[2]"));
    eggfuse(&["run", &model, "--dim", "m=2"]).fails(2, "no dimension called \"m\"");
}

#[test]
fn inspect_says_as_json_whether_a_model_will_run() {
    let folder = tempfile::tempdir().unwrap();
    let inspect = |text: &str| eggfuse(&["inspect", &write(folder.path(), "m.mlir", text), "--json"]);
    let report: serde_json::Value = serde_json::from_str(&inspect(LOOKUP).success()).unwrap();
    assert_eq!((&report["runs"], &report["assumes"][0]), (&true.into(), &"n <= 4".into()));
    assert_eq!(report["inputs"][1], serde_json::json!({ "name": "ids", "dtype": "int64", "shape": ["n"] }));

    let outcome = inspect(&LOOKUP.replace("gather", "garner"));
    assert_eq!(outcome.code, 1);
    let report: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(report["runs"] == false && report["reason"].as_str().unwrap().contains("prim.garner"));
}

#[test]
fn bench_reports_its_figures_as_json() {
    let printed = eggfuse(&["bench", "examples/llama_block.mlir", "--runs", "3", "--json"]).success();
    let figures: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let figure = |name: &str| figures[name].as_f64().unwrap();
    assert!(figure("median_ms") > 0.0 && figure("first_result_ms") > 0.0 && figure("runs") == 3.0);
    assert!((1.0..=1.1).contains(&(figure("arena_bytes") / figure("peak_live_bytes"))));
}

#[test]
fn the_profile_and_the_trace_name_kernels_and_their_sources() {
    let folder = tempfile::tempdir().unwrap();
    let trace = write(folder.path(), "trace.json", "");
    let printed = eggfuse(&["run", "examples/llama_block.mlir", "--profile", "--trace", &trace]).success();
    assert!(
        printed.lines().any(|row| row.contains("matmul 64x1408x512") && row.contains("llama_block.mlir:"))
    );
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    assert!(
        trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "matmul 64x1408x512")
    );
}

#[test]
fn names_stay_text_in_a_picture_of_the_memory_plan() {
    let text = r#"func @main(%x: tensor<n x n x f32>) {
        %square = prim.matmul %x, %x loc("<script>&")
        %y = prim.matmul %square, %x
        return %y
    }"#;
    let table = ir_opt(&["--print-memory-plan", "--dim", "n=16"], text).success();
    assert!(
        table.lines().any(|row| row.contains("0..1") && row.contains(" 1024  buffer<n x n x f32>")),
        "{table}"
    );
    let picture = ir_opt(&["--print-memory-plan=svg"], text).success();
    assert!(
        picture.starts_with("<svg")
            && picture.contains("&lt;script&gt;&amp;")
            && !picture.contains("<script>")
    );
}
