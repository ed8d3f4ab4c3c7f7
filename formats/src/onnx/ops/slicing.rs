//! Operators that take parts of an axis, or extend it.

use eggfuse_dialects::prim::{Binary, Prim, Slice, Unary};
use eggfuse_ir::{Dim, Elem, Result, Value};

use super::elementwise::floored_remainder;
use super::{Node, Operator, many, op, positions};

pub(super) const OPERATORS: &[Operator] =
    &[op("Slice", slice), many("Split", split), op("Pad", pad), op("CenterCropPad", centred)];

/// No axis is this long, so a bound beyond it means "to the end".
const ENDLESS: i64 = i32::MAX as i64;
/// tf2onnx writes this for "to the end", so an axis is taken to be no longer than such a bound.
const FAR: i64 = 1_000_000_000;
/// A constant bound up to this far into a symbolic axis picks out its first or last few elements, and is taken to
/// be inside it. A larger one is a cap that inputs fall on both sides of.
const FEW: i64 = 2;

fn slice(n: &mut Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let starts = n.dim_list("starts", 1)?.ok_or("expected starts")?;
    let ends = n.dim_list("ends", 2)?.ok_or("expected ends")?;
    let axes = n.int_list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.int_list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err("expected as many starts, ends, axes and steps, and no step of 0".into());
    }
    for (index, axis) in positions(&axes, n.rank(x))?.into_iter().enumerate() {
        let length = n.shape(x)[axis].clone();
        let step = steps[index].clamp(-ENDLESS, ENDLESS);
        let (start, end) = (&starts[index], &ends[index]);
        let (start, span) = if step > 0 {
            let start = bound(n, start, &length, &Dim::ZERO, &length);
            let span = bound(n, end, &length, &Dim::ZERO, &length) - &start;
            (start, span)
        } else {
            let last = &length - 1;
            let start = bound(n, start, &length, &Dim::ZERO, &last);
            let span = &start - bound(n, end, &length, &(-1).into(), &last);
            (start, span)
        };
        let span = if n.assume_at_most(&Dim::ZERO, &span) { span } else { Dim::ZERO };
        let size = span.ceil_div(&step.abs().into());
        let (start, step) = if size == 0 { (Dim::ZERO, 1) } else { (start, step) };
        x = n.strided_slice(x, &Slice { axis, start, size, step })?;
    }
    Ok(x)
}

/// An index that may count from the end of an axis of `length`, clamped to `low..=high`.
fn bound(n: &mut Node, index: &Dim, length: &Dim, low: &Dim, high: &Dim) -> Dim {
    let constant = index.as_constant();
    match constant {
        Some(ENDLESS..) => return high.clone(),
        Some(FAR..) if n.may_guess() && n.assume_at_most(high, index) => return high.clone(),
        Some(index) if index <= -ENDLESS => return low.minimum(high),
        _ => {}
    }
    let is_from_end = if *index != 0 && index.is_at_most(&Dim::ZERO) {
        n.assume_at_most(index, &(-1).into())
    } else {
        !n.assume_at_most(&Dim::ZERO, index)
    };
    let index = if is_from_end { index + length } else { index.clone() };
    let is_cap = constant.is_some_and(|index| index.abs() > FEW);
    if !is_cap && !high.is_at_most(&index) && n.assume_at_most(low, &index) && n.assume_at_most(&index, high)
    {
        return index;
    }
    index.maximum(low).minimum(high)
}

pub(super) fn reversed(n: &mut Node, x: Value, axis: usize) -> Result<Value> {
    let size = n.shape(x)[axis].clone();
    n.strided_slice(x, &Slice { axis, start: &size - 1, size, step: -1 })
}

fn split(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let count = n.output_count();
    let sizes = match n.dim_list("split", 1)? {
        Some(sizes) => sizes,
        None => {
            let length = &n.shape(x)[axis];
            let size = length.ceil_div(&count.into());
            let last = length - &size * count.saturating_sub(1);
            std::iter::repeat_n(size, count.saturating_sub(1)).chain([last]).collect()
        }
    };
    let asked = n.int("num_outputs")?.map_or(sizes.len().into(), Dim::from);
    n.expect_equal("the number of outputs", &count.into(), &asked)?;
    split_into(n, x, axis, &sizes)
}

pub(super) fn split_into(n: &mut Node, x: Value, axis: usize, sizes: &[Dim]) -> Result<Vec<Value>> {
    n.expect_equal("the sum of the parts' sizes", &sizes.iter().sum(), &n.shape(x)[axis])?;
    let mut end = Dim::ZERO;
    let part = |size: &Dim| {
        n.expect_size("each part's size", size)?;
        end = &end + size;
        n.slice(x, axis, &end - size, size)
    };
    sizes.iter().map(part).collect()
}

