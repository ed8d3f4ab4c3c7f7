//! `Resize`, one axis at a time: a few gathered neighbours of each source position, and their weights.
//!
//! Sizes and positions are rounded to f32 at the steps where ONNX Runtime rounds them. A scale of 0.7 is a little less
//! as an f32, so exact arithmetic would take 10 elements to 6, which is not what its author meant.

use std::collections::HashMap;

use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Shape, Value};

use super::reduce::without_axes;
use super::{Node, Operator, op, positions};

pub(super) const OPERATORS: &[Operator] =
    &[op("Resize", resize).note("integers only in `nearest` mode."), op("Upsample", resize)];

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

const ROUNDINGS: &[&str] = &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
/// A position this near to halfway counts as a tie, as in ONNX Runtime.
const TIE: f64 = 1e-6;

/// The attributes, which hold for every axis.
struct Sampling {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic_coefficient: f64,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f64,
}

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: Dim,
    to: Dim,
    /// `None` if it is exactly `to / from`.
    scale: Option<f64>,
    /// The region of interest, as fractions of the axis.
    region: [f64; 2],
}

fn resize(n: &mut Node) -> Result<Value> {
    let is_old = n.opset < 11;
    let sampling = Sampling {
        mode: n.choice("mode", &["nearest", "linear", "cubic"])?,
        transform: if is_old {
            "asymmetric"
        } else {
            n.choice("coordinate_transformation_mode", TRANSFORMS)?
        },
        rounding: if is_old { "by_direction" } else { n.choice("nearest_mode", ROUNDINGS)? },
        cubic_coefficient: n.float("cubic_coeff_a")?.unwrap_or(-0.75),
        antialias: n.flag("antialias", false)?,
        excludes_outside: n.flag("exclude_outside", false)?,
        extrapolation: n.float("extrapolation_value")?.unwrap_or(0.0),
    };
    let x = n.input(0)?;
    if sampling.mode != "nearest" && !n.elem(x).is_float() {
        return Err(Diagnostic::unsupported(format!(
            "unsupported: {} interpolation of {}",
            sampling.mode,
            n.ty(x)
        )));
    }
    let mut stretches = stretches(n, x, sampling.transform == "tf_crop_and_resize")?;
    if stretches.iter().all(|s| s.from == s.to && s.region == [0.0, 1.0]) {
        return Ok(x);
    }
    if stretches.iter().any(|s| s.to == 0) {
        let empty = stretches.iter().fold(n.ty(x), |ty, s| ty.with_dim(s.axis, &s.to));
        return n.filled(n.elem(x), 0, empty.shape());
    }
    let changes =
        |s: &&Stretch| s.from != s.to || s.scale.is_some_and(|scale| scale != 1.0) || s.region != [0.0, 1.0];
    if let Some(counts) =
        stretches.iter().filter(changes).map(|s| Some((s.axis, sampling.repeats(s)?))).collect()
    {
        return repeated(n, x, counts);
    }
    // The last axis is the costliest to resample, so it gets the smallest tensor.
    if stretches.iter().all(|s| s.from.is_at_most(&s.to)) {
        stretches.sort_by_key(|s| std::cmp::Reverse(s.axis));
    }
    n.widened(x, |n, x| {
        stretches.iter().filter(changes).try_fold(x, |x, stretch| sampling.apply(n, x, stretch))
    })
}

/// `x` with each element repeated along some axes, so many times.
fn repeated(n: &mut Node, x: Value, counts: HashMap<usize, usize>) -> Result<Value> {
    let (mut spaced, mut spread, mut merged) = (Shape::new(), Shape::new(), Shape::new());
    for (axis, size) in n.shape(x).into_iter().enumerate() {
        let count = counts.get(&axis).map(|&count| Dim::from(count));
        merged.push(count.iter().fold(size.clone(), |size, count| size * count));
        spaced.extend([size.clone()].into_iter().chain(count.as_ref().map(|_| Dim::ONE)));
        spread.extend([size].into_iter().chain(count));
    }
    let copies = n.reshape(x, &spaced).and_then(|x| n.broadcast(x, &spread))?;
    n.reshape(copies, &merged)
}

