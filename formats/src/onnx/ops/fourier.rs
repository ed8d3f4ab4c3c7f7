//! Fourier transforms, as products with a table of waves in f64, and the windows and filters that go with them.

use std::f64::consts::{LN_10, TAU};

use eggfuse_dialects::prim::{self, Binary, Prim, Unary, Window};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value};

use super::slicing::padded;
use super::{Node, Operator, op, position};

pub(super) const OPERATORS: &[Operator] = &[
    op("DFT", dft).note("of up to 4,096 points."),
    op("STFT", stft).note("frames of up to 4,096 points."),
    op("HannWindow", |n| cosine_window(n, &[0.5, -0.5])),
    op("HammingWindow", |n| match n.opset {
        ..29 => cosine_window(n, &[25.0 / 46.0, -21.0 / 46.0]),
        _ => cosine_window(n, &[n.float("alpha")?.unwrap_or(0.54), -n.float("beta")?.unwrap_or(0.46)]),
    }),
    op("BlackmanWindow", |n| cosine_window(n, &[0.42, -0.5, 0.08])),
    op("MelWeightMatrix", mel_filters),
];

/// The table grows with the square of this.
const MAX_POINTS: usize = 4096;

struct Transform {
    points: Dim,
    is_inverse: bool,
    /// Whether the spectrum is the half that determines a real signal's.
    is_one_sided: bool,
}

fn dft(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let axis = if n.opset < 20 {
        n.int("axis")?.unwrap_or(1)
    } else {
        n.optional(2).map_or(Ok(-2), |axis| n.int_of(axis))?
    };
    let (axis, last) = (position(axis, n.rank(x))?, n.rank(x) - 1);
    n.expect_at_most("the signal's axis", &(axis + 1).into(), &last.into())?;
    let (is_inverse, is_one_sided, length) =
        (n.flag("inverse", false)?, n.flag("onesided", false)?, n.shape(x)[axis].clone());
    let is_from_half = is_inverse && is_one_sided;
    let points = n
        .optional(1)
        .map_or(Ok(if is_from_half { (&length - 1) * 2 } else { length.clone() }), |points| {
            n.dim_of(points)
        })?;
    let needed = if is_from_half { half(&points) } else { points.clone() };
    let (zero, missing) = (n.scalar_like(x, 0)?, (&needed - &length).maximum(&Dim::ZERO));
    let signal =
        padded(n, x, axis, [&Dim::ZERO, &missing], zero).and_then(|long| n.slice(long, axis, 0, needed))?;
    let signal = n.move_axis(signal, axis, last - 1)?;
    let result = Transform { points, is_inverse, is_one_sided }.apply(n, signal)?;
    n.move_axis(result, last - 1, axis).and_then(|result| n.cast_like(result, x))
}

fn stft(n: &mut Node) -> Result<Value> {
    let [x, step] = n.inputs()?;
    let signal = if n.rank(x) == 2 { n.unsqueeze(x, 2)? } else { x };
    let ([_, length, _], window, step) = (n.shape_of("the signal", signal)?, n.optional(2), n.int_of(step)?);
    let size = match (n.optional(3), window) {
        (Some(size), _) => n.int_of(size)?,
        (None, Some(window)) => n.fixed(&n.ty(window).element_count())?,
        (None, None) => n.fixed(&length)?,
    };
    n.expect_at_most("1, beside the frame's length and step,", &Dim::ONE, &size.min(step).into())?;
    n.expect_at_most("the frame's length", &size.into(), &length)?;
    let frames = Window { axis: 1, size: size as usize, step: step as usize, dilation: 1 };
    let mut frames =
        n.op(&prim::WINDOW, &[signal], frames.attrs()).and_then(|frames| n.move_axis(frames, 3, 2))?;
    if let Some(window) = window {
        frames = n.regrouped(window, &[size.into(), Dim::ONE]).and_then(|window| n.mul(frames, window))?;
    }
    let transform =
        Transform { points: size.into(), is_inverse: false, is_one_sided: n.flag("onesided", true)? };
    transform.apply(n, frames).and_then(|result| n.cast_like(result, x))
}

fn half(points: &Dim) -> Dim {
    points.floor_div(&2.into()) + 1
}

/// `0..count` in f64.
fn counted(n: &mut Node, count: &Dim) -> Result<Value> {
    n.iota(count).and_then(|numbers| n.cast(numbers, Elem::F64))
}

