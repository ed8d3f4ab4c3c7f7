//! Convolution and pooling, over sliding windows.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Window};
use eggfuse_ir::{Dim, Elem, Result, Scalar, Shape, Value};

use super::reduce::pick_where_equal;
use super::slicing::padded;
use super::{Node, Operator, many, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("Conv", convolution),
    many("MaxPool", max_pool),
    op("AveragePool", average_pool).note(DIVISOR),
    op("GlobalAveragePool", |n| global_pool(n, Reduction::Mean)),
    op("GlobalMaxPool", |n| global_pool(n, Reduction::Max)),
];

const DIVISOR: &str = "a window that `ceil_mode` takes past the padding is divided by the part before that, as in \
    PyTorch and ONNX Runtime. ONNX's reference counts all of it under `count_include_pad`; with dilations, which \
    PyTorch lacks, that combination is refused.";

/// How a kernel slides along one spatial axis.
struct Sweep {
    window: Window,
    before: Dim,
    after: Dim,
    /// Room past the padding for a last, partial window under `ceil_mode`.
    overhang: Dim,
}

/// Reads the attributes that convolution and pooling share. `kernel` is the weight's, if there is one.
fn sweeps(n: &mut Node, x: Value, kernel: Option<Vec<i64>>) -> Result<Vec<Sweep>> {
    let shape = n.shape(x);
    let count = shape.len().checked_sub(2).filter(|&count| count > 0);
    let count =
        count.ok_or_else(|| format!("expected a batch, channels and spatial axes, found {}", n.ty(x)))?;
    let kernel = size_list(n, "kernel_shape", kernel.unwrap_or_default(), count, 1)?;
    let strides = size_list(n, "strides", vec![1; count], count, 1)?;
    let dilations = size_list(n, "dilations", vec![1; count], count, 1)?;
    let pads = size_list(n, "pads", vec![0; 2 * count], 2 * count, 0)?;
    let auto_pad = n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let rounds_up = n.flag("ceil_mode", false)? && auto_pad == "NOTSET";
    let sweep = |index: usize| {
        let window =
            Window { axis: 2 + index, size: kernel[index], step: strides[index], dilation: dilations[index] };
        let length = &shape[window.axis];
        let step = Dim::from(window.step);
        let span = Dim::from((window.size - 1) * window.dilation + 1);
        let reach = |windows: &Dim| (windows - 1) * &step + &span;
        let (before, after) = match auto_pad {
            "NOTSET" => (pads[index].into(), pads[count + index].into()),
            "VALID" => (Dim::ZERO, Dim::ZERO),
            _ => {
                let total = (reach(&length.ceil_div(&step)) - length).maximum(&Dim::ZERO);
                let half = total.floor_div(&2.into());
                if auto_pad == "SAME_UPPER" { (half.clone(), total - half) } else { (total - &half, half) }
            }
        };
        let total = &before + length + &after;
        let mut overhang = Dim::ZERO;
        if rounds_up {
            // No window starts in the padding after the input.
            let windows = ((&total - &span).ceil_div(&step) + 1).minimum(&(&before + length).ceil_div(&step));
            overhang = (reach(&windows) - &total).maximum(&Dim::ZERO);
        }
        n.expect_at_most("the kernel's extent", &span, &(total + &overhang))?;
        Ok(Sweep { window, before, after, overhang })
    };
    (0..count).map(sweep).collect()
}

/// An attribute that must hold `length` sizes of `least` or more.
fn size_list(n: &Node, name: &str, default: Vec<i64>, length: usize, least: i64) -> Result<Vec<usize>> {
    let list = n.ints(name)?.filter(|list| !list.is_empty()).map_or(default, <[i64]>::to_vec);
    if list.len() != length || !list.iter().all(|entry| (least..1 << 31).contains(entry)) {
        return Err(
            format!("expected `{name}` to be {length} sizes of {least} or more, found {list:?}").into()
        );
    }
    Ok(list.into_iter().map(|entry| entry as usize).collect())
}

/// `[N, C, spatial..]` as `[N, C, windows.., kernel..]`, with `fill` in the padding.
fn windows(n: &mut Node, x: Value, sweeps: &[Sweep], fill: impl Into<Scalar>) -> Result<Value> {
    let fill = n.scalar_like(x, fill)?;
    let x = sweeps.iter().try_fold(x, |x, sweep| {
        padded(n, x, sweep.window.axis, [&sweep.before, &(&sweep.after + &sweep.overhang)], fill)
    })?;
    sweeps.iter().try_fold(x, |x, sweep| n.op(&prim::WINDOW, &[x], sweep.window.attrs()))
}

fn kernel_axes(sweeps: &[Sweep]) -> Vec<usize> {
    sweeps.iter().map(|sweep| sweep.window.axis + sweeps.len()).collect()
}

fn reduce_windows(n: &mut Node, windows: Value, sweeps: &[Sweep], reduction: Reduction) -> Result<Value> {
    let reduced = n.reduce(reduction, windows, &kernel_axes(sweeps))?;
    n.reshape(reduced, &n.shape(windows)[..2 + sweeps.len()])
}

pub(super) fn convolution(n: &mut Node) -> Result<Value> {
    let [x, weight] = n.inputs()?;
    let groups = Dim::from(n.int("group")?.unwrap_or(1));
    let filters = n.shape(weight);
    if filters.len() != n.rank(x) || filters.len() < 3 || groups.is_at_most(&Dim::ZERO) {
        let (x, weight) = (n.ty(x), n.ty(weight));
        return Err(format!("cannot convolve {x} with {weight} in {groups} groups").into());
    }
    let kernel = filters[2..].iter().map(|size| n.fixed(size)).collect::<Result<_>>()?;
    let sweeps = sweeps(n, x, Some(kernel))?;
    let x = n.expect_shape("the input's shape", x, n.ty(x).with_dim(1, &filters[1] * &groups).shape())?;
    let patches = windows(n, x, &sweeps, 0)?;
    let expected = [&filters[..2], &n.shape(patches)[filters.len()..]].concat();
    n.expect_shape("the weight's shape", weight, &expected)?;
    if filters[1] == 1 && filters[0] == groups && groups != 1 {
        return depthwise(n, patches, weight, &sweeps);
    }
    patches_times_filters(n, patches, weight, &groups)
}

