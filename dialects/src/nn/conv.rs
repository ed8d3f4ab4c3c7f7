//! Windows that slide over images: convolution and pooling.
//!
//! An image is `[batch.., spatial.., channels]`. With the channels last, a convolution is a matmul whose rows are patches.

use eggfuse_ir::{
    AttrDef, Builder, Dim, Elem, Indexing, Infer, Instance, Key, OpDef, OperandDef, Read, Result, Semantics,
    Shape, Sizes, Type, Types, Value, attributes,
};
use smallvec::smallvec;

use crate::prim::{Binary, Prim, Reduction, Window};
use crate::shapes::{broadcast, expect_same_elem};

const MAX_TAPS: usize = (1 << 31) - 1;

/// Whether each channel has a filter of its own, and meets no other channel.
pub const DEPTHWISE: Key<bool> = Key::new("depthwise");

attributes! { pub struct Sliding { taps: Sizes, steps: Sizes, dilations: Sizes, before: Shape, after: Shape } }

const CONV_ATTRS: [AttrDef; 6] = {
    let [taps, steps, dilations, before, after] = *Sliding::ATTRS else { unreachable!() };
    [taps, steps, dilations, before, after, DEPTHWISE.def()]
};

pub static CONV: OpDef = OpDef {
    name: "nn.conv",
    doc: "Convolves `x`, which is `[batch.., spatial.., channels]` and has zeros `before` and `after` each spatial axis. \
          `w` has a row for each tap and channel, in that order, and a column for each filter. If `depthwise`, it has \
          a row for each tap and a column for each channel. Batch axes broadcast, which gives groups.",
    operands: &[OperandDef::one("x"), OperandDef::one("w")],
    attrs: &CONV_ATTRS,
    infer: |op| expect_same_elem(op.operands).and_then(|()| conv_type(op, op.tensor(0)?, op.tensor(1)?)),
    indexing: image_indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        let (sliding, is_depthwise) = (Sliding::of(attrs), DEPTHWISE.of(attrs));
        super::widened(b, operands, &|b, wide| sliding.convolve(b, wide[0], wide[1], is_depthwise))
    }),
    ..OpDef::DEFAULT
};

pub static MAX_POOL: OpDef = OpDef {
    name: "nn.max_pool",
    doc: "The greatest in each window of each channel, as for a depthwise `nn.conv`. The padding holds the type's \
          least value.",
    operands: &[OperandDef::one("x")],
    attrs: Sliding::ATTRS,
    infer: |op| {
        let x = op.tensor(0)?;
        let (batch, windows, channels) = Sliding::of(op.attrs).over(x)?;
        Ok(smallvec![x.with_shape([batch, &windows, std::slice::from_ref(channels)].concat())])
    },
    indexing: image_indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        let least = Reduction::Max.identity(b.elem(operands[0]));
        let least = b.scalar(b.elem(operands[0]), least)?;
        let taps = Sliding::of(attrs).each_tap(b, operands[0], least)?;
        Ok(smallvec![over_taps(b, Reduction::Max, taps)?])
    }),
    ..OpDef::DEFAULT
};

/// The type of a convolution of `x` with `w`, in the element type of `x`.
pub(crate) fn conv_type(op: &Infer<'_>, x: &Type, w: &Type) -> Result<Types, String> {
    let sliding = Sliding::of(op.attrs);
    let (batch, windows, channels) = sliding.over(x)?;
    let [groups @ .., depth, filters] = w.shape() else {
        return Err(format!("expected the filters as a matrix, found {w}"));
    };
    let expected = match DEPTHWISE.of(op.attrs) {
        true => [sliding.tap_count(), channels.clone()],
        false => [sliding.tap_count() * channels, filters.clone()],
    };
    if [depth, filters] != expected.each_ref() || x.elem() == Elem::Bool {
        return Err(format!(
            "expected {} by {} numbers as the filters for {x}, found {w}",
            expected[0], expected[1]
        ));
    }
    Ok(smallvec![x.with_shape([&broadcast(batch, groups)?[..], &windows, &expected[1..]].concat())])
}

/// Only batch axes are followed. An operand after the first has two axes of its own.
pub(crate) fn image_indexing(op: &Instance<'_>) -> Indexing {
    let image = Sliding::of(op.attrs).taps.len() + 1;
    let batch = op.rank() - image;
    let mut map = Indexing::broadcast(op).positional(batch..op.rank());
    for (operand, ty) in op.operands.iter().enumerate() {
        let own = ty.rank().saturating_sub(if operand == 0 { image } else { 2 });
        map = map.reading(operand, 0..ty.rank(), |axis| match axis < own {
            true => Read::Follows(batch - own + axis),
            false => Read::Unknown,
        });
    }
    map
}

/// Reduces the axis before the channels, and drops it.
fn over_taps(b: &mut Builder<'_>, reduction: Reduction, terms: Value) -> Result<Value> {
    let mut shape = b.shape(terms);
    let axis = shape.len() - 2;
    shape.remove(axis);
    b.reduce(reduction, terms, &[axis]).and_then(|total| b.reshape(total, &shape))
}

impl Sliding {
    /// Windows of one tap, which leave `rank` axes as they are.
    pub fn still(rank: usize) -> Sliding {
        let (ones, zeros) = (Sizes::from_elem(1, rank), Shape::from_elem(Dim::ZERO, rank));
        Sliding {
            taps: ones.clone(),
            steps: ones.clone(),
            dilations: ones,
            before: zeros.clone(),
            after: zeros,
        }
    }

