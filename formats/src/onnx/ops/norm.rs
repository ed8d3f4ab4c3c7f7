//! Softmax and the normalisations.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, TopK, Unary, Window};
use eggfuse_ir::{Dim, Elem, OpKind, Result, Value, attrs};

use super::elementwise::reciprocal;
use super::reduce::top_along;
use super::slicing::padded;
use super::{Node, Operator, many, op, position, positions};

pub(super) const OPERATORS: &[Operator] = &[
    op("Softmax", |n| along_axis(n, |n, x, axis| n.op(&nn::SOFTMAX, &[x], attrs! { axis: axis }))),
    op("LogSoftmax", |n| along_axis(n, |n, x, axis| n.widened(x, |n, x| log_softmax(n, x, axis)))),
    many("LayerNormalization", layer_norm),
    op("RMSNormalization", rms_norm),
    many("SimplifiedLayerNormalization", simplified_norm).note("ONNX Runtime's name for `RMSNormalization`."),
    op("InstanceNormalization", |n| group_norm(n, channels(n)?, true)),
    op("GroupNormalization", |n| group_norm(n, n.required_int("num_groups")?.into(), n.opset < 21)),
    many("BatchNormalization", batch_norm).note("no `saved_mean` or `saved_var`."),
    op("Hardmax", |n| along_axis(n, hardmax)),
    op("MeanVarianceNormalization", |n| n.widened(n.input(0)?, standardized)),
    op("LRN", |n| n.widened(n.input(0)?, local_response)),
    op("LpNormalization", lp_norm),
];

/// The default epsilon, as the f32 attribute would hold it.
const EPSILON: f64 = 1e-5f32 as f64;

/// Before opset 13, all the axes from `axis` on count as one.
fn along_axis(n: &mut Node, apply: fn(&mut Node, Value, usize) -> Result<Value>) -> Result<Value> {
    let x = n.input(0)?;
    if n.opset >= 13 {
        return apply(n, x, n.axis(x, -1)?);
    }
    let axis = n.axis(x, 1)?;
    let shape = n.shape(x);
    let rows = n.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = apply(n, rows, axis)?;
    n.reshape(result, &shape)
}

pub(super) fn log_softmax(n: &mut Node, x: Value, axis: usize) -> Result<Value> {
    let max = n.reduce(Reduction::Max, x, &[axis])?;
    let shifted = n.sub(x, max)?;
    let exp = n.exp(shifted)?;
    let sum = n.reduce(Reduction::Sum, exp, &[axis])?;
    let log = n.unary(Unary::Log, sum)?;
    n.sub(shifted, log)
}

/// A norm over the axes from `first` on, in the type of `x`.
pub(super) fn normalize(
    n: &mut Node,
    kind: OpKind,
    x: Value,
    affine: &[Value],
    first: usize,
    epsilon: f64,
) -> Result<Value> {
    let shape = n.shape(x);
    // The op takes its statistics in f32 at least, so only a `stash_type` of f64 asks for more.
    let elem = if n.stash_type()? == Elem::F64 { Elem::F64 } else { n.elem(x) };
    let common = |a: Elem, b: Elem| if a == b { a } else { a.max(b).widened() };
    let elem = affine.iter().map(|&y| n.elem(y)).fold(elem, common);
    let mut operands = vec![n.cast(x, elem)?];
    for &operand in affine {
        let operand = n.fitted(operand, &shape)?;
        operands.push(n.cast(operand, elem)?);
    }
    let axes: Vec<usize> = (first..shape.len()).collect();
    let normal = n.op(kind, &operands, attrs! { axes: &axes[..], epsilon: epsilon })?;
    n.cast_like(normal, x)
}

fn layer_norm(n: &mut Node) -> Result<Vec<Value>> {
    let [x, weight] = n.inputs()?;
    let first = n.axis(x, -1)?;
    let epsilon = n.float("epsilon")?.unwrap_or(EPSILON);
    let affine: Vec<Value> = [weight].into_iter().chain(n.optional(2)).collect();
    let [mean, inverse_deviation] = statistics(n, &nn::LAYER_NORM, x, first, epsilon)?;
    Ok(vec![normalize(n, &nn::LAYER_NORM, x, &affine, first, epsilon)?, mean, inverse_deviation])
}