impl Transform {
    /// `x` is `[.., inputs, parts]`, with one part if it is real and two if complex. So is the result.
    fn apply(&self, n: &mut Node, x: Value) -> Result<Value> {
        let (points, shape) = (&self.points, n.shape(x));
        let [batch @ .., inputs, parts] = &shape[..] else {
            unreachable!("the callers have found both axes")
        };
        if !n.assume_at_most(points, &MAX_POINTS.into()) {
            return Err(Diagnostic::unsupported(format!(
                "unsupported: a transform of {points} points, past the limit of {MAX_POINTS}"
            )));
        }
        n.expect_at_most("1, beside the number of points,", &Dim::ONE, points)?;
        n.expect_at_most("the size of the last axis", parts, &2.into())?;
        let is_from_half = self.is_one_sided && self.is_inverse;
        let outputs = if self.is_one_sided && !self.is_inverse { half(points) } else { points.clone() };
        let result_parts = Dim::from(if is_from_half { 1 } else { 2 });

        // The table is `[inputs, parts, outputs, parts]`. An imaginary part is a real one a quarter turn on.
        let table_shape = [inputs.clone(), parts.clone(), outputs.clone(), result_parts.clone()];
        let [input, from, output, to] = [0, 1, 2, 3].map(|axis| n.coordinate(&table_shape, axis));
        let (input, period) = (input?, n.dim(Elem::I64, points)?);
        let steps = n.mul(input, output?).and_then(|steps| n.binary(Binary::Rem, steps, period))?;
        let (steps, length) = (n.cast(steps, Elem::F64)?, n.dim(Elem::F64, points)?);
        let turns = n
            .div(steps, length)
            .and_then(|turns| n.scaled(turns, if self.is_inverse { 1.0 } else { -1.0 }))?;
        let quarters = n.sub(from?, to?).and_then(|quarters| n.cast(quarters, Elem::F64))?;
        let turns = n.scaled(quarters, 0.25).and_then(|shift| n.add(turns, shift))?;
        let mut table = n.scaled(turns, TAU).and_then(|angles| n.unary(Unary::Cos, angles))?;
        // Whoever takes a phase sees the sign of what rounding leaves of a zero.
        let (magnitudes, zero) = (n.unary(Unary::Abs, table)?, n.scalar(Elem::F64, 0)?);
        table = n
            .binary_scalar(Binary::Lt, magnitudes, 1e-12)
            .and_then(|is_zero| n.select(is_zero, zero, table))?;
        if is_from_half {
            // Every frequency stands for its mirror image too, unless it is its own.
            let mirror = n
                .binary_scalar(Binary::Mul, input, 2)
                .and_then(|twice| n.binary(Binary::Rem, twice, period))?;
            let (is_own, doubled) = (n.binary_scalar(Binary::Eq, mirror, 0)?, n.scaled(table, 2.0)?);
            table = n.select(is_own, table, doubled)?;
        }
        if self.is_inverse {
            table = n.div(table, length)?;
        }
        let table = n.reshape(table, &[inputs * parts, &outputs * &result_parts])?;
        let rows =
            n.cast(x, Elem::F64).and_then(|x| n.reshape(x, &[batch.iter().product(), inputs * parts]))?;
        n.matmul(rows, table)
            .and_then(|result| n.reshape(result, &[batch, &[outputs, result_parts]].concat()))
    }
}

/// The sum of each harmonic's cosine times its coefficient.
fn cosine_window(n: &mut Node, coefficients: &[f64]) -> Result<Value> {
    let size = n.dim_of(n.input(0)?)?;
    n.expect_size("the size", &size)?;
    let period = n.dim(Elem::F64, &(&size - i64::from(!n.flag("periodic", true)?)))?;
    let turns = counted(n, &size).and_then(|steps| n.div(steps, period))?;
    let mut sum = n.scalar(Elem::F64, coefficients[0])?;
    for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
        let wave = n.scaled(turns, TAU * harmonic as f64).and_then(|angles| n.unary(Unary::Cos, angles))?;
        sum = n.scaled(wave, coefficient).and_then(|term| n.add(sum, term))?;
    }
    n.cast(sum, n.elem_attribute("output_datatype", Elem::F32)?)
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
fn mel_filters(n: &mut Node) -> Result<Value> {
    let [filters, points, rate, low, high] = n.inputs()?;
    let (filters, points, rate) = (n.int_of(filters)?, n.int_of(points)?, n.int_of(rate)?);
    n.expect_size("the number of filters and of points", &filters.min(points).into())?;
    let mut mels = |hertz: Value| -> Result<f64> {
        let hertz = n.regrouped(hertz, &[])?;
        Ok(2595.0 * (n.tensor_of(hertz)?.get(0).to_f64() / 700.0).ln_1p() / LN_10)
    };
    let (low, high, corners) = (mels(low)?, mels(high)?, Dim::from(filters) + 2);
    let steps = counted(n, &corners)?;
    let logs = n.chain(
        steps,
        &[
            (Binary::Mul, (high - low) / (filters as f64 + 2.0)),
            (Binary::Add, low),
            (Binary::Mul, LN_10 / 2595.0),
        ],
    )?;
    let to_bins =
        [(Binary::Sub, 1.0), (Binary::Mul, 700.0 * (points as f64 + 1.0)), (Binary::Div, rate as f64)];
    let corners = n
        .exp(logs)
        .and_then(|ratios| n.chain(ratios, &to_bins))
        .and_then(|bins| n.unary(Unary::Floor, bins))?;
    let [left, centre, right] = [0, 1, 2].map(|start| n.slice(corners, 0, start, filters));
    let (centre, bins) = (centre?, counted(n, &half(&points.into())).and_then(|bins| n.unsqueeze(bins, 1))?);
    let foot = n.binary(Binary::Lt, bins, centre).and_then(|is_rising| n.select(is_rising, left?, right?))?;
    let (height, width) = (n.sub(bins, foot)?, n.sub(centre, foot)?);
    // A side of no width is a step.
    let (ratio, is_steep) = (n.div(height, width)?, n.binary_scalar(Binary::Eq, width, 0)?);
    let peak = n.binary(Binary::Eq, bins, centre).and_then(|is_peak| n.cast(is_peak, Elem::F64))?;
    let weights =
        n.select(is_steep, peak, ratio).and_then(|weights| n.binary_scalar(Binary::Max, weights, 0))?;
    n.cast(weights, n.elem_attribute("output_datatype", Elem::F32)?)
}
