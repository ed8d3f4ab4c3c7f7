//! Convolution. `nn.conv` has its channels last; the transposes around it cancel, or cost nothing once lowered.

use eggfuse_dialects::nn::{self, Sliding};
use eggfuse_dialects::prim::Prim;
use eggfuse_dialects::quant;
use eggfuse_ir::{Dim, Elem, Result, Shape, Value};

use super::quantize::{integer_matmul, requantized, scaled_sums};
use super::transposed::transposed_convolution;
use super::windows::{sliding, sweeps};
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("Conv", convolution),
    op("ConvTranspose", transposed_convolution),
    op("ConvInteger", |n| integer_convolution(n, [n.input(0)?, n.input(1)?], [n.optional(2), n.optional(3)])),
    op("QLinearConv", linear_convolution),
];

/// With this many groups, one lane for each makes a good vector.
pub(super) const LEAST_GROUPS: usize = 8;
/// With this many filters in a group, one lane for each makes a better one.
const MANY_FILTERS: usize = 16;

/// With no more taps and one channel, a convolution takes as long as writing its result.
const MOST_UNFOLDED_TAPS: usize = 16;

/// A convolution of `[batch, channels, spatial..]` with `[filters, channels of a group, taps..]`.
pub(super) struct Convolution {
    pub x: Value,
    pub weight: Value,
    pub groups: Dim,
    pub sliding: Sliding,
}

pub(super) fn convolution(n: &mut Node) -> Result<Value> {
    let sums = Convolution::of(n, n.inputs()?)?.apply(n, None)?;
    with_bias(n, sums, n.optional(2))
}

/// Adds a number to each channel.
pub(super) fn with_bias(n: &mut Node, x: Value, bias: Option<Value>) -> Result<Value> {
    let bias = bias.map(|bias| n.along(bias, 1, n.rank(x))).transpose()?;
    n.biased(x, bias)
}

fn integer_convolution(
    n: &mut Node,
    [x, weight]: [Value; 2],
    [zero, weight_zero]: [Option<Value>; 2],
) -> Result<Value> {
    if n.elem(x).bytes() != 1 || n.elem(weight).bytes() != 1 {
        return Err(format!("expected 8-bit integers, found {} and {}", n.ty(x), n.ty(weight)).into());
    }
    let convolution = Convolution::of(n, [x, weight])?;
    let filters = n.shape(convolution.weight)[0].clone();
    let mut spread = |zero: Option<Value>, like: Value, count: Dim| {
        let list = zero.map_or_else(|| n.scalar_like(like, 0), Ok).and_then(|zero| n.along(zero, 0, 1))?;
        n.fitted(list, std::slice::from_ref(&count)).and_then(|list| n.broadcast(list, &[count]))
    };
    let zeros = [spread(zero, x, Dim::ONE)?, spread(weight_zero, weight, filters)?];
    if !convolution.is_by_groups(n) {
        return convolution.apply(n, Some(zeros));
    }
    // Up to 256 products of bytes add up exactly in f32.
    let depth: Dim = n.shape(weight)[1..].iter().product();
    let elem = if depth.is_at_most(&256.into()) { Elem::F32 } else { Elem::I32 };
    let mut centred = |x: Value, zero: Value| {
        let (x, zero) = (n.cast(x, elem)?, n.cast(zero, elem)?);
        n.along(zero, 0, n.rank(x)).and_then(|zero| n.sub(x, zero))
    };
    let (x, weight) = (centred(convolution.x, zeros[0])?, centred(convolution.weight, zeros[1])?);
    Convolution { x, weight, ..convolution }.apply(n, None).and_then(|sums| n.cast(sums, Elem::I32))
}

fn linear_convolution(n: &mut Node) -> Result<Value> {
    let [x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero] = n.inputs()?;
    let sums = integer_convolution(n, [x, weight], [Some(x_zero), Some(weight_zero)])?;
    let sums = with_bias(n, sums, n.optional(8))?;
    let scales = [n.regrouped(x_scale, &[])?, n.along(weight_scale, 1, n.rank(sums))?];
    scaled_sums(n, sums, scales).and_then(|y| requantized(n, y, scale, zero))
}