/// The further outputs of a norm: the mean and the inverse standard deviation. An RMS norm takes the mean to be 0.
pub(super) fn statistics(
    n: &mut Node,
    kind: OpKind,
    x: Value,
    first: usize,
    epsilon: f64,
) -> Result<[Value; 2]> {
    let stash = n.stash_type()?;
    let wide = n.cast(x, stash.widened())?;
    let axes: Vec<usize> = (first..n.rank(x)).collect();
    let (mean, variance) = if kind == &nn::RMS_NORM {
        let variance = n.mul(wide, wide).and_then(|squares| n.reduce(Reduction::Mean, squares, &axes))?;
        (n.filled(n.elem(wide), 0, &n.shape(variance))?, variance)
    } else {
        moments(n, wide, &axes)?
    };
    let inverse = inverse_deviation(n, variance, epsilon)?;
    Ok([n.cast(mean, stash)?, n.cast(inverse, stash)?])
}

fn rms_norm(n: &mut Node) -> Result<Value> {
    let [x, weight] = n.inputs()?;
    let normal =
        normalize(n, &nn::RMS_NORM, x, &[weight], n.axis(x, -1)?, n.float("epsilon")?.unwrap_or(EPSILON))?;
    n.cast_like(normal, weight)
}

/// ONNX Runtime's form has the inverse root as a further output.
fn simplified_norm(n: &mut Node) -> Result<Vec<Value>> {
    let (x, epsilon) = (n.input(0)?, n.float("epsilon")?.unwrap_or(EPSILON));
    let [_, inverse] = statistics(n, &nn::RMS_NORM, x, n.axis(x, -1)?, epsilon)?;
    Ok(vec![rms_norm(n)?, inverse])
}

/// The mean and the variance.
fn moments(n: &mut Node, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = n.reduce(Reduction::Mean, x, axes)?;
    let centred = n.sub(x, mean)?;
    let square = n.mul(centred, centred)?;
    Ok((mean, n.reduce(Reduction::Mean, square, axes)?))
}

fn inverse_deviation(n: &mut Node, variance: Value, epsilon: f64) -> Result<Value> {
    let padded = n.binary_scalar(Binary::Add, variance, epsilon)?;
    let deviation = n.sqrt(padded)?;
    reciprocal(n, deviation)
}

fn channels(n: &Node) -> Result<Dim> {
    let ty = n.ty(n.input(0)?);
    ty.shape().get(1).cloned().ok_or_else(|| format!("expected a batch and channels, found {ty}").into())
}

/// The scale and the bias have an entry for each group, or else for each channel.
fn group_norm(n: &mut Node, groups: Dim, is_per_group: bool) -> Result<Value> {
    let [x, scale, bias] = n.inputs()?;
    let members = channels(n)?.floor_div(&groups);
    let shape = n.shape(x);
    let grouped =
        n.regrouped(x, &[shape[0].clone(), groups.clone(), members.clone(), shape[2..].iter().product()])?;
    let affine = [groups, if is_per_group { Dim::ONE } else { members }, Dim::ONE];
    let affine = [n.regrouped(scale, &affine)?, n.regrouped(bias, &affine)?];
    let normal = normalize(n, &nn::LAYER_NORM, grouped, &affine, 2, n.float("epsilon")?.unwrap_or(EPSILON))?;
    n.reshape(normal, &shape)
}

