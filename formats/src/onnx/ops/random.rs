//! Random numbers, as a hash of a seed and each element's position. They fuse and run in parallel like any arithmetic.

use std::f64::consts::TAU;

use eggfuse_dialects::prim::{self, Binary, Prim, TopK, Unary};
use eggfuse_ir::{Attrs, Dim, Elem, Result, Shape, Value};

use super::reduce::top_along;
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("RandomUniform", |n| listed(n, uniform)).only_run(),
    op("RandomUniformLike", |n| alike(n, uniform)).only_run(),
    op("RandomNormal", |n| listed(n, normal)).only_run(),
    op("RandomNormalLike", |n| alike(n, normal)).only_run(),
    op("Bernoulli", |n| alike(n, bernoulli))
        .only_run()
        .note("gives 1 with the input's probability, as ONNX's text says. Its function body gives 0."),
    op("Multinomial", multinomial).only_run(),
];

/// Draws a tensor of a shape, in at least the precision of a type.
type Distribution = fn(&mut Node, &[Dim], Elem) -> Result<Value>;

fn listed(n: &mut Node, distribution: Distribution) -> Result<Value> {
    let shape: Shape =
        n.ints("shape")?.ok_or("expected the attribute `shape`")?.iter().map(|&size| size.into()).collect();
    shape.iter().try_for_each(|size| n.expect_size("each size", size))?;
    let elem = n.elem_attribute("dtype", Elem::F32)?;
    distribution(n, &shape, elem).and_then(|drawn| n.cast(drawn, elem))
}

fn alike(n: &mut Node, distribution: Distribution) -> Result<Value> {
    let x = n.input(0)?;
    let elem = n.elem_attribute("dtype", n.elem(x))?;
    distribution(n, &n.shape(x), elem).and_then(|drawn| n.cast(drawn, elem))
}

/// Independent tensors of f32, each even on 2^23 values strictly between 0 and 1.
fn fractions<const N: usize>(n: &mut Node, shape: &[Dim]) -> Result<[Value; N]> {
    let seed = match n.float("seed")? {
        Some(seed) => n.scalar(Elem::U64, i64::from((seed as f32).to_bits()))?,
        None => n.op(&prim::SEED, &[], Attrs::default())?,
    };
    let high = n.binary_scalar(Binary::Div, seed, 1i64 << 32)?;
    let (low, high) = (n.cast(seed, Elem::U32)?, n.cast(high, Elem::U32)?);
    let ty = n.ty(seed).with_shape(shape);
    ty.check_limits()?;
    let positions = n.iota(ty.element_count()).and_then(|all| n.reshape(all, shape))?;
    let counters = n.cast(positions, Elem::U32).and_then(|positions| n.add(positions, high))?;
    let scattered = mixed(n, counters)?;
    let mut streams = [seed; N];
    for (index, stream) in streams.iter_mut().enumerate() {
        let key = n.binary_scalar(Binary::Add, low, index as i64 + 1).and_then(|key| mixed(n, key))?;
        let key = mixed(n, key)?;
        let bits = n.binary(Binary::Xor, scattered, key).and_then(|bits| mixed(n, bits))?;
        let steps = n.binary_scalar(Binary::Div, bits, 1 << 9).and_then(|steps| n.cast(steps, Elem::F32))?;
        *stream = n.chain(steps, &[(Binary::Add, 0.5), (Binary::Mul, 0.5f64.powi(23))])?;
    }
    Ok(streams)
}

/// Wellons's `lowbias32`: a bijection of ui32 in which each bit depends on all.
fn mixed(n: &mut Node, x: Value) -> Result<Value> {
    let rounds: [(i64, i64); 3] = [(1, 1 << 16), (0x7feb_352d, 1 << 15), (0x846c_a68b, 1 << 16)];
    rounds.into_iter().try_fold(x, |x, (factor, shift)| {
        let product = n.scaled(x, factor as f64)?;
        n.binary_scalar(Binary::Div, product, shift)
            .and_then(|shifted| n.binary(Binary::Xor, product, shifted))
    })
}

/// `offset + scale x`, in a float that is no narrower than `elem`.
fn stretched(n: &mut Node, x: Value, elem: Elem, scale: f64, offset: f64) -> Result<Value> {
    if !elem.is_float() {
        return Err(format!("expected to draw floats, found {elem}").into());
    }
    n.cast(x, elem.widened()).and_then(|x| n.chain(x, &[(Binary::Mul, scale), (Binary::Add, offset)]))
}

fn uniform(n: &mut Node, shape: &[Dim], elem: Elem) -> Result<Value> {
    let ([x], low, high) =
        (fractions(n, shape)?, n.float("low")?.unwrap_or(0.0), n.float("high")?.unwrap_or(1.0));
    stretched(n, x, elem, high - low, low)
}

/// By Box and Muller's method.
fn normal(n: &mut Node, shape: &[Dim], elem: Elem) -> Result<Value> {
    let [tail, turn] = fractions(n, shape)?;
    let radius =
        n.unary(Unary::Log, tail).and_then(|log| n.scaled(log, -2.0)).and_then(|square| n.sqrt(square))?;
    let x = n
        .scaled(turn, TAU)
        .and_then(|angle| n.unary(Unary::Cos, angle))
        .and_then(|cosine| n.mul(radius, cosine))?;
    stretched(n, x, elem, n.float("scale")?.unwrap_or(1.0), n.float("mean")?.unwrap_or(0.0))
}

fn bernoulli(n: &mut Node, shape: &[Dim], _: Elem) -> Result<Value> {
    let ([x], probability) = (fractions(n, shape)?, n.cast(n.input(0)?, Elem::F32)?);
    n.binary(Binary::Lt, x, probability)
}

/// The class whose logit is the greatest under Gumbel noise.
fn multinomial(n: &mut Node) -> Result<Value> {
    let logits = n.cast(n.input(0)?, Elem::F32)?;
    let ([batch, classes], samples) =
        (n.shape_of("the input", logits)?, Dim::from(n.int("sample_size")?.unwrap_or(1)));
    n.expect_size("`sample_size`", &samples)?;
    n.expect_at_most("the number of classes taken", &Dim::ONE, &classes)?;
    let [x] = fractions(n, &[batch.clone(), samples.clone(), classes])?;
    let noise = n.through(x, &[Unary::Log, Unary::Neg, Unary::Log])?;
    let scores = n.unsqueeze(logits, 1).and_then(|logits| n.sub(logits, noise))?;
    let best = top_along(n, scores, 2, TopK { k: Dim::ONE, smallest: false })?[1];
    n.reshape(best, &[batch, samples]).and_then(|best| n.cast(best, n.elem_attribute("dtype", Elem::I32)?))
}
