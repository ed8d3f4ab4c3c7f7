//! Winograd's minimal filtering, F(2, 3): two neighbouring windows of three taps take four products, not six.
//!
//! It applies along the last spatial axis only, which keeps the transforms cheap and their rounding small.

use eggfuse_dialects::nn::{self, DEPTHWISE, Sliding};
use eggfuse_dialects::prim::{Binary, Prim, Slice};
use eggfuse_ir::{Builder, Dim, Elem, Function, Operation, Result, Value};

/// With fewer channels, filters or windows, the transforms cost what they save.
const LEAST_CHANNELS: usize = 64;
const LEAST_WINDOWS: usize = 12;

/// Rewrites each convolution that gains by it.
pub fn pair_windows(function: &mut Function) -> Result<()> {
    function.sweep(|b, op| Ok(gains(b, op).then(|| paired(b, op)).transpose()?.into()))?;
    function.remove_dead_ops();
    Ok(())
}

fn gains(b: &Builder<'_>, op: &Operation) -> bool {
    if !op.is(&nn::CONV)
        || DEPTHWISE.of(&op.attrs)
        || b.elem(op.result()) != Elem::F32
        || b.rank(op.operands[1]) != 2
    {
        return false;
    }
    let (Sliding { taps, steps, dilations, before, after }, x, y) =
        (Sliding::of(&op.attrs), b.shape(op.operands[0]), b.shape(op.result()));
    let ([_, .., 3], [.., 1], [.., 1], [.., windows, filters]) =
        (&taps[..], &steps[..], &dilations[..], &y[..])
    else {
        return false;
    };
    let is_slight = |pads: &[Dim]| pads[pads.len() - 1].as_usize().is_some_and(|pad| pad <= 2);
    let is_wide = [&x[x.len() - 1], filters].iter().all(|&size| Dim::from(LEAST_CHANNELS).is_at_most(size));
    is_wide && is_slight(&before) && is_slight(&after) && !windows.is_below(&LEAST_WINDOWS.into())
}

fn paired(b: &mut Builder<'_>, op: &Operation) -> Result<Value> {
    let (mut sliding, result) = (Sliding::of(&op.attrs), b.ty(op.result()));
    let (axis, own) = (result.rank() - 2, sliding.taps.len() - 1);
    let (windows, pairs) = (&result.shape()[axis], result.shape()[axis].ceil_div(&2.into()));
    let [before, after] =
        [&mut sliding.before, &mut sliding.after].map(|pads| std::mem::replace(&mut pads[own], Dim::ZERO));
    sliding.taps[own] = 1;

    // One more zero serves an odd last window.
    let (x, zero) = (op.operands[0], b.scalar(Elem::F32, 0)?);
    let [first, last] =
        [before, after + 1].map(|size| b.broadcast(zero, b.ty(x).with_dim(axis, size).shape()));
    let padded = b.concat(&[first?, x, last?], axis)?;
    let [d0, d1, d2, d3] = each(|start| {
        b.strided_slice(padded, &Slice { axis, start: start.into(), size: pairs.clone(), step: 2 })
    })?;

    let (channels, filters) = (b.shape(x)[axis + 1].clone(), result.shape()[axis + 1].clone());
    let by_tap =
        b.reshape(op.operands[1], &[sliding.tap_count(), 3.into(), channels.clone(), filters.clone()])?;
    let matrix = [sliding.tap_count() * channels, filters];
    let [g0, g1, g2] = each(|tap| b.slice(by_tap, 1, tap, 1).and_then(|rows| b.reshape(rows, &matrix)))?;
    let ends = b.add(g0, g2)?;
    let [sum, difference] = each(|which| {
        b.binary([Binary::Add, Binary::Sub][which], ends, g1)
            .and_then(|both| b.binary_scalar(Binary::Mul, both, 0.5))
    })?;

    let terms = [
        (Binary::Sub, d0, d2, g0),
        (Binary::Add, d1, d2, sum),
        (Binary::Sub, d2, d1, difference),
        (Binary::Sub, d1, d3, g2),
    ];
    let [m0, m1, m2, m3] = each(|index| {
        let (combine, first, second, weights) = terms[index];
        b.binary(combine, first, second).and_then(|image| b.op(&nn::CONV, &[image, weights], sliding.attrs()))
    })?;
    let even = b.add(m0, m1).and_then(|sum| b.add(sum, m2)).and_then(|even| b.unsqueeze(even, axis + 1))?;
    let odd = b.sub(m1, m2).and_then(|rest| b.sub(rest, m3)).and_then(|odd| b.unsqueeze(odd, axis + 1))?;
    let both = b
        .concat(&[even, odd], axis + 1)
        .and_then(|both| b.reshape(both, result.with_dim(axis, pairs * 2).shape()))?;
    b.slice(both, axis, 0, windows)
}

fn each<const N: usize>(build: impl FnMut(usize) -> Result<Value>) -> Result<[Value; N]> {
    let values = (0..N).map(build).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| values[index]))
}
