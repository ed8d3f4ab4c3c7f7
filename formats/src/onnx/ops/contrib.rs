//! The operators that ONNX Runtime's optimisers write.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Attrs, Diagnostic, Elem, OpKind, Result, Value};

use super::activation::{hard_sigmoid, leaky_relu, swish};
use super::contrib_attention::{multi_head_attention, projected_attention};
use super::convolution::convolution;
use super::group_query::group_query_attention;
use super::linear::{gemm, matmul, transposed_if};
use super::norm::{normalize, statistics};
use super::rotary::contrib_rotary;
use super::{Node, Operator, many, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("Gelu", |n| n.op(&nn::GELU, &[n.input(0)?], Attrs::default())),
    op("BiasGelu", |n| biased_activation(n, &nn::GELU)),
    op("FastGelu", |n| biased_activation(n, &nn::GELU_TANH)),
    op("QuickGelu", |n| swish(n, nn::QUICK_GELU_SCALE)),
    many("SkipLayerNormalization", |n| skip_norm(n, &nn::LAYER_NORM, 4)),
    many("SkipSimplifiedLayerNormalization", |n| skip_norm(n, &nn::RMS_NORM, 3)),
    many("EmbedLayerNormalization", embed_norm),
    op("FusedMatMul", fused_matmul),
    op("FusedGemm", fused_gemm).note(ACTIVATIONS),
    op("FusedConv", fused_convolution).note(ACTIVATIONS),
    op("RotaryEmbedding", contrib_rotary).note("no packed batches and no scale."),
    many("Attention", projected_attention)
        .note("no rotary embedding, no shared cache buffer and no mask of rank 4."),
    many("MultiHeadAttention", multi_head_attention).note("no shared cache buffer, beams or `qk` output."),
    many("GroupQueryAttention", group_query_attention).note(
        "no quantised or windowed cache, norms, `query_seqlens` or `qk` output. The cache is copied in each call, and \
         `total_sequence_length` compiles for each value unless it is computed from sizes.",
    ),
];

const ACTIVATIONS: &str = "with Relu, LeakyRelu, Tanh, Sigmoid, HardSigmoid or Clip.";
const EPSILON: f64 = 1e-12f32 as f64;

fn biased_activation(n: &mut Node, kind: OpKind) -> Result<Value> {
    let sum = n.biased(n.input(0)?, n.optional(1))?;
    n.op(kind, &[sum], Attrs::default())
}

/// A norm of `input + skip + bias`. The norm's own weight and bias are the inputs between `skip` and `bias`.
fn skip_norm(n: &mut Node, kind: OpKind, bias_input: usize) -> Result<Vec<Value>> {
    let [x, skip, weight] = n.inputs()?;
    let sum = n.biased(x, n.optional(bias_input)).and_then(|x| n.biased(x, Some(skip)))?;
    let affine: Vec<Value> =
        [weight].into_iter().chain((3..bias_input).filter_map(|index| n.optional(index))).collect();
    let last = n.rank(sum).saturating_sub(1);
    let epsilon = n.float("epsilon")?.unwrap_or(EPSILON);
    let [mean, inverse_deviation] = statistics(n, kind, sum, last, epsilon)?;
    Ok(vec![normalize(n, kind, sum, &affine, last, epsilon)?, mean, inverse_deviation, sum])
}

/// BERT's embedding layer. The second output counts the unmasked tokens of each row.
fn embed_norm(n: &mut Node) -> Result<Vec<Value>> {
    // It only tells shape inference whether the second output is meant.
    n.accept(&["mask_index_type"]);
    let tokens = n.input(0)?;
    let [batch, length] = n.shape_of("the token ids", tokens)?;
    let positions = n.optional(8).map_or_else(|| n.iota(length), Ok)?;
    let words = n.gather(n.input(2)?, tokens, 0)?;
    let places = n.gather(n.input(3)?, positions, 0)?;
    let segments = n.optional(1).map(|ids| n.gather(n.input(4)?, ids, 0)).transpose()?;
    let sum = n.add(words, places).and_then(|sum| n.biased(sum, segments))?;
    let affine = [n.input(5)?, n.input(6)?];
    let epsilon = n.float("epsilon")?.unwrap_or(EPSILON);
    let normal = normalize(n, &nn::LAYER_NORM, sum, &affine, 2, epsilon)?;
    let counts = match n.optional(7) {
        Some(mask) => {
            let ones = n.binary_scalar(Binary::Eq, mask, 1).and_then(|ones| n.cast(ones, Elem::I32))?;
            n.reduce(Reduction::Sum, ones, &[1]).and_then(|counts| n.regrouped(counts, &[batch]))?
        }
        None => n.filled(Elem::I32, 0, &[batch])?,
    };
    Ok(vec![normal, counts, sum])
}

fn fused_matmul(n: &mut Node) -> Result<Value> {
    let mut operands: [Value; 2] = n.inputs()?;
    for (x, side) in operands.iter_mut().zip(["A", "B"]) {
        if n.flag(&format!("transBatch{side}"), false)? && n.rank(*x) > 2 {
            *x = n.move_axis(*x, 0, n.rank(*x) - 2)?;
        }
        *x = transposed_if(n, &format!("trans{side}"), *x)?;
    }
    let product = matmul(n, operands[0], operands[1])?;
    n.scaled(product, n.float("alpha")?.unwrap_or(1.0))
}

fn fused_gemm(n: &mut Node) -> Result<Value> {
    let parameters = [n.float("activation_alpha")?, n.float("activation_beta")?];
    let product = gemm(n)?;
    activated(n, product, &Vec::from_iter(parameters.into_iter().map_while(|parameter| parameter)))
}

fn fused_convolution(n: &mut Node) -> Result<Value> {
    let sum = convolution(n).and_then(|y| n.biased(y, n.optional(3)))?;
    activated(n, sum, &n.floats("activation_params")?.unwrap_or_default())
}

fn activated(n: &mut Node, x: Value, parameters: &[f64]) -> Result<Value> {
    match (n.string("activation")?.as_deref(), parameters) {
        (None, []) => Ok(x),
        (Some("Relu"), []) => n.binary_scalar(Binary::Max, x, 0.0),
        (Some("Tanh"), []) => n.unary(Unary::Tanh, x),
        (Some("Sigmoid"), []) => n.unary(Unary::Sigmoid, x),
        (Some("LeakyRelu"), &[alpha]) => leaky_relu(n, x, alpha),
        (Some("HardSigmoid"), &[alpha, beta]) => hard_sigmoid(n, x, alpha, beta),
        (Some("Clip"), &[min, max]) => n.chain(x, &[(Binary::Max, min), (Binary::Min, max)]),
        (None, _) => Err(Diagnostic::unsupported(format!(
            "unsupported: the parameters {parameters:?} with no activation"
        ))),
        (Some(name), _) => {
            Err(Diagnostic::unsupported(format!("unsupported activation {name} {parameters:?}")))
        }
    }
}
