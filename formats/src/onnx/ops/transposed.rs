//! `ConvTranspose`, as ordinary convolutions whose results interleave.
//!
//! Outputs that are a stride apart share a *phase*, and see the same few taps. So no zero is inserted or multiplied.

use eggfuse_dialects::nn::Sliding;
use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Shape, Tensor, Value};

use super::Node;
use super::convolution::{Convolution, groups, with_bias};
use super::windows::size_list;

const MAX_STRIDE: usize = 1 << 16;
/// Without dilation, there are at most two for each axis, multiplied together.
const MAX_CONVOLUTIONS: usize = 256;

struct Axis {
    stride: usize,
    /// The phases in order. Neighbours whose windows lie alike are together.
    bands: Vec<Band>,
    /// The outputs of each phase that are computed.
    windows: Dim,
    /// The interleaved outputs that are cut off the start, and those that are kept.
    skipped: i64,
    size: Dim,
}

struct Band {
    /// For each phase, the kernel's taps in the order of the inputs that they meet. All are equally many.
    taps: Vec<Vec<i64>>,
    dilation: usize,
    before: i64,
}

pub(super) fn transposed_convolution(n: &mut Node) -> Result<Value> {
    let [x, weight] = n.inputs()?;
    let (groups, filters) = (groups(n, [x, weight])?, n.shape(weight));
    let channels = filters[0].floor_div(&groups);
    let x = n.expect_shape("the input's shape", x, n.ty(x).with_dim(1, &channels * &groups).shape())?;
    let weight = n.regrouped(weight, &[&[groups.clone(), channels], &filters[1..]].concat())?;
    let axes = axes(n, x, &filters[2..])?;
    if axes
        .iter()
        .try_fold(1usize, |count, axis| count.checked_mul(axis.bands.len()))
        .is_none_or(|count| count > MAX_CONVOLUTIONS)
    {
        return Err(Diagnostic::unsupported(format!(
            "unsupported: strides and dilations that take more than {MAX_CONVOLUTIONS} convolutions"
        )));
    }
    let phases = all_phases(n, x, weight, &axes, &mut Vec::new())?;

    // From `[batch, groups, phases.., filters, windows..]` to `[batch, (windows, phases).., groups, filters]`.
    let rank = axes.len();
    let pairs = (0..rank).flat_map(|axis| [3 + rank + axis, 2 + axis]);
    let order: Vec<usize> = [0].into_iter().chain(pairs).chain([1, 2 + rank]).collect();
    let lengths = axes.iter().map(|axis| &axis.windows * axis.stride);
    let shape: Shape =
        [n.shape(x)[0].clone()].into_iter().chain(lengths).chain([&filters[1] * &groups]).collect();
    let mut y = n.transpose(phases, &order).and_then(|interleaved| n.reshape(interleaved, &shape))?;
    for (index, axis) in axes.iter().enumerate() {
        y = n.slice(y, 1 + index, axis.skipped, &axis.size)?;
    }
    n.move_axis(y, rank + 1, 1).and_then(|y| with_bias(n, y, n.optional(2)))
}

fn axes(n: &mut Node, x: Value, kernel: &[Dim]) -> Result<Vec<Axis>> {
    let (rank, lengths) = (kernel.len(), n.shape(x));
    let kernel = kernel.iter().map(|size| n.fixed(size)).collect::<Result<Vec<_>>>()?;
    let taps = size_list(n, "kernel_shape", kernel.clone(), rank, 1)?;
    let (strides, dilations) = (
        size_list(n, "strides", vec![1; rank], rank, 1)?,
        size_list(n, "dilations", vec![1; rank], rank, 1)?,
    );
    let (pads, extra) = (
        size_list(n, "pads", vec![0; 2 * rank], 2 * rank, 0)?,
        size_list(n, "output_padding", vec![0; rank], rank, 0)?,
    );
    let auto_pad = n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let wanted = n.ints("output_shape")?.filter(|sizes| !sizes.is_empty());
    let axis = |index: usize| {
        let (length, stride) = (&lengths[2 + index], strides[index]);
        n.expect_equal("`kernel_shape`", &taps[index].into(), &kernel[index].into())?;
        if stride.max(taps[index]) > MAX_STRIDE {
            return Err(Diagnostic::unsupported(format!(
                "unsupported: a stride or a kernel of more than {MAX_STRIDE}"
            )));
        }
        let whole = (length - 1) * stride + (taps[index] - 1) * dilations[index] + 1 + extra[index];
        let size = match (wanted, auto_pad) {
            // The batch and the channels may be listed too.
            (Some(sizes), _) => Some(Dim::from(
                *sizes
                    .iter()
                    .rev()
                    .nth(rank - 1 - index)
                    .ok_or("expected a size for each axis in `output_shape`")?,
            )),
            (None, "SAME_UPPER" | "SAME_LOWER") => Some((length * stride).minimum(&whole)),
            _ => None,
        };
        let (before, size) = match size {
            Some(size) => {
                let cut = n.fixed(&(&whole - &size))?.max(0);
                (if auto_pad == "SAME_UPPER" { cut / 2 } else { cut - cut / 2 }, size)
            }
            None if auto_pad == "VALID" => (0, whole),
            None => (pads[index] as i64, whole - pads[index] - pads[rank + index]),
        };
        n.expect_size("the output's size", &size)?;
        let (first, skipped) = (before / stride as i64, before % stride as i64);
        let bands = bands(taps[index], stride, dilations[index], first);
        Ok(Axis { stride, bands, windows: (&size + skipped).ceil_div(&stride.into()), skipped, size })
    };
    (0..rank).map(axis).collect()
}

