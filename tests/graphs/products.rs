//! Products that the e-graph reorders, quantised ones, and windows that slide.

use eggfuse_dialects::nn::{self, Sliding};
use eggfuse_dialects::prim::{Binary, Prim, Reduction};
use eggfuse_dialects::quant::{self, BLOCK_FORMATS, FORMATS};
use eggfuse_ir::{Attrs, Dim, Elem, Result, Tensor, Value};
use rand::Rng;

use super::generate::{Generator, Move};
use super::moves;
use super::patterns::spell;

pub(super) const PRODUCTS: &[Move] =
    &[linear, linear, linear, quantised, quantised, quantised, blocks, sliding, sliding, sliding, paired];

/// Several linear maps in a row.
fn linear(g: &mut Generator<'_>) -> Result<Value> {
    use moves::*;
    let x = g.value(|ty| ty.elem().is_float() && ty.rank() >= 2)?;
    let x = g.chain(x, &[layer, matmul, adapter], 2);
    let maps =
        [layer, layer, matmul, einsum, arithmetic, divide, sum, slice, gather, reshape, transpose, broadcast];
    Ok(g.chain(x, &maps, 5))
}

fn sum(g: &mut Generator<'_>) -> Result<Value> {
    let (x, op) = (g.any()?, g.pick(&[Reduction::Sum, Reduction::Mean]));
    let axis = g.axis(x)?;
    g.b.reduce(op, x, &[axis])
}

/// Mostly a constant, since products are ordered and packed by which factors are.
fn weight(g: &mut Generator<'_>, elem: Elem, shape: &[Dim]) -> Result<Value> {
    let constant = g.chance(0.6).then(|| g.constant(elem, shape).ok()).flatten();
    constant.map_or_else(|| g.typed(elem, shape), Ok)
}

fn project(g: &mut Generator<'_>, x: Value, width: &Dim) -> Result<Value> {
    let depth = g.b.shape(x).pop().ok_or("no axis")?;
    weight(g, g.b.elem(x), &[depth, width.clone()]).and_then(|w| g.b.matmul(x, w))
}

pub(super) fn layer(g: &mut Generator<'_>) -> Result<Value> {
    let (x, width) = (g.any()?, g.dim());
    let y = project(g, x, &width)?;
    if g.chance(0.5) { weight(g, g.b.elem(x), &[width]).and_then(|bias| g.b.add(y, bias)) } else { Ok(y) }
}

/// `x W + s (x A) B`.
fn adapter(g: &mut Generator<'_>) -> Result<Value> {
    let (x, width, rank) = (g.any()?, g.dim(), g.dim());
    let (whole, thin) = (project(g, x, &width)?, project(g, x, &rank)?);
    let change = project(g, thin, &width).and_then(|change| g.b.binary_scalar(Binary::Mul, change, 0.5))?;
    g.b.add(whole, change)
}

/// Constant bytes from the whole range.
fn bytes(g: &mut Generator<'_>, elem: Elem, sizes: &[usize]) -> Result<Value> {
    let bytes = Vec::from_iter((0..sizes.iter().product()).map(|_| g.random.random::<u8>()));
    g.b.constant(&Tensor::new(elem, sizes, bytes)?)
}

/// With a scale and perhaps a zero point of shape `shared`.
fn dequantise(g: &mut Generator<'_>, x: Value, elem: Elem, shared: &[Dim]) -> Result<Value> {
    let shared = if g.chance(0.3) { &[] } else { shared };
    let scale = g.constant(elem, shared).or_else(|_| g.typed(elem, shared))?;
    let mut operands = vec![x, g.b.binary_scalar(Binary::Mul, scale, 1.0 / 64.0)?];
    if g.chance(0.6) {
        operands.push(weight(g, g.b.elem(x), shared)?);
    }
    match g.chance(0.7) {
        true => g.b.op(&quant::DEQUANTIZE, &operands, Attrs::default()),
        false => spell(g, &quant::DEQUANTIZE, &operands, Attrs::default()),
    }
}

/// A matrix of bytes or of smaller integers, with a scale for each column or for each block of one.
fn quantised_weight(g: &mut Generator<'_>, elem: Elem, depth: &Dim, width: &Dim) -> Result<Value> {
    let [rows, columns] = [depth, width].map(|size| size.as_usize().filter(|&size| size < 200));
    let ((rows, columns), format) =
        (rows.zip(columns).ok_or("symbolic, or large")?, g.pick(&FORMATS.each_ref()));
    let block = Some(g.pick(&[4, 16, 16, 32])).filter(|block| rows % block == 0).unwrap_or(rows.max(1));
    let w = if columns % format.per_byte() == 0 && g.chance(0.5) {
        let packed = bytes(g, Elem::U8, &[rows / block, block, columns / format.per_byte()])?;
        g.b.op(&quant::UNPACK, &[packed], format.attrs())?
    } else {
        bytes(g, format.elem(), &[rows / block, block, columns])?
    };
    let matrix = [depth.clone(), width.clone()];
    if g.chance(0.5) {
        return g.b.reshape(w, &matrix).and_then(|w| dequantise(g, w, elem, &matrix[1..]));
    }
    dequantise(g, w, elem, g.b.ty(w).with_dim(1, 1).shape()).and_then(|w| g.b.reshape(w, &matrix))
}