/// The attribute `group`, once the input and the weight are known to have the axes that it needs.
pub(super) fn groups(n: &Node, [x, weight]: [Value; 2]) -> Result<Dim> {
    let groups = n.int("group")?.unwrap_or(1);
    if n.rank(weight) != n.rank(x) || n.rank(x) < 3 || groups < 1 {
        return Err(format!("cannot convolve {} with {} in {groups} groups", n.ty(x), n.ty(weight)).into());
    }
    Ok(groups.into())
}

impl Convolution {
    fn of(n: &mut Node, [x, weight]: [Value; 2]) -> Result<Convolution> {
        let (groups, filters) = (groups(n, [x, weight])?, n.shape(weight));
        let taps = filters[2..].iter().map(|size| n.fixed(size)).collect::<Result<_>>()?;
        let sliding = sliding(&sweeps(n, x, Some(taps))?, filters.len() - 2);
        let x = n.expect_shape("the input's shape", x, n.ty(x).with_dim(1, &filters[1] * &groups).shape())?;
        let own = [filters[0].floor_div(&groups) * &groups, filters[1].clone()];
        let expected: Shape = own.into_iter().chain(sliding.taps.iter().map(|&taps| taps.into())).collect();
        Ok(Convolution {
            x,
            weight: n.expect_shape("the weight's shape", weight, &expected)?,
            groups,
            sliding,
        })
    }

    /// Whether vectors run across the groups, since each has too few filters to fill one.
    fn is_by_groups(&self, n: &Node) -> bool {
        let filters = n.shape(self.weight);
        let (each, is_depthwise) = (filters[0].floor_div(&self.groups), filters[1] == 1);
        let has_room = is_depthwise || (filters[1].as_usize() > Some(0) && self.sliding.taps.len() < 3);
        let least = if is_depthwise && each == 1 { 2 } else { LEAST_GROUPS };
        has_room && each.is_below(&MANY_FILTERS.into()) && Dim::from(least).is_at_most(&self.groups)
    }

    /// `[batch, filters, windows..]`. `zeros` are those of integers: one for `x`, and one for each filter.
    pub(super) fn apply(&self, n: &mut Node, zeros: Option<[Value; 2]>) -> Result<Value> {
        let (shape, filters) = (n.shape(self.x), n.shape(self.weight));
        if zeros.is_none() && shape[1] == 1 && self.sliding.tap_count().is_at_most(&MOST_UNFOLDED_TAPS.into())
        {
            return self.of_one_channel(n);
        }
        let grouped = [shape[0].clone(), self.groups.clone(), filters[1].clone()];
        let x = n.reshape(self.x, &[&grouped, &shape[2..]].concat())?;
        let weight = n.reshape(
            self.weight,
            &[&[self.groups.clone(), filters[0].floor_div(&self.groups)], &filters[1..]].concat(),
        )?;
        let sums = match zeros {
            None if self.is_by_groups(n) => self.across_groups(n, x, weight)?,
            _ => self.across_filters(n, x, weight, zeros)?,
        };
        let (own, last) = (n.shape(sums), shape.len() - 1);
        let channels_last = n.reshape(sums, &[&own[..last], &filters[..1]].concat())?;
        n.move_axis(channels_last, last, 1)
    }

    /// The patches are small beside the result, which the filters on the left then give in the order that is wanted.
    fn of_one_channel(&self, n: &mut Node) -> Result<Value> {
        let (filters, last, zero) = (n.shape(self.weight), n.rank(self.x) - 1, n.scalar_like(self.x, 0)?);
        let image = n.move_axis(self.x, 1, last)?;
        let patches = self.sliding.patches(n.builder(), image, zero)?;
        let (shape, taps) = (n.shape(patches), self.sliding.tap_count());
        let rows = n.reshape(patches, &[shape[0].clone(), shape[1..last].iter().product(), taps.clone()])?;
        let (matrix, columns) =
            (n.reshape(self.weight, &[filters[0].clone(), taps])?, n.move_axis(rows, 2, 1)?);
        n.matmul(matrix, columns)
            .and_then(|sums| n.reshape(sums, &[&shape[..1], &filters[..1], &shape[1..last]].concat()))
    }