fn stretches(n: &mut Node, x: Value, crops: bool) -> Result<Vec<Stretch>> {
    let shape = n.shape(x);
    let axes = n.ints("axes")?.map_or(Ok((0..shape.len()).collect()), |axes| positions(axes, shape.len()))?;
    let given = |n: &Node, index| n.optional(index).filter(|&value| n.ty(value).element_count() != 0);
    let numbers = |n: &mut Node, value: Option<Value>| -> Result<Option<Vec<f64>>> {
        let tensor = value.map(|value| n.list_of(value)).transpose()?;
        Ok(tensor.map(|tensor| tensor.iter().map(|number| number.to_f64()).collect()))
    };
    let region = numbers(n, given(n, 1).filter(|_| crops))?;
    let scales = numbers(n, given(n, if n.opset < 11 { 1 } else { 2 }))?.or(n.floats("scales")?);
    let sizes = given(n, 3).map(|sizes| n.dims_of(sizes)).transpose()?;
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let from: Vec<Dim> = axes.iter().map(|&axis| shape[axis].clone()).collect();
    let is_scale = |&scale: &f64| scale > 0.0 && scale.is_finite();
    let targets: Vec<(Dim, Option<f64>)> = match (scales, sizes) {
        (Some(scales), None) if scales.len() == axes.len() && scales.iter().all(is_scale) => {
            let targets =
                from.iter().zip(scales).map(|(from, scale)| Ok((scaled_size(n, from, scale)?, Some(scale))));
            targets.collect::<Result<_>>()?
        }
        (None, Some(sizes)) if sizes.len() == axes.len() && policy == "stretch" => {
            sizes.into_iter().map(|size| (size, None)).collect()
        }
        (None, Some(sizes)) if sizes.len() == axes.len() => {
            let ratios =
                sizes.iter().zip(&from).map(|(to, from)| Ok(n.fixed(to)? as f32 / n.fixed(from)? as f32));
            let pick = if policy == "not_larger" { f32::min } else { f32::max };
            let scale = ratios.collect::<Result<Vec<_>>>()?.into_iter().fold(f32::NAN, pick);
            let target =
                |from| Ok((((n.fixed(from)? as f32 * scale).round() as i64).into(), Some(scale.into())));
            from.iter().map(target).collect::<Result<_>>()?
        }
        _ => return Err(format!("expected either {0} positive scales or {0} sizes", axes.len()).into()),
    };
    let region = region.unwrap_or_else(|| [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat());
    n.expect_equal("the length of the region", &region.len().into(), &(2 * axes.len()).into())?;
    let stretch = |(index, (to, scale)): (usize, (Dim, _))| {
        n.expect_size("each size", &to)?;
        let region = [region[index], region[axes.len() + index]];
        Ok(Stretch { axis: axes[index], from: from[index].clone(), to, scale, region })
    };
    targets.into_iter().enumerate().map(stretch).collect()
}

/// `floor(size * scale)`.
fn scaled_size(n: &mut Node, size: &Dim, scale: f64) -> Result<Dim> {
    // A short binary fraction has exact products, so the size can stay symbolic. But between 1 and 2 it would be left
    // open whether the size changes at all.
    const DENOMINATOR: i64 = 16;
    let numerator = scale * DENOMINATOR as f64;
    if scale.fract() == 0.0 {
        Ok(size * scale as i64)
    } else if numerator.fract() == 0.0 && scale.floor() != 1.0 {
        let common = 1 << (numerator as i64).trailing_zeros();
        Ok((size * (numerator as i64 / common)).floor_div(&(DENOMINATOR / common).into()))
    } else if let Some(scaled) = found_size(n, size, scale)? {
        Ok(scaled)
    } else {
        let size = n.fixed(size)?;
        let scaled = (size as f32 * scale as f32) as i64;
        // ONNX's shape inference multiplies in f64.
        if scaled != (size as f64 * scale) as i64 {
            n.dispute_shape()?;
        }
        Ok(scaled.into())
    }
}

/// The same as a size that the run finds, which is taken to differ from `size`.
fn found_size(n: &mut Node, size: &Dim, scale: f64) -> Result<Option<Dim>> {
    let product = n.dim(Elem::F32, size).and_then(|size| n.scaled(size, scale))?;
    let Some(scaled) = n.found_size(product)? else { return Ok(None) };
    let (less, more) = if scale < 1.0 { (&scaled, size) } else { (size, &scaled) };
    n.expect_at_most("the lesser size", &(less + 1), more)?;
    Ok(Some(scaled))
}

impl Sampling {
    fn apply(&self, n: &mut Node, x: Value, stretch: &Stretch) -> Result<Value> {
        // A whole scale has no rounding to imitate, and f64 counts further.
        let is_whole =
            stretch.scale.is_some_and(|scale| scale.fract() == 0.0) && stretch.region == [0.0, 1.0];
        let is_precise = is_whole || (n.elem(x) == Elem::F64 && self.mode != "nearest");
        let source = self.source_positions(n, stretch, if is_precise { Elem::F64 } else { Elem::F32 })?;
        let source = n.cast(source, Elem::F64)?;
        let last = n.dim(Elem::F64, &(&stretch.from - 1))?;
        let resized = match self.mode {
            "nearest" => {
                self.nearest(n, source, stretch).and_then(|at| take(n, x, at, last, stretch.axis))?
            }
            _ => self.interpolated(n, x, source, last, stretch)?,
        };
        if self.transform != "tf_crop_and_resize" {
            return Ok(resized);
        }
        let is_inside = within(n, source, last)?;
        let is_inside = n.along(is_inside, stretch.axis, n.rank(x))?;
        let outside = n.scalar_like(x, self.extrapolation)?;
        n.select(is_inside, resized, outside)
    }

    /// How often each element is repeated, if that is all that happens. A power of two has no rounding to imitate.
    fn repeats(&self, stretch: &Stretch) -> Option<usize> {
        let times = stretch.to.exact_div(&stretch.from)?.as_usize()?;
        let is_exact = stretch.scale.map_or(times.is_power_of_two(), |scale| scale == times as f64);
        let takes_own = match self.transform {
            "asymmetric" | "tf_half_pixel_for_nn" => matches!(self.rounding, "floor" | "by_direction"),
            "half_pixel" | "pytorch_half_pixel" => self.rounding.starts_with("round"),
            _ => false,
        };
        (self.mode == "nearest" && is_exact && takes_own).then_some(times)
    }

    /// Where in the input each output lies, computed in `elem`.
    fn source_positions(&self, n: &mut Node, stretch: &Stretch, elem: Elem) -> Result<Value> {
        let Stretch { from, to, region: [start, end], .. } = stretch;
        let outputs = n.iota(to).and_then(|outputs| n.cast(outputs, elem))?;
        let (length, new_length) = (n.dim(elem, from)?, n.dim(elem, to)?);
        let (last, gaps) = (n.dim(elem, &(from - 1))?, n.dim(elem, &(to - 1).maximum(&Dim::ONE))?);
        let scale = match stretch.scale {
            Some(scale) => n.scalar(elem, scale)?,
            None => n.div(new_length, length)?,
        };
        let centres = |n: &mut Node, outputs: Value| {
            let scale = n.cast_like(scale, outputs)?;
            n.binary_scalar(Binary::Add, outputs, 0.5).and_then(|centres| n.div(centres, scale))
        };
        let half_pixel =
            centres(n, outputs).and_then(|centres| n.binary_scalar(Binary::Sub, centres, 0.5))?;
        match self.transform {
            "asymmetric" => n.div(outputs, scale),
            "tf_half_pixel_for_nn" => centres(n, outputs),
            "align_corners" => n.mul(outputs, last).and_then(|product| n.div(product, gaps)),
            "pytorch_half_pixel" => n
                .dim(elem, &(to - 1).minimum(&Dim::ONE))
                .and_then(|has_several| n.mul(half_pixel, has_several)),
            "half_pixel_symmetric" => {
                let covered = n.mul(scale, length).and_then(|unrounded| n.div(new_length, unrounded))?;
                let half_left = n.chain(covered, &[(Binary::Sub, 1.0), (Binary::Mul, -0.5)])?;
                let margin = n.mul(half_left, length).and_then(|margin| n.cast(margin, Elem::F64))?;
                let centres = n.cast(outputs, Elem::F64).and_then(|outputs| centres(n, outputs))?;
                let shifted = n.add(margin, centres)?;
                n.binary_scalar(Binary::Sub, shifted, 0.5).and_then(|positions| n.cast(positions, elem))
            }
            // A single output lies in the middle of the region.
            "tf_crop_and_resize" if n.fixed(to)? == 1 => {
                n.scaled(last, (start + end) / 2.0).and_then(|middle| n.reshape(middle, &[Dim::ONE]))
            }
            "tf_crop_and_resize" => {
                let steps = n.scaled(outputs, end - start).and_then(|steps| n.mul(steps, last))?;
                let (first, offsets) = (n.scaled(last, *start)?, n.div(steps, gaps)?);
                n.add(first, offsets)
            }
            _ => Ok(half_pixel),
        }
    }

    fn nearest(&self, n: &mut Node, source: Value, stretch: &Stretch) -> Result<Value> {
        let (shift, rounding) = match self.rounding {
            "by_direction" if stretch.scale < Some(1.0) => (0.0, Unary::Ceil),
            "round_prefer_floor" => (-0.5 - TIE, Unary::Ceil),
            "round_prefer_ceil" => (0.5 + TIE, Unary::Floor),
            "floor" | "by_direction" => (0.0, Unary::Floor),
            _ => (0.0, Unary::Ceil),
        };
        n.binary_scalar(Binary::Add, source, shift).and_then(|shifted| n.unary(rounding, shifted))
    }

    fn interpolated(
        &self,
        n: &mut Node,
        x: Value,
        source: Value,
        last: Value,
        stretch: &Stretch,
    ) -> Result<Value> {
        // Antialiasing widens the filter by as much as the axis shrinks.
        let narrowing = match (self.antialias, stretch.scale) {
            (false, _) => 1.0,
            (true, Some(scale)) => scale.min(1.0),
            (true, None) => (n.fixed(&stretch.to)?.max(1) as f64 / n.fixed(&stretch.from)? as f64).min(1.0),
        };
        let support: f64 = if self.mode == "cubic" { 2.0 } else { 1.0 };
        let radius = (support / narrowing).ceil();
        let source = n.unsqueeze(source, 1)?;
        let offsets = n.iota((2.0 * radius) as i64)?;
        let below = n.unary(Unary::Floor, source)?;
        let offsets = n.cast(offsets, Elem::F64)?;
        let first = n.binary_scalar(Binary::Sub, below, radius - 1.0)?;
        let taps = n.add(first, offsets)?;
        let distances = n.sub(taps, source).and_then(|signed| n.unary(Unary::Abs, signed))?;
        let mut weights = n.scaled(distances, narrowing)?;
        weights = filter(n, weights, (self.mode == "cubic").then_some(self.cubic_coefficient))?;
        if self.excludes_outside {
            let is_inside = within(n, taps, last).and_then(|is_inside| n.cast(is_inside, Elem::F64))?;
            weights = n.mul(weights, is_inside)?;
        }
        let total = n.reduce(Reduction::Sum, weights, &[1])?;
        let weights = n.div(weights, total).and_then(|weights| n.cast_like(weights, x))?;
        // A few neighbours are gathered straight into their sum.
        if radius <= 2.0 {
            let mut sum = None;
            for tap in 0..2 * radius as usize {
                let mut column = |x: Value| n.slice(x, 1, tap, 1).and_then(|column| n.along(column, 0, 1));
                let (at, weight) = (column(taps)?, column(weights)?);
                let (neighbour, weight) =
                    (take(n, x, at, last, stretch.axis)?, n.along(weight, stretch.axis, n.rank(x))?);
                sum = Some(n.mul(neighbour, weight).and_then(|term| n.biased(term, sum))?);
            }
            return Ok(sum.expect("the radius is at least 1"));
        }
        let spread = [&n.shape(weights)[..], &vec![Dim::ONE; n.rank(x) - stretch.axis - 1]].concat();
        let weights = n.reshape(weights, &spread)?;
        let neighbours = take(n, x, taps, last, stretch.axis)?;
        let terms = n.mul(neighbours, weights)?;
        let sums = n.reduce(Reduction::Sum, terms, &[stretch.axis + 1])?;
        n.reshape(sums, &without_axes(&n.shape(sums), &[stretch.axis + 1]))
    }
}

/// The weight of a neighbour at each distance: linear, or cubic with a coefficient.
pub(super) fn filter(n: &mut Node, distances: Value, cubic: Option<f64>) -> Result<Value> {
    let Some(a) = cubic else {
        return n.chain(distances, &[(Binary::Mul, -1.0), (Binary::Add, 1.0), (Binary::Max, 0.0)]);
    };
    // The outer piece is 0 at a distance of 2.
    let distances = n.binary_scalar(Binary::Min, distances, 2.0)?;
    let mut cubic = |coefficients: [f64; 4]| {
        let leading = n.scalar_like(distances, coefficients[0])?;
        coefficients[1..].iter().try_fold(leading, |sum, &coefficient| {
            n.mul(sum, distances).and_then(|sum| n.binary_scalar(Binary::Add, sum, coefficient))
        })
    };
    let inner = cubic([a + 2.0, -a - 3.0, 0.0, 1.0])?;
    let outer = cubic([a, -5.0 * a, 8.0 * a, -4.0 * a])?;
    let is_inner = n.binary_scalar(Binary::Le, distances, 1.0)?;
    n.select(is_inner, inner, outer)
}

pub(super) fn clamped(n: &mut Node, positions: Value, last: Value) -> Result<Value> {
    n.binary_scalar(Binary::Max, positions, 0.0).and_then(|positions| n.binary(Binary::Min, positions, last))
}

pub(super) fn within(n: &mut Node, positions: Value, last: Value) -> Result<Value> {
    clamped(n, positions, last).and_then(|clamped| n.binary(Binary::Eq, clamped, positions))
}

/// The elements at whole f64 positions. Past either end, the end repeats.
fn take(n: &mut Node, x: Value, positions: Value, last: Value, axis: usize) -> Result<Value> {
    let indices = clamped(n, positions, last).and_then(|positions| n.cast(positions, Elem::I64))?;
    n.gather(x, indices, axis)
}
