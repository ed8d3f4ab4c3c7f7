//! Fused ops within a graph: as they are, spelled out in primitives, or spelled out with one slip.

use eggfuse_dialects::nn::{self, Attention, Score, ZeroRows};
use eggfuse_dialects::prim::{self, Binary, Prim, Unary};
use eggfuse_ir::{Attr, Attrs, Dim, Elem, OpKind, Result, Rewritten, Value, attrs};
use rand::Rng;

use super::generate::{Generator, Move};

pub(super) const PATTERNS: &[Move] = &[activation, gate, norm, norm, softmax, rope, attention, attention];

fn spell(g: &mut Generator<'_>, kind: OpKind, operands: &[Value], attrs: Attrs) -> Result<Value> {
    let whole = g.b.op(kind, operands, attrs)?;
    if g.chance(0.2) {
        return Ok(whole);
    }
    let first = g.b.function.body().ops.len();
    let fused = g.b.function.producer(whole).unwrap().clone();
    let Rewritten::With(results) = g.b.expand(&fused, &|_, _| false)? else {
        unreachable!("it is a composite")
    };
    if g.chance(0.4) {
        slip(g, first);
    }
    Ok(results[0])
}

/// Changes one of the ops from `first` on, without changing its type.
fn slip(g: &mut Generator<'_>, first: usize) {
    let ops = g.b.function.body().ops[first..].to_vec();
    let (id, factor) = (g.pick(&ops), g.pick(&[0.5, 1.02, 2.0]));
    let is_float = g.b.elem(g.b.function[id].result()).is_float();
    let op = &mut g.b.function[id];
    match (Unary::of(op.kind), Binary::of(op.kind), op.attrs.get("value")) {
        (Some(Unary::Erf), ..) => op.kind = Unary::Tanh.kind(),
        (Some(Unary::Tanh | Unary::Sigmoid), ..) => op.kind = Unary::Erf.kind(),
        (_, Some(Binary::Sub), _) => op.operands.reverse(),
        (_, Some(Binary::Add), _) if is_float => op.kind = Binary::Max.kind(),
        (_, Some(Binary::Mul), _) => op.kind = Binary::Add.kind(),
        (_, Some(Binary::Le), _) => op.kind = Binary::Lt.kind(),
        (.., Some(&Attr::Float(bits))) if op.is(&prim::CONSTANT) => {
            op.attrs = attrs! { value: f64::from_bits(bits) * factor }
        }
        _ => {}
    }
}

fn activation(g: &mut Generator<'_>) -> Result<Value> {
    let (x, kind) = (g.any_float()?, g.pick(&[&nn::GELU, &nn::GELU_TANH, &nn::QUICK_GELU, &nn::SILU]));
    spell(g, kind, &[x], Attrs::default())
}

fn gate(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any_float()?;
    let (up, activation) = (g.typed(g.b.elem(x), &g.b.shape(x))?, g.pick(&["erf", "tanh", "quick"]));
    if g.chance(0.5) {
        return spell(g, &nn::SWIGLU, &[x, up], Attrs::default());
    }
    spell(g, &nn::GEGLU, &[x, up], attrs! { activation: activation })
}

fn norm(g: &mut Generator<'_>) -> Result<Value> {
    let (x, (kind, most_operands)) = (g.any_float()?, g.pick(&[(&nn::RMS_NORM, 2), (&nn::LAYER_NORM, 3)]));
    let (axis, mut operands) = (g.axis(x)?, vec![x]);
    let axes = if g.chance(0.3) { vec![axis] } else { Vec::from_iter(axis..g.b.rank(x)) };
    while operands.len() < most_operands && g.chance(0.7) {
        operands.push(g.broadcasting(g.b.elem(x), &g.b.shape(x)[axis..])?);
    }
    let epsilon = g.pick(&[1e-3, 0.25]);
    spell(g, kind, &operands, attrs! { axes: &axes[..], epsilon: epsilon })
}

fn softmax(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any_float()?;
    let axis = g.axis(x)?;
    spell(g, &nn::SOFTMAX, &[x], attrs! { axis: axis })
}

fn rope(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.elem().is_float() && ty.shape().last().and_then(Dim::as_usize) > Some(1))?;
    let mut shape = g.b.shape(x);
    let pairs = shape.pop().unwrap().as_usize().unwrap() / 2;
    shape.push((2 * if g.chance(0.7) { pairs } else { g.random.random_range(1..=pairs) }).into());
    let table = &shape[g.axis(x)?..];
    let (cos, sin, interleaved) = (g.typed(g.b.elem(x), table)?, g.typed(g.b.elem(x), table)?, g.chance(0.4));
    spell(g, &nn::ROPE, &[x, cos, sin], Attrs::default().with_flag("interleaved", interleaved))
}

fn attention(g: &mut Generator<'_>) -> Result<Value> {
    let q = g.value(|ty| ty.elem().is_float() && (2..=4).contains(&ty.rank()))?;
    let (ty, rank, keys, width) = (g.b.ty(q), g.b.rank(q), g.dim(), g.dim());
    let mut k = ty.with_dim(rank - 2, &keys);
    if let Some(heads) =
        rank.checked_sub(3).and_then(|axis| ty.shape()[axis].exact_div(&g.pick(&[1i64, 2, 3]).into()))
    {
        k = k.with_dim(rank - 3, heads);
    }
    let mut operands =
        vec![q, g.typed(ty.elem(), k.shape())?, g.typed(ty.elem(), k.with_dim(rank - 1, width).shape())?];
    let scores = ty.with_dim(rank - 1, &keys);
    if g.chance(0.3) {
        operands.push(g.broadcasting(ty.elem(), scores.shape())?);
    } else if g.chance(0.5) {
        let (visible, hidden) =
            (g.broadcasting(Elem::Bool, scores.shape())?, g.pick(&[-1e4, f64::NEG_INFINITY]));
        let (zero, hidden) = (g.b.scalar(ty.elem(), 0.0)?, g.b.scalar(ty.elem(), hidden)?);
        operands.push(g.b.select(visible, zero, hidden)?);
        operands.extend(g.chance(0.3).then_some(visible));
    }
    let causal = g.pick(&[None, None, Some(Dim::ZERO), Some(&keys - &ty.shape()[rank - 2])]);
    let zero_rows = g.pick(&[None, Some(ZeroRows::Masked), Some(ZeroRows::Nan)]);
    let text = g.pick(&[None, None, None, Some("tanh(s) * 2"), Some("max(s, x0)"), Some("sigmoid(s) * x0")]);
    let score = text.map(|text| Score::parse(text).unwrap());
    if score.as_ref().is_some_and(|score| score.operands() > 0) {
        operands.push(g.broadcasting(ty.elem(), scores.shape())?);
    }
    let plain = Attention { score, ..Attention::scaled(g.pick(&[1.0, 0.25, 0.3])) };
    if operands.len() == 4 && text.is_some_and(|text| text.contains("sigmoid")) {
        return spell(g, &nn::POINTWISE_ATTENTION, &operands, plain.attrs());
    }
    let attention = Attention { causal, zero_rows, sink: g.chance(0.15), ..plain };
    if attention.sink {
        operands.push(g.broadcasting(ty.elem(), ty.with_dim(rank - 1, 1).shape())?);
    }
    spell(g, &nn::ATTENTION, &operands, attention.attrs())
}
