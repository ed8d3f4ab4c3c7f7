//! How the kernel of a convolution or a pool slides over its input.

use eggfuse_dialects::nn::Sliding;
use eggfuse_dialects::prim::{self, Binary, Prim, Window};
use eggfuse_ir::{Dim, Elem, Result, Scalar, Value};

use super::Node;
use super::slicing::padded;

/// A reduction over several axes copies its operand if it has more terms than this, so a larger kernel is reduced an
/// axis at a time.
pub(super) const FEW_TAPS: usize = 32;

/// How a kernel slides along one spatial axis.
pub(super) struct Sweep {
    pub window: Window,
    pub length: Dim,
    pub before: Dim,
    pub after: Dim,
    /// Room past the padding for a last, partial window.
    pub overhang: Dim,
    /// The number of windows.
    pub count: Dim,
    /// Whether `ceil_mode` is in effect.
    pub rounds_up: bool,
}

/// Windows over a padded copy of the input.
struct View {
    window: Window,
    pads: [Dim; 2],
}

/// Reads the attributes that convolution and pooling share. `kernel` is the weight's, and a pool has none.
pub(super) fn sweeps(n: &mut Node, x: Value, kernel: Option<Vec<i64>>) -> Result<Vec<Sweep>> {
    let shape = n.shape(x);
    let rank = shape.len().checked_sub(2).filter(|&rank| rank > 0);
    let rank =
        rank.ok_or_else(|| format!("expected a batch, channels and spatial axes, found {}", n.ty(x)))?;
    let is_pool = kernel.is_none();
    let kernel = size_list(n, "kernel_shape", kernel.unwrap_or_default(), rank, 1)?;
    let strides = size_list(n, "strides", vec![1; rank], rank, 1)?;
    let dilations = size_list(n, "dilations", vec![1; rank], rank, 1)?;
    let pads = size_list(n, "pads", vec![0; 2 * rank], 2 * rank, 0)?;
    let auto_pad = n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let rounds_up = is_pool && n.flag("ceil_mode", false)? && auto_pad == "NOTSET";
    let sweep = |index: usize| {
        let window =
            Window { axis: 2 + index, size: kernel[index], step: strides[index], dilation: dilations[index] };
        let length = shape[window.axis].clone();
        let (step, span) = (Dim::from(window.step), span(&window));
        let reach = |windows: &Dim| (windows - 1) * &step + &span;
        let (before, after) = match auto_pad {
            "NOTSET" => (pads[index].into(), pads[rank + index].into()),
            "VALID" => (Dim::ZERO, Dim::ZERO),
            _ => {
                let total = (reach(&length.ceil_div(&step)) - &length).maximum(&Dim::ZERO);
                let half = total.floor_div(&2.into());
                if auto_pad == "SAME_UPPER" { (half.clone(), total - half) } else { (total - &half, half) }
            }
        };
        let total = &before + &length + &after;
        // For an input shorter than the kernel, ONNX Runtime and ONNX's shape inference round towards zero: up.
        let is_short = is_pool && total.is_below(&span);
        let mut count = window.count(&total);
        let mut overhang = Dim::ZERO;
        if rounds_up || is_short {
            // No window starts in the padding after the input.
            count = ((&total - &span).ceil_div(&step) + 1).minimum(&(&before + &length).ceil_div(&step));
            overhang = (reach(&count) - &total).maximum(&Dim::ZERO);
        }
        if !(is_short && count == 0) {
            n.expect_at_most("the kernel's extent", &span, &(&total + &overhang))?;
            count = window.count(&(total + &overhang));
        }
        Ok(Sweep { window, length, before, after, overhang, count, rounds_up })
    };
    (0..rank).map(sweep).collect()
}

/// An attribute that must hold `length` sizes of `least` or more.
pub(super) fn size_list(
    n: &Node,
    name: &str,
    default: Vec<i64>,
    length: usize,
    least: i64,
) -> Result<Vec<usize>> {
    let list = n.ints(name)?.filter(|list| !list.is_empty()).map_or(default, <[i64]>::to_vec);
    if list.len() != length || !list.iter().all(|entry| (least..1 << 31).contains(entry)) {
        return Err(
            format!("expected `{name}` to be {length} sizes of {least} or more, found {list:?}").into()
        );
    }
    Ok(list.into_iter().map(|entry| entry as usize).collect())
}

fn span(window: &Window) -> Dim {
    Dim::from((window.size - 1) * window.dilation + 1)
}

