//! The examples compute what their comments say.

use eggfuse::{Model, TensorView};
use eggfuse_dialects::{DIALECTS, reference};
use eggfuse_ir::{Bindings, NoWeights, Tensor};
use half::bf16;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::root;

/// The block's output for the first `sequence` positions of one fixed input, with all values uniform in ±√3.
fn llama_block(sequence: i64) -> Vec<f64> {
    let module = eggfuse_ir::parse(include_str!("../examples/llama_block.mlir"), "llama", DIALECTS).unwrap();
    let (function, bindings) =
        (module.entry().unwrap(), Bindings::from_iter([("sequence".into(), sequence)]));
    let inputs = function.typed_params().zip(0..).map(|((_, ty), seed)| {
        let mut random = SmallRng::seed_from_u64(seed);
        Tensor::from_fn(ty.elem(), &ty.sizes(&bindings).unwrap(), |_| random.random_range(-1.732..1.732))
            .unwrap()
    });
    let outputs = reference::run(function, &inputs.collect::<Vec<_>>(), &NoWeights).unwrap();
    outputs[0].iter().map(|value| value.to_f64()).collect()
}

#[test]
fn the_llama_block_is_causal_and_of_order_one() {
    let (short, long) = (llama_block(3), llama_block(8));
    assert!(short.iter().zip(&long).all(|(a, b)| (a - b).abs() < 1e-5));
    let rms = (long.iter().map(|x| x * x).sum::<f64>() / long.len() as f64).sqrt();
    assert!((1.0..2.0).contains(&rms), "{rms}");
}

/// `silu(x)`, `gelu(x)`, `silu(x) * up` and `gelu(x) * up` are from PyTorch 2.16, on bf16 tensors.
#[test]
fn the_bf16_activations_agree_with_pytorch() {
    #[rustfmt::skip]
    const TABLE: [[f32; 6]; 12] = [
        // x          up      silu         gelu        swiglu       geglu
        [-20.0,       0.5,    -4.1211e-8,  -0.0,       -2.0606e-8,  -0.0],
        [-6.0,        -2.0,   -0.014832,   -0.0,       0.029663,    0.0],
        [-3.0,        1.25,   -0.14258,    -0.0040588, -0.17773,    -0.0050659],
        [-1.5,        3.0,    -0.27344,    -0.1001,    -0.82031,    -0.30078],
        [-0.75,       -0.375, -0.24023,    -0.16992,   0.089844,    0.063477],
        [-0.125,      8.0,    -0.058594,   -0.056396,  -0.46875,    -0.45117],
        [0.0,         1.0,    0.0,         0.0,        0.0,         0.0],
        [0.000976563, -1.0,   0.00048828,  0.00048828, -0.00048828, -0.00048828],
        [0.3125,      2.25,   0.18066,     0.19434,    0.40625,     0.4375],
        [1.0,         -0.625, 0.73047,     0.83984,    -0.45703,    -0.52344],
        [2.5,         1.5,    2.3125,      2.4844,     3.4688,      3.7188],
        [7.0,         0.1875, 7.0,         7.0,        1.3125,      1.3125],
    ];
    let column =
        |at: usize| Vec::from_iter(TABLE.iter().cycle().take(1024).map(|row| bf16::from_f32(row[at])));
    let data = [column(0), column(1)];
    for (index, name) in ["silu", "gelu", "swiglu", "geglu"].into_iter().enumerate() {
        let model = Model::load(root().join(format!("examples/{name}_bf16.mlir"))).unwrap();
        let views = data.iter().map(|values| TensorView::new(&[1, 1024], values).unwrap());
        let inputs: Vec<_> = model.inputs().iter().map(|input| input.name()).zip(views).collect();
        let outputs = model.run(&inputs).unwrap();
        // PyTorch rounds the activation before it multiplies, so a gated result may be the next bf16.
        let steps = if inputs.len() == 2 { 1 } else { 0 };
        for (got, expected) in outputs[0].as_slice::<bf16>().unwrap().iter().zip(column(2 + index)) {
            let is_close = *got == expected || got.to_bits().abs_diff(expected.to_bits()) <= steps;
            assert!(is_close, "{name}: {got} is not {expected}");
        }
    }
}
