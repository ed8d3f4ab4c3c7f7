//! The `nn` dialect: fused ops, each defined by its expansion into `prim`.
//!
//! Every expansion computes 16-bit floats in f32, and rounds once at the end.

mod activation;
mod attention;
pub(crate) mod conv;
mod norm;
pub mod packed;
mod rope;
mod score;

use eggfuse_ir::{Builder, Dialect, OpKind, Result, Value, Values};
use smallvec::smallvec;

pub use activation::{
    GEGLU, GELU, GELU_TANH, QUICK_GELU, QUICK_GELU_SCALE, SILU, SWIGLU, TANH_GELU_CUBIC, TANH_GELU_SCALE,
};
pub use attention::{ATTENTION, Attended, Attention, POINTWISE_ATTENTION, ZeroRows};
pub use conv::{CONV, DEPTHWISE, MAX_POOL, Sliding};
pub use norm::{Affine, EPSILON, LAYER_NORM, RMS_NORM, SOFTMAX};
pub use packed::PACKED_ATTENTION;
pub use rope::{ROPE, Rotation};
pub use score::Score;

use crate::prim::Prim;

pub static DIALECT: Dialect = Dialect {
    name: "nn",
    doc: "Fused ops. Each means its expansion into `prim`, with 16-bit floats computed in f32.",
    tables: &[
        &[&GELU, &GELU_TANH, &QUICK_GELU, &SILU, &SWIGLU, &GEGLU],
        &[&RMS_NORM, &LAYER_NORM, &SOFTMAX, &ROPE, &ATTENTION, &POINTWISE_ATTENTION, &PACKED_ATTENTION],
        &[&CONV, &MAX_POOL],
    ],
    declare: Some(crate::declared::declare),
};

pub const ATTENTIONS: [OpKind; 2] = [&ATTENTION, &POINTWISE_ATTENTION];

/// Runs `compute` on operands widened to f32, and converts its result to the first operand's type.
fn widened(
    b: &mut Builder<'_>,
    operands: &[Value],
    compute: &dyn Fn(&mut Builder<'_>, &[Value]) -> Result<Value>,
) -> Result<Values> {
    let wide = operands.iter().map(|&x| b.cast(x, b.elem(x).widened())).collect::<Result<Values>>()?;
    let result = compute(b, &wide)?;
    Ok(smallvec![b.cast(result, b.elem(operands[0]))?])
}