fn pad(n: &mut Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let pads = n.dim_list("pads", 1)?.ok_or("expected pads")?;
    let axes = n.int_list("axes", 3)?.unwrap_or_else(|| (0..n.rank(x) as i64).collect());
    n.expect_equal("the number of pads", &pads.len().into(), &(2 * axes.len()).into())?;
    let fill = match n.optional(2).filter(|&value| n.ty(value).element_count() != 0) {
        Some(value) => n.regrouped(value, &[])?,
        None => n.scalar_like(x, n.float("value")?.unwrap_or(0.0))?,
    };
    for (index, axis) in positions(&axes, n.rank(x))?.into_iter().enumerate() {
        // A negative pad cuts, before anything is added.
        let (before, cut_before) = added_and_cut(n, &pads[index]);
        let (after, cut_after) = added_and_cut(n, &pads[axes.len() + index]);
        let kept = &n.shape(x)[axis] - &cut_before - cut_after;
        if mode == "constant" && kept.is_below(&Dim::ZERO) {
            let size = before + kept + after;
            n.expect_size("the padded size", &size)?;
            x = n.broadcast(fill, n.ty(x).with_dim(axis, size).shape())?;
            continue;
        }
        n.expect_size("what negative pads leave", &kept)?;
        x = n.slice(x, axis, cut_before, kept)?;
        x = match mode {
            "constant" => padded(n, x, axis, [&before, &after], fill)?,
            _ if before == 0 && after == 0 => x,
            _ => extended(n, x, axis, [&before, &after], mode)?,
        };
    }
    Ok(x)
}

fn centred(n: &mut Node) -> Result<Value> {
    let [mut x, sizes] = n.inputs()?;
    let axes = n.ints("axes")?.map_or(Ok((0..n.rank(x)).collect()), |axes| positions(axes, n.rank(x)))?;
    let (sizes, zero) = (n.dims_of(sizes)?, n.scalar_like(x, 0)?);
    n.expect_equal("the number of sizes", &sizes.len().into(), &axes.len().into())?;
    for (axis, size) in axes.into_iter().zip(sizes) {
        n.expect_size("each size", &size)?;
        let length = n.shape(x)[axis].clone();
        let (missing, spare) = ((&size - &length).maximum(&Dim::ZERO), (&length - &size).maximum(&Dim::ZERO));
        let before = missing.floor_div(&2.into());
        let long = padded(n, x, axis, [&before, &(&missing - &before)], zero)?;
        x = n.slice(long, axis, spare.floor_div(&2.into()), size)?;
    }
    Ok(x)
}

/// How many elements a pad adds, and how many it cuts. One that may do either is taken to add.
fn added_and_cut(n: &mut Node, pad: &Dim) -> (Dim, Dim) {
    let adds = (*pad == 0 || !pad.is_at_most(&Dim::ZERO)) && n.assume_at_most(&Dim::ZERO, pad);
    if adds { (pad.clone(), Dim::ZERO) } else { (Dim::ZERO, -pad) }
}

/// `x` with the scalar `fill` before and after it along `axis`.
pub(super) fn padded(n: &mut Node, x: Value, axis: usize, pads: [&Dim; 2], fill: Value) -> Result<Value> {
    let ty = n.ty(x);
    let [before, after] =
        pads.map(|pad| (*pad != 0).then(|| n.broadcast(fill, ty.with_dim(axis, pad).shape())));
    let parts: Vec<Value> =
        [before.transpose()?, Some(x), after.transpose()?].into_iter().flatten().collect();
    n.concat(&parts, axis)
}

/// `x` continued with its own elements.
fn extended(n: &mut Node, x: Value, axis: usize, [before, after]: [&Dim; 2], mode: &str) -> Result<Value> {
    let length = n.shape(x)[axis].clone();
    // Where each margin is a part of the input, the rest is one plain copy.
    if before.maximum(after).is_below(&length) {
        let mut margin = |size: &Dim, is_before: bool| {
            let (start, step) = match (mode, is_before) {
                ("reflect", true) => (size.clone(), -1),
                ("reflect", false) => (&length - 2, -1),
                ("wrap", true) => (&length - size, 1),
                ("edge", false) => (&length - 1, 1),
                _ => (Dim::ZERO, 1),
            };
            let taken = if mode == "edge" { Dim::ONE } else { size.clone() };
            let part = n.strided_slice(x, &Slice { axis, start, size: taken, step })?;
            n.broadcast(part, n.ty(x).with_dim(axis, size).shape())
        };
        let [first, last] = [(before, true), (after, false)]
            .map(|(size, is_before)| (*size != 0).then(|| margin(size, is_before)));
        let parts: Vec<Value> =
            [first.transpose()?, Some(x), last.transpose()?].into_iter().flatten().collect();
        return n.concat(&parts, axis);
    }
    let outputs = n.iota(before + &length + after)?;
    let offset = n.dim(Elem::I64, before)?;
    let unbounded = n.sub(outputs, offset)?;
    let last = n.dim(Elem::I64, &(&length - 1))?;
    let indices = match mode {
        "edge" => {
            n.binary_scalar(Binary::Max, unbounded, 0).and_then(|index| n.binary(Binary::Min, index, last))?
        }
        "wrap" => n.dim(Elem::I64, &length).and_then(|period| floored_remainder(n, unbounded, period))?,
        _ => {
            let period = n.dim(Elem::I64, &(&length * 2 - 2).maximum(&Dim::ONE))?;
            let phase = floored_remainder(n, unbounded, period)?;
            let from_last = n.sub(phase, last)?;
            let distance = n.unary(Unary::Abs, from_last)?;
            n.sub(last, distance)?
        }
    };
    n.gather(x, indices, axis)
}