    /// From `[batch, groups, channels, spatial..]` and `[groups, filters, channels, taps..]` to
    /// `[batch, windows.., groups, filters]`.
    fn across_filters(
        &self,
        n: &mut Node,
        x: Value,
        weight: Value,
        zeros: Option<[Value; 2]>,
    ) -> Result<Value> {
        let (filters, last) = (n.shape(weight), n.rank(x) - 1);
        let (groups, count, depth) = (&filters[0], &filters[1], filters[2..].iter().product::<Dim>());
        // One group needs no axis.
        let lead = &filters[..usize::from(*groups != 1)];
        let x = n.reshape(x, &[&n.shape(x)[..1], lead, &n.shape(x)[2..]].concat())?;
        let image = n.move_axis(x, lead.len() + 1, n.rank(x) - 1)?;
        let rows = n
            .move_axis(weight, 2, last)
            .and_then(|rows| n.reshape(rows, &[lead, &[count.clone(), depth]].concat()))?;
        let matrix = n.move_axis(rows, lead.len(), lead.len() + 1)?;
        let zeros = zeros
            .map(|[zero, each]| {
                n.reshape(each, &[lead, &[Dim::ONE, count.clone()]].concat()).map(|each| [zero, each])
            })
            .transpose()?;
        let sums = if self.sliding == Sliding::still(last - 2) {
            pointwise(n, image, matrix, zeros, lead.len() + 1)?
        } else if let Some([zero, each]) = zeros {
            n.op(&quant::INT_CONV, &[image, zero, matrix, each], self.sliding.attrs())?
        } else {
            n.op(&nn::CONV, &[image, matrix], self.sliding.attrs())?
        };
        if lead.is_empty() { Ok(sums) } else { n.move_axis(sums, 1, last - 1) }
    }

    /// The same as a depthwise convolution. A group's filters are a batch axis, and its channels one more that it slides along.
    fn across_groups(&self, n: &mut Node, x: Value, weight: Value) -> Result<Value> {
        let (shape, filters) = (n.shape(x), n.shape(weight));
        let (count, channels) = (&filters[1..2], n.fixed(&filters[2])? as usize);
        let sliding = if channels == 1 { self.sliding.clone() } else { self.sliding.clone().under(channels) };
        let lead = &count[..usize::from(count[0] != 1)];
        let spatial = &shape[shape.len() - sliding.taps.len()..];
        let image = n.move_axis(x, 1, shape.len() - 1)?;
        let image =
            n.reshape(image, &[&shape[..1], &vec![Dim::ONE; lead.len()], spatial, &shape[1..2]].concat())?;
        let matrix = n.move_axis(weight, 0, filters.len() - 1)?;
        let matrix = n.reshape(matrix, &[lead, &[sliding.tap_count(), self.groups.clone()]].concat())?;
        let sums = n.op(&nn::CONV, &[image, matrix], sliding.attrs().with_flag("depthwise", true))?;
        let windows = &n.shape(sums)[n.rank(sums) - 1 - self.sliding.taps.len()..];
        let sums = n.reshape(sums, &[&shape[..1], lead, windows].concat())?;
        if lead.is_empty() { Ok(sums) } else { n.move_axis(sums, 1, n.rank(sums) - 1) }
    }
}

/// A window of one tap makes a plain product, which every rule for those then applies to.
fn pointwise(
    n: &mut Node,
    image: Value,
    matrix: Value,
    zeros: Option<[Value; 2]>,
    batch: usize,
) -> Result<Value> {
    let (shape, last) = (n.shape(image), n.rank(image) - 1);
    let rows = n.reshape(
        image,
        &[&shape[..batch], &[shape[batch..last].iter().product()], &shape[last..]].concat(),
    )?;
    let product = match zeros {
        Some([zero, each]) => integer_matmul(n, (rows, Some(zero)), (matrix, Some(each)))?,
        None => n.matmul(rows, matrix)?,
    };
    n.reshape(product, &[&shape[..last], &n.shape(product)[batch + 1..]].concat())
}
