//! Uses of every op on tensors. The first use of each is also its example in the manual.

use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::prim::{Binary, Reduction, Unary};
use eggfuse_ir::{Elem, Function};

const PARAMS: &str = "
    %x: tensor<b x m x n x f64>, %row: tensor<n x f64>, %column: tensor<m x 1 x f64>, %cube: tensor<n x n x n x f64>,
    %w: tensor<n x p x f64>, %batched: tensor<h x 1 x n x p x f64>, %long: tensor<b x (m + 4) x n x f64>,
    %flags: tensor<b x m x n x i1>, %flag_row: tensor<n x i1>,
    %index: tensor<i64>, %indices: tensor<p x i64>, %index_table: tensor<h x p x i64>, %rows: tensor<p x m x n x f64>,
    %pairs: tensor<b x m x 2*n x f64>, %table: tensor<m x 2*n x f64>, %narrow: tensor<m x 2 x f64>,
    %wide: tensor<b x m x 6 x f64>,
    %q: tensor<b x h x m x p x f64>, %k: tensor<b x h x n x p x f64>, %v: tensor<b x h x n x e x f64>,
    %grouped: tensor<b x 2*h x m x p x f64>, %shared: tensor<b x 1 x n x p x f64>,
    %bias: tensor<h x m x n x f64>, %present: tensor<2 x p x i1>,
    %bytes: tensor<b x m x n x ui8>, %row_zeros: tensor<m x 1 x ui8>, %signed: tensor<n x p x i8>, %zeros: tensor<p x i8>,
    %floats: tensor<b x m x n x f32>, %scales: tensor<p x f32>,
    %deep: tensor<m x 32 x f32>, %blocks: tensor<32 x p x ui8>, %block_scales: tensor<2 x p x f32>,
    %taps: tensor<3*n x p x f64>, %each: tensor<2 x n x f64>, %zero: tensor<1 x ui8>,
    %encoded: tensor<p x 18 x ui8>";

/// Only an op with several results names them.
const USES: &str = r#"
    prim.dim {values = [m, n]} : tensor<2 x i64>
    prim.iota {size = n}
    prim.select %flag_row, %x, %column
    prim.cast %x : tensor<b x m x n x f32>
    prim.cumsum %x {axis = 1}
    prim.matmul %x, %w
    prim.matmul %x, %batched
    prim.einsum %x, %w {equation = "bmn,np->pb"}
    prim.einsum %cube, %x, %row {equation = "iij,...i,j->...j"}
    prim.reshape %x : tensor<b*m x n x f64>
    prim.reshape %q : tensor<b x 1 x h*m x p x 1 x f64>
    prim.reshape %cube : tensor<n*n x n x f64>
    prim.transpose %x {perm = [2, 0, 1]}
    prim.transpose %cube {perm = [1, 2, 0]}
    prim.broadcast %column : tensor<b x m x n x f64>
    prim.slice %long {axis = 1, start = 2, size = m}
    prim.slice %wide {axis = 2, start = 5, size = 3, step = -2}
    prim.window %long {axis = 1, size = 3, step = 1, dilation = 2}
    prim.concat %x, %long {axis = 1}
    prim.update_slice %long, %x {axis = 1, start = 3}
    prim.check_index %indices {size = n}
    prim.gather %x, %index_table {axis = 1}
    prim.gather %x, %indices {axis = 2}
    prim.gather %x, %index {axis = 0}
    prim.scatter %x, %indices, %rows
    prim.scatter %x, %indices, %rows {combine = "add"}
    prim.nonzero %flags {size = p}
    prim.argsort %x
    %values, %places = prim.top_k %long {k = 1}
    nn.gelu %x
    nn.gelu_tanh %x
    nn.quick_gelu %x
    nn.silu %x
    nn.swiglu %x, %row
    nn.geglu %x, %row {activation = "erf"}
    nn.rms_norm %x, %row {axes = [2], epsilon = 0.01}
    nn.layer_norm %x, %row, %row {axes = [2], epsilon = 0.01}
    nn.layer_norm %x, %column {axes = [0, 2], epsilon = 0.01}
    nn.softmax %x {axis = 2}
    nn.softmax %cube {axis = 0}
    nn.rope %pairs, %table, %table
    nn.rope %wide, %narrow, %narrow {interleaved = true}
    nn.attention %q, %k, %v {scale = 0.5}
    nn.attention %q, %shared, %v, %bias, %flag_row {scale = 0.5}
    nn.attention %q, %k, %v, %row {scale = 0.5, causal = 0}
    nn.attention %grouped, %k, %v {scale = 0.5}
    nn.attention %q, %k, %v, %row, %bias, %column {scale = 0.5, score = "tanh(s) * x0", sink = true}
    nn.pointwise_attention %q, %k, %v, %flag_row {scale = 0.5, score = "select(x0, sigmoid(s), 0)"}
    nn.packed_attention %q, %k, %v, %present, %present {scale = 0.5}
    nn.conv %long, %taps {taps = [3], steps = [2], dilations = [1], before = [1], after = [1]}
    nn.conv %long, %each {taps = [2], steps = [1], dilations = [3], before = [0], after = [2], depthwise = true}
    nn.max_pool %long {taps = [3], steps = [2], dilations = [1], before = [1], after = [1]}
    quant.int_conv %bytes, %zero, %signed, %zeros {taps = [1], steps = [2], dilations = [1], before = [1], after = [1]}
    quant.unpack %bytes {format = "u4"}
    quant.unpack %bytes {format = "i2"}
    quant.dequantize %bytes, %row, %row_zeros
    quant.int_matmul %bytes, %row_zeros, %signed, %zeros
    quant.weight_matmul %floats, %signed, %scales, %scales
    quant.weight_matmul %deep, %blocks, %block_scales, %scales {block = 16}
    quant.decode %encoded {format = "q4_0"}
    quant.block_matmul %deep, %encoded {format = "q4_0"}"#;

/// One function whose ops read only its parameters.
pub(crate) fn samples() -> Function {
    let unary = Unary::ALL.iter().map(|op| {
        format!("{} {}", op.kind().name, if op.result_elem(Elem::F64).is_some() { "%x" } else { "%flags" })
    });
    let binary = Binary::ALL.iter().map(|op| {
        let operands = if op.result_elem(Elem::F64).is_some() { "%x, %row" } else { "%flags, %flag_row" };
        format!("{} {operands}", op.kind().name)
    });
    let reductions = Reduction::KINDS.iter().flat_map(|kind| {
        ["%x {axes = [2]}", "%q {axes = [0, 2]}"].map(|rest| format!("{} {rest}", kind.name))
    });
    let uses = unary.chain(binary).chain(reductions).chain(USES.lines().skip(1).map(String::from));
    let line = |(at, op): (usize, String)| match op.trim().starts_with('%') {
        true => format!("{op}\n"),
        false => format!("%r{at} = {op}\n"),
    };
    let text =
        format!("func @samples({PARAMS}) {{\n{}return\n}}", uses.enumerate().map(line).collect::<String>());
    eggfuse_ir::parse(&text, "samples", DIALECTS).unwrap().functions.remove(0)
}
