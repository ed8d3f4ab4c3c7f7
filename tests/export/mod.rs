//! Writing ONNX. Each export is imported again, and must give what its source gives on the reference back end.

mod declared;
mod files;
mod fused;
mod graphs;
mod primitives;
pub(crate) mod protos;
mod shapes;

use eggfuse::ir::Module;
use eggfuse::{Backend, DType, Model, OnnxOptions, Options, Tensor};
use eggfuse_formats::onnx;
use eggfuse_formats::onnx::proto::{GraphProto, ModelProto};

use crate::models::{floats, inputs_for, parse, run_model};

fn reference() -> Options {
    Options::new().backend(Backend::Reference)
}

fn decoded(bytes: &[u8]) -> ModelProto {
    onnx::Model::from_bytes(bytes.to_vec()).unwrap().proto().clone()
}

fn graph_of(bytes: &[u8]) -> GraphProto {
    decoded(bytes).graph.unwrap()
}

fn opset_of(bytes: &[u8]) -> i64 {
    decoded(bytes).opset_import.iter().find(|opset| opset.domain.is_empty()).unwrap().version
}

fn operators(bytes: &[u8]) -> Vec<String> {
    graph_of(bytes).node.into_iter().map(|node| node.op_type).collect()
}

fn count(bytes: &[u8], op_type: &str) -> usize {
    operators(bytes).iter().filter(|name| *name == op_type).count()
}

fn fused(mut module: Module, options: &OnnxOptions) -> Vec<u8> {
    module.run_passes("fuse").unwrap();
    module.to_onnx(options).unwrap()
}

/// Outputs are f32. A NaN must stay a NaN.
#[track_caller]
fn assert_agree(source: &Model, export: &Model, inputs: &[(&str, Tensor)]) {
    let expected = run_model(source, inputs).unwrap();
    let found = run_model(export, inputs).unwrap();
    assert_eq!(expected.len(), found.len());
    for (index, (expected, found)) in expected.iter().zip(&found).enumerate() {
        assert_eq!((found.dtype(), found.shape()), (DType::F32, expected.shape()), "output {index}");
        let is_close = |(a, b): (&f32, &f32)| {
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-5 * (1.0 + a.abs())
        };
        let agrees = floats(expected).iter().zip(floats(found)).all(is_close);
        assert!(agrees, "output {index}: expected {:?}, found {:?}", floats(expected), floats(found));
    }
}

/// Exports `module` as it is, checks the export at two sizes, and gives it.
#[track_caller]
fn round_trip(module: &Module, options: &OnnxOptions) -> Vec<u8> {
    let bytes = module.to_onnx(options).unwrap();
    let source = Model::from_module(module, &reference()).unwrap();
    let export = Model::from_onnx_bytes(bytes.clone(), &reference()).unwrap();
    for size in [3, 6] {
        assert_agree(&source, &export, &inputs_for(&source, size));
    }
    bytes
}
