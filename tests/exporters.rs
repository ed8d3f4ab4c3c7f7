//! Spellings whose fusion starts in the importer. Those that IR text can show are in `ir/fusion/`.

use eggfuse::ir::Module;
use eggfuse::{Backend, Model, Options};
use eggfuse_formats::onnx::proto::{GraphProto, TensorProto};
use eggfuse_ir::Elem;
use prost::Message;

use crate::export::protos::{graph, integers, model, node, weight, with_int};
use crate::models::{assert_close, floats, inputs_for, run_model};

fn tensor(name: &str, sizes: &[usize], value: impl Fn(usize) -> f32) -> TensorProto {
    let bytes: Vec<u8> = (0..sizes.iter().product()).flat_map(|at| value(at).to_le_bytes()).collect();
    TensorProto::new(name, Elem::F32, sizes, bytes.into())
}

/// The fused IR, once the model has been seen to agree with the reference.
fn fused(graph: GraphProto, initializers: Vec<TensorProto>) -> String {
    let bytes = model(13, graph, initializers).encode_to_vec();
    let [native, reference] = [Backend::Native, Backend::Reference].map(|backend| {
        let model = Model::from_onnx_bytes(bytes.clone(), &Options::new().backend(backend)).unwrap();
        run_model(&model, &inputs_for(&model, 5)).unwrap()
    });
    assert_close(floats(&native[0]), floats(&reference[0]), "the fused model");
    let mut module = Module::from_onnx_bytes(bytes).unwrap();
    module.run_passes("fuse").unwrap();
    module.to_string()
}

#[test]
fn a_weight_may_hold_the_signs_of_a_rotation() {
    for (partners, negated, is_rotation) in [(4, 4, true), (1, 1, true), (4, 1, false), (4, 0, false)] {
        let nodes = vec![
            node("shape = Shape x"),
            node("length = Gather shape zero"),
            node("cos = Slice cosines zero length"),
            node("sin = Slice sines zero length"),
            with_int(node("swapped = Gather x partners"), "axis", 1),
            node("a = Mul x cos"),
            node("b = Mul swapped sin"),
            node("y = Add a b"),
        ];
        // `partners` and `negated` are each one bit of the column.
        let sine = |at: usize| {
            let angle = (at / 8) as f32 / (1 + ((at % 8) & !(partners | negated))) as f32;
            if at & negated == 0 { -angle.sin() } else { angle.sin() }
        };
        let initializers = vec![
            integers("zero", &[0]),
            integers("partners", &Vec::from_iter((0..8).map(|column| column ^ partners as i64))),
            weight("cosines", &[9000, 8]),
            tensor("sines", &[9000, 8], sine),
        ];
        let text = fused(graph(&["x f32 n 8"], nodes, &["y f32 n 8"]), initializers);
        assert_eq!(text.contains("nn.rope"), is_rotation, "{text}");
    }
}

#[test]
fn keras_writes_gelu_with_erfc() {
    let nodes = ["u = Mul x slope", "tail = Erfc u", "h = Mul x half", "y = Mul h tail"].map(node);
    let constants = vec![tensor("slope", &[], |_| -0.5f32.sqrt()), tensor("half", &[], |_| 0.5)];
    assert!(fused(graph(&["x f32 n 8"], nodes.into(), &["y f32 n 8"]), constants).contains("nn.gelu %x"));
}

#[test]
fn a_slice_to_a_billion_hides_nothing() {
    let nodes = ["whole = Slice x zero billion", "gate = Sigmoid whole", "y = Mul x gate"].map(node);
    let constants = vec![integers("zero", &[0]), integers("billion", &[1_000_000_000])];
    assert!(fused(graph(&["x f32 n 8"], nodes.into(), &["y f32 n 8"]), constants).contains("nn.silu %x"));
}