/// One row for each patch, times one column for each filter. The weight is on the right, where it is packed once.
fn patches_times_filters(n: &mut Node, patches: Value, weight: Value, groups: &Dim) -> Result<Value> {
    let (shape, filters) = (n.shape(patches), n.shape(weight));
    let rank = filters.len();
    let batch = &shape[0];
    let grid = &shape[2..rank];
    let count: Dim = grid.iter().product();
    let depth: Dim = filters[1..].iter().product();
    let per_group = filters[0].floor_div(groups);
    let group_axis: Shape = (*groups != 1).then(|| groups.clone()).into_iter().collect();
    let lead = [&shape[..1], &group_axis].concat();

    let grouped = n.reshape(patches, &[&lead, &filters[1..2], &shape[2..]].concat())?;
    let channels_last = n.move_axis(grouped, lead.len(), lead.len() + grid.len())?;
    let rows = n.reshape(channels_last, &[&lead[..], &[count, depth.clone()]].concat())?;
    let columns = n.regrouped(weight, &[&group_axis[..], &[per_group.clone(), depth]].concat())?;
    let columns = n.move_axis(columns, group_axis.len(), group_axis.len() + 1)?;
    let product = n.matmul(rows, columns)?;
    let bias_shape = if *groups == 1 { vec![per_group] } else { vec![groups.clone(), Dim::ONE, per_group] };
    let bias = n.optional(2).map(|bias| n.regrouped(bias, &bias_shape)).transpose()?;
    let biased = n.biased(product, bias)?;
    let channels_first = n.move_axis(biased, lead.len() + 1, lead.len())?;
    n.reshape(channels_first, &[&[batch.clone(), filters[0].clone()], grid].concat())
}

/// Each channel has a filter of its own, which would make every matrix one column wide.
fn depthwise(n: &mut Node, patches: Value, weight: Value, sweeps: &[Sweep]) -> Result<Value> {
    let filters = n.shape(weight);
    let spread =
        n.reshape(weight, &[&filters[..1], &vec![Dim::ONE; sweeps.len()], &filters[2..]].concat())?;
    let sums = n.widened(patches, |n, patches| {
        let spread = n.cast_like(spread, patches)?;
        let products = n.mul(patches, spread)?;
        reduce_windows(n, products, sweeps, Reduction::Sum)
    })?;
    let bias = n.optional(2).map(|bias| n.along(bias, 1, filters.len())).transpose()?;
    n.biased(sums, bias)
}

fn max_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let is_column_major = n.flag("storage_order", false)?;
    let sweeps = sweeps(n, x, None)?;
    let patches = windows(n, x, &sweeps, n.elem(x).extremes().0)?;
    let max = reduce_windows(n, patches, &sweeps, Reduction::Max)?;
    if !n.wants(1) {
        return Ok(vec![max]);
    }
    // The second output is where each maximum is: number the elements, and take the least number that holds it.
    let mut order: Vec<usize> = (0..n.rank(x)).collect();
    if is_column_major {
        order[2..].reverse();
    }
    let shape = n.shape(x);
    let axes = kernel_axes(&sweeps);
    let numbers = n.iota(n.ty(x).element_count())?;
    let numbers = n.reshape(numbers, &order.iter().map(|&axis| shape[axis].clone()).collect::<Shape>())?;
    let numbers = n.transpose(numbers, &order)?;
    let numbers = windows(n, numbers, &sweeps, i64::MAX)?;
    let best = n.reduce(Reduction::Max, patches, &axes)?;
    let first = pick_where_equal(n, patches, best, numbers, Reduction::Min, &axes)?;
    Ok(vec![max, n.reshape(first, &n.shape(max))?])
}

/// Divides each window's sum by the same sum over ones.
fn average_pool(n: &mut Node) -> Result<Value> {
    const DISPUTED: &str = "unsupported: a dilated window past the padding, under `count_include_pad`; \
        implementations disagree on its divisor";
    n.widened(n.input(0)?, |n, x| {
        let mut sweeps = sweeps(n, x, None)?;
        let patches = windows(n, x, &sweeps, 0)?;
        let sums = reduce_windows(n, patches, &sweeps, Reduction::Sum)?;
        let mut counted = n.shape(x);
        counted[..2].fill(Dim::ONE);
        if n.flag("count_include_pad", false)? {
            for (size, sweep) in counted[2..].iter_mut().zip(&mut sweeps) {
                if sweep.window.dilation > 1 && sweep.overhang != 0 {
                    return Err(DISPUTED.into());
                }
                *size = &*size + &sweep.before + &sweep.after;
                (sweep.before, sweep.after) = (Dim::ZERO, Dim::ZERO);
            }
        }
        let one = n.scalar(Elem::F32, 1)?;
        let ones = n.broadcast(one, &counted)?;
        let ones = windows(n, ones, &sweeps, 0)?;
        let counts = reduce_windows(n, ones, &sweeps, Reduction::Sum)?;
        let counts = n.cast_like(counts, x)?;
        n.binary(Binary::Div, sums, counts)
    })
}

fn global_pool(n: &mut Node, reduction: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    n.reduce(reduction, x, &(2..n.rank(x)).collect::<Vec<_>>())
}
