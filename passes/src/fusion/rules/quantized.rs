//! Products with quantised weights.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary};
use eggfuse_dialects::quant::{BLOCK_MATMUL, BLOCK_MULTIPLE, DECODE, INT_CONV, INT_MATMUL, WEIGHT_MATMUL};
use eggfuse_ir::{Attrs, Dim, Elem, OpKind};

use super::{Rule, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::views::Quantized;

/// A sum of no more products of differences of bytes cannot wrap an i32.
const EXACT_DEPTH: usize = i32::MAX as usize / (255 * 255);

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("int-matmul", Rounding, "((a - y) s) @ ((b - z) t) = int_matmul(a, y, b, z) s t, for 8-bit a and constant b", &[&prim::MATMUL], int_matmul),
    rule("int-conv", Rounding, "conv((x - y) s, (w - z) t) = int_conv(x, y, w, z) s t, for 8-bit x and constant w", &[&nn::CONV], int_conv),
    rule("weight-matmul", Rounding, "x @ ((w - z) t) = weight_matmul(x, w, t, z), for constant 8-bit w", &[&prim::MATMUL], weight_matmul),
    rule("block-matmul", Rounding, "x @ transpose(decode(w)) = block_matmul(x, w), for a constant matrix w", &[&prim::MATMUL], block_matmul),
];

/// The right-hand side, if it is a quantised constant. A product of two activations is left to become attention.
fn weights(g: &mut Graph, product: &Node) -> Option<Quantized> {
    let b = product.operands[1];
    (g.is_fixed(b) && product.ty.elem().widened() == Elem::F32).then(|| Quantized::of(g, b))?
}

/// The size of a parameter along the axis that is `back` from the last.
fn size_along(g: &Graph, parameter: Id, back: usize) -> Dim {
    g.shape(parameter).iter().rev().nth(back).cloned().unwrap_or(Dim::ONE)
}

fn int_matmul(g: &mut Graph, product: &Node) -> Option<Id> {
    let (b, a) = (weights(g, product)?, Quantized::of(g, product.operands[0])?);
    integer_product(g, product, &INT_MATMUL, [a, b])
}

/// A window sums over positions too, so the whole image must have one scale and one zero point.
fn int_conv(g: &mut Graph, conv: &Node) -> Option<Id> {
    let w = weights(g, conv).filter(|_| !nn::DEPTHWISE.of(&conv.attrs))?;
    let mut x = Quantized::of(g, conv.operands[0])?;
    for parameter in [&mut x.scale, &mut x.zero].into_iter().flatten() {
        (g.ty(*parameter).element_count() == 1).then_some(())?;
        *parameter = g.reshape(*parameter, &[])?;
    }
    (g.shape(conv.operands[1]).len() == 2).then(|| integer_product(g, conv, &INT_CONV, [x, w]))?
}

fn integer_product(g: &mut Graph, product: &Node, kind: OpKind, [a, b]: [Quantized; 2]) -> Option<Id> {
    let (anchor, depth) = (product.operands[0], size_along(g, b.values, 1));
    let varies =
        |x: Quantized, back| [x.scale, x.zero].into_iter().flatten().any(|own| size_along(g, own, back) != 1);
    if varies(a, 0) || varies(b, 1) {
        return g.decline(anchor, kind, "a scale or a zero point varies within the sum");
    }
    if !depth.is_at_most(&EXACT_DEPTH.into()) {
        return g.decline(anchor, kind, format!("a sum of more than {EXACT_DEPTH} products could overflow"));
    }
    let operands = [a.values, a.integer_zero(g)?, b.values, b.integer_zero(g)?];
    let sums = g.op(kind, &operands, product.attrs.clone()).and_then(|sums| g.cast(sums, Elem::F32))?;
    let mut scales: Vec<Id> = [b.scale, a.scale]
        .into_iter()
        .flatten()
        .map(|scale| g.cast(scale, Elem::F32))
        .collect::<Option<_>>()?;
    // One number joins the other scale, so that the sums are multiplied once.
    if let [first, second] = scales[..]
        && scales.iter().any(|&scale| g.ty(scale).element_count() == 1)
    {
        scales = vec![g.binary(Binary::Mul, first, second)?];
    }
    scales.into_iter().try_fold(sums, |sums, scale| g.binary(Binary::Mul, sums, scale))
}

fn weight_matmul(g: &mut Graph, product: &Node) -> Option<Id> {
    let w = weights(g, product)?;
    let mut parameter = |own: Option<Id>, default| match own {
        Some(own) => g.cast(own, Elem::F32),
        None => g.scalar(Elem::F32, default),
    };
    let (scale, zero) = (parameter(w.scale, 1.0)?, parameter(w.zero, 0.0)?);
    let (depth, blocks) = (size_along(g, w.values, 1).as_usize()?, size_along(g, scale, 1).as_usize()?);
    let block = (blocks > 1).then(|| depth / blocks);
    if block.is_some_and(|block| !block.is_multiple_of(BLOCK_MULTIPLE)) {
        let reason = format!("the weights that share a scale are no multiple of {BLOCK_MULTIPLE}");
        return g.decline(product.operands[1], &WEIGHT_MATMUL, reason);
    }
    let x = g.cast(product.operands[0], Elem::F32)?;
    g.op(&WEIGHT_MATMUL, &[x, w.values, scale, zero], Attrs::default().with_optional("block", block))
}

fn block_matmul(g: &mut Graph, product: &Node) -> Option<Id> {
    let (x, columns) = (product.operands[0], product.operands[1]);
    let transposes = g
        .nodes(columns)
        .iter()
        .filter(|node| node.is(&prim::TRANSPOSE) && *prim::PERM.of(&node.attrs) == [1, 0]);
    let decode = transposes.flat_map(|node| g.nodes(node.operands[0])).find(|node| node.is(&DECODE))?.clone();
    g.is_fixed(columns).then(|| g.op(&BLOCK_MATMUL, &[x, decode.operands[0]], decode.attrs.clone()))?
}