/// The attributes of an `nn` op that slides along `sweeps`, and leaves the rest of `rank` spatial axes as they are.
pub(super) fn sliding(sweeps: &[Sweep], rank: usize) -> Sliding {
    let mut all = Sliding::still(rank);
    for Sweep { window, before, after, overhang, .. } in sweeps {
        let axis = window.axis - 2;
        (all.taps[axis], all.steps[axis], all.dilations[axis]) = (window.size, window.step, window.dilation);
        (all.before[axis], all.after[axis]) = (before.clone(), after + overhang);
    }
    all
}

/// A pool's input, with each sweep's axis counting its windows, and a new last axis for its taps. The padding holds `fill`.
pub(super) fn windows(n: &mut Node, x: Value, sweeps: &[Sweep], fill: impl Into<Scalar>) -> Result<Value> {
    let fill = n.scalar_like(x, fill)?;
    // Padding comes first, while the tensor is small.
    let views = sweeps.iter().map(|sweep| sweep.view(n)).collect::<Result<Vec<_>>>()?;
    let x = views
        .iter()
        .flatten()
        .try_fold(x, |x, view| padded(n, x, view.window.axis, view.pads.each_ref(), fill))?;
    sweeps.iter().zip(views).try_fold(x, |x, (sweep, view)| match view {
        Some(view) => n.op(&prim::WINDOW, &[x], view.window.attrs()),
        None => sweep.gathered(n, x, fill),
    })
}

impl Sweep {
    /// A view, if its padding is small, or in proportion to the input. Otherwise each tap is looked up.
    fn view(&self, n: &mut Node) -> Result<Option<View>> {
        const PROPORTION: i64 = 4;
        // The type of a view counts every tap, even if the input turns out to be short.
        const VAST: usize = 1 << 16;
        let (mut window, mut pads) = (self.window, [self.before.clone(), &self.after + &self.overhang]);
        if window.size > VAST {
            n.fixed(&self.length)?;
        }
        // Taps that even the last window has before the input, or the first after it, see only padding.
        let travel = (&self.count - 1) * window.step;
        let margins = [&self.before - travel, span(&window) - &self.before - &self.length];
        for (pad, margin) in pads.iter_mut().zip(margins) {
            let idle = margin.as_usize().unwrap_or(0) / window.dilation;
            let idle = idle.min(window.size - 1);
            window.size -= idle;
            *pad = &*pad - idle * window.dilation;
        }
        let padding = &pads[0] + &pads[1];
        let most = if padding.as_constant().is_some() { padding } else { span(&window) };
        let is_worth_storing =
            most.is_at_most(&FEW_TAPS.into()) || n.assume_at_most(&most, &(&self.length * PROPORTION));
        Ok(is_worth_storing.then_some(View { window, pads }))
    }

    /// Where in the input each window starts.
    fn starts(&self, n: &mut Node) -> Result<Value> {
        let windows = n.iota(&self.count)?;
        let starts = n.binary_scalar(Binary::Mul, windows, self.window.step as i64)?;
        n.dim(Elem::I64, &self.before).and_then(|before| n.sub(starts, before))
    }

    /// For each window, how many of its taps come before position `end` of the input.
    pub(super) fn taps_before(&self, n: &mut Node, end: &Dim) -> Result<Value> {
        let Window { size, dilation, .. } = self.window;
        let (end, starts) = (n.dim(Elem::I64, &(end + dilation - 1))?, self.starts(n)?);
        let steps = [(Binary::Div, dilation as f64), (Binary::Max, 0.0), (Binary::Min, size as f64)];
        n.sub(end, starts).and_then(|room| n.chain(room, &steps))
    }

    /// The windows, without storing the padding. They have no more taps than fit in the input.
    fn gathered(&self, n: &mut Node, x: Value, fill: Value) -> Result<Value> {
        let Window { axis, size, dilation, .. } = self.window;
        let fitting = self.length.ceil_div(&dilation.into()).minimum(&size.into());
        let first = self.taps_before(n, &Dim::ZERO).and_then(|first| n.unsqueeze(first, 1))?;
        let end = self.taps_before(n, &self.length).and_then(|end| n.unsqueeze(end, 1))?;
        let taps = n.iota(fitting).and_then(|taps| n.add(taps, first))?;
        let is_inside = n.binary(Binary::Lt, taps, end)?;
        let starts = self.starts(n).and_then(|starts| n.unsqueeze(starts, 1))?;
        let offsets = n.binary_scalar(Binary::Mul, taps, dilation as i64)?;
        let positions = n.add(starts, offsets)?;
        // One element of padding stands for all of it.
        let outside = n.dim(Elem::I64, &self.length)?;
        let positions = n.select(is_inside, positions, outside)?;
        let x = padded(n, x, axis, [&Dim::ZERO, &Dim::ONE], fill)?;
        let taken = n.gather(x, positions, axis)?;
        n.move_axis(taken, axis + 1, n.rank(x))
    }
}