/// Tap `k` takes input `i` to output `i stride + k dilation`. Each phase's windows are counted from its `first` on.
fn bands(taps: usize, stride: usize, dilation: usize, first: i64) -> Vec<Band> {
    let mut phases = vec![Vec::new(); stride];
    (0..taps).rev().for_each(|tap| phases[tap * dilation % stride].push(tap as i64));
    let mut bands: Vec<Band> = Vec::new();
    for own in phases {
        let reach = |tap: &i64| tap * dilation as i64 / stride as i64;
        let before = own.first().map_or(0, |last| reach(last) - first);
        let dilation = own.get(1).map_or(1, |next| reach(&own[0]) - reach(next)) as usize;
        match bands.last_mut().filter(|band| (band.taps[0].len(), band.before) == (own.len(), before)) {
            Some(band) => band.taps.push(own),
            None => bands.push(Band { taps: vec![own], dilation, before }),
        }
    }
    bands
}

/// `[batch, groups, phases.., filters, windows..]` for the `chosen` band of each first axis, and all bands of the rest.
fn all_phases<'a>(
    n: &mut Node,
    x: Value,
    weight: Value,
    axes: &'a [Axis],
    chosen: &mut Vec<&'a Band>,
) -> Result<Value> {
    let Some(axis) = axes.get(chosen.len()) else { return convolved(n, x, weight, axes, chosen) };
    let mut parts = Vec::new();
    for band in &axis.bands {
        chosen.push(band);
        parts.push(all_phases(n, x, weight, axes, chosen)?);
        chosen.pop();
    }
    n.concat(&parts, 2 + chosen.len())
}

/// `weight` is `[groups, channels, filters, taps..]`.
fn convolved(n: &mut Node, x: Value, mut weight: Value, axes: &[Axis], bands: &[&Band]) -> Result<Value> {
    let (rank, shape, filters) = (axes.len(), n.shape(x), n.shape(weight));
    let phases: Shape = bands.iter().map(|band| band.taps.len().into()).collect();
    let windows: Shape = axes.iter().map(|axis| axis.windows.clone()).collect();
    let result = [&shape[..1], &filters[..1], &phases, &filters[2..3], &windows].concat();
    if bands.iter().any(|band| band.taps[0].is_empty()) {
        return n.filled(n.elem(x), 0, &result);
    }
    let mut sliding = Sliding::still(rank);
    for (index, band) in bands.iter().enumerate() {
        let count = band.taps[0].len();
        let table =
            n.constant(&Tensor::from_values(Elem::I64, &[band.taps.len(), count], &band.taps.concat())?)?;
        weight = n.gather(weight, table, 3 + 2 * index)?;
        (sliding.taps[index], sliding.dilations[index], sliding.before[index]) =
            (count, band.dilation, band.before.into());
        sliding.after[index] =
            &windows[index] + (count - 1) * band.dilation - &shape[2 + index] - band.before;
    }
    let each = |first: usize| (0..rank).map(move |axis| first + 2 * axis);
    let order: Vec<usize> = [0].into_iter().chain(each(3)).chain([2, 1]).chain(each(4)).collect();
    let weight = n.transpose(weight, &order)?;
    let own = n.shape(weight);
    let weight = n.reshape(weight, &[&[own[..rank + 2].iter().product()], &own[rank + 2..]].concat())?;
    let sums = Convolution { x, weight, groups: filters[0].clone(), sliding }.apply(n, None)?;
    n.regrouped(sums, &result)
}