/// `x`, or dequantised bytes of its shape.
fn activations(g: &mut Generator<'_>, x: Value) -> Result<Value> {
    if g.chance(0.35) {
        return Ok(x);
    }
    let (ty, elem) = (g.b.ty(x), g.pick(&[Elem::I8, Elem::U8]));
    let (bytes, rows) = (g.typed(elem, ty.shape())?, ty.with_dim(ty.rank() - 1, 1));
    let shared = if g.chance(0.5) { &[] } else { rows.shape() };
    dequantise(g, bytes, ty.elem(), shared)
}

fn quantised(g: &mut Generator<'_>) -> Result<Value> {
    let mut x = g.value(|ty| ty.elem().is_float() && ty.rank() >= 2)?;
    if g.chance(0.4) {
        let depth = g.pick(&[32i64, 64]).into();
        x = project(g, x, &depth)?;
    }
    let (x, width) = (activations(g, x)?, g.dim());
    let w = quantised_weight(g, g.b.elem(x), &g.b.shape(x).pop().unwrap(), &width)?;
    g.b.matmul(x, w)
}

/// A product with a matrix in one of ggml's formats.
fn blocks(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.elem() == Elem::F32 && ty.rank() == 2)?;
    let (format, rows) = (g.pick(&BLOCK_FORMATS.each_ref()), g.pick(&[1, 3, 17]));
    let mut bytes = Vec::from_iter((0..rows * format.bytes).map(|_| g.random.random::<u8>()));
    for block in bytes.chunks_mut(format.bytes) {
        // The scales are f16, and this keeps them small.
        format.terms().for_each(|term| block[term.step + 1] &= 0x9f);
    }
    let w = g.b.constant(&Tensor::new(Elem::U8, &[rows, format.bytes], bytes)?)?;
    let w = g.b.op(&quant::DECODE, &[w], format.attrs()).and_then(|w| g.b.transpose(w, &[1, 0]))?;
    project(g, x, &format.size.into()).and_then(|x| g.b.matmul(x, w))
}

/// A convolution or a pool.
fn sliding(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() >= 2)?;
    let (elem, shape) = (g.b.elem(x), g.b.shape(x));
    let (channels, lengths) = shape.split_last().unwrap();
    let mut sliding = Sliding::still(g.random.random_range(1..=lengths.len().min(3)));
    for (axis, length) in lengths[lengths.len() - sliding.taps.len()..].iter().enumerate() {
        let [taps, step, dilation] = [g.pick(&[1usize, 2, 3, 3]), g.pick(&[1, 1, 2]), g.pick(&[1, 1, 1, 2])];
        let [before, after] = [(); 2].map(|()| g.random.random_range(0..taps));
        // A short axis may have no windows, but not fewer.
        let least = ((taps - 1) * dilation).saturating_sub(before + length.as_usize().unwrap_or(0));
        (sliding.taps[axis], sliding.steps[axis], sliding.dilations[axis]) = (taps, step, dilation);
        (sliding.before[axis], sliding.after[axis]) = (before.into(), after.max(least).into());
    }
    let (depth, filters) = (sliding.tap_count() * channels, g.dim());
    let (x, w) = match g.random.random_range(0..10) {
        0..2 => return g.b.op(&nn::MAX_POOL, &[x], sliding.attrs()),
        2..4 => {
            let w = weight(g, elem, &[sliding.tap_count(), channels.clone()])?;
            return g.b.op(&nn::CONV, &[x, w], sliding.attrs().with_flag("depthwise", true));
        }
        4..8 if elem.is_float() => (activations(g, x)?, quantised_weight(g, elem, &depth, &filters)?),
        _ => (x, weight(g, elem, &[depth, filters])?),
    };
    g.b.op(&nn::CONV, &[x, w], sliding.attrs())
}

/// A convolution that is wide enough for its windows to be paired.
fn paired(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.elem() == Elem::F32 && ty.rank() == 3 && !ty.shape()[1].is_below(&12.into()))?;
    let (mut sliding, before) = (Sliding::still(2), g.pick(&[0i64, 1, 2]));
    (sliding.taps[1], sliding.before[1], sliding.after[1]) = (3, before.into(), (2 - before).into());
    let x = g.b.slice(x, 0, 0, g.b.shape(x)[0].minimum(&2.into()))?;
    let (x, thin) = (project(g, x, &64.into())?, weight(g, Elem::F32, &[192.into(), 2.into()])?);
    let w = project(g, thin, &64.into())?;
    g.b.op(&nn::CONV, &[x, w], sliding.attrs())
}