fn batch_norm(n: &mut Node) -> Result<Vec<Value>> {
    let [input, scale, bias, mean, variance] = n.inputs()?;
    let epsilon = n.float("epsilon")?.unwrap_or(EPSILON);
    let momentum = n.float("momentum")?.unwrap_or(0.9);
    let shape = n.shape(input);
    let rank = shape.len();
    // There are statistics for each channel, or for each position in it too.
    let features =
        if n.flag("spatial", true)? || rank < 2 { vec![channels(n)?] } else { shape[1..].to_vec() };
    let spread = [&features[..], &vec![Dim::ONE; rank - 1 - features.len()]].concat();
    let elem = n.elem(input).widened();
    let x = n.cast(input, elem)?;
    let mut per_feature = |values: Value| {
        let values = n.expect_shape("a per-channel input", values, &features)?;
        let values = n.cast(values, elem)?;
        n.reshape(values, &spread)
    };
    let (scale, bias) = (per_feature(scale)?, per_feature(bias)?);
    let mut statistics = [per_feature(mean)?, per_feature(variance)?];
    let mut running = Vec::new();
    // Before there was an attribute, naming the further outputs said so, whether or not they are read.
    let is_training = if n.opset < 14 {
        (1..5).any(|output| n.names_output(output))
    } else {
        n.flag("training_mode", false)?
    };
    if is_training {
        let axes: Vec<usize> = (0..rank).filter(|axis| !(1..=features.len()).contains(axis)).collect();
        let current: [Value; 2] = moments(n, x, &axes)?.into();
        for (old, new) in statistics.into_iter().zip(current) {
            let (old, new) = (n.scaled(old, momentum)?, n.scaled(new, 1.0 - momentum)?);
            let sum = n.add(old, new)?;
            let sum = n.reshape(sum, &features)?;
            running.push(n.cast_like(sum, mean)?);
        }
        statistics = current;
    }
    let inverse = inverse_deviation(n, statistics[1], epsilon)?;
    let centred = n.sub(x, statistics[0])?;
    let factor = n.mul(scale, inverse)?;
    let scaled = n.mul(centred, factor)?;
    let shifted = n.add(scaled, bias)?;
    Ok([n.cast_like(shifted, input)?].into_iter().chain(running).collect())
}

/// A line of zeros stays zero.
fn lp_norm(n: &mut Node) -> Result<Value> {
    n.widened(n.input(0)?, |n, x| {
        let axes = [n.axis(x, -1)?];
        let norm = match n.int("p")?.unwrap_or(2) {
            1 => super::reduce::l1(n, x, &axes)?,
            2 => super::reduce::l2(n, x, &axes)?,
            p => return Err(format!("expected `p` to be 1 or 2, found {p}").into()),
        };
        let is_zero = n.binary_scalar(Binary::Eq, norm, 0.0)?;
        let one = n.scalar_like(x, 1.0)?;
        let divisor = n.select(is_zero, one, norm)?;
        n.div(x, divisor)
    })
}

fn hardmax(n: &mut Node, x: Value, axis: usize) -> Result<Value> {
    let first = top_along(n, x, axis, TopK { k: Dim::ONE, smallest: false })?[1];
    let is_first = n.coordinate(&n.shape(x), axis).and_then(|places| n.binary(Binary::Eq, places, first))?;
    n.cast_like(is_first, x)
}

fn standardized(n: &mut Node, x: Value) -> Result<Value> {
    let axes = positions(n.ints("axes")?.unwrap_or(&[0, 2, 3]), n.rank(x))?;
    let (mean, variance) = moments(n, x, &axes)?;
    let epsilon = n.float("epsilon")?.unwrap_or(1e-9);
    let deviation =
        n.sqrt(variance).and_then(|deviation| n.binary_scalar(Binary::Add, deviation, epsilon))?;
    n.sub(x, mean).and_then(|centred| n.div(centred, deviation))
}

/// Divides by a power of the energy in neighbouring channels.
fn local_response(n: &mut Node, x: Value) -> Result<Value> {
    let (axis, size) = (position(1, n.rank(x))?, n.required_int("size")?);
    if !(1..1 << 16).contains(&size) {
        return Err(format!("expected `size` to be from 1 to 65535, found {size}").into());
    }
    let (squares, zero) = (n.mul(x, x)?, n.scalar_like(x, 0)?);
    let squares = padded(n, squares, axis, [&((size - 1) / 2).into(), &(size / 2).into()], zero)?;
    let neighbours =
        n.op(&prim::WINDOW, &[squares], Window { axis, size: size as usize, step: 1, dilation: 1 }.attrs())?;
    let energy =
        n.reduce(Reduction::Sum, neighbours, &[n.rank(x)]).and_then(|sums| n.reshape(sums, &n.shape(x)))?;
    let steps = [
        (Binary::Mul, n.float("alpha")?.unwrap_or(1e-4) / size as f64),
        (Binary::Add, n.float("bias")?.unwrap_or(1.0)),
        (Binary::Pow, n.float("beta")?.unwrap_or(0.75)),
    ];
    n.chain(energy, &steps).and_then(|divisor| n.div(x, divisor))
}
