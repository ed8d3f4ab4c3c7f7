//! Convolution, as products of patches and filters.

use eggfuse_dialects::prim::{Prim, Reduction};
use eggfuse_ir::{Dim, Elem, Result, Shape, Value};

use super::quantize::integer_matmul;
use super::windows::{FEW_TAPS, sweeps, windows};
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[op("Conv", convolution), op("ConvInteger", integer_convolution)];

/// A product of matrices.
type Product<'a> = &'a dyn Fn(&mut Node, Value, Value) -> Result<Value>;

/// The input's windows.
struct Patches {
    /// `[N, C, windows.., kernel..]`.
    values: Value,
    groups: Dim,
    /// How many windows hold each element of the input.
    overlap: usize,
}

pub(super) fn convolution(n: &mut Node) -> Result<Value> {
    let patches = patches(n, n.input(0)?)?;
    let (weight, bias) = (n.input(1)?, n.optional(2));
    if is_depthwise(n, weight, &patches.groups) {
        return depthwise(n, patches.values, weight, bias);
    }
    patches_times_filters(n, &patches, weight, bias, &|n, a, b| n.matmul(a, b))
}

fn integer_convolution(n: &mut Node) -> Result<Value> {
    let [x, weight] = n.inputs()?;
    if n.elem(x).bytes() != 1 || n.elem(weight).bytes() != 1 {
        return Err(format!("expected 8-bit integers, found {} and {}", n.ty(x), n.ty(weight)).into());
    }
    let zero = match n.optional(2) {
        Some(zero) => n.regrouped(zero, &[])?,
        None => n.scalar_like(x, 0)?,
    };
    // The padding is to hold the zero point. Both steps wrap, so they change no other element.
    let mut patches = n.sub(x, zero).and_then(|x| patches(n, x))?;
    patches.values = n.add(patches.values, zero)?;
    let weight_zero = match n.optional(3) {
        Some(zero) => n.along(zero, 0, n.rank(weight)).and_then(|zero| n.fitted(zero, &n.shape(weight)))?,
        None => n.scalar_like(weight, 0)?,
    };
    if is_depthwise(n, weight, &patches.groups) {
        let mut centred = |x, zero| {
            let (x, zero) = (n.cast(x, Elem::I32)?, n.cast(zero, Elem::I32)?);
            n.sub(x, zero)
        };
        let (patches, weight) = (centred(patches.values, zero)?, centred(weight, weight_zero)?);
        return depthwise(n, patches, weight, None);
    }
    patches_times_filters(n, &patches, weight, None, &|n, rows, columns| {
        let each_column = n.ty(columns).with_dim(n.rank(columns) - 2, 1);
        let is_one = n.ty(weight_zero).element_count() == 1;
        let column_zero = if is_one { weight_zero } else { n.regrouped(weight_zero, each_column.shape())? };
        integer_matmul(n, (rows, Some(zero)), (columns, Some(column_zero)))
    })
}

/// The windows of `x` for the node's weight.
fn patches(n: &mut Node, x: Value) -> Result<Patches> {
    let weight = n.input(1)?;
    let groups = Dim::from(n.int("group")?.unwrap_or(1));
    let filters = n.shape(weight);
    if filters.len() != n.rank(x) || filters.len() < 3 || groups.is_at_most(&Dim::ZERO) {
        let (x, weight) = (n.ty(n.input(0)?), n.ty(weight));
        return Err(format!("cannot convolve {x} with {weight} in {groups} groups").into());
    }
    let kernel = filters[2..].iter().map(|size| n.fixed(size)).collect::<Result<_>>()?;
    let sweeps = sweeps(n, x, Some(kernel))?;
    let x = n.expect_shape("the input's shape", x, n.ty(x).with_dim(1, &filters[1] * &groups).shape())?;
    let patches = windows(n, x, &sweeps, 0)?;
    let expected = [&filters[..2], &n.shape(patches)[filters.len()..]].concat();
    n.expect_shape("the weight's shape", weight, &expected)?;
    let overlaps = sweeps.iter().map(|sweep| sweep.window.size.div_ceil(sweep.window.step));
    Ok(Patches { values: patches, groups, overlap: overlaps.fold(1, usize::saturating_mul) })
}