    /// The same under one more outermost axis, along which `taps` slide with no padding.
    pub fn under(mut self, taps: usize) -> Sliding {
        self.taps.insert(0, taps);
        [&mut self.steps, &mut self.dilations].into_iter().for_each(|list| list.insert(0, 1));
        [&mut self.before, &mut self.after].into_iter().for_each(|list| list.insert(0, Dim::ZERO));
        self
    }

    pub fn tap_count(&self) -> Dim {
        self.taps.iter().map(|&taps| Dim::from(taps)).product()
    }

    /// How many windows fit along spatial axis `axis`, if it has `length`.
    fn count(&self, axis: usize, length: &Dim) -> Dim {
        let window =
            Window { axis, size: self.taps[axis], step: self.steps[axis], dilation: self.dilations[axis] };
        window.count(&(&self.before[axis] + length + &self.after[axis]))
    }

    /// The batch axes of `x`, the number of windows along each spatial axis, and its channels.
    fn over<'x>(&self, x: &'x Type) -> Result<(&'x [Dim], Shape, &'x Dim), String> {
        let rank = self.taps.len();
        let lengths = [self.steps.len(), self.dilations.len(), self.before.len(), self.after.len()];
        let mut sizes = self.taps.iter().chain(&self.steps).chain(&self.dilations);
        if lengths != [rank; 4] || !sizes.all(|size| (1..1 << 31).contains(size)) {
            return Err(
                "expected lists of one length, and taps, steps and dilations from 1 to 2^31 - 1".into()
            );
        }
        // A pool has no weights, whose size would bound its work.
        if self.taps.iter().fold(1usize, |count, &taps| count.saturating_mul(taps)) > MAX_TAPS {
            return Err(format!("a window has more than the limit of {MAX_TAPS} taps"));
        }
        let batch = x.rank().checked_sub(rank + 1);
        let batch = batch.ok_or_else(|| format!("expected {rank} spatial axes and channels, found {x}"))?;
        let windows = (0..rank).map(|axis| self.count(axis, &x.shape()[batch + axis])).collect();
        Ok((&x.shape()[..batch], windows, &x.shape()[batch + rank]))
    }

    /// What [`CONV`] means.
    pub(crate) fn convolve(
        &self,
        b: &mut Builder<'_>,
        x: Value,
        w: Value,
        is_depthwise: bool,
    ) -> Result<Value> {
        let zero = b.scalar(b.elem(x), 0)?;
        let filters = b.shape(w);
        let (groups, matrix) = filters.split_at(filters.len() - 2);
        let spread = |axes: usize| [groups, &vec![Dim::ONE; axes], matrix].concat();
        if is_depthwise {
            let (taps, w) = (self.each_tap(b, x, zero)?, b.reshape(w, &spread(self.taps.len()))?);
            return b.mul(taps, w).and_then(|terms| over_taps(b, Reduction::Sum, terms));
        }
        let patches = self.patches(b, x, zero)?;
        let shape = b.shape(patches);
        let (batch, windows) = shape[..shape.len() - 1].split_at(shape.len() - 1 - self.taps.len());
        let rows = b.reshape(patches, &[batch, &[windows.iter().product(), matrix[0].clone()]].concat())?;
        let product = b.matmul(rows, w)?;
        b.reshape(product, &[&b.shape(product)[..b.rank(product) - 2], windows, &matrix[1..]].concat())
    }

    /// `[batch.., windows.., taps, channels]`.
    fn each_tap(&self, b: &mut Builder<'_>, x: Value, fill: Value) -> Result<Value> {
        let patches = self.patches(b, x, fill)?;
        let last = b.rank(x) - 1;
        b.reshape(patches, &[&b.shape(patches)[..last], &[self.tap_count()], &b.shape(x)[last..]].concat())
    }

    /// `[batch.., windows.., taps * channels]`, with `fill` for the padding.
    pub fn patches(&self, b: &mut Builder<'_>, mut x: Value, fill: Value) -> Result<Value> {
        let last = b.rank(x) - 1;
        for index in (0..self.taps.len()).rev() {
            let (axis, ty) = (last - self.taps.len() + index, b.ty(x));
            let length = &ty.shape()[axis];
            let (count, taps) = (self.count(index, length), self.taps[index]);
            let mut multiples = |count: Dim, step: usize| {
                b.iota(count).and_then(|indices| b.binary_scalar(Binary::Mul, indices, step as i64))
            };
            let starts = multiples(count.clone(), self.steps[index])?;
            let offsets = multiples(taps.into(), self.dilations[index])?;
            // One element stands for all of the padding, however much there is.
            let (shift, outside) =
                (b.dims(&[], &self.before[index..=index])?, b.dims(&[], &ty.shape()[axis..=axis])?);
            let starts = b.sub(starts, shift).and_then(|starts| b.unsqueeze(starts, 1))?;
            let positions = b.add(starts, offsets).and_then(|at| b.binary(Binary::Min, at, outside))?;
            let is_before = b.binary_scalar(Binary::Lt, positions, 0)?;
            let positions = b.select(is_before, outside, positions)?;
            let padding = b.broadcast(fill, ty.with_dim(axis, 1).shape())?;
            let taken = b.concat(&[x, padding], axis).and_then(|padded| b.gather(padded, positions, axis))?;
            let taps_inside = b.move_axis(taken, axis + 1, last)?;
            x = b.reshape(
                taps_inside,
                ty.with_dim(axis, count).with_dim(last, &ty.shape()[last] * taps).shape(),
            )?;
        }
        Ok(x)
    }
}
