//! Pooling.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Shape, Value};

use super::convolution::LEAST_GROUPS;
use super::windows::{FEW_TAPS, Sweep, sliding, sweeps, windows};
use super::{Node, Operator, many, op};

pub(super) const OPERATORS: &[Operator] = &[
    many("MaxPool", max_pool),
    op("AveragePool", average_pool).note(DIVISOR),
    op("LpPool", |n| {
        lp_pool(n, |n, x| {
            let sweeps = sweeps(n, x, None)?;
            empty(n, x, &sweeps)?.map_or_else(|| pooled(n, x, &sweeps, Reduction::Sum), Ok)
        })
    }),
    op("GlobalLpPool", |n| lp_pool(n, |n, x| n.reduce(Reduction::Sum, x, &Vec::from_iter(2..n.rank(x))))),
    op("GlobalAveragePool", |n| global_pool(n, Reduction::Mean)),
    op("GlobalMaxPool", |n| global_pool(n, Reduction::Max)),
];

const DIVISOR: &str = "a window that `ceil_mode` takes past the padding is divided by the part before that, as in \
    PyTorch and ONNX Runtime. ONNX's reference counts all of it under `count_include_pad`; with dilations, which \
    PyTorch lacks, that combination is refused.";

/// The sweeps to reduce together, in turn. An axis at a time, the work is the sum of the kernel's sides rather than
/// their product.
fn stages(sweeps: &[Sweep]) -> impl Iterator<Item = &[Sweep]> {
    let taps = sweeps.iter().map(|sweep| sweep.window.size).fold(1, usize::saturating_mul);
    sweeps.rchunks(if taps <= FEW_TAPS { sweeps.len() } else { 1 })
}

/// The axes of `windows` that hold the taps of `stage`, and the shape without them.
fn tap_axes(n: &Node, windows: Value, stage: &[Sweep]) -> (Vec<usize>, Shape) {
    let rank = n.rank(windows) - stage.len();
    ((rank..n.rank(windows)).collect(), n.shape(windows)[..rank].into())
}

/// The result if there are no windows along some axis, whose kernel then need not fit.
fn empty(n: &mut Node, x: Value, sweeps: &[Sweep]) -> Result<Option<Value>> {
    if sweeps.iter().all(|sweep| sweep.count != 0) {
        return Ok(None);
    }
    let counts = sweeps.iter().map(|sweep| sweep.count.clone());
    let shape: Shape = n.shape(x).into_iter().take(2).chain(counts).collect();
    n.filled(n.elem(x), 0, &shape).map(Some)
}

/// Windows over padding would take a copy, which the kernels do without. They need channels enough for a vector.
fn suits_kernel(n: &Node, x: Value, stage: &[Sweep]) -> bool {
    let is_padded = stage.iter().any(|sweep| &sweep.before + &sweep.after + &sweep.overhang != 0);
    let is_small = stage.iter().all(|sweep| sweep.window.size <= FEW_TAPS);
    let has_vectors = n.elem(x).widened() == Elem::F32 && Dim::from(LEAST_GROUPS).is_at_most(&n.shape(x)[1]);
    is_padded && is_small && has_vectors && !n.is_for_export()
}

fn by_channel(n: &mut Node, x: Value, stage: &[Sweep], reduction: Reduction) -> Result<Value> {
    let last = n.rank(x) - 1;
    let (image, sliding) = (n.move_axis(x, 1, last)?, sliding(stage, last - 1));
    let result = if reduction == Reduction::Max {
        n.op(&nn::MAX_POOL, &[image], sliding.attrs())?
    } else {
        let ones = n.filled(n.elem(x), 1, &[sliding.tap_count(), n.shape(x)[1].clone()])?;
        n.op(&nn::CONV, &[image, ones], sliding.attrs().with_flag("depthwise", true))?
    };
    n.move_axis(result, last, 1)
}

fn pooled(n: &mut Node, x: Value, sweeps: &[Sweep], reduction: Reduction) -> Result<Value> {
    stages(sweeps).try_fold(x, |x, stage| {
        if suits_kernel(n, x, stage) {
            return by_channel(n, x, stage, reduction);
        }
        let patches = windows(n, x, stage, reduction.identity(n.elem(x)))?;
        let (axes, shape) = tap_axes(n, patches, stage);
        n.reduce(reduction, patches, &axes).and_then(|reduced| n.reshape(reduced, &shape))
    })
}