fn is_depthwise(n: &Node, weight: Value, groups: &Dim) -> bool {
    n.shape(weight)[..2] == [groups.clone(), Dim::ONE] && *groups != 1
}

/// One row for each patch, times one column for each filter. The weight is on the right, where it is packed once.
fn patches_times_filters(
    n: &mut Node,
    patches: &Patches,
    weight: Value,
    bias: Option<Value>,
    multiply: Product<'_>,
) -> Result<Value> {
    // The rows are a copy, so a kernel that would repeat the input more often than this is applied a band at a time.
    const MAX_COPIES: usize = 64;
    const MAX_BANDS: usize = 64;
    let (shape, filters, groups) = (n.shape(patches.values), n.shape(weight), &patches.groups);
    let rank = filters.len();
    let batch = &shape[0];
    let grid = &shape[2..rank];
    let per_group = filters[0].floor_div(groups);
    let group_axis: Shape = (*groups != 1).then(|| groups.clone()).into_iter().collect();
    let lead = [&shape[..1], &group_axis].concat();

    let height = n.fixed(&filters[2])? as usize;
    let band_height = height.div_ceil(patches.overlap.div_ceil(MAX_COPIES).min(MAX_BANDS));
    let band = |n: &mut Node, start: usize| {
        let size = band_height.min(height - start);
        let (patches, weight) =
            (n.slice(patches.values, rank, start, size)?, n.slice(weight, 2, start, size)?);
        let depth: Dim = n.shape(weight)[1..].iter().product();
        let grouped = n.reshape(patches, &[&lead, &filters[1..2], &n.shape(patches)[2..]].concat())?;
        let channels_last = n.move_axis(grouped, lead.len(), lead.len() + grid.len())?;
        let rows =
            n.reshape(channels_last, &[&lead[..], &[grid.iter().product(), depth.clone()]].concat())?;
        let columns = n.regrouped(weight, &[&group_axis[..], &[per_group.clone(), depth]].concat())?;
        let columns = n.move_axis(columns, group_axis.len(), group_axis.len() + 1)?;
        multiply(n, rows, columns)
    };
    let first = band(n, 0)?;
    let mut starts = (band_height..height).step_by(band_height);
    let product =
        starts.try_fold(first, |sum, start| band(n, start).and_then(|product| n.add(sum, product)))?;
    let bias_shape = if *groups == 1 { vec![per_group] } else { vec![groups.clone(), Dim::ONE, per_group] };
    let bias = bias.map(|bias| n.regrouped(bias, &bias_shape)).transpose()?;
    let biased = n.biased(product, bias)?;
    let channels_first = n.move_axis(biased, lead.len() + 1, lead.len())?;
    n.reshape(channels_first, &[&[batch.clone(), filters[0].clone()], grid].concat())
}

/// Each channel has a filter of its own, which would make every matrix one column wide.
fn depthwise(n: &mut Node, patches: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
    let filters = n.shape(weight);
    let (rank, kernel) = (filters.len(), &filters[2..]);
    let spread = n.reshape(weight, &[&filters[..1], &vec![Dim::ONE; kernel.len()], kernel].concat())?;
    let axes: Vec<usize> = (rank..n.rank(patches)).collect();
    let is_small = kernel.iter().product::<Dim>().is_at_most(&FEW_TAPS.into());
    let sums = n.widened(patches, |n, patches| {
        let products = n.cast_like(spread, patches).and_then(|spread| n.mul(patches, spread))?;
        let mut stages = axes.rchunks(if is_small { axes.len() } else { 1 });
        let sums = stages.try_fold(products, |terms, axes| n.reduce(Reduction::Sum, terms, axes))?;
        n.reshape(sums, &n.shape(patches)[..rank])
    })?;
    let bias = bias.map(|bias| n.along(bias, 1, rank)).transpose()?;
    n.biased(sums, bias)
}
