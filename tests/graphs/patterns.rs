//! Fused ops within a graph: as they are, spelled out in primitives, or spelled out with one slip.

use std::sync::LazyLock;

use eggfuse_dialects::nn::{self, Attention, Score, ZeroRows};
use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Attr, Attrs, Dim, Elem, OpKind, Result, Rewritten, Value, attrs};
use eggfuse_passes::FusionOptions;
use rand::Rng;

use super::generate::{Generator, Move};
use super::{moves, products};

pub(super) const PATTERNS: &[Move] =
    &[activation, gate, norm, norm, softmax, rope, attention, attention, padded, padded, declared];

/// A user's ops and rules.
pub(super) const RULES: &str = "eggfuse-rules 2
    op my.swish(x; beta) = x * sigmoid(beta * x)
    op my.mish(x) = x * tanh(log(1 + exp(x)))
    op my.norm(x, w; beta) = x / sqrt(reduce_mean(x * x) + beta) * (1 + w)
    op my.gram(x, w) = tanh(matmul(x, transpose(w)))
    rule join-first exact: concat(exp(a), exp(b), axis = k) => exp(concat(a, b, axis = k))";

static DECLARED: LazyLock<Vec<OpKind>> = LazyLock::new(|| {
    let mut options = FusionOptions::default();
    options.add_rules(RULES, "rules").unwrap();
    options.declared_ops()
});

const SCORES: [&str; 5] = ["tanh(s) * 2", "max(s, x0)", "sigmoid(s) * x0", "s * x0", "s - abs(x0)"];

pub(super) fn spell(g: &mut Generator<'_>, kind: OpKind, operands: &[Value], attrs: Attrs) -> Result<Value> {
    let whole = g.b.op(kind, operands, attrs)?;
    if g.chance(0.2) {
        return Ok(whole);
    }
    let first = g.b.function[g.b.region].ops.len();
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
    let ops = g.b.function[g.b.region].ops[first..].to_vec();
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

fn declared(g: &mut Generator<'_>) -> Result<Value> {
    let (x, kind) = (g.any_float()?, g.pick(&DECLARED));
    let (mut operands, mut attrs) = (vec![x], Attrs::default());
    if kind.operands.len() > 1 {
        operands.push(g.broadcasting(g.b.elem(x), &g.b.shape(x))?);
    }
    for attr in kind.attrs {
        let value =
            if attr.name == "axes" { Attr::list([g.axis(x)?]) } else { g.pick(&[0.25, 1.0, 1.5]).into() };
        attrs = attrs.with(attr.name, value);
    }
    spell(g, kind, &operands, attrs)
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

/// A sliding window, whose hidden ranges of keys the kernel may skip.
fn band(g: &mut Generator<'_>, queries: &Dim, keys: &Dim) -> Result<Value> {
    let (last, width) = (g.pick(&[Dim::ZERO, keys - queries]), g.pick(&[1, 2, 20]));
    let (near, far) =
        (g.b.lower_triangle(queries, keys, &last)?, g.b.lower_triangle(queries, keys, &(last - width))?);
    g.b.not(far).and_then(|not_far| g.b.binary(Binary::And, near, not_far))
}

/// A bias that hides what is not `visible`.
fn hiding(g: &mut Generator<'_>, visible: Value, elem: Elem) -> Result<Value> {
    let hidden = g.pick(&[-1e4, f64::NEG_INFINITY]);
    let (zero, hidden) = (g.b.scalar(elem, 0.0)?, g.b.scalar(elem, hidden)?);
    g.b.select(visible, zero, hidden)
}

/// A layer on a padded batch, of which only some tokens are read.
fn padded(g: &mut Generator<'_>) -> Result<Value> {
    const BY_TOKEN: &[Move] = &[products::layer, products::layer, activation, norm, moves::arithmetic];
    let x = g.value(|ty| ty.elem().is_float() && ty.rank() == 3)?;
    let (x, elem) = (g.chain(x, BY_TOKEN, 2), g.b.elem(x));
    let flags = g.typed(Elem::Bool, &g.b.shape(x)[..2])?;
    let (keys, tokens) = (g.b.unsqueeze(flags, 1)?, g.b.unsqueeze(flags, 2)?);
    let (values, bias) = (g.chain(x, &[products::layer], 1), hiding(g, keys, elem)?);
    // Dropping padding assumes that no score makes up for its mask.
    let small = g.b.unary(Unary::Tanh, x)?;
    let attended = spell(g, &nn::ATTENTION, &[small, small, values, bias], Attention::scaled(0.25).attrs())?;
    let (y, fill) = (g.chain(attended, BY_TOKEN, 3), g.b.scalar(elem, 0.0)?);
    let read = match g.random.random_range(0..3) {
        0 => g.b.slice(y, 1, 0, g.b.shape(y)[1].minimum(&Dim::ONE))?,
        1 => g.b.select(tokens, y, fill)?,
        _ => g.b.cast(tokens, elem).and_then(|weights| g.b.mul(y, weights))?,
    };
    if g.chance(0.5) { g.b.reduce(Reduction::Sum, read, &[1]) } else { Ok(read) }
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
        let mut visible = g.broadcasting(Elem::Bool, scores.shape())?;
        if g.chance(0.5) {
            let band = band(g, &ty.shape()[rank - 2], &keys)?;
            visible = if g.chance(0.5) { band } else { g.b.binary(Binary::And, visible, band)? };
        }
        operands.push(hiding(g, visible, ty.elem())?);
        operands.extend(g.chance(0.3).then_some(visible));
    }
    let causal = g.pick(&[None, None, Some(Dim::ZERO), Some(&keys - &ty.shape()[rank - 2])]);
    let zero_rows = g.pick(&[None, Some(ZeroRows::Masked), Some(ZeroRows::Nan)]);
    let text = g.chance(0.5).then(|| g.pick(&SCORES));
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