fn max_pool(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let is_column_major = n.flag("storage_order", false)?;
    let sweeps = sweeps(n, x, None)?;
    if let Some(nothing) = empty(n, x, &sweeps)? {
        return Ok(vec![nothing, n.cast(nothing, Elem::I64)?]);
    }
    if !n.wants(1) {
        return Ok(vec![pooled(n, x, &sweeps, Reduction::Max)?]);
    }
    // The second output is where each maximum is: number the elements, and take the least number that holds it.
    let mut order: Vec<usize> = (0..n.rank(x)).collect();
    if is_column_major {
        order[2..].reverse();
    }
    let shape = n.shape(x);
    let numbers = n.iota(n.ty(x).element_count())?;
    let numbers = n.reshape(numbers, &order.iter().map(|&axis| shape[axis].clone()).collect::<Shape>())?;
    let mut numbers = n.transpose(numbers, &order)?;
    for stage in stages(&sweeps) {
        let patches = windows(n, x, stage, n.elem(x).extremes().0)?;
        let candidates = windows(n, numbers, stage, i64::MAX)?;
        let (axes, shape) = tap_axes(n, patches, stage);
        let best = n.reduce(Reduction::Max, patches, &axes)?;
        let first = first_where_equal(n, patches, best, candidates, &axes)?;
        (x, numbers) = (n.reshape(best, &shape)?, n.reshape(first, &shape)?);
    }
    Ok(vec![x, numbers])
}

fn average_pool(n: &mut Node) -> Result<Value> {
    n.widened(n.input(0)?, |n, x| {
        let counts_padding = n.flag("count_include_pad", false)?;
        let sweeps = sweeps(n, x, None)?;
        if let Some(nothing) = empty(n, x, &sweeps)? {
            return Ok(nothing);
        }
        let mut divisor = n.scalar_like(x, 1)?;
        for sweep in &sweeps {
            let taps = counted_taps(n, sweep, counts_padding).and_then(|taps| n.cast_like(taps, x))?;
            divisor = n.along(taps, sweep.window.axis, n.rank(x)).and_then(|taps| n.mul(divisor, taps))?;
        }
        pooled(n, x, &sweeps, Reduction::Sum).and_then(|sums| n.div(sums, divisor))
    })
}

/// For each window, or for all alike, the number of taps that its mean is over.
fn counted_taps(n: &mut Node, sweep: &Sweep, counts_padding: bool) -> Result<Value> {
    const DISPUTED: &str = "unsupported: a dilated window past the padding, under `count_include_pad`; \
        implementations disagree on its divisor";
    let Sweep { window, length, before, after, overhang, .. } = sweep;
    // Before opset 19, ONNX Runtime counts all of a window that only a short input makes partial.
    let counts_overhang = counts_padding && !sweep.rounds_up && n.opset < 19;
    if counts_overhang || (*overhang == 0 && (counts_padding || before + after == 0)) {
        return n.scalar(Elem::I64, window.size as i64);
    }
    if counts_padding {
        return if window.dilation > 1 {
            Err(Diagnostic::unsupported(DISPUTED))
        } else {
            sweep.taps_before(n, &(length + after))
        };
    }
    let (end, first) = (sweep.taps_before(n, length)?, sweep.taps_before(n, &Dim::ZERO)?);
    // A window that is all padding gives 0.
    n.sub(end, first).and_then(|taps| n.binary_scalar(Binary::Max, taps, 1))
}

fn lp_pool(n: &mut Node, sum: fn(&mut Node, Value) -> Result<Value>) -> Result<Value> {
    let power = n.int("p")?.unwrap_or(2) as f64;
    n.widened(n.input(0)?, |n, x| {
        let terms =
            n.unary(Unary::Abs, x).and_then(|magnitudes| n.binary_scalar(Binary::Pow, magnitudes, power))?;
        sum(n, terms).and_then(|sums| n.binary_scalar(Binary::Pow, sums, 1.0 / power))
    })
}

fn global_pool(n: &mut Node, reduction: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    n.reduce(reduction, x, &(2..n.rank(x)).collect::<Vec<_>>())
}

/// The least of `indices` at which `x` is `best`. If there is a NaN, `best` is one.
fn first_where_equal(n: &mut Node, x: Value, best: Value, indices: Value, axes: &[usize]) -> Result<Value> {
    let mut is_best = n.binary(Binary::Eq, x, best)?;
    if n.elem(x).is_float() {
        let is_nan = n.unary(Unary::IsNan, x)?;
        is_best = n.binary(Binary::Or, is_best, is_nan)?;
    }
    let never = n.scalar(Elem::I64, i64::MAX)?;
    let candidates = n.select(is_best, indices, never)?;
    n.reduce(Reduction::Min, candidates, axes)
}
